"""Selecting and orienting rows by their own language or direction."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache, cached_property
from typing import NamedTuple

from orchestrator.config.languages import closest, distance, is_same, parse
from orchestrator.data.formats.labels import describe_languages
from orchestrator.data.formats.rows import (
    ANY_LANGUAGE,
    Entry,
    OneLanguageError,
    ReadRequest,
    Row,
    SkipReason,
    annotate_row,
    create_skipped_row,
)
from orchestrator.errors import UserError

Codes = tuple[str | None, ...]
ReadEntries = Callable[[], Iterable[Row | Entry]]


class Match(NamedTuple):
    codes: Codes  # the row's code for each language of the request's direction, where it has one
    is_reversed: bool


def select_rows(read_entries: ReadEntries, request: ReadRequest, name: str) -> Iterator[Row]:
    """Plain rows pass through. `read_entries` is called again if a row's codes do not match exactly."""
    match_row = cache(DirectionMatcher(read_entries, request, name).match_row)
    reasons: dict[SkipReason, dict[Codes, None]] = {reason: {} for reason in SkipReason}
    has_rows, side_indexes = False, request.side_indexes
    for entry in read_entries():
        if type(entry) is not Entry:
            has_rows = True
            yield entry  # type: ignore[misc]
            continue
        result = _orient_entry(entry, match_row(entry.codes, len(entry.sides)), side_indexes)
        if not isinstance(result, SkipReason):
            has_rows = True
            yield result
            continue
        reasons[result][entry.codes] = None
        if request.keep_skipped_rows:
            yield create_skipped_row(len(request.languages), result)
    requested = describe_languages(request.languages)
    if not has_rows and reasons[SkipReason.NO_REFERENCE]:
        raise OneLanguageError(
            f"{name} has sources but no {request.direction[1]} text; give --columns if it has any"
        )
    if not has_rows and (others := reasons[SkipReason.OTHER_DIRECTION]):
        raise UserError(f"{name} has rows in {_describe_codes(others)}, but none in {requested}")


def _orient_entry(entry: Entry, match: Match | None, side_indexes: list[int]) -> Row | SkipReason:
    if not entry.sides:
        return SkipReason.OTHER_DIRECTION if any(entry.codes) else SkipReason.EMPTY
    if not match:
        return SkipReason.OTHER_DIRECTION
    sides = entry.sides[::-1] if match.is_reversed else entry.sides
    if match.is_reversed and not all(sides[index] for index in (0, *side_indexes)):
        return SkipReason.OTHER_DIRECTION
    if len(sides) == 2:
        if not sides[1] and any(entry.codes) and 1 in side_indexes:
            return SkipReason.NO_REFERENCE
        sides = [sides[index] for index in side_indexes]
    if not entry.origin and not entry.row_id and len(sides[0]) == len(sides[-1]) == 1:
        return tuple([side[0] for side in sides])
    versions = [[text for text in side if text.strip()] or side[:1] or [""] for side in sides]
    return annotate_row([texts[0] for texts in versions], entry.origin, versions[-1][1:], entry.row_id)


def _describe_codes(directions: Iterable[Codes]) -> str:
    names = ["-".join(filter(None, codes)) for codes in directions]
    return ", ".join(names[:8]) + (" and others" if names[8:] else "")


class DirectionMatcher:
    def __init__(self, read_entries: ReadEntries, request: ReadRequest, name: str) -> None:
        self.read_entries, self.request, self.name = read_entries, request, name

    def match_row(self, codes: Codes, side_count: int) -> Match | None:
        """None if the row is in other languages, or other rows are closer: `zh_CN` is, for `zh`."""
        match = self._find_match(codes, side_count)
        if not match or not any(codes):
            return match
        pairs = list(zip(self.request.direction, match.codes, strict=True))
        if side_count == 1 or len(self.request.written_order) == 1:
            pairs = [pairs[self.request.side_indexes[0]]]
        if all(code and is_same(language, code) for language, code in pairs):
            return match
        if not self._count_confirmed(match) and any(map(self._count_confirmed, self._all_matches)):
            return None
        return (
            match if all(not code or self._is_closest(code, language) for language, code in pairs) else None
        )

    def _find_match(self, codes: Codes, side_count: int) -> Match | None:
        if len(codes) == 2:
            candidates = [Match(codes, False), Match(codes[::-1], True)]
        else:
            candidates = [Match((*codes, None), False), Match((None, *codes), False)]
            candidates = [candidates[self.request.side_indexes[0]]] if side_count == 1 else candidates
        ranked = []
        for match in candidates:
            distances = [distance(language, code) for language, code in self._pair_codes(match)]
            if None not in distances and (distances or not match.is_reversed):
                ranked.append(((-len(distances), sum(filter(None, distances))), match))
        return min(ranked, key=lambda item: item[0])[1] if ranked else None

    def _pair_codes(self, match: Match) -> list[tuple[str, str]]:
        """(requested language, row's code), where both are known."""
        pairs = zip(self.request.direction, match.codes, strict=True)
        return [(language, code) for language, code in pairs if code and language != ANY_LANGUAGE]

    def _count_confirmed(self, match: Match) -> int:
        return len(self._pair_codes(match))

    @cached_property
    def _all_matches(self) -> list[Match]:
        entries = (entry for entry in self.read_entries() if type(entry) is Entry and entry.sides)
        keys = dict.fromkeys((entry.codes, len(entry.sides)) for entry in entries)
        matches = [match for key in keys if (match := self._find_match(*key))]
        return list(filter(self._count_confirmed, matches)) or matches

    def _is_closest(self, code: str, language: str) -> bool:
        index = self.request.direction.index(language)
        offered = list(filter(None, (match.codes[index] for match in self._all_matches)))
        best = offered if language == ANY_LANGUAGE else closest(language, offered)
        if len(distinct := list({parse(spelling): spelling for spelling in best}.values())) > 1:
            option = " with --src-lang" if language == ANY_LANGUAGE else ""
            raise UserError(
                f"{self.name} has both {distinct[0]} and {distinct[1]} for {describe_languages([language])}; "
                f"name the one you mean{option}"
            )
        return code in best
