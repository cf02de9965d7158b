"""Building a model's parts from its tasks and settings."""

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from sb3_camrl.algorithm.chronicle import Chronicle
from sb3_camrl.algorithm.direction import Direction
from sb3_camrl.algorithm.parts import Parts
from sb3_camrl.algorithm.pools import start_pools
from sb3_camrl.algorithm.settings import Settings
from sb3_camrl.curriculum.coordinator import Coordinator
from sb3_camrl.curriculum.curriculum import Curriculum
from sb3_camrl.curriculum.messages import EqualShares
from sb3_camrl.curriculum.rules import CurriculumSettings
from sb3_camrl.learners.building import share_initial_weights, task_learner
from sb3_camrl.learners.learner import Learner
from sb3_camrl.multitask.checks import check_choice, check_count, check_flag
from sb3_camrl.multitask.memory import check_fits
from sb3_camrl.multitask.normalization import ObservationNormalizer
from sb3_camrl.multitask.task_statistics import write_task_statistics
from sb3_camrl.multitask.training_tasks import TrainingTasks
from sb3_camrl.training.anchors import Transfer
from sb3_camrl.training.group import Group
from sb3_camrl.training.ray.remote_slots import remote_slots


def check_per_task_settings(parts: Parts) -> None:
    """Check the settings of the methods that have a model for each task."""
    own = parts.settings.own
    check_choice("engine", own["engine"] or "auto", ["auto", "sb3", "stacked"])
    check_flag("shared_init", own["shared_init"])
    check_count("n_workers", own["n_workers"], minimum=0)
    if own["n_workers"] > len(parts.names):
        raise ValueError(f"n_workers={own['n_workers']} is more than the {len(parts.names)} tasks to share out.")


def check_memory(tasks: TrainingTasks, settings: Settings, learners: list[Learner]) -> None:
    """Refuse buffers that would not fit.

    :param learners: Those that are built already, whose settings the user may have changed since
    """
    built = {each.name: each.settings.spec for each in learners}
    specs = [built.get(name) or built.get("shared") or settings.learner_of(name) for name in tasks.spaces.names]
    check_fits(
        [spec.buffer_need(tasks.network_space, tasks.action_space, settings.run.envs_per_task) for spec in specs]
    )


def take_spaces(model: BaseAlgorithm, parts: Parts) -> None:
    """Set SB3's attributes that follow from the tasks. The env is made when it is needed."""
    model.observation_space = parts.tasks.observation_space
    model.action_space = parts.tasks.action_space
    model.n_envs = parts.settings.run.envs_per_task * len(parts.names)
    model.env = None


def make_training_env(model: BaseAlgorithm, parts: Parts, tasks: TrainingTasks) -> VecEnv:
    """Make the env of these tasks, and give it to the model."""
    run = parts.settings.run
    env = remote_slots(tasks, run) if parts.settings.own.get("n_workers") else tasks.training_env(run, parts.env_seed)
    write_task_statistics(env, parts.statistics)
    model.env = env
    model.n_envs = env.num_envs
    return env


def new_learner(
    model: BaseAlgorithm, tasks: TrainingTasks, task: int, settings: Settings, normalizer: ObservationNormalizer
) -> Learner:
    spec = settings.learner_of(tasks.spaces.names[task])
    return task_learner(tasks, task, spec, normalizer, settings.run.envs_per_task, model.seed, model.device)


def learner_for_each_task(model: BaseAlgorithm, parts: Parts, normalizer: ObservationNormalizer) -> list[Learner]:
    learners = [new_learner(model, parts.tasks, task, parts.settings, normalizer) for task in range(len(parts.names))]
    if parts.settings.own["shared_init"]:
        share_initial_weights(learners)
    return learners


def build_group(model: BaseAlgorithm, parts: Parts, learners: list[Learner], transfer: Transfer) -> None:
    parts.group = Group(parts.tasks, learners, parts.settings.run, transfer, parts.planner, model.seed)
    for name in learners[0].settings.names:  # SB3's constructor has made some of these the model's own
        vars(model).pop(name, None)


def build_director(parts: Parts, adviser: Coordinator | None, loaded: bool) -> None:
    """:param adviser: The director of pulls and probes, if the method has one"""
    spending = CurriculumSettings.among(parts.settings.own, () if loaded else parts.settings.chosen)
    parts.adviser = adviser
    shared = parts.group.learners[0].shared
    parts.curriculum = None
    if spending.rest:
        together = (shared or parts.tasks.share_a_simulator) and spending.tasks_at_once is None
        parts.curriculum = Curriculum(parts.names, spending, adviser, parts.settings.run.epoch_steps, together)
        start_pools(parts, look_for_variants=not loaded)  # loading must need no simulator
    director = parts.own_director or parts.curriculum or adviser or EqualShares()
    parts.direction = Direction(director, bool(parts.group.anchors.transfer.parts), shared)
    parts.chronicle = Chronicle()
    parts.note_written_weights()
