"""Which learners are built alike, and which can learn as one, whatever the user has changed on their models."""

from collections.abc import Container, Hashable, Iterable

import numpy as np

from sb3_camrl.learners.hook import has_hook
from sb3_camrl.learners.learner import Learner
from sb3_camrl.learners.parameters import is_intercepted, optimizer_options, optimizers_of

MAX_ALWAYS_SEARCHED = 50  # learners. Searching a model takes as long as a few steps of training.


class Survey:
    """While it holds, a changed setting is still seen at once. Layers and hooks are looked for less often."""

    def __init__(self, learners: list[Learner]) -> None:
        self._learners = learners
        self._holding = False
        self._layouts = [learner.layout for learner in learners]
        self._marks: list[Hashable] = [None] * len(learners)
        self._update_forms: dict[int, tuple | None] = {}

    def hold(self, may_be_edited: bool) -> None:
        """Start a call of ``learn``.

        :param may_be_edited: Whether a callback of the user's runs in it
        """
        self.release()
        self.renew()
        self._holding = not may_be_edited or len(self._learners) > MAX_ALWAYS_SEARCHED

    def release(self) -> None:
        self._holding = False

    def renew(self, learning: Container[int] = (), pooled: Container[int] = ()) -> None:
        """Follow the user's edits. Even while it holds, the layers of those who learn and all of those who pool."""
        for index, learner in enumerate(self._learners):
            learner.settings.take_edits()
            mark = learner.settings.n_changes, learner.frozen
            if not self._holding or mark != self._marks[index] or index in pooled:
                self._update_forms.pop(index, None)
            elif index not in learning:
                continue
            learner.take_edits()
            if (layout := learner.layout) != self._layouts[index]:
                self._update_forms.pop(index, None)
            self._marks[index] = mark
            self._layouts[index] = layout

    def layouts(self) -> np.ndarray:
        """By learner, a number that is the same for networks of the same shapes."""
        kinds: dict[tuple, int] = {}
        return np.array([kinds.setdefault(layout, len(kinds)) for layout in self._layouts])

    def pooling_classes(self, learners: Iterable[int], workers: Iterable[int]) -> list[int]:
        """For each learner, a number that is the same for those that can learn as one, or -1 if it cannot with any."""
        classes: dict[tuple, int] = {}
        forms = zip(map(self._update_form, learners), workers, strict=True)
        return [-1 if form is None else classes.setdefault((form, worker), len(classes)) for form, worker in forms]

    def _update_form(self, index: int) -> tuple | None:
        if index not in self._update_forms:
            self._update_forms[index] = _update_form(self._learners[index])
        return self._update_forms[index]


def _update_form(learner: Learner) -> tuple | None:
    """The same for learners that one update can serve, or None if this one's can serve no other."""
    if learner.shared or not learner.can_pool:
        return None
    model = learner.model
    modules = list(model.policy.modules())
    if has_hook(model) or getattr(model, "prioritized_replay", False):
        return None
    if is_intercepted(model, *optimizers_of(model), *modules):
        return None
    buffer = getattr(model, "replay_buffer", None) or getattr(model, "rollout_buffer", None)
    trained = tuple(each.requires_grad for each in model.policy.parameters())
    return (
        repr(learner.settings.spec.settings()),
        optimizer_options(model),
        tuple(map(type, modules)),
        trained,
        type(buffer),
    )
