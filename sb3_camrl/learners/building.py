"""From specs to learners."""

from typing import Any

import torch as th
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from sb3_camrl.learners.learner import Learner
from sb3_camrl.learners.off_policy import OffPolicyLearner
from sb3_camrl.learners.on_policy import OnPolicyLearner
from sb3_camrl.learners.spec import LearnerSpec
from sb3_camrl.multitask.normalization import ObservationNormalizer
from sb3_camrl.multitask.training_tasks import TrainingTasks


def learner_class(spec: LearnerSpec) -> Any:
    return OffPolicyLearner if issubclass(spec.algo_class, OffPolicyAlgorithm) else OnPolicyLearner


def task_learner(
    tasks: TrainingTasks,
    task: int,
    spec: LearnerSpec,
    pooled: ObservationNormalizer,
    n_envs: int,
    seed: int | None,
    device: th.device,
) -> Learner:
    name = tasks.spaces.names[task]
    try:  # only the first model seeds the global generators
        model = spec.build(tasks.network_space, tasks.action_space, n_envs, None if task else seed, device)
    except Exception as error:
        error.add_note(f"Raised while building the model of task {name!r}.")
        raise
    model.action_space.seed(None if seed is None else seed + task)
    return learner_class(spec)(name, model, spec, pooled)


def share_initial_weights(learners: list[Learner]) -> None:
    """Among those whose networks have the same shapes."""
    firsts: dict[tuple, Learner] = {}
    for learner in learners:
        learner.model.policy.load_state_dict(firsts.setdefault(learner.layout, learner).model.policy.state_dict())
