"""A model's settings while it exists: what the user changes on it is checked, takes effect, and is saved."""

import copy
import operator
from numbers import Real
from typing import Any

import torch as th
from stable_baselines3.common.noise import VectorizedActionNoise
from stable_baselines3.common.type_aliases import Schedule
from stable_baselines3.common.utils import FloatSchedule, LinearSchedule

from sb3_camrl.learners.algorithms import learner_keywords
from sb3_camrl.learners.spec import OWN_SETTINGS, LearnerSpec
from sb3_camrl.type_aliases import Keywords

# SB3 reads these only while it builds a model.
_BUILT_IN = {
    *("policy_kwargs", "use_sde", "optimize_memory_usage", "use_rms_prop", "rms_prop_eps"),
    *("replay_buffer_class", "replay_buffer_kwargs", "rollout_buffer_class", "rollout_buffer_kwargs"),
    *("stacked_frames", "prioritized_replay", "target_entropy_ratio"),
}
_EXPLORATION = ("exploration_initial_eps", "exploration_final_eps", "exploration_fraction")


class LiveSettings:
    """:param task: The name for errors"""

    def __init__(self, task: str, model: Any, spec: LearnerSpec) -> None:
        self._task = task
        self._model = model
        self.spec = spec
        self.edits: Keywords = {}
        """What has been changed since the model was built, as constructor keywords."""
        self.n_changes = 0
        self.names = [name for name in (*learner_keywords(spec.algo_class), "lr_schedule") if hasattr(model, name)]
        self._read = operator.attrgetter(*self.names)
        self._own_names = set(vars(model))
        self._give_each_env_its_noise()
        self._look()

    def _look(self) -> None:
        self._seen = dict(zip(self.names, self._read(self._model), strict=True))
        self._n_attributes = len(vars(self._model))

    def read(self, name: str) -> object:
        """A shared model's buffer holds all tasks', and the setting counts per task."""
        return self.spec.settings()[name] if name == "buffer_size" else getattr(self._model, name)

    def set_schedule(self, schedule: float | Schedule) -> None:
        """Set the learning rate's schedule, without that counting as an edit."""
        self._model.lr_schedule = self._seen["lr_schedule"] = schedule

    def take_edits(self) -> None:
        """Check and apply the settings that the user has changed on the model. A refused change is undone."""
        model = self._model
        attributes = vars(self._model)
        if len(attributes) == self._n_attributes and all(map(operator.is_, self._read(model), self._seen.values())):
            return  # as before nearly every update
        for name in attributes.keys() & {*OWN_SETTINGS, *vars(self.spec.options)} - self._own_names:
            delattr(model, name)
            raise ValueError(f"Task {self._task!r}: {name} is no setting of an SB3 model. Set it in task_kwargs.")
        edits = {name: getattr(model, name) for name, seen in self._seen.items() if getattr(model, name) is not seen}
        for name in edits:
            setattr(model, name, self._seen[name])
        self.change({name: value for name, value in edits.items() if not equal_values(value, self._seen[name])})
        self._look()

    def checked(self, changes: Keywords) -> LearnerSpec:
        """The spec after these changes, or an error that names the task."""
        try:
            for name, value in changes.items():
                if self._needs_another_model(name, value):
                    raise ValueError(f"{name} cannot be changed on a built model. Set it in task_kwargs.")
            return self.spec.changed(_as_keywords(changes))
        except (ValueError, TypeError) as error:
            raise ValueError(f"Task {self._task!r}: {error}") from error

    def change(self, changes: Keywords) -> None:
        if not changes:
            return
        model = self._model
        self.spec = self.checked(changes)
        changes = {name: self.spec.kwargs[name] for name in _as_keywords(changes)}
        self.edits = self.edits | changes
        self.n_changes += 1
        for name, value in changes.items():
            if name in ("clip_range", "clip_range_vf") and value is not None:
                value = FloatSchedule(value)
            setattr(model, name, copy.deepcopy(value) if name == "action_noise" else value)  # noise has state
        if "learning_rate" in changes:
            model._setup_lr_schedule()
        if changes.keys() & _EXPLORATION:
            model.exploration_schedule = LinearSchedule(*(getattr(model, name) for name in _EXPLORATION))
        if "train_freq" in changes:
            model._convert_train_freq()
        if "ent_coef" in changes and hasattr(model, "ent_coef_tensor"):
            model.ent_coef_tensor = th.tensor(float(model.ent_coef), device=model.device)
        for buffer in (getattr(model, "rollout_buffer", None), getattr(model, "replay_buffer", None)):
            for name in changes.keys() & {"gamma", "gae_lambda"}:  # the buffers keep copies
                if hasattr(buffer, name):
                    setattr(buffer, name, changes[name])
        if "gamma" in changes and "gamma" in getattr(model, "replay_buffer_kwargs", {}):
            model.replay_buffer_kwargs["gamma"] = model.gamma
        self._give_each_env_its_noise()
        self._look()

    def _needs_another_model(self, name: str, value: object) -> bool:
        model = self._model
        if name == "buffer_size":
            return model.replay_buffer is not None or model.buffer_size != self.spec.settings()[name]  # a shared one
        if name == "n_steps":
            return hasattr(model, "replay_buffer")
        if name == "ent_coef" and hasattr(model, "ent_coef_optimizer"):
            return model.ent_coef_optimizer is not None or not isinstance(value, Real)
        return name in _BUILT_IN or (name == "target_entropy" and not isinstance(value, Real))

    def _give_each_env_its_noise(self) -> None:
        model = self._model
        if model.action_noise and model.n_envs > 1 and not isinstance(model.action_noise, VectorizedActionNoise):
            model.action_noise = VectorizedActionNoise(model.action_noise, model.n_envs)


def _as_keywords(changes: Keywords) -> Keywords:
    """Setting ``lr_schedule`` is SB3's way to change the learning rate, and wins over ``learning_rate``."""
    keywords = dict(changes)
    if "lr_schedule" in keywords:
        keywords["learning_rate"] = keywords.pop("lr_schedule")
    return keywords


def equal_values(new: object, old: object) -> bool:
    return new is old or (isinstance(new, Real | str) and isinstance(old, Real | str) and new == old)
