"""SB3's plain MLP actors, bit for bit, without the checks and objects around them, which take longer than they do."""

from collections.abc import Callable

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import FlattenExtractor, MlpExtractor
from stable_baselines3.sac.policies import Actor, SACPolicy
from torch import nn

from sb3_camrl.learners.learner import Learner
from sb3_camrl.learners.parameters import is_intercepted

_KERNELS: dict[type, Callable[[th.Tensor], th.Tensor]] = {nn.ReLU: th.relu_, nn.Tanh: th.tanh_}


class PlainActor:
    """A learner's actor, for as long as its layers stay where they are. Inputs are standardised batches."""

    def __init__(self, policy: SACPolicy | ActorCriticPolicy, layers: list[nn.Module]) -> None:
        self._policy = policy
        self._layers = list(map(_as_function, layers))
        self.is_discrete = isinstance(policy.action_space, spaces.Discrete)

    def _outputs(self, inputs: np.ndarray) -> th.Tensor:
        values = th.from_numpy(inputs.reshape(len(inputs), -1).copy())
        for layer in self._layers:
            values = layer(values)
        return values

    def chances(self, inputs: np.ndarray) -> np.ndarray:
        """Each discrete action's probability."""
        logits = self._outputs(inputs)
        return (logits - logits.logsumexp(dim=-1, keepdim=True)).softmax(dim=-1).numpy()

    def means(self, inputs: np.ndarray) -> np.ndarray:
        """The deterministic continuous actions. Those of PPO and A2C have yet to be clipped."""
        outputs = self._outputs(inputs)
        shape = (-1, *(self._policy.action_space.shape or ()))
        if self._policy.squash_output:
            return self._policy.unscale_action(outputs.tanh_().numpy().reshape(shape))
        return outputs.numpy().reshape(shape)

    def act(self, inputs: np.ndarray) -> np.ndarray:
        """Act as ``evaluate`` does by default."""
        return draw(self.chances(inputs)) if self.is_discrete else self.means(inputs)


def _as_function(layer: nn.Module) -> Callable[[th.Tensor], th.Tensor]:
    """The layer without gradients. The common ones go straight to their kernels."""
    if type(layer) is nn.Linear and layer.bias is not None:
        bias = layer.bias.detach()
        weight = layer.weight.detach().T
        return lambda inputs: th.addmm(bias, inputs, weight)
    return _KERNELS.get(type(layer)) or th.no_grad()(layer.forward)


def draw(chances: np.ndarray) -> np.ndarray:
    """An action for each row, by the race with which ``th.multinomial`` draws."""
    waits = th.empty(chances.shape, dtype=th.float32).exponential_()
    return (chances / waits.numpy()).argmax(axis=-1)


def plain_actor(learner: Learner) -> PlainActor | None:
    """The learner's actor as a ``PlainActor``, or None if its ``predict`` would run anything but SB3's own code."""
    policy = learner.model.policy
    if not _is_plain(learner):
        return None
    if type(policy) is SACPolicy and type(policy.actor) is Actor:
        extractor = policy.actor.features_extractor
        hidden = policy.actor.latent_pi
        last = policy.actor.mu
    elif type(policy) is ActorCriticPolicy and type(policy.mlp_extractor) is MlpExtractor:
        extractor = policy.pi_features_extractor
        hidden = policy.mlp_extractor.policy_net
        last = policy.action_net
    else:
        return None
    if type(extractor) is not FlattenExtractor or type(hidden) is not nn.Sequential:
        return None
    policy.set_training_mode(False)  # as predict does, for a layer such as Dropout
    return PlainActor(policy, [*hidden, last])


def _is_plain(learner: Learner) -> bool:
    model = learner.model
    parts = [model, *model.policy.modules()]
    return (
        type(learner).predict is Learner.predict
        and type(model).predict is BaseAlgorithm.predict
        and not (model.use_sde or is_intercepted(*parts))
        and not any(map(_has_patched_method, parts))
        and isinstance(model.observation_space, spaces.Box)
        and model.observation_space.dtype == np.float32
        and isinstance(model.action_space, spaces.Box | spaces.Discrete)
        and all(each.is_cpu and np.isfinite(each.numpy(force=True)).all() for each in model.policy.parameters())
    )


def _has_patched_method(part: object) -> bool:
    return any(callable(value) and callable(getattr(type(part), name, None)) for name, value in vars(part).items())
