"""What ``compare --tune`` and RL Zoo's ``-optimize`` search. The names are the constructors' keywords."""

from typing import Any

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


def search_space(algo: str | None, learner: str | None) -> dict[str, Any]:
    """Either may be None, which leaves its own settings out."""
    return _ANY_LEARNER | _LEARNERS.get(learner or "", {}) | _METHODS.get(algo or "", {})
