"""A plain group, of which some tasks have slots, trained an epoch at a time on the driver's orders."""

import warnings
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.utils import get_device

from sb3_camrl.curriculum.messages import Episode
from sb3_camrl.learners.building import task_learner
from sb3_camrl.learners.off_policy import OffPolicyLearner
from sb3_camrl.learners.replay_state import replay_state, restore_replay
from sb3_camrl.multitask.env_batch import TRUNCATED_KEY
from sb3_camrl.multitask.normalization import ObservationNormalizer
from sb3_camrl.multitask.training_tasks import TrainingTasks
from sb3_camrl.training.group import Group
from sb3_camrl.training.ray.messages import Assignment, Order, Outcome, PlayedStep, Weights, WorkerState
from sb3_camrl.training.selection import plan_engines
from sb3_camrl.type_aliases import Info, Locals, Parameters

_REPORTED_INFO = ("episode", "is_success", TRUNCATED_KEY)


class _Recorder:
    """The worker's observer."""

    is_users = False

    def __init__(self) -> None:
        self.steps: list[PlayedStep] = []

    def on_round_start(self) -> None: ...

    def on_round_end(self) -> None: ...

    def on_step(self, playing: np.ndarray, make_rows: Callable[[], Locals]) -> bool:
        rows = make_rows()
        last_infos = {slot: _reported(rows["infos"][slot]) for slot in rows["dones"].nonzero()[0].tolist()}
        self.steps.append(PlayedStep(rows["rewards"].copy(), playing, last_infos, []))
        return True

    def on_episodes(self, episodes: list[Episode], last_infos: Iterable[Info] | None) -> None:
        self.steps[-1].episodes.extend(zip(episodes, map(_reported, last_infos or ()), strict=True))


def _reported(info: Info) -> Info:
    return {key: info[key] for key in _REPORTED_INFO if key in info}


class Worker:
    """A worker has a model for every task. Those of other workers' tasks get no buffers, and only play probes."""

    def __init__(self, assignment: Assignment) -> None:
        tasks = TrainingTasks.from_arguments(assignment.tasks)
        run = assignment.settings
        seed = assignment.seed
        pooled = ObservationNormalizer(tasks.network_space, run.normalize_obs)
        device = get_device(assignment.device)
        learners = [
            task_learner(tasks, task, spec, pooled, run.envs_per_task, seed, device)
            for task, spec in enumerate(assignment.specs)
        ]
        transfer = replace(assignment.transfer, measures_weights=False)
        planner = partial(plan_engines, assignment.engine, False)
        self.group = group = Group(tasks, learners, run, transfer, planner, seed, assignment.here)
        group.slots.advice.compares_scales = False  # the driver sees all tasks' episodes
        group.slots.samplers.restore(assignment.samplers)
        group.slots.samplers.find_families(tasks.task_set)
        self.set_parameters(assignment.worker_state.parameters)
        restore_replay("The checkpoint", assignment.worker_state.replay, self._own_models())
        for learner in learners:
            # A replacement may start with empty buffers, and would overfit its trained models to the first few rows.
            if isinstance(learner, OffPolicyLearner):
                learner.least_rows = learner.model.learning_starts
        self._recorder = _Recorder()
        self._begun = False
        self._until_closed = ExitStack()
        env = self._until_closed.enter_context(closing(tasks.training_env(run, seed, assignment.here)))
        self._until_closed.enter_context(group.training(env))
        group.start_episodes()

    def _own_models(self) -> dict[str, BaseAlgorithm]:
        return {self.group.names[task]: self.group.learners[task].model for task in self.group.routing.here}

    def play(self, order: Order) -> Outcome:
        group = self.group
        group.restore(order.state)
        group.guard.set_reasons(order.set_aside)
        for task, edits in order.edits.items():
            group.learners[task].settings.change(edits)
        for task, weights in order.weights.items():
            weights.write(group.learners[task])
        group.budget.total = order.budget
        group.anchors.from_elsewhere = order.anchors
        self._recorder.steps = []
        trained = set() if order.directive.trials else set(group.learning(order.directive)) & set(group.routing.here)
        with warnings.catch_warnings(record=True) as caught:
            if not self._begun:
                self._begun = True
                group.begin(self._recorder)
            has_work = order.directive.trials or set(group.learning(order.directive)) & trained
            epoch_ended = not has_work or group.run(order.directive).epoch_ended
        return Outcome(
            epoch_ended,
            group.state() | {"episodes": None},
            {task: Weights.read(group.learners[task], "all") for task in trained},
            group.context.metrics,
            self._recorder.steps,
            group.guard.reasons,
            [str(each.message) for each in caught],
        )

    def set_parameters(self, parameters: dict[int, Parameters]) -> None:
        for task, own in parameters.items():
            self.group.learners[task].set_parameters(own)
        self.group.anchors.held = {}

    def take_moves(self, moves: tuple[dict[int, Parameters], list[int]]) -> None:
        """:param moves: The parameters of its tasks that have new ones, and which of those tasks start again"""
        parameters, started = moves
        self.set_parameters(parameters)
        for task in started:
            self.group.learners[task].drop_experience()
        self.group.note_new_policies(list(parameters))

    def worker_state(self, with_replay: bool) -> WorkerState:
        parameters = {task: self.group.learners[task].get_parameters() for task in self.group.routing.here}
        return WorkerState(parameters, replay_state(self._own_models()) if with_replay else [])

    def close(self) -> None:
        self._until_closed.close()
