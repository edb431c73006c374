"""`raymt check`."""

from orchestrator.errors import UserError
from orchestrator.experiment.pipeline import Pipeline
from orchestrator.experiment.plan import load_experiment
from orchestrator.storage.runs_folder import RunsFolder
from orchestrator.training.conformance import faults_of


def check(experiment: str, overrides: tuple[str, ...], runs: str) -> None:
    loaded = load_experiment(experiment, overrides, runs)
    pipeline = Pipeline(loaded.values, RunsFolder.at(runs).folder(loaded.run_name), runs)
    shape = pipeline.plan(loaded.values).training.model
    faults = faults_of(shape)
    for claim, fault in faults.items():
        print(f"FAILS  {claim}: {fault}" if fault else f"holds  {claim}")
    if failed := sum(map(bool, faults.values())):
        raise UserError(
            f"{shape.family} fails {failed} of {len(faults)} checks, so its results would be wrong"
        )
