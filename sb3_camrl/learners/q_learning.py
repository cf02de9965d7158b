"""A learner whose Q-network is its policy: ``DQN`` or ``QRDQN``."""

import numpy as np
import torch as th

from sb3_camrl.learners.learner import Actions, Decision, Experience
from sb3_camrl.learners.off_policy import OffPolicyLearner
from sb3_camrl.multitask.spaces import Observation
from sb3_camrl.type_aliases import State


class QLearner(OffPolicyLearner):
    """Policies act greedily. The task whose slot it is then explores at its own rate, in a probe too."""

    @property
    def chooses_alone(self) -> bool:
        return True

    def actor_moves(self, step: int) -> bool:
        return True

    def act(self, inputs: Observation, extras: np.ndarray | None, deterministic: bool) -> Decision:
        return Decision(self.model.predict(inputs, deterministic=True)[0])

    def choose(self, decision: Decision, rows: slice) -> Actions:
        model = self.model
        explores = self.explores_at_random or np.random.rand() < model.exploration_rate  # all slots together, as in SB3
        actions = self.random_actions() if explores else decision.actions[rows]
        return Actions(actions, actions)

    def predict(self, observation: Observation, deterministic: bool) -> np.ndarray:
        """Explore with torch's generator. SB3 would draw from the action space's, which is training's."""
        greedy = super().predict(observation, deterministic=True)
        if deterministic:
            return greedy
        explores = th.rand(greedy.shape).numpy() < self.model.exploration_rate
        return np.where(explores, th.randint(int(self.model.action_space.n), greedy.shape).numpy(), greedy)

    def store(self, experience: Experience, rows: slice) -> None:
        """Store a step, and move the target network and the rate of exploration on by the task's own clock.

        One that has started from a teacher is at the end of that schedule, or noise would hide what it was given.
        """
        super().store(experience, rows)
        share_done = self.clock / (self.clock + max(experience.steps_left, 0))
        self.model._current_progress_remaining = 0.0 if self.actor_held_until else 1 - share_done
        self.model._on_step()

    def state(self) -> State:
        return super().state() | {"exploration_rate": self.model.exploration_rate, "calls": self.model._n_calls}

    def restore(self, state: State) -> None:
        super().restore(state)
        self.model.exploration_rate = state["exploration_rate"]
        self.model._n_calls = state["calls"]
