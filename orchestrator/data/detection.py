"""Which language a line is in: by langdetect where that is reliable, as in LM4MT, and else by py3langid."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, lru_cache, partial
from importlib.metadata import version
from typing import Any, NamedTuple

import regex

from orchestrator.config.languages import named_script, parse
from orchestrator.errors import UserError

UNDETECTED = "undetected"  # empty, or only digits and punctuation
OTHER_SCRIPT = "other_script"  # the right language, but not in the script that its code names
ENOUGH_TEXT = 200  # characters; on less, a verdict on a whole side is unreliable
MOST_MISSED = 0.1  # of the references, for a detector to judge translations
# py3langid takes a tenth of Traditional Chinese for Cantonese.
VARIETIES = {"yue": "zh", "wuu": "zh", "ary": "ar", "arz": "ar"}
CONFUSED = {"bs", "nso"}  # py3langid has these, but mostly takes them for their neighbours
Work = Callable[[Sequence[Any]], Iterable[Any]]  # gives a result for each item
Spread = Callable[[Work, Sequence[Any]], list[Any]]


def here(work: Work, items: Sequence[Any]) -> list[Any]:
    """The `Spread` of a process that has no other workers."""
    return list(work(items))


@lru_cache(maxsize=1 << 16)
def _langdetect(line: str) -> str:
    from orchestrator.data.quick_langdetect import detect

    return parse(found).code if (found := detect(line)) else UNDETECTED


@lru_cache(maxsize=1 << 16)
def _py3langid(line: str) -> str:
    from py3langid import langid

    found, score = langid.classify(line[:10_000])  # as much as langdetect reads
    is_language = found != "zxx" and score > langid.RAW_FLOOR and any(map(str.isalpha, line))
    return parse(found).code if is_language else UNDETECTED


DETECTORS: dict[str, Callable[[str], str]] = {"langdetect": _langdetect, "py3langid": _py3langid}


@cache
def _languages_of(detector: str) -> set[str]:
    if detector == "langdetect":
        from orchestrator.data.quick_langdetect import PROFILES

        return {parse(profile.name).code for profile in PROFILES}
    from py3langid import langid

    return {parse(label).code for label, _ in langid.rank("")} - CONFUSED


@cache
def _letters_of(script: str) -> Any:
    """None for a script such as Hant, which is not one of Unicode's."""
    try:
        return regex.compile(rf"\p{{Script={script}}}")
    except regex.error:
        return None


class Judge(NamedTuple):
    """One detector, asked about one language."""

    detector: str
    language: str

    @property
    def knows_language(self) -> bool:
        """A detector silently takes a language that it lacks for another."""
        language = parse(self.language)
        is_traditional = self.detector == "langdetect" and language.script == "Hant"  # often read as Korean
        return not is_traditional and language.code in _languages_of(self.detector)

    @property
    def signature(self) -> str:
        return f"detector:{self.detector}|version:{version(self.detector)}"

    def detect(self, line: str) -> str:
        found, code = DETECTORS[self.detector](line), parse(self.language).code
        if code not in (found, VARIETIES.get(found)):
            return found
        letters = (script := named_script(self.language)) and _letters_of(script)
        return OTHER_SCRIPT if letters and not letters.search(line) else code

    def accepts(self, line: str) -> bool:
        return self.detect(line) == parse(self.language).code

    def passes(self, references: Sequence[str], spread: Spread = here) -> bool:
        found = Counter(spread(partial(map, self.detect), references))
        judged, right = found.total() - found[UNDETECTED], found[parse(self.language).code]
        return judged - right <= math.ceil(MOST_MISSED * judged) and 2 * right > judged


def _judges(language: str, detectors: Iterable[str] = DETECTORS) -> Iterator[Judge]:
    """One at a time, so that a detector that is not needed is not loaded."""
    return (judge for detector in detectors if (judge := Judge(detector, language)).knows_language)


def first_judge(language: str, references: Sequence[str] = (), spread: Spread = here) -> Judge | None:
    """The first that knows the language and, if there are references, finds nine in ten to be in it."""
    return next(
        (judge for judge in _judges(language) if not references or judge.passes(references, spread)), None
    )


def reranker(is_wanted: bool, target: str) -> Judge | None:
    if not is_wanted:
        return None
    if not (judge := first_judge(target)):
        raise UserError(f"no detector knows {target}, so none can rerank; set decode.rerank=false")
    return judge


def is_foreign(line: str, language: str) -> bool:
    """Whether a detector finds another language, and none finds this one. The faster is asked first."""
    found = set()
    for judge in _judges(language, reversed(DETECTORS)):
        if judge.accepts(line):
            return False
        found.add(judge.detect(line))
    return bool(found - {UNDETECTED})


def language_of(lines: Sequence[str], judge: Judge) -> str | None:
    """That of nearly all of this text, if there is enough of it."""
    groups = [text for start in range(5) if len(text := " ".join(lines[start::5])[:1000]) >= ENOUGH_TEXT]
    if not groups and len(text := " ".join(lines)) >= ENOUGH_TEXT:
        groups = [text]
    for found, count in Counter(map(judge.detect, groups)).most_common(1):
        if count >= 0.8 * len(groups) and found != UNDETECTED:
            return found
    return None


def _verdicts(lines: Sequence[str], language: str) -> Iterator[str | None]:
    return (language_of(lines, judge) for judge in _judges(language))


def is_in(lines: Sequence[str], language: str) -> bool:
    return parse(language).code in _verdicts(lines, language)


def is_absent(lines: Sequence[str], language: str) -> bool:
    """From the text as a whole, and by some detector from most of its lines, which covers a short text."""
    shares = (sum(map(judge.accepts, lines)) / len(lines) for judge in _judges(language))
    return not is_in(lines, language) and any(share < 0.5 for share in shares)


def other_language(lines: Sequence[str], language: str) -> str | None:
    """What this text is clearly in, if no detector finds it to be in `language`."""
    return None if is_in(lines, language) else next(_verdicts(lines, language), None)
