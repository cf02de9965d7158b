"""Which learner an entry without ``algo`` was written for. RL Zoo's own files say so only by their names."""

import inspect
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from gymnasium import spaces
from stable_baselines3 import SAC
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from sb3_camrl.algorithm.settings import Method
from sb3_camrl.learners.algorithms import ALGORITHMS, learner_keywords
from sb3_camrl.learners.sac_options import option_names

# ARS cannot be a learner, and is named so that it is refused with the reason.
_BY_FILE = {name.lower(): name for name in (*ALGORITHMS, "ARS")} | {"ppolstm": "RecurrentPPO"}
# Their keywords overlap with PPO's, so they are meant only where PPO does not fit.
_LESS_COMMON = {"TRPO", "MaskablePPO", "RecurrentPPO"}


def intended_learner(
    conf_file: str, entry: Mapping[str, object], method: Method, actions: spaces.Space, default: str
) -> str | None:
    """The learner that the file's name or the entry's keywords point to, or None if the entry suits the default.

    An entry that may be for another learner than the default, and would then mean something else, is refused.

    :param default: The name of the default learner's class
    """
    stem = Path(conf_file).stem.lower()
    if learner := _BY_FILE.get(stem.replace("_", "")):
        return learner
    if "Lstm" in str(entry.get("policy")):
        return "RecurrentPPO"
    fitting = _taking_all_keywords(entry, _usable(method, actions))
    mentioned = _mentioned_in(stem)
    if len(mentioned) == 1 and mentioned[0] in fitting:
        return mentioned[0]
    fitting = [name for name in fitting if name not in _LESS_COMMON] or fitting
    if len(fitting) == 1:
        return None if fitting == [default] else fitting[0]
    if fitting and (default not in fitting or (default == "SAC" and _may_not_be_sac(entry, fitting))):
        raise ValueError(
            f"{Path(conf_file).name} does not say which learner its settings are for, and they fit all of {fitting}. "
            "Add a line such as `algo: TD3`, or pass --hyperparams algo:\"'TD3'\"."
        )
    return None


def _usable(method: Method, actions: spaces.Space) -> list[str]:
    usable = []
    for name in ALGORITHMS:
        with suppress(ValueError):
            method.algo_class(name, actions)
            usable.append(name)
    return usable


def _taking_all_keywords(entry: Mapping[str, object], learners: list[str]) -> list[str]:
    """Those of the learners that take all of the entry's keywords that any learner takes."""
    written = {*entry, *(f"policy_kwargs.{word}" for word in re.findall(r"\w+", str(entry.get("policy_kwargs"))))}
    if entry.keys() & set(option_names(SAC)) - {"policy_delay"}:  # that one is TD3's too
        return [name for name in learners if name == "SAC"]
    if str(entry.get("ent_coef")).startswith("auto"):
        learners = [name for name in learners if issubclass(ALGORITHMS[name], OffPolicyAlgorithm)]
    keywords = {name: _keywords(name) for name in ALGORITHMS}
    asked = written & set().union(*keywords.values())
    return [name for name in learners if asked <= keywords[name]]


def _keywords(learner: str) -> set[str]:
    """A learner's keywords, its policy's, and the key under which ``net_arch`` has its critic."""
    algo_class = ALGORITHMS[learner]
    policy = next(iter(algo_class.policy_aliases.values()))
    critic = "qf" if issubclass(algo_class, OffPolicyAlgorithm) else "vf"
    policy_keywords = [*inspect.signature(policy).parameters, critic]
    return {*learner_keywords(algo_class), *(f"policy_kwargs.{name}" for name in policy_keywords)}


def _mentioned_in(stem: str) -> list[str]:
    """The learners that a name such as ppo_config or my-maskable-ppo has as whole words."""
    spellings = ("[-_]?".join(name) for name in sorted(_BY_FILE, key=len, reverse=True))
    found = re.findall(f"(?<![a-z])({'|'.join(spellings)})(?![a-z])", stem)
    return list({_BY_FILE[re.sub("[-_]", "", word)] for word in found})


def _may_not_be_sac(entry: Mapping[str, object], fitting: list[str]) -> bool:
    """SAC would read a rollout's length as an n-step return, and an entropy bonus as a fixed temperature."""
    fits_on_policy = not all(issubclass(ALGORITHMS[name], OffPolicyAlgorithm) for name in fitting)
    has_noise = entry.get("noise_type") or entry.get("action_noise")  # as TD3 and DDPG need, and the zoo's SAC never
    return bool(has_noise or (fits_on_policy and entry.keys() & {"n_steps", "ent_coef"}))
