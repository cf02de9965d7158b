"""A round: the learners that are awake act, step and store, and each updates when its own steps are complete."""

import math
from typing import Any, NamedTuple, Protocol

import numpy as np

from sb3_camrl.curriculum.messages import Episode
from sb3_camrl.learners.learner import Decision, Experience, Learner
from sb3_camrl.multitask.env import LIFE_LOST_KEY
from sb3_camrl.multitask.spaces import Observation, assign, map_arrays, select
from sb3_camrl.training.engine import EngineContext
from sb3_camrl.training.engines import Engines
from sb3_camrl.training.episodes import EpisodeLog
from sb3_camrl.training.slots import EnvStep, Slots


class Observer(Protocol):
    """Hears of a group's work: SB3's callbacks do, or in a worker what keeps it for them."""

    def on_round_start(self) -> None: ...

    def on_step(self, rows: dict[str, Any], playing: np.ndarray) -> bool:
        """False stops training.

        :param rows: One for every slot, under the names that SB3's callbacks know
        """

    def on_episode(self, episode: Episode, info: dict[str, Any]) -> None: ...

    def on_round_end(self) -> None: ...


class Budget:
    """Steps in each task's envs, against those that all may take together."""

    def __init__(self, n_tasks: int) -> None:
        self.task_steps = np.zeros(n_tasks, int)
        self.total = 0

    @property
    def spent(self) -> int:
        return int(self.task_steps.sum())

    @property
    def left(self) -> int:
        return self.total - self.spent

    @property
    def share_left(self) -> float:
        return max(self.left / self.total, 0.0) if self.total else 1.0


class Lineup(NamedTuple):
    """Who takes part in a round.

    :param awake: The learners that have slots here
    :param elsewhere: The tasks that learn in other processes, which are taken to keep pace
    :param steps: Of each slot: the longest among the learners' own rounds
    :param n_able: The number of tasks that can learn, asleep or not
    """

    awake: list[int]
    elsewhere: list[int]
    steps: int
    n_able: int


class Rounds:
    def __init__(
        self,
        context: EngineContext,
        engines: Engines,
        slots: Slots,
        episodes: EpisodeLog,
        budget: Budget,
        terminal_on_life_loss: bool,
    ) -> None:
        self._learners: list[Any] = context.learners
        self.guard, self._engines, self.slots, self._learner_of = (
            context.guard,
            engines,
            slots,
            context.routing.learner_of,
        )
        self._routing = context.routing
        self._episodes, self.budget, self._terminal_on_life_loss = episodes, budget, terminal_on_life_loss
        self._normalizer = context.learners[0].pooled
        self._owners, self._rows = context.routing.owners, context.routing.rows_of
        self._envs_per_task = context.routing.envs_per_task
        self._on_policy, self._n_changes = not self._learners[0].off_policy, 0
        self._noise_lasts = any(each.settings.spec.options.noise_correlation for each in self._learners)

    def play(self, lineup: Lineup, observer: Observer) -> bool:
        """False if the observer stopped training."""
        observer.on_round_start()
        self.slots.send_odds()
        self._follow_edits(lineup)
        lengths = {index: self._learners[index].round_steps for index in lineup.awake}
        allowed = {index: _allow(self._learners[index], lineup.steps) for index in lineup.awake}
        n_steps = max(lineup.steps, *allowed.values())
        stepping = lineup.awake
        for step in range(n_steps):
            # One that has missed a step sits out the rest of the round, since its rollout has a gap.
            stepping = [index for index in stepping if step < allowed[index] and self._can_learn(index)]
            for index in stepping:
                if step % lengths[index] == 0:
                    self._learners[index].begin_round()
                self._learners[index].resample_noise(step % lengths[index])
            if lineup.elsewhere and step < lineup.steps:
                self.budget.task_steps[lineup.elsewhere] += self._envs_per_task
            if stepping and not self._step(stepping, lineup.n_able, observer):
                return False
            due = [index for index in stepping if (step + 1) % lengths[index] == 0 and self._can_learn(index)]
            if due and self._on_policy:
                self._end_rollouts(due)
            if step == n_steps - 1:
                observer.on_round_end()
            self._update([index for index in due if self._learners[index].ready], lineup)
        return True

    def _follow_edits(self, lineup: Lineup) -> None:
        """A callback may have changed a model's settings, and with that the stack it fits in."""
        for index in lineup.awake:
            self._learners[index].settings.take_edits()
        if (n_changes := sum(learner.settings.n_changes for learner in self._learners)) != self._n_changes:
            self._n_changes = n_changes
            self._engines.arrange(lineup.awake)

    def _can_learn(self, index: int) -> bool:
        learner = self._learners[index]
        return not learner.frozen and (learner.shared or self.guard.active[index])

    def _inputs(self, observations: Observation, readers: np.ndarray) -> Observation:
        """Each row, standardised for the learner that reads it."""
        inputs = self._normalizer.current(observations)
        if pinned := [each for each in set(readers.tolist()) if self._learners[each].pinned is not None]:
            inputs = map_arrays(np.copy, inputs)
            for each in pinned:
                assign(inputs, readers == each, self._learners[each].pinned(select(observations, readers == each)))
        return inputs

    def _step(self, stepping: list[int], n_able: int, observer: Observer) -> bool:
        slots, learners = self.slots, self._learners
        observations, starts = slots.for_models(slots.observations), slots.episode_starts
        deciding = self._routing.slots_of([index for index in stepping if not learners[index].explores_at_random])
        cues = self._noise(stepping) if self._noise_lasts else self._cues(deciding)
        inputs, decision = self._decide(observations, deciding, cues) if deciding.any() else (None, None)
        playing, own = self._routing.slots_of(stepping) & self.guard.active[slots.tasks], ~self._routing.lent
        stored, played = self._choose(stepping, decision)
        slots.probes.count_step(playing & ~own, np.bincount(slots.tasks[deciding], minlength=len(self._learner_of)) > 0)
        step, ends, keep_going = self._step_envs(playing, decision, stored, played, observer)
        stepped = [index for index in stepping if learners[index].shared or self.guard.active[index]]
        results = self._take_in(step, stepped)
        if keep_going or not self._on_policy:  # as in SB3, whose rollout is lost anyway
            values = self._cut_off_values(step, results, decision) if self._on_policy else None
            taken = observations, inputs, starts, decision, stored
            outcome = step.rewards, ends, step.infos, results, values
            experience = Experience(*taken, *outcome, own, cues, self.budget.left / n_able)
            for index in stepped:
                learners[index].store(experience, self._rows[index])
        return keep_going

    def step_on_trial(self, playing: np.ndarray, observer: Observer) -> bool:
        """False if the observer stopped training."""
        slots, players = self.slots, self._learner_of[self._routing.players]
        inputs = self._inputs(
            slots.for_models(slots.observations), np.where(playing, players, players[playing.argmax()])
        )
        decision = self._engines.act_on_trial(inputs, players, playing, self._cues(playing))
        slots.probes.probe_steps += int((playing & self._routing.lent).sum())
        stored, played = self._learners[0].as_decided(decision)
        return self._step_envs(playing, decision, stored, played, observer)[-1]

    def _step_envs(
        self, playing: np.ndarray, decision: Any, stored: np.ndarray, played: np.ndarray, observer: Observer
    ) -> tuple[EnvStep, np.ndarray, bool]:
        """Returns the step, where learners should see an end, and whether training goes on."""
        step = self.slots.step(played, playing)
        self.budget.task_steps += np.bincount(self.slots.tasks[playing], minlength=len(self._learner_of))
        step = self.slots.screen(step)
        keep_going = observer.on_step(self._for_callbacks(step, decision, stored, played), playing)
        ends = step.dones
        if self._terminal_on_life_loss:
            ends = ends | np.array([info.get(LIFE_LOST_KEY, False) for info in step.infos], bool)
        for slot, episode in self.slots.advance(step, ends, decision and decision.memory):
            self._episodes.add(episode)
            observer.on_episode(episode, step.infos[slot])
        return step, ends, keep_going

    def _cues(self, rows: np.ndarray) -> np.ndarray | None:
        return self.slots.action_masks(rows) if self._learners[0].masked else self.slots.memory

    def _noise(self, stepping: list[int]) -> np.ndarray:
        draws = [self._learners[index].draw_noise() for index in stepping]
        noise = np.zeros((len(self._owners), draws[0].shape[1]), np.float32)
        for index, draw in zip(stepping, draws, strict=True):
            noise[self._rows[index]] = draw
        return noise

    def _decide(self, observations: Observation, deciding: np.ndarray, cues: Any) -> tuple[Observation, Decision]:
        """Act, without letting weights that broke since the last update, in a callback say, reach any env."""
        players = self._learner_of[self._routing.players]
        inputs = self._inputs(observations, np.where(deciding, players, players[deciding.argmax()]))
        try:
            decision = self._engines.act(inputs, players, deciding, cues)
        except (ValueError, RuntimeError):  # how torch's distributions answer to NaN weights
            if self.guard.check_weights(np.unique(players).tolist()):
                raise
        else:
            finite = all(math.isfinite(column.sum()) for column in decision if column is not None)
            if finite or self.guard.check_weights(np.unique(players).tolist()):
                return inputs, decision
        return inputs, self._engines.act(inputs, players, deciding, cues)

    def _choose(self, stepping: list[int], decision: Decision | None) -> list[np.ndarray]:
        """All slots' actions: as the buffers store them, and as the envs take them."""
        if len(stepping) == len(self._rows) and not any(self._learners[index].chooses_alone for index in stepping):
            return list(self._learners[stepping[0]].choose(decision, slice(None)))
        columns: list[np.ndarray] = []
        for index in stepping:
            parts = self._learners[index].choose(decision, self._rows[index])
            columns = columns or [np.zeros((len(self._owners), *part.shape[1:]), part.dtype) for part in parts]
            columns[0][self._rows[index]], columns[1][self._rows[index]] = parts
        return columns

    def _for_callbacks(self, step: EnvStep, decision: Any, stored: np.ndarray, played: np.ndarray) -> dict[str, Any]:
        rows = {"new_obs": step.new_obs, "rewards": step.rewards, "dones": step.dones, "infos": step.infos}
        rows |= {"tasks": self.slots.tasks, "probing": self.slots.borrowed}
        if not self._on_policy:
            return rows | {"actions": played, "buffer_actions": stored}
        critique = {"values": decision.values[:, None], "log_probs": decision.log_probs}
        return rows | {"actions": stored, "clipped_actions": played} | critique

    def _take_in(self, step: EnvStep, stepped: list[int]) -> Observation:
        """Move the clocks and the statistics on, and return where each slot's action led."""
        shown = self.slots.for_models(step.new_obs)
        if self._normalizer.moments and step.in_play.any():
            self._normalizer.update(shown if step.in_play.all() else select(shown, step.in_play))
        for index in stepped:
            learner, rows = self._learners[index], self._rows[index]
            learner.clock += self._envs_per_task
            learner.sparseness.add(step.rewards[rows], step.dones[rows])
            if learner.reward_scaler.reward_scale == "auto":
                learner.reward_scaler.update(
                    step.rewards[rows], step.dones[rows], step.in_play[rows], learner.model.gamma
                )
        results = map_arrays(np.copy, shown) if step.last_observations else shown
        for slot, last in step.last_observations.items():
            assign(results, slot, last)
        return results

    def _cut_off_values(self, step: EnvStep, results: Observation, decision: Any) -> np.ndarray | None:
        """With the memory that the episode ended on."""
        cut_off = [slot for slot in step.last_observations if step.infos[slot].get("TimeLimit.truncated")]
        if not cut_off:
            return None
        return self._values(results, np.isin(np.arange(len(self._owners)), cut_off), decision.memory).numpy()

    def _values(self, observations: Observation, rows: np.ndarray, memory: np.ndarray | None) -> Any:
        return self._engines.values(self._inputs(observations, self._owners), self._owners, rows, memory)

    def _end_rollouts(self, due: list[int]) -> None:
        values = self._values(
            self.slots.for_models(self.slots.observations), self._routing.slots_of(due), self.slots.memory
        )
        for index in due:
            self._learners[index].end_round(values[self._rows[index]], self.slots.episode_starts[self._rows[index]])

    def _update(self, ready: list[int], lineup: Lineup) -> None:
        if ready:
            self._follow_edits(lineup)
            n_learning = len(lineup.elsewhere) + sum(self._learners[index].n_tasks for index in lineup.awake)
            steps_left = self.budget.left
            for index in ready:
                self._learners[index].set_progress(steps_left, n_learning)
            self._engines.update(ready)


def _allow(learner: Learner, steps: int) -> int:
    """Whole rounds of its own, as near to everyone's share as they come. The difference is carried over."""
    owed = learner.owed_steps + steps
    allowed = max(round(owed / learner.round_steps), 0) * learner.round_steps
    learner.owed_steps = owed - allowed
    return allowed
