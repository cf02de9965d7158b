import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sb3_camrl.curriculum.history import History
from sb3_camrl.curriculum.settings import PRESETS
from sb3_camrl.curriculum.switch import indicator


@pytest.mark.parametrize(
    ("changes", "terms"),
    [
        ({}, [math.exp(-0.5), math.exp(-1 / 40), 1 / 6]),
        ({"switch_decay": math.inf}, [1, math.exp(-1 / 40), 1 / 6]),
        ({"switch_loss_scale": math.inf}, [math.exp(-0.5), 0, 1 / 6]),
        ({"switch_outlier_stds": 0}, [math.exp(-0.5), math.exp(-1 / 40), 1]),
    ],
)
def test_indicator_worked_example(changes, terms):
    # Each loss is one std above its own mean, and the last is sqrt(5) stds from the mean over tasks.
    losses, history = np.array([1.0, 1, 1, 1, 1, 7]), History(6)
    history.add(np.stack([losses - 2, losses]))
    assert indicator(500, losses, history, replace(PRESETS["paper"], **changes)) == pytest.approx(sum(terms) / 3)


@given(seed=st.integers(0, 10**6), sizes=st.lists(st.integers(1, 9), min_size=1, max_size=6))
def test_history_matches_numpy(seed, sizes):
    rng, history = np.random.default_rng(seed), History(3)
    batches = [rng.normal(100, 5, (size, 3)) for size in sizes]
    for batch in batches:
        history.add(batch)
    np.testing.assert_allclose(history.mean, np.vstack(batches).mean(axis=0))
    np.testing.assert_allclose(history.variance, np.vstack(batches).var(axis=0), atol=1e-9)
