"""Feeding a sampler with episodes, and handing its odds to the envs."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any, cast

import numpy as np
import torch as th
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecEnv

from sb3_camrl.multitask.checks import check_choice
from sb3_camrl.multitask.env import monitored_return
from sb3_camrl.multitask.family import MEMBER_KEY, TaskFamily
from sb3_camrl.multitask.samplers import SAMPLERS, Critic, Sampler, ValueSampler, make_sampler
from sb3_camrl.multitask.spaces import TASK_KEY, Observation, by_key, task_indices
from sb3_camrl.multitask.task_set import TaskSet
from sb3_camrl.multitask.vec_env import tell_envs
from sb3_camrl.type_aliases import Info, State


class Sampling:
    """Has the envs draw each new episode by a sampler's odds, which are renewed between rollouts.

    :param family: The task whose members are sampled, or None if the tasks themselves are
    """

    def __init__(self, sampler: Sampler, family: int | None = None) -> None:
        self.sampler = sampler
        self.family = family
        self.returns: np.ndarray | None = None  # of the episodes in progress; None before their first step
        self.odds: np.ndarray | None = None
        self.outdated = True

    def send_odds(self, env: VecEnv, critic: Critic) -> None:
        if self.outdated:
            self.odds = self.sampler.odds(critic)
            self.outdated = False
        tell_envs(env, "set_odds", self.odds, self.family)

    def on_step(
        self,
        new_obs: Observation,
        rewards: np.ndarray,
        dones: np.ndarray,
        infos: Mapping[int, Info],
        ended: dict[int, int],
    ) -> None:
        """:param ended: By slot, the tasks of the episodes that count"""
        self.returns = rewards.astype(float) + (0 if self.returns is None else self.returns)
        for slot, task in ended.items():
            info = infos[slot]
            if self.family is None or (task == self.family and MEMBER_KEY in info):
                total_reward = monitored_return(info, self.returns[slot])
                self.sampler.add(task if self.family is None else info[MEMBER_KEY], total_reward)
                self.outdated = True
        self.returns[dones] = 0
        self.note_starts(new_obs, np.flatnonzero(dones))

    def note_starts(self, observations: Observation, slots: Iterable[int]) -> None:
        if isinstance(self.sampler, ValueSampler):
            for slot in slots:
                start = {key: array[slot].copy() for key, array in by_key(observations).items()}
                self.sampler.add_start(int(task_indices(start, len(self.sampler.names))), start)
                self.outdated = True

    def state(self) -> State:
        return {"sampler": self.sampler.state(), "returns": self.returns, "odds": self.odds, "outdated": self.outdated}

    def restore(self, state: State) -> None:
        if self.sampler.restore(state["sampler"]):
            self.returns = state["returns"]
            self.odds = state["odds"]
            self.outdated = state["outdated"]


@th.no_grad()
def state_values(policy: Any, observations: dict[str, np.ndarray]) -> np.ndarray:
    inputs, _ = policy.obs_to_tensor(observations)
    if hasattr(policy, "predict_values"):
        return policy.predict_values(inputs).flatten().cpu().numpy()
    return th.cat(policy.critic(inputs, policy.actor(inputs, deterministic=True)), dim=1).amin(dim=1).cpu().numpy()


class SampleTasks(BaseCallback):
    """A callback that chooses which task each env of a stock PPO, A2C or SAC model plays next.

    The odds are renewed between rollouts. The sampler's state lasts as long as the callback object.

    :param sampler: The rule that sets the odds: "mastering_rate", "by_value" or "staged"
    :param settings: The sampler's settings, from those below. ``lowest``, ``highest`` and ``threshold`` are one number,
        or a mapping with one for each task.
    :param window: How many of each task's latest episodes count, by default 10
    :param prerequisites: For "mastering_rate", ``{task: [tasks]}``. By default each task needs the one before it.
    :param lowest: For "mastering_rate", a first estimate of a beginner's return, by default 0
    :param highest: For "mastering_rate", a first estimate of a master's return, by default 0.5
    :param focus: For "by_value", the "edge" of the policy's ability, which is the default, or the "hardest" tasks
    :param threshold: For "staged", the mean return over a full window that unlocks the next task
    """

    def __init__(self, sampler: str, **settings: Any) -> None:
        super().__init__()
        check_choice("sampler", sampler, SAMPLERS)
        self._kind = sampler
        self._settings = settings

    @property
    def sampler(self) -> Sampler:
        """The object that follows the tasks' returns and computes the odds. It exists once training has begun."""
        return self._sampling.sampler

    @property
    def odds(self) -> np.ndarray | None:
        """Each task's latest chance of coming next, of shape ``(T,)``, or None before training."""
        return self._sampling.odds if hasattr(self, "_sampling") else None

    def send_odds(self) -> None:
        """Compute the odds anew and give them to the envs. The callback does so between rollouts."""
        self._sampling.send_odds(self.training_env, partial(state_values, self.model.policy))

    def _init_callback(self) -> None:
        if hasattr(self.model, "task_names"):
            raise TypeError(
                "SampleTasks is for stock SB3 models. Give a shared-policy baseline sampler=..., "
                "and CAMRL or Independent a TaskFamily."
            )
        task_sets = tell_envs(self.training_env, "wrapped_task_set", slots=[0])
        if not task_sets or TASK_KEY not in getattr(self.model.observation_space, "spaces", {}):
            raise ValueError("SampleTasks needs the envs of a task set, such as make_vec_env(TaskSet(tasks).make_env).")
        if not hasattr(self, "_sampling"):
            self._sampling = Sampling(make_sampler(self._kind, task_sets[0].var.names, self._settings))

    def _on_training_start(self) -> None:
        model = self.model
        env = self.training_env
        if model.num_timesteps == 0:  # SB3 has begun the first episodes before the sampler had a say
            self.send_odds()
            model._last_obs = env.reset()  # type: ignore[assignment]
            self._sampling.returns = None
            if (normalized := model.get_vec_normalize_env()) is not None:
                model._last_original_obs = normalized.get_original_obs()
        if self._sampling.returns is None:
            self._sampling.note_starts(cast(Observation, model._last_obs), range(env.num_envs))
        self.send_odds()

    def _on_rollout_start(self) -> None:
        if self._sampling.outdated:
            self.send_odds()

    def _on_step(self) -> bool:
        new_obs, rewards, dones, infos = (self.locals[name] for name in ("new_obs", "rewards", "dones", "infos"))
        last = {slot: infos[slot]["terminal_observation"] for slot in np.flatnonzero(dones).tolist()}
        ended = {slot: int(task_indices(observation, len(self.sampler.names))) for slot, observation in last.items()}
        self._sampling.on_step(new_obs, rewards, dones, infos, ended)
        return True

    def _on_training_end(self) -> None:
        self.training_env.env_method("clear_odds")


class Samplers:
    """A multi-task algorithm's samplings: that of its tasks, under None, and one for each family among them."""

    def __init__(self) -> None:
        self.by_family: dict[int | None, Sampling] = {}
        self._stored: dict[int | None, State] = {}  # of families, until a loaded model gets its tasks

    def __iter__(self) -> Iterator[Sampling]:
        return iter(self.by_family.values())

    def find_families(self, task_set: TaskSet | None) -> None:
        for index, source in enumerate(task_set.sources.values() if task_set else ()):
            if isinstance(source, TaskFamily) and index not in self.by_family:
                self.by_family[index] = Sampling(source.new_sampler(), index)
        self.restore([])

    def state(self) -> list[tuple[int | None, State]]:
        return list((self._stored | {family: each.state() for family, each in self.by_family.items()}).items())

    def restore(self, state: list) -> None:
        self._stored |= dict(state)
        for family in self._stored.keys() & self.by_family.keys():
            self.by_family[family].restore(self._stored.pop(family))
