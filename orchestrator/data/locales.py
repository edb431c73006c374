"""What CLDR's display names tell about a language when there is no corpus: its alphabet, and sample text."""

from collections import Counter
from functools import cache

import regex
from babel import Locale, localedata

from orchestrator.config.languages import parse

LETTER = regex.compile(r"[\p{L}\p{M}]")
LATIN_LETTER = regex.compile(r"\p{Latin}")
MIN_LETTER_FREQUENCY = 0.0005  # in CLDR's display names; rarer letters belong to names such as Curaçao


def _load_locale(language: str) -> Locale | None:
    code, script, _ = parse(language)
    identifier = next(filter(localedata.exists, (f"{code}_{script}", code)), None)
    return Locale.parse(identifier) if identifier else None


def get_territory_names(language: str) -> dict[str, str]:
    """By territory code, so the names in two languages are parallel text. Empty if CLDR lacks `language`."""
    return dict(locale.territories) if (locale := _load_locale(language)) else {}


@cache
def get_alphabet(language: str) -> frozenset[str]:
    """In both cases. Empty if CLDR lacks `language`."""
    if not (locale := _load_locale(language)):
        return frozenset()
    tables = (locale.languages, locale.territories, locale.currencies, locale.scripts)
    counts = Counter(LETTER.findall("".join(name for table in tables for name in table.values()).lower()))
    min_count = MIN_LETTER_FREQUENCY * counts.total()
    letters = "".join(letter for letter, count in counts.items() if count >= min_count)
    return frozenset(letters + letters.upper())


def is_native_letter(character: str, language: str) -> bool:
    """Display names cover too little of a large script, so outside Latin every non-Latin letter counts."""
    if parse(language).script in ("Latn", None):
        return character in get_alphabet(language)
    return bool(LETTER.match(character)) and not LATIN_LETTER.match(character)
