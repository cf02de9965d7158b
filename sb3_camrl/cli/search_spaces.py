"""Our search spaces for RL Zoo's ``-optimize``. A trial's parameters are the constructor's keywords, as they stand."""

from functools import partial
from typing import Any

from sb3_camrl.compare.search_spaces import search_space
from sb3_camrl.multitask.checks import import_extra


def suggest(algo: str, learner: str | None, trial: Any, *_: Any) -> dict[str, Any]:
    """:param learner: None if the settings do not name it"""
    return {
        name: trial.suggest_float(name, *values, log=True)
        if isinstance(values, tuple)
        else trial.suggest_categorical(name, values)
        for name, values in search_space(algo, learner).items()
    }


def register_search_space(algo: str, learner: Any) -> None:
    search = import_extra("rl_zoo3.hyperparams_opt", "zoo")
    search.HYPERPARAMS_SAMPLER[algo] = partial(suggest, algo, learner.upper() if isinstance(learner, str) else None)
    search.HYPERPARAMS_CONVERTER[algo] = dict
