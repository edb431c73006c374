import pytest

from orchestrator.config.data import Corpus
from orchestrator.config.languages import choose, is_same, language_code
from orchestrator.data.corpora import locate
from orchestrator.errors import UserError
from tests.support import tiny_settings


@pytest.mark.parametrize(
    "spellings",
    [
        "de deu ger deu_Latn DE",
        "zh zho cmn zho_Hans",
        "ar arb_Arab",
        "no nb nob_Latn",
        "pt_BR pob por-br",
        "qzz QZZ",
    ],
)
def test_spellings_of_one_language_are_the_same(spellings):
    first, *others = map(language_code, spellings.split())
    assert all(is_same(first, other) for other in others)


@pytest.mark.parametrize(
    ("asked", "offered", "chosen"),
    [
        ("zh_TW", "zho_Hans zho_Hant", "zho_Hant"),
        ("zh", "zh_TW zh_CN", "zh_CN"),
        ("zh", "zh_TW", "zh_TW"),
        ("zho_Hans", "zh_TW", None),
        ("sr", "srp_Latn srp_Cyrl", "srp_Cyrl"),
        ("pt_BR", "pt_PT", None),
        ("pt_BR", "pt_PT por", "por"),
        ("pt", "pt_PT pt_BR", None),
        ("twi", "aka_Latn twi_Latn", "twi_Latn"),
        ("yue", "zh", None),
        ("qzz_Latn", "qzz", "qzz"),
    ],
)
def test_a_script_or_region_counts_where_it_matters(asked, offered, chosen):
    assert choose(asked, offered.split()) == chosen


def test_a_direction_or_a_test_set_is_not_repeated_under_another_spelling():
    with pytest.raises(UserError, match="two different languages"):
        tiny_settings("data.directions=de-deu")
    with pytest.raises(UserError, match="two sets for"):
        tiny_settings("data.test={corpus: synthetic/test, directions: [en-de, eng-deu]}")


def test_lang_in_a_path_takes_any_spelling_and_asks_in_doubt(tmp_path):
    for name in ("eng_Latn", "zho-CN", "zho-TW", "pt_BR", "pt_PT", "english"):
        (tmp_path / f"dev.{name}").write_text(f"In {name}\n")
    corpus = Corpus(corpus=str(tmp_path / "*.{lang}"))
    assert list(locate(corpus, ["en", "zho_Hant"]).read()) == [("In eng_Latn", "In zho-TW")]
    with pytest.raises(UserError, match="both pt_BR and pt_PT for por"):
        locate(corpus, ["en", "por"])


def test_named_data_sets_take_any_spelling(public_data):
    for name in ("multi30k/val", "wmt14/test", "synthetic/test"):
        plain, flores = (locate(Corpus(corpus=name), each) for each in (["en", "de"], ["eng_Latn", "ger"]))
        assert plain.sample() == flores.sample()
