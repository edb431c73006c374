import csv
import io
import shutil
from statistics import fmean, stdev

import pytest
from lxml import html
from sacrebleu import corpus_bleu

from orchestrator.comparison import export, report, sentences
from orchestrator.comparison.analysis import Comparison
from orchestrator.comparison.arms import select
from orchestrator.comparison.table import signed
from orchestrator.data import synthetic
from orchestrator.errors import UserError
from orchestrator.evaluation.metrics import Yardstick
from orchestrator.experiment.evaluation_plan import plan_for, plan_for_outputs
from orchestrator.experiment.session import Session
from orchestrator.storage.run_folder import RunFolder
from orchestrator.storage.runs_folder import RunsFolder
from raymt import Report
from tests.commands import artifact_paths, mlflow_runs
from tests.support import raymt, train_here

HOSTILE_NAME = "=1+1 <b>$x_{$ & 100%|"
HOSTILE_TEXT = "<script>alert(1)</script> the dog"


@pytest.fixture(scope="module")
def runs(tmp_path_factory, prepared_cache, trained_run):
    """Fine-tuned from one model: `kept` barely changes it, and `ruined` wrecks it."""
    folder = tmp_path_factory.mktemp("compared")
    rows = [(HOSTILE_TEXT, "Der Hund."), *list(synthetic.rows("synthetic/test", ["en", "de"]))[:30]]
    (folder / "test.tsv").write_text("".join(f"{en}\t{de}\n" for en, de in rows))
    shared = [
        f"start_from={trained_run.path}",
        "model={family: mixing, width: 64}",
        f"data.test={folder}/test.tsv",
    ]
    arms = {
        "kept": ["optimizer.lr=1e-5"],
        "kept-2": ["optimizer.lr=1e-5", "seed=2"],
        "ruined": ["optimizer.lr=1e-5", "model.mixing.init=random"],
        "ruined-2": ["optimizer.lr=1e-5", "model.mixing.init=random", "seed=2"],
        "longer": ["optimizer.lr=2e-5", "train.steps=4", "decode.beam=1"],
    }
    for name, overrides in arms.items():
        train_here(folder / name, prepared_cache, *shared, "train.steps=2", *overrides)
    return folder


def compare(folder, *names, baseline=None):
    return Comparison(select([folder / name for name in names], baseline))


def test_seeds_form_arms_and_a_real_difference_is_marked(runs):
    comparison = compare(runs, "ruined", "kept", "kept-2", "ruined-2", baseline="kept")
    kept, ruined = csv.DictReader(io.StringIO(export.tidy_csv(comparison)))
    seeds = [RunFolder(runs / name).results()["test"]["en-de"]["bleu"] for name in ("ruined", "ruined-2")]
    assert [float(ruined[key]) for key in ("seeds", "bleu", "bleu_sd")] == [2, fmean(seeds), stdev(seeds)]
    assert float(ruined["delta_bleu"]) == pytest.approx(fmean(seeds) - float(kept["bleu"]))
    assert float(ruined["delta_low"]) < float(ruined["delta_bleu"]) < float(ruined["delta_high"]) < 0
    assert (ruined["baseline"], ruined["significant"]) == ("kept", "True")
    assert not [caution for caution in comparison.cautions if "cut at a length limit" not in caution]
    best, worse = Report(comparison).answer.splitlines()
    assert best.startswith("Best on validation: kept (BLEU ")
    assert worse == f"Clearly worse than kept: ruined: BLEU {float(ruined['delta_bleu']):+.2f} on en-de"
    assert f"| kept | **{float(kept['bleu']):.1f} ± " in export.markdown(comparison)


def test_one_seed_shows_only_that_the_outputs_differ(runs):
    comparison = compare(runs, "kept", "ruined")
    _, ruined = csv.DictReader(io.StringIO(export.tidy_csv(comparison)))
    assert (ruined["significant"], ruined["outputs_differ"]) == ("False", "True")
    assert f"{float(ruined['delta_bleu']):+.2f}† |" in export.markdown(comparison)
    assert "One seed cannot show" in Report(comparison).answer


def test_a_small_difference_does_not_read_as_zero():
    assert [signed(value, Yardstick().metric("bleu")) for value in (0.0004, -0.0, -1.234)] == [
        "+0.0004",
        "+0.00",
        "-1.23",
    ]


def test_the_lines_that_differ_most_are_those_with_the_widest_gap(runs):
    comparison = compare(runs, "kept", "ruined")
    kept, ruined = (RunFolder(runs / name).read_translations("test", "en-de") for name in ("kept", "ruined"))
    rows = zip(kept["translations"], ruined["translations"], kept["references"][0], strict=True)
    gaps = [corpus_bleu([a], [[ref]]).score - corpus_bleu([b], [[ref]]).score for a, b, ref in rows]
    shown = sentences.most_different(comparison)["en-de: where kept most outscores ruined"]
    assert [gaps[line.number - 1] for line in shown] == pytest.approx(sorted(gaps, reverse=True)[:3])


def test_evaluations_of_two_seeds_are_one_arm_beside_an_outside_system(runs, tmp_path):
    (tmp_path / "theirs.de").write_text("Der Hund.\r\n" * 31 + "\r\n")
    test, lines = (
        {"data.test": str(runs / "test.tsv"), "data.directions": "en-de"},
        [str(tmp_path / "theirs.de")],
    )
    plans = {name: plan_for(str(runs / name), {"decode.beam": 1}, "runs") for name in ("kept", "kept-2")}
    with Session(RunsFolder.at(tmp_path)) as session:
        for name, plan in (plans | {"theirs": plan_for_outputs(lines, test)}).items():
            session.evaluate(plan, name)
        with pytest.raises(UserError, match="holds another run or evaluation"):
            session.evaluate(plans["kept"], "kept-2")
    comparison = compare(tmp_path, "kept", "kept-2", "theirs")
    ours, theirs = csv.DictReader(io.StringIO(export.tidy_csv(comparison)))
    assert [ours["seeds"], theirs["significant"], theirs["outputs_differ"]] == ["2", "False", "True"]
    assert Report(comparison).answer.startswith(
        "Best test BLEU: kept\nOutputs differ from those of kept: theirs"
    )
    assert "theirs" in report.page(comparison)
    with pytest.raises(UserError, match="has 32 lines but the en-de test set has 200"):
        plan_for_outputs(lines, test | {"data.test": "synthetic/test"})


def test_outputs_that_hit_the_length_limit_are_flagged(runs):
    selection = select([runs / "kept"])
    assert not Comparison(selection).cautions
    selection.arms[0].results[0]["test"]["en-de"]["lines_cut"] = 31
    assert "For kept, over 5% of a test set's lines were cut" in Comparison(selection).cautions[0]


def test_a_system_does_not_differ_from_its_copy(runs, tmp_path):
    shutil.copytree(runs / "kept", tmp_path / "copy")
    (test_set,) = Comparison(select([runs / "kept", tmp_path / "copy"])).sets
    assert test_set.differences["bleu"]["copy"][:4] == (0, 0, 1, 1)


def test_bleu_on_target_uses_the_lines_where_all_are_on_target(runs, monkeypatch):
    monkeypatch.setattr(sentences, "FEWEST_LINES", 1)
    comparison = compare(runs, "kept", "ruined")
    ours, _, counts = sentences.where_on_target(comparison, comparison.arms).rows
    kept, ruined = (RunFolder(runs / name).read_translations("test", "en-de") for name in ("kept", "ruined"))
    lines = [
        i
        for i, pair in enumerate(zip(kept["languages"], ruined["languages"], strict=True))
        if pair == ("de", "de")
    ]
    expected = corpus_bleu(
        [kept["translations"][i] for i in lines], [[kept["references"][0][i] for i in lines]]
    )
    assert 0 < int(counts[1]) == len(lines) < 31
    assert ours == ["kept", f"{expected.score:.1f}"]


def test_unequal_budgets_decoding_and_data_are_flagged(runs, trained_run):
    cautions = " ".join(compare(runs, "kept", "longer").cautions)
    assert "differ in budget: train.steps is 2 for kept, 4 for longer" in cautions
    assert "differ in decoding: decode.beam" in cautions
    assert "differ in data" not in cautions
    other = Comparison(select([runs / "kept", trained_run.path]))
    assert "differ in data" in " ".join(other.cautions)
    assert "run was scored on other en-de text than kept." in other.cautions
    assert not other.sets[0].differences["bleu"]
    assert "| run | (" in export.markdown(other)


def test_what_was_swept_is_not_flagged(runs):
    selection = select([runs / "kept", runs / "longer"])
    selection.swept = {"train.steps"}
    assert "budget" not in " ".join(Comparison(selection).cautions)
    selection.swept, selection.arms[1].params["data.fingerprint"] = {"data.train"}, "another"
    assert "differ in data" not in " ".join(Comparison(selection).cautions)


def test_names_and_corpus_text_stay_text_everywhere(runs, tmp_path):
    shutil.copytree(runs / "ruined", tmp_path / HOSTILE_NAME)
    comparison = Comparison(select([runs / "kept", tmp_path / HOSTILE_NAME]))
    comparison.sets[0].text["sources"][:] = [HOSTILE_TEXT] * 31
    page = html.fromstring(report.page(comparison))
    assert HOSTILE_NAME in page.text_content()
    assert HOSTILE_TEXT in page.text_content()
    assert not page.xpath("//script | //link | //td/b")
    assert {source[:15] for source in page.xpath("//@src")} == {"data:image/png;"}
    assert list(csv.reader(io.StringIO(export.tidy_csv(comparison))))[2][0] == f"'{HOSTILE_NAME}"
    assert r"=1+1 \textless{}b\textgreater{}\$x\_\{\$ \& 100\%\textbar{} & " in export.latex(comparison)
    assert r"| =1+1 \<b\>\$x\_{\$ \& 100%\| |" in export.markdown(comparison)


def test_the_command_prints_tables_and_stores_the_report_in_mlflow(runs):
    output = raymt("compare", "kept", "ruined", "--runs", runs).stdout
    assert "Δ BLEU" in output
    client, recorded = mlflow_runs(runs)
    assert "report.html" in artifact_paths(client, recorded["comparison of kept and ruined"])
    assert raymt("compare", runs / "kept", "--format", "latex").stdout.startswith(r"\begin{table}")
