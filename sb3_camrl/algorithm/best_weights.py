"""The weights with which each task has scored best, and the model files that hold them."""

import io
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np
import torch as th
from stable_baselines3.common.callbacks import BaseCallback, StopTrainingOnRewardThreshold

from sb3_camrl.algorithm.interface import MultiTaskModel
from sb3_camrl.multitask.evaluation import EvaluationResult
from sb3_camrl.multitask.file_names import distinct_on_any_disk
from sb3_camrl.saving.archive import read_archive, write_archive
from sb3_camrl.saving.callback_state import all_callbacks
from sb3_camrl.saving.model_file import tensors_from_bytes, tensors_to_bytes, with_parameters
from sb3_camrl.training.episodes import log_labels
from sb3_camrl.type_aliases import Parameters

SHARED = "shared"  # the name under which ``get_parameters`` has the one network of all tasks
SCORES = ("mean_return", "std_return", "success_rate")  # the fields of an EvaluationResult that are by task


@dataclass(frozen=True)
class Kept:
    """An evaluation, and the parameters that played it: one task's, or those of a shared network."""

    step: int
    scores: EvaluationResult
    parameters: Parameters


@dataclass
class BestWeights:
    """A task's best has the highest success rate and, among those, the highest return.

    :param overall: Of a shared network: the best for all tasks together
    :param ranges: By task, the lowest and the highest mean return so far
    """

    by_task: dict[str, Kept] = field(default_factory=dict)
    overall: Kept | None = None
    ranges: dict[str, tuple[float, float]] = field(default_factory=dict)

    def offer(self, model: MultiTaskModel, scores: EvaluationResult) -> tuple[list[str], bool]:
        """Keep what is better. Returns the tasks that have a new best, and whether ``parameters`` has changed."""
        for task, mean in scores.mean_return.items():
            seen = [*self.ranges.get(task, ()), mean]
            self.ranges[task] = min(seen), max(seen)
        improved = [
            task
            for task in scores.mean_return
            if task not in self.by_task or _rank(scores, task) > _rank(self.by_task[task].scores, task)
        ]
        shared = model.method.shared
        changed = self._beats_overall(scores) if shared else bool(improved)
        if improved or changed:
            now = model.get_parameters()
            for task in improved:
                self.by_task[task] = Kept(model.num_timesteps, scores, now[SHARED if shared else task])
            if shared and changed:
                self.overall = Kept(model.num_timesteps, scores, now[SHARED])
        return improved, changed

    def _beats_overall(self, scores: EvaluationResult) -> bool:
        """Each task has one vote: its gain in success, or else its gain in return as a share of its own range."""
        if self.overall is None:
            return True
        old = self.overall.scores
        votes = 0.0
        tie_break = 0.0
        for task in scores.mean_return.keys() & old.mean_return.keys():
            (lowest, highest) = self.ranges[task]
            (success, gain) = np.subtract(_rank(scores, task), _rank(old, task))
            share = gain / (highest - lowest) if highest > lowest else 0.0
            votes += share if scores.success_rate[task] is old.success_rate[task] is None else success
            tie_break += share
        return (round(votes, 9), round(tie_break, 9)) > (0, 0)

    @property
    def parameters(self) -> Parameters:
        if self.overall is not None:
            return {SHARED: self.overall.parameters}
        return {task: kept.parameters for task, kept in self.by_task.items()}

    @property
    def scores(self) -> EvaluationResult:
        """The scores that ``parameters`` reached."""
        if self.overall is not None:
            return self.overall.scores
        best = EvaluationResult({}, {}, {})
        for task, kept in self.by_task.items():
            for name in SCORES:
                getattr(best, name)[task] = getattr(kept.scores, name)[task]
            for keyword, values in kept.scores.info.items():
                best.info.setdefault(keyword, dict.fromkeys(self.by_task, np.nan))[task] = values[task]
        return best

    def write(self, model: MultiTaskModel, folder: Path, improved: list[str], changed: bool) -> None:
        """The files that ``offer`` has outdated, and any that are missing."""
        files = {folder / "best_model.zip": (changed, self.parameters)}
        labels = distinct_on_any_disk(log_labels(model.task_names))
        for task, label in zip(model.task_names, labels, strict=True):
            if self.overall is not None and task in self.by_task:
                files[folder / f"best_model_{label}.zip"] = task in improved, {SHARED: self.by_task[task].parameters}
        due = {path: kept for path, (outdated, kept) in files.items() if kept and (outdated or not path.exists())}
        if not due:
            return
        model.save(stream := io.BytesIO())
        archive = read_archive(stream)
        current = model.get_parameters()
        for path, kept in due.items():
            replaced = [name for name in kept if not _same_policy(kept[name], current[name])]
            write_archive(path, with_parameters(archive, current | kept, replaced))

    def state(self) -> np.ndarray:
        """All that is kept, as bytes. Parameters that are best for several tasks are stored once."""

        def plain(kept: Kept) -> tuple:
            return (kept.step, asdict(kept.scores), kept.parameters)

        by_task = {task: plain(kept) for task, kept in self.by_task.items()}
        return np.frombuffer(tensors_to_bytes([by_task, self.overall and plain(self.overall), self.ranges]), np.uint8)

    @classmethod
    def from_state(cls, state: np.ndarray) -> "BestWeights":
        def kept(plain: tuple) -> Kept:
            return Kept(plain[0], EvaluationResult(**plain[1]), plain[2])

        by_task, overall, ranges = tensors_from_bytes(state.tobytes())
        return cls({task: kept(plain) for task, plain in by_task.items()}, overall and kept(overall), ranges)


def reached_threshold(callback: BaseCallback) -> bool:
    """Whether any of these callbacks has found the scores that the user was waiting for."""
    for each in all_callbacks(callback):
        if isinstance(each, StopTrainingOnRewardThreshold) and each.parent.best_mean_reward >= each.reward_threshold:
            return True
        if getattr(each, "thresholds_reached", False):
            return True
    return False


def _same_policy(first: Parameters, second: Parameters) -> bool:
    tensors = zip(first["state_dicts"]["policy"].values(), second["state_dicts"]["policy"].values(), strict=True)
    copies, other_copies = (each.get("task_copies", {}) for each in (first, second))
    return (
        all(th.equal(one.cpu(), other.cpu()) for one, other in tensors)
        and copies.keys() == other_copies.keys()
        and all(_same_policy(copies[task], other_copies[task]) for task in copies)
    )


def _rank(scores: EvaluationResult, task: str) -> tuple[float, float]:
    mean_return = scores.mean_return[task]
    return scores.success_rate[task] or 0.0, -np.inf if np.isnan(mean_return) else mean_return
