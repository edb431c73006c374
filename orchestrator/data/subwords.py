"""Subword sampling: other pieces for the same sentence, like BPE-dropout (Provilkov et al. 2020).

It splits the stored pieces instead of encoding the text again, so it serves every vocabulary and needs no
random state but the seed and the step.
"""

import random
from collections.abc import Sequence
from functools import cache

from models.family import Example
from orchestrator.config.data import MAX_SENTENCE_TOKENS
from orchestrator.data.vocabulary import Vocabulary


class SubwordSampler:
    def __init__(self, vocabulary: Vocabulary, chance: float) -> None:
        self._source, self._target = (_Side(vocabulary.pieces(side), chance) for side in (False, True))

    def resplit(self, example: Example, seed: int, step: int) -> Example:
        """In the same way whichever worker gets it."""
        rng = random.Random(hash((seed, step, *example.source, *example.target)))
        source, target = self._source.resplit(example.source, rng), self._target.resplit(example.target, rng)
        return example._replace(source=source, target=target)


class _Side:
    def __init__(self, pieces: list[str], chance: float) -> None:
        self._pieces, self._ids = pieces, {piece: token for token, piece in enumerate(pieces)}
        self._chance, self._halves = chance, cache(self._find_halves)

    def resplit(self, tokens: Sequence[int], rng: random.Random) -> Sequence[int]:
        done, waiting = list[int](), list(reversed(tokens))
        while waiting:
            token = waiting.pop()
            if rng.random() < self._chance and (halves := self._halves(token)):
                waiting += reversed(halves[int(rng.random() * len(halves))])
            else:
                done.append(token)
        return done if len(done) <= MAX_SENTENCE_TOKENS else tokens

    def _find_halves(self, token: int) -> list[tuple[int, int]]:
        piece, ids = self._pieces[token], self._ids
        if piece.startswith("<") and piece.endswith(">"):  # a byte or a symbol, which is not its own spelling
            return []
        cuts = ((piece[:place], piece[place:]) for place in range(1, len(piece)))
        return [(ids[first], ids[second]) for first, second in cuts if first in ids and second in ids]
