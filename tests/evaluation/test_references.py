"""`score`, `evaluate` and `likelihood` read the same rows and references from a file."""

import json
import unicodedata
from types import SimpleNamespace

import pytest
from click.testing import CliRunner
from sacrebleu.metrics import BLEU, TER

from orchestrator.cli import likelihood
from orchestrator.cli.evaluate import _add_columns
from orchestrator.cli.main import raymt
from orchestrator.errors import UserError
from orchestrator.evaluation.likelihood import Likelihood
from orchestrator.experiment.evaluation_plan import plan_for_outputs
from raymt import score
from tests.data.samples import (
    ENGLISH,
    GERMAN,
    INDONESIAN,
    OTHER_GERMAN,
    PAIRS,
    create_flores_records,
    create_wmt24pp_records,
    create_wmt_xml,
    write_lines,
    write_records,
)


def run_command(*arguments, **options):
    return CliRunner().invoke(raymt, list(map(str, arguments)), catch_exceptions=False, **options).stdout


def run_score(hypothesis, reference, *options, language="de"):
    return json.loads(
        run_command("score", "--hyp", hypothesis, "--ref", reference, "--lang", language, "--json", *options)
    )


def run_evaluate(hypothesis, test_entry):
    values = {"data.test": [test_entry], "data.directions": "en-de"}
    (evaluation,) = plan_for_outputs([str(hypothesis)], values).evaluations.values()
    return evaluation.carry_out()["test"]["en-de"][0]


def join_lines(lines):
    return "".join(f"{line}\n" for line in lines)


def join_records(records):
    return join_lines(map(json.dumps, records))


TRIPLES = list(zip(ENGLISH, OTHER_GERMAN, GERMAN, strict=True))
TEST_SETS = {  # with their number of references
    "en-de_DE.jsonl": (join_records(create_wmt24pp_records("en-de_DE", GERMAN)), 1),
    "roles.csv": (join_lines(["Source,Target", *map(",".join, PAIRS)]), 1),
    "named.de-en.csv": (join_lines(["source,target", *(f"{de},{en}" for en, de in PAIRS)]), 1),
    "tabs.txt": (join_lines(map("\t".join, PAIRS)), 1),
    "two.tsv": (join_lines(["src\trefA\trefB", *map("\t".join, TRIPLES)]), 2),
    "two.jsonl": (join_records({"en": en, "de": references} for en, *references in TRIPLES), 2),
    "two.xml": (
        create_wmt_xml(
            [("src", "en", ENGLISH), ("ref", "de", OTHER_GERMAN), ("ref", "de", GERMAN)],
            [("src", "en", ["A test suite has no references."])],
        ),
        2,
    ),
    "mixed.jsonl": (
        join_records(
            [
                {"langs": "en-id", "src": ENGLISH[0], "tgt": INDONESIAN[0]},
                {"langs": "de-en", "src": GERMAN[0], "tgt": ENGLISH[0]},
                *({"langs": "en-de", "src": en, "tgt": de} for en, de in PAIRS[1:]),
            ]
        ),
        1,
    ),
}


@pytest.mark.parametrize("name", TEST_SETS)
def test_score_and_evaluate_find_the_same_references(name, tmp_path):
    content, reference_count = TEST_SETS[name]
    (path := tmp_path / name).write_text(content)
    hypothesis = write_lines(tmp_path / "output", GERMAN)
    for scores in (run_score(hypothesis, path), run_evaluate(hypothesis, str(path))):
        assert scores["bleu"] == pytest.approx(100)
        assert scores["signatures"]["bleu"].startswith(f"nrefs:{reference_count}|")
    copied = write_lines(tmp_path / "copied", ENGLISH)
    assert run_score(copied, path, "--src", path, "--src-lang", "en")["copy_rate"] == 1


def test_an_id_is_not_an_indonesian_reference(tmp_path):
    reference = write_records(tmp_path / "ind_Latn.jsonl", create_flores_records("ind", INDONESIAN))
    scores = run_score(write_lines(tmp_path / "output", INDONESIAN), reference, language="ind_Latn")
    assert scores["bleu"] == pytest.approx(100)


def test_sgml_with_two_references(tmp_path):
    lines = []
    for system, references in (("A", OTHER_GERMAN), ("B", GERMAN)):
        lines += [
            f'<doc sysid="{system}" docid="d">',
            *(f'<seg id="{n}">{de}</seg>' for n, de in enumerate(references)),
        ]
    scores = run_score(write_lines(tmp_path / "output", GERMAN), write_lines(tmp_path / "a.sgm", lines))
    assert (round(scores["bleu"]), scores["signatures"]["bleu"][:7]) == (100, "nrefs:2")


def test_one_file_may_hold_the_output_and_the_reference(tmp_path):
    path = write_records(tmp_path / "a.jsonl", [{"src": en, "mt": mt, "ref": de} for en, mt, de in TRIPLES])
    xml = tmp_path / "a.xml"
    xml.write_text(
        create_wmt_xml([("src", "en", ENGLISH), ("ref", "de", GERMAN), ("hyp", "de", OTHER_GERMAN)])
    )
    expected = pytest.approx(BLEU().corpus_score(OTHER_GERMAN, [GERMAN]).score)
    assert [run_score(path, path)["bleu"], run_score(xml, xml)["bleu"]] == [expected, expected]


def test_columns_choose_the_reference(tmp_path):
    path = write_lines(tmp_path / "a.tsv", ["text\tdraft\tfinal", *map("\t".join, TRIPLES)])
    hypothesis = write_lines(tmp_path / "output", GERMAN)
    (entry,) = _add_columns([str(path)], "text,final", "en-de")
    assert run_score(hypothesis, path, "--columns", "final")["bleu"] == pytest.approx(100)
    assert run_evaluate(hypothesis, entry)["bleu"] == pytest.approx(100)


def test_outputs_are_matched_by_id(tmp_path):
    rows = [(f"{code}{n}", code, line) for code in ("cs", "en") for n, line in enumerate(GERMAN)]
    path = write_records(
        tmp_path / "a.jsonl",
        [
            {"doc_id": i, "src_lang": c, "tgt_lang": "de", "src_text": "Yes.", "refs": {"A": de}}
            for i, c, de in rows
        ],
    )
    outputs = [{"doc_id": row_id, "hypothesis": line} for row_id, _, line in reversed(rows)]
    hypothesis = write_records(tmp_path / "output.jsonl", outputs)
    for scores in (run_score(hypothesis, path, "--src-lang", "en"), run_evaluate(hypothesis, str(path))):
        assert (round(scores["bleu"]), scores["lines"]) == (100, 3)
    with pytest.raises(UserError, match=r"both cs and en for the source.*--src-lang"):
        run_score(hypothesis, path)
    with pytest.raises(UserError, match=r"has 0 row\(s\) with doc_id en2"):
        run_score(write_records(hypothesis, outputs[1:]), path, "--src-lang", "en")


@pytest.mark.parametrize("output", [GERMAN, [GERMAN[0], "", *GERMAN[1:]]])
def test_an_output_may_have_a_line_for_an_empty_row(output, tmp_path):
    path = write_lines(tmp_path / "a.tsv", ["\t".join(PAIRS[0]), "", *map("\t".join, PAIRS[1:])])
    hypothesis = write_lines(tmp_path / "output", output)
    for scores in (run_score(hypothesis, path), run_evaluate(hypothesis, str(path))):
        assert (round(scores["bleu"]), scores["lines"]) == (100, 3)


def test_a_source_is_never_taken_for_the_reference(tmp_path):
    path = write_records(tmp_path / "a.jsonl", [{"source": line} for line in ENGLISH])
    with pytest.raises(UserError, match="has 'source', but not de"):
        run_score(write_lines(tmp_path / "output", GERMAN), path)


def test_standard_input_may_hold_json_lines(tmp_path):
    reference, records = write_lines(tmp_path / "a.de", GERMAN), join_records({"hyp": de} for de in GERMAN)
    output = run_command("score", "--hyp", "-", "--ref", reference, "--lang", "de", "--json", input=records)
    assert json.loads(output)["bleu"] == pytest.approx(100)


def test_a_blank_reference_is_a_missing_one():
    hypotheses = [line.replace("die", "eine").replace("Zug", "Bus") for line in GERMAN]
    metric = TER()
    expected = metric.corpus_score(hypotheses, [GERMAN, [None, OTHER_GERMAN[1], None]]).score
    scores = score(hypotheses, [["", OTHER_GERMAN[1], " "], GERMAN], "de", metrics="ter")
    assert (scores["ter"], scores["signatures"]["ter"]) == (
        pytest.approx(expected),
        str(metric.get_signature()),
    )
    assert scores["reference_off_target"] == 0


def test_lines_without_any_reference_are_reported():
    with pytest.warns(match=r"no reference.*1 line\(s\), of which the first is line 2"):
        assert score(GERMAN, [GERMAN[0], "", GERMAN[2]], "de")["lines_without_reference"] == 1


def test_one_line_in_another_unicode_form_is_reported():
    references = GERMAN * 10
    mixed = [unicodedata.normalize("NFD", GERMAN[0]), *references[1:]]
    with pytest.warns(match="different Unicode forms"):
        assert score(mixed, references, "de")["bleu"] < 100
    assert "unicode_forms" not in score(mixed, mixed, "de")


def test_likelihood_prints_a_row_for_each_row_of_the_file(tmp_path, monkeypatch):
    model = SimpleNamespace(
        legs=lambda *_: [("en", "de")],
        likelihood=lambda sources, targets, *_: [Likelihood(-len(target), 1) for target in targets],
    )
    monkeypatch.setattr(likelihood, "find_model", lambda *_: None)
    monkeypatch.setattr(likelihood, "Model", lambda _: model)
    rows = ["lp\tsrc\ttgt", "en-de\tYes.\tJa.", "", "\t\t", "en-fr\tYes.\tOui.", "de-en\tNein.\tNo."]
    output = run_command("likelihood", "model", write_lines(tmp_path / "a.tsv", rows), "--json")
    assert [(row["line"], row["log_probability"]) for row in map(json.loads, output.splitlines())] == list(
        enumerate([-3, 0, 0, None, -5], 1)
    )
    output = run_command(
        "likelihood", "model", write_lines(tmp_path / "a.tsv", ["", "Yes.\tJa.", "", "No.\tNein."])
    )
    assert [line.split()[0] for line in output.splitlines()] == ["0.0000", "-3.0000", "0.0000", "-5.0000"]
