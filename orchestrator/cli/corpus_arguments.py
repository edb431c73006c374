"""From the files, `--langs` and `--columns` of a command line to corpora."""

import re
from collections.abc import Sequence
from pathlib import Path

from orchestrator.config.data import Corpus
from orchestrator.config.languages import is_same, typed_language
from orchestrator.config.loading import anchor
from orchestrator.data.corpora import Text, locate
from orchestrator.data.formats.labels import find_side_language
from orchestrator.data.formats.reading import check_supported, is_plain_text, is_tab_separated, read_file
from orchestrator.data.formats.rows import OneLanguageError, ReadRequest
from orchestrator.data.patterns import LANG, expand
from orchestrator.errors import UserError


def languages_of(typed: str) -> list[str]:
    languages = [typed_language(each) for each in re.split(r"[,\s]+", typed.strip())]
    if len(languages) > 2 or (languages[1:] and is_same(*languages)):
        raise UserError("--langs takes one language or two different ones, as in en,de")
    return languages


def parse_columns(typed: str | None) -> tuple[str | int, ...]:
    names = map(str.strip, typed.split(",")) if typed else ()
    return tuple(int(name) if name.isdigit() else name for name in names)


def reference_of(typed: str) -> str:
    return anchor("data.train", "/dev/stdin" if typed == "-" else typed, Path.cwd())


def texts_of(files: Sequence[str], languages: list[str], columns: str | None) -> list[Text]:
    """Files named for one language each are sides. So are exactly two files of one language, in order."""
    chosen = parse_columns(columns)
    if not files or (chosen and len(chosen) != len(languages)):
        raise UserError("name the files, and with --columns, one column for each language")
    references = list(map(reference_of, files))
    corpora: list[str | dict[str, str]] = list(references)
    if len(languages) == 2 and all(map(_could_be_a_side, references)):
        request = ReadRequest(tuple(languages), tuple(languages), chosen)
        named = [find_side_language(Path(each).name, languages) for each in references]
        sides = [
            [each for each, own in zip(references, named, strict=True) if own == language]
            for language in languages
        ]
        is_named = len(sides[0]) == len(sides[1]) == len(references) / 2
        if is_named and (not chosen or not _has_both_languages(references[0], request)):
            corpora = [dict(zip(languages, pair, strict=True)) for pair in zip(*sides, strict=True)]
        elif len(references) == 2 and _are_sides(references, request):
            corpora = [dict(zip(languages, _in_order(references, named, languages), strict=True))]
    by_language = dict(zip(languages, chosen, strict=False))
    return [locate(Corpus(corpus=corpus, columns=by_language), languages) for corpus in corpora]


def _could_be_a_side(reference: str) -> bool:
    return Path(reference).is_absolute() and LANG not in reference


def _are_sides(references: list[str], request: ReadRequest) -> bool:
    """Beside a table of pairs, only plain text makes two sides: any other file would be a second corpus."""
    has_both = [_has_both_languages(reference, request) for reference in references]
    is_text = (
        is_plain_text(expand(reference)[0])
        for reference, both in zip(references, has_both, strict=True)
        if not both
    )
    return not any(has_both) or any(is_text)


def _has_both_languages(reference: str, request: ReadRequest) -> bool:
    path = expand(reference)[0]
    check_supported(path)
    if is_plain_text(path) and not is_tab_separated(path, 0.51):
        return False
    try:
        next(read_file(path, request), None)
    except OneLanguageError:
        return False
    return True


def _in_order(references: list[str], named: list[str | None], languages: list[str]) -> list[str]:
    """One name is enough to turn two files round."""
    is_turned = named[0] != named[1] and (named[0] == languages[1] or named[1] == languages[0])
    return references[::-1] if is_turned else references
