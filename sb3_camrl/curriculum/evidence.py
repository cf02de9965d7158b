"""What finished episodes say about each task's progress, and about each policy on the other tasks."""

import numpy as np

OWN_EPISODES = 20  # about this many of a task's latest episodes make its own score
HALF_LIFE = 30  # epochs until a probe counts half
PRIOR_PROBES = 1.0  # the belief before probing counts as this many, so one lucky episode is not enough
MASTERY_POWER = 2
CAP_POWER = 2


class Evidence:
    """Scores are differences of returns over the range of returns seen on that task, so reward scales cancel."""

    def __init__(self, n_tasks: int) -> None:
        self.episodes = np.zeros(n_tasks)
        self.own_return = np.zeros(n_tasks)
        self.lowest_own_return = np.full(n_tasks, np.inf)
        self.success_rate = np.zeros(n_tasks)
        self.has_success = np.zeros(n_tasks, bool)
        self.best = np.full(n_tasks, -np.inf)
        self.worst = np.full(n_tasks, np.inf)
        self.probes = np.zeros((n_tasks, n_tasks))  # [source, target], aged
        self.lead_sum = np.zeros((n_tasks, n_tasks))  # of (the probe's return - the target's own at that time)

    def add(self, task: int, player: int, total_reward: float, success: bool | None) -> None:
        self.best[task] = max(self.best[task], total_reward)
        self.worst[task] = min(self.worst[task], total_reward)
        self.has_success[task] |= success is not None
        if player == task:
            self.episodes[task] += 1
            rate = 1 / min(self.episodes[task], OWN_EPISODES)
            self.own_return[task] += rate * (total_reward - self.own_return[task])
            self.success_rate[task] += rate * (bool(success) - self.success_rate[task])
            first = self.episodes[task] <= OWN_EPISODES / 4  # the mean of fewer is too noisy to count as a low
            self.lowest_own_return[task] = min(self.own_return[task], np.inf if first else self.lowest_own_return[task])
        elif self.episodes[task]:
            self.probes[player, task] += 1
            self.lead_sum[player, task] += total_reward - self.own_return[task]

    def age(self) -> None:
        """Let an epoch pass. Both policies keep learning, so old probes say less and less."""
        self.probes *= 0.5 ** (1 / HALF_LIFE)
        self.lead_sum *= 0.5 ** (1 / HALF_LIFE)

    def _return_range(self) -> np.ndarray:
        return np.where(self.best > self.worst, self.best - self.worst, np.inf)

    def mastery(self) -> np.ndarray:
        """In [0, 1]: the success rate or, without a success signal, how far the return has risen."""
        risen = np.maximum(self.own_return - self.lowest_own_return, 0) / self._return_range()
        return np.clip(np.where(self.has_success, self.success_rate, risen), 0, 1)

    def leads(self) -> np.ndarray:
        """[source, target] in (-1, 1): how far the source's policy is ahead of the target's own. 0 if untried."""
        return self.lead_sum / (self.probes + PRIOR_PROBES) / self._return_range()

    def evaluation(self) -> np.ndarray:
        return np.where(self.probes > 0, self.leads(), np.nan)

    def caps(self) -> np.ndarray:
        """[source, target] in [0, 1]: a source is trusted as far as it has mastered its own task and holds up here."""
        return self.mastery()[:, None] ** MASTERY_POWER * np.clip(1 + self.leads(), 0, 1) ** CAP_POWER

    def probe_odds(self) -> np.ndarray:
        """[source, target], each column summing to 1: promising and little-tried sources get most probes."""
        promise = (0.05 + self.mastery()[:, None]) * (1.05 + self.leads()) ** 2
        odds = promise / np.sqrt(1 + self.probes) * (1 - np.eye(len(self.probes)))
        return odds / odds.sum(axis=0)
