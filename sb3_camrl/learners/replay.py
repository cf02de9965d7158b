"""Reading transitions, n-step returns included, from the arrays of any of our replay buffers."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from sb3_camrl.multitask.spaces import map_arrays


class Gathered(NamedTuple):
    observations: Any
    actions: np.ndarray
    next_observations: Any
    rewards: np.ndarray  # scaled, discounted and summed
    discounts: np.ndarray  # of the next state's value: 0 where the episode has really ended


def gather(
    buffer: Any,
    steps: np.ndarray,
    envs: np.ndarray,
    n_steps: int,
    gamma: float,
    scaled: Callable[[np.ndarray], np.ndarray],
    first_steps: np.ndarray | int = 0,
) -> Gathered:
    """The transitions that start at these positions, with raw observations.

    :param buffer: Has the fields of SB3's ``ReplayBuffer``, each (steps, envs, ...)
    :param first_steps: Where each transition's own buffer begins, if the arrays hold several end to end
    """

    def row_at(steps: np.ndarray) -> np.ndarray:
        return (first_steps + steps % buffer.buffer_size) * buffer.n_envs + envs

    def take(field: Any, rows: np.ndarray) -> Any:
        return map_arrays(lambda array: array.reshape(-1, *array.shape[2:]).take(rows, axis=0), field)

    first = last = row_at(steps)
    newest = row_at(buffer.pos - 1)
    rewards, discounts = scaled(buffer.rewards.take(last)), np.full(last.shape, gamma, np.float32)
    for _ in range(n_steps - 1):
        goes_on = (buffer.dones.take(last) == 0) & (last != newest)
        steps = steps + goes_on
        last = row_at(steps)
        rewards += goes_on * discounts * scaled(buffer.rewards.take(last))
        discounts[goes_on] *= np.float32(gamma)
    discounts *= 1 - buffer.dones.take(last) * (1 - buffer.timeouts.take(last))
    observations, next_observations = take(buffer.observations, first), take(buffer.next_observations, last)
    return Gathered(observations, take(buffer.actions, first), next_observations, rewards, discounts)
