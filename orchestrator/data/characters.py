"""The few changes that are made to text on its way into and out of a model."""

import unicodedata
from collections import Counter
from collections.abc import Iterable

import regex

from orchestrator.config.languages import parse

VISIBLE = regex.compile(r"[^\s\p{Cc}\p{Default_Ignorable_Code_Point}]")
NOT_TEXT = regex.compile(r"[\p{Cc}\p{Noncharacter_Code_Point}\ufffd]")  # what stray byte pieces spell
CEDILLAS, COMMAS_BELOW = "şţŞŢ", "șțȘȚ"


def normalise(text: str) -> str:
    """Only white space and composition. NFKC would rewrite punctuation that the references keep."""
    text = unicodedata.normalize("NFC", text)
    if not "!" <= text[:1] <= "~" and not VISIBLE.search(text):  # the first test saves time
        return ""
    return text.strip() if text.isprintable() and "  " not in text else " ".join(text.split())


def valid_text(generated: str) -> str:
    """One line, with nothing that a reader of text would refuse."""
    return normalise(NOT_TEXT.sub("", normalise(generated)))


def is_romanian(language: str) -> bool:
    return parse(language).code == "ro"


def spellings_in(romanian: Iterable[str]) -> Counter[str]:
    """Romanian is typed with cedillas or with commas below. Only its t tells: Turkish has the s too."""
    text = unicodedata.normalize("NFC", "".join(romanian))
    return +Counter({letters: text.count(letters[1]) for letters in (COMMAS_BELOW, CEDILLAS)})


def usual_spelling(romanian: Iterable[str]) -> str | None:
    return next((letters for letters, _ in spellings_in(romanian).most_common()), None)


def in_spelling(romanian: str, letters: str) -> str:
    text = normalise(romanian)
    for old, new in zip(CEDILLAS if letters == COMMAS_BELOW else COMMAS_BELOW, letters, strict=True):
        text = text.replace(old, new)
    return text
