"""What runs inside a task's process."""

import multiprocessing
import os
import pickle
import signal
import sys
import traceback
from contextlib import suppress

import cloudpickle
import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from stable_baselines3.common.utils import set_random_seed

from sb3_camrl.multitask.sources import TaskSource, get_env, simulator_of
from sb3_camrl.multitask.thresholds import spec_threshold
from sb3_camrl.multitask.wrapper_state import Statistics, read_statistics, write_statistics
from sb3_camrl.type_aliases import Keywords, ResetResult


class EnvHost(gym.Env):
    """Holds a task's env in a ``SubprocVecEnv`` worker.

    The worker would make its env with no time limit, reset it at each episode's end, and die of its exceptions.
    So it gets this empty env, and everything that the task does goes through ``serve``.
    """

    observation_space = action_space = gym.spaces.Discrete(1)

    def __init__(self) -> None:
        os.setsid()  # out of Ctrl-C's reach, and in one group with any process that the simulator starts
        signal.signal(signal.SIGTERM, lambda *_: None)  # the run saves a checkpoint first, and then ends this process
        _die_with_parent()
        np.random.seed()  # or all forks would draw the same numbers

    def serve(self, request: bytes) -> bytes:
        """Call one of this class's methods, and answer with (its result, None) or (None, its exception)."""
        try:
            method, arguments = pickle.loads(request)
            return cloudpickle.dumps((getattr(self, method)(*arguments), None))
        except Exception as error:
            return cloudpickle.dumps((None, _sendable(error)))

    def set_variables(self, variables: dict[str, str]) -> None:
        """The fork server's environment variables are those of the moment when it started."""
        os.environ.clear()
        os.environ.update(variables)

    def register(self, specs: dict[str, bytes]) -> None:
        for env_id, spec in specs.items():
            if env_id not in gym.registry:
                with suppress(Exception):  # if the task needs this one, making it will say so
                    gym.registry[env_id] = pickle.loads(spec)

    def open_env(self, task: str, source: TaskSource, render_mode: str | None) -> tuple:
        env, _ = get_env(task, source, render_mode)
        self._env = env
        spec = env.unwrapped.spec  # whose entry point and keywords may not be fit to send
        brief = spec and EnvSpec(spec.id, reward_threshold=spec.reward_threshold)
        traits = env.observation_space, env.action_space, env.metadata, env.render_mode, brief
        return *traits, spec_threshold(env), simulator_of(env)

    def read_statistics(self) -> Statistics:
        return read_statistics(self._env)

    def write_statistics(self, statistics: Statistics) -> None:
        write_statistics(self._env, statistics)

    def reset_env(self, seed: int | None, options: Keywords | None) -> ResetResult:
        if seed is not None:  # for envs that draw from the global generators, which a model's seed sets in its process
            set_random_seed(seed % 2**32)
        return self._env.reset(seed=seed, options=options)

    def call_env(self, method: str, *arguments: object) -> object:
        return getattr(self._env, method)(*arguments)

    def set_generator(self, generator: np.random.Generator) -> None:
        self._env.np_random = generator

    def read_attribute(self, name: str) -> tuple[bool, object]:
        """Whether the attribute is a method, and else its value. Sending a method would send the whole env."""
        value = self._env.get_wrapper_attr(name)
        return (True, None) if callable(value) else (False, value)

    def call_attribute(self, name: str, arguments: tuple, keywords: Keywords) -> object:
        return self._env.get_wrapper_attr(name)(*arguments, **keywords)


def _die_with_parent() -> None:
    """Have Linux end this process group when the parent's pipe closes.

    A thread that waited for that could not run while a simulator hangs with the GIL held.
    """
    if sys.platform == "linux" and (parent := multiprocessing.parent_process()):
        import fcntl

        signal.signal(signal.SIGIO, signal.SIG_DFL)
        fcntl.fcntl(parent.sentinel, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(parent.sentinel, fcntl.F_SETFL, os.O_ASYNC)


def _sendable(error: Exception) -> Exception:
    """The exception with its traceback as a note, since pickling drops that."""
    try:
        copy = pickle.loads(cloudpickle.dumps(error))
    except Exception:
        copy = RuntimeError(repr(error))
    copy.add_note("In the task's process:\n" + "".join(traceback.format_exception(error)).rstrip())
    return copy
