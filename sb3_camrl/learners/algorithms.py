"""Which SB3 algorithms can be a task's learner, and why the others cannot."""

import inspect
from functools import lru_cache
from typing import Any

from gymnasium import spaces
from sb3_contrib import QRDQN, TQC, TRPO, CrossQ, MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from sb3_camrl.learners.discrete_sac.algorithm import DiscreteSAC
from sb3_camrl.spelling import did_you_mean
from sb3_camrl.type_aliases import Keywords

ALGORITHMS: dict[str, type[BaseAlgorithm]] = {
    each.__name__: each
    for each in (SAC, A2C, PPO, DiscreteSAC, TD3, DDPG, TQC, CrossQ, DQN, QRDQN, TRPO, MaskablePPO, RecurrentPPO)
}
_REFUSED = {
    "ARS": "it has no loss to add a penalty to, and plays a whole population of policies. Use 'PPO' or 'SAC'",
    **dict.fromkeys(
        ("HER", "HerReplayBuffer"), "it is a buffer. Use 'SAC' or 'DQN' with replay_buffer_class=HerReplayBuffer"
    ),
    "ppo_lstm": "that is RL Zoo's name. Use 'RecurrentPPO'",
}
_ACTIONS: dict[tuple[type, ...], tuple[type, ...]] = {  # the first that fits counts, and the rest take any
    (DiscreteSAC, DQN, QRDQN): (spaces.Discrete,),
    (OffPolicyAlgorithm,): (spaces.Box,),
    (MaskablePPO,): (spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary),
}
_SET_BY_US = {"self", "stats_window_size", "policy", "env", "seed", "device", "verbose", "tensorboard_log"}


def resolve_algorithm(algo: object, action_space: spaces.Space) -> type[BaseAlgorithm]:
    """The SB3 class for a name, a class or None."""
    if algo is None:
        return SAC if isinstance(action_space, spaces.Box) else A2C
    if isinstance(algo, str):
        lineage = [name for name in (*ALGORITHMS, *_REFUSED) if name.lower() == algo.lower()]
        algo_class: Any = next(map(ALGORITHMS.get, lineage), None)
    else:
        lineage = [base.__name__ for base in getattr(algo, "__mro__", ())]
        algo_class = algo
    if not any(base in ALGORITHMS.values() for base in getattr(algo_class, "__mro__", ())):
        for name in filter(_REFUSED.__contains__, lineage):
            raise ValueError(f"algo cannot be {name}: {_REFUSED[name]}.")
        raise ValueError(
            f"algo must be one of {list(ALGORITHMS)} or a subclass, not {algo!r}.{did_you_mean(algo, ALGORITHMS)}"
        )
    needed = next((kinds for classes, kinds in _ACTIONS.items() if issubclass(algo_class, classes)), (spaces.Space,))
    if not isinstance(action_space, needed):
        others = {spaces.Box: ", or 'SAC'", spaces.Discrete: ", or 'DiscreteSAC'"}.get(type(action_space), "")
        raise ValueError(
            f"algo={algo_class.__name__!r} needs {' or '.join(kind.__name__ for kind in needed)} actions, and these "
            f"tasks have {action_space}. Use 'A2C' or 'PPO'{others}."
        )
    return algo_class


@lru_cache
def learner_keywords(algo_class: type[BaseAlgorithm]) -> Keywords:
    """The keywords that a user may pass to the class, with their defaults. All callers share the dict."""
    keywords: Keywords = {}
    for cls in algo_class.__mro__:
        parameters = inspect.signature(cls.__init__).parameters.values()  # type: ignore[misc]
        named = [each for each in parameters if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)]
        own = [each for each in named if each.name not in _SET_BY_US and not each.name.startswith("_")]
        keywords = {each.name: each.default for each in own} | keywords
        if all(each.kind is not each.VAR_KEYWORD for each in parameters):
            break
    return keywords
