"""Which learner a file of settings was written for. RL Zoo's own files say so only by their names."""

from pathlib import Path
from typing import Any

from sb3_camrl.learners.algorithms import ALGORITHMS, learner_keywords

# ARS cannot be a learner, and is named so that it is refused with the reason.
_BY_FILE = {name.lower(): name for name in (*ALGORITHMS, "ARS")} | {"ppo_lstm": "RecurrentPPO"}
# Their keywords overlap with those of commoner learners, so they are meant only where none of those fits.
_LESS_COMMON = {"DQN", "QRDQN", "TRPO", "MaskablePPO", "RecurrentPPO"}
_HOW_TO_NAME = "Add a line such as `algo: TD3`, or pass --hyperparams algo:\"'TD3'\"."


def intended_learner(conf_file: str, entry: dict[str, Any]) -> str | None:
    """For an entry without ``algo``. None leaves the choice to the algorithm."""
    if learner := _BY_FILE.get(Path(conf_file).stem.lower()):
        return learner
    if "Lstm" in str(entry.get("policy")):
        return "RecurrentPPO"
    keywords = {name: learner_keywords(algo_class).keys() for name, algo_class in ALGORITHMS.items()}
    asked = {key for own in keywords.values() for key in own & entry.keys()}
    fitting = [name for name, own in keywords.items() if asked <= own]
    fitting = [name for name in fitting if name not in _LESS_COMMON] or fitting
    if len(fitting) == 1:
        return fitting[0]
    if entry.get("noise_type") or (fitting and not {"SAC", "A2C"} & set(fitting)):  # the zoo's SAC has no noise
        raise ValueError(f"{Path(conf_file).name} does not say which learner its settings are for. {_HOW_TO_NAME}")
    return None
