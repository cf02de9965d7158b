"""A group whose epochs are played by workers. The group in this process mirrors theirs."""

import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import zip_longest
from typing import cast

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_camrl.curriculum.messages import CheckedDirective, Episode, Report
from sb3_camrl.learners.hook import has_hook
from sb3_camrl.learners.replay_state import replay_state, restore_replay
from sb3_camrl.multitask.task_set import TaskSet
from sb3_camrl.training.faults import TaskFault
from sb3_camrl.training.group import Group
from sb3_camrl.training.ray.crew import Crew
from sb3_camrl.training.ray.messages import Assignment, Order, Outcome, Weights, WorkerState
from sb3_camrl.training.ray.remote_slots import RemoteSlots
from sb3_camrl.training.rounds import Observer
from sb3_camrl.type_aliases import Info, Parameters

_NO_EPISODES = {"recent": [], "unreported": [], "count": 0}


class Driver:
    """The mirror gets its weights every epoch, and its optimizer states and buffers from ``fetch``."""

    def __init__(
        self, group: Group, tasks: TaskSet, observer: Observer, n_workers: int, engine: str, seed: int | None
    ) -> None:
        self._group = group
        self._tasks = tasks
        self._observer = observer
        self._engine = engine
        self._seed = seed
        # Dealt in turn: an epoch waits for its slowest worker, and neighbouring tasks tend to cost alike.
        self._shares = [list(range(worker, len(group.names), n_workers)) for worker in range(n_workers)]
        group.routing.worker_of = np.arange(len(group.names)) % n_workers
        self._names = [[group.names[task] for task in share] for share in self._shares]
        self._device = group.learners[0].model.device.type
        self._crew = Crew(self._names, self._device == "cuda", self._assignment)
        self._changes_sent = [[learner.settings.n_changes for learner in group.learners] for _ in self._shares]
        self.epoch_bytes = 0

    @contextmanager
    def working(self) -> Iterator["Driver"]:
        """The workers live for one call of ``learn``. Between calls everything is in this process."""
        if hooked := [learner.name for learner in self._group.learners if has_hook(learner.model)]:
            raise ValueError(f"With n_workers, the loss_hook on the tasks {hooked} would not reach their updates.")
        with closing(self._crew):
            self._crew.start()
            try:
                yield self
            except TaskFault:
                self._group.guard.undo_blow_up()
                raise
            finally:
                self._bring_home()

    def _models_of(self, worker: int) -> dict[str, BaseAlgorithm]:
        return {self._group.names[task]: self._group.learners[task].model for task in self._shares[worker]}

    def _parameters_of(self, worker: int) -> dict[int, Parameters]:
        return {task: self._group.learners[task].get_parameters() for task in self._shares[worker]}

    def _assignment(self, worker: int) -> Assignment:
        group = self._group
        moment = group.epochs, group.rounds_into_epoch, group.budget.spent  # no two starts share it
        seeds = np.random.default_rng(None if self._seed is None else [self._seed, worker, *moment])
        return Assignment(
            tasks=self._tasks.part(group.names),
            here=self._shares[worker],
            specs=[learner.settings.spec for learner in group.learners],
            settings=group.settings,
            transfer=group.anchors.transfer,
            engine=self._engine,
            seed=int(seeds.integers(2**30)),
            device=self._device,
            samplers=group.slots.samplers.state(),
            worker_state=WorkerState(self._parameters_of(worker), replay_state(self._models_of(worker))),
        )

    def run(self, directive: CheckedDirective) -> Report:
        """As ``Group.run``. The epoch is played first, and then told to the observer."""
        group = self._group
        crew = self._crew
        self._observer.on_round_start()
        if not (directive.trials or group.learning(directive)):  # a callback has just frozen them
            return group.report()
        directive = replace(directive, pools=group.pools.without_given(directive.pools))
        ordered = replace(directive, probes=None)
        if directive.trials:
            playing = [group.names.index(each.task) for each in directive.trials]
            group.anchors.pulls = None
        else:
            playing, group.anchors.pulls = group.follow(directive)
            group.engines.plan(sorted(playing))
            ordered = replace(directive, probes=group.probes.draw_probers())
        busy = [worker for worker, share in enumerate(self._shares) if set(share) & set(playing)]
        bytes_before = crew.bytes_sent + crew.bytes_received
        outcomes: dict[int, Outcome] = crew.ask("play", {worker: self._order(worker, ordered) for worker in busy})
        self.epoch_bytes = crew.bytes_sent + crew.bytes_received - bytes_before
        if all(each.set_aside.keys() <= group.guard.reasons.keys() for each in outcomes.values()):
            group.normalizer.merge([each.state["normalizer"] for each in outcomes.values()])
        else:  # a task's last observations may have been wild
            group.guard.undo_blow_up()
        for worker, outcome in outcomes.items():
            self._take(self._shares[worker], outcome)
        if group.guard.reasons and not group.available().any():
            raise TaskFault("\n".join(["No task is left.", *group.guard.reasons.values()]))
        group.stopped = not self._play_back(outcomes)
        group.rounds_into_epoch = max(each.state["rounds_into_epoch"] for each in outcomes.values())
        self._observer.on_round_end()
        if directive.trials:
            return group.end_trials()
        return group.end_epoch([]) if any(each.epoch_ended for each in outcomes.values()) else group.report()

    def move(self, directive: CheckedDirective) -> None:
        """As ``Group.move``. The mirror has all that this needs, and its outcome goes to the workers."""
        group = self._group
        if changed := group.move(directive):
            started = [group.names.index(name) for name in directive.starts]
            moves = {
                worker: ({task: group.learners[task].get_parameters() for task in own}, [*own.intersection(started)])
                for worker, share in enumerate(self._shares)
                if (own := set(share).intersection(changed))
            }
            self._crew.ask("take_moves", moves)

    def _order(self, worker: int, directive: CheckedDirective) -> Order:
        group = self._group
        anchors = self._group.anchors
        share = self._shares[worker]
        from_elsewhere = {
            (target, part): anchors.mix([target], part, sources)[0].cpu().numpy()
            for target in filter(anchors.strength, share)
            if (sources := anchors.sources([target], without=share))
            for part in anchors.transfer.parts
        }
        probers = [] if directive.probes is None else np.flatnonzero(directive.probes[:, share].any(axis=1)).tolist()
        probers += [
            group.names.index(each.player) for each in directive.trials if group.names.index(each.task) in share
        ]
        weights = {
            task: Weights.read(group.learners[task], "none" if task in share else "acting") for task in probers + share
        }
        changes = [learner.settings.n_changes for learner in group.learners]
        sent = self._changes_sent[worker]
        edits = {task: each.settings.edits for task, each in enumerate(group.learners) if changes[task] != sent[task]}
        self._changes_sent[worker] = changes
        state = group.state() | {"episodes": _NO_EPISODES, "samplers": [], "probe_steps": 0}
        return Order(directive, group.budget.total, state, group.guard.reasons, edits, weights, from_elsewhere)

    def _take(self, share: list[int], outcome: Outcome) -> None:
        group = self._group
        state = outcome.state
        for task, weights in outcome.weights.items():
            weights.write(group.learners[task])
            group.learners[task].restore(state["learners"][task])
        for name, per_task in outcome.metrics.items():
            group.context.record(name, list(outcome.weights), per_task[list(outcome.weights)])
        group.slots.samplers.restore(
            [(task, own | {"returns": None}) for task, own in state["samplers"] if task in share]
        )
        group.probes.probe_steps += state["probe_steps"]
        group.guard.set_reasons(group.guard.reasons | outcome.set_aside)
        for message in outcome.warnings:
            warnings.warn(message, stacklevel=2)

    def _play_back(self, outcomes: dict[int, Outcome]) -> bool:
        """Count the epoch's steps, and tell the observer of each until it says stop. False if it did."""
        group = self._group
        tasks = self._group.slots.tasks
        keep_going = True
        env = cast(RemoteSlots, group.slots.env)
        slots_of = [np.flatnonzero(np.isin(tasks, self._shares[worker])) for worker in outcomes]
        for parts in zip_longest(*(outcome.steps for outcome in outcomes.values())):
            rewards, playing, dones = (np.zeros(len(tasks), kind) for kind in (np.float32, bool, bool))
            infos = [Info() for _ in tasks]
            episodes = list[tuple[Episode, Info]]()
            for slots, part in zip(slots_of, parts, strict=True):
                if part is not None:
                    rewards[slots] = part.rewards
                    playing[slots] = part.playing
                    episodes += part.episodes
                    for slot, info in part.last_infos.items():
                        dones[slots[slot]] = True
                        infos[slots[slot]] = info
            group.budget.task_steps += np.bincount(tasks[playing], minlength=len(group.names))
            rows = {"rewards": rewards, "dones": dones, "infos": infos, "tasks": tasks}
            keep_going = keep_going and self._observer.on_step(playing, rows.copy)
            for episode, info in episodes:
                group.episodes.add([episode])
                group.slots.advice.on_episodes(np.array([episode.task]), np.array([episode.total_reward]))
                env.log_episode(info["episode"])
                self._observer.on_episodes([episode], [info])
        return keep_going

    def fetch(self, with_replay: bool) -> None:
        """Bring home what stays in the workers, which is also what a replacement will start from."""
        for worker, worker_state in self._crew.ask(
            "worker_state", dict.fromkeys(range(len(self._shares)), with_replay)
        ).items():
            self._keep(worker, worker_state)

    def _keep(self, worker: int, worker_state: WorkerState) -> None:
        for task, parameters in worker_state.parameters.items():
            learner = self._group.learners[task]
            pinned = learner.pinned  # the worker hears of a task's sleep only with its next order
            learner.set_parameters(parameters)
            learner.pinned = learner.pinned if "pinned" in parameters else pinned
        restore_replay("A worker", worker_state.replay, self._models_of(worker))

    def push_parameters(self) -> None:
        self._crew.ask("set_parameters", {worker: self._parameters_of(worker) for worker in range(len(self._shares))})

    def _bring_home(self) -> None:
        for worker, names in enumerate(self._names):
            if (worker_state := self._crew.ask_unless_dead(worker, "worker_state", True)) is None:
                warnings.warn(f"The worker of the tasks {names} died, and with it their latest buffers.", stacklevel=2)
            else:
                self._keep(worker, worker_state)
                self._crew.ask_unless_dead(worker, "close")
