"""Zip archives, such as the ones that OPUS serves."""

import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager

from orchestrator.data.formats import labels
from orchestrator.data.formats.rows import File, ReadRequest
from orchestrator.errors import UserError

NOT_A_CORPUS = re.compile(r"readme|licen[cs]e|citation|[._]", re.IGNORECASE)


@contextmanager
def open_members(path: File, request: ReadRequest) -> Iterator[list[File]]:
    """Yields the file that is named for each requested language, or else the archive's only corpus."""
    try:
        with path.open("rb") as stream, zipfile.ZipFile(stream) as archive:
            archive.filename = str(path)  # for messages
            if any(info.flag_bits & 1 for info in archive.infolist()):
                raise UserError(f"{path} is encrypted; unpack it and name its files")
            members = [
                zipfile.Path(archive, info.filename) for info in archive.infolist() if not info.is_dir()
            ]
            yield _select_members(
                [member for member in members if not NOT_A_CORPUS.match(member.name)], path, request
            )
    except (zipfile.BadZipFile, NotImplementedError) as error:
        raise UserError(f"cannot read {path} as a zip archive: {error}") from None


def _select_members(members: list[zipfile.Path], path: File, request: ReadRequest) -> list[File]:
    if len(members) == 1:
        return [members[0]]
    sides = []
    for language in request.languages:
        # The direction in `News.de-en.en` does not make it German.
        names = (
            [part for part in member.name.split(".") if not labels.is_direction(part, request.direction)]
            for member in members
        )
        languages = (labels.find_side_language(".".join(parts), request.direction) for parts in names)
        sides.append([member for member, own in zip(members, languages, strict=True) if own == language])
    if any(len(side) != 1 for side in sides):
        shown = ", ".join(member.name for member in members[:8]) or "no corpus"
        raise UserError(
            f"{path} has {shown}, but not one file for each of "
            f"{labels.describe_languages(request.languages)}; unpack it and name the files"
        )
    return [member for (member,) in sides]
