"""What ``predict`` does around a network with NumPy, as torch operations on batches that an exporter can follow."""

import numpy as np
import torch as th
from gymnasium import spaces
from numpy.typing import ArrayLike
from stable_baselines3.common.preprocessing import is_image_space, is_image_space_channels_first
from torch import nn

from sb3_camrl.multitask.normalization import Standardizer
from sb3_camrl.multitask.spaces import TaskSpaces, by_key


def tensor_type(space: spaces.Space) -> th.dtype:
    """Floats are the networks' float32. All else keeps its type."""
    return th.float32 if np.dtype(space.dtype).kind == "f" else th.from_numpy(np.zeros(0, space.dtype)).dtype


def parts_of(space: spaces.Space) -> list[spaces.Space]:
    return list(space) if isinstance(space, spaces.Tuple) else [space]


def _floats(array: ArrayLike) -> th.Tensor:
    return th.tensor(np.asarray(array), dtype=th.float32)


class Encoder(nn.Module):
    """One key of a task's observation, as the network gets it: ``TaskSpaces.encode``, and then the standardizer."""

    def __init__(self, task_spaces: TaskSpaces, task: str, key: str, standardizer: Standardizer) -> None:
        super().__init__()
        own = by_key(task_spaces.own_observations[task])[key]
        common = by_key(task_spaces.observation)[key]
        self.parts = parts_of(own)
        self.shape = common.shape
        self.clip = standardizer.clip
        self.is_flattened = type(own) is not type(common) or own.shape != common.shape
        self.is_transposed = is_image_space(common) and not is_image_space_channels_first(common)
        entries = task_spaces.entries[task, key]
        self.places = nn.Buffer(th.tensor(entries.cumsum() * entries))  # from 1, since padding reads a leading zero
        self.is_standardised = key in standardizer.statistics
        self.mean, self.std = (nn.Buffer(_floats(each)) for each in standardizer.statistics.get(key, (0, 1)))

    def forward(self, *parts: th.Tensor) -> th.Tensor:
        batch = parts[0]
        if self.is_flattened:
            flat = th.cat([_flattened(*pair) for pair in zip(self.parts, parts, strict=True)], dim=1)
            batch = nn.functional.pad(flat, (1, 0))[:, self.places].reshape(-1, *self.shape)
        if self.is_standardised:
            batch = ((batch - self.mean) / self.std).clamp(-self.clip, self.clip)
        return batch.permute(0, 3, 1, 2) if self.is_transposed else batch


def _flattened(space: spaces.Space, batch: th.Tensor) -> th.Tensor:
    """As Gymnasium's ``flatten``."""
    rows = batch.reshape(batch.shape[0], -1)
    if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return rows.float()
    counts = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).tolist()
    choices = [th.arange(start, start + n) for start, n in zip(np.ravel(space.start).tolist(), counts, strict=True)]
    return th.cat([rows[:, place, None].long() == each for place, each in enumerate(choices)], dim=1).float()


class Decoder(nn.Module):
    """From a policy's output to a task's action: the bounds of SB3's ``predict``, and then ``TaskSpaces.decode``."""

    def __init__(self, task_spaces: TaskSpaces, task: str, squashed: bool) -> None:
        super().__init__()
        self.own = task_spaces.own_actions[task]
        self.is_in_unit_range = squashed or task_spaces.rescales_actions
        self.dtype = tensor_type(self.own)
        if isinstance(self.own, spaces.Box):
            self.low, self.high = (nn.Buffer(_floats(bound.ravel())) for bound in (self.own.low, self.own.high))
        self.start = nn.Buffer(th.tensor(np.asarray(getattr(self.own, "start", 0)), dtype=th.int64))

    def forward(self, actions: th.Tensor) -> th.Tensor:
        if isinstance(self.own, spaces.Box):
            actions = actions[:, : len(self.low)]
            if self.is_in_unit_range:
                actions = self.low + (actions + 1) / 2 * (self.high - self.low)
            actions = actions.maximum(self.low).minimum(self.high)
            actions = actions if self.dtype.is_floating_point else actions.round()
        else:
            actions = (actions % int(self.own.n) if isinstance(self.own, spaces.Discrete) else actions) + self.start
        return actions.reshape(-1, *self.own.shape or ()).to(self.dtype)
