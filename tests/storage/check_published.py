"""Published weights from the hub, and NLLB's real shape, against `transformers`: `make test-pretrained`."""

import gzip
import json
import warnings

import pytest
import regex
import sacrebleu
import torch
import transformers

from orchestrator.data.characters import normalise, valid_text
from orchestrator.data.extension import extend_vocabulary
from orchestrator.data.length_limit import estimate_length_factor
from orchestrator.data.marian_vocabulary import PUNCTUATION, MarianVocabulary
from orchestrator.evaluation.model import Model
from orchestrator.storage.model_folder import open_model
from orchestrator.storage.pretrained_tokenizer import load_pretrained_vocabulary
from tests.pretrained import (
    Reference,
    assert_same_ids_and_logits,
    assert_same_token_ids,
    read_ntrex_lines,
    save_pretrained,
)
from tests.support import raymt

NAMES = ["google-t5/t5-small", "google/flan-t5-small", "HuggingFaceTB/SmolLM2-135M-Instruct"]


@pytest.fixture(scope="module")
def pairs(public_data):
    paths = (public_data / f"multi30k/test_2016_flickr.{language}.gz" for language in ("en", "de"))
    return list(
        zip(*(gzip.decompress(path.read_bytes()).decode().splitlines() for path in paths), strict=True)
    )


@pytest.mark.parametrize("name", NAMES)
def test_the_same_ids_logits_and_translations(name, pairs):
    stored = open_model(name)
    reference, lines = Reference(stored.folder), [source for source, _ in pairs[:4]]
    assert_same_ids_and_logits(stored, reference, pairs[:10])
    for beam in (1, 4):
        ours = Model(stored, beam=beam, length_ratio=0, length_extra=50).translate(lines, "en", "de")
        assert ours == [reference.translate(line, beam, 50) for line in lines]


def load_published_vocabulary(name, public_data):
    """Also returns its directory."""
    if name == "opus-mt":
        return MarianVocabulary.load(directory := public_data / "opus-mt-de-en-tokenizer"), directory
    if name == "m2m100":
        config = json.loads(((directory := public_data / "tokenizers/m2m100") / "config.json").read_bytes())
        return load_pretrained_vocabulary(directory, config, {}), directory
    return (stored := open_model(name)).vocabulary, stored.folder


@pytest.mark.parametrize("name", [*NAMES, "m2m100"])
def test_the_same_ids_on_ntrex_and_over_the_whole_vocabulary(name, public_data):
    vocabulary, directory = load_published_vocabulary(name, public_data)
    tokenizer = transformers.AutoTokenizer.from_pretrained(directory)
    tokens = tokenizer.get_vocab().keys() - tokenizer.get_added_vocab().keys()
    words = {normalise(tokenizer.convert_tokens_to_string([token])) for token in tokens} - {""}
    assert_same_token_ids(vocabulary, tokenizer, [*read_ntrex_lines(public_data), *sorted(words)])


def test_the_same_ids_as_marian_after_its_preprocessing(public_data):
    """OPUS-MT replaced some punctuation and all non-printing characters, which transformers does not do."""
    vocabulary, directory = load_published_vocabulary("opus-mt", public_data)
    tokenizer = transformers.MarianTokenizer(*(str(directory / name) for name in vocabulary.FILES[:3]))
    tokens = tokenizer.get_vocab().keys() - set(tokenizer.all_special_tokens)
    texts = [*read_ntrex_lines(public_data), *sorted(token.replace("▁", " ") for token in tokens)]
    lines = [
        normalise(regex.sub(r"\p{C}", " ", text.translate(str.maketrans(PUNCTUATION)))) for text in texts
    ]
    for is_target, expected in ((False, tokenizer(lines)), (True, tokenizer(text_target=lines))):
        assert [[*ids, 0] for ids in vocabulary.encode(lines, is_target)] == expected.input_ids


@pytest.mark.parametrize("name", [NAMES[0], NAMES[2], "m2m100", "opus-mt"])
def test_ntrex_round_trips_after_extension(name, public_data):
    """`valid_text` removes the control characters that a few lines have."""
    parent, lines = load_published_vocabulary(name, public_data)[0], read_ntrex_lines(public_data)
    vocabulary, lines = extend_vocabulary(parent, set("".join(lines)), [], 0), list(map(valid_text, lines))
    assert list(map(vocabulary.decode, vocabulary.encode(lines, is_target=True))) == lines


def test_t5_small_keeps_what_it_cannot_spell():
    spans = ["1¾", "{user_name}", "<b>", "</b>", "10⁶", "🎉", "Dvořák"]
    lines = [
        "Add 1¾ cups of flour.",
        "Hello {user_name}, your order is ready.",
        "Tap <b>Save</b> to continue.",
        "The table has 10⁶ rows.",
        "We won the match! 🎉",
        "She plays a piece by Dvořák.",
    ]
    model = Model(open_model(NAMES[0]))
    with warnings.catch_warnings(action="error", category=UserWarning):
        text = model.translate("\n".join(lines), "en", "de")
    assert [span for span in spans if text.count(span) != 1] == []
    with pytest.warns(UserWarning, match="line 2: the vocabulary cannot spell 'Öffnen'"):
        assert model.translate(["Yes.", "Open the door."], "en", "de")[1] == "Öffnen Sie die Tür."


@pytest.mark.parametrize("language", ["hin", "tam", "mya", "amh"])
def test_the_limit_of_smollm2_admits_other_scripts(language, public_data):
    stored, names = open_model(NAMES[2]), ("src.eng", f"ref.{language}")
    texts = ((public_data / f"ntrex/newstest2019-{name}.txt").read_text().splitlines() for name in names)
    ratio = stored.decode.length_ratio * estimate_length_factor(stored.vocabulary, "en", language)
    for source, target in zip(*map(stored.vocabulary.encode, texts), strict=True):
        assert len(target) < ratio * len(source) + stored.decode.length_extra


def test_t5_small_has_its_known_bleu(pairs):
    sources, references = zip(*pairs, strict=True)
    done = raymt("translate", NAMES[0], "--from", "en", "--to", "de", "--beam", 4, input="\n".join(sources))
    assert round(sacrebleu.corpus_bleu(done.stdout.splitlines(), [references]).score, 1) == 30.1


def test_nllb_600m_with_random_weights(pairs, tmp_path):
    sizes = {"layers": 12, "attention_heads": 16, "ffn_dim": 4096}
    shape = {f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in sizes.items()}
    save_pretrained("nllb", tmp_path, d_model=1024, vocab_size=256_206, init_std=0.02, **shape)
    with torch.no_grad():
        assert_same_ids_and_logits(open_model(tmp_path), Reference(tmp_path), pairs[:2])
