"""Edits to serialized SentencePiece models and to their normalization rules."""

import unicodedata
from collections.abc import Container, Iterable, Iterator, Sequence, Set
from functools import lru_cache
from importlib import import_module
from typing import Any

from sentencepiece import SentencePieceNormalizer, set_min_log_level

Parts = tuple[str, ...]  # a new token: its text, or the two tokens that it merges
WORD_START = "▁"


def _import_schema() -> Any:
    return import_module("sentencepiece.sentencepiece_model_pb2")


def parse_model(model: bytes) -> Any:
    return _import_schema().ModelProto.FromString(model)


def append_tokens(model: bytes, tokens: Sequence[Parts] = (), controls: Sequence[str] = ()) -> bytes:
    proto = parse_model(model)
    scores = {entry.piece: entry.score for entry in proto.pieces}
    is_unigram = proto.trainer_spec.model_type == proto.trainer_spec.UNIGRAM
    for token, score in score_new_tokens(tokens, scores, is_unigram):
        proto.pieces.add(piece=token, score=score)
    for control in controls:
        proto.pieces.add(piece=control, type=proto.SentencePiece.CONTROL)
    return proto.SerializeToString()


def score_new_tokens(
    tokens: Sequence[Parts], scores: dict[str, float], is_unigram: bool
) -> Iterator[tuple[str, float]]:
    """Under unigram a new token outscores its two parts; under BPE it is merged after all earlier ones."""
    lowest = min(scores.values())
    for rank, parts in enumerate(tokens, 1):
        if (token := "".join(parts)) not in scores:
            joined = sum(scores.get(part, lowest) for part in parts) + len(parts) - 1
            scores[token] = joined if is_unigram else lowest - rank
            yield token, scores[token]


def extend_table(table: dict[str, int], tokens: Iterable[str], first_id: int) -> dict[str, int]:
    """Numbers the `tokens` that `table` lacks, from `first_id`."""
    new_tokens = [token for token in dict.fromkeys(tokens) if token not in table]
    return table | {token: token_id for token_id, token in enumerate(new_tokens, first_id)}


def find_missing_characters(model: bytes, table: Container[str], characters: Set[str]) -> list[str]:
    """Marian and M2M-100 look SentencePiece's tokens up in a separate `table`. A character needs both."""
    tokens = {entry.piece for entry in parse_model(model).pieces}
    return sorted(c for c in characters if c not in tokens or c not in table)


def make_model_lossless(model: bytes, table: Container[str], characters: Set[str]) -> bytes:
    """For text of `characters`: it is not normalized, and a token that `table` omits is split instead."""
    proto, alphabet = parse_model(model), {*characters, WORD_START}
    spec = proto.normalizer_spec
    spec.precompiled_charsmap = disable_normalization(spec.precompiled_charsmap, characters)
    for entry in proto.pieces:
        is_unmapped = entry.type == entry.NORMAL and len(entry.piece) > 1 and entry.piece not in table
        if is_unmapped and alphabet.issuperset(entry.piece):
            entry.type = entry.UNUSED
    return proto.SerializeToString()


def disable_normalization(charsmap: bytes, characters: Set[str]) -> bytes:
    """Removes the rules of a precompiled `charsmap` that would rewrite NFC text of `characters`."""
    rules = _decompile_charsmap(charsmap) if charsmap else []
    kept_rules = [
        (old, new)
        for old, new in rules
        if not (set(old) <= characters and unicodedata.is_normalized("NFC", old))
    ]
    if len(kept_rules) == len(rules):
        return charsmap
    set_min_log_level(2)  # errors only
    spec = SentencePieceNormalizer(norm_map=kept_rules).serialized_normalizer_spec()
    return _import_schema().NormalizerSpec.FromString(spec).precompiled_charsmap


@lru_cache(maxsize=1)
def _decompile_charsmap(charsmap: bytes) -> list[tuple[str, str]]:
    spec = _import_schema().NormalizerSpec(precompiled_charsmap=charsmap)
    return SentencePieceNormalizer(normalizer_spec=spec).decompile()
