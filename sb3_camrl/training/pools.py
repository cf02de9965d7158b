"""Which learner each task's experience feeds: its own, or that of its pool's lead."""

from collections.abc import Iterable

import numpy as np
import torch as th

from sb3_camrl.learners.hook import has_hook
from sb3_camrl.learners.learner import Learner
from sb3_camrl.learners.parameters import is_intercepted, optimizer_options, optimizers_of
from sb3_camrl.learners.weights import tensors_of


class Pools:
    """Engines have only the leads as members. The others hold copies of their lead's weights."""

    def __init__(self, learners: list[Learner]) -> None:
        self._learners = learners
        self.by_lead: dict[int, list[int]] = {}
        self.lead_of = np.arange(len(learners))
        self.given: set[int] = set()
        """Those that have got weights from the user under this directive. Nothing is copied to or from them."""
        self._tensors: dict[int, list[th.Tensor]] = {}

    def set(self, pools: Iterable[list[int]]) -> None:
        self.by_lead, self.lead_of = {pool[0]: pool for pool in pools if len(pool) > 1}, np.arange(len(self.lead_of))
        for lead, pool in self.by_lead.items():
            self.lead_of[pool] = lead

    def mates(self, index: int) -> list[int]:
        """The whole of its pool, or itself alone."""
        return self.by_lead.get(self.lead_of[index], [index])

    def _followers(self, lead: int) -> list[int]:
        pool = [] if lead in self.given else self.by_lead[lead][1:]
        return [index for index in pool if index not in self.given and not self._learners[index].frozen]

    def find_tensors(self) -> None:
        """Once the engines are built, since a stack moves its members'."""
        members = (index for pool in self.by_lead.values() for index in pool)
        self._tensors = {index: list(tensors_of(self._learners[index].model).values()) for index in members}

    def share_weights(self, updated: list[int]) -> None:
        for lead in filter(self.by_lead.get, updated):
            for index in self._followers(lead):
                th._foreach_copy_(self._tensors[index], self._tensors[lead])

    def share_all(self) -> None:
        """With the optimizers' state, since any member may be the next lead."""
        for lead in self.by_lead:
            for index in self._followers(lead):
                self._learners[index].adopt(self._learners[lead])
                self._learners[index].owed_steps = self._learners[lead].owed_steps


def kinship(learner: Learner) -> tuple | None:
    """The same for learners that one update can serve, or None if this one has code of the user's in its own."""
    model, optimizers = learner.model, optimizers_of(learner.model)
    modules = list(model.policy.modules())
    if has_hook(model) or getattr(model, "prioritized_replay", False) or is_intercepted(model, *optimizers, *modules):
        return None
    buffer = getattr(model, "replay_buffer", None) or getattr(model, "rollout_buffer", None)
    trained = tuple(each.requires_grad for each in model.policy.parameters())
    return repr(learner.settings.spec), optimizer_options(model), tuple(map(type, modules)), trained, type(buffer)
