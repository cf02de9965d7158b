"""Reading n-step returns from the arrays of any of our replay buffers."""

from collections.abc import Callable
from typing import NamedTuple

import torch as th


class Returns(NamedTuple):
    last_rows: th.Tensor  # whose next observation is the state to bootstrap from
    rewards: th.Tensor  # scaled, discounted and summed
    discounts: th.Tensor  # of that state's value: 0 where the episode has really ended


class Ring(NamedTuple):
    """The fields of one or more of SB3's buffers, flat. An env's step lies in the row ``origin + step * width``.

    :param length: The steps after which a buffer begins to overwrite its oldest
    :param width: The envs of a buffer
    """

    length: int
    width: int
    rewards: th.Tensor
    dones: th.Tensor
    timeouts: th.Tensor

    def returns(
        self,
        origins: th.Tensor,
        steps: th.Tensor,
        newest: th.Tensor | int,
        n_steps: int,
        gamma: float,
        scaled: Callable[[th.Tensor], th.Tensor],
    ) -> Returns:
        """The n-step returns from these steps. They stop early at an episode's end and at the newest step."""
        column = (-1, *[1] * steps.ndim)
        # th.tensor, since a recording keeps those as constants
        powers = th.tensor([gamma**power for power in range(n_steps + 1)], dtype=th.float32, device=steps.device)
        ahead = th.tensor(range(n_steps), device=steps.device).view(column)
        following = (steps + ahead) % self.length
        rows = origins.add(following, alpha=self.width)
        goes_on = self.dones.take(rows[:-1]).logical_not() & (following[:-1] != newest)
        n_further = goes_on.cumprod(dim=0).sum(dim=0)
        discounted = scaled(self.rewards.take(rows)) * powers[:-1].view(column)
        rewards = discounted.where(ahead <= n_further, powers.new_tensor(0)).sum(dim=0)
        last = rows.gather(0, n_further[None]).squeeze(0)
        is_open = self.dones.take(last) <= self.timeouts.take(last)
        return Returns(last, rewards, powers[1:].take(n_further) * is_open)
