"""Which kind of file ``export`` writes."""

import os
from pathlib import Path

from sb3_camrl.exporting.onnx_graph import onnx_bytes
from sb3_camrl.exporting.unsharing import own_learner
from sb3_camrl.learners.export import standalone_model
from sb3_camrl.learners.learner import Learner
from sb3_camrl.multitask.training_tasks import TrainingTasks
from sb3_camrl.saving.archive import File, atomic_writer


def export_task(learner: Learner, tasks: TrainingTasks, task: str, path: File) -> None:
    """:param learner: The task's own, or the one that all share"""
    learner.take_edits()
    name = path if isinstance(path, str | os.PathLike) else getattr(path, "name", "")
    if str(name).lower().endswith(".onnx"):
        graph = onnx_bytes(learner.model.policy, learner.standardizer, tasks.spaces, task)
        with atomic_writer(path, Path(name).suffix) as stream:
            stream.write(graph)
        return
    if learner.has_other_layers():
        raise ValueError(
            f"Task {task!r} cannot be exported as a stock SB3 file, since its layers were changed by hand. "
            "Use a path that ends in .onnx, or make the change through policy_kwargs."
        )
    exported = standalone_model(own_learner(learner, tasks, task) if learner.shared else learner, tasks.spaces)
    with atomic_writer(path, ".zip") as stream:
        exported.save(stream)
