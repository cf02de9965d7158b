"""An SB3 model's parameters: which are its actor's and which its critic's, and copies of them all."""

import zlib
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np
import torch as th
from sb3_contrib.qrdqn.policies import QRDQNPolicy
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.save_util import recursive_getattr
from stable_baselines3.dqn.policies import DQNPolicy
from torch import nn

from sb3_camrl.learners.sac_options import OWN_HOOKS
from sb3_camrl.spelling import did_you_mean
from sb3_camrl.type_aliases import Keywords, Parameters

# A fixed temperature is a setting, so load may change it, or swap it for a learned one and back.
_TEMPERATURE = ("ent_coef_optimizer", "log_ent_coef", "ent_coef_tensor")
_GRADIENT_RULES = "gradient_rules."  # a shared policy's, which load may change
_INTERCEPTS = (
    *("train", "forward", "step", "_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"),
    *("_optimizer_step_pre_hooks", "_optimizer_step_post_hooks"),
)


def q_networks(policy: BasePolicy) -> list[BasePolicy]:
    """DQN's or QR-DQN's network and its target. Other policies have none."""
    if isinstance(policy, DQNPolicy):
        return [policy.q_net, policy.q_net_target]
    return [policy.quantile_net, policy.quantile_net_target] if isinstance(policy, QRDQNPolicy) else []


def set_eval_mode(policy: BasePolicy) -> None:
    if policy.training:  # setting the mode takes as long as a small network
        policy.set_training_mode(False)


def last_linear(network: nn.Module) -> nn.Linear:
    return [module for module in network.modules() if isinstance(module, nn.Linear)][-1]


def action_heads(model: BaseAlgorithm) -> list[str]:
    """The paths of the layers that give logits, or Q-values. Their rows are (quantiles, actions), flattened."""
    heads = [last_linear(network) for network in q_networks(model.policy)] or [last_actor_layer(model)]
    return [path for path, each in model.policy.named_modules() if each in heads]


def value_bias(model: BaseAlgorithm) -> th.Tensor | None:
    """That of an on-policy critic's last layer, or None if a policy of the user's has no such layer."""
    head = getattr(model.policy, "value_net", None)
    return head.bias if isinstance(head, nn.Linear) else None


def log_temperature(model: BaseAlgorithm) -> th.Tensor | None:
    """SAC's log(alpha), or None unless the model learns one."""
    return getattr(model, "log_ent_coef", None)


def weights_of(model: BaseAlgorithm) -> list[th.Tensor]:
    """The policy's parameters, and the temperature if that is learned."""
    temperature = log_temperature(model)
    return [*model.policy.parameters(), *([] if temperature is None else [temperature])]


def optimizer_of(model: BaseAlgorithm, part: str) -> th.optim.Optimizer:
    """:param part: "actor" or "critic". On-policy learners have one optimizer for both, and so has a Q-network."""
    apart = isinstance(model, OffPolicyAlgorithm) and not q_networks(model.policy)
    return getattr(model, part).optimizer if apart else model.policy.optimizer


def optimizers_of(model: BaseAlgorithm) -> list[th.optim.Optimizer]:
    saved = [recursive_getattr(model, name) for name in model._get_torch_save_params()[0]]
    return [each for each in saved if isinstance(each, th.optim.Optimizer)]


def optimizer_options(model: BaseAlgorithm) -> str:
    """The same for models whose optimizers differ at most in their rate. Sorted, since loading reorders the keys."""
    groups = [(type(each), group) for each in optimizers_of(model) for group in each.param_groups]
    return repr([(kind, sorted((group | {"params": len(group["params"]), "lr": 0}).items())) for kind, group in groups])


def is_intercepted(*parts: object) -> bool:
    """Whether any of these models, modules or optimizers has a hook or a patched method of the user's."""
    found = (each for part in parts for each in map(vars(part).get, _INTERCEPTS) if each)
    return any(not isinstance(each, dict) or set(each.values()) - {*OWN_HOOKS} for each in found)


def reset_optimizers(model: BaseAlgorithm) -> None:
    for optimizer in optimizers_of(model):
        optimizer.load_state_dict(optimizer.state_dict() | {"state": {}})


def take_optimizer_states(model: BaseAlgorithm, source: BaseAlgorithm) -> None:
    """Copy the optimizer states of the source's networks. The temperature's optimizer keeps its own."""
    pairs = {optimizer_of(model, part): optimizer_of(source, part) for part in ("actor", "critic")}
    for own, theirs in pairs.items():
        own.load_state_dict(own.state_dict() | {"state": _cloned(theirs.state_dict()["state"])})


def actor_parameters(model: Any) -> list[nn.Parameter]:
    """The parameters on which the actions depend, including a feature extractor that the critic shares."""
    if networks := q_networks(model.policy):
        return list(networks[0].parameters())
    if isinstance(model, OffPolicyAlgorithm):
        return list(model.actor.parameters())
    policy = model.policy
    memory = [policy.lstm_actor] if hasattr(policy, "lstm_actor") else []
    modules = (policy.pi_features_extractor, *memory, policy.mlp_extractor.policy_net, policy.action_net)
    log_std = [policy.log_std] if hasattr(policy, "log_std") else []
    return [parameter for module in modules for parameter in module.parameters()] + log_std


def critic_parameters(model: BaseAlgorithm) -> list[nn.Parameter]:
    in_actor = set(actor_parameters(model))
    trained = optimizer_of(model, "critic").param_groups
    return [parameter for group in trained for parameter in group["params"] if parameter not in in_actor]


def parameters_of(model: BaseAlgorithm, part: str) -> list[nn.Parameter]:
    return actor_parameters(model) if part == "actor" else critic_parameters(model)


def last_actor_layer(model: Any) -> nn.Linear:
    """The layer that gives the mean action, the logits or the Q-values."""
    policy = model.policy
    if networks := q_networks(policy):
        return last_linear(networks[0])
    if isinstance(model, OffPolicyAlgorithm):
        return last_linear(policy.actor.mu if hasattr(policy.actor, "mu") else policy.actor.logits)
    return last_linear(policy.action_net)


def gram_matrix(rows: Sequence[th.Tensor]) -> np.ndarray:
    """The inner products of flat weights. Shorter ones, of networks that cannot be compared anyway, are padded."""
    weights = nn.utils.rnn.pad_sequence(list(rows), batch_first=True)
    weights = weights.cpu().double()  # the planner subtracts near equals
    return (weights @ weights.T).numpy()


def copy_parameters(model: BaseAlgorithm, with_optimizers: bool = True) -> Parameters:
    """Weights, optimizer states and temperature. Copies, because saving a view would write its whole stack."""
    state_dicts = model.get_parameters() if with_optimizers else {"policy": model.policy.state_dict()}
    variables = {name: recursive_getattr(model, name) for name in model._get_torch_save_params()[1]}
    return _cloned({"state_dicts": state_dicts, "variables": variables})


def check_parameters(model: BaseAlgorithm, parameters: Parameters, exact_match: bool) -> None:
    """Refuse what ``restore_parameters`` would drop unseen, or would fail on when half done."""
    own = model.get_parameters()
    given = parameters["state_dicts"]
    variables = parameters.get("variables", {})
    check_names("state dicts", given, own, exact_match, optional=_TEMPERATURE)
    check_names("variables", variables, model._get_torch_save_params()[1], False, optional=_TEMPERATURE)
    for name in given.keys() & own.keys():
        if isinstance(module := recursive_getattr(model, name), nn.Module):
            counters = [key for key, buffer in module.named_buffers() if not buffer.ndim]  # no action depends on them
            of_rules = [key for key in (*given[name], *own[name]) if key.startswith(_GRADIENT_RULES)]
            check_names(f"tensors of {name}", given[name], own[name], exact_match, optional=counters + of_rules)
            _check_tensors({key: each for key, each in given[name].items() if key in own[name]}, own[name])
    if log_temperature(model) is not None and "log_ent_coef" in variables:
        _check_tensors({"log_ent_coef": variables["log_ent_coef"]}, vars(model))


def check_names(
    what: str, given: Collection[str], own: Collection[str], exact_match: bool, optional: Collection[str] = ()
) -> None:
    if unknown := [name for name in given if name not in own and name not in optional]:
        raise ValueError(f"Unknown {what} {unknown}; the model has {list(own)}.{did_you_mean(unknown[0], own)}")
    if exact_match and (missing := [name for name in own if name not in given and name not in optional]):
        raise ValueError(f"The {what} {missing} are missing. With exact_match=False they stay as they are.")


def _check_tensors(given: dict[str, th.Tensor], own: dict[str, th.Tensor]) -> None:
    for name, tensor in given.items():
        if not isinstance(tensor, th.Tensor):
            raise ValueError(f"{name} must be a tensor, not {type(tensor).__name__}.")
        if tensor.shape != own[name].shape:
            raise ValueError(f"{name} has the shape {tuple(tensor.shape)}, and the model's {tuple(own[name].shape)}.")


def restore_parameters(model: BaseAlgorithm, parameters: Parameters) -> list[str]:
    """Write the given parameters. Returns the optimizers whose state was of another kind, and which start afresh."""
    state_dict_names, variable_names = model._get_torch_save_params()
    state_dicts = {name: state for name, state in parameters["state_dicts"].items() if name in state_dict_names}
    unfit = []
    for name, state in state_dicts.items():
        if isinstance(optimizer := recursive_getattr(model, name), th.optim.Optimizer):
            if _kind(state.get("param_groups", ())) == _kind(optimizer.param_groups):
                state_dicts[name] = _cloned(state)  # an optimizer keeps the very tensors that it is given
            else:
                state_dicts[name] = optimizer.state_dict() | {"state": {}}
                unfit.append(name)
    model.set_parameters(state_dicts, exact_match=False)
    for name, value in parameters.get("variables", {}).items():
        if name in variable_names and name != "ent_coef_tensor":
            recursive_getattr(model, name).data.copy_(value)
    return unfit


def _kind(groups: Iterable[Keywords]) -> list:
    """The sizes of an optimizer's parameter groups, and the options that tell torch's classes apart."""
    return [(len(group["params"]), group.keys() & {"betas", "alpha", "momentum"}) for group in groups]


def checksums_of(tensors: Iterable[th.Tensor]) -> list[int]:
    """A checksum of each tensor, to tell later whether it has been written to."""
    return [zlib.crc32(np.ascontiguousarray(each.numpy(force=True)).data) for each in tensors]


def _cloned(value: object) -> Any:
    if isinstance(value, th.Tensor):
        return value.detach().clone()
    if isinstance(value, dict):
        return {key: _cloned(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(_cloned, value))
    if isinstance(value, np.generic):  # from a schedule, say: torch would save it but refuse to load it
        return value.item()
    return value


def tensors_of(model: BaseAlgorithm, which: str = "all") -> dict[str, th.Tensor]:
    if which == "acting" and hasattr(model, "actor"):
        return model.actor.state_dict(prefix="actor.")
    temperature = log_temperature(model)
    tensors = model.policy.state_dict() | ({} if temperature is None else {"log_ent_coef": temperature.detach()})
    return {} if which == "none" else tensors
