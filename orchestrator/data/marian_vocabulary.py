"""The vocabulary of an OPUS-MT model: a SentencePiece model for each side, and a table from pieces to ids."""

import json
import re
from collections.abc import Sequence, Set
from typing import Any, Self

import regex
import sentencepiece

from models.settings import Symbols
from orchestrator.config.language_tags import resolve_language
from orchestrator.config.languages import choose, closest, is_known, language_code
from orchestrator.config.values import sides
from orchestrator.data.sentencepiece_models import (
    WORD_START,
    Parts,
    append_tokens,
    extend_table,
    find_missing_characters,
    make_model_lossless,
)
from orchestrator.data.vocabulary import Vocabulary
from orchestrator.errors import UserError

# OPUS-MT made these replacements before SentencePiece, which itself narrows the other full-width forms.
PUNCTUATION = {
    **dict.fromkeys("“”《》「」", '"'),
    **dict.fromkeys("。．", ". "),  # noqa: RUF001
    **dict(zip("’、∶━〈〉【】", "',:-<>[]", strict=True)),  # noqa: RUF001
}
NON_PRINTING = r"\p{C}"  # replaced by a space
VERBATIM = "raymt_verbatim_characters"  # in tokenizer_config.json: those that are exempt from both


class MarianVocabulary(Vocabulary):
    FILES = ("source.spm", "target.spm", "vocab.json", "target_vocab.json", "tokenizer_config.json")
    is_symmetric = False

    def __init__(self, files: dict[str, bytes]) -> None:
        super().__init__(files)
        self._config = config = json.loads(files.get("tokenizer_config.json", b"{}"))
        self._splitters = [
            sentencepiece.SentencePieceProcessor(model_proto=files[name]) for name in self.FILES[:2]
        ]
        source_ids = json.loads(files["vocab.json"])
        separate = bool(config.get("separate_vocabs"))
        target_ids = json.loads(files["target_vocab.json"]) if separate else source_ids
        self._ids: list[dict[str, int]] = [source_ids, target_ids]
        if source_ids["</s>"] != target_ids["</s>"]:
            raise ValueError("its two sides end with different ids")
        # The decoder starts on the padding symbol's vector, which is zero.
        self.symbols = Symbols(
            len(target_ids), target_ids["<pad>"], target_ids["</s>"], len(source_ids) if separate else None
        )
        self._controls = [self.symbols.start]
        self.unknown = target_ids["<unk>"]
        verbatim = config.get(VERBATIM, "")
        self._punctuation = [_build_punctuation_table(splitter, verbatim) for splitter in self._splitters]
        self._non_printing = regex.compile(NON_PRINTING + f"(?<![{regex.escape(verbatim)}])" * bool(verbatim))
        self._pieces = {index: piece for piece, index in target_ids.items() if piece != "<pad>"}
        self.tag_ids = {m[1]: i for piece, i in source_ids.items() if (m := re.fullmatch(">>(.+)<<", piece))}
        # A group of languages, such as `ROMANCE` or `gem`, cannot be checked against.
        named = (str(config.get(key)).split("+") for key in ("source_lang", "target_lang"))
        self.languages = [
            list(map(language_code, each)) if all(map(is_known, each)) else [] for each in named
        ]

    @property
    def has_tags(self) -> bool:
        return bool(self.tag_ids)

    def encode_normalised(self, lines: list[str], is_target: bool) -> list[list[int]]:
        ids, punctuation = self._ids[is_target], self._punctuation[is_target]
        lines = [" ".join(self._non_printing.sub(" ", line.translate(punctuation)).split()) for line in lines]
        unknown, split = ids["<unk>"], self._splitters[is_target].encode(lines, out_type=str, num_threads=1)
        return [[ids.get(piece, unknown) for piece in pieces] for pieces in split]

    def _detokenize(self, tokens: Sequence[int], unknown: str) -> str:
        pieces = (unknown if token == self.unknown else self._pieces.get(token, "") for token in tokens)
        return "".join(pieces).replace(WORD_START, " ")

    def pieces(self, is_target: bool) -> list[str]:
        return sorted(self._ids[is_target], key=self._ids[is_target].__getitem__)

    def tags(self, source: str, target: str) -> tuple[int, int]:
        checks = zip(
            ("reads", "writes"), self.languages, (source, None if self.has_tags else target), strict=True
        )
        for verb, known, asked in checks:
            if known and asked and not _is_supported(asked, known):
                raise UserError(f"this Marian model {verb} {' and '.join(known)}, not {asked}")
        if not self.has_tags:
            return 0, 0
        if not (tag := choose(resolve_language(target, self.tag_ids), self.tag_ids)):
            raise UserError(f"choose a target language from this model's tags: {', '.join(self.tag_ids)}")
        return 0, self.tag_ids[tag]

    def with_languages(self, directions: Sequence[str]) -> Self:
        """Without tags it writes one language, so a new target takes the old one's place."""
        (read, written), config = self.languages, dict(self._config)
        for source, target in map(sides, directions):
            if _is_supported(source, written) and _is_supported(target, read):
                self.tags(source, target)  # raises: it is most likely the wrong model of a pair
            if read and not _is_supported(source, config["source_lang"].split("+")):
                config["source_lang"] += f"+{source}"
            if written and not self.has_tags and not _is_supported(target, written):
                config["target_lang"] = target
        new = self._untagged(sides(direction)[1] for direction in directions) if self.has_tags else []
        files = _json_file("tokenizer_config.json", config) if config != self._config else {}
        files |= self._table_with(0, [f">>{language}<<" for language in new]) if new else {}
        return type(self)(self.files | files) if files else self

    def with_pieces(self, pieces: Sequence[Parts]) -> Self:
        files = {name: append_tokens(self.files[name], pieces) for name in self.FILES[:2]}
        for side in range(2 if self.symbols.source_size else 1):
            files |= self._table_with(side, list(map("".join, pieces)))
        return type(self)(self.files | files)

    def with_characters(self, characters: Set[str]) -> Self:
        files, missing_tokens = dict(self.files), list[str]()
        for name, table in zip(self.FILES[:2], self._ids, strict=True):
            files[name] = make_model_lossless(files[name], table, characters)
            missing_tokens += find_missing_characters(files[name], table, characters)
        if replaced := {c for c in characters if c in PUNCTUATION or regex.match(NON_PRINTING, c)}:
            verbatim = "".join(sorted(replaced.union(self._config.get(VERBATIM, ""))))
            files |= _json_file("tokenizer_config.json", self._config | {VERBATIM: verbatim})
        vocabulary = type(self)(files)
        return (
            vocabulary.with_pieces([(token,) for token in missing_tokens]) if missing_tokens else vocabulary
        )

    def _table_with(self, side: int, pieces: list[str]) -> dict[str, bytes]:
        return _json_file(self.FILES[2 + side], extend_table(self._ids[side], pieces, len(self._ids[side])))


def _is_supported(language: str, supported: list[str]) -> bool:
    return bool(closest(resolve_language(language, supported), supported))


def _json_file(name: str, content: dict[str, Any]) -> dict[str, bytes]:
    return {name: json.dumps(content).encode()}


def _build_punctuation_table(splitter: sentencepiece.SentencePieceProcessor, verbatim: str) -> dict[int, str]:
    """A side with the Chinese full stop was trained without the replacements, so it keeps its marks."""

    def has(mark: str) -> bool:
        return splitter.piece_to_id(mark) != splitter.unk_id()

    kept = {*verbatim, *(filter(has, PUNCTUATION) if has("。") else ())}
    return str.maketrans({old: new for old, new in PUNCTUATION.items() if old not in kept})
