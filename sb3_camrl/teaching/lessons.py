"""All of a model's tutors: how they take part in training, and how they are saved."""

import pickle
import warnings
from collections.abc import Iterator
from statistics import fmean
from typing import NamedTuple

import cloudpickle
import numpy as np
import torch as th

from sb3_camrl.learners.learner import Actions, Decision, Experience
from sb3_camrl.learners.off_policy import OffPolicyLearner
from sb3_camrl.multitask.spaces import TaskSpaces
from sb3_camrl.teaching.controller import Controller
from sb3_camrl.teaching.demonstrations import Demonstrations
from sb3_camrl.teaching.tutors import MOST_SLOTS, LiveTutor, RecordedTutor, Tutor
from sb3_camrl.training.group import Group
from sb3_camrl.type_aliases import State


class TeacherRecord(NamedTuple):
    """How a task's teacher or demonstrations stand.

    :param task: The task's name
    :param kind: "teacher" or "demonstrations"
    :param steps: The steps that the teacher has played, or that are recorded
    :param mean_return: The mean return of its episodes, and NaN before any is scored
    :param weight: From 0 to 1, how much the task imitates it now
    """

    task: str
    kind: str
    steps: int
    mean_return: float
    weight: float


class Tutors:
    """A task has at most one of each kind. Tasks go by their numbers."""

    def __init__(self) -> None:
        self.live: dict[int, LiveTutor] = {}
        self.recorded: dict[int, RecordedTutor] = {}

    def __iter__(self) -> Iterator[Tutor]:
        return iter([*self.live.values(), *self.recorded.values()])

    def __bool__(self) -> bool:
        return bool(self.live or self.recorded)

    def of(self, task: int) -> list[Tutor]:
        return [by_task[task] for by_task in (self.live, self.recorded) if task in by_task]

    def add_demonstrations(self, task: int, device: th.device, task_spaces: TaskSpaces, new: Demonstrations) -> None:
        earlier = self.recorded.get(task)
        tutor = RecordedTutor(
            task, device, task_spaces, Demonstrations.joined([earlier.recorded, new]) if earlier else new
        )
        if earlier:
            tutor.not_in_replay = Demonstrations.joined([each for each in (earlier.not_in_replay, new) if each])
        self.recorded[task] = tutor

    def records(self, names: list[str]) -> list[TeacherRecord]:
        records = []
        for tutor in self:
            steps = tutor.steps if isinstance(tutor, LiveTutor) else len(tutor.examples)
            mean_return = float(np.mean([each[0] for each in tutor.scores.teachers] or np.nan))
            records.append(TeacherRecord(names[tutor.task], tutor.kind, steps, mean_return, tutor.weight))
        return records

    def state(self) -> list[State]:
        return [{"task": tutor.task, "kind": tutor.kind} | tutor.state() for tutor in self]

    def pickled_teachers(self) -> dict[int, bytes]:
        """Each apart, so that one which cannot be read takes no other with it."""
        pickles = {}
        for task, controller in ((task, each.controller) for task, each in self.live.items() if each.controller):
            try:
                pickles[task] = cloudpickle.dumps((controller.teacher, controller.memories))
            except Exception as error:  # a user's object can raise anything, and the weights must still be saved
                warnings.warn(
                    f"The teacher of task {controller.task!r} cannot be pickled, so add it again after load: {error}",
                    stacklevel=5,
                )
        return pickles

    def restore(
        self, state: list[State], device: th.device, task_spaces: TaskSpaces, teachers: dict[int, bytes]
    ) -> None:
        """Tutors that a resuming program has added since its checkpoint was written stay."""
        for own in state:
            task = own["task"]
            if own["kind"] == LiveTutor.kind:
                present = self.live[task].controller if task in self.live else None
                controller = _controller(task_spaces.names[task], teachers.get(task), present)
                self.live[task] = LiveTutor(task, device, controller)
                self.live[task].restore(own)
            else:
                self.recorded[task] = RecordedTutor(task, device, task_spaces, Demonstrations(**own["recorded"]))
                self.recorded[task].restore(own)


def _controller(task: str, data: bytes | None, present: Controller | None) -> Controller | None:
    """:param present: That of a resuming program. Its teacher stays, and gets back its attributes."""
    try:
        if data is None:
            raise ValueError("it could not be pickled")
        teacher, memories = pickle.loads(data)
    except Exception as error:  # a missing module must not lock the weights away
        if present is None:
            warnings.warn(f"Task {task!r} has lost its teacher, so call add_teacher again: {error}", stacklevel=6)
        return present
    stored = Controller(task, teacher)
    controller = present or stored
    controller.memories = memories
    if type(controller.owner) is type(stored.owner) and not isinstance(stored.owner, th.nn.Module):
        getattr(controller.owner, "__dict__", {}).update(getattr(stored.owner, "__dict__", {}))
    return controller


class Lessons:
    """The tutors during one call of ``learn``, as the coach of the group's rounds."""

    def __init__(self, tutors: Tutors, group: Group, task_spaces: TaskSpaces) -> None:
        self._tutors = tutors
        self._group = group
        self._spaces = task_spaces
        self._is_taught = np.zeros(len(group.routing.tasks), bool)
        self._n_earlier_episodes = 0

    def before_step(self, playing: np.ndarray, actions: Actions) -> Actions:
        group = self._group
        self._n_earlier_episodes = len(group.episodes.unreported)
        observations = group.slots.for_models(group.slots.observations)
        actions = Actions(actions.stored.copy(), actions.played.copy())
        lent = group.routing.lent
        playing = group.slots.will_play(playing)
        taught: dict[int, np.ndarray] = {}
        for tutor in self._tutors:
            learner = group.learners[tutor.task]
            if not (slots := np.flatnonzero(playing & (group.routing.tasks == tutor.task)).tolist()):
                continue
            tutor.count_steps(learner, min(len(slots), MOST_SLOTS))
            tutor.calm(learner, observations, actions, np.compress(~lent[slots], slots).tolist())
            if isinstance(tutor, LiveTutor):
                taught |= tutor.advise(group, self._spaces, observations, slots, self._tutors.live.values())
            elif isinstance(tutor, RecordedTutor):
                tutor.fill_replay(learner)
        self._is_taught[:] = False
        if not taught:
            return actions
        slots = list(taught)
        self._is_taught[slots] = True
        group.slots.hand_over(self._is_taught)
        actions.played[slots] = np.stack(list(taught.values()))
        if group.learners[0].off_policy:  # an on-policy update leaves these rows out
            actions.stored[slots] = group.learners[0].as_decided(Decision(actions.played[slots])).stored
        return actions

    def after_step(self, experience: Experience) -> Experience:
        episodes = self._group.episodes.unreported[self._n_earlier_episodes :]
        for task in {episode.task for episode in episodes}:
            for tutor in self._tutors.of(task):
                tutor.on_episodes(self._group, experience.step, [each for each in episodes if each.task == task])
        return experience._replace(own=experience.own & ~self._is_taught)

    def after_update(self, updated: list[int]) -> None:
        for task in updated:
            for tutor in self._tutors.of(task):
                tutor.give_lesson(self._group)
            self._hold_actor(task)

    def after_new_start(self, task: int) -> None:
        for tutor in self._tutors.of(task):
            tutor.start_again()

    def taught_tasks(self) -> list[int]:
        return sorted({tutor.task for tutor in self._tutors if tutor.weight})

    def _hold_actor(self, task: int) -> None:
        """An off-policy actor skips its own updates while it imitates, or young critics would mislead it."""
        learner = self._group.learners[task]
        mates = self._group.routing.mates(task)  # whose actor it is too, if it is their lead
        if not isinstance(learner, OffPolicyLearner) or task != mates[0]:
            return
        grip = fmean(max((each.grip for each in self._tutors.of(mate)), default=0) for mate in mates)
        if grip and np.random.rand() < grip:
            learner.hold_actor(learner.gradient_steps * len(mates))
