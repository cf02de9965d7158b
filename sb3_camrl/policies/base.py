"""What the SAC and the actor-critic forms of the policies share."""

from typing import Any, ClassVar

import torch as th
from stable_baselines3.common.policies import BasePolicy
from torch import nn

from sb3_camrl.multitask.checks import check_choice, check_flag
from sb3_camrl.policies.features import TaskFeatures
from sb3_camrl.policies.networks import ConditionedMlp, Sizes
from sb3_camrl.policies.steps import MeanStep, ProjectedStep


class TaskPolicy(BasePolicy):
    """Comes before SB3's policy class among the bases, and takes that class's keywords.

    :param project_gradients: Whether ``optimizer_step`` applies PCGrad
    """

    network_class: ClassVar[Any] = ConditionedMlp
    own_defaults: ClassVar[dict[str, Any]] = {}
    """Keywords of this kind of policy."""
    share_features_extractor: bool

    def __init__(self, *args: Any, project_gradients: bool | None = None, **kwargs: Any) -> None:
        if kwargs.get("use_sde"):
            raise ValueError(f"{type(self).__name__} does not support use_sde.")
        own = {"project_gradients": False} | self.own_defaults
        own |= {name: kwargs.pop(name) for name in self.own_defaults if name in kwargs}
        if project_gradients is not None:
            check_flag("project_gradients", project_gradients)
            own["project_gradients"] = project_gradients
        self.own_settings = own  # before SB3's constructor, which builds the networks
        super().__init__(*args, **kwargs)

    def make_features_extractor(self) -> TaskFeatures:
        return TaskFeatures(self.observation_space, self.features_extractor_class, self.features_extractor_kwargs)

    def make_network(self, sizes: Sizes) -> nn.Module:
        return self.network_class(sizes)

    def make_actor_network(self, sizes: Sizes) -> nn.Module:
        return self.make_network(sizes)

    def begin_step(self, part: str = "actor") -> MeanStep:
        """:param part: "actor" or "critic". The actor-critic forms have one optimizer for both."""
        check_choice("part", part, ["actor", "critic"])
        network = getattr(self, part, self)
        step_class = ProjectedStep if self.own_settings["project_gradients"] else MeanStep
        return step_class(network, network.optimizer)

    def optimizer_step(self, losses: th.Tensor, part: str = "actor", max_grad_norm: float | None = None) -> None:
        """Step on one loss per task: along their mean gradient or, in ``PCGradPolicy``, the projected ones' mean."""
        self.begin_step(part).take(losses, max_grad_norm)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        sharing = {"share_features_extractor": self.share_features_extractor}  # which SB3 leaves out
        return super()._get_constructor_parameters() | sharing | self.own_settings
