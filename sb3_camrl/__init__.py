"""Multi-task reinforcement learning for Stable-Baselines3. Importing it registers the suites with Gymnasium."""

import importlib as _importlib
import typing as _typing

from sb3_camrl import policies
from sb3_camrl.algorithm.task_evaluation import TaskEvalCallback
from sb3_camrl.baselines.distral import Distral
from sb3_camrl.baselines.gradients import CAGrad, GradNorm, PCGrad
from sb3_camrl.baselines.independent import Independent
from sb3_camrl.baselines.multi_task import MultiTaskPPO, MultiTaskSAC
from sb3_camrl.baselines.networks import CARE, MOORE, FiLM
from sb3_camrl.baselines.paco import PaCo
from sb3_camrl.baselines.soft_module import SoftModule
from sb3_camrl.camrl import CAMRL
from sb3_camrl.curriculum.messages import Directive, Report
from sb3_camrl.exporting.stock import export_onnx
from sb3_camrl.extensions.lyapunov.algorithm import LyapunovAC
from sb3_camrl.extensions.mirror.mirror import Mirror
from sb3_camrl.extensions.options.discovery import discover_options
from sb3_camrl.learners.discrete_sac.algorithm import DiscreteSAC
from sb3_camrl.learners.hook import loss_hook
from sb3_camrl.multitask.evaluation import EvaluationResult
from sb3_camrl.multitask.family import TaskFamily
from sb3_camrl.multitask.sampling import SampleTasks
from sb3_camrl.multitask.task_set import TaskSet
from sb3_camrl.multitask.vec_wrappers import AssignTasks
from sb3_camrl.saving.checkpoints import ResumeCallback
from sb3_camrl.suites import register_suites
from sb3_camrl.suites.atari import atari_suite
from sb3_camrl.suites.dmc import dmc_suite
from sb3_camrl.suites.metaworld import metaworld_suite
from sb3_camrl.suites.ravens.suite import ravens_suite
from sb3_camrl.suites.rlbench import rlbench_suite
from sb3_camrl.training.faults import TaskFault
from sb3_camrl.version import __version__ as __version__

if _typing.TYPE_CHECKING:
    from sb3_camrl import report
    from sb3_camrl.compare.comparison import run_comparison
else:

    def __getattr__(name: str) -> _typing.Any:
        """Reports and comparisons are loaded on first use, since their statistics are slow to import."""
        if name in ("report", "registry"):
            return _importlib.import_module(f"sb3_camrl.{name}")
        if name == "run_comparison":
            return _importlib.import_module("sb3_camrl.compare.comparison").run_comparison
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


register_suites()

__all__ = [
    "CAMRL",
    "CARE",
    "MOORE",
    "AssignTasks",
    "CAGrad",
    "Directive",
    "DiscreteSAC",
    "Distral",
    "EvaluationResult",
    "FiLM",
    "GradNorm",
    "Independent",
    "LyapunovAC",
    "Mirror",
    "MultiTaskPPO",
    "MultiTaskSAC",
    "PCGrad",
    "PaCo",
    "Report",
    "ResumeCallback",
    "SampleTasks",
    "SoftModule",
    "TaskEvalCallback",
    "TaskFamily",
    "TaskFault",
    "TaskSet",
    "atari_suite",
    "discover_options",
    "dmc_suite",
    "export_onnx",
    "loss_hook",
    "metaworld_suite",
    "policies",
    "ravens_suite",
    "report",
    "rlbench_suite",
    "run_comparison",
]
