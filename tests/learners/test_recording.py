"""A recording does to the bit what its function would."""

from functools import partial

import pytest
import torch as th
from gymnasium import spaces

from sb3_camrl import CAMRL, CARE, MOORE, FiLM, MultiTaskSAC, SoftModule
from sb3_camrl.training.stacked import kernel
from sb3_camrl.training.stacked.base import StackedEngine
from sb3_camrl.updates import recording
from sb3_camrl.updates.recording import Recorded, on_host
from tests.toys import Noise, logged, small, weights

OPTIONS = {"critic_layer_norm": True, "mean_target": True, "policy_delay": 2, "noise_correlation": 0.9, "n_steps": 3}


def test_the_function_runs_once_for_each_shape_and_its_operations_every_time():
    total, seen, calls = th.zeros(()), [], []

    def function(values, factor):
        calls.append(factor)
        total.add_(values.sum())
        on_host(lambda: seen.append(total.item()))
        return (1 - values.view(-1, 1)) * factor

    recorded = Recorded(function)
    results = [
        recorded(th.full((size,), value), 2).tolist() for size, value in ((1, 3.0), (1, 4.0), (2, 5.0), (1, 6.0))
    ]
    assert results == [[[-4]], [[-6]], [[-8], [-8]], [[-10]]] and seen == [3, 7, 17, 23] and calls == [2, 2]
    assert recorded(th.zeros(1), 3).item() == 3


@pytest.mark.parametrize("function", [lambda x: x * 2 if x.sum() > 0 else x, lambda x: x[x > 0]])
def test_a_function_that_depends_on_values_is_called_every_time(function):
    recorded = Recorded(function)
    for values in th.tensor([[1.0, 2.0], [-3.0, 1.0], [1.0, 1.0]]):
        assert th.equal(recorded(values), function(values))


def test_so_is_one_that_would_hold_much_memory(monkeypatch):
    monkeypatch.setattr(recording, "MOST_BYTES", 100)
    calls = []
    recorded = Recorded(lambda values: calls.append(len(values)) or (values + 1) * 2)
    assert [recorded(th.ones(size))[0] for size in (5, 5, 50, 50)] == [4] * 4 and calls == [5, 50, 50]


@pytest.mark.parametrize(
    ("cls", "algo", "actions", "settings", "has_kernel"),
    [
        *(
            (CAMRL, algo, actions, settings, has_kernel)
            for has_kernel in (True, False)
            for algo, actions, settings in (
                ("SAC", None, OPTIONS | {"reward_scale": "auto"}),
                ("PPO", None, {"batch_size": 7, "clip_range_vf": 0.1, "clip_range": lambda left: left / 10}),
                ("A2C", spaces.Discrete(3), {"ent_coef": 0.1}),
            )
        ),
        (MultiTaskSAC, "SAC", None, OPTIONS | {"policy": "MultiHeadPolicy", "reward_scale": "sign"}, True),
        *((cls, "SAC", None, OPTIONS, True) for cls in (CARE, MOORE, FiLM, SoftModule)),
        *((cls, "PPO", spaces.Discrete(3), {}, True) for cls in (CARE, MOORE, FiLM, SoftModule)),
    ],
)
@pytest.mark.filterwarnings("ignore:You have specified a mini-batch size")
def test_a_run_is_the_same_without_recordings(cls, algo, actions, settings, has_kernel, monkeypatch):
    """An exact resume rests on this, since it records anew in the middle of a run."""

    def run():
        tasks = dict.fromkeys("abc", partial(Noise, spaces.Box(-3, 5, (5,)), actions))
        model = small(algo, tasks, cls, normalize_obs=True, learning_rate=lambda left: left / 100, **settings).learn(
            240
        )
        return weights(model), {name: value for name, value in logged(model).items() if name.startswith("train/")}

    if not has_kernel:
        monkeypatch.setattr(kernel, "load_kernel", lambda _: None)
    recorded = run()
    monkeypatch.setattr(StackedEngine, "fast", lambda _, function: function)
    called = run()
    assert th.equal(recorded[0], called[0]) and recorded[1] == called[1] != {}


def halve_in_place(model):
    for parameter in model.policy.parameters():
        parameter.data.mul_(0.5)


def halve_by_replacing(model):
    th.nn.utils.vector_to_parameters(weights(model).to(model.device) / 2, model.policy.parameters())


def edited_run(cls, algo, edit, **settings):
    def callback(*_):
        if model.num_timesteps == 150:
            edit(model.model if model.method.shared else model.models["a"])
        return True

    model = small(algo, cls=cls, epoch_steps=200, **settings)
    return weights(model.learn(240, callback))


@pytest.mark.parametrize("cls", [CAMRL, MultiTaskSAC, FiLM])
def test_weights_that_a_callback_replaces_learn_on_as_those_that_it_writes_into(cls):
    settings = {"train_freq": 1, "gradient_steps": 1}
    replaced, written = (edited_run(cls, "SAC", edit, **settings) for edit in (halve_by_replacing, halve_in_place))
    th.testing.assert_close(replaced, written)


def test_a_recording_follows_the_discount_of_a_buffer(monkeypatch):
    run = partial(edited_run, CAMRL, "SAC", lambda model: setattr(model.replay_buffer, "gamma", 0.1), n_steps=3)
    recorded = run()
    monkeypatch.setattr(StackedEngine, "fast", lambda _, function: function)
    assert th.equal(recorded, run())
