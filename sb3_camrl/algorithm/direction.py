"""A model's director, the directive in force, and how both are saved."""

import io
import pickle
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import cast

import cloudpickle

from sb3_camrl.curriculum.messages import CheckedDirective, Directive, Director, Report, Trial
from sb3_camrl.learners.old_paths import old_module_paths
from sb3_camrl.type_aliases import State

_STORED_FIELDS = ("learning", "transfer", "probes", "pull_strength", "pools", "trials", "variants")


class Direction:
    """The one door through which a directive enters training.

    :param transfers: Whether a directive may ask for pulls and probes
    :param shared: Whether all tasks learn in one network
    """

    def __init__(self, director: Director, transfers: bool, shared: bool) -> None:
        self.director = director
        self._transfers = transfers
        self._shared = shared
        self.directive: CheckedDirective | None = None
        self._given_for: list[str] = []

    def directive_after(
        self, report: Report, enter: Callable[[CheckedDirective], CheckedDirective]
    ) -> CheckedDirective:
        """The directive in force. The director is asked anew after each epoch, and when other tasks can learn.

        :param enter: Does what a new directive wants done at once, and returns the directive as it is to be followed
        """
        if self.directive and not report.epoch_ended and self._given_for == report.available:
            return self.directive
        self.directive = None
        directive = enter(self._checked(self.director.direct(report), report.names))
        self.directive = replace(directive, revert=[], keep=[], starts={})
        self._given_for = report.available
        return self.directive

    def _checked(self, answer: object, names: list[str]) -> CheckedDirective:
        if not isinstance(answer, Directive):
            raise TypeError(f"{type(self.director).__name__}.direct must return a Directive, not {answer!r}.")
        directive = CheckedDirective(**answer.as_arrays(names))
        if self._shared:
            _check_for_one_network(directive)
        if directive.has_transfer and not self._transfers:
            raise ValueError(
                "A directive with transfer or probes needs CAMRL, as do pools and teachers. Independent has none."
            )
        return directive

    def state(self, available: list[str]) -> State | None:
        """A directive holds to its epoch's end though a task is frozen or set aside, unless that leaves it nobody."""
        if self.directive is None:
            return None
        holds = not set(self.directive.learning).isdisjoint(available)
        fields = {name: getattr(self.directive, name) for name in _STORED_FIELDS}
        return {"fields": fields, "given_for": available if holds else self._given_for}

    def restore(self, state: State | None) -> None:
        self.directive = None
        if state:
            fields = {name: state["fields"][name] for name in _STORED_FIELDS}
            fields["trials"] = [Trial(*each) for each in fields["trials"]]
            self.directive = CheckedDirective(**fields)
            self._given_for = state["given_for"]


def _check_for_one_network(directive: CheckedDirective) -> None:
    asked = {
        "transfer": directive.transfer is not None and directive.transfer.any(),
        "probes": directive.probes is not None and directive.probes.any(),
        "pull_strength": directive.pull_strength is not None,
        "pools": directive.pools,
        "starts": directive.starts,
        "trials of another task's policy": any(each.player != each.task for each in directive.trials),
    }
    if refused := [name for name, is_asked in asked.items() if is_asked]:
        raise ValueError(f"A directive with {refused[0]} needs a model for each task, as in CAMRL. Here all share one.")
    # With a copy kept again, or for a trial, the revert has a use even so.
    pointless = [task for task in directive.revert if task in directive.learning and task not in directive.keep]
    if pointless and not directive.trials:
        raise ValueError(
            f"Task {pointless[0]!r} cannot both revert and learn, since it learns in the network that all share. "
            "Leave it out of the directive's learning."
        )


class LostDirector:
    """Stands for a director that a file could not keep, so that the model still predicts."""

    def __init__(self, name: str) -> None:
        self.name = name

    def direct(self, report: Report) -> Directive:
        raise ValueError(
            f"The director {self.name} could not be stored or read. Give one with load(path, director=...)."
        )


def check_director(director: object) -> None:
    if director is not None and (isinstance(director, type) or not callable(getattr(director, "direct", None))):
        raise TypeError(f"director must be an object with a method direct(report), not {director!r}.")


def director_name(director: object) -> str | None:
    if director is None:
        return None
    return director.name if isinstance(director, LostDirector) else type(director).__name__


def pickled(director: object, model: object) -> bytes | None:
    if director is None or isinstance(director, LostDirector):
        return None

    class Pickler(cloudpickle.Pickler):
        def persistent_id(self, value: object) -> str | None:
            return "model" if value is model else None  # which a director may well hold

    try:
        Pickler(stream := io.BytesIO()).dump(director)
        return stream.getvalue()
    except Exception as error:  # a user's object can raise anything, and the weights must still be saved
        warnings.warn(f"The director cannot be pickled, so its state is not saved: {error}", stacklevel=4)
        return None


def unpickled(name: str | None, data: bytes | None, model: object) -> Director | None:
    if name is None:
        return None

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, _: object) -> object:
            return model

    try:
        with old_module_paths():
            return LostDirector(name) if data is None else Unpickler(io.BytesIO(data)).load()
    except Exception as error:  # a missing module must not lock the weights away
        warnings.warn(f"The director {name} cannot be read here: {error}", stacklevel=3)
        return LostDirector(name)


def take_state(director: object, saved: object) -> None:
    """Give the director the saved one's state. That is done in place, since the user's program holds it too."""
    if isinstance(saved, LostDirector):
        warnings.warn(f"The checkpoint has no state of the director {saved.name}, which starts afresh.", stacklevel=4)
    elif hasattr(director, "__setstate__"):
        director.__setstate__(saved.__getstate__())
    elif state := saved.__getstate__():
        for part in state if isinstance(state, tuple) else [state]:  # a tuple where the class has slots
            for name, value in cast(State, part or {}).items():
                object.__setattr__(director, name, value)
