"""Our networks as CTranslate2 describes them: a `Translator` for a Transformer, a `Generator` for LM4MT."""

from typing import Any

import torch
from torch import nn

from models.family import Family
from models.layers import sinusoids
from models.pretrained import equivalents


def spec_for(model: Family, source_pieces: list[str], pieces: list[str], banned: list[int]) -> Any:
    from ctranslate2 import specs

    settings = model.settings
    parts: Any = model
    options = {
        "num_heads": settings.heads,
        "pre_norm": settings.norm == "pre",
        "activation": getattr(specs.Activation, settings.activation.upper()),
    } | ({"rotary_dim": 0, "rotary_interleave": False} if settings.positions == "rotary" else {})
    if settings.family == "lm4mt":
        decoder = specs.TransformerDecoderSpec(settings.layers, with_encoder_attention=False, **options)
        spec = specs.TransformerDecoderModelSpec(decoder)
        spec.register_vocabulary(pieces)
        _fill_stack(decoder, model, parts.layers, parts.norm)
    else:
        encoder = specs.TransformerEncoderSpec(settings.layers, **options)
        decoder = specs.TransformerDecoderSpec(settings.decoder_depth, **options)
        spec = specs.TransformerSpec(encoder, decoder)
        spec.register_source_vocabulary(source_pieces)
        spec.register_target_vocabulary(pieces)
        spec.config.add_source_eos, spec.config.decoder_start_token = True, pieces[model.symbols.start]
        table = model.embedding if parts.source_embedding is None else parts.source_embedding
        encoder.embeddings[0].weight = table.data
        _fill_stack(encoder, model, parts.encoder, parts.encoder_norm)
        _fill_stack(decoder, model, [each.layer for each in parts.decoder], parts.decoder_norm)
        for theirs, ours in zip(decoder.layer, parts.decoder, strict=True):
            attention = ours.cross_attention
            _fill_linears(
                theirs.attention.linear,
                [attention.query],
                [attention.key, attention.value],
                [attention.output],
            )
            _fill_norm(theirs.attention.layer_norm, ours.around_cross_attention.norm)
    decoder.embeddings.weight, decoder.projection.weight = model.embedding.data, model.projection().data
    # CTranslate2 would otherwise need to be told, at each call, what must never be generated.
    decoder.projection.bias = (
        torch.zeros(len(pieces)) if model.output_bias is None else model.output_bias.clone()
    )
    decoder.projection.bias[banned] = -1e4
    return spec


def _fill_stack(stack: Any, model: Family, layers: Any, norm: nn.Module) -> None:
    settings = model.settings
    if settings.positions == "sinusoidal":
        stack.position_encodings.encodings = sinusoids(equivalents.POSITIONS, settings.width, model.device)
    if settings.norm == "pre":
        _fill_norm(stack.layer_norm, norm)
    for theirs, ours in zip(stack.layer, layers, strict=True):
        attention, block = ours.attention, ours.feed_forward
        _fill_linears(
            theirs.self_attention.linear,
            [attention.query, attention.key, attention.value],
            [attention.output],
        )
        _fill_norm(theirs.self_attention.layer_norm, ours.around_attention.norm)
        _fill_linears([theirs.ffn.linear_0, theirs.ffn.linear_1], [block.expand], [block.contract])
        _fill_norm(theirs.ffn.layer_norm, ours.around_feed_forward.norm)


def _fill_linears(theirs: list[Any], *groups: list[nn.Linear]) -> None:
    for linear, group in zip(theirs, groups, strict=True):
        linear.weight = torch.cat([each.weight for each in group])
        linear.bias = torch.cat([each.bias for each in group])


def _fill_norm(theirs: Any, ours: Any) -> None:
    theirs.gamma, theirs.beta = ours.weight.data, ours.bias.data
