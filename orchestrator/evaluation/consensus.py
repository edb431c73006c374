"""Minimum Bayes risk decoding: the sample that scores best with all samples as its references."""

import os
from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from orchestrator.evaluation.metric import Line, Metric
from orchestrator.evaluation.scores import statistics_of

LEAST_PROBABILITY = 0.02  # of a sampled token (Freitag et al. 2023)


def expected_merits(samples: Sequence[str], source: str, metric: Metric) -> dict[str, float]:
    """Of each distinct sample."""
    counts = Counter(samples)
    scores = _pairwise(list(counts), source, metric) @ np.array(list(counts.values())) / len(samples)
    return dict(zip(counts, map(metric.merit, np.nan_to_num(scores).tolist()), strict=True))


def _pairwise(texts: list[str], source: str, metric: Metric) -> NDArray:
    """[translations, references]."""
    if metric.key == "chrf":
        # Left to itself, fastchrf would take every core.
        os.environ.setdefault("RAYON_NUM_THREADS", str(torch.get_num_threads()))
        from fastchrf import pairwise_chrf

        return np.array(pairwise_chrf([texts], [texts])[0])
    statistics = statistics_of(metric, [Line(source, text, (other,)) for text in texts for other in texts])
    return metric.scores(np.array(statistics, float), 1).reshape(len(texts), -1)
