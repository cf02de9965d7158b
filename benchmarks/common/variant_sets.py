"""Families of variants, as a user would bring them: one simulator, returns only, and no settings."""

from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

N_VARIANTS = 12
MUJOCO_STEPS = 250

Family = dict[str, Callable[[], gym.Env]]


def _factors(variant: int, largest: float, size: int | None = None, stream: int = 0) -> Any:
    """Between 1 / largest and largest, and the same in every run."""
    return largest ** np.random.default_rng([variant, stream]).uniform(-1, 1, size)


def body(env_id: str, variant: int) -> gym.Env:
    """Other masses and motors, by up to a factor of 1.5, and other friction, by up to 2."""
    env = gym.make(env_id, max_episode_steps=MUJOCO_STEPS)
    model = env.unwrapped.model
    masses = _factors(variant, 1.5, model.nbody)
    model.body_mass[:] *= masses
    model.body_inertia[:] *= masses[:, None]
    model.actuator_gear[:, 0] *= _factors(variant, 1.5, model.nu, stream=1)
    model.geom_friction[:, 0] *= _factors(variant, 2, stream=2)
    return env


def changed(env_id: str, attributes: dict[str, float], variant: int, max_episode_steps: int) -> gym.Env:
    """:param attributes: Of the simulator, each with the largest factor on it"""
    env = gym.make(env_id, max_episode_steps=max_episode_steps)
    core = env.unwrapped
    for stream, (name, largest) in enumerate(attributes.items()):
        setattr(core, name, getattr(core, name) * _factors(variant, largest, stream=stream))
    if hasattr(core, "polemass_length"):
        core.polemass_length = core.masspole * core.length
    return env


def reversed_if_odd(make: Callable[[int], gym.Env], variant: int) -> gym.Env:
    """Every second variant conflicts with the others: its actions do the opposite."""
    env = make(variant)
    space = env.action_space
    if variant % 2 == 0:
        return env
    opposite = (lambda action: space.n - 1 - action) if isinstance(space, gym.spaces.Discrete) else np.negative
    return gym.wrappers.TransformAction(env, opposite, space)


class Rewarded(gym.Wrapper):
    """:param reward: From the observation and the info"""

    def __init__(self, env: gym.Env, reward: Callable[[np.ndarray, dict], float]) -> None:
        super().__init__(env)
        self._reward = reward

    def step(self, action: Any) -> Any:
        observation, _, terminated, truncated, info = self.env.step(action)
        return observation, self._reward(observation, info), terminated, truncated, info


def hopper_at_speed(variant: int) -> gym.Env:
    speed = np.linspace(0, 1.5, N_VARIANTS)[variant]
    env = gym.make("Hopper-v5", max_episode_steps=MUJOCO_STEPS)
    return Rewarded(env, lambda _, info: 2 - min(abs(info["x_velocity"] - speed), 1.5))


def cheetah_at_speed(variant: int) -> gym.Env:
    speed = np.linspace(-3, 3, N_VARIANTS)[variant]
    env = gym.make("HalfCheetah-v5", max_episode_steps=MUJOCO_STEPS)
    return Rewarded(env, lambda _, info: -abs(info["x_velocity"] - speed))


def cart_at_place(variant: int) -> gym.Env:
    place = np.linspace(-1.5, 1.5, N_VARIANTS)[variant]
    env = gym.make("CartPole-v1", max_episode_steps=200)
    return Rewarded(env, lambda observation, _: 1 - min(abs(observation[0] - place) / 2, 0.9))


class Door(gym.Env):
    """A puck on ice is pushed in one of four directions, and is paid for being near a door that it cannot see."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (4,))
    action_space = gym.spaces.Discrete(4)
    _PUSHES = 0.02 * np.array([[1, 0], [-1, 0], [0, 1], [0, -1]])

    def __init__(self, variant: int) -> None:
        angle = 2 * np.pi * variant / N_VARIANTS
        self._door = np.array([np.cos(angle), np.sin(angle)])

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self._place, self._speed, self._time = self.np_random.uniform(-1, 1, 2), np.zeros(2), 0
        return np.float32([*self._place, *self._speed]), {}

    def step(self, action: Any) -> Any:
        self._speed = 0.9 * self._speed + self._PUSHES[action]
        self._place = self._place + self._speed
        self._time += 1
        reward = -float(np.linalg.norm(self._place - self._door))
        return np.float32([*self._place, *self._speed]), reward, False, self._time == 60, {}


class Tank(gym.Env):
    """A level is raised, held or lowered with inertia, and is paid for being near a mark that it cannot see."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,))
    action_space = gym.spaces.Discrete(3)

    def __init__(self, variant: int) -> None:
        self._mark = np.linspace(-1, 1, N_VARIANTS)[variant]

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self._level, self._flow, self._time = self.np_random.uniform(-1, 1), 0.0, 0
        return np.float32([self._level, self._flow]), {}

    def step(self, action: Any) -> Any:
        self._flow = 0.95 * self._flow + 0.01 * (action - 1)
        self._level += self._flow
        self._time += 1
        return np.float32([self._level, self._flow]), -abs(self._level - self._mark), False, self._time == 80, {}


class Stranger(gym.Env):
    """A linear plant whose motion, actions and prize are all drawn at random, so no two have anything in common."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (4,))
    action_space = gym.spaces.Discrete(4)

    def __init__(self, variant: int) -> None:
        rng = np.random.default_rng(variant)
        self._motion = 0.9 * np.linalg.qr(np.eye(4) + 0.2 * rng.normal(size=(4, 4))).Q
        self._pushes = 0.3 * rng.normal(size=(4, 4))
        self._prize = rng.normal(size=4)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self._state, self._time = self.np_random.normal(size=4), 0
        return np.float32(self._state), {}

    def step(self, action: Any) -> Any:
        self._state = self._motion @ self._state + self._pushes[action]
        self._time += 1
        return np.float32(self._state), -float(np.linalg.norm(self._state - self._prize)), False, self._time == 50, {}


class AnyVariant(gym.Env):
    """Each episode is of the next variant, and nothing says which."""

    def __init__(self, family: Family) -> None:
        self._envs = [make() for make in family.values()]
        self.observation_space = self._envs[0].observation_space
        self.action_space = self._envs[0].action_space
        self._episodes = 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self._episodes += 1
        self._env = self._envs[self._episodes % len(self._envs)]
        return self._env.reset(seed=int(self.np_random.integers(2**31)))

    def step(self, action: Any) -> Any:
        return self._env.step(action)


def _family(make: Callable[[int], gym.Env]) -> Family:
    return {f"v{variant}": partial(make, variant) for variant in range(N_VARIANTS)}


_pole = partial(changed, "CartPole-v1", {"length": 2, "force_mag": 1.5}, max_episode_steps=400)
_acrobot = partial(changed, "Acrobot-v1", {"LINK_MASS_1": 1.5, "LINK_MASS_2": 1.5}, max_episode_steps=300)
_pendulum = partial(changed, "Pendulum-v1", {"g": 1.3, "m": 1.3}, max_episode_steps=200)

TUNED_ON = {
    "cheetahs": _family(partial(body, "HalfCheetah-v5")),
    "hoppers, half reversed": _family(partial(reversed_if_odd, partial(body, "Hopper-v5"))),
    "hoppers": _family(partial(body, "Hopper-v5")),
    "cheetah speeds": _family(cheetah_at_speed),
    "tanks": _family(Tank),
    "pendulums": _family(_pendulum),
    "poles": _family(_pole),
    "poles, half reversed": _family(partial(reversed_if_odd, _pole)),
    "cart places": _family(cart_at_place),
}
HELD_OUT = {
    "walkers": _family(partial(body, "Walker2d-v5")),
    "hopper speeds": _family(hopper_at_speed),
    "acrobots": _family(_acrobot),
    "doors": _family(Door),
    "pendulums, half reversed": _family(partial(reversed_if_odd, _pendulum)),
    "acrobots, half reversed": _family(partial(reversed_if_odd, _acrobot)),
    "strangers": _family(Stranger),
}
