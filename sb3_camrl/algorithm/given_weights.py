"""Keeping the pools of a user's director from overwriting weights that the user has given to a member."""

import warnings
from collections.abc import Sequence
from dataclasses import replace

import torch as th

from sb3_camrl.curriculum.messages import CheckedDirective
from sb3_camrl.learners.learner import Learner
from sb3_camrl.training.group import Group


class GivenWeights:
    """A task with such weights stays out of a pool that another task leads.

    That ends once it has learned alone or as a lead, or a directive has replaced its weights on purpose.
    """

    def __init__(self) -> None:
        self.tasks: set[str] = set()
        self.director_has_pooled = False
        self._warned_of: set[str] = set()

    def without_them(self, pools: Sequence[list[str]]) -> list[list[str]]:
        return [pool[:1] + [task for task in pool[1:] if task not in self.tasks] for pool in pools]

    def spare(self, directive: CheckedDirective, group: Group) -> CheckedDirective:
        """The directive, less the members whose given weights it would overwrite."""
        self.director_has_pooled |= bool(directive.pools)
        if not self.tasks:
            return directive
        learners = {learner.name: learner for learner in group.learners}
        lead_of = {task: pool[0] for pool in directive.pools for task in pool[1:]}
        self.tasks -= {*directive.starts, *directive.revert}
        self.tasks -= {
            task for task in self.tasks & lead_of.keys() if _act_alike(learners[task], learners[lead_of[task]])
        }
        if not directive.trials:
            self.tasks -= {group.names[task] for task in group.learning(directive)} - lead_of.keys()
        self._warned_of &= self.tasks
        for task in sorted(self.tasks & lead_of.keys() - self._warned_of):
            self._warned_of.add(task)
            warnings.warn(
                f"Task {task!r} learns apart, since its pool would overwrite the weights that it was given. To have it "
                f"join even so, give a directive starts={{{task!r}: {lead_of[task]!r}}}.",
                stacklevel=2,
            )
        return replace(directive, pools=self.without_them(directive.pools))


def _act_alike(first: Learner, second: Learner) -> bool:
    same_weights = first.layout == second.layout and all(map(th.equal, first.tensors, second.tensors))
    return same_weights and first.standardizer.same_as(second.standardizer)
