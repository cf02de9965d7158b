"""Frame stacks as the serial numbers of frames that are stored once."""

import numpy as np
from gymnasium import spaces

from sb3_camrl.multitask.memory import SPARE_FRAMES
from sb3_camrl.type_aliases import State


class FramePool:
    """A ring of frames. Each step adds one, and each episode its first."""

    def __init__(self, space: spaces.Space, n_steps: int, n_envs: int) -> None:
        if not isinstance(space, spaces.Box) or len(space.shape) < 2:
            raise ValueError(
                f"stacked_frames needs observations that stack frames along their first axis, not {space}."
            )
        capacity = n_envs * (int(n_steps * (1 + SPARE_FRAMES)) + 2 * (space.shape[0] + 1))
        self.ring = np.zeros((capacity, *space.shape[1:]), space.dtype)
        self.count = 0

    def _append(self, frame: np.ndarray) -> int:
        self.ring[self.count % len(self.ring)] = frame
        self.count += 1
        return self.count - 1

    def store(
        self, stacks: np.ndarray, next_stacks: np.ndarray, latest: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The serial numbers for one step of all envs, before and after it.

        :param latest: Those after the step before
        """
        if not np.array_equal(stacks[:, 1:], next_stacks[:, :-1]):
            raise ValueError("stacked_frames is on, but an observation is not the one before it with one new frame.")
        before, after = np.empty((2, *stacks.shape[:2]), np.int64)
        for env, stack in enumerate(stacks):
            if latest is not None and np.array_equal(self.stacks(latest[env]), stack):
                before[env] = latest[env]
            else:  # a new episode, whose stack is padded with repeats
                for place, frame in enumerate(stack):
                    repeats = place > 0 and np.array_equal(frame, stack[place - 1])
                    before[env, place] = before[env, place - 1] if repeats else self._append(frame)
            after[env] = [*before[env, 1:], self._append(next_stacks[env, -1])]
        return before, after

    def stacks(self, serial_numbers: np.ndarray) -> np.ndarray:
        return self.ring[serial_numbers % len(self.ring)]

    def holds(self, serial_numbers: np.ndarray) -> bool:
        return bool(serial_numbers.min() >= self.count - len(self.ring))

    def state(self) -> State:
        return {"count": self.count, "ring": self.ring[: self.count]}

    def restore(self, state: State) -> None:
        self.count = state["count"]
        self.ring[: len(state["ring"])] = state["ring"]
