"""Copying what a vocabulary cannot spell. A function stands in for the search, so the output is known."""

import io
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from orchestrator.data.extension import extend_vocabulary
from orchestrator.data.held_out import EvaluationSet
from orchestrator.evaluation.model import Model
from orchestrator.evaluation.printing import Order
from orchestrator.evaluation.span_copying import PLACEHOLDER_STYLES, UNKNOWN_MARK, SpanCopier
from orchestrator.evaluation.suite import translated
from orchestrator.evaluation.translation import Translation
from orchestrator.storage.model_folder import open_model
from tests.pretrained import save_pretrained

STORED_T5 = Path(__file__).parents[1] / "stored/format-3/from-t5"
SPELLABLE = set("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789äöüÜß.,:!/'\"-")


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    return open_model(save_pretrained("t5", tmp_path_factory.mktemp("t5")))


@pytest.fixture(scope="module")
def copier(stored):
    """Like T5, its vocabulary lacks Ä, Ö, braces and most symbols."""
    vocabulary = extend_vocabulary(stored.vocabulary, SPELLABLE, ["öffnen"] * 2, 5)
    return SpanCopier(vocabulary, is_enabled=True)


def build_model(stored, copier, translate):
    def search(lines, *_):
        return [[Translation(line and translate(line), -1.0)] for line in lines], [[] for _ in lines]

    model = Model(stored)
    model.translator._search, model.translator._span_copier = search, copier
    return model


@pytest.mark.parametrize(
    ("line", "expected_input"),
    [
        ("Add 1¾ cups.", "Add X1 cups."),
        ("It holds 10⁶ rows or 4 m³.", "It holds X1 rows or 4 X2."),
        ("Hi {user_name}, see X1.", "Hi X2, see X1."),
        ('Tap <a href="/x">Save<br id=2> now.', "Tap X1 Save X2 now."),
        ("Ask Dvořák in 東京 today.", "Ask X1 in X2 today."),
        ("We 👨\u200d👩\u200d👧 ☀\ufe0f won.", "We X1 won."),
        ("🎉 We won! 🎉", "We won!"),
        ("🎉 {0}", ""),
    ],
)
def test_a_span_becomes_a_placeholder_and_is_restored(line, expected_input, copier):
    masked = copier.mask(line, "en", PLACEHOLDER_STYLES[0])
    assert masked.model_input.strip() == expected_input
    assert copier.restore(masked, expected_input, "de") == (line, [], [])


def test_placeholders_may_be_reordered_or_written_in_other_digits(copier):
    masked = copier.mask("Send {a} to {b} now.", "en", PLACEHOLDER_STYLES[1])
    assert masked.model_input == "Send 371 to 372 now."
    assert copier.restore(masked, "अब ३७२ को 371 भेजें 5", "hi").text == "अब {b} को {a} भेजें 5"


def test_punctuation_is_read_as_ascii_and_width_variants_are_left_to_the_tokenizer(copier):
    line = "It\u2019s \u201cso\xadft\u201d \u2014 \uff41"
    assert copier.mask(line, "en", PLACEHOLDER_STYLES[0]).model_input == 'It\'s "soft" - \uff41'


def test_a_word_with_a_letter_of_the_source_language_is_translated_not_copied(copier):
    masked = copier.mask("Öl für Ödön", "de", PLACEHOLDER_STYLES[0])
    assert masked.model_input == "Öl für Ödön"
    assert copier.restore(masked, "Oil", "en").describe_losses() == ["the model cannot read 'Ö'"]
    assert copier.restore(masked, f"Oil for {UNKNOWN_MARK}dön", "en") == ("Oil for Ödön", [], [])
    masked = copier.mask("你好", "zh", PLACEHOLDER_STYLES[0])
    assert copier.restore(masked, "", "en").describe_losses() == ["the model cannot read '你', '好'"]


def test_a_generated_unknown_token_is_reported_and_respelt_where_one_letter_fits(copier):
    masked = copier.mask("Open it.", "en", PLACEHOLDER_STYLES[0])
    restored = copier.restore(masked, f"Zum {UNKNOWN_MARK}ffnen {UNKNOWN_MARK} drehen", "de")
    assert restored.text == "Zum Öffnen drehen"
    assert restored.describe_losses() == [
        "the vocabulary cannot spell 'Öffnen', so one of its letters is a guess",
        "its translation lacks a character that the vocabulary cannot spell",
    ]


def test_a_dropped_placeholder_is_retried_in_another_style(stored, copier):
    model = build_model(stored, copier, lambda line: line.replace("X1", "it"))
    assert model.translate(["The dog.", "", "The {dog} runs."], "en", "de") == [
        "The dog.",
        "",
        "The {dog} runs.",
    ]


def test_a_line_whose_span_is_lost_is_named_but_not_counted_as_truncated(stored, copier):
    model, lines = (
        build_model(stored, copier, lambda _: "Der Hund."),
        ["The dog.", "The {dog} runs.", "{dog} runs."],
    )
    output, errors = io.StringIO(), io.StringIO()
    Order("en", "de").carry_out(model, lines, 10).write(output, errors)
    assert output.getvalue().splitlines() == ["Der Hund.", "Der Hund.", "{dog} Der Hund."]
    assert errors.getvalue() == "line 12: its translation lacks '{dog}', which the vocabulary cannot spell\n"
    facts = translated(model.translator, EvaluationSet("en-de", lines, [lines])).facts
    assert (facts["lines_cut"], facts["lossy_line_numbers"]) == (0, [2])


def test_only_a_model_that_records_span_copying_copies(tmp_path):
    messages = {}
    model = Model(open_model(STORED_T5))
    ((translation,),) = model.alternatives(["🎉"], on_cut=lambda *_: None, on_loss=messages.__setitem__)
    assert ("🎉" in translation.text, messages) == (False, {0: "the model cannot read '🎉'"})
    replace(
        model.stored, folder=shutil.copytree(STORED_T5, tmp_path / "new"), copies_spans=True
    ).save_record()
    assert Model(open_model(tmp_path / "new")).translate("🎉") == "🎉"


def test_likelihood_names_a_translation_that_the_vocabulary_cannot_spell(stored):
    messages = {}
    Model(stored).likelihood(["a", "a"], ["der Hund", "der\u200cHund"], "en", "de", messages.__setitem__)
    assert messages == {1: "the vocabulary cannot spell its translation, and scored 'der Hund'"}
