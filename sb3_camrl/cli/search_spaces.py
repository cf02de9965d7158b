"""What RL Zoo's ``-optimize`` searches. A trial's parameters are the constructor's keywords, as they stand."""

from functools import partial
from typing import Any

from sb3_camrl.multitask.checks import import_extra

# A tuple is a range on a log scale, and a list holds choices.
_ANY_LEARNER = {"learning_rate": (1e-4, 5e-3), "gamma": [0.95, 0.98, 0.99, 0.995]}
_ON_POLICY = {"ent_coef": (1e-4, 0.05), "gae_lambda": [0.8, 0.9, 0.95, 0.98]}
_LEARNERS: dict[str, dict[str, Any]] = {
    "SAC": {"batch_size": [32, 64, 128, 256], "tau": (0.003, 0.08), "n_steps": [1, 3, 5]},
    "PPO": _ON_POLICY | {"batch_size": [32, 64, 128, 256], "n_epochs": [2, 4, 8], "clip_range": [0.1, 0.2, 0.3]},
    "A2C": _ON_POLICY | {"n_steps": [5, 8, 16, 32], "normalize_advantage": [False, True]},
}
_METHODS: dict[str, dict[str, Any]] = {
    "camrl": {"pull_strength": (0.003, 0.3), "probe_share": (0.01, 0.2)},
    "distral": {"c_kl": (1e-4, 0.3), "c_ent": (1e-4, 0.3)},
}


def suggest(algo: str, learner: str | None, trial: Any, *_: Any) -> dict[str, Any]:
    """:param learner: None if the settings do not name it"""
    space = _ANY_LEARNER | _LEARNERS.get(learner or "", {}) | _METHODS.get(algo, {})
    return {
        name: trial.suggest_float(name, *values, log=True)
        if isinstance(values, tuple)
        else trial.suggest_categorical(name, values)
        for name, values in space.items()
    }


def register_search_space(algo: str, learner: Any) -> None:
    search = import_extra("rl_zoo3.hyperparams_opt", "zoo")
    search.HYPERPARAMS_SAMPLER[algo] = partial(suggest, algo, learner.upper() if isinstance(learner, str) else None)
    search.HYPERPARAMS_CONVERTER[algo] = dict
