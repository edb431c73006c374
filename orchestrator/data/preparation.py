"""Turning corpora into a vocabulary and shards, once for each content and settings."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import Any

from orchestrator.config.data import DataSettings
from orchestrator.config.values import sides
from orchestrator.data import cleaning
from orchestrator.data.cache import FolderCache, fingerprint
from orchestrator.data.corpora import Text, locate
from orchestrator.data.formats.lines import ending
from orchestrator.data.held_out import identified, read_evaluation_set
from orchestrator.data.inspection import warnings
from orchestrator.data.intake import Intake
from orchestrator.data.parallel import Pool
from orchestrator.data.prepared import FORMAT, MANIFEST, Prepared, identity_of, load_vocabulary
from orchestrator.data.segmentation import sentences
from orchestrator.data.shards import write_shard
from orchestrator.data.vocabulary import Vocabulary
from orchestrator.errors import UserError
from orchestrator.files import write_record

CHUNKS_A_SHARD = 10
EXTENSION_VERSION = 2  # in the cache key of an extended vocabulary; raise it when `extend_vocabulary` changes


class Preparation:
    """Locates the corpora at once, so that a missing file is refused early. `run` does the work."""

    def __init__(self, settings: DataSettings, cache: Path, vocabulary: Vocabulary | None = None) -> None:
        """`vocabulary` is that of a model to be fine-tuned. Without one, it is learnt."""
        self.settings, self.cache, self.parent = settings, FolderCache(cache), vocabulary
        # With one vocabulary for both sides, a corpus is encoded once and serves both directions.
        arrange = sorted if not vocabulary or vocabulary.is_symmetric else list
        located = [
            (direction, locate(corpus, arrange(sides(direction)), settings.written_order(corpus, direction)))
            for corpus, direction in settings.parts("train")
        ]
        located += [
            (f"{language}-{language}", locate(corpus, [language]))
            for corpus, language in settings.monolingual_parts()
        ]
        self.held_out = {
            split: [read_evaluation_set(c, d, settings.written_order(c, d)) for c, d in settings.parts(split)]
            for split in ("valid", "test")
        }
        contents = [self._identify(text) for _, text in located]
        self._distinct = {key: text for key, (_, text) in zip(contents, located, strict=True)}
        self.parts = [
            (direction, fingerprint([key, text.corpus.mixing]) if text.corpus.mixing else key)
            for key, (direction, text) in zip(contents, located, strict=True)
        ]
        self.texts = {key: text for (_, key), (_, text) in zip(self.parts, located, strict=True)}
        self.identity = identity_of(self.parts, self.held_out)
        self.intake = Intake(settings, self.held_out["valid"], self.held_out["test"])

    def run(self, pool: Pool) -> Prepared:
        vocabulary = self.learnt_vocabulary()
        return Prepared(self.cache.entry(self.fingerprint(vocabulary), partial(self._fill, vocabulary, pool)))

    def fingerprint(self, vocabulary: Vocabulary, version: int = FORMAT) -> str:
        """By the vocabulary's content, so that a fine-tuned model shares the shards of its parent."""
        settings = self.settings.model_dump(include={"max_length", "clean"})
        held_out = {split: identified(sets) for split, sets in self.held_out.items()}
        return fingerprint([version, self.parts, held_out, settings, vocabulary.digest])

    def write_held_out(self, folder: Path) -> None:
        for split, sets in self.held_out.items():
            (folder / f"{split}.json").write_text(json.dumps([each._asdict() for each in sets]))

    def _identify(self, text: Text) -> str:
        """Everything that decides which rows a text gives, but not where it lies."""
        chosen = {"lines", "limit", "columns"} | ({"skip"} if text.corpus.skip else set())
        selection = text.corpus.model_dump(include=chosen)
        content: Any = [[(self.cache.digest(path), ending(path)) for path in paths] for paths in text.files]
        return fingerprint([content, selection, text.languages, text.sample()])

    def learnt_vocabulary(self) -> Vocabulary:
        return self._untagged_vocabulary().with_corpus_tags(self.settings.tags)

    def _untagged_vocabulary(self) -> Vocabulary:
        settings, parent = self.settings.vocabulary, self.parent and serving(self.parent, self.settings)
        if parent and settings.added is None:
            return parent

        def learn(folder: Path) -> None:
            self.intake.learn_vocabulary(list(self._distinct.values()), parent).save(folder)

        own = (
            [parent.digest, settings.added, settings.sample, EXTENSION_VERSION]
            if parent
            else settings.model_dump(exclude={"added"})
        )
        identity = [FORMAT, list(self._distinct), own, self.intake.spelling]
        return load_vocabulary(self.cache.entry(f"vocabulary-{fingerprint(identity)}", learn))

    def _fill(self, vocabulary: Vocabulary, pool: Pool, folder: Path) -> None:
        for text in self.texts.values():
            text.refuse_misread()
        doubts = [each for text in self.texts.values() for each in warnings(text.sample(), text.languages)]
        vocabulary.save(folder)
        self.write_held_out(folder)
        keys_of: dict[str, list[str]] = defaultdict(list)
        for direction, key in self.parts:
            keys_of[direction].append(key)
        # Directions with the same corpora have the same duplicates, so they share their shards.
        written: dict[tuple[str, ...], tuple[list[str], Counter[str]]] = {}
        for keys in dict.fromkeys(map(tuple, keys_of.values())):
            written[keys] = self._write(
                keys, vocabulary, pool, folder, sum(len(n) for n, _ in written.values())
            )
        manifest = {
            "shards": {direction: written[tuple(keys)][0] for direction, keys in keys_of.items()},
            "counts": {direction: written[tuple(keys)][1] for direction, keys in keys_of.items()},
            "notes": list(dict.fromkeys(doubts)) + self.intake.notes + self._gains(vocabulary),
            "mixing": {key: text.corpus.mixing for key, text in self.texts.items() if text.corpus.mixing},
            "several_sentences": self._share_of_several_sentences(),
        }
        write_record(folder / MANIFEST, FORMAT, manifest)

    def _gains(self, vocabulary: Vocabulary) -> list[str]:
        parent = self.parent or vocabulary
        tags = [language for language in vocabulary.tag_ids if language not in parent.tag_ids]
        count = vocabulary.symbols.size - parent.symbols.size - len(tags)
        gains = [f"a tag for {language}" for language in tags] + [f"{count:,} piece(s)"] * (count > 0)
        return [f"the vocabulary gained {' and '.join(gains)}"] if gains else []

    def _write(
        self, keys: tuple[str, ...], vocabulary: Vocabulary, pool: Pool, folder: Path, first_number: int
    ) -> tuple[list[str], Counter[str]]:
        """The shards of one direction's corpora, and what became of their pairs."""
        names, total, seen = list[str](), Counter[str](), cleaning.SeenPairs()
        for key in keys:
            text, outcomes = self.texts[key], Counter[str]()
            for kept in _shards(self.intake.cleaned(text, vocabulary, pool, seen), outcomes):
                names.append(f"{key}-{first_number + len(names):05}.arrow")
                write_shard(folder / names[-1], kept)
            if not outcomes["kept"] and not outcomes["duplicate"]:
                reasons = ", ".join(f"{count:,} {reason}" for reason, count in outcomes.items() if count)
                raise UserError(f"no training pair is left of {text.name} ({reasons or 'it is empty'})")
            total.update(outcomes)
        return names, total

    def _share_of_several_sentences(self) -> float:
        """Among the first source lines of the corpus that has most."""
        shares = []
        for direction, key in self.parts:
            text, source = self.texts[key], sides(direction)[0]
            lines = [row[text.languages.index(source)] for row in text.sample() if len(row) == 2]
            shares.append(fmean(len(sentences(line, source)) > 1 for line in lines or [""]))
        return max(shares)


def serving(parent: Vocabulary, settings: DataSettings) -> Vocabulary:
    """With the experiment's prompt and languages. Its new pieces depend on the corpus, and come later."""
    if settings.prompt:
        parent = parent.with_prompt(settings.prompt)
    is_fixed = settings.vocabulary.added is None
    return parent if is_fixed else parent.with_languages(settings.directions_of("train"))


def _shards(chunks: Iterator[cleaning.Chunk], outcomes: Counter[str]) -> Iterator[list[Any]]:
    """Each is the kept pairs of some chunks. Adds to `outcomes` on the way."""
    while True:
        kept = []
        for chunk in islice(chunks, CHUNKS_A_SHARD):
            outcomes.update(cleaning.tally(chunk.verdicts))
            kept.append(chunk.tokens.filter(chunk.verdicts == cleaning.KEPT))
        if not kept:
            return
        yield kept
