"""A policy's actions as vectors, and the loss with which it imitates others.

A continuous action's vector lies between -1 and 1. A discrete one's has the probability of each choice.
"""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import PyTorchObs

from sb3_camrl.learners.parameters import q_networks, set_eval_mode
from sb3_camrl.multitask.spaces import Observation


def action_vectors(space: spaces.Space, actions: np.ndarray) -> np.ndarray:
    """:param actions: A batch, as a policy's ``predict`` gives it"""
    rows = np.reshape(actions, (len(actions), -1))
    if isinstance(space, spaces.Box):
        middle, half_range = _box(space)
        return ((rows - middle) / half_range).astype(np.float32)
    one_hots = [
        np.eye(n, dtype=np.float32)[column] for n, column in zip(_choices(space), rows.T.astype(int), strict=True)
    ]
    return np.concatenate(one_hots, axis=1)


def policy_vectors(policy: BasePolicy, inputs: Observation, masks: np.ndarray | None = None) -> np.ndarray:
    """Those of the policy as ``evaluate`` plays it: greedily, unless it has odds of discrete actions."""
    with th.no_grad():
        outputs = _outputs(policy, inputs, masks)
    if isinstance(policy.action_space, spaces.Box):
        return outputs.clamp(-1, 1).cpu().numpy()
    if q_networks(policy):
        return action_vectors(policy.action_space, outputs.argmax(dim=1).cpu().numpy())
    return outputs.exp().cpu().numpy()


def imitation_loss(policy: BasePolicy, inputs: Observation, vectors: np.ndarray) -> th.Tensor:
    """Huber's loss for continuous actions, and else the cross-entropy. A policy's own noise is left as it is."""
    outputs = _outputs(policy, inputs)
    targets = th.as_tensor(vectors, device=outputs.device)
    if not isinstance(policy.action_space, spaces.Box):
        return -(targets * outputs).sum(dim=1).mean()
    is_clipped_to_target = (targets.abs() >= 1) & (outputs * targets > 1)
    return th.nn.functional.smooth_l1_loss(th.where(is_clipped_to_target, targets, outputs), targets, beta=0.2)


def _outputs(policy: BasePolicy, inputs: Observation, masks: np.ndarray | None = None) -> th.Tensor:
    set_eval_mode(policy)
    return policy_outputs(policy, policy.obs_to_tensor(inputs)[0], masks)


def policy_outputs(policy: Any, observations: PyTorchObs, masks: np.ndarray | None = None) -> th.Tensor:
    """Continuous actions as vectors, not yet clipped, or the log-probabilities of discrete ones."""
    space = policy.action_space
    if isinstance(space, spaces.Box):
        actions = policy._predict(observations, deterministic=True).flatten(1)
        middle, half_range = (actions.new_tensor(each) for each in _box(space))
        return actions if policy.squash_output else (actions - middle) / half_range
    if networks := q_networks(policy):
        values = networks[0](observations)
        return values.reshape(len(values), -1, int(space.n)).mean(dim=1).log_softmax(dim=1)
    if hasattr(policy, "actor"):
        return policy.actor.log_probs(observations)
    wrapper = policy.get_distribution(observations, **{} if masks is None else {"action_masks": masks})
    parts = getattr(wrapper, "distributions", None) or wrapper.distribution
    if isinstance(parts, th.distributions.Bernoulli):
        return th.nn.functional.logsigmoid(th.stack([-parts.logits, parts.logits], dim=2)).flatten(1)
    return th.cat([each.logits for each in (parts if isinstance(parts, list) else [parts])], dim=1)


def _box(space: spaces.Box) -> tuple[np.ndarray, np.ndarray]:
    """Its middle and half its range, which is taken as 1 for an action that has no range."""
    half_range = (space.high - space.low).ravel() / 2
    return (space.high + space.low).ravel() / 2, np.where(half_range > 0, half_range, 1)


def _choices(space: spaces.Space) -> list[int]:
    if isinstance(space, spaces.MultiBinary):
        return [2] * space.shape[0]
    return np.ravel(space.nvec).tolist() if isinstance(space, spaces.MultiDiscrete) else [spaces.flatdim(space)]
