"""Flat names for scores, as the journal and MLflow have them."""

from typing import Any

from orchestrator.config.metrics import logged_as


def named_metrics(
    prefix: str, by_set: dict[str, dict[str, Any]], means: dict[str, Any] | None = None
) -> dict[str, float]:
    """Names like `valid/bleu`, `valid/bleu/en-de` and `test/language/de-fr/en`."""
    named = {f"{prefix}/{logged_as(metric)}": value for metric, value in (means or {}).items()}
    for name, scores in by_set.items():
        named |= {
            f"{prefix}/{logged_as(metric)}/{name}": v
            for metric, v in scores.items()
            if isinstance(v, int | float) and metric != "lines"
        }
        if prefix == "test":
            named |= {f"test/language/{name}/{code}": share for code, share in scores["languages"].items()}
    return named
