"""The director that spends the budget: mastered tasks rest, few learn at a time, and the stuck start again."""

import copy
import math
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from sb3_camrl.curriculum import auditions, exams, membership, order, starts
from sb3_camrl.curriculum.auditions import Audition, Auditions
from sb3_camrl.curriculum.coordinator import Coordinator
from sb3_camrl.curriculum.events import Event
from sb3_camrl.curriculum.messages import Directive, Report, Trial
from sb3_camrl.curriculum.pooling import Pooling, from_the_nearest
from sb3_camrl.curriculum.priors import drawn_together
from sb3_camrl.curriculum.roster import Roster
from sb3_camrl.curriculum.rules import CurriculumSettings
from sb3_camrl.curriculum.standing import Standing, Tally
from sb3_camrl.type_aliases import State


class Curriculum:
    """
    :param coordinator: CAMRL's, which sets the pulls and the probes of those who learn alone
    :param plan_steps: Steps of each task, on average, from one of its plans to the next
    :param together: All unsolved tasks learn at once, as suits a network that they share.
    """

    def __init__(
        self,
        names: list[str],
        settings: CurriculumSettings,
        coordinator: Coordinator | None,
        plan_steps: int,
        together: bool,
    ) -> None:
        self.roster = Roster(names, settings)
        self.coordinator = coordinator
        self._plan_steps = plan_steps
        self._together = together
        self._trials: list[Trial] = []
        self._turns: dict[int, int] = {}
        self._planned_at = self._no_trials_until = 0

    def direct(self, report: Report) -> Directive:
        roster = self.roster
        advice = self._advice(report)
        roster.open(report)
        self._take_in(report)
        membership.part(roster)
        membership.part_foes(roster, report.samples)
        starts.part_laggards(roster)
        starts.keep_the_best(roster)
        starts.replace_weak_policies(roster, roster.pools())
        membership.settle(roster)
        pools = roster.pools()
        mates = {task: pool for pool in pools for task in pool}
        self._trials = (exams.due_exams(roster) or self._due_auditions(mates)) if self._may_try() else []
        learning = self._choose(mates)
        self._announce(learning, mates)
        for task in roster.starts if self.coordinator else ():
            self.coordinator.evidence.forget(task)  # type: ignore[union-attr]
        alone = np.array([task not in mates for task in range(len(roster.names))])
        names = roster.names
        return replace(
            advice,
            learning=self._in_plans_order(roster.named(learning), advice),
            transfer=None if advice.transfer is None else self._transfer(advice.transfer, pools, report),
            probes=None if advice.probes is None else advice.probes * alone,
            pools=[roster.named(pool) for task, pool in mates.items() if task == pool[0] and task in learning],
            variants=roster.named(roster.pooling.variants),
            trials=self._trials,
            starts={names[task]: None if by is None else names[by] for task, by in roster.starts.items()},
            keep=roster.named(roster.keep),
            revert=roster.named(roster.revert),
        )

    def _transfer(self, planned: np.ndarray, pools: list[list[int]], report: Report) -> np.ndarray:
        """B: as planned for the tasks that learn alone, and by nearness within a pool of variants."""
        transfer = planned * self.roster.may_pull()
        transfer[:, [task for pool in pools for task in pool]] = 0
        if of_variants := list(filter(self.roster.pooling.has_variants, pools)):
            measure = report.actor_gram if self.coordinator and self.coordinator.settings.use_planner else None
            gram = measure() if measure else np.eye(len(transfer))  # under which all are equally near
            expected = self.coordinator.expected_transfer if self.coordinator else None
            for pairs in (np.ix_(pool, pool) for pool in of_variants):
                near = gram[pairs] if expected is None else drawn_together(gram[pairs], expected[pairs])
                transfer[pairs] = from_the_nearest(near)
        return transfer

    def pools(self, report: Report) -> list[list[int]]:
        """Who learns as one, as things stand."""
        roster = copy.copy(self.roster)
        roster.open(report)
        return sorted(map(sorted, roster.pools()))

    def _advice(self, report: Report) -> Any:
        """An epoch of few tasks is short, so the coordinator plans only as often as if all were learning."""
        if self.coordinator is None:
            return Directive()
        steps = sum(report.task_steps.values())
        if report.policy_losses is None or 0 <= steps - self._planned_at < self._plan_steps * len(report.names):
            return self.coordinator.direct(replace(report, policy_losses=None))
        self._planned_at = steps
        return self.coordinator.direct(report)

    def _take_in(self, report: Report) -> None:
        roster = self.roster
        standings = self.roster.standings
        steps = [now - each.steps for now, each in zip(report.task_steps.values(), standings, strict=True)]
        if min(steps) < 0:  # a new call of learn counts from 0
            steps = [0] * len(steps)
            self._turns = {}
            self._no_trials_until = 0
            roster.events = []
            roster.states = {}
            roster.auditions.steps = 0
        trials = {roster.names.index(each.task): each for each in self._trials}
        tallies = {task: Tally() for task in trials}
        for episode in report.sampled_episodes():
            standings[episode.task].has_signal |= episode.success is not None
            if episode.on_trial and episode.task in tallies:
                tallies[episode.task].add(episode.total_reward, roster.succeeded(episode))
            elif episode.player == episode.task:
                standings[episode.task].add(episode, roster.succeeded(episode))
        for task, now in enumerate(report.task_steps.values()):
            standings[task].steps = now
            if steps[task] and task not in trials:
                standings[task].count_training(steps[task], roster.aims_at_return)
        order.keep_pace(roster, steps)
        for task in sorted(trials.keys() & roster.available) if report.epoch_ended else ():
            self._judge(task, trials[task], tallies[task], steps[task])

    def _judge(self, task: int, trial: Trial, tally: Tally, steps: int) -> None:
        roster = self.roster
        cut_short = self.roster.report.cut_short
        if cut_short and tally.episodes < trial.episodes:  # or short calls of learn could go on nothing but this
            self._no_trials_until = max(self._no_trials_until, roster.total_steps) + 3 * steps
        if trial.player == trial.task:
            exams.grade(roster, task, tally, tally.episodes if cut_short else trial.episodes)
            return
        roster.auditions.steps += steps
        if tally.episodes or not cut_short:
            score = tally.successes / trial.episodes, tally.score.mean_return
            teacher = roster.names.index(trial.player)
            held_at = roster.standings[task].steps
            roster.auditions.held.append(Audition(teacher, task, *score, trial.episodes, held_at))

    def _may_try(self) -> bool:
        return self.roster.total_steps >= self._no_trials_until

    def _in_order(self, tasks: list[int], mates: dict[int, list[int]]) -> list[int]:
        priors = None if self.coordinator is None else self.coordinator.priors
        ranks = priors if priors is not None and priors.ndim == 1 else np.zeros(len(self.roster.names))
        return order.in_order(self.roster, tasks, ranks, mates)

    def _due_auditions(self, mates: dict[int, list[int]]) -> list[Trial]:
        roster = self.roster
        standings = self.roster.standings
        if self.coordinator is None or not (allowed := roster.teachers()).any():
            return []
        if self.coordinator.epoch + 1 < self.coordinator.settings.solo_epochs:  # an audition bears on the next epoch
            return []
        pupils = [task for task in roster.unsolved() if standings[task].attempt.episodes and not roster.taught[task]]
        may_leave = [task not in mates or allowed[roster.pretrained, task].any() for task in range(len(standings))]
        by_return = [may_leave[task] and (roster.aims_at_return or not roster.sparse[task]) for task in pupils]
        pupils = [task for task, may in zip(pupils, by_return, strict=True) if may or roster.can_succeed(task)]
        pupils = self._in_order(pupils, mates)
        for task in (task for task in pupils if roster.sparse[task] and task not in mates):
            roster.auditions.reopen(task, standings[task].steps, roster.turn)
        total = roster.total_steps
        promise = self.coordinator.promise()
        trials = []
        for teacher, pupil in roster.auditions.next_pairs(pupils, allowed, promise, total, roster.sparse.mean()):
            episodes = auditions.size(standings[pupil], roster.turn, roster.sparse[pupil])
            needed = 2 * episodes * standings[pupil].attempt.episode_length  # with those under way
            limit = math.ceil(max(roster.turn / 2, min(needed, 1.5 * roster.turn)))
            trials.append(Trial(roster.names[pupil], roster.names[teacher], episodes, limit))
        return trials

    def _choose(self, mates: dict[int, list[int]]) -> list[int]:
        """The tasks that learn. If the steps are better spent on trial, that is added to the trials."""
        roster = self.roster
        standings = self.roster.standings
        paced = self.roster.paced()
        queue = self._in_order(list(filter(roster.wants_turns, roster.unsolved())), mates)
        self._turns = order.deal_turns(roster, self._turns, queue, mates)
        chosen = [*self._turns, *(task for task in queue if order.needs_no_turn(roster, task))]
        if self._together:
            chosen = roster.unsolved()
        chosen = chosen or [task for task in paced if not standings[task].attempt.has_stalled(roster.turn)]
        chosen += [task for task in roster.available if standings[task].champion and task not in mates]
        owed = [task for task in paced if standings[task].owed_steps >= 0]
        if not chosen and not self._trials:
            chosen, trials = exams.left_over(roster, self._may_try())
            chosen = chosen if chosen or trials else paced
            self._trials = [] if owed else trials
        return sorted({mate for task in chosen + owed for mate in mates.get(task, [task])})

    def _in_plans_order(self, learning: list[str], advice: Directive) -> list[str]:
        """Only ``schedule="sequential"`` updates the tasks in the directive's order."""
        if self.coordinator is None or self.coordinator.settings.schedule != "sequential" or advice.learning is None:
            return learning
        chosen = set(learning)
        return [name for name in advice.learning if name in chosen]

    def _announce(self, learning: list[int], mates: dict[int, list[int]]) -> None:
        """Paced tasks sit out single epochs, and a challenger its exam. Neither is told as waiting."""
        roster = self.roster
        challengers = [task for task in roster.available if roster.standings[task].champion]
        active = {*learning, *roster.paced(), *(task for task in challengers if task not in mates)}
        for task, standing in enumerate(roster.standings):
            if standing.resting or task not in active:
                roster.note(task, "rests" if standing.resting else "waits")
            else:
                roster.note(task, "pools" if task in mates else "learns", sorted({*mates.get(task, ())} - {task}))

    def resting(self, in_learn: bool) -> list[str]:
        """Between two calls of ``learn`` a champion is back in its place."""
        standings = enumerate(self.roster.standings)
        return self.roster.named(task for task, each in standings if each.resting or (each.champion and not in_learn))

    def behind_their_copies(self) -> list[int]:
        """The tasks whose best policy is not the one that is learning."""
        roster = self.roster
        companions = roster.pooling.companions
        standings = enumerate(roster.standings)
        return [task for task, each in standings if each.is_behind(task in companions, roster.aims_at_return)]

    def note_other_envs(self) -> list[int]:
        """The envs or the measure of success may have changed. Returns the tasks whose copies count no more."""
        unmastered = []
        for task, standing in enumerate(self.roster.standings):
            standing.needs_new_exam = bool(standing.resting or standing.champion)
            if not standing.needs_new_exam:
                standing.kept = None
                standing.start_attempt()
                unmastered.append(task)
        self.roster.auditions.held = []
        return unmastered

    def add_task(self, name: str) -> None:
        roster = self.roster
        roster.names.append(name)
        roster.standings.append(Standing())
        roster.pooling.add_task()
        roster.thresholds = roster.settings.thresholds(roster.names)

    def state(self) -> State:
        roster = self.roster
        return {
            "standings": list(map(asdict, roster.standings)),
            "pooling": asdict(roster.pooling),
            "auditions": asdict(roster.auditions),
            "events": list(roster.events),
            "trials": list(self._trials),
            "turns": list(self._turns.items()),
            "planned_at": self._planned_at,
            "no_trials_until": self._no_trials_until,
        }

    def restore(self, state: State) -> None:
        roster = self.roster
        held = [Audition(**each) for each in state["auditions"]["held"]]
        roster.standings = list(map(Standing.from_state, state["standings"]))
        roster.pooling = Pooling(**state["pooling"])
        roster.auditions = Auditions(held, state["auditions"]["steps"])
        roster.events = []
        roster.states = {}
        for step, task, kind, others in state["events"]:
            roster.add_event(Event(step, task, kind, tuple(others)))
        self._trials = [Trial(*each) for each in state["trials"]]
        self._turns = dict(state["turns"])
        self._planned_at = state["planned_at"]
        self._no_trials_until = state["no_trials_until"]
