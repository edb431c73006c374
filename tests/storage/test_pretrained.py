"""Each pretrained layout against `transformers`, with random weights."""

import json
import shutil
from functools import cache

import ctranslate2
import pytest
import torch

from models.family import Example
from orchestrator.config.loading import load
from orchestrator.data import synthetic
from orchestrator.errors import UserError
from orchestrator.evaluation.model import Model
from orchestrator.experiment.plan import run_settings
from orchestrator.export.writing import export
from orchestrator.storage.model_folder import open_model
from orchestrator.storage.run_folder import RunFolder
from tests.pretrained import KINDS, Reference, assert_same_ids_and_logits, save_pretrained
from tests.support import TINY, set_up, work_on

PAIRS = list(synthetic.rows("synthetic/valid", ["en", "de"]))[:3]
LONG = [tuple(" ".join(side * 6) for side in zip(*PAIRS, strict=True))]  # past T5's farthest bucket
YORUBA = "Ọmọ náà ń ṣeré ní pápá."
pytestmark = pytest.mark.filterwarnings("ignore:line ")


@pytest.fixture(scope="module")
def pretrained(tmp_path_factory):
    return cache(lambda kind: save_pretrained(kind, tmp_path_factory.mktemp(kind)))


def settings_from(parent, **changes):
    values = {key: value for key, value in load(TINY).values.items() if not key.startswith("model.")}
    values |= {"start_from": str(parent), "model.dropout": 0, "train.precision": "float32"}
    return run_settings(values | {"train.validate_every": 100, "train.checkpoint_every": 100} | changes)


def fine_tuned(parent, folder, cache, **changes):
    work_on(set_up(folder, cache, settings_from(parent, **changes)))
    return open_model(folder)


@pytest.mark.parametrize("kind", KINDS)
def test_the_same_ids_and_logits(kind, pretrained):
    assert_same_ids_and_logits(open_model(pretrained(kind)), Reference(pretrained(kind)), PAIRS + LONG)


@pytest.mark.parametrize("kind", ["t5", "madlad", "m2m", "nllb", "llama2", "qwen3"])
def test_fine_tuned_and_exported_it_translates_alike_in_each_runtime(
    kind, pretrained, tmp_path, prepared_cache
):
    changes = {"train.steps": 40, "optimizer.lr": 0.02, "data.vocabulary.added": 20, "decode.length_ratio": 0}
    changes |= {"train.lora.rank": 4, "optimizer.name": "adamw"} if kind in ("t5", "nllb") else {}
    stored = fine_tuned(pretrained(kind), tmp_path / "run", prepared_cache, **changes)
    assert stored.steps == (40,)
    assert stored.vocabulary.symbols.size > open_model(pretrained(kind)).vocabulary.symbols.size
    for form in ("hf", "ctranslate2"):
        export(stored, form, tmp_path / form)
    reference, lines = Reference(tmp_path / "hf"), [source for source, _ in PAIRS]
    assert reference.config.model_type == KINDS[kind][0]
    assert_same_ids_and_logits(open_model(tmp_path / "hf"), reference, PAIRS)
    assert_same_ids_and_logits(stored, reference, PAIRS, order=stored.vocabulary.export_tokenizer()[1])
    for beam in (1, 4):
        ours = Model(stored, beam=beam, length_extra=25).translate(lines)
        assert ours == [reference.translate(line, beam, 25) for line in lines]
        assert all(ours)
    ids, logits = reference.forced(*PAIRS[0])
    spell = reference.tokenizer.convert_ids_to_tokens
    source = spell(reference.tokenizer(reference.prompt(PAIRS[0][0])).input_ids)
    if reference.config.is_encoder_decoder:
        target = spell([*reference.options.values(), *ids[:-1]])
        (scored,) = ctranslate2.Translator(str(tmp_path / "ctranslate2")).score_batch([source], [target])
    else:
        (scored,) = ctranslate2.Generator(str(tmp_path / "ctranslate2")).score_batch([source + spell(ids)])
    expected = logits.log_softmax(-1)[range(len(ids)), ids]
    assert scored.log_probs[-len(ids) :] == pytest.approx(expected.tolist(), abs=2e-3)


@pytest.mark.parametrize("kind", ["t5", "madlad", "m2m", "nllb", "llama2", "qwen2"])
def test_text_that_spells_a_symbol_is_text(kind, pretrained):
    vocabulary, tokenizer = open_model(pretrained(kind)).vocabulary, Reference(pretrained(kind)).tokenizer
    symbols = {*tokenizer.all_special_ids, *vocabulary.tag_ids.values()} - {vocabulary.unknown}
    (ids,) = vocabulary.encode(["a </s> <s> <pad> <2de> deu_Latn __de__ <|im_end|> {target_language}"])
    assert not symbols.intersection(ids)


@pytest.mark.parametrize("kind", ["t5", "madlad", "m2m", "nllb", "llama3"])
def test_a_new_language_is_spelt_whole_and_the_old_ones_as_before(kind, pretrained, tmp_path, prepared_cache):
    (corpus := tmp_path / "a.tsv").write_text("".join(f"A child {n}.\t{YORUBA} {n}\n" for n in range(30)))
    valid = {"corpus": str(corpus), "limit": 2}
    data = {"data.directions": "en-qaa", "data.train": str(corpus), "data.valid": valid, "train.steps": 2}
    data |= {"data.test": {"corpus": "synthetic/test", "directions": "en-de", "limit": 2}}
    stored = fine_tuned(
        pretrained(kind), tmp_path / "run", prepared_cache, **data, **{"decode.length_ratio": 0}
    )
    old, new = open_model(pretrained(kind)).vocabulary, stored.vocabulary
    assert new.decode(new.encode([YORUBA], is_target=True)[0]) == YORUBA
    assert new.encode(PAIRS[0], is_target=True) == old.encode(PAIRS[0], is_target=True)
    assert new.symbols.prompt(*new.tags("en", "de")) == old.symbols.prompt(*old.tags("en", "de"))
    assert new.symbols.prompt(*new.tags("en", "qaa")) != new.symbols.prompt(*new.tags("en", "de"))
    assert RunFolder(tmp_path / "run").results()["test"]["en-de"]["kind"] == "direct"


def test_any_code_gives_the_same_prompt(pretrained):
    for kind in ("t5", "madlad", "m2m", "nllb"):
        vocabulary = open_model(pretrained(kind)).vocabulary
        codes = (("en", "de"), ("eng_Latn", "ger"), ("eng", "deu_Latn"))
        assert len({str(vocabulary.symbols.prompt(*vocabulary.tags(*each))) for each in codes}) == 1


def test_the_source_loss_of_a_language_model_leaves_out_its_prompt(pretrained):
    stored = open_model(pretrained("qwen2"))
    (source,) = stored.vocabulary.encode([PAIRS[0][0]])
    _, labels, _, positions = stored.network(torch.device("cpu"))([Example("en", "de", source, [5])])
    assert labels[positions].tolist() == [*source, stored.vocabulary.symbols.end]


@pytest.mark.parametrize(
    ("prompt", "reason"),
    [("Say it:", "{source} once"), ("{source} {tgt}:", "has {tgt}"), ("{source}", "must go on after")],
)
def test_a_prompt_that_cannot_work_is_refused(prompt, reason, pretrained):
    with pytest.raises(UserError, match=reason):
        settings_from(pretrained("qwen2"), **{"data.prompt": prompt})


def test_a_prompt_that_names_no_target_serves_one(pretrained):
    other_target = {"data.test": {"corpus": "synthetic/test", "directions": "en-fr"}}
    for changes, reason in (
        ({"data.directions": "en-de,en-fr"}, "put {target"),
        (other_target, "never trained"),
    ):
        assert settings_from(pretrained("qwen2"), **changes)
        with pytest.raises(UserError, match=reason):
            settings_from(pretrained("qwen2"), **changes, **{"data.prompt": "{source} ="})


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"model_type": "gpt2", "architectures": ["GPT2LMHeadModel"]}, "its architecture is GPT2LMHeadModel"),
        ({"architectures": ["LlamaForSequenceClassification"]}, "is LlamaForSequenceClassification"),
        ({"rope_parameters": {"rope_type": "yarn"}}, "scaled by yarn"),
        ({"quantization_config": {}}, "quantised"),
        ({"num_hidden_layers": 1}, "unexpected or misshapen tensor model.layers.1"),
    ],
)
def test_what_we_would_not_reproduce_is_refused_by_name(change, reason, pretrained, tmp_path):
    config = shutil.copytree(pretrained("llama2"), tmp_path / "model") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_bytes()) | change))
    with pytest.raises(UserError, match=reason):
        open_model(config.parent).network(torch.device("cpu"))


def test_the_copy_for_a_cluster_is_the_same_model(pretrained, tmp_path):
    (pretrained("qwen2") / "vocab.json").write_text("{}")  # published beside tokenizer.json
    (stored := open_model(pretrained("qwen2"))).copy_to(tmp_path)
    copy = open_model(tmp_path)
    assert len(copy.weight_files) > 2
    assert (copy.digest(), copy.vocabulary.digest) == (stored.digest(), stored.vocabulary.digest)
