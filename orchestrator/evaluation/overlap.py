"""sacrebleu's metrics. It counts each line; the scores are computed here, for many resamples at once."""

from collections.abc import Sequence
from functools import cached_property
from itertools import zip_longest
from typing import Any

import numpy as np
import sacrebleu
from numpy.typing import NDArray

from orchestrator.errors import UserError
from orchestrator.evaluation.metric import Line, Metric


class Overlap(Metric):
    scorer: Any

    def __init__(self, tokenizer: str, references: int) -> None:
        self.tokenizer, self._references = tokenizer, references

    @cached_property
    def signature(self) -> str:  # type: ignore[override]
        self.scorer.num_refs = self._references
        return str(self.scorer.get_signature())

    def statistics(self, lines: Sequence[Line]) -> Sequence[Any]:
        """sacrebleu's own significance tests make this call."""
        references = list(zip_longest(*(line.references for line in lines)))  # None for a missing one
        return self.scorer._extract_corpus_statistics([line.translation for line in lines], references)


class Bleu(Overlap):
    title = "BLEU"

    @cached_property
    def scorer(self) -> sacrebleu.BLEU:
        return bleu_metric(self.tokenizer)

    def scores(self, sums: NDArray, lines: int) -> NDArray:
        length, reference, matched, total = sums[..., 0], sums[..., 1], sums[..., 2:6], sums[..., 6:]
        missed = matched == 0
        precisions = np.where(missed, 0.5 ** missed.cumsum(-1), matched) / np.maximum(total, 1)
        brevity = np.exp(np.minimum(0, 1 - reference / np.maximum(length, 1)))
        is_defined = (total > 0).all(-1) & ~missed.all(-1)
        return 100 * brevity * np.exp(np.log(precisions).mean(-1)) * is_defined


class SpBleu(Bleu):
    title = "spBLEU"

    @cached_property
    def scorer(self) -> sacrebleu.BLEU:
        return bleu_metric("flores200")


class Chrf(Overlap):
    title, word_order = "chrF", 0

    @cached_property
    def scorer(self) -> sacrebleu.CHRF:
        return sacrebleu.CHRF(word_order=self.word_order)

    def scores(self, sums: NDArray, lines: int) -> NDArray:
        ours, theirs, matched = sums[..., ::3], sums[..., 1::3], sums[..., 2::3]
        orders, weight = np.maximum(1, ((ours > 0) & (theirs > 0)).sum(-1)), sacrebleu.CHRF.BETA**2
        precision, recall = ((matched / np.maximum(each, 1)).sum(-1) / orders for each in (ours, theirs))
        return 100 * (1 + weight) * precision * recall / np.maximum(weight * precision + recall, 1e-16)


class ChrfWithWords(Chrf):
    title, word_order = "chrF++", 2


class Ter(Overlap):
    title, higher_is_better = "TER", False

    @cached_property
    def scorer(self) -> sacrebleu.TER:
        """Without these options, a line of Chinese or Japanese would be one word."""
        is_asian = self.tokenizer in ("zh", "ja-mecab")
        if self.tokenizer == "char":
            raise UserError("TER counts words, which it cannot find in this script; use chrf instead")
        return sacrebleu.TER(normalized=is_asian, asian_support=is_asian)

    def scores(self, sums: NDArray, lines: int) -> NDArray:
        edits, words = sums[..., 0], sums[..., 1]
        return 100 * np.where(words > 0, edits / np.maximum(words, 1e-16), edits > 0)


def bleu_metric(tokenizer: str) -> sacrebleu.BLEU:
    try:
        return sacrebleu.BLEU(tokenize=tokenizer, force=True)
    except OSError as error:
        raise UserError(
            f"sacrebleu cannot get the model of its {tokenizer} tokenizer ({error}); "
            "put it in ~/.sacrebleu/models, or choose another tokenizer or metric"
        ) from None
