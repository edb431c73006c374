import pytest

from orchestrator.config.loading import load
from orchestrator.config.schema import resolve
from orchestrator.errors import UserError
from tests.support import TINY, tiny_settings


def test_later_layers_win_and_paths_start_from_their_own_file(tmp_path, monkeypatch):
    (tmp_path / "my base").mkdir()
    (tmp_path / "my base/base.yaml").write_text(
        "seed: 5\nmodel: {layers: 3, width: 64}\n"
        "data:\n  directions: [en-no]\n  train: a b/train.{lang}\n  valid: {en: v.txt, no: ../v.no}\n"
    )
    (tmp_path / "child.yaml").write_text("extends: my base/base.yaml\nmodel.layers: 4\nseed: 6\n")
    monkeypatch.chdir(tmp_path)
    settings = resolve(load("child.yaml", ["seed=7", "data.test=t #1.{lang}"]).values)
    assert (settings.seed, settings.model.layers, settings.model.width, settings.model.heads) == (7, 4, 64, 8)
    assert settings.data.train[0].corpus == f"{tmp_path}/my base/a b/train.{{lang}}"
    assert settings.data.valid[0].corpus == {"en": f"{tmp_path}/my base/v.txt", "no": f"{tmp_path}/v.no"}
    assert settings.data.test[0].corpus == f"{tmp_path}/t #1.{{lang}}"


@pytest.mark.parametrize(
    ("typed", "key", "value"),
    [
        ("optimizer.lr=1e-3", "optimizer.lr", 0.001),
        ("optimizer.lr = .5", "optimizer.lr", 0.5),
        ("train.batch_tokens=32k", "train.batch_tokens", 32_000),
        ("train.steps=1.5M", "train.steps", 1_500_000),
        ("train.steps=1e5", "train.steps", 100_000),
        ("train.steps=100_000", "train.steps", 100_000),
        ("data.directions=EN-de,en->fr", "data.directions", ["en-de", "en-fr"]),
        ("model.tags=no", "model.tags", False),
        ("model={layers: 5}", "model.layers", 5),
        ("evaluate.missing_words=0.3,0.5", "evaluate.missing_words", [0.3, 0.5]),
        ("train.patience=null", "train.patience", None),
        ("train.patience=None", "train.patience", None),
        ("loss.source=None", "loss.source", "none"),
        ("model.family=LM4MT", "model.family", "lm4mt"),
    ],
)
def test_values_as_people_type_them(typed, key, value):
    assert tiny_settings(typed).dotted()[key] == value


def test_regions_in_directions():
    data = tiny_settings("data.directions=[en-zh-CN, pt-BR-en, en-sr_latn]").data
    assert data.directions == ["en-zh_CN", "pt_BR-en", "en-sr_Latn"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows(encoding, tmp_path):
    (tmp_path / "e.yaml").write_bytes(f"extends: {TINY}\r\ndescription: α\r\nseed: 3".encode(encoding))
    assert load(str(tmp_path / "e.yaml")).values.items() >= {"seed": 3, "description": "α"}.items()


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model.layrs=3", "unknown setting model.layrs; did you mean model.layers"),
        ("alpha=0.1", "did you mean loss.alpha"),
        ("train.steps", "not an override"),
        ("train.steps=0", "train.steps cannot be 0"),
        ("train.steps=2.5", "train.steps cannot be 2.5"),
        ("model.layers=true", "model.layers cannot be true"),
        ("model.dropout=1.5", "model.dropout cannot be 1.5: expected a value less than 1"),
        ("optimizer.lr=.nan", "optimizer.lr cannot be nan"),
        ("optimizer.lr=0,001", "optimizer.lr cannot be '0,001'"),
        ("model.heads=5", r"model.heads \(5\) must divide model.width \(32\)"),
        ("model.family=rnn", "expected transformer, lm4mt, mixing or FILE.py:Class"),
        ("model=3", "model takes keys with values"),
        ("optimizer.warmup=500", r"optimizer.warmup \(500\) is past train.steps"),
        ("data.directions=english", "expected a direction such as en-de"),
        ("data.valid=[]", "data.valid is missing"),
        ("data.test={corpus: x, directions: de-en}", "no trained direction ends in"),
        ("data.train={corpus: x, limt: 3}", "unknown setting data.train.limt"),
        ("seed=[1", "seed is not valid YAML"),
        ("sweep.gird={seed: [1]}", "did you mean grid"),
        ("sweep.grid.model.layrs=[1]", "unknown setting model.layrs"),
    ],
)
def test_mistakes_are_named(override, message):
    with pytest.raises(UserError, match=message):
        tiny_settings(override)


BOMB = "a: &a [x, x, x, x, x, x, x, x]\n" + "".join(
    f"{b}: &{b} [{', '.join([f'*{a}'] * 8)}]\n" for a, b in zip("abcdefghi", "bcdefghij", strict=True)
)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed: 1\nseed: 2\n", "line 2 is not valid YAML: found duplicate key"),
        ("model:\n\tlayers: 2\n", "line 2 is not valid YAML"),
        ("model: {layers: 2}\nmodel.layers: 3\n", "model.layers is set twice"),
        ("", "holds no settings"),
        ("extends: e.yaml\n", "extends itself"),
        ("sweep.arms.a: {extends: nowhere}\n", "there is no experiment file"),
        ("seed: !!python/object/apply:os.getcwd []\n", "not valid YAML"),
        ("seed: " + "[" * 5000, "nests over 20 deep"),
        ("seed: &a [*a]\n", "over 200,000 values"),
        (BOMB, "over 200,000 values"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_files_are_refused(text, message, tmp_path):
    (tmp_path / "e.yaml").write_text(text)
    with pytest.raises(UserError, match=message):
        load(str(tmp_path / "e.yaml"))


def test_a_link_keeps_its_own_name(tmp_path):
    (tmp_path / "train.csv").symlink_to(tmp_path / "0f3a")
    assert tiny_settings(f"data.train={tmp_path}/train.csv").data.train[0].corpus.endswith("train.csv")
