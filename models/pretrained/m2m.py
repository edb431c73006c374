"""M2M-100 and NLLB-200."""

import re
from typing import Any

from models.pretrained.common import Config, Tensors, Wording, activation, is_tied, require, stack
from models.pretrained.marian import MODULES, sizes_from
from models.settings import Layout, ModelSettings

TABLES = ("model.shared.weight", "model.decoder.embed_tokens.weight", "model.encoder.embed_tokens.weight")


def settings_from(config: Config, weights: Tensors) -> ModelSettings:
    same = {f"decoder_{name}": config[f"encoder_{name}"] for name in ("attention_heads", "ffn_dim")}
    require(config, pad_token_id=1, **same)  # positions are counted from the padding's id
    return ModelSettings(
        **sizes_from(config),
        activation=activation(config.get("activation_function", "relu")),
        tied=is_tied(weights, TABLES),
        layout=Layout(
            name="m2m_100",
            scales_embeddings=config.get("scale_embedding", True),
            shares_inputs=True,
            fairseq_waves=True,
        ),
    )


def names(settings: ModelSettings) -> dict[str, str]:
    found: dict[str, str] = {}
    for side, count in (("encoder", settings.layers), ("decoder", settings.decoder_depth)):
        found |= stack(f"model.{side}.layers", side, count, MODULES[side])
        found[f"model.{side}.layer_norm"] = f"{side}_norm"
    return found


def wording(config: Config, tokenizer: Any, eos_ids: list[int]) -> Wording:
    pattern = r"__([a-z]{2,3})__|([a-z]{3}_[A-Z][a-z]{3})"
    tokens = tokenizer.get_added_vocab() | getattr(tokenizer, "lang_token_to_id", {})
    matches = (re.fullmatch(pattern, token) for token in tokens)
    tags = {match[1] or match[2]: match[0] for match in matches if match}
    end, start = next(iter(eos_ids), 2), config.get("decoder_start_token_id", 2)
    return Wording("{source_tag}{source}", end, start, tags, opens_with_tag=True)


def directions(config: Config) -> list[str]:
    return []
