"""Keeping the weights of a pool's members equal to their lead's."""

from collections.abc import Callable

import torch as th

from sb3_camrl.learners.learner import Learner
from sb3_camrl.learners.parameters import take_optimizer_states, tensors_of
from sb3_camrl.training.routing import Routing


class PoolWeights:
    """Engines update only the leads. The other members hold copies, so that each stays a whole SB3 model.

    A pool whose members keep corrections has an engine that writes to them itself.
    """

    def __init__(self, learners: list[Learner], routing: Routing) -> None:
        self._learners = learners
        self._routing = routing
        self.given: set[int] = set()
        """The tasks that have got weights from the user under this directive. Nothing is copied to or from them."""
        self._tensors: dict[int, list[th.Tensor]] = {}
        self._watched: dict[int, list[bytes]] = {}
        self._leave: Callable[[int], None]

    def watch(self, members: Callable[[], list[int]], leave: Callable[[int], None]) -> None:
        """Note these members' weights before a callback runs, unless they are noted already.

        :param leave: Takes a member out of its team, if the callback writes to them
        """
        if not self._watched:
            self._watched = {index: self._contents(index) for index in members()}
            self._leave = leave

    def end_watch(self) -> None:
        """This must come before training changes any weights. Those that differ now are the user's."""
        for index, contents in self._watched.items():
            if contents != self._contents(index):
                self.given.add(index)
                self._leave(index)
        self._watched = {}

    def _contents(self, index: int) -> list[bytes]:
        return [each.numpy(force=True).tobytes() for each in self._learners[index].tensors]

    def release_given(self) -> bool:
        """Take the members with weights of the user's out of their pools. Returns whether there were any."""
        self.end_watch()
        return self._routing.leave_pools(self.given)

    def without_given(self, pools: list[list[str]]) -> list[list[str]]:
        given = {self._learners[task].name for task in self.given} if pools else set()
        return [[name for name in pool if name not in given] for pool in pools]

    def followers(self, lead: int) -> list[int]:
        """The other members that may be written to."""
        pool = [] if lead in self.given else self._routing.pools[lead][1:]
        return [index for index in pool if index not in self.given and not self._learners[index].frozen]

    def find_tensors(self) -> None:
        """Look the members' tensors up. That must follow the building of engines, since a stack moves them."""
        members = (index for pool in self._routing.pools.values() for index in pool)
        self._tensors = {index: list(tensors_of(self._learners[index].model).values()) for index in members}

    def share_weights(self, updated: list[int]) -> None:
        for lead in filter(self._routing.pools.get, updated):
            for index in () if lead in self._routing.corrected else self.followers(lead):
                th._foreach_copy_(self._tensors[index], self._tensors[lead])

    def share_all(self) -> None:
        """Copy the optimizers' state too, since any member may be the next lead."""
        for lead in self._routing.pools:
            for index in self.followers(lead):
                if lead in self._routing.corrected:
                    take_optimizer_states(self._learners[index].model, self._learners[lead].model)
                else:
                    self._learners[index].adopt(self._learners[lead])
                self._learners[index].owed_steps = self._learners[lead].owed_steps
