"""Copies of a shared network, through which a task that does not learn goes on acting as it did."""

import copy
from collections.abc import Mapping
from functools import cached_property

import torch as th

from sb3_camrl.learners.learner import Learner
from sb3_camrl.learners.parameters import check_names
from sb3_camrl.learners.whole_policy import cpu_copy
from sb3_camrl.type_aliases import Parameters


class _Copy:
    """Weights that never change, with the statistics that they read. Tasks that stop together share one."""

    def __init__(self, shared: Learner, parameters: Parameters) -> None:
        self._shared = shared
        self.parameters = parameters

    @cached_property
    def learner(self) -> Learner:
        """A twin of the shared learner that has these weights, and only ever acts."""
        learner = copy.copy(self._shared)
        model = learner.model = copy.copy(self._shared.model)
        model.policy = cpu_copy(model.policy).to(model.device)
        for module in model.policy.modules():
            if isinstance(optimizer := getattr(module, "optimizer", None), th.optim.Optimizer):
                optimizer.state.clear()
        if learner.off_policy:
            model._create_aliases()
            model.log_ent_coef = None if model.log_ent_coef is None else model.log_ent_coef.detach().clone()
        learner.take_edits()
        learner.set_parameters(self.parameters)
        return learner


class TaskPolicy:
    """One task's policy in a shared network: its copy if it has one, and else the network that learns."""

    frozen = False

    def __init__(self, name: str, shared: Learner) -> None:
        self.name = name
        self.settings = shared.settings
        self._shared = shared
        self.copy: _Copy | None = None
        self.has_learned = False

    @property
    def learner(self) -> Learner:
        return self._shared if self.copy is None else self.copy.learner

    def get_parameters(self, with_statistics: bool = True, with_optimizers: bool = False) -> Parameters:
        """A copy always has its statistics, and never the optimizers, which are the network's."""
        return (self.copy or _take_copy(self._shared)).parameters

    def set_parameters(self, parameters: Parameters) -> None:
        self.copy = _Copy(self._shared, parameters)


class TaskCopies:
    """The tasks' policies in a shared network. One that has yet to learn follows the network."""

    def __init__(self, names: list[str], shared: Learner) -> None:
        self._shared = shared
        self.policies = [TaskPolicy(name, shared) for name in names]

    def follow(self, learning: list[str]) -> None:
        """Put these tasks on the network, and give a copy of it to each other one that is leaving it."""
        named = set(learning)
        leaving = []
        for policy in self.policies:
            if policy.name in named:
                policy.copy = None
                policy.has_learned = True
            elif policy.has_learned and policy.copy is None:
                leaving.append(policy)
        taken = _take_copy(self._shared) if leaving else None
        for policy in leaving:
            policy.copy = taken

    def get_parameters(self) -> dict[str, Parameters]:
        """By name, those of the tasks that have copies."""
        return copy.deepcopy({each.name: each.copy.parameters for each in self.policies if each.copy})

    def check_parameters(self, by_task: Mapping[str, Parameters]) -> None:
        check_names("task_copies", by_task, [each.name for each in self.policies], exact_match=False)
        for parameters in by_task.values():
            self._shared.check_parameters(parameters, exact_match=False)

    def set_parameters(self, by_task: Mapping[str, Parameters]) -> None:
        """Give exactly these tasks copies."""
        copies = {id(each): _Copy(self._shared, copy.deepcopy(each)) for each in by_task.values()}
        for policy in self.policies:
            policy.copy = copies[id(by_task[policy.name])] if policy.name in by_task else None

    def state(self) -> list[bool]:
        return [each.has_learned for each in self.policies]

    def restore(self, state: list[bool]) -> None:
        for policy, has_learned in zip(self.policies, state, strict=True):
            policy.has_learned = has_learned


def _take_copy(shared: Learner) -> _Copy:
    return _Copy(shared, shared.get_parameters(with_statistics=True, with_optimizers=False))
