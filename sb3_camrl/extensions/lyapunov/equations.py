"""The method's equations, on one row per transition. ``next_values`` are 0 where the episode terminated."""

import torch as th


def critic_target(costs: th.Tensor, next_values: th.Tensor, discounts: th.Tensor | float) -> th.Tensor:
    """c + gamma L_target(s', a'). Unlike SAC's it has no entropy term, which could make it negative."""
    return costs + discounts * next_values


def decrease(values: th.Tensor, next_values: th.Tensor, costs: th.Tensor, alpha3: float) -> th.Tensor:
    """L(s', a') - sg(L(s, a)) + alpha3 c. Its mean is D, and the condition for stability is D <= 0."""
    return next_values - values.detach() + alpha3 * costs


def actor_loss(decreases: th.Tensor, log_probs: th.Tensor, multiplier: th.Tensor, temperature: th.Tensor) -> th.Tensor:
    """lambda D + beta mean log pi(a|s)"""
    return multiplier * decreases.mean() + temperature * log_probs.mean()


def dual_loss(log_multiplier: th.Tensor, violation: th.Tensor) -> th.Tensor:
    """-log(multiplier) sg(violation): descending it raises a multiplier while its constraint is broken."""
    return -(log_multiplier * violation.detach()).sum()
