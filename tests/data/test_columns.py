"""Which files are sides and which columns are sentences, as the commands decide it."""

import json

import pytest

from orchestrator.cli.corpus_arguments import texts_of
from orchestrator.data import synthetic
from orchestrator.data.formats.lines import read_lines
from orchestrator.data.inspection import swapped_language
from orchestrator.errors import UserError

TRIPLES = list(synthetic.rows("synthetic/test", ["en", "de", "fr"]))[:12]
PAIRS = [(en, de) for en, de, _ in TRIPLES]


def read(folder, files, languages="en,de", columns=None):
    for name, content in files.items():
        (folder / name).write_text(content)
    texts = texts_of([str(folder / name) for name in files], languages.split(","), columns)
    for text in texts:
        text.refuse_misread()
    return [row for text in texts for row in text.read()]


def table(row, header=""):
    rows = (row.format(n=n, en=en, de=de, fr=fr) for n, (en, de, fr) in enumerate(TRIPLES))
    return {"a.tsv": "".join(f"{line}\n".replace("|", "\t") for line in [header, *rows] if line)}


@pytest.mark.parametrize(
    "row",
    [
        "news-{n}|{en}|{de}",
        "0.9{n}|{en}|https://example.org/a|{de}",
        "sports|{en}|{de}",
        "{en}|{de}|Licensed under CC0 by speaker {n}",
        "{fr}|{de}|{en}",
        "eng|deu|{en}|{de}",
        "deu|eng|{de}|{en}",
    ],
)
def test_ids_urls_categories_and_other_languages_are_passed_over(row, tmp_path):
    assert read(tmp_path, table(row)) == PAIRS


@pytest.mark.parametrize(
    ("row", "header", "columns"),
    [
        ("eng|deu|fra|{en}|{de}", "", "4,5"),
        ("row-{n}|{en}|{de}", "id|eng_text|tgt_text", "2,3"),
        ("row-{n}|{en}|{de}", "Zeile|Links|Rechts", "2,3"),
        ("{n}|{en}|{de}", "|0|1", "2,3"),
        ("{en}|{de}", "sentence1|sentence2", "1,2"),
        ("{en}|{de}", "yor|hau", "1,2"),
        ("{en}|{de}", "Inglés|Alemán", "Inglés, Alemán"),
        ("{de}|{en}", "source_de|target_fr", "2,1"),
        ("en|de|{en}|{de}", "src_lang|tgt_lang|first|second", "first,second"),
        ("{en}|{en}|{de}", "", "2,3"),
    ],
)
def test_a_doubtful_table_is_refused_until_its_columns_are_given(row, header, columns, tmp_path):
    with pytest.raises(UserError, match="--columns"):
        read(tmp_path, table(row, header))
    assert read(tmp_path, table(row, header), columns=columns) == PAIRS


@pytest.mark.parametrize(
    ("row", "kind"), [("doc_{n}|{de}", "ids"), ("http://a.org/{n}|http://b.org", "URLs")]
)
def test_a_side_without_sentences_is_refused(row, kind, tmp_path):
    with pytest.raises(UserError, match=f"has {kind}"):
        read(tmp_path, table(row))


def test_a_header_may_have_a_long_cell(tmp_path):
    assert read(tmp_path, table("{fr}|{de}|{en}", "A remark by the reviewer.|Deu Latn|English")) == PAIRS


def test_source_and_target_follow_the_direction_in_the_files_name(tmp_path):
    files = {"train.fon-ewe.csv": "source,target\nIn Fon.,In Ewe.\n"}
    assert read(tmp_path, files, "ewe,fon") == [("In Ewe.", "In Fon.")]


def test_sides_with_an_id_before_each_sentence_are_tables(tmp_path):
    sides = {f"a.{code}": table(f"{{n}}|{{{code}}}")["a.tsv"] for code in ("de", "en")}
    with pytest.raises(UserError, match="ids or numbers before its sentences"):
        read(tmp_path, sides)
    assert read(tmp_path, {f"{name}.tsv": text for name, text in sides.items()}) == PAIRS


def test_a_rows_id_is_not_indonesian(tmp_path):
    record = {"id": "a1", "en": "Good morning.", "text": "Selamat pagi."}
    with pytest.raises(UserError, match="but not id and en"):
        read(tmp_path, {"a.jsonl": json.dumps(record)}, "id,en")
    rows = read(tmp_path, {"a.jsonl": json.dumps(record | {"ind": "Selamat pagi."})}, "id,en")
    assert rows == [("Selamat pagi.", "Good morning.")]


@pytest.mark.parametrize(
    ("names", "languages"),
    [
        ("news.srp-Cyrl.txt news.eng.txt", "en,sr"),
        ("wol_Latn.dev eng_Latn.dev", "en,wo"),
        ("train-wolof.txt train-english.txt", "eng,wol"),
        ("a.en-wo.wo a.en-wo.en", "eng_Latn,wol_Latn"),
        ("target.txt train_en.txt", "en,qzz"),
        ("a.zh_tw a.zh_cn", "zho_Hans,zho_Hant"),
    ],
)
def test_sides_go_by_their_names(names, languages, tmp_path):
    files = dict(zip(names.split(), ["Second.\n", "First.\n"], strict=True))
    assert read(tmp_path, files, languages) == [("First.", "Second.")]


def test_one_known_language_on_the_wrong_side_proves_a_swap(public_data):
    english = list(read_lines(public_data / "ntrex/newstest2019-src.eng.txt"))[:12]
    for path in public_data.glob("ntrex/newstest2019-ref.[!e]*"):
        lines, languages = list(read_lines(path))[:12], ["eng", path.name.split(".")[1]]
        assert swapped_language(list(zip(lines, english, strict=True)), languages), path.name
        assert not swapped_language(list(zip(english, lines, strict=True)), languages), path.name
