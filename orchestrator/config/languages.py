"""One notion of a language. A code is kept as the user spelt it, and compared by what it means in CLDR."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from babel.core import Locale, get_global

from orchestrator.errors import UserError

CODE = r"[A-Za-z]{2,3}(?:[-_](?:[A-Z]{2}|[A-Z][a-z]{3}|\d{3})|_[A-Za-z0-9]+)*"
# Where MT data sets part from CLDR. FLORES has Twi beside Akan, and OPUS has `pob`.
ALIASES = {"no": "nb", "nor": "nb", "pbt": "ps", "pob": "pt_BR", "tw": "tw", "twi": "tw"}
SAME, OTHER_REGION, ANY_SCRIPT_ASKED, ANY_SCRIPT_OFFERED = range(4)


class Language(NamedTuple):
    code: str  # `de` for `deu`, `ger` and `deu_Latn`
    script: str | None  # the one named, or else the usual one; None for a code that CLDR lacks
    region: str | None  # or another variety, if one was named


@lru_cache(maxsize=4096)
def _subtags(spelling: str) -> Language:
    """With a script only if the spelling names one."""
    base, *rest = re.split("[-_]", spelling.strip())
    meant = ALIASES.get(base.lower()) or get_global("language_aliases").get(base.lower(), base.lower())
    code, *implied = meant.split("_")
    scripts = [part.title() for part in [*rest, *implied] if len(part) == 4 and part.isalpha()]
    regions = [part.upper() for part in rest if part.title() not in scripts]
    regions = regions or [part for part in implied if part not in scripts]
    return Language(code, scripts[0] if scripts else None, "_".join(regions) or None)


@lru_cache(maxsize=4096)
def parse(spelling: str) -> Language:
    named, likely = _subtags(spelling), get_global("likely_subtags")
    usual = likely.get(f"{named.code}_{named.region}") or likely.get(named.code)
    return named._replace(script=named.script or (usual.split("_")[1] if usual else None))


def named_script(spelling: str) -> str | None:
    return _subtags(spelling).script


def english_name(spelling: str) -> str:
    """`German` or `Brazilian Portuguese`. A language that CLDR lacks is named by its code."""
    (code, script, region), names = parse(spelling), Locale("en").languages
    unusual = script if script != parse(code).script else None
    return names.get(f"{code}_{unusual}") or names.get(f"{code}_{region}") or names.get(code, spelling)


def is_known(spelling: str) -> bool:
    """Whether CLDR has it as one language. Groups such as `gem` and `ROMANCE` are not."""
    return bool(re.fullmatch(CODE, spelling)) and parse(spelling).code in get_global("likely_subtags")


def distance(asked: str, offered: str) -> int | None:
    """None if one cannot stand for the other. A bare code fits any script or region of its language."""
    ours, theirs = parse(asked), parse(offered)
    if ours.code != theirs.code or len({ours.region, theirs.region} - {None}) > 1:
        return None
    if len({ours.script, theirs.script} - {None}) < 2:
        return SAME if ours.region == theirs.region else OTHER_REGION
    if not any(_subtags(asked)[1:]):
        return ANY_SCRIPT_ASKED
    return None if any(_subtags(offered)[1:]) else ANY_SCRIPT_OFFERED


def fits(asked: str, offered: str) -> bool:
    return distance(asked, offered) is not None


def is_same(first: str, second: str) -> bool:
    return distance(first, second) == SAME


def closest(asked: str, offered: Iterable[str], within: int = ANY_SCRIPT_OFFERED) -> list[str]:
    """All that fit equally well."""
    fitting = [
        (far, each) for each in offered if (far := distance(asked, each)) is not None and far <= within
    ]
    return [each for far, each in fitting if far == min(fitting)[0]]


def choose(asked: str, offered: Iterable[str]) -> str | None:
    """The same spelling, or else the fullest of the closest. None if those mean different things."""
    found = closest(asked, offered)
    if asked in found:
        return asked
    return max(found, key=len) if len(set(map(parse, found))) == 1 else None


def language_code(typed: str) -> str:
    """`DE` gives `de`; `zh-CN` and `zh_cn` give `zh_CN`."""
    base, *rest = re.split("[-_]", typed.strip())
    if not re.fullmatch("[A-Za-z]{2,3}", base) or not all(
        re.fullmatch("[A-Za-z0-9]+", part) for part in rest
    ):
        raise ValueError("expected a language code such as de, deu_Latn or pt_BR")
    return "_".join([base.lower(), *(part.title() if len(part) == 4 else part.upper() for part in rest)])


def typed_language(typed: str) -> str:
    try:
        return language_code(typed)
    except ValueError as error:
        raise UserError(f"{typed!r} is not a language: {error}") from None
