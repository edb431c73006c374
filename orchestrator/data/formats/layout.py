"""Which named columns or keys hold the requested languages. Tables and records share these rules."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import groupby

from orchestrator.config.languages import CODE
from orchestrator.data.detection import is_absent
from orchestrator.data.formats import labels
from orchestrator.data.formats.entries import Layout
from orchestrator.data.formats.roles import (
    TARGET_ROLES,
    Role,
    find_texts_under,
    get_metadata_role,
    get_text_roles,
)
from orchestrator.data.formats.rows import ANY_LANGUAGE, OneLanguageError, OneTextPerRowError, ReadRequest
from orchestrator.errors import UserError

Sides = list[list[int]]  # the indexes of the source's columns, and of the target's


class LayoutFinder:
    def __init__(
        self, names: Sequence[str], get_cells: Callable[[int], list[str]], request: ReadRequest, location: str
    ) -> None:
        """`names` has dots in nested keys. `get_cells` returns a sample of the column with that index."""
        self.names, self.get_cells, self.request, self.location = names, get_cells, request, location

    def find_layout(self) -> Layout:
        request = self.request
        sides, is_by_language = self._find_explicit_sides() if request.columns else self._find_sides()
        metadata = {} if is_by_language and self._is_complete(sides) else self._find_language_columns(sides)
        has_direction = bool(metadata.keys() - {Role.LANGUAGE, Role.SCRIPT})
        if Role.LANGUAGE in metadata and not has_direction and self._has_one_text(sides):
            if request.languages[1:]:
                raise OneTextPerRowError(f"{self.location} has one text in each row")
            sides = [sides[0] or sides[1]]
        elif sides[0] and sides[0] == sides[1]:
            raise OneLanguageError(f"{self.location}: --columns names one column for both languages")
        elif has_direction and any(sides):
            sides = self._sort_sides_by_role(sides) if request.columns else sides
        elif not request.columns and not is_by_language and len(request.languages) == 1:
            sides = self._orient_single_language(sides)
        layout = Layout(self.names, sides, metadata, self._find_id_columns(sides), request)
        if not (self._is_complete(sides) or (has_direction and sides[0] and not request.columns)):
            message = labels.describe_missing_labels(self.names, request, self.location)
            raise OneLanguageError(message) if any(sides) else UserError(message)
        return layout

    def is_header(self) -> bool:
        """Whether `names` has the user's columns, each requested language, or a source and a target."""
        if any(isinstance(column, str) for column in self.request.columns):
            return all(map(self._find_column, self.request.columns))
        names, roles = self._mask_non_languages(self.names), set(get_text_roles(self.names))
        has_roles = bool(roles & {Role.SOURCE, Role.TEXT} and roles & set(TARGET_ROLES))
        return has_roles or all(
            labels.find_closest_labels(names, language) for language in self.request.languages
        )

    def find_key_languages(self) -> list[str]:
        """The well-known languages that the keys name."""
        names = self._mask_non_languages([name.removeprefix("translation.") for name in self.names])
        return [str(labels.parse_language(name)) for name in names if labels.is_language_label(name)]

    def _is_complete(self, sides: Sides) -> bool:
        return len(sides) == 1 or all(sides[index] for index in self.request.side_indexes)

    def _has_one_text(self, sides: Sides) -> bool:
        roles = set(get_text_roles(self.names))
        is_one_of_two = bool(self.request.columns) and Role.SOURCE in roles and Role.TEXT not in roles
        return len({*sides[0], *sides[1]}) == 1 and not is_one_of_two

    def _contains_sentences(self, index: int) -> bool:
        cells = [cell.strip() for cell in self.get_cells(index) if cell.strip()]
        count = sum(len(cell.split()) > 2 or cell.endswith((".", "!", "?", "。")) for cell in cells)
        return 10 * count > len(cells)

    def _mask_non_languages(self, names: Sequence[str]) -> list[str]:
        """Blanks `is_bad_source`, and blanks `id`, `no` or `segment_id` unless its cells are sentences."""
        roles = get_text_roles(names)

        def is_candidate(index: int, name: str) -> bool:
            is_id = labels.split_words(name.rpartition(".")[2])[-1:] in (["id"], ["no"])
            if is_id and "translation." not in self.names[index]:
                return self._contains_sentences(index)
            if get_metadata_role(name):  # `tl` is Tagalog, or has each row's target language
                return not all(re.fullmatch(CODE, cell) for cell in self.get_cells(index) or [""])
            return roles[index] != Role.HYPOTHESIS and labels.has_valid_subtags(name, self.request.direction)

        return [name if name and is_candidate(index, name) else "" for index, name in enumerate(names)]

    def _find_sides(self) -> tuple[Sides, bool]:
        """Also returns whether the keys name the languages. Keys nearer to the top level come first."""
        prefixes = dict.fromkeys(name[: dot.end()] for name in self.names for dot in re.finditer(r"\.", name))
        if "translation." in prefixes and all((result := self._match_keys("translation."))[0]):
            return result
        result = self._match_keys("")
        if all(result[0]) or any(self._contains_sentences(index) for side in result[0] for index in side):
            return result
        for _, group in groupby(sorted(prefixes, key=_get_depth), _get_depth):
            matches = {prefix: self._match_keys(prefix) for prefix in group}
            if len(complete := [prefix for prefix, (sides, _) in matches.items() if all(sides)]) > 1:
                raise UserError(
                    f"{self.location}: {complete[0][:-1]!r} and {complete[1][:-1]!r} could both be "
                    "the corpus; name the keys you mean with --columns"
                )
            if complete:
                return matches[complete[0]]
            partial = [match for match in matches.values() if any(match[0])]
            result = partial[0] if len(partial) == 1 and not any(result[0]) else result
        return result

    def _match_keys(self, prefix: str) -> tuple[Sides, bool]:
        names = [name.removeprefix(prefix) if name.startswith(prefix) else "" for name in self.names]
        by_language, roles = self._match_languages(names), get_text_roles(names)
        if not prefix:  # outside a chat, these are people
            roles = [
                None if name in ("user", "human") else role for name, role in zip(names, roles, strict=True)
            ]
        has_hypothesis = self.request.is_hypothesis and Role.HYPOTHESIS in roles
        if self._is_complete(by_language) and not has_hypothesis:
            return by_language, True
        by_role = self._match_roles(roles)
        # A role never overrules a column that is named for its language.
        is_named = not has_hypothesis and any(by_language[index] for index in self.request.side_indexes)
        if is_named or (any(by_language) and not self._is_complete(by_role)):
            return by_language, True
        return by_role, False

    def _match_languages(self, names: Sequence[str]) -> Sides:
        names, sides = self._mask_non_languages(names), []
        for language in self.request.direction:
            indexes = labels.find_closest_labels(names, language)
            if len(indexes) > 1 and language in self.request.languages:
                raise labels.create_ambiguity_error([self.names[i] for i in indexes], language, self.location)
            sides.append(indexes[:1])
        if sides[0] == sides[1]:  # a bare `pt` fits both pt_BR and pt_PT
            return [[], []]
        if ANY_LANGUAGE in self.request.direction:
            parts = (name.removeprefix("translation.") for name in names)
            others = [
                i for i, name in enumerate(parts) if labels.is_language_label(name) and [i] not in sides
            ]
            sides[self.request.direction.index(ANY_LANGUAGE)] = others if len(others) == 1 else []
        return sides

    def _match_roles(self, roles: Sequence[Role | None]) -> Sides:
        def find(*accepted: Role) -> list[int]:
            indexes = (index for index, role in enumerate(roles) if role in accepted)
            return sorted(indexes, key=lambda index: self.names[index].casefold())

        targets = find(Role.TARGET, Role.REFERENCE) or find(Role.OUTPUT)
        if self.request.is_hypothesis:
            targets = find(Role.HYPOTHESIS) or find(Role.OUTPUT) or targets
        elif len(self.request.written_order) == 1:
            targets = targets or find(Role.HYPOTHESIS)
        sources = find(Role.SOURCE, Role.TEXT)
        if len(sources) > 1:  # beside `text`, `source` may say where it comes from
            sources = list(filter(self._contains_sentences, sources)) or sources
        sides = [sources, targets]
        if self.request.side_indexes == [1] and not targets and not find(Role.HYPOTHESIS):
            sides = [find(Role.SOURCE), find(Role.TEXT)]
        for index, columns in enumerate(sides):
            if len(columns) > 1 and {roles[column] for column in columns} != {Role.REFERENCE}:
                if index in self.request.side_indexes:
                    names = [self.names[column] for column in columns]
                    raise labels.create_ambiguity_error(names, self.request.direction[index], self.location)
                sides[index] = []
        return sides

    def _orient_single_language(self, sides: Sides) -> Sides:
        """Swaps `source` and `target` if the detectors find the language only in the other one."""
        if not all(sides):
            return sides[::-1] if len(self.request.written_order) == 1 and not sides[0] else sides
        index = int(self.request.direction[1] != ANY_LANGUAGE)
        language = self.request.direction[index]
        expected, other = (tuple(self.get_cells(sides[i][0])) for i in (index, 1 - index))
        is_swapped = not self.request.is_hypothesis and _is_swapped(expected, other, language)
        return sides[::-1] if is_swapped else sides

    def _find_explicit_sides(self) -> tuple[Sides, bool]:
        sides: Sides = [[], []]
        for index, column in zip(self.request.side_indexes, self.request.columns, strict=True):
            sides[index] = self._find_column(column)
        if all(len(side) > 1 for side in sides):  # only references may be several
            names = [self.names[index] for index in sides[0]]
            raise labels.create_ambiguity_error(names, self.request.direction[0], self.location)
        is_by_language = any(
            labels.names_language(self.names[column].rpartition(".")[2], language)
            for columns, language in zip(sides, self.request.direction, strict=True)
            for column in columns
        )
        return sides, is_by_language

    def _find_column(self, column: str | int) -> list[int]:
        """By its number, its name, the name of the object around it, or the end of its nested name."""
        names = [name.strip().casefold() for name in self.names]
        if isinstance(column, int) and 0 < column <= len(names):
            return [column - 1]
        column = str(column).casefold()
        for name in (f"translation.{column}", column):
            if name in names:
                return [names.index(name)]
        endings = [index for index, name in enumerate(names) if name.endswith(f".{column}")]
        return find_texts_under(column, names) or (endings if len(endings) == 1 else [])

    def _sort_sides_by_role(self, sides: Sides) -> Sides:
        """The user's columns as (source, target), which a row's direction refers to."""
        roles = get_text_roles(self.names)
        first, second = (roles[side[0]] if side else None for side in sides)
        is_reversed = first in TARGET_ROLES or second == Role.SOURCE
        if not first and not second and all(sides):
            is_reversed = sides[0] > sides[1]
        source, target = sides[::-1] if is_reversed else sides
        unused = [None if index in source + target else role for index, role in enumerate(roles)]
        return [
            source or [index for index, role in enumerate(unused) if role == Role.SOURCE][:1],
            target or [index for index, role in enumerate(unused) if role in TARGET_ROLES][:1],
        ]

    def _find_language_columns(self, sides: Sides) -> dict[Role, int]:
        """Those that are named for a row's language or direction, and whose cells hold one."""
        columns: dict[Role, int] = {}
        languages = self.request.direction
        for index, name in sorted(enumerate(self.names), key=lambda item: _get_depth(item[1])):
            role = get_metadata_role(name)
            if role in (None, Role.ID) or any(index in side for side in sides):
                continue
            cells = set(self.get_cells(index))
            if role == Role.LANGUAGE and any(labels.is_direction(cell, languages) for cell in cells):
                role = Role.DIRECTION
            if role == Role.DIRECTION:
                is_valid = any(labels.parse_direction(cell, languages) for cell in cells)
            else:
                if name.casefold() in ("from", "to"):  # a name such as `Bob` looks like a code
                    cells = set(filter(labels.is_language_label, cells))
                is_valid = role == Role.SCRIPT or any(labels.parse_language(c, languages) for c in cells)
            if is_valid:
                columns.setdefault(role, index)
        return columns if columns.keys() - {Role.SCRIPT} else {}

    def _find_id_columns(self, sides: Sides) -> list[int]:
        """Ids serve only to align separate files."""
        if self.request.languages[1:] and not self.request.keep_skipped_rows:
            return []
        columns = [
            index
            for index, name in enumerate(self.names)
            if "." not in name and get_metadata_role(name) == Role.ID and [index] not in sides
        ]
        return sorted(columns, key=lambda index: self.names[index].casefold())


def _get_depth(name: str) -> int:
    return name.count(".")


@lru_cache(maxsize=8)
def _is_swapped(expected: tuple[str, ...], other: tuple[str, ...], language: str) -> bool:
    """Cached, since a file's records may have many sets of keys but have one sample."""
    return bool(expected and other) and is_absent(expected, language) and not is_absent(other, language)
