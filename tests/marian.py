"""Builds a Marian model with `transformers`, as the hub would deliver it."""

import json
import warnings

import torch


@torch.no_grad()
def save_marian(folder, public_data, layers=2, width=16, heads=2, separate=False):
    from transformers import MarianConfig, MarianMTModel, MarianTokenizer

    files = public_data / "opus-mt-de-en-tokenizer"
    options = {"source_lang": "de", "target_lang": "en"}
    if separate:  # the same pieces under other ids
        pieces = json.loads((files / "vocab.json").read_bytes())
        shuffled = {piece: 58101 - i if 1 < i < 58100 else i for piece, i in pieces.items()}
        (folder / "shuffled.json").write_text(json.dumps(shuffled))
        options |= {"separate_vocabs": True, "target_vocab_file": str(folder / "shuffled.json")}
    with warnings.catch_warnings(action="ignore"):
        tokenizer = MarianTokenizer(
            *(str(files / n) for n in ("source.spm", "target.spm", "vocab.json")), **options
        )
    stacks = {"layers": layers, "attention_heads": heads, "ffn_dim": 4 * width}
    config = MarianConfig(
        vocab_size=58101,
        d_model=width,
        activation_function="swish",
        scale_embedding=True,
        max_position_embeddings=512,
        share_encoder_decoder_embeddings=not separate,
        init_std=0.015,
        **{f"{stack}_{name}": value for stack in ("encoder", "decoder") for name, value in stacks.items()},
    )
    torch.manual_seed(0)
    model = MarianMTModel(config).eval()
    for parameter in model.parameters():
        if parameter.ndim == 1:
            parameter.add_(torch.randn_like(parameter) * 0.02)
    model.final_logits_bias.normal_(std=0.5)
    # Left alone, random weights repeat one token for ever. Flipped gains break the repetition, and the end
    # grows likelier as some slow position waves rise.
    model.model.decoder.layers[-1].final_layer_norm.weight[width // 2 :] *= -1
    model.lm_head.weight.mul_(2)
    model.lm_head.weight[0, width // 8 : width // 5] += 0.3
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return model, tokenizer
