"""Recorded episodes: from a Minari dataset to arrays, and from those into a replay buffer."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from stable_baselines3.common.buffers import DictReplayBuffer, NStepReplayBuffer, ReplayBuffer

from sb3_camrl.learners.learner import Decision, Learner
from sb3_camrl.multitask.checks import import_extra
from sb3_camrl.multitask.env_batch import TRUNCATED_KEY
from sb3_camrl.multitask.spaces import Observation, TaskSpaces, arrays_of, select
from sb3_camrl.teaching.conversions import as_in_training, common_actions, mean_the_same
from sb3_camrl.type_aliases import State

_PLAIN_BUFFERS = (ReplayBuffer, NStepReplayBuffer, DictReplayBuffer)


@dataclass(frozen=True)
class Demonstrations:
    """Steps in the common spaces, one episode after another.

    :param ends: Whether the step is its episode's last, as ``terminated`` is whether no step could follow
    :param successes: 1 or 0, or NaN where the step's info says nothing
    """

    observations: Observation
    next_observations: Observation
    actions: np.ndarray
    rewards: np.ndarray
    ends: np.ndarray
    terminated: np.ndarray
    successes: np.ndarray

    @classmethod
    def joined(cls, parts: list["Demonstrations"]) -> "Demonstrations":
        return cls(**{each.name: _joined([getattr(part, each.name) for part in parts]) for each in fields(cls)})

    def state(self) -> State:
        return dict(vars(self))

    def scores(self, time_limit: int | None, success_rule: str) -> list[tuple[float, float]]:
        """Each episode's return and success, as far as training's episodes go."""
        starts = np.flatnonzero(self.ends)[:-1] + 1
        scores = []
        for rewards, successes in zip(np.split(self.rewards, starts), np.split(self.successes, starts), strict=True):
            counted = successes[:time_limit] if success_rule == "any" else successes[:time_limit][-1:]
            scores.append((float(rewards[:time_limit].sum()), float((counted == 1).any())))
        return scores

    def fill_replay(self, learner: Learner) -> None:
        """Into at most half of the learner's buffer, if that is a plain one. Each env's column gets a stretch."""
        buffer = learner.model.replay_buffer
        if type(buffer) not in _PLAIN_BUFFERS or buffer.optimize_memory_usage or not buffer.handle_timeout_termination:
            return
        n_rows = min(len(self.rewards) // buffer.n_envs, buffer.buffer_size // 2)
        actions = learner.as_decided(Decision(self.actions)).stored
        for row in range(n_rows):
            steps = row + n_rows * np.arange(buffer.n_envs)
            ends = self.ends[steps] | (row == n_rows - 1)
            infos = [{TRUNCATED_KEY: each} for each in (ends & ~self.terminated[steps]).tolist()]
            observations = select(self.observations, steps), select(self.next_observations, steps)
            buffer.add(*observations, actions[steps], self.rewards[steps], ends, infos)


def read_dataset(task_spaces: TaskSpaces, task: str, dataset: object) -> Demonstrations:
    """:param dataset: A ``MinariDataset``, or the id of one on this machine"""
    minari = import_extra("minari", "minari")
    data: Any = minari.load_dataset(dataset) if isinstance(dataset, str) else dataset
    if not isinstance(data, minari.MinariDataset):
        raise TypeError(f"The demonstrations of task {task!r} must be a Minari dataset or its id, not {dataset!r}.")
    refusal = f"The dataset {data.id!r} does not fit task {task!r}"
    for kind, recorded, own in (
        ("observations", data.observation_space, task_spaces.own_observations[task]),
        ("actions", data.action_space, task_spaces.own_actions[task]),
    ):
        if not mean_the_same(recorded, own, with_bounds=kind == "actions"):
            raise ValueError(f"{refusal}: its {kind} are {recorded}, and the task's are {own}.")
    try:
        episodes = [_episode(task_spaces, task, each) for each in data.iterate_episodes() if len(each)]
    except ValueError as error:
        raise ValueError(f"{refusal}: {error}.") from error
    if not episodes:
        raise ValueError(f"{refusal}: it has no steps.")
    return Demonstrations.joined(episodes)


def _episode(task_spaces: TaskSpaces, task: str, episode: Any) -> Demonstrations:
    n_steps = len(episode)
    observations = as_in_training(task_spaces, task_spaces.encode(task, episode.observations))
    if not all(np.isfinite(array).all() for array in [*arrays_of(observations), episode.rewards]):
        raise ValueError(f"episode {episode.id} has an observation or a reward that is not finite")
    infos: Any = episode.infos if isinstance(episode.infos, dict) else {}
    flags = np.ravel(infos.get("success", infos.get("is_success", ())))
    return Demonstrations(
        observations=select(observations, slice(n_steps)),
        next_observations=select(observations, slice(1, None)),
        actions=common_actions(task_spaces, task, np.asarray(episode.actions, float)),
        rewards=np.asarray(episode.rewards, np.float32),
        ends=np.arange(n_steps) == n_steps - 1,
        terminated=np.asarray(episode.terminations, bool),
        successes=(flags[-n_steps:] > 0).astype(float) if len(flags) >= n_steps else np.full(n_steps, np.nan),
    )


def _joined(parts: list[Any]) -> Any:
    if isinstance(parts[0], dict):
        return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
    return np.concatenate(parts)
