"""Every shipped experiment resolves, and trains a few steps on small data laid out like the real data."""

import gzip

import pyarrow as pa
import pytest
from pyarrow import parquet
from sacrebleu.dataset import DATASETS

from orchestrator.config.loading import load, shipped
from orchestrator.config.needs import own_key
from orchestrator.data import datasets, synthetic
from orchestrator.experiment.dry_run import describe_run, describe_sweep
from orchestrator.experiment.evaluation_plan import Reader
from orchestrator.experiment.pipeline import Pipeline
from orchestrator.experiment.sweep_plan import SweepPlan
from orchestrator.storage.run_folder import RunFolder
from tests.marian import save_marian
from tests.pretrained import save_pretrained
from tests.support import build_here, set_up, work_on

SMALL = {
    "train.steps": 2,
    "train.batch_tokens": 60,
    "train.checkpoint_every": 1,
    "optimizer.warmup": 1,
    "loss.beta": 1,
    "model.width": 16,
    "model.feed_forward": 64,
    "model.heads": 2,
    "model.layers": 2,
    "data.vocabulary.size": 400,
    "decode.length_ratio": 0,
    "decode.length_extra": 2,
}


TINY_LAYOUTS = {
    "t5": {"d_model": 16, "d_ff": 64},
    "qwen2": {"hidden_size": 16, "intermediate_size": 64, "num_attention_heads": 2},
}


def trial_values(name, folder):
    experiment = load(name)
    if not experiment.sweep_block:
        return [experiment.values]
    plan = SweepPlan(experiment, folder, offline=True)
    first_seed = [point for point in plan.sweep.points() if point.seed in (None, 1)]
    return [experiment.values | point.values for point in first_seed]


@pytest.mark.parametrize("name", shipped())
def test_a_dry_run_resolves(name, tmp_path):
    experiment = load(name)
    pipeline = Pipeline(experiment.values, tmp_path, offline=True)
    assert describe_run(pipeline.plan(experiment.values), experiment, pipeline)["settings"]["description"]
    if experiment.sweep_block:
        assert len(describe_sweep(SweepPlan(experiment, tmp_path, offline=True))["trials"]) > 1


def test_recipes_have_the_papers_settings(tmp_path):
    def trials(name):
        plan = SweepPlan(load(name), tmp_path, offline=True)
        return {point.arm: plan.trial(point).settings.dotted() for point in plan.sweep.points()}

    table4 = trials("lm4mt/table4")
    keys = ("model.width", "model.layers", "model.dropout", "train.steps", "train.batch_tokens", "loss.beta")
    assert [table4["lm4mt-base-en-de"][key] for key in keys] == [512, 19, 0.1, 150_000, 32_000, 37_500]
    assert [table4["lm4mt-big-de-en"][key] for key in keys] == [1024, 19, 0.3, 30_000, 460_000, 22_500]
    assert table4["transformer-big-en-fr"]["model.dropout"] == 0.1
    assert (
        table4["transformer-base-ro-en"].items()
        >= {"model.dropout": 0.3, "optimizer.weight_decay": 1e-4}.items()
    )
    assert trials("lm4mt/table6")["lm4mt-big-de-fr"]["data.directions"] == ["de-en", "en-fr"]
    published, matched = trials("mixing/published"), trials("mixing/matched")
    assert published["baseline"]["train.batch_tokens"] == 8 * published["gca"]["train.batch_tokens"]
    assert len({(arm["train.steps"], arm["train.batch_tokens"]) for arm in matched.values()}) == 1


def lines(language, split, count):
    spoken = "fr" if language == "ro" else language
    return [row[0] for row in synthetic.rows(f"synthetic/{split}", [spoken]) if (count := count - 1) >= 0]


@pytest.fixture(scope="module")
def local_copies(tmp_path_factory):
    folder = tmp_path_factory.mktemp("copies")

    def write(path, content):
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content)

    for language in ("de", "fr", "ro"):
        pairs = zip(lines(language, "test", 60), lines("en", "test", 60), strict=True)
        table = pa.Table.from_pylist([{"translation": {language: other, "en": en}} for other, en in pairs])
        parquet.write_table(table, stream := pa.BufferOutputStream())
        for repository in datasets.WMT_TRAINING.values():
            write(f"hub/{repository}/{language}-en/train-00000-of-00001.parquet", stream.getvalue())
    for name in datasets.WMT_TESTS.values():
        for direction, members in DATASETS[name].langpairs.items():
            if set(languages := direction.split("-")) <= {"en", "de", "fr", "ro"}:
                for language, member in zip(languages, members, strict=False):
                    texts = enumerate(zip(lines(language, "valid", 2), ("en", "de"), strict=True))
                    documents = (
                        f'<doc docid="{n}" origlang="{o}">\n<seg id="1">{t}</seg>\n</doc>\n'
                        for n, (t, o) in texts
                    )
                    write(f"wmt/{member.rpartition('/')[2]}", "".join(documents).encode())
    for language in ("en", "de", "fr"):
        for stem in datasets.MULTI30K.values():
            text = lines(language, "test", 60) if stem == "train" else lines(language, "valid", 2)
            write(f"multi30k/{stem}.{language}.gz", gzip.compress("\n".join(text).encode()))
    return folder


@pytest.fixture(scope="module")
def small_marian(tmp_path_factory, public_data):
    save_marian(folder := tmp_path_factory.mktemp("marian"), public_data)
    return folder


def small(values):
    """In its steps too. They sample all of the small corpus, since so raw a model's best line is empty."""
    kept = {key: SMALL.get(own_key(key), value) for key, value in values.items()}
    for step in [key.removesuffix("translate") for key in kept if own_key(key) == "translate"]:
        kept |= {f"{step}translate": "multi30k/train", f"{step}sample": True}
    return kept | SMALL


@pytest.mark.parametrize("name", [name for name in shipped() if not name.startswith("demo/")])
def test_a_few_steps_run(name, local_copies, request, monkeypatch, tmp_path):
    start = {"start_from": str(request.getfixturevalue("small_marian"))} if name.startswith("mixing/") else {}
    if name.startswith("pretrained/"):
        kind = "t5" if "t5" in load(name).values["start_from"] else "qwen2"
        start = {"start_from": str(save_pretrained(kind, tmp_path, **TINY_LAYOUTS[kind]))}
    monkeypatch.setenv("RAYMT_DATA", str(local_copies))
    runs = local_copies / "runs"
    pipeline = Pipeline(small(load(name).values), runs / "any", str(runs))
    for values in trial_values(name, tmp_path):
        plan = pipeline.plan(small(values) | start)
        build_here(plan.needs, runs)
        if not (settings := plan.settings):
            assert Reader().as_trial(plan.values, {}, str(runs)).carry_out()["test"]
            continue
        run = RunFolder(local_copies / "runs" / str(hash(str(settings.essentials()))))
        if not run.is_finished:  # several tables share their runs
            work_on(set_up(run.path, local_copies, settings))
        tested = run.results()["test"]
        assert run.results()["status"] == "finished"
        assert set(settings.data.directions_of("test")) <= tested.keys()
        assert name != "lm4mt/table3" or "en-de.source-original" in tested
        assert name != "lm4mt/table5" or any(key.endswith("missing-50") for key in tested)
        assert name != "lm4mt/table6" or any(key.endswith("via-en") for key in tested)
