"""A learner that remembers: ``RecurrentPPO``."""

from typing import Any

import numpy as np
import torch as th
from sb3_contrib.common.recurrent.type_aliases import RNNStates

from sb3_camrl.learners.learner import Decision
from sb3_camrl.learners.on_policy import OnPolicyLearner
from sb3_camrl.multitask.spaces import Observation
from sb3_camrl.type_aliases import Keywords

_N_PARTS = 4  # the hidden and the cell state of the actor, and then of the critic


class RecurrentLearner(OnPolicyLearner):
    """Its extras are the slots' memory: flat rows as wide as the largest policy's, and zero as an episode starts."""

    can_pool = False  # each buffer pads its sequences to a length of its own

    @property
    def state_shape(self) -> tuple[int, int]:
        """The LSTM's layers and units."""
        lstm = self.model.policy.lstm_actor
        return lstm.num_layers, lstm.hidden_size

    @property
    def memory_size(self) -> int:
        return _N_PARTS * int(np.prod(self.state_shape))

    def _states(self, memory: np.ndarray) -> RNNStates:
        own = th.as_tensor(memory[:, : self.memory_size], device=self.model.device)
        parts = own.reshape(len(own), _N_PARTS, *self.state_shape).permute(1, 2, 0, 3).contiguous()
        return RNNStates(tuple(parts[:2]), tuple(parts[2:]))

    def _no_starts(self, memory: np.ndarray) -> th.Tensor:
        return th.zeros(len(memory), device=self.model.device)

    def act(self, inputs: Observation, extras: Any, deterministic: bool) -> Decision:
        *outputs, new = self._call(
            self.model.policy, inputs, self._states(extras), self._no_starts(extras), deterministic
        )
        memory = np.zeros_like(extras)
        memory[:, : self.memory_size] = th.stack([*new.pi, *new.vf]).permute(2, 0, 1, 3).flatten(1).cpu().numpy()
        return self._decision(*outputs)._replace(memory=memory)

    def values(self, inputs: Observation, memory: Any) -> np.ndarray:
        extras = self._states(memory).vf, self._no_starts(memory)
        return self._call(self.model.policy.predict_values, inputs, *extras).flatten().numpy(force=True)

    def recall(self, observation: Observation, deterministic: bool, state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """``predict``, with the actor's state before and after.

        :param state: (2, layers, rows, units), where there may be more layers and units than its own
        """
        n_layers, n_units = self.state_shape
        own = np.s_[:, :n_layers, :, :n_units]
        after = np.zeros_like(state)
        actions, after[own] = self.model.predict(self.standardizer(observation), tuple(state[own]), None, deterministic)
        return actions, after

    def begin_round(self) -> None:
        buffer = self.model.rollout_buffer
        buffer.hidden_state_shape = (self.model.n_steps, *buffer.hidden_state_shape[1:])
        super().begin_round()

    def _stored_extras(self, extras: Any, rows: slice) -> Keywords:
        return {"lstm_states": self._states(extras[rows])}
