"""The DeepMind Control Suite, on envpool's port of it.

A step here is one action, which is played twice and earns both rewards, as in the published runs. So an episode has
500 steps, or 1,000 of the simulator's, and a return is at most 1,000. Observations are dm_control's, joined in its
order as float32. Actions are in [-1, 1], and are rescaled to the motors' bounds. No task reports success.

``DMC19`` is cartpole-balance, -balance-sparse, -swingup and -swingup-sparse; walker-stand, -walk and -run; cheetah-run;
reacher-easy and -hard; finger-spin, -turn-easy and -turn-hard; hopper-stand and -hop; quadruped-walk and -run;
cup-catch; and pendulum-swingup.
"""

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from pathlib import Path

import gymnasium as gym
import numpy as np

from sb3_camrl.multitask.checks import check_choice, import_extra
from sb3_camrl.multitask.task_set import TaskSet
from sb3_camrl.suites.batches import PoolBatch, PooledTask
from sb3_camrl.suites.suite import chosen_names, suite_env
from sb3_camrl.type_aliases import Info, Keywords, ResetResult, StepResult

DMC19 = (
    *("cartpole-balance", "cartpole-balance-sparse", "cartpole-swingup", "cartpole-swingup-sparse"),
    *("walker-stand", "walker-walk", "walker-run", "cheetah-run", "reacher-easy", "reacher-hard"),
    *("finger-spin", "finger-turn-easy", "finger-turn-hard", "hopper-stand", "hopper-hop"),
    *("quadruped-walk", "quadruped-run", "cup-catch", "pendulum-swingup"),
)
TASKS = (
    *DMC19,
    *("acrobot-swingup", "acrobot-swingup-sparse", "cartpole-two-poles", "cartpole-three-poles"),
    *("dog-stand", "dog-walk", "dog-trot", "dog-run", "dog-fetch", "fish-upright", "fish-swim"),
    *("humanoid-stand", "humanoid-walk", "humanoid-run", "pointmass-easy", "pointmass-hard"),
    *("manipulator-bring-ball", "manipulator-bring-peg", "manipulator-insert-ball", "manipulator-insert-peg"),
    *("quadruped-escape", "quadruped-fetch", "stacker-stack-2", "stacker-stack-4"),
    *("swimmer-swimmer6", "swimmer-swimmer15"),
)
ACTION_REPEAT = 2
_ENVPOOL_BODIES = {"cup": "BallInCup", "pointmass": "PointMass"}
# envpool gives each task of a body the observations of all of them. These are not dm_control's for the task.
_FETCHING = ("ball_state", "target_position")
_ESCAPING = ("origin", "rangefinder")
_SURPLUS_KEYS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("dog-stand", "dog-walk", "dog-trot", "dog-run", "quadruped-escape"), _FETCHING),
    **dict.fromkeys(("humanoid-stand", "humanoid-walk", "humanoid-run"), ("position",)),
    **dict.fromkeys(("quadruped-walk", "quadruped-run"), _FETCHING + _ESCAPING),
    "quadruped-fetch": _ESCAPING,
    "finger-spin": ("target_position", "dist_to_target"),
    "fish-upright": ("target",),
}
_REORDERED_KEYS = {"fish-swim": ["joint_angles", "upright", "target", "velocity"]}
# envpool takes another geom's size for the ball's, and so pays for a ball that is not yet in the cup.
_BALL_WHEN_CAUGHT = np.array([0, 0.35])  # x and z of its joints, less the cup's
_ROOM_IN_CUP = 0.025  # the target's half width, less the ball's radius


@cache
def _spaces(pool_id: str) -> tuple[gym.spaces.Dict, gym.spaces.Box]:
    spec = import_extra("envpool", "fast").make_spec(pool_id)
    return spec.gymnasium_observation_space, spec.gymnasium_action_space


@cache
def _expose_egl() -> None:
    """On Linux envpool has its own EGL under another name. Unless that is global, its MuJoCo ends the process."""
    for library in Path(import_extra("envpool", "fast").__path__[0]).with_name("envpool.libs").glob("libEGL*"):
        ctypes.CDLL(str(library), ctypes.RTLD_GLOBAL)


@dataclass(frozen=True)
class ControlPort(PooledTask):
    """A task as envpool has it.

    :param width: To which observations are padded, in a set with larger bodies
    """

    name: str
    width: int = 0
    render_mode: str | None = None
    action_repeat = ACTION_REPEAT

    @cached_property
    def pool_id(self) -> str:
        body, *words = self.name.split("-")
        return _ENVPOOL_BODIES.get(body, body.title()) + "".join(map(str.capitalize, words)) + "-v1"

    @cached_property
    def keys(self) -> list[str]:
        own = [key for key in _spaces(self.pool_id)[0] if key not in _SURPLUS_KEYS.get(self.name, ())]
        return _REORDERED_KEYS.get(self.name, own)

    @property
    def n_observations(self) -> int:
        return sum(gym.spaces.flatdim(_spaces(self.pool_id)[0][key]) for key in self.keys)

    @property
    def motors(self) -> gym.spaces.Box:
        return _spaces(self.pool_id)[1]

    def pool_arguments(self) -> tuple[str, Keywords]:
        pictures = {"render_mode": self.render_mode, "render_camera_id": 0, "render_width": 320, "render_height": 240}
        return self.pool_id, pictures if self.render_mode else {}

    def observe(self, observations: dict[str, np.ndarray]) -> np.ndarray:
        parts = [observations[key].reshape(len(observations[key]), -1) for key in self.keys]
        padding = np.zeros((len(parts[0]), max(self.width - sum(part.shape[1] for part in parts), 0)))
        return np.concatenate([*parts, padding], axis=1, dtype=np.float32)

    def act(self, actions: np.ndarray) -> np.ndarray:
        low = self.motors.low
        high = self.motors.high
        return (high + low) / 2 + actions[:, : len(low)] * (high - low) / 2

    def official_rewards(self, rewards: np.ndarray, observations: dict[str, np.ndarray]) -> np.ndarray:
        if self.name != "cup-catch":
            return rewards
        cup, ball = np.hsplit(observations["position"], 2)
        return (np.abs(cup + _BALL_WHEN_CAUGHT - ball) < _ROOM_IN_CUP).all(axis=1).astype(np.float32)

    def score(self, rewards: np.ndarray, info: Info) -> tuple[np.ndarray, None]:
        return rewards, None


class ControlTask(gym.Env):
    """One task. envpool takes a seed only when it makes an env, so each episode gets a new one."""

    metadata = {"render_modes": ["human", "rgb_array"], "render_fps": 25}  # noqa: RUF012 (Gymnasium's own attribute)
    _ROWS = np.zeros(1, int)

    def __init__(self, name: str, render_mode: str | None = None) -> None:
        if render_mode is not None:
            check_choice("render_mode", render_mode, self.metadata["render_modes"])
        self.render_mode = render_mode
        self._task = ControlPort(name, render_mode=render_mode)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (self._task.n_observations,), np.float32)
        self.action_space = gym.spaces.Box(-1, 1, self._task.motors.shape, np.float32)
        self._batch: PoolBatch | None = None

    def reset(self, *, seed: int | None = None, options: Keywords | None = None) -> ResetResult:
        super().reset(seed=seed)
        self.close()
        self._batch = PoolBatch(self._task, 1, int(self.np_random.integers(2**30)))
        return self._batch.reset(self._ROWS)[0], {}

    def step(self, action: np.ndarray) -> StepResult:
        if np.shape(action) != self.action_space.shape:
            raise ValueError(f"{self._task.name} takes actions of shape {self.action_space.shape}, not {action!r}.")
        self._running.send(np.asarray(action)[None], self._ROWS)
        step = self._running.receive()
        return step.observations[0], float(step.rewards[0]), bool(step.terminated[0]), bool(step.truncated[0]), {}

    def render(self) -> np.ndarray | None:
        if self.render_mode is None:
            return None
        _expose_egl()
        frames = self._running.pool.render()
        return None if frames is None else frames[0]

    def close(self) -> None:
        if self._batch is not None:
            self._batch.close()
        self._batch = None

    @property
    def _running(self) -> PoolBatch:
        if self._batch is None:
            raise gym.error.ResetNeeded(f"Reset {self._task.name} first.")
        return self._batch


def _suite(suite: str, names: Sequence[str], render_mode: str | None, **arguments: object) -> gym.Env:
    ports = [ControlPort(name) for name in names]
    width = max((port.n_observations for port in ports), default=0)
    tasks = {name: partial(ControlTask, name) for name in names}
    return suite_env(suite, tasks, render_mode, [replace(port, width=width) for port in ports], arguments)


def dmc19(render_mode: str | None = None) -> gym.Env:
    return _suite("DMC19-v0", DMC19, render_mode)


def subset(tasks: Sequence[str] = ("walker-walk", "walker-run"), render_mode: str | None = None) -> gym.Env:
    names = chosen_names("A DeepMind Control task", tasks, TASKS)
    return _suite("DMC-v0", names, render_mode, tasks=names)


def dmc_suite(tasks: Sequence[str]) -> TaskSet:
    """Make a set of DeepMind Control tasks, with the settings of ``DMC19``. It needs the ``fast`` extra.

    A step is one action, which the simulator plays twice. Bodies of different sizes can be in one set.

    :param tasks: Names such as ``["walker-walk", "cup-catch"]``. ``sb3_camrl.suites.dmc.TASKS`` has all 45.
    :return: A ``TaskSet``, which any of the models takes as ``tasks``
    """
    return TaskSet(subset(tasks))
