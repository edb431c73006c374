import bz2
import csv
import gzip
import json
import lzma
import tarfile

import pandas
import pyarrow as pa
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from lxml import etree
from pyarrow import parquet

from orchestrator.config.data import Corpus
from orchestrator.data.corpora import locate
from orchestrator.data.formats.columns import _is_code
from orchestrator.errors import UserError

PAIRS = [("Hello, you", "Hallo; du"), ("null", "NA"), ("007", "1,0"), ("Tea", "Tee")]
TSV = "".join(f"{en}\t{de}\n" for en, de in PAIRS)
CSV = '"Hello, you",Hallo; du\nnull,NA\n007,"1,0"\nTea,Tee\n'


def read(corpus, languages=("en", "de"), **options):
    corpus = {key: str(path) for key, path in corpus.items()} if isinstance(corpus, dict) else str(corpus)
    return list(locate(Corpus(corpus=corpus, **options), languages).read())


def write(path, content):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def tmx(pairs, codes=("en", "de"), doctype=""):
    units = "".join(
        "<tu>"
        + "".join(f'<tuv xml:lang="{c}"><seg>{t}</seg></tuv>' for c, t in zip(codes, pair, strict=True))
        + "</tu>\n"
        for pair in pairs
    )
    return f"{doctype}<tmx><body>{units}</body></tmx>"


def xliff(pairs, languages='source-language="en-US" target-language="de"'):
    units = "".join(
        f"<trans-unit><source>{a}<ph>&lt;br&gt;</ph></source><target><g>{b}</g></target>"
        "<alt-trans><target>a fuzzy match</target></alt-trans></trans-unit>"
        for a, b in pairs
    )
    namespace = 'xmlns="urn:oasis:names:tc:xliff:document:1.2"'
    return f"<xliff {namespace}><file {languages}><body><group>{units}</group></body></file></xliff>"


def iwslt(kind, languages, lines):
    segments = "".join(f'<seg id="{n}"> {line} </seg>\n' for n, line in enumerate(lines))
    talk = f'<doc docid="7"><title>A talk</title>\n{segments}</doc>'
    return f"<mteval><{kind} {languages}>{talk}</{kind}></mteval>"


ORDINARY = {
    "mac.tsv": TSV.replace("\n", "\r"),
    "mac.csv": "en,de\r" + CSV.replace("\n", "\r").rstrip(),
    "mac.jsonl": "\r".join(json.dumps({"en": en, "de": de}) for en, de in PAIRS),
    "array.jsonl": json.dumps([{"en": en, "de": de} for en, de in PAIRS], indent=2),
    "flores.jsonl": "\n".join(
        json.dumps({"sentence_deu_Latn": de, "sentence_eng_Latn": en}) for en, de in PAIRS
    ),
    "named.deu-eng.tsv": "".join(f"{de}\t{en}\n" for en, de in PAIRS),
    "job.xlf": xliff(PAIRS),
    "reverse.xliff": xliff([pair[::-1] for pair in PAIRS], 'source-language="de"'),
    "second.xlf": '<xliff srcLang="en" trgLang="de"><file>'
    + "".join(f"<unit><segment><source>{a}</source><target>{b}</target></segment></unit>" for a, b in PAIRS)
    + "</file></xliff>",
    "plain.tsv": TSV,
    "windows.tsv": "\ufeff" + TSV.replace("\n", "\r\n").rstrip(),
    "gaps.txt": "\n" + TSV.replace("\n", "\n\t\n\n", 2),
    "titled.tsv": "My corpus\n\nEN-us\tde_DE\n" + TSV,
    "reordered.tsv": "id\tGerman\tnote\tEnglish\n" + "".join(f"1\t{de}\t\t{en}\n" for en, de in PAIRS),
    "named.de-en.tsv": "".join(f"{de}\t{en}\n" for en, de in PAIRS),
    "numbered.tsv": "".join(f"{n}\t{en}\t{de}\n" for n, (en, de) in enumerate(PAIRS)),
    "quoted.tsv": "".join(f'"{en}"\t"{de}"\n' for en, de in [("en", "de"), *PAIRS, ("", "")]),
    "commas.tsv": "en,de\n" + CSV,
    "details.csv": "Corpus,\nExported,May\nBy,the editor\nStatus,final\nPage,1\n\nSource,Target\n" + CSV,
    "PACKED.TSV.GZ": gzip.compress(TSV.encode()),
    "plain.csv": CSV,
    "typed.csv": 'en, de\n"Hello, you", Hallo; du\nnull, NA\n007, "1,0"\nTea, Tee\n',
    "comma-in-title.csv": "Corpus, second edition\nen,de\n" + CSV,
    "roles.CSV": "Source,Target\n" + CSV,
    "sheet.csv": "\ufeffExport 2024,\r\n,\r\ntext_en,Deutsch\r\n" + CSV.replace("\n", "\r\n") + ",\r\n",
    "semicolons.csv": 'Hello, you;"Hallo; du"\nnull;NA\n007;1,0\nTea;Tee\n',
    "declared.csv": 'sep=;\nen;de\nHello, you;"Hallo; du"\nnull;NA\n007;1,0\nTea;Tee\n',
    "flat.jsonl": "\n".join(json.dumps({"DE": de, "id": 1, "EN": en}) for en, de in PAIRS) + "\n\n",
    "lines.json": "\ufeff"
    + "".join(json.dumps({"translation": {"en": en, "de": de}}) + "\r\n" for en, de in PAIRS),
    "array.json": json.dumps([{"en": en, "de": de} for en, de in PAIRS], indent=2),
    "wrapped.json": json.dumps({"data": [{"translation": {"en": en, "de": de}} for en, de in PAIRS]}),
    "regions.tmx": tmx([pair[::-1] for pair in PAIRS], ("DE-AT", "en-GB")),
    "wide.tmx": ('<?xml version="1.0" encoding="UTF-16"?>' + tmx(PAIRS)).encode("utf-16"),
    "packed.tsv.gz": gzip.compress(TSV.encode()),
    "packed.csv.bz2": bz2.compress(CSV.encode()),
    "packed.tmx.xz": lzma.compress(tmx(PAIRS).encode()),
    "packed.tsv.zst": pa.compress(TSV.encode(), "zstd", asbytes=True),
}


@pytest.mark.parametrize("name", ORDINARY)
def test_ordinary_files_give_the_same_pairs(name, tmp_path):
    assert read(write(tmp_path / name, ORDINARY[name])) == PAIRS


def test_lines_end_at_lf_or_crlf_only(tmp_path):
    write(tmp_path / "a.en", "a\rb\u2028c\x85d\x0c\r\ne\n\n\n")
    write(tmp_path / "a.de", "\ufeffx\ny")
    assert read(tmp_path / "a.{lang}") == [("a\rb\u2028c\x85d\x0c", "x"), ("e", "y")]


def test_a_large_file_may_end_its_lines_with_cr(tmp_path):
    lines = [f"Zeile {n}" for n in range(200_000)]
    assert read(write(tmp_path / "a.de", "\r".join(lines) + "\r"), ["de"]) == list(zip(lines))


def test_iwslts_test_sets_and_tagged_training_files(tmp_path):
    english, german = zip(*PAIRS, strict=True)
    write(tmp_path / "tst.en.xml", iwslt("srcset", 'srclang="english"', english))
    write(tmp_path / "tst.de.xml", iwslt("refset", 'srclang="english" trglang="german"', german))
    assert read(tmp_path / "tst.{lang}.xml") == PAIRS
    with pytest.raises(UserError, match="has 'german', but not en"):
        read({"en": tmp_path / "tst.de.xml", "de": tmp_path / "tst.en.xml"})
    for language, lines in (("en", english), ("de", german)):
        tags = "<url>http://example.org/7</url>\n<talkid>7</talkid>\n"
        write(tmp_path / f"train.tags.en-de.{language}", tags + "\n".join(lines))
    assert read(tmp_path / "train.tags.en-de.{lang}") == PAIRS


def test_tar_is_a_language_unless_the_file_is_an_archive(tmp_path):
    assert read(write(tmp_path / "dev.tar", "Kuira.\n"), ["tar"]) == [("Kuira.",)]
    with tarfile.open(tmp_path / "all.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "dev.tar")
    with pytest.raises(UserError, match="is an archive"):
        read(tmp_path / "all.tar.gz", ["tar"])


def test_tsv_is_read_as_pandas_wrote_it(tmp_path):
    awkward = [("Two\nlines.", "Zwei\n\nZeilen.\n"), ("A\ttab.", 'Ein "Wort".'), ('"Go," he said.', '"Geh."')]
    for index in (False, True):
        pandas.DataFrame(awkward + PAIRS, columns=["en", "de"]).to_csv(
            tmp_path / "a.tsv", sep="\t", index=index
        )
        assert read(tmp_path / "a.tsv") == awkward + PAIRS


def test_lines_survive_the_edges_of_read_blocks(tmp_path):
    lines = [f"{'ü' * (n % 97)}{n}" for n in range(9000)] + ["x" * 200_000]
    assert read(write(tmp_path / "a.de", "\r\n".join(lines)), ["de"]) == list(zip(lines))


def test_sides_of_different_lengths_are_refused_with_both_counts(tmp_path):
    write(tmp_path / "a.en", "x\n" * 100)
    write(tmp_path / "a.de", "y\n" * 99)
    with pytest.raises(UserError, match=r"a\.en has 100 lines but .*a\.de has 99 lines"):
        read(tmp_path / "a.{lang}")


def test_a_quote_in_tsv_is_text_and_numbers_in_json_keep_their_spelling(tmp_path):
    assert read(write(tmp_path / "a.tsv", '"Go\t"Geh"\nb"\tc\n')) == [('"Go', '"Geh"'), ('b"', "c")]
    assert read(write(tmp_path / "b.tsv", '"Say ""no"""\t"Nein"\n')) == [('Say "no"', '"Nein"')]
    assert read(write(tmp_path / "a.jsonl", '{"en": 1.50, "de": null}')) == [("1.50", "")]


def test_a_short_tsv_is_unquoted_only_if_its_header_is_quoted(tmp_path):
    assert read(write(tmp_path / "a.tsv", '"en"\t"de"\n"Go."\t"Geh."\n')) == [("Go.", "Geh.")]
    assert read(write(tmp_path / "b.tsv", '"Go."\t"Geh."\n')) == [('"Go."', '"Geh."')]


def test_globs_pair_up_in_order_and_lines_can_be_selected(tmp_path):
    (folder := tmp_path / "data [v2]").mkdir()
    for part in "ba":
        for language in ("en", "de"):
            write(folder / f"{part}.{language}", "".join(f"{part}{n}{language}\n" for n in (1, 2, 3)))
    assert read(folder / "*.{lang}", lines="even", limit=2) == [("a2en", "a2de"), ("b1en", "b1de")]


def test_columns_can_be_named_or_numbered(tmp_path):
    assert read(write(tmp_path / "a.csv", "x,y,z\n1,2,3\n"), columns={"en": "Z", "de": "x"}) == [("3", "1")]
    assert read(write(tmp_path / "b.csv", "a,b,c\n"), columns={"en": 3, "de": 2}) == [("c", "b")]


LAUGHS = '<!DOCTYPE tmx [<!ENTITY a "aaaaaaaaaa">' + "".join(
    f'<!ENTITY {b} "{f"&{a};" * 10}">' for a, b in zip("abcdefghi", "bcdefghij", strict=True)
)
FAULTY = {
    "latin.tsv": ("a\tb\nGrüße\tx\n".encode("latin-1"), "line 2 is not UTF-8"),
    "wide.tsv": (TSV.encode("utf-16"), "line 1 is not UTF-8"),
    "bare-wide.tsv": (TSV.encode("utf-16-le"), "line 1 has a zero byte"),
    "long.tsv": ("a\tb\n" + "x" * (2 << 20), "line 2 is over 1 MB"),
    "stray.tsv": (TSV + "a\tb\tc\n", "line 5 has 3 cell"),
    "broken.tsv": (TSV + "half a\nline\tZeile\n", "line 5 has 1 cell"),
    "codes.tsv": ("en\tde\nAA\tAA\n", "has language codes below it"),
    "other.tsv": ("en\tfr\na\tb\n", "has 'en', 'fr', but not en and de"),
    "half.tsv": ("English\tFrench\na\tb\n", "has 'English', 'French', but not en and de"),
    "twice.tsv": ("en\tde-AT\tde-CH\na\tb\tc\n", "could both be de"),
    "strings.xml": ("<resources><string>a</string></resources>", "XML of <resources>"),
    "film.srt": (
        "1\n00:00:01,000 --> 00:00:02,000\nHello\n",
        r"is subtitles \(\.srt\), which raymt does not read",
    ),
    "messages.po": ('msgid "a"\nmsgstr "b"\n', "is a localisation file"),
    "talk.xml": (iwslt("srcset", 'srclang="english"', ["Tea"]), "holds one language"),
    "french.xlf": (xliff(PAIRS, 'source-language="en" target-language="fr"'), "has 'en', 'fr', but not"),
    "one.txt": ("Just this.\nAnd that.\n", "has one column.*raymt translate"),
    "unnamed.tsv": (CSV, "no tab, but every line has ','"),
    "not.zip": (TSV, "as a zip archive"),
    "not.arrow": (TSV, "as Arrow"),
    "either.csv": ("a,b;c\nd;e,f\n", "both ',' and ';'"),
    "open.csv": (CSV + '"never closed,x\ny,z\n', "line 5 is not valid CSV"),
    "cut.jsonl": ('{"en": "a", "de": "b"}\n{"en": "a', "line 2 is not valid JSON"),
    "keys.jsonl": ('{"en": "a", "de": "b"}\n{"en": "a"}', "line 2 has 'en', but not en and de"),
    "list.jsonl": ('{"en": ["a", "c"], "de": "b"}', "the same number of segments"),
    "surrogate.jsonl": ('{"en": "\\ud800", "de": "b"}', "must be valid text"),
    "deep.json": ("[" * 100_000, "nests too deeply"),
    "cut.tsv.gz": (gzip.compress(TSV.encode() * 99)[:40], "cannot read"),
    "not.parquet": (TSV, "as Parquet"),
    "book.xlsx": ("PK", "as a workbook"),
    "cut.tmx": (tmx(PAIRS)[:-30], "not well-formed XML"),
    "french.tmx": (tmx(PAIRS, ("en", "fr")), "has 'en', 'fr', but not en and de"),
    "laughs.tmx": (tmx([("&j;", "x")], doctype=LAUGHS + "]>"), "entity"),
    "deep.tmx": (tmx([("<hi>" * 5000, "x")]), "not well-formed XML"),
}


@pytest.mark.parametrize("name", FAULTY)
def test_faulty_files_are_refused_by_name_line_and_cause(name, tmp_path):
    content, message = FAULTY[name]
    with pytest.raises(UserError, match=message) as refusal:
        read(write(tmp_path / name, content))
    assert name in str(refusal.value)


def test_external_entities_are_not_read(tmp_path):
    secret = write(tmp_path / "secret.txt", "hunter2")
    document = tmx([("&x;", "y")], doctype=f'<!DOCTYPE tmx [<!ENTITY x SYSTEM "{secret.as_uri()}">]>')
    with pytest.raises(UserError, match="entity &x;, which is not expanded"):
        read(write(tmp_path / "a.tmx", document))


def test_sgml_sides_must_hold_the_same_documents(tmp_path):
    for language, document in (("en", "a"), ("de", "b")):
        write(
            tmp_path / f"{language}.sgm",
            f'<doc docid="{document}" origlang="en">\n<seg id="1">AT&T <3</seg>\n</doc>',
        )
    assert read(tmp_path / "en.sgm", ["en"]) == [("AT&T <3",)]
    with pytest.raises(UserError, match="do not belong together"):
        read(tmp_path / "{lang}.sgm")


def write_sides(path, pairs):
    for language, side in zip(("en", "de"), zip(*pairs, strict=True), strict=True):
        write(path.with_name(f"a.{language}"), "".join(f"{line}\n" for line in side))


def write_csv(path, pairs, delimiter=",", quoting=csv.QUOTE_MINIMAL):
    with path.open("w", encoding="utf-8", newline="") as stream:
        csv.writer(stream, delimiter=delimiter, quoting=quoting).writerows([("en", "de"), *pairs])


def write_tmx(path, pairs):
    body = etree.SubElement(root := etree.Element("tmx"), "body")
    for pair in pairs:
        unit = etree.SubElement(body, "tu")
        for language, text in zip(("en", "de"), pair, strict=True):
            etree.SubElement(etree.SubElement(unit, "tuv", lang=language), "seg").text = text
    etree.ElementTree(root).write(path, encoding="utf-8")


def records(pairs):
    return [{"translation": {"en": en, "de": de}} for en, de in pairs]


NOT_XML = "".join(map(chr, [*range(9), 11, 12, *range(14, 32), 0xFFFE, 0xFFFF]))
WRITERS = {  # with the characters that the format cannot hold
    "a.{lang}": (write_sides, "\0\r\n\ufeff"),
    "a.tsv": (
        lambda path, pairs: write(path, "en\tde\n" + "".join(f"{a}\t{b}\n" for a, b in pairs)),
        "\0\r\n\t",
    ),
    "a.csv": (write_csv, "\0\r"),
    "b.csv": (lambda path, pairs: write_csv(path, pairs, ";", csv.QUOTE_ALL), "\0\r"),
    "a.jsonl": (
        lambda path, pairs: write(path, "\n".join(json.dumps(r, ensure_ascii=False) for r in records(pairs))),
        "",
    ),
    "a.json": (lambda path, pairs: write(path, json.dumps(records(pairs))), ""),
    "a.parquet": (lambda path, pairs: parquet.write_table(pa.Table.from_pylist(records(pairs)), path), ""),
    "a.tmx": (write_tmx, NOT_XML),
}


@pytest.mark.parametrize("name", WRITERS)
@given(data=st.data())
def test_any_unicode_pairs_survive_each_format(name, data, tmp_path_factory):
    writer, excluded = WRITERS[name]
    awkward = st.sampled_from([each for each in ' ,;|"\t\n\\<&\u2028\x85' if each not in excluded])
    text = st.text(st.characters(codec="utf-8", exclude_characters=excluded) | awkward, min_size=1).filter(
        str.strip
    )
    pairs = data.draw(st.lists(st.tuples(text, text), min_size=1, max_size=5))
    assume(not any(all(_is_code(cell.strip()) for cell in side) for side in zip(*pairs, strict=True)))
    writer(path := tmp_path_factory.mktemp("format") / name, pairs)
    assert read(path) == pairs


@pytest.mark.parametrize(
    ("name", "languages", "count", "first"),
    [
        ("formats/tico19.en-fr.tmx", "en fr", 3071, "about how long"),
        ("formats/omegat-instant-start.en-fr.tmx", "en fr", 46, "Menu Project New..."),
        ("formats/anki-ron.en-ro.txt", "ro en", 14_237, "Bună!"),
        ("formats/hf-wmt_en_ro-test.json", "en ro", 20, "UN Chief"),
        ("formats/hf-wmt14.hi-en.validation-00000-of-00001.parquet", "en hi", 520, ""),
        ("formats/magento.en-de.csv", "en de", 9676, "All"),
        ("wmt/newstest2013-*.{lang}.sgm", "en fr", 3000, "A Republican"),
        ("wmt/newstest2014-deen-*.{lang}.sgm", "de en", 3003, "Gutach"),
        ("wmt/newstest2016-deen-*.{lang}.sgm", "de en", 2999, ""),
        ("wmt/newsdev2016-enro-*.{lang}.sgm", "en ro", 1999, ""),
        ("wmt/newstest2020.de-fr.{lang}", "de fr", 1619, ""),
        ("wmt/wmttest2022.de-fr.all.xml", "de fr", 1984, "Hallo, ich habe"),
    ],
)
def test_public_files_give_their_published_counts(name, languages, count, first, public_data):
    rows = read(public_data / name, languages.split())
    assert len(rows) == count
    assert rows[0][0].startswith(first)


def test_test_sets_keep_their_original_language(public_data):
    rows = read(public_data / "wmt/newstest2014-deen-*.{lang}.sgm")
    assert sum(row.origin == "en" for row in rows) == 1503
    rows = read(public_data / "wmt/wmttest2022.de-fr.all.xml", ["de", "fr"])
    assert {row.origin for row in rows} == {"de"}
    assert [row[1] for row in rows] == [
        r[0] for r in read(public_data / "wmt22-systems/*.de-fr.ref.A.fr", ["fr"])
    ]
