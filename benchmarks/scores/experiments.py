"""The runs behind the figures for equal shares, apart from those of comparison.py, and how `compare` makes them."""

import copy
import itertools
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from stable_baselines3.common.utils import LinearSchedule

from benchmarks.common.runs import Run
from sb3_camrl import TaskSet, run_comparison
from sb3_camrl.algorithm.hyperparams import suite_defaults
from sb3_camrl.report.records import read_records

MINIGRID = ("MiniGridLadder", "MiniGridRemapped", "MiniGridDecoy")
CURVE_POINTS = 20
FINAL_EPISODES = {"MT10": 50, "MT50": 10, "Atari10": 5}  # a task; elsewhere 20

STOCK_SAC = {"critic_layer_norm": False, "mean_target": False, "policy_delay": 1, "noise_correlation": 0.0}
STOCK_SAC |= {"target_entropy": "auto"}
EQUAL_MINIGRID = {"decay_steps": 100_000, "max_episode_steps": None}  # the YAML's are for the curriculum
A2C = {"algo": "A2C", "n_steps": 8, "ent_coef": 0.01, "normalize_advantage": True, "gae_lambda": 0.95}
A2C |= {"learning_rate": LinearSchedule(7e-4, 0.0, 1.0), "decay_steps": None}
PAPER_PLANNER = {"difficulty": "policy_loss", "scale_terms": False, "teach_all": False, "hold_plan": False}
ABLATIONS = {
    "default": {},
    "no pull": {"pull_strength": 0.0, "probe_share": 0.0},
    "uniform pull": {"use_planner": False, "pull_strength": 0.01},
    "paper": {"preset": "paper"},
    "anchor=sum": {"anchor": "sum", "radius": 0.05},
    "no probes": {"probe_share": 0.0},
    "no caps": {"evidence_caps": False},
    "no shared init": {"shared_init": False},
    "no critic pull": {"pull_critic": False},
    "difficulty=policy_loss": {"difficulty": "policy_loss"},
    "unscaled terms": {"scale_terms": False},
    "predecessors only": {"teach_all": False},
    "no held plan": {"hold_plan": False},
    "those four together": PAPER_PLANNER,
    "no mode switch": {"mode_switch": False},
    "no evaluation term": {"evaluation_weight": 0},
    "no difficulty term": {"difficulty_weight": 0},
    "no similarity term": {"similarity_weight": 0},
    "AMRL": {"mode_switch": False, "evaluation_weight": 0, "difficulty_weight": 0, "similarity_weight": 0},
}
SHORT_RUN = {"learning_rate": LinearSchedule(1.5e-3, 0.0, 1.0), "decay_steps": None}  # which is for a longer one
VARIANTS = {name: ("camrl", SHORT_RUN | settings) for name, settings in ABLATIONS.items()} | {
    "camrl": ("camrl", {}),
    "independent": ("independent", {}),
    "independent, constant rate": ("independent", {"learning_rate": 1e-3, "decay_steps": None}),
    "uniform": ("camrl", {"use_planner": False, "pull_strength": 0.003}),
    "camrl A2C": ("camrl", A2C),
    "independent A2C": ("independent", A2C),
    "camrl A2C, longer": ("camrl", A2C),
    "independent A2C, longer": ("independent", A2C),
    "stale anchors": ("camrl", {"fresh_anchors": False}),
}


class Result(NamedTuple):
    """
    :param scores: Each scored task's, at the end
    :param curve: At equal intervals, up to the end
    :param transfer: B, averaged over training and flattened
    """

    scores: list[float]
    curve: list[float]
    transfer: list[float]


def _runs(suites: Any, variants: Any, steps: int, n_seeds: int, first_seed: int = 1) -> list[Run]:
    """Whatever settings were chosen by has seeds from 100 up."""
    combinations = itertools.product(range(first_seed, first_seed + n_seeds), suites, variants)
    return [Run(suite, variant, steps, seed) for seed, suite, variant in combinations]


PAIR = ("camrl", "independent")
EXPERIMENTS = {
    "minigrid": _runs(MINIGRID, ["camrl"], 800_000, 10) + _runs(MINIGRID[::2], ["independent"], 800_000, 10),
    "constant": _runs(MINIGRID[::2], ["independent, constant rate"], 800_000, 3),
    "uniform": _runs(MINIGRID, ["uniform"], 800_000, 5),
    "a2c": _runs(MINIGRID[:1], ["camrl A2C", "independent A2C"], 1_200_000, 5)
    + _runs(MINIGRID[:1], ["camrl A2C, longer", "independent A2C, longer"], 2_000_000, 5),
    "pendulum": _runs(["PendulumFamily", "PendulumConflict"], PAIR, 7_200, 10)
    + _runs(["PendulumFamily"], ["stale anchors"], 7_200, 3),
    "mt10": _runs(["MT10"], PAIR, 1_000_000, 3),
    "hills": _runs(["Hills"], PAIR, 240_000, 5),
    "ablations": _runs(MINIGRID[::2], ABLATIONS, 300_000, 3, first_seed=101)
    + _runs(MINIGRID[::2], ["default", "those four together"], 300_000, 2, first_seed=104),
    "newcomer": _runs(MINIGRID[:1], ["camrl"], 800_000, 3),  # the models that newcomer.py adds a task to
    "minigrid9": _runs(["MiniGrid9"], PAIR, 1_350_000, 3) + _runs(["MiniGrid9"], ["random"], 0, 1),
    "mt50": _runs(["MT50"], ["camrl"], 1_000_000, 1) + _runs(["MT50"], ["random"], 0, 1),
    "atari10": _runs(["Atari10"], ["camrl"], 70_000, 1) + _runs(["Atari10"], ["random"], 0, 1),
}


class Hill(gym.Wrapper):
    """MountainCar with another engine. The stock one has the force 0.001."""

    def __init__(self, force: float) -> None:
        super().__init__(gym.make("MountainCar-v0"))
        self.unwrapped.force = force

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, _ = self.env.step(action)
        return observation, reward, terminated, truncated, {"success": terminated}


def ladder_settings() -> dict[str, Any]:
    settings = suite_defaults("camrl", TaskSet("MiniGridLadder"))
    return {name: value for name, value in settings.items() if name != "n_timesteps"} | EQUAL_MINIGRID


def _tasks_and_settings(suite: str) -> tuple[TaskSet, dict[str, Any]]:
    if suite == "Hills":  # written once and never tuned on, with the learner's settings from MiniGrid
        forces = (0.005, 0.004, 0.003, 0.002, 0.0015, 0.001)
        tasks = TaskSet({f"force {force}": partial(Hill, force) for force in forces})
        return tasks, ladder_settings() | {"normalize_obs": True, "reward_scale": "auto"}
    simulator = {} if suite.startswith(("Pendulum", "Atari")) else {"simulator": "envpool"}
    learner = STOCK_SAC if suite.startswith("MT") else EQUAL_MINIGRID if suite in MINIGRID else {}
    return TaskSet(suite), simulator | learner


class RandomActions:
    def __init__(self, tasks: TaskSet, seed: int, device: str) -> None:
        self.spaces = copy.deepcopy(tasks.spaces.own_actions)
        for space in self.spaces.values():
            space.seed(seed)

    def learn(self, total_timesteps: int, callback: Any) -> None:
        callback.add_steps(total_timesteps)  # it would learn nothing from them

    def predict(self, observation: Any, task: str, deterministic: bool) -> Any:
        return self.spaces[task].sample()


def _evaluation(suite: str, variant: str) -> dict[str, int]:
    final = FINAL_EPISODES.get(suite, 20)
    if variant == "random" or suite == "Atari10":  # its episodes are too long to score along the way
        return {"eval_points": 1, "eval_episodes": final, "final_episodes": final}
    points, episodes = (12, 5) if suite.startswith("Pendulum") else (CURVE_POINTS, 2)
    return {"eval_points": points, "eval_episodes": episodes, "final_episodes": final}


def folder_of(results: Path, run: Run) -> Path:
    return results / f"{run.suite}_{run.steps}"


def make_runs(results: Path, runs: list[Run], jobs: int) -> None:
    """Those that are missing."""
    seeds: dict[Run, list[int]] = {}
    for run in runs:
        seeds.setdefault(run._replace(seed=0), []).append(run.seed)
    for run, own in seeds.items():
        tasks, settings = _tasks_and_settings(run.suite)
        if run.variant == "random":
            entry = {"class": RandomActions}
        else:
            algorithm, changes = VARIANTS[run.variant]
            entry = settings | changes | {"class": algorithm, "rest": False}
        protocol = {"n_timesteps": max(run.steps, 1)} | _evaluation(run.suite, run.variant)
        run_comparison(tasks, {run.variant: entry}, folder_of(results, run), seeds=own, jobs=jobs, **protocol)


def read_runs(results: Path) -> dict[Run, Result]:
    runs = [run for own in EXPERIMENTS.values() for run in own]
    records = {folder: read_records(folder) for folder in {folder_of(results, run) for run in runs}}
    found = {run: records[folder_of(results, run)].get((run.variant, run.seed)) for run in runs}
    return {run: _result(run.suite, record) for run, record in found.items() if record}


def scored(suite: str, tasks: list[str], point: dict[str, Any]) -> list[float]:
    """An evaluation's scores of the tasks that count."""
    values = point["return" if suite.startswith(("Pendulum", "Atari")) else "success"]
    return [value or 0.0 for task, value in zip(tasks, values, strict=True) if not task.endswith("-decoy")]


def _result(suite: str, record: dict[str, Any]) -> Result:
    scores = partial(scored, suite, record["tasks"])
    transfer = np.mean(record["curriculum"]["transfer"], axis=0).ravel().tolist() if record["curriculum"] else []
    return Result(scores(record["final"]), [np.mean(scores(point)) for point in record["evaluations"]], transfer)
