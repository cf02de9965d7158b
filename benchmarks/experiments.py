"""The runs behind the figures for equal shares, apart from those of comparison.py, and how each is made."""

import itertools
import warnings
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from measure import Every, RandomPolicy, score_task, training_success
from runs import Run
from stable_baselines3.common.utils import LinearSchedule

import sb3_camrl
from sb3_camrl import CAMRL, Independent, TaskSet
from sb3_camrl.algorithm.hyperparams import suite_defaults
from sb3_camrl.suites.minigrid import Level, MiniGridTask

MODELS = Path(__file__).parents[1] / "logs" / "benchmarks"
MINIGRID = ("MiniGridLadder", "MiniGridRemapped", "MiniGridDecoy")
CURVE_POINTS = 20
FINAL_EPISODES = {"MT10": 50, "MT50": 10, "Atari10": 5}  # a task; elsewhere 20
NEWCOMER = {"Unlock": partial(MiniGridTask, Level("Unlock"))}

STOCK_SAC = {"critic_layer_norm": False, "mean_target": False, "policy_delay": 1, "noise_correlation": 0.0}
STOCK_SAC |= {"target_entropy": "auto"}
A2C = {"algo": "A2C", "n_steps": 8, "ent_coef": 0.01, "normalize_advantage": True, "gae_lambda": 0.95}
A2C |= {"learning_rate": LinearSchedule(7e-4, 0.0, 1.0)}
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
SHORT_RUN = {"learning_rate": LinearSchedule(1.5e-3, 0.0, 1.0)}  # the YAML's decay is for the whole budget
VARIANTS = {name: ("CAMRL", SHORT_RUN | settings) for name, settings in ABLATIONS.items()} | {
    "camrl": ("CAMRL", {}),
    "independent": ("Independent", {}),
    "independent, constant rate": ("Independent", {"learning_rate": 1e-3}),
    "uniform": ("CAMRL", {"use_planner": False, "pull_strength": 0.003}),
    "camrl A2C": ("CAMRL", A2C),
    "independent A2C": ("Independent", A2C),
    "camrl A2C, longer": ("CAMRL", A2C),
    "independent A2C, longer": ("Independent", A2C),
    "stale anchors": ("CAMRL", {"fresh_anchors": False}),
}


class Result(NamedTuple):
    """
    :param scores: Each scored task's, at the end
    :param curve: At equal intervals, up to the end
    :param transfer: B, averaged over the curve's points and flattened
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
    "newcomer": _runs(["Unlock"], ["added"], 20_480, 3) + _runs(["Unlock"], ["alone"], 204_800, 3),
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


def _ladder_settings() -> dict[str, Any]:
    return suite_defaults("camrl", TaskSet("MiniGridLadder"))


def _tasks_and_settings(suite: str) -> tuple[TaskSet, dict[str, Any]]:
    if suite == "Hills":  # written once and never tuned on, with the learner's settings from MiniGrid
        forces = (0.005, 0.004, 0.003, 0.002, 0.0015, 0.001)
        tasks = TaskSet({f"force {force}": partial(Hill, force) for force in forces})
        return tasks, _ladder_settings() | {"normalize_obs": True, "reward_scale": "auto"}
    simulator = {} if suite.startswith(("Pendulum", "Atari")) else {"simulator": "envpool"}
    return TaskSet(suite), simulator | (STOCK_SAC if suite.startswith("MT") else {})


def perform(run: Run) -> Result:
    if run.suite == "Unlock":
        return _add_newcomer(run) if run.variant == "added" else _train_newcomer_alone(run)
    tasks, settings = _tasks_and_settings(run.suite)
    if run.variant == "random":
        model = RandomPolicy(tasks, run.seed)
    else:
        algorithm, changes = VARIANTS[run.variant]
        model = getattr(sb3_camrl, algorithm)(tasks, seed=run.seed, device="cpu", rest=False, **settings | changes)
    names = [name for name in tasks.names if not name.endswith("-decoy")]
    by_return, n_episodes = run.suite.startswith(("Pendulum", "Atari")), FINAL_EPISODES.get(run.suite, 20)

    def scores(n_episodes: int) -> list[float]:
        return [score_task(model, tasks, name, n_episodes, "return" if by_return else "success") for name in names]

    if run.variant == "random":
        return Result(scores(n_episodes), [], [])
    if run.suite == "Atari10":  # its episodes are too long to score along the way
        model.learn(run.steps, log_interval=None)
        return Result(scores(n_episodes), [], [])
    interval = run.steps // (12 if by_return else CURVE_POINTS)
    curve = Every(interval, lambda: np.mean(scores(5)) if by_return else training_success(model, names))
    transfer = Every(
        interval, lambda: model.transfer_matrix if run.variant == "camrl" and run.suite in MINIGRID else []
    )
    model.learn(run.steps, [curve, transfer], log_interval=None)
    if run[:3] == ("MiniGridLadder", "camrl", 800_000):
        model.save(MODELS / f"ladder_{run.seed}")
    final = [] if run.variant in ABLATIONS else scores(n_episodes)
    return Result(final, curve.values, np.mean(transfer.values, axis=0).ravel().tolist())


def _newcomer_curve(model: Any, interval: int) -> Every:
    return Every(interval, lambda: score_task(model, TaskSet(NEWCOMER), "Unlock", 20, "success"))


def _add_newcomer(run: Run) -> Result:
    """The steps are the newcomer's own. The scores are the probes' steps, then the old tasks' before and after."""
    if not (MODELS / f"ladder_{run.seed}.zip").exists():
        perform(Run("MiniGridLadder", "camrl", 800_000, run.seed))
    model, ladder = CAMRL.load(MODELS / f"ladder_{run.seed}", device="cpu"), TaskSet("MiniGridLadder")

    def old_tasks() -> float:
        return float(np.mean([score_task(model, ladder, name, 20, "success") for name in ladder.names]))

    before, steps_before = old_tasks(), model.num_timesteps
    with warnings.catch_warnings(action="ignore"):  # that training moves to the official envs
        model.add_task("Unlock", NEWCOMER["Unlock"])
    probe_steps, total = model.num_timesteps - steps_before, run.steps * len(model.task_names)
    curve = _newcomer_curve(model, total // CURVE_POINTS)
    model.learn(total, curve, log_interval=None)
    return Result([probe_steps, before, old_tasks()], curve.values, [])


def _train_newcomer_alone(run: Run) -> Result:
    model = Independent(NEWCOMER, seed=run.seed, device="cpu", **_ladder_settings())
    model.learn(run.steps, curve := _newcomer_curve(model, run.steps // CURVE_POINTS), log_interval=None)
    return Result([], curve.values, [])
