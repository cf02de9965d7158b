"""Feeding a sampler with episodes, and handing its odds to the envs."""

from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.callbacks import BaseCallback

from sb3_camrl.multitask.checks import check_choice
from sb3_camrl.multitask.family import MEMBER_KEY, TaskFamily
from sb3_camrl.multitask.samplers import SAMPLERS, Sampler, ValueSampler, make_sampler
from sb3_camrl.multitask.spaces import TASK_KEY, select, task_indices
from sb3_camrl.multitask.task_set import TaskSet
from sb3_camrl.multitask.vec_env import tell_envs


class Sampling(BaseCallback):
    """Has the envs draw each new episode by a sampler's odds, which are renewed between rollouts."""

    sampler: Sampler
    n_tasks: int
    family: int | None = None
    """The task whose members are sampled, or None if the tasks themselves are."""

    def __init__(self) -> None:
        super().__init__()
        self.returns: np.ndarray | None = None  # of the episodes in progress; None before their first step
        self.odds: np.ndarray | None = None
        self.outdated = True

    def send_odds(self) -> None:
        if self.outdated:
            self.odds, self.outdated = self.sampler.odds(self._values), False
        self.training_env.env_method("set_odds", self.odds, self.family)

    def _on_training_start(self) -> None:
        if self.returns is None:
            self._note_starts(self.model._last_obs, np.arange(self.training_env.num_envs))
        self.send_odds()

    def _on_rollout_start(self) -> None:
        if self.outdated:
            self.send_odds()

    def _on_training_end(self) -> None:
        self.training_env.env_method("clear_odds")

    def _on_step(self) -> bool:
        rewards, dones, infos = (self.locals[name] for name in ("rewards", "dones", "infos"))
        self.returns = rewards.astype(float) + (0 if self.returns is None else self.returns)
        for slot in np.flatnonzero(dones):
            info = infos[slot]
            task = int(task_indices(info["terminal_observation"], self.n_tasks))
            if self.family is None or (task == self.family and MEMBER_KEY in info and not self.locals["probing"][slot]):
                total_reward = info["episode"]["r"] if "episode" in info else self.returns[slot]  # Monitor's is raw
                self.sampler.add(task if self.family is None else info[MEMBER_KEY], float(total_reward))
                self.outdated = True
        self.returns[dones] = 0
        self._note_starts(self.locals["new_obs"], np.flatnonzero(dones))
        return True

    def _note_starts(self, observations: Any, slots: np.ndarray) -> None:
        if isinstance(self.sampler, ValueSampler):
            for slot in slots:
                start: Any = {key: array.copy() for key, array in select(observations, slot).items()}  # type: ignore[union-attr]
                self.sampler.add_start(int(task_indices(start, self.n_tasks)), start)
                self.outdated = True

    @th.no_grad()
    def _values(self, observations: dict[str, np.ndarray]) -> np.ndarray:
        policy: Any = self.model.policy
        inputs, _ = policy.obs_to_tensor(getattr(self.model, "_normalizer", dict)(observations))
        if hasattr(policy, "predict_values"):
            return policy.predict_values(inputs).flatten().cpu().numpy()
        return th.cat(policy.critic(inputs, policy.actor(inputs, deterministic=True)), dim=1).amin(dim=1).cpu().numpy()


class SampleTasks(Sampling):
    """A callback that chooses which task each env of a stock SB3 model plays next.

    :param sampler: "mastering_rate", "by_value" or "staged"
    :param settings: That sampler's, as in docs/samplers.md
    """

    def __init__(self, sampler: str, **settings: Any) -> None:
        super().__init__()
        check_choice("sampler", sampler, SAMPLERS)
        self._kind, self._settings = sampler, settings

    def _init_callback(self) -> None:
        if hasattr(self.model, "_curricula"):
            raise TypeError(
                "SampleTasks is for stock SB3 models. Give a shared-policy baseline sampler=..., "
                "and CAMRL or Independent a TaskFamily."
            )
        task_sets = tell_envs(self.training_env, "wrapped_task_set", slots=[0])
        if not task_sets or TASK_KEY not in getattr(self.model.observation_space, "spaces", {}):
            raise ValueError("SampleTasks needs the envs of a task set, such as make_vec_env(TaskSet(tasks).make_env).")
        if not hasattr(self, "sampler"):
            self.sampler = make_sampler(self._kind, task_sets[0].var.names, self._settings)
            self.n_tasks = len(self.sampler.names)

    def _on_training_start(self) -> None:
        if self.model.num_timesteps == 0:  # SB3 has begun the first episodes before the sampler had a say
            self.send_odds()
            self.model._last_obs, self.returns = self.training_env.reset(), None  # type: ignore[assignment]
            if (normalized := self.model.get_vec_normalize_env()) is not None:
                self.model._last_original_obs = normalized.get_original_obs()
        super()._on_training_start()


class Curricula:
    """A multi-task algorithm's samplers: that of its tasks, and one for each family among them."""

    def __init__(self) -> None:
        self.samplings: dict[int | None, Sampling] = {}
        self._stored: dict[int | None, dict[str, Any]] = {}  # of families, until a loaded model gets its tasks

    def add(self, sampler: Sampler, family: int | None = None) -> None:
        sampling = self.samplings.setdefault(family, Sampling())
        sampling.sampler, sampling.family = sampler, family

    def begin(self, model: Any, task_set: TaskSet | None, new_episodes: bool) -> None:
        """Before the env is reset, so that the first episodes are sampled too."""
        for index, source in enumerate(task_set.sources.values() if task_set else ()):
            if isinstance(source, TaskFamily) and index not in self.samplings:
                self.add(source.new_sampler(), index)
        self._apply_stored()
        tell_envs(model.env, "clear_odds")  # of a run on the same env that an exception ended
        for sampling in self.samplings.values():
            sampling.model, sampling.n_tasks = model, len(model.task_names)
            sampling.returns = None if new_episodes else sampling.returns
            sampling.send_odds()

    def state(self) -> list[tuple[int | None, dict[str, Any]]]:
        live = {
            family: {
                "sampler": each.sampler.state(),
                "returns": each.returns,
                "odds": each.odds,
                "outdated": each.outdated,
            }
            for family, each in self.samplings.items()
        }
        return list((self._stored | live).items())

    def restore(self, state: list) -> None:
        self._stored = dict(state)
        self._apply_stored()

    def _apply_stored(self) -> None:
        for family in self._stored.keys() & self.samplings.keys():
            state, sampling = dict(self._stored.pop(family)), self.samplings[family]
            if sampling.sampler.restore(state.pop("sampler")):
                vars(sampling).update(state)
