"""From an experiment's values to the checked settings of one run. Needs no data, network or Ray."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from models.settings import Layout
from orchestrator.config.loading import Experiment, load, shipped
from orchestrator.config.metrics import METRIC_KEYS
from orchestrator.config.schema import resolve
from orchestrator.config.settings import Settings, dotted
from orchestrator.config.sweep import Values
from orchestrator.config.values import is_storage_uri
from orchestrator.errors import UserError
from orchestrator.experiment.parent import check_parent, is_elsewhere, tunable
from orchestrator.storage import plugins
from orchestrator.storage.remote import Remote, refreshed_copy
from orchestrator.storage.runs_folder import locate

if TYPE_CHECKING:
    from orchestrator.storage.stored_model import StoredModel


def load_experiment(reference: str, overrides: Sequence[str], runs: str) -> Experiment:
    """A name that is no file and not shipped may be that of a run, whose record is then the experiment."""
    if reference not in shipped() and is_storage_uri(reference := locate(reference, runs)):
        reference = str(refreshed_copy(Remote.at(reference)))
    return load(reference, overrides)


def run_settings(
    values: Values,
    inherited: Settings | None = None,
    offline: bool = False,
    runs: str | Path = "runs",
    opened: "dict[str, StoredModel] | None" = None,
) -> Settings:
    """A model to start from, or the `inherited` run that will give it, supplies the missing `model` settings.

    `offline` contacts no host and runs nobody else's code. `opened` keeps models for the next call.
    """
    if ":" in str(values.get("model.family")):
        values = values | {"model.family": plugins.adopt(values["model.family"], runs_it=not offline)}
    values = with_own_metrics(values, trusted=not offline)
    if not isinstance(start := values.get("start_from"), str):
        return tunable(resolve(values))
    from orchestrator.storage.model_folder import open_model
    from orchestrator.training.start import check_compatible

    is_remote_name = is_storage_uri(str(runs)) and not Path(start).is_absolute()
    if offline and not inherited and (is_remote_name or is_elsewhere(locate(start, runs))):
        return resolve(values)
    parent, opened = None, {} if opened is None else opened
    if not inherited:
        start = locate(start, runs)
        parent = opened[start] = opened.get(start) or open_model(start)
    if parent and not parent.is_final:
        raise UserError(
            f"{start} has not finished, so its weights would change under this run; finish it first"
        )
    shape, decode = (parent.settings, parent.decode) if parent else (inherited.model, inherited.decode)  # type: ignore[union-attr]
    settings = resolve(dotted(shape.model_dump(), "model.") | values | {"start_from": start})
    if shape.layout != Layout():  # a pretrained vocabulary may split one language much finer than another
        settings = settings.with_default_length_ratio(decode.length_ratio)
    check_compatible(shape, settings.model, start)
    if parent:
        check_parent(parent, settings)
    elif inherited and not inherited.start_from:
        try:
            settings.data.check_held_out(
                [d for each in (inherited, settings) for d in each.data.directions_of("train")]
            )
        except ValueError as error:
            raise UserError(str(error)) from None
    return tunable(settings)


def with_own_metrics(values: Values, trusted: bool = True) -> Values:
    """Those that are files get the names that records have."""

    def named(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(named, value))
        if not isinstance(value, str) or ":" not in value:
            return value
        from orchestrator.evaluation.metrics import adopted

        return adopted(value, trusted)

    return values | {key: named(values[key]) for key in METRIC_KEYS if key in values}
