"""From the one learner of all tasks to a stock model that acts, and values states, as it does for one of them."""

from dataclasses import replace
from typing import Any

from gymnasium import spaces
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import FlattenExtractor

from sb3_camrl import policies
from sb3_camrl.exporting.folding import Layer, can_fold, fold, write_layers
from sb3_camrl.learners.building import task_learner
from sb3_camrl.learners.learner import Learner
from sb3_camrl.multitask.randomness import private_randomness
from sb3_camrl.multitask.spaces import OBS_KEY
from sb3_camrl.multitask.training_tasks import TrainingTasks


def own_learner(shared: Learner, tasks: TrainingTasks, name: str) -> Learner:
    """On the common spaces, as a task of ``Independent`` would have it."""
    task = tasks.spaces.index(name)
    policy = shared.model.policy
    spec = shared.settings.spec
    if shared.off_policy:
        networks = policy.actor.latent_pi, policy.critic.q_networks[0]
    else:
        networks = policy.mlp_extractor.policy_net, policy.mlp_extractor.value_net
    lone_key = isinstance(tasks.network_space, spaces.Dict) and list(tasks.network_space) == [OBS_KEY]
    if type(policy) not in vars(policies).values() or not all(map(can_fold, networks)) or lone_key:
        raise ValueError(
            f"Task {name!r} cannot be exported as a stock SB3 file, since no stock network computes what this "
            f"{type(policy).__name__} does. Use export({name!r}, 'policy.onnx')."
        )
    actor, critic = (fold(network, task) for network in networks)
    kwargs = {
        key: value for key, value in (spec.kwargs.get("policy_kwargs") or {}).items() if key not in policy.own_settings
    }
    if kwargs.get("features_extractor_class") is FlattenExtractor:  # which stood for whichever suits the observation
        del kwargs["features_extractor_class"]
    widths = [[len(layer.bias) for layer in layers[:-1]] for layers in (actor, critic)]
    kwargs["net_arch"] = dict(zip(("pi", "qf" if shared.off_policy else "vf"), widths, strict=True))
    built_with = {"policy_kwargs": kwargs, "ent_coef": shared.model.ent_coef}  # Distral sets the second by itself
    stock = replace(spec, policy=None, kwargs=spec.kwargs | built_with)
    with private_randomness(0):
        learner = task_learner(tasks, task, stock, shared.pooled, 1, None, shared.model.device)
    learner.pinned = shared.pinned
    learner.clock = shared.clock
    for path, extractor in policy.named_modules(remove_duplicate=False):
        if path.rpartition(".")[2].endswith("features_extractor"):
            learner.model.policy.get_submodule(path).load_state_dict(extractor.extractor.state_dict())
    if shared.off_policy:
        _write_sac(learner.model, shared.model, actor, task)
    else:
        _write_actor_critic(learner.model.policy, policy, actor, critic, task)
    return learner


def _write_sac(model: Any, shared: Any, actor: list[Layer], task: int) -> None:
    *hidden, head = actor
    halves = map(Layer, head.weight.chunk(2), head.bias.chunk(2))
    write_layers([*hidden, *halves], model.actor.latent_pi, model.actor.mu, model.actor.log_std)
    for name in ("critic", "critic_target"):
        for own, network in zip(getattr(model, name).q_networks, getattr(shared, name).q_networks, strict=True):
            write_layers(fold(network, task), own)
    if model.log_ent_coef is not None:
        model.log_ent_coef.data.copy_(shared.log_ent_coef.data[task])


def _write_actor_critic(
    policy: ActorCriticPolicy,
    shared: policies.MultiTaskActorCriticPolicy,
    actor: list[Layer],
    critic: list[Layer],
    task: int,
) -> None:
    write_layers(actor, policy.mlp_extractor.policy_net, policy.action_net)
    write_layers(critic, policy.mlp_extractor.value_net, policy.value_net)
    if shared.mlp_extractor.log_std is not None:
        policy.log_std.data.copy_(shared.mlp_extractor.log_std.data[task])
