"""Marian models against `transformers`, with the real tokenizer and random weights."""

import json
import shutil

import pytest
import torch
from torch.testing import assert_close

from models.family import Example
from orchestrator.config.data import DataSettings
from orchestrator.data.formats.reading import read_side
from orchestrator.data.marian_vocabulary import MarianVocabulary
from orchestrator.data.parallel import Pool
from orchestrator.data.preparation import Preparation
from orchestrator.errors import UserError
from orchestrator.evaluation.translation import Translator
from orchestrator.storage.model_folder import open_model
from tests.marian import save_marian
from tests.support import train_here

CPU = torch.device("cpu")
GERMAN = [
    "Ich bin ein kleiner Frosch.",
    "Guten Morgen!",
    "Die Ampel wurde 2013 in Betrieb genommen – endlich ☃.",
]
ENGLISH = ["I am a little frog.", "Good morning!", "The lights went into service in 2013."]


@pytest.fixture(scope="module")
def real_shape(tmp_path_factory, public_data):
    folder = tmp_path_factory.mktemp("opus")
    yield folder, *save_marian(folder, public_data, layers=6, width=512, heads=8)
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def small(tmp_path_factory, public_data):
    folder = tmp_path_factory.mktemp("small")
    return folder, *save_marian(folder, public_data)


def test_the_same_ids(small, public_data):
    folder, _, tokenizer = small
    vocabulary = open_model(folder).vocabulary
    assert vocabulary.encode(GERMAN[:1]) == [[105, 495, 53, 5324, 17279, 649, 3]]
    for name, is_target in (("src.de", False), ("ref.en", True)):
        lines = [row[0] for row in read_side(public_data / f"wmt/newstest2016-deen-{name}.sgm", name[-2:])]
        # OPUS-MT's own preprocessing does this, and transformers does not.
        typed = [line.translate(str.maketrans("“”’\xad", '""\' ')) for line in lines]
        theirs = tokenizer(text_target=typed) if is_target else tokenizer(typed)
        assert [[*ids, 0] for ids in vocabulary.encode(lines, is_target)] == theirs["input_ids"]


@torch.no_grad()
def assert_same_logits(folder, reference, tokenizer):
    stored = open_model(folder)
    sides = stored.vocabulary.encode(GERMAN), stored.vocabulary.encode(ENGLISH, is_target=True)
    model = stored.network(CPU)
    predictions = model([Example(0, 0, *pair) for pair in zip(*sides, strict=True)])
    batch = tokenizer(GERMAN, text_target=ENGLISH, padding=True, return_tensors="pt")
    expected = reference(**batch).logits[batch["labels"] != reference.config.pad_token_id]
    assert_close(model.logits(predictions.hidden[predictions.target_positions]), expected, rtol=0, atol=1e-4)


def test_the_same_logits_at_the_real_shape(real_shape):
    assert_same_logits(*real_shape)


@pytest.mark.parametrize("beam", [1, 4])
def test_the_same_translations_at_the_real_shape(real_shape, beam):
    folder, reference, tokenizer = real_shape
    stored = open_model(folder)
    decode = stored.decode.model_copy(update={"beam": beam, "length_ratio": 0, "length_extra": 30})
    ours = Translator(stored.network(CPU), stored.vocabulary, decode, stored.directions, copies_spans=False)
    batch = tokenizer(GERMAN, padding=True, return_tensors="pt")
    generated = reference.generate(**batch, num_beams=beam, max_new_tokens=31, bad_words_ids=[[58100]])
    expected = tokenizer.batch_decode(generated, skip_special_tokens=True, clean_up_tokenization_spaces=False)
    assert ours.translate(GERMAN, "de", "en") == [" ".join(line.split()) for line in expected]
    assert len(set(expected)) == 3
    assert generated.size(1) < 31  # they ended by themselves, so stopping was compared too


@pytest.mark.parametrize("is_zip", [True, False])
def test_pickled_weights_are_read_without_running_code(small, tmp_path, is_zip):
    folder, reference, tokenizer = small
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.safetensors"))
    torch.save(reference.state_dict(), tmp_path / "pytorch_model.bin", _use_new_zipfile_serialization=is_zip)
    assert_same_logits(tmp_path, reference, tokenizer)
    torch.save(
        {"model.shared.weight": print}, tmp_path / "pytorch_model.bin", _use_new_zipfile_serialization=is_zip
    )
    with pytest.raises(UserError, match="cannot use the weights"):
        open_model(tmp_path).network(CPU)


def test_curly_and_chinese_punctuation_is_not_unknown(small):
    vocabulary = open_model(small[0]).vocabulary
    (tokens,) = vocabulary.encode(["“I didn’t、no。”"], is_target=True)
    assert vocabulary.decode(tokens) == '"I didn\'t,no. "'


def test_unknown_labels_become_pieces_or_are_reported(small, tmp_path):
    (corpus := tmp_path / "a.tsv").write_text("Schnee!\tSnow ☃!\nJa.\t“Yes.”\n")
    settings = DataSettings(directions="de-en", train=str(corpus), valid="synthetic/valid")
    data = Preparation(settings, tmp_path, open_model(small[0]).vocabulary).run(Pool(None, 1))
    assert data.vocabulary.decode(data.vocabulary.encode(["Snow ☃!"], is_target=True)[0]) == "Snow ☃!"
    settings = DataSettings(**settings.model_dump() | {"vocabulary": {"added": None}})
    (note,) = Preparation(settings, tmp_path, open_model(small[0]).vocabulary).run(Pool(None, 1)).notes
    assert note == f"1 pair(s) of {corpus} train on <unk>: the model cannot write '☃'"


def test_a_stale_output_layer_is_passed_over_and_the_generation_settings_are_read(small, tmp_path):
    folder, reference, tokenizer = small
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.safetensors"))
    stale = {"lm_head.weight": torch.randn_like(reference.lm_head.weight)}
    torch.save(reference.state_dict() | stale, tmp_path / "pytorch_model.bin")
    (tmp_path / "generation_config.json").write_text('{"num_beams": 6, "length_penalty": 0.6}')
    assert_same_logits(tmp_path, reference, tokenizer)
    decode = open_model(tmp_path).decode
    assert (decode.beam, decode.length_penalty) == (6, 0.6)


def renamed(small, languages=("de", "en"), tags=()):
    files = dict(open_model(small[0]).vocabulary.files)
    names = {index: f">>{tag}<<" for index, tag in enumerate(tags, 7)}
    files["vocab.json"] = json.dumps({names.get(i, p): i for p, i in json.loads(files["vocab.json"]).items()})
    files["tokenizer_config.json"] = json.dumps({"source_lang": languages[0], "target_lang": languages[1]})
    return MarianVocabulary(files)


@pytest.mark.parametrize(
    ("tags", "chosen"),
    [
        (["por", "pob"], {"pt_BR": "pob", "pt": "por", "pt_PT": "por"}),
        (["pt_br", "pt_BR", "pt_PT", "pt"], {"pt_BR": "pt_BR", "por_Latn": "pt"}),
        (
            ["cmn", "cmn_Hans", "cmn_Hant", "yue", "yue_Hans"],
            {"zh": "cmn_Hans", "zh_TW": "cmn_Hant", "yue": "yue"},
        ),
    ],
)
def test_the_closest_tag_is_chosen(tags, chosen, small):
    vocabulary = renamed(small, ("eng", "mul"), tags)
    assert {asked: tags[vocabulary.tags("en", asked)[1] - 7] for asked in chosen} == chosen


def test_three_letter_languages_are_checked_and_groups_are_not(small):
    assert renamed(small, ("eng", "zho")).tags("en", "zho_Hans") == renamed(small, ("gem", "en")).tags(
        "nl", "eng"
    )
    with pytest.raises(UserError, match="reads eng, not fr"):
        renamed(small, ("eng", "zho")).tags("fr", "ja")


def test_separate_vocabularies(public_data, tmp_path):
    assert_same_logits(tmp_path, *save_marian(tmp_path, public_data, separate=True))


def test_a_multilingual_model_gets_its_target_tag(small, tmp_path):
    shutil.copytree(small[0], tmp_path, dirs_exist_ok=True)
    pieces = json.loads((tmp_path / "vocab.json").read_bytes())
    renamed = {7: ">>fra<<", 8: ">>pt_BR<<"}
    (tmp_path / "vocab.json").write_text(
        json.dumps({renamed.get(i, piece): i for piece, i in pieces.items()})
    )
    stored = open_model(tmp_path)
    assert stored.settings.tags
    assert [stored.vocabulary.tags("de", target)[1] for target in ("fr", "pt_BR")] == [7, 8]
    with pytest.raises(UserError, match="choose a target language"):
        stored.vocabulary.tags("de", "en")


def test_it_can_be_given_a_new_language_on_either_side(small):
    reading = open_model(small[0]).vocabulary.with_languages(["yo-en"])
    assert reading.tags("yo", "en") == reading.tags("de", "en")
    with pytest.raises(UserError, match="writes yo, not en"):
        reading.with_languages(["de-yo"]).tags("de", "en")
    assert renamed(small, ("eng", "mul"), ["fra"]).with_languages(["en-yo"]).tags("en", "yo")[1] == 58101


def test_the_wrong_direction_is_refused(small):
    with pytest.raises(UserError, match="reads de, not en"):
        open_model(small[0]).vocabulary.with_languages(["en-de"])


def test_fine_tuning_with_mixing_keeps_the_start_vector_zero_and_reloads(small, tmp_path, prepared_cache):
    overrides = [f"start_from={small[0]}", "data.directions=de-en", "model={family: mixing, width: 16}"]
    run = train_here(tmp_path, prepared_cache, *overrides, "train.steps=2", "decode.length_ratio=0")
    before, after = (open_model(folder).network(CPU) for folder in (small[0], run.path))
    assert run.series()["valid/loss_mt"][2] < run.series()["valid/loss_mt"][0]
    assert not after.embedding[58100].any()
    assert torch.equal(after.output_bias, before.output_bias)
    assert after.mixing[0][:, :16].any()
