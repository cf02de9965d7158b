"""Tasks that train together. ``run`` is one epoch, in the user's process and in a worker alike."""

import math
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import compress
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from sb3_camrl.curriculum.messages import CheckedDirective, Report
from sb3_camrl.curriculum.pulls import Pulls, make_pulls
from sb3_camrl.learners.hindsight import GoalRewards
from sb3_camrl.learners.learner import Learner
from sb3_camrl.learners.parameters import gram_matrix, last_actor_layer
from sb3_camrl.multitask.run_settings import RunSettings
from sb3_camrl.multitask.sampling import Samplers, state_values
from sb3_camrl.multitask.training_tasks import TrainingTasks
from sb3_camrl.multitask.vec_wrappers import judge_success_by
from sb3_camrl.training.advice import Advice
from sb3_camrl.training.anchors import Anchors, Transfer
from sb3_camrl.training.budget import Budget
from sb3_camrl.training.engine import EngineContext
from sb3_camrl.training.engines import Engines, Planner
from sb3_camrl.training.episodes import EpisodeLog
from sb3_camrl.training.faults import EPOCHS_PER_SNAPSHOT, FaultGuard
from sb3_camrl.training.kept_weights import KeptWeights
from sb3_camrl.training.pools import PoolWeights
from sb3_camrl.training.probes import Probes
from sb3_camrl.training.rounds import Coach, Observer, Rounds
from sb3_camrl.training.routing import Routing
from sb3_camrl.training.slots import Slots
from sb3_camrl.training.survey import Survey
from sb3_camrl.training.trials import play_trials
from sb3_camrl.type_aliases import Keywords, State

_POLICY_LOSSES = ("actor_loss", "policy_loss", "policy_gradient_loss", "loss")  # the last is a Q-network's
_EPOCHS_PER_SHARE = 2  # by which the rollouts of a pool's members grow


class Group:
    """
    :param learners: One for each task, or the one that all share
    :param here: The tasks that have slots in this process, by default all
    """

    _observer: Observer

    def __init__(
        self,
        tasks: TrainingTasks,
        learners: list[Learner],
        settings: RunSettings,
        transfer: Transfer,
        planner: Planner,
        seed: int | None,
        here: Sequence[int] | None = None,
    ) -> None:
        self.names = tasks.spaces.names
        self.learners = learners
        self.settings = settings
        self._spaces = tasks.spaces
        self.routing = routing = Routing(len(self.names), len(learners), settings.envs_per_task, here)
        self.normalizer = learners[0].pooled
        self.budget = Budget(len(self.names))
        self.episodes = EpisodeLog(self.names, settings.stats_window_size)
        self.kept = KeptWeights(self.names, learners)
        self.guard = FaultGuard(self.names, learners, self.kept.sound, settings.on_fault, self.steps_taken)
        self.anchors = Anchors(learners, transfer)
        self._survey = Survey(learners)
        self.pools = PoolWeights(learners, routing)
        self.context = EngineContext(learners, self.guard, self.anchors, routing)
        self.engines = Engines(self.context, planner, self.pools)
        self.probes = Probes(routing, transfer.probe_share, seed)
        vetted = () if tasks.known_tasks is None else tasks.known_tasks.suite_tasks
        scales = [learners[index].reward_scaler.reward_scale for index in routing.learner_of]
        self.slots = Slots(
            routing,
            self.probes,
            self.guard,
            Advice(self.names, vetted, settings.max_episode_steps, scales),
            Samplers(),
            dict if learners[0].shared else tasks.spaces.without_task,
            self._state_values,
            tasks.spaces,
            max(each.memory_size for each in learners),
        )
        self.guard.suspect = self.slots.wildest_task
        self.guard.mates = routing.mates
        self._rounds = Rounds(
            self.context,
            self.engines,
            self.slots,
            self.episodes,
            self.budget,
            self.kept.acting_for,
            settings.terminal_on_life_loss,
        )
        self.epochs = self.rounds_into_epoch = 0
        self.stopped = False
        """The observer has asked for training to stop."""

    @property
    def own_learners(self) -> list[int]:
        return self.routing.learners_of(self.routing.here)

    def steps_taken(self) -> int:
        return self.budget.spent

    def _state_values(self, observations: dict[str, np.ndarray]) -> np.ndarray:
        return state_values(self.learners[0].model.policy, self.learners[0].standardizer(observations))

    def available(self) -> np.ndarray:
        """By task: whether it can learn."""
        return np.array([self._can_learn(task) for task in range(len(self.names))])

    def _can_learn(self, task: int) -> bool:
        return self.guard.active[task] and not self.learners[self.routing.learner_of[task]].frozen

    def available_names(self) -> list[str]:
        return [name for name, can in zip(self.names, self.available(), strict=True) if can]

    def set_steps(self, steps: int) -> None:
        """Set the count of steps, as if the tasks had taken equal shares."""
        if steps and steps == self.budget.spent:
            return
        share, rest = divmod(steps, len(self.names))
        self.budget.task_steps[:] = share
        self.budget.task_steps[-1] += rest
        for learner in self.learners:
            learner.clock = share
            learner.owed_steps = 0

    def forget(self, task: int) -> None:
        """The task has another policy now, which its episodes so far say nothing about."""
        self.episodes.recent[task].clear()
        self.episodes.unreported = [each for each in self.episodes.unreported if task not in (each.task, each.player)]
        self.anchors.held = {}
        self.slots.observations = None

    def move(self, directive: CheckedDirective) -> list[int]:
        """Do what happens at once. Returns the tasks whose weights it has changed."""
        self.pools.given = set()
        if directive.pools:
            self._survey.renew()
        for pool in (each for each in directive.pools if len(each) > 1):
            if set(self._pooling_classes(list(map(self.names.index, pool)))) != {0}:
                raise ValueError(
                    f"The tasks {pool} cannot learn as one. They need the same settings, layers and worker, and "
                    "no hook, prioritised replay or recurrent policy."
                )
            if set(pool) & set(directive.variants) and set(pool) & set(self._on_stock_engine()):
                raise ValueError(f"The tasks {pool} are not all on the stacked engine, which a pool of variants needs.")
        changed = [self.names.index(name) for name in (*directive.revert, *directive.starts)]
        if frozen := [self.names[task] for task in changed if self.learners[self.routing.learner_of[task]].frozen]:
            raise ValueError(f"A directive would change the policy of task {frozen[0]!r}, which is frozen.")
        if changed:
            self.engines.close()
        for name in directive.revert:
            self.kept.revert(self.names.index(name))
        for name in directive.keep:
            self.kept.chosen.keep(self.names.index(name))
        for name, source in directive.starts.items():
            learner = self.learners[self.names.index(name)]
            teacher = None if source is None else self.learners[self.names.index(source)]
            if teacher is not None and teacher.layout != learner.layout:
                raise ValueError(f"Task {name!r} cannot start from {source!r}, whose network has other shapes.")
            learner.start_again(teacher)
            self.episodes.recent[self.names.index(name)].clear()
            if self._rounds.coach:
                self._rounds.coach.after_new_start(self.names.index(name))
        self.note_new_policies(changed)
        return changed

    def _on_stock_engine(self) -> list[str]:
        return [self.learners[index].name for index in sorted(self.engines.on_stock)]

    def note_new_policies(self, tasks: list[int]) -> None:
        if tasks:
            self.slots.disown(np.flatnonzero(np.isin(self.slots.tasks, tasks)))
            self.guard.take_snapshots(self.routing.learners_of(tasks))

    def seed(self, seed: int) -> None:
        self.probes.seed(seed)
        for index, learner in enumerate(self.learners):
            learner.model.action_space.seed(seed + index)

    @contextmanager
    def training(self, env: VecEnv) -> Iterator[None]:
        """Spans a call of ``learn``. Within it: new or restored episodes, ``begin``, and ``run`` for each epoch."""
        self.stopped = False
        judge_success_by(env, self.settings.success)
        try:
            with self.slots.using(env), closing(self.engines):
                yield
        finally:
            self.pools.end_watch()
            self.guard.drop_snapshots()
            self.routing.direct(range(len(self.names)))
            self._survey.release()
            vars(self).pop("_observer", None)  # or the model would keep the callbacks

    def __getstate__(self) -> State:
        """A copy leaves out the callbacks, one of which may be making it."""
        return {name: value for name, value in vars(self).items() if name != "_observer"}

    def set_coach(self, coach: Coach | None) -> None:
        self._rounds.coach = coach

    def start_episodes(self) -> None:
        for index in self.own_learners:
            self.learners[index].start_episodes()
        self.slots.reset()

    def begin(self, observer: Observer) -> None:
        self._observer = observer
        self.context.may_be_edited = observer.is_users
        self.pools.end_watch()
        for index in self.own_learners:
            self.learners[index].take_edits()
            self.learners[index].prepare()
            slot = int(np.argmax(self.slots.tasks == index))
            self.learners[index].use_rewards(GoalRewards(self.slots.env, slot, self._spaces, self.names[index]))
        self._survey.hold(may_be_edited=observer.is_users)
        self.guard.check_weights(self.own_learners)
        self.guard.take_snapshots(self.own_learners)
        self.slots.begin()

    def run(self, directive: CheckedDirective) -> Report:
        """Play the rest of the epoch, or until the budget is spent or the observer stops training."""
        try:
            return self._run_trials(directive) if directive.trials else self._learn(directive)
        finally:
            self.pools.end_watch()
            if not directive.trials:
                self.pools.share_all()

    def _run_trials(self, directive: CheckedDirective) -> Report:
        if trials := [each for each in directive.trials if self.names.index(each.task) in self.routing.here]:
            players = [self.names.index(each.player) for each in trials]
            learners = {task: self.kept.acting_for(task) for task in players}
            self.engines.begin_trials(learners, only_actions=not self._observer.is_users)
            self.stopped = not play_trials(trials, self.names, self._rounds, self._can_learn, self._observer)
            self._rounds.abandon_episodes(np.isin(self.routing.tasks, [self.names.index(each.task) for each in trials]))
        return self.end_trials()

    def end_trials(self) -> Report:
        cut_short = self.stopped or self.budget.left <= 0
        return self.report(epoch_ended=True, cut_short=cut_short, episodes=self.episodes.take_unreported())

    def _learn(self, directive: CheckedDirective) -> Report:
        routing = self.routing
        rounds = self._rounds
        named = [self.learners[index] for index in routing.learners_of(self._named(directive))]
        obstacles = None
        while self.budget.left > 0:
            # If a task was frozen or unfrozen, or was set aside and must stop teaching, the others line up anew.
            if (now := ([learner.frozen for learner in named], len(self.guard.reasons))) != obstacles:
                if obstacles is not None and set(self.learning(directive)).isdisjoint(routing.here):
                    return self.end_epoch([])
                obstacles = now
                self._line_up(directive)
            if routing.awake_elsewhere:  # other processes are taken to keep pace
                self.budget.task_steps[routing.awake_elsewhere] += rounds.n_steps * routing.envs_per_task
            if not rounds.play(self._observer):
                self.stopped = True
                break
            self.rounds_into_epoch += 1
            if self.rounds_into_epoch >= self.rounds_per_epoch(rounds.n_steps):
                return self.end_epoch(rounds.awake)
        return self.report()

    def rounds_per_epoch(self, round_steps: int) -> int:
        return math.ceil(self.settings.epoch_steps / (round_steps * self.settings.envs_per_task))

    def learning(self, directive: CheckedDirective) -> list[int]:
        """The tasks that learn under this directive, in its order."""
        available = self.available()
        return [task for task in self._named(directive) if available[task]]

    def _named(self, directive: CheckedDirective) -> list[int]:
        places = {name: task for task, name in enumerate(self.names)}
        return [places[name] for name in directive.learning]

    def follow(self, directive: CheckedDirective) -> tuple[list[int], Pulls | None]:
        """Put to sleep those who do not learn, and set the probes. Returns the tasks that do learn, and their pulls."""
        pools = [list(map(self.names.index, pool)) for pool in directive.pools]
        asked = set(self.routing.learners_of(self._named(directive)))
        self._survey.renew(asked, pooled={task for pool in pools for task in pool})
        learning = self.learning(directive)
        if not learning:
            frozen = [learner.name for learner in self.learners if learner.frozen]
            raise ValueError(
                f"The directive leaves nobody learning: it names {directive.learning}, the frozen tasks are {frozen}, "
                f"and those set aside are {list(self.guard.reasons)}."
            )
        for index in set(range(len(self.learners))) - set(self.routing.learners_of(learning)):
            self.learners[index].sleep()
        if self.kept.task_copies:
            self.kept.task_copies.follow(directive.learning)
        variants = set(map(self.names.index, directive.variants))
        self.routing.direct(learning, self._sound_pools(pools, learning), variants)
        of_variants = [pool for pool in pools if variants.intersection(pool)]
        sizes = {task: len(pool) for pool in of_variants for task in pool}
        # Short rollouts speed up what the variants have in common. What sets each apart needs whole ones.
        for index, learner in enumerate(self.learners):
            learner.rollout_share = min((1 + self.epochs // _EPOCHS_PER_SHARE) / sizes.get(index, 1), 1)
        if not self.rounds_into_epoch:
            self._renew_samples(of_variants)
        allowed = np.outer(self.guard.active, self.routing.awake)
        self.probes.set_odds(None if directive.probes is None else directive.probes * allowed)
        if directive.transfer is None:
            return learning, None
        transfer = directive.transfer * allowed
        strength = directive.pull_strength
        if (unlike := (transfer > 0) & ~self._alike()).any():
            source, target = np.argwhere(unlike)[0]
            raise ValueError(
                f"Task {self.names[target]!r} cannot be pulled toward {self.names[source]!r}, whose network has other "
                "shapes. A directive must leave that pair out."
            )
        strength = np.where(allowed.any(axis=0), self.anchors.transfer.strength if strength is None else strength, 0)
        return learning, make_pulls(transfer, strength, self.anchors.transfer.anchor)

    def _renew_samples(self, pools: list[list[int]]) -> None:
        """The director has seen those that are finished. A pool's members take theirs together, to be compared."""
        for learner in self.learners:
            learner.sampling.drop_finished(learner.clock)
        for members in ([self.learners[task] for task in pool] for pool in pools):
            if any(each.sampling.is_due(each.clock) for each in members):
                for learner in members:
                    learner.sampling.open()

    def _sound_pools(self, asked: list[list[int]], learning: list[int]) -> Iterator[list[int]]:
        """The pools that learn here, without the members that a callback has changed since the directive was given."""
        learning_here = set(learning).intersection(self.routing.here)
        for pool in asked:
            members = [task for task in pool if task in learning_here]
            classes = self._pooling_classes(members)
            yield [task for task, own in zip(members, classes, strict=True) if own == classes[0] >= 0]

    def _pooling_classes(self, tasks: Sequence[int]) -> list[int]:
        routing = self.routing
        return self._survey.pooling_classes(routing.learner_of[tasks].tolist(), routing.worker_of[tasks].tolist())

    def _line_up(self, directive: CheckedDirective) -> None:
        self.pools.end_watch()
        earlier_pools = self.routing.pools
        learning, pulls = self.follow(directive)
        self.routing.leave_pools(self.pools.given)
        here = set(self.routing.here)
        elsewhere = sorted(set(range(len(self.names))) - here)
        awake = self.routing.learners_of([task for task in learning if task in here])
        for index in awake:
            self.learners[index].wake()
        for lead in list(self.routing.corrected):
            if self.engines.plan_for_pool(self.routing.pools[lead]) is None:  # a callback has changed its models
                self.routing.dissolve(lead)
        if self.routing.pools != earlier_pools:
            self.pools.share_all()
        if pulls is not None:  # their share comes ready mixed
            pulls.mixing[elsewhere] = 0
        self.anchors.set_pulls(pulls, awake)
        self.engines.arrange(sorted(awake))
        steps = max(self.learners[index].round_steps for index in self.routing.learner_of[learning])
        self._rounds.line_up(sorted(awake), steps, int(self.available().sum()))

    def _alike(self) -> np.ndarray:
        kind = self._survey.layouts()[self.routing.learner_of]
        return kind[:, None] == kind

    def end_epoch(self, awake: list[int]) -> Report:
        self.epochs += 1
        self.rounds_into_epoch = 0
        self.anchors.held = {}
        if self.epochs % EPOCHS_PER_SNAPSHOT == 0:
            self.guard.check_weights(awake, with_optimizers=True)
            self.guard.take_snapshots(awake)
        episodes = self.episodes.take_unreported()
        metrics = self.context.metrics
        unknown = np.full(len(self.names), np.nan)
        losses = next((metrics[name] for name in _POLICY_LOSSES if name in metrics), unknown).copy()
        findings: Keywords = {"epoch_ended": True, "episodes": episodes, "policy_losses": losses}
        samples = enumerate(each.sampling.finished for each in self.learners)
        findings["samples"] = {task: sample for task, sample in samples if sample}
        if self.anchors.transfer.measures_weights and not np.isnan(losses).all():
            findings |= {"actor_gram": self._actor_gram, "last_layer_gram": self._last_layer_gram}
        return self.report(**findings)

    def _actor_gram(self) -> np.ndarray:
        return gram_matrix([each.pooled_weights("actor") for each in self.learners])

    def _last_layer_gram(self) -> np.ndarray:
        return gram_matrix([last_actor_layer(each.model).weight.detach().flatten() for each in self.learners])

    def report(self, **findings: Any) -> Report:
        """:param findings: Those of an epoch that has ended"""
        self._survey.renew()
        names = self.names
        lockstep = self.slots.lockstep
        coach = self._rounds.coach
        return Report(
            task_steps=dict(zip(names, self.budget.task_steps.tolist(), strict=True)),
            mean_return=dict(zip(names, self.episodes.mean_returns(), strict=True)),
            success=dict(zip(names, self.episodes.success_rates(), strict=True)),
            available=self.available_names(),
            set_aside=list(self.guard.reasons),
            pretrained=[learner.name for learner in self.learners if learner.frozen or learner.imported],
            alike=self._alike(),
            kin=self._pooling_classes(range(len(names))),
            homes=self.routing.worker_of.tolist(),
            families=[names[task] for task in self.slots.samplers.by_family if task is not None],
            sparse=[learner.name for learner in self.learners if learner.sparseness.sparse and not learner.shared],
            scale_themselves=[learner.name for learner in self.learners if learner.settings.spec.takes_any_scale],
            on_stock_engine=self._on_stock_engine(),
            in_lockstep=[] if lockstep is None else list(compress(names, lockstep)),
            taught=[names[task] for task in coach.taught_tasks()] if coach else [],
            **findings,
        )

    def state(self) -> State:
        """What training has changed, besides the parameters, as JSON values and arrays."""
        return {
            "task_steps": self.budget.task_steps.tolist(),
            "epochs": self.epochs,
            "rounds_into_epoch": self.rounds_into_epoch,
            "probe_steps": self.probes.probe_steps,
            "episodes": self.episodes.state(),
            "normalizer": self.normalizer.state(),
            "samplers": self.slots.samplers.state(),
            "learners": [learner.state() for learner in self.learners],
            "has_learned": self.kept.task_copies and self.kept.task_copies.state(),
        }

    def restore(self, state: State) -> None:
        """Take what ``state`` gave. This comes before the parameters, which a frozen learner ties to the statistics."""
        self.budget.task_steps[:] = state["task_steps"]
        self.epochs = state["epochs"]
        self.rounds_into_epoch = state["rounds_into_epoch"]
        self.probes.probe_steps = state["probe_steps"]
        self.episodes.restore(state["episodes"])
        self.normalizer.restore(state["normalizer"])
        self.slots.samplers.restore(state["samplers"])
        for learner, own in zip(self.learners, state["learners"], strict=True):
            learner.restore(own)
        if self.kept.task_copies:
            self.kept.task_copies.restore(state["has_learned"])

    def epoch_state(self) -> State:
        """What a checkpoint adds, so that the epoch and the episodes go on as if they had never stopped."""
        return {
            "slots": self.slots.state(),
            "learners": [learner.episode_state() for learner in self.learners],
            "anchors": self.anchors.state(),
            "metrics": self.context.metrics,
            "set_aside": list(self.guard.reasons.items()),
            "given": sorted(self.pools.given),
        }

    def restore_epoch(self, state: State) -> bool:
        """Whether the episodes could be restored too. If not, new ones have to be started."""
        for learner, own in zip(self.learners, state["learners"], strict=True):
            learner.restore_episodes(own)
        self.anchors.restore(state["anchors"])
        self.context.metrics = state["metrics"]
        self.pools.given = set(state["given"])
        self.guard.set_reasons(dict(state["set_aside"]))
        return self.slots.restore(state["slots"])
