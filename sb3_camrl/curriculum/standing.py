"""What a task's own episodes say of it: how good it is, and whether it still rises."""

import math
from dataclasses import dataclass, field
from itertools import compress
from statistics import fmean
from typing import NamedTuple

import numpy as np

from sb3_camrl.curriculum.messages import Episode
from sb3_camrl.type_aliases import State

WINDOW = 20  # episodes that make a score
_MEMORY = 100
_RISE = 0.05  # of the way that the return has come
_FLAT = 0.02
_LUCK = 0.25  # by which the best of many windows lies above the true rate of success
FALL = 0.5  # in the rate of success, that counts as a collapse
_AHEAD = 0.8  # the success at which others may join a task
_RISEN = 2.5  # standard errors
STALL_TURNS = 4  # without a rise


class Score(NamedTuple):
    success: float
    mean_return: float

    def falls_short_of(self, other: "Score") -> bool:
        """Close rates of success are within the noise, so there the return decides."""
        if abs(self.success - other.success) > 0.1:
            return self.success < other.success
        return self.mean_return < other.mean_return


@dataclass
class Tally:
    """Episodes on trial."""

    episodes: int = 0
    successes: int = 0
    returns: float = 0.0

    def add(self, total_reward: float, success: bool) -> None:
        self.episodes += 1
        self.successes += success
        self.returns += total_reward

    @property
    def failures(self) -> int:
        return self.episodes - self.successes

    @property
    def score(self) -> Score:
        return Score(self.successes / self.episodes, self.returns / self.episodes) if self.episodes else NO_SCORE


NO_SCORE = Score(0.0, -math.inf)


@dataclass
class Attempt:
    """A task's training since its policy last started: from scratch, from a teacher's, or from an earlier one."""

    steps: int = 0
    episodes: int = 0
    first_returns: list[float] = field(default_factory=list)
    returns: list[float] = field(default_factory=list)
    successes: list[bool] = field(default_factory=list)
    lengths: list[int] = field(default_factory=list)
    best_success: float = 0.0
    best_return: float = -math.inf
    rose_at: int = 0
    unscored_steps: int = 0  # since an episode last ended
    scored_episodes: int = 0

    def add(self, total_reward: float, success: bool, length: int) -> None:
        self.episodes += 1
        if self.episodes <= _MEMORY:
            self.first_returns.append(total_reward)
        self.returns = [*self.returns, total_reward][-_MEMORY:]
        self.successes = [*self.successes, success][-_MEMORY:]
        self.lengths = [*self.lengths, length][-WINDOW:]

    def count_steps(self, steps: int) -> None:
        """Those of an epoch, after its episodes have been added."""
        self.steps += steps
        self.unscored_steps = self.unscored_steps + steps if self.episodes == self.scored_episodes else 0
        self.scored_episodes = self.episodes

    @property
    def score(self) -> Score:
        return Score(fmean(self.successes[-WINDOW:]), fmean(self.returns[-WINDOW:])) if self.episodes else NO_SCORE

    @property
    def episode_length(self) -> float:
        return fmean(self.lengths)

    @property
    def steps_since_rise(self) -> int:
        """Up to the latest episode's end, since no rise can show before the next."""
        return max(self.steps - self.unscored_steps - self.rose_at, 0)

    @property
    def fails(self) -> bool:
        """One lucky episode changes nothing."""
        return sum(self.successes[-4 * WINDOW :]) <= 1

    def note_rise(self, floor: float) -> None:
        """:param floor: The task's lowest return"""
        success, mean_return = self.score
        if self.episodes <= WINDOW or self.best_return == -math.inf:
            self.best_success = success
            self.best_return = mean_return
            self.rose_at = self.steps
        if mean_return > self.best_return + _RISE * (self.best_return - floor):
            self.best_return = mean_return
            self.rose_at = self.steps
        if success > self.best_success + 0.1:
            self.best_success = success
            self.rose_at = self.steps

    def is_flat(self, floor: float) -> bool:
        """As in a trap: well above the floor, and the same in each of the last four windows."""
        if self.episodes < 4 * WINDOW:
            return False
        means = np.reshape(self.returns[-4 * WINDOW :], (4, WINDOW)).mean(axis=1)
        return bool(np.ptp(means) < _FLAT * (means.mean() - floor))

    def has_stalled(self, turn: int) -> bool:
        return self.steps_since_rise >= STALL_TURNS * turn

    def has_levelled(self, turn: int) -> bool:
        """It has risen, and then stood still for a turn and for a third of its steps."""
        return self.steps_since_rise >= max(turn, self.steps / 3) and self.has_risen()

    def has_risen(self) -> bool:
        """Whether the latest returns lie clearly above as many of the first."""
        size = min(self.episodes // 2, _MEMORY)
        if size < WINDOW // 2:
            return False
        first = np.array(self.first_returns[:size])
        latest = np.array(self.returns[-size:])
        error = math.sqrt((first.var(ddof=1) + latest.var(ddof=1)) / size)
        return bool(latest.mean() - first.mean() > _RISEN * error)


@dataclass
class Standing:
    """
    :param has_signal: Its env reports success
    :param floor: Its lowest return, as ``ceiling`` is its highest
    :param success_floor: The lowest return of an episode that succeeded
    :param sources: After a new start, the only tasks that may pull it. The others' weights are unrelated to its own.
    :param setbacks: Each puts it behind the tasks that have fewer
    :param exam: The one under way or, while it rests, all that its policy has played on trial
    :param champion: While left-over steps try to better a policy that has rested, that one's record
    :param kept: The score of the copy that it can go back to
    :param judged_at: The steps of this attempt at which its adoption is judged, or the try to better it
    :param needs_new_exam: It passed its exam on other envs, or by another measure of success
    """

    attempt: Attempt = field(default_factory=Attempt)
    steps: int = 0
    has_signal: bool = False
    floor: float = math.inf
    ceiling: float = -math.inf
    success_floor: float = math.inf
    sources: list[int] | None = None
    setbacks: int = 0
    owed_steps: float = 0.0
    resting: bool = False
    exam: Tally | None = None
    next_exam: int = 0
    champion: Tally | None = None
    challenges: int = 0
    kept: Score | None = None
    kept_this_attempt: bool = False
    judged_at: int | None = None
    needs_new_exam: bool = False

    def add(self, episode: Episode, success: bool) -> None:
        self.floor = min(self.floor, episode.total_reward)
        self.ceiling = max(self.ceiling, episode.total_reward)
        if success:
            self.success_floor = min(self.success_floor, episode.total_reward)
        self.attempt.add(episode.total_reward, success, episode.length)

    @property
    def is_ahead(self) -> bool:
        return not self.champion and self.attempt.episodes >= WINDOW and self.attempt.score.success >= _AHEAD

    @property
    def earns_nothing(self) -> bool:
        """What ``Attempt.fails`` is to success: at most one of its latest returns is above its lowest."""
        least = self.floor + _FLAT * (self.ceiling - self.floor)
        return sum(each > least for each in self.attempt.returns[-4 * WINDOW :]) <= 1

    def has_little_to_gain(self, turn: int) -> bool:
        """In return, from further learning. One that has never risen may be slow to start, and so must have stalled."""
        attempt = self.attempt
        if set(compress(attempt.returns, attempt.successes)) == {self.ceiling}:  # its return tells only of success
            return True
        return attempt.has_levelled(turn) or (attempt.has_stalled(turn) and not attempt.has_risen())

    @property
    def is_settled(self) -> bool:
        """Its score can be trusted, and no exam or judgement of an adoption is under way."""
        return self.attempt.episodes >= 2 * WINDOW and not self.exam and bool(self.champion or self.judged_at is None)

    @property
    def has_collapsed(self) -> bool:
        """A challenger, which began as the champion, now does far worse. Then the env may have changed."""
        if not self.champion or self.attempt.episodes < WINDOW:
            return False
        return self.attempt.score.success < self.champion.score.success - FALL

    def _beats_its_champion(self) -> bool:
        """In training, with no failure and a clearly higher return."""
        assert self.champion
        success, mean_return = self.attempt.score
        lead = mean_return - self.champion.score.mean_return
        return self.attempt.episodes >= WINDOW and success == 1 and lead > _RISE * (self.ceiling - self.success_floor)

    def is_behind(self, is_companion: bool, aims_at_return: bool = False) -> bool:
        """Whether the copy that it has kept is better than the policy that is learning."""
        attempt = self.attempt
        if self.champion and aims_at_return and self._beats_its_champion():
            return False
        if self.champion:
            flawless = is_companion and attempt.episodes >= _MEMORY and all(attempt.successes)
            return not flawless or attempt.score.falls_short_of(self.champion.score)
        if self.kept and self.kept_this_attempt:
            return attempt.score.success < self.kept.success - _LUCK
        return bool(self.kept and attempt.score.falls_short_of(self.kept))

    def count_training(self, steps: int, aims_at_return: bool = False) -> None:
        self.attempt.count_steps(steps)
        # Beside the cost of an early crash, all that is left to gain would look small.
        succeeds = aims_at_return and self.attempt.score.success >= _AHEAD
        self.attempt.note_rise(min(self.success_floor, self.attempt.best_return) if succeeds else self.floor)

    def start_attempt(self) -> None:
        self.attempt = Attempt(lengths=self.attempt.lengths)  # which size an exam that comes at once
        self.exam = None
        self.next_exam = 0
        self.judged_at = None
        self.kept_this_attempt = False

    @classmethod
    def from_state(cls, state: State) -> "Standing":
        """The inverse of ``dataclasses.asdict``."""
        fields = dict(state)
        fields.update(attempt=Attempt(**state["attempt"]), kept=state["kept"] and Score(*state["kept"]))
        for name in ("exam", "champion"):
            fields[name] = state[name] and Tally(**state[name])
        return cls(**fields)
