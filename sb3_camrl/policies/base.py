"""What the SAC and the actor-critic forms of the policies share."""

import inspect
from collections.abc import Mapping
from typing import Any, ClassVar, cast

import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from torch import nn

from sb3_camrl.multitask.checks import check_choice, check_flag
from sb3_camrl.multitask.spaces import TASK_KEY, by_key
from sb3_camrl.policies.features import TaskFeatures
from sb3_camrl.policies.gradients import make_rule
from sb3_camrl.policies.gradients.rule import GradientRule
from sb3_camrl.policies.networks import ConditionedMlp, Sizes
from sb3_camrl.policies.steps import MeanStep, RuleStep
from sb3_camrl.type_aliases import Keywords


def _keywords(network_class: type) -> Keywords:
    parameters = inspect.signature(network_class).parameters
    return {name: each.default for name, each in parameters.items() if each.default is not each.empty}


class TaskPolicy(BasePolicy):
    """The base class of all our policies, with their constructor. It comes before SB3's class among their bases."""

    network_class: ClassVar[type[nn.Module]] = ConditionedMlp
    own_defaults: ClassVar[Keywords] = {}
    """Keywords of this kind of policy, beside those of its ``network_class``."""
    share_features_extractor: bool

    def __init__(self, *args: Any, project_gradients: bool | None = None, **kwargs: Any) -> None:
        """Build the networks.

        :param args: The spaces and the learning rate's schedule, as for SB3's policies
        :param gradients: How ``optimizer_step`` combines the tasks' gradients: "mean", "pcgrad", "cagrad" or "gradnorm"
        :param gradients_kwargs: That rule's settings
        :param project_gradients: The same as ``gradients="pcgrad"``
        :param kwargs: Those in the class's docstring, and those of SB3's ``SACPolicy`` or ``ActorCriticPolicy`` except
            ``use_sde``
        """
        if kwargs.get("use_sde"):
            raise ValueError(f"{type(self).__name__} does not support use_sde.")
        own: Keywords = {"project_gradients": False, "gradients": None, "gradients_kwargs": None}
        own |= _keywords(self.network_class) | self.own_defaults
        own |= {name: kwargs.pop(name) for name in own if name in kwargs}
        if project_gradients is not None:
            check_flag("project_gradients", project_gradients)
            own["project_gradients"] = project_gradients
        if own["gradients"] is None:
            own["gradients"] = "pcgrad" if own["project_gradients"] else "mean"
        if own["project_gradients"] and own["gradients"] != "pcgrad":
            raise ValueError(f"gradients={own['gradients']!r} rules out PCGradPolicy and project_gradients.")
        self.own_settings = own  # before SB3's constructor, which builds the networks
        super().__init__(*args, **kwargs)
        self.gradient_rules = self._make_rules()

    def _make_rules(self) -> nn.ModuleDict:
        """A gradient rule for each optimizer, or none for the mean."""
        name = self.own_settings["gradients"]
        kwargs = self.own_settings["gradients_kwargs"]
        n_tasks = spaces.flatdim(by_key(self.observation_space)[TASK_KEY])
        rules = nn.ModuleDict()
        for part in ("actor", "critic") if hasattr(self, "critic") else ("actor",):
            if (rule := make_rule(name, n_tasks, {} if kwargs is None else kwargs)) is not None:
                if not rule.watched(getattr(self, part, self)):
                    raise ValueError(f"gradients={name!r} needs a layer that the tasks share. Add one to net_arch.")
                rules[part] = rule
        return rules

    def make_features_extractor(self) -> TaskFeatures:
        return TaskFeatures(self.observation_space, self.features_extractor_class, self.features_extractor_kwargs)

    def make_network(self, sizes: Sizes) -> nn.Module:
        return self.network_class(sizes, **{name: self.own_settings[name] for name in _keywords(self.network_class)})

    def make_actor_network(self, sizes: Sizes) -> nn.Module:
        return self.make_network(sizes)

    def begin_step(self, part: str = "actor") -> MeanStep:
        """:param part: "actor" or "critic". The actor-critic forms have one optimizer for both."""
        check_choice("part", part, ["actor", "critic"])
        network = getattr(self, part, self)
        if not self.gradient_rules:
            return MeanStep(network.optimizer)
        rule = cast(GradientRule, self.gradient_rules["actor" if network is self else part])
        return RuleStep(network, network.optimizer, rule)

    def optimizer_step(self, losses: th.Tensor, part: str = "actor", max_grad_norm: float | None = None) -> None:
        """Step on one loss per task, along their gradients as ``gradients`` combines them.

        :param losses: Each task's loss, of shape ``(T,)``
        :param part: "actor", or "critic" for SAC's critics
        :param max_grad_norm: The norm to which the combined gradient is clipped, or None
        """
        self.begin_step(part).take(losses, max_grad_norm, errors=losses if part == "critic" else None)

    def load_state_dict(self, state_dict: Mapping[str, Any], *args: Any, **kwargs: Any) -> Any:
        """The weights may have been trained under another gradient rule, and then this one keeps its state."""
        own = self.gradient_rules.state_dict(prefix=(prefix := "gradient_rules."))
        given = {name: each for name, each in state_dict.items() if name in own or not name.startswith(prefix)}
        return super().load_state_dict(own | given, *args, **kwargs)

    def _get_constructor_parameters(self) -> Keywords:
        sharing = {"share_features_extractor": self.share_features_extractor}  # which SB3 leaves out
        return super()._get_constructor_parameters() | sharing | self.own_settings
