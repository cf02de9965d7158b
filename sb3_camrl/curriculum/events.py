"""What the curriculum did, to whom, and at which step."""

from collections.abc import Iterable
from typing import NamedTuple

STATES = {"learns": "learning", "pools": "pooled", "waits": "waiting", "rests": "resting"}
"""The kinds of event that last until the task's next such one, and the state that each begins."""


class Event(NamedTuple):
    """One entry of ``model.events``. That list starts anew when ``learn`` counts from 0.

    :param step: ``num_timesteps`` at the time
    :param task: The name of the task that it concerns
    :param kind: "learns", "pools", "waits" or "rests", which last until the next of these; or "adopts", "restarts",
        "returns" (to its earlier weights) or "parts" (from a pool)
    :param others: Those that it pools with, or the teacher that it starts from
    """

    step: int
    task: str
    kind: str
    others: tuple[str, ...] = ()

    def __str__(self) -> str:
        joint = " with " if self.kind == "pools" else " from " if self.kind == "restarts" else " "
        return f"{self.step:,}: {self.task} {self.kind}" + (joint + ", ".join(self.others) if self.others else "")


class Span(NamedTuple):
    event: Event
    end: int


def spans(events: Iterable[Event], last_step: int) -> list[Span]:
    """Each lasting event, with the step at which the next took its place."""
    finished = []
    current = dict[str, Event]()
    for event in (each for each in events if each.kind in STATES):
        if event.task in current:
            finished.append(Span(current[event.task], event.step))
        current[event.task] = event
    return finished + [Span(event, last_step) for event in current.values()]
