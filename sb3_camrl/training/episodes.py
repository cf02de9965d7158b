"""Each task's recent training episodes, and how they reach SB3's logger."""

import re
from collections import deque
from typing import NamedTuple

import numpy as np
from stable_baselines3.common.logger import Logger

# SB3's stdout table cuts longer keys, and raises if two become equal.
_MAX_LABEL_LENGTH = 28


class Episode(NamedTuple):
    task: int
    player: int  # the task whose policy acted: another one in a probe
    total_reward: float
    length: int
    success: bool | None


def log_labels(names: list[str]) -> list[str]:
    """Task names as distinct logger keys. SB3 writes keys into its CSV header and tables unescaped."""
    labels: list[str] = []
    for index, name in enumerate(names):
        label = re.sub(r"[^\w.=+ -]", "_", name)[:_MAX_LABEL_LENGTH]
        while label in labels:
            label = f"{label}~{index}"
        labels.append(label)
    return labels


class EpisodeLog:
    """The latest episodes that each task's own policy played."""

    def __init__(self, names: list[str], window: int) -> None:
        self._labels = log_labels(names)
        self._recent: list[deque[Episode]] = [deque(maxlen=window) for _ in names]

    def add(self, episode: Episode) -> None:
        if episode.player == episode.task:
            self._recent[episode.task].append(episode)

    def state(self) -> list[Episode]:
        return [episode for recent in self._recent for episode in recent]

    def restore(self, episodes: list) -> None:
        for recent in self._recent:
            recent.clear()
        for episode in episodes:
            self.add(Episode(*episode))

    def record(self, logger: Logger) -> None:
        """Record every task's means and, so that short episodes do not dominate, the mean of those."""
        returns, lengths, success_rates = [], [], []
        for label, episodes in zip(self._labels, self._recent, strict=True):
            if not episodes:
                continue
            returns.append(float(np.mean([episode.total_reward for episode in episodes])))
            lengths.append(float(np.mean([episode.length for episode in episodes])))
            logger.record(f"return/{label}", returns[-1])
            if any(episode.success is not None for episode in episodes):
                success_rates.append(float(np.mean([bool(episode.success) for episode in episodes])))
                logger.record(f"success/{label}", success_rates[-1])
        for key, values in (("ep_rew_mean", returns), ("ep_len_mean", lengths), ("success_rate", success_rates)):
            if values:
                logger.record(f"rollout/{key}", float(np.mean(values)))
