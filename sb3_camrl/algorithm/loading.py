"""What the keywords of ``load`` change in a saved model."""

import warnings
from dataclasses import replace
from typing import Any, NamedTuple

from sb3_camrl.algorithm.direction import unpickled
from sb3_camrl.algorithm.settings import Stored
from sb3_camrl.saving.model_file import SavedModel

ARGUMENTS = ("seed", "verbose", "tensorboard_log")
"""The constructor's keywords that are saved, but are no ``Settings``."""
_OTHER_SPELLINGS = ("algo_kwargs", "n_envs", "normalize", "noise_type", "noise_std")
_FROM_ENJOY = ("lr_schedule", "clip_range")  # RL Zoo's passes these for every model


class Loading(NamedTuple):
    """
    :param saved: Without the edits that the changes overrule
    :param arguments: For the constructor, beside the settings
    """

    saved: SavedModel
    stored: Stored
    changes: dict[str, Any]
    arguments: dict[str, Any]


def check_keywords(tasks: Any, env: Any, force_reset: bool) -> None:
    if tasks is not None and env is not None:
        raise ValueError("Pass tasks or env, not both.")
    if not force_reset:
        warnings.warn("force_reset=False: episodes in progress are not saved. ResumeCallback keeps them.", stacklevel=3)


def with_changes(
    saved: SavedModel, custom_objects: dict[str, Any] | None, keywords: dict[str, Any], model: Any
) -> Loading:
    """:param model: The one that is about to be built"""
    stored = dict(saved.settings)
    custom_objects, known = custom_objects or {}, {*stored, *ARGUMENTS, *_OTHER_SPELLINGS}
    if unused := sorted(custom_objects.keys() - {*known, *saved.attributes, *_FROM_ENJOY}):
        warnings.warn(f"custom_objects: the file holds no {unused}, so those have no effect.", stacklevel=3)
    changes = {name: value for name, value in custom_objects.items() if name in known} | keywords
    arguments = {name: changes.pop(name, stored.pop(name, None)) for name in ARGUMENTS if name in stored | changes}
    name = stored.pop("director", None)
    arguments["director"] = changes.pop("director") if "director" in changes else unpickled(name, saved.director, model)
    if arguments["director"] is not None and "rest" in stored:
        stored["rest"] = False
    edits = {}
    for task, own in saved.edits.items():
        overruled = {*changes, *(changes.get("algo_kwargs") or ()), *(changes.get("task_kwargs") or {}).get(task, ())}
        edits[task] = {name: value for name, value in own.items() if name not in overruled}
    attributes = {name: custom_objects.get(name, value) for name, value in saved.attributes.items()}
    return Loading(replace(saved, edits=edits, attributes=attributes), Stored(stored, saved.chosen), changes, arguments)
