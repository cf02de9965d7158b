"""The training env of batched tasks, as SB3's callbacks and ``get_env()`` show it."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvObs, VecEnvStepReturn

from sb3_camrl.multitask.batched.simulator import Simulator
from sb3_camrl.multitask.batched.stepping import BatchedSlots
from sb3_camrl.multitask.masks import MASKS_METHOD, common_mask, mask_size
from sb3_camrl.multitask.task_set import TaskSet
from sb3_camrl.multitask.wrapper_state import Statistics

# The methods that it has in common with TaskSetEnv
_OWN_METHODS = ("contain_faults", "fault", "task_statistics", "set_task_statistics", MASKS_METHOD)


class BatchedEnv(VecEnv):
    """Training steps its ``slots``. Through ``step``, an env that spends a step on its reset gives a reward of 0."""

    def __init__(
        self,
        task_set: TaskSet,
        envs_per_task: int,
        time_limit: int | None,
        space: gym.spaces.Dict,
        replaced: VecEnv | None,
    ) -> None:
        self.task_set = task_set
        self.slots = BatchedSlots(task_set, envs_per_task, time_limit, space, replaced)
        super().__init__(envs_per_task * len(task_set), space, task_set.action_space)

    @property
    def success_rule(self) -> str:
        return self.slots.success_rule

    @success_rule.setter
    def success_rule(self, rule: str) -> None:
        self.slots.success_rule = rule

    def reset(self) -> VecEnvObs:
        seeds: Any = self._seeds
        self._shown = self.slots.reset(None if seeds[0] is None else seeds)
        self._reset_seeds()
        return self._shown

    def step_async(self, actions: np.ndarray, playing: np.ndarray | None = None) -> None:
        if playing is None and not self.slots.filled.all():  # whoever waits for each env's episode would wait for ever
            raise ValueError(
                "The tasks have different numbers of envs, so some rows of this VecEnv have none, and it cannot be "
                "stepped as a whole. For scores, use model.evaluate()."
            )
        self._asked = actions, self.slots.filled if playing is None else playing

    def step_wait(self) -> VecEnvStepReturn:
        step = self.slots.step(*self._asked, self._shown)
        self._shown = step.observations
        return step.observations, step.rewards, step.dones, step.infos()

    def close(self) -> None:
        self.slots.close()

    def is_interrupted(self) -> bool:
        """Whether someone else has reset one of the simulators."""
        return any(each.reset_count not in (0, each.simulator.reset_count) for each in self.slots.running)

    # As on TaskSetEnv, but for all slots at once

    def contain_faults(self, contain: bool) -> None:
        self.slots.contains_faults = contain

    def task_statistics(self) -> dict[str, Statistics]:
        return {share.task: each.simulator.read_statistics() for each in self.slots.running for share in each.shares}

    def set_task_statistics(self, by_task: Mapping[str, Statistics]) -> None:
        for running in self.slots.running:
            if (task := running.shares[0].task) in by_task:
                running.simulator.write_statistics(by_task[task])

    def action_masks(self) -> np.ndarray:
        masks = np.ones((self.num_envs, mask_size(self.action_space)), bool)
        for running in self.slots.running:
            own = running.simulator.action_masks() if running.simulator.has_masks else None
            for task, rows, slots in running.shares:
                given = None if own is None else own[rows]
                masks[slots] = common_mask(self.task_set.spaces, task, given, (len(masks[slots]),))
        return masks

    # The simulators' own attributes and methods

    def _by_simulator(self, indices: VecEnvIndices) -> Iterator[tuple[Simulator, np.ndarray, list[int]]]:
        """Each simulator that has any of these slots, with their places among them, and their rows."""
        slots = np.fromiter(self._get_indices(indices), int)
        for place, running in enumerate(self.slots.running):
            if len(own := np.flatnonzero(self.slots.place_of[slots] == place)):
                yield running.simulator, own, self.slots.row_of[slots[own]].tolist()

    def _gather(self, indices: VecEnvIndices, ask: Callable[[Simulator, list[int]], list[Any]]) -> list[Any]:
        results: list[Any] = [None for _ in self._get_indices(indices)]
        for simulator, places, rows in self._by_simulator(indices):
            for place, result in zip(places, ask(simulator, rows), strict=True):
                results[place] = result
        return results

    def has_attr(self, attr_name: str) -> bool:
        return attr_name in _OWN_METHODS or all(each.simulator.has_attribute(attr_name) for each in self.slots.running)

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        if attr_name == "render_mode":
            return [None for _ in self._get_indices(indices)]
        return self._gather(
            indices, lambda simulator, rows: list(map(simulator.attribute(attr_name).__getitem__, rows))
        )

    def set_attr(self, attr_name: str, value: object, indices: VecEnvIndices = None) -> None:
        for simulator, _, rows in self._by_simulator(indices):
            simulator.set_attribute(attr_name, value, rows)

    def env_method(self, method_name: str, *args: object, indices: VecEnvIndices = None, **kwargs: object) -> list[Any]:
        if method_name == "fault":
            return [self.slots.running[self.slots.place_of[slot]].fault for slot in self._get_indices(indices)]
        if method_name == MASKS_METHOD:
            return list(self.action_masks()[list(self._get_indices(indices))])
        if method_name in _OWN_METHODS:
            return [getattr(self, method_name)(*args)]
        return self._gather(indices, lambda simulator, rows: simulator.call(method_name, rows, *args, **kwargs))

    def env_is_wrapped(self, wrapper_class: type, indices: VecEnvIndices = None) -> list[bool]:
        """It reports each episode as a ``Monitor`` does."""
        return [wrapper_class is Monitor for _ in self._get_indices(indices)]
