"""`raymt demo`: the shipped `demo/` experiments, on one Ray cluster."""

from orchestrator.cli.experiments import raise_failures, show
from orchestrator.cli.results import print_tables
from orchestrator.cluster.resources import this_machine
from orchestrator.comparison.analysis import Comparison
from orchestrator.comparison.arms import select
from orchestrator.comparison.tables import by_set
from orchestrator.config.loading import load
from orchestrator.experiment.pipeline import Pipeline
from orchestrator.experiment.session import Outcome, Session
from orchestrator.experiment.sweep_plan import SweepPlan
from orchestrator.storage.runs_folder import RunsFolder
from orchestrator.tracking.links import how_to_open


def demo(folder: str) -> None:
    runs = RunsFolder.at(folder)
    with Session(runs) as session:

        def announce(text: str) -> None:
            session.console.print(f"\n{text}", style="bold")

        def conclude(outcome: Outcome) -> None:
            show(session, outcome)
            raise_failures(session, outcome)

        def sweep(name: str, *overrides: str) -> Outcome:
            plan = SweepPlan(load(f"demo/{name}", overrides), runs.folder(f"demo-{name}"))
            return session.sweep(plan, f"demo-{name}")

        session.console.print(
            "The corpus is synthetic: English, German and French from a seeded grammar.\n"
            "Models see English↔German and English↔French. German↔French is zero-shot."
        )
        workers = min(2, this_machine().cpus)
        announce(f"1 of 3: a Transformer on {workers} Ray Train workers")
        transformer = load("demo/transformer", [f"resources.workers={workers}"])
        pipeline = Pipeline(transformer.values, runs.folder("demo-transformer"))
        conclude(session.train(pipeline.plan(transformer.values), pipeline.folder.name))
        announce("2 of 3: layer mixing from that Transformer, by initialisation")
        conclude(sweep("mixing-init", f"start_from={runs.folder('demo-transformer')}"))
        announce("3 of 3: LM4MT, by α, β and depth")
        conclude(sweep("lm4mt"))
    together = Comparison(
        select([runs.folder(f"demo-{name}") for name in ("transformer", "mixing-init", "lm4mt")])
    )
    note = "German↔French was never trained. These are results on a toy grammar, not on real text."
    rates = by_set("All three families: off-target rate, %", together.sets, together.arms, "off_target", 100)
    print_tables([rates._replace(note=note)])
    print(how_to_open(session.mirror.store))
