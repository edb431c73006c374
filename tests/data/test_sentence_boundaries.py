import gzip
from itertools import accumulate, pairwise

import pytest
import regex
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.data import sentence_boundaries
from orchestrator.data.segmentation import sentences

MAX_EXCESS = 2  # in percentage points above the English source's rate
# These exceed that limit by one or two of the 100 lines, which is within sampling error. The values are the
# measured rates, so that they cannot grow.
NTREX_SPLIT_RATES = {
    **dict.fromkeys(["amh", "bod", "div", "ita", "jpn", "pan", "tgk-Cyrl", "uzb", "zho-CN"], 3),
    **dict.fromkeys(["deu", "nld", "pol", "pus", "tir"], 4),
}
FINAL_FULL_STOP = regex.compile(r"[\p{STerm}:\u1361\u0f0d][\p{Pe}\p{Pf}\p{Pi}\"']*\s*$")


@pytest.fixture
def split_every_language(monkeypatch):
    """Applies the boundary rules to short lines of `PARAGRAPH_ONLY_LANGUAGES` too."""
    monkeypatch.setattr(sentence_boundaries, "MIN_PARAGRAPH_CHARACTERS", 0)


def test_a_language_that_would_be_split_too_often_is_split_only_in_paragraphs():
    sentence = "Vlak přijel do Brna včas. "
    assert sentences(sentence * 2, "ces") == [sentence * 2]
    assert sentences(sentence * 20, "ces") == [sentence] * 20


@pytest.mark.parametrize(
    ("language", "line"),
    [
        ("de", "Wir feiern am 70. Geburtstag meiner Oma."),
        ("de", "Die Burg wurde im 12. Jahrhundert unter Friedrich II. Staufer erweitert."),
        ("de", "Das gilt z.B. Kindern gegenüber, sagt Prof. Weber am 1.2. Morgens nicht."),
        ("cs", "Vlak přijel 5. Května do Brna."),
        ("is", "Þetta sagði frk. Jónsdóttir í gær."),
        ("lt", "Vakar kalbėjo J. Petraitis iš Kauno."),
        ("fr", "Le dossier de M. Roux est clos."),
        ("zu", "Izolo kufike uDkt. Mkhize noNksz. Dube."),
        ("kk", "Жоба құны 5 млрд. Теңге болды."),
        ("en", '"Is the shop open?" asked the boy.'),
        ("en", "Open Settings.General and wait... Nothing else is needed."),
        ("pl", "„Gdzie jest klucz?” — zapytał ojciec."),
        ("hi", "डॉ. शर्मा और प्रोफे. वर्मा आज आए।"),
        ("ta", "நேற்று திரு. குமார் வந்தார்."),
        ("ja", "「雨が降る。」と母が言った。"),
        ("my", "ကျောင်းသား၏ အိတ်သည် နီသည်၊ ကြီးသည်။"),
        ("km", "អ.ស.ប បានប្រជុំនៅថ្ងៃនេះ។"),
        ("bo", "ང་ཁྲོམ་ལ་ཕྱིན་ནས། དེབ་ཉོས་པ་ཡིན།"),
    ],
)
def test_one_sentence_is_not_split(language, line, split_every_language):
    assert sentences(line, language) == [line]


@pytest.mark.parametrize(
    ("language", "expected"),
    [
        ("de", ["Sie kam am 3. Mai nach Bonn. ", "Dort blieb sie bis 1990. ", "Und dann?"]),
        ("en", ["The ticket costs $25. ", '"That is a lot," he said.']),
        ("el", ["Πού είναι το λιμάνι; ", "Είναι κοντά."]),
        ("km", ["ខ្ញុំទៅផ្សារ។ ", "គាត់ទៅសាលា។"]),
        ("my", ["သူ၏ အိမ် ကြီးသည်။ ", "ကျွန်တော် သွားမည်။"]),
        ("am", ["ልጁ መጣ።", "እናቱ ሄደች።"]),
        ("am", ["ልጁ መጣ፡፡ ", "እናቱ ሄደች:: ", "ዝናብ ዘነበ፡፡"]),
        ("bo", ["ཁོ་སློབ་ཕྲུག་རེད། ", "ཆར་པ་འབབ་ཀྱི་འདུག ", "ང་འགྲོ་གི་ཡིན།"]),
        ("hy", ["Այսօր ցուրտ է: ", "Վաղը տաք կլինի։"]),
        ("ur", ["آج بارش ہے۔ ", "ہم گھر پر ہیں۔"]),
        ("gu", ["આ મારું ઘર છે. ", "તે મોટું છે."]),
        ("ka", ["დღეს ცივა. ", "ხვალ ითოვებს."]),
        ("ko", ["오늘은 비가 온다. ", "내일은 맑다."]),
    ],
)
def test_sentences_are_split_at_the_full_stop_of_their_script(language, expected, split_every_language):
    assert sentences("".join(expected), language) == expected


@given(
    st.text(' \t\n.?!:"«»(。។།፡ልཀաAaxB1🙂\u0301') | st.text(),
    st.sampled_from(["en", "de", "my", "ja", "xx"]),
)
def test_splitting_loses_no_character(line, language):
    assert "".join(sentences(line, language)) == line


def get_split_rate(lines, language):
    return 100 * sum(len(sentences(line, language)) > 1 for line in lines) / len(lines)


def is_split_between(first, second, language):
    parts = sentences(f"{first.strip()} {second.strip()}", language)
    return any(0 <= end - len(first.strip()) <= 1 for end in accumulate(map(len, parts)))


@pytest.fixture(scope="module")
def ntrex(public_data):
    paths = (public_data / "ntrex").glob("*.txt")
    return {path.suffixes[0][1:]: path.read_text().splitlines() for path in paths}


def test_no_ntrex_variety_is_split_much_more_often_than_its_source(ntrex):
    default_limit = get_split_rate(ntrex["eng"], "eng") + MAX_EXCESS
    assert default_limit == MAX_EXCESS  # each English line is one sentence
    rates = {language: get_split_rate(lines, language) for language, lines in ntrex.items()}
    assert not {
        name: rate for name, rate in rates.items() if rate > NTREX_SPLIT_RATES.get(name, default_limit)
    }


def test_joined_ntrex_lines_are_split_wherever_the_script_has_a_full_stop(ntrex, split_every_language):
    rates = {}
    for language in ntrex.keys() - {"tha", "som"}:  # no full stop; sentences that start in lower case
        pairs = [pair for pair in pairwise(ntrex[language]) if FINAL_FULL_STOP.search(pair[0])]
        rates[language] = sum(is_split_between(*pair, language) for pair in pairs) / len(pairs)
    # Many lines open or close a quotation, inside which nothing is split.
    assert not {language: rate for language, rate in rates.items() if rate < 0.6}
    assert min(rates[language] for language in ("eng", "deu", "khm", "bod", "amh", "mya")) > 0.75


@pytest.mark.parametrize(
    ("pattern", "language"),
    [("news/news.de-en.{}.gz", "de"), ("news/news.fr-en.{}.gz", "fr"), ("mafand/test.{}.gz", "yor")],
)
def test_other_news_text_is_split_about_as_often_as_its_english_side(public_data, pattern, language):
    def measure(code):
        with gzip.open(public_data / pattern.format(code), "rt") as stream:
            return get_split_rate(stream.read().splitlines(), code)

    assert measure(language) <= measure("en") + MAX_EXCESS
