"""A task that consists of some or all envs of a batched simulator, and who gets which simulator."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np

from sb3_camrl.multitask.batched.kinds import as_simulator
from sb3_camrl.multitask.batched.simulator import Simulator
from sb3_camrl.multitask.masks import MASKS_METHOD
from sb3_camrl.multitask.sources import held_objects, is_batch
from sb3_camrl.multitask.spaces import select
from sb3_camrl.multitask.wrapper_state import Statistics
from sb3_camrl.type_aliases import Keywords, ResetResult, State, StepResult


class Batch:
    """Hands out a simulator for training, and others for evaluation.

    One that was given as an object, or that is costly, is the only one, and all take turns on it.

    :param label: Its tasks, for messages
    :param source: A function that makes the simulator, or the simulator
    :param made: What that function has already returned
    """

    def __init__(self, label: str, source: Any, made: object = None) -> None:
        self.source = source
        self._label = label
        self._kept: Simulator | None = None
        self._users = 0
        self._ours: set[Simulator] = set()  # to close
        first = self._make() if made is None else self._adapted(made, held_objects(source))
        self.n_envs = first.n_envs
        self.can_pause = first.can_pause
        self._kept = first

    def __getstate__(self) -> State:
        return vars(self) | {"_kept": None, "_users": 0, "_ours": set()}

    def _make(self) -> Simulator:
        held = held_objects(self.source)
        try:
            env = self.source if is_batch(self.source) else self.source()
        except Exception as error:
            error.add_note(f"Raised while making the simulator of {self._label}.")
            raise
        return self._adapted(env, held)

    def _adapted(self, env: object, held: list[object]) -> Simulator:
        """:param held: What the user's function could have handed out without making it"""
        if not is_batch(env):
            raise TypeError(f"The function of {self._label} returned {env!r}, not a batched simulator.")
        try:
            simulator = as_simulator(env)
        except (TypeError, ValueError) as error:
            raise type(error)(f"The simulator of {self._label} cannot be used. {error}") from error
        is_held = any(getattr(each, "unwrapped", each) is simulator.core for each in held)
        if not is_held and not simulator.reset_count:
            self._ours.add(simulator)
        return simulator

    def open(self) -> Simulator:
        """A simulator, which is to be given back to ``release``."""
        simulator = self._kept or self._make()
        if simulator.n_envs != self.n_envs:
            raise ValueError(f"The simulator of {self._label} had {self.n_envs} envs, and now has {simulator.n_envs}.")
        is_the_only_one = simulator.is_costly or simulator.env is self.source
        self._kept = simulator if is_the_only_one else None
        self._users += is_the_only_one
        return simulator

    @contextmanager
    def borrowed(self) -> Iterator[Simulator]:
        """A simulator for episodes that leave no trace in what its wrappers have learned."""
        simulator = self.open()
        statistics = simulator.read_statistics()
        try:
            yield simulator
        finally:
            if simulator is self._kept or simulator not in self._ours or not simulator.reset_count:  # it lives on
                simulator.write_statistics(statistics)
            self.release(simulator)

    def release(self, simulator: Simulator, for_good: bool = False) -> None:
        """One that has never been played waits for the next user, so that reading its spaces costs nothing.

        :param for_good: Close a costly one too, unless another still uses it
        """
        if simulator is self._kept:
            self._users -= 1
            if for_good and not self._users and simulator in self._ours:
                self._kept = None
                self._close(simulator)
        elif self._kept is None and not simulator.reset_count and not for_good:
            self._kept = simulator
        else:
            self._close(simulator)

    def _close(self, simulator: Simulator) -> None:
        if simulator in self._ours:
            self._ours.remove(simulator)
            simulator.close()


@dataclass(frozen=True, eq=False)
class BatchedTask:
    """As a function it makes one env of the task, for whatever needs a single env.

    :param rows: The task's envs in the batch
    """

    batch: Batch
    rows: np.ndarray

    @classmethod
    def whole(cls, name: str, source: Callable[[], object] | object, made: object = None) -> "BatchedTask":
        batch = Batch(f"task {name!r}", source, made)
        return cls(batch, np.arange(batch.n_envs))

    def __call__(self) -> gym.Env:
        return OneOfBatch(self)


class OneOfBatch(gym.Env):
    """A task's first env in a batch, as a single env. The others step along, and are not looked at."""

    def __init__(self, task: BatchedTask) -> None:
        self._open = ExitStack()
        self._row = int(task.rows[0])
        self._simulator = simulator = self._open.enter_context(task.batch.borrowed())
        self._reset_count = -1
        self.observation_space = simulator.observation_space
        self.action_space = simulator.action_space
        self.isolated_simulator = simulator.kind
        self.spec_threshold = simulator.threshold

    def reset(self, *, seed: int | None = None, options: Keywords | None = None) -> ResetResult:
        super().reset(seed=seed)
        simulator = self._simulator
        observations = simulator.reset(None if seed is None else range(seed, seed + simulator.n_envs))
        self._reset_count = simulator.reset_count
        return select(observations, self._row), {}

    def step(self, action: Any) -> StepResult:
        simulator = self._simulator
        row = self._row
        if simulator.reset_count != self._reset_count:
            raise ValueError("Two episodes are being played on one simulator. Play one after the other.")
        actions = simulator.blank_actions()
        actions[row] = action
        step = simulator.step(actions, np.arange(simulator.n_envs) == row)
        ends = bool(step.terminated[row]), bool(step.truncated[row])
        return select(step.final_observations, row), float(step.rewards[row]), *ends, step.info.of(row)

    def has_wrapper_attr(self, name: str) -> bool:
        return hasattr(self, name) or self._simulator.has_attribute(name)

    def get_wrapper_attr(self, name: str) -> Any:
        if hasattr(self, name):
            return getattr(self, name)
        if name == MASKS_METHOD:
            return lambda: self._simulator.action_masks()[self._row]
        return self._simulator.attribute(name)[self._row]

    def read_statistics(self) -> Statistics:
        return self._simulator.read_statistics()

    def write_statistics(self, statistics: Statistics) -> None:
        self._simulator.write_statistics(statistics)

    def close(self) -> None:
        self._open.close()
