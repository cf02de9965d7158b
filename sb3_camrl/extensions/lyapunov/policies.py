"""The policies of ``LyapunovAC``: SAC's actor with a target copy, and a critic that is never negative."""

from typing import Any, cast

import torch as th
from stable_baselines3.common.policies import ContinuousCritic
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, CombinedExtractor, NatureCNN
from stable_baselines3.common.type_aliases import PyTorchObs, Schedule
from stable_baselines3.sac.policies import Actor, SACPolicy
from torch import nn

from sb3_camrl.type_aliases import Keywords

# The width of f. With a single output, L would have to touch 0 wherever f changes sign.
_CRITIC_OUTPUTS = 16


class SquaredNorm(nn.Module):
    def forward(self, vectors: th.Tensor) -> th.Tensor:
        return vectors.square().sum(dim=1, keepdim=True)


class LyapunovCritic(ContinuousCritic):
    """L(s, a) = |f(s, a)|^2, with f a network like those of SAC's critic."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        for network in self.q_networks:
            assert isinstance(network, nn.Sequential)
            network[-1] = nn.Linear(cast(nn.Linear, network[-1]).in_features, _CRITIC_OUTPUTS)
            network.append(SquaredNorm())

    def value(self, observations: PyTorchObs, actions: th.Tensor) -> th.Tensor:
        """(rows, 1). Of several critics the highest counts, which for a cost is the cautious choice."""
        return th.stack(self(observations, actions)).amax(dim=0)


class LyapunovPolicy(SACPolicy):
    """Takes ``SACPolicy``'s keywords. There is one critic by default."""

    default_extractor: type[BaseFeaturesExtractor] | None = None
    actor_target: Actor

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        kwargs.setdefault("n_critics", 1)
        if self.default_extractor is not None:
            kwargs.setdefault("features_extractor_class", self.default_extractor)
        super().__init__(*args, **kwargs)

    def _build(self, lr_schedule: Schedule) -> None:
        super()._build(lr_schedule)
        self.actor_target = self.make_actor()
        self.actor_target.load_state_dict(self.actor.state_dict())
        self.actor_target.set_training_mode(False)

    def make_critic(self, features_extractor: BaseFeaturesExtractor | None = None) -> LyapunovCritic:
        return LyapunovCritic(**self._update_features_extractor(self.critic_kwargs, features_extractor)).to(self.device)

    def _get_constructor_parameters(self) -> Keywords:
        return super()._get_constructor_parameters() | {"share_features_extractor": self.share_features_extractor}


class CnnPolicy(LyapunovPolicy):
    default_extractor = NatureCNN


class MultiInputPolicy(LyapunovPolicy):
    default_extractor = CombinedExtractor
