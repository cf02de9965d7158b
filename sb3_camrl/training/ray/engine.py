"""The driver's engine: it turns the coordinator's decision into orders, and the workers' reports into one state."""

import math
import warnings
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.callbacks import BaseCallback

from sb3_camrl.curriculum.pulls import Pulls
from sb3_camrl.learners.parameters import parameters_of, weight_matrix
from sb3_camrl.learners.per_task import PerTaskAlgorithm
from sb3_camrl.learners.replay_file import replay_state, restore_replay
from sb3_camrl.learners.spec import copy_parameters, restore_parameters
from sb3_camrl.training.engine import PerTaskEngine
from sb3_camrl.training.faults import TaskFault
from sb3_camrl.training.ray.crew import Crew
from sb3_camrl.training.ray.messages import Assignment, Checkpoint, Order, Report, read_weights, write_weights
from sb3_camrl.training.ray.playback import play_back


class RemoteEngine(PerTaskEngine):
    """The driver's models get their weights every epoch, and their optimizer states and buffers from ``fetch``."""

    def __init__(self, algorithm: PerTaskAlgorithm, n_workers: int) -> None:
        super().__init__(algorithm._learners, algorithm._pull_mode)
        self._algorithm = algorithm
        self._pulls: Pulls | None = None
        # Dealt in turn: an epoch waits for its slowest group, and neighbouring tasks tend to cost alike.
        self._groups = [range(worker, len(self.models), n_workers) for worker in range(n_workers)]
        self._names = [[algorithm.task_names[task] for task in group] for group in self._groups]
        self.crew = Crew(self._names, algorithm.device.type == "cuda", self._assignment)
        self.epoch_bytes = 0

    def _models_of(self, worker: int) -> dict[str, Any]:
        return {name: self._algorithm.models[name] for name in self._names[worker]}

    def _assignment(self, worker: int) -> Assignment:
        algorithm, group, models = self._algorithm, self._groups[worker], self._models_of(worker)
        state, n_tasks = algorithm._state(), len(self.models)
        moment = algorithm._epochs, algorithm._rounds_into_epoch, algorithm.num_timesteps  # no two starts share it
        seeds = np.random.default_rng(None if algorithm.seed is None else [algorithm.seed, worker, *moment])
        own = {"engine": algorithm.engine, "device": algorithm.device.type, "seed": int(seeds.integers(2**30))}
        scaler = state["reward_scaler"]
        state |= {
            "num_timesteps": algorithm.num_timesteps // n_tasks * len(group),
            "reward_scaler": scaler | {name: scaler[name][group] for name in ("mean", "var")},
            "updates": [state["updates"][task] for task in group],
            "samplers": [
                (group.index(task), sampler | {"returns": None}) for task, sampler in state["samplers"] if task in group
            ],
        }
        state.pop("coordinator", None)
        return Assignment(
            tasks=algorithm._bench.task_set.part(list(models)),
            group=group,
            n_all_tasks=n_tasks,
            settings=vars(algorithm._run) | algorithm._spec.settings() | own,
            pull_mode=self.pull_mode,
            probe_share=algorithm._probe_share,
            total_timesteps=math.ceil(algorithm._total_timesteps * len(group) / n_tasks),
            state=state,
            set_aside={name: reason for name, reason in algorithm.set_aside.items() if name in models},
            checkpoint=Checkpoint({name: copy_parameters(each) for name, each in models.items()}, replay_state(models)),
        )

    def set_pulls(self, pulls: Pulls | None) -> None:
        self._pulls = pulls if pulls is not None and pulls.strength.any() else None

    def anchors(self) -> list[th.Tensor]:
        return []  # they follow from the weights, since every call of ``play`` takes them anew

    def _orders(self, rounds: int) -> list[Order]:
        pulls, probers = self._pulls, self._algorithm._probes.draw_probers()
        parts = () if pulls is None else self.pull_mode.parts
        weights = {part: weight_matrix(parameters_of(model, part) for model in self.models).cpu() for part in parts}
        orders = []
        for group in self._groups:
            own_pulls, outside = None, {}
            if pulls is not None:
                own_pulls = Pulls(np.arange(len(group)), pulls.mixing[np.ix_(group, group)], pulls.strength[group])
                from_others = (pulls.mixing[:, group] * (pulls.strength[group] > 0)).T
                from_others[:, group] = 0
                for task in np.flatnonzero(from_others.any(axis=1)).tolist():
                    for part, rows in weights.items():
                        outside[task, part] = (th.as_tensor(from_others[task]).to(rows) @ rows).numpy()
            own_probers = None if probers is None else [probers[task] for task in group]
            visitors = set(own_probers or ()) - set(group)
            guests = {source: read_weights(self.models[source], acting_only=True) for source in visitors}
            orders.append(Order(rounds, self.learners.normalizer.state(), own_pulls, outside, own_probers, guests))
        return orders

    def play(self, rounds: int, callback: BaseCallback) -> bool:
        """Have every worker play these rounds, and then tell the callback. False if it stopped training."""
        algorithm, crew = self._algorithm, self.crew
        callback.on_rollout_start()
        bytes_before = crew.bytes_sent + crew.bytes_received
        reports: list[Report] = crew.ask("play", self._orders(rounds))
        self.epoch_bytes = crew.bytes_sent + crew.bytes_received - bytes_before
        if all(report.set_aside.keys() <= algorithm.set_aside.keys() for report in reports):
            self.learners.normalizer.merge([report.state["normalizer"] for report in reports])
        else:  # a task's last observations may have been wild
            self.learners.guard.undo_blow_up()
        slots = np.arange(algorithm.n_envs).reshape(-1, len(self.models))
        rewards, endings = np.zeros((rounds * algorithm._collector.steps_per_round, slots.size), np.float32), []
        for group, report in zip(self._groups, reports, strict=True):
            self._take(group, report)
            own_slots = slots[:, group].ravel()
            rewards[: len(report.rewards), own_slots] = report.rewards
            endings += [ending._replace(slot=own_slots[ending.slot]) for ending in report.endings]
        if not self.learners.guard.active.any():
            raise TaskFault("\n".join(["No task is left.", *algorithm.set_aside.values()]))
        keep_going = play_back(algorithm, callback, rewards, endings)
        algorithm._collector.sync_clocks()
        callback.on_rollout_end()
        return keep_going

    def _take(self, group: range, report: Report) -> None:
        algorithm, state, guard = self._algorithm, report.state, self.learners.guard
        for task, weights, updates in zip(group, report.weights, state["updates"], strict=True):
            write_weights(self.models[task], weights)
            self.models[task]._n_updates = updates
        for name, per_task in report.metrics.items():
            self.record(name, group, per_task)
        self.learners.reward_scaler.restore_part(group, state["reward_scaler"])
        samplers = {group[task]: sampler | {"returns": None} for task, sampler in state["samplers"]}
        algorithm._curricula.restore(list((dict(algorithm._curricula.state()) | samplers).items()))
        algorithm._probes.probe_steps += state["probe_steps"]
        for episode in report.episodes:
            algorithm._on_episode(episode)
        guard.set_reasons(guard.reasons | report.set_aside)
        for message in report.warnings:
            warnings.warn(message, stacklevel=2)

    def fetch(self, with_replay: bool) -> None:
        """Bring home what stays in the workers, which is also what a replacement will start from."""
        for worker, checkpoint in enumerate(self.crew.ask("checkpoint", [with_replay] * len(self._groups))):
            self._keep(worker, checkpoint)

    def _keep(self, worker: int, checkpoint: Checkpoint) -> None:
        models = self._models_of(worker)
        for name, model in models.items():
            restore_parameters(model, checkpoint.parameters[name])
        restore_replay("A worker", checkpoint.replay, models)

    def push_parameters(self) -> None:
        per_worker = [{name: copy_parameters(self._algorithm.models[name]) for name in names} for names in self._names]
        self.crew.ask("set_parameters", per_worker)

    def close(self) -> None:
        for worker, names in enumerate(self._names):
            if (checkpoint := self.crew.last_words(worker, "checkpoint", True)) is None:
                warnings.warn(f"The worker of the tasks {names} died, and with it their latest buffers.", stacklevel=2)
            else:
                self._keep(worker, checkpoint)
                self.crew.last_words(worker, "close")
