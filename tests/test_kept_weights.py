"""A file or a copy holds the policy that was scored, and statistics follow a task that learns."""

import unicodedata
from pathlib import Path

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import ConvertCallback, EvalCallback, StopTrainingOnRewardThreshold
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import VecNormalize

from sb3_camrl import CAMRL, Directive, Independent, MultiTaskPPO, MultiTaskSAC, ResumeCallback, TaskEvalCallback
from sb3_camrl.saving.archive import read_archive, write_archive
from tests.toys import Aim, Fixed, small, weights

SEEN = np.random.default_rng(0).normal(size=(20, 2)).astype("f")


def actions(model, task="a"):
    return model.predict(SEEN, task=task, deterministic=True)[0]


class Drifting(Aim):
    """Its observations move away as it is played."""

    def __init__(self):
        super().__init__()
        self.observation_space = spaces.Box(-np.inf, np.inf, (2,))

    def observe(self):
        self.state = self.np_random.normal(self.steps_taken / 20, size=2).astype("f")
        return self.state


class AlwaysWon(Aim):
    """The first exam is passed, so the curriculum keeps a copy of weights whose return has far to rise."""

    def step(self, action):
        observation, _, terminated, truncated, _ = super().step(action)
        return observation, -abs(float(action[0]) - 0.9), terminated, truncated, {"success": True}


def challenged():
    return small("PPO", {"a": AlwaysWon}, aim="success", turn_steps=2000, learning_rate=0.01, normalize_obs=True)


def test_best_model_has_the_best_weights_while_the_curriculum_keeps_others():
    callback = TaskEvalCallback(n_eval_episodes=2, eval_freq=100, best_model_save_path="best")
    model = challenged().learn(1300, callback)
    loaded = CAMRL.load("best/best_model.zip")
    assert loaded.evaluate(2) == callback.best_scores != model.evaluate(2)
    assert model.resting == ["a"] and loaded.resting == []
    before = actions(loaded)
    np.testing.assert_array_equal(actions(loaded.learn(0)), before)


def test_so_has_a_best_model_whose_file_does_not_say_that_it_was_scored():
    """As those of format 2's release."""
    callback = TaskEvalCallback(n_eval_episodes=2, eval_freq=100, best_model_save_path=".")
    challenged().learn(1300, callback)
    archive = read_archive("best_model.zip")
    del archive.state["training"]["scored"], archive.state["training"]["replaced"]
    write_archive("best_model.zip", archive)
    assert CAMRL.load("best_model.zip").evaluate(2) == callback.best_scores


def test_so_has_that_of_sb3s_own_callback():
    model = challenged()
    callback = EvalCallback(model.task_set.make_env(), eval_freq=100, best_model_save_path="best", warn=False)
    assert model.learn(1300, callback).evaluate(5).mean_return["a"] < -3
    assert CAMRL.load("best/best_model.zip").evaluate(5).mean_return["a"] > -1


def test_a_callback_saves_the_policy_that_it_has_just_tried_and_a_checkpoint_opens_as_learn_would_end():
    model, noted = challenged(), []

    def save(*_):
        if model.num_timesteps == 1100:
            noted.append(actions(model))
            model.save("then")
        return True

    model.learn(1200, [ConvertCallback(save), ResumeCallback("run", 1100)])
    np.testing.assert_array_equal(actions(CAMRL.load("then")), noted[0])
    np.testing.assert_array_equal(actions(CAMRL.load(min(Path("run").iterdir()))), actions(model))
    assert not np.allclose(actions(model), noted[0], atol=0.01)


@pytest.mark.parametrize("stock", [False, True])
def test_the_policy_that_reached_the_threshold_is_the_one_that_learn_leaves(stock):
    model = challenged()
    callback = TaskEvalCallback(eval_freq=100, reward_threshold=-0.7)
    if stock:
        callback = EvalCallback(
            model.task_set.make_env(), StopTrainingOnRewardThreshold(-0.7), eval_freq=100, warn=False
        )
    model.learn(2000, callback)
    assert "rests" in [event.kind for event in model.events] and model.num_timesteps < 2000
    assert model.evaluate(5).mean_return["a"] > -1


@pytest.mark.parametrize(("cls", "algo"), [(CAMRL, "PPO"), (MultiTaskSAC, "SAC")])
def test_statistics_do_not_move_after_the_evaluation_that_stops_training(cls, algo):
    callback = TaskEvalCallback(n_eval_episodes=1, eval_freq=75, reward_threshold=-100)
    model = small(algo, cls=cls, normalize_obs=True).learn(300, callback)
    assert model.num_timesteps == 75
    assert model.evaluate(1).mean_return == pytest.approx(callback.history[-1][1].mean_return, abs=1e-7)


def test_a_kept_copy_of_an_imported_model_has_its_statistics():
    env = VecNormalize(make_vec_env(Drifting, seed=0))
    source = PPO("MlpPolicy", env, n_steps=64, n_epochs=1, policy_kwargs={"net_arch": [8, 8]}).learn(64)

    class KeepThenRevert:
        def direct(self, report):
            return Directive(revert=["a"]) if report.task_steps["a"] else Directive(keep=["a"])

    model = small("PPO", {"a": Drifting}, director=KeepThenRevert())
    model.import_model("a", source)
    expected = source.predict(env.normalize_obs(SEEN), deterministic=True)[0]
    np.testing.assert_allclose(actions(model.learn(20)), expected, atol=1e-6)


class OwnExtractor(FlattenExtractor):
    pass


OWN = {"policy_kwargs": {"net_arch": [8], "features_extractor_class": OwnExtractor}}


def mean_in_use(model, task):
    return model.standardizer(task).statistics["obs"][0]


@pytest.mark.parametrize(("algo", "settings"), [("PPO", {}), ("PPO", OWN), ("CrossQ", {})])
def test_statistics_stand_still_during_a_pause_and_not_after_it(algo, settings):
    director = Fixed()
    model = small(algo, {"a": Drifting, "b": Drifting}, Independent, director=director, normalize_obs=True, **settings)
    before = actions(model.learn(40))
    director.fields = {"learning": ["b"]}
    np.testing.assert_array_equal(actions(model.learn(40, reset_num_timesteps=False)), before)
    director.fields = {}
    model.learn(40, reset_num_timesteps=False)
    np.testing.assert_array_equal(mean_in_use(model, "a"), mean_in_use(model, "b"))


@pytest.mark.parametrize(
    ("cls", "algo", "settings"),
    [(CAMRL, "PPO", OWN), (CAMRL, "CrossQ", {}), (MultiTaskPPO, "PPO", {}), (MultiTaskSAC, "SAC", {})],
)
def test_statistics_move_again_when_the_best_model_trains_on(cls, algo, settings):
    model = small(algo, {"a": Drifting}, cls, normalize_obs=True, **settings)
    model.learn(20, TaskEvalCallback(n_eval_episodes=1, eval_freq=20, best_model_save_path="best"))
    loaded = cls.load("best/best_model.zip", tasks={"a": Drifting})
    assert mean_in_use(loaded, "a").max() < 1 < mean_in_use(loaded.learn(80), "a").min()


@pytest.mark.parametrize(("cls", "algo"), [(CAMRL, "SAC"), (MultiTaskPPO, "PPO")])
@pytest.mark.parametrize("as_file", [False, True])
@pytest.mark.parametrize(("steps_of_its_own", "normalize_obs"), [(0, True), (20, True), (20, False)])
def test_parameters_act_the_same_in_a_model_with_other_statistics(cls, algo, as_file, steps_of_its_own, normalize_obs):
    source = small(algo, {"a": Drifting}, cls, normalize_obs=True).learn(60)
    source.save("source")
    other = small(algo, {"a": Drifting}, cls, normalize_obs=normalize_obs, seed=1).learn(steps_of_its_own)
    other.set_parameters("source" if as_file else source.get_parameters())
    np.testing.assert_array_equal(actions(other), actions(source))


def test_some_tensors_leave_a_frozen_tasks_statistics_alone():
    model = small("PPO", {"a": Drifting, "b": Drifting}, normalize_obs=True).learn(40)
    model.freeze("a")
    before = actions(model.learn(80))
    model.set_parameters({"a": {"state_dicts": {"policy": {"log_std": th.ones(1)}}}}, exact_match=False)
    np.testing.assert_array_equal(actions(model), before)


SLIPS = {
    "Unknown state dicts.*Did you mean 'policy'": lambda own: own["state_dicts"].update(polcy={}),
    "Unknown tensors of policy": lambda own: own["state_dicts"]["policy"].update(wieght=th.ones(1)),
    "Unknown variables": lambda own: own["variables"].update(log_alpha=th.ones(1)),
    "Unknown entries": lambda own: own.update(policy={}),
    "under 'state_dicts'": lambda own: own.update(own.pop("state_dicts")),
    r"actor.mu.bias has the shape \(3,\)": lambda own: own["state_dicts"]["policy"].update(
        {"actor.mu.bias": th.ones(3)}
    ),
    "log_ent_coef has the shape": lambda own: own["variables"].update(log_ent_coef=th.ones(3)),
}


@pytest.mark.parametrize("exact_match", [False, True])
@pytest.mark.parametrize("message", SLIPS)
def test_parameters_that_do_not_fit_are_refused_and_change_nothing(message, exact_match):
    model, parameters = small(), small(seed=1).get_parameters()
    before = weights(model)
    SLIPS[message](parameters["c"])
    with pytest.raises(ValueError, match=f"for 'c'.*{message}"):
        model.set_parameters(parameters, exact_match)
    assert th.equal(weights(model), before)


def test_exact_match_refuses_a_missing_tensor():
    parameters = small().get_parameters()
    del parameters["b"]["state_dicts"]["policy"]["actor.mu.bias"]
    with pytest.raises(ValueError, match=r"\['actor.mu.bias'\] are missing"):
        small().set_parameters(parameters)


def test_each_tasks_best_model_has_a_file_of_its_own_on_any_disk():
    names = ["Pole", "pole", "POLE", "pole~1", "\u00c5", "\u212b", "a/b", "A_b"]
    model = small("PPO", dict.fromkeys(names, Aim), MultiTaskPPO)
    model.learn(8, TaskEvalCallback(n_eval_episodes=1, eval_freq=8, best_model_save_path="best"))
    files = {unicodedata.normalize("NFD", path.name).lower() for path in Path("best").iterdir()}
    assert len(files) == len(names) + 1
