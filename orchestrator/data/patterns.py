"""Paths with wildcards and `{lang}`."""

import glob
import re
from pathlib import Path

from orchestrator.config.languages import closest
from orchestrator.data.downloads import hub_files
from orchestrator.data.formats.pipes import resolve_pipe
from orchestrator.errors import UserError
from orchestrator.files import glob_expression

LANG = "{lang}"
SPELLING = r"(?<![A-Za-z])(?P<code>[A-Za-z]{2,3}(?:[-_](?:[A-Za-z]{2}|[A-Za-z]{4}|\d{3}))*)(?![A-Za-z])"


def expand(pattern: str, language: str | None = None) -> list[Path]:
    """A path, a glob, or `hf://datasets/OWNER/NAME/GLOB`. On disk, `{lang}` takes any spelling."""
    if language and LANG in pattern:
        pattern = pattern.replace(LANG, _spelling_on_disk(pattern, language))
    if pattern.startswith("hf://"):
        if not (match := re.fullmatch(r"hf://datasets/(\w[\w.-]*/\w[\w.-]*)/(\w.*|\*.*)", pattern)):
            raise UserError(f"{pattern} is not of the form hf://datasets/OWNER/NAME/FILES")
        return hub_files(match[1], match[2])
    if Path(pattern).is_dir():
        raise UserError(f"{pattern} is a directory; name its files, as in {Path(pattern, 'train.{lang}')}")
    if not (paths := _files(pattern)):
        raise UserError(f"there is no file {pattern}; a relative path starts from the file that names it")
    return paths


def _files(pattern: str) -> list[Path]:
    if (path := resolve_pipe(Path(pattern))).is_file():
        return [path]
    # Only * and ? are wildcards: brackets are common in folder names.
    matches = glob.glob(pattern.replace("[", "[[]"), recursive=True)  # noqa: PTH207
    return sorted(path for path in map(Path, matches) if path.is_file())


def _spelling_on_disk(pattern: str, language: str) -> str:
    if pattern.startswith("hf://") or _files(pattern.replace(LANG, language)):
        return language
    first, *rest = map(glob_expression, pattern.split(LANG))
    expression = re.compile(first + SPELLING + "(?P=code)".join(rest))
    matches = (expression.fullmatch(str(path)) for path in _files(pattern.replace(LANG, "?*")))
    spellings = sorted({match["code"] for match in matches if match})
    if len(found := closest(language, spellings)) > 1:
        raise UserError(f"{pattern} has both {found[0]} and {found[1]} for {language}; name the one you mean")
    return found[0] if found else language
