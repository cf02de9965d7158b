"""A shared network under the curriculum, or under a director of the user's."""

import copy
from functools import partial

import numpy as np
import onnxruntime
import pytest
import torch as th
from stable_baselines3 import A2C, PPO, SAC

import sb3_camrl
from sb3_camrl import Directive, FiLM, MultiTaskPPO, MultiTaskSAC, ResumeCallback
from tests.schedule.corridors import SHORT, SHUT, Corridor, build, happened
from tests.toys import ALGOS, Aim, Fixed, aims, group_of, small, stored, weights

CLASSES = {"SAC": MultiTaskSAC, "PPO": MultiTaskPPO, "A2C": MultiTaskPPO}
STATES = np.random.default_rng(0).uniform(-1, 1, (20, 2)).astype(np.float32)


class Stages:
    """Gives each of its directives for one epoch, and the last for good."""

    def __init__(self, *directives):
        self.directives, self.epochs = directives, 0

    def direct(self, report):
        self.epochs += report.epoch_ended
        return Directive(**self.directives[min(self.epochs, len(self.directives) - 1)])


def actions(model, task):
    return model.predict(STATES, deterministic=True, task=task)[0]


@pytest.mark.parametrize("algo", ALGOS)
def test_a_solved_task_rests_and_leaves_its_steps_to_the_others(algo):
    tasks = {"easy": partial(Corridor, 4, forward=0), "other": partial(Corridor, 4, forward=2), "shut": SHUT}
    model = build(tasks, algo, CLASSES[algo], policy="MultiHeadPolicy").learn(3000)
    assert model.resting == ["easy", "other"] and not happened(model, "waits") and not happened(model, "restarts")
    assert model.task_steps["shut"] > 1.5 * max(model.task_steps["easy"], model.task_steps["other"])
    success = model.evaluate(100).success_rate
    assert min(success["easy"], success["other"]) >= 0.75  # by chance, 0.44


def test_tasks_take_turns_if_asked_to():
    model = build(dict.fromkeys("abc", SHUT), "PPO", FiLM, tasks_at_once=1).learn(1500)
    assert len(happened(model, "waits")) >= 2 and len(set(model.task_steps.values())) > 1


@pytest.mark.parametrize("algo", ALGOS)
def test_a_task_that_stops_acts_as_it_did_in_every_form(algo):
    director = Stages({}, {}, {"learning": ["b", "c"]})
    model = small(algo, cls=CLASSES[algo], director=director, normalize_obs=True).learn(120)
    then = {task: actions(model, task) for task in "ab"}
    score = model.evaluate(2).mean_return["a"]
    model.learn(200, reset_num_timesteps=False)
    assert model.task_steps == {"a": 40, "b": 140, "c": 140}
    assert not np.allclose(actions(model, "b"), then["b"], atol=1e-4)

    model.save("model")
    given = small(algo, cls=CLASSES[algo], normalize_obs=True, seed=1)
    given.set_parameters(model.get_parameters())
    for each in (model, CLASSES[algo].load("model"), given, copy.deepcopy(model)):
        np.testing.assert_array_equal(actions(each, "a"), then["a"])
        assert each.evaluate(2).mean_return["a"] == pytest.approx(score)
    tasks = np.arange(20) % 2
    mixed = model.predict({"obs": STATES, "task": np.eye(3, dtype="f")[tasks]}, deterministic=True)[0]
    np.testing.assert_allclose(mixed, np.where(tasks[:, None], actions(model, "b"), then["a"]), atol=1e-6)

    model.export("a", "stock.zip")
    stock = {"SAC": SAC, "PPO": PPO, "A2C": A2C}[algo].load("stock.zip", device="cpu")
    np.testing.assert_allclose(stock.predict(STATES, deterministic=True)[0], then["a"], atol=1e-5)
    model.export("a", "graph.onnx")
    session = onnxruntime.InferenceSession("graph.onnx")
    np.testing.assert_allclose(session.run(None, {session.get_inputs()[0].name: STATES})[0], then["a"], atol=1e-5)

    given.learn(60)  # without a director, all are back on the one network
    assert "task_copies" not in given.get_parameters()["shared"]


def test_a_task_that_has_never_learned_follows_the_network():
    model = small("PPO", cls=MultiTaskPPO, director=Fixed(learning=["a"])).learn(20)
    before = actions(model, "c")
    assert not np.array_equal(actions(model.learn(40), "c"), before)


def test_a_trial_and_a_revert_use_the_kept_copy():
    class Seen(Aim):
        def step(self, action):
            played.append((self.state, action))
            return super().step(action)

    played = []
    stages = {}, {"keep": ["a"]}, {"revert": ["a"], "learning": ["b"]}, {"trials": [("a", "a", 2, 100)]}
    model = small("PPO", {"a": Seen, "b": Aim}, MultiTaskPPO, director=Stages(*stages), normalize_obs=True).learn(40)
    kept = copy.deepcopy(model)
    model.learn(70, reset_num_timesteps=False)
    states, taken = map(np.array, zip(*played[40:], strict=True))
    np.testing.assert_allclose(taken, kept.predict(states, deterministic=True, task="a")[0], atol=1e-6)
    assert len(taken) == 10


@pytest.mark.parametrize("name", ["FiLM", "PCGrad", "CAGrad", "GradNorm", "Distral", "PaCo", "SoftModule", "CARE"])
@pytest.mark.parametrize("algo", ["SAC", "PPO"])
def test_what_a_paused_task_shows_or_has_stored_counts_in_no_loss(name, algo):
    def learned(spoil):
        director = Stages({}, {"learning": ["a", "c"]})
        warm_up = {"learning_starts": 10} if algo == "SAC" else {}
        model = small(algo, cls=getattr(sb3_camrl, name), director=director, **warm_up).learn(60)
        if spoil:
            group_of(model).slots.observations["obs"][1] = 0.5
        if spoil and algo == "SAC":
            model.replay_buffer["shared"].rewards[:, 1] = 1e6
        return weights(model.learn(40, reset_num_timesteps=False))

    assert th.equal(learned(spoil=True), learned(spoil=False))


def test_replay_holds_each_tasks_own_steps_without_gaps():
    class Counting(Aim):
        def step(self, action):
            observation, _, *rest = super().step(action)
            return observation, float(self.steps_taken), *rest

    director = Stages({}, {"learning": ["b"]}, {"trials": [("a", "a", 1, 100)]}, {})
    tasks = {name: partial(Counting, length=7) for name in "ab"}
    model = small("SAC", tasks, MultiTaskSAC, director=director, buffer_size=50).learn(108)
    model.save_replay_buffer("replay")
    model = small("SAC", tasks, MultiTaskSAC, buffer_size=50)
    model.load_replay_buffer("replay")
    buffer = model.replay_buffer["shared"]
    assert buffer.sizes.tolist() == [40, 50]
    # The trial finished the episode under way at step 21, and played the next.
    assert buffer.rewards[:40, 0].tolist() == [*range(1, 21), *range(29, 49)]
    assert buffer.rewards[:, 1].tolist() == [*range(51, 61), *range(11, 51)]
    assert buffer.timeouts[19].tolist() == [1, 0]  # so that no return runs across the trial


@pytest.mark.parametrize("algo", ["SAC", "PPO"])
def test_a_run_with_a_resting_task_resumes_exactly(algo):
    def run(steps, folder):
        model = build({"easy": SHORT, "shut": SHUT}, algo, CLASSES[algo], normalize_obs=True, reward_scale="auto")
        return model.learn(steps, ResumeCallback(folder))

    assert run(1400, "parts").resting == ["easy"]
    resumed, straight = run(1700, "parts"), run(1700, "whole")
    assert th.equal(weights(resumed), weights(straight))
    np.testing.assert_equal(stored(resumed), stored(straight))
    np.testing.assert_array_equal(actions(resumed, "easy"), actions(straight, "easy"))


def test_a_champion_is_back_in_its_place_whenever_learn_ends():
    model = build({"a": SHORT, "b": SHORT}, "PPO", MultiTaskPPO).learn(2500)
    assert model.resting == ["a", "b"]
    n_returns = len(happened(model, "returns"))
    for _ in range(8):
        model.learn(200, reset_num_timesteps=False).save("model")
        loaded = MultiTaskPPO.load("model")
        assert model.resting == loaded.resting == ["a", "b"]
        assert loaded.evaluate(3) == model.evaluate(3)
    assert len(happened(model, "returns")) > n_returns  # left-over steps have tried to better them


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"transfer": {("a", "b"): 1}}, "transfer"),
        ({"probes": {("a", "b"): 1}}, "probes"),
        ({"pull_strength": np.ones(3)}, "pull_strength"),
        ({"pools": [["a", "b"]]}, "pools"),
        ({"starts": {"a": None}}, "starts"),
        ({"trials": [("a", "b", 1, 10)]}, "trials of another"),
        ({"revert": ["a"]}, "revert and learn"),
    ],
)
def test_a_directive_that_means_nothing_for_one_network_is_refused(fields, named):
    model = small("PPO", cls=FiLM, director=Fixed(**fields))
    with pytest.raises(ValueError, match=named):
        model.learn(60)
    assert model.num_timesteps == 0


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"rest": True, "restarts": True}, "restarts"),
        ({"rest": True, "pooling": True}, "pooling"),
        ({"rest": True, "sampler": "mastering_rate"}, "sampler and rest=True"),
        ({"director": Fixed(), "sampler": "mastering_rate"}, "sampler and a director"),
        ({"tasks_at_once": 1}, "only with rest=True"),
    ],
)
def test_a_setting_that_means_nothing_for_one_network_is_refused(settings, named):
    with pytest.raises((ValueError, TypeError), match=named):
        small("PPO", aims(), FiLM, **settings)
