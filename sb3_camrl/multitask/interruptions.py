"""Evaluating on envs that also train, and putting their episodes back."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from stable_baselines3.common.vec_env import (
    VecEnv,
    VecMonitor,
)

from sb3_camrl.multitask.batched.env import BatchedEnv
from sb3_camrl.multitask.vec_env import (
    innermost,
    is_in_subprocesses,
    local_envs,
    task_set_envs,
    tell_envs,
)
from sb3_camrl.multitask.wrapper_state import (
    layers,
    left_unchanged,
    muted,
)


def steps_training(env: VecEnv, training: VecEnv) -> bool:
    """Whether stepping this env steps one that trains, as when one object is given as a task and for evaluation."""
    trained = innermost(training) + [slot.current_env().unwrapped for slot in task_set_envs(training)]
    return not {*map(id, innermost(env))}.isdisjoint(map(id, trained))


@contextmanager
def evaluating_on(env: VecEnv, is_training: bool) -> Iterator[None]:
    """Spans an evaluation, which leaves no trace in the seeds, statistics or monitors of an env that trains."""
    with ExitStack() as undo:
        tell_envs(env, "begin_evaluation", is_training)
        undo.callback(tell_envs, env, "end_evaluation")
        if is_training:
            undo.enter_context(left_unchanged(local_envs(env)))
            undo.callback(setattr, env.unwrapped, "_seeds", list(env.unwrapped._seeds))  # noqa: SLF001 (SB3's)
            for slot, generator in enumerate(env.get_attr("np_random") if is_in_subprocesses(env) else ()):
                undo.callback(env.env_method, "set_wrapper_attr", "np_random", generator, indices=slot)
            for monitor in (wrapper for wrapper in layers(env)[:-1] if isinstance(wrapper, VecMonitor)):
                undo.enter_context(muted(monitor))
        yield


def replay_interrupted_episodes(env: VecEnv) -> bool:
    """Put back the env objects that someone else has played during their episodes. False if one cannot be."""
    if isinstance(env, BatchedEnv):
        return not env.is_interrupted()
    return all(slot.replay_episode() for slot in task_set_envs(env) if slot.is_interrupted())
