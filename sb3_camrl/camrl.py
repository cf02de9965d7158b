"""CAMRL: per-task SB3 models, and a coordinator that decides who teaches whom."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3 import SAC
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from sb3_camrl.algorithm.settings import field_names
from sb3_camrl.curriculum.coordinator import Coordinator
from sb3_camrl.curriculum.priors import read_priors
from sb3_camrl.curriculum.settings import PRESETS, TransferSettings
from sb3_camrl.learners.algorithms import resolve_algorithm
from sb3_camrl.learners.audition import audition
from sb3_camrl.learners.parameters import actor_parameters, gram_matrix, last_actor_layer
from sb3_camrl.learners.spec import copy_parameters, restore_parameters
from sb3_camrl.multitask.checks import check_choice, check_count
from sb3_camrl.multitask.sources import TaskSource
from sb3_camrl.multitask.spaces import Observation
from sb3_camrl.multitask.task_set import Tasks
from sb3_camrl.training.engine import PerTaskEngine, PullMode
from sb3_camrl.training.episodes import Episode
from sb3_camrl.training.ray.algorithm import DistributedAlgorithm

_METHOD_SETTINGS = ["preset", "priors", *field_names(TransferSettings)]
_PAPER_SAC = {
    "policy_kwargs": {"net_arch": [128, 64, 32, 16]},
    "batch_size": 1280,
    "learning_rate": 3e-4,
    "gamma": 0.99,
    "tau": 0.005,
    "learning_starts": 4000,
    "train_freq": 200,
    "gradient_steps": -1,
    "n_steps": 1,
}


class CAMRL(DistributedAlgorithm):
    """Curriculum-based asymmetric multi-task reinforcement learning (Huang et al. 2023, arXiv 2211.03352).

    Each task has its own SB3 model. Once an epoch the coordinator may plan an order of the tasks and a matrix B
    of how much each gives to each other, and a loss hook pulls every model's weights toward its teachers'.

    :param tasks: A suite's name, one task, a list of tasks, a mapping from names to tasks, or a ``TaskSet``.
        A task is a Gymnasium id, a function that returns an env, or an env.
    :param algo: "SAC", "A2C", "PPO", "DiscreteSAC", "TD3", "DDPG", "TQC", "CrossQ" or a subclass of one.
        The default is SAC for Box actions and A2C for the others.
    :param preset: "default", or "paper" for the method as published.
    :param priors: One difficulty rank per task, or a matrix of expected transfer, as a mapping, an array or
        the path of an ``.npy`` file.
    :param settings: Any setting in docs/reference.md or docs/method.md, or any keyword of the SB3 class.
    """

    zoo_name = "camrl"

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
        return self._coordinator.plan.transfer.copy()

    @classmethod
    def _adapt_defaults(cls, defaults: dict[str, Any], given: dict[str, Any], actions: spaces.Space) -> dict[str, Any]:
        defaults = super()._adapt_defaults(defaults, given, actions)
        if given.get("preset") != "paper":
            return defaults
        uses_sac = isinstance(actions, spaces.Box) and issubclass(
            resolve_algorithm((defaults | given).get("algo"), actions), SAC
        )
        return defaults | {"shared_init": False} | (_PAPER_SAC if uses_sac else {})

    @classmethod
    def _change_settings(cls, saved: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
        if changes.get("preset", saved["preset"]) != saved["preset"]:
            raise ValueError(f"The model was trained with preset={saved['preset']!r}. Change single settings instead.")
        earlier = {"fresh_anchors": False}  # as files from before that setting were trained
        return super()._change_settings(earlier | saved, changes)

    def _setting_names(self) -> list[str]:
        return super()._setting_names() + _METHOD_SETTINGS

    def _configure(self, settings: dict[str, Any]) -> None:
        method = {name: settings.pop(name) for name in _METHOD_SETTINGS if name in settings}
        self._preset, priors = method.pop("preset"), method.pop("priors")
        priors = None if priors is None else read_priors(priors, self.task_names)
        transfer = replace(PRESETS[self._preset], **method)
        self._coordinator = Coordinator(len(self.task_names), transfer, priors, self.seed)
        super()._configure(settings)
        if self._n_workers and transfer.schedule == "sequential":
            raise ValueError("n_workers needs schedule='lockstep': with 'sequential' each task waits for the last.")
        on_policy = issubclass(self._spec.algo_class, OnPolicyAlgorithm)
        pull_critic = on_policy if transfer.pull_critic == "auto" else transfer.pull_critic
        parts = ("actor", "critic") if pull_critic else ("actor",)
        self._pull_mode = PullMode(parts, transfer.schedule == "sequential", transfer.fresh_anchors)
        self._probe_share = transfer.probe_share

    def _adopt(self, models: list[Any]) -> None:
        super()._adopt(models)
        self._coordinator.active = self._learners.guard.active

    def add_task(self, name: str, task: TaskSource, n_probe_episodes: int = 4) -> None:
        """Add a task that starts as a copy of the model that plays it best, with that model as its teacher in B.

        :param task: A Gymnasium id, a function that returns an env, or an env. It must fit the networks' spaces.
        :param n_probe_episodes: Episodes that each existing policy plays on it. They count in ``num_timesteps``.
        """
        check_count("n_probe_episodes", n_probe_episodes)
        bench = self._bench_with(name, task)
        seed = int(np.random.default_rng(None if self.seed is None else [self.seed, len(self.models)]).integers(2**31))
        greedy = isinstance(self.action_space, spaces.Box)

        def act(player: int, observation: Observation) -> np.ndarray:
            return self._act(player, self._normalizer(observation), greedy)

        returns, steps = audition(bench.task_set, act, n_probe_episodes, seed, self._run.max_episode_steps)
        # Where no policy finds a reward, the one that is best at its own task has the most to pass on.
        source = int(np.lexsort((self._coordinator.evidence.mastery(), np.array(returns)))[-1])
        self._admit(bench, source)
        restore_parameters(self.models[name], copy_parameters(self._learners.models[source]))
        self._coordinator.add_task(source)
        self.num_timesteps += steps
        self._probes.probe_steps += steps

    def _settings(self) -> dict[str, Any]:
        priors = None if self._coordinator.priors is None else self._coordinator.priors.tolist()
        return super()._settings() | asdict(self._coordinator.settings) | {"preset": self._preset, "priors": priors}

    def _on_episode(self, episode: Episode) -> None:
        super()._on_episode(episode)
        self._coordinator.evidence.add(episode.task, episode.player, episode.total_reward, episode.success)

    def _end_epoch(self, engine: PerTaskEngine) -> None:
        models = self.models.values()
        if (policy_losses := engine.policy_losses()) is not None:  # None during the warm-up
            actor_gram = gram_matrix(map(actor_parameters, models))
            last_layer_gram = gram_matrix([last_actor_layer(model).weight] for model in models)
            self._coordinator.start_epoch(policy_losses, actor_gram, last_layer_gram)

    def _instruct(self, engine: PerTaskEngine) -> None:
        engine.set_pulls(self._coordinator.pulls())
        self._probes.odds = self._coordinator.probe_odds()

    def dump_logs(self) -> None:
        coordinator = self._coordinator
        self.logger.record("curriculum/indicator", coordinator.indicator)
        self.logger.record("curriculum/mode", int(coordinator.curriculum_epoch))
        self.logger.record("curriculum/transfer_mass", float(coordinator.plan.transfer.sum()))
        self.logger.record("curriculum/duality_gap", coordinator.plan.duality_gap)
        self.logger.record("curriculum/probe_steps", self._probes.probe_steps)
        super().dump_logs()

    def _state(self) -> dict[str, Any]:
        return super()._state() | {"coordinator": self._coordinator.state()}

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        self._coordinator.restore(state["coordinator"])
