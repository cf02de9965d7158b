"""Envs that step in other processes give what they give here, and an update from replay runs meanwhile."""

import os
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from stable_baselines3.common.env_util import make_vec_env

from sb3_camrl import CAMRL, AssignTasks, ResumeCallback, TaskSet
from sb3_camrl.multitask.processes import ProcessSlots
from sb3_camrl.training.engines import Engines
from tests.batched.simulators import Maker, Walk, stored, sync
from tests.toys import Fixed, small, weights

TASKS = {"a": Walk, "b": partial(Walk, 0.2), "c": partial(Walk, -0.1)}


class Picture(gym.ObservationWrapper):
    observation_space = gym.spaces.Box(0, 255, (36, 37, 1), np.uint8)

    def __init__(self):
        super().__init__(Walk(steps=3))
        del self._observation_space

    def observation(self, observation):
        return np.uint8(np.arange(36 * 37).reshape(36, 37, 1) * observation[2] % 255)


@pytest.mark.parametrize(
    ("tasks", "settings"),
    [(TASKS, {"director": Fixed(learning=["a", "c"]), "max_episode_steps": 4}), ({"a": Picture, "b": Picture}, {})],
)
def test_ppo_gets_the_same_weights_and_infos_as_in_this_process(tasks, settings):
    def run(n_processes):
        def listen(local, _):
            infos.extend(
                (info["cost"], info["is_success"], info.get("episode", {}).get("r")) for info in local["infos"]
            )
            return True

        infos = []
        model = small("PPO", tasks, envs_per_task=2, env_processes=n_processes, **settings).learn(80, listen)
        model.get_env().close()
        return weights(model), infos

    (here, our_infos), (there, their_infos) = run(0), run(2)
    assert th.equal(here, there)
    assert our_infos == their_infos != []


def test_sac_updates_while_its_envs_step_and_stores_what_they_did(monkeypatch):
    def noting(name, method):
        return lambda *arguments: (order.append(name), method(*arguments))[1]

    order = []
    for owner, name in ((ProcessSlots, "start"), (ProcessSlots, "step"), (Engines, "update")):
        monkeypatch.setattr(owner, name, noting(name, getattr(owner, name)))
    model = small("SAC", TASKS, env_processes=2, train_freq=1, rest=False).learn(90)
    assert order[-6:] == ["start", "update", "step"] * 2
    env = model.get_env()
    for name, log in zip(TASKS, env.get_attr("log"), strict=True):
        np.testing.assert_array_equal(stored(model.replay_buffer[name])[0], np.float32(log))
    assert os.getpid() not in [process._process.pid for process in env.slots.processes]  # noqa: SLF001
    env.close()
    assert not any(process.running for process in env.slots.processes)


def test_a_resumed_run_is_the_same_as_an_unbroken_one():
    build = partial(small, "SAC", TASKS, env_processes=1, rest=False)
    straight = build().learn(150)
    build().learn(90, ResumeCallback("run", 30))
    assert th.equal(weights(build().learn(150, ResumeCallback("run", 30))), weights(straight))


def test_processes_that_were_closed_are_started_again():
    model = small("SAC", TASKS, env_processes=1).learn(30)
    model.get_env().close()
    assert model.learn(30, reset_num_timesteps=False).num_timesteps == 60


def test_a_task_that_raises_is_set_aside():
    model = small("SAC", TASKS, env_processes=2, on_fault="set_aside")
    model.get_env().env_method("set_wrapper_attr", "drift", "broken", indices=1)
    with pytest.warns(UserWarning, match="(?s)'b' raised an exception.*TypeError"):
        assert list(model.learn(100).set_aside) == ["b"]


def test_the_zoos_env_is_replaced_and_its_monitor_files_go_on(tmp_path):
    env = AssignTasks(make_vec_env(TaskSet(TASKS).make_env, 3, monitor_dir="logs"))
    small("PPO", env, env_processes=1).learn(60).get_env().close()
    assert len((tmp_path / "logs" / "process2.monitor.csv").read_text().splitlines()) > 3


@pytest.mark.parametrize(
    ("tasks", "settings", "message"),
    [
        (TASKS, {"env_processes": 4}, "more than the 3 envs"),
        (TASKS, {"env_processes": -1}, "env_processes must be a whole number"),
        (TASKS, {"env_processes": 1, "n_workers": 1}, "Give only one"),
        ({"a": Walk()}, {"env_processes": 1}, "'a' must be an id or a function"),
        ({"a": Maker(sync)}, {"env_processes": 1}, "'a' is a batched simulator"),
    ],
)
def test_what_cannot_move_into_processes_is_refused(tasks, settings, message):
    with pytest.raises(ValueError, match=message):
        CAMRL(tasks, **settings)
