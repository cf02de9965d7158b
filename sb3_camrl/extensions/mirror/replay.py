"""Replay buffers that store what happened, and mirror half of what they sample.

Saved files name these classes by their module's path.
"""

from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.buffers import DictReplayBuffer, NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.vec_env import VecNormalize

from sb3_camrl.extensions.mirror.maps import Symmetry
from sb3_camrl.multitask.checks import check_count, check_fraction
from sb3_camrl.multitask.spaces import Observation, assign, by_key, map_arrays, select
from sb3_camrl.type_aliases import Keywords


class MirroredReplayBuffer(ReplayBuffer):
    """Each row of a batch is ``(s, a, r, s')`` or ``(M_s s, M_a a, r, M_s s')``, with equal odds.

    :param mirror: The keywords of a ``Mirror``
    :param shapes: By key, of the task's own observations
    """

    def __init__(self, *args: Any, mirror: Keywords, shapes: dict[str, list[int]], **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.symmetry = replace(Symmetry.parse(**mirror), shapes=shapes)
        self._own_entries = {
            key: self.symmetry.observation[key].own_entries(part.shape, shapes[key])
            for key, part in by_key(self.observation_space).items()
            if key in shapes
        }

    def add(self, obs: Any, *args: Any, **kwargs: Any) -> None:
        # A buffer sees only the common space, so what the mirror does not cover has to prove that it is padding.
        for key, rows in by_key(obs).items():
            own = self.symmetry.observation[key]
            flat = np.reshape(rows, (self.n_envs, -1))
            if flat.shape[1] < own.size or np.delete(flat, self._own_entries[key], axis=1).any():
                raise ValueError(
                    f"{own.name} has {own.size} entries, and this replay buffer is given {flat.shape[1]}. "
                    "Is the mirror another task's, or does a wrapper change the observations?"
                )
        super().add(obs, *args, **kwargs)

    def _get_samples(self, batch_inds: np.ndarray, env: VecNormalize | None = None) -> Any:
        chosen = np.random.random_sample(len(batch_inds)) < 0.5

        def mirror_and_normalise(raw: Observation) -> Observation:
            mixed = map_arrays(np.copy, raw)
            assign(mixed, chosen, select(self.symmetry.observations(raw), chosen))
            return self._normalize_obs(mixed, env)

        # SB3 passes raw observations through the env that normalises them, so the mirror goes in front of that.
        stand_in: Any = SimpleNamespace(
            normalize_obs=mirror_and_normalise, normalize_reward=lambda rewards: self._normalize_reward(rewards, env)
        )
        samples = super()._get_samples(batch_inds, stand_in)
        mirrored = self.symmetry.actions(samples.actions, self.action_space)
        return samples._replace(actions=th.where(self.to_torch(chosen[:, None]), mirrored, samples.actions))


class MirroredNStepReplayBuffer(MirroredReplayBuffer, NStepReplayBuffer):
    """With n-step returns, which are the same for a stretch of an episode and for its mirror image."""


class MirroredDictReplayBuffer(MirroredReplayBuffer, DictReplayBuffer):
    """For Dict observations."""


def replay_settings(symmetry: Symmetry, n_steps: int, gamma: float | None) -> Keywords:
    """The keywords of an off-policy SB3 model that give it one of these buffers."""
    check_count("n_steps", n_steps)
    buffer_class: type = MirroredDictReplayBuffer if symmetry.keyed else MirroredReplayBuffer
    kwargs: Keywords = {"mirror": symmetry.arguments(), "shapes": symmetry.shapes}
    settings: Keywords = {}
    if gamma is not None:
        check_fraction("gamma", gamma)
        settings["gamma"] = gamma
    if n_steps > 1:
        if symmetry.keyed:
            raise ValueError("n_steps must be 1 for Dict observations, as in SB3.")
        if gamma is None:
            raise ValueError(f"n_steps={n_steps} needs gamma too, since the buffer discounts the rewards.")
        # The model's own n_steps only chooses among SB3's buffers, and above 1 brings a warning that it is ignored.
        buffer_class = MirroredNStepReplayBuffer
        settings["n_steps"] = 1
        kwargs |= {"n_steps": n_steps, "gamma": gamma}
    return settings | {"replay_buffer_class": buffer_class, "replay_buffer_kwargs": kwargs}
