"""Between text and token ids. Our own vocabulary is one SentencePiece model for all languages."""

import hashlib
import io
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence, Set
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

import sentencepiece

from models.settings import Symbols, Tag
from orchestrator.config.data import VocabularySettings
from orchestrator.config.language_tags import resolve_language
from orchestrator.config.languages import ANY_SCRIPT_ASKED, choose, closest
from orchestrator.config.values import sides
from orchestrator.data.characters import normalise, spellings_in, valid_text
from orchestrator.data.sentencepiece_models import Parts, append_tokens
from orchestrator.errors import UserError
from orchestrator.files import atomically

CORPUS_TAG = "<corpus "  # no text spells it, since every tokenizer writes a space as something else
TRAINING_THREADS = 4  # fixed, because unigram's pieces depend on it


class Vocabulary(ABC):
    FILES: ClassVar[tuple[str, ...]]
    is_symmetric: bool  # whether text is encoded alike as a source and as a target
    symbols: Symbols
    _controls: list[int]  # symbols that only a source or a prompt has
    unknown: int  # the target's id for a character that has no piece
    tag_ids: dict[str, int]  # by language
    marks_target = True  # unless its prompt is the same for every target

    def __init__(self, files: dict[str, bytes]) -> None:
        self.files = files

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.files,)

    @classmethod
    def load(cls, folder: Path) -> Self:
        try:
            return cls({name: (folder / name).read_bytes() for name in cls.FILES if (folder / name).exists()})
        except (KeyError, RuntimeError, ValueError) as error:
            raise UserError(f"the vocabulary in {folder} is incomplete or damaged ({error})") from None

    def save(self, folder: Path) -> None:
        for name, content in self.files.items():
            with atomically(folder / name) as scratch:
                scratch.write_bytes(content)

    @property
    def digest(self) -> str:
        return hashlib.sha256(b"".join(self.files.values())).hexdigest()

    def encode(self, lines: Iterable[str], is_target: bool = False) -> list[list[int]]:
        return self.encode_normalised([normalise(line) for line in lines], is_target)

    @abstractmethod
    def encode_normalised(self, lines: list[str], is_target: bool) -> list[list[int]]: ...

    def decode(self, tokens: Sequence[int], unknown: str = "") -> str:
        """One line of valid text, though byte tokens can spell a line break or half a character.

        A pretrained model can generate its unknown token, which is written as `unknown`.
        """
        return valid_text(self._detokenize(tokens, unknown))

    @abstractmethod
    def _detokenize(self, tokens: Sequence[int], unknown: str) -> str: ...

    @cached_property
    def never_generated(self) -> list[int]:
        tags = (token for token, piece in enumerate(self.pieces(True)) if piece.startswith(CORPUS_TAG))
        return [*self._controls, *tags]

    @cached_property
    def romanian_spelling(self) -> str | None:
        """The one that the source's pieces have, if they do not have both."""
        found = spellings_in(self.pieces(is_target=False))
        return next(iter(found)) if len(found) == 1 else None

    @abstractmethod
    def pieces(self, is_target: bool) -> list[str]:
        """By id."""

    @abstractmethod
    def tags(self, source: str, target: str) -> tuple[Tag, Tag]:
        """The two languages' tags. Refuses a direction that the vocabulary cannot serve."""

    @abstractmethod
    def with_languages(self, directions: Sequence[str]) -> Self:
        """One that serves those directions too. Here and in `with_pieces`, new ids follow the old."""

    @abstractmethod
    def with_pieces(self, pieces: Sequence[Parts]) -> Self: ...

    @abstractmethod
    def with_characters(self, characters: Set[str]) -> Self:
        """One that decodes any normalised text of `characters` back to that text."""

    def with_corpus_tags(self, tags: Sequence[str]) -> Self:
        new = [(_corpus_tag(tag),) for tag in tags if _corpus_tag(tag) not in self.pieces(is_target=False)]
        return self.with_pieces(new) if new else self

    def corpus_tag(self, tag: str) -> int:
        return self.pieces(is_target=False).index(_corpus_tag(tag))

    def with_prompt(self, prompt: str) -> Self:
        raise UserError("data.prompt is for T5, M2M-100 and language models; this model reads only tags")

    def split_words(self, words: list[str]) -> list[list[str]]:
        """Into pieces, each as it would be after a space."""
        pieces = self.pieces(is_target=True)
        return [[pieces[token] for token in ids] for ids in self.encode_normalised(words, is_target=True)]

    @property
    def closing(self) -> Sequence[int]:
        """The tokens after which a translation must end."""
        return ()

    def _tag(self, language: str) -> str:
        if not (spelling := choose(resolve_language(language, self.tag_ids), self.tag_ids)):
            like = closest(language, self.tag_ids) or list(self.tag_ids)
            known = ", ".join(like[:20]) + f" and {len(like) - 20} more" * (len(like) > 20)
            raise UserError(f"the model does not know {language}; its languages are {known}")
        return spelling

    def _untagged(self, languages: Iterable[str]) -> list[str]:
        return [
            language
            for language in dict.fromkeys(languages)
            if not closest(resolve_language(language, self.tag_ids), self.tag_ids, ANY_SCRIPT_ASKED)
        ]


def _corpus_tag(tag: str) -> str:
    return f"{CORPUS_TAG}{tag}>"


class SharedVocabulary(Vocabulary):
    """Tags are control symbols, so text that spells one is ordinary text. Rare characters become bytes."""

    FILES = ("vocabulary.model",)
    is_symmetric = True

    def __init__(self, files: dict[str, bytes]) -> None:
        super().__init__(files)
        self._pieces = pieces = sentencepiece.SentencePieceProcessor(model_proto=files[self.FILES[0]])
        self.symbols = Symbols(pieces.vocab_size(), pieces.bos_id(), pieces.eos_id())
        controls = filter(pieces.is_control, range(pieces.eos_id() + 1, self.symbols.size))
        self.tag_ids = {pieces.id_to_piece(tag).removeprefix("<2").removesuffix(">"): tag for tag in controls}
        self.unknown = pieces.unk_id()
        self._controls = [self.unknown, self.symbols.start, *self.tag_ids.values()]

    @classmethod
    def learn(cls, sentences: Iterable[str], languages: Sequence[str], settings: VocabularySettings) -> Self:
        serialized = io.BytesIO()
        try:
            sentencepiece.SentencePieceTrainer.train(
                sentence_iterator=map(normalise, sentences),
                model_writer=serialized,
                model_type=settings.type,
                vocab_size=settings.size,
                hard_vocab_limit=False,
                control_symbols=[f"<2{language}>" for language in languages],
                byte_fallback=True,
                character_coverage=0.9999,
                normalization_rule_name="identity",
                num_threads=TRAINING_THREADS,
                minloglevel=2,
            )
        except (RuntimeError, ValueError) as error:
            if needed := re.search(r"smaller than required_chars\. \d+ vs (\d+)", str(error)):
                raise UserError(
                    f"data.vocabulary.size ({settings.size}) is too small for this text's characters; "
                    f"it needs at least {needed[1]}"
                ) from None
            raise UserError(f"SentencePiece cannot learn a vocabulary from this text: {error}") from None
        return cls({cls.FILES[0]: serialized.getvalue()})

    def encode_normalised(self, lines: list[str], is_target: bool) -> list[list[int]]:
        return self._pieces.encode(lines, num_threads=1)

    def _detokenize(self, tokens: Sequence[int], unknown: str) -> str:
        return self._pieces.decode(list(tokens))

    def tags(self, source: str, target: str) -> tuple[int, int]:
        return self.tag_ids[self._tag(source)], self.tag_ids[self._tag(target)]

    def pieces(self, is_target: bool) -> list[str]:
        return self._pieces.id_to_piece(list(range(self.symbols.size)))

    @property
    def languages(self) -> list[str]:
        return list(self.tag_ids)

    def with_languages(self, directions: Sequence[str]) -> Self:
        new = self._untagged(language for direction in directions for language in sides(direction))
        return self._with(controls=[f"<2{language}>" for language in new]) if new else self

    def with_pieces(self, pieces: Sequence[Parts]) -> Self:
        return self._with(tokens=pieces)

    def with_characters(self, characters: Set[str]) -> Self:
        return self

    def _with(self, **added: Any) -> Self:
        return type(self)({name: append_tokens(model, **added) for name, model in self.files.items()})
