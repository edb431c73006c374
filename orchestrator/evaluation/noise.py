"""Sources with words missing (LM4MT, table 5)."""

import random
from collections.abc import Sequence
from itertools import chain, islice

from orchestrator.data.segmentation import spaced_words


def drop_words(lines: Sequence[str], share: float) -> list[str]:
    """Removes `share` of each line's words, rounding at random, but never the last one left.

    The draw depends on the line alone, so every system and seed gets the same input.
    """
    noisy = []
    for line in lines:
        stretches, rng = spaced_words(line), random.Random(line)
        words = list(chain.from_iterable(stretches))
        count = min(int(share * len(words) + rng.random()), len(words) - 1)
        dropped = set(sorted(range(len(words)), key=lambda _: rng.random())[:count])
        left = ("" if index in dropped else word for index, word in enumerate(words))
        noisy.append(" ".join(filter(None, ("".join(islice(left, len(each))) for each in stretches))))
    return noisy
