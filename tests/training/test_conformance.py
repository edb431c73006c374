from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from models.settings import ModelSettings
from orchestrator.storage import plugins
from orchestrator.storage.model_folder import open_model
from orchestrator.training.conformance import faults_of
from orchestrator.training.start import start_of
from tests.support import SHAPES, TINY, raymt, train_here

TESTS = Path(__file__).parents[1]
FILE = TESTS / "families.py"
NAMES = ("Adapted", "FrozenEncoder", "Capped", "Auxiliary", "Biased", "Buffered")
AWKWARD = [f"{FILE}:{name}" for name in NAMES]


def failed(**shape):
    faults = faults_of(ModelSettings(**{"layers": 2, "width": 16, "heads": 2} | shape))
    return {claim: fault for claim, fault in faults.items() if fault}


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_the_built_in_families_conform(shape):
    assert not failed(**shape)


@pytest.mark.parametrize(
    "reference",
    [*AWKWARD, f"{TESTS.parent}/examples/gated.py:Gated", f"{TESTS}/training/family_of_format_2.py:LM4MT"],
    ids=lambda reference: reference.rpartition(":")[2],
)
def test_awkward_and_earlier_families_conform(reference):
    assert not failed(family=plugins.adopt(reference))


@pytest.mark.parametrize(
    ("name", "claim"),
    [
        ("Leaking", "its batch"),
        ("OnlyInTraining", "step by step"),
        ("Idle", "gradient"),
        ("Forgetful", "stored"),
    ],
)
def test_a_wrong_family_is_found_out(name, claim):
    assert claim in next(iter(failed(family=plugins.adopt(f"{FILE}:{name}"))))


def test_the_command_names_the_claim_that_fails():
    done = raymt("check", TINY, f"model.family={FILE}:Idle", check=False)
    assert "FAILS  every parameter that is not frozen gets a gradient: unused gets none" in done.stdout
    assert (done.returncode, done.stdout.count("holds")) == (1, 5)


@pytest.mark.parametrize("reference", AWKWARD, ids=lambda reference: reference.rpartition(":")[2])
def test_exactly_what_a_family_leaves_unfrozen_learns(reference, tmp_path, prepared_cache):
    run = train_here(
        tmp_path, prepared_cache, f"model.family={reference}", "train={steps: 4, precision: float32}"
    )
    before = start_of(run.settings(), open_model(run.path).vocabulary).model
    after = load_file(run.model / "model.safetensors")
    moved = {name for name, tensor in before.state_dict().items() if not torch.equal(tensor, after[name])}
    assert moved == {name for name, parameter in before.named_parameters() if parameter.requires_grad}
    assert ("train/loss_auxiliary" in run.series()) == reference.endswith("Auxiliary")


def test_a_family_of_ones_own_starts_from_a_transformer(trained_run, tmp_path, prepared_cache):
    overrides = [f"start_from={trained_run.path}", f"model={{family: '{FILE}:Adapted', width: 64}}"]
    overrides += ["data.valid={corpus: synthetic/valid, limit: 20}", "train.steps=2"]
    run = train_here(tmp_path, prepared_cache, *overrides)
    assert run.series()["valid/bleu"][0] == trained_run.results()["valid_mean"]["bleu"]
