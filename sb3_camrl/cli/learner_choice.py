"""Which learner a file of settings was written for. RL Zoo's own files say so only by their names."""

from pathlib import Path
from typing import Any

from sb3_camrl.learners.algorithms import ALGORITHMS, learner_keywords

# Those that cannot be learners are named too, so that they are refused with the reason.
_BY_FILE = {name.lower(): name for name in (*ALGORITHMS, "DQN", "QRDQN", "TRPO", "ARS")} | {"ppo_lstm": "RecurrentPPO"}
_HOW_TO_NAME = "Add a line such as `algo: TD3`, or pass --hyperparams algo:\"'TD3'\"."


def intended_learner(conf_file: str, entry: dict[str, Any]) -> str | None:
    """For an entry without ``algo``. None leaves the choice to the algorithm."""
    if learner := _BY_FILE.get(Path(conf_file).stem.lower()):
        return learner
    keywords = {name: learner_keywords(algo_class).keys() for name, algo_class in ALGORITHMS.items()}
    asked = {key for own in keywords.values() for key in own & entry.keys()}
    fitting = [name for name, own in keywords.items() if asked <= own]
    if len(fitting) == 1:
        return fitting[0]
    if entry.get("noise_type") or (fitting and not {"SAC", "A2C"} & set(fitting)):  # the zoo's SAC has no noise
        raise ValueError(f"{Path(conf_file).name} does not say which learner its settings are for. {_HOW_TO_NAME}")
    return None
