"""A folder of prepared data: all that a worker needs to train and evaluate."""

import json
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from orchestrator.config.languages import choose
from orchestrator.config.values import sides
from orchestrator.data.cache import fingerprint
from orchestrator.data.held_out import EvaluationSet, identified
from orchestrator.data.length_limit import measure_length_ratio
from orchestrator.data.marian_vocabulary import MarianVocabulary
from orchestrator.data.pretrained_vocabulary import USAGE, PretrainedVocabulary
from orchestrator.data.shards import Column
from orchestrator.data.vocabulary import SharedVocabulary, Vocabulary
from orchestrator.files import read_record

FORMAT = 2
MANY_SENTENCES = 0.25  # the share of source lines with several, from which a model has learnt such lines
MANIFEST = "manifest.json"
Pieces = dict[str, list[int]]  # by language


def load_vocabulary(folder: Path) -> Vocabulary:
    if (folder / USAGE).exists():
        return PretrainedVocabulary.load(folder)
    return (MarianVocabulary if (folder / "source.spm").exists() else SharedVocabulary).load(folder)


def evaluation_sets(folder: Path, split: str) -> list[EvaluationSet]:
    return [EvaluationSet(**entry) for entry in json.loads((folder / f"{split}.json").read_bytes())]


def identity_of(parts: Iterable[tuple[str, str]], held_out: dict[str, list[EvaluationSet]]) -> dict[str, str]:
    """Of each split's text, whatever a release's cleaning makes of it. `parts` are (direction, corpus)."""
    return {"train": fingerprint(sorted(set(parts)))} | {
        split: fingerprint(identified(sets)) for split, sets in held_out.items()
    }


class Portion(NamedTuple):
    """The pairs of one direction that have the same weight and tag."""

    direction: str
    sources: Column
    targets: Column
    weight: float = 1.0
    tag: str | None = None


class Prepared:
    def __init__(self, folder: Path, held_out: Path | None = None) -> None:
        """`held_out` is a folder of other test sets than the shards were made with."""
        self.folder, self.held_out = folder, held_out or folder
        self.fingerprint = folder.name
        self.manifest: dict[str, Any] = read_record(folder / MANIFEST, FORMAT)

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return load_vocabulary(self.folder)

    @property
    def directions(self) -> list[str]:
        """Those of translation. Monolingual text is filed under names like `de-de`."""
        return [name for name in self.manifest["shards"] if len(set(sides(name))) == 2]

    def text(self, language: str, places: slice = slice(2)) -> Column:
        """All training sentences in a language, or those at some places of a direction."""
        shards = self.manifest["shards"]
        names = (name for each in shards if language in sides(each)[places] for name in shards[each])
        return Column([self.folder / name for name in dict.fromkeys(names)], language)

    @cached_property
    def pieces(self) -> Pieces:
        """Those that occur at least twice in each target language. Once could be a stray foreign word."""
        size, written = self.vocabulary.symbols.size, sorted({sides(each)[1] for each in self.directions})
        counts = {language: self.text(language, slice(1, 2)).counts(size) for language in written}
        return {language: (each >= 2).nonzero()[0].tolist() for language, each in counts.items()}

    @property
    def counts(self) -> dict[str, dict[str, int]]:
        """For each direction, the pairs `kept` and those dropped for each reason."""
        return self.manifest["counts"]

    @property
    def notes(self) -> list[str]:
        return self.manifest.get("notes", [])

    @property
    def has_single_sentences(self) -> bool:
        return self.manifest.get("several_sentences", 0) < MANY_SENTENCES

    @cached_property
    def identity(self) -> dict[str, str]:
        """A shard's name begins with the identity of its corpus."""
        parts = (
            (each, name.split("-")[0]) for each, names in self.manifest["shards"].items() for name in names
        )
        return identity_of(parts, {split: self.evaluation_sets(split) for split in ("valid", "test")})

    def summary(self) -> list[str]:
        lines = []
        for direction, counts in self.counts.items():
            dropped = [f"{n:,} {why.replace('_', ' ')}" for why, n in counts.items() if n and why != "kept"]
            name, unit = (
                (direction, "pairs") if direction in self.directions else (sides(direction)[0], "lines")
            )
            lines.append(
                f"{name}: {counts['kept']:,} training {unit}; dropped: {', '.join(dropped) or 'none'}"
            )
        return lines + self.notes

    def portions(self) -> list[Portion]:
        paths: dict[tuple[Any, ...], list[Path]] = defaultdict(list)
        for direction in self.directions:
            for name in self.manifest["shards"][direction]:
                mixing = self.manifest.get("mixing", {}).get(name.split("-")[0], {})
                paths[direction, mixing.get("weight", 1.0), mixing.get("tag")].append(self.folder / name)
        portions = (
            Portion(direction, Column(own, sides(direction)[0]), Column(own, sides(direction)[1]), *mixing)
            for (direction, *mixing), own in paths.items()
        )
        return [each for each in portions if len(each.targets)]  # a corpus may be all duplicates

    @cached_property
    def epoch_tokens(self) -> float:
        """Target tokens of the weighted corpora."""
        return sum(each.weight * int((each.targets.lengths() + 1).sum()) for each in self.portions())

    def measure_length_ratio(self, length_extra: int) -> float:
        """The largest that any direction or tagged corpus needs."""
        return max(
            measure_length_ratio(portion.sources.lengths(), portion.targets.lengths(), length_extra)
            for portion in self.portions()
        )

    def evaluation_sets(self, split: str) -> list[EvaluationSet]:
        return evaluation_sets(self.held_out, split)

    def count_trained_on(self, held_out: EvaluationSet) -> int:
        """The lines of a set whose source or first reference is in the shards."""
        is_in = np.zeros(len(held_out.sources), bool)
        trained = {language for direction in self.manifest["shards"] for language in sides(direction)}
        texts = (held_out.sources, held_out.references[0])
        for is_target, (language, lines) in enumerate(zip(sides(held_out.direction), texts, strict=True)):
            if spelling := choose(language, trained):
                is_in |= self.text(spelling).has(self.vocabulary.encode(lines, bool(is_target)))
        return int(is_in.sum())
