import json
import re
import signal
import subprocess
import sys
import urllib.request
from collections import Counter

import pytest

from orchestrator.config.loading import load, shipped
from orchestrator.data import synthetic
from orchestrator.experiment.plan import run_settings
from orchestrator.storage.runs_folder import RunsFolder
from tests.commands import Command, free_port, mlflow_runs
from tests.support import TINY, prepared, raymt, refusal


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", TINY, "model.layrs=2"], "unknown setting model.layrs; did you mean model.layers?"),
        (["sweep", TINY, "sweep.grid.model.dropout=[0, 2]"], "model.dropout cannot be 2"),
        (["train", TINY, "data.train=missing.{lang}"], "there is no file"),
        (["train", TINY, "--workers", "999"], "999 worker(s) with 1 core(s) each do not fit"),
        (["train", TINY, "--name", "../up"], "cannot name a run"),
        (["train", "multi30k/transfomer"], "did you mean multi30k/transformer?"),
        (["train", TINY, "--worker", "2"], "No such option"),
        (["translate", "rnus/base"], "there is no model in rnus/base"),
        (["train", TINY, "--address", "127.0.0.1:9"], "cannot join the Ray cluster"),
        (["ui"], "there are no runs in"),
        (["train", TINY, "--runs", "s3://me:hunter2@bucket/runs"], "would put its secret in logs"),
    ],
)
def test_mistakes_get_one_line_and_start_nothing(arguments, message, tmp_path):
    assert message in refusal(*arguments, cwd=tmp_path)
    assert {path.name for path in tmp_path.glob("runs/*")} <= {"_logs"}


def test_a_command_ends_with_its_status_and_all_its_output_and_no_librarys_last_words():
    script = "import sys, torch._dynamo, orchestrator.cli.main as m; m._run = lambda: {}; m.main()"
    for body, status in (("print('x' * 9, end='')", 0), ("[print('x' * 9, end=''), sys.exit(7)]", 7)):
        done = subprocess.run([sys.executable, "-c", script.format(body)], capture_output=True, text=True)
        assert (done.returncode, done.stdout, done.stderr) == (status, "x" * 9, "")


def test_two_commands_cannot_share_a_run_folder(tmp_path):
    with RunsFolder(tmp_path / "runs").claim("tiny"):
        assert "another command is running" in refusal("train", TINY, cwd=tmp_path)
        (tmp_path / "runs/tiny").mkdir()
        (tmp_path / "runs/tiny/run.json").touch()
        assert "another command is running" in refusal("runs", "delete", "tiny", cwd=tmp_path)
    assert "there is no run .." in refusal("runs", "delete", "..", cwd=tmp_path)


def test_list_gives_each_name_first_with_a_description():
    lines = [line.split(maxsplit=1) for line in raymt("list").stdout.splitlines()]
    assert [name for name, _ in lines] == shipped()


def test_a_dry_run_needs_no_data_or_network_and_writes_nothing(tmp_path):
    variables = {"RAYMT_DATA": str(tmp_path / "none")}
    planned = json.loads(
        Command(tmp_path, "sweep", "lm4mt/table2", "--dry-run", "--json", **variables).finish().output
    )
    assert [trial["name"] for trial in planned["trials"]][1:] == [f"lm4mt-{n}" for n in (6, 12, 18, 19)]
    assert planned["trials"][1]["parameters"] == 6 * 3_152_384 + 2 * 32_000 * 512 + 1024
    assert (
        "batch_tokens: 480"
        in Command(tmp_path, "train", "mixing/gca", "--dry-run", **variables).finish().output
    )
    assert not list(tmp_path.glob("[!.]*"))


def test_evaluating_later_gives_the_scores_of_training_and_the_ui_serves_them(trained_run, tmp_path):
    results = json.loads(raymt("evaluate", trained_run.path, "--json", cwd=tmp_path).stdout)
    assert all(results[key] == trained_run.results()[key] for key in ("test", "parameters"))
    assert results["test"].keys() == {"en-de", "en-de.missing-30", "de-fr", "de-fr.via-en"}
    (run,) = mlflow_runs(tmp_path / "runs")[1].values()
    assert run.data.metrics["test/bleu/de-fr.via-en"] == results["test"]["de-fr.via-en"]["bleu"]

    ui = Command(tmp_path, "ui", "--port", free_port())
    try:
        ui.until(lambda: "Open http" in ui.output)
        address = re.search(r"http://127\.0\.0\.1:\d+", ui.output)[0]
        with urllib.request.urlopen(
            f"{address}/get-artifact?run_uuid={run.info.run_id}&path=results.json"
        ) as reply:
            assert json.load(reply)["test"] == results["test"]
    finally:
        ui.process.send_signal(signal.SIGTERM)
    ui.finish()


def test_evaluate_takes_a_users_files_with_several_references(trained_run, tmp_path):
    rows = list(synthetic.rows("synthetic/valid", ["en", "fr"]))[:10]
    (tmp_path / "test.csv").write_text("English;French\n" + "".join(f"{en};Non.\n" for en, _ in rows))
    (tmp_path / "second.fr").write_text("".join(f"{fr}\n" for _, fr in rows))
    test = "data.test={corpus: test.csv, references: second.fr}"
    done = raymt(
        "evaluate", trained_run.model, test, "--directions", "en-fr", "--beam", 1, "--json", cwd=tmp_path
    )
    scores = json.loads(done.stdout)["test"]["en-fr"]
    assert scores["signatures"]["bleu"].startswith("nrefs:2")
    assert scores["bleu"] > 50


def test_data_check_counts_what_cleaning_would_drop_and_notices_trouble(tmp_path):
    rows = list(synthetic.rows("synthetic/test", ["en", "de"]))
    rows += [rows[0], ("", "Leer."), next(synthetic.rows("synthetic/valid", ["en", "de"]))]
    (tmp_path / "c.de-en.en").write_text("".join(f"{en}\n" for en, _ in rows))
    (tmp_path / "c.de-en.de").write_text("".join(f"{de}\n" for _, de in rows))
    (tmp_path / "tokenised").write_text("".join(f"{de[:-1]} .\n" for _, de in rows))
    (tmp_path / "swapped.tsv").write_text("".join(f"{de}\t{en}\n" for en, de in rows))

    def check(*arguments):
        return json.loads(
            raymt("data", "check", *arguments, "--langs", "en,de", "--json", cwd=tmp_path).stdout
        )

    report = check("c.de-en.de", "c.de-en.en", "--held-out", "synthetic/valid")
    assert (report["pairs"], report["kept"], report["warnings"]) == (203, 200, [])
    assert {why for why, count in report["dropped"].items() if count} == {"duplicate", "empty", "held_out"}
    assert 5 < report["lengths"]["en"]["median"] < report["lengths"]["en"]["max"]
    report = check("c.de-en.en", "tokenised", "data.max_length=10")
    assert "the de side looks tokenised" in report["warnings"][0]
    assert report["dropped"]["too_long"] > 10
    assert "swapped" in check("swapped.tsv")["warnings"][0]
    assert raymt("data", "cat", "c.de-en.de", "--langs", "DE", cwd=tmp_path).stdout.count('{"de": ') == 203


def test_two_text_files_with_tabs_are_two_corpora_not_two_sides(tmp_path):
    (tmp_path / "a.txt").write_text("One.\tEins.\n")
    (tmp_path / "b.txt").write_text("Two.\tZwei.\n")
    lines = raymt("data", "cat", "a.txt", "b.txt", "--langs", "en,de", cwd=tmp_path).stdout.splitlines()
    assert list(map(json.loads, lines)) == [{"en": "One.", "de": "Eins."}, {"en": "Two.", "de": "Zwei."}]


def test_init_writes_an_experiment_whose_held_out_pairs_leave_the_training_data(tmp_path, prepared_cache):
    rows = list(synthetic.rows("synthetic/train", ["en", "de"]))[:2000]
    (corpus := tmp_path / "my: #1 {corpus}.tsv").write_text("".join(f"{en}\t{de}\n" for en, de in rows))
    raymt("init", corpus.name, "--langs", "en,de", cwd=tmp_path)
    settings = run_settings(load(str(tmp_path / "experiment.yaml")).values)
    data = prepared(prepared_cache, settings)
    assert (data.counts["en-de"]["kept"], data.counts["en-de"]["held_out"]) == (1800, 200)
    assert (settings.model.width, settings.train.metric) == (128, "bleu")
    assert "exists already" in refusal("init", corpus, "--langs", "en,de", cwd=tmp_path)


def test_init_can_write_an_experiment_that_fine_tunes(trained_run, tmp_path):
    (tmp_path / "a.tsv").write_text("".join(f"Dog {n} runs.\tAjá {n} ń sáré.\n" for n in range(99)))
    raymt("init", "a.tsv", "--langs", "en,yo", "--start-from", trained_run.path, cwd=tmp_path)
    settings = run_settings(load(str(tmp_path / "experiment.yaml")).values)
    assert (settings.model.width, settings.optimizer.name, settings.train.steps) == (64, "adamw", 100)


def initialised(folder, files, languages):
    raymt("init", *files, "--langs", languages, cwd=folder)
    settings = run_settings(load(str(folder / "experiment.yaml")).values)
    return settings, prepared(folder / "runs", settings)


def test_init_draws_pairs_whose_sides_occur_nowhere_else(public_data, tmp_path):
    corpus = public_data / "formats/anki-ron.en-ro.txt"
    _, data = initialised(tmp_path, [corpus], "en,ro")
    drawn = [
        line
        for split in ("valid", "test")
        for each in data.evaluation_sets(split)
        for line in (*each.sources, *each.references[0])
    ]
    occurrences = Counter(cell for line in corpus.read_text().splitlines() for cell in line.split("\t"))
    assert len(set(drawn)) == len(drawn) == 4 * 711
    assert {occurrences[line] for line in drawn} == {1}


def test_init_makes_room_for_a_script_of_many_characters(public_data, tmp_path):
    files = [public_data / f"wmt22-systems/generaltest2022.en-zh.{name}" for name in ("ref.A.zh", "src.en")]
    settings, data = initialised(tmp_path, files, "eng_Latn,zho_Hans")
    tokens = data.portions()[0].targets.lengths().sum()
    assert settings.train.metric == "chrf"
    assert settings.data.vocabulary.size == data.vocabulary.symbols.size > 3000
    assert settings.train.steps * settings.train.batch_tokens / tokens == pytest.approx(30, rel=0.3)  # epochs
