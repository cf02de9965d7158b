"""The one store of weights that a group keeps aside, so that its learners can go back to them."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch as th

from sb3_camrl.learners.learner import Learner, pinned_entry
from sb3_camrl.learners.parameters import checksums_of, reset_optimizers
from sb3_camrl.multitask.normalization import Standardizer
from sb3_camrl.training.task_copies import TaskCopies, TaskPolicy
from sb3_camrl.type_aliases import Parameters


class Shelf:
    """At most one copy for each learner, as ``Learner.get_parameters`` gives it.

    :param with_statistics: A copy acts as the learner did, however the pooled statistics move.
    """

    def __init__(
        self, learners: Sequence[Learner | TaskPolicy], with_statistics: bool = False, with_optimizers: bool = False
    ) -> None:
        self._learners = learners
        self._with_statistics = with_statistics
        self._with_optimizers = with_optimizers
        self._copies: dict[int, Parameters] = {}

    def __contains__(self, index: int) -> bool:
        return index in self._copies

    @property
    def indices(self) -> list[int]:
        return list(self._copies)

    def keep(self, index: int) -> None:
        self._copies[index] = self._learners[index].get_parameters(self._with_statistics, self._with_optimizers)

    def put_back(self, index: int) -> None:
        self._learners[index].set_parameters(self._copies[index])

    def drop(self, index: int) -> None:
        self._copies.pop(index, None)

    def clear(self) -> None:
        self._copies = {}

    def state(self) -> list[tuple[int, list]]:
        """The copies without optimizers, as JSON values and arrays."""
        return [(index, _as_arrays(parameters)) for index, parameters in self._copies.items()]

    def restore(self, state: list[tuple[int, list]]) -> None:
        self._copies = {index: _from_arrays(self._learners[index], *arrays) for index, arrays in state}


class KeptWeights:
    """A group's shelves. Between two calls of ``learn`` a task shows its best policy, and the one that learns waits."""

    def __init__(self, names: list[str], learners: list[Learner]) -> None:
        self._learners = learners
        self.task_copies = TaskCopies(names, learners[0]) if learners[0].shared else None
        """The copies of a shared network, through which the tasks act that do not learn."""
        self._policies: Sequence[Learner | TaskPolicy] = self.task_copies.policies if self.task_copies else learners
        self.chosen = Shelf(self._policies, with_statistics=True)
        """The policies that a directive has asked to keep."""
        self.waiting = Shelf(self._policies)
        """The policies that were learning, while the chosen ones are shown in their place."""
        self.sound = Shelf(learners, with_optimizers=True)
        """Recent finite weights, to go back to after a fault."""
        self._checksums: list[list[int]] = []

    def acting_for(self, task: int) -> Learner:
        """The learner that has the task's policy."""
        policy = self._policies[task]
        return policy.learner if isinstance(policy, TaskPolicy) else policy

    def revert(self, index: int) -> None:
        """Go back to the chosen policy for good."""
        if index not in self.chosen:
            raise ValueError(f"Task {self._policies[index].name!r} cannot revert, since no directive has kept a copy.")
        self.chosen.put_back(index)
        self.chosen.drop(index)
        if not self.task_copies:
            reset_optimizers(self._learners[index].model)

    def show_chosen(self, indices: Iterable[int]) -> None:
        for index in indices:
            if index in self.chosen and index not in self.waiting and not self._policies[index].frozen:
                self.waiting.keep(index)
                self.chosen.put_back(index)
        self.written_to()

    def put_back_waiting(self) -> list[int]:
        """Undo ``show_chosen``. Returns the learners that stay as they are, since they are frozen now."""
        frozen = [index for index in self.waiting.indices if self._policies[index].frozen]
        for index in self.waiting.indices:
            if index not in frozen:
                self.waiting.put_back(index)
        self.waiting.clear()
        return frozen

    def written_to(self) -> list[int]:
        """The tasks whose weights have changed since this was last asked."""
        before = self._checksums
        self._checksums = [checksums_of(learner.model.policy.parameters()) for learner in self._learners]
        written = [index for index, checksums in enumerate(before) if checksums != self._checksums[index]]
        if written and self.task_copies:
            return [task for task, policy in enumerate(self.task_copies.policies) if policy.copy is None]
        return written

    def drop(self, index: int) -> None:
        """The curriculum's copies of this learner count no more."""
        self.chosen.drop(index)
        self.waiting.drop(index)

    def state(self) -> list[list[tuple[int, list]]]:
        return [self.chosen.state(), self.waiting.state()]

    def restore(self, state: list[list[tuple[int, list]]]) -> None:
        self.chosen.restore(state[0])
        self.waiting.restore(state[1])


def _as_arrays(parameters: Parameters) -> list[object]:
    """As a file has it: the tensors, the statistics with their clip, and whether those are the learner's own."""
    temperature = {name: each for name, each in parameters["variables"].items() if name == "log_ent_coef"}
    arrays = {name: each.cpu().numpy() for name, each in (parameters["state_dicts"]["policy"] | temperature).items()}
    pinned = parameters.get("pinned")
    if pinned is None:
        return [arrays, None, False]
    statistics = {key: pair.numpy() for key, pair in pinned["statistics"].items()}
    return [arrays, [statistics, pinned["clip"]], pinned["own"]]


def _from_arrays(
    learner: Learner | TaskPolicy,
    arrays: dict[str, np.ndarray],
    pinned: tuple[dict[str, tuple[np.ndarray, np.ndarray]], float] | None,
    own: bool,
) -> Parameters:
    tensors = {name: th.from_numpy(array) for name, array in arrays.items()}
    variables = {"log_ent_coef": tensors.pop("log_ent_coef")} if "log_ent_coef" in tensors else {}
    return {
        "state_dicts": {"policy": tensors},
        "variables": variables,
        **learner.settings.spec.options.critic_form,
        "pinned": pinned and pinned_entry(Standardizer(*pinned), own),
    }
