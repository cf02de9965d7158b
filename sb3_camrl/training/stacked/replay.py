"""Sampling several tasks' replay buffers at once, through tensors that share the memory of SB3's arrays.

On a GPU with room for them, the transitions are mirrored there, and only the random positions of a batch are sent.
"""

import math

import numpy as np
import torch as th
from stable_baselines3.common.buffers import ReplayBuffer

from sb3_camrl.learners.learner import Learner
from sb3_camrl.learners.replay import Ring
from sb3_camrl.learners.replay_state import FIELDS
from sb3_camrl.multitask.normalization import scale_rewards
from sb3_camrl.multitask.spaces import OBS_KEY
from sb3_camrl.training.stacked.mirror import Fields, ReplayMirror, Uploaded, has_room
from sb3_camrl.updates.networks import Inputs, RowTasks
from sb3_camrl.updates.sac import Transitions


class Replay:
    """The buffers keep storing, and this only reads them. A batch has a block of rows from each of G tasks.

    :param learner: The one whose settings and statistics the batches follow
    :param arrays: SB3's fields, each with the axes (steps, envs) first, or a dict of such
    :param origins: (G, envs of a task): the row of each env's first step
    :param n_networks: K, among which the blocks are shared out in order
    """

    def __init__(self, learner: Learner, arrays: dict[str, np.ndarray], origins: np.ndarray, n_networks: int) -> None:
        buffer = learner.model.replay_buffer
        self._learner = learner
        self._device = learner.model.device
        self._n_networks = n_networks
        self._mirror: ReplayMirror | None = None
        self._limits = np.full((2, len(origins), 1), origins.shape[1])  # the steps that a buffer holds, and its envs
        self._statistics: dict[str, Uploaded] = {}
        fields = {field: _as_rows(array) for field, array in arrays.items()}
        self._read_from(fields, th.from_numpy(origins), buffer.n_envs)

    def _read_from(self, fields: Fields, origins: th.Tensor, width: int) -> None:
        """Set where the transitions lie. The small tensors beside them follow the buffers in place."""
        self._fields = fields
        self._origins = origins
        self._home = origins.device
        scalars = (fields[field][OBS_KEY] for field in ("rewards", "dones", "timeouts"))
        self._ring = Ring(self._learner.model.replay_buffer.buffer_size, width, *scalars)
        self._newest = Uploaded(np.zeros(origins.shape, np.int64), self._home)
        self._factors = Uploaded(np.ones(max(len(origins), self._learner.n_tasks), np.float32), self._home)

    def move_to_device(self) -> None:
        """If it has room. From now on only what the learners store is followed, and no other edit of a buffer."""
        ring = self._ring
        row_bytes = sum(rows[0].nbytes for parts in self._fields.values() for rows in parts.values())
        if has_room(self._device, row_bytes * ring.length * self._origins.numel()):
            self._mirror = ReplayMirror(self._fields, self._origins, ring.width, ring.length, self._device)
            self._read_from(self._mirror.fields, self._mirror.origins, self._mirror.width)

    def refresh(self) -> tuple[float | str, ...]:
        """Before an update. Returns what the operations of ``sample`` depend on, beside the learner's settings."""
        standardizer = self._learner.standardizer
        for key, pair in standardizer.statistics.items():
            if key not in self._statistics:
                self._statistics[key] = Uploaded(np.array(pair, np.float32), self._device)
            self._statistics[key].array[:] = pair
            self._statistics[key].renew()
        self._follow_buffers()
        self._newest.renew()
        self._factors.renew()
        if self._mirror is not None:
            n_stored = max(self._limits[0].max(), self._learner.model.replay_buffer.size())
            self._mirror.follow(self._newest.array, int(n_stored), 2 * self._learner.round_steps >= self._ring.length)
        return standardizer.clip, *self._horizon(), *standardizer.statistics

    def sample(self, rows_per_task: int) -> Transitions:
        draws = th.empty(2, len(self._origins), rows_per_task, dtype=th.int64, device="cpu").random_()
        return self.gather(*draws.remainder_(th.from_numpy(self._limits)).to(self._home))

    def gather(self, steps: th.Tensor, envs: th.Tensor) -> Transitions:
        """The transitions that start at these (G, rows) positions."""
        origins = self._origins.gather(1, envs)
        rows = origins.add(steps, alpha=self._ring.width)
        tasks = self._tasks_at(rows)
        factors = self._factors.tensor.take(tasks)
        last_rows, rewards, discounts = self._ring.returns(
            origins,
            steps,
            self._newest.tensor.gather(1, envs),
            *self._horizon(),
            lambda raw: scale_rewards(raw, factors, self._learner.reward_scaler.reward_scale),
        )
        return Transitions(
            self._inputs(self._observed("observations", rows), tasks),
            self._read("actions", rows)[OBS_KEY].float(),
            self._inputs(self._observed("next_observations", last_rows), tasks),
            self._by_network(rewards.flatten()),
            self._by_network(discounts.flatten()),
            *self._owners(tasks),
        )

    def _by_network(self, rows: th.Tensor) -> th.Tensor:
        return rows.unflatten(0, (self._n_networks, -1)).to(self._device)

    def _read(self, field: str, rows: th.Tensor) -> dict[str, th.Tensor]:
        parts = self._fields[field].items()
        return {key: self._by_network(part.index_select(0, rows.flatten())) for key, part in parts}

    def _observed(self, field: str, rows: th.Tensor) -> dict[str, th.Tensor]:
        parts = self._read(field, rows)
        standardizer = self._learner.standardizer
        for key in standardizer.statistics:
            mean, std = self._statistics[key].tensor
            parts[key] = (parts[key].float() - mean) / std
            if standardizer.clip != math.inf:
                parts[key].clamp_(-standardizer.clip, standardizer.clip)
        return parts

    # Where the buffers of the tasks' own models differ from the one of a shared model

    def _follow_buffers(self) -> None:
        raise NotImplementedError

    def _horizon(self) -> tuple[int, float]:
        """The steps of a return, and gamma."""
        raise NotImplementedError

    def _tasks_at(self, rows: th.Tensor) -> th.Tensor:
        """The block that each row's task has, in a shape that broadcasts to the rows'."""
        raise NotImplementedError

    def _inputs(self, observations: dict[str, th.Tensor], tasks: th.Tensor) -> Inputs:
        raise NotImplementedError

    def _owners(self, tasks: th.Tensor) -> tuple[RowTasks, th.Tensor]:
        """Whose each network's rows are, and which of its tasks learn."""
        raise NotImplementedError


class OwnReplay(Replay):
    """Of tasks that have a model each.

    :param feeders: One for each network or, in a pool, all for one
    :param everyone: All learners' buffers of this size share the arrays, so that none is copied when a stack changes.
    :param n_tasks: That a network tells apart
    """

    def __init__(
        self, feeders: list[Learner], everyone: list[Learner], n_networks: int, rows_per_task: int, n_tasks: int = 1
    ) -> None:
        buffers = [each.model.replay_buffer for each in feeders]
        first = buffers[0]
        peers = [each.model.replay_buffer for each in everyone if _is_like(each.model.replay_buffer, first)]
        stacks = {field: _stack_in_place(peers, field) for field in FIELDS}
        arrays = {field: stack.reshape(-1, *stack.shape[2:]) for field, stack in stacks.items()}
        places = np.array([[peers.index(buffer)] for buffer in buffers])
        origins = places * first.buffer_size * first.n_envs + np.arange(first.n_envs)
        super().__init__(feeders[0], arrays, origins, n_networks)
        self._feeders = feeders
        blocks = th.arange(len(feeders), device="cpu")
        self._row_tasks = RowTasks(self._by_network((blocks % n_tasks).repeat_interleave(rows_per_task)), n_tasks)
        self._all_learn = th.ones(n_networks, n_tasks, dtype=th.bool, device=self._device)

    def _read_from(self, fields: Fields, origins: th.Tensor, width: int) -> None:
        super()._read_from(fields, origins, width)
        self._blocks = th.arange(len(origins), device=self._home)[:, None]

    def _follow_buffers(self) -> None:
        for block, feeder in enumerate(self._feeders):
            buffer = feeder.model.replay_buffer
            self._limits[0, block] = max(buffer.size(), 1)
            self._newest.array[block] = (buffer.pos - 1) % buffer.buffer_size
            self._factors.array[block] = feeder.reward_scaler.factors[0]

    def _horizon(self) -> tuple[int, float]:
        model = self._learner.model
        return getattr(model.replay_buffer, "n_steps", 1), getattr(model.replay_buffer, "gamma", model.gamma)

    def _tasks_at(self, rows: th.Tensor) -> th.Tensor:
        return self._blocks

    def _inputs(self, observations: dict[str, th.Tensor], tasks: th.Tensor) -> Inputs:
        return observations[OBS_KEY].flatten(2).float()

    def _owners(self, tasks: th.Tensor) -> tuple[RowTasks, th.Tensor]:
        return self._row_tasks, self._all_learn


def _as_rows(field: np.ndarray | dict[str, np.ndarray]) -> dict[str, th.Tensor]:
    parts = field if isinstance(field, dict) else {OBS_KEY: field}
    return {key: th.from_numpy(part).flatten(0, 1) for key, part in parts.items()}


def _is_like(buffer: ReplayBuffer, other: ReplayBuffer) -> bool:
    return type(buffer) is type(other) and buffer.buffer_size == other.buffer_size and not buffer.optimize_memory_usage


def _stack_in_place(buffers: list[ReplayBuffer], field: str) -> np.ndarray:
    """One array for all buffers, of which each buffer's own becomes a view. It outlives the engine."""
    arrays = [getattr(buffer, field) for buffer in buffers]
    shape = (len(arrays), *arrays[0].shape)
    stack = arrays[0].base
    if getattr(stack, "shape", None) == shape and all(map(np.may_share_memory, arrays, stack)):
        return stack
    stack = np.zeros(shape, arrays[0].dtype)
    for buffer, array, view in zip(buffers, arrays, stack, strict=True):
        view[: buffer.size()] = array[: buffer.size()]  # untouched rows take no memory
        setattr(buffer, field, view)
    return stack
