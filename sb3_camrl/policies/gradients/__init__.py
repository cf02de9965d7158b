"""The ways to combine the tasks' gradients, other than their mean."""

import inspect

from sb3_camrl.multitask.checks import check_choice
from sb3_camrl.policies.gradients.cagrad import CAGradRule
from sb3_camrl.policies.gradients.gradnorm import GradNormRule
from sb3_camrl.policies.gradients.pcgrad import PCGradRule
from sb3_camrl.policies.gradients.rule import GradientRule
from sb3_camrl.type_aliases import Keywords

RULES: dict[str, type[GradientRule]] = {"pcgrad": PCGradRule, "cagrad": CAGradRule, "gradnorm": GradNormRule}


def make_rule(name: str, n_tasks: int, kwargs: Keywords | None) -> GradientRule | None:
    """None for "mean"."""
    check_choice("gradients", name, ["mean", *RULES])
    if not isinstance(kwargs, dict):
        raise TypeError(f"gradients_kwargs must be a dict, not {kwargs!r}.")
    known = list(inspect.signature(RULES.get(name, GradientRule)).parameters)[1:]
    if kwargs and not known:
        raise ValueError(f"gradients={name!r} takes no gradients_kwargs.")
    for keyword in kwargs:
        check_choice(f"Each of the gradients_kwargs of {name!r}", keyword, known)
    return RULES[name](n_tasks, **kwargs) if name in RULES else None
