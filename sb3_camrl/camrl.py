"""CAMRL: per-task SB3 models, and a coordinator that decides who teaches whom."""

import math
from collections.abc import Mapping
from dataclasses import asdict, fields
from typing import Any

import numpy as np
from stable_baselines3 import SAC
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from sb3_camrl.algorithm.base import MultiTaskAlgorithm
from sb3_camrl.algorithm.settings import Method, per_task_defaults
from sb3_camrl.curriculum.coordinator import Coordinator
from sb3_camrl.curriculum.priors import read_priors
from sb3_camrl.curriculum.settings import PRESETS, TransferSettings
from sb3_camrl.learners.discrete_sac.algorithm import DiscreteSAC
from sb3_camrl.multitask.checks import check_choice, check_count
from sb3_camrl.multitask.player import Lane, Player
from sb3_camrl.multitask.sources import TaskSource
from sb3_camrl.multitask.task_set import Tasks
from sb3_camrl.saving.archive import File
from sb3_camrl.saving.model_file import SavedModel
from sb3_camrl.training.anchors import Transfer
from sb3_camrl.training.faults import TaskFault

PAPER_SAC = {
    "policy_kwargs": {"net_arch": [128, 64, 32, 16]},
    "batch_size": 1280,
    "learning_rate": 3e-4,
    "gamma": 0.99,
    "tau": 0.005,
    "learning_starts": 4000,
    "train_freq": 200,
    "gradient_steps": -1,
    "n_steps": 1,
    "target_entropy": "auto",
}
_TRANSFER_NAMES = [field.name for field in fields(TransferSettings)]
# How a directive is carried out. The other settings are the coordinator's, which a director of the user's replaces.
_FOR_ANY_DIRECTOR = {"schedule", "pull_strength", "anchor", "fresh_anchors", "pull_critic", "probe_share"}


# They have shown no gain, and the schedule has its own order. One who tunes them gets them.
_UNPROVEN = {"mode_switch": False, "evaluation_weight": 0.0, "difficulty_weight": 0.0, "similarity_weight": 0.0}
_TUNE_THE_UNPROVEN = {"switch_decay", "switch_loss_scale", "switch_outlier_stds", "hold_plan", "rank_sharpness"}


def _own_defaults(given: Mapping[str, Any], algo_class: type) -> dict[str, Any]:
    preset = given.get("preset", "default")
    own = {"preset": preset, "priors": None, "adoption": True, "pooling": True}
    tuned = any(given[name] != getattr(PRESETS[preset], name) for name in given.keys() & _TUNE_THE_UNPROVEN)
    lean = preset == "default" and given.get("rest", False) and not tuned
    return per_task_defaults(given, algo_class) | own | asdict(PRESETS[preset]) | (_UNPROVEN if lean else {})


def _preset(given: Mapping[str, Any], algo_class: type) -> dict[str, Any]:
    if given.get("preset") != "paper":
        return {}
    uses_sac = issubclass(algo_class, SAC) and not issubclass(algo_class, DiscreteSAC)
    return {"shared_init": False} | (PAPER_SAC if uses_sac else {})


class CAMRL(MultiTaskAlgorithm):
    """Curriculum-based asymmetric multi-task reinforcement learning (Huang et al. 2023, arXiv 2211.03352).

    Each task has its own SB3 model. Once an epoch the coordinator may plan an order of the tasks and a matrix B
    of how much each gives to each other, and a loss hook pulls every model's weights toward its teachers'.

    :param tasks: A suite's name, one task, a list of tasks, a mapping from names to tasks, or a ``TaskSet``.
        A task is a Gymnasium id, a function that returns an env, or an env.
    :param algo: The name of any of SB3's and sb3-contrib's algorithms but ARS, "DiscreteSAC", or a subclass of one.
        The default is SAC for Box actions and A2C for the others.
    :param preset: "default", or "paper" for the method as published.
    :param priors: One difficulty rank per task, or a matrix of expected transfer, as a mapping, an array or
        the path of an ``.npy`` file.
    :param settings: ``task_kwargs``, ``director``, any other setting in docs/reference.md or docs/method.md, or any
        keyword of the SB3 class.
    """

    zoo_name = "camrl"
    method = Method(own_defaults=_own_defaults, preset=_preset, derived=(_UNPROVEN, {"rest", *_TUNE_THE_UNPROVEN}))

    def __init__(
        self,
        tasks: Tasks | VecEnv | None = None,
        algo: str | type | None = None,
        *,
        preset: str = "default",
        priors: Any = None,
        **settings: Any,
    ) -> None:
        check_choice("preset", preset, PRESETS)
        super().__init__(tasks, algo, preset=preset, priors=priors, **settings)

    @property
    def transfer_matrix(self) -> np.ndarray:
        """A copy of B: ``[source, target]`` is how much the source gives to the target."""
        if self._own_director is None:
            return self._coordinator.plan.transfer.copy()
        directed = getattr(self._direction.directive, "transfer", None)
        return np.zeros((len(self.task_names),) * 2) if directed is None else directed.copy()

    @property
    def settings(self) -> dict[str, Any]:
        priors = self._coordinator.priors
        return super().settings | {"priors": None if priors is None else priors.tolist()}

    def _check_settings(self) -> None:
        super()._check_settings()
        own = self._settings.own
        priors = None if own["priors"] is None else read_priors(own["priors"], self.task_names)
        transfer = TransferSettings(**{name: own[name] for name in _TRANSFER_NAMES})
        self._coordinator = Coordinator(len(self.task_names), transfer, priors, self.seed)
        if own["n_workers"] and transfer.schedule == "sequential":
            raise ValueError("n_workers needs schedule='lockstep': with 'sequential' each task waits for the last.")
        if self._own_director is None:
            return
        unused = sorted(self._settings.chosen.intersection(_TRANSFER_NAMES) - _FOR_ANY_DIRECTOR)
        if (unused := unused + ["priors"] * (priors is not None)) and not self._loaded:
            raise ValueError(f"{unused[0]} is a setting of CAMRL's own director, and yours takes its place.")
        if transfer.pull_strength == "auto":
            raise ValueError("pull_strength='auto' comes from CAMRL's own director. With yours, give a number.")

    def _adviser(self) -> Coordinator:
        return self._coordinator

    def _transfer(self) -> Transfer:
        settings = self._coordinator.settings
        on_policy = issubclass(self._settings.learner.algo_class, OnPolicyAlgorithm)
        pull_critic = on_policy if settings.pull_critic == "auto" else settings.pull_critic
        return Transfer(
            parts=("actor", "critic") if pull_critic else ("actor",),
            strength=0.0 if isinstance(settings.pull_strength, str) else float(settings.pull_strength),
            anchor=settings.anchor,
            sequential=settings.schedule == "sequential",
            fresh=settings.fresh_anchors,
            probe_share=settings.probe_share,
            measures_weights=self._own_director is None,
        )

    def add_task(
        self, name: str, task: TaskSource, n_probe_episodes: int = 4, *, task_kwargs: Mapping[str, Any] | None = None
    ) -> dict[str, float]:
        """Add a task that starts as a copy of the model that plays it best, with that model as its teacher in B.

        :param task: A Gymnasium id, a function that returns an env, or an env. It must fit the networks' spaces.
        :param n_probe_episodes: Episodes that each existing policy plays on it. They count in ``num_timesteps``.
        :param task_kwargs: Its own settings. Only models with the same network as its own are tried.
        :return: The mean return of each policy that was tried
        """
        check_count("n_probe_episodes", n_probe_episodes)
        candidate, learners = self._candidate(name, task, task_kwargs), self._group.learners
        seed = int(np.random.default_rng(None if self.seed is None else [self.seed, len(learners)]).integers(2**31))
        limit, alike = (
            self._settings.run.max_episode_steps,
            [each for each in learners if each.layout == candidate.layout],
        )
        lanes = [Lane(name, learner.name, n_probe_episodes, limit) for learner in alike]
        Player(self, candidate.tasks.task_set, seed).play(lanes)
        returns = {lane.player: float(np.mean(lane.returns)) for lane in lanes}
        if not all(map(math.isfinite, returns.values())):
            raise TaskFault(f"Task {name!r} gave a non-finite reward, and has not been added.")
        # Where no policy finds a reward, the one that is best at its own task has the most to pass on.
        mastery = dict(zip(self.task_names, self._coordinator.evidence.mastery(), strict=True))
        teacher = max(reversed(alike), key=lambda each: (returns[each.name], mastery[each.name]), default=None)
        self._admit(candidate, teacher)
        self._coordinator.add_task(None if teacher is None else learners.index(teacher))
        self._group.budget.task_steps[-1] = steps = sum(lane.steps for lane in lanes)
        self._group.probes.probe_steps += steps
        return returns

    def import_model(self, task: str, model: Any, vec_normalize: VecNormalize | File | None = None) -> None:
        super().import_model(task, model, vec_normalize)
        self._coordinator.evidence.forget(self.task_names.index(task))

    def set_random_seed(self, seed: int | None = None) -> None:
        super().set_random_seed(seed)
        if seed is not None:
            self._coordinator.seed(seed)

    def dump_logs(self) -> None:
        if self._own_director is None:
            self.logger.record("curriculum/indicator", self._coordinator.indicator)
            self.logger.record("curriculum/mode", int(self._coordinator.curriculum_epoch))
            self.logger.record("curriculum/duality_gap", self._coordinator.plan.duality_gap)
        self.logger.record("curriculum/transfer_mass", float(self.transfer_matrix.sum()))
        self.logger.record("curriculum/probe_steps", self._group.probes.probe_steps)
        super().dump_logs()

    def _state(self) -> dict[str, Any]:
        return super()._state() | {"coordinator": self._coordinator.state()}

    def _restore(self, saved: SavedModel) -> None:
        super()._restore(saved)
        self._coordinator.restore(saved.state["coordinator"])
