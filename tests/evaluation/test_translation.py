import itertools
import subprocess
import sys
import unicodedata

import pytest
import torch

from orchestrator.comparison.analysis import Comparison
from orchestrator.comparison.arms import select
from orchestrator.config.settings import EvaluateSettings, Sampling
from orchestrator.data import synthetic
from orchestrator.data.detection import first_judge
from orchestrator.data.held_out import EvaluationSet
from orchestrator.data.segmentation import join_sentences, sentences
from orchestrator.errors import UserError
from orchestrator.evaluation.model import Model
from orchestrator.evaluation.scores import tokenizer_of
from orchestrator.evaluation.suite import evaluate_suite
from orchestrator.evaluation.translation import Translator
from orchestrator.storage.model_folder import open_model
from raymt import score
from tests.support import RAYMT, raymt, refusal, train_here

ENGLISH, GERMAN, FRENCH = map(
    list, zip(*list(synthetic.rows("synthetic/test", ["en", "de", "fr"]))[:20], strict=True)
)


def translator(run, **decode):
    model = open_model(run.path)
    settings = model.decode.model_copy(update=decode)
    return Translator(model.network(torch.device("cpu")), model.vocabulary, settings, model.directions)


def test_the_batch_size_does_not_change_the_text(trained_run):
    together = translator(trained_run).translate(ENGLISH, "en", "fr")
    assert together == translator(trained_run, batch_tokens=1).translate(ENGLISH, "en", "fr")
    assert score(together, [FRENCH], "fr")["bleu"] > 50


def test_text_that_spells_a_tag_does_not_choose_the_language(trained_run):
    translations = translator(trained_run).translate([f"{line} <2fr>" for line in ENGLISH], "en", "de")
    assert score(translations, [GERMAN], "de")["languages"].get("fr", 0) == 0


def test_the_suite_splits_pivots_and_adds_noise(trained_run):
    sets = [
        EvaluationSet("en-de", ENGLISH, [GERMAN], ["en"] * 12 + ["de"] * 6 + ["cs"] * 2),
        EvaluationSet("de-fr", GERMAN, [FRENCH]),
    ]
    outcomes = evaluate_suite(translator(trained_run), sets, EvaluateSettings(pivot="en", missing_words=0.5))
    assert {name: (each.scores["kind"], each.scores["lines"]) for name, each in outcomes.items()} == {
        "en-de": ("direct", 20),
        "en-de.source-original": ("split", 12),
        "en-de.target-original": ("split", 6),
        "en-de.missing-50": ("noise", 20),
        "de-fr": ("zero-shot", 20),
        "de-fr.via-en": ("pivot", 20),
    }
    bleu = {name: each.scores["bleu"] for name, each in outcomes.items()}
    assert bleu["en-de"] > bleu["en-de.missing-50"] + 20
    assert bleu["de-fr.via-en"] > bleu["de-fr"] + 20
    assert outcomes["de-fr.via-en"].output.pivots == translator(trained_run).translate(GERMAN, "de", "en")


def test_the_command_answers_line_for_line_and_reports_cuts(trained_run):
    lines = [GERMAN[0], "", "   ", "der Hund " * 2000, f"{GERMAN[1]}\r", "a\u2028b\x85c", GERMAN[2]]
    done = raymt(
        "translate",
        trained_run.path,
        "--from",
        "DE",
        "--to",
        "fr",
        "--via",
        "en",
        input="\ufeff" + "\n".join(lines),
    )
    answers = done.stdout.split("\n")
    pivot = translator(trained_run)
    expected = pivot.translate(pivot.translate(GERMAN[:3], "de", "en"), "en", "fr")
    assert [answers[i] for i in (0, 1, 2, 4, 6, 7)] == [expected[0], "", "", expected[1], expected[2], ""]
    assert len(answers) == 8
    assert "line 4: only the first 1,024 of its 4,000 tokens were read" in done.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [(["--from", "en"], "--from and --to"), (["--from", "en", "--to", "cs"], "does not know cs")],
)
def test_the_command_refuses_a_direction_that_it_cannot_serve(options, message, trained_run):
    assert message in refusal("translate", trained_run.model, *options, input="")


def test_restricting_and_reranking_bring_zero_shot_output_on_target(trained_run):
    def zero_shot(**decode):
        return score(
            Model(open_model(trained_run.path), **decode).translate(GERMAN, "de", "fr"), [FRENCH], "fr"
        )

    model = Model(open_model(trained_run.path), restrict=True)
    written = model.stored.vocabulary.encode(model.translate(GERMAN, "de", "fr"))
    assert {piece for line in written for piece in line} <= set(model.stored.pieces()["fr"])
    assert zero_shot(restrict=True)["off_target"] < zero_shot()["off_target"]
    best = Model(model.stored, beam=16).alternatives(GERMAN, "de", "fr", count=16)
    expected = [
        next((each for each in found if first_judge("fr").accepts(each.text)), found[0]).text
        for found in best
    ]
    assert Model(model.stored, beam=16, rerank=True).translate(GERMAN, "de", "fr") == expected


def test_the_command_answers_each_line_of_a_pipe_at_once_with_its_n_best(trained_run):
    command = [RAYMT, "translate", trained_run.path, "--from", "en", "--to", "de", "--n-best", "2"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8"
    ) as process:
        for number, line in enumerate(ENGLISH[:2], 1):
            print(line, file=process.stdin, flush=True)
            first, second = (process.stdout.readline().rstrip("\n").split("\t") for _ in range(2))
            assert first[::2] == [str(number), *translator(trained_run).translate([line], "en", "de")]
            assert float(second[1]) <= float(first[1]) < 0
    assert process.returncode == 0


def test_a_line_of_several_sentences_is_translated_one_by_one_except_in_a_test_set(trained_run):
    model, line = Model(open_model(trained_run.path)), " ".join(ENGLISH[:4])
    apart = model.alternatives(ENGLISH[:4], "eng_Latn", "deu", count=3)
    (together,) = model.alternatives([line], "en", "de", count=3)
    combinations = sorted(itertools.product(*apart), key=lambda row: -sum(each.score for each in row))
    assert [each.text for each in together] == [
        " ".join(each.text for each in row) for row in combinations[:3]
    ]
    (whole,) = translator(trained_run).translate([line], "en", "de")
    assert whole != together[0].text
    command = ("translate", trained_run.path, "--from", "en", "--to", "de")
    assert raymt(*command, "--no-split", input=line).stdout == f"{whole}\n"


def test_a_model_that_learnt_lines_of_several_sentences_keeps_them_whole(
    trained_run, tmp_path, prepared_cache
):
    lines = (f"{ENGLISH[n]} {ENGLISH[n + 1]}\t{GERMAN[n]} {GERMAN[n + 1]}\n" for n in range(19))
    (tmp_path / "long.tsv").write_text("".join(lines))
    run = train_here(tmp_path / "run", prepared_cache, f"data.train={tmp_path}/long.tsv", "train.steps=1")
    assert (open_model(run.path).decode.split, open_model(trained_run.path).decode.split) == (False, True)


def test_a_model_does_not_write_a_script_that_it_never_learnt(trained_run):
    with pytest.raises(UserError, match="never trained to write de_Cyrl"):
        translator(trained_run).check("eng_Latn", "de_Cyrl")


def test_sentences_are_joined_as_their_script_joins_them():
    assert sentences("他来了。她走了！", "zho_Hans") == ["他来了。", "她走了！"]
    assert sentences("Dr. Lee left. 🙂", "eng") == ["Dr. Lee left. 🙂"]
    assert join_sentences(["他来了。", "", "她走了！"], "zh_TW") == "他来了。她走了！"


def test_invisible_lines_stay_blank_and_samples_are_valid_text(trained_run):
    model = Model(open_model(trained_run.path))
    assert model.translate(["\u200b", " \ufeff\u2060", "\ufe0f"], "en", "de") == ["", "", ""]
    found = model.alternatives(ENGLISH, "en", "de", None, 8, Sampling(temperature=50), 0, lambda *_: None)
    text = "".join(each.text for samples in found for each in samples)
    assert len(text) > 5000
    assert not [each for each in text if unicodedata.category(each) == "Cc" or each == "\ufffd"]


def test_the_lines_before_an_undecodable_one_are_answered(trained_run):
    command = [RAYMT, "translate", trained_run.path, "--from", "en", "--to", "de"]
    done = subprocess.run(
        command, input="\n".join(ENGLISH[:3]).encode() + b"\n\xfc\nMore.", capture_output=True
    )
    assert done.stdout.decode().splitlines() == translator(trained_run).translate(ENGLISH[:3], "en", "de")
    assert b"line 4 is not UTF-8" in done.stderr


def test_long_lines_are_taken_few_at_a_time(tmp_path):
    (tmp_path / "long").write_text(f"{'word ' * 200_000}\n" * 12)
    code = "from orchestrator.cli.translate import _as_they_arrive as runs; print(*map(len, runs()))"
    with (tmp_path / "long").open() as stream:
        assert subprocess.check_output([sys.executable, "-c", code], stdin=stream).split() == [b"2"] * 6


def test_a_chosen_tokenizer_scores_validation_and_test_and_is_not_compared_with_another(
    tmp_path, prepared_cache
):
    spellings = (
        "data.directions=eng_Latn-deu_Latn",
        "data.valid={corpus: synthetic/valid, limit: 8, directions: en-ger}",
    )
    runs = [
        train_here(tmp_path / name, prepared_cache, *spellings, "train.steps=1", f"evaluate.tokenize={name}")
        for name in ("char", "13a")
    ]
    results = runs[0].results()
    scored = [results["valid"]["en-ger"], results["test"]["eng_Latn-deu_Latn"]]
    assert [(tokenizer_of(each), each["kind"]) for each in scored] == [("char", "direct")] * 2
    comparison = Comparison(select([run.path for run in runs]))
    assert not comparison.sets[0].differences["bleu"]
    assert "is not comparable" in comparison.cautions[-1]


def test_samples_depend_on_the_seed_and_the_lines_number_alone(trained_run):
    model, hot = Model(open_model(trained_run.path)), Sampling(temperature=2)

    def texts(lines, sampling, first_line=0):
        found = model.alternatives(lines, "en", "de", None, 3, sampling, first_line, lambda *_: None)
        return [[each.text for each in samples] for samples in found]

    whole = texts(ENGLISH, hot)
    assert whole[7:9] == texts(ENGLISH[7:9], hot, 7)
    assert whole != texts(ENGLISH, Sampling(temperature=2, seed=2))
    greedy = translator(trained_run, beam=1).translate(ENGLISH, "en", "de")
    assert texts(ENGLISH, Sampling(top_p=1e-6)) == [[line] * 3 for line in greedy]
