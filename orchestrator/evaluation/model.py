"""A stored model, ready to translate: what the command, the Python API and an MLflow server all use."""

import heapq
import warnings
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from itertools import islice, product
from statistics import fmean
from typing import Any, overload

import torch

from orchestrator.config.language_tags import resolve_language
from orchestrator.config.languages import choose, typed_language
from orchestrator.config.schema import validate
from orchestrator.config.settings import DecodeSettings, Sampling
from orchestrator.config.values import sides
from orchestrator.data.characters import valid_text
from orchestrator.data.outputs import as_lines
from orchestrator.data.segmentation import join_sentences, sentences
from orchestrator.errors import UserError
from orchestrator.evaluation.likelihood import Likelihood, likelihoods
from orchestrator.evaluation.metrics import adopted_here
from orchestrator.evaluation.translation import CutReport, Translation, Translator, check_direction
from orchestrator.hardware import default_device
from orchestrator.storage.stored_model import ANY_DIRECTION, StoredModel

MOST_ALTERNATIVES = 256


def _warn_of_cut(index: int, what: str) -> None:
    warnings.warn(f"line {index + 1}: {what}", stacklevel=6)


class Model:
    def __init__(self, stored: StoredModel, device: torch.device | None = None, /, **decode: Any) -> None:
        self.stored, self.directions = stored, stored.directions
        self.translator = Translator.of(stored, decoding(stored, decode).decode, device or default_device())

    @overload
    def translate(  # type: ignore[overload-overlap]
        self, text: str, source: str | None = ..., target: str | None = ..., via: str | None = ...
    ) -> str: ...

    @overload
    def translate(
        self, text: Iterable[str], source: str | None = ..., target: str | None = ..., via: str | None = ...
    ) -> list[str]: ...

    def translate(
        self,
        text: str | Iterable[str],
        source: str | None = None,
        target: str | None = None,
        via: str | None = None,
    ) -> str | list[str]:
        """Line for line, in a string too."""
        lines = text.split("\n") if isinstance(text, str) else text
        best = [found[0].text for found in self.alternatives(lines, source, target, via)]
        return "\n".join(best) if isinstance(text, str) else best

    def alternatives(
        self,
        lines: Iterable[str],
        source: str | None = None,
        target: str | None = None,
        via: str | None = None,
        count: int = 1,
        sampling: Sampling | None = None,
        first_line: int = 0,
        on_cut: CutReport = _warn_of_cut,
        on_loss: CutReport | None = None,
    ) -> list[list[Translation]]:
        """Up to `count` scored translations of each line: the best ones, or samples.

        `on_loss` is called for a line that loses characters, and defaults to `on_cut`.
        """
        lines = as_lines(lines)
        if not 1 <= count <= MOST_ALTERNATIVES:
            raise UserError(f"ask for 1 to {MOST_ALTERNATIVES} translations of a line, not {count}")
        *first, last = legs = self.legs(source, target, via)
        is_whole = self.translator.settings.split is False
        split = [[line] if is_whole else sentences(line, legs[0][0]) for line in lines]
        texts = [text for parts in split for text in parts]
        owners = [(index, number) for index, parts in enumerate(split) for number in range(len(parts))]
        places = [
            [first_line + index, number] if number else [first_line + index] for index, number in owners
        ]

        def report(callback: CutReport, sentence: int, message: str) -> None:
            index, number = owners[sentence]
            callback(index, f"sentence {number + 1}: {message}" if split[index][1:] else message)

        report_cut, report_loss = partial(report, on_cut), partial(report, on_loss or on_cut)
        for leg in first:
            texts = self.translator.translate(texts, *leg, report_cut, report_loss)
        found = iter(
            self.translator.alternatives(texts, *last, report_cut, count, sampling, places, report_loss)
        )
        return [_joined(list(islice(found, len(parts))), last[1], count, bool(sampling)) for parts in split]

    def likelihood(
        self,
        sources: Iterable[str],
        translations: Iterable[str],
        source: str | None = None,
        target: str | None = None,
        on_cut: CutReport = _warn_of_cut,
    ) -> list[Likelihood]:
        """Of each translation, given its source. Lines are taken whole."""
        pairs = as_lines(sources), as_lines(translations)
        if len(pairs[0]) != len(pairs[1]):
            raise UserError(f"there are {len(pairs[0]):,} sources but {len(pairs[1]):,} translations")
        vocabulary = self.stored.vocabulary
        for index, token_ids in enumerate(vocabulary.encode(pairs[1], is_target=True)):
            if (scored_text := vocabulary.decode(token_ids)) != valid_text(pairs[1][index]):
                on_cut(index, f"the vocabulary cannot spell its translation, and scored {scored_text!r}")
        return likelihoods(self.translator, pairs, *self.legs(source, target, None)[0], on_cut)

    def legs(self, source: str | None, target: str | None, via: str | None) -> list[tuple[str, str]]:
        for leg in (legs := legs_of(self.stored, source, target, via)):
            self.translator.check(*leg)
        return legs


def decoding(stored: StoredModel, decode: dict[str, Any]) -> StoredModel:
    """With some of its own `decode` settings replaced, as in `beam=1`."""
    if "mbr_metric" in decode:
        decode = decode | {"mbr_metric": adopted_here(str(decode["mbr_metric"]))}
    return replace(stored, decode=validate(DecodeSettings, stored.decode.model_dump() | decode, "decode."))


def legs_of(
    stored: StoredModel, source: str | None, target: str | None, via: str | None
) -> list[tuple[str, str]]:
    source, target = _direction(stored, source, target)
    legs = [(source, typed_language(via)), (typed_language(via), target)] if via else [(source, target)]
    for leg in legs:
        check_direction(stored.vocabulary, [*stored.directions, *stored.inherited], *leg)
    return legs


def _direction(stored: StoredModel, source: str | None, target: str | None) -> tuple[str, str]:
    """A side that is left out comes from the one direction that fits: its own, or else a parent's."""
    if source and target:
        return typed_language(source), typed_language(target)
    known = [each for each in (*stored.directions, *stored.inherited) if each != ANY_DIRECTION]
    fitting = _fitting(stored.directions, source, target) or _fitting(known, source, target)
    if len(fitting) != 1:
        trained = ", ".join(dict.fromkeys(known)) or "several languages"
        raise UserError(f"give the source and target (--from and --to); the model was trained on {trained}")
    return fitting[0][0], typed_language(target) if target else fitting[0][1]


def _fitting(directions: list[str], source: str | None, target: str | None) -> list[tuple[str, str]]:
    fitting = list(map(sides, directions))
    for place, typed in enumerate((source, target)):
        if typed:
            supported = [pair[place] for pair in fitting]
            meant = choose(resolve_language(typed_language(typed), supported), supported)
            fitting = [pair for pair in fitting if pair[place] == meant]
    return fitting


def _joined(
    parts: list[list[Translation]], language: str, count: int, are_samples: bool
) -> list[Translation]:
    """A line's translations from those of its sentences. Each scores the mean of their scores."""
    if len(parts) == 1:
        return parts[0]
    if are_samples or count == 1:
        rows = [[options[index % len(options)] for options in parts] for index in range(count)]
    else:
        best: list[tuple[float, list[Translation]]] = [(0.0, [])]
        for options in parts:
            pairs = heapq.nlargest(count, product(best, options), lambda pair: pair[0][0] + pair[1].score)
            best = [(total + option.score, [*row, option]) for (total, row), option in pairs]
        rows = [row for _, row in best]
    return [
        Translation(join_sentences([each.text for each in row], language), fmean(each.score for each in row))
        for row in rows
    ]
