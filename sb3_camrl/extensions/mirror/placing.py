"""Putting a simulator into the state behind an observation, which Gymnasium has no call for.

Play shows which of the simulator's variables the observation gives away: as an entry, perhaps scaled and clipped,
or as a cosine and a sine. Those are then written back.
"""

from collections.abc import Callable
from numbers import Real
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_camrl.multitask.spaces import Observation

_PRECISION = 1e-4  # well above the rounding of float32 observations

Reader = Callable[[np.ndarray], float]
"""From a flat observation to one number of the state."""


def _is_mujoco(simulator: object) -> bool:
    return hasattr(simulator, "set_state") and hasattr(getattr(simulator, "data", None), "qpos")


def read_variables(env: gym.Env) -> dict[str, np.ndarray]:
    """Copies of the simulator's numeric attributes, and of MuJoCo's positions and velocities."""
    simulator: Any = env.unwrapped
    values = vars(simulator) | (
        {"qpos": simulator.data.qpos, "qvel": simulator.data.qvel} if _is_mujoco(simulator) else {}
    )
    return {name: np.array(value, float) for name, value in values.items() if _is_numeric(value)}


def _is_numeric(value: object) -> bool:
    if isinstance(value, np.ndarray):
        return value.dtype.kind in "iuf"
    return all(isinstance(each, Real) for each in (value if isinstance(value, list | tuple) else [value]))


def _write_variables(env: gym.Env, values: dict[str, np.ndarray]) -> None:
    simulator: Any = env.unwrapped
    if _is_mujoco(simulator):
        simulator.set_state(*(values.pop(name, getattr(simulator.data, name).copy()) for name in ("qpos", "qvel")))
    for name, value in values.items():
        old = getattr(simulator, name)
        dtype = np.asarray(old).dtype
        # A variable may be a whole number only for now, like a velocity that each episode sets to 0.
        new = value.astype(dtype) if dtype.kind == "f" else _whole_if_close(value, dtype)
        if isinstance(old, list | tuple):
            setattr(simulator, name, type(old)(new.tolist()))
        else:
            setattr(simulator, name, new if isinstance(old, np.ndarray) else new.item())


def _whole_if_close(value: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return value.round().astype(dtype) if np.allclose(value, value.round(), rtol=0, atol=1e-6) else value


def infer_placing(
    variables: list[dict[str, np.ndarray]], observations: np.ndarray
) -> Callable[[gym.Env, Observation], None]:
    """A function ``place(env, observation)``. It leaves alone the variables that the observation does not show.

    :param variables: What ``read_variables`` gave at each step of some play
    :param observations: (steps, entries), at the same steps
    """
    readers: dict[str, dict[int, Reader]] = {}
    for name, first in variables[0].items():
        if all(name in each and each[name].shape == first.shape for each in variables):
            for index, series in enumerate(np.stack([each[name].ravel() for each in variables], axis=1)):
                varies = np.isfinite(series).all() and np.ptp(series) > 0
                if varies and (reader := _as_entry(series, observations) or _as_angle(series, observations)):
                    readers.setdefault(name, {})[index] = reader

    def place(env: gym.Env, observation: Observation) -> None:
        flat = np.asarray(spaces.flatten(env.observation_space, observation), float)
        current = read_variables(env)
        for name, own in readers.items():
            current[name].put(list(own), [read(flat) for read in own.values()])
        _write_variables(env, {name: current[name] for name in readers})

    return place


def _as_entry(series: np.ndarray, observations: np.ndarray) -> Reader | None:
    for entry, shown in enumerate(observations.T):
        inside = (shown > shown.min()) & (shown < shown.max())  # the extremes may be clipped
        rows = inside if len(np.unique(shown[inside])) > 2 else np.ones_like(inside)
        if np.ptp(shown[rows]) > 0 and np.ptp(series[rows]) > 0:
            slope = np.cov(shown[rows], series[rows], bias=True)[0, 1] / shown[rows].var()
            offset = series[rows].mean() - slope * shown[rows].mean()
            if np.abs(slope * shown[rows] + offset - series[rows]).max() < _PRECISION * np.ptp(series[rows]):
                return lambda flat: slope * flat[entry] + offset
    return None


def _as_angle(series: np.ndarray, observations: np.ndarray) -> Reader | None:
    cosines, sines = (
        np.flatnonzero(np.abs(observations - wave(series)[:, None]).max(axis=0) < _PRECISION)
        for wave in (np.cos, np.sin)
    )
    if not len(cosines) or not len(sines):
        return None
    return lambda flat: np.arctan2(flat[sines[0]], flat[cosines[0]])
