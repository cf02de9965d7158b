"""Warnings about users' tasks that would train badly without any error."""

import warnings

import numpy as np

from sb3_camrl.curriculum.messages import Episode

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
        self._factors = [0 if isinstance(scale, str) else scale for scale in reward_scales]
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

    def on_episode(self, episode: Episode) -> None:
        size = abs(episode.total_reward) * self._factors[episode.task]
        if not self.compares_scales or size == 0:
            return
        self._largest[episode.task] = max(self._largest[episode.task], size)
        self._counts[episode.task] += 1
        known = np.where(self._counts >= _ENOUGH_EPISODES, self._largest, np.nan)
        if not np.isnan(known).all() and (gap := np.nanmax(known) / np.nanmin(known)) > _SCALE_GAP:
            self.compares_scales = False
            warnings.warn(
                f"The returns of task {self._names[np.nanargmax(known)]!r} are {gap:,.0f} times those of "
                f"{self._names[np.nanargmin(known)]!r}, and one set of settings will not suit both. "
                "Set reward_scale='auto'.",
                stacklevel=2,
            )
