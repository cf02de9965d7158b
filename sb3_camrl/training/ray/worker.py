"""One group of tasks, with its envs, buffers and updates, trained an epoch at a time."""

import warnings
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger

from sb3_camrl.learners.parameters import parameters_of
from sb3_camrl.learners.per_task import PerTaskAlgorithm
from sb3_camrl.learners.replay_file import replay_state, restore_replay
from sb3_camrl.multitask.training_tasks import TrainingTasks
from sb3_camrl.training.episodes import Episode
from sb3_camrl.training.faults import TaskFault
from sb3_camrl.training.ray.hosting import HostingEngine
from sb3_camrl.training.ray.messages import Assignment, Checkpoint, Ending, Order, Report, read_weights

_REPORTED_INFO = ("episode", "is_success", "TimeLimit.truncated")


class _Recorder(BaseCallback):
    """Keeps what the driver's callbacks get to see of each step."""

    def __init__(self) -> None:
        super().__init__()
        self.rewards: list[np.ndarray] = []
        self.endings: list[Ending] = []

    def _on_step(self) -> bool:
        infos, probing = self.locals["infos"], self.locals["probing"]
        for slot in np.flatnonzero(self.locals["dones"] & self.locals["in_play"]).tolist():
            info = {key: infos[slot][key] for key in _REPORTED_INFO if key in infos[slot]}
            self.endings.append(Ending(len(self.rewards), slot, bool(probing[slot]), info))
        self.rewards.append(self.locals["rewards"].copy())
        return True


class Worker(PerTaskAlgorithm):
    """Counts only its own steps, against its share of the budget, so that schedules run as in one process.

    As a player, task ``s`` of another group has the number ``s`` plus this group's size.
    """

    def __init__(self, assignment: Assignment) -> None:
        self._group, self._n_all_tasks = assignment.group, assignment.n_all_tasks
        self._pull_mode, self._probe_share = assignment.pull_mode, assignment.probe_share
        super().__init__(None, _loaded=TrainingTasks.from_arguments(assignment.tasks), **assignment.settings)
        self.set_logger(Logger(None, []))
        self.set_parameters(assignment.checkpoint.parameters)
        restore_replay("The checkpoint", assignment.checkpoint.replay, self.models)
        self._restore(assignment.state)
        self._learners.guard.steps_scale = self._n_all_tasks / len(self._group)
        self._begin(assignment)

    def _begin(self, assignment: Assignment) -> None:
        """What ``learn`` does before its first round."""
        self._attach_env()
        self._on_new_episodes()
        self._begin_sampling(new_episodes=True)
        self._until_learn_ends = ExitStack()
        self._until_learn_ends.enter_context(self._containing_faults(new_episodes=True))
        self._learners.guard.set_reasons(assignment.set_aside)
        self._recorder = _Recorder()
        remaining = assignment.total_timesteps - self.num_timesteps
        _, self._callback = self._setup_learn(remaining, self._recorder, reset_num_timesteps=False)
        self._callback.on_training_start({}, {})
        self._learners.guard.begin()
        self._engine: Any = None

    def play(self, order: Order) -> Report:
        self._finished: list[Episode] = []
        self._probes.probe_steps = 0
        self._recorder.rewards, self._recorder.endings = [], []
        self._normalizer.restore(order.normalizer)
        with warnings.catch_warnings(record=True) as caught:
            try:
                if self._learners.guard.active.any():
                    self._play_epoch(order)
            except TaskFault as fault:  # the guard spares the last task, but there are more in other workers
                if self._run.on_fault == "raise":
                    raise
                self._learners.guard.set_aside(int(self._learners.guard.active.argmax()), str(fault))
        return Report(
            [read_weights(model) for model in self._learners.models],
            self._state(),
            self._metrics,
            self._finished,
            np.reshape(self._recorder.rewards, (-1, self.n_envs)),
            self._recorder.endings,
            self.set_aside,
            [str(each.message) for each in caught],
        )

    def _play_epoch(self, order: Order) -> None:
        if self._engine is None:
            self._collector.prepare()
            self._engine = self._choose_engine().engine_class(self._learners, self._pull_mode)
            self._engine.metrics = self._metrics
            self._hosting = HostingEngine(self._engine, self._new_model(len(self._group)))
        self._engine.outside = self._by_parameter(order.outside)
        self._engine.set_pulls(order.pulls)
        self._invite(order)
        for _ in range(order.rounds):
            self._collector.play_round(self._hosting, self._callback)
        self._epochs += 1
        self._learners.guard.end_epoch(self._epochs)

    def _by_parameter(self, outside: dict[tuple[int, str], np.ndarray]) -> dict[th.Tensor, th.Tensor]:
        shares: dict[th.Tensor, th.Tensor] = {}
        for (task, part), flat in outside.items():
            parameters = parameters_of(self._learners.models[task], part)
            pieces = th.as_tensor(flat, device=self.device).split([each.numel() for each in parameters])
            shares.update(zip(parameters, pieces, strict=True))
        return shares

    def _invite(self, order: Order) -> None:
        """A guest in the middle of a probe stays, with the weights that it came with."""
        size, playing = len(self._group), set(self._probes.players.tolist())
        staying = {player: weights for player, weights in self._hosting.guests.items() if player in playing}
        self._hosting.guests = staying | {size + source: weights for source, weights in order.guests.items()}
        self._probes.odds = None
        if order.probers is not None:
            players = [self._group.index(each) if each in self._group else size + each for each in order.probers]
            self._probes.odds = np.zeros((size + self._n_all_tasks, size))
            self._probes.odds[players, range(size)] = 1

    def _on_episode(self, episode: Episode) -> None:
        size = len(self._group)
        player = self._group[episode.player] if episode.player < size else episode.player - size
        self._finished.append(episode._replace(task=self._group[episode.task], player=player))

    def checkpoint(self, with_replay: bool) -> Checkpoint:
        return Checkpoint(self.get_parameters(), replay_state(self.models) if with_replay else [])

    def close(self) -> None:
        self._until_learn_ends.close()
        if self.env is not None:
            self.env.close()
