"""Giving a task a teacher or demonstrations, with all the checks that can come before training."""

import copy
from contextlib import closing
from typing import Any

from sb3_camrl.algorithm.editing import require_idle
from sb3_camrl.algorithm.evaluations import Evaluator
from sb3_camrl.algorithm.parts import Parts
from sb3_camrl.multitask.evaluation import EVALUATION_SEED
from sb3_camrl.multitask.games import Episodes
from sb3_camrl.multitask.masks import mask_of
from sb3_camrl.teaching.controller import Controller, without_training_state
from sb3_camrl.teaching.demonstrations import read_dataset
from sb3_camrl.teaching.tutors import LiveTutor

_NO_SLOT = -1


def add_teacher(model: Any, parts: Parts, task: str, teacher: object) -> None:
    index = _pupil(parts, task, "add_teacher")
    teacher = without_training_state(task, teacher)
    controller = Controller(task, teacher)
    others = [each.controller.owner for each in parts.tutors.live.values() if each.controller and each.task != index]
    if controller.follows_one_episode and any(each is controller.owner for each in others):
        controller = Controller(task, copy.deepcopy(teacher))  # or the tasks' episodes would share its state
    if parts.tasks.known_tasks is not None:
        games = Evaluator(model).watch_own_envs(parts.tasks.task_set, [Episodes(task, task, 1)], EVALUATION_SEED)
        with closing(games):
            controller.begin_episode(_NO_SLOT)
            game = next(games)
            mask = mask_of(game.env, game.spaces, task) if parts.learner_of(task).masked else None
            controller.act(parts.tasks.spaces, game.observation, _NO_SLOT, mask)
    parts.tutors.live[index] = LiveTutor(index, model.device, controller)


def add_demonstrations(model: Any, parts: Parts, task: str, dataset: object) -> None:
    index = _pupil(parts, task, "add_demonstrations")
    spaces = parts.tasks.spaces
    parts.tutors.add_demonstrations(index, model.device, spaces, read_dataset(spaces, task, dataset))


def _pupil(parts: Parts, task: str, action: str) -> int:
    """The task's number, if it can be taught."""
    index = parts.tasks.spaces.index(task)
    require_idle(parts, f"{action} cannot be called")
    check_no_workers(parts)
    parts.tasks.check_exportable(action, "Put them inside the tasks' functions.")
    if parts.learner_of(task).memory_size:
        raise ValueError(f"{action}: the policy of task {task!r} is recurrent, and cannot imitate. Use 'PPO'.")
    return index


def check_no_workers(parts: Parts) -> None:
    if parts.settings.own["n_workers"]:
        raise ValueError("Teachers and demonstrations need n_workers=0, since they teach in this process.")
