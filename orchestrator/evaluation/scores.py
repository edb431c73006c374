"""Scoring any system's detokenised text against raw references."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from statistics import fmean
from typing import Any, NamedTuple
from unicodedata import is_normalized, normalize

import numpy as np
import regex

from orchestrator.config.languages import fits, parse
from orchestrator.config.metrics import ALWAYS, key_of
from orchestrator.config.settings import EvaluateSettings
from orchestrator.config.values import sides
from orchestrator.data import segmentation
from orchestrator.data.detection import Spread, first_judge, here
from orchestrator.data.held_out import EvaluationSet
from orchestrator.errors import UserError
from orchestrator.evaluation.metric import Line, Metric
from orchestrator.evaluation.metrics import Comet, Yardstick

Scores = dict[str, Any]
NO_RATE = "no detector finds nine in ten of the references to be in their language"
OTHER_FORM = (
    "the translations and the references store accents in different Unicode forms, which sacreBLEU counts "
    "as errors; convert both to NFC"
)
NO_REFERENCE = "some lines have no reference, and sacreBLEU counts their translations as errors"
TOKENIZERS = {  # by script; the others get 13a
    **dict.fromkeys(("Hans", "Hant", "Hani"), "zh"),
    "Jpan": "ja-mecab",
    **dict.fromkeys(("Kore", "Hang"), "ko-mecab"),
    **dict.fromkeys(("Thai", "Laoo", "Khmr", "Mymr", "Tibt"), "char"),
}


class Output(NamedTuple):
    """A system's translations of a set."""

    held_out: EvaluationSet
    translations: list[str]
    facts: Scores  # its `kind`, and what else its results say beside the scores
    pivots: list[str] | None = None  # the text between the two legs


class Scored(NamedTuple):
    output: Output
    yardstick: Yardstick
    metrics: list[Metric]
    statistics: dict[str, list[list[float]]]  # by metric, for each line
    languages: list[list[str]]  # of the translations and the first references, if there is a judge
    copies: list[bool]

    @property
    def scores(self) -> Scores:
        """Rates run from 0 to 1."""
        lines, judge = len(self.output.translations), self.yardstick.judge
        scores: Scores = {"lines": lines, "signatures": {each.key: each.signature for each in self.metrics}}
        scores |= {"off_target": None, "reference_off_target": None, "detector": None, "languages": {}}
        scores |= {
            each.key: float(each.of(np.array(self.statistics[each.key], float))) for each in self.metrics
        }
        if judge:
            found, expected = map(Counter, self.languages)
            scores["reference_off_target"] = (lines - expected[parse(judge.language).code]) / lines
            scores["languages"] = {language: count / lines for language, count in found.most_common()}
            scores["detector"] = judge.detector
        rows = lines_of(
            self.output.held_out.sources, self.output.translations, self.output.held_out.references
        )
        scores |= {"unicode_forms": "differ"} if any(map(_has_mixed_unicode_forms, rows)) else {}
        if count := sum(bool(row.translation.strip()) and not row.references[0].strip() for row in rows):
            scores["lines_without_reference"] = count
        return scores | ({"copy_rate": fmean(self.copies)} if self.copies else {}) | self.output.facts

    def record(self) -> dict[str, Any]:
        """With what a comparison needs of each line, so that it need not score again."""
        return self.output.held_out._asdict() | {
            "translations": self.output.translations,
            "pivots": self.output.pivots,
            "languages": self.languages[0] if self.languages else None,
            "statistics": self.statistics,
        }

    def by_origin(self) -> dict[str, "Scored"]:
        """The lines that were first written in the source's language, and in the target's."""
        held_out, parts = self.output.held_out, {}
        for side, language in zip(("source", "target"), sides(held_out.direction), strict=True):
            lines = [i for i, origin in enumerate(held_out.origins or ()) if fits(language, origin)]
            if 0 < len(lines) < len(held_out.sources):
                parts[f"{side}-original"] = self._part(lines)
        return parts

    def _part(self, lines: list[int]) -> "Scored":
        def taken(column: list[Any]) -> list[Any]:
            return [column[line] for line in lines]

        return self._replace(
            output=Output(
                self.output.held_out.subset(lines), taken(self.output.translations), {"kind": "split"}
            ),
            statistics={key: taken(each) for key, each in self.statistics.items()},
            languages=list(map(taken, self.languages)),
            copies=taken(self.copies),
        )


def score_all(
    outputs: dict[str, Output], settings: EvaluateSettings, spread: Spread = here, device: Any = None
) -> dict[str, Scored]:
    """Test sets, and their parts under names like `en-de.source-original`."""
    found = {}
    for name, output in outputs.items():
        found[name] = scored = score(output, settings, spread, device)
        if output.facts["kind"] in ("direct", "zero-shot"):
            found |= {f"{name}.{part}": each for part, each in scored.by_origin().items()}
    return found


def score(output: Output, settings: EvaluateSettings, spread: Spread = here, device: Any = None) -> Scored:
    held_out = output.held_out
    yardstick = yardstick_for(held_out, settings.tokenize, spread)._replace(device=device)
    judge, lines = yardstick.judge, lines_of(held_out.sources, output.translations, held_out.references)
    names = {key_of(name): name for name in (*ALWAYS, *settings.metrics) if judge or name != "off_target"}
    metrics = list(map(yardstick.metric, names.values()))
    statistics = {each.key: statistics_of(each, lines, spread) for each in metrics}
    texts = output.translations, held_out.references[0]
    languages = [spread(partial(map, judge.detect), each) for each in texts] if judge else []
    copies = spread(partial(map, _is_copied), lines) if any(held_out.sources) else []
    return Scored(output, yardstick, metrics, statistics, languages, copies)


def yardstick_for(held_out: EvaluationSet, tokenizer: str | None, spread: Spread = here) -> Yardstick:
    language, references = sides(held_out.direction)[1], held_out.references
    judge = first_judge(language, references[0], spread)
    return Yardstick(
        language, tokenizer or tokenizer_for(references[0], language), count_references(references), judge
    )


def lines_of(sources: Sequence[str], translations: Sequence[str], references: list[list[str]]) -> list[Line]:
    rows = zip(sources, translations, zip(*references, strict=True), strict=True)
    return [Line(source, translation, _drop_blank(row)) for source, translation, row in rows]


def _drop_blank(references: tuple[str, ...]) -> tuple[str, ...]:
    """A blank reference is a missing one. A line that has no other keeps it, as in sacrebleu."""
    return tuple(filter(str.strip, references)) or references[:1]


def count_references(references: list[list[str]]) -> int:
    """For each line, or -1 if their number varies."""
    counts = {len(_drop_blank(row)) for row in zip(*references, strict=True)}
    return counts.pop() if len(counts) == 1 else -1


def _has_mixed_unicode_forms(line: Line) -> bool:
    """Whether the translation and a reference encode the same character differently."""
    if all(is_normalized("NFC", text) for text in (line.translation, *line.references)):
        return False
    actual, expected = (
        set(regex.findall(r"\X", text)) for text in (line.translation, " ".join(line.references))
    )
    composed = [{normalize("NFC", character) for character in side} for side in (actual, expected)]
    return any(normalize("NFC", character) in composed[0] & composed[1] for character in actual ^ expected)


def statistics_of(metric: Metric, lines: list[Line], spread: Spread = here) -> list[list[float]]:
    def checked(own: Sequence[Line]) -> list[list[float]]:
        with metric.blamed():
            found = np.array(list(metric.statistics(own))) * 1  # booleans become numbers
            if len(found) == len(own) and np.isfinite(found).all():
                return found.reshape(len(own), -1).tolist()
        raise UserError(f"the metric {metric.title} must give finite numbers for each line")

    return spread(checked, lines)


def check_metrics(sets: Sequence[EvaluationSet], names: Sequence[str], tokenizer: str | None) -> None:
    """On one line of each set, so that a missing model or a fault in a user's code shows before the work."""
    for each in sets:
        language, first = sides(each.direction)[1], each.references[0]
        yardstick = Yardstick(language, tokenizer or tokenizer_for(first, language))
        for name in {"bleu", *names} - {"off_target"}:
            metric, line = yardstick.metric(name), Line(each.sources[0], first[0], (first[0],))
            if isinstance(metric, Comet):
                metric.fetch()
            else:
                metric.of(np.array(statistics_of(metric, [line]), float))


def tokenizer_for(references: Sequence[str], language: str) -> str:
    """By the language's script, and else by the text's, which covers a code that CLDR lacks."""
    if by_script := TOKENIZERS.get(str(parse(language).script)):
        return by_script
    sample = references[:500]
    if not segmentation.is_mostly(segmentation.UNSPACED, sample):
        return "13a"
    if segmentation.is_mostly(segmentation.KANA, sample, 0.2):
        return "ja-mecab"
    return "zh" if segmentation.is_mostly(segmentation.HAN, sample) else "char"


def tokenizer_of(scores: Scores) -> str:
    return scores["signatures"]["bleu"].partition("|tok:")[2].partition("|")[0]


def is_copy(hypothesis: str, source: str) -> bool:
    """At least half of the two lines' distinct words are in both, numbers and punctuation apart."""
    ours, theirs = (set(segmentation.words(line.casefold())) for line in (hypothesis, source))
    return bool(ours) and 2 * len(ours & theirs) >= len(ours | theirs)


def _is_copied(line: Line) -> bool:
    return is_copy(line.translation, line.source)
