"""The CUDA path against the plain one. These run on a real GPU and on the pretend one."""

from types import SimpleNamespace

import pytest
import torch
from torch.testing import assert_close

from models.decoder import PlainDecoder
from models.fast import attention
from models.fast.replay import ReplayingDecoder
from models.search import Search
from models.settings import Symbols
from orchestrator.hardware import is_gpu_memory_limited, limit_gpu_memory
from orchestrator.training import objectives
from orchestrator.training.objectives import TranslationObjective
from orchestrator.training.replicated_train_module import ReplicatedTrainModule
from orchestrator.training.start import Start
from orchestrator.workers import Workers
from tests.support import SHAPES, random_examples, random_model, share_of, tiny_settings

CUDA, BANNED = torch.device("cuda"), [0, 1, 3, 4]
# The first three have one shape, and the last another.
LENGTHS = [[(11, 11), (30, 40), (4, 9)], [(3, 20), (50, 8)], [(9, 9)] * 6, [(70, 90), (80, 60)]]
BATCHES = [random_examples(lengths, seed, vocabulary=43) for seed, lengths in enumerate(LENGTHS)]


def updater(shape, *overrides, device=CUDA, **changes):
    model = random_model(SHAPES[shape] | changes, Symbols(43, 1, 2))  # a vocabulary that needs padding
    settings = tiny_settings(f"model.family={model.settings.family}", "optimizer.eps=1e-3", *overrides)
    vocabulary = SimpleNamespace(never_generated=(), tags=lambda *_: (3, 4))
    return ReplicatedTrainModule(
        Start(model), TranslationObjective(settings, vocabulary), settings, Workers(), device
    )


def after_updates(ours, batches=BATCHES):
    rows = [ours.train_step(share_of(batch), step) for step, batch in enumerate(batches)]
    return {
        name: each.cpu() for name, each in ({"totals": torch.stack(rows)} | ours.model.state_dict()).items()
    }


@pytest.mark.parametrize(
    ("shape", "setting"),
    [
        ("transformer", "optimizer.name=adamw"),
        ("lm4mt", "loss.consistency=2"),
        ("mixing", "train.micro_batch_tokens=30"),
        ("like-t5", "train.freeze=[encoder.0.attention.key]"),
        ("like-qwen", "train.recompute=true"),
        ("lm4mt-beyond", "train.ema=0.5"),
    ],
)
def test_updates_equal_a_cpus(shape, setting):
    overrides = "train.precision=float32", "optimizer.name=adamw", setting
    ours, plain = (
        after_updates(updater(shape, *overrides, device=each)) for each in (CUDA, torch.device("cpu"))
    )
    assert_close(ours, plain, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("shape", ["lm4mt", "like-t5"])
def test_a_replayed_update_equals_an_eager_one_bit_for_bit(shape):
    """A resumed run records its graphs at other steps."""
    replayed, eager = (updater(shape, dropout=0.2) for _ in range(2))
    eager.size.most_replayed = 0
    assert "replayed graphs" in replayed.describe()
    assert "replayed graphs" not in eager.describe()
    assert_close(after_updates(replayed), after_updates(eager), rtol=0, atol=0)


@pytest.mark.parametrize("capability", [(7, 5), (9, 0)])
def test_float16_lowers_its_scale_until_the_gradient_fits_and_resumes_with_it(capability, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _=None: capability)
    monkeypatch.setattr(attention, "triton_fault", lambda _: None)
    half, full = (updater("lm4mt", f"train.precision={each}") for each in ("float16", "float32"))
    half.forward_backward.scale.factor *= 2**8
    for each in (half, full):
        each.compute_gradients(share_of(BATCHES[0]), 0)
    assert (half.gradients.values - full.gradients.values).norm() < 0.003 * full.gradients.values.norm()
    (resumed := updater("lm4mt", "train.precision=float16")).load_state_dict(half.state_dict())
    assert 2**15 < resumed.forward_backward.scale.factor == half.forward_backward.scale.factor < 2**23


@pytest.mark.parametrize("replays", [True, False])
def test_an_update_never_waits_for_the_gpu(replays):
    ours = updater("mixing")
    ours.size.most_replayed *= replays
    ours.train_step(share_of(BATCHES[0]), 0)
    torch.cuda.set_sync_debug_mode("error")
    try:
        row = ours.train_step(share_of(BATCHES[1]), 1)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert row.isfinite().all()


def test_graphs_are_given_up_first_when_memory_runs_out(monkeypatch):
    expected, loss_of_rows = after_updates(updater("transformer")), objectives.loss_of_rows

    def scarce(*arguments):
        if torch.cuda.is_current_stream_capturing():
            raise torch.OutOfMemoryError
        return loss_of_rows(*arguments)

    monkeypatch.setattr(objectives, "loss_of_rows", scarce)
    assert_close(after_updates(short := updater("transformer")), expected)
    assert "replayed graphs" not in short.describe()


def test_a_packed_trial_reports_out_of_memory_and_keeps_its_micro_batches(monkeypatch):
    def run_out_of_memory(*_):
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr(objectives, "loss_of_rows", run_out_of_memory)
    device = torch.device("cuda", 0)
    limit_gpu_memory(device, 0.5)
    try:
        with pytest.raises(torch.OutOfMemoryError):
            after_updates(updater("transformer"))
    finally:
        limit_gpu_memory(device, 1.0)
    assert not is_gpu_memory_limited()


def test_without_a_c_compiler_training_says_so_and_goes_on(monkeypatch, capsys):
    def fail(*_):
        raise RuntimeError("Failed to find C compiler")

    expected = after_updates(updater("transformer", "train.precision=float32", "optimizer.name=adamw"))
    monkeypatch.setattr(attention, "_attend", fail)
    attention.triton_fault.cache_clear()
    try:
        ours = updater("transformer", "train.precision=float32", "optimizer.name=adamw", "train.compile=true")
        assert_close(after_updates(ours), expected, rtol=1e-3, atol=1e-4)
        assert "block-masked attention" in ours.describe()
    finally:
        attention.triton_fault.cache_clear()
    assert "Failed to find C compiler); install gcc" in capsys.readouterr().out


def test_a_failed_compilation_falls_back_with_a_note(monkeypatch, capsys):
    def fail(*_, **__):
        raise RuntimeError("ptxas fatal")

    monkeypatch.setattr(torch, "compile", lambda *_, **__: fail)
    ours = updater("transformer", "train.compile=true")
    assert "compiled layers" in ours.describe()
    assert_close(after_updates(ours), after_updates(updater("transformer")))
    assert "compiled layers" not in ours.describe()
    assert "ptxas fatal" in capsys.readouterr().out


@pytest.mark.parametrize("shape", ["rotary", "lm4mt", "like-t5"])
def test_replayed_steps_give_what_plain_steps_give_from_batch_to_batch(shape):
    """Through dropping rows and outgrowing the cache."""
    model = random_model(SHAPES[shape] | {"layers": 1}, Symbols(13, 1, 2)).to(CUDA).eval()
    plain, replayed = (
        Search(each, 3, BANNED) for each in (PlainDecoder(model), ReplayingDecoder(model, torch.float32))
    )
    for seed, limits in enumerate([[3] * 31 + [30], [5, 3] * 16, [4] * 3]):
        examples = random_examples([(1 + (n + seed) % 9, 0) for n in range(len(limits))], seed, vocabulary=13)
        draws = torch.rand(len(limits), 3, 6, dtype=torch.float64).to(CUDA)
        ours, theirs = (
            each.beam(examples, limits, 4) + each.sample(examples, [5] * len(limits), draws, 1, 1)
            for each in (replayed, plain)
        )
        assert [[h.tokens for h in each] for each in ours] == [[h.tokens for h in each] for each in theirs]
