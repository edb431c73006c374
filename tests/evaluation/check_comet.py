"""`make test-comet`: our COMET against unbabel-comet's, on real text."""

import json
import subprocess
from pathlib import Path
from statistics import fmean, stdev

import pytest

import raymt
from orchestrator.data.formats.lines import read_lines
from orchestrator.evaluation import comet

THEIR_PYTHON = Path(__file__).parents[2] / ".venv-comet/bin/python"


@pytest.fixture(scope="module")
def theirs(public_data, tmp_path_factory):
    rows = []
    for names in (
        ("de-fr.src.de", "de-fr.hyp.LT22.fr", "de-fr.ref.A.fr"),
        ("en-zh.src.en", "en-zh.hyp.Online-B.zh", "en-zh.ref.A.zh"),
    ):
        sides = (
            list(read_lines(public_data / f"wmt22-systems/generaltest2022.{name}"))[:40] for name in names
        )
        rows += zip(*sides, strict=True)
    rows += [(rows[0][0], "", rows[0][2]), (rows[1][0], rows[1][1] * 99, "Ẹ kú àárọ̀  🙂 ｆｕｌｌ")]
    folder = tmp_path_factory.mktemp("comet")
    samples = [dict(zip(("src", "mt", "ref"), row, strict=True)) for row in rows]
    (folder / "samples.json").write_text(json.dumps(samples))
    subprocess.run([THEIR_PYTHON, Path(__file__).with_name("by_unbabel_comet.py"), folder], check=True)
    return folder, rows


@pytest.mark.parametrize("name", ["like-wmt22", "without-reference"])
def test_every_line_agrees_within_1e_4(name, theirs):
    folder, rows = theirs
    expected = json.loads((folder / f"{name}.json").read_text())
    ours = comet.load(str(folder / name)).scores([raymt.Line(*row[:2], row[2:]) for row in rows], None)
    print(f"largest gap {max(abs(a - b) for a, b in zip(ours, expected, strict=True)):.1e}")
    assert stdev(expected) > 0.01
    assert ours == pytest.approx(expected, abs=1e-4)
    sources, outputs, references = zip(*rows, strict=True)
    scores = raymt.score(outputs, references, "fr", sources=sources, metrics=f"comet:{folder / name}")
    assert scores["comet"] == pytest.approx(fmean(expected), abs=1e-4)
