"""How all tasks stand, and the moves that the curriculum's rules have asked for since the last report."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from sb3_camrl.curriculum.auditions import Auditions
from sb3_camrl.curriculum.events import STATES, Event
from sb3_camrl.curriculum.messages import Episode, Report
from sb3_camrl.curriculum.pooling import Pooling
from sb3_camrl.curriculum.rules import CurriculumSettings
from sb3_camrl.curriculum.standing import Standing, Tally


class Roster:
    """Tasks go by their numbers."""

    report: Report

    def __init__(self, names: list[str], settings: CurriculumSettings) -> None:
        self.names = list(names)
        self.settings = settings
        self.turn = settings.turn_steps
        self.aims_at_return = settings.aim == "return"
        self.standings = [Standing() for _ in names]
        self.pooling = Pooling(list(range(len(names))))
        self.auditions = Auditions()
        self.events: list[Event] = []
        self.states: dict[str, Event] = {}
        self.thresholds = settings.thresholds(self.names)
        self.spec_thresholds: Mapping[str, float] = {}

    def open(self, report: Report) -> None:
        self.report = replace(report, actor_gram=None, last_layer_gram=None, samples={})  # which hold much memory
        self.available = np.flatnonzero(report.mask(report.available)).tolist()
        self.total_steps = sum(report.task_steps.values())
        self.pretrained = report.mask(report.pretrained)
        self.sparse = report.mask(report.sparse)
        self.taught = report.mask(report.taught)
        self.passed: list[int] = []
        self.keep: list[int] = []
        self.revert: list[int] = []
        self.starts: dict[int, int | None] = {}

    def named(self, tasks: Iterable[int]) -> list[str]:
        return [self.names[task] for task in tasks]

    def note(self, task: int, kind: str, others: Iterable[int] = ()) -> None:
        """A state that the task is in already is no event."""
        event = Event(self.total_steps, self.names[task], kind, tuple(self.named(others)))
        if kind not in STATES or self.states.get(event.task, ())[1:] != event[1:]:
            self.add_event(event)

    def add_event(self, event: Event) -> None:
        self.events.append(event)
        if event.kind in STATES:
            self.states[event.task] = event

    def go_back(self, task: int) -> None:
        """Have the task return to the copy that it has kept."""
        self.standings[task].kept = None
        self.standings[task].start_attempt()
        self.auditions.forget(task)
        self.revert.append(task)

    def forget(self, task: int) -> None:
        """Clear the task's record, since its episodes so far say nothing of its present policy."""
        old = self.standings[task]
        self.standings[task] = Standing(steps=old.steps, has_signal=old.has_signal)
        self.pooling.keep_apart(task)
        self.auditions.forget(task)

    def challenge(self, task: int, steps: int) -> None:
        """A resting task learns on for at least these steps, with its policy kept aside."""
        standing = self.standings[task]
        standing.resting = False
        standing.champion = standing.exam or Tally()
        standing.exam = None
        standing.judged_at = standing.attempt.steps + steps
        standing.challenges = standing.challenges + 1
        self.keep.append(task)

    def _threshold(self, task: int) -> float | None:
        """The user's counts in any case, and that of the env's spec where the env reports no success."""
        name = self.names[task]
        return self.thresholds.get(name, None if self.standings[task].has_signal else self.spec_thresholds.get(name))

    def succeeded(self, episode: Episode) -> bool:
        threshold = self._threshold(episode.task)
        return bool(episode.success if threshold is None else episode.total_reward >= threshold)

    def can_succeed(self, task: int) -> bool:
        """A family's episodes are of the members that its sampler has come to, and say nothing of the rest."""
        has_bar = self.standings[task].has_signal or self._threshold(task) is not None
        return has_bar and self.names[task] not in self.report.families

    def unsolved(self) -> list[int]:
        return [task for task in self.available if not (self.standings[task].resting or self.standings[task].champion)]

    def paced(self) -> list[int]:
        """The tasks that keep pace with an equal share of the steps."""
        return [task for task in self.unsolved() if not self._may_wait(task)]

    def _may_wait(self, task: int) -> bool:
        """For its turn. Where the return counts, that pays only with a sparse reward, which needs a teacher most."""
        standing = self.standings[task]
        if not self.can_succeed(task) or self.settings.tasks_at_once is not None:
            return self.can_succeed(task)
        if not self.aims_at_return:
            return standing.has_signal
        return standing.has_signal and self.sparse[task] and not standing.attempt.has_levelled(self.turn)

    def fails(self, task: int) -> bool:
        """By success or else by return. A threshold may be out of the reach of a task that has risen."""
        standing = self.standings[task]
        if self.aims_at_return and not standing.has_signal and standing.attempt.has_risen():
            return False
        return standing.attempt.fails if self.can_succeed(task) else self.aims_at_return and standing.earns_nothing

    def wants_turns(self, task: int) -> bool:
        return self._may_wait(task) if self.aims_at_return else self.can_succeed(task)

    def may_pool(self) -> np.ndarray:
        """[teacher, pupil]: whether the two could learn as one."""
        classes = np.array(self.report.kin)
        able = self.sparse & ~self.pretrained & (classes >= 0) & (self.settings.pooling is True)
        able &= ~self.report.mask(self.report.families)  # which are never mastered, and so would hold a companion
        return (
            np.outer(able, able) & (classes[:, None] == classes) if able.any() else np.zeros((len(classes),) * 2, bool)
        )

    def pools(self) -> list[list[int]]:
        if self.pooling.all_apart:
            return []
        awake = [task for task in self.pooling.companions if self.standings[task].champion and task in self.available]
        tasks = [task for task in self.unsolved() + awake if not self.pretrained[task]]
        pools = self.pooling.pools(tasks, self.standings, self.report.kin)
        on_stock_engine = self.report.mask(self.report.on_stock_engine)
        return [pool for pool in pools if not (self.pooling.has_variants(pool) and on_stock_engine[pool].any())]

    def may_pull(self) -> np.ndarray:
        """[source, target]: whether the one may pull the other."""
        allowed = np.ones((len(self.names),) * 2, bool)
        for task, standing in enumerate(self.standings):
            if standing.sources is not None:
                allowed[:, task] = False
                allowed[standing.sources, task] = True
        return allowed

    def teachers(self) -> np.ndarray:
        """[teacher, pupil]. A teacher is mastered, frozen or well ahead."""
        report = self.report
        team_of = np.array(self.pooling.team_of)
        mastered = np.array([each.resting for each in self.standings]) | ~report.mask(report.available)
        ahead = mastered | [each.is_ahead for each in self.standings]
        ahead[self.pooling.companions] = True
        allowed = ahead[:, None] & (self.settings.adoption | self.may_pool())
        if self.aims_at_return and self.settings.adoption:
            allowed |= self._by_return()
        sound = np.outer(~report.mask(report.set_aside), ~self.pretrained)
        return allowed & sound & report.alike & (team_of[:, None] != team_of)

    def _by_return(self) -> np.ndarray:
        """[teacher, pupil]: a task whose return has levelled off may teach one whose return has not risen."""
        attempts = [each.attempt for each in self.standings]
        has_levelled = np.array([each.has_levelled(self.turn) for each in attempts])
        return np.outer(has_levelled, [has_levelled.any() and not each.has_risen() for each in attempts])
