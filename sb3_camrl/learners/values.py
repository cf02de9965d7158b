"""Values of a learner's keywords that SB3 would take silently, or fail on in the middle of learning."""

import math
import re
from collections.abc import Mapping
from numbers import Real
from typing import Any

from torch import nn

from sb3_camrl.multitask.checks import check_count, check_finite, check_fraction, check_positive
from sb3_camrl.type_aliases import KeywordMap

_FRACTIONS = (
    "gamma",
    "tau",
    "gae_lambda",
    "exploration_initial_eps",
    "exploration_final_eps",
    "line_search_shrinking_factor",
)
_SCHEDULES = ("learning_rate", "clip_range", "clip_range_vf")
_POSITIVE = ("max_grad_norm", "clip_range", "clip_range_vf", "target_kl", "rms_prop_eps")
_NOT_NEGATIVE: tuple[str, ...] = ("learning_rate", "ent_coef", "vf_coef", "target_policy_noise", "target_noise_clip")
_NOT_NEGATIVE += ("exploration_fraction", "cg_damping")
_LEAST_COUNTS = {"gradient_steps": -1, "sde_sample_freq": -1, "learning_starts": 0, "top_quantiles_to_drop_per_net": 0}
_LEAST_COUNTS |= dict.fromkeys(
    ("buffer_size", "batch_size", "n_steps", "n_epochs", "target_update_interval", "policy_delay"), 1
)
_LEAST_COUNTS |= dict.fromkeys(("cg_max_steps", "line_search_max_iter", "n_critic_updates", "sub_sampling_factor"), 1)
_CLASSES = ("activation_fn", "optimizer_class", "features_extractor_class")


def check_value(name: str, value: Any, default: object) -> None:
    if value is None and default is None:
        return
    if isinstance(default, bool):
        if not isinstance(value, int) or value not in (0, 1):
            raise ValueError(f"{name} must be True or False, not {value!r}.")
    elif isinstance(value, str):
        _check_text(name, value, default)
    elif name in _SCHEDULES and callable(value):
        check_finite(f"The schedule of {name}, at its start,", float(value(1.0)), minimum=0)
    else:
        _check_number(name, value)
    if name.endswith("_kwargs") and not isinstance(value, Mapping):
        raise ValueError(f"{name} must be a dict, not {value!r}.")
    if name == "policy_kwargs":
        _check_policy_kwargs(value)
    if name == "action_noise" and (isinstance(value, type) or not callable(value)):
        raise ValueError(f"action_noise must be an object such as NormalActionNoise(mean, sigma), not {value!r}.")


def _check_policy_kwargs(given: KeywordMap) -> None:
    for key in _CLASSES:
        if isinstance(given.get(key), str):
            raise ValueError(
                f"{key} must be a class, not text. In YAML, write all of policy_kwargs as Python in quotes, "
                'as in "dict(activation_fn=nn.Tanh)".'
            )
        if isinstance(given.get(key), nn.Module):
            raise ValueError(f"{key} must be the class {type(given[key]).__name__}, not an object of it.")
    if isinstance(given.get("net_arch"), Real):
        raise ValueError(f"net_arch must list the layers' widths, as in [{given['net_arch']}, {given['net_arch']}].")


def _check_text(name: str, value: str, default: object) -> None:
    if isinstance(default, Real) or name in _POSITIVE:
        raise ValueError(f"{name} must be a number, not the text {value!r}. In YAML, write 1e-3 as 1.0e-3.")
    if name in ("ent_coef", "target_entropy") and value != "auto":
        start = re.fullmatch(r"auto_(.*)", value) if name == "ent_coef" else None
        try:
            number = float(start[1] if start else value)
        except ValueError:
            forms = "'auto' or 'auto_0.1'" if name == "ent_coef" else "or 'auto'"
            raise ValueError(f"{name} must be a number, {forms}, not {value!r}.") from None
        check_positive(f"{name}'s initial value", number) if start else _check_number(name, number)


def _check_number(name: str, value: object) -> None:
    if name in _FRACTIONS:
        check_fraction(name, value)
    elif name in _LEAST_COUNTS:
        check_count(name, value, _LEAST_COUNTS[name])
    elif name in _POSITIVE and value != math.inf:  # which turns the limit off
        check_positive(name, value)
    elif name in _NOT_NEGATIVE and (name, value) != ("target_noise_clip", math.inf):
        check_finite(name, value, minimum=0)
    elif name == "target_entropy" or (isinstance(value, float) and math.isnan(value)):
        check_finite(name, value)
