"""One observation space and one action space for all tasks, so that their networks have equal shapes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import itemgetter
from typing import Any, TypeAlias, TypeVar

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space

from sb3_camrl.spelling import did_you_mean

Observation: TypeAlias = np.ndarray | dict[str, np.ndarray]
Nested: TypeAlias = Any
"""An array, or a dict or tuple of such."""
Arrays = TypeVar("Arrays")
Rows: TypeAlias = int | slice | np.ndarray | list[int] | tuple[np.ndarray, ...]

OBS_KEY = "obs"
TASK_KEY = "task"
_SB3_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


def map_arrays(function: Callable[..., object], first: Arrays, *others: Nested) -> Arrays:
    """Apply a function to each array of ``first``, and to the others' arrays in the same place."""
    mapped: Nested
    if type(first) is np.ndarray or not isinstance(first, tuple | Mapping):  # the first test is only quicker
        mapped = function(first, *others)
    elif isinstance(first, tuple):
        mapped = tuple(map_arrays(function, *parts) for parts in zip(first, *others, strict=True))
    else:
        mapped = {key: map_arrays(function, part, *map(itemgetter(key), others)) for key, part in first.items()}
    return mapped


def select(batch: Arrays, rows: Rows) -> Arrays:
    """``batch[rows]``, array by array."""
    return map_arrays(itemgetter(rows), batch)


def stack(observations: Sequence[Any]) -> Observation:
    if isinstance(observations[0], dict):
        return {key: np.stack([each[key] for each in observations]) for key in observations[0]}
    return np.stack(observations)


def arrays_of(observation: Observation) -> list[np.ndarray]:
    return list(observation.values()) if isinstance(observation, dict) else [observation]


def assign(batch: Nested, rows: Rows, values: Nested) -> None:
    """``batch[rows] = values``, array by array. A plain loop, since it runs at each step of each single env."""
    if isinstance(batch, np.ndarray):
        batch[rows] = values
        return
    for key in range(len(batch)) if isinstance(batch, tuple) else batch:
        assign(batch[key], rows, values[key])


def task_indices(observation: Mapping[str, np.ndarray], n_tasks: int) -> np.ndarray:
    """The task of a task-set env's observation, or each row's. Of stacked one-hots, the last is the newest."""
    return np.asarray(observation[TASK_KEY])[..., -n_tasks:].argmax(axis=-1)


@dataclass(frozen=True)
class TaskSpaces:
    """Each task's own spaces, the common ones, and the conversions between them.

    :param aligned: Padding lies inside some observations, so that rows and parts line up. Otherwise it is at the end.
    """

    own_observations: dict[str, spaces.Space]
    own_actions: dict[str, spaces.Space]
    observation: spaces.Space
    action: spaces.Space
    aligned: bool = False

    @classmethod
    def unify(cls, observations: dict[str, spaces.Space], actions: dict[str, spaces.Space]) -> "TaskSpaces":
        action = _common_action(actions)
        aligned = cls(observations, actions, _common_observation(observations), action, aligned=True)
        inner_padding = any((np.diff(own.astype(int)) > 0).any() for own in aligned.entries.values())
        return replace(aligned, aligned=inner_padding)

    @cached_property
    def entries(self) -> dict[tuple[str, str], np.ndarray]:
        """By task and key: which entries of the flattened common observation are the task's own, and not padding."""
        found: dict[tuple[str, str], np.ndarray] = {}
        for key, common in by_key(self.observation).items():
            own = [by_key(space)[key] for space in self.own_observations.values()]
            if self.aligned and not all(space == common for space in own):
                masks = _lined_up(own)
            else:
                masks = [np.arange(spaces.flatdim(common)) < spaces.flatdim(space) for space in own]
            found |= {(task, key): mask.ravel() for task, mask in zip(self.own_observations, masks, strict=True)}
        return found

    @property
    def names(self) -> list[str]:
        return list(self.own_actions)

    def index(self, task: str) -> int:
        if task not in self.own_actions:
            raise ValueError(f"Unknown task {task!r}; the tasks are {self.names}.{did_you_mean(task, self.names)}")
        return self.names.index(task)

    def env_observation_space(self) -> spaces.Dict:
        """The common space, with the one-hot task id beside it."""
        return spaces.Dict({**by_key(self.observation), TASK_KEY: spaces.Box(0, 1, (len(self.names),), np.float32)})

    def with_task(self, observation: Observation, one_hot: np.ndarray) -> dict[str, np.ndarray]:
        parts = observation if isinstance(observation, dict) else {OBS_KEY: observation}
        return {**parts, TASK_KEY: one_hot}

    def without_task(self, observation: Any) -> Any:
        """What a per-task network sees of a task-set env's observation, or of its space."""
        if not isinstance(self.observation, spaces.Dict):
            return observation[OBS_KEY]
        parts = {key: part for key, part in observation.items() if key != TASK_KEY}
        return spaces.Dict(parts) if isinstance(observation, spaces.Dict) else parts

    def is_padded(self, task: str) -> bool:
        return spaces.flatdim(self.own_observations[task]) != spaces.flatdim(self.observation)

    def encode(self, task: str, observation: Any) -> Observation:
        """A task's own observation, or a batch of them, in the common space."""
        own = self.own_observations[task]
        common = self.observation
        if isinstance(own, spaces.Dict) and isinstance(common, spaces.Dict):
            return {key: _encode(own[key], common[key], self.entries[task, key], observation[key]) for key in common}
        return _encode(own, common, self.entries[task, OBS_KEY], observation)

    def own_part(self, task: str, key: str, batch: np.ndarray) -> np.ndarray:
        """Undo ``encode`` for a batch of one key of a Dict. A Discrete is a column, as in SB3's buffers."""
        own = by_key(self.own_observations[task])[key]
        common = by_key(self.observation)[key]
        if type(own) is type(common) and own.shape == common.shape:
            return batch.astype(own.dtype, copy=False)
        rows = batch.reshape(len(batch), -1)[:, self.entries[task, key]]
        return np.reshape([spaces.unflatten(own, row) for row in rows], (len(rows), *(own.shape or [1])))

    def decode(self, task: str, action: Any) -> Any:
        """A common action, or a batch of them, as the task's own."""
        own = self.own_actions[task]
        common = self.action
        if isinstance(own, spaces.Discrete):
            return action % own.n + own.start
        if isinstance(own, spaces.MultiDiscrete):
            return action + own.start  # SB3 counts from 0, whatever the space says
        if not self.rescales_actions:
            return action
        assert isinstance(own, spaces.Box) and isinstance(common, spaces.Box)
        used = np.asarray(action)[..., : own.low.size]
        used = used.reshape(*used.shape[:-1], *own.shape)
        low, high = (bound.astype(np.promote_types(bound.dtype, np.float32)) for bound in (own.low, own.high))
        rescaled = np.clip(low + (used + 1) / 2 * (high - low), low, high)
        return (rescaled if own.low.dtype.kind == "f" else rescaled.round()).astype(own.dtype)

    @cached_property
    def rescales_actions(self) -> bool:
        return isinstance(self.action, spaces.Box) and any(own != self.action for own in self.own_actions.values())


def _all_equal(by_task: Mapping[str, spaces.Space]) -> bool:
    first, *others = by_task.values()
    return all(space == first for space in others)


def _listing(by_task: Mapping[str, object]) -> str:
    return ", ".join(f"{task!r} has {value}" for task, value in by_task.items())


def _common_action(by_task: dict[str, spaces.Space]) -> spaces.Space:
    for task, space in by_task.items():
        if not isinstance(space, _SB3_SPACES):
            raise ValueError(f"Task {task!r} has actions {space}, which SB3 cannot learn. Wrap it to flatten them.")
        if isinstance(space, spaces.Box) and not space.is_bounded():
            raise ValueError(f"Task {task!r} has unbounded actions. Give its action space finite bounds.")
        if isinstance(space, spaces.MultiDiscrete | spaces.MultiBinary) and len(space.shape) != 1:
            raise ValueError(f"Task {task!r} has actions {space}, of more than one axis. Wrap it to flatten them.")
    one_of_each_kind = {type(space): task for task, space in reversed(by_task.items())}
    if len(one_of_each_kind) > 1:
        kinds = {task: f"{kind.__name__} actions" for kind, task in one_of_each_kind.items()}
        raise ValueError(f"One set needs one kind of action, but {_listing(kinds)}. Train them as separate sets.")
    first = next(iter(by_task.values()))
    size = max(spaces.flatdim(space) for space in by_task.values())
    if isinstance(first, spaces.Discrete):
        return spaces.Discrete(size)
    # SB3's buffers would cut scaled actions down to a coarser dtype.
    if _all_equal(by_task) and (not isinstance(first, spaces.Box) or first.dtype in (np.float32, np.float64)):
        return first
    if isinstance(first, spaces.Box):
        return spaces.Box(-1, 1, (size,), np.float32)
    raise ValueError(
        f"{type(first).__name__} actions must be the same in all tasks, but {_listing(by_task)}. "
        "Wrap the tasks to take one space, or train them as separate sets."
    )


def _common_observation(by_task: dict[str, spaces.Space]) -> spaces.Space:
    dicts = {task: space for task, space in by_task.items() if isinstance(space, spaces.Dict)}
    if not dicts:
        return _common_array(by_task)
    keys = {task: sorted(dicts[task]) if task in dicts else "no Dict" for task in by_task}
    first_task, first = next(iter(dicts.items()))
    if any(own != sorted(first) for own in keys.values()):
        raise ValueError(
            f"Dict observations need the same keys in all tasks, but {_listing(keys)}. "
            "Wrap the tasks to drop the odd keys, or to add them as zeros."
        )
    if TASK_KEY in first.spaces:
        raise ValueError(f"Task {first_task!r} observes a key {TASK_KEY!r}, which holds the task id here. Rename it.")
    return spaces.Dict({key: _common_array({task: space[key] for task, space in dicts.items()}) for key in first})


def _common_array(by_task: dict[str, spaces.Space]) -> spaces.Space:
    first = next(iter(by_task.values()))
    unreadable = np.any(getattr(first, "start", 0)) or (isinstance(first, spaces.Box) and not first.shape)
    unreadable |= isinstance(first, spaces.MultiDiscrete) and first.nvec.ndim > 1
    if isinstance(first, _SB3_SPACES) and _all_equal(by_task) and not unreadable:
        if (
            isinstance(first, spaces.Box) and first.low.dtype.kind == "f" and first.dtype != np.float32
        ):  # as the networks
            with np.errstate(over="ignore"):
                return spaces.Box(first.low.astype(np.float32), first.high.astype(np.float32))
        return first
    if any(is_image_space(space) for space in by_task.values()):
        raise ValueError(f"Images must be the same in all tasks, but {_listing(by_task)}. Resize them to one shape.")
    for task, space in by_task.items():
        parts = space.spaces if isinstance(space, spaces.Tuple) else (space,)
        if not all(isinstance(part, _SB3_SPACES) for part in parts):
            raise ValueError(f"Task {task!r} observes {space}, which SB3 cannot read. Wrap it to give arrays.")
    return spaces.Box(-np.inf, np.inf, _lined_up(list(by_task.values()))[0].shape, np.float32)


def by_key(observation: object) -> Mapping[str, Any]:
    """An observation or its space as a mapping, whether it is one or not."""
    return observation if isinstance(observation, Mapping) else {OBS_KEY: observation}


def layout_of(space: spaces.Space) -> object:
    """What decides where a number lands in a network's input. A Box's bounds do not."""
    if isinstance(space, spaces.Dict):
        return {key: layout_of(part) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return [layout_of(part) for part in space]
    return space.shape if isinstance(space, spaces.Box) else space


def _lined_up(own: Sequence[Any]) -> list[np.ndarray]:
    """Each space's entries in the smallest array in which all line up: grids axis by axis, others part by part."""
    grids = all(isinstance(space, spaces.Box | spaces.MultiBinary) for space in own)
    if grids and len({len(space.shape) for space in own}) == 1 and len({space.shape[1:] for space in own}) > 1:
        masks = [np.zeros(np.max([space.shape for space in own], axis=0), bool) for _ in own]
        for mask, space in zip(masks, own, strict=True):
            mask[tuple(map(slice, space.shape))] = True
        return masks
    if all(isinstance(space, spaces.Tuple | spaces.MultiDiscrete) for space in own):
        pieces = [
            list(each) if isinstance(each, spaces.Tuple) else list(map(spaces.Discrete, each.nvec.flat)) for each in own
        ]
        columns = []
        for place in range(max(map(len, pieces))):
            present = iter(masks := _lined_up([each[place] for each in pieces if place < len(each)]))
            columns.append(
                [(next(present) if place < len(each) else np.zeros_like(masks[0])).ravel() for each in pieces]
            )
        return [np.concatenate(row) for row in zip(*columns, strict=True)]
    sizes = list(map(spaces.flatdim, own))
    return [np.arange(max(sizes)) < size for size in sizes]


def _encode(own: spaces.Space, common: spaces.Space, entries: np.ndarray, value: Any) -> np.ndarray:
    if type(value) is np.ndarray and type(own) is type(common) and value.shape == own.shape == common.shape:
        return value.astype(common.dtype, copy=False)  # as at nearly every step
    if isinstance(own, spaces.Tuple) and np.shape(value[0]) != own[0].shape:  # a VecEnv gives a tuple of batches
        return np.stack([_encode(own, common, entries, row) for row in zip(*value, strict=True)])
    batched = own.shape is not None and np.shape(value) != own.shape
    if batched and np.shape(value)[1:] != own.shape and not is_image_space(own):  # SB3 checks and transposes images
        raise ValueError(f"Expected an observation of shape {own.shape}, or a batch, not {np.shape(value)}.")
    if type(own) is type(common) and own.shape == common.shape:
        return np.asarray(value, dtype=common.dtype)
    if batched and isinstance(own, spaces.Box | spaces.MultiBinary | spaces.Discrete):
        flat = np.eye(int(own.n))[value - own.start] if isinstance(own, spaces.Discrete) else value
        rows = np.zeros((len(value), entries.size), np.float32)
        rows[:, entries] = np.reshape(flat, (len(value), -1))
        return rows.reshape(len(value), *common.shape or ())
    if batched:
        return np.stack([_encode(own, common, entries, row) for row in value])
    padded: Any = np.zeros(common.shape or (), np.float32)
    padded.reshape(-1)[entries] = np.ravel(value) if isinstance(own, spaces.Box) else spaces.flatten(own, value)
    return padded
