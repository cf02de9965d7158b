"""Tasks that are solved in a moment, or never by chance."""

from functools import partial

import gymnasium as gym
import numpy as np
import torch as th
from gymnasium import spaces

from sb3_camrl import CAMRL
from tests.toys import starting_apart

N_ACTIONS = 3


class Corridor(gym.Env):
    """Only the action ``forward`` leads on, and only the end pays. A long one is never finished by chance."""

    observation_space = spaces.Box(-1, 1, (2,))

    def __init__(self, length=3, forward=0, spare=7, pay=1.0, signal=True, box=False):
        self.length, self.forward, self.spare, self.pay, self.signal = length, forward, spare, pay, signal
        self.action_space = spaces.Box(-1, 1, (1,)) if box else spaces.Discrete(N_ACTIONS)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.time = 0
        return self.observe(), {}

    def observe(self):
        return np.array([1, self.np_random.uniform(-0.1, 0.1)], np.float32)

    def step(self, action):
        choice = np.digitize(action[0], [-1 / 3, 1 / 3]) if isinstance(self.action_space, spaces.Box) else action
        self.place += int(choice == self.forward)
        self.time += 1
        done = self.place == self.length
        info = {"success": done} if self.signal else {}
        return self.observe(), self.pay * done, done, self.time == self.length + self.spare, info


class Flaky(Corridor):
    """Every fourth episode fails whatever the policy does, so that no exam is passed."""

    episodes = 0

    def reset(self, *, seed=None, options=None):
        self.episodes += 1
        return super().reset(seed=seed)

    def step(self, action):
        *rest, info = super().step(action)
        return *rest, {"success": info["success"] and self.episodes % 4 > 0}


SHORT, LONG = partial(Corridor, 4), partial(Corridor, 24)
SHUT = partial(Corridor, 4, forward=None)
LEARNERS = {
    "PPO": {"n_steps": 25, "batch_size": 50, "n_epochs": 2, "learning_rate": 0.02, "gamma": 0.9},
    "A2C": {"n_steps": 10, "learning_rate": 0.01},
    "SAC": {"batch_size": 32, "learning_starts": 100, "train_freq": 4, "learning_rate": 0.01, "ent_coef": 0.003},
}
# Where nothing pays, the policy stays uniform, and does not drift until it succeeds by chance.
LEARNERS["PPO"] |= {"normalize_advantage": False, "ent_coef": 0.003}
LEARNERS["SAC"] |= {"buffer_size": 3000, "gamma": 0.9, "tau": 0.1}
LEARNERS["DiscreteSAC"] = LEARNERS["SAC"]
NO_PULL = {"pull_strength": 0.0, "probe_share": 0.0}


def build(tasks, algo="PPO", cls=CAMRL, **settings):
    common = {"seed": 0, "device": "cpu", "envs_per_task": 2, "epoch_steps": 100, "policy_kwargs": {"net_arch": [8]}}
    common |= {"rest": True, "turn_steps": 300} if settings.get("rest", True) else {}
    tasks = {name: partial(task, box=True) for name, task in tasks.items()} if algo == "SAC" else tasks
    model = cls(tasks, algo, **common | LEARNERS[algo] | settings)
    return starting_apart(model, settings)


def insist(model, task, action):
    """Make the policy take this action whatever it sees, too firmly for any gradient to change that."""
    with th.no_grad():
        model.models[task].policy.action_net.bias[action] = 50


def joined(model):
    """As if all tasks had joined each other, which takes a teacher and an audition."""
    team_of = model.director.roster.pooling.team_of
    team_of[:] = [0] * len(team_of)
    return model


def happened(model, kind):
    return [(event.task, *event.others) for event in model.events if event.kind == kind]


def success(model):
    return model.evaluate(20).success_rate
