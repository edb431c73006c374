"""The decoding length limit that a language pair needs under a vocabulary."""

import math

import numpy as np
from numpy.typing import NDArray

from orchestrator.data.locales import get_territory_names
from orchestrator.data.vocabulary import Vocabulary

ADMITTED_FRACTION = 0.999
RATIO_STEP = 0.5  # so that corpora which differ slightly get the same setting


def measure_length_ratio(source_lengths: NDArray, target_lengths: NDArray, length_extra: int) -> float:
    """The `decode.length_ratio` under which `ADMITTED_FRACTION` of the targets end before their limit.

    It is at least the corpus's overall ratio, because `length_extra` hides that ratio in short lines.
    """
    ratios = (target_lengths.astype(np.float32) + 1 - length_extra) / source_lengths
    quantile = np.quantile(ratios, ADMITTED_FRACTION, method="higher")
    overall_ratio = target_lengths.sum(dtype=np.int64) / source_lengths.sum(dtype=np.int64)
    return math.ceil(max(quantile, overall_ratio) / RATIO_STEP) * RATIO_STEP


def estimate_length_factor(vocabulary: Vocabulary, source: str, target: str) -> int:
    """For a model without a training corpus: how many times as finely it splits `target` as `source`."""
    source_names, target_names = get_territory_names(source), get_territory_names(target)
    codes = source_names.keys() & target_names.keys()
    source_count, target_count = (
        sum(map(len, vocabulary.encode([names[code] for code in codes], is_target)))
        for names, is_target in ((source_names, False), (target_names, True))
    )
    return max(1, round(target_count / source_count)) if source_count else 1
