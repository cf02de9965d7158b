"""A spec's threshold holds only for the returns that it was set for, and masks do not vanish."""

from functools import partial

import gymnasium as gym
import pytest
import torch as th
from gymnasium import wrappers
from rl_zoo3.gym_patches import PatchedTimeLimit
from sb3_contrib.common.maskable.callbacks import MaskableEvalCallback
from stable_baselines3.common import callbacks
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecFrameStack

from sb3_camrl import CAMRL, ResumeCallback, TaskSet
from sb3_camrl.multitask.randomness import drawing_from
from tests.eval_sets import Pays
from tests.learners.needs import Doors
from tests.toys import Aim, small

ID = "Solved-v0"
make = partial(gym.make, ID)
StockTimeLimit = PatchedTimeLimit.__base__


class Bonus(gym.Wrapper):
    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        return observation, reward + 1, *rest


@pytest.mark.parametrize(
    ("tasks", "settings", "holds"),
    [
        (lambda: ID, {}, True),
        (make, {"max_episode_steps": 5}, True),
        (lambda: lambda: Monitor(wrappers.FlattenObservation(make())), {}, True),
        (lambda: make_vec_env(ID, 2), {}, True),
        (lambda: ID, {"max_episode_steps": 4}, False),
        (lambda: make(max_episode_steps=9), {}, False),
        (lambda: PatchedTimeLimit(make(), 4), {}, False),
        (lambda: PatchedTimeLimit(make(), 5), {}, True),
        (lambda: StockTimeLimit(make(), 4), {}, False),
        (lambda: StockTimeLimit(make(), 5), {}, True),
        (lambda: make(reward=3), {}, False),
        (lambda: Bonus(make()), {}, False),
        (lambda: wrappers.TransformReward(make(), abs), {}, False),
        (lambda: make_vec_env(ID, wrapper_class=Bonus), {}, False),
        (lambda: make_vec_env(TaskSet(ID).make_env, wrapper_class=Bonus), {}, False),
        (lambda: make_vec_env(lambda: wrappers.TimeLimit(TaskSet(ID).make_env(), 4)), {}, False),
    ],
)
def test_a_task_rests_by_its_specs_threshold_only_if_the_returns_are_the_specs(tasks, settings, holds, monkeypatch):
    spec = gym.envs.registration.EnvSpec(ID, Pays, reward_threshold=1, max_episode_steps=5, kwargs={"reward": 2})
    monkeypatch.setitem(gym.registry, ID, spec)
    assert bool(small("A2C", tasks(), turn_steps=200, **settings).learn(200).resting) == holds


def unmasked():
    return Aim(actions=gym.spaces.Discrete(4))


@pytest.mark.parametrize(
    "give",
    [
        lambda model, tasks: model.set_env(tasks),
        lambda model, tasks: CAMRL.load("model", tasks=tasks),
        lambda model, tasks: CAMRL.load("model", env=make_vec_env(tasks.make_env, 2)),
        lambda model, tasks: CAMRL.load("model", env=VecFrameStack(make_vec_env(tasks.make_env, 2), 1)),
        lambda model, tasks: model.learn(40, callbacks.EvalCallback(make_vec_env(tasks.make_env))),
        lambda model, tasks: small("MaskablePPO", tasks).learn(80, ResumeCallback("run")),
    ],
)
def test_one_task_that_has_lost_its_masks_is_refused(give):
    model = small("MaskablePPO", {"a": Doors, "b": Doors}).learn(40, ResumeCallback("run"))
    model.save("model")
    with pytest.raises(ValueError, match=r"action_masks\(\) of the tasks \['b'\]"):
        give(model, TaskSet({"a": Doors, "b": unmasked}))


@pytest.mark.parametrize("cls", [callbacks.EvalCallback, MaskableEvalCallback])
@pytest.mark.parametrize("tasks", [Doors, TaskSet({"a": partial(Doors, 3), "b": partial(Doors, 5)}).make_env])
def test_sb3s_callbacks_play_with_masks(cls, tasks):
    callback = cls(make_vec_env(tasks, 2), n_eval_episodes=4, eval_freq=20, log_path=".", verbose=0)
    small("MaskablePPO", make_vec_env(tasks, 2)).learn(40, callback)  # a locked door raises
    assert callback.evaluations_length == [[5] * 4]
    assert callbacks.evaluate_policy is evaluate_policy


@pytest.mark.parametrize("device", ["cpu", *["cuda"] * th.cuda.is_available()])
def test_a_stream_of_random_numbers_goes_on_whatever_is_drawn_in_between(device):
    expected = th.Generator(device).manual_seed(1)
    stream = th.Generator(device).manual_seed(1)
    for n_others in (0, 3, 5):
        th.rand(n_others, device=device)
        with drawing_from(stream):
            assert th.rand(2, device=device).equal(th.rand(2, device=device, generator=expected))
