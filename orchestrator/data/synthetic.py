"""The demo's corpus. It is synthetic: a seeded grammar says each meaning in English, German and French.

Translating it takes real work. German has gender, case, verb-second main clauses and verb-final
subordinate ones; French has gender, agreeing adjectives after the noun, elision and a two-part negation;
English has do-support.
"""

import random
import re
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from orchestrator.config.languages import parse
from orchestrator.data import lexicon
from orchestrator.errors import UserError

SPLITS = {"synthetic/valid": (0, 100), "synthetic/test": (100, 300), "synthetic/train": (300, 12_300)}


class Phrase(NamedTuple):
    noun: lexicon.Noun
    adjective: lexicon.Adjective | None
    plural: bool
    definite: bool


class Clause(NamedTuple):
    subject: Phrase
    verb: lexicon.Verb
    object: Phrase
    negated: bool
    place: lexicon.Fixed | None


class Meaning(NamedTuple):
    time: lexicon.Fixed | None
    main: Clause
    reason: Clause | None


def check(split: str, languages: Sequence[str]) -> None:
    for language in languages:
        if parse(language).code not in SPEAKERS:
            raise UserError(f"{split} has no {language}; it has de, en and fr")


def rows(split: str, languages: Sequence[str]) -> Iterator[tuple[str, ...]]:
    for meaning in _meanings()[slice(*SPLITS[split])]:
        yield tuple(say(meaning, parse(language).code) for language in languages)


def say(meaning: Meaning, language: str) -> str:
    sentence = " ".join(word for word in SPEAKERS[language](meaning) if word).replace(" ,", ",")
    if language == "fr":
        sentence = re.sub(r"\b(l|n|qu|d)[ea] (?=[aeiouéh])", r"\1'", sentence)
    return f"{sentence[0].upper()}{sentence[1:]}."


@cache
def _meanings() -> list[Meaning]:
    """All distinct, so that no test sentence is trained on."""
    rng = random.Random(0)

    def phrase(nouns: list[lexicon.Noun], definite: bool) -> Phrase:
        adjective = rng.choice(lexicon.ADJECTIVES) if rng.random() < 0.4 else None
        return Phrase(rng.choice(nouns), adjective, rng.random() < 0.35, definite or rng.random() < 0.5)

    def clause(place: lexicon.Fixed | None) -> Clause:
        negated = rng.random() < 0.2  # with a definite object, which spares us "kein" and "pas de"
        subject, thing = phrase(lexicon.BEINGS, False), phrase(lexicon.BEINGS + lexicon.THINGS, negated)
        return Clause(subject, rng.choice(lexicon.VERBS), thing, negated, place)

    meanings: dict[Meaning, None] = {}
    while len(meanings) < max(end for _, end in SPLITS.values()):
        time = rng.choice(lexicon.TIMES) if rng.random() < 0.3 else None
        main = clause(rng.choice(lexicon.PLACES) if rng.random() < 0.4 else None)
        meanings[Meaning(time, main, clause(None) if rng.random() < 0.2 else None)] = None
    return list(meanings)


def _english(meaning: Meaning) -> list[str]:
    def phrase(p: Phrase) -> list[str]:
        words = [*([p.adjective.en] if p.adjective else []), p.noun.en[p.plural]]
        indefinite = "" if p.plural else "an" if words[0][0] in "aeiou" else "a"
        return ["the" if p.definite else indefinite, *words]

    def clause(c: Clause) -> list[str]:
        plural = c.subject.plural
        verb = ["do" if plural else "does", "not", c.verb.en[True]] if c.negated else [c.verb.en[plural]]
        return [*phrase(c.subject), *verb, *phrase(c.object), c.place.en if c.place else ""]

    reason = ["because", *clause(meaning.reason)] if meaning.reason else []
    return [meaning.time.en if meaning.time else "", *clause(meaning.main), *reason]


def _german(meaning: Meaning) -> list[str]:
    def phrase(p: Phrase, accusative: bool) -> list[str]:
        form = (
            "plural"
            if p.plural
            else "m-accusative"
            if accusative and p.noun.de_gender == "m"
            else p.noun.de_gender
        )
        article, ending = lexicon.GERMAN_DECLENSION[form][p.definite]
        return [article, p.adjective.de + ending if p.adjective else "", p.noun.de[p.plural]]

    def parts(c: Clause) -> tuple[list[str], str, list[str]]:
        rest = [*phrase(c.object, True), "nicht" if c.negated else "", c.place.de if c.place else ""]
        return phrase(c.subject, False), c.verb.de[c.subject.plural], rest

    subject, verb, rest = parts(meaning.main)
    words = [meaning.time.de, verb, *subject, *rest] if meaning.time else [*subject, verb, *rest]
    if meaning.reason:
        subject, verb, rest = parts(meaning.reason)
        words += [",", "weil", *subject, *rest, verb]
    return words


def _french(meaning: Meaning) -> list[str]:
    def phrase(p: Phrase) -> list[str]:
        feminine = p.noun.fr_gender == "f"
        article = [["un", "une", "des"], ["le", "la", "les"]][p.definite][2 if p.plural else feminine]
        if not p.adjective:
            return [article, p.noun.fr[p.plural]]
        adjective = p.adjective.fr[feminine] + ("s" if p.plural else "")
        if p.adjective.fr_before_noun:
            return ["de" if article == "des" else article, adjective, p.noun.fr[p.plural]]
        return [article, p.noun.fr[p.plural], adjective]

    def clause(c: Clause) -> list[str]:
        verb = c.verb.fr[c.subject.plural]
        verbs = ["ne", verb, "pas"] if c.negated else [verb]
        return [*phrase(c.subject), *verbs, *phrase(c.object), c.place.fr if c.place else ""]

    reason = ["parce que", *clause(meaning.reason)] if meaning.reason else []
    return [f"{meaning.time.fr}," if meaning.time else "", *clause(meaning.main), *reason]


SPEAKERS = {"en": _english, "de": _german, "fr": _french}
