"""What finished episodes say about each task's progress, and about each policy on the other tasks."""

import numpy as np

OWN_EPISODES = 20  # about this many of a task's latest episodes make its own score
SETTLING_EPISODES = 5  # the mean of fewer is too noisy to count as the task's lowest
HALF_LIFE = 30  # epochs until a probe counts half
PRIOR_PROBES = 0.25  # an untried source counts as no better than the target at its lowest, with this weight
PROGRESS_FLOOR = 0.05  # so that a task that has not moved yet does not reject sources over noise


class Evidence:
    """Scores are differences of returns over the range of returns seen on that task, so reward scales cancel."""

    def __init__(self, n_tasks: int) -> None:
        self.episodes = np.zeros(n_tasks)
        self.own_return = np.zeros(n_tasks)
        self.lowest_own_return = np.full(n_tasks, np.inf)
        self.success_rate = np.zeros(n_tasks)
        self.has_success = np.zeros(n_tasks, bool)
        self.pretrained = np.zeros(n_tasks, bool)
        self.best = np.full(n_tasks, -np.inf)
        self.worst = np.full(n_tasks, np.inf)
        self.best_failure = np.full(n_tasks, -np.inf)
        self.worst_failure = np.full(n_tasks, np.inf)
        self.probes = np.zeros((n_tasks, n_tasks))  # [source, target], aged
        self.lead_sum = np.zeros((n_tasks, n_tasks))  # of (the probe's return - the target's own at that time)

    def add_task(self) -> None:
        grown = Evidence(len(self.episodes) + 1)
        for name, array in vars(self).items():
            getattr(grown, name)[(slice(-1),) * array.ndim] = array
        vars(self).update(vars(grown))

    def forget(self, task: int) -> None:
        """The task has another policy now. Only its range of returns still holds."""
        self.episodes[task] = self.own_return[task] = self.success_rate[task] = 0
        self.lowest_own_return[task] = np.inf
        for by_pair in (self.probes, self.lead_sum):
            by_pair[task] = by_pair[:, task] = 0

    def add(self, task: int, player: int, total_reward: float, success: bool | None) -> None:
        self.best[task] = max(self.best[task], total_reward)
        self.worst[task] = min(self.worst[task], total_reward)
        self.has_success[task] |= success is not None
        if not success:
            self.best_failure[task] = max(self.best_failure[task], total_reward)
            self.worst_failure[task] = min(self.worst_failure[task], total_reward)
        if player == task:
            self.episodes[task] += 1
            rate = 1 / min(self.episodes[task], OWN_EPISODES)
            self.own_return[task] += rate * (total_reward - self.own_return[task])
            self.success_rate[task] += rate * (bool(success) - self.success_rate[task])
            lowest = self.lowest_own_return[task] if self.episodes[task] > SETTLING_EPISODES else np.inf
            self.lowest_own_return[task] = min(self.own_return[task], lowest)
        elif self.episodes[task]:
            self.probes[player, task] += 1
            self.lead_sum[player, task] += total_reward - self.own_return[task]

    def age(self) -> None:
        """Let an epoch pass. Both policies keep learning, so old probes say less and less."""
        self.probes *= 0.5 ** (1 / HALF_LIFE)
        self.lead_sum *= 0.5 ** (1 / HALF_LIFE)

    def _return_range(self) -> np.ndarray:
        return np.where(self.best > self.worst, self.best - self.worst, np.inf)

    def progress(self) -> np.ndarray:
        """How far each task's own return is above its lowest."""
        return np.maximum(self.own_return - self.lowest_own_return, 0) / self._return_range()

    def mastery(self) -> np.ndarray:
        """In [0, 1]: the success rate or, without one, the progress. A pretrained model's cannot show, and is 1."""
        progress = np.where(self.pretrained, 1, self.progress())
        return np.clip(np.where(self.has_success & (self.episodes > 0), self.success_rate, progress), 0, 1)

    def too_early_to_tell(self) -> np.ndarray:
        """Where no task has a success signal, progress is the only sign, and it takes some episodes to show."""
        return ~self.has_success.any() & (self.episodes > 0) & (self.episodes <= 2 * SETTLING_EPISODES)

    def shaped(self) -> np.ndarray:
        """Whether a task's reward tells one failure from another."""
        return self.best_failure > self.worst_failure

    def leads(self) -> np.ndarray:
        """[source, target] in (-1, 1): how far the source's policy is ahead of the target's own."""
        return (self.lead_sum / self._return_range() - PRIOR_PROBES * self.progress()) / (self.probes + PRIOR_PROBES)

    def evaluation(self) -> np.ndarray:
        return np.where(self.probes > 0, self.leads(), np.nan)

    def caps(self) -> np.ndarray:
        """[source, target] in [0, 1]: the source's mastery, times the target's trust in it.

        A target with a shaped reward can climb by itself, so it trusts a source only as far as that is ahead.
        Any other trusts it unless its policy would undo the target's progress.
        """
        early = self.too_early_to_tell()
        trust = np.clip((early | ~self.shaped()) + self.leads() / (self.progress() + PROGRESS_FLOOR), 0, 1)
        return np.where(early, 1.0, self.mastery())[:, None] * trust**2

    def probe_odds(self, sources: np.ndarray) -> np.ndarray:
        """[source, target], each column summing to 1: promising and little-tried sources get most probes.

        :param sources: (T,) bool, at least two: the tasks that may probe
        """
        promise = (0.05 + self.mastery()[:, None]) * (1.05 + self.leads()) ** 2  # the 0.05s rule nobody out for good
        odds = promise / np.sqrt(1 + self.probes) * (1 - np.eye(len(self.probes))) * sources[:, None]
        return odds / odds.sum(axis=0)
