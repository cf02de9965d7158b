"""A policy as an object, layers and all: to trace it, or to store one that its settings no longer describe."""

import copy
from collections.abc import Callable, Sequence

import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy
from torch import nn
from torch.overrides import TorchFunctionMode

from sb3_camrl.type_aliases import Keywords


class _Detaching(TorchFunctionMode):
    """``deepcopy`` refuses the tensors with a history that a policy keeps of its last update."""

    def __torch_function__(
        self, function: Callable, types: Sequence[type], args: tuple = (), kwargs: Keywords | None = None
    ) -> object:
        return args[0].detach().cpu().clone() if function is th.Tensor.__deepcopy__ else function(*args, **kwargs or {})


def cpu_copy(policy: BasePolicy) -> BasePolicy:
    with _Detaching():
        return copy.deepcopy(policy).cpu()


def take_layers(model: BaseAlgorithm, stored: BasePolicy) -> None:
    """Give the model's policy the layers and optimizers of the stored one, unless it has the same already."""
    policy = model.policy
    if repr(stored) == repr(policy):
        return
    old_names = {id(buffer): name for name, buffer in policy.named_buffers()}
    vars(policy).update(vars(stored.to(model.device)))
    buffers = dict(policy.named_buffers())
    for name, value in list(vars(model).items()):  # SB3's own references into the policy
        if isinstance(value, nn.Module) and hasattr(policy, name):
            setattr(model, name, getattr(policy, name))
        elif "batch_norm_stats" in name:
            value[:] = [buffers[old_names[id(each)]] for each in value if old_names[id(each)] in buffers]
