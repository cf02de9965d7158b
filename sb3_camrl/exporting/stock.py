"""A policy that is no task's as a stock SB3 model, and any stock model as an ONNX graph."""

import io
import warnings
from pathlib import Path

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecNormalize

from sb3_camrl.exporting.onnx_graph import onnx_bytes
from sb3_camrl.learners.export import standalone_model
from sb3_camrl.learners.learner import Learner
from sb3_camrl.multitask.normalization import Standardizer
from sb3_camrl.multitask.randomness import private_randomness
from sb3_camrl.multitask.spaces import TaskSpaces, by_key
from sb3_camrl.saving.archive import File, atomic_writer


def stock_model(learner: Learner, task_spaces: TaskSpaces) -> BaseAlgorithm:
    """The learner as if exported and loaded: with no env, on the own spaces of the task whose name it has."""
    with warnings.catch_warnings(), private_randomness(0):
        warnings.filterwarnings("ignore", "The export of task")  # of its critics, which the callers' docstrings tell
        exported = standalone_model(learner, task_spaces)
        exported.n_envs = 1
        exported.save(stream := io.BytesIO())
        return type(exported).load(stream, device=exported.device)


def export_onnx(model: BaseAlgorithm, path: File) -> None:
    """Save a stock SB3 model's deterministic ``predict`` as an ONNX graph. It needs the ``onnx`` extra.

    ``help("sb3_camrl.exporting")`` names the graph's inputs and outputs.

    :param model: A stock SB3 model, such as ``distill`` and ``for_context`` give. If its env has a ``VecNormalize``,
        the graph includes it.
    :param path: The file to write
    """
    if hasattr(model, "task_names"):
        raise TypeError("export_onnx takes a stock SB3 model. For one task's policy, use export(task, 'policy.onnx').")
    if not isinstance(model, BaseAlgorithm):
        raise TypeError(f"export_onnx takes a stock SB3 model and then a path, not {model!r}.")
    name = type(model).__name__
    task_spaces = TaskSpaces.unify({name: model.observation_space}, {name: model.action_space})
    graph = onnx_bytes(model.policy, _standardizer(model.get_vec_normalize_env()), task_spaces, name)
    with atomic_writer(path, Path(path).suffix or ".onnx" if isinstance(path, str | Path) else "") as stream:
        stream.write(graph)


def _standardizer(normalizer: VecNormalize | None) -> Standardizer:
    if normalizer is None or not normalizer.norm_obs:
        return Standardizer({})
    moments = by_key(normalizer.obs_rms)
    statistics = {key: (each.mean, (each.var + normalizer.epsilon) ** 0.5) for key, each in moments.items()}
    return Standardizer(statistics, normalizer.clip_obs)
