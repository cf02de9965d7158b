"""What SB3's stock callbacks count by, so that they fire at the same steps after a resume."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from stable_baselines3.common.callbacks import BaseCallback, CallbackList, ProgressBarCallback
from stable_baselines3.common.type_aliases import MaybeCallback

from sb3_camrl.type_aliases import State

_COUNTERS = (
    "n_calls",
    "last_time_trigger",
    "n_episodes",
    "best_mean_reward",
    "last_best_mean_reward",
    "no_improvement_evals",
    "last_mean_reward",
    # EvalCallback writes all of these anew at every evaluation.
    *("evaluations_timesteps", "evaluations_results", "evaluations_length", "evaluations_successes"),
)
_SUCCESSORS = {"EvalCallback": "TaskEvalCallback"}  # in a run that an earlier launcher began


def callback_state(root: BaseCallback) -> list[State]:
    return [
        {
            "class": type(callback).__name__,
            "counters": {name: getattr(callback, name) for name in _COUNTERS if hasattr(callback, name)},
            "best_model": str(_best_model(callback) or ""),
            "own": callback.checkpoint_state() if hasattr(callback, "checkpoint_state") else None,
        }
        for callback in all_callbacks(root)
    ]


def restore_callbacks(root: BaseCallback, state: list[State]) -> None:
    """Callbacks are matched by class, in their order. One that the checkpoint lacks starts afresh."""
    present = {type(callback).__name__ for callback in all_callbacks(root)}
    successors = {old: new for old, new in _SUCCESSORS.items() if old not in present}
    unmatched: list[State] = [entry | {"class": successors.get(entry["class"], entry["class"])} for entry in state]
    for callback in all_callbacks(root):
        classes = [entry["class"] for entry in unmatched]
        if type(callback).__name__ not in classes:
            continue
        entry = unmatched.pop(classes.index(type(callback).__name__))
        counters = dict(entry["counters"])
        best_model = _best_model(callback)
        if best_model is not None and not best_model.exists():  # RL Zoo gives every start a new folder
            if Path(entry["best_model"]).is_file():
                shutil.copyfile(entry["best_model"], best_model)
            else:
                del counters["best_mean_reward"]
        vars(callback).update(counters)
        if entry.get("own") is not None and hasattr(callback, "restore_checkpoint"):
            callback.restore_checkpoint(entry["own"])


def _best_model(callback: BaseCallback) -> Path | None:
    folder = getattr(callback, "best_model_save_path", None)
    return None if folder is None else Path(folder, "best_model.zip")


def all_callbacks(callback: MaybeCallback) -> Iterator[BaseCallback]:
    for each in callback if isinstance(callback, list) else ():
        yield from all_callbacks(each)
    if isinstance(callback, BaseCallback):
        if not isinstance(callback, CallbackList | ProgressBarCallback):  # a rerun may add or drop the bar
            yield callback
        children = [getattr(callback, name, None) for name in ("callback", "callback_on_new_best")]
        for child in (*getattr(callback, "callbacks", ()), *children):
            yield from all_callbacks(child)
