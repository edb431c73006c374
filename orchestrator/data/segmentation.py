"""Words and sentences in any script. ICU's dictionaries find the words where no space does."""

import unicodedata
from collections.abc import Sequence
from itertools import pairwise

import regex
from icu4py.breakers import WordBreaker

from orchestrator.config.languages import parse
from orchestrator.data.sentence_boundaries import find_boundaries

HAN = regex.compile(r"\p{Han}")
KANA = regex.compile(r"[\p{Hiragana}\p{Katakana}]")
# `SA` is Unicode's class for Thai, Lao, Khmer, Burmese and their kin.
UNSPACED = regex.compile(
    r"[\p{Han}\p{Hiragana}\p{Katakana}\p{lb=SA}\p{Tibetan}\p{Yi}\p{Javanese}\p{Balinese}]"
)
LETTERS = regex.compile(r"\p{L}[\p{L}\p{M}\p{Join_Control}]*")  # vowel signs are marks, not letters
WITHOUT_SPACE_BETWEEN_SENTENCES = ("Hans", "Hant", "Hani", "Jpan")


def is_mostly(letters: regex.Pattern[str], lines: Sequence[str], share: float = 0.5) -> bool:
    text = "".join(LETTERS.findall(" ".join(lines)))
    return len(letters.findall(text)) > share * len(text)


def segments(line: str) -> list[str]:
    """Words, numbers and punctuation marks."""
    return [each for each in WordBreaker(line, "und") if not each.isspace()]


def words(line: str) -> list[str]:
    """Runs of letters, without numbers and punctuation."""
    runs = LETTERS.findall(unicodedata.normalize("NFC", line))
    return [word for run in runs for word in (segments(run) if UNSPACED.search(run) else [run])]


def spaced_words(line: str) -> list[list[str]]:
    """For each stretch between spaces, its words with their punctuation."""
    return [_unspaced_words(stretch) if UNSPACED.search(stretch) else [stretch] for stretch in line.split()]


def _unspaced_words(stretch: str) -> list[str]:
    found: list[str] = []
    for segment in segments(stretch):
        if found and not (_has_word(segment) and _has_word(found[-1])):
            found[-1] += segment
        else:
            found.append(segment)
    return found


def _has_word(text: str) -> bool:
    return any(map(str.isalnum, text))


def sentences(line: str, language: str) -> list[str]:
    """At least one. A piece without a word, such as an emoji or a list's number, stays with a sentence."""
    found = [""]
    for start, end in pairwise([0, *find_boundaries(line, parse(language).code), len(line)]):
        piece = line[start:end]
        if LETTERS.search(piece) and LETTERS.search(found[-1]):
            found.append(piece)
        else:
            found[-1] += piece
    return found if found[1:] else [line]


def join_sentences(parts: Sequence[str], language: str) -> str:
    """Chinese and Japanese have no space after their own full stops."""
    if parse(language).script not in WITHOUT_SPACE_BETWEEN_SENTENCES:
        return " ".join(filter(None, parts))
    return "".join(f"{part} " if part.isascii() else part for part in parts if part).rstrip()
