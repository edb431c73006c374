"""Our networks as the transformers architectures that compute the same, and back.

A post-norm Transformer is Marian and a pre-norm one Pegasus. LM4MT is OPT, or if rotary, Starcoder2.
"""

from typing import Any

import torch
from torch import Tensor

from models.layers import sinusoids
from models.pretrained import marian
from models.settings import ModelSettings, Symbols

POSITIONS = 3584  # a longest source, and a translation twice as long
Tensors = dict[str, Tensor]

_STARCODER = {
    "self_attn.q_proj": "attention.query",
    "self_attn.k_proj": "attention.key",
    "self_attn.v_proj": "attention.value",
    "self_attn.o_proj": "attention.output",
    "input_layernorm": "around_attention.norm",
    "mlp.c_fc": "feed_forward.expand",
    "mlp.c_proj": "feed_forward.contract",
    "post_attention_layernorm": "around_feed_forward.norm",
}


def check_exportable(settings: ModelSettings) -> None:
    """Raises ValueError for what no other toolkit computes."""
    if settings.family == "mixing":
        raise ValueError("its decoder layers each read their own mix of encoder layers, not one memory")
    if settings.family not in ("transformer", "lm4mt"):
        raise ValueError("its family is code of its own")
    if settings.family == "lm4mt" and (settings.prefix, settings.target_positions) != ("causal", "continue"):
        raise ValueError("a plain language model has neither a bidirectional prefix nor restarted positions")


def architecture(settings: ModelSettings) -> str:
    check_exportable(settings)
    if settings.positions == "sinusoidal":
        return "OPT" if settings.family == "lm4mt" else "Pegasus" if settings.norm == "pre" else "Marian"
    if (settings.family, settings.norm) != ("lm4mt", "pre"):
        raise ValueError(
            "transformers has rotary positions only in pre-norm language models; try ctranslate2"
        )
    return "Starcoder2"


def config_for(settings: ModelSettings, symbols: Symbols) -> dict[str, Any]:
    kind = architecture(settings)
    head = {"Marian": "MTModel", "Pegasus": "ForConditionalGeneration"}.get(kind, "ForCausalLM")
    config: dict[str, Any] = {
        "model_type": kind.lower(),
        "architectures": [kind + head],
        "vocab_size": symbols.source_size or symbols.size,
        "max_position_embeddings": POSITIONS,
        "pad_token_id": symbols.start,
        "bos_token_id": symbols.start,
        "eos_token_id": symbols.end,
        "tie_word_embeddings": _is_tied(settings),
        "dtype": "float32",
    }
    if settings.family == "lm4mt":
        config |= {"hidden_size": settings.width, "num_hidden_layers": settings.layers}
        config |= {"num_attention_heads": settings.heads}
    if kind == "Starcoder2":
        config |= {"intermediate_size": settings.inner_width, "num_key_value_heads": settings.heads}
        return config | {"hidden_act": settings.activation, "residual_dropout": settings.dropout}
    config |= {"activation_function": settings.activation, "dropout": settings.dropout}
    if kind == "OPT":
        return config | {"ffn_dim": settings.inner_width, "do_layer_norm_before": settings.norm == "pre"}
    for stack, layers in (("encoder", settings.layers), ("decoder", settings.decoder_depth)):
        config |= {f"{stack}_layers": layers, f"{stack}_ffn_dim": settings.inner_width}
        config |= {f"{stack}_attention_heads": settings.heads}
    return config | {
        "d_model": settings.width,
        "scale_embedding": True,
        "decoder_start_token_id": symbols.start,
        "forced_eos_token_id": None,
        "decoder_vocab_size": symbols.size,
        "share_encoder_decoder_embeddings": not symbols.source_size,
    }


def weights_for(ours: Tensors, settings: ModelSettings, symbols: Symbols) -> Tensors:
    theirs = {name: ours[own].clone() for name, own in _names(settings, symbols).items()}
    if settings.family == "lm4mt":  # neither of theirs scales its embeddings
        theirs[_input_table(settings)] *= settings.width**0.5
    else:
        theirs["final_logits_bias"] = ours.get("output_bias", torch.zeros(symbols.size))[None].clone()
    return theirs | _position_tables(settings)


def weights_from(theirs: Tensors, settings: ModelSettings, symbols: Symbols) -> Tensors:
    """Raises ValueError if training elsewhere has changed what we hold fixed."""
    theirs = {name: tensor.float() for name, tensor in theirs.items()}
    ours = {own: theirs[name] for name, own in _names(settings, symbols).items()}
    if settings.family == "lm4mt" and not settings.tied:
        ours["embedding"] = ours["embedding"] / settings.width**0.5
    if settings.marian:
        ours["output_bias"] = theirs["final_logits_bias"].flatten()
    for name, expected in weights_for(ours, settings, symbols).items():
        if name in theirs and not torch.allclose(theirs[name], expected, rtol=0.01, atol=0.01):
            raise ValueError(f"its {name} has been trained, but is fixed or tied here")
    return ours


def _is_tied(settings: ModelSettings) -> bool:
    return settings.tied and settings.family != "lm4mt"


def _input_table(settings: ModelSettings) -> str:
    return f"model.{'' if architecture(settings) == 'Starcoder2' else 'decoder.'}embed_tokens.weight"


def _names(settings: ModelSettings, symbols: Symbols) -> dict[str, str]:
    """Their tensors' names, and ours. Where two of theirs are one of ours, the later one is read back."""
    kind, is_untied = architecture(settings), not _is_tied(settings)
    names = {} if settings.family == "lm4mt" or symbols.source_size else {"model.shared.weight": "embedding"}
    if is_untied or symbols.source_size:
        names[_input_table(settings)] = "embedding"
    if is_untied:
        names["lm_head.weight"] = "embedding" if settings.tied else "output"
    if symbols.source_size or (is_untied and settings.family != "lm4mt"):
        names["model.encoder.embed_tokens.weight"] = "source_embedding"
    # Each is: their stack, its layers' modules, its last norm; our layers, their number, our last norm.
    stacks = {
        "OPT": [
            (
                "model.decoder",
                marian.MODULES["encoder"],
                "final_layer_norm",
                "layers",
                settings.layers,
                "norm",
            )
        ],
        "Starcoder2": [("model", _STARCODER, "norm", "layers", settings.layers, "norm")],
    }.get(kind) or [
        (f"model.{side}", marian.MODULES[side], "layer_norm", side, count, f"{side}_norm")
        for side, count in (("encoder", settings.layers), ("decoder", settings.decoder_depth))
    ]
    for stack, parts, norm, layers, count, our_norm in stacks:
        modules = {
            f"{stack}.layers.{i}.{a}": f"{layers}.{i}.{b}" for i in range(count) for a, b in parts.items()
        }
        modules |= {f"{stack}.{norm}": our_norm} if settings.norm == "pre" else {}
        names |= {f"{a}.{end}": f"{b}.{end}" for a, b in modules.items() for end in ("weight", "bias")}
    return names


def _position_tables(settings: ModelSettings) -> Tensors:
    waves, kind = sinusoids(POSITIONS, settings.width, torch.device("cpu")), architecture(settings)
    if kind == "OPT":  # it skips two rows
        return {"model.decoder.embed_positions.weight": torch.cat([torch.zeros_like(waves[:2]), waves])}
    stacks = ("encoder", "decoder") if kind == "Pegasus" else ()
    return {f"model.{stack}.embed_positions.weight": waves.clone() for stack in stacks}
