"""What stops a run before it spends anything, and what lets it go on."""

import platform
import threading
from types import SimpleNamespace

import pytest
import torch
from torch._dynamo.testing import CompileCounter

from models.fast.training import compile_layers
from orchestrator import driver
from orchestrator.errors import UserError
from orchestrator.hardware import default_device, in_halves
from orchestrator.storage.run_folder import RunFolder
from orchestrator.training import preflight
from orchestrator.training.background import Background
from tests.support import accelerated, random_examples, random_model

CPU = torch.device("cpu")


def test_a_card_that_torch_cannot_use_names_the_driver_unless_it_is_hidden(tmp_path, monkeypatch):
    (tmp_path / "nvidia0").touch()
    (tmp_path / "version").write_text(
        "NVRM version: NVIDIA UNIX x86_64 Kernel Module  535.183.01  Sun May 12"
    )
    monkeypatch.setattr(driver, "DEVICES", tmp_path)
    monkeypatch.setattr(driver, "DRIVER", tmp_path / "version")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    with pytest.raises(UserError, match=r"NVIDIA driver 535\.183\.01; update the driver"):
        default_device()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert default_device() == CPU


def test_a_node_that_cannot_see_the_run_is_named(tmp_path):
    with pytest.raises(UserError, match=f"on {platform.node()}, .* cannot be seen"):
        preflight.check_node(RunFolder(tmp_path / "run"), CPU)


def test_an_exchange_that_hangs_is_given_up(tmp_path, monkeypatch):
    (run := RunFolder(tmp_path)).record_file.touch()
    over = threading.Event()
    hanging = SimpleNamespace(count=2, sum=lambda tensor: over.wait() and tensor)
    monkeypatch.setattr(preflight, "Workers", lambda: hanging)
    monkeypatch.setattr(preflight, "SECONDS_TO_EXCHANGE", 0.05)
    with pytest.raises(UserError, match=r"cannot exchange gradients \(no answer"):
        preflight.check_node(run, CPU)
    over.set()


def test_decoding_that_runs_out_of_memory_takes_fewer_lines():
    def doubled(items):
        if len(items) > 2 or 99 in items:
            raise torch.OutOfMemoryError
        return [2 * item for item in items]

    assert in_halves(doubled, list(range(7))) == [0, 2, 4, 6, 8, 10, 12]
    with pytest.raises(UserError, match="a single sentence does not fit"):
        in_halves(doubled, [1, 99])


def test_writing_in_the_background_keeps_its_order_ends_before_a_failure_does_and_reports_its_own():
    background, done, may_write = Background(), [], threading.Event()
    with pytest.raises(KeyboardInterrupt), background.running():
        background.do(lambda: may_write.wait() and done.append("checkpoint"))
        background.do(lambda: done.append("upload"))
        done.append("update")
        may_write.set()
        raise KeyboardInterrupt
    assert done == ["update", "checkpoint", "upload"]
    with pytest.raises(ZeroDivisionError), background.running():
        background.do(lambda: 1 / 0)


def test_a_process_that_trains_many_trials_compiles_each():
    with torch._dynamo.config.patch(recompile_limit=1):
        for width in (16, 32):
            model = accelerated(random_model({"family": "lm4mt", "layers": 1, "width": width}))
            compile_layers(model, graphs := CompileCounter())
            model(random_examples([(3, 4)]))
            assert graphs.frame_count
