"""The layouts of today's data sets: nested keys, lists, chats, rows with a direction, and containers."""

import json
import os
import zipfile

import openpyxl
import pandas
import pyarrow as pa
import pytest
from pyarrow import feather, parquet

from orchestrator.cli.corpus_arguments import texts_of
from orchestrator.config.data import Corpus
from orchestrator.data.corpora import locate
from orchestrator.data.formats.labels import parse_direction
from orchestrator.data.formats.rows import get_references
from orchestrator.data.outputs import read_sources
from orchestrator.errors import UserError
from tests.data.samples import (
    ENGLISH,
    GERMAN,
    INDONESIAN,
    OTHER_GERMAN,
    PAIRS,
    create_chat,
    create_flores_records,
    create_wmt24pp_records,
    create_wmt_xml,
    write_lines,
    write_records,
)

INDONESIAN_PAIRS = list(zip(ENGLISH, INDONESIAN, strict=True))


def read_corpus(*paths, languages="en,de", columns=None):
    texts = texts_of(list(map(str, paths)), languages.split(","), columns)
    return [row for text in texts for row in text.read()]


def write_arrow_stream(path, records):
    table = pa.Table.from_pylist(records)
    with pa.ipc.new_stream(str(path), table.schema) as writer:
        writer.write_table(table, max_chunksize=2)


WRITERS = {
    "a.jsonl": write_records,
    "a.json": lambda path, records: path.write_text(json.dumps({"data": records}, indent=1)),
    "a.parquet": lambda path, records: parquet.write_table(pa.Table.from_pylist(records), path),
    "a.feather": lambda path, records: feather.write_feather(pa.Table.from_pylist(records), path),
    "a.arrow": write_arrow_stream,
}
RECORDS = {
    "terms": lambda en, de: {"en": en, "de": de, "terms": [{"en": "train", "de": "Zug"}]},
    "terms by word": lambda en, de: {"en": en, "de": de, "terms": {"source": "Quelle", "de": "von"}},
    "translation": lambda en, de: {"id": "7", "translation": {"de": de, "en": en}},
    "nested text": lambda en, de: {"en": {"text": en, "url": "a.org"}, "de": {"text": de, "url": "b.org"}},
    "nested roles": lambda en, de: {
        "source": {"lang": "de", "text": de},
        "target": {"lang": "en", "text": en},
    },
    "nested pair": lambda en, de: {"source": "crawl", "pair": {"src": en, "tgt": de}},
    "provenance": lambda en, de: {"source": "crawl", "text": en, "translation": de},
    "chat": lambda en, de: {"messages": [{"role": "system", "content": "Translate."}, *create_chat(en, de)]},
    "chat in parts": lambda en, de: {
        "messages": create_chat(*([{"type": "text", "text": t}] for t in (en, de)))
    },
    "sharegpt": lambda en, de: {
        "lang": "de-en",
        "conversations": [{"from": "human", "value": de}, {"from": "gpt", "value": en}],
    },
    "wmt25": lambda en, de: {
        "src_lang": "en",
        "tgt_lang": "de_DE",
        "src_text": en,
        "refs": {"refA": {"ref": de}},
    },
    "wmt26": lambda en, de: {
        "src_lang": "eng_Latn",
        "tgt_lang": "deu_Latn",
        "src_text": en,
        "refs": {"refPE": de},
    },
    "camel case": lambda en, de: {
        "sourceLang": "deu",
        "targetlang": "eng",
        "sourceString": de,
        "targetString": en,
    },
    "list of codes": lambda en, de: {"langs": ["de", "en"], "src": de, "tgt": en},
    "translations": lambda en, de: {
        "source": en,
        "translations": [{"lang": "fr", "text": "Non."}, {"lang": "de", "text": de}],
    },
    "other meaning": lambda en, de: {"direction": "ltr", "from": "the web", "source": en, "target": de},
}


@pytest.mark.parametrize("layout", RECORDS)
def test_each_layout_gives_the_same_pairs_in_each_format(layout, tmp_path):
    for name, write in WRITERS.items():
        write(tmp_path / name, [RECORDS[layout](*pair) for pair in PAIRS])
        assert read_corpus(tmp_path / name) == PAIRS, name
        reversed_text = locate(
            Corpus(corpus=str(tmp_path / name)), ["de", "en"], ["en", "de"]
        )  # as in training
        assert list(reversed_text.read()) == [pair[::-1] for pair in PAIRS], name


@pytest.mark.parametrize(
    "record",
    [
        {"en": ENGLISH, "de": GERMAN},
        {"sl": "de", "tl": "en", "srcs": GERMAN, "trgs": ENGLISH},
        {"doc_id": "d", "segments": [{"source": en, "target": de} for en, de in PAIRS]},
        {"messages": create_chat(*(text for pair in PAIRS for text in pair))},
    ],
)
def test_lists_of_segments_become_rows(record, tmp_path):
    for name, write in WRITERS.items():
        write(tmp_path / name, [record, record])
        assert read_corpus(tmp_path / name) == PAIRS * 2, name


@pytest.mark.parametrize(
    "references",
    [
        lambda a, b: {"refs": [a, b]},
        lambda a, b: {"refs": {"refA": a, "second": b}},
        lambda a, b: {"references": [{"text": a, "translator": "A"}, {"text": b, "translator": "B"}]},
        lambda a, b: {"ref1": a, "Reference 2": b, "hypothesis": "Nein."},
    ],
)
def test_every_reference_is_read(references, tmp_path):
    expected = list(zip(GERMAN, OTHER_GERMAN, strict=True))
    for name, write in WRITERS.items():
        write(
            tmp_path / name, [{"src": en} | references(*de) for en, de in zip(ENGLISH, expected, strict=True)]
        )
        assert list(map(get_references, read_corpus(tmp_path / name))) == expected, name


@pytest.mark.parametrize(
    "columns", ["item.q,item.a.value", "q,a", "item.q,answers[1].text"], ids=["path", "ending", "JMESPath"]
)
def test_columns_can_name_nested_keys(columns, tmp_path):
    records = [
        {"item": {"q": en, "a": {"value": de}}, "a": de, "answers": [{"text": "Nein."}, {"text": de}]}
        for en, de in PAIRS
    ]
    assert read_corpus(write_records(tmp_path / "a.jsonl", records), columns=columns) == PAIRS


@pytest.mark.parametrize("language", ["id", "is", "no", "sc"])
def test_a_key_is_a_language_only_if_all_of_it_names_one(language, tmp_path):
    records = [
        {
            "id": n,
            "no": n,
            "segment_id": f"a-{n}",
            "en_id": n,
            "is_bad_source": False,
            "src": en,
            "target": other,
        }
        for n, (en, other) in enumerate(INDONESIAN_PAIRS)
    ]
    assert (
        read_corpus(write_records(tmp_path / "a.jsonl", records), languages=f"en,{language}")
        == INDONESIAN_PAIRS
    )


def test_json_without_a_record_for_each_pair(tmp_path):
    assert read_corpus(write_records(tmp_path / "a.jsonl", PAIRS)) == PAIRS
    assert read_corpus(write_records(tmp_path / "a.json", [GERMAN]), languages="de") == list(zip(GERMAN))
    pandas.DataFrame(PAIRS, columns=["en", "de"]).to_json(tmp_path / "a.json")
    assert read_corpus(tmp_path / "a.json") == PAIRS


def test_tl_and_mt_are_languages_only_where_they_have_no_other_meaning(tmp_path):
    path = write_records(
        tmp_path / "a.jsonl", [{"sl": "en", "tl": "tl", "src": "Yes.", "mt": "Hindi.", "ref": "Oo."}]
    )
    assert read_corpus(path, languages="en,tl") == [("Yes.", "Oo.")]
    path = write_records(tmp_path / "a.jsonl", [{"src": "Yes.", "mt": "Le.", "ref": "Iva."}])
    assert read_corpus(path, languages="en,mt") == [("Yes.", "Iva.")]
    path = write_records(tmp_path / "a.jsonl", [{"tl": "Oo.", "mt": "Iva."}])
    assert read_corpus(path, languages="mt,tl") == [("Iva.", "Oo.")]


def test_one_language_of_a_source_and_a_target_is_found_by_the_detectors(tmp_path):
    path = write_records(tmp_path / "a.jsonl", [{"source": en, "target": de} for en, de in PAIRS])
    assert [read_corpus(path, languages=code) for code in ("en", "de")] == [
        list(zip(ENGLISH)),
        list(zip(GERMAN)),
    ]


def test_id_is_indonesian_if_it_holds_sentences(tmp_path):
    path = write_lines(tmp_path / "a.tsv", ["id\ten", *(f"{other}\t{en}" for en, other in INDONESIAN_PAIRS)])
    assert read_corpus(path, languages="en,id") == INDONESIAN_PAIRS
    path = write_records(tmp_path / "a.jsonl", [{"id": "1", "translation": {"en": "snow", "id": "salju"}}])
    assert read_corpus(path, languages="en,id") == [("snow", "salju")]
    path = write_records(tmp_path / "en-id_ID.jsonl", create_wmt24pp_records("en-id_ID", INDONESIAN))
    assert read_corpus(path, languages="en,id") == INDONESIAN_PAIRS


@pytest.mark.parametrize("columns", [None, "text,text"])
def test_files_with_one_language_in_each_row_are_sides(columns, tmp_path):
    english, indonesian = create_flores_records("eng", ENGLISH), create_flores_records("ind", INDONESIAN)
    contents = {
        "eng_Latn": english,
        "ind_Latn": indonesian,
        "a": english,
        "b": indonesian,
        "all": indonesian + english,
    }
    for name, records in contents.items():
        write_records(tmp_path / f"{name}.jsonl", records)
    for names in (["ind_Latn", "eng_Latn"], ["{lang}"], ["a", "b"], ["all"]):
        paths = [tmp_path / f"{name}.jsonl" for name in names]
        assert read_corpus(*paths, languages="eng_Latn,ind_Latn", columns=columns) == INDONESIAN_PAIRS, names


def test_sides_whose_ids_are_in_different_orders_are_rejected(tmp_path):
    write_records(tmp_path / "en.jsonl", create_flores_records("eng", ENGLISH))
    write_records(tmp_path / "de.jsonl", create_flores_records("deu", GERMAN)[::-1])
    with pytest.raises(UserError, match=r"has id 0 where .* has id 2"):
        read_corpus(tmp_path / "{lang}.jsonl")


MIXED_ROWS = [
    ("en", "de", *PAIRS[0]),
    ("en", "id", *INDONESIAN_PAIRS[0]),
    ("de", "en", *PAIRS[1][::-1]),
    ("id", "de", INDONESIAN[1], GERMAN[1]),
    ("EN", "DE", *PAIRS[2]),
]


@pytest.mark.parametrize(
    ("header", "row", "columns"),
    [
        ("langs,src,tgt", "{0}-{1},{2},{3}", None),
        ("tgt,src,Language Pair", "{3},{2},{0}_{1}", "src,tgt"),
        ("Source language,Target language,Source,Target", "{0},{1},{2},{3}", None),
        ("src_lang,tgt_lang,first,second", "{0},{1},{2},{3}", "first,second"),
        (None, "{0},{1},{2},{3}", None),
        (None, "{0}-{1},{2},{3}", "2,3"),
    ],
)
def test_rows_are_selected_and_oriented_by_their_direction(header, row, columns, tmp_path):
    lines = [row.format(*cells) for cells in MIXED_ROWS]
    path = write_lines(tmp_path / "a.csv", [header, *lines] if header else lines)
    assert read_corpus(path, columns=columns) == PAIRS
    reversed_columns = columns and ",".join(columns.split(",")[::-1])
    assert read_corpus(path, languages="de,en", columns=reversed_columns) == [pair[::-1] for pair in PAIRS]
    with pytest.raises(UserError, match=r"has rows in en-de, en-id, .* but none in en and fr"):
        read_corpus(path, languages="en,fr", columns=columns)


def test_records_whose_keys_name_other_languages_are_skipped(tmp_path):
    records = [{"translation": {source: a, target: b}} for source, target, a, b in MIXED_ROWS]
    assert read_corpus(write_records(tmp_path / "a.jsonl", records)) == PAIRS


def test_the_closest_variety_is_selected(tmp_path):
    codes = ["zh_TW", "zh_CN", "pt_BR", "pt_PT"]
    path = write_records(
        tmp_path / "a.jsonl", [{"lp": f"en-{c}", "source": "Yes.", "target": c} for c in codes]
    )
    assert read_corpus(path, languages="en,zh") == [("Yes.", "zh_CN")]
    assert read_corpus(path, languages="en,zho_Hant") == [("Yes.", "zh_TW")]
    with pytest.raises(UserError, match="both pt_BR and pt_PT for pt"):
        read_corpus(path, languages="en,pt")


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("pt-BR-en", ("pt-BR", "en")),
        ("en-pt-BR", ("en", "pt-BR")),
        ("en-US-de-DE", ("en-US", "de-DE")),
        ("eng_Latn_deu_Latn", ("eng_Latn", "deu_Latn")),
        ("en-sr_Cyrl_RS", ("en", "sr_Cyrl_RS")),
        ("en2de", ("en", "de")),
        ("ende", ("en", "de")),
        ("English to German", ("en", "de")),
        ("forward", None),
    ],
)
def test_spellings_of_a_direction(cell, expected):
    assert parse_direction(cell) == expected


def test_a_test_set_without_references_gives_its_sources(tmp_path):
    blind = [{"src_lang": "en", "tgt_lang": code, "src_text": en} for code in ("de", "fr") for en in ENGLISH]
    write_records(tmp_path / "a.jsonl", [*blind, {"src_lang": "de", "tgt_lang": "en", "src_text": "Ja."}])
    (tmp_path / "a.xml").write_text(create_wmt_xml([("src", "en", ENGLISH)]))
    write_lines(tmp_path / "a.csv", ["id,source", *(f"{n},{en}" for n, en in enumerate(ENGLISH))])
    write_lines(tmp_path / "a.txt", ENGLISH)
    for path in tmp_path.iterdir():
        assert list(read_sources(path, "en", "de")) == ENGLISH, path.name
        with pytest.raises(UserError, match="a test set without references"):
            read_corpus(path)


def test_an_empty_row_of_one_column_does_not_shift_a_side(tmp_path):
    write_lines(tmp_path / "en.csv", ["A title", "", "text", "", *ENGLISH[1:]])
    write_lines(tmp_path / "de.csv", ["text", GERMAN[0], "", GERMAN[2]])
    assert read_corpus(tmp_path / "{lang}.csv") == [("", GERMAN[0]), (ENGLISH[1], ""), PAIRS[2]]


def write_archive(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, lines in members.items():
            archive.writestr(name, "".join(f"{line}\n" for line in lines))
    return path


def test_zip_archives(tmp_path):
    extras = {
        "README": ["About."],
        "LICENSE": ["CC0"],
        "Books.de-en.ids": ["1\t1"],
        "Books.de-en.xml": ["<a/>"],
    }
    path = write_archive(
        tmp_path / "de-en.txt.zip", {"Books.de-en.de": GERMAN, "Books.de-en.en": ENGLISH} | extras
    )
    assert read_corpus(path) == PAIRS
    assert read_corpus(path, languages="de") == list(zip(GERMAN))
    path = write_archive(tmp_path / "a.zip", {"_about.txt": ["About."], "data/a.tsv": map("\t".join, PAIRS)})
    assert read_corpus(path) == PAIRS
    path = write_archive(
        tmp_path / "b.zip", {f"{split}.{code}": ["."] for split in "ab" for code in ("en", "de")}
    )
    with pytest.raises(UserError, match="not one file for each of en and de"):
        read_corpus(path)


def write_workbook(path, sheets):
    workbook = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    workbook.save(path)
    return path


def test_workbooks(tmp_path):
    rows = [[None, "Spring release"], [], [None, "German", "English"], *([None, de, en] for en, de in PAIRS)]
    sheets = {"Notes": [["Checked by", "the editor"]], "Text": [*rows, [], [None, 12, 1.5]]}
    assert read_corpus(write_workbook(tmp_path / "a.xlsx", sheets)) == [*PAIRS, ("1.5", "12")]
    assert read_corpus(write_workbook(tmp_path / "a.xlsx", {"Text": PAIRS})) == PAIRS
    with pytest.raises(UserError, match="'train' and 'test' could both be the corpus"):
        read_corpus(write_workbook(tmp_path / "a.xlsx", {"train": rows, "test": rows}))


@pytest.mark.parametrize(
    "lines", [["\t".join(pair) for pair in PAIRS], [json.dumps({"en": en, "de": de}) for en, de in PAIRS]]
)
def test_a_pipe_can_be_read_more_than_once(lines):
    read_end, write_end = os.pipe()
    os.write(write_end, "\n".join(lines).encode())
    os.close(write_end)
    try:
        assert [read_corpus(f"/dev/fd/{read_end}") for _ in range(2)] == [PAIRS, PAIRS]
    finally:
        os.close(read_end)


def test_wmt26_gives_each_direction_with_all_references(public_data):
    for languages, count, reference_count in (("cs,de", 315, 2), ("en,de", 198, 1), ("en,se", 198, 1)):
        rows = read_corpus(public_data / "wmt26/wmt26-genmt.jsonl", languages=languages)
        assert [len(get_references(row)) for row in rows] == [reference_count] * count
