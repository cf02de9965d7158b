"""The base of the baselines that keep all tasks in one SB3 policy."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3 import SAC
from stable_baselines3.common.utils import get_parameters_by_name

from sb3_camrl import policies
from sb3_camrl.baselines.actor_critic_update import ActorCriticUpdate
from sb3_camrl.baselines.replay import SharedReplayBuffer
from sb3_camrl.baselines.sac_update import SacUpdate, give_each_task_a_temperature
from sb3_camrl.baselines.update import SharedUpdate
from sb3_camrl.learners.algorithms import ALGORITHMS
from sb3_camrl.learners.fit import check_fit
from sb3_camrl.learners.lockstep import LockstepAlgorithm
from sb3_camrl.learners.spec import LearnerSpec
from sb3_camrl.multitask.checks import check_choice, check_positive
from sb3_camrl.multitask.samplers import make_sampler
from sb3_camrl.multitask.spaces import TASK_KEY, Observation

_KINDS = {name: getattr(policies, name) for name in policies.__all__}
_STOCK_NAMES = ("MlpPolicy", "CnnPolicy", "MultiInputPolicy")  # each stands for the algorithm's default
_NEED_PINNED_SLOTS = {"simulator": "envpool", "on_fault": "set_aside", "reward_scale": "auto"}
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


class SharedAlgorithm(LockstepAlgorithm[SharedUpdate]):
    """A stock SB3 model holds the policy, the optimizers and the settings, and an update of ours trains it."""

    model: Any
    """That SB3 model. It sees the task-set env's spaces, and normalised observations if those are on."""

    _algos: ClassVar[tuple[str, ...]] = ("SAC", "PPO", "A2C")
    _default_policy: ClassVar[str] = "MultiTaskPolicy"
    _sac_update: ClassVar[type[SacUpdate]] = SacUpdate
    _actor_critic_update: ClassVar[type[ActorCriticUpdate]] = ActorCriticUpdate

    @classmethod
    def _learner_class(cls, algo: Any, actions: spaces.Space) -> Any:
        if algo is None:
            algo = cls._algos[0] if isinstance(actions, spaces.Box) or "PPO" not in cls._algos else "PPO"
        name = algo.upper() if isinstance(algo, str) else next((n for n in ALGORITHMS if ALGORITHMS[n] is algo), algo)
        check_choice(f"{cls.__name__}'s algo", name, cls._algos)
        if name == "SAC" and not isinstance(actions, spaces.Box):
            advice = "algo='PPO'" if "PPO" in cls._algos else "MultiTaskPPO"
            raise ValueError(f"{cls.__name__}'s SAC needs Box actions, and these tasks have {actions}. Use {advice}.")
        return ALGORITHMS[name]

    def _own_defaults(self, off_policy: bool) -> dict[str, Any]:
        """The settings that are not the learner's."""
        return {"sampler": None, "sampler_kwargs": None} | ({"max_grad_norm": None} if off_policy else {})

    def _configure(self, settings: dict[str, Any]) -> None:
        algo_class = self._learner_class(settings.pop("algo", None), self.action_space)
        defaults = self._own_defaults(algo_class is SAC)
        self._own = {name: settings.pop(name, default) for name, default in defaults.items()}
        policy = self._policy_class(settings.pop("policy", None), algo_class is SAC)
        self._spec = LearnerSpec.checked(algo_class, policy, settings, [*self._setting_names(), *defaults])
        check_fit(self._spec, self._bench, shared=True)
        if unsupported := [name for name in _NOT_IMPLEMENTED if settings.get(name)]:
            raise ValueError(f"{type(self).__name__} does not implement {unsupported[0]}.")
        if self._own.get("max_grad_norm") is not None:
            check_positive("max_grad_norm", self._own["max_grad_norm"])
        if self._own["sampler"] is not None:
            self._curricula.add(make_sampler(self._own["sampler"], self.task_names, self._own["sampler_kwargs"] or {}))
            for name, value in _NEED_PINNED_SLOTS.items():
                if getattr(self._run, name) == value:
                    raise ValueError(f"{name}={value!r} needs each env to keep its task, so it rules out a sampler.")
        elif self._own["sampler_kwargs"]:
            raise ValueError("sampler_kwargs were given without a sampler.")

    def _policy_class(self, policy: Any, off_policy: bool) -> Any:
        """Either form of one of our policies stands for the form that the learner needs."""
        if policy is None or policy in _STOCK_NAMES:
            policy = self._default_policy
        base = policies.MultiTaskPolicy if off_policy else policies.MultiTaskActorCriticPolicy
        if isinstance(policy, type) and issubclass(policy, base):
            return policy
        name = policy.__name__ if policy in _KINDS.values() else policy
        check_choice(f"policy, unless a subclass of {base.__name__},", name, _KINDS)
        kind = name.removesuffix("Policy").removesuffix("ActorCritic")
        return _KINDS[kind + ("Policy" if off_policy else "ActorCriticPolicy")]

    def _require_policy(self, kind: str) -> None:
        needed = _KINDS[f"{kind}Policy"], _KINDS[f"{kind}ActorCriticPolicy"]
        if not issubclass(self._spec.policy, needed):
            raise ValueError(f"{type(self).__name__}'s policy must be {kind}Policy, not {self._spec.policy.__name__}.")

    def _settings(self) -> dict[str, Any]:
        policy = self._spec.policy
        return self._spec.settings() | self._own | {"policy": policy.__name__ if policy in _KINDS.values() else policy}

    def _policy_kwargs(self) -> dict[str, Any]:
        return dict(self._spec.kwargs.get("policy_kwargs") or {})

    def _learner_kwargs(self) -> dict[str, Any]:
        return self._spec.kwargs | {"policy_kwargs": self._policy_kwargs()}

    def _setup_model(self) -> None:
        n_tasks, kwargs = len(self.task_names), self._learner_kwargs()
        if self._spec.algo_class is SAC:
            kwargs |= {"replay_buffer_class": SharedReplayBuffer, "replay_buffer_kwargs": {"n_tasks": n_tasks}}
            kwargs["n_steps"] = 1  # for now, or SB3 would warn that the buffer ignores them
        self.model = replace(self._spec, kwargs=kwargs).build(
            self.observation_space, self.action_space, n_tasks * self._run.envs_per_task, self.seed, self.device
        )
        self.policy = self.model.policy
        _fuse_adam(self.policy)
        if self.policy.own_settings["project_gradients"] and hasattr(self.policy, "distilled_outputs"):
            raise ValueError("PCGrad needs a shared network, and in DistralPolicy each task has its own.")
        if self.policy.own_settings["project_gradients"] and get_parameters_by_name(self.policy, ["running_"]):
            raise ValueError("PCGrad cannot split batch normalisation by task. Use LayerNorm in the feature extractor.")
        if self._spec.algo_class is SAC:
            self.model.buffer_size *= n_tasks
            self.model.n_steps = self._spec.kwargs.get("n_steps", 1)
            give_each_task_a_temperature(self.model, n_tasks)
        self._assemble({"shared": self.model}, shared=True)

    def _running_engine(self) -> AbstractContextManager[SharedUpdate]:
        update_class = self._sac_update if self._learners.off_policy else self._actor_critic_update
        return nullcontext(update_class(self._learners, self._own))

    def _act(self, task: int, observation: Observation, deterministic: bool) -> np.ndarray:
        one_hot = np.zeros(spaces.flatdim(self._bench.observation_space[TASK_KEY]), np.float32)
        one_hot[task - len(self.task_names)] = 1  # frame stacking has the newest copy last
        inputs = self._bench.spaces.with_task(observation, one_hot)
        key = next(iter(inputs))
        batch_shape = inputs[key].shape[: inputs[key].ndim - len(self._bench.observation_space[key].shape or ())]
        inputs[TASK_KEY] = np.tile(one_hot, (*batch_shape, 1))
        return self.model.predict(inputs, deterministic=deterministic)[0]
