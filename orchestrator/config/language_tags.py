"""Matching a requested language with a published model's language tags, which may use another standard."""

from collections.abc import Collection

from orchestrator.config.languages import parse

# Codes that CLDR keeps apart, but that stand in for each other when a model has only one of them. M2M-100
# writes Northern Sotho as `ns`, NLLB names one member of a macrolanguage, and OPUS-MT has Serbo-Croatian.
EQUIVALENT_CODES = (("nso", "ns"), ("qu", "quy"), ("ff", "fuv"), ("tmh", "taq"))
SERBO_CROATIAN_CODES, SERBO_CROATIAN_MEMBERS = ("sh", "hbs"), ("bs", "hr", "sr")


def resolve_language(requested: str, supported: Collection[str]) -> str:
    """The code in `supported` that stands in for `requested`, if there is one. Otherwise `requested`."""
    language = parse(requested)
    same_code = {code for code in supported if parse(code).code == language.code}
    if same_code.difference(SERBO_CROATIAN_CODES):
        return requested
    equivalents = next((codes for codes in EQUIVALENT_CODES if language.code in codes), ())
    for code in supported:
        if code in SERBO_CROATIAN_CODES and language.code in SERBO_CROATIAN_MEMBERS:
            return code
        scripts = {parse(code).script, language.script} - {None}
        if parse(code).code in equivalents and len(scripts) < 2:
            return code
    return requested
