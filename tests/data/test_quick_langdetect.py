from itertools import islice

import pytest
from langdetect import LangDetectException

from orchestrator.data import quick_langdetect
from orchestrator.data.formats.lines import read_lines

ODD_LINES = [
    "",
    " 12 ",
    "Hello",
    "NATO  UND die EU ",
    "a@b.de http://a.de so",
    "ab\tcd\xa0EF-GH",
    "Việt 北京",
]


def by_langdetect(line):
    (detector := quick_langdetect.factory().create()).append(line)
    try:
        return found if (found := detector.detect()) != "unknown" else None
    except LangDetectException:
        return None


@pytest.mark.parametrize("line", ODD_LINES)
def test_an_odd_line_gets_langdetects_verdict(line):
    assert quick_langdetect.detect(line) == by_langdetect(line)


def test_news_in_128_languages_gets_langdetects_verdicts(public_data):
    files = sorted(public_data.glob("ntrex/newstest2019-*.txt"))
    lines = [line[:length] for file in files for line in islice(read_lines(file), 2) for length in (12, None)]
    assert len(lines) > 500
    assert list(map(quick_langdetect.detect, lines)) == list(map(by_langdetect, lines))
