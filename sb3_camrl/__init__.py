"""Multi-task reinforcement learning for Stable-Baselines3. Importing it registers the suites with Gymnasium."""

from sb3_camrl.baselines.independent import Independent
from sb3_camrl.camrl import CAMRL
from sb3_camrl.learners.faults import TaskFault
from sb3_camrl.learners.hook import loss_hook
from sb3_camrl.multitask.checkpoints import ResumeCallback
from sb3_camrl.multitask.evaluation import EvaluationResult
from sb3_camrl.multitask.task_set import TaskSet
from sb3_camrl.multitask.vec_env import AssignTasks
from sb3_camrl.suites import register_suites

register_suites()

__all__ = [
    "CAMRL",
    "AssignTasks",
    "EvaluationResult",
    "Independent",
    "ResumeCallback",
    "TaskFault",
    "TaskSet",
    "loss_hook",
]
