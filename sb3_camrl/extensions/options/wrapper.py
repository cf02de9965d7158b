"""A task whose actions include options."""

import gymnasium as gym
import numpy as np
import torch as th
from gymnasium import spaces

from sb3_camrl.extensions.options.codec import Codec
from sb3_camrl.extensions.options.networks import OptionNetworks
from sb3_camrl.multitask.checks import check_count, check_fraction
from sb3_camrl.multitask.success import LAST_SUCCESS_KEY, success_in
from sb3_camrl.type_aliases import Info, Keywords, ResetResult, StepResult

# Well above 0, so that an untrained policy's mean action is a primitive one.
_GATE_THRESHOLD = 0.5


class OptionWrapper(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """One ``step`` plays a primitive action, or an option until it stops. ``Options.wrap`` makes it."""

    primitive_steps: int
    """The steps that the env inside has taken so far, over all episodes."""

    def __init__(self, env: gym.Env, networks: OptionNetworks, codec: Codec, max_steps: int, gamma: float) -> None:
        check_count("max_steps", max_steps)
        check_fraction("gamma", gamma)
        gym.utils.RecordConstructorArgs.__init__(  # so that env.spec can make it again
            self, networks=networks, codec=codec, max_steps=max_steps, gamma=gamma, _disable_deepcopy=True
        )
        super().__init__(env)
        self._networks = networks
        self._codec = codec
        self._max_steps = max_steps
        self._gamma = gamma
        self._rng = np.random.default_rng()
        self._observation: object = None
        self.primitive_steps = 0
        own = env.action_space
        gates = np.ones(networks.n_options)
        if isinstance(own, spaces.Discrete):
            self.action_space = spaces.Discrete(own.n + networks.n_options, start=own.start)
        else:
            assert isinstance(own, spaces.Box)
            low = np.append(own.low, -gates)
            high = np.append(own.high, gates)
            self.action_space = spaces.Box(low.astype(np.float32), high.astype(np.float32))

    def reset(self, *, seed: int | None = None, options: Keywords | None = None) -> ResetResult:
        if seed is not None:  # a stream apart from the env's, which has the same seed
            self._rng = np.random.default_rng(seed).spawn(1)[0]
        self._observation, info = self.env.reset(seed=seed, options=options)
        return self._observation, info

    def step(self, action: np.ndarray) -> StepResult:
        if self._observation is None:
            raise gym.error.ResetNeeded("Call reset() before step().")
        option, primitive = self._split(action)
        total = 0.0
        successes: Info = {}
        for step in range(self._max_steps):
            if option is not None:
                outputs, stop_probability = self._consult(option)
                if step > 0 and self._rng.random() < stop_probability:
                    break
                primitive = self._codec.action(outputs, self._rng)
            self._observation, reward, terminated, truncated, info = self.env.step(primitive)
            total += self._gamma**step * float(reward)
            self.primitive_steps += 1
            # A success may last only a moment, and must not be lost in the middle of an option.
            successes |= {key: info[key] for key in ("success", "is_success") if info.get(key)}
            own_info = {"primitive_steps": step + 1}
            if option is None or terminated or truncated:
                break
        if successes and not success_in(info):
            own_info[LAST_SUCCESS_KEY] = False
        return self._observation, total, terminated, truncated, info | successes | own_info

    def _split(self, action: np.ndarray) -> tuple[int | None, int | np.ndarray | None]:
        """The chosen option, or None and the primitive action."""
        own = self.env.action_space
        n_own = spaces.flatdim(self.env.action_space)
        if isinstance(own, spaces.Discrete):
            option = int(action) - int(own.start) - n_own
            if not -n_own <= option < self._networks.n_options:
                raise ValueError(f"action must be in {self.action_space}, not {action!r}.")
            return (option, None) if option >= 0 else (None, int(action))
        if np.shape(action) != self.action_space.shape:
            raise ValueError(f"action must have the shape {self.action_space.shape}, not {np.shape(action)}.")
        primitive, gates = np.split(np.asarray(action, own.dtype), [n_own])
        return (int(gates.argmax()), None) if gates.max() > _GATE_THRESHOLD else (None, primitive.reshape(own.shape))

    @th.no_grad()
    def _consult(self, option: int) -> tuple[np.ndarray, float]:
        outputs, stop_logits = self._networks(th.as_tensor(self._codec.features(self._observation)))
        return outputs[option].numpy(), stop_logits[option].sigmoid().item()
