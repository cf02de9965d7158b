"""A task of a shared network as a stock SB3 file, against the network itself."""

import zipfile
from pathlib import Path

import numpy as np
import pytest
import stable_baselines3
import torch as th
from gymnasium import spaces

from sb3_camrl import CARE, MOORE, Distral, FiLM, GradNorm, MultiTaskPPO, MultiTaskSAC, PaCo, SoftModule
from sb3_camrl.policies import MultiTaskPolicy
from tests.exporting.test_onnx import DICTS, IMAGES, PADDED, UNEVEN, VECTOR, WIDER, observations, trained
from tests.toys import DEVICE, small

SAME = [(WIDER, UNEVEN)] * 2
KINDS = [(MultiTaskPPO, {"policy": name}) for name in ("MultiTaskPolicy", "MultiHeadPolicy", "YolorPolicy")]
KINDS += [(cls, {}) for cls in (Distral, FiLM, PaCo, GradNorm)]


def stock(model, algo):
    model.export("own", "own.zip")
    assert "sb3_camrl" not in zipfile.ZipFile("own.zip").read("data").decode()
    return getattr(stable_baselines3, algo).load("own.zip")


def check_actions(model, algo, space):
    batch = observations(space, 20)
    expected, _ = model.predict(batch, task="own", deterministic=True)
    np.testing.assert_allclose(stock(model, algo).predict(batch, deterministic=True)[0], expected, atol=1e-4)
    assert len(np.unique(expected, axis=0)) > 1


@pytest.mark.parametrize("algo", ["SAC", "PPO"])
@pytest.mark.parametrize(("cls", "settings"), KINDS)
def test_it_has_the_tasks_actions_spread_and_values(cls, settings, algo):
    cls = MultiTaskSAC if (cls, algo) == (MultiTaskPPO, "SAC") else cls
    check_actions(trained(cls, algo, PADDED, **settings), algo, VECTOR)

    model = trained(cls, algo, SAME, **settings)
    own, shared, batch = stock(model, algo), model.model, observations(WIDER, 5)
    raw, actions = th.tensor(batch, device=DEVICE), th.rand(5, 2, device=DEVICE)
    inputs = {
        "obs": th.tensor(model.standardizer("own")(batch), device=DEVICE),
        "task": th.eye(2, device=DEVICE)[[1] * 5],
    }
    if algo == "PPO":
        th.testing.assert_close(
            own.policy.evaluate_actions(raw, actions), shared.policy.evaluate_actions(inputs, actions)
        )
        return
    th.testing.assert_close(own.actor.get_action_dist_params(raw)[:2], shared.actor.get_action_dist_params(inputs)[:2])
    for critic in ("critic", "critic_target"):
        th.testing.assert_close(getattr(own, critic)(raw, actions), getattr(shared, critic)(inputs, actions))
    assert own.ent_coef == shared.ent_coef
    assert cls is Distral or own.log_ent_coef.item() == shared.log_ent_coef[1].item()


@pytest.mark.parametrize(
    ("cls", "algo", "pairs", "settings"),
    [
        (MultiTaskSAC, "SAC", DICTS, {}),
        (MultiTaskSAC, "SAC", PADDED, {"policy": "YolorPolicy", "policy_kwargs": {"net_arch": []}, "ent_coef": 0.1}),
        (MultiTaskPPO, "A2C", IMAGES, {"policy_kwargs": {"net_arch": {"pi": [8], "vf": []}}}),
        (Distral, "A2C", [(WIDER, spaces.Discrete(4))] * 2, {"two_columns": True}),
    ],
)
def test_other_observations_and_shapes(cls, algo, pairs, settings):
    check_actions(trained(cls, algo, pairs, **settings), algo, pairs[0][0])


class OwnPolicy(MultiTaskPolicy):
    pass


@pytest.mark.parametrize(
    ("cls", "settings"), [(SoftModule, {}), (CARE, {}), (MOORE, {}), (MultiTaskSAC, {"policy": OwnPolicy})]
)
def test_what_cannot_be_folded_points_to_onnx(cls, settings):
    with pytest.raises(ValueError, match=r"Task 'a' .* Use export\('a', 'policy.onnx'\)"):
        small("SAC", cls=cls, **settings).export("a", "a.zip")
    assert not Path("a.zip").exists()
