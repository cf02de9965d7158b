"""Warnings about users' tasks that would train badly without any error."""

import warnings

import numpy as np

LONG_EPISODE = 10_000
_SCALE_GAP = 300
_ENOUGH_EPISODES = 3


class Advice:
    """Gives each warning once.

    :param vetted: The tasks of a suite, whose settings already suit them
    :param reward_scales: Each task's setting
    """

    def __init__(
        self, names: list[str], vetted: tuple[str, ...], time_limit: int | None, reward_scales: list[float | str]
    ) -> None:
        self._names = names
        self._long = set(names if time_limit else vetted)
        self._factors = np.array([0 if isinstance(scale, str) else scale for scale in reward_scales])
        self.compares_scales = len(vetted) < len(names)
        self._largest = np.zeros(len(names))
        self._counts = np.zeros(len(names))

    def on_long_episode(self, task: int) -> None:
        if (name := self._names[task]) not in self._long:
            self._long.add(name)
            warnings.warn(
                f"An episode of task {name!r} has lasted {LONG_EPISODE:,} steps. Scores, and so transfer, come only "
                "from finished episodes. If it may never end, set max_episode_steps.",
                stacklevel=2,
            )

    def on_episodes(self, tasks: np.ndarray, returns: np.ndarray) -> None:
        sizes = np.abs(returns) * self._factors[tasks]
        if not self.compares_scales or not sizes.any():
            return
        np.maximum.at(self._largest, tasks, sizes)
        self._counts += np.bincount(tasks, sizes > 0, len(self._counts))
        known = np.where(self._counts >= _ENOUGH_EPISODES, self._largest, np.nan)
        if not np.isnan(known).all() and (gap := np.nanmax(known) / np.nanmin(known)) > _SCALE_GAP:
            self.compares_scales = False
            warnings.warn(
                f"The returns of task {self._names[np.nanargmax(known)]!r} are {gap:,.0f} times those of "
                f"{self._names[np.nanargmin(known)]!r}, and one set of settings will not suit both. "
                "Set reward_scale='auto'.",
                stacklevel=2,
            )
