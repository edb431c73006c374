"""Models and length-sorted batches for transformers, from raymt's settings."""

import random
from collections.abc import Iterator
from itertools import cycle
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import GPT2Config, GPT2LMHeadModel, MarianConfig, MarianMTModel, PreTrainedModel

PAD, START, END = 0, 1, 2
Pair = tuple[list[int], list[int]]


def build(task: dict[str, Any]) -> PreTrainedModel:
    shape = task["settings"]["model"]
    symbols = {"vocab_size": task["vocabulary"], "pad_token_id": PAD, "eos_token_id": END}
    if shape["family"] == "lm4mt":
        return GPT2LMHeadModel(
            GPT2Config(
                n_layer=shape["layers"],
                n_embd=shape["width"],
                n_head=shape["heads"],
                n_inner=task["feed_forward"],
                activation_function=shape["activation"],
                resid_pdrop=shape["dropout"],
                embd_pdrop=shape["dropout"],
                attn_pdrop=0,
                bos_token_id=START,
                **symbols,
            )
        )
    stack = {"layers": shape["layers"], "attention_heads": shape["heads"], "ffn_dim": task["feed_forward"]}
    return MarianMTModel(
        MarianConfig(
            d_model=shape["width"],
            activation_function=shape["activation"],
            dropout=shape["dropout"],
            scale_embedding=True,
            decoder_start_token_id=PAD,
            forced_eos_token_id=END,
            **{f"{side}_{name}": value for side in ("encoder", "decoder") for name, value in stack.items()},
            **symbols,
        )
    )


def sorted_batches(pairs: list[Pair], tokens: int) -> list[list[Pair]]:
    """With as little padding as sorting can give, in random order."""
    batches: list[list[Pair]] = [[]]
    filled = 0
    for pair in sorted(pairs, key=lambda pair: (max(map(len, pair)), len(pair[1]))):
        if filled >= tokens:
            batches.append([])
            filled -= tokens
        batches[-1].append(pair)
        filled += len(pair[1]) + 1
    random.Random(0).shuffle(batches)
    return batches


def in_turns(batches: list[list[Pair]], task: dict[str, Any]) -> Iterator[list[Pair]]:
    """On a GPU every turn has the same ones, since its libraries may plan anew for each shape."""
    return cycle(batches[: task["units_a_turn"]] if task["device"] == "cuda" else batches)


def padded(rows: list[list[int]], value: int = PAD) -> torch.Tensor:
    return pad_sequence([torch.tensor(row) for row in rows], batch_first=True, padding_value=value)


def tensors(batch: list[Pair], decoder_only: bool = False) -> dict[str, torch.Tensor]:
    if decoder_only:  # padding is on the right, so a causal model needs no mask
        texts = [[START, *source, START, *target, END] for source, target in batch]
        return {"input_ids": padded([t[:-1] for t in texts]), "labels": padded([t[1:] for t in texts], -100)}
    sources = padded([[*source, END] for source, _ in batch])
    return {
        "input_ids": sources,
        "attention_mask": sources != PAD,
        "decoder_input_ids": padded([[PAD, *target] for _, target in batch]),
        "labels": padded([[*target, END] for _, target in batch], -100),
    }
