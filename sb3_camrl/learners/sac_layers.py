"""What SAC's options put into an SB3 model, so that its own ``train()`` computes what ``sac_step`` does."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch as th
from stable_baselines3 import SAC
from stable_baselines3.common.distributions import SquashedDiagGaussianDistribution, TanhBijector
from stable_baselines3.sac.policies import SACPolicy
from torch import nn

from sb3_camrl.multitask.randomness import private_randomness
from sb3_camrl.type_aliases import Keywords
from sb3_camrl.updates.bins import bin_centres, cross_entropy, value_of


class ResidualLayers(nn.Sequential):
    """SB3's perceptron, in which each hidden layer but the first adds its input to its output."""

    def forward(self, inputs: th.Tensor) -> th.Tensor:
        first, first_activation, *others, head = self
        hidden = first_activation(first(inputs))
        for linear, activation in zip(others[::2], others[1::2], strict=True):
            hidden = hidden + activation(linear(hidden))
        return head(hidden)


def make_critics_residual(model: SAC) -> None:
    for network in (*model.critic.q_networks, *model.critic_target.q_networks):
        widths = [each.out_features for each in network.children() if isinstance(each, nn.Linear)][:-1]
        if len(widths) < 2 or len(set(widths)) > 1:
            raise ValueError(f"critic_residual needs two or more hidden layers of one width, not {widths}.")
        network.__class__ = ResidualLayers


class _BinnedValues(th.Tensor):
    """A critic's values, with the logits behind them. SB3's squared error of these becomes their cross-entropy."""

    logits: th.Tensor

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., object], types: Sequence[type], args: tuple = (), kwargs: Keywords | None = None
    ) -> object:
        if func is not nn.functional.mse_loss:
            return th.Tensor.__torch_function__(func, (th.Tensor,), args, kwargs)
        logits = args[0].logits
        losses = cross_entropy(logits, args[1].squeeze(1), bin_centres(logits.shape[1], logits.device))
        return 2 * losses.mean()  # which SB3 halves


def _values_of_bins(head: nn.Module, inputs: tuple, logits: th.Tensor) -> th.Tensor:
    values = value_of(logits, bin_centres(logits.shape[1], logits.device))[:, None]
    if logits.requires_grad:
        values = values.as_subclass(_BinnedValues)
        values.logits = logits
    return values


def give_critics_bins(model: Any, n_bins: int) -> None:
    _replace_heads(model.policy, n_bins)
    model.policy_class = partial(_policy_with_bins, model.policy_class, n_bins)  # for SB3's own save and load


def _save_without_bins(policy: SACPolicy, path: str) -> None:
    """``SACPolicy.load`` builds critics with one output, so the file gets fresh last layers of that shape."""
    with private_randomness(0):
        stock = type(policy)(**policy._get_constructor_parameters())  # noqa: SLF001 (as SB3's save does)
    stock.load_state_dict(policy.state_dict() | value_heads(stock))
    stock.save(path)


def _policy_with_bins(policy_class: type[SACPolicy], n_bins: int, *args: Any, **kwargs: Any) -> SACPolicy:
    policy = policy_class(*args, **kwargs)
    _replace_heads(policy, n_bins)
    return policy


def _replace_heads(policy: Any, n_bins: int) -> None:
    trained = policy.critic.optimizer.param_groups[0]["params"]
    for network, target in zip(policy.critic.q_networks, policy.critic_target.q_networks, strict=True):
        old = network[-1]
        for each in (network, target):
            each[-1] = nn.Linear(old.in_features, n_bins, device=old.weight.device)
            each[-1].register_forward_hook(_values_of_bins)
        target[-1].load_state_dict(network[-1].state_dict())
        new = dict(zip(old.parameters(), network[-1].parameters(), strict=True))
        trained[:] = [new.get(each, each) for each in trained]
    policy.save = partial(_save_without_bins, policy)


def value_heads(policy: Any) -> dict[str, th.Tensor]:
    """The last layers of the critics and their targets, as entries of the policy's state dict."""
    heads = [network[-1] for network in (*policy.critic.q_networks, *policy.critic_target.q_networks)]
    in_heads = {parameter for head in heads for parameter in head.parameters()}
    return {name: each.detach().clone() for name, each in policy.named_parameters() if each in in_heads}


class _OwnActions(SquashedDiagGaussianDistribution):
    """Its density is that of the first ``action_dim`` entries."""

    def log_prob(self, actions: th.Tensor, gaussian_actions: th.Tensor | None = None) -> th.Tensor:
        unsquashed = TanhBijector.inverse(actions) if gaussian_actions is None else gaussian_actions
        by_entry = self.distribution.log_prob(unsquashed) - th.log(1 - actions**2 + self.epsilon)
        return by_entry[:, : self.action_dim].sum(dim=1)


def _without_padding(critic: Any, inputs: tuple[th.Tensor, th.Tensor]) -> tuple[th.Tensor, th.Tensor]:
    observations, actions = inputs
    return observations, actions * (th.arange(actions.shape[1], device=actions.device) < critic.n_own_actions)


def leave_out_padding(model: Any, n_actions: int) -> None:
    """Only the first so many entries of an action have entropy, and reach the critics."""
    if n_actions < model.actor.action_dist.action_dim:
        model.actor.action_dist = _OwnActions(n_actions)
        for critic in (model.critic, model.critic_target):
            critic.n_own_actions = n_actions
            critic.register_forward_pre_hook(_without_padding)


def n_own_actions(model: object) -> int | None:
    """How many entries of an action the model's losses count, or None if all."""
    return getattr(getattr(model, "critic", None), "n_own_actions", None)


LAYER_HOOKS = (_values_of_bins, _without_padding)
