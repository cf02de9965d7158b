"""A suite's packaged RL Zoo settings, as constructor keywords."""

from pathlib import Path
from typing import Any

import yaml

from sb3_camrl.multitask.task_set import TaskSet


def hyperparams_file(algorithm: str) -> Path:
    """The algorithm's YAML: inside the package once installed, under ``zoo/`` in a clone."""
    package = Path(__file__).parents[1]
    installed = package / "hyperparams" / f"{algorithm}.yml"
    return installed if installed.is_file() else package.parent / "zoo" / "hyperparams" / installed.name


def suite_defaults(algorithm: str, task_set: TaskSet) -> dict[str, Any]:
    if task_set.suite is None:
        return {}
    settings = dict(yaml.safe_load(hyperparams_file(algorithm).read_text(encoding="utf-8")).get(task_set.suite, {}))
    if not settings:  # the algorithm does not fit the suite, and will say why
        return {}
    del settings["vec_env_wrapper"]
    settings.update(settings.pop("env_kwargs", {}))
    settings["envs_per_task"] = settings.pop("n_envs") // len(settings.pop("tasks", task_set))
    return settings
