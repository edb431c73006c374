from dataclasses import replace

import pytest

from orchestrator.cluster.resources import Allocation, Node, allocate
from orchestrator.config.loading import load
from orchestrator.config.settings import ResourceSettings
from orchestrator.config.sweep import Distribution
from orchestrator.errors import UserError
from orchestrator.experiment.draws import draw
from orchestrator.experiment.dry_run import describe_sweep
from orchestrator.experiment.evaluation_plan import Reader
from orchestrator.experiment.setup import Setup
from orchestrator.experiment.sweep_plan import SweepPlan, of_a_runs_decoding
from orchestrator.experiment.trials import Trials
from orchestrator.storage.runs_folder import RunsFolder
from tests.support import TINY


def plan(tmp_path, *overrides):
    return SweepPlan(load(TINY, overrides), tmp_path / "sweep")


def test_arms_grid_and_seeds_multiply(tmp_path):
    arms = "sweep.arms={plain: {}, ../lm: {model: {family: lm4mt}, train.steps: 8}}"
    planned = plan(tmp_path, arms, "sweep.grid.model.layers=[1, 3]", "sweep.seeds=4,5", "train.steps=9")
    points = planned.sweep.points()
    assert [point.name for point in points[::3]] == [
        "plain,layers=1,seed=4",
        "plain,layers=3,seed=5",
        "lm,layers=3,seed=4",
    ]
    last = planned.trial(points[-1]).settings
    assert (len(points), last.model.family, last.model.layers, last.seed, last.train.steps) == (
        8,
        "lm4mt",
        3,
        5,
        9,
    )


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ([], "has no sweep block"),
        (["sweep.grid.loss.alpha=[0.1, 0.2]"], "loss.alpha has no effect"),
        (["optimizer.schedule=inverse_sqrt", "sweep.grid.optimizer.final_lr=[0, 1e-5]"], "has no effect"),
        (["sweep.grid.train.lora.alpha=[8, 16]"], "train.lora.alpha has no effect"),
        (["sweep.grid.data.temperature=[1, 5]"], "data.temperature has no effect"),
        (["sweep.grid.model.heads=[2, 3]"], r"must divide .* \(in trial heads=3\)"),
        (["sweep.grid.model.layers=[2, 2]"], "two trials named layers=2"),
        (["sweep.grid.seed=[1, 2]", "seed=3"], "seed is swept"),
        (["sweep.grid.seed=[1, 2]", "sweep.seeds=[3]"], "sets seed in two ways"),
        (["sweep.arms={a: {}, b: {model.layers: 1}}", "model.layers=3"], "makes a and b the same"),
        (["sweep.sample.model.dropout={uniform: [0, 2]}"], "model.dropout cannot be 2"),
        (["sweep.sample.model.dropout={uniform: [0.5, 0.1]}"], "lower bound first"),
        (["sweep.sample.model.dropout={uniform: [0, 0.5]}", "sweep.samples=1M"], "over the limit of 10,000"),
    ],
)
def test_impossible_sweeps_are_refused(overrides, message, tmp_path):
    with pytest.raises(UserError, match=message):
        plan(tmp_path, *overrides)


def test_draws_home_in_on_the_best_value():
    sample = {
        "x": Distribution(uniform=(0, 1)),
        "y": Distribution(choice=[[1], [2]]),
        "n": Distribution(integer=(1, 3)),
    }
    history = []
    for seed in range(40):
        drawn = draw(sample, history, seed)
        history.append((drawn, -abs(drawn["x"] - 0.8) if drawn["x"] > 0.05 else float("-inf")))
    assert sum(abs(values["x"] - 0.8) < 0.15 for values, _ in history[-20:]) >= 12  # chance gives 6
    assert {tuple(values["y"]) for values, _ in history} == {(1,), (2,)}


@pytest.mark.parametrize(
    ("wanted", "nodes", "runs", "expected"),
    [
        ({}, [Node(8, 0)], 1, (1, 8, 0, 1)),
        ({"cpus": 1}, [Node(2, 0)], 1, (2, 1, 0, 1)),
        ({"cpus": 1}, [Node(64, 0)], 1, (4, 1, 0, 1)),
        ({"workers": 3}, [Node(8, 0)], 1, (3, 2, 0, 1)),
        ({}, [Node(8, 0)], 3, (1, 2, 0, 3)),
        ({"workers": 2}, [Node(3, 0), Node(3, 0)], 20, (2, 1, 0, 3)),
        ({}, [Node(4, 0), Node(48, 4), Node(48, 4)], 1, (1, 4, 1, 1)),
        ({"gpus": 0.25}, [Node(16, 2)], 20, (1, 2, 0.25, 8)),
        ({"gpus": 0}, [Node(16, 2)], 1, (1, 16, 0, 1)),
    ],
)
def test_resources_are_shared_out(wanted, nodes, runs, expected):
    assert allocate(ResourceSettings(**wanted), nodes, runs, batch_tokens=4000 * (runs == 1)) == Allocation(
        *expected
    )


@pytest.mark.parametrize("wanted", [{"workers": 5}, {"cpus": 3}, {"gpus": 1}, {"gpus": 0.5, "workers": 2}])
def test_what_cannot_fit_is_refused(wanted):
    with pytest.raises(UserError, match=r"do not fit|cannot share"):
        allocate(ResourceSettings(**wanted), [Node(2, 0), Node(2, 0)])


def test_a_sweep_of_a_runs_decoding_trains_nothing_and_reads_no_test_set(trained_run, tmp_path):
    experiment = of_a_runs_decoding(load(str(trained_run.path), ["sweep.grid.decode.length_ratio=[0, 2]"]))
    planned, runs = SweepPlan(experiment, tmp_path / experiment.run_name), RunsFolder(tmp_path)
    assert [trial["evaluates"] for trial in describe_sweep(planned)["trials"]] == [str(trained_run.path)] * 2
    evaluations = Trials(planned, runs.sweep("run-decoding"), Setup(runs)).evaluations()
    for run, evaluation in evaluations.items():
        evaluation.set_up(run)
        evaluation.store(evaluation.carry_out(), run)
    worse, same = (run.results() for run in evaluations)
    assert same["valid_mean"] == pytest.approx(trained_run.results()["valid_mean"])
    assert same["merit"] > worse["merit"]
    assert (same["steps"], same["test"]) == (0, {})


@pytest.mark.parametrize(("change", "is_repeated"), [({}, False), ({"decode.length_extra": 1}, True)])
def test_evaluating_such_a_sweep_validates_again_only_if_decoding_changes(
    change, is_repeated, trained_run, tmp_path
):
    experiment = of_a_runs_decoding(load(str(trained_run.path), ["sweep.grid.decode.length_ratio=[0]"]))
    planned, runs = SweepPlan(experiment, tmp_path / experiment.run_name), RunsFolder(tmp_path)
    ((trial, first),) = Trials(planned, runs.sweep("run-decoding"), Setup(runs)).evaluations().items()
    first.set_up(trial)
    first.store(first.carry_out(), trial)
    test = {"data.test": [{"corpus": "synthetic/test", "directions": "en-de", "limit": 5}]}
    later = Reader().of_trial(trial, test | change, str(tmp_path))
    later.set_up(run := runs.run("later"))
    later.store(found := later.carry_out(), run)
    assert bool(found["valid"]) == is_repeated
    assert (run.results()["valid"] != trial.results()["valid"]) == is_repeated
    assert run.translations("valid", "en-de").exists()
    assert list(run.results()["test"]) == ["en-de"]


def test_a_sweep_of_a_runs_decoding_takes_only_the_resources_that_are_typed(trained_run, tmp_path):
    experiment = load(str(trained_run.path), ["sweep.grid.decode.beam=[1, 2]", "resources.cpus=1"])
    trained_elsewhere = replace(experiment, values=experiment.values | {"resources.workers": 8})
    assert SweepPlan(of_a_runs_decoding(trained_elsewhere), tmp_path).resources == ResourceSettings(cpus=1)
