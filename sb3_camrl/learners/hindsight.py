"""What SB3's ``HerReplayBuffer`` needs to serve one task of several.

It holds raw observations, and normalises and scales after it has relabelled, so only padding has to be undone.
"""

import json
import warnings
from dataclasses import dataclass

import numpy as np
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.vec_env import VecEnv

from sb3_camrl.multitask.spaces import TaskSpaces
from sb3_camrl.type_aliases import State

GOAL_KEYS = ("achieved_goal", "desired_goal")
REWARD_METHOD = "compute_reward"
HINDSIGHT_SCALARS = 22  # what a step's two indices and its empty info take, in float32 numbers
_ARRAY = ":array:"


def is_hindsight(buffer_class: object) -> bool:
    return isinstance(buffer_class, type) and issubclass(buffer_class, HerReplayBuffer)


@dataclass(frozen=True)
class GoalRewards:
    """Stands for the buffer's env, and asks a slot of the task, with goals in the task's own space."""

    env: VecEnv
    slot: int
    task_spaces: TaskSpaces
    task: str

    def env_method(
        self, name: str, achieved: np.ndarray, desired: np.ndarray, infos: np.ndarray, indices: object
    ) -> list[np.ndarray]:
        if not len(achieved):  # no goal is relabelled
            return [np.zeros(0)]
        pairs = zip(GOAL_KEYS, (achieved, desired), strict=True)
        goals = [self.task_spaces.own_part(self.task, key, batch) for key, batch in pairs]
        try:
            rewards = np.asarray(self.env.env_method(name, *goals, infos, indices=[self.slot])[0])
        except Exception as error:
            error.add_note(f"Raised by {name} of task {self.task!r}, which gets a batch of goals.")
            raise
        if rewards.size != len(achieved):
            raise ValueError(
                f"{name} of task {self.task!r} must give a reward for each of a batch of {len(achieved)} goals, "
                f"not {rewards.size}."
            )
        return [rewards]


def cut_off_episodes(buffer: HerReplayBuffer) -> None:
    """End the episodes in progress, or a goal could be taken from the episode after."""
    with warnings.catch_warnings(action="ignore"):  # SB3's is for one who loads a buffer
        buffer.truncate_last_trajectory()


def forget_episodes(buffer: HerReplayBuffer) -> None:
    """Clear the buffer's record of episodes, which its ``reset`` leaves."""
    buffer.ep_length[:] = buffer._current_ep_start[:] = 0


def episode_state(buffer: HerReplayBuffer) -> State:
    """The state that the buffer's arrays leave out. Infos go as JSON, since a buffer's file holds no pickle."""
    infos = buffer.infos[: buffer.size()].tolist() if buffer.copy_info_dict else []
    text = json.dumps(infos, default=_plain, skipkeys=True)
    return {"starts": buffer._current_ep_start, "infos": np.frombuffer(text.encode(), np.uint8)}


def restore_episodes(buffer: HerReplayBuffer, state: State) -> None:
    buffer._current_ep_start[:] = state["starts"]
    buffer.ep_length[buffer.size() :] = 0
    for step, infos in enumerate(json.loads(state["infos"].tobytes(), object_hook=_with_arrays)):
        buffer.infos[step] = infos


def _plain(value: object) -> dict[str, list] | None:
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        return {_ARRAY: [value.tolist(), value.dtype.str]}
    warnings.warn(
        f"A replay buffer's infos keep numbers, text and arrays. A {type(value).__name__} becomes None.", stacklevel=2
    )
    return None


def _with_arrays(entry: State) -> object:
    return np.array(*entry[_ARRAY])[()] if entry.keys() == {_ARRAY} else entry
