import json
import resource
import shutil
import signal
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file, save_file

from models.family import Example
from orchestrator.config.settings import DecodeSettings
from orchestrator.errors import UserError
from orchestrator.storage.checkpoints import Checkpoint, Checkpoints
from orchestrator.storage.model_folder import open_model
from orchestrator.storage.stored_model import StoredModel
from tests.support import SHAPES, random_model

LOAD_ELSEWHERE = """
import json, sys, torch
from models.family import Example
from orchestrator.storage.model_folder import open_model
torch.set_num_threads(1)
models = [open_model(folder).network(torch.device("cpu")) for folder in sys.argv[1:]]
print(json.dumps([m.logits(m([Example(3, 4, [7, 8], [9])]).hidden[:2]).tolist() for m in models]))
"""


def test_a_new_process_gets_the_same_logits(trained_run, tmp_path):
    vocabulary, expected = open_model(trained_run.path).vocabulary, []
    for name, shape in SHAPES.items():
        model = random_model(shape, vocabulary.symbols).eval()
        StoredModel(tmp_path / name, model.settings, DecodeSettings(), ["en-de"], vocabulary).save(
            model.state_dict(), {}
        )
        expected.append(model.logits(model([Example(3, 4, [7, 8], [9])]).hidden[:2]))
    output = subprocess.check_output(
        [sys.executable, "-c", LOAD_ELSEWHERE, *(tmp_path / name for name in SHAPES)]
    )
    torch.testing.assert_close(torch.tensor(json.loads(output)), torch.stack(expected))


@pytest.mark.parametrize("fault", ["lacks the tensor embedding", "unexpected or misshapen tensor extra"])
def test_a_missing_or_extra_tensor_is_an_error(fault, trained_run, tmp_path):
    shutil.copytree(trained_run.model, tmp_path, dirs_exist_ok=True)
    weights = load_file(trained_run.model / "model.safetensors")
    weights["extra"] = weights.pop("embedding") if "lacks" in fault else torch.zeros(1)
    save_file(weights, tmp_path / "model.safetensors")
    with pytest.raises(UserError, match=fault):
        open_model(tmp_path).network(torch.device("cpu"))


def test_an_unknown_family_is_named(trained_run, tmp_path):
    record = shutil.copytree(trained_run.model, tmp_path / "model") / "model.json"
    record.write_text(record.read_text().replace('"transformer"', '"rnn"'))
    with pytest.raises(UserError, match=r"model\.json.*rnn"):
        open_model(record.parent)


def test_a_later_format_is_refused(tmp_path):
    (tmp_path / "model.json").write_text('{"format": 99}')
    with pytest.raises(UserError, match=r"has format 99.*upgrade raymt"):
        open_model(tmp_path)


def test_a_full_disk_is_a_clear_error_that_spares_earlier_checkpoints(tmp_path):
    checkpoints, tensors = Checkpoints(tmp_path), {"w": torch.ones(100_000)}
    checkpoints.save(1, Checkpoint(tensors, {}, {"step": 1}), [])
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))  # writes fail part-way, as on a full disk
    try:
        with pytest.raises(UserError, match="free some space"):
            checkpoints.save(2, Checkpoint(tensors, {}, {"step": 2}), [])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert checkpoints.latest()[0].progress == {"step": 1}
    assert len(list(tmp_path.iterdir())) == 2
