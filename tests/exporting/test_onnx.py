"""ONNX files under onnxruntime, against ``predict``. An export takes seconds, so each case tries several things."""

import copy
import sys
from functools import cache, partial
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3 import A2C, HerReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import VecNormalize
from torch.onnx._internal.exporter._registration import ONNXRegistry

from sb3_camrl import CAMRL, CARE, MOORE, Distral, Independent, PaCo, SoftModule
from sb3_camrl.multitask.spaces import stack
from tests.learners.needs import Goal
from tests.toys import ROOT, Aim, Noise, small, weights

IMAGE = spaces.Box(0, 255, (36, 37, 3), np.uint8)
VECTOR, WIDER = spaces.Box(2, 9, (3,), np.float64), spaces.Box(-1, 1, (5,))
UNEVEN = spaces.Box(np.float32([0, -3]), np.float32([1, 7]))
# The task that is exported, and another that makes the common spaces differ from its own.
PADDED = (VECTOR, UNEVEN), (WIDER, spaces.Box(-2, 2, (3,)))
FEWER = (VECTOR, spaces.Discrete(3, start=-1)), (WIDER, spaces.Discrete(5))
GRIDS = (spaces.Box(2, 9, (2, 2)), spaces.Box(-9, 9, (2, 1), np.int64)), (spaces.Box(0, 1, (3, 4)), UNEVEN)
TUPLES = [
    (spaces.Tuple([spaces.Discrete(n, start=2), spaces.MultiDiscrete([n, 2]), VECTOR]), spaces.MultiDiscrete([3, 4]))
    for n in (3, 4)
]
# With keys that are also names inside the graph.
DICTS = [
    (spaces.Dict([("linear", own), ("camera", IMAGE), ("action", spaces.Discrete(3))]), UNEVEN)
    for own in (VECTOR, WIDER)
]
IMAGES = [(IMAGE, spaces.Discrete(12))] * 2
CASES = {
    "SAC, a Dict with an image": (CAMRL, "SAC", DICTS),
    "CrossQ, grids and whole numbers": (Independent, "CrossQ", GRIDS),
    "A2C, Tuples": (CAMRL, "A2C", TUPLES),
    "DiscreteSAC, images": (CAMRL, "DiscreteSAC", IMAGES),
    "DQN": (CAMRL, "DQN", [(WIDER, spaces.Discrete(4))] * 2),
    "QRDQN": (CAMRL, "QRDQN", FEWER),
    "TRPO": (CAMRL, "TRPO", PADDED),
    "Distral": (Distral, "A2C", FEWER),
    "SoftModule": (SoftModule, "SAC", PADDED),
    "CARE": (CARE, "PPO", PADDED),
    "PaCo": (PaCo, "SAC", PADDED),
    "MOORE": (MOORE, "PPO", FEWER),
}


@pytest.fixture(autouse=True, scope="module")
def one_table_of_operators():
    """torch would build the same one for each export, which takes as long as the rest."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ONNXRegistry, "from_torchlib", staticmethod(cache(ONNXRegistry.from_torchlib)))
        yield


def trained(cls, algo, pairs, **settings):
    """With weights so large that the actions vary, and some meet their bounds."""
    own, other = (partial(Noise, *pair) for pair in pairs)
    model = small(algo, {"other": other, "own": own}, cls, normalize_obs=True, **settings).learn(60)
    for policy in [model.model.policy] if cls.method.shared else [each.policy for each in model.models.values()]:
        for weight in (each for name, each in policy.named_parameters() if each.ndim > 1 and "bias" not in name):
            weight.data.normal_(0, 1 / (weight[0].numel() if weight.ndim == 4 else weight.shape[-1]) ** 0.5)
            weight.data *= 3 if weight.ndim == 4 else 1  # or a CNN's biases would drown its images
    return model


def exported(model, task="own"):
    model.export(task, "policy.onnx")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession("policy.onnx", options)


def observations(space, n_rows):
    (space := copy.deepcopy(space)).seed(n_rows)
    rows = [space.sample() for _ in range(n_rows)]
    if space == IMAGE:  # to a CNN all noise looks alike, so each keeps one colour in one band
        bands = (np.arange(36)[:, None, None] // 9 == row % 4 for row in range(n_rows))
        rows = [
            image * band * (np.arange(3) == row % 3) for row, (image, band) in enumerate(zip(rows, bands, strict=True))
        ]
    return tuple(map(np.stack, zip(*rows, strict=True))) if isinstance(space, spaces.Tuple) else stack(rows)


def feed(batch):
    if not isinstance(batch, dict):
        batch = (
            {f"observation_{n}": each for n, each in enumerate(batch)}
            if isinstance(batch, tuple)
            else {"observation": batch}
        )
    return {name: np.float32(each) if each.dtype.kind == "f" else each for name, each in batch.items()}


def check_against_predict(model, space):
    session = exported(model)
    assert [each.name.rstrip("_") for each in session.get_outputs()] == ["action"]
    for n_rows in (1, 50):
        batch = observations(space, n_rows)
        (action,), (expected, _) = session.run(None, feed(batch)), model.predict(batch, task="own", deterministic=True)
        np.testing.assert_allclose(action, expected, atol=1e-4, strict=True)
    assert len(np.unique(action, axis=0)) > 1


@pytest.mark.parametrize("case", CASES)
def test_the_graph_acts_as_predict_does(case):
    cls, algo, pairs = CASES[case]
    check_against_predict(trained(cls, algo, pairs), pairs[0][0])


def test_goals_of_hindsight_replay_are_padded_and_standardised():
    her = {"replay_buffer_class": HerReplayBuffer, "normalize_obs": True}
    model = small("TD3", {"other": partial(Goal, 3), "own": partial(Goal, 2)}, **her).learn(80)
    check_against_predict(model, Goal(2).observation_space)


def test_masks_are_an_input_and_surplus_actions_are_never_taken():
    model, batch = trained(CAMRL, "MaskablePPO", FEWER), observations(VECTOR, 50)
    masks = np.random.default_rng(0).permuted(np.tile([True, True, False], (50, 1)), axis=1)
    (action,) = exported(model).run(None, feed(batch) | {"action_masks": masks})
    assert action.tolist() == model.predict(batch, task="own", deterministic=True, action_masks=masks)[0].tolist()
    assert masks[range(50), action + 1].all()
    assert action.tolist() != model.predict(batch, task="own", deterministic=True)[0].tolist()


def test_a_recurrent_state_goes_in_and_out():
    lstm = {"net_arch": [8], "lstm_hidden_size": 6, "n_lstm_layers": 2}
    model = trained(CAMRL, "RecurrentPPO", PADDED, policy_kwargs=lstm)
    session = exported(model)
    for n_rows in (1, 3):
        state, (hidden, cell) = None, np.zeros((2, 2, n_rows, 6), np.float32)
        for batch in observations(VECTOR, 4 * n_rows).reshape(4, n_rows, -1):
            action, hidden, cell = session.run(None, feed(batch) | {"hidden_state": hidden, "cell_state": cell})
            expected, state = model.predict(batch, state, task="own", deterministic=True)
            np.testing.assert_allclose(action, expected, atol=1e-4)
            np.testing.assert_allclose((hidden, cell), state, atol=1e-5)


def test_an_imported_model_keeps_its_clipping_and_an_export_disturbs_nothing(capfd):
    env = VecNormalize(make_vec_env(partial(Noise, VECTOR, UNEVEN)), clip_obs=0.5)
    sde = {"use_sde": True, "policy_kwargs": {"net_arch": [8]}}
    teacher = A2C("MlpPolicy", env, seed=0, **sde).learn(20)

    def run(exports):
        model = small("A2C", {"own": partial(Noise, VECTOR, UNEVEN), "other": partial(Noise, WIDER, UNEVEN)}, **sde)
        model.import_model("own", teacher)
        model.learn(40)
        if exports:
            check_against_predict(model, VECTOR)
        return weights(model.learn(40, reset_num_timesteps=False))

    assert run(exports=True).equal(run(exports=False))
    assert capfd.readouterr() == ("", "")
    assert [each.name for each in Path().iterdir()] == ["policy.onnx"]
    assert str(ROOT).encode() not in Path("policy.onnx").read_bytes()


class Branching(FlattenExtractor):
    def forward(self, observations):
        return observations if th.all(observations > 0) else -observations


def test_a_network_that_cannot_be_followed_is_refused_and_the_old_file_stays():
    Path("policy.ONNX").write_text("old")
    with pytest.raises(ValueError, match="Task 'a' cannot be exported, since torch's exporter"):
        small("A2C", {"a": Aim}, policy_kwargs={"features_extractor_class": Branching}).export("a", "policy.ONNX")
    assert Path("policy.ONNX").read_text() == "old"


def test_without_the_extra_the_error_names_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(ImportError, match=r"\[onnx\]"):
        small("A2C").export("a", "policy.onnx")
