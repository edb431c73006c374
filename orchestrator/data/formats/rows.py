"""What readers are asked for, and what they yield."""

import zipfile
from collections.abc import Sequence
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

from orchestrator.errors import UserError

ANY_LANGUAGE = "*"  # stands for the source language when `raymt score` has no --src-lang
File = Path | zipfile.Path
Row = tuple[str, ...]


class ReadRequest(NamedTuple):
    languages: tuple[str, ...]  # one or two, in the order to yield them
    # (source, target), which is also the order of unlabelled columns. Monolingual text has one language here.
    written_order: tuple[str, ...]
    columns: tuple[str | int, ...] = ()  # the user's column for each of `languages`
    keep_skipped_rows: bool = False  # yield a `SkippedRow` for each, so that rows line up with the file
    is_hypothesis: bool = False  # read a system's output, where the file has references too

    @property
    def direction(self) -> tuple[str, str]:
        source, target, *_ = *self.written_order, ANY_LANGUAGE
        return source, target

    @property
    def side_indexes(self) -> list[int]:
        """The index of each of `languages` in `direction`."""
        return [self.direction.index(language) for language in self.languages]


class AnnotatedRow(tuple[str, ...]):
    """A row with metadata. Other rows are plain tuples, for speed."""

    origin: str | None = None  # the language in which it was first written
    more_references: tuple[str, ...] = ()
    row_id: str | None = None  # such as "doc_id 7, segment_id 2"


def annotate_row(
    texts: Sequence[str], origin: str | None, more_references: Sequence[str] = (), row_id: str | None = None
) -> AnnotatedRow:
    row = AnnotatedRow(texts)
    row.origin, row.more_references, row.row_id = origin and origin.lower(), tuple(more_references), row_id
    return row


def get_references(row: Row) -> tuple[str, ...]:
    return row[-1], *getattr(row, "more_references", ())


def get_row_id(row: Row) -> str | None:
    return getattr(row, "row_id", None)


class SkipReason(Enum):
    EMPTY = auto()
    NO_REFERENCE = auto()
    OTHER_DIRECTION = auto()


class SkippedRow(tuple[str, ...]):
    """Empty strings that stand for a row of the file which is no part of the corpus."""

    reason: SkipReason


def create_skipped_row(language_count: int, reason: SkipReason) -> SkippedRow:
    row = SkippedRow([""] * language_count)
    row.reason = reason
    return row


class Entry(NamedTuple):
    """A row as the file has it, before `selection.select_rows` selects and orients it."""

    sides: Sequence[Sequence[str]]  # the source and the target, each with all its versions; or one text
    codes: tuple[str | None, ...] = (None, None)  # the row's own direction, or its one language
    row_id: str | None = None
    origin: str | None = None


EMPTY_ENTRY = Entry(())


class OneLanguageError(UserError):
    """The file has text in only one of the requested languages."""

    def __init__(self, description: str) -> None:
        super().__init__(
            f"{description}. If it is one side, name the other too; if it is a test set without "
            "references, translate it with `raymt translate --input`"
        )


class OneTextPerRowError(OneLanguageError):
    """Each row has one text and its language, so the file may still hold both sides."""
