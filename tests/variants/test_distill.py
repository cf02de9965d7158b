"""One stock model for all tasks, and its ONNX graph."""

import warnings
from functools import partial

import numpy as np
import onnxruntime
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from sb3_camrl import CAMRL, Distral, Independent, MultiTaskPPO, SoftModule, export_onnx
from sb3_camrl.algorithm import distilling
from tests.toys import DEVICE, Aim, Noise, aims, small, weights


def with_gains(gains, make=Aim):
    """A model whose tasks each act with their gain times the first observed number, which is the best there is."""
    tasks = {name: partial(make, gain) for name, gain in gains.items()}
    model = small("PPO", tasks, Independent, policy_kwargs={"net_arch": []}, verbose=0)
    for name, gain in gains.items():
        model.models[name].policy.action_net.weight.data = th.tensor([[gain, 0.0]], device=DEVICE)
    return model


class Shown(Aim):
    """The second observed number tells the variants apart."""

    def observe(self):
        super().observe()[1] = self.sign
        return self.state


def test_it_reaches_the_tasks_own_scores_and_leaves_the_model_alone(monkeypatch):
    monkeypatch.setattr(distilling, "_LEARNING_RATE", 0.03)
    model = with_gains({"a": 0.8, "b": 0.8, "c": 0.8})
    model.models["b"].policy.action_net.weight.data[0, 1] = 0.01
    before = weights(model), th.get_rng_state()
    with warnings.catch_warnings(action="error"):
        distilled = model.distill(1001)
    assert type(distilled) is PPO and distilled.observation_space == Aim().observation_space
    assert th.equal(weights(model), before[0]) and th.equal(th.get_rng_state(), before[1])
    assert (distilled.num_timesteps, model.num_timesteps) == (1001, 0)
    assert evaluate_policy(distilled, Monitor(Aim(0.8)))[0] > 4.9
    own = model.evaluate(5).mean_return
    for name, scores in distilled.task_scores.items():
        assert scores["own_return"] == pytest.approx(own[name])
        assert scores["mean_return"] > 4.9 > 3 > scores["random_return"]


def test_it_says_which_tasks_conflict():
    with pytest.warns(UserWarning, match=r"the tasks conflict: '[ac]' and '[ac]' act differently"):
        with_gains({"a": 1.0, "c": -1.0}).distill(400)


def test_it_learns_from_scratch_beside_a_shared_network(monkeypatch, capsys):
    monkeypatch.setattr(distilling, "_STEPS_PER_GRADIENT_STEP", 2)
    model = small("PPO", {"a": partial(Shown, 1), "c": partial(Shown, -1)}, MultiTaskPPO)
    for parameter in model.policy.parameters():
        parameter.data += 0.2 * th.randn_like(parameter)
    distilled = model.distill(600, 1)
    for name, sign in (("a", 1), ("c", -1)):
        seen = np.float32([[x, sign] for x in np.linspace(-1, 1, 9)])
        wanted = model.predict(seen, task=name, deterministic=True)[0]
        np.testing.assert_allclose(distilled.predict(seen, deterministic=True)[0], wanted, atol=0.06)
    assert capsys.readouterr().out.split()[:2] == ["task", "distilled"]


class Masked(Aim):
    def action_masks(self):
        return np.array([True, True, False])

    def step(self, action):
        assert action != 2
        return super().step(action)


IMAGES = spaces.Box(0, 255, (36, 40, 3), np.uint8)
KINDS = {
    "SAC": ("SAC", CAMRL, aims()),
    "TD3": ("TD3", CAMRL, aims()),
    "DQN": ("DQN", CAMRL, aims(actions=spaces.Discrete(2))),
    "DiscreteSAC": ("DiscreteSAC", CAMRL, None),
    "masks": ("MaskablePPO", CAMRL, dict.fromkeys("ab", partial(Masked, actions=spaces.Discrete(3)))),
    "images": ("PPO", CAMRL, dict.fromkeys("ab", partial(Noise, IMAGES, spaces.MultiBinary(2)))),
    "dicts": (
        "A2C",
        CAMRL,
        dict.fromkeys("ab", partial(Noise, spaces.Dict(x=spaces.Box(0, 1)), spaces.MultiDiscrete([2, 3]))),
    ),
    "Distral": ("SAC", Distral, aims()),
    "SoftModule": ("PPO", SoftModule, aims(actions=spaces.Discrete(2))),
}


@pytest.mark.filterwarnings("ignore:The distilled policy falls short")
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_model_distils(kind, tmp_path, monkeypatch):
    monkeypatch.setattr(distilling, "_BATCH_SIZE", 4)
    algo, cls, tasks = KINDS[kind]
    model = small(algo, tasks, cls, normalize_obs=True, verbose=0)
    distilled = model.distill(30, 1)
    distilled.save(tmp_path / "one")
    loaded = type(distilled).load(tmp_path / "one")
    assert type(loaded).__name__ == algo and list(loaded.task_scores) == model.task_names
    env = model.task_set.make_task("a")
    assert env.action_space.contains(loaded.predict(env.reset()[0])[0].astype(env.action_space.dtype))


def test_what_cannot_be_distilled_is_refused():
    with pytest.raises(ValueError, match=r"same spaces in all tasks, but 'a' has .* and 'b' has"):
        small("SAC", {"a": Aim, "b": partial(Aim, size=3)}).distill(100)
    with pytest.raises(ValueError, match="recurrent"):
        small("RecurrentPPO").distill(100)
    with pytest.raises(ValueError, match=r"steps.* at least 3, not 2"):
        small("SAC").distill(2)
    with pytest.raises(TypeError, match=r"use export\(task"):
        export_onnx(small("SAC"), "policy.onnx")


def test_a_stock_models_graph_acts_as_it_does_behind_its_vec_normalize(tmp_path):
    env = VecNormalize(DummyVecEnv([partial(Aim, actions=spaces.Box(-2, 3, (1,)))]), clip_obs=1.5)
    env.obs_rms.mean += 0.5
    env.obs_rms.var *= 0.3
    stock = SAC("MlpPolicy", env, buffer_size=1, policy_kwargs={"net_arch": [8]}, seed=0)
    export_onnx(stock, tmp_path / "policy")
    seen = np.random.default_rng(0).uniform(-1, 1, (9, 2)).astype(np.float32)
    (actions,) = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(None, {"observation": seen})
    np.testing.assert_allclose(actions, stock.predict(env.normalize_obs(seen), deterministic=True)[0], atol=1e-5)
