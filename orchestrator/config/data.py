"""Settings for corpora and the vocabulary."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from models.settings import Section
from orchestrator.config.languages import ANY_SCRIPT_ASKED, choose, closest, fits, is_same
from orchestrator.config.values import Count, Directions, Language, same_direction, sides

MAX_SENTENCE_TOKENS = 1024
CORPUS_KEYS = ("data.train", "data.valid", "data.test", "data.monolingual")


def _set_name(typed: Any) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,59}", name := str(typed).strip()):
        raise ValueError("use up to 60 letters, digits and . - _")
    if re.search(r"(^|\.)(via-|missing-|(source|target)-original)", name):
        raise ValueError("results use that for a variant of a set; choose another")
    return name


SetName = Annotated[str, BeforeValidator(_set_name)]
OF_TRAINING = {"weight", "tag"}


class Corpus(Section):
    corpus: str | dict[Language, str]
    """A named data set, a file with both languages, a path with `{lang}`, or a file for each language."""
    name: SetName | None = None
    """Tells several validation or test sets of one direction apart. Results then have it as `en-de.NAME`."""
    directions: Directions = Field(default_factory=list)
    """Directions to take from it, if not `data.directions`."""
    lines: Literal["all", "odd", "even"] = "all"
    """Use only every other pair, counting from 1."""
    skip: Count | None = None
    """Leave out this many pairs at the start."""
    limit: Count | None = None
    """Use only this many pairs from there on."""
    weight: float = Field(1.0, ge=1e-6, le=1e6)
    """In training, each of its pairs is seen this many times as often."""
    tag: Annotated[str, Field(pattern=r"^[\w-]{1,30}$")] | None = None
    """A word such as `synthetic`. In training, one token for it opens each source of this corpus."""
    columns: dict[Language, int | str] = Field(default_factory=dict)
    """Each language's column, by header or by number from 1, where the file does not make it plain."""
    references: Annotated[list[str], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)] = Field(
        default_factory=list
    )
    """Files with further references, for a validation or test set."""

    @property
    def mixing(self) -> dict[str, Any]:
        """Its weight and tag, where they are set."""
        return self.model_dump(include=OF_TRAINING, exclude_defaults=True)


def _as_corpora(value: Any) -> Any:
    entries = value if isinstance(value, list) else [] if value is None else [value]
    return [entry if _is_spelt_out(entry) else {"corpus": entry} for entry in entries]


def _is_spelt_out(entry: Any) -> bool:
    """Tells `{corpus: ..., limit: ...}` from the short forms: a name, or `{en: ..., de: ...}`."""
    if isinstance(entry, dict):
        return any(len(re.split("[-_]", str(key))[0]) > 3 for key in entry)
    return isinstance(entry, Corpus)


def first_named_order(directions: list[str], direction: str) -> tuple[str, str]:
    """Unlabelled columns are in the order in which the settings first name their two languages."""
    source, target = sides(direction)
    orders = (
        order
        for each in directions
        for order in ((source, target), (target, source))
        if _fit(order, sides(each))
    )
    return next(orders, (source, target))


def _fit(asked: tuple[str, str], offered: tuple[str, str]) -> bool:
    return all(map(fits, asked, offered))


def result_key(direction: str, name: str | None) -> str:
    return f"{direction}.{name}" if name else direction


def check_distinct(parts: list[tuple[Corpus, str]], key: str) -> None:
    """Raises ValueError unless each (corpus, direction) will have a result of its own."""
    for index, (corpus, direction) in enumerate(parts):
        if any(other.name == corpus.name and same_direction(direction, its) for other, its in parts[:index]):
            raise ValueError(f"{key} has two sets for {direction}; give each a `name` of its own")


def _unmixed(corpora: list[Corpus]) -> list[Corpus]:
    for key in (key for corpus in corpora for key in corpus.mixing):
        raise ValueError(f"only an entry of data.train has a {key}")
    return corpora


TrainingCorpora = Annotated[list[Corpus], BeforeValidator(_as_corpora)]
Corpora = Annotated[TrainingCorpora, AfterValidator(_unmixed)]


class VocabularySettings(Section):
    size: Count = 32000
    """Most pieces in the shared vocabulary. A small corpus may give fewer."""
    type: Literal["bpe", "unigram"] = "bpe"
    """SentencePiece's algorithm."""
    sample: Count = 1_000_000
    """Most sentences to learn it from, shared equally between the languages."""
    added: int | None = Field(0, ge=0, le=100_000)
    """Pieces that `start_from` gains beyond the languages and characters it lacks. `null` adds nothing."""


class CleanSettings(Section):
    length_ratio: float | None = Field(4.0, gt=1)
    """Drop a pair if one side is over this many times as long, in both characters and bytes, plus 10."""
    copies: bool = True
    """Drop a pair whose sides are the same."""
    wrong_language: bool = False
    """Drop a pair with a side that both detectors take for another language. Slow; harsh on short lines."""
    held_out: bool = True
    """Drop a pair that shares either side with a line of a validation or test set."""
    duplicates: bool = True
    """Drop repeats of a pair, within a corpus and across corpora."""


class DenoisingSettings(Section):
    share: float = Field(0.0, ge=0, lt=1)
    """Share of a batch's target tokens that restore a damaged sentence, divided equally between languages."""
    drop: float = Field(0.15, ge=0, lt=1)
    """Share of that sentence's pieces that is removed."""
    shuffle: int = Field(3, ge=0)
    """The other pieces move by up to this many places."""


class ReadingSettings(Section):
    """What happens to a training corpus, whichever it is."""

    max_length: int = Field(256, ge=1, le=MAX_SENTENCE_TOKENS)
    """Training pairs with more tokens than this on a side are dropped."""
    clean: CleanSettings = CleanSettings()
    vocabulary: VocabularySettings = VocabularySettings()


class TestData(Section):
    """What an evaluation takes of `DataSettings`."""

    directions: Directions = Field(default_factory=list)
    valid: Corpora = Field(default_factory=list)
    test: Corpora = Field(default_factory=list)


class DataSettings(ReadingSettings):
    directions: Directions = Field(default_factory=list)
    """Directions such as `en-de`, for each corpus that names none of its own."""
    train: TrainingCorpora = Field(default_factory=list)
    """Training corpora."""
    valid: Corpora = Field(default_factory=list)
    """Validation sets. Their mean score chooses the model and ranks trials."""
    test: Corpora = Field(default_factory=list)
    """Test sets. Scored once, at the end."""
    prompt: str | None = None
    """What a pretrained model reads, if not its own prompt, as in `"{source_language}: {source}"`."""
    monolingual: Corpora = Field(default_factory=list)
    """More text for denoising, as in `{de: news.de}`. Without languages, a corpus is read in all of them."""
    denoising: DenoisingSettings = DenoisingSettings()
    temperature: float = Field(1.0, gt=0)
    """Each direction is sampled in proportion to its pairs ** (1 / temperature)."""
    upsample: bool = False
    """Sample as many pairs from every direction as from the largest."""
    subword_sampling: float = Field(0.0, ge=0, lt=1)
    """In training, the chance that a piece is split into two smaller ones, which may be split again."""

    def parts(self, split: str) -> list[tuple[Corpus, str]]:
        """Each (corpus, direction) of `train`, `valid` or `test`. Training spells a language in one way."""
        named = [*self.directions, *(direction for corpus in self.train for direction in corpus.directions)]
        spellings = [language for direction in named for language in sides(direction)]

        def unified(directions: list[str]) -> list[str]:
            firsts = (
                [next(first for first in spellings if is_same(first, each)) for each in sides(direction)]
                for direction in directions
            )
            return list(dict.fromkeys(map("-".join, firsts)))

        usual, spelt = unified(self.directions or named), unified if split == "train" else list
        return [(corpus, d) for corpus in getattr(self, split) for d in spelt(corpus.directions) or usual]

    def monolingual_parts(self) -> list[tuple[Corpus, str]]:
        """Each (corpus, language), spelt as in training."""
        return [
            (each, choose(language, self.languages) or language)
            for each in self.monolingual
            for language in (each.corpus if isinstance(each.corpus, dict) else self.languages)
        ]

    def written_order(self, corpus: Corpus, direction: str) -> tuple[str, str]:
        return first_named_order(
            corpus.directions or self.directions or self.directions_of("train"), direction
        )

    def directions_of(self, split: str) -> list[str]:
        return list(dict.fromkeys(direction for _, direction in self.parts(split)))

    @property
    def languages(self) -> list[str]:
        return sorted(
            {language for direction in self.directions_of("train") for language in sides(direction)}
        )

    @property
    def tags(self) -> list[str]:
        return sorted({corpus.tag for corpus in self.train if corpus.tag})

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        for split in ("train", "valid"):
            if not getattr(self, split):
                raise ValueError(f"data.{split} is missing; name a data set or files, as in {split}.{{lang}}")
        if not self.directions and not all(corpus.directions for corpus in self.train):
            raise ValueError("data.directions is missing; list the directions to train, as in [en-de]")
        if self.upsample and self.temperature != 1:
            raise ValueError("data.upsample and data.temperature both set the sampling; keep one")
        if self.monolingual and not self.denoising.share:
            raise ValueError("data.monolingual is learnt by denoising; set data.denoising.share, as in 0.25")
        if unknown := {language for _, language in self.monolingual_parts()} - set(self.languages):
            raise ValueError(f"data.monolingual has {min(unknown)}, but no training pair has it")
        for split in ("valid", "test"):
            check_distinct(self.parts(split), f"data.{split}")
        return self

    def check_held_out(self, trained: list[str]) -> None:
        """Raises ValueError for a set that a model of those directions cannot translate."""
        languages = {language for direction in trained for language in sides(direction)}
        written = {sides(direction)[1] for direction in trained}
        for split in ("valid", "test"):
            for direction in self.directions_of(split):
                if unknown := {each for each in sides(direction) if not choose(each, languages)}:
                    raise ValueError(f"data.{split} has {direction}, but no training data has {min(unknown)}")
                if not closest(sides(direction)[1], written, within=ANY_SCRIPT_ASKED):
                    raise ValueError(
                        f"data.{split} has {direction}, but no trained direction ends in that language"
                    )
