"""CAMRL: per-task SB3 models, and a coordinator that decides who teaches whom."""

import math
import os
import warnings
from collections.abc import Mapping
from dataclasses import asdict, fields
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from stable_baselines3 import SAC
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from sb3_camrl.algorithm import editing, variants
from sb3_camrl.algorithm.base import MultiTaskAlgorithm
from sb3_camrl.algorithm.evaluations import Evaluator
from sb3_camrl.algorithm.settings import Method, Settings, Stored, per_task_defaults
from sb3_camrl.curriculum.contexts import Context, Contexts
from sb3_camrl.curriculum.coordinator import Coordinator
from sb3_camrl.curriculum.priors import read_priors
from sb3_camrl.curriculum.settings import PRESETS, TransferSettings
from sb3_camrl.learners.discrete_sac.algorithm import DiscreteSAC
from sb3_camrl.learners.importing import Statistics
from sb3_camrl.multitask.checks import check_choice, check_count
from sb3_camrl.multitask.games import Episodes
from sb3_camrl.multitask.pausing import can_pause
from sb3_camrl.multitask.sources import TaskSource
from sb3_camrl.multitask.task_set import Tasks
from sb3_camrl.multitask.training_tasks import TrainingTasks
from sb3_camrl.saving.archive import File
from sb3_camrl.training.anchors import Transfer
from sb3_camrl.training.faults import TaskFault
from sb3_camrl.type_aliases import KeywordMap, Keywords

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
_PROBE_EPISODES = 4
_TRANSFER_NAMES = [field.name for field in fields(TransferSettings)]
# How a directive is carried out. The other settings are the coordinator's, which a director of the user's replaces.
_FOR_ANY_DIRECTOR = {"schedule", "pull_strength", "anchor", "fresh_anchors", "pull_critic", "probe_share"}
_FOR_THE_PLANNER = {"probe_share", "feasible_set", "evidence_caps", "frank_wolfe_steps", "scale_terms"}
_FOR_THE_PLANNER |= {"giving_cost", "receiving_gain", "rank_sharpness", "variance_floor"}
_FOR_THE_PLANNER |= {"evaluation_weight", "difficulty_weight", "similarity_weight"}

# Parts of the paper that have shown no gain beside the curriculum. They are off unless tuned, or given priors.
_UNPROVEN = {"mode_switch": False, "evaluation_weight": 0.0, "difficulty_weight": 0.0, "similarity_weight": 0.0}
_TUNE_THE_UNPROVEN = {"switch_decay", "switch_loss_scale", "switch_outlier_stds", "hold_plan", "rank_sharpness"}


def _own_defaults(given: KeywordMap, algo_class: type) -> Keywords:
    preset = given.get("preset", "default")
    rest = preset == "default" and given.get("schedule") != "sequential"  # which asks for the plan's order
    own = {"preset": preset, "priors": None, "rest": rest, "adoption": True, "pooling": True}
    tuned = any(given[name] != getattr(PRESETS[preset], name) for name in given.keys() & _TUNE_THE_UNPROVEN)
    lean = preset == "default" and given.get("rest", rest) and not tuned and given.get("priors") is None
    return per_task_defaults(given, algo_class) | own | asdict(PRESETS[preset]) | (_UNPROVEN if lean else {})


def _preset(given: KeywordMap, algo_class: type) -> Keywords:
    if given.get("preset") != "paper":
        return {}
    uses_sac = issubclass(algo_class, SAC) and not issubclass(algo_class, DiscreteSAC)
    return {"shared_init": False} | (PAPER_SAC if uses_sac else {})


class CAMRL(MultiTaskAlgorithm):
    """Curriculum-based asymmetric multi-task reinforcement learning (Huang et al. 2023, arXiv 2211.03352).

    Each task has its own SB3 model, and the tasks help each other in three ways. Variants of one simulator learn in one
    network, a pool. A penalty in each model's loss, the pull, draws its weights toward its teachers', by a matrix B
    that a planner fills. And a curriculum decides who learns when, and lets a task start from another's weights.

    ``__init__`` describes ``tasks``, ``algo`` and the other named arguments. ``help("sb3_camrl.Independent")`` lists
    the settings of the run, the learner and the curriculum, such as ``normalize_obs`` and ``rest``. Those of transfer
    follow here, with the symbols of docs/method.md. Most users need none. Any that you give overrides the preset.

    :param preset: "default", or "paper" for the method as published, which also sets ``shared_init=False``. With SAC on
        Box actions it brings the paper's learner too: hidden sizes 128, 64, 32 and 16, batch 1280, learning rate 3e-4,
        gamma 0.99, tau 0.005, 4,000 steps of warm-up, and 200 steps followed by 200 updates. A suite's normalisation,
        reward scale and initial temperature stay.
    :param priors: What you know of the tasks, as a mapping, an array or the path of an ``.npy`` file. Difficulty ranks,
        ``{task: rank}``, set the curriculum's order and replace L_j in the l3 term; 1 is the easiest, and ties and gaps
        are allowed. A matrix of expected transfer, ``{source: {target: value}}``, replaces the probes: it is the l2
        term's key and, divided by its largest entry, the caps. Without priors, ``contexts`` give that matrix.
    :param adoption: With ``rest=True``, a task may start from the weights of a teacher that plays it well. Default
        True.
    :param pooling: With ``rest=True``, who learns as one: lists of tasks, False for nobody, or True, the default. Then
        tasks of one env class, with equal spaces and settings, start in a pool. They share a network, each keeps a
        correction of it, and those that conflict or gain nothing part. A teacher and a pupil with sparse
        rewards may also form a pool later, and the pupil then takes its weights even with ``adoption=False``.
        ``model.pools`` shows them.

    The pull:

    :param pull_strength: The weight lambda of the pull in each loss, or "auto" for l1 / 10. Default 0.03, paper "auto".
    :param pull_critic: Pull the critic too. "auto" does so only for on-policy learners. Default True, paper False.
    :param anchor: The point toward which a task is pulled: its sources' "mean", or their "sum" weighted by B. Default
        "mean", paper "sum".
    :param fresh_anchors: In lockstep, take the anchors before every round of updates and not once an epoch, since older
        ones hold a fast learner back. Default True, paper False.
    :param schedule: In "lockstep" all anchors are taken at one time. With "sequential" the tasks update in the plan's
        order, each toward its freshly updated sources. Default "lockstep", paper "sequential".
    :param solo_epochs: Epochs after the warm-up without pulls, probes or adoption. Variants pool even then. Default 1,
        paper 10.
    :param probe_share: The share of a task's steps that other tasks' policies play, unless it is in a pool. Default
        0.05, paper 0.1.

    The mode switch:

    :param mode_switch: If false, every epoch is a curriculum epoch. Default False, paper True.
    :param hold_plan: Keep pulling between curriculum epochs, so that the switch only decides when to plan. Default
        True, paper False.
    :param switch_decay: The constant a of the switch's indicator, which may be infinite. Default 1000.
    :param switch_loss_scale: The constant b of the indicator. If it is infinite, its term is removed. Default 0.025.
    :param switch_outlier_stds: The constant c of the indicator, in standard deviations. Default 2.

    The planner:

    :param use_planner: If false, each task is pulled equally toward all others, without probes. Default True.
    :param teach_all: A task teaches every other. If false, it teaches only those placed after it, and the l1 term has
        placed sources and unplaced targets. Default True, paper False.
    :param feasible_set: The set that a row of B must lie in: "box" or "simplex". Default "box".
    :param radius: The radius of that set. Default 1, paper 0.05.
    :param evidence_caps: Limit each entry of B by what the probes have shown. Default True, paper False.
    :param frank_wolfe_steps: The steps of the Frank-Wolfe solver for each row of B. Default 10.
    :param difficulty: L_t is 1 - mastery with "performance". With "policy_loss" it is the latest policy loss, which in
        A2C and PPO hovers around 0 on any task. Default "performance", paper "policy_loss".
    :param scale_terms: Divide the l1 term by T and by the mean squared norm of the weights, and each R by T^3. Default
        True, paper False.
    :param giving_cost: The constant mu1: the cost of what a task gives to others. Default 0.01.
    :param receiving_gain: The constant mu2: the gain from what a task receives. Default 0.01.
    :param rank_sharpness: The constant d: how sharply the smooth ranks tell two values apart. Default 10, paper 200.
    :param evaluation_weight: A factor on the l2 term, which ranks tasks by the probes. 0 removes it. Default 0, paper
        1.
    :param difficulty_weight: A factor on the l3 term, which ranks tasks by difficulty. Default 0, paper 1.
    :param similarity_weight: A factor on the l4 term, which ranks tasks by similarity. Default 0, paper 1.
    :param variance_floor: The constant eps, which is added to the variances behind the terms' weights. Default 0.01.

    ``mode_switch`` and the three weights also take the paper's values with ``rest=False``, with ``priors``, or if you
    change ``hold_plan``, ``rank_sharpness`` or a, b or c from its default.
    With ``rest=True``, a plan is made once in as many steps as an epoch of all tasks has. With a ``director`` of your
    own, only the settings of the pull apply, less ``solo_epochs``.
    """

    zoo_name = "camrl"
    method = Method(
        own_defaults=_own_defaults, preset=_preset, derived=(_UNPROVEN, {"rest", "priors", *_TUNE_THE_UNPROVEN})
    )

    def __init__(
        self,
        tasks: Tasks | VecEnv | None = None,
        algo: str | type | None = None,
        *,
        preset: str = "default",
        priors: Mapping[str, float] | Mapping[str, Mapping[str, float]] | ArrayLike | os.PathLike | None = None,
        **settings: Any,
    ) -> None:
        check_choice("preset", preset, PRESETS)
        super().__init__(tasks, algo, preset=preset, priors=priors, **settings)

    @property
    def transfer_matrix(self) -> np.ndarray:
        """A copy of B, of shape ``(T, T)``. Entry ``[source, target]`` is how much the source gives to the target."""
        if self._parts.own_director is None:
            transfer = self._coordinator.plan.transfer.copy()
            directive = self._parts.direction.directive
            if directive and directive.transfer is not None:  # the curriculum sets what a pool's variants receive
                variants = [self.task_names.index(name) for name in directive.variants]
                transfer[:, variants] = directive.transfer[:, variants]
            return transfer
        directed = getattr(self._parts.direction.directive, "transfer", None)
        return np.zeros((len(self.task_names),) * 2) if directed is None else directed.copy()

    @property
    def settings(self) -> Keywords:
        priors = None if self._priors_from_contexts else self._coordinator.priors
        return super().settings | {"priors": None if priors is None else priors.tolist()}

    @property
    def _priors_from_contexts(self) -> bool:
        return self._settings.own["priors"] is None and self._settings.own["contexts"] is not None

    @classmethod
    def _resolve(cls, tasks: TrainingTasks, given: KeywordMap, stored: Stored | None = None) -> Settings:
        if stored is None and tasks.given_env is not None and not can_pause(tasks.given_env):
            given = {"rest": False, **given}
        return super()._resolve(tasks, given, stored)

    def _check_settings(self) -> None:
        super()._check_settings()
        own = self._settings.own
        priors = None if own["priors"] is None else read_priors(own["priors"], self.task_names)
        transfer = TransferSettings(**{name: own[name] for name in _TRANSFER_NAMES})
        expected = Contexts(own["contexts"]).expected_transfer() if self._priors_from_contexts else priors
        self._coordinator = Coordinator(len(self.task_names), transfer, expected, self.seed)
        if own["n_workers"] and transfer.schedule == "sequential":
            raise ValueError("n_workers needs schedule='lockstep': with 'sequential' each task waits for the last.")
        if self._parts.own_director is None:
            self._warn_of_idle_settings()
            return
        unused = sorted(self._settings.chosen.intersection(_TRANSFER_NAMES) - _FOR_ANY_DIRECTOR)
        if priors is not None:
            unused.append("priors")
        if unused and not self._loaded:
            raise ValueError(f"{unused[0]} is a setting of CAMRL's own director, and yours takes its place.")
        if transfer.pull_strength == "auto":
            raise ValueError("pull_strength='auto' comes from CAMRL's own director. With yours, give a number.")

    def _warn_of_idle_settings(self) -> None:
        transfer = self._coordinator.settings
        priors = self._coordinator.priors
        if not transfer.use_planner:
            idle = _FOR_THE_PLANNER
            cause = "use_planner=False"
        elif priors is not None and priors.ndim == 2:
            idle = {"probe_share"}
            cause = "a matrix of priors, or contexts"
        else:
            return
        defaults = PRESETS[self._settings.own["preset"]]
        for name in () if self._loaded else sorted(self._settings.chosen & idle):
            if getattr(transfer, name) not in (0, getattr(defaults, name)):
                warnings.warn(f"{name} has no effect with {cause}.", stacklevel=2)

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
            measures_weights=self._parts.own_director is None,
        )

    def add_task(
        self,
        name: str,
        task: TaskSource,
        n_probe_episodes: int = _PROBE_EPISODES,
        *,
        task_kwargs: KeywordMap | None = None,
        context: Context | None = None,
    ) -> dict[str, float]:
        """Add a task that starts as a copy of the model that plays it best, with that model as its teacher in B.

        It has its own warm-up and schedules. All tasks then train on from new episodes, on the official simulators.

        :param name: The new task's name
        :param task: A Gymnasium id, a function that returns an env, or an env. Its observations may be no wider than
            the networks', and it must leave the common action space as it is.
        :param n_probe_episodes: Episodes that each existing policy plays on it. They count in ``num_timesteps``.
        :param task_kwargs: The new task's own settings. Only models with the same network as its own are tried.
        :param context: The numbers that describe it, if the model has ``contexts``. Then no policy is tried: the task
            starts from the policy of ``for_context``, and joins the nearest task's pool.
        :return: The mean return on the new task of each policy that was tried, by the name of that policy's task
        """
        if context is not None and n_probe_episodes != _PROBE_EPISODES:
            raise ValueError("n_probe_episodes has no effect with a context, since then no policy is tried.")
        check_count("n_probe_episodes", n_probe_episodes)
        candidate = editing.candidate(self, self._parts, name, task, task_kwargs, context, self._resolve)
        if context is not None:
            self._coordinator.add_task(variants.admit_at_context(self, self._parts, candidate))
            if self._priors_from_contexts:
                self._coordinator.priors = Contexts(self._settings.own["contexts"]).expected_transfer()
            return {}
        learners = self._group.learners
        seed = int(np.random.default_rng(None if self.seed is None else [self.seed, len(learners)]).integers(2**31))
        limit = self._settings.run.max_episode_steps
        alike = [each for each in learners if each.layout == candidate.layout]
        auditions = [Episodes(name, learner.name, n_probe_episodes, limit) for learner in alike]
        for _ in Evaluator(self).watch_own_envs(candidate.tasks.task_set, auditions, seed):
            pass
        returns = {each.player: float(np.mean(each.returns)) for each in auditions}
        if not all(map(math.isfinite, returns.values())):
            raise TaskFault(f"Task {name!r} gave a non-finite reward, and has not been added.")
        # Where no policy finds a reward, the one that is best at its own task has the most to pass on.
        mastery = dict(zip(self.task_names, self._coordinator.evidence.mastery(), strict=True))
        teacher = max(reversed(alike), key=lambda each: (returns[each.name], mastery[each.name]), default=None)
        editing.admit(self, self._parts, candidate, teacher)
        self._coordinator.add_task(None if teacher is None else learners.index(teacher))
        self._group.budget.task_steps[-1] = steps = sum(each.steps for each in auditions)
        self._group.probes.probe_steps += steps
        return returns

    def import_model(self, task: str, model: BaseAlgorithm | File, vec_normalize: Statistics = None) -> None:
        super().import_model(task, model, vec_normalize)
        self._coordinator.evidence.forget(self.task_names.index(task))

    def set_random_seed(self, seed: int | None = None) -> None:
        super().set_random_seed(seed)
        if seed is not None:
            self._coordinator.seed(seed)

    def dump_logs(self) -> None:
        if self._parts.own_director is None:
            self.logger.record("curriculum/indicator", self._coordinator.indicator)
            self.logger.record("curriculum/mode", int(self._coordinator.curriculum_epoch))
            self.logger.record("curriculum/duality_gap", self._coordinator.plan.duality_gap)
        self.logger.record("curriculum/transfer_mass", float(self.transfer_matrix.sum()))
        self.logger.record("curriculum/probe_steps", self._group.probes.probe_steps)
        super().dump_logs()
