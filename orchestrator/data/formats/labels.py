"""Which language or direction a header, a key, a cell or a file's name stands for."""

import re
import unicodedata
from collections.abc import Sequence
from functools import cache, lru_cache

from babel import Locale, localedata
from babel.core import get_global

from orchestrator.config.languages import CODE, closest, distance, parse
from orchestrator.data.formats.rows import ANY_LANGUAGE, ReadRequest
from orchestrator.errors import UserError

SOURCE_WORDS = {"source", "src", "original", "input", "sources", "srcs"}
REFERENCE_WORDS = {"reference", "ref", "references", "refs"}
PLURAL_TARGET_WORDS = {"references", "refs", "targets", "tgts", "trgs", "translations"}
OUTPUT_WORDS = {"translation", "translated", "output"}  # a reference or a system's output
TARGET_WORDS = {"target", "tgt", "trg"} | OUTPUT_WORDS | REFERENCE_WORDS | PLURAL_TARGET_WORDS
HYPOTHESIS_WORDS = {"hypothesis", "hyp", "prediction", "pred", "hypotheses", "predictions"}
TEXT_WORDS = {"text", "sentence", "segment", "string", "content", "texts", "sentences", "segments"}
LANGUAGE_WORDS = {"lang", "language", "locale"}
STOP_WORDS = TEXT_WORDS | LANGUAGE_WORDS
ROLE_WORDS = SOURCE_WORDS | TARGET_WORDS | STOP_WORDS
OTHER_WORDS = {"id", "idx", "index", "key", "score", "url", "domain", "split", "unnamed"}
SUBTAG_KINDS = ("scripts", "territories")
LABEL = re.compile(r"[\w ():-]{1,40}")
# A code with its script or region, or else any word.
WORD_IN_NAME = re.compile(r"[a-z]{2,3}(?:[-_](?:[A-Z][a-z]{3}|[A-Z]{2}))+(?![A-Za-z])|[^\W\d_]+")
DIRECTION_SEPARATORS = (r"\s*(?:-+>|→|=>|>|[_ -]to[_ -]|[:/,|])\s*", r"\s*[-\u2013]\s*", r"[_2 ]")


def split_words(label: str) -> list[str]:
    return re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", label).casefold())


@cache
def _get_codes_by_english_name(kind: str) -> dict[str, str]:
    """`kind` is `languages`, `scripts` or `territories`."""
    return {" ".join(split_words(name)): code for code, name in getattr(Locale("en"), kind).items()}


@cache
def _get_native_name(code: str) -> str | None:
    return " ".join(split_words(Locale(code).language_name or "")) if localedata.exists(code) else None


@lru_cache(maxsize=4096)
def _find_code(label: str, language: str | None = None) -> str | None:
    """Of `DE`, `de-AT`, `text_de`, `German (Austria)` and, if `language` is German, `Deutsch`."""
    main, _, aside = unicodedata.normalize("NFKC", label).partition("(")
    all_words = split_words(main)
    words = [word for word in all_words if word not in ROLE_WORDS]
    name = " ".join(words)
    if language and name and name == _get_native_name(parse(language).code):
        code = parse(language).code
    elif language and all_words and split_words(language) in (words, all_words):
        code = language
    elif name in _get_codes_by_english_name("languages"):
        code = _get_codes_by_english_name("languages")[name]
    elif len(words) == 1 or (re.fullmatch(r"[a-z]{2,3}( \w{2,4})+", name) and _has_subtags(main, words)):
        code = "_".join(words)
    else:
        return None
    detail = " ".join(split_words(aside))
    subtag = next(filter(None, (_get_codes_by_english_name(kind).get(detail) for kind in SUBTAG_KINDS)), None)
    return f"{code}_{subtag}" if subtag else code


def _has_subtags(label: str, words: list[str]) -> bool:
    """`de-AT` and `Deu Latn` do, but `De la` does not."""
    return " " not in label.strip() or words[1].title() in Locale("en").scripts


def _get_distance(label: str, language: str) -> int | None:
    code = _find_code(label, language) if len(label) <= 40 and language != ANY_LANGUAGE else None
    return distance(language, code) if code else None


def names_language(label: str, language: str) -> bool:
    return _get_distance(label, language) is not None


def is_language_label(cell: str) -> bool:
    """The code or English name of a well-known language. Nearly any three letters are some code."""
    code = _find_code(cell) if LABEL.fullmatch(cell) else None
    is_word = len(cell.strip()) <= 3 and cell.istitle()  # `No`, `Man`
    return bool(code) and not is_word and parse(str(code)).code in Locale("en").languages


@lru_cache(maxsize=4096)
def has_valid_subtags(label: str, languages: tuple[str, ...]) -> bool:
    """In a key, only a script or a region may follow a code: `pt_br` is a language, but `is_bad` is not."""
    code, *subtags = (_find_code(label.partition("(")[0]) or "").split("_")
    requested = {word for language in languages for word in split_words(language)}

    def is_valid(subtag: str) -> bool:
        spoken = get_global("territory_languages").get(subtag.upper(), ())
        return (
            subtag in requested
            or subtag.title() in Locale("en").scripts
            or any(parse(language).code == parse(code).code for language in spoken)
            or bool(re.search(rf"[a-z][-_]{subtag.upper()}\b|[-_]419\b", label) and len(subtag) <= 3)
        )

    return all(map(is_valid, subtags))


def is_label(cell: str) -> bool:
    """Whether it reads as a column's name: a language, a word such as `source`, or `sentence_1`."""
    if not LABEL.fullmatch(cell):
        return False
    is_identifier = bool(re.fullmatch(r"[A-Za-z]+(\d|(_[A-Za-z\d]+)+)", cell.strip()))
    words = {word for word in split_words(cell) if not word.isdigit()}
    is_known = bool(words) and words <= ROLE_WORDS | HYPOTHESIS_WORDS | OTHER_WORDS
    return is_identifier or is_known or is_language_label(cell)


def find_closest_labels(labels: Sequence[str], language: str) -> list[int]:
    """The indexes of the closest ones, so that `pt_BR` and `pt_PT` can stand side by side."""
    distances = {index: _get_distance(label, language) for index, label in enumerate(labels)}
    shortest = min((value for value in distances.values() if value is not None), default=-1)
    return [index for index, value in distances.items() if value == shortest]


def find_label(labels: Sequence[str], language: str, location: str) -> int | None:
    indexes = find_closest_labels(labels, language)
    if len(indexes) > 1:
        raise create_ambiguity_error([labels[index] for index in indexes], language, location)
    return indexes[0] if indexes else None


def create_ambiguity_error(labels: Sequence[str], language: str, location: str) -> UserError:
    return UserError(
        f"{location}: {labels[0]!r} and {labels[1]!r} could both be {describe_languages([language])}; "
        "name the one you mean with --columns"
    )


def describe_languages(languages: Sequence[str]) -> str:
    return " and ".join("the source" if language == ANY_LANGUAGE else language for language in languages)


def describe_missing_labels(labels: Sequence[str], request: ReadRequest, location: str) -> str:
    shown = ", ".join(repr(label[:30]) for label in labels[:12]) or "nothing"
    names = " and ".join(map(str, request.columns)) or describe_languages(request.languages)
    option = "--src-lang or --columns" if ANY_LANGUAGE in request.languages else "--columns"
    return f"{location} has {shown}, but not {names}; check the languages, or give {option}"


@lru_cache(maxsize=4096)
def parse_language(cell: str, languages: tuple[str, ...] = ()) -> str | None:
    """The code in a cell such as `de_DE`, `DE` or `German`. `languages` are also known by native names."""
    cell = cell.strip().rstrip(".")
    if len(cell) > 40:
        return None
    codes = (_find_code(cell, language) for language in languages if names_language(cell, language))
    code = cell if re.fullmatch(CODE, cell) else next(codes, None) or _find_code(cell)
    return code if code and re.fullmatch(CODE, code) else None


@lru_cache(maxsize=4096)
def parse_direction(cell: str, languages: tuple[str, ...] = ()) -> tuple[str, str] | None:
    """Of `en-de`, `en-pt-BR`, `eng_Latn-deu_Latn`, `en2de`, `ende` or `English to German`."""
    cell = cell.strip()
    splits = [
        (cell[: match.start()], cell[match.end() :])
        for separator in DIRECTION_SEPARATORS
        for match in re.finditer(separator, cell[:80])
    ]
    candidates = []
    for halves in splits or [(cell[:2], cell[2:])] * (len(cell) == 4):
        source, target = (parse_language(half, languages) for half in halves)
        if source and target and (splits or all(map(is_language_label, halves))):
            # `pt-BR-en` could also be split before `BR`, which is a code too.
            is_region = bool(re.match(r"[A-Z]{2}(?![A-Za-z])", halves[1])) and not halves[0].isupper()
            is_valid = all(has_valid_subtags(half, languages) for half in halves)
            candidates.append((is_region, not is_valid, source, target))
    return min(candidates, key=lambda candidate: candidate[:2])[2:] if candidates else None


def is_direction(cell: str, languages: tuple[str, ...] = ()) -> bool:
    """Whether it has two well-known or requested languages. `pt-BR` and `pt_br` have one."""
    codes = parse_direction(cell, languages)
    has_region = re.fullmatch(r"[a-z]{2,3}(-[A-Z]{2}|_[A-Za-z]{2})", cell.strip())
    if not codes or has_region or split_words(cell) in map(split_words, languages):
        return False
    return all(is_language_label(code) or closest(code, languages) for code in codes)


def find_direction_in_name(name: str, languages: tuple[str, ...]) -> tuple[str, str] | None:
    """Of `news.en-de.tsv`, whichever languages are requested."""
    pattern = rf"(?<![A-Za-z])(?=({CODE}-{CODE})(?![A-Za-z]))"
    candidates = (match[1] for match in re.finditer(pattern, name) if is_direction(match[1], languages))
    return next((parse_direction(candidate, languages) for candidate in candidates), None)


def languages_in_name(name: str, languages: Sequence[str]) -> list[list[str]]:
    """For each part between dots that names any of `languages`, those in order. `a.de-en.en` has two."""
    languages = [language for language in languages if language != ANY_LANGUAGE]

    def match_word(word: str) -> list[str]:
        codes = {code for language in languages if (code := _find_code(word, language))}
        matches = {language for code in codes for language in closest(code, languages)}
        return list(matches) if len(matches) == 1 else []

    def match_part(part: str) -> list[str]:
        by_word = [language for word in WORD_IN_NAME.findall(part) for language in match_word(word)]
        return by_word if len(set(by_word)) > 1 else match_word(part) or by_word  # `en-de`, or `zh_tw`

    return list(filter(None, map(match_part, name.split("."))))


def find_side_language(name: str, languages: Sequence[str]) -> str | None:
    """By the last part of a file's name that has just one of `languages`: `news.de-en.en.gz` is English."""
    single = [part[0] for part in languages_in_name(name, languages) if len(set(part)) == 1]
    return single[-1] if single else None
