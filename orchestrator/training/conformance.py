"""What the loop and the search assume of a family, as checks that any family can be put through."""

import random
from collections.abc import Callable, Sequence
from typing import Any

import torch
from safetensors.torch import load, save
from torch import Tensor

from models.assembly import assemble, build
from models.decoder import PlainDecoder
from models.family import Example, Family
from models.fast.decoding import FastDecoder
from models.fast.training import accelerate
from models.search import Search
from models.settings import ModelSettings, Symbols
from orchestrator.training.token_loss import summed_loss

SYMBOLS = Symbols(size=48, start=1, end=2)
LENGTHS = ((3, 9), (40, 2), (1, 1), (11, 35), (7, 7), (2, 4), (5, 3), (6, 1))
_words = random.Random(0)
EXAMPLES = [Example(3, 4, *(_words.choices(range(5, SYMBOLS.size), k=k) for k in each)) for each in LENGTHS]
Maker = Callable[[], Family]


def faults_of(settings: ModelSettings) -> dict[str, str | None]:
    """For each claim, why it does not hold."""

    def make() -> Family:
        """Every weight is disturbed, since one that starts at 0 or 1 would hide a mistake."""
        torch.manual_seed(0)
        model = build(settings, SYMBOLS).eval()
        for parameter in model.parameters():
            parameter.data += torch.randn_like(parameter) * (0.2 if parameter.ndim == 1 else 0.02)
        return model

    faults: dict[str, str | None] = {}
    for claim, check in CHECKS.items():
        try:
            check(make)
            faults[claim] = None
        except Exception as error:  # a family's own code may raise anything
            faults[claim] = str(error) if isinstance(error, _Fault) else f"{type(error).__name__}: {error}"
    return faults


class _Fault(Exception):
    pass


def _compare(found: Tensor, expected: Tensor, what: str) -> None:
    if not (error := (found - expected).norm() / expected.norm()) < 1e-3:
        raise _Fault(f"{what} differ by {error:.1%}")


def _logits(model: Family, examples: Sequence[Example]) -> Tensor:
    predictions = model(examples)
    return model.logits(predictions.hidden[predictions.target_positions])


def _gradients(model: Family, loss: Tensor) -> dict[str, Any]:
    learning = {name: each for name, each in model.named_parameters() if each.requires_grad}
    return dict(
        zip(learning, torch.autograd.grad(loss, list(learning.values()), allow_unused=True), strict=True)
    )


@torch.no_grad()
def _independent(make: Maker) -> None:
    model = make()
    _compare(_logits(model, EXAMPLES), torch.cat([_logits(model, [each]) for each in EXAMPLES]), "the logits")


@torch.no_grad()
def _incremental(make: Maker) -> None:
    model = make()
    found = Search(PlainDecoder(model), 0).beam(EXAMPLES, [len(each.target) for each in EXAMPLES], 3)
    written = [
        (e._replace(target=h.tokens), h.score) for e, best in zip(EXAMPLES, found, strict=True) for h in best
    ]
    scores = [
        _logits(model, [each]).log_softmax(-1)[range(len(each.target) + 1), [*each.target, SYMBOLS.end]].sum()
        for each, _ in written
    ]
    _compare(torch.tensor([score for _, score in written]), torch.stack(scores), "the translations' scores")


def _learning(make: Maker) -> None:
    model = make()
    gradients = _gradients(model, summed_loss(model, EXAMPLES, 0.1, 1)[0])
    if idle := [name for name, gradient in gradients.items() if gradient is None]:
        raise _Fault(f"{idle[0]} gets none")


def _fast_training(make: Maker) -> None:
    plain, fast = make(), make()
    accelerate(fast)
    hidden, labels, *positions = predictions = plain(EXAMPLES)
    counted, extra = torch.cat(positions), plain.auxiliary_loss(EXAMPLES, predictions)
    loss = torch.nn.functional.cross_entropy(
        plain.logits(hidden[counted]), labels[counted], reduction="sum", label_smoothing=0.1
    )
    losses = summed_loss(fast, EXAMPLES, 0.1, 1)[0], loss if extra is None else loss + extra
    _compare(*losses, "the losses")
    found, expected = (
        torch.cat([each.to_dense().flatten() for each in _gradients(*pair).values() if each is not None])
        for pair in zip((fast, plain), losses, strict=True)
    )
    _compare(found, expected, "the gradients")


def _fast_decoding(make: Maker) -> None:
    found, expected = (
        torch.tensor([best[0].score for best in Search(decoder).beam(EXAMPLES, [6] * len(EXAMPLES), 3)])
        for decoder in (FastDecoder(make(), torch.float32), PlainDecoder(make()))
    )
    _compare(found, expected, "the translations' scores")


@torch.no_grad()
def _reloading(make: Maker) -> None:
    model = make()
    reopened = assemble(model.settings, SYMBOLS, load(save(model.state_dict())), whole=True).eval()
    _compare(_logits(reopened, EXAMPLES), _logits(model, EXAMPLES), "the logits")


CHECKS = {
    "a sentence does not depend on its batch": _independent,
    "decoding step by step equals the training pass": _incremental,
    "every parameter that is not frozen gets a gradient": _learning,
    "fast training equals plain training": _fast_training,
    "fast decoding equals plain decoding": _fast_decoding,
    "a stored model opens as it was": _reloading,
}
