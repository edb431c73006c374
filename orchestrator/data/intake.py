"""Streaming training text: into a sample for the vocabulary, and through cleaning."""

import random
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice

import numpy as np

from orchestrator.config.data import ReadingSettings
from orchestrator.config.languages import parse
from orchestrator.config.values import sides
from orchestrator.data import cleaning
from orchestrator.data.characters import COMMAS_BELOW, in_spelling, is_romanian, normalise, usual_spelling
from orchestrator.data.corpora import Text
from orchestrator.data.detection import first_judge, is_foreign
from orchestrator.data.extension import extend_vocabulary
from orchestrator.data.held_out import EvaluationSet
from orchestrator.data.parallel import Pool, ordered_map
from orchestrator.data.reservoir import Reservoir
from orchestrator.data.vocabulary import SharedVocabulary, Vocabulary
from orchestrator.errors import UserError

CHUNK_ROWS = 20_000
CHUNK_CHARACTERS = 1 << 23
MOST_FOREIGN = 1 / 3  # of a side's first lines; if the detectors reject more, they are not believed


class Intake:
    def __init__(
        self, settings: ReadingSettings, valid: Sequence[EvaluationSet], test: Sequence[EvaluationSet] = ()
    ) -> None:
        self.settings = settings
        romanian = [line for language, line in _lines(valid) if is_romanian(language)]
        self.spelling = usual_spelling(romanian) or COMMAS_BELOW
        held_out = (
            in_spelling(line, self.spelling) if is_romanian(language) else normalise(line)
            for language, line in _lines([*valid, *test])
        )
        self._held_out = np.unique(cleaning.line_hashes(held_out))
        self.notes: list[str] = []  # what the user should know, besides the counts

    def learn_vocabulary(self, texts: Sequence[Text], parent: Vocabulary | None = None) -> Vocabulary:
        """From an equal reservoir for each language. Its seed is fixed, so that all seeds share the data."""
        spellings = {language for text in texts for language in text.languages}
        languages = sorted(spellings, key=lambda language: (parse(language).code, language))
        quota, rng = max(1, self.settings.vocabulary.sample // len(languages)), random.Random(0)
        reservoirs = {language: Reservoir[str](quota, rng) for language in languages}
        characters = set[str]()  # of all lines, since the sample misses rare ones
        for text in texts:
            for chunk in self._chunks(text):
                for language, lines in zip(text.languages, chunk, strict=True):
                    reservoirs[language].offer(lines)
                    if parent:
                        characters.update(*map(normalise, lines))
        sample = [line for reservoir in reservoirs.values() for line in reservoir.items if line.strip()]
        if not sample:
            raise UserError(f"there is no text in {texts[0].name}")
        if parent:
            return extend_vocabulary(parent, characters, sample, self.settings.vocabulary.added or 0)
        return SharedVocabulary.learn(sample, languages, self.settings.vocabulary)

    def cleaned(
        self, text: Text, vocabulary: Vocabulary, pool: Pool, seen: cleaning.SeenPairs
    ) -> Iterator[cleaning.Chunk]:
        """The text's encoded chunks, with the reasons that depend on other pairs added to their verdicts."""
        clean, leaks, with_unknown, lacking = self.settings.clean, 0, 0, Counter[str]()
        encode = partial(
            cleaning.encode_chunk,
            languages=text.languages,
            judged=self._judged(text) if clean.wrong_language else [],
            vocabulary=vocabulary,
            settings=self.settings,
        )
        for chunk in ordered_map(pool, encode, self._chunks(text)):
            verdicts, is_leak = chunk.verdicts.copy(), np.isin(chunk.hashes, self._held_out).any(0)
            if clean.held_out:
                verdicts[(verdicts == cleaning.KEPT) & is_leak] = cleaning.HELD_OUT
            if clean.duplicates:
                kept = np.flatnonzero(verdicts == cleaning.KEPT)
                verdicts[kept[seen.add(chunk.pair_hashes[kept])]] = cleaning.DUPLICATE
            leaks += int(np.sum(is_leak & (verdicts == cleaning.KEPT)))
            for row in (row for row in chunk.lacking if verdicts[row] == cleaning.KEPT):
                with_unknown += 1
                lacking.update(sorted(chunk.lacking[row]))
            yield chunk._replace(verdicts=verdicts)
        if leaks:
            self._note(
                f"{leaks:,} pair(s) of {text.name} share a side with a validation or test line, "
                "and data.clean.held_out=false keeps them"
            )
        if with_unknown:
            shown = " ".join(repr(character) for character, _ in lacking.most_common(8))
            self._note(
                f"{with_unknown:,} pair(s) of {text.name} train on <unk>: the model cannot write {shown}"
            )

    def _judged(self, text: Text) -> list[str]:
        """The languages that the detectors can tell in this text."""
        judged = []
        for language, lines in zip(text.languages, zip(*text.sample(), strict=True), strict=False):
            if not first_judge(language):
                self._note(f"{language} is not checked for the wrong language: no detector knows it")
            elif (foreign := np.mean([is_foreign(line, language) for line in lines])) > MOST_FOREIGN:
                self._note(
                    f"{language} is not checked for the wrong language in {text.name}: "
                    f"the detectors reject {foreign:.0%} of its first lines"
                )
            else:
                judged.append(language)
        return judged

    def _note(self, text: str) -> None:
        self.notes += [] if text in self.notes else [text]

    def _chunks(self, text: Text) -> Iterator[list[Sequence[str]]]:
        for chunk in chunks(text):
            yield [
                [in_spelling(line, self.spelling) for line in lines] if is_romanian(language) else lines
                for language, lines in zip(text.languages, chunk, strict=True)
            ]


def chunks(text: Text) -> Iterator[list[tuple[str, ...]]]:
    """Each is the lines of each side."""
    rows = text.read()
    while True:
        chunk: list[tuple[str, ...]] = []
        characters = 0
        while len(chunk) < CHUNK_ROWS and characters < CHUNK_CHARACTERS and (some := list(islice(rows, 100))):
            chunk += some
            characters += sum(map(len, map("".join, some)))
        if not chunk:
            return
        yield list(zip(*chunk, strict=True))


def _lines(sets: Sequence[EvaluationSet]) -> Iterator[tuple[str, str]]:
    """Each line of each side, with its language."""
    for each in sets:
        source, target = sides(each.direction)
        yield from ((source, line) for line in each.sources)
        yield from ((target, line) for lines in each.references for line in lines)
