import csv
import itertools
import json
import subprocess
import sys
import unicodedata

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sacrebleu.metrics import BLEU, CHRF, TER
from sacrebleu.significance import PairedTest

from orchestrator.cli.score import score as score_command
from orchestrator.data.formats.lines import read_lines
from orchestrator.errors import UserError
from orchestrator.evaluation import overlap
from orchestrator.evaluation.metrics import Yardstick
from orchestrator.evaluation.noise import drop_words
from orchestrator.evaluation.scores import is_copy, lines_of
from orchestrator.evaluation.significance import judge
from orchestrator.evaluation.uncertainty import Sample
from raymt import Line, score
from tests.support import raymt, refusal

GERMAN = "Der kleine Hund läuft am Morgen durch den Garten."
ENGLISH = "The small dog runs through the garden in the morning."


@pytest.mark.parametrize(
    "spellings",
    [{"fr": "FR", "zh": "zh-CN"}, {"fr": "fra", "zh": "zho"}, {"fr": "fra_Latn", "zh": "zho_Hans"}],
    ids=["two letters", "three letters", "FLORES"],
)
@pytest.mark.long
def test_every_published_wmt22_figure(spellings, public_data, capsys):
    folder = public_data / "wmt22-systems"
    published = list(csv.DictReader((folder / "published.tsv").read_text().splitlines(), delimiter="\t"))
    for bleu, chrf in zip(published[::2], published[1::2], strict=True):
        hyp, ref = ((str(folder / bleu[key]),) for key in ("hypothesis", "reference"))
        score_command(hyp, ref, spellings[bleu["reference"][-2:]], None, None, [], None, True)
        scores = json.loads(capsys.readouterr().out)
        for row in (bleu, chrf):
            assert scores[row["metric"]] == pytest.approx(float(row["score"]), abs=1e-6)
            assert scores["signatures"][row["metric"]] == row["signature"]
        assert 0 < scores["off_target"] < 0.2


def ntrex(public_data, language):
    return list(read_lines(next(public_data.glob(f"ntrex/newstest2019-???.{language}.txt"))))


@pytest.mark.parametrize(
    ("language", "file", "tokenizer", "detector"),
    [
        ("deu_Latn", "deu", "13a", "langdetect"),
        ("cmn", "zho-CN", "zh", "langdetect"),
        ("zh_TW", "zho-TW", "zh", "py3langid"),
        ("zh", "zho-TW", "zh", "py3langid"),
        ("yue", "yue", "zh", "py3langid"),
        ("jpn", "jpn", "ja-mecab", "langdetect"),
        ("kor_Hang", "kor", "ko-mecab", "langdetect"),
        ("th", "tha", "char", "langdetect"),
        ("khm", "khm", "char", "py3langid"),
        ("lo", "lao", "char", "py3langid"),
        ("mya_Mymr", "mya", "char", "py3langid"),
        ("bo", "bod", "char", None),
        ("qzz", "tha", "char", None),
        ("yor", "yor", "13a", "py3langid"),
        ("nob_Latn", "nob", "13a", "py3langid"),
        ("srp_Latn", "srp-Latn", "13a", None),
        ("ewe", "ewe", "13a", None),
    ],
)
def test_each_script_gets_its_tokenizer_and_detector(language, file, tokenizer, detector, public_data):
    references, english = ntrex(public_data, file), ntrex(public_data, "eng")
    hypotheses = english[:25] + references[25:]
    scores = score(hypotheses, [references], language, sources=english)
    assert scores["bleu"] == pytest.approx(
        BLEU(tokenize=tokenizer).corpus_score(hypotheses, [references]).score
    )
    assert (scores["detector"], scores["copy_rate"]) == (detector, 0.25)
    assert scores["off_target"] == (detector and pytest.approx(0.29, abs=0.045))


def test_the_wrong_script_is_off_target_where_the_code_names_one(public_data):
    cyrillic, latin = (ntrex(public_data, f"srp-{script}") for script in ("Cyrl", "Latn"))
    assert score(latin, [cyrillic], "srp_Cyrl")["off_target"] == 1


def test_any_tokenizer_can_be_chosen(tmp_path):
    hypothesis, reference = "猫は台所で静かに寝ています。", "猫が台所で静かに眠っています。"
    (tmp_path / "ref").write_text(reference)
    command, options = (
        ("score", "--hyp", "-", "--ref", "ref", "--lang", "ja"),
        {"cwd": tmp_path, "input": hypothesis},
    )
    scores = json.loads(raymt(*command, "--tokenize", "CHAR", "--json", **options).stdout)
    assert scores["bleu"] == pytest.approx(
        BLEU(tokenize="char").corpus_score([hypothesis], [[reference]]).score
    )
    assert "'13a', 'intl'" in refusal(*command, "--tokenize", "moses", **options)


def test_copies_are_judged_by_whole_words_in_indic_and_unspaced_text():
    assert not is_copy("तिचे नाव सीता आहे.", "उसका नाम सीता है।")
    assert is_copy("แมวนอนอยู่ในครัวตอนเช้า", "แมวนอนอยู่ในครัวตอนเย็น")
    assert is_copy("小猫早上在厨房里睡觉。", "小猫晚上在厨房里睡觉。")
    assert not is_copy("猫は台所で寝ています。", "小猫在厨房里睡觉。")


def test_noise_removes_whole_words_from_unspaced_text():
    thai = ["แมว", "นอน", "อยู่", "ใน", "ครัว", "ตอน", "เช้า", "มาก"]
    (noisy,) = drop_words(["".join(thai)], 0.5)
    assert noisy in map("".join, itertools.combinations(thai, 4))
    (noisy,) = drop_words(["老师，学生，医生，律师。"], 0.5)
    assert noisy in map("".join, itertools.combinations(["老师，", "学生，", "医生，", "律师。"], 2))


def test_the_command_equals_sacrebleus_with_several_references_in_another_script(tmp_path):
    texts = {"hyp": "ሰላም ለዓለም ሁሉ ይሁን ዛሬ\n\n", "a": "ሰላም ለዓለም ሁሉ ይሁን\nነገ\n", "b": "ለዓለም ሁሉ ይሁን ዛሬ ።\nነገ ና\n"}
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    ours = raymt(
        "score",
        "--hyp",
        "-",
        "--ref",
        "a",
        "--ref",
        "b",
        "--lang",
        "am",
        "--json",
        input=texts["hyp"],
        cwd=tmp_path,
    )
    command = [sys.executable, "-m", "sacrebleu", "a", "b", "-i", "hyp", "-b", "-w", "6"]
    assert json.loads(ours.stdout)["bleu"] == pytest.approx(
        float(subprocess.check_output(command, cwd=tmp_path))
    )
    assert json.loads(ours.stdout)["signatures"]["off_target"].startswith("detector:py3langid")
    assert "1 lines but a has 2" in refusal(
        "score", "--hyp", "-", "--ref", "a", "--lang", "am", input="x", cwd=tmp_path
    )


def test_rates_count_wrong_languages_empty_lines_and_copies():
    scores = score(
        [GERMAN, ENGLISH, "", GERMAN], [[GERMAN, GERMAN, GERMAN, "123"]], "de_AT", sources=[ENGLISH] * 4
    )
    assert (scores["off_target"], scores["reference_off_target"], scores["copy_rate"]) == (0.5, 0.25, 0.25)
    assert scores["languages"] == {"de": 0.5, "en": 0.25, "undetected": 0.25}


def test_noise_removes_its_share_of_words_in_order_and_repeatably():
    lines = [" ".join(f"{line}-{word}" for word in range(line % 20)) for line in range(400)]
    noisy = drop_words(lines, 0.3)
    assert len(" ".join(noisy).split()) / len(" ".join(lines).split()) == pytest.approx(0.7, abs=0.01)
    for before, after, harsher in zip(lines, noisy, drop_words(lines, 0.5), strict=True):
        assert after.split() == [word for word in before.split() if word in after.split()]
        assert set(harsher.split()) <= set(after.split())
        assert bool(harsher) == bool(before)
    assert drop_words(lines[::-1], 0.3) == noisy[::-1]


sentences = st.lists(st.sampled_from(["a", "b", "cd", "."]), max_size=8).map(" ".join)


@given(st.lists(st.tuples(sentences, sentences, sentences), min_size=1, max_size=5))
def test_scores_from_summed_statistics_equal_sacrebleus(rows):
    hypotheses, *references = zip(*rows, strict=True)
    lines = [Line("", line, tuple(others)) for line, *others in rows]
    for name, theirs in {"bleu": BLEU(), "chrf": CHRF(), "chrf++": CHRF(word_order=2), "ter": TER()}.items():
        ours = Yardstick(references=2).metric(name)
        expected = theirs.corpus_score(hypotheses, references).score
        assert ours.of(np.array(ours.statistics(lines), float)) == pytest.approx(expected)
        assert ours.signature == str(theirs.get_signature())


def test_accents_in_another_unicode_form_are_named_as_the_cause():
    with pytest.warns(match="different Unicode forms"):
        assert score([unicodedata.normalize("NFD", GERMAN)], [GERMAN], "de")["bleu"] < 100


def test_ter_counts_characters_of_chinese_and_refuses_thai():
    assert score(["小猫在厨房里睡觉"], ["小狗在厨房里睡觉"], "zh", metrics="TER")["ter"] == 12.5
    with pytest.raises(UserError, match="use chrf"):
        score(["แมวนอน"], ["แมวนอนอยู่"], "th", metrics="ter")


def test_spbleu_is_bleu_on_the_flores_pieces(monkeypatch):
    asked = []
    monkeypatch.setattr(overlap, "bleu_metric", lambda name: asked.append(name) or BLEU(tokenize="char"))
    assert score([GERMAN], [ENGLISH], "de", metrics="spBLEU")["spbleu"] > 0
    assert "flores200" in asked


def test_several_systems_get_a_row_each_and_their_published_scores(public_data):
    systems = [f"{name}_en_yor_news.txt.gz" for name in ("m2m100", "mt5")]
    options = ["--hyp", systems[0], "--hyp", systems[1], "--ref", "test.yor.gz", "--lang", "yor"]
    rows = [line.split() for line in raymt("score", *options, cwd=public_data / "mafand").stdout.splitlines()]
    assert ["BLEU", systems[0], "11.89"] in rows
    assert [systems[1], "4.55", "-7.34†"] in [row[:3] for row in rows]


def test_the_test_over_lines_agrees_with_sacrebleus_randomisation_test(public_data):
    def lines(name):
        return list(read_lines(public_data / f"wmt22-systems/generaltest2022.de-fr.{name}.fr"))[:600]

    reference, good, poor = lines("ref.A"), lines("hyp.Online-W"), lines("hyp.LT22")
    systems = {"good": good, "poor": poor, "mixed": lines("hyp.Online-B")[:60] + poor[60:120] + good[120:]}
    systems["near"] = lines("hyp.Online-B")[:200] + good[200:]
    metric = Yardstick().metric("bleu")
    theirs = PairedTest(list(systems.items()), {"BLEU": BLEU(references=[reference])}, None, "ar", 2000)()[1][
        "BLEU"
    ]
    statistics = {
        name: [metric.statistics(lines_of(reference, each, [reference]))] for name, each in systems.items()
    }
    ours = judge(
        {"": {name: Sample.of(metric, np.array(each, float), [1]) for name, each in statistics.items()}}
    )[""]
    for found, result in zip(ours.values(), theirs[1:], strict=True):
        assert found.delta == pytest.approx(result.score - theirs[0].score)
        assert found.p_sentences == pytest.approx(result.p_value, abs=0.05)
