"""n-step returns, read from SB3's replay arrays at the time of sampling."""

from collections.abc import Callable

import numpy as np


def follow_n_steps(
    rows: dict[str, np.ndarray],
    row_at: Callable[[np.ndarray], np.ndarray],
    steps: np.ndarray,
    newest: np.ndarray | int,
    n_steps: int,
    gamma: float,
    scaled: Callable[[np.ndarray], np.ndarray],
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each transition's last row, its discounted rewards, and the discount of the value that follows.

    :param rows: Flat "rewards", "dones" and "timeouts"
    :param row_at: From positions on the time axis, which may have run past its end, to indices of ``rows``
    :param newest: The row of the latest step in each transition's env
    """
    last = row_at(steps)
    rewards, discounts = scaled(rows["rewards"].take(last)), np.full(last.shape, gamma, np.float32)
    for _ in range(n_steps - 1):
        goes_on = (rows["dones"].take(last) == 0) & (last != newest)
        steps = steps + goes_on
        last = row_at(steps)
        rewards += goes_on * discounts * scaled(rows["rewards"].take(last))
        discounts[goes_on] *= np.float32(gamma)
    discounts *= 1 - rows["dones"].take(last) * (1 - rows["timeouts"].take(last))
    return last, rewards, discounts
