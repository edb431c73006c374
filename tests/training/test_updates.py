import copy
import platform

import pytest
import torch
from torch import distributed, multiprocessing
from torch.nn.functional import cross_entropy
from torch.testing import assert_close

from orchestrator.config.settings import LoraSettings
from orchestrator.errors import UserError
from orchestrator.training import gradients, objectives
from orchestrator.training.muon import muon
from orchestrator.training.objectives import LossOutput, Objective, TrainingMetrics, TranslationObjective
from orchestrator.training.replicated_train_module import ReplicatedTrainModule
from orchestrator.training.start import Start
from orchestrator.training.token_loss import summed_loss
from orchestrator.workers import Workers
from tests.support import SHAPES, random_examples, random_model, share_of, tiny_settings

# The second batch leaves one of two workers with nothing.
BATCHES = [random_examples([(11, 11), (101, 101), (4, 9)]), random_examples([(6, 5)], seed=1)]


def updater(*overrides, family="lm4mt"):
    settings = tiny_settings(
        f"model.family={family}", "train.precision=float32", "optimizer.eps=1e-3", *overrides
    )
    objective = TranslationObjective(settings, None)
    return ReplicatedTrainModule(
        Start(random_model(SHAPES[family])), objective, settings, Workers(), torch.device("cpu")
    )


def adapting():
    """Its frozen table has two new rows."""
    model = random_model(SHAPES["lm4mt"])
    shapes = {name: tensor.shape for name, tensor in model.state_dict().items()} | {"embedding": (38, 16)}
    settings = updater().settings
    train = settings.train.model_copy(update={"lora": LoraSettings(rank=2)})
    torch.manual_seed(0)
    objective = TranslationObjective(settings, None)
    return ReplicatedTrainModule(
        Start(model, shapes), objective, settings.model_copy(update={"train": train}), Workers(), model.device
    )


def after_updates(updater):
    rows = [updater.train_step(share_of(batch, updater.workers), step) for step, batch in enumerate(BATCHES)]
    return {
        "totals": torch.stack(rows),
        "gradient": updater.gradients.values.clone(),
        **updater.model.state_dict(),
    }


def first_gradient(*overrides):
    (ours := updater(*overrides)).compute_gradients(share_of(BATCHES[0], ours.workers), 0)
    return ours.gradients.totals, ours.gradients.values


def run_short_of_memory(ours, times):
    """The backward pass fails when it reaches the first layer, after most gradients have been sent."""
    failures = iter(range(times))

    def fail(_):
        if next(failures, None) is not None:
            raise torch.OutOfMemoryError

    ours.model.layers[0].attention.query.weight.register_hook(fail)
    return ours


def work_as_one_of_two(rank, folder):
    torch.set_num_threads(1)
    distributed.init_process_group(
        "gloo", store=distributed.FileStore(str(folder / "store"), 2), rank=rank, world_size=2
    )
    gradients.BUCKET_VALUES = 1000
    results = {name: after_updates(updater(f"optimizer.name={name}")) for name in ("adamw", "muon")}
    results["adapting"] = after_updates(adapting())
    results["short of memory"] = after_updates(run_short_of_memory(updater(), times=rank))
    with pytest.raises(UserError, match="does not fit in memory"):
        after_updates(run_short_of_memory(updater(), times=99 * rank))
    results["shared out"] = Workers().spread(lambda own: [(item, rank) for item in own], "abc")
    watched, sent = updater(), []
    watched.model.embedding.register_hook(lambda _: sent.append(len(watched.gradients._sent)))
    watched.train_step(share_of(BATCHES[0], watched.workers), 0)
    results["one machine"] = first_gradient("train.precision=bfloat16")
    platform.node = lambda: f"machine {rank}"
    results["two machines"] = first_gradient("train.precision=bfloat16")
    results["two machines in float32"] = first_gradient()
    torch.save([results, sent], folder / f"{rank}.pt")
    distributed.destroy_process_group()


@pytest.fixture(scope="module")
def two_workers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("workers")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLOO_SOCKET_IFNAME", "lo")
        multiprocessing.spawn(work_as_one_of_two, (folder,), nprocs=2)
    return [torch.load(folder / f"{rank}.pt") for rank in range(2)]


@pytest.mark.parametrize(
    ("case", "optimizer"), [("adamw", "adamw"), ("muon", "muon"), ("short of memory", "muon")]
)
def test_two_workers_give_one_workers_update(case, optimizer, two_workers):
    first, second = (results[case] for results, _ in two_workers)
    assert_close(first, second, rtol=0, atol=0)
    assert_close(first, after_updates(updater(f"optimizer.name={optimizer}")), rtol=1e-4, atol=2e-5)


def test_two_workers_give_one_workers_adapters_and_new_rows(two_workers):
    assert_close(two_workers[1][0]["adapting"], after_updates(adapting()), rtol=1e-4, atol=2e-5)


def test_gradients_leave_before_the_backward_pass_ends(two_workers):
    assert all(sent[0] >= 3 for _, sent in two_workers)


def test_only_a_bfloat16_run_rounds_its_gradient_and_only_between_machines(two_workers):
    results, others = (results for results, _ in two_workers)
    (totals, rounded), (exact_totals, exact) = results["two machines"], results["one machine"]
    assert_close((totals, rounded), (exact_totals, others["two machines"][1]), rtol=0, atol=0)
    assert rounded.equal(rounded.bfloat16().float())
    assert 0 < (rounded - exact).norm() < 2**-8 * exact.norm()
    assert_close(results["two machines in float32"], first_gradient(), rtol=1e-4, atol=2e-6)


def test_workers_share_out_lines_and_all_get_every_result(two_workers):
    assert [results["shared out"] for results, _ in two_workers] == [[("a", 0), ("b", 1), ("c", 0)]] * 2


def test_the_moving_average_follows_its_formula():
    ours = updater("train.ema=0.15")
    expected = ours.model.embedding.detach().clone()
    for step, decay in enumerate((0.1, 0.15)):
        ours.train_step(share_of(BATCHES[step]), step)
        expected = decay * expected + (1 - decay) * ours.model.embedding.detach()
    assert_close(ours.average.model.embedding, expected)


def test_adamw_follows_torchs():
    ours = updater("optimizer={name: adamw, warmup: 0, hold: 1, weight_decay: 0.1, clip_norm: 0}")
    theirs = torch.nn.Parameter(ours.model.embedding.detach().clone())
    optimizer = torch.optim.AdamW([theirs], 1e-2, (0.9, 0.98), 1e-3, 0.1)
    for step, batch in enumerate(BATCHES):
        ours.train_step(share_of(batch), step)
        theirs.grad = ours.model.embedding.grad
        optimizer.step()
    assert_close(ours.model.embedding, theirs)


def test_accumulation_gives_the_same_update():
    assert_close(
        after_updates(updater("train.micro_batch_tokens=20")), after_updates(updater()), rtol=1e-4, atol=2e-5
    )


def test_the_gradient_is_per_target_token_with_the_scheduled_weights_and_clipped():
    ours = updater("loss.alpha=0.4", "loss.beta=6", "loss.target_weight=2-lambda", "optimizer.clip_norm=0.05")
    model = copy.deepcopy(ours.model)
    model.zero_grad()
    (summed_loss(model, BATCHES[0], 0.1, 0.7, 1.3)[0] / 124).backward()
    norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 0.05)
    assert norm > 0.05
    assert_close(ours.train_step(share_of(BATCHES[0]), step=3)[-1], norm)
    assert_close(ours.gradients.values, torch.cat([p.grad.flatten() for p in model.parameters()]))


class SequenceLikelihood(Objective):
    """The negative log-likelihood per sentence, with one sentence in each micro-batch."""

    metric_count = 1

    def prepare_batch(self, batch, model, step, max_tokens):
        return [(example, len(batch.examples)) for example in batch.examples]

    def compute_loss(self, network, micro_batch):
        example, sentence_count = micro_batch
        hidden, labels, positions, _ = network([example])
        loss_sum = cross_entropy(network.logits(hidden[positions]), labels[positions], reduction="sum")
        return LossOutput(loss_sum, torch.tensor(sentence_count), loss_sum.detach()[None])

    def compute_metrics(self, metric_sums, last_step):
        return TrainingMetrics({"loss": metric_sums[0]}, 0)


def test_another_objective_brings_its_own_micro_batches_denominator_and_metrics():
    model, reference_model = (random_model(SHAPES["transformer"]) for _ in range(2))
    settings = tiny_settings("train.precision=float32", "optimizer.clip_norm=0")
    module = ReplicatedTrainModule(Start(model), SequenceLikelihood(), settings, Workers(), model.device)
    loss_sum, _ = module.train_step(share_of(BATCHES[0]), 0)

    expected_loss_sum = summed_loss(reference_model, BATCHES[0], 0, 0)[0]
    (expected_loss_sum / len(BATCHES[0])).backward()
    assert_close(loss_sum, expected_loss_sum.detach())
    for parameter, reference in zip(model.parameters(), reference_model.parameters(), strict=True):
        assert_close(parameter.grad, reference.grad, rtol=1e-4, atol=1e-4)


def test_running_out_of_memory_splits_the_batch_and_gives_the_same_update(monkeypatch):
    expected = after_updates(updater())

    def scarce(model, examples, *arguments):
        if len(examples) > 1:
            raise torch.OutOfMemoryError
        return summed_loss(model, examples, *arguments)

    monkeypatch.setattr(objectives, "summed_loss", scarce)
    assert_close(after_updates(updater()), expected, rtol=1e-4, atol=2e-5)


def test_a_worker_that_is_still_short_of_memory_recomputes_and_gives_the_same_update():
    short = run_short_of_memory(updater(), times=1)
    assert_close(after_updates(short), after_updates(updater()))
    assert "recomputed activations" in short.describe()


def test_only_mixing_freezes_the_rest_and_mixing_has_its_own_rate():
    before = random_model(SHAPES["mixing"]).state_dict()

    def moved(*overrides):
        ours = updater(
            "optimizer.name=adamw", "optimizer.eps=1e-12", "optimizer.warmup=0", *overrides, family="mixing"
        )
        ours.train_step(share_of(BATCHES[0]), 0)
        return {name: (p - before[name]).abs().max().item() for name, p in ours.model.state_dict().items()}

    assert {name for name, by in moved("train.only_mixing=true").items() if by} == {"mixing.0", "mixing.1"}
    steps = moved("optimizer.mixing_lr=0.5")  # Adam's first step has the size of its rate
    assert (steps["mixing.0"], steps["embedding"]) == pytest.approx((0.5, 0.01), rel=1e-3)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_batched_muon_follows_torchs(dtype):
    torch.manual_seed(0)
    start = [torch.randn(shape) for shape in [(32, 32), (32, 32), (64, 16), (16, 48)]]
    ours, theirs = ([torch.nn.Parameter(matrix.clone()) for matrix in start] for _ in range(2))
    momenta = list(map(torch.zeros_like, start))
    optimizer = torch.optim.Muon(theirs, lr=0.1, weight_decay=0.1, adjust_lr_fn="match_rms_adamw")
    for _ in range(3):
        for a, b in zip(ours, theirs, strict=True):
            a.grad = torch.randn_like(a)
            b.grad = a.grad.clone()
        optimizer.step()
        with torch.no_grad():
            muon(ours, momenta, 0.1, 0.1, dtype, Workers())
    for a, b, origin in zip(ours, theirs, start, strict=True):
        assert (a - b).norm() < 0.05 * (b - origin).norm()  # torch's rounds to bfloat16
