"""What `import raymt` offers.

`train`, `sweep` and `evaluate` run the command in a process of its own. It takes over signals, output and
Ray's environment, which a notebook or a program with its own Ray could not give up.
"""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from orchestrator.data.outputs import as_lines
from orchestrator.errors import REPORT_FILE, UserError
from orchestrator.experiment import managing
from orchestrator.experiment.plan import load_experiment
from orchestrator.storage.run_folder import RunFolder
from orchestrator.storage.runs_folder import RunsFolder
from orchestrator.storage.status import Status
from orchestrator.storage.sweep_folder import SweepFolder

if TYPE_CHECKING:
    from orchestrator.comparison.analysis import Comparison
    from orchestrator.evaluation.model import Model

SECONDS_TO_WIND_UP = 10
Place = str | os.PathLike[str]


@dataclass(frozen=True)
class Run:
    """A finished run, trial or evaluation."""

    path: Path
    settings: dict[str, Any]  # those that decide its results, by dotted key
    results: dict[str, Any]  # as in results.json

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    def metric(self, name: str) -> dict[int, float]:
        """By step, as in `run.metric("valid/bleu")`."""
        return dict(RunFolder(self.path).series()[name])


@dataclass(frozen=True)
class Sweep:
    path: Path
    trials: list[Run]  # best first, on validation data

    def __fspath__(self) -> str:
        return str(self.path)


@dataclass(frozen=True)
class Report:
    """Prints as Markdown, and shows as tables in a notebook."""

    comparison: "Comparison"

    def tables(self, form: str = "markdown") -> str:
        """Or `csv`, or `latex`."""
        from orchestrator.comparison.export import FORMATS

        if form not in FORMATS:
            raise UserError(f"there is no format {form}; choose one of {', '.join(FORMATS)}")
        return FORMATS[form][1](self.comparison)

    @property
    def answer(self) -> str:
        """What the report opens with."""
        from orchestrator.comparison.answer import answer

        return "\n".join(f"{heading}: {'; '.join(items)}" for heading, items in answer(self.comparison))

    def save(self, folder: Place) -> Path:
        """Writes the HTML report and its tables, and returns the report's path."""
        from orchestrator.comparison.report import write_report

        return write_report(self.comparison, Path(folder))[0]

    def __repr__(self) -> str:
        return self.tables()

    _repr_markdown_ = __repr__


def load(model: Place, *, runs: Place | None = None, **decode: Any) -> "Model":
    """Takes what `raymt translate` takes, and `decode` settings such as `beam=1` or `precision="int8"`."""
    from orchestrator.evaluation.model import Model
    from orchestrator.tracking.finding import find_model

    return Model(find_model(os.fspath(model), _runs(runs)), **decode)


def train(
    experiment: Place,
    settings: Mapping[str, Any] | None = None,
    *,
    name: str | None = None,
    runs: Place | None = None,
    address: str | None = None,
) -> Run:
    """`settings` override the experiment's. If this process is connected to Ray, that cluster is used."""
    return _run(_launch("train", experiment, settings or {}, name, runs, address))


def sweep(
    experiment: Place,
    settings: Mapping[str, Any] | None = None,
    *,
    name: str | None = None,
    runs: Place | None = None,
    address: str | None = None,
) -> Sweep:
    """As `train`. `settings` may hold the sweep itself, as in `{"sweep.grid.model.layers": [2, 4]}`."""
    return _sweep(_launch("sweep", experiment, settings or {}, name, runs, address))


def evaluate(
    model: Place | None = None,
    settings: Mapping[str, Any] | None = None,
    *,
    outputs: Place | Sequence[Place] = (),
    name: str | None = None,
    runs: Place | None = None,
    address: str | None = None,
) -> Run | Sweep:
    """A model or a whole sweep, or else an outside system's `outputs`: a file for each test set."""
    files = [outputs] if isinstance(outputs, str | os.PathLike) else outputs
    options = [f"--hyp={os.fspath(each)}" for each in files] + ([f"--name={name}"] if name else [])
    arguments = ([os.fspath(model)] if model else []) + _overrides(settings or {})
    path = RunsFolder.at(_runs(runs)).folder(_execute("evaluate", options, arguments, runs, address)["name"])
    return _sweep(path) if SweepFolder(path).record_file.exists() else _run(path)


def score(
    outputs: Sequence[str] | Mapping[str, Sequence[str]],
    references: Sequence[str] | Sequence[Sequence[str]],
    language: str,
    *,
    sources: Sequence[str] = (),
    metrics: str | Sequence[str] = (),
    tokenize: str | None = None,
) -> dict[str, Any]:
    """What `raymt score --json` prints, for one system's lines or for several by name."""
    from orchestrator.evaluation.systems import score_systems

    systems = outputs if isinstance(outputs, Mapping) else {"the output": outputs}
    several: Any = [references] if all(isinstance(each, str) for each in references) else references
    given = [
        systems,
        {f"reference {n}": each for n, each in enumerate(several, 1)},
        {"the source": sources} if len(sources) else {},
    ]
    texts = [{name: as_lines(lines) for name, lines in each.items()} for each in given]
    found = score_systems(texts[0], texts[1], language, texts[2], _names(metrics), tokenize).scores
    return found if isinstance(outputs, Mapping) else found["the output"]


def compare(
    *folders: Place, baseline: str | None = None, metrics: str | Sequence[str] = (), runs: Place | None = None
) -> Report:
    """Takes runs, sweeps and evaluations, their folders, or their names."""
    from orchestrator.comparison.analysis import Comparison
    from orchestrator.comparison.arms import find_folder, select

    found = dict.fromkeys(find_folder(os.fspath(each), _runs(runs)) for each in folders)
    return Report(Comparison(select(list(found), baseline), _names(metrics)))


def export(model: "Place | Model", form: str, folder: Place, *, runs: Place | None = None) -> None:
    """`form` is `hf` or `ctranslate2`."""
    from orchestrator.evaluation.model import Model
    from orchestrator.export import writing
    from orchestrator.tracking.finding import find_model

    stored = model.stored if isinstance(model, Model) else find_model(os.fspath(model), _runs(runs))
    writing.export(stored, form, Path(folder))


def list_runs(*, runs: Place | None = None) -> list[Status]:
    """Every run, sweep and trial, as `raymt runs` lists them."""
    found, complaints = managing.list_runs(RunsFolder.at(_runs(runs)))
    _warn(complaints)
    return found


def delete(run: Place, *, runs: Place | None = None) -> None:
    """A run, a sweep or a trial, with its MLflow record."""
    _warn(managing.delete(RunsFolder.at(_runs(runs)), os.fspath(run)))


def rename(run: Place, name: str, *, runs: Place | None = None) -> None:
    """A run or a sweep, with its MLflow record."""
    _warn(managing.rename(RunsFolder.at(_runs(runs)), os.fspath(run), name))


def _warn(complaints: list[str]) -> None:
    for complaint in complaints:
        warnings.warn(complaint, stacklevel=3)


def _runs(runs: Place | None) -> str:
    return os.fspath(runs or os.environ.get("RAYMT_RUNS") or "runs")


def _run(path: Path) -> Run:
    return Run(path, RunFolder(path).essentials(), RunFolder(path).results())


def _sweep(path: Path) -> Sweep:
    ranked = sorted(SweepFolder(path).trials(), key=RunFolder.merit, reverse=True)
    return Sweep(path, [_run(trial.path) for trial in ranked])


def _names(metrics: str | Sequence[str]) -> list[str]:
    return metrics.split(",") if isinstance(metrics, str) else list(metrics)


def _overrides(settings: Mapping[str, Any]) -> list[str]:
    return [f"{key}={_as_typed(value)}" for key, value in settings.items()]


def _launch(
    verb: str,
    experiment: Place,
    settings: Mapping[str, Any],
    name: str | None,
    runs: Place | None,
    address: str | None,
) -> Path:
    overrides = _overrides(settings)
    load_experiment(os.fspath(experiment), overrides, _runs(runs))  # to refuse mistakes early
    facts = _execute(
        verb, [f"--name={name}"] if name else [], [os.fspath(experiment), *overrides], runs, address
    )
    return RunsFolder.at(_runs(runs)).folder(facts["name"])


def _execute(
    verb: str, options: list[str], arguments: list[str], runs: Place | None, address: str | None
) -> dict[str, str]:
    """Returns what the command reports."""
    command = [sys.executable, "-P", "-m", "raymt", verb, "--json", f"--runs={_runs(runs)}"]
    ray = sys.modules.get("ray")
    if address := address or (
        ray.get_runtime_context().gcs_address if ray and ray.is_initialized() else None
    ):
        command.append(f"--address={address}")
    with (
        tempfile.NamedTemporaryFile() as report,
        subprocess.Popen(
            [*command, *options, "--", *arguments],
            env=os.environ | {REPORT_FILE: report.name},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            encoding="utf-8",
        ) as process,
    ):
        assert process.stderr
        try:
            for line in process.stderr:
                print(line, end="", file=sys.stderr, flush=True)
        except KeyboardInterrupt:
            with contextlib.suppress(subprocess.TimeoutExpired):  # a terminal interrupts it too
                process.wait(SECONDS_TO_WIND_UP)
            process.terminate()
            process.communicate()
            raise
        process.wait()
        facts = json.loads(report.read() or "{}")
    if "error" in facts:
        raise UserError(facts["error"])
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, f"raymt {verb}")
    return facts


def _as_typed(value: Any) -> str:
    if isinstance(value, str | os.PathLike):
        return os.fspath(value)
    return json.dumps(
        value, default=lambda other: other.tolist() if hasattr(other, "tolist") else os.fspath(other)
    )
