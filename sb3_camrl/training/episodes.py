"""Each task's recent training episodes, and how they reach SB3's logger."""

import math
import re
from collections import deque
from itertools import compress, groupby
from operator import attrgetter, eq
from statistics import fmean

from stable_baselines3.common.logger import Logger

from sb3_camrl.curriculum.messages import Episode
from sb3_camrl.type_aliases import State

# SB3's stdout table cuts longer keys, and raises if two become equal.
_MAX_LABEL_LENGTH = 28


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
    """The latest episodes that each task's own policy played, and all those that the director has yet to hear of."""

    def __init__(self, names: list[str], window: int) -> None:
        self._labels = log_labels(names)
        self.recent: list[deque[Episode]] = [deque(maxlen=window) for _ in names]
        self.unreported: list[Episode] = []
        self.count = 0

    def add(self, episodes: list[Episode]) -> None:
        self.count += len(episodes)
        self.unreported += episodes
        tasks = list(map(attrgetter("task"), episodes))
        own = list(compress(episodes, map(eq, tasks, map(attrgetter("player"), episodes))))
        for task, group in groupby(sorted(own, key=attrgetter("task")), key=attrgetter("task")):
            self.recent[task].extend(group)

    def take_unreported(self) -> list[Episode]:
        episodes = self.unreported
        self.unreported = []
        return episodes

    def mean_returns(self) -> list[float]:
        return [fmean(each.total_reward for each in recent) if recent else -math.inf for recent in self.recent]

    def success_rates(self) -> list[float]:
        return [fmean(bool(each.success) for each in recent) if recent else 0.0 for recent in self.recent]

    def state(self) -> State:
        recent = [episode for recent in self.recent for episode in recent]
        return {"recent": recent, "unreported": list(self.unreported), "count": self.count}

    def restore(self, state: State) -> None:
        for recent in self.recent:
            recent.clear()
        self.add([Episode(*episode) for episode in state["recent"]])
        self.unreported = [Episode(*episode) for episode in state["unreported"]]
        self.count = state["count"]

    def record(self, logger: Logger) -> None:
        """Record every task's means and, so that short episodes do not dominate, the mean of those."""
        returns = []
        lengths = []
        success_rates = []
        by_task = zip(self._labels, self.recent, self.mean_returns(), self.success_rates(), strict=True)
        for label, episodes, mean_return, success_rate in by_task:
            if not episodes:
                continue
            returns.append(mean_return)
            lengths.append(fmean(episode.length for episode in episodes))
            logger.record(f"return/{label}", mean_return)
            if any(episode.success is not None for episode in episodes):
                success_rates.append(success_rate)
                logger.record(f"success/{label}", success_rate)
        for key, values in (("ep_rew_mean", returns), ("ep_len_mean", lengths), ("success_rate", success_rates)):
            if values:
                logger.record(f"rollout/{key}", fmean(values))
