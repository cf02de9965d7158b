"""What the SAC and the actor-critic engine share: acting for their members, pulls, and the log."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch as th

from sb3_camrl.multitask.spaces import Observation
from sb3_camrl.policies.task_rows import TaskRows
from sb3_camrl.training.engine import Engine, EngineContext
from sb3_camrl.training.stacked.networks import StackNetwork, TrainedNetwork
from sb3_camrl.training.stacked.pull import pull_on
from sb3_camrl.updates.networks import Inputs
from sb3_camrl.updates.recording import Recorded

Result = TypeVar("Result")


class Figures(NamedTuple):
    """A gradient step's figures for the log, in one tensor, (names, K, T)."""

    names: tuple[str, ...]
    values: th.Tensor

    @classmethod
    def of(cls, figures: Mapping[str, th.Tensor]) -> "Figures":
        return cls(tuple(figures), th.stack(list(figures.values())))


@lru_cache(maxsize=16)  # who plays where only changes when a probe starts or ends
def _rows_of(places: bytes, n_members: int) -> tuple[np.ndarray, np.ndarray]:
    """``TaskRows`` as indices for NumPy, which is quicker on so few: into a block for each member, and back."""
    with th.device("cpu"):
        rows = TaskRows(th.tensor(np.frombuffer(places, int)), n_members)
    return rows.sources.view(rows.shape).numpy(), rows.places.numpy()


class StackedEngine(Engine):
    """Runs one gradient step for the networks of all its K members at once."""

    trained: list[TrainedNetwork]

    def __init__(self, context: EngineContext, members: Sequence[int]) -> None:
        super().__init__(context, members)
        self.learners: list[Any] = [context.learners[index] for index in members]
        self.models = [learner.model for learner in self.learners]
        self.device: th.device = self.models[0].device
        self.places = np.full(len(context.learners), -1)
        """Each learner's row in the stacks."""
        self.places[self.members] = range(len(members))
        self._indices = np.array(self.members)
        self._logged: dict[tuple[str, ...], list[tuple[th.Tensor, np.ndarray]]] = {}
        self._recorded: list[Recorded] = []
        self._learning_rates: list[float] = []

    def fast(self, function: Callable[..., Result]) -> Callable[..., Result]:
        """The form in which a function of tensors runs."""
        self._recorded.append(Recorded(function))
        return self._recorded[-1]

    def forget_recordings(self) -> None:
        for each in self._recorded:
            each.forget()

    # Acting

    def by_player(
        self, function: Callable[..., th.Tensor], inputs: Observation, players: np.ndarray, *more: np.ndarray
    ) -> np.ndarray:
        """Each row's result under its player's network.

        :param function: Takes what ``arguments`` gives, and the further arrays, with a block of rows for each member
        """
        sources, places = _rows_of(self.places[players].tobytes(), len(self.members))
        names, arrays = self.arguments(inputs)
        blocks = [th.from_numpy(array.take(sources, axis=0)).to(self.device) for array in (*arrays, *more)]
        results = function(names, *blocks).numpy(force=True)
        return results.reshape(-1, *results.shape[2:]).take(places, axis=0)

    def arguments(self, inputs: Any) -> tuple[Hashable, list[np.ndarray]]:
        """Observations as the arrays that a recording takes, with what ``observations`` needs to join them again."""
        return None, [inputs.reshape(len(inputs), -1).astype(np.float32, copy=False)]

    def observations(self, names: Hashable, tensors: Sequence[th.Tensor]) -> Inputs:
        """Those with which the tensors begin."""
        return tensors[0]

    # Updating

    def set_pulls(self) -> None:
        for network in self._stack_networks():
            stack = network.stack
            stack.pull = stack.pull or pull_on(stack, network.parts, self.context.anchors, self.members, self.models[0])
            if stack.pull is not None:
                stack.pull.follow_directive()

    def renew_anchors(self, due: list[int]) -> None:
        for network in self._stack_networks():
            if network.stack.pull is not None:
                network.stack.pull.renew()

    def _stack_networks(self) -> list[StackNetwork]:
        return [network for network in self.trained if isinstance(network, StackNetwork)]

    def begin_update(self, due: list[int]) -> np.ndarray:
        """Returns, by member, whether it is due."""
        is_due = np.zeros(len(self.members), bool)
        is_due[self.places[due]] = True
        self._learning_rates = [model.lr_schedule(model._current_progress_remaining) for model in self.models]
        for network in self.trained:
            network.begin_update(self._learning_rates)
        self._logged = {}
        return is_due

    def log(self, figures: Figures, counted: np.ndarray) -> None:
        """:param counted: By member, whether it took part in the step"""
        self._logged.setdefault(figures.names, []).append((figures.values.clone(), counted))

    def end_update(self, is_due: np.ndarray, n_updates: np.ndarray) -> None:
        """:param n_updates: What each model adds to its count"""
        if not all(network.is_finite() for network in self.trained):
            self.context.guard.check_weights(self.members)
        for model, count in zip(self.models, n_updates.tolist(), strict=True):
            model._n_updates += count
        progress = np.array([self._learning_rates, [model._n_updates for model in self.models]])
        self.record(("learning_rate", "n_updates"), progress[:, :, None], is_due)
        for names, steps in self._logged.items():
            self.record(names, *_mean_of_counted(steps))

    def record(self, names: tuple[str, ...], values: np.ndarray, counted: np.ndarray) -> None:
        """:param values: (names, K, T). A pool's are logged as their mean."""
        tasks = self._indices[counted]
        own = values.compress(counted, axis=1)
        for name, means in zip(names, own[:, :, 0] if own.shape[2] == 1 else own.mean(axis=2), strict=True):
            self.context.record(name, tasks, means)

    def close(self) -> None:
        self.forget_recordings()  # now, since they and this engine refer to each other
        for network in self.trained:
            network.release()


def _mean_of_counted(steps: list[tuple[th.Tensor, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    """The figures leave the device only here, once for a whole update."""
    if len(steps) == 1:
        return steps[0][0].numpy(force=True), steps[0][1]
    values = th.stack([figures for figures, _ in steps]).numpy(force=True)
    counted = np.array([each for _, each in steps])
    counts = counted.sum(axis=0)
    return values.sum(axis=0, where=counted[:, None, :, None]) / np.maximum(counts, 1)[:, None], counts > 0
