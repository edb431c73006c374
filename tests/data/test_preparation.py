import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.config.data import DataSettings
from orchestrator.config.loading import load
from orchestrator.data import cache, corpora, intake, preparation, synthetic
from orchestrator.data.characters import normalise, valid_text
from orchestrator.data.cleaning import SeenPairs
from orchestrator.data.detection import is_foreign
from orchestrator.data.parallel import Pool, local_pool
from orchestrator.data.preparation import Preparation
from orchestrator.errors import UserError

GOOD = list(synthetic.rows("synthetic/test", ["en", "de"]))
IN_THIS_PROCESS = Pool(None, 1)


def prepare(folder, pairs, pool=IN_THIS_PROCESS, **settings):
    if pairs is not None:
        (folder / "train.tsv").write_text("".join(f"{en}\t{de}\n" for en, de in pairs))
    settings = {
        "directions": "en-de",
        "train": str(folder / "train.tsv"),
        "valid": "synthetic/valid",
    } | settings
    return Preparation(DataSettings(**{"vocabulary": {"size": 600}} | settings), folder / "cache").run(pool)


def stored_pairs(prepared, direction="en-de"):
    columns = next(each for each in prepared.portions() if each.direction == direction)[1:3]
    sides = (map(prepared.vocabulary.decode, column.take(np.arange(len(column)))) for column in columns)
    return list(zip(*sides, strict=True))


def test_cleaning_accounts_for_every_pair_and_spares_evaluation_lines(tmp_path):
    held_out = next(synthetic.rows("synthetic/valid", ["en", "de"]))
    good = [pair for pair in GOOD[:20] if not any(map(is_foreign, pair, ("en", "de")))][:12]
    faults = {
        "empty": ("The dog.", " "),
        "too_long": ("dog " * 300, "Hund " * 300),
        "length_ratio": ("Yes.", "Der Hund sieht die Katze im Garten, weil die Frau das Kind sieht."),
        "copy": ("The  same.", "The same."),
        "wrong_language": ("The woman sees the dog in the garden.", "La femme voit le chien dans le jardin."),
        "held_out": (held_out[0] + " ", good[1][1]),
        "duplicate": good[0],
    }
    prepared = prepare(
        tmp_path, [*good, *faults.values()], clean={"wrong_language": True}, directions="en-de,de-en"
    )
    assert prepared.counts["en-de"] == prepared.counts["de-en"] == {"kept": 12} | dict.fromkeys(faults, 1)
    assert stored_pairs(prepared) == good
    assert stored_pairs(prepared, "de-en") == [pair[::-1] for pair in good]
    assert len(prepared.evaluation_sets("valid")[0].sources) == 100


def write_pairs(path, pairs):
    path.write_text("".join(f"{first}\t{second}\n" for first, second in pairs))
    return str(path)


def test_duplicates_are_found_across_corpora_in_each_direction(tmp_path):
    first, second = write_pairs(tmp_path / "a.tsv", GOOD[:30]), write_pairs(tmp_path / "b.tsv", GOOD[20:50])
    train = [first, {"corpus": second, "directions": "eng-deu,ger-eng_Latn"}, first]
    prepared = prepare(tmp_path, None, train=train)
    assert prepared.vocabulary.languages == ["de", "en"]
    assert (stored_pairs(prepared), prepared.counts["en-de"]["duplicate"]) == (GOOD[:50], 40)
    assert stored_pairs(prepared, "de-en") == [pair[::-1] for pair in GOOD[20:50]]


def test_a_pair_that_shares_either_side_with_a_test_line_is_dropped_or_else_counted(tmp_path):
    test = write_pairs(tmp_path / "test.tsv", [(GOOD[0][0], "Anders."), ("Otherwise.", GOOD[1][1])])
    assert stored_pairs(prepare(tmp_path, GOOD, test=test)) == GOOD[2:]
    prepared = prepare(tmp_path, GOOD, test=test, clean={"held_out": False})
    assert stored_pairs(prepared) == GOOD
    assert prepared.summary()[1].startswith("2 pair(s) of")


@pytest.mark.parametrize(("typed", "held_out"), [("şţ", "șț"), ("șț", "şţ")])
def test_romanian_is_learnt_and_read_in_the_spelling_of_the_validation_set(typed, held_out, tmp_path):
    def pairs(letters, numbers):
        return [(f"{n} cats and dogs", "{} pisicu{}e {}i câini".format(n, *letters[::-1])) for n in numbers]

    valid = write_pairs(tmp_path / "valid.tsv", [("Other words", pairs(held_out, [0])[0][1])])
    prepared = prepare(tmp_path, pairs(typed, range(9)), directions="en-ron", valid=valid)
    assert stored_pairs(prepared, "en-ron") == pairs(held_out, range(1, 9))
    assert prepared.vocabulary.romanian_spelling[:2] == held_out


@pytest.mark.parametrize(("language", "file"), [("zh_TW", "zho-TW"), ("bs", "bos"), ("yor", "yor")])
def test_language_cleaning_spares_a_good_corpus(language, file, public_data, tmp_path):
    files = {"en": "src.eng", language: f"ref.{file}"}
    train = {code: str(public_data / f"ntrex/newstest2019-{name}.txt") for code, name in files.items()}
    prepared = prepare(
        tmp_path,
        None,
        train=train,
        directions=f"en-{language}",
        valid=write_pairs(tmp_path / "valid.tsv", [("Yes.", "Da.")]),
        clean={"wrong_language": True},
        vocabulary={"size": 2000},
    )
    assert prepared.counts[f"en-{language}"]["wrong_language"] <= 3
    assert bool(prepared.notes) == (language == "bs")


def test_english_on_the_foreign_side_is_dropped_as_the_wmt_recipes_ask(tmp_path):
    clean = load("lm4mt/base").values["data.clean.wrong_language"]
    stray = ("This page is also available in other languages.", "Click here to read the rest of this page.")
    assert stray not in stored_pairs(prepare(tmp_path, [*GOOD, stray], clean={"wrong_language": clean}))


def test_training_says_that_a_side_is_in_another_language(tmp_path):
    french = list(synthetic.rows("synthetic/test", ["en", "fr"]))
    assert prepare(tmp_path, french).notes == ["the de side looks like fr"]


def test_chunks_processes_and_shards_change_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(intake, "CHUNK_ROWS", 1)
    monkeypatch.setattr(preparation, "CHUNKS_A_SHARD", 2)
    pairs = list(synthetic.rows("synthetic/train", ["en", "de"]))[:500]
    with local_pool() as pool:
        prepared = prepare(tmp_path, pairs[:300] + pairs[:250] + pairs[300:], pool)
    assert len(prepared.manifest["shards"]["en-de"]) == 4
    assert stored_pairs(prepared) == pairs


@given(st.lists(st.lists(st.integers(0, 30))))
def test_seen_pairs_behaves_like_a_set(batches):
    seen, plain = SeenPairs(), set()
    for batch in batches:
        expected = [value in plain or bool(plain.add(value)) for value in batch]
        assert seen.add(np.array(batch, np.uint64)).tolist() == expected


def test_a_changed_file_is_never_served_stale(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "LARGE_FILE", 0)
    monkeypatch.setattr(cache, "SETTLED_NANOSECONDS", 0)
    monkeypatch.setattr(corpora, "SAMPLE_ROWS", 1)
    first = prepare(tmp_path, GOOD)
    assert prepare(tmp_path, None).folder == first.folder
    path = tmp_path / "train.tsv"
    before = path.stat()
    path.write_bytes(path.read_bytes()[:-2] + b"!\n")  # the same size and modification time
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert stored_pairs(prepare(tmp_path, None))[-1][1].endswith("!")
    assert prepare(tmp_path, GOOD, max_length=30).folder != first.folder


def test_interrupted_and_concurrent_preparations_are_safe(tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(preparation, "write_record", interrupt)
        prepare(tmp_path, GOOD)
    with ThreadPoolExecutor(3) as threads:
        results = list(threads.map(lambda _: prepare(tmp_path, None), range(3)))
    assert all(stored_pairs(each) == GOOD for each in results)
    assert not list(tmp_path.glob("cache/.*partial"))


def test_the_vocabulary_sample_is_balanced_and_repeatable(tmp_path, monkeypatch):
    samples = []
    monkeypatch.setattr(intake.SharedVocabulary, "learn", lambda sample, *_: samples.append(sample))
    train = [
        {"corpus": "synthetic/train", "directions": "en-de"},
        {"corpus": "synthetic/test", "directions": "en-fr"},
    ]
    settings = DataSettings(train=train, valid="synthetic/valid", vocabulary={"sample": 300})
    for _ in range(2):
        located = Preparation(settings, tmp_path)
        located.intake.learn_vocabulary(list(located.texts.values()))
    german = [row[0] for row in synthetic.rows("synthetic/train", ["de"])]
    assert samples[0] == samples[1]
    assert (len(samples[0]), len(set(samples[0]) & set(german))) == (300, 100)
    assert set(samples[0]) & set(german[-6000:])


@pytest.mark.parametrize(
    ("pairs", "settings", "message"),
    [
        ([pair[::-1] for pair in GOOD], {}, "sides of .* are swapped"),
        (GOOD, {"max_length": 2}, r"no training pair is left .*200 too_long"),
        (GOOD, {"vocabulary": {"size": 50}}, "it needs at least 3"),
        ([], {}, "there is no text"),
    ],
)
def test_unusable_corpora_are_refused(pairs, settings, message, tmp_path):
    with pytest.raises(UserError, match=message):
        prepare(tmp_path, pairs, **settings)


@pytest.fixture(scope="module")
def vocabulary(tmp_path_factory):
    return prepare(tmp_path_factory.mktemp("vocabulary"), GOOD).vocabulary


@given(
    text=st.text(st.characters(codec="utf-8", exclude_characters="▁")) | st.just("<2de> ＜2en＞ </s> <unk>")
)
def test_any_text_is_ordinary_text_and_survives_encoding(text, vocabulary):
    (tokens,) = vocabulary.encode([text])
    assert vocabulary.decode(tokens) == valid_text(text) == " ".join(valid_text(text).split())
    assert valid_text(text) == normalise(text) or not text.isprintable() or "\ufffd" in text
    assert not set(tokens) & {*vocabulary.never_generated, vocabulary.symbols.end}


def test_scripts_that_are_long_in_bytes_or_short_in_characters_are_not_mistaken_for_bad_pairs(tmp_path):
    pairs = [
        (GOOD[0][0] * 2, "தமிழ்" * 30),
        ("The committee will reconsider the international proposal. " * 2, "委员会" * 6),
    ]
    assert prepare(tmp_path, GOOD + pairs, max_length=1000).counts["en-de"]["kept"] == len(GOOD) + 2
