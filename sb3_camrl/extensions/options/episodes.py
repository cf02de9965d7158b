"""Recording the episodes that options are fitted to."""

from typing import NamedTuple

import numpy as np
import torch as th

from sb3_camrl.algorithm.evaluations import Evaluator
from sb3_camrl.extensions.options.codec import Codec
from sb3_camrl.multitask.games import EnvGame, Episodes
from sb3_camrl.multitask.task_set import TaskSet


class Episode(NamedTuple):
    task: int
    features: th.Tensor
    """(steps, features)"""
    actions: th.Tensor
    """(steps, entries), as ``Codec.action_vector`` gives them"""


def record_episodes(
    evaluator: Evaluator, task_set: TaskSet, codec: Codec, n_episodes: int, max_steps: int, seed: int
) -> list[Episode]:
    """Episodes of the codec's task, played as ``evaluate`` plays them."""
    asked = Episodes(codec.task, codec.task, n_episodes, max_steps)
    steps: dict[EnvGame, tuple[list[np.ndarray], list[np.ndarray]]] = {}
    recorded = []
    for game in evaluator.watch_own_envs(task_set, [asked], seed):
        if game.length == 0:
            steps[game] = [], []
        features, actions = steps[game]
        if game.length > 0:
            actions.append(codec.action_vector(game.action))
        if game.under_way:
            features.append(codec.features(game.observation))
            if not np.isfinite(features[-1]).all():
                raise ValueError(f"Task {codec.task!r} gave a non-finite observation, so no options were fitted.")
        else:
            task = task_set.names.index(codec.task)
            recorded.append(Episode(task, th.as_tensor(np.stack(features)), th.as_tensor(np.stack(actions))))
    return recorded
