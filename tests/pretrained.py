"""Builds a small model of each pretrained layout with `transformers`, as the hub would deliver it."""

import io
import json

import sentencepiece
import tokenizers
import torch
import transformers
from transformers.tokenization_utils_base import generate_merges

from models.family import Example
from orchestrator.data import synthetic
from orchestrator.data.characters import normalise
from orchestrator.data.sentencepiece_models import parse_model

TEXT = [line for row in list(synthetic.rows("synthetic/test", ["en", "de"]))[:300] for line in row]
TEXT += ["translate English to German: Translate from French user assistant <2> /s |_"] * 5
CHAT = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
T5 = {"d_model": 32, "d_kv": 12, "d_ff": 48, "num_layers": 2, "num_heads": 2, "decoder_start_token_id": 0}
MADLAD = {
    "feed_forward_proj": "gated-gelu",
    "tie_word_embeddings": False,
    "pad_token_id": 1,
    "eos_token_id": 2,
}
M2M = {"d_model": 32, "init_std": 0.1} | {
    f"{side}_{name}": value
    for side in ("encoder", "decoder")
    for name, value in {"layers": 2, "attention_heads": 2, "ffn_dim": 48, "layerdrop": 0.0}.items()
}
LM = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
LM |= {"num_key_value_heads": 2, "initializer_range": 0.1}
STRETCHED = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "original_max_position_embeddings": 32,
}
STRETCHED |= {"low_freq_factor": 1.0, "high_freq_factor": 4.0}
KINDS = {
    "t5": ("t5", T5),
    "mt5": ("mt5", T5),
    "madlad": ("t5", T5 | MADLAD),
    "m2m": ("m2m_100", M2M),
    "nllb": ("m2m_100", M2M),
    "llama2": ("llama", LM),
    "llama3": (
        "llama",
        LM | {"rope_parameters": STRETCHED, "tie_word_embeddings": True, "eos_token_id": None},
    ),
    "qwen2": ("qwen2", LM),
    "qwen3": ("qwen3", LM | {"head_dim": 16, "tie_word_embeddings": True}),
}


def _pieces(**options):
    serialized = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(TEXT),
        model_writer=serialized,
        **{"vocab_size": 200, "hard_vocab_limit": False, "character_coverage": 1.0, "minloglevel": 2}
        | options,
    )
    model = sentencepiece.SentencePieceProcessor(model_proto=serialized.getvalue())
    return serialized.getvalue(), {model.id_to_piece(i): model.get_score(i) for i in range(len(model))}


def _build_charsmap(model):
    return {"_spm_precompiled_charsmap": parse_model(model).normalizer_spec.precompiled_charsmap}


def _tokenizer(kind, folder):
    if kind == "madlad":
        model, scores = _pieces(unk_id=0, bos_id=1, eos_id=2, user_defined_symbols=["<2de>", "<2en>"])
        return transformers.T5Tokenizer(
            list(scores.items()), pad_token="<s>", extra_ids=0, **_build_charsmap(model)
        )
    if kind in ("t5", "mt5"):
        model, scores = _pieces(pad_id=0, eos_id=1, unk_id=2, bos_id=-1)
        return transformers.T5Tokenizer(list(scores.items()), extra_ids=0, **_build_charsmap(model))
    if kind == "llama2":
        scores = _pieces(model_type="bpe", byte_fallback=True, vocab_size=460)[1]
        ids = {piece: i for i, piece in enumerate(scores)}
        return transformers.LlamaTokenizer(ids, generate_merges(ids, scores), add_bos_token=True)
    if kind in ("m2m", "nllb"):
        model, scores = _pieces(model_type="bpe", bos_id=0, pad_id=1, eos_id=2, unk_id=3)
        ids = {piece: i for i, piece in enumerate(scores)}
        if kind == "nllb":
            return transformers.NllbTokenizer(ids, generate_merges(ids, scores), **_build_charsmap(model))
        (folder / "pieces.model").write_bytes(model)
        # The published table also omits tokens that longer ones are merged from. Id 4 is the first merge.
        table = [token for index, token in enumerate(ids) if index != 4]
        (folder / "vocab.json").write_text(json.dumps({token: index for index, token in enumerate(table)}))
        return transformers.M2M100Tokenizer(str(folder / "vocab.json"), str(folder / "pieces.model"))
    (learner := tokenizers.ByteLevelBPETokenizer()).train_from_iterator(TEXT, 450, show_progress=False)
    model = json.loads(learner.to_str())["model"]
    merges = [*map(tuple, model["merges"]), (".", "Ċ")]  # as in Llama 3 and Qwen
    tokenizer = transformers.Qwen2Tokenizer(model["vocab"] | {".Ċ": len(model["vocab"])}, merges)
    tokenizer.add_special_tokens({"extra_special_tokens": ["<|im_start|>", "<|im_end|>"]})
    tokenizer.chat_template = None if kind == "llama3" else CHAT
    return tokenizer


@torch.no_grad()
def save_pretrained(kind, folder, **shape):
    tokenizer, (model_type, options) = _tokenizer(kind, folder), KINDS[kind]
    size = len(tokenizer) + (110 if kind == "m2m" else 5)  # real models have spare rows too
    config = transformers.AutoConfig.for_model(model_type, **{"vocab_size": size} | options | shape)
    torch.manual_seed(0)
    model = auto_class(config).from_config(config).eval()
    for parameter in (parameter for parameter in model.parameters() if parameter.ndim == 1):
        parameter.add_(torch.randn_like(parameter) * 0.1)
    if kind in ("mt5", "madlad"):
        model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.lm_head.weight) * 0.1)
    model.save_pretrained(folder, max_shard_size="40KB" if kind == "qwen2" else "10GB")
    tokenizer.save_pretrained(folder)
    return folder


def auto_class(config):
    return (
        transformers.AutoModelForSeq2SeqLM if config.is_encoder_decoder else transformers.AutoModelForCausalLM
    )


class Reference:
    """Asks for German as each model's own documentation says."""

    def __init__(self, folder):
        self.config = config = transformers.AutoConfig.from_pretrained(folder)
        self.model = auto_class(config).from_pretrained(folder, dtype=torch.float32).eval()
        self.tokenizer = tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        self.options, known = {}, tokenizer.get_vocab()
        if config.model_type == "m2m_100":
            is_nllb = "deu_Latn" in known
            tokenizer.src_lang = "eng_Latn" if is_nllb else "en"
            self.options = {
                "forced_bos_token_id": known["deu_Latn"] if is_nllb else tokenizer.get_lang_id("de")
            }
        elif not config.is_encoder_decoder:
            end = known["<|im_end|>"] if tokenizer.chat_template else tokenizer.eos_token_id
            self.options = {"eos_token_id": end, "pad_token_id": end}

    def prompt(self, line):
        if self.config.model_type == "m2m_100":
            return line
        if self.config.is_encoder_decoder:
            return (
                f"<2de> {line}"
                if "<2de>" in self.tokenizer.get_vocab()
                else f"translate English to German: {line}"
            )
        if not self.tokenizer.chat_template:
            return f"English: {line}\nGerman:"
        turn = [{"role": "user", "content": f"Translate from English to German:\n{line}"}]
        return self.tokenizer.apply_chat_template(turn, add_generation_prompt=True, tokenize=False)

    @torch.no_grad()
    def forced(self, source, target):
        """The target's ids with its end, and their logits."""
        if self.config.is_encoder_decoder:
            first = list(self.options.values())
            ids = [*self.tokenizer(target, add_special_tokens=False).input_ids, self.config.eos_token_id]
            inputs = self.tokenizer(self.prompt(source), return_tensors="pt")
            return ids, self.model(**inputs, labels=torch.tensor([first + ids])).logits[0, len(first) :]
        space = "" if self.tokenizer.chat_template else " "
        prompt, whole = self.tokenizer([self.prompt(source), self.prompt(source) + space + target]).input_ids
        logits = self.model(torch.tensor([whole])).logits[0, len(prompt) - 1 :]
        return [*whole[len(prompt) :], self.options["eos_token_id"]], logits

    def translate(self, line, beam, limit):
        inputs = self.tokenizer(self.prompt(line), return_tensors="pt")
        limit += "forced_bos_token_id" in self.options
        (ids,) = self.model.generate(
            **inputs, num_beams=beam, do_sample=False, max_new_tokens=limit, **self.options
        )
        written = ids if self.config.is_encoder_decoder else ids[inputs.input_ids.size(1) :]
        return " ".join(self.tokenizer.decode(written, skip_special_tokens=True).split())


@torch.no_grad()
def assert_same_ids_and_logits(stored, reference, pairs, tolerance=1e-4, order=None):
    """`order` has the id in `stored` of each of the reference's ids, if they differ."""
    model, vocabulary = stored.network(torch.device("cpu")), stored.vocabulary
    order = order or range(vocabulary.symbols.size)
    for source, target in pairs:
        sides = vocabulary.encode([source])[0], vocabulary.encode([target], is_target=True)[0]
        hidden, labels, positions, _ = model([Example(*vocabulary.tags("en", "de"), *sides)])
        ids, logits = reference.forced(source, target)
        assert labels[positions].tolist() == [order[token_id] for token_id in ids]
        torch.testing.assert_close(model.logits(hidden[positions])[:, order], logits, rtol=0, atol=tolerance)


def read_ntrex_lines(public_data):
    texts = (path.read_text(encoding="utf-8") for path in sorted(public_data.glob("ntrex/newstest*.txt")))
    return [normalise(line) for text in texts for line in text.split("\n") if line.strip()]


def assert_same_token_ids(vocabulary, tokenizer, lines):
    """As targets, which a language model without a chat template writes after a space."""
    space = "" if vocabulary.is_symmetric or vocabulary.wording.is_chat else " "
    expected = tokenizer([space + line for line in lines], add_special_tokens=False).input_ids
    assert vocabulary.encode(lines, is_target=True) == expected
