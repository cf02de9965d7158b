"""Any SB3 ``VecEnv`` as a batch, of which some slots step while the others keep their episodes where they are."""

from copy import deepcopy
from typing import Any, cast

import numpy as np
from gymnasium.vector.utils import create_empty_array
from stable_baselines3.common.vec_env import SubprocVecEnv, VecEnv, VecEnvWrapper, VecFrameStack, VecMonitor
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

from sb3_camrl.multitask.env_batch import EnvBatch, Observations, Step, step_and_reset
from sb3_camrl.multitask.spaces import assign, select
from sb3_camrl.multitask.vec_env import pooled_tasks
from sb3_camrl.type_aliases import Info, ResetResult, StepResult


class VecEnvBatch(EnvBatch):
    """A task-set ``VecEnv``, stepped through all its wrappers."""

    def __init__(self, env: VecEnv) -> None:
        self._env = env

    def step(self, actions: np.ndarray, playing: np.ndarray, shown: Observations) -> Step:
        observations: Any
        if playing.all():
            observations, rewards, dones, infos = self._env.step(actions)
        else:
            observations, rewards, dones, infos = step_some(self._env, actions, playing)
            assign(observations, ~playing, select(shown, ~playing))
            rewards[~playing] = 0
        step = Step(observations, playing, lambda _, slot: infos[slot])
        step.rewards = rewards
        played = {slot: infos[slot] for slot in playing.nonzero()[0].tolist()}
        step.read_infos(played, ended=[slot for slot in played if dones[slot]])
        return step


def can_pause(env: VecEnv) -> bool:
    """Wrappers other than SB3's and ours may take a paused slot's zeros for a step."""
    while isinstance(env, VecEnvWrapper):
        if type(env).__module__.partition(".")[0] not in ("stable_baselines3", "sb3_camrl"):
            return False
        env = env.venv
    return True


def step_some(env: VecEnv, actions: np.ndarray, playing: np.ndarray) -> VecEnvStepReturn:
    """The paused slots give zeros, and that is also what a ``VecEnvWrapper`` of the user's sees of them."""
    wrappers = []
    while isinstance(env, VecEnvWrapper):
        wrappers.append(env)
        env = env.venv
    some = _SomeSlots(env, playing)
    if not wrappers:
        return some.step(actions)
    paused = ~playing
    memories = [(owner, name, getattr(owner, name)[paused]) for each in wrappers for owner, name in _memories(each)]
    innermost: Any = wrappers[-1]
    innermost.venv = some
    try:
        return wrappers[0].step(actions)
    finally:
        innermost.venv = env
        for owner, name, rows in memories:
            getattr(owner, name)[paused] = rows


def _memories(wrapper: VecEnvWrapper) -> list[tuple[object, str]]:
    """The arrays by slot that SB3's own wrappers would move on."""
    if isinstance(wrapper, VecFrameStack):
        by_key = getattr(wrapper.stacked_obs, "sub_stacked_observations", {None: wrapper.stacked_obs})
        return [(part, "stacked_obs") for part in by_key.values()]
    return [(wrapper, "episode_lengths")] if isinstance(wrapper, VecMonitor) else []


class _SomeSlots:
    """Stands for the innermost ``VecEnv`` for one step."""

    def __init__(self, env: Any, playing: np.ndarray) -> None:
        self._env = env
        self._playing = playing

    def __getattr__(self, name: str) -> Any:
        return getattr(self._env, name)

    def step(self, actions: np.ndarray) -> VecEnvStepReturn:
        self.step_async(actions)
        return self.step_wait()

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        env = self._env
        slots = np.flatnonzero(self._playing).tolist()
        if pooled_tasks(env):
            env.step_async(self._actions, self._playing)
            return env.step_wait()
        if isinstance(env, SubprocVecEnv):
            for slot in slots:
                env.remotes[slot].send(("step", self._actions[slot]))
            results = [env.remotes[slot].recv()[:4] for slot in slots]
        else:
            results = [step_and_reset(env, slot, _Slot(env, slot), self._actions[slot]) for slot in slots]
        observations = cast(Observations, create_empty_array(env.observation_space, env.num_envs))
        rewards = np.zeros(env.num_envs, np.float32)
        dones = np.zeros(env.num_envs, bool)
        infos: list[Info] = [{} for _ in range(env.num_envs)]
        for slot, result in zip(slots, results, strict=True):
            observation, rewards[slot], dones[slot], infos[slot] = result
            assign(observations, slot, observation)
        return observations, rewards, dones, infos


class _Slot:
    """One env of a ``VecEnv``, wherever that keeps it."""

    def __init__(self, env: VecEnv, slot: int) -> None:
        self._env = env
        self._slot = slot

    def step(self, action: np.ndarray) -> StepResult:
        return deepcopy(self._env.env_method("step", action, indices=self._slot)[0])  # an env may reuse its arrays

    def reset(self) -> ResetResult:
        return self._env.env_method("reset", indices=self._slot)[0]
