"""One SB3 model per task: all of CAMRL and Independent but the decision who teaches whom."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch as th

from sb3_camrl.learners.export import standalone_model
from sb3_camrl.learners.fit import check_fit
from sb3_camrl.learners.lockstep import LockstepAlgorithm
from sb3_camrl.learners.spec import LearnerSpec, allocate_replay
from sb3_camrl.multitask.checks import check_choice, check_flag
from sb3_camrl.multitask.sources import TaskSource
from sb3_camrl.multitask.spaces import Observation
from sb3_camrl.multitask.training_tasks import TrainingTasks
from sb3_camrl.saving.archive import File, atomic_writer
from sb3_camrl.training.engine import PerTaskEngine, PullMode
from sb3_camrl.training.selection import EngineChoice, choose_engine

_OWN_SETTINGS = ["algo", "policy", "engine", "shared_init"]


class PerTaskAlgorithm(LockstepAlgorithm[PerTaskEngine]):
    models: dict[str, Any]
    """Each task's SB3 model. It sees the common spaces, and normalised observations if those are on."""
    engine: str
    """The engine in use: "stacked" or "sb3"."""

    _pull_mode = PullMode()

    def _setting_names(self) -> list[str]:
        return super()._setting_names() + _OWN_SETTINGS

    def _configure(self, settings: dict[str, Any]) -> None:
        self._engine_choice = "auto" if settings.get("engine") is None else settings["engine"]
        check_choice("engine", self._engine_choice, ["auto", "sb3", "stacked"])
        self._shared_init = settings.get("shared_init", True)
        check_flag("shared_init", self._shared_init)
        algo_class = self._learner_class(settings.get("algo"), self.action_space)
        kwargs = {name: value for name, value in settings.items() if name not in _OWN_SETTINGS}
        self._spec = LearnerSpec.checked(algo_class, settings.get("policy"), kwargs, self._setting_names())
        check_fit(self._spec, self._bench, shared=False)

    def _settings(self) -> dict[str, Any]:
        return {"engine": self._engine_choice, "shared_init": self._shared_init} | self._spec.settings()

    def _new_model(self, task: int) -> Any:
        seed = None if task else self.seed  # only the first model seeds the global generators
        model = self._spec.build(
            self._bench.network_space, self.action_space, self._run.envs_per_task, seed, self.device
        )
        model.action_space.seed(None if self.seed is None else self.seed + task)
        return model

    def _setup_model(self) -> None:
        models = [self._new_model(task) for task in range(len(self.task_names))]
        if self._shared_init:
            for model in models[1:]:
                model.policy.load_state_dict(models[0].policy.state_dict())
        self._adopt(models)

    def _adopt(self, models: list[Any]) -> None:
        self.models = dict(zip(self.task_names, models, strict=True))
        self._assemble(self.models)
        self.engine = self._choose_engine().name
        self._live_engine: PerTaskEngine | None = None
        self._epoch_anchors: tuple[str, list[np.ndarray]] = (self.engine, [])

    def add_task(self, name: str, task: TaskSource) -> None:
        """Give one more task a model of its own, which the next ``learn`` trains beside the others.

        :param task: A Gymnasium id, a function that returns an env, or an env. It must fit the networks' spaces.
        """
        self._admit(self._bench_with(name, task))

    def _bench_with(self, name: str, task: TaskSource) -> TrainingTasks:
        """Raises if the task cannot join, and changes nothing."""
        if self._live_engine is not None:
            raise RuntimeError(f"Task {name!r} cannot be added during learn(). Stop, add it, and learn on.")
        self._check_memory(n_added=1)
        return self._bench.with_added_task(name, task)

    def _admit(self, bench: TrainingTasks, source: int | None = None) -> None:
        """:param source: The task whose reward statistics the newcomer starts with"""
        if self._run.simulator == "envpool":
            warnings.warn(
                "envpool runs only a suite's own tasks, so training moves to the official envs.", stacklevel=3
            )
            self._run = replace(self._run, simulator="official")
        models, scaler, probe_steps = self._learners.models, self._learners.reward_scaler, self._probes.probe_steps
        self._move_to(bench)
        newcomer = self._new_model(len(models))
        if self._run.decay_steps:
            newcomer.lr_schedule = models[0].lr_schedule
        self._adopt([*models, newcomer])
        if getattr(models[0], "replay_buffer", None) is not None:
            allocate_replay(newcomer)
        self._learners.reward_scaler.restore(scaler.state_with_added_task(source))
        self._probes.probe_steps = probe_steps

    def _choose_engine(self) -> EngineChoice:
        return choose_engine(self._engine_choice, self._learners, self._pull_mode)

    def _needs_another_engine(self) -> bool:
        return self._choose_engine().name != self.engine

    @contextmanager
    def _running_engine(self) -> Iterator[PerTaskEngine]:
        """An epoch can span two calls of ``learn``, or a resume, and keeps its odds and anchors."""
        self.engine, engine_class, reason = self._choose_engine()
        if self.verbose >= 1:
            self.logger.info(f"Using the {self.engine} engine: {reason}.")
        self._live_engine = engine = engine_class(self._learners, self._pull_mode)
        try:
            odds = self._probes.odds
            self._instruct(engine)
            if odds is not None:
                self._probes.odds = odds
            if self._rounds_into_epoch and self._epoch_anchors[0] == self.engine:
                for tensor, saved in zip(engine.anchors(), self._epoch_anchors[1], strict=False):
                    tensor.copy_(th.as_tensor(saved))
            yield engine
        finally:
            self._epoch_anchors, self._live_engine = self._anchors(), None
            engine.close()

    def _anchors(self) -> tuple[str, list[np.ndarray]]:
        if self._live_engine is None:
            return self._epoch_anchors
        return self.engine, [tensor.cpu().numpy() for tensor in self._live_engine.anchors()]

    def dump_logs(self) -> None:
        self.logger.record("train/engine", self.engine, exclude="tensorboard")
        super().dump_logs()

    def _act(self, task: int, observation: Observation, deterministic: bool) -> np.ndarray:
        return self._learners.models[task].predict(observation, deterministic=deterministic)[0]

    def export(self, task: str, path: File) -> None:
        """Save one task's model as a stock SB3 file on that task's own spaces. Loading it needs SB3 alone."""
        model = self._learners.models[self._bench.spaces.index(task)]
        self._bench.check_unwrapped("export", "Use save() and predict() behind the same wrappers.")
        self._bench.warn_of_lost_wrappers("export")
        exported = standalone_model(model, self._spec, self._bench.spaces, self._normalizer, task)
        with atomic_writer(path, ".zip") as stream:
            exported.save(stream)

    def set_parameters(
        self, load_path_or_dict: Any, exact_match: bool = True, device: th.device | str = "auto"
    ) -> None:
        super().set_parameters(load_path_or_dict, exact_match, device)
        self._epoch_anchors = (self.engine, [])

    def _resume_state(self) -> dict[str, Any]:
        return super()._resume_state() | {"anchors": self._anchors()}

    def _restore_run(self, state: dict[str, Any]) -> list[int]:
        self._epoch_anchors = tuple(state["anchors"])
        return super()._restore_run(state)
