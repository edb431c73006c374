"""Pairs within one language: a damaged sentence and its original (Lample et al. 2018)."""

import random
from collections.abc import Sequence

from models.family import Example
from orchestrator.config.data import DenoisingSettings


def damaged(examples: Sequence[Example], settings: DenoisingSettings, seed: int, step: int) -> list[Example]:
    """Keeps each target and makes the source from it, in the same way whichever worker gets it."""
    pairs = []
    for example in examples:
        draw = random.Random(hash((seed, step, *example.target))).random
        kept = [token for token in example.target if draw() >= settings.drop] or [example.target[0]]
        order = sorted(range(len(kept)), key=lambda place: place + draw() * (settings.shuffle + 1))
        source = [kept[place] for place in order]
        pairs.append(Example(example.target_tag, example.target_tag, source, example.target))
    return pairs
