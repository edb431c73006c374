"""Copying to the translation what a pretrained vocabulary cannot spell, such as `{name}`, `2½` or an emoji.

Each span is replaced by a placeholder that models copy, and restored in the output. Text that cannot be
kept this way is reported.
"""

import unicodedata
from collections.abc import Iterable, Sequence
from functools import cache, cached_property
from itertools import count
from typing import NamedTuple

import regex

from orchestrator.data.characters import VISIBLE, normalise
from orchestrator.data.locales import LETTER, get_alphabet, is_native_letter
from orchestrator.data.vocabulary import Vocabulary

UNKNOWN_MARK = "\U0010fffd"  # a private-use character that stands for a generated unknown token
# A placeholder's prefix and first number. The second style is for lines in which the model drops the first.
PLACEHOLDER_STYLES = (("X", 1), ("", 371))
NUMBER = r"\d{1,9}"  # in any script's digits, since a model may convert them
MAX_CHECKED_CHARACTERS = 10_000  # a longer line is truncated, and reported for that
# What is copied whole: a format field, a markup tag, a word of a script with spaces, or one grapheme.
WORD = r"(?:(?=[\p{L}\p{N}])(?![\p{lb=ID}\p{lb=SA}\p{lb=CJ}])\X)+"
UNIT = regex.compile(rf"[$%]?\{{{{1,3}} ?[^{{}}\s]* ?\}}{{1,3}}|</?[A-Za-z][^<>]*>|{WORD}|\X")
DECORATION = regex.compile(r"[^\p{L}\p{N}\p{Sc}]+")  # at either end of a line, it bypasses the model
MARKED_WORD = regex.compile(rf"[\w{UNKNOWN_MARK}]*{UNKNOWN_MARK}[\w{UNKNOWN_MARK}]*")
# NFKC changes the meaning of these: 10⁴ becomes 104.
NFKC_SENSITIVE = regex.compile(r"(?!\p{L})[\p{dt=super}\p{dt=sub}\p{dt=fraction}\p{dt=circle}]|\p{dt=font}")
# Punctuation is translated, not copied, so the model reads its ASCII form. Invisible characters are dropped.
ASCII_FORMS = (
    (regex.compile(r"\p{Dash_Punctuation}"), "-"),
    (regex.compile(r"[\u2018-\u201b\u02bc]"), "'"),
    (regex.compile(r"\p{Quotation_Mark}"), '"'),
    (regex.compile(r"[\u3002\u0964]"), "."),
    (regex.compile(r"[\u3001\u060c]"), ","),
    (regex.compile(rf"(?!{VISIBLE.pattern}|\p{{Variation_Selector}})."), ""),
)


class Span(NamedTuple):
    start: int
    end: int


class MaskedLine(NamedTuple):
    line: str  # normalised
    model_input: str  # empty if the line has nothing to translate
    prefix: str = ""  # of its placeholders
    spans: dict[int, Span] = {}  # noqa: RUF012  # by placeholder number
    unreadable: Sequence[str] = ()  # the characters or words that the model reads as its unknown token


class RestoredLine(NamedTuple):
    text: str
    dropped_spans: list[str]
    problems: list[str]  # a message for each other kind of loss

    def describe_losses(self) -> list[str]:
        dropped = [
            f"its translation lacks {_quote_texts(self.dropped_spans)}, which the vocabulary cannot spell"
        ]
        return dropped * bool(self.dropped_spans) + self.problems


class SpanCopier:
    def __init__(self, vocabulary: Vocabulary, is_enabled: bool) -> None:
        """Unless `is_enabled`, it changes no text and only reports what is lost."""
        self._vocabulary, self._is_enabled = vocabulary, is_enabled
        self._is_unreadable = cache(self._check_unreadable)
        self._get_unwritable_letters = cache(self._find_unwritable_letters)

    def mask(self, line: str, source: str, style: tuple[str, int]) -> MaskedLine:
        if not self._has_unknown_token:
            return MaskedLine(line, line)
        line = normalise(line)
        unreadable = set(filter(self._is_unreadable, set(line)))
        if not unreadable or not self._is_enabled:
            return MaskedLine(line, line, unreadable=sorted(unreadable) or self._find_unreadable_words(line))
        ascii_forms = _find_ascii_forms(unreadable)
        # A word with one of the source language's letters needs translating, so it is not copied.
        native = {character for character in unreadable if is_native_letter(character, source)}
        spans = _find_spans(line, unreadable - native - ascii_forms.keys(), native)
        prefix, first_number = style
        taken = set(map(int, regex.findall(rf"(?i){prefix}({NUMBER})", line)))
        numbers = (number for number in count(first_number) if number not in taken)
        numbered = dict(zip(numbers, spans, strict=False))
        parts, position = list[str](), 0
        for number, span in numbered.items():
            left, right = (" " * is_attached for is_attached in _get_attachment(line, span))
            is_at_edge = span.start == 0 or span.end == len(line)
            is_bypassed = is_at_edge and DECORATION.fullmatch(line, span.start, span.end)
            parts += [line[position : span.start], "" if is_bypassed else f"{left}{prefix}{number}{right}"]
            position = span.end
        parts.append(line[position:])
        if spans and not LETTER.search("".join(parts[::2])):
            return MaskedLine(line, "", prefix, numbered)
        model_input = "".join(parts).translate(str.maketrans(ascii_forms))
        unread = sorted(native) or self._find_unreadable_words(model_input)
        return MaskedLine(line, model_input, prefix, numbered, unread)

    def restore(self, masked: MaskedLine, translation: str, target: str) -> RestoredLine:
        """`translation` was decoded with `UNKNOWN_MARK`."""
        if masked.spans and not masked.model_input:
            return RestoredLine(masked.line, [], [])
        problems = list[str]()
        if UNKNOWN_MARK in translation:
            translation = normalise(
                MARKED_WORD.sub(
                    lambda word: self._fill_unknown_tokens(word[0], masked, target, problems), translation
                )
            )
        if unreadable := [text for text in masked.unreadable if text not in translation]:
            problems.append(f"the model cannot read {_quote_texts(unreadable)}")
        translation, dropped_spans = (
            _restore_spans(masked, translation) if masked.spans else (translation, [])
        )
        return RestoredLine(translation, dropped_spans, list(dict.fromkeys(problems)))

    def _fill_unknown_tokens(self, word: str, masked: MaskedLine, target: str, problems: list[str]) -> str:
        """Fills a generated word's unknown tokens from the source, or else from the target's alphabet."""
        spelt = word.replace(UNKNOWN_MARK, "")
        if self._is_enabled and spelt:
            unknown = f"(?:{'|'.join(map(regex.escape, masked.unreadable or [UNKNOWN_MARK]))})+"
            pattern = unknown.join(map(regex.escape, word.split(UNKNOWN_MARK)))
            if source_word := regex.search(pattern, masked.line):
                return source_word[0]
            if spelt.isalpha() and (guess := self._guess_word(word, target)):
                problems.append(f"the vocabulary cannot spell {guess!r}, so one of its letters is a guess")
                return guess
        where = f" in {word.replace(UNKNOWN_MARK, '<unk>')!r}" if spelt else ""
        problems.append(f"its translation lacks a character that the vocabulary cannot spell{where}")
        return spelt

    def _guess_word(self, word: str, target: str) -> str | None:
        """With the missing letter that makes the word shortest in tokens, in lower case, if only one does."""
        guesses = [word.replace(UNKNOWN_MARK, letter) for letter in self._get_unwritable_letters(target)]
        lengths = list(map(len, self._vocabulary.encode(map(str.lower, guesses), is_target=True)))
        shortest = [guess for guess, length in zip(guesses, lengths, strict=True) if length == min(lengths)]
        return shortest[0] if len(shortest) == 1 else None

    @cached_property
    def _has_unknown_token(self) -> bool:
        """Our own vocabularies fall back to bytes, and suppress theirs."""
        return self._vocabulary.unknown not in self._vocabulary.never_generated

    @cached_property
    def _source_unknown_id(self) -> int:
        vocabulary = self._vocabulary
        if not vocabulary.symbols.source_size:
            return vocabulary.unknown
        return vocabulary.pieces(is_target=False).index(vocabulary.pieces(is_target=True)[vocabulary.unknown])

    def _check_unreadable(self, character: str) -> bool:
        texts = [character, unicodedata.normalize("NFKC", character)]
        ids, nfkc_ids = self._vocabulary.encode_normalised(texts, is_target=False)
        return self._source_unknown_id in ids or (ids == nfkc_ids and bool(NFKC_SENSITIVE.match(character)))

    def _find_unreadable_words(self, line: str) -> list[str]:
        """Of a line whose characters are all readable. Marian and M2M-100 have tokens without an id."""
        encode, unknown_id = self._vocabulary.encode, self._source_unknown_id
        words = line[:MAX_CHECKED_CHARACTERS].split()
        if unknown_id not in encode([" ".join(words)])[0]:
            return []
        return [word for word, ids in zip(words, encode(words), strict=True) if unknown_id in ids]

    def _find_unwritable_letters(self, language: str) -> list[str]:
        letters = sorted(get_alphabet(language))
        encoded = self._vocabulary.encode_normalised(letters, is_target=True)
        return [
            letter for letter, ids in zip(letters, encoded, strict=True) if self._vocabulary.unknown in ids
        ]


def _find_ascii_forms(characters: set[str]) -> dict[str, str]:
    """The first matching entry of `ASCII_FORMS` applies."""
    return {c: form for pattern, form in reversed(ASCII_FORMS) for c in characters if pattern.match(c)}


def _find_spans(line: str, copied: set[str], translated: set[str]) -> list[Span]:
    """The units with a `copied` character and no `translated` one. Neighbours form one span."""
    spans = list[Span]()
    for unit in UNIT.finditer(line):
        if not copied.isdisjoint(unit[0]) and translated.isdisjoint(unit[0]):
            is_adjacent = spans and not line[spans[-1].end : unit.start()].strip()
            spans.append(Span(spans.pop().start if is_adjacent else unit.start(), unit.end()))
    return spans


def _get_attachment(line: str, span: Span) -> tuple[bool, bool]:
    """Whether a word touches `span` on its left and on its right. Its placeholder gets a space there."""
    before, after = line[max(0, span.start - 1) : span.start], line[span.end : span.end + 1]
    return bool(regex.match(r"\w", before)), bool(regex.match(r"\w", after))


def _restore_spans(masked: MaskedLine, translation: str) -> tuple[str, list[str]]:
    """Also returns the spans that the model dropped. One at either end of the line is put back there."""
    line, missing = masked.line, dict(masked.spans)

    def restore_span(placeholder: regex.Match[str]) -> str:
        if not (span := masked.spans.get(number := int(placeholder["number"]))):
            return placeholder[0]
        missing.pop(number, None)
        left, right = _get_attachment(line, span)
        return (
            placeholder["left"] * (not left)
            + line[span.start : span.end]
            + placeholder["right"] * (not right)
        )

    pattern = rf"(?i)(?P<left> ?){masked.prefix}(?P<number>{NUMBER})(?P<right> ?)"
    text, dropped = regex.sub(pattern, restore_span, translation), list[str]()
    for span in missing.values():
        content = line[span.start : span.end]
        if span.start == 0:
            text = content + " " * line.startswith(" ", span.end) + text
        elif span.end == len(line):
            text += " " * line.endswith(" ", 0, span.start) + content
        else:
            dropped.append(content)
    return text.strip(), dropped


def _quote_texts(texts: Iterable[str], max_count: int = 8) -> str:
    quoted = list(map(repr, texts))
    return ", ".join(quoted[:max_count]) + f" and {len(quoted) - max_count} more" * (len(quoted) > max_count)
