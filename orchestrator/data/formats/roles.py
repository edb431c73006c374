"""What a column holds, by its name: a source, a reference, a row's direction or its id."""

import re
from collections.abc import Sequence
from enum import Enum, auto
from functools import lru_cache

from orchestrator.data.formats import labels


class Role(Enum):
    TEXT = auto()
    SOURCE = auto()
    TARGET = auto()
    OUTPUT = auto()  # `translation`: a reference, unless the file has a column of those
    REFERENCE = auto()  # of which there may be several
    HYPOTHESIS = auto()
    SOURCE_LANGUAGE = auto()
    TARGET_LANGUAGE = auto()
    DIRECTION = auto()
    LANGUAGE = auto()
    SCRIPT = auto()
    ID = auto()


TARGET_ROLES = (Role.TARGET, Role.OUTPUT, Role.REFERENCE, Role.HYPOTHESIS)
_LANGUAGE = "(lang|language|locale)(code|id)?"
_SOURCE, _TARGET = "(source|src|input)", "(target|tgt|trg|output|translations?|references?|refs?)"
METADATA_PATTERNS = {  # for a name without its separators
    Role.SOURCE_LANGUAGE: f"{_SOURCE}{_LANGUAGE}|{_LANGUAGE}({_SOURCE}|from|1)|sl|from({_LANGUAGE})?",
    Role.TARGET_LANGUAGE: f"{_TARGET}{_LANGUAGE}|{_LANGUAGE}({_TARGET}|to|2)|tl|to({_LANGUAGE})?",
    Role.DIRECTION: "lp|langs|languages|(lang|language|translation)?(pair|direction)",
    Role.LANGUAGE: f"{_LANGUAGE}|iso639[13]?",
    Role.SCRIPT: "script|iso15924",
    Role.ID: "(doc|document|seg|segment|sentence)?id",
}
TEXT_ROLES = {
    **dict.fromkeys(labels.SOURCE_WORDS | {"user", "human"}, Role.SOURCE),
    **dict.fromkeys(labels.TARGET_WORDS | {"assistant", "gpt"}, Role.TARGET),
    **dict.fromkeys(labels.OUTPUT_WORDS, Role.OUTPUT),
    **dict.fromkeys(labels.REFERENCE_WORDS | labels.PLURAL_TARGET_WORDS, Role.REFERENCE),
    **dict.fromkeys(labels.HYPOTHESIS_WORDS, Role.HYPOTHESIS),
}


@lru_cache(maxsize=4096)
def get_metadata_role(label: str) -> Role | None:
    """A nested key such as `meta.lp` counts by its last parts too."""
    parts = label.split(".")
    names = ("".join(labels.split_words(" ".join(parts[start:]))) for start in range(len(parts)))
    roles = (role for name in names for role, form in METADATA_PATTERNS.items() if re.fullmatch(form, name))
    return next(roles, None)


@lru_cache(maxsize=4096)
def _get_text_role(label: str) -> Role | None:
    words = labels.split_words(re.sub(r"(?<=[a-z])(?=[A-Z\d])", " ", label))
    name = " ".join(word for word in words if word not in labels.TEXT_WORDS)
    if words and not name:
        return Role.TEXT
    if re.fullmatch(r"(ref|reference) ?([a-z]|pe|\d+)|(target|tgt|translation) \d+", name):
        return Role.REFERENCE
    return TEXT_ROLES.get(name)


def get_text_roles(names: Sequence[str]) -> list[Role | None]:
    """Every text under a key such as `refs` is a reference."""
    roles = list(map(_get_text_role, names))
    if Role.SOURCE in roles:  # elsewhere, `mt` is Maltese
        roles = [
            Role.HYPOTHESIS if name.casefold() == "mt" else role
            for name, role in zip(names, roles, strict=True)
        ]
    for parent in {name.partition(".")[0] for name in names if "." in name}:
        if parent.casefold() in labels.PLURAL_TARGET_WORDS:
            for index in find_texts_under(parent, names):
                roles[index] = Role.REFERENCE
    return roles


def find_texts_under(parent: str, names: Sequence[str]) -> list[int]:
    """The indexes of the keys under `parent` that are named as text (`refs.A.text`), or else of all."""
    children = [
        index for index, name in enumerate(names) if name.casefold().startswith(f"{parent.casefold()}.")
    ]
    words = labels.TEXT_WORDS | labels.TARGET_WORDS
    texts = [index for index in children if names[index].rpartition(".")[2].casefold() in words]
    return texts or [index for index in children if not get_metadata_role(names[index])]
