"""The steps that a trained Hopper saves three others, as in docs/hoppers.md, against training each of them alone.

The teacher is trained once, into logs/. Every run is kept, so the script can be stopped and started again.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from benchmarks.common.kept import kept_run, parse_arguments
from sb3_camrl import CAMRL, Independent, TaskEvalCallback

GOAL, MOST_STEPS = 600, 200_000  # the second is for each task
TEACHER = Path("logs/hoppers/hopper.zip"), Path("logs/hoppers/hopper.pkl")
PPO_SETTINGS = {"n_steps": 512, "batch_size": 128, "learning_rate": 6e-4}
SETTINGS = {"envs_per_task": 4, "normalize_obs": True, "reward_scale": "auto", "verbose": 0} | PPO_SETTINGS


def hopper(mass: float = 1.0, friction: float = 1.0) -> gym.Env:
    env = gym.make("Hopper-v5")
    body = env.unwrapped.model
    body.body_mass[:] *= mass
    body.body_inertia[:] *= mass
    body.geom_friction[:, 0] *= friction
    return env


PUPILS = {"light": partial(hopper, mass=0.7), "heavy": partial(hopper, mass=1.5)}
NEWCOMER = {"slippery": partial(hopper, friction=0.4)}
HOPPERS: dict[str, Callable[[], gym.Env]] = {"plain": hopper} | PUPILS | NEWCOMER


def teacher_files() -> tuple[Path, Path]:
    if not all(path.exists() for path in TEACHER):
        TEACHER[0].parent.mkdir(parents=True, exist_ok=True)
        env = VecNormalize(make_vec_env(hopper, 4, seed=0))
        PPO("MlpPolicy", env, seed=0, **PPO_SETTINGS).learn(400_000).save(TEACHER[0])
        env.save(str(TEACHER[1]))
    return TEACHER


def teacher_as_it_is(method: str) -> dict[str, Any]:
    model = Independent(HOPPERS, "PPO", **SETTINGS)
    for task in HOPPERS:
        model.import_model(task, *teacher_files())
    return {"returns": model.evaluate(10).mean_return}


def reach_goal(model: Any, tasks: list[str]) -> dict[str, Any]:
    """Learn until these tasks pass one evaluation together. Every step of the model counts, whichever task took it."""
    goal = TaskEvalCallback(n_eval_episodes=3, eval_freq=5_000, reward_threshold=dict.fromkeys(tasks, GOAL))
    model.learn(MOST_STEPS * len(tasks), goal, reset_num_timesteps=False)
    last = goal.history[-1][1].mean_return
    return {"steps": model.num_timesteps, "reached": all(last[task] >= GOAL for task in tasks), "returns": last}


def alone(method: str, task: str, seed: int) -> dict[str, Any]:
    model = Independent({task: HOPPERS[task]}, "PPO", seed=seed, **SETTINGS)
    return reach_goal(model, [task])


def taught(method: str, seed: int) -> dict[str, Any]:
    model = CAMRL({"plain": hopper} | PUPILS, "PPO", reward_threshold=GOAL, seed=seed, **SETTINGS)
    model.import_model("plain", *teacher_files())
    model.freeze("plain")
    pupils = reach_goal(model, list(PUPILS))
    for task in PUPILS:
        model.freeze(task)
    model.add_task("slippery", NEWCOMER["slippery"])
    newcomer = reach_goal(model, list(NEWCOMER))
    newcomer["steps"] -= pupils["steps"]
    return {"pupils": pupils, "newcomer": newcomer, "events": list(map(str, model.events))}


def cell(*runs: dict[str, Any], less: int = 0) -> str:
    steps = sum(run["steps"] for run in runs) - less
    return f"{round(steps, -3):,}" if all(run["reached"] for run in runs) else f"over {steps // 1000 * 1000:,}"


def main() -> None:
    arguments = parse_arguments(__doc__, "hoppers", [1, 2, 3])
    run = partial(kept_run, arguments.results)
    returns = run(teacher_as_it_is, method="teacher")["returns"]
    print("The teacher's returns:", ", ".join(f"{task} {mean:,.0f}" for task, mean in returns.items()), end="\n\n")
    print("| Seed | light and heavy: taught | alone | slippery: taught | alone | Saved in all |\n" + "|---" * 6 + "|")
    for seed in arguments.seeds:
        together = run(taught, method="taught", seed=seed)
        *pupils, newcomer = (run(alone, method="alone", task=task, seed=seed) for task in PUPILS | NEWCOMER)
        ours = together["pupils"], together["newcomer"]
        saved = cell(*pupils, newcomer, less=sum(each["steps"] for each in ours))
        total = saved if all(each["reached"] for each in ours) else "unknown"
        print(f"| {seed} | {cell(ours[0])} | {cell(*pupils)} | {cell(ours[1])} | {cell(newcomer)} | {total} |")


if __name__ == "__main__":
    main()
