"""`raymt data check` and `raymt data cat`."""

import json
import re
import sys
from collections import Counter
from itertools import chain, islice
from typing import Any

import numpy as np

from orchestrator.cli.corpus_arguments import languages_of, reference_of, texts_of
from orchestrator.config.data import Corpus, ReadingSettings
from orchestrator.config.loading import parse_overrides
from orchestrator.config.schema import nest, validate
from orchestrator.data import cleaning, inspection
from orchestrator.data.held_out import read_evaluation_set
from orchestrator.data.intake import Intake
from orchestrator.data.parallel import local_pool
from orchestrator.errors import UserError


def cat(files: tuple[str, ...], langs: str, columns: str | None) -> None:
    languages = languages_of(langs)
    encode = json.JSONEncoder(ensure_ascii=False).encode
    texts = texts_of(files, languages, columns)
    for text in texts:
        text.refuse_misread()
    rows = chain.from_iterable(text.read() for text in texts)
    while some := list(islice(rows, 1000)):
        sys.stdout.buffer.write(
            "".join(f"{encode(dict(zip(languages, row, strict=True)))}\n" for row in some).encode()
        )


def check(
    files: tuple[str, ...], langs: str, columns: str | None, held_out: tuple[str, ...], as_json: bool
) -> None:
    """Runs the cleaning that training would run, and keeps only the counts."""
    overrides = [each for each in files if re.match(r"data\.[\w.]+=", each)]
    languages = languages_of(langs)
    settings = validate(ReadingSettings, nest(parse_overrides(overrides))["data"], "data.")
    texts = texts_of([each for each in files if each not in overrides], languages, columns)
    if held_out and len(languages) < 2:
        raise UserError("--held-out needs two languages")
    sets = [
        read_evaluation_set(Corpus(corpus=reference_of(each)), "-".join(languages), languages)
        for each in held_out
    ]
    for text in texts:
        text.refuse_non_sentences()
    intake = Intake(settings, sets)
    vocabulary = intake.learn_vocabulary(texts)
    outcomes: Counter[str] = Counter()
    lengths: list[Counter[int]] = [Counter() for _ in languages]
    seen = cleaning.SeenPairs()
    with local_pool() as pool:
        for chunk in chain.from_iterable(intake.cleaned(text, vocabulary, pool, seen) for text in texts):
            outcomes.update(cleaning.tally(chunk.verdicts))
            for counts, column in zip(lengths, chunk.tokens.columns, strict=True):
                counts.update(np.diff(column.offsets).tolist())
    warnings = [each for text in texts for each in inspection.warnings(text.sample(), languages)]
    report = {
        "pairs": outcomes.total(),
        "kept": outcomes.pop("kept"),
        "dropped": dict(outcomes),
        "lengths": dict(zip(languages, map(_summary, lengths), strict=True)),
        "vocabulary": vocabulary.symbols.size,
        "warnings": list(dict.fromkeys(warnings + intake.notes)),
    }
    print(json.dumps(report, indent=2) if as_json else _prose(report))


def _summary(counts: Counter[int]) -> dict[str, float]:
    values, weights = np.array(sorted(counts.items())).T
    median, p99 = np.percentile(values, [50, 99], weights=weights, method="inverted_cdf").tolist()
    return {
        "mean": float(np.average(values, weights=weights)),
        "median": median,
        "p99": p99,
        "max": int(values[-1]),
    }


def _prose(report: dict[str, Any]) -> str:
    unit = "pairs" if len(report["lengths"]) > 1 else "lines"
    lines = [f"{report['pairs']:,} {unit}, of which cleaning keeps {report['kept']:,}"]
    lines += [
        f"  {count:>9,} {reason.replace('_', ' ')}" for reason, count in report["dropped"].items() if count
    ]
    lines.append(f"Lengths in tokens, with a vocabulary of {report['vocabulary']:,}:")
    for language, each in report["lengths"].items():
        shape = "mean {mean:.1f}, median {median:.0f}, 99% within {p99:.0f}, longest {max:,}".format(**each)
        lines.append(f"  {language}: {shape}")
    return "\n".join(lines + [f"Warning: {warning}" for warning in report["warnings"]])
