"""Sentences and file writers that the tests of the readers share."""

import json

ENGLISH = [
    "The baker opens her shop before dawn.",
    "We missed the last train home.",
    "Snow covers the old bridge.",
]
GERMAN = [
    "Die Bäckerin öffnet ihren Laden vor Tagesanbruch.",
    "Wir haben den letzten Zug nach Hause verpasst.",
    "Schnee bedeckt die alte Brücke.",
]
OTHER_GERMAN = [
    "Noch im Dunkeln macht die Bäckerei auf.",
    "Der letzte Zug fuhr ohne uns ab.",
    "Auf der alten Brücke liegt viel Schnee.",
]
INDONESIAN = [
    "Tukang roti membuka tokonya sebelum fajar.",
    "Kami ketinggalan kereta terakhir.",
    "Salju menutupi jembatan tua itu.",
]
PAIRS = list(zip(ENGLISH, GERMAN, strict=True))


def write_lines(path, lines):
    path.write_text("".join(f"{line}\n" for line in lines))
    return path


def write_records(path, records):
    return write_lines(path, map(json.dumps, records))


def create_flores_records(code, lines):
    return [{"id": n, "iso_639_3": code, "iso_15924": "Latn", "text": line} for n, line in enumerate(lines)]


def create_wmt24pp_records(direction, targets):
    return [
        {"lp": direction, "segment_id": n, "is_bad_source": False, "source": source, "target": target}
        | {"original_target": "An earlier version."}
        for n, (source, target) in enumerate(zip(ENGLISH, targets, strict=True))
    ]


def create_chat(*turns):
    roles = ["user", "assistant"] * len(turns)
    return [{"role": role, "content": turn} for role, turn in zip(roles, turns, strict=False)]


def create_wmt_xml(*documents):
    """Each document is a list of (tag, language, lines)."""

    def create_part(tag, language, lines):
        segments = "".join(f'<seg id="{n}">{line}</seg>' for n, line in enumerate(lines))
        return f'<{tag} lang="{language}"><p>{segments}</p></{tag}>'

    bodies = ("".join(create_part(*part) for part in parts) for parts in documents)
    return f"<dataset>{''.join(f'<doc>{body}</doc>' for body in bodies)}</dataset>"
