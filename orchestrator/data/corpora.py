"""From a corpus in the settings to its files, and from those to rows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from pathlib import Path

from orchestrator.config.data import Corpus
from orchestrator.config.languages import choose
from orchestrator.data import datasets, synthetic
from orchestrator.data.formats.columns import IDS, classify_cells
from orchestrator.data.formats.reading import read_file, read_sides
from orchestrator.data.formats.rows import ReadRequest, Row
from orchestrator.data.inspection import SAMPLE_ROWS, swapped_language
from orchestrator.data.patterns import LANG, expand
from orchestrator.errors import UserError


@dataclass(frozen=True)
class Text:
    """A corpus in one or two languages, located but not yet read."""

    corpus: Corpus
    request: ReadRequest
    files: list[list[Path]]  # a list for each language, or one list of files that hold them all
    separate_sides: bool

    @property
    def paths(self) -> list[Path]:
        return [path for paths in self.files for path in paths]

    @property
    def languages(self) -> tuple[str, ...]:
        return self.request.languages

    @property
    def name(self) -> str:
        named = " and ".join(str(paths[0]) + (" etc." if paths[1:] else "") for paths in self.files)
        return named or str(self.corpus.corpus)

    def read(self, keep_skipped_rows: bool = False) -> Iterator[Row]:
        """`keep_skipped_rows` is ignored where the corpus selects pairs by their position."""
        rows: Iterator[Row]
        corpus = self.corpus
        is_whole = corpus.lines == "all" and not corpus.skip and not corpus.limit
        request = self.request._replace(keep_skipped_rows=keep_skipped_rows and is_whole)
        if not self.files:
            rows = synthetic.rows(str(corpus.corpus), self.languages)
        elif self.separate_sides:
            rows = read_sides(self.files, request)
        else:
            rows = chain.from_iterable(read_file(path, request) for path in self.files[0])
        return self.selected(rows)

    def sample(self) -> list[Row]:
        return self._first_rows

    @cached_property
    def _first_rows(self) -> list[Row]:
        return list(islice(self.read(), SAMPLE_ROWS))

    def refuse_non_sentences(self) -> None:
        """Unless the user chose the columns. Two sides of numbers are a toy task, not a mistake."""
        # A sorted corpus may open on lines of numbers, and for separate sides the user has no way to insist.
        fraction = 1 if self.separate_sides else 0.75
        sides = list(zip(*self.sample(), strict=True))
        for side in (side for side in sides if all("\t" in line.strip() for line in side)):
            if kind := classify_cells([line.partition("\t")[0] for line in side], 1):
                raise UserError(f"{self.name} has {kind} before its sentences; give it the ending .tsv")
            if len(sides) == 1 and side[1:]:
                raise UserError(
                    f"{self.name} has a tab in every line; if those are columns, give it the ending .tsv"
                )
        kinds = [classify_cells(side, fraction) for side in sides]
        for kind, language in zip(kinds, self.languages, strict=False):
            if kind and not self.request.columns and set(kinds) != {IDS}:
                fix = "check the files" if self.separate_sides else "give --columns"
                raise UserError(f"{self.name} has {kind} where its {language} sentences should be; {fix}")

    def refuse_misread(self) -> None:
        self.refuse_non_sentences()
        if swapped := swapped_language(self.sample(), self.languages):
            raise UserError(
                f"the sides of {self.name} are swapped: its {swapped} text is on the other side; "
                "add a header, or rename the files"
            )

    def selected(self, rows: Iterator[Row]) -> Iterator[Row]:
        start, stride = {"all": (0, 1), "odd": (0, 2), "even": (1, 2)}[self.corpus.lines]
        return islice(islice(islice(rows, start, None, stride), self.corpus.skip, None), self.corpus.limit)


def locate(corpus: Corpus, languages: Sequence[str], written_order: Sequence[str] | None = None) -> Text:
    """Downloads a named data set if need be, and refuses a missing file."""
    columns = _for_each(languages, corpus.columns, "columns") if corpus.columns else {}
    request = ReadRequest(tuple(languages), tuple(written_order or languages), tuple(columns.values()))
    found = _find(corpus.corpus, request.languages)
    if isinstance(found, list):
        return Text(corpus, request, [found] if found else [], separate_sides=False)
    files = [found[language] for language in languages]
    if len(set(map(len, files))) > 1:
        counts = " but ".join(f"{len(found[language])} for {language}" for language in languages)
        raise UserError(f"the corpus with {files[0][0]} has files that do not pair up: {counts}")
    if len(files) == 2 and files[0] == files[1]:
        raise UserError(f"{files[0][0]} is named for both languages; name it once, without them")
    return Text(corpus, request, files, separate_sides=len(files) > 1)


def _find(reference: str | dict[str, str], languages: tuple[str, ...]) -> list[Path] | dict[str, list[Path]]:
    if isinstance(reference, dict):
        return {language: expand(each) for language, each in _for_each(languages, reference, "files").items()}
    if LANG in reference:
        return {language: expand(reference, language) for language in languages}
    if reference in synthetic.SPLITS:
        synthetic.check(reference, languages)
        return []
    if reference.startswith("hf://") or Path(reference).is_absolute():
        return expand(reference)
    return datasets.fetch(reference, languages)


def _for_each[Value](languages: Sequence[str], entries: Mapping[str, Value], what: str) -> dict[str, Value]:
    found = {}
    for language in languages:
        if not (spelling := choose(language, entries)):
            raise UserError(
                f"a corpus has {what} for {', '.join(entries) or 'nothing'}, but not for {language}"
            )
        found[language] = entries[spelling]
    return found
