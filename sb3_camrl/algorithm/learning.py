"""One call of ``learn``: its checks, its start on new or restored episodes, and its loop of epochs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from sb3_camrl.algorithm import building
from sb3_camrl.algorithm.callback_feed import CallbackFeed
from sb3_camrl.algorithm.chronicle import Chronicle
from sb3_camrl.algorithm.log import describe_engines
from sb3_camrl.algorithm.parts import Parts
from sb3_camrl.algorithm.teachers import check_no_workers
from sb3_camrl.curriculum.messages import CheckedDirective
from sb3_camrl.multitask.checks import check_positive
from sb3_camrl.multitask.interruptions import replay_interrupted_episodes
from sb3_camrl.multitask.processes import ProcessEnv
from sb3_camrl.multitask.randomness import restore_random_state
from sb3_camrl.teaching.lessons import Lessons
from sb3_camrl.training.group import Group
from sb3_camrl.training.ray.driver import Driver
from sb3_camrl.type_aliases import State


def steps_to_take(parts: Parts, total_timesteps: int | None) -> int:
    if total_timesteps is None:
        per_task = 20_000 if parts.group.learners[0].off_policy else 100_000
        total_timesteps = parts.settings.run.n_timesteps or per_task * len(parts.names)
    if total_timesteps != 0:
        check_positive("total_timesteps", total_timesteps)
    return int(total_timesteps)


def ready_env(model: BaseAlgorithm, parts: Parts) -> VecEnv:
    """The training env, once all is checked that would stop training."""
    if parts.tutors:
        check_no_workers(parts)
    if isinstance(model.env, ProcessEnv) and not model.env.is_running and parts.tasks.given_env is None:
        model.env.close()
        model.env = None
        parts.group.slots.observations = None
    env = model.env or building.make_training_env(model, parts, parts.tasks)
    parts.tasks.check_trainable()
    building.check_memory(parts.tasks, parts.settings, parts.group.learners)
    if len(parts.frozen_at_start) == len(parts.group.learners):
        raise ValueError(f"Nobody can learn, since all of {parts.frozen} are frozen. Unfreeze a task first.")
    parts.group.slots.samplers.find_families(parts.tasks.known_tasks)
    parts.masked_tasks = parts.check_masks(parts.tasks)
    if parts.curriculum:
        parts.curriculum.roster.spec_thresholds = parts.tasks.reward_thresholds(parts.settings.run.max_episode_steps)
    return env


@contextmanager
def in_learn(parts: Parts, env: VecEnv) -> Iterator[None]:
    with parts.group.training(env):
        parts.in_learn = True
        try:
            yield
        finally:
            with suppress(OSError, EOFError):  # Ctrl-C can end a SubprocVecEnv's workers too
                parts.wrapper_statistics()
            parts.in_learn = False
            parts.played_at = None


def start(parts: Parts, count_from_zero: bool) -> None:
    """Start a call that resumes no checkpoint. Episodes in progress go on, unless the count starts again."""
    group = parts.group
    if count_from_zero:
        group.set_steps(0)
        group.episodes.count = 0
        parts.chronicle = Chronicle()
    if count_from_zero or group.slots.observations is None:
        group.guard.set_reasons({})  # with its env reset, a task that was set aside gets another chance
        group.start_episodes()
    elif not group.slots.interrupted:
        group.slots.interrupted = not replay_interrupted_episodes(group.slots.env)
    parts.direction.restore(None)  # so that the director is asked


def resume_episodes(parts: Parts, resume: State, seed: int | None) -> bool:
    """Go on with a checkpoint's episodes. Returns False if they had to restart."""
    group = parts.group
    exact = group.restore_epoch(resume["epoch"])
    if not exact:
        group.slots.env.seed(None if seed is None else seed + group.budget.spent)  # not the first ones again
        group.start_episodes()
    restore_random_state(resume["random"])
    return exact


def train(
    model: BaseAlgorithm, parts: Parts, feed: CallbackFeed, log_interval: int | None, passed: Callable[[], bool]
) -> None:
    """Play epochs, here or in workers, until the budget is spent or nobody is left to learn.

    :param passed: Whether the latest evaluation has reached the user's threshold
    """
    group = parts.group
    own = parts.settings.own
    parts.logged_at = group.budget.spent
    group.begin(feed)
    group.set_coach(Lessons(parts.tutors, group, parts.tasks.spaces) if parts.tutors else None)
    if n_workers := own.get("n_workers"):
        parts.driver = Driver(group, parts.tasks.task_set, feed, n_workers, own["engine"] or "auto", parts.env_seed)
    try:
        with parts.driver.working() if parts.driver else nullcontext():
            _play_epochs(model, parts, log_interval)
    finally:
        parts.driver = None
        parts.settle_policies(scored=group.stopped and passed())
    if log_interval and parts.logged_at != group.budget.spent:
        model.dump_logs()


def _play_epochs(model: BaseAlgorithm, parts: Parts, log_interval: int | None) -> None:
    group = parts.group
    runner = parts.driver or group
    engines = ""
    report = group.report()
    # The director hears of every epoch that ends, the last one too.
    while report.available and (report.epoch_ended or _goes_on(group)):
        if parts.own_director is not None:
            parts.watch_pools()
        directive = parts.direction.directive_after(report, partial(_enter, parts))
        if not _goes_on(group) or report.available != group.available_names():  # the director may freeze a task
            report = group.report()
            continue
        report = runner.run(directive)
        if model.verbose >= 1 and (described := describe_engines(group)) != engines:
            engines = described
            model.logger.info(engines)
        if report.epoch_ended:
            parts.chronicle.add(report, directive, parts.adviser)
            if log_interval and group.epochs % log_interval == 0 and not directive.trials:
                model.dump_logs()


def _enter(parts: Parts, directive: CheckedDirective) -> CheckedDirective:
    parts.group.pools.end_watch()
    directive = parts.given.spare(directive, parts.group)
    (parts.driver or parts.group).move(directive)
    return directive


def _goes_on(group: Group) -> bool:
    return group.budget.left > 0 and not group.stopped
