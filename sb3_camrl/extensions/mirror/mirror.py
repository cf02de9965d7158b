"""A task's mirror symmetry: a check against the simulator, a loss, and mirrored replay."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TypeAlias

import gymnasium as gym
import torch as th
from numpy.typing import ArrayLike
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_camrl.extensions.mirror.check import Place, check_symmetry
from sb3_camrl.extensions.mirror.loss import mirror_penalty
from sb3_camrl.extensions.mirror.maps import Symmetry
from sb3_camrl.extensions.mirror.replay import replay_settings
from sb3_camrl.multitask.checks import check_count, check_positive
from sb3_camrl.multitask.randomness import private_randomness
from sb3_camrl.multitask.sources import TaskSource, check_source, count_reset, default_name, opened
from sb3_camrl.multitask.wrapper_state import left_unchanged
from sb3_camrl.type_aliases import Keywords

Entries: TypeAlias = ArrayLike | Mapping[str, ArrayLike] | None


class Mirror:
    """A task's mirror symmetry: maps M_s of observations and M_a of actions that keep its dynamics and rewards.

    Entry ``i`` of a mirror image is ``signs[i] * x[permutation[i]]``, in the task's own spaces, flattened. Padding,
    rescaled actions, ``normalize_obs`` and ``VecNormalize`` are allowed for.

    ``DiscreteSAC`` takes only the loss, and DQN and QRDQN only replay. TRPO, MaskablePPO, RecurrentPPO and networks
    that all tasks share take neither. Replay is saved with the model, and the loss is not. An export keeps mirrored
    replay, so where this package is missing, load it with ``custom_objects={"replay_buffer_class": None,
    "replay_buffer_kwargs": {}}``.

    :param obs_signs: 1 or -1 for each entry of an observation, of shape ``(obs_size,)``, by default all 1. For Dict
        observations, a dict of those by key.
    :param action_signs: 1 or -1 for each entry of a Box action, of shape ``(action_size,)``, by default all 1.
    :param obs_permutation: For each entry of an observation, the index of the one that it changes places with, by
        default its own. It has the shape of ``obs_signs``.
    :param action_permutation: The same indices for Box actions. For Discrete ones, each action's mirror image, counted
        from 0, of shape ``(n_actions,)``.
    """

    def __init__(
        self,
        obs_signs: Entries = None,
        action_signs: ArrayLike | None = None,
        obs_permutation: Entries = None,
        action_permutation: ArrayLike | None = None,
    ) -> None:
        self._symmetry = Symmetry.parse(obs_signs, action_signs, obs_permutation, action_permutation)

    def __repr__(self) -> str:
        return f"Mirror({', '.join(f'{name}={value}' for name, value in self._symmetry.arguments().items())})"

    def check(
        self,
        task: TaskSource,
        *,
        place: Place | None = None,
        n_steps: int = 300,
        tolerance: float = 1e-3,
        seed: int = 0,
    ) -> None:
        """Play random steps and their mirror images, and raise ``ValueError``, naming the entry, if they disagree.

        It warns of entries that are too random to judge, and raises ``RuntimeError`` if all are. It cannot reach into
        an isolated env, so check a task before isolating it.

        :param task: A Gymnasium id, a function that returns an env, or an env, which is then played itself.
        :param place: ``place(env, observation)`` puts the env into the state behind an observation. By default the
            check sets those attributes of the env, or of MuJoCo, that the observation shows.
        :param n_steps: How many steps are compared.
        :param tolerance: The mean gap that an entry may have, as a share of its standard deviation.
        :param seed: The seed of the episodes and the actions.
        """
        if place is not None and not callable(place):
            raise TypeError(f"place must be a function of an env and an observation, not {place!r}.")
        check_count("n_steps", n_steps, minimum=20)
        check_positive("tolerance", tolerance)
        check_count("seed", seed, minimum=0)
        with private_randomness(int(seed)), self._fitting_env(task) as env:
            check_symmetry(self._symmetry, env, place, n_steps, tolerance, int(seed))

    def loss(
        self, model: BaseAlgorithm, task: str | None = None, *, weight: float = 4.0, batch_size: int = 64
    ) -> Callable[[], th.Tensor]:
        """Make a penalty for ``loss_hook``: ``weight * mean |mu(s) - M_a mu(M_s s)|^2``, for actions in [-1, 1].

        For Discrete actions it is the KL divergence between the policy and its mirror image.

        :param model: A stock SB3 model, or a ``CAMRL`` or ``Independent``.
        :param task: The name of the latter's task that has the symmetry. Put the hook on ``model.models[task]``.
        :param weight: The factor on the penalty in the actor's loss.
        :param batch_size: The observations that each call draws from the model's replay or rollout buffer.
        :return: A function without arguments that gives the penalty as a scalar tensor
        """
        return mirror_penalty(self._symmetry, model, task, weight, batch_size)

    def replay(self, task: TaskSource, *, n_steps: int = 1, gamma: float | None = None) -> Keywords:
        """Make the keywords with which an off-policy model mirrors half of each batch.

        :param task: A Gymnasium id, a function that returns an env, or an env. The mirror must fit its spaces.
        :param n_steps: The steps of n-step returns. Give it here, since SB3 does not pass it on to a buffer of one's
            own.
        :param gamma: The discount, which n-step returns need. It becomes the model's too.
        :return: Keywords for an SB3 model's constructor, or for a task's ``task_kwargs``
        """
        if isinstance(task, gym.Env):  # only its spaces are wanted, so it is not played
            return replay_settings(self._symmetry.of_task(task.observation_space, task.action_space), n_steps, gamma)
        with private_randomness(0), self._fitting_env(task) as env:
            return self.replay(env, n_steps=n_steps, gamma=gamma)

    @contextmanager
    def _fitting_env(self, task: TaskSource) -> Iterator[gym.Env]:
        check_source(default_name(task), task)
        with opened(default_name(task), task) as env:
            self._symmetry.of_task(env.observation_space, env.action_space)
            count_reset(env)  # so that a model which trains on this env starts its episode again
            with left_unchanged([env]):
                yield env
