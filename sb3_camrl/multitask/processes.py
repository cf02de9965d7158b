"""A training env whose slots step in other processes, over shared memory, while this one goes on."""

import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
import torch as th
from stable_baselines3.common.utils import set_random_seed
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvObs, VecEnvStepReturn

from sb3_camrl.multitask.env import FAULT_KEY, LIFE_LOST_KEY
from sb3_camrl.multitask.env_batch import FINAL_OBSERVATION_KEY, EnvBatch, Observations, Step, copy_of, step_and_reset
from sb3_camrl.multitask.isolation.host import EnvHost
from sb3_camrl.multitask.isolation.process import TaskProcess, usable_cores
from sb3_camrl.multitask.isolation.source import MAX_TIMEOUT
from sb3_camrl.multitask.sources import held_envs
from sb3_camrl.multitask.spaces import assign
from sb3_camrl.multitask.task_set import TaskSet
from sb3_camrl.multitask.training_env import check_own_envs, make_slot
from sb3_camrl.type_aliases import Info, Keywords


class _Shared:
    """Views of a file that all processes map, each with a row for every slot."""

    def __init__(self, path: str, n_slots: int, observations: gym.spaces.Dict, actions: gym.Space) -> None:
        parts = [*observations.values(), actions]
        fields = [(str(place), part.dtype, part.shape) for place, part in enumerate(parts)]
        layout = np.dtype([*fields, ("reward", np.float32), ("playing", bool)], align=True)
        rows = np.asarray(np.memmap(path, layout, "r+", shape=n_slots))
        self.observations = {key: rows[str(place)] for place, key in enumerate(observations)}
        self.actions = rows[str(len(observations))]
        self.rewards = rows["reward"]
        self.playing = rows["playing"]


class _SlotsHost(EnvHost):
    """What runs inside a process: some slots, in a ``DummyVecEnv``."""

    def open_slots(self, makers: dict[int, Callable[[], gym.Env]], *layout: Any) -> None:
        self._slots = list(makers)
        self._envs = DummyVecEnv(list(makers.values()))
        check_own_envs(self._envs)
        self._shared = _Shared(*layout)

    def _as_shared(self, observation: Observations) -> Observations:
        """With images channels first, as SB3's networks take them."""
        shared = self._shared.observations
        return {
            key: array if array.shape == shared[key].shape[1:] else array.transpose(2, 0, 1)
            for key, array in observation.items()
        }

    def reset_slots(self, seeds: list[int | None]) -> None:
        if (seed := seeds[self._slots[0]]) is not None:  # for envs that draw from the global generators
            set_random_seed(seed % 2**32)
        for slot, env in zip(self._slots, self._envs.envs, strict=True):
            assign(self._shared.observations, slot, self._as_shared(env.reset(seed=seeds[slot])[0]))

    def step_slots(self) -> dict[int, Info]:
        """Returns the infos that training has to read. The others wait for ``latest_infos``."""
        shared = self._shared
        self._infos: dict[int, Info] = {}
        for place, (slot, env) in enumerate(zip(self._slots, self._envs.envs, strict=True)):
            if shared.playing[slot]:
                observation, reward, done, info = step_and_reset(self._envs, place, env, shared.actions[slot].copy())
                assign(shared.observations, slot, self._as_shared(observation))
                shared.rewards[slot] = reward
                final = info.pop(FINAL_OBSERVATION_KEY, None)
                self._infos[slot] = info | {FINAL_OBSERVATION_KEY: self._as_shared(final)} if done else info
        needed = {FINAL_OBSERVATION_KEY, FAULT_KEY, LIFE_LOST_KEY}
        return {slot: info for slot, info in self._infos.items() if not needed.isdisjoint(info)}

    def latest_infos(self) -> dict[int, Info]:
        return self._infos

    def call_slots(self, method: str, arguments: tuple, keywords: Keywords) -> object:
        return getattr(self._envs, method)(*arguments, **keywords)


class ProcessSlots(EnvBatch):
    """Of P processes, number ``i mod P`` has slot ``i``."""

    steps_meanwhile = True

    def __init__(
        self,
        makers: Sequence[Callable[[], gym.Env]],
        n_processes: int,
        observations: gym.spaces.Dict,
        actions: gym.Space,
    ) -> None:
        self._playing = np.zeros(len(makers), bool)
        self._stepping: list[TaskProcess] = []
        self._needed_infos: dict[int, Info] = {}
        self.processes: list[TaskProcess] = []
        with tempfile.NamedTemporaryFile() as file:
            layout = file.name, len(makers), observations, actions
            self._shared = _Shared(*layout)
            for first in range(n_processes):
                process = TaskProcess(f"the envs of env_processes, number {first}", MAX_TIMEOUT, _SlotsHost)
                self.processes.append(process)
                process.call("set_variables", dict(os.environ))
                process.send("open_slots", dict(list(enumerate(makers))[first::n_processes]), *layout)
            for process in self.processes:
                process.answer()

    def ask(self, requests: dict[int, tuple]) -> dict[int, Any]:
        """Have these processes call a method of their hosts, all at once."""
        self._collect()
        for place, request in requests.items():
            self.processes[place].send(*request)
        return {place: self.processes[place].answer() for place in requests}

    def ask_all(self, *request: object) -> list[Any]:
        return list(self.ask(dict.fromkeys(range(len(self.processes)), request)).values())

    def _collect(self) -> None:
        while self._stepping:
            self._needed_infos |= self._stepping.pop().answer()

    def reset(self, seeds: list[int | None]) -> Observations:
        self.ask_all("reset_slots", seeds)
        return self.shown()

    def shown(self) -> Observations:
        return copy_of(self._shared.observations)

    def start(self, actions: np.ndarray, playing: np.ndarray) -> None:
        self._collect()
        self._needed_infos = {}
        self._shared.actions[:] = actions
        self._shared.playing[:] = self._playing = playing
        for first, process in enumerate(self.processes):
            if playing[first :: len(self.processes)].any():
                process.send("step_slots")
                self._stepping.append(process)

    def step(self, actions: np.ndarray, playing: np.ndarray, shown: Observations) -> Step:
        """Finish the step that ``start`` began."""
        self._collect()
        infos = dict(self._needed_infos)
        observations = copy_of(shown)
        for key, array in observations.items():
            array[playing] = self._shared.observations[key][playing]
        step = Step(observations, playing, partial(self._info, infos))
        step.rewards[playing] = self._shared.rewards[playing]
        step.read_infos(infos, ended=[slot for slot, info in infos.items() if FINAL_OBSERVATION_KEY in info])
        return step

    def _info(self, known: dict[int, Info], step: Step, slot: int) -> Info:
        if slot not in known and self._playing[slot]:
            place = slot % len(self.processes)
            known |= self.ask({place: ("latest_infos",)})[place] | known
        return known.get(slot, {})

    @contextmanager
    def leaving_them_cores(self) -> Iterator[None]:
        """Torch's threads would otherwise wait for each other on the cores that the processes use."""
        n_threads = th.get_num_threads()
        th.set_num_threads(max(min(n_threads, usable_cores() - len(self.processes)), 1))
        try:
            yield
        finally:
            th.set_num_threads(n_threads)


class ProcessEnv(VecEnv):
    """``ProcessSlots``, as SB3's callbacks and ``get_env()`` show them.

    :param space: That of the observations, with images channels first
    :param monitor_file: Each slot's ``Monitor`` writes to a file whose name begins with this.
    """

    def __init__(
        self,
        task_set: TaskSet,
        envs_per_task: int,
        time_limit: int | None,
        n_processes: int,
        space: gym.spaces.Dict,
        monitor_file: str | None,
    ) -> None:
        if os.name != "posix":
            raise ValueError("env_processes needs Linux or macOS.")
        for name in (name for name, source in task_set.sources.items() if held_envs(source)):
            raise ValueError(f"With env_processes, task {name!r} must be an id or a function that makes a new env.")
        n_slots = envs_per_task * len(task_set)
        if n_processes > n_slots:
            raise ValueError(f"env_processes={n_processes} is more than the {n_slots} envs to share out.")
        portable = task_set.part(task_set.names)
        tasks = range(len(task_set))
        makers = [partial(make_slot, portable, tasks, time_limit, slot, monitor_file) for slot in range(n_slots)]
        self.slots = ProcessSlots(makers, n_processes, space, task_set.action_space)
        super().__init__(n_slots, space, task_set.action_space)

    @property
    def is_running(self) -> bool:
        """False once it has been closed, or one of its processes has died."""
        return all(process.running for process in self.slots.processes)

    def reset(self) -> VecEnvObs:
        observations = self.slots.reset(self._seeds)
        self._reset_seeds()
        return observations

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions
        self.slots.start(actions, np.ones(self.num_envs, bool))

    def step_wait(self) -> VecEnvStepReturn:
        step = self.slots.step(self._actions, np.ones(self.num_envs, bool), self.slots.shown())
        return step.observations, step.rewards, step.dones, step.infos()

    def close(self) -> None:
        try:
            if self.is_running:
                self.slots.ask_all("call_slots", "close", (), {})
        finally:
            for process in self.slots.processes:
                process.kill()

    def _forward(self, method: str, indices: VecEnvIndices, /, *arguments: object, **keywords: object) -> list[Any]:
        """Call a method of ``VecEnv`` in the processes that have these slots. Returns the results in their order."""
        n_processes = len(self.slots.processes)
        slots = [slot % self.num_envs for slot in self._get_indices(indices)]
        places: dict[int, list[int]] = {}
        for slot in slots:
            places.setdefault(slot % n_processes, []).append(slot // n_processes)
        requests = {at: ("call_slots", method, arguments, keywords | {"indices": own}) for at, own in places.items()}
        results = {at: iter(each or ()) for at, each in self.slots.ask(requests).items()}
        return [next(results[slot % n_processes], None) for slot in slots]

    def has_attr(self, attr_name: str) -> bool:
        return all(self.slots.ask_all("call_slots", "has_attr", (attr_name,), {}))

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return self._forward("get_attr", indices, attr_name)

    def set_attr(self, attr_name: str, value: object, indices: VecEnvIndices = None) -> None:
        self._forward("set_attr", indices, attr_name, value)

    def env_method(self, method_name: str, *args: object, indices: VecEnvIndices = None, **kwargs: object) -> list[Any]:
        return self._forward("env_method", indices, method_name, *args, **kwargs)

    def env_is_wrapped(self, wrapper_class: type, indices: VecEnvIndices = None) -> list[bool]:
        return self._forward("env_is_wrapped", indices, wrapper_class)
