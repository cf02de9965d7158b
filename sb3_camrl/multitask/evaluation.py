"""The scores of an evaluation."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from sb3_camrl.multitask.games import Episodes
from sb3_camrl.multitask.info_values import refuse_missing

# Far from the seeds that people train with, so that evaluation does not replay training episodes.
EVALUATION_SEED = 1_000_003


@dataclass(frozen=True)
class EvaluationResult:
    """The scores of an evaluation, in dicts by task name. Printing it gives a table.

    :param mean_return: The mean return of each task's episodes
    :param std_return: The standard deviation of those returns
    :param success_rate: The share of episodes that succeeded; None where a task has no success signal.
    :param info: As ``info[keyword][task]``, for each of ``info_keywords``, the mean of the episodes' last values.
        Episodes without one do not count, and a task that never gives one has NaN.
    """

    mean_return: dict[str, float]
    std_return: dict[str, float]
    success_rate: dict[str, float | None]
    info: dict[str, dict[str, float]] = field(default_factory=dict)

    def __str__(self) -> str:
        shown = {name: name if name.isprintable() else repr(name) for name in self.mean_return}
        width = max(map(len, ["task", *shown.values()]))
        lines = [f"{'task':<{width}}  {'return':>10}  {'std':>9}  success"]
        for name, rate in self.success_rate.items():
            success = "-" if rate is None else f"{rate:.2f}"
            lines.append(
                f"{shown[name]:<{width}}  {self.mean_return[name]:>10.2f}  {self.std_return[name]:>9.2f}  {success:>7}"
            )
        for keyword, by_task in self.info.items():
            cells = [keyword, *(f"{by_task[name]:.6g}" for name in shown)]
            width = max(map(len, cells))
            lines = [f"{line}  {cell:>{width}}" for line, cell in zip(lines, cells, strict=True)]
        return "\n".join(lines)


def summarise(played: Iterable[Episodes]) -> EvaluationResult:
    """The scores of these episodes. A task that was given up scores NaN."""
    result = EvaluationResult({}, {}, {})
    for episodes in played:
        returns = [math.nan] if episodes.fault else episodes.returns
        successes = [] if episodes.fault else episodes.successes
        has_signal = any(success is not None for success in successes)
        result.mean_return[episodes.task] = float(np.mean(returns))
        result.std_return[episodes.task] = float(np.std(returns))
        result.success_rate[episodes.task] = successes.count(True) / len(successes) if has_signal else None
        for keyword in episodes.info_keywords:
            values = [each[keyword] for each in episodes.info_values if keyword in each and not episodes.fault]
            result.info.setdefault(keyword, {})[episodes.task] = float(np.mean(values)) if values else math.nan
    return result


def check_reported(played: Sequence[Episodes]) -> None:
    """Refuse an info keyword that no episode has given, unless a task that was given up may have it."""
    if not played or any(episodes.fault for episodes in played):
        return
    given = {keyword for episodes in played for values in episodes.info_values for keyword in values}
    known = {key for episodes in played for key in episodes.info_keys}
    refuse_missing([keyword for keyword in played[0].info_keywords if keyword not in given], known)


def episodes_in_turn(played: Sequence[Episodes]) -> Iterator[tuple[Episodes, int]]:
    """Each task's first episode, then each one's second, and so on: the order of a row of ``evaluations.npz``."""
    for number in range(max((len(episodes.returns) for episodes in played), default=0)):
        yield from ((episodes, number) for episodes in played)


def padded(rows: Sequence[list], filler: object, n_rows: int) -> np.ndarray:
    """A table of ``n_rows`` that ends with these rows. They differ in length once a task is added or set aside."""
    width = max(map(len, rows))
    missing = [[filler] * width] * (n_rows - len(rows))
    return np.array(missing + [row + [filler] * (width - len(row)) for row in rows])
