"""The second source from which `loss.consistency` has each target predicted."""

import random
from collections import defaultdict
from collections.abc import Sequence

import torch

from models.family import Example, Family
from models.fast.decoding import FastDecoder
from models.search import Search
from models.settings import Tag
from orchestrator.config.settings import Settings
from orchestrator.config.values import sides
from orchestrator.data.denoising import damaged
from orchestrator.data.vocabulary import Vocabulary

TRANSLATES_FROM = 0.5  # share of the run; earlier, the model's translations are not worth learning from
LENGTH_RATIO, LENGTH_EXTRA = 1.5, 3  # tight, since the longest translation holds up the whole update


class Twins:
    def __init__(self, settings: Settings, vocabulary: Vocabulary) -> None:
        self._settings, self._banned = settings, vocabulary.never_generated
        self._targets_of: dict[Tag, list[Tag]] = defaultdict(list)
        for direction in settings.data.directions_of("train"):
            source, target = vocabulary.tags(*sides(direction))
            self._targets_of[source].append(target)

    def of(self, examples: Sequence[Example], model: Family, step: int) -> Sequence[Example]:
        settings = self._settings
        if settings.loss.twin == "same":
            return examples
        twins = damaged(examples, settings.data.denoising, settings.seed, ~step)  # not as the batch's own
        if settings.loss.twin == "translation" and step >= TRANSLATES_FROM * settings.train.steps:
            for index, twin in self._translated(examples, model, step).items():
                twins[index] = twin
        return twins

    def _translated(self, examples: Sequence[Example], model: Family, step: int) -> dict[int, Example]:
        """The pairs whose source has a trained direction into a third language, put into that language."""
        requests = {}
        for index, example in enumerate(examples):
            if thirds := [tag for tag in self._targets_of[example.source_tag] if tag != example.target_tag]:
                third = random.Random(hash((self._settings.seed, step, *example.source))).choice(thirds)
                requests[index] = Example(example.source_tag, third, example.source)
        if not requests:
            return {}
        limits = [int(len(each.source) * LENGTH_RATIO) + LENGTH_EXTRA for each in requests.values()]
        search = Search(FastDecoder(model, torch.float32), banned=self._banned)
        found = search.beam(list(requests.values()), limits, 1)
        return {
            index: examples[index]._replace(source_tag=request.target_tag, source=best.tokens)
            for (index, request), (best,) in zip(requests.items(), found, strict=True)
            if best.tokens
        }
