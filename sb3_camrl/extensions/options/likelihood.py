"""The likelihood of episodes under options. Tensors are (episodes, steps, options), padded after each episode's end."""

from typing import NamedTuple

import torch as th
from torch.nn.functional import logsigmoid


class Terms(NamedTuple):
    log_choices: th.Tensor
    """log eta(h | s_t)"""
    log_actions: th.Tensor
    """log pi_h(a_t | s_t)"""
    stop_logits: th.Tensor
    """The logits of psi_h(s_t)"""


def transition(log_forward: th.Tensor, log_choices: th.Tensor, stop_logits: th.Tensor) -> th.Tensor:
    """log sum_h F(h) P(h' | h) for one step, where P(h' | h) = (1 - psi_h) [h' = h] + psi_h eta(h')."""
    stopped = th.logsumexp(log_forward + logsigmoid(stop_logits), dim=-1, keepdim=True)
    return th.logaddexp(log_forward + logsigmoid(-stop_logits), stopped + log_choices)


def log_likelihood(terms: Terms, lengths: th.Tensor) -> th.Tensor:
    """log sum_h F_last(h) for each episode. Its gradient is the paper's expectation-gradient."""
    (log_choices, log_actions, _), *later = zip(*(term.unbind(dim=1) for term in terms), strict=True)
    log_forward = [log_choices + log_actions]
    for log_choices, log_actions, stop_logits in later:
        log_forward.append(log_actions + transition(log_forward[-1], log_choices, stop_logits))
    return th.stack(log_forward)[lengths - 1, th.arange(len(lengths))].logsumexp(dim=-1)


def posterior(terms: Terms, lengths: th.Tensor) -> th.Tensor:
    """P(h_t = h | the whole episode), 0 in the padding. It is the log-likelihood's derivative by log pi_h."""
    log_actions = terms.log_actions.detach().requires_grad_()
    with th.enable_grad():
        total = log_likelihood(Terms(terms.log_choices, log_actions, terms.stop_logits), lengths).sum()
    return th.autograd.grad(total, log_actions)[0]
