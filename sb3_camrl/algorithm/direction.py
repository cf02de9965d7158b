"""A model's director, the directive in force, and how both are saved."""

import io
import pickle
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import cloudpickle

from sb3_camrl.curriculum.messages import Directive, Director, Report, Trial
from sb3_camrl.learners.old_paths import old_module_paths


class Direction:
    """:param transfers: Whether a directive may ask for pulls and probes"""

    def __init__(self, director: Director, transfers: bool) -> None:
        self.director, self._transfers = director, transfers
        self.directive: Directive | None = None
        self._given_for: list[str] = []

    def ask(self, report: Report, move: Callable[[Directive], Any]) -> Directive:
        """:param move: Does what the directive wants done at once, which is then no longer part of it"""
        self.directive, directive = None, self.director.direct(report)
        if not isinstance(directive, Directive):
            raise TypeError(f"{type(self.director).__name__}.direct must return a Directive, not {directive!r}.")
        fields = directive.as_arrays(report.names)
        if not self._transfers and _has_transfer(fields):
            raise ValueError(
                "A directive with transfer or probes needs CAMRL, as do pools and teachers. Independent has none."
            )
        move(directive := Directive(**fields))
        self.directive, self._given_for = replace(directive, revert=(), keep=(), starts={}), report.available
        return self.directive

    def in_force(self, report: Report, move: Callable[[Directive], Any]) -> Directive:
        """The last directive, unless other tasks can learn now than when it was given."""
        return self.directive if self.directive and self._given_for == report.available else self.ask(report, move)

    def state(self, available: list[str]) -> dict[str, Any] | None:
        """A directive holds to its epoch's end though a task is frozen or set aside, unless that leaves it nobody."""
        if self.directive is None:
            return None
        holds = not set(self.directive.learning or ()).isdisjoint(available)
        return {"fields": vars(self.directive), "given_for": available if holds else self._given_for}

    def restore(self, state: dict[str, Any] | None) -> None:
        self.directive, self._given_for = None, []
        if state:
            fields = state["fields"] | {"trials": [Trial(*each) for each in state["fields"]["trials"]]}
            self.directive, self._given_for = Directive(**fields), state["given_for"]


def _has_transfer(fields: dict[str, Any]) -> bool:
    pairs = any(fields[name] is not None and fields[name].any() for name in ("transfer", "probes"))
    guests = any(each.player != each.task for each in fields["trials"])
    return bool(pairs or guests or fields["pools"] or any(fields["starts"].values()))


class LostDirector:
    """Stands for one that a file could not keep, so that the model still predicts."""

    def __init__(self, name: str) -> None:
        self.name = name

    def direct(self, report: Report) -> Directive:
        raise ValueError(
            f"The director {self.name} could not be stored or read. Give one with load(path, director=...)."
        )


def check_director(director: Any) -> None:
    if director is not None and (isinstance(director, type) or not callable(getattr(director, "direct", None))):
        raise TypeError(f"director must be an object with a method direct(report), not {director!r}.")


def director_name(director: Any) -> str | None:
    if director is None:
        return None
    return director.name if isinstance(director, LostDirector) else type(director).__name__


def pickled(director: Any, model: Any) -> bytes | None:
    if director is None or isinstance(director, LostDirector):
        return None

    class Pickler(cloudpickle.Pickler):
        def persistent_id(self, value: Any) -> str | None:
            return "model" if value is model else None  # which a director may well hold

    try:
        Pickler(stream := io.BytesIO()).dump(director)
        return stream.getvalue()
    except Exception as error:  # a user's object can raise anything, and the weights must still be saved
        warnings.warn(f"The director cannot be pickled, so its state is not saved: {error}", stacklevel=4)
        return None


def unpickled(name: str | None, data: bytes | None, model: Any) -> Any:
    if name is None:
        return None

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, _: Any) -> Any:
            return model

    try:
        with old_module_paths():
            return LostDirector(name) if data is None else Unpickler(io.BytesIO(data)).load()
    except Exception as error:  # a missing module must not lock the weights away
        warnings.warn(f"The director {name} cannot be read here: {error}", stacklevel=3)
        return LostDirector(name)


def take_state(director: Any, saved: Any) -> None:
    """In place, since the user's program holds the object too."""
    if isinstance(saved, LostDirector):
        warnings.warn(f"The checkpoint has no state of the director {saved.name}, which starts afresh.", stacklevel=4)
    elif hasattr(director, "__setstate__"):
        director.__setstate__(saved.__getstate__())
    elif state := saved.__getstate__():
        for part in state if isinstance(state, tuple) else [state]:  # a tuple where the class has slots
            for name, value in (part or {}).items():
                object.__setattr__(director, name, value)
