"""One task's lessons from one source: a controller that is asked during training, or demonstrations."""

from collections.abc import Collection
from dataclasses import asdict
from typing import ClassVar

import numpy as np
import torch as th
from gymnasium import spaces

from sb3_camrl.curriculum.messages import NOBODY, Episode
from sb3_camrl.learners.imitation import action_vectors, policy_vectors
from sb3_camrl.learners.learner import Actions, Learner
from sb3_camrl.multitask.env_batch import Step
from sb3_camrl.multitask.spaces import Observation, TaskSpaces, map_arrays, select
from sb3_camrl.teaching.controller import Controller
from sb3_camrl.teaching.conversions import own_observation
from sb3_camrl.teaching.demonstrations import Demonstrations
from sb3_camrl.teaching.descent import Descent
from sb3_camrl.teaching.examples import Examples
from sb3_camrl.teaching.lead import Scores
from sb3_camrl.training.advice import LONG_EPISODE
from sb3_camrl.training.group import Group
from sb3_camrl.type_aliases import State

_FIRST_LESSON = 200  # gradient steps
_STEPS_PER_GRADIENT_STEP = 4
_HALF_LIFE = {True: 10_000, False: 30_000}  # a pupil's steps of imitation, by whether it is off-policy
_HALF_LIFE_PER_RECORDED_STEP = 4
_LEAST_WEIGHT = 0.01
_CALM = 0.8  # the share of its noise that an off-policy pupil loses
_FULL_GRIP = 0.25  # the weight from which it does, and from which its actor only imitates
_FIRST_EPISODES = 3  # of a controller, which show how good it is
_DOUBTED_SHARE = 0.05  # of the steps, by the controllers that are not ahead of their on-policy pupils
_PLAYED_SHARE = 0.2  # of the steps, by a controller that is far ahead of an off-policy pupil
MOST_SLOTS = 8  # of a task, in which a controller is asked, and whose steps set the pace of the lessons


class Tutor:
    """Has a task's policy imitate examples between its updates, for as long as their source is ahead of it."""

    kind: ClassVar[str]

    def __init__(self, task: int, device: th.device) -> None:
        self.task = task
        self.scores = Scores()
        self.examples = Examples()
        self._device = device
        self.start_again()

    def start_again(self) -> None:
        """Meet a new policy, whose lessons begin afresh. The examples and their source's scores still hold."""
        self.scores.forget_pupil()
        self._descent = Descent(self._device)
        self._steps_of_need = 0.0
        self._owed_gradient_steps = float(_FIRST_LESSON)
        self.weight = 0.0
        """The share of the full rate at which the pupil imitates now."""

    @property
    def grip(self) -> float:
        """From 0 to 1, how far an off-policy pupil's own noise and its actor's own updates give way."""
        return min(self.weight / _FULL_GRIP, 1)

    def count_steps(self, learner: Learner, n_steps: int) -> None:
        """The weight also fades, so that a pupil that only its own noise keeps behind is let go in the end."""
        if not learner.ready:  # in its warm-up there are no lessons
            n_steps = 0
        self._steps_of_need += self.scores.need * n_steps
        weight = self.scores.need * 0.5 ** (self._steps_of_need / self._half_life(learner))
        self.weight = weight if weight >= _LEAST_WEIGHT else 0.0
        self._owed_gradient_steps += self.weight * n_steps / _STEPS_PER_GRADIENT_STEP

    def _half_life(self, learner: Learner) -> int:
        return _HALF_LIFE[learner.off_policy]

    def calm(self, learner: Learner, observations: Observation, actions: Actions, slots: list[int]) -> None:
        """Take most of the noise out of an off-policy pupil's actions, in place, since it hides what was taught."""
        policy = learner.model.policy
        if not (
            slots
            and self.weight
            and self._descent.n_steps
            and learner.off_policy
            and isinstance(policy.action_space, spaces.Box)
        ):
            return
        calm = policy_vectors(policy, learner.standardizer(select(observations, slots)))
        noisy = actions.stored[slots]
        actions.stored[slots] = noisy + _CALM * self.grip * (calm.reshape(noisy.shape) - noisy)
        actions.played[slots] = policy.unscale_action(actions.stored[slots]).clip(
            policy.action_space.low, policy.action_space.high
        )

    def on_episodes(self, group: Group, step: Step, episodes: list[Episode]) -> None:
        """:param episodes: Those of its task that this step has ended"""
        for episode in episodes:
            if episode.player == episode.task:
                self.scores.add_pupils(episode.total_reward, episode.success)

    def give_lesson(self, group: Group) -> None:
        if not (self.weight and len(self.examples) and self._owed_gradient_steps >= 1):
            return
        while self._owed_gradient_steps >= 1:
            self._owed_gradient_steps -= 1
            self._descent.step(group, self.task, self.examples)
        # SB3's policies keep their last distribution, and one with gradients would stop the model from being copied.
        learner = group.learners[self.task]
        policy_vectors(learner.model.policy, learner.standardizer(self.examples.rows(slice(1))[0]))

    def state(self) -> State:
        return {
            "scores": asdict(self.scores),
            "descent": self._descent.state(),
            "steps_of_need": self._steps_of_need,
            "owed_gradient_steps": self._owed_gradient_steps,
            "weight": self.weight,
        }

    def restore(self, state: State) -> None:
        self.scores = Scores(**state["scores"])
        self._descent.restore(state["descent"])
        self._steps_of_need = state["steps_of_need"]
        self._owed_gradient_steps = state["owed_gradient_steps"]
        self.weight = state["weight"]


class LiveTutor(Tutor):
    """Its controller plays some episodes, and says what it would do at the steps of the others, as in DAgger.

    :param controller: None if a file could not keep it. The examples that it gave still teach.
    """

    kind = "teacher"

    def __init__(self, task: int, device: th.device, controller: Controller | None) -> None:
        super().__init__(task, device)
        self.controller = controller
        self.steps = 0
        """Those that the controller has played."""
        self.task_steps = 0
        """All of the task's, since it has had the controller."""
        self._owed_steps = 0.0
        self._followed: dict[int, int] = {}  # by slot, the steps of its episode that the controller has seen
        self.playing: int | None = None
        """The slot in which the controller plays."""

    def count_steps(self, learner: Learner, n_steps: int) -> None:
        super().count_steps(learner, n_steps)
        self._owed_steps += _PLAYED_SHARE * self.weight * n_steps * learner.off_policy

    def advise(
        self,
        group: Group,
        task_spaces: TaskSpaces,
        observations: Observation,
        slots: list[int],
        peers: Collection["LiveTutor"],
    ) -> dict[int, np.ndarray]:
        """Note the controller's actions in these slots of the task. Returns that of the slot in which it plays.

        :param peers: Those of all tasks, this one too
        """
        if self.controller is None:
            return {}
        self.task_steps += len(slots)
        actions = {}
        for slot in slots[: 1 if self.controller.follows_one_episode else MOST_SLOTS]:
            if self._follow(group, slot, peers):
                observation = own_observation(task_spaces, self.controller.task, select(observations, slot))
                actions[slot] = self.controller.act(task_spaces, observation, slot, self._mask(group, slot))
        if actions:
            vectors = action_vectors(task_spaces.action, np.stack(list(actions.values())))
            self.examples.add(map_arrays(lambda array: array[list(actions)], observations), vectors)
        if self.playing not in actions:
            return {}
        self.steps += 1
        self._owed_steps -= not self._is_on_trial
        return {self.playing: actions[self.playing]}

    def _mask(self, group: Group, slot: int) -> np.ndarray | None:
        if not group.learners[self.task].masked:
            return None
        return group.slots.action_masks(np.arange(len(group.routing.tasks)) == slot)[slot]

    @property
    def _is_on_trial(self) -> bool:
        return len(self.scores.teachers) < _FIRST_EPISODES

    def _follow(self, group: Group, slot: int, peers: Collection["LiveTutor"]) -> bool:
        """Whether the controller is asked at this step. It must have seen all earlier ones of the episode."""
        assert self.controller is not None
        length = int(group.slots.lengths[slot])
        if self._followed.get(slot) != length or length == LONG_EPISODE:
            self._leave(slot)
        if length == 0 and self.playing is None and not group.routing.lent[slot] and self._has_turn(group, peers):
            self.playing = slot
        if length == 0 and (self.playing == slot or self.weight or not self.scores.can_compare):
            self._followed[slot] = 0
            self.controller.begin_episode(slot)
        if slot in self._followed:
            self._followed[slot] += 1
        return slot in self._followed

    def _has_turn(self, group: Group, peers: Collection["LiveTutor"]) -> bool:
        if not self._is_on_trial:
            return bool(self.weight) and self._owed_steps > 0
        if 2 * len(self.scores.teachers) > len(self.scores.pupils):
            return False
        return group.learners[self.task].off_policy or self.scores.need > 0 or self._is_worth_a_try(group, peers)

    def _is_worth_a_try(self, group: Group, peers: Collection["LiveTutor"]) -> bool:
        """An on-policy pupil cannot learn from a controller's steps, so those that are not ahead share a few."""
        doubted = [each for each in peers if not each.scores.need]
        n_ahead = len(peers) - len(doubted)
        if not self.scores.teachers and n_ahead > sum(each.scores.can_compare for each in doubted):
            return True
        n_playing = sum(each.playing is not None and group.routing.awake[each.task] for each in doubted)
        return (
            n_playing < _DOUBTED_SHARE * len(group.routing.tasks)
            and sum(each.steps for each in doubted) <= _DOUBTED_SHARE * sum(each.task_steps for each in peers)
            and self.steps <= _DOUBTED_SHARE * self.task_steps  # so that each is tried before any is tried again
        )

    def _leave(self, slot: int) -> None:
        self._followed.pop(slot, None)
        if self.playing == slot:
            self.playing = None

    def on_episodes(self, group: Group, step: Step, episodes: list[Episode]) -> None:
        super().on_episodes(group, step, episodes)
        if self.playing is None or not step.dones[self.playing]:
            return
        for episode in episodes:
            if episode.player == NOBODY and episode.length == self._followed[self.playing]:
                self.scores.add_teachers(episode.total_reward, episode.success)
                break
        self._leave(self.playing)

    def state(self) -> State:
        episodes = {"followed": list(self._followed.items()), "playing": self.playing}
        counts = {"steps": self.steps, "task_steps": self.task_steps, "owed_steps": self._owed_steps}
        return super().state() | episodes | counts | {"examples": self.examples.state()}

    def restore(self, state: State) -> None:
        super().restore(state)
        self.examples.restore(state["examples"])
        self.steps = state["steps"]
        self.task_steps = state["task_steps"]
        self._owed_steps = state["owed_steps"]
        self._followed = dict(state["followed"])
        self.playing = state["playing"]


class RecordedTutor(Tutor):
    """Its demonstrations are imitated, and an off-policy pupil also has them in its replay buffer."""

    kind = "demonstrations"

    def __init__(self, task: int, device: th.device, task_spaces: TaskSpaces, recorded: Demonstrations) -> None:
        super().__init__(task, device)
        self.recorded = recorded
        self.examples = Examples.of(recorded.observations, action_vectors(task_spaces.action, recorded.actions))
        self.not_in_replay: Demonstrations | None = recorded
        self._longest_episode = 0

    def _half_life(self, learner: Learner) -> int:
        """A few episodes soon have no more to teach, and meanwhile an off-policy actor learns nothing else."""
        usual = super()._half_life(learner)
        return min(usual, _HALF_LIFE_PER_RECORDED_STEP * len(self.examples)) if learner.off_policy else usual

    def fill_replay(self, learner: Learner) -> None:
        """At first, and whenever the buffer has been emptied, as by a restart or by ``load``."""
        if not learner.off_policy:
            return
        if due := self.not_in_replay if learner.model.replay_buffer.size() else self.recorded:
            learner.abandon_episodes(np.ones(learner.model.n_envs, bool))
            due.fill_replay(learner)
        self.not_in_replay = None

    def on_episodes(self, group: Group, step: Step, episodes: list[Episode]) -> None:
        """Once a time limit has ended one of the pupil's episodes, longer demonstrations count only as far."""
        are_cut_off = not step.terminated[group.routing.tasks == self.task].any()
        length = max(each.length for each in episodes) * are_cut_off
        if length > self._longest_episode or not self.scores.teachers:
            self._longest_episode = length
            self.scores.teachers = self.recorded.scores(length or None, group.settings.success)
        super().on_episodes(group, step, episodes)

    def state(self) -> State:
        waiting = self.not_in_replay and len(self.not_in_replay.rewards)
        return super().state() | {
            "recorded": self.recorded.state(),
            "not_in_replay": waiting,
            "longest_episode": self._longest_episode,
        }

    def restore(self, state: State) -> None:
        super().restore(state)
        self._longest_episode = state["longest_episode"]
        self.not_in_replay = None
        if n_steps := state["not_in_replay"]:
            last = {name: select(part, slice(-n_steps, None)) for name, part in self.recorded.state().items()}
            self.not_in_replay = Demonstrations(**last)
