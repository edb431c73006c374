"""T5, mT5 and MADLAD-400."""

import re
from typing import Any

from models.pretrained.common import Config, Tensors, Wording, activation, is_tied, require, stack
from models.settings import Layout, ModelSettings

TABLES = ("shared.weight", "decoder.embed_tokens.weight", "encoder.embed_tokens.weight")
ATTENTION = {"q": "query", "k": "key", "v": "value", "o": "output"}


def settings_from(config: Config, weights: Tensors) -> ModelSettings:
    require(config, is_encoder_decoder=True)
    is_multilingual = config["model_type"] == "mt5"
    block = config.get("feed_forward_proj", "gated-gelu" if is_multilingual else "relu")
    shrinks = config.get("scale_decoder_outputs", config.get("tie_word_embeddings", True))
    layout = Layout(
        name=config["model_type"],
        head_width=config["d_kv"],
        attention_bias="none",
        feed_forward_bias=False,
        gated=block.startswith("gated-"),
        rms_norm=True,
        norm_epsilon=config.get("layer_norm_epsilon", 1e-6),
        scales_embeddings=False,
        scales_scores=False,
        shrinks_output=shrinks and not is_multilingual,
        shares_inputs=True,
        buckets=config.get("relative_attention_num_buckets", 32),
        farthest=config.get("relative_attention_max_distance", 128),
    )
    return ModelSettings(
        layers=config["num_layers"],
        decoder_layers=config.get("num_decoder_layers"),
        width=config["d_model"],
        feed_forward=config["d_ff"],
        heads=config["num_heads"],
        activation="gelu_tanh" if block == "gated-gelu" else activation(block.removeprefix("gated-")),
        positions="relative",
        tied=is_tied(weights, TABLES),
        dropout=config.get("dropout_rate", 0.1),
        layout=layout,
    )


def names(settings: ModelSettings) -> dict[str, str]:
    """Of their modules or tensors, and ours."""
    inputs = {"wi_0": "gate", "wi_1": "expand"} if settings.layout.gated else {"wi": "expand"}
    linears = inputs | {"wo": "contract"}

    def block(number: int, theirs: str, ours: str, parts: dict[str, str], within: str = "") -> dict[str, str]:
        modules = {f"layer.{number}.{theirs}.{a}": f"{within}{ours}.{b}" for a, b in parts.items()}
        return modules | {f"layer.{number}.layer_norm": f"{within}around_{ours}.norm"}

    encoder = block(0, "SelfAttention", "attention", ATTENTION)
    encoder |= block(1, "DenseReluDense", "feed_forward", linears)
    decoder = block(0, "SelfAttention", "attention", ATTENTION, "layer.")
    decoder |= block(1, "EncDecAttention", "cross_attention", ATTENTION)
    decoder |= block(2, "DenseReluDense", "feed_forward", linears, "layer.")
    found = stack("encoder.block", "encoder", settings.layers, encoder)
    found |= stack("decoder.block", "decoder", settings.decoder_depth, decoder)
    for side in ("encoder", "decoder"):
        found[f"{side}.final_layer_norm"] = f"{side}_norm"
        found[f"{side}.block.0.layer.0.SelfAttention.relative_attention_bias.weight"] = f"{side}_distances"
    return found


def wording(config: Config, tokenizer: Any, eos_ids: list[int]) -> Wording:
    matches = (re.fullmatch(r"<2([a-z]{2,3}(?:_\w+)?)>", piece) for piece in sorted(tokenizer.get_vocab()))
    tags = {match[1]: match[0] for match in matches if match}  # MADLAD's
    prompt = "{target_tag} {source}" if tags else "translate {source_language} to {target_language}: {source}"
    return Wording(prompt, next(iter(eos_ids), 1), config.get("decoder_start_token_id", 0), tags)


def directions(config: Config) -> list[str]:
    """The first T5 writes German when asked for any language but its three. Flan-T5 only copies the list."""
    tasks = config.get("task_specific_params") if config.get("feed_forward_proj", "relu") == "relu" else None
    matches = (re.fullmatch(r"translation_(\w\w)_to_(\w\w)", task) for task in tasks or ())
    return [f"{match[1]}-{match[2]}" for match in matches if match]
