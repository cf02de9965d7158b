"""The time of each call around training, on pendulums and the default learner. speed.py prints it."""

import subprocess
import sys
import tempfile
import timeit
import warnings
from collections.abc import Callable
from functools import partial

import gymnasium as gym
import numpy as np
from stable_baselines3 import SAC
from stable_baselines3.common.evaluation import evaluate_policy

from sb3_camrl import CAMRL, TaskSet
from sb3_camrl.cli.main import COMMANDS
from sb3_camrl.suites.pendulum import make_pendulum

_IN_THE_ZOO = "import sys; from benchmarks.speed import calls; calls.train_in_the_zoo(*sys.argv[1:])"
_SETTINGS = {"seed": 0, "device": "cpu", "learning_starts": 10, "buffer_size": 10_000}
_OBSERVATION = np.zeros(3, np.float32)


def _pendulums(n_tasks: int) -> TaskSet:
    return TaskSet({f"{gravity:.3f}": partial(make_pendulum, gravity) for gravity in np.linspace(6, 12, n_tasks)})


def _quickest(calls: dict[str, Callable[[], object]]) -> dict[str, float]:
    with warnings.catch_warnings(action="ignore"):
        return {name: min(timeit.repeat(call, number=1, repeat=3)) for name, call in calls.items()}


def _in_new_process(*arguments: str) -> Callable[[], object]:
    return partial(subprocess.run, [sys.executable, *arguments], check=True, capture_output=True)


def camrl_seconds(n_tasks: int) -> dict[str, float]:
    model = CAMRL(_pendulums(n_tasks), **_SETTINGS).learn(20 * n_tasks)
    task = model.task_names[-1]
    with tempfile.TemporaryDirectory() as folder:
        calls = {
            "import": _in_new_process("-c", "import sb3_camrl"),
            "the constructor": lambda: CAMRL(_pendulums(n_tasks), **_SETTINGS),
            "learn, 2,000 steps": lambda: model.learn(2000, reset_num_timesteps=False),
            "predict": lambda: model.predict(_OBSERVATION, task=task),
            "evaluate, 1 episode a task": lambda: model.evaluate(1),
            "save": lambda: model.save(f"{folder}/model.zip"),
            "load": lambda: CAMRL.load(f"{folder}/model.zip"),
            "export": lambda: model.export(task, f"{folder}/task.zip"),
        }
        zoo = timeit.timeit(_in_new_process("-c", _IN_THE_ZOO, str(n_tasks), folder), number=1)
        return _quickest(calls) | {"sb3-camrl train, 2,000 steps and an evaluation": zoo}


def sb3_seconds() -> dict[str, float]:
    """Those of one SB3 model with the same networks."""
    build = partial(SAC, "MlpPolicy", make_pendulum(10), policy_kwargs={"net_arch": [128, 128]}, **_SETTINGS)
    model = build().learn(20)
    with tempfile.TemporaryDirectory() as folder:
        calls = {
            "import": _in_new_process("-c", "import stable_baselines3"),
            "the constructor": build,
            "predict": lambda: model.predict(_OBSERVATION),
            "evaluate, 1 episode a task": lambda: evaluate_policy(model, model.get_env(), 1),
            "save": lambda: model.save(f"{folder}/model.zip"),
            "load": lambda: SAC.load(f"{folder}/model.zip"),
        }
        return _quickest(calls)


def train_in_the_zoo(n_tasks: str, folder: str) -> None:
    gym.register("Pendulums-v0", entry_point=_pendulums(int(n_tasks)).make_env)
    flags = "--env Pendulums-v0 -n 2000 --eval-freq 2000 --eval-episodes 1 --seed 0 --device cpu"
    COMMANDS["train"]([*flags.split(), "-f", folder, "-params", "learning_starts:10", "buffer_size:10000"])
