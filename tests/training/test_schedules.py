import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.config.settings import LossSettings, OptimizerSettings
from orchestrator.training.schedules import rate_factor, source_weight


@pytest.mark.parametrize("beta", [37_500, "37.5k", 0.25])
def test_lambda_follows_the_papers_base_schedule(beta):
    loss = LossSettings(alpha=0.1, beta=beta)
    expected = {0: 1, 18_750: 0.55, 37_500: 0.1, 93_750: 0.05, 150_000: 0}
    assert {step: source_weight(loss, step, 150_000) for step in expected} == pytest.approx(expected)


@given(st.floats(0, 1), st.floats(0.01, 0.99), st.integers(0, 1000))
def test_lambda_is_the_line_through_its_three_points(alpha, beta, step):
    expected = np.interp(step, [0, beta * 1000, 1000], [1, alpha, 0])
    assert source_weight(LossSettings(alpha=alpha, beta=beta), step, 1000) == pytest.approx(
        expected, abs=1e-9
    )


def test_lambda_at_the_edges_and_in_the_ablations():
    assert source_weight(LossSettings(alpha=0.4, beta=0), 0, 100) == 0.4
    assert source_weight(LossSettings(alpha=0.4, beta=1), 50, 100) == pytest.approx(0.7)
    assert source_weight(LossSettings(source="constant"), 99, 100) == 1
    assert source_weight(LossSettings(source="none"), 0, 100) == 0


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"schedule": "inverse_sqrt"}, {0: 0.01, 49: 0.5, 99: 1, 399: 0.5}),
        ({"schedule": "inverse_sqrt", "warmup": 0}, {0: 1, 3: 0.5}),
        ({"schedule": "linear"}, {99: 1, 550: 0.5, 999: 1 / 900}),
        ({"schedule": "linear", "hold": 0.5}, {300: 1, 500: 1, 750: 0.5}),
        ({"schedule": "cosine", "lr": 1, "final_lr": 0.2}, {100: 1, 400: 0.8, 550: 0.6, 1000: 0.2}),
    ],
)
def test_learning_rates(settings, expected):
    optimizer = OptimizerSettings(**{"warmup": 100} | settings)
    assert {step: rate_factor(optimizer, step, 1000) for step in expected} == pytest.approx(expected)
