"""How RL Zoo's evaluation and ``enjoy`` play an id. A suite is scored alike under its own id and under a user's."""

import gymnasium as gym
from stable_baselines3.common.vec_env import VecEnv

from sb3_camrl.multitask.env import TaskSetEnv
from sb3_camrl.multitask.task_set import TaskSet, may_make_task_set
from sb3_camrl.multitask.vec_env import tell_envs
from sb3_camrl.suites import SUITES
from sb3_camrl.type_aliases import KeywordMap, Keywords

# A greedy policy can loop for ever in these simulators, and RL Zoo samples its actions there.
_SAMPLED = ("minigrid", "atari")


def registered_set(env_id: str, env_kwargs: KeywordMap) -> TaskSet | None:
    """The task set that the id makes, or None for a plain env."""
    if not may_make_task_set(gym.spec(env_id)):
        return None
    with gym.make(env_id, **env_kwargs) as env:  # only its env tells what a function makes
        core = env.unwrapped
    return core.task_set if isinstance(core, TaskSetEnv) else None


def at_official_length(env_kwargs: KeywordMap) -> Keywords:
    return {name: value for name, value in env_kwargs.items() if name != "max_episode_steps"}


def limit_added_tasks(env: VecEnv, training_limit: int | None, asked: KeywordMap) -> None:
    """Tasks that were added to a suite are scored at training's time limit, unless a flag has asked for one for all."""
    if "max_episode_steps" not in asked:
        tell_envs(env, "limit_added_tasks", training_limit)


def samples_actions(tasks: TaskSet) -> bool:
    """Whether the set is a MiniGrid or Atari suite, or has the id of such an env."""
    specs = [gym.registry.get(source) for source in tasks.sources.values() if isinstance(source, str)]
    entry_points = [SUITES.get(tasks.suite or "", ""), *(str(spec.entry_point) for spec in specs if spec)]
    return any(simulator in entry_point.lower() for entry_point in entry_points for simulator in _SAMPLED)
