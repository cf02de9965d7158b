"""A learner's checked settings, and the SB3 model that they build."""

import copy
import warnings
from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

import gymnasium as gym
import numpy as np
import torch as th
from gymnasium import spaces
from sb3_contrib import RecurrentPPO
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from sb3_camrl.learners.algorithms import ALGORITHMS, learner_keywords
from sb3_camrl.learners.hindsight import HINDSIGHT_SCALARS, is_hindsight
from sb3_camrl.learners.sac_options import SacOptions, option_names
from sb3_camrl.learners.values import check_value
from sb3_camrl.multitask.checks import check_count, check_flag, check_positive
from sb3_camrl.multitask.memory import SPARE_FRAMES, BufferNeed, row_bytes
from sb3_camrl.spelling import did_you_mean
from sb3_camrl.type_aliases import KeywordMap, Keywords, ResetResult

OWN_SETTINGS = ("policy", "reward_scale", "decay_steps", "center_values")
"""What a learner has beside its class's keywords."""
_WITH_LSTM = {f"{kind}Policy": f"{kind}LstmPolicy" for kind in ("Mlp", "Cnn", "MultiInput")}


@dataclass(frozen=True)
class LearnerSpec:
    """How to build an SB3 model that has no env of its own, and how to train it.

    :param suites_decay: ``decay_steps`` came with a suite's learning rate, and goes with it
    """

    algo_class: type[BaseAlgorithm]
    policy: Any = None
    kwargs: Keywords = field(default_factory=dict)
    reward_scale: float | str = 1.0
    decay_steps: int | None = None
    suites_decay: bool = False
    center_values: bool = False
    options: SacOptions = field(default_factory=SacOptions)

    def __post_init__(self) -> None:
        if self.decay_steps is not None:
            check_count("decay_steps", self.decay_steps)
        check_flag("center_values", self.center_values)
        if self.center_values and issubclass(self.algo_class, OffPolicyAlgorithm):
            raise ValueError(f"center_values is for on-policy learners such as PPO, not {self.algo_class.__name__}.")
        if self.reward_scale not in ("auto", "sign"):
            check_positive("reward_scale, unless 'auto' or 'sign',", self.reward_scale)
        if self.options.noise_correlation and self.kwargs.get("use_sde"):
            raise ValueError("use_sde has lasting noise of its own. Set noise_correlation=0 beside it.")
        for name, default in (("target_entropy", "auto"), ("use_sde", False)):
            if self.options.action_entropy is not None and self.kwargs.get(name, default) != default:
                raise ValueError(f"{name} does not go with action_entropy. Set action_entropy=None beside it.")

    @property
    def takes_any_scale(self) -> bool:
        """Whether a task's large rewards weigh no more in the critic's loss than another's small ones."""
        return isinstance(self.reward_scale, str) or self.options.critic_bins is not None

    def changed(self, changes: KeywordMap, others: Iterable[str] = (), stored: Container[str] = ()) -> "LearnerSpec":
        """
        :param others: The caller's own settings, to suggest for a misspelt one
        :param stored: Those that come from a file, which must open even if today's checks are stricter
        """
        defaults = learner_keywords(self.algo_class)
        kwargs = {name: value.item() if isinstance(value, np.generic) else value for name, value in changes.items()}
        own = {name: kwargs.pop(name) for name in OWN_SETTINGS if name in kwargs}
        options = {name: kwargs.pop(name) for name in option_names(self.algo_class) if name in kwargs}
        for name, value in kwargs.items():
            if name not in defaults and is_hindsight(value):
                raise ValueError(
                    f"{self.algo_class.__name__} has a buffer of its own, and so cannot take HerReplayBuffer. "
                    "For Box actions use 'SAC', 'TD3' or 'TQC', and for Discrete ones use 'DQN'."
                )
            if name not in defaults:
                known = [*defaults, *OWN_SETTINGS, *option_names(self.algo_class), *others]
                nests = " or ".join(each for each in ("policy_kwargs", "gradients_kwargs") if each in known)
                hint = did_you_mean(name, known) or f" If it is meant for one of their parts, put it in {nests}."
                raise ValueError(f"Unknown setting {name!r} for {self.algo_class.__name__} models.{hint}")
            if name not in stored:
                check_value(name, value, defaults[name])
        steps = _steps_per_round((defaults | self.kwargs | kwargs).get("train_freq", 1))  # a default may be episodes
        if "train_freq" in kwargs:
            kwargs["train_freq"] = steps
        if self.suites_decay and ("learning_rate" in kwargs or "decay_steps" in own):
            own = {"decay_steps": None, "suites_decay": False} | own
        return replace(self, kwargs=overlaid(self.kwargs, kwargs), options=replace(self.options, **options), **own)

    def settings(self) -> Keywords:
        """The spec as keywords, with SB3's defaults filled in."""
        algo = self.algo_class.__name__ if self.algo_class in ALGORITHMS.values() else self.algo_class
        own = {name: getattr(self, name) for name in OWN_SETTINGS}
        own |= {name: getattr(self.options, name) for name in option_names(self.algo_class)}
        return {"algo": algo} | own | learner_keywords(self.algo_class) | self.kwargs

    def buffer_need(self, observations: spaces.Space, actions: spaces.Space, n_envs: int) -> BufferNeed:
        """The memory that one task's buffer needs."""
        settings = self.settings()
        if issubclass(self.algo_class, OffPolicyAlgorithm):
            n_copies: float = 1 if settings.get("optimize_memory_usage") else 2
            if settings.get("stacked_frames") and observations.shape:
                n_copies = (1 + SPARE_FRAMES) / observations.shape[0]
            n_scalars = 3 + HINDSIGHT_SCALARS * is_hindsight(settings.get("replay_buffer_class"))
            return BufferNeed(
                "buffer_size", settings["buffer_size"], row_bytes(observations, n_copies, actions, n_scalars)
            )
        # An update makes a flattened copy of the rollout.
        return BufferNeed("n_steps", settings["n_steps"], 2 * n_envs * row_bytes(observations, 1, actions, 6))

    def build(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        n_envs: int,
        seed: int | None,
        device: th.device,
        n_actions: int | None = None,
    ) -> BaseAlgorithm:
        """A model whose replay buffer is left for ``allocate_replay``, since predicting needs none.

        :param n_actions: How many of the actions' entries are the task's own, by default all
        """
        kwargs = copy.deepcopy(self.kwargs)  # SB3 edits policy_kwargs, and action noise has state
        off_policy = issubclass(self.algo_class, OffPolicyAlgorithm)
        if off_policy:
            buffer_size = kwargs.get("buffer_size", learner_keywords(self.algo_class)["buffer_size"])
            kwargs["buffer_size"] = 1
        env = _spaces_only_env(observation_space, copy.deepcopy(action_space), n_envs)
        policy = self.policy or _default_policy(observation_space)
        if issubclass(self.algo_class, RecurrentPPO):
            policy = _WITH_LSTM.get(policy, policy)
        with _without_advice_against_gpus() if device.type == "cuda" else nullcontext():
            model: Any = self.algo_class(policy=policy, env=env, seed=seed, device=device, **kwargs)
        self.options.install(model, n_actions)
        model.set_logger(Logger(None, []))
        model._custom_logger = False  # so that the model logs as usual if it later learns on its own
        if off_policy:
            model.buffer_size = buffer_size
            model.replay_buffer = None
        return model


@contextmanager
def _without_advice_against_gpus() -> Iterator[None]:
    """SB3 gives it for any MLP of PPO's, however large the batches for which ``device="auto"`` has chosen a GPU."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "You are trying to run .* on the GPU")
        yield


def overlaid(settings: KeywordMap, changes: KeywordMap) -> Keywords:
    """An n-step buffer of the user's has its own copy of gamma, which has to follow a new one."""
    buffers = settings.get("replay_buffer_kwargs") or {}
    if "gamma" in changes and "gamma" in buffers:
        settings = {**settings, "replay_buffer_kwargs": buffers | {"gamma": changes["gamma"]}}
    return {**settings, **changes}


def _steps_per_round(train_freq: object) -> int:
    steps, unit = train_freq if isinstance(train_freq, tuple | list) else (train_freq, "step")
    if getattr(unit, "value", unit) != "step":
        raise ValueError(f"train_freq must count steps, since the tasks step together, not {train_freq!r}.")
    check_count("train_freq", steps)
    return int(steps)


def _default_policy(observation_space: spaces.Space) -> str:
    if isinstance(observation_space, spaces.Dict):
        return "MultiInputPolicy"
    return "CnnPolicy" if is_image_space(observation_space) else "MlpPolicy"


class _SpacesOnlyEnv(gym.Env):
    def __init__(self, observation_space: spaces.Space, action_space: spaces.Space) -> None:
        self.observation_space = observation_space
        self.action_space = action_space

    def reset(self, **kwargs: Any) -> ResetResult:
        raise RuntimeError("A per-task model has no env of its own. To train it alone, export it or call its set_env.")


def _spaces_only_env(observation_space: spaces.Space, action_space: spaces.Space, n_envs: int) -> VecEnv:
    return DummyVecEnv([lambda: _SpacesOnlyEnv(observation_space, action_space)] * n_envs)


def is_a_tasks_model(model: BaseAlgorithm) -> bool:
    return isinstance(getattr(model.env, "envs", [None])[0], _SpacesOnlyEnv)


def allocate_replay(model: Any) -> None:
    if model.replay_buffer is None:
        model.replay_buffer = model.replay_buffer_class(
            model.buffer_size,
            model.observation_space,
            model.action_space,
            device=model.device,
            n_envs=model.n_envs,
            optimize_memory_usage=model.optimize_memory_usage,
            **model.replay_buffer_kwargs | ({"env": model.env} if is_hindsight(model.replay_buffer_class) else {}),
        )
