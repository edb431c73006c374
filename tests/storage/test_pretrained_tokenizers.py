"""Pretrained tokenizers: their ids, EOS tokens and language tags, and their extension for fine-tuning."""

import json
import shutil
from functools import cache

import pytest
import torch
import transformers
from hypothesis import given, settings, strategies

from orchestrator.config.data import DataSettings
from orchestrator.config.language_tags import resolve_language
from orchestrator.data.characters import normalise
from orchestrator.data.extension import extend_vocabulary, origins
from orchestrator.data.marian_vocabulary import MarianVocabulary
from orchestrator.data.parallel import Pool
from orchestrator.data.preparation import Preparation
from orchestrator.errors import UserError
from orchestrator.evaluation.model import Model
from orchestrator.evaluation.span_copying import PLACEHOLDER_STYLES, SpanCopier
from orchestrator.export.writing import export
from orchestrator.storage.model_folder import open_model
from orchestrator.storage.pretrained_tokenizer import load_pretrained_vocabulary
from tests.pretrained import assert_same_token_ids, read_ntrex_lines, save_pretrained

# NFKC or OPUS-MT's preprocessing changes each of these.
NORMALIZED_LINES = ["نامه\u200cها را می\u200cنویسد", "好，走吧？", "“It’s 3½ m³…”", "ﬁ ทำ ප්\u200dර"]


@pytest.fixture(scope="module")
def pretrained(tmp_path_factory):
    return cache(lambda kind: save_pretrained(kind, tmp_path_factory.mktemp(kind)))


@pytest.fixture(scope="module")
def m2m_directory(public_data):
    return public_data / "tokenizers/m2m100"


@pytest.fixture(scope="module")
def m2m_vocabulary(m2m_directory):
    return load_pretrained_vocabulary(
        m2m_directory, json.loads((m2m_directory / "config.json").read_bytes()), {}
    )


def load_marian_vocabulary(public_data, source_language="de", target_language="en"):
    files = MarianVocabulary.load(public_data / "opus-mt-de-en-tokenizer").files
    config = {"source_lang": source_language, "target_lang": target_language}
    return MarianVocabulary(files | {"tokenizer_config.json": json.dumps(config).encode()})


def copy_with_eos_ids(directory, output_directory, config_ids, generation_ids):
    shutil.copytree(directory, output_directory)
    for name, eos_ids in (("config.json", config_ids), ("generation_config.json", generation_ids)):
        path = output_directory / name
        path.write_text(json.dumps(json.loads(path.read_bytes()) | {"eos_token_id": eos_ids}))
    return output_directory


def load_exported_tokenizer(vocabulary, directory):
    directory.mkdir()
    (directory / "config.json").write_text(json.dumps(vocabulary.config))
    for name, content in vocabulary.export_tokenizer()[0].items():
        (directory / name).write_bytes(content)
    return transformers.AutoTokenizer.from_pretrained(directory)


def assert_round_trip(vocabulary, lines):
    for is_target in (False, True):
        assert list(map(vocabulary.decode, vocabulary.encode(lines, is_target))) == lines


def test_the_published_m2m_tokenizer_gives_the_ids_of_transformers(
    m2m_vocabulary, m2m_directory, public_data
):
    tokenizer = transformers.AutoTokenizer.from_pretrained(m2m_directory)
    assert_same_token_ids(m2m_vocabulary, tokenizer, ["nhận", *read_ntrex_lines(public_data)[::20]])
    assert m2m_vocabulary.tag_ids == tokenizer.lang_code_to_id


def test_an_extended_m2m_tokenizer_is_exported_with_working_language_tags(m2m_vocabulary, tmp_path):
    vocabulary = m2m_vocabulary.with_languages(["en-qaa"]).with_pieces([("🜁",)])
    tokenizer, order = load_exported_tokenizer(vocabulary, tmp_path / "hf"), vocabulary.export_tokenizer()[1]
    tokenizer.src_lang = "de"
    expected = [vocabulary.tag_ids["de"], *vocabulary.encode(["Luft 🜁"])[0], vocabulary.symbols.end]
    assert [order[token_id] for token_id in tokenizer("Luft 🜁").input_ids] == expected
    assert order[tokenizer.get_lang_id("fr")] == vocabulary.tag_ids["fr"]
    assert order[tokenizer.convert_tokens_to_ids("__qaa__")] == vocabulary.tag_ids["qaa"]
    assert len(tokenizer.get_vocab()) + tokenizer.num_madeup_words == vocabulary.symbols.size


def test_an_unknown_character_is_not_eos_in_madlad(pretrained):
    vocabulary = open_model(pretrained("madlad")).vocabulary
    (token_ids,) = vocabulary.encode(["a ☃ b"])
    assert (vocabulary.symbols.end, token_ids.count(2), token_ids.count(0)) == (2, 0, 1)


@pytest.mark.parametrize(
    ("config_eos", "generation_eos", "expected_end"),
    [
        ("<|endoftext|>", ["<|endoftext|>"], "<|endoftext|>"),
        ("<|endoftext|>", ["<|endoftext|>", "<|im_end|>"], "<|im_end|>"),
        ("<|im_end|>", ["<|im_end|>", "<|endoftext|>"], "<|im_end|>"),
    ],
)
def test_a_chat_template_is_used_only_if_the_model_stops_at_its_end_of_turn(
    config_eos, generation_eos, expected_end, pretrained, tmp_path
):
    ids = transformers.AutoTokenizer.from_pretrained(pretrained("qwen3")).get_vocab()
    eos_ids = ids[config_eos], [ids[token] for token in generation_eos]
    vocabulary = open_model(copy_with_eos_ids(pretrained("qwen3"), tmp_path / "model", *eos_ids)).vocabulary
    assert vocabulary.symbols.end == vocabulary.with_prompt("{source} =").symbols.end == ids[expected_end]
    assert ("<|im_start|>" in vocabulary.wording.prompt) == (expected_end == "<|im_end|>")


def test_every_eos_id_stops_decoding_and_is_exported(pretrained, tmp_path):
    """A token that the model generates early is declared an EOS id."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(pretrained("qwen3"))
    reference = transformers.AutoModelForCausalLM.from_pretrained(pretrained("qwen3"))
    turn = [{"role": "user", "content": "Translate from English to German:\nThe dog runs."}]
    inputs = tokenizer.apply_chat_template(turn, add_generation_prompt=True, return_tensors="pt")
    with torch.no_grad():
        generated = reference.generate(**inputs, max_new_tokens=12)[0, inputs["input_ids"].size(1) :].tolist()
    length = next(index for index, token_id in enumerate(generated) if token_id != generated[0])
    eos_ids = [*tokenizer.convert_tokens_to_ids(["<|im_end|>", "<|endoftext|>"]), generated[length]]
    stored = open_model(copy_with_eos_ids(pretrained("qwen3"), tmp_path / "model", eos_ids[0], eos_ids))
    export(stored, "hf", tmp_path / "export")
    for model in (stored, open_model(tmp_path / "export")):
        messages = {}
        ((translation,),) = Model(model, beam=1).alternatives(
            ["The dog runs."], "en", "de", on_cut=messages.__setitem__
        )
        assert (translation.text, messages) == (model.vocabulary.decode(generated[:length]), {})
    assert set(transformers.GenerationConfig.from_pretrained(tmp_path / "export").eos_token_id) == set(
        eos_ids
    )
    assert stored.vocabulary.decode(tokenizer("Ja.<|endoftext|>Nein").input_ids) == "Ja."


@pytest.mark.parametrize("kind", ["t5", "m2m", "nllb", "llama2", "qwen3"])
def test_the_training_text_round_trips_after_preparation_and_in_transformers(kind, pretrained, tmp_path):
    """The vocabulary's sample is one line, so the characters must come from the whole corpus."""
    (corpus := tmp_path / "train.tsv").write_text("".join(f"Line.\t{line}\n" for line in NORMALIZED_LINES))
    data_settings = DataSettings(
        directions="en-qaa",
        train=str(corpus),
        valid=str(corpus),
        vocabulary={"sample": 1},
        clean={"held_out": False},
    )
    parent = open_model(pretrained(kind)).vocabulary
    vocabulary = Preparation(data_settings, tmp_path, parent).run(Pool(None, 1)).vocabulary
    assert_round_trip(vocabulary, NORMALIZED_LINES)
    tokenizer = load_exported_tokenizer(vocabulary, tmp_path / "export")
    encoded = tokenizer(NORMALIZED_LINES).input_ids
    assert tokenizer.batch_decode(encoded, skip_special_tokens=True) == NORMALIZED_LINES


@pytest.mark.parametrize("kind", ["t5", "m2m"])
@settings(max_examples=3)
@given(text=strategies.text(strategies.characters(categories=("L", "M", "N", "P", "S", "Cf")), min_size=60))
def test_any_text_round_trips_after_extension(kind, pretrained, text):
    line = normalise("a" + text.replace("▁", "").replace("\ufffd", ""))
    assert_round_trip(extend_vocabulary(open_model(pretrained(kind)).vocabulary, set(line), [], 0), [line])


def test_published_sentencepiece_tokenizers_round_trip_after_extension(m2m_vocabulary, public_data):
    lines = [*NORMALIZED_LINES, "All peoples perhaps do."]  # each table omits one of these words
    for parent in (m2m_vocabulary, load_marian_vocabulary(public_data)):
        assert_round_trip(extend_vocabulary(parent, set("".join(lines)), lines, 5), lines)


def test_a_word_whose_token_has_no_id_is_named(m2m_vocabulary):
    copier = SpanCopier(m2m_vocabulary, is_enabled=True)
    masked = copier.mask("It is perhaps late.", "en", PLACEHOLDER_STYLES[0])
    assert copier.restore(masked, "Es ist spät.", "de").problems == ["the model cannot read 'perhaps'"]


def test_only_the_characters_of_the_corpus_stop_being_normalized(pretrained):
    parent = open_model(pretrained("t5")).vocabulary
    vocabulary = extend_vocabulary(parent, {"\uff45"}, [], 0)  # a full-width e
    assert vocabulary.decode(vocabulary.encode(["\uff45\uff4e"])[0]) == "\uff45n"
    assert origins(parent, vocabulary, is_target=True) == [[parent.pieces(is_target=True).index("e")]]
    assert extend_vocabulary(parent, set("der Hund"), [], 0).digest == parent.digest


@pytest.mark.parametrize(
    ("kind", "language", "expected_tag"),
    [
        ("m2m", "nso", "__ns__"),
        ("m2m", "fuv_Latn", "__ff__"),
        ("nllb", "qu", "quy_Latn"),
        ("nllb", "ful", "fuv_Latn"),
        ("nllb", "tmh", "taq_Latn"),
    ],
)
def test_fine_tuning_reuses_a_trained_tag_under_another_code(kind, language, expected_tag, pretrained):
    parent = open_model(pretrained(kind)).vocabulary
    vocabulary = parent.with_languages([f"en-{language}"])
    assert vocabulary.wording.tags[vocabulary.tags("en", language)[1]] == expected_tag
    assert vocabulary.digest == parent.digest


def test_a_code_stands_in_only_for_a_language_without_a_tag_in_the_same_script():
    assert resolve_language("qu", ["quy", "que"]) == "qu"
    assert resolve_language("hr", ["hbs", "hrv"]) == "hr"
    assert resolve_language("ff_Adlm", ["fuv_Latn"]) == "ff_Adlm"


def test_a_serbo_croatian_marian_model_accepts_its_member_languages(public_data):
    reader, writer = (
        load_marian_vocabulary(public_data, "sh"),
        load_marian_vocabulary(public_data, "en", "hbs"),
    )
    for language in ("hr", "sr", "srp_Cyrl", "bos"):
        assert reader.tags(language, "en") == writer.tags("en", language) == (0, 0)
        assert writer.with_languages([f"en-{language}"]).digest == writer.digest
    with pytest.raises(UserError, match="reads sh, not sl"):
        reader.tags("sl", "en")
