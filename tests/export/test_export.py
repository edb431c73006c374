import ctranslate2
import pytest
import sentencepiece
import torch
import transformers
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

from models.family import Example
from orchestrator import api
from orchestrator.config.settings import DecodeSettings
from orchestrator.data import synthetic
from orchestrator.errors import UserError
from orchestrator.evaluation.model import Model
from orchestrator.export.writing import export
from orchestrator.storage.model_folder import open_model
from orchestrator.storage.stored_model import StoredModel
from tests.marian import save_marian
from tests.support import SHAPES, random_model, raymt

CPU = torch.device("cpu")
ENGLISH = [row[0] for row in synthetic.rows("synthetic/test", ["en"])][:20]
FITTING = {
    name: SHAPES[name] for name in ("transformer", "post-norm-untied", "lm4mt", "lm4mt-without-tags")
} | {
    "pre-norm-untied": {"tied": False, "activation": "swish"},
    "post-norm": {"norm": "post"},
    "lm4mt-post-norm": {"family": "lm4mt", "norm": "post"},
    "lm4mt-rotary": {"family": "lm4mt", "positions": "rotary"},
}
pytestmark = pytest.mark.filterwarnings("ignore:Recommended. pip install sacremoses", "ignore:line ")


@pytest.fixture
def stored_as(trained_run, tmp_path):
    def store(shape):
        vocabulary = open_model(trained_run.path).vocabulary
        model = random_model(shape, vocabulary.symbols)
        StoredModel(tmp_path / "ours", model.settings, DecodeSettings(), ["en-de"], vocabulary).save(
            model.state_dict(), {}
        )
        return open_model(tmp_path / "ours")

    return store


@torch.no_grad()
def teacher_forced(stored):
    """A source's and a target's ids as the network reads them, the target's labels, and its logits."""
    model, symbols = stored.network(CPU), stored.vocabulary.symbols
    example = Example(
        *stored.vocabulary.tags("en", "de"), *stored.vocabulary.encode(["The dog.", "Der Hund lacht."])
    )
    hidden, labels, positions, _ = model([example])
    first, second = example[:2] if stored.settings.tags else [symbols.start] * 2
    if stored.settings.family == "lm4mt":
        inputs = [], [first, *example.source, second, *example.target]
    else:
        inputs = (
            [second] * stored.settings.tags + [*example.source, symbols.end],
            [symbols.start, *example.target],
        )
    return *inputs, labels[positions], model.logits(hidden[positions])


@pytest.mark.parametrize("shape", FITTING.values(), ids=FITTING)
def test_transformers_computes_our_logits_and_the_export_reads_back(shape, stored_as, tmp_path):
    export(stored := stored_as(shape), "hf", tmp_path / "hf")
    source, target, _, expected = teacher_forced(stored)
    kind = transformers.AutoModelForSeq2SeqLM if source else transformers.AutoModelForCausalLM
    theirs, report = kind.from_pretrained(tmp_path / "hf", output_loading_info=True)
    assert not any(report.values())
    ids = {"input_ids": source, "decoder_input_ids": target} if source else {"input_ids": target}
    logits = theirs(**{name: torch.tensor([each]) for name, each in ids.items()}).logits[0]
    assert_close(logits[-len(expected) :], expected, rtol=1e-4, atol=1e-4)
    theirs.save_pretrained(tmp_path / "again")
    transformers.AutoTokenizer.from_pretrained(tmp_path / "hf").save_pretrained(tmp_path / "again")
    for folder in ("hf", "again"):
        assert_close(
            open_model(tmp_path / folder).network(CPU).state_dict(), stored.network(CPU).state_dict()
        )


@pytest.mark.parametrize("shape", [*FITTING.values(), SHAPES["rotary"]], ids=[*FITTING, "rotary"])
def test_ctranslate2_computes_our_probabilities(shape, stored_as, tmp_path):
    export(stored := stored_as(shape), "ctranslate2", tmp_path / "ct2")
    source, target, labels, logits = teacher_forced(stored)
    logits[:, stored.vocabulary.never_generated] = -torch.inf
    pieces = stored.vocabulary.pieces(is_target=True)
    source, target = ([pieces[token] for token in side] for side in (source, target))
    if source:
        (scored,) = ctranslate2.Translator(str(tmp_path / "ct2")).score_batch([source[:-1]], [target[1:]])
    else:
        (scored,) = ctranslate2.Generator(str(tmp_path / "ct2")).score_batch([[*target, "</s>"]])
    expected = logits.log_softmax(-1)[range(len(labels)), labels]
    assert scored.log_probs[-len(labels) :] == pytest.approx(expected.tolist(), abs=1e-3)


def test_a_trained_model_gives_our_translations_in_both_runtimes_and_after_import(trained_run, tmp_path):
    raymt("export", trained_run.path, "--format", "hf", "--out", tmp_path / "hf")
    api.export(loaded := api.load(trained_run.path), "ctranslate2", tmp_path / "ct2")
    ours = loaded.translate(ENGLISH, "en", "fr")
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "hf")
    inputs = tokenizer([f">>fr<< {line}" for line in ENGLISH], return_tensors="pt", padding=True)
    generated = transformers.AutoModelForSeq2SeqLM.from_pretrained(tmp_path / "hf").generate(**inputs)
    assert tokenizer.batch_decode(generated, skip_special_tokens=True) == ours
    splitter = sentencepiece.SentencePieceProcessor(str(tmp_path / "ct2/vocabulary.model"))
    sources = [["<2fr>", *pieces] for pieces in splitter.encode(ENGLISH, out_type=str)]
    results = ctranslate2.Translator(str(tmp_path / "ct2")).translate_batch(sources, beam_size=2)
    assert splitter.decode([result.hypotheses[0] for result in results]) == ours
    assert Model(open_model(tmp_path / "hf")).translate(ENGLISH, "en", "fr") == ours


@pytest.mark.parametrize("separate", [False, True])
def test_a_marian_model_leaves_as_it_came(separate, public_data, tmp_path):
    (tmp_path / "marian").mkdir()
    original, tokenizer = save_marian(tmp_path / "marian", public_data, separate=separate)
    for form in ("hf", "ctranslate2"):
        export(stored := open_model(tmp_path / "marian"), form, tmp_path / form)
    inputs = tokenizer(["Der Hund lacht."], text_target=["The dog."], return_tensors="pt")
    assert_close(
        transformers.MarianMTModel.from_pretrained(tmp_path / "hf")(**inputs).logits,
        original(**inputs).logits,
    )
    assert_close(open_model(tmp_path / "hf").network(CPU).state_dict(), stored.network(CPU).state_dict())
    (result,) = ctranslate2.Translator(str(tmp_path / "ctranslate2")).translate_batch(
        [tokenizer.tokenize("Der Hund lacht.")], beam_size=1, max_decoding_length=8
    )
    ours = Model(stored, beam=1, length_ratio=0, length_extra=8).translate("Der Hund lacht.")
    assert "".join(result.hypotheses[0]).replace("▁", " ").strip() == ours


@pytest.mark.parametrize(
    ("shape", "form", "reason"),
    [
        ("mixing", "ctranslate2", "their own mix"),
        ("lm4mt-beyond", "hf", "bidirectional"),
        ("rotary", "hf", "rotary"),
    ],
)
def test_a_model_that_does_not_fit_is_refused_with_the_reason(shape, form, reason, stored_as, tmp_path):
    with pytest.raises(UserError, match=reason):
        export(stored_as(SHAPES[shape]), form, tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["ours"]


def test_an_export_overwrites_nothing_and_a_changed_fixed_tensor_is_noticed(stored_as, tmp_path):
    export(stored := stored_as(SHAPES["lm4mt"]), "hf", tmp_path / "hf")
    with pytest.raises(UserError, match="is in use"):
        export(stored, "hf", tmp_path / "ours")
    weights = load_file(tmp_path / "hf/model.safetensors")
    weights["model.decoder.embed_positions.weight"] = weights["model.decoder.embed_positions.weight"] + 0.1
    save_file(weights, tmp_path / "hf/model.safetensors")
    with pytest.raises(UserError, match="has been trained"):
        open_model(tmp_path / "hf").network(CPU)
