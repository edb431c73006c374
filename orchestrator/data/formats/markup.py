"""TMX, XLIFF, and the test sets of WMT and IWSLT. Entities are neither fetched nor expanded."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from lxml import etree

from orchestrator.data.formats.labels import (
    describe_languages,
    describe_missing_labels,
    find_closest_labels,
    find_label,
    is_language_label,
    names_language,
    parse_language,
)
from orchestrator.data.formats.lines import open_bytes, read_lines
from orchestrator.data.formats.rows import (
    ANY_LANGUAGE,
    Entry,
    File,
    OneLanguageError,
    ReadRequest,
    Row,
    annotate_row,
)
from orchestrator.errors import UserError

XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
NATIVE_CODES = {"bpt", "ept", "it", "ph", "ut"}  # these hold the original file's markup, not text
ONE_LANGUAGE_ROOTS = ("mteval", "srcset", "refset")
TALK_TAGS = "doc|url|keywords|speaker|talkid|title|description|reviewer|translator|transcript"
Labels = dict[str, None]  # the language labels that the file has, in order


class Segment(NamedTuple):
    """A line of a test set in one language."""

    text: str
    origin: str | None
    row_id: str
    version: str | None  # which reference it belongs to


def read_xml(path: File, request: ReadRequest) -> Iterator[Row | Entry]:
    if (root := _get_root_tag(path)) not in LAYOUTS:
        raise UserError(
            f"{path} is XML of <{root}>, but raymt reads only TMX, XLIFF and WMT's and IWSLT's XML"
        )
    if root not in ONE_LANGUAGE_ROOTS:
        return _read_elements(path, root, request)
    _check_one_language(path, request)
    return _group_references(_read_elements(path, root, request))


def _read_elements(path: File, root: str, request: ReadRequest) -> Iterator[Any]:
    read, *tags = LAYOUTS[root]
    labels: Labels = {}
    is_complete = False
    for element in _parse_xml(path, "end", [f"{{*}}{tag}" for tag in tags]):
        for row in read(element, request, f"{path}, line {element.sourceline}", labels):
            is_complete = is_complete or type(row) is not tuple or all(row)
            yield row
        element.clear()  # keeps memory flat
        while element.getprevious() is not None:
            del element.getparent()[0]
    if is_complete:
        return
    if all(find_closest_labels(list(labels), language) for language in request.languages):
        raise OneLanguageError(f"{path} has no unit with text in {describe_languages(request.languages)}")
    raise UserError(describe_missing_labels(list(labels), request, str(path)))


def _check_one_language(path: File, request: ReadRequest) -> None:
    if len(request.languages) > 1:
        raise OneLanguageError(f"{path} holds one language")


def _group_references(segments: Iterable[Segment]) -> Iterator[Row]:
    """A file with several references repeats each document, under another `sysid` or `refid`."""
    groups: list[list[Segment]] = []
    by_id: dict[str, list[Segment]] = {}
    for segment in segments:
        group = by_id.get(segment.row_id)
        if not group or any(other.version == segment.version for other in group):
            groups.append(group := [])
            by_id[segment.row_id] = group
        group.append(segment)
    for first, *others in groups:
        yield annotate_row([first.text], first.origin, [other.text for other in others], first.row_id)


def _get_root_tag(path: File) -> str:
    return etree.QName(next(_parse_xml(path, "start"))).localname


def _parse_xml(path: File, event: str, tags: list[str] | None = None) -> Iterator[Any]:
    with open_bytes(path) as stream:
        try:
            for _, element in etree.iterparse(
                stream, [event], tag=tags, resolve_entities=False, no_network=True, load_dtd=False
            ):
                yield element
        except etree.XMLSyntaxError as error:
            raise UserError(
                f"{path}, line {error.lineno or 1:,} is not well-formed XML: {error.msg}"
            ) from None


def _get_text(element: Any, location: str) -> str:
    parts = [element.text or ""]
    for child in element:
        if child.tag is etree.Entity:
            raise UserError(f"{location} uses the entity {child.text}, which is not expanded; write it out")
        if isinstance(child.tag, str) and etree.QName(child).localname not in NATIVE_CODES:
            parts.append(_get_text(child, location))
        parts.append(child.tail or "")
    return "".join(parts)


def _read_tmx_unit(unit: Any, request: ReadRequest, location: str, labels: Labels) -> Iterator[Row]:
    variants = unit.findall("{*}tuv")
    unit_labels = [variant.get(XML_LANG) or variant.get("lang", "") for variant in variants]
    return _select_by_label(
        unit_labels, [variant.find("{*}seg") for variant in variants], request, location, labels
    )


def _read_xliff_unit(unit: Any, request: ReadRequest, location: str, labels: Labels) -> Iterator[Row]:
    """A `trans-unit` of XLIFF 1, or a `segment` of XLIFF 2. Only the source's language has to be declared."""
    declared = {name: value for parent in unit.iterancestors() for name, value in parent.items()}
    source, target = unit.find("{*}source"), unit.find("{*}target")
    reads = declared.get("source-language") or declared.get("srcLang", "")
    writes = declared.get("target-language") or declared.get("trgLang")
    writes = writes or (target is not None and target.get(XML_LANG))
    requested = (language for language in request.direction if language != ANY_LANGUAGE)
    writes = writes or next((language for language in requested if not names_language(reads, language)), "")
    return _select_by_label([reads, writes], [source, target], request, location, labels)


def _select_by_label(
    unit_labels: list[str], elements: list[Any], request: ReadRequest, location: str, labels: Labels
) -> Iterator[Row]:
    """A unit with either language of the direction is a row, so that one side reads as it does in a pair."""
    labels.update(dict.fromkeys(unit_labels))
    indexes = [find_label(unit_labels, language, location) for language in request.direction]
    if indexes[0] == indexes[1] is not None:  # a bare `pt` fits both pt_BR and pt_PT
        return
    if ANY_LANGUAGE in request.written_order:
        others = [index for index in range(len(elements)) if index not in indexes]
        if len(others) == 1:
            indexes[request.direction.index(ANY_LANGUAGE)] = others[0]
        elif others and ANY_LANGUAGE in request.languages:
            raise UserError(f"{location} has several languages; name the source with --src-lang")
    if indexes != [None, None]:
        chosen = [
            None if (index := indexes[side]) is None else elements[index] for side in request.side_indexes
        ]
        yield tuple("" if element is None else _get_text(element, location) for element in chosen)


def _read_wmt_document(document: Any, request: ReadRequest, location: str, _: Labels) -> Iterator[Entry]:
    """The source with all its references, or with the system's output if that is requested."""
    outputs = document.findall("{*}hyp") if request.is_hypothesis else []
    parts = [*document.findall("{*}src"), *(outputs or document.findall("{*}ref"))]
    codes = [
        parse_language(part.get("lang") or part.get("language", ""), request.direction) or ""
        for part in parts
    ]
    if not parts:
        return
    # A document may have references in several languages, and two of these may be the requested ones.
    matches = [
        indexes[0] for language in request.direction if (indexes := find_closest_labels(codes, language))
    ]
    chosen = sorted(list(dict.fromkeys([*matches, *range(len(parts))]))[:2])
    sides = [[index for index, code in enumerate(codes) if code == codes[first]] for first in chosen]
    if sides[0] == sides[-1]:
        sides = [sides[0][:1], sides[0][1:]]
    if outputs and len(sides[1]) > 1:
        raise UserError(f"{location} has several systems' outputs; save each as a file of its own")
    segments = [{seg.get("id"): _get_text(seg, location) for seg in part.iter("{*}seg")} for part in parts]
    direction = tuple(codes[side[0]] if side else None for side in sides)
    for key in dict.fromkeys(key for side in sides for index in side[:1] for key in segments[index]):
        texts = [[segments[index].get(key, "") for index in side] for side in sides]
        yield Entry(texts, direction, origin=document.get("origlang"))


def _read_iwslt_document(
    document: Any, request: ReadRequest, location: str, labels: Labels
) -> Iterator[Segment]:
    """A talk in one language. Its title and description are not among the segments."""
    parent, (language,) = document.getparent(), request.languages
    label = parent.get("trglang" if parent.tag != "srcset" else "srclang", "")
    labels[label] = None
    if language == ANY_LANGUAGE or not is_language_label(label) or find_closest_labels([label], language):
        for segment in document.iter("{*}seg"):
            row_id = f"document {document.get('docid')}, segment {segment.get('id')}"
            version = parent.get("refid") or document.get("sysid")
            yield Segment(_get_text(segment, location).strip(), document.get("origlang"), row_id, version)


Reader = Callable[[Any, ReadRequest, str, Labels], Iterator[Any]]
LAYOUTS: dict[str, tuple[Reader, *tuple[str, ...]]] = {  # by root: how to read the elements with these tags
    "tmx": (_read_tmx_unit, "tu"),
    "xliff": (_read_xliff_unit, "trans-unit", "segment"),
    "dataset": (_read_wmt_document, "doc"),
    **dict.fromkeys(ONE_LANGUAGE_ROOTS, (_read_iwslt_document, "doc")),
}


def read_tagged_talks(path: File) -> Iterator[Row]:
    """IWSLT's `train.tags` files: plain lines, between lines of a talk's address, title and so on."""
    is_tagged = re.compile(rf"\s*</?({TALK_TAGS})\b").match
    return ((line,) for line in read_lines(path) if not is_tagged(line))


def read_sgml(path: File, request: ReadRequest) -> Iterator[Row]:
    _check_one_language(path, request)
    return _group_references(_read_sgml_segments(path))


def _read_sgml_segments(path: File) -> Iterator[Segment]:
    """WMT's SGML has bare `&` and `<` that no parser accepts. Like sacrebleu, take each line as it stands."""
    attributes: dict[str, str] = {}
    for number, line in enumerate(read_lines(path), 1):
        if re.match(r"\s*<doc\s", line, re.IGNORECASE):
            attributes = {
                name.lower(): value for name, _, value in re.findall(r"""(\w+)=(["'])(.*?)\2""", line)
            }
        elif start := re.match(r"""\s*<seg\b(?:\s+id=["']?(\w+))?[^>]*>""", line, re.IGNORECASE):
            text = line[start.end() :].rstrip()
            if text[-6:].lower() != "</seg>" or "</seg>" in text[:-6].lower():
                raise UserError(
                    f"{path}, line {number:,} is not one whole <seg>; put each on a line of its own"
                )
            row_id = f"document {attributes.get('docid')}, segment {start[1]}"
            yield Segment(text[:-6].strip(), attributes.get("origlang"), row_id, attributes.get("sysid"))
