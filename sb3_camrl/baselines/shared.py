"""The base of the baselines that keep all tasks in one SB3 policy."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3 import SAC
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.utils import get_parameters_by_name

from sb3_camrl import policies
from sb3_camrl.algorithm.base import MultiTaskAlgorithm
from sb3_camrl.algorithm.settings import Method, curriculum_defaults
from sb3_camrl.baselines.engines import plan_shared
from sb3_camrl.baselines.replay import SharedReplayBuffer, SharedSacLearner
from sb3_camrl.learners.algorithms import ALGORITHMS
from sb3_camrl.learners.building import learner_class
from sb3_camrl.learners.learner import Learner
from sb3_camrl.learners.sac_options import SacOptions
from sb3_camrl.multitask.checks import check_choice, check_positive
from sb3_camrl.multitask.normalization import ObservationNormalizer
from sb3_camrl.multitask.samplers import make_sampler
from sb3_camrl.multitask.sampling import Sampling
from sb3_camrl.multitask.spaces import TASK_KEY, Observation
from sb3_camrl.policies.base import TaskPolicy
from sb3_camrl.training.engines import Planner
from sb3_camrl.type_aliases import KeywordMap, Keywords
from sb3_camrl.updates.ppo import PpoLosses
from sb3_camrl.updates.sac import SacLosses

_KINDS = {name: getattr(policies, name) for name in policies.__all__}
_STOCK_NAMES = ("MlpPolicy", "CnnPolicy", "MultiInputPolicy")  # each stands for the algorithm's default
_NEED_PINNED_SLOTS = {"simulator": "envpool", "on_fault": "set_aside", "reward_scale": "auto"}
_PER_TASK_OPTIONS = ("critic_residual", "critic_bins", "action_entropy")
_NOT_IMPLEMENTED = (
    "use_sde",
    "optimize_memory_usage",
    "replay_buffer_class",
    "replay_buffer_kwargs",
    "rollout_buffer_class",
)


def _fuse_adam(policy: th.nn.Module) -> None:
    """One kernel, where torch's default loops over the tensors. A choice of the user's stays."""
    optimizers = [getattr(module, "optimizer", None) for module in policy.modules()]
    for group in (group for each in optimizers if type(each) is th.optim.Adam for group in each.param_groups):
        plain = all((p.is_cpu or p.is_cuda) and p.is_floating_point() and p.is_contiguous() for p in group["params"])
        if plain and group["fused"] is group["foreach"] is None and not group["differentiable"]:
            group["fused"] = True


def _check_gradients(policy: TaskPolicy) -> None:
    rule = f"gradients={policy.own_settings['gradients']!r}"
    if policy.gradient_rules and hasattr(policy, "distilled_outputs"):
        raise ValueError(f"{rule} needs a shared network, and in DistralPolicy each task has its own.")
    if policy.gradient_rules and get_parameters_by_name(policy, ["running_"]):
        raise ValueError(f"{rule} cannot split batch normalisation by task. Use LayerNorm in the feature extractor.")


def shared_method(
    name: str,
    algos: tuple[str, ...] = ("SAC", "PPO", "A2C"),
    policy: str = "MultiTaskPolicy",
    own_defaults: Callable[[bool], Keywords] = lambda off_policy: {},
    network: str | None = None,
    gradients: str | None = None,
) -> Method:
    """
    :param name: The class's, for errors
    :param policy: The default one
    :param own_defaults: Of the settings that only this baseline has
    :param network: The only kind of policy that it takes
    :param gradients: The only rule that it takes
    """

    def defaults(given: KeywordMap, algo_class: type) -> Keywords:
        clipping = {"max_grad_norm": None} if algo_class is SAC else {}
        common = {"sampler": None, "sampler_kwargs": None, "gradients": gradients, "gradients_kwargs": None}
        if gradients and given.get("gradients", gradients) != gradients:
            raise ValueError(f"{name}'s gradients must be {gradients!r}. MultiTaskSAC and MultiTaskPPO take any.")
        curriculum = curriculum_defaults(algo_class) | {"restarts": False}
        return common | curriculum | clipping | own_defaults(algo_class is SAC)

    def own_policy(given: str | type | None, algo_class: type) -> str | type:
        chosen = _policy(network or policy, given, algo_class)
        kind = _policy_class(chosen)
        if network and not issubclass(kind, _policy_class(_policy(network, None, algo_class))):
            raise ValueError(f"{name}'s policy must be {network}, not {kind.__name__}.")
        return chosen

    return Method(defaults, partial(_algo_class, name, algos), own_policy, shared=True)


def _algo_class(
    baseline: str, algos: tuple[str, ...], algo: str | type | None, actions: spaces.Space
) -> type[BaseAlgorithm]:
    if algo is None:
        algo = algos[0] if isinstance(actions, spaces.Box) or "PPO" not in algos else "PPO"
    name = next((name for name, cls in ALGORITHMS.items() if cls is algo or name.lower() == str(algo).lower()), algo)
    check_choice(f"{baseline}'s algo", name, algos)
    if name == "SAC" and not isinstance(actions, spaces.Box):
        advice = "algo='PPO'" if "PPO" in algos else "MultiTaskPPO"
        raise ValueError(f"{baseline}'s SAC needs Box actions, and these tasks have {actions}. Use {advice}.")
    return ALGORITHMS[str(name)]


def _policy(default: str, policy: str | type | None, algo_class: type) -> str | type:
    """A class of the user's, or the name of one of ours, of which either form stands for the one that is needed."""
    if policy is None or policy in _STOCK_NAMES:
        policy = default
    base = policies.MultiTaskPolicy if algo_class is SAC else policies.MultiTaskActorCriticPolicy
    if isinstance(policy, type) and issubclass(policy, base) and policy not in _KINDS.values():
        return policy
    name = policy.__name__ if isinstance(policy, type) and policy in _KINDS.values() else policy
    check_choice(f"policy, unless a subclass of {base.__name__},", name, _KINDS)
    kind = str(name).removesuffix("Policy").removesuffix("ActorCritic")
    return kind + ("Policy" if algo_class is SAC else "ActorCriticPolicy")


def _policy_class(policy: str | type) -> type:
    return policy if isinstance(policy, type) else _KINDS[policy]


def _give_each_task_a_temperature(model: SAC, n_tasks: int) -> None:
    if model.log_ent_coef is not None:
        model.log_ent_coef = model.log_ent_coef.detach().repeat(n_tasks).requires_grad_()
        model.ent_coef_optimizer = th.optim.Adam([model.log_ent_coef], lr=model.lr_schedule(1))


class SharedAlgorithm(MultiTaskAlgorithm):
    """A stock SB3 model holds the policy, the optimizers and the settings, and an update of ours trains it."""

    model: Any
    """That SB3 model. It sees the task-set env's spaces, and normalised observations if those are on."""

    _sac_losses: ClassVar[type[SacLosses]] = SacLosses
    _ppo_losses: ClassVar[type[PpoLosses]] = PpoLosses

    def _check_settings(self) -> None:
        own = self._settings.own
        spec = self._settings.learner
        unsupported = [name for name in _NOT_IMPLEMENTED if spec.kwargs.get(name)]
        unsupported += [
            name for name in _PER_TASK_OPTIONS if getattr(spec.options, name) is not getattr(SacOptions, name)
        ]
        if unsupported:
            raise ValueError(f"{type(self).__name__} does not implement {unsupported[0]}.")
        if own.get("max_grad_norm") is not None:
            check_positive("max_grad_norm", own["max_grad_norm"])
        if own["restarts"]:
            raise ValueError("restarts needs a model for each task, as in CAMRL and Independent. Here all share one.")
        if own["sampler"] is not None and (own["rest"] or self._parts.own_director is not None):
            rival = "rest=True" if own["rest"] else "a director"
            raise ValueError(f"A sampler and {rival} would both choose the tasks that play. Give only one.")
        if own["sampler"] is None and own["sampler_kwargs"]:
            raise ValueError("sampler_kwargs were given without a sampler.")
        if own["sampler"] is not None and self._tasks.batched:
            raise ValueError("Each env of a batched simulator keeps its task, which rules out a sampler.")
        for name, value in _NEED_PINNED_SLOTS.items() if own["sampler"] is not None else ():
            if self._settings.flat()[name] == value:
                raise ValueError(f"{name}={value!r} needs each env to keep its task, so it rules out a sampler.")

    def _learner_kwargs(self) -> Keywords:
        own = self._settings.own
        kwargs = self._settings.learner.kwargs
        rule = {name: own[name] for name in ("gradients", "gradients_kwargs")}
        policy_kwargs = kwargs.get("policy_kwargs") or {}
        if misplaced := sorted(rule.keys() & policy_kwargs.keys()):
            raise ValueError(f"Give {misplaced[0]} to {type(self).__name__} itself, not in policy_kwargs.")
        given = {name: value for name, value in rule.items() if value is not None}
        return kwargs | {"policy_kwargs": policy_kwargs | given}

    def _new_learners(self, pooled: ObservationNormalizer) -> list[Learner]:
        spec = self._settings.learner
        n_tasks = len(self.task_names)
        kwargs = self._learner_kwargs()
        if spec.algo_class is SAC:
            kwargs |= {"replay_buffer_class": SharedReplayBuffer, "replay_buffer_kwargs": {"n_tasks": n_tasks}}
            kwargs["n_steps"] = 1  # for now, or SB3 would warn that the buffer ignores them
        self.model = replace(spec, policy=_policy_class(spec.policy), kwargs=kwargs).build(
            self.observation_space, self.action_space, self.n_envs, self.seed, self.device
        )
        self.policy = self.model.policy
        _fuse_adam(self.policy)
        _check_gradients(self.policy)
        if spec.algo_class is SAC:
            self.model.buffer_size *= n_tasks
            self.model.n_steps = spec.kwargs.get("n_steps", 1)
            _give_each_task_a_temperature(self.model, n_tasks)
        kind = SharedSacLearner if spec.algo_class is SAC else learner_class(spec)
        return [kind("shared", self.model, spec, pooled, shared_by=n_tasks)]

    def _planner(self) -> Planner:
        losses = self._sac_losses if self._settings.learner.algo_class is SAC else self._ppo_losses
        return partial(plan_shared, losses, self._settings.own)

    def _setup_model(self) -> None:
        super()._setup_model()
        if (kind := self._settings.own["sampler"]) is not None:
            if self._tasks.known_tasks is not None and not self._loaded:  # any slot may play any task
                self._tasks.known_tasks.check_enough_envs(self.n_envs)
            sampler = make_sampler(kind, self.task_names, self._settings.own["sampler_kwargs"] or {})
            self._group.slots.samplers.by_family[None] = Sampling(sampler)

    def _act(self, tasks: np.ndarray, observation: Observation, deterministic: bool) -> np.ndarray:
        width = spaces.flatdim(self._tasks.observation_space[TASK_KEY])
        one_hots = np.eye(width, dtype=np.float32)[tasks - len(self.task_names)]  # frame stacking has the newest last
        inputs = self._tasks.spaces.with_task(observation, one_hots)
        key = next(iter(inputs))
        batch_shape = inputs[key].shape[: inputs[key].ndim - len(self._tasks.observation_space[key].shape or ())]
        inputs[TASK_KEY] = np.broadcast_to(one_hots, (*batch_shape, width)).copy()
        return super()._act(tasks, inputs, deterministic)
