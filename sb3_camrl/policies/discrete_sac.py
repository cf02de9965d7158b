"""The policies of ``DiscreteSAC``: a categorical actor, and critics that give every action's value at once."""

from typing import Any

import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import BaseModel, BasePolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, CombinedExtractor, NatureCNN, create_mlp
from stable_baselines3.common.type_aliases import PyTorchObs
from stable_baselines3.sac.policies import SACPolicy
from torch import nn

from sb3_camrl.multitask.checks import check_flag
from sb3_camrl.type_aliases import Keywords


def _mlp(kwargs: Keywords, n_more_outputs: int = 0) -> nn.Sequential:
    n_outputs = spaces.flatdim(kwargs["action_space"]) + n_more_outputs
    return nn.Sequential(*create_mlp(kwargs["features_dim"], n_outputs, kwargs["net_arch"], kwargs["activation_fn"]))


def _model_kwargs(kwargs: Keywords) -> Keywords:
    return {key: kwargs[key] for key in ("observation_space", "action_space", "features_extractor", "normalize_images")}


class DiscreteActor(BasePolicy):
    def __init__(self, kwargs: Keywords) -> None:
        super().__init__(**_model_kwargs(kwargs))
        self.logits = _mlp(kwargs)

    def log_probs(self, observations: PyTorchObs) -> th.Tensor:
        """(rows, actions)"""
        return self.logits(self.extract_features(observations, self.features_extractor)).log_softmax(dim=1)

    def forward(self, observations: PyTorchObs, deterministic: bool = False) -> th.Tensor:
        log_probs = self.log_probs(observations)
        return log_probs.argmax(dim=1) if deterministic else th.multinomial(log_probs.exp(), 1)[:, 0]

    def _predict(self, observation: PyTorchObs, deterministic: bool = False) -> th.Tensor:
        return self(observation, deterministic)


class DiscreteCritic(BaseModel):
    features_extractor: BaseFeaturesExtractor

    def __init__(self, kwargs: Keywords, dueling: bool) -> None:
        super().__init__(**_model_kwargs(kwargs))
        self.dueling = dueling
        self.share_features_extractor = kwargs["share_features_extractor"]
        self.q_networks = nn.ModuleList(_mlp(kwargs, int(dueling)) for _ in range(kwargs["n_critics"]))

    def forward(self, observations: PyTorchObs) -> th.Tensor:
        """(critics, rows, actions). With dueling heads, Q = V + A - mean A."""
        with th.set_grad_enabled(th.is_grad_enabled() and not self.share_features_extractor):  # as in SB3's SAC
            features = self.extract_features(observations, self.features_extractor)
        outputs = th.stack([network(features) for network in self.q_networks])
        if not self.dueling:
            return outputs
        values = outputs[..., :1]
        advantages = outputs[..., 1:]
        return values + advantages - advantages.mean(dim=-1, keepdim=True)


class DiscreteSACPolicy(SACPolicy):
    """Takes ``SACPolicy``'s keywords. Behind ``NatureCNN`` there are no hidden layers by default, else two of 128.

    :param dueling: Each critic gives a state value and the actions' advantages.
    """

    default_extractor: type[BaseFeaturesExtractor] | None = None

    def __init__(self, *args: Any, dueling: bool = False, **kwargs: Any) -> None:
        check_flag("dueling", dueling)
        self.dueling = dueling
        if self.default_extractor is not None:
            kwargs.setdefault("features_extractor_class", self.default_extractor)
        if kwargs.get("net_arch") is None:
            kwargs["net_arch"] = [] if kwargs.get("features_extractor_class") is NatureCNN else [128, 128]
        if kwargs.get("optimizer_class", th.optim.Adam) is th.optim.Adam and kwargs.get("optimizer_kwargs") is None:
            kwargs["optimizer_kwargs"] = {"fused": True}  # one kernel, where the default loops over the tensors
        super().__init__(*args, **kwargs)

    def make_actor(self, features_extractor: BaseFeaturesExtractor | None = None) -> Any:
        return DiscreteActor(self._update_features_extractor(self.actor_kwargs, features_extractor)).to(self.device)

    def make_critic(self, features_extractor: BaseFeaturesExtractor | None = None) -> Any:
        kwargs = self._update_features_extractor(self.critic_kwargs, features_extractor)
        return DiscreteCritic(kwargs, self.dueling).to(self.device)

    def _get_constructor_parameters(self) -> Keywords:
        own = {"dueling": self.dueling, "share_features_extractor": self.share_features_extractor}
        return super()._get_constructor_parameters() | own


class CnnPolicy(DiscreteSACPolicy):
    default_extractor = NatureCNN


class MultiInputPolicy(DiscreteSACPolicy):
    default_extractor = CombinedExtractor
