"""Small tasks and settings that make a test take a moment."""

import io
import json
import zipfile
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common import base_class
from stable_baselines3.common.logger import KVWriter, Logger

from sb3_camrl import CAMRL, Directive, Distral, MultiTaskPPO, MultiTaskSAC, PCGrad, SoftModule
from sb3_camrl.curriculum.curriculum import Curriculum
from sb3_camrl.curriculum.pooling import Pooling

ROOT = Path(__file__).parents[1]
DEVICE = base_class.get_device("cpu")  # of every model. With --gpu it is the GPU.
ALGOS = ["SAC", "A2C", "PPO"]
SMALL = {
    "SAC": {"batch_size": 16, "learning_starts": 20, "train_freq": 5, "buffer_size": 2000},
    "A2C": {"n_steps": 10},
    "PPO": {"n_steps": 20, "batch_size": 10, "n_epochs": 2},
}
OTHER_OFF_POLICY = ["TD3", "DDPG", "TQC", "CrossQ", "DiscreteSAC"]
SMALL |= dict.fromkeys(OTHER_OFF_POLICY, SMALL["SAC"])
SMALL |= dict.fromkeys(["DQN", "QRDQN"], SMALL["SAC"] | {"target_update_interval": 14, "exploration_fraction": 0.7})
SMALL |= dict.fromkeys(["MaskablePPO", "RecurrentPPO"], SMALL["PPO"])
SMALL["TRPO"] = {"n_steps": 20, "batch_size": 10, "n_critic_updates": 2, "cg_max_steps": 4}
# Each baseline with each kind of update that it has.
BASELINES = [(MultiTaskSAC, "SAC"), (MultiTaskPPO, "PPO"), (MultiTaskPPO, "A2C")]
BASELINES += [(cls, algo) for cls in (Distral, PCGrad, SoftModule) for algo in ("SAC", "PPO")]


def pair_name(pair):
    return f"{pair[0].__name__}-{pair[1]}"


class Aim(gym.Env):
    """Five steps of matching the action to ``sign`` times the first observed number."""

    def __init__(self, sign=1, size=2, actions=None, length=5):
        self.observation_space = spaces.Box(-1, 1, (size,))
        self.action_space = spaces.Box(-1, 1, (1,)) if actions is None else actions
        self.sign, self.length, self.steps_taken = sign, length, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(), {}

    def observe(self):
        self.state = self.np_random.uniform(-1, 1, self.observation_space.shape).astype(np.float32)
        return self.state

    def step(self, action):
        assert self.action_space.contains(action), action
        wanted = self.sign * self.state[0]
        if isinstance(self.action_space, spaces.Discrete):
            reward = float(action - self.action_space.start == (wanted > 0))
        else:
            reward = 1 - abs(float(action[0]) - float(wanted))
        self.time += 1
        self.steps_taken += 1
        return self.observe(), reward, False, self.time == self.length, {}


class Steady(Aim):
    """The first observed number is always 1, so the best action is learned in a few updates."""

    def observe(self):
        super().observe()[0] = 1
        return self.state


class Noise(gym.Env):
    """Any spaces, and episodes that end both ways."""

    def __init__(self, observation_space, action_space=None):
        self.observation_space = observation_space
        self.action_space = spaces.Box(-1, 1, (2,)) if action_space is None else action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        reward, end = self.np_random.random(2)
        return self.observation_space.sample(), reward, bool(end < 0.1), bool(end > 0.9), {}


def aims(**kwargs):
    return {"a": partial(Aim, 1, **kwargs), "b": partial(Aim, 1, **kwargs), "c": partial(Aim, -1, **kwargs)}


def small(algo="SAC", tasks=None, cls=CAMRL, **settings):
    defaults = {"seed": 0, "device": "cpu", "epoch_steps": 20, "policy_kwargs": {"net_arch": [8, 8]}}
    if cls is SoftModule:
        defaults["policy_kwargs"]["modules"] = [2, 2, 8]
    if tasks is None:
        tasks = aims(actions=spaces.Discrete(2) if algo == "DiscreteSAC" else None)
    model = cls(tasks, algo, **defaults | SMALL[algo] | settings)
    return starting_apart(model, settings)


def starting_apart(model, settings):
    """As if its tasks were of different simulators, unless it has a pool's settings. Most tests are of lone models."""
    is_for_pools = "pooling" in settings or settings.get("reward_scale") == "auto"
    if isinstance(model.director, Curriculum) and not is_for_pools:
        model.director.roster.pooling = Pooling.starting_with([], len(model.task_names))
    return model


def weights(model):
    """Of an SB3 model, or of all of a multi-task model's."""
    if hasattr(model, "models"):
        return th.stack([weights(each) for each in model.models.values()])
    return th.nn.utils.parameters_to_vector(model.policy.parameters()).detach().cpu()


def stored(model):
    """All that a saved file says of training, besides the weights."""
    model.save(stream := io.BytesIO())
    return stored_in(stream)


def stored_in(file):
    entries = zipfile.ZipFile(file)

    def array(entry):
        return np.load(entries.open(entry[":array:"])) if entry.keys() == {":array:"} else entry

    return json.loads(entries.read("manifest.json"), object_hook=array)["state"]["training"]


def logged(model):
    """What the model writes to its log now."""
    values = {}

    class Keep(KVWriter):
        def write(self, key_values, *_):
            values.update(key_values)

    model.set_logger(Logger(None, [Keep()]))
    model.dump_logs()
    return values


class Fixed:
    """A director that keeps its reports, and always says the same."""

    def __init__(self, **fields):
        self.fields, self.reports = fields, []

    def direct(self, report):
        self.reports.append(report)
        return Directive(**self.fields)

    def episodes(self):
        return [episode for report in self.reports for episode in report.episodes]


def group_of(model):
    """The one way behind the public names, for the tests that hold an update against its oracle."""
    return model._group  # noqa: SLF001
