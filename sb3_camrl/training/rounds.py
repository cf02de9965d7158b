"""A step's whole way, from the policies to the envs, into the buffers, and on to the updates.

In a round, the learners that are awake act, step and store, and each is updated when its own steps are complete.
Where the envs step in other processes, an update from replay runs during the step that completes them.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple, Protocol, cast

import numpy as np
import torch as th

from sb3_camrl.curriculum.messages import Episode
from sb3_camrl.learners.learner import Actions, Decision, Experience, Learner, have_same_settings
from sb3_camrl.learners.off_policy import OffPolicyLearner
from sb3_camrl.learners.on_policy import OnPolicyLearner
from sb3_camrl.multitask.env_batch import LazyInfos, Step
from sb3_camrl.multitask.normalization import ScalerSlots, update_scalers
from sb3_camrl.multitask.spaces import Observation, assign, map_arrays, select
from sb3_camrl.training.budget import Budget
from sb3_camrl.training.engine import EngineContext
from sb3_camrl.training.engines import Engines
from sb3_camrl.training.episodes import EpisodeLog
from sb3_camrl.training.slots import Slots
from sb3_camrl.type_aliases import Info, Locals


class Observer(Protocol):
    """Hears of a group's work: SB3's callbacks do, or in a worker what keeps it for them."""

    is_users: bool
    """Whether it runs code of the user's, which may change the models at any step."""

    def on_round_start(self) -> None: ...

    def on_step(self, playing: np.ndarray, make_rows: Callable[[], Locals]) -> bool:
        """Returns False to stop training.

        :param make_rows: Gives a row for every slot, under the names that SB3's callbacks know
        """

    def on_episodes(self, episodes: list[Episode], last_infos: Iterable[Info] | None) -> None:
        """:param last_infos: None from batched simulators, whose episodes are too many to make infos for"""

    def on_round_end(self) -> None: ...


class Coach(Protocol):
    """Takes part in the steps and the updates of training, as a task's teacher does."""

    def before_step(self, playing: np.ndarray, actions: Actions) -> Actions: ...

    def after_step(self, experience: Experience) -> Experience: ...

    def after_update(self, updated: list[int]) -> None: ...

    def after_new_start(self, task: int) -> None: ...

    def taught_tasks(self) -> list[int]: ...


class _Parties(NamedTuple):
    """Who takes part in a step. That seldom changes, so the masks are kept from step to step.

    :param playing: By slot: whether it steps
    :param deciding: By slot: whether a policy chooses its action, as it does after the warm-up
    :param by_policy: The same by task
    """

    playing: np.ndarray
    deciding: np.ndarray
    by_policy: np.ndarray


class Rounds:
    """:param acting_for: From a task to the learner that has its policy, which may be a copy of a shared network"""

    coach: Coach | None = None

    def __init__(
        self,
        context: EngineContext,
        engines: Engines,
        slots: Slots,
        episodes: EpisodeLog,
        budget: Budget,
        acting_for: Callable[[int], Learner],
        terminal_on_life_loss: bool,
    ) -> None:
        self._learners = context.learners
        self._routing = context.routing
        self._guard = context.guard
        self._engines = engines
        self.slots = slots
        self._episodes = episodes
        self.budget = budget
        self._acting_for = acting_for
        self._terminal_on_life_loss = terminal_on_life_loss
        self._normalizer = context.learners[0].pooled
        self._on_policy = not context.learners[0].off_policy
        self._noise_lasts = any(each.settings.spec.options.noise_correlation for each in self._learners)
        self._dragged = np.zeros(len(self._routing.tasks), bool)
        self.line_up([], 0, 0)

    def line_up(self, awake: list[int], n_steps: int, n_able: int) -> None:
        """Set who plays the coming rounds.

        :param awake: The learners that are awake and have slots here
        :param n_steps: Of each slot in a round: the longest among the learners' own rounds
        :param n_able: The number of tasks that can learn, asleep or not
        """
        self.awake = awake
        self.n_steps = n_steps
        self._n_able = n_able
        self._n_learning = int(self._routing.awake.sum())
        self._n_changes = self._count_changes()
        self._parties: dict[tuple, _Parties] = {}

    # A round

    def play(self, observer: Observer) -> bool:
        """Play one round. Returns False if the observer stopped training."""
        learners = self._learners
        self.begin(observer)
        self.slots.send_odds()
        self._follow_edits(observer)
        lengths = {index: learners[index].round_steps for index in self.awake}
        allowed = {index: _allow(learners[index], self.n_steps) for index in self.awake}
        n_steps = max(self.n_steps, *allowed.values())
        overlaps = self.slots.step_meanwhile and not self._on_policy
        stepping = self.awake
        for step in range(n_steps):
            # One that has missed a step sits out the rest of the round, since its rollout has a gap.
            stepping = [index for index in stepping if step < allowed[index] and self._can_learn(index)]
            for index in stepping:
                if step % lengths[index] == 0:
                    learners[index].begin_round()
                learners[index].resample_noise(step % lengths[index])
            due = [index for index in stepping if (step + 1) % lengths[index] == 0]
            meanwhile = partial(self._update, due, observer) if overlaps else None
            if stepping and not self._step(stepping, observer, meanwhile):
                return False
            due = list(filter(self._can_learn, due))
            if due and self._on_policy:
                self._end_rollouts(due)
            if step == n_steps - 1:
                observer.on_round_end()
            if not overlaps:
                self._update(due, observer)
        return True

    def begin(self, observer: Observer) -> None:
        """Tell the observer of a new round. If it has evaluated on training's envs, start new episodes."""
        observer.on_round_start()
        if self.slots.interrupted:
            self.abandon_episodes(np.ones(len(self._routing.owners), bool))
            self.slots.restart()

    def abandon_episodes(self, slots: np.ndarray) -> None:
        """Tell the learners that the next step in these slots does not follow from the last one that they stored."""
        for index in self._routing.learners_of(self._routing.tasks[slots]):
            self._learners[index].abandon_episodes(slots[self._routing.rows_of[index]])

    def _step(self, stepping: list[int], observer: Observer, meanwhile: Callable[[], None] | None) -> bool:
        """Act, step the envs, and store what happened. Returns False if the observer stopped training."""
        slots = self.slots
        parties = self._parties_of(stepping)
        observations = slots.for_models(slots.observations)
        starts = slots.episode_starts
        lent = self._routing.lent

        extras = self._lasting_noise(stepping) if self._noise_lasts else self._masks_or_memory(parties.deciding)
        inputs, decision = self._decide(observations, parties.deciding, extras, on_trial=False)
        actions = self._choose(stepping, decision)
        slots.probes.count_step(slots.will_play(parties.playing) & lent, parties.by_policy)

        step, ends, keep_going = self._step_envs(parties.playing, decision, actions, observer, meanwhile)
        stepped = [index for index in stepping if self._has_sound_task(index)]
        self._update_statistics(step, stepped, keep_going)
        if self._on_policy and not keep_going:  # as in SB3, whose rollout is lost anyway
            return False

        results = slots.for_models(step.final_observations)
        experience = Experience(
            observations=observations,
            inputs=inputs,
            starts=starts,
            extras=extras,
            decision=decision,
            actions=actions.stored,
            step=step,
            ends=ends,
            results=results,
            cut_off_values=self._cut_off_values(step, results, decision),
            own=~lent if slots.filled is None else ~lent & step.playing,
            filled=slots.filled,
            steps_left=self.budget.left / self._n_able,
        )
        if self.coach:
            experience = self.coach.after_step(experience)
        for index in stepped:
            self._learners[index].store(experience, self._routing.rows_of[index])
            if self._learners[index].sampling.is_open:
                self._learners[index].add_to_sample(experience, self._routing.rows_of[index])
        return keep_going

    def step_on_trial(self, playing: np.ndarray, observer: Observer) -> bool:
        """Step these slots as ``evaluate`` would, and store nothing. Returns False if the observer stopped training."""
        slots = self.slots
        observations = slots.for_models(slots.observations)
        _, decision = self._decide(observations, playing, self._masks_or_memory(playing), on_trial=True)
        slots.probes.probe_steps += int(np.count_nonzero(slots.will_play(playing) & self._routing.lent))
        actions = self._learners[0].as_decided(cast(Decision, decision))
        _, _, keep_going = self._step_envs(playing, decision, actions, observer)
        return keep_going

    def _update(self, due: list[int], observer: Observer) -> None:
        ready = [index for index in due if self._learners[index].ready]
        if not ready:
            return
        self._follow_edits(observer)
        steps_left = self.budget.left
        for index in ready:
            self._learners[index].set_progress(steps_left, self._n_learning)
        self._engines.update(ready)
        if self.coach:
            self.coach.after_update(ready)

    # Who takes part

    def _follow_edits(self, observer: Observer) -> None:
        """A callback may have changed a model's settings, and with that the stack it fits in, or moved its weights."""
        for index in self.awake:
            self._learners[index].settings.take_edits()
        n_changes = self._count_changes()
        if n_changes != self._n_changes or (observer.is_users and self._engines.have_lost_weights()):
            self._n_changes = n_changes
            self._part_unlike_variants()
            self._engines.arrange(self.awake)

    def _part_unlike_variants(self) -> None:
        """A pool's update has one set of settings, so its members learn apart until the director is next asked."""
        for lead in list(self._routing.corrected):
            if not have_same_settings(self._learners[index] for index in self._routing.pools[lead]):
                self._routing.dissolve(lead)

    def _count_changes(self) -> int:
        return sum(self._learners[index].settings.n_changes for index in self.awake)

    def _can_learn(self, index: int) -> bool:
        return not self._learners[index].frozen and self._has_sound_task(index)

    def _has_sound_task(self, index: int) -> bool:
        """Whether any of the learner's tasks is awake, and has not been set aside."""
        return not self._guard.reasons or bool(self._sound_slots()[self._routing.rows_of[index]].any())

    def _sound_slots(self) -> np.ndarray:
        return (self._routing.awake & self._guard.active)[self._routing.tasks]

    def _parties_of(self, stepping: list[int]) -> _Parties:
        by_policy = [index for index in stepping if not self._learners[index].explores_at_random]
        key = tuple(stepping), tuple(by_policy), len(self._guard.reasons)
        if key not in self._parties:
            routing = self._routing
            playing = routing.slots_of(stepping) & self._sound_slots()
            deciding = routing.slots_of(by_policy) & playing
            self._parties[key] = _Parties(playing, deciding, np.isin(routing.learner_of, by_policy))
        return self._parties[key]

    # Acting

    def _masks_or_memory(self, rows: np.ndarray) -> np.ndarray | None:
        return self.slots.action_masks(rows) if self._learners[0].masked else self.slots.memory

    def _lasting_noise(self, stepping: list[int]) -> np.ndarray:
        draws = [cast(OffPolicyLearner, self._learners[index]).draw_noise() for index in stepping]
        noise = np.zeros((len(self._routing.tasks), draws[0].shape[1]), np.float32)
        for index, draw in zip(stepping, draws, strict=True):
            noise[self._routing.rows_of[index]] = draw
        return noise

    def _decide(
        self, observations: Observation, rows: np.ndarray, extras: np.ndarray | None, on_trial: bool
    ) -> tuple[Observation | None, Decision | None]:
        """The policies' inputs and their say on these rows, if there are any.

        Weights that broke since the last update, in a callback say, are put back before an action of theirs is played.
        """
        routing = self._routing
        players = routing.players if on_trial else routing.learner_of[routing.players]
        find = self._acting_for if on_trial else self._learners.__getitem__
        acting = {player: find(player) for player in np.bincount(players[rows]).nonzero()[0].tolist()}
        if not acting:
            return None, None
        inputs = self._inputs(observations, players, acting)
        act = partial(self._engines.act_on_trial, acting) if on_trial else self._engines.act
        try:
            decision = act(inputs, players, rows, extras)
        except (ValueError, RuntimeError):  # how torch's distributions answer to NaN weights
            if self._guard.check_weights(routing.learners_of(routing.players[rows])):
                raise
        else:
            if decision.is_finite() or self._guard.check_weights(routing.learners_of(routing.players[rows])):
                return inputs, decision
        return inputs, act(inputs, players, rows, extras)

    def _inputs(self, observations: Observation, readers: np.ndarray, learners: dict[int, Learner]) -> Observation:
        """The rows that these learners read, each standardised for its reader.

        :param readers: By slot, a key of ``learners``, or another number if the row is not wanted
        """
        inputs = self._normalizer.current(observations)
        if pinned := {reader: each.pinned for reader, each in learners.items() if each.pinned is not None}:
            inputs = map_arrays(np.copy, inputs)
        for reader, standardizer in pinned.items():
            rows = readers == reader
            assign(inputs, rows, standardizer(select(observations, rows)))
        return inputs

    def _choose(self, stepping: list[int], decision: Decision | None) -> Actions:
        actions = self._explore(stepping, cast(Decision, decision))  # None only if all explore at random, and ignore it
        return self.coach.before_step(self._parties_of(stepping).playing, actions) if self.coach else actions

    def _explore(self, stepping: list[int], decision: Decision) -> Actions:
        """All slots' actions, with the learners' own exploration."""
        learners = self._learners
        if not any(learners[index].chooses_alone for index in stepping):
            return learners[stepping[0]].choose(decision, slice(None))
        rows_of = self._routing.rows_of
        chosen = {index: learners[index].choose(decision, rows_of[index]) for index in stepping}
        n_slots = len(self._routing.tasks)
        actions = Actions(*(np.zeros((n_slots, *part.shape[1:]), part.dtype) for part in chosen[stepping[0]]))
        for index, own in chosen.items():
            actions.stored[rows_of[index]] = own.stored
            actions.played[rows_of[index]] = own.played
        return actions

    # Stepping

    def _step_envs(
        self,
        playing: np.ndarray,
        decision: Decision | None,
        actions: Actions,
        observer: Observer,
        meanwhile: Callable[[], None] | None = None,
    ) -> tuple[Step, np.ndarray, bool]:
        """Returns the step, where learners should see an end, and whether training goes on."""
        step = self.slots.step(actions.played, playing, meanwhile)
        self.budget.count(self._routing.tasks[step.moved])
        if self.slots.lockstep is not None:
            self._abandon_dragged(step)
        self.slots.screen(step)
        keep_going = observer.on_step(step.moved, partial(self._rows_for_callbacks, step, decision, actions))
        if self.slots.interrupted:
            self.abandon_episodes(~step.playing)
            self.slots.cut_off(step)
        ends = step.dones | step.lives_lost if self._terminal_on_life_loss else step.dones
        ended, episodes = self.slots.advance(step, ends, None if decision is None else decision.memory)
        if episodes:
            self._episodes.add(episodes)
            observer.on_episodes(episodes, map(step.info, ended.tolist()) if self.slots.filled is None else None)
        return step, ends, keep_going

    def _abandon_dragged(self, step: Step) -> None:
        """An env that has had to step without being played does not go on from where its learner left it."""
        dragged = step.moved & ~step.playing
        if (newly_dragged := dragged & ~self._dragged).any():
            self.abandon_episodes(newly_dragged)
        self._dragged = (self._dragged | dragged) & ~step.playing

    def _rows_for_callbacks(self, step: Step, decision: Decision | None, actions: Actions) -> Locals:
        rows = {
            "new_obs": step.observations,
            "rewards": step.rewards,
            "dones": step.dones,
            "infos": step.infos() if self.slots.filled is None else LazyInfos.of(step),
            "tasks": self._routing.tasks,
            "probing": self.slots.borrowed,
        }
        if decision is None or decision.values is None:
            return rows | {"actions": actions.played, "buffer_actions": actions.stored}
        return rows | {
            "actions": actions.stored,
            "clipped_actions": actions.played,
            "values": th.as_tensor(decision.values[:, None]),
            "log_probs": th.as_tensor(decision.log_probs),
        }

    # Storing

    def _update_statistics(self, step: Step, stepped: list[int], keep_going: bool) -> None:
        """Move on the pooled observation statistics, and the learners' clocks and reward statistics."""
        # A callback that stops training may have just scored the policies, which must then act as they did.
        if keep_going and self._normalizer.moments and np.count_nonzero(step.playing):
            self._normalizer.update(select(self.slots.for_models(step.observations), step.playing))
        scalers = []
        for index in stepped:
            learner = self._learners[index]
            rows = self._routing.rows_of[index]
            learner.count_step(step, rows, self.slots.filled is not None)
            if learner.reward_scaler.reward_scale == "auto":
                scalers.append(ScalerSlots(learner.reward_scaler, rows, learner.model.gamma))
        if scalers:
            update_scalers(scalers, len(self._routing.here), step.rewards, step.dones, step.playing)

    def _cut_off_values(self, step: Step, results: Observation, decision: Decision | None) -> np.ndarray | None:
        """On-policy, the value of where a time limit has cut an episode off, with the memory that it ended on."""
        if decision is None or not self._on_policy or not np.count_nonzero(cut_off := step.truncated & step.playing):
            return None
        return self._values(results, cut_off, decision.memory)

    def _end_rollouts(self, due: list[int]) -> None:
        slots = self.slots
        values = self._values(slots.for_models(slots.observations), self._routing.slots_of(due), slots.memory)
        for index in due:
            rows = self._routing.rows_of[index]
            cast(OnPolicyLearner, self._learners[index]).end_round(values[rows], slots.episode_starts[rows])

    def _values(self, observations: Observation, rows: np.ndarray, memory: np.ndarray | None) -> np.ndarray:
        owners = self._routing.owners
        inputs = self._inputs(observations, owners, {index: self._learners[index] for index in self.awake})
        return self._engines.values(inputs, owners, rows, memory)


def _allow(learner: Learner, steps: int) -> int:
    """The learner's steps in this round: whole rounds of its own, as near to ``steps`` as they come over time."""
    owed = learner.owed_steps + steps
    allowed = max(round(owed / learner.round_steps), 0) * learner.round_steps
    learner.owed_steps = owed - allowed
    return allowed
