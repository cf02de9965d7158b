"""From specs to learners."""

import torch as th
from gymnasium.spaces import flatdim
from sb3_contrib import QRDQN, TRPO, MaskablePPO, RecurrentPPO
from stable_baselines3 import DQN
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from sb3_camrl.learners.learner import Learner
from sb3_camrl.learners.masked import MaskedLearner
from sb3_camrl.learners.off_policy import OffPolicyLearner
from sb3_camrl.learners.on_policy import OnPolicyLearner
from sb3_camrl.learners.parameters import value_bias
from sb3_camrl.learners.q_learning import QLearner
from sb3_camrl.learners.recurrent import RecurrentLearner
from sb3_camrl.learners.spec import LearnerSpec
from sb3_camrl.learners.trust_region import TrustRegionLearner
from sb3_camrl.multitask.normalization import ObservationNormalizer
from sb3_camrl.multitask.training_tasks import TrainingTasks

_FAMILIES: dict[tuple[type, ...], type[Learner]] = {
    (DQN, QRDQN): QLearner,
    (OffPolicyAlgorithm,): OffPolicyLearner,
    (MaskablePPO,): MaskedLearner,
    (RecurrentPPO,): RecurrentLearner,
    (TRPO,): TrustRegionLearner,
}


def learner_class(spec: LearnerSpec) -> type[Learner]:
    return next((kind for classes, kind in _FAMILIES.items() if issubclass(spec.algo_class, classes)), OnPolicyLearner)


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
    n_actions = flatdim(tasks.spaces.own_actions[name]) if tasks.action_space == tasks.spaces.action else None
    try:  # only the first model seeds the global generators
        model = spec.build(tasks.network_space, tasks.action_space, n_envs, None if task else seed, device, n_actions)
    except Exception as error:
        error.add_note(f"Raised while building the model of task {name!r}.")
        raise
    if spec.center_values and value_bias(model) is None:
        raise ValueError(f"Task {name!r}: center_values needs a policy whose value_net is an nn.Linear with a bias.")
    model.action_space.seed(None if seed is None else seed + task)
    return learner_class(spec)(name, model, spec, pooled)


def share_initial_weights(learners: list[Learner]) -> None:
    """Start all learners whose networks have the same shapes from the same weights."""
    firsts: dict[tuple, dict[str, th.Tensor]] = {}
    for learner in learners:
        if learner.layout not in firsts:
            firsts[learner.layout] = learner.model.policy.state_dict()
        learner.model.policy.load_state_dict(firsts[learner.layout])
