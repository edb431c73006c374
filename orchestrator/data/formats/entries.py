"""From the values of one row or record to its texts, its languages and its id."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from orchestrator.data.formats import labels
from orchestrator.data.formats.roles import Role
from orchestrator.data.formats.rows import Entry, ReadRequest


@dataclass(frozen=True)
class Layout:
    names: Sequence[str]
    sides: list[list[int]]  # the source's columns and the target's; or those of a row's only text
    language_columns: dict[Role, int]
    id_columns: list[int]
    request: ReadRequest

    @cached_property
    def plain_columns(self) -> list[int] | None:
        """One column for each requested language, if nothing else in a row matters."""
        if self.language_columns or self.id_columns:
            return None
        sides = [self.sides[index] for index in self.request.side_indexes]
        return [side[0] for side in sides] if all(len(side) == 1 for side in sides) else None

    def read_entries(self, values: Sequence[Any]) -> Iterator[Entry]:
        """One entry, or one for each segment if the source is a list. Raises ValueError for invalid text."""
        if list in map(type, values) and (segments := self._split_segments(values)):
            for segment in segments:
                yield from self.read_entries(segment)
            return
        sides: list[list[str]] = []
        for side in self.sides:
            sides.append([])
            for index in side:
                sides[-1] += self._get_texts(index, values[index])
        cells = tuple([str(values[index] or "") for index in self.language_columns.values()])
        yield Entry(sides, self._get_codes(cells), self._get_row_id(values) if self.id_columns else None)

    def _get_row_id(self, values: Sequence[Any]) -> str:
        return ", ".join(
            f"{self.names[index].strip().casefold()} {values[index]}" for index in self.id_columns
        )

    @cached_property
    def _get_codes(self) -> Callable[[tuple[str, ...]], tuple[str | None, ...]]:
        return lru_cache(maxsize=4096)(self._parse_codes)

    def _split_segments(self, values: Sequence[Any]) -> list[list[Any]]:
        """A list is a list of segments, except in the target of a single source, where it has references."""
        columns = [index for side in self.sides for index in side]
        deciding = [*(self.sides[0] or columns), *self.language_columns.values()]
        lengths = [len(values[index]) for index in deciding if isinstance(values[index], list)]
        if not any(lengths):
            return []
        has_languages = any(isinstance(values[index], list) for index in self.language_columns.values())
        for index in columns:
            value = values[index]
            if len(value) != max(lengths) if isinstance(value, list) else value and not has_languages:
                names = " and ".join(self.names[index] for index in columns)
                raise ValueError(f"{names} must have the same number of segments")
        return [
            [
                value[position] if isinstance(value, list) and len(value) == max(lengths) else value
                for value in values
            ]
            for position in range(max(lengths))
        ]

    def _get_texts(self, index: int, value: Any) -> list[str]:
        if isinstance(value, list):
            return [text for item in value for text in self._get_texts(index, item)]
        if value is None:
            return []
        if type(value) in (int, float):
            return [str(value)]
        try:
            str.encode(value)
        except (TypeError, UnicodeEncodeError):
            raise ValueError(f"{self.names[index]} must be valid text") from None
        return [value]

    def _parse_codes(self, values: tuple[str, ...]) -> tuple[str | None, ...]:
        cells = dict(zip(self.language_columns, values, strict=True))
        languages = self.request.direction
        source, target, language = (
            labels.parse_language(cells[role], languages) if role in cells else None
            for role in (Role.SOURCE_LANGUAGE, Role.TARGET_LANGUAGE, Role.LANGUAGE)
        )
        if not (source and target) and Role.DIRECTION in cells:
            source, target = labels.parse_direction(cells[Role.DIRECTION], languages) or (source, target)
        if source or target or (not language and len(self.sides) == 2):
            return source, target
        script = "".join(labels.split_words(cells.get(Role.SCRIPT, ""))).title()
        return (f"{language}_{script}" if language and len(script) == 4 else language,)
