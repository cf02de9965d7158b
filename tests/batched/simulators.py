"""One small task, as single envs and behind the interface of each kind of batched simulator."""

from functools import partial
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import torch as th
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorWrapper
from stable_baselines3.common.vec_env import DummyVecEnv


class Walk(gym.Env):
    """It falls off at either end, and its time is up after a few steps. ``log`` has every transition it has made."""

    observation_space = spaces.Box(-9, 9, (3,), np.float32)

    def __init__(self, drift=0.0, discrete=False, steps=6, goal=0.5):
        self.action_space = spaces.Discrete(3) if discrete else spaces.Box(-1, 1, (1,), np.float32)
        self.drift, self.steps, self.goal, self.log = drift, steps, goal, []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = np.array([self.np_random.uniform(-0.5, 0.5), 0, self.np_random.random()], np.float32)
        return self.state, {}

    def step(self, action):
        before = self.state
        push = float(action) - 1 if isinstance(self.action_space, spaces.Discrete) else float(action[0])
        self.state = before + np.array([0.5 * push + self.drift, 1, 0], np.float32)
        terminated, truncated = bool(abs(self.state[0]) > 1), bool(self.state[1] >= self.steps)
        reward = float(np.float32(1 + self.state[0]))
        self.log.append([*before, *self.state, reward, terminated or truncated, truncated and not terminated])
        return self.state, reward, terminated, truncated, {"success": bool(self.state[0] > self.goal), "cost": push}


def sync(envs, mode=AutoresetMode.NEXT_STEP):
    return SyncVectorEnv([partial(lambda env: env, env) for env in envs], autoreset_mode=mode)


def wrapped(envs, mode=AutoresetMode.NEXT_STEP):
    """Behind a wrapper no env is reset early, so each spends a step on it."""
    return VectorWrapper(sync(envs, mode))


def sb3(envs):
    return DummyVecEnv([partial(lambda env: env, env) for env in envs])


class Tensors:
    """Writes every step into the same tensors, as the real ones do."""

    device = "cpu"

    def __init__(self, envs):
        self.envs, self.num_envs = envs, len(envs)
        self.single_observation_space, self.single_action_space = envs[0].observation_space, envs[0].action_space
        self.observations, self.columns = th.zeros(len(envs), 3), th.zeros(4, len(envs))

    def reset_rows(self, rows=None, seed=None):
        for row in range(self.num_envs) if rows is None else rows.tolist():
            self.observations[row] = th.tensor(self.envs[row].reset(seed=None if seed is None else seed + row)[0])

    def step_all(self, actions):
        assert isinstance(actions, th.Tensor)
        for row, env in enumerate(self.envs):
            observation, *numbers, info = env.step(actions[row].numpy())
            self.observations[row], self.columns[:, row] = (
                th.tensor(observation),
                th.tensor([*numbers, info["success"]]),
            )
        rewards, terminated, truncated, success = self.columns
        return rewards, terminated > 0, truncated > 0, {"success": success > 0}

    def close(self):
        self.closed = True


class ManiSkillLike(Tensors):
    reconfiguration_freq = 0

    def __init__(self, envs, auto_reset=True):
        super().__init__(envs)
        self.auto_reset = auto_reset

    def reset(self, seed=None, options=None):
        self.reset_rows((options or {}).get("env_idx"), seed)
        return self.observations, {"success": self.observations[:, 0] > self.envs[0].goal}

    def step(self, actions):
        rewards, terminated, truncated, info = self.step_all(actions)
        if self.auto_reset and (dones := terminated | truncated).any():
            final = {"final_observation": self.observations.clone(), "final_info": info}
            info = self.reset(options={"env_idx": dones.nonzero()[:, 0]})[1] | final
            info |= {"_final_observation": dones, "_final_info": dones}
        return self.observations, rewards, terminated, truncated, info


class IsaacLabLike(Tensors):
    def __init__(self, envs, compute_final_obs=True):
        super().__init__(envs)
        self.cfg, self.extras = SimpleNamespace(compute_final_obs=compute_final_obs), {"log": {"mean": th.tensor(1.0)}}
        self.single_observation_space = spaces.Dict(dict.fromkeys(("policy", "critic"), envs[0].observation_space))

    def groups(self):
        return {"policy": self.observations, "critic": th.full_like(self.observations, th.nan)}

    def reset(self, seed=None, options=None):
        self.reset_rows(None, seed)
        return self.groups(), self.extras

    def step(self, actions):
        *columns, info = self.step_all(actions)
        self.extras.update(info)
        if (dones := columns[1] | columns[2]).any():
            self.extras["final_obs"] = {name: group.clone() for name, group in self.groups().items()}
            self.reset_rows(dones.nonzero()[:, 0])
        return self.groups(), *columns, self.extras


class MjlabLike(Tensors):
    def __init__(self, envs, auto_reset=False):
        super().__init__(envs)
        self.cfg = SimpleNamespace(auto_reset=auto_reset)
        box = SimpleNamespace(shape=(3,), dtype="float32", low=-9, high=9)
        self.single_observation_space = SimpleNamespace(spaces={"actor": box, "critic": box})

    def reset(self, *, seed=None, env_ids=None, options=None):
        self.reset_rows(env_ids, seed)
        return {"actor": self.observations, "critic": -self.observations}, {}

    def step(self, actions):
        results = self.step_all(actions)
        return {"actor": self.observations, "critic": -self.observations}, *results


class IsaacLabEnvLike(IsaacLabLike, gym.Env):
    observation_space = action_space = None


class ManiSkillVectorLike(gym.vector.VectorEnv):
    """It resets the envs, and ``unwrapped`` leads past it to a simulator that does not."""

    auto_reset = True

    def __init__(self, envs):
        inner = ManiSkillLike(envs)
        vars(self).update(vars(inner), reset=inner.reset, step=inner.step)
        self.base_env = SimpleNamespace(reconfiguration_freq=0)

    @property
    def unwrapped(self):
        return self.base_env


class Undeclared(gym.vector.VectorEnv):
    """It resets within the step, and its metadata does not say so."""

    def __init__(self, envs):
        inner = sync(envs, AutoresetMode.SAME_STEP)
        for name in ("num_envs", "single_observation_space", "single_action_space", "reset", "step"):
            setattr(self, name, getattr(inner, name))


KINDS = {
    **{f"sync {mode.value}": partial(sync, mode=mode) for mode in AutoresetMode},
    **{f"wrapped {mode.value}": partial(wrapped, mode=mode) for mode in AutoresetMode},
    "to torch": lambda envs: AsTensors(sync(envs)),
    "list of infos": lambda envs: gym.wrappers.vector.DictInfoToList(sync(envs, AutoresetMode.SAME_STEP)),
    "sb3": sb3,
    "maniskill": ManiSkillLike,
    "maniskill without resets": partial(ManiSkillLike, auto_reset=False),
    "wrapped maniskill": lambda envs: VectorWrapper(ManiSkillVectorLike(envs)),
    "isaac lab": IsaacLabLike,
    "isaac lab from gym.make": lambda envs: gym.wrappers.OrderEnforcing(IsaacLabEnvLike(envs)),
    "undeclared same step": Undeclared,
    "mjlab": MjlabLike,
}


class AsTensors(VectorWrapper):
    def reset(self, **keywords):
        observations, info = self.env.reset(**keywords)
        return th.tensor(observations), info

    def step(self, actions):
        *arrays, info = self.env.step(actions.numpy())
        return *map(th.tensor, arrays), info


class Maker:
    """A task's function, which remembers the single envs of each simulator that it has made."""

    def __init__(self, kind, n_envs=3, **keywords):
        self.kind, self.n_envs, self.keywords, self.made = kind, n_envs, keywords, []

    def __call__(self):
        self.made.append([Walk(**self.keywords) for _ in range(self.n_envs)])
        return self.kind(self.made[-1])

    @property
    def steps(self):
        return sum(len(env.log) for env in self.made[0])


def stored(buffer):
    """(envs, steps, the columns of ``Walk.log``)"""
    scalars = (each[..., None] for each in (buffer.rewards, buffer.dones, buffer.timeouts))
    return np.concatenate([buffer.observations, buffer.next_observations, *scalars], -1)[: buffer.size()].swapaxes(0, 1)
