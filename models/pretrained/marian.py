"""Reading Marian models, in the Hugging Face layout, as a setting of our Transformer."""

import re
from typing import Any

from torch import Tensor

from models.settings import ModelSettings

_IN_BOTH_STACKS = {
    "self_attn.q_proj": "attention.query",
    "self_attn.k_proj": "attention.key",
    "self_attn.v_proj": "attention.value",
    "self_attn.out_proj": "attention.output",
    "self_attn_layer_norm": "around_attention.norm",
    "fc1": "feed_forward.expand",
    "fc2": "feed_forward.contract",
    "final_layer_norm": "around_feed_forward.norm",
}
MODULES = {
    "encoder": _IN_BOTH_STACKS,
    "decoder": {theirs: f"layer.{ours}" for theirs, ours in _IN_BOTH_STACKS.items()}
    | {
        "encoder_attn.q_proj": "cross_attention.query",
        "encoder_attn.k_proj": "cross_attention.key",
        "encoder_attn.v_proj": "cross_attention.value",
        "encoder_attn.out_proj": "cross_attention.output",
        "encoder_attn_layer_norm": "around_cross_attention.norm",
    },
}
# Stored under several names, or computed here.
_NOT_COPIED = re.compile(r"embed_positions|embed_tokens|^model\.shared\.|^lm_head\.|^final_logits_bias$")


def settings_from(config: dict[str, Any], has_tags: bool) -> ModelSettings:
    """Raises ValueError for a model that our Transformer would not reproduce."""
    required = {
        "model_type": "marian",
        "scale_embedding": True,
        "normalize_before": False,
        "normalize_embedding": False,
    }
    required |= {f"decoder_{name}": config[f"encoder_{name}"] for name in ("attention_heads", "ffn_dim")}
    for key, value in required.items():
        if config.get(key, False) != value:
            raise ValueError(f"its {key} is {config.get(key)}, not {value}")
    if not config.get("tie_word_embeddings", True):
        raise ValueError("its output layer is not tied to its embeddings")
    return ModelSettings(
        **sizes_from(config),
        norm="post",
        activation="swish" if config["activation_function"] == "silu" else config["activation_function"],
        tags=has_tags,
        marian=True,
    )


def sizes_from(config: dict[str, Any]) -> dict[str, Any]:
    """Our settings for the keys that M2M-100's config shares with Marian's."""
    return {
        "layers": config["encoder_layers"],
        "decoder_layers": config["decoder_layers"],
        "width": config["d_model"],
        "feed_forward": config["encoder_ffn_dim"],
        "heads": config["encoder_attention_heads"],
        "dropout": config.get("dropout", 0.1),
    }


def weights_from(theirs: dict[str, Tensor], separate_source: bool) -> dict[str, Tensor]:
    """A tensor that has no place keeps its name, so that loading refuses it."""
    # Many tc-big files carry a stale `lm_head.weight`. The config says that it is tied, so it is passed over.
    tables = ("model.decoder.embed_tokens.weight", "model.shared.weight", "lm_head.weight")
    embedding = next(theirs[name] for name in tables if name in theirs)
    ours = {"embedding": embedding, "output_bias": theirs["final_logits_bias"].flatten()}
    if separate_source:
        ours["source_embedding"] = theirs["model.encoder.embed_tokens.weight"]
    for name, tensor in theirs.items():
        match = re.fullmatch(r"model\.(encoder|decoder)\.layers\.(\d+)\.(.+)\.(weight|bias)", name)
        if match and match[3] in MODULES[match[1]]:
            ours[f"{match[1]}.{match[2]}.{MODULES[match[1]][match[3]]}.{match[4]}"] = tensor
        elif not _NOT_COPIED.search(name):
            ours[name] = tensor
    return {name: tensor.float() for name, tensor in ours.items()}
