"""The steps that a mirror saves: make the runs that are missing from results/mirror.jsonl, then print the table.

python -m benchmarks mirror
"""

from contextlib import nullcontext
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from scipy import stats

from benchmarks.common.kept import kept_run, parse_arguments
from benchmarks.common.measure import Every, score_task
from sb3_camrl import Independent, Mirror, loss_hook

SEEDS = [1, 2, 3, 4, 5]  # the settings and the goals were chosen on seed 100, without a mirror
NETWORK = {"net_arch": [64, 64], "optimizer_kwargs": {"fused": True}}
OTHER_LEG = [3, 4, 5, 0, 1, 2]


class Setup(NamedTuple):
    mirror: Mirror
    variants: list[str]
    settings: dict[str, Any]
    steps: int
    interval: int  # between two scores
    goal: float
    n_episodes: int  # of each evaluation, or 0 to take the mean of the latest 20 training episodes, which is free


SETUPS = {
    "Pendulum-v1": Setup(
        Mirror(obs_signs=(1, -1, -1), action_signs=(-1,)),
        ["none", "loss", "replay"],
        {"algo": "SAC", "learning_rate": 3e-3, "gamma": 0.98, "tau": 0.02, "batch_size": 64, "reward_scale": 0.2},
        steps=1_800,
        interval=100,
        goal=-250,
        n_episodes=10,
    ),
    "Walker2d-v5": Setup(
        # Height, pitch and two legs of three joints; then three velocities of the torso, and those of the joints.
        Mirror(
            obs_permutation=[0, 1, *np.add(OTHER_LEG, 2), 8, 9, 10, *np.add(OTHER_LEG, 11)],
            action_permutation=OTHER_LEG,
        ),
        ["none", "loss"],
        {"algo": "PPO", "learning_rate": 1e-3, "envs_per_task": 8, "n_steps": 128, "batch_size": 256, "n_epochs": 8}
        | {"reward_scale": "auto", "gamma": 0.98, "policy_kwargs": NETWORK | {"log_std_init": -1}},
        steps=81_920,
        interval=2_048,
        goal=350,
        n_episodes=0,
    ),
}


def run(task: str, variant: str, seed: int) -> dict[str, list[float]]:
    """The learning curve. All variants use the same engine, so that they differ in the mirror alone."""
    setup = SETUPS[task]
    if variant != "none":
        setup.mirror.check(task)
    settings = {"policy_kwargs": NETWORK, "normalize_obs": True, "engine": "sb3"} | setup.settings
    own = setup.mirror.replay(task) if variant == "replay" else {}
    model = Independent({task: lambda: gym.make(task)}, task_kwargs={task: own}, seed=seed, device="cpu", **settings)

    def score() -> float:
        if setup.n_episodes:
            return score_task(model, model.task_set, task, setup.n_episodes, "return")
        return model.report().mean_return[task]

    curve = Every(setup.interval, score)
    with loss_hook(model.models[task], setup.mirror.loss(model, task)) if variant == "loss" else nullcontext():
        model.learn(setup.steps, curve)
    return {"curve": [round(value, 1) for value in curve.values]}


def steps_to_goal(setup: Setup, curve: list[float]) -> int:
    """A run that never gets there counts as its whole budget."""
    reached = np.flatnonzero(np.array(curve) >= setup.goal)
    return (reached[0] + 1) * setup.interval if len(reached) else setup.steps


def spread(values: np.ndarray) -> str:
    return f"{values.mean():,.0f} ({values.min():,.0f} to {values.max():,.0f})"


def paired_difference(values: np.ndarray) -> str:
    """The mean and its 95% t interval. Runs of one seed share their first weights and episodes."""
    return f"{values.mean():,.0f} ± {stats.t.ppf(0.975, len(values) - 1) * stats.sem(values):,.0f}"


def print_table(curves: dict[tuple, list[float]], seeds: list[int]) -> None:
    print("| Task | Mirror | Reached the goal | Steps to it | Steps saved | Last return | Gain |\n" + "|---" * 7 + "|")
    for task, setup in SETUPS.items():
        runs = {variant: [curves[task, variant, seed] for seed in seeds] for variant in setup.variants}
        steps = {variant: np.array([steps_to_goal(setup, each) for each in own]) for variant, own in runs.items()}
        last = {variant: np.array(own)[:, -1] for variant, own in runs.items()}
        for variant, own in runs.items():
            reached = f"{sum(max(curve) >= setup.goal for curve in own)} of {len(own)}"
            saved, gain = (
                "" if variant == "none" else paired_difference(each)
                for each in (steps["none"] - steps[variant], last[variant] - last["none"])
            )
            print(
                "|",
                " | ".join([task, variant, reached, spread(steps[variant]), saved, spread(last[variant]), gain]),
                "|",
            )


def main() -> None:
    arguments = parse_arguments(__doc__, "mirror", SEEDS)
    curves = {
        (task, variant, seed): kept_run(arguments.results, run, task=task, variant=variant, seed=seed)["curve"]
        for seed in arguments.seeds
        for task, setup in SETUPS.items()
        for variant in setup.variants
    }
    print_table(curves, arguments.seeds)


if __name__ == "__main__":
    main()
