"""What ``compare --tune`` and RL Zoo's ``-optimize`` search. The names are the constructors' keywords."""

from typing import TypeAlias

import numpy as np
from gymnasium import spaces

from sb3_camrl.algorithm.base import MultiTaskAlgorithm
from sb3_camrl.learners.defaults import has_other_buffer
from sb3_camrl.type_aliases import KeywordMap

SearchSpace: TypeAlias = dict[str, tuple[float, float] | list[str | float | None]]
"""By setting, a tuple for a range on a log scale, or a list of choices."""

_ANY_LEARNER: SearchSpace = {"learning_rate": (1e-4, 5e-3), "gamma": [0.95, 0.98, 0.99, 0.995]}
_ON_POLICY: SearchSpace = {"ent_coef": (1e-4, 0.05), "gae_lambda": [0.8, 0.9, 0.95, 0.98]}
_LEARNERS: dict[str, SearchSpace] = {
    "SAC": {"batch_size": [32, 64, 128, 256], "tau": (0.003, 0.08), "n_steps": [1, 3, 5]},
    "PPO": _ON_POLICY | {"batch_size": [32, 64, 128, 256], "n_epochs": [2, 4, 8], "clip_range": [0.1, 0.2, 0.3]},
    "A2C": _ON_POLICY | {"n_steps": [5, 8, 16, 32], "normalize_advantage": [False, True]},
}
_METHODS: dict[str, SearchSpace] = {
    "camrl": {"pull_strength": (0.003, 0.3), "probe_share": (0.01, 0.2)},
    "distral": {"c_kl": (1e-4, 0.3), "c_ent": (1e-4, 0.3)},
}


def search_space(algorithm: type[MultiTaskAlgorithm], settings: KeywordMap, observations: spaces.Space) -> SearchSpace:
    """The settings to search, less those that would be refused or have no effect beside the others.

    :param settings: The model's keywords, with the learner's name as ``algo``
    :param observations: What a task's network sees
    """
    learner = str(settings["algo"]).upper()
    space = _ANY_LEARNER | _LEARNERS.get(learner, {})
    if settings.get("preset") != "paper":  # which is the method as published
        space |= _METHODS.get(algorithm.zoo_name, {})
    if not settings.get("use_planner", True) or np.ndim(settings.get("priors", ())) == 2:  # no probes are made
        space.pop("probe_share", None)
    has_n_step_returns = not has_other_buffer(settings) and not isinstance(observations, spaces.Dict)
    if learner == "SAC" and not algorithm.method.shared and not has_n_step_returns:
        del space["n_steps"]
    return space
