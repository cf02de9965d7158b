"""The scores of an evaluation."""

from dataclasses import dataclass

import numpy as np

from sb3_camrl.multitask.player import Lane

# Far from the seeds that people train with, so that evaluation does not replay training episodes.
EVALUATION_SEED = 1_000_003


@dataclass(frozen=True)
class EvaluationResult:
    """Scores by task name. Printing it gives a table.

    :param mean_return: The mean over a task's episodes
    :param std_return: Their standard deviation
    :param success_rate: The share of episodes that succeeded; None where a task has no success signal.
    """

    mean_return: dict[str, float]
    std_return: dict[str, float]
    success_rate: dict[str, float | None]

    def __str__(self) -> str:
        shown = {name: name if name.isprintable() else repr(name) for name in self.mean_return}
        width = max(map(len, ["task", *shown.values()]))
        lines = [f"{'task':<{width}}  {'return':>10}  {'std':>9}  success"]
        for name, rate in self.success_rate.items():
            success = "-" if rate is None else f"{rate:.2f}"
            lines.append(
                f"{shown[name]:<{width}}  {self.mean_return[name]:>10.2f}  {self.std_return[name]:>9.2f}  {success:>7}"
            )
        return "\n".join(lines)


def summarise(lanes: list[Lane]) -> EvaluationResult:
    result = EvaluationResult({}, {}, {})
    for lane in lanes:
        has_signal = any(success is not None for success in lane.successes)
        result.mean_return[lane.task] = float(np.mean(lane.returns))
        result.std_return[lane.task] = float(np.std(lane.returns))
        result.success_rate[lane.task] = lane.successes.count(True) / len(lane.successes) if has_signal else None
    return result
