"""Subclasses of a stock policy for what no stock layer computes.

Each class is made inside a function and names nothing of this package, so that SB3 pickles it whole into an export.
"""

from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn

from sb3_camrl.multitask.spaces import Observation


def wrapping_actions(base: type, heads: list[str], n_common: int, has_logits: bool) -> type:
    """A policy whose heads have ``n_common`` actions, of which action ``a`` stands for its own ``a mod n``.

    :param heads: The paths of the linear layers whose outputs are (quantiles, actions), flattened
    :param has_logits: Those outputs are logits, and not Q-values.
    """

    def merge_twins(head: Any, _inputs: tuple, outputs: th.Tensor) -> th.Tensor:
        by_action = outputs.unflatten(1, (-1, n_common))
        padded = nn.functional.pad(by_action, (0, -n_common % head.n_own), value=-th.inf)
        twins = padded.unflatten(2, (-1, head.n_own))  # (rows, quantiles, twins, own actions)
        if has_logits and not head.greedy:
            return twins.logsumexp(dim=2).flatten(1)
        best = twins.mean(dim=1, keepdim=True).argmax(dim=2, keepdim=True)
        return twins.take_along_dim(best, dim=2).flatten(1)

    class WrappingPolicy(base):
        wide_heads = heads
        n_wide_actions = n_common

        def __init__(self, *args: Any, **kwargs: Any) -> None:
            super().__init__(*args, **kwargs)
            for head in map(self.get_submodule, heads):
                head.n_own = int(self.action_space.n)
                head.greedy = False
                head.out_features = head.out_features // head.n_own * n_common
                for tensor in (head.weight, head.bias):  # in place, since the optimizer holds them
                    tensor.data = tensor.new_zeros(head.out_features, *tensor.shape[1:])
                head.register_forward_hook(merge_twins)

        def predict(
            self,
            observation: Observation,
            state: tuple[np.ndarray, ...] | None = None,
            episode_start: np.ndarray | None = None,
            deterministic: bool = False,
        ) -> tuple[np.ndarray, tuple[np.ndarray, ...] | None]:
            try:
                for head in map(self.get_submodule, heads):
                    head.greedy = deterministic  # the likeliest twin decides, and not the twins' sum
                return super().predict(observation, state, episode_start, deterministic)
            finally:
                for head in map(self.get_submodule, heads):
                    head.greedy = False

    return WrappingPolicy


def clipping_features(base: type, low: list[float], high: list[float]) -> type:
    """A policy that clips each of its flat features to these bounds."""

    def clip(_extractor: nn.Module, _inputs: tuple, features: th.Tensor) -> th.Tensor:
        return features.clamp(features.new_tensor(low), features.new_tensor(high))

    class ClippingPolicy(base):
        clips_features = True

        def __init__(self, *args: Any, **kwargs: Any) -> None:
            super().__init__(*args, **kwargs)
            for path, module in self.named_modules():
                if isinstance(module, BaseFeaturesExtractor) and path.endswith("features_extractor"):
                    module.register_forward_hook(clip)

    return ClippingPolicy
