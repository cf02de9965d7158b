"""Comparisons that nobody had to train."""

import csv
import json
from pathlib import Path

import numpy as np

ODD = '<script>$\\x{ | _a_ & [b](c) "50%"/$'
ALGOS = ["camrl", "uniform", "independent", "mtsac", "distral", "pcgrad", "softmodule", "care", "paco", "moore", "film"]
ALGOS += ["gradnorm", "my method, with twice the layers and no planner", ODD]


def write_scores(path, rows):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([["algo", "seed", "task", "step", "return", "success"], *rows])


def write_finals(folder, **by_algo):
    """:param by_algo: (seeds, tasks) of returns, at the only step"""
    rows = [
        [algo, seed, f"task {task}", 100, score, ""]
        for algo, scores in by_algo.items()
        for (seed, task), score in np.ndenumerate(scores)
    ]
    write_scores(Path(folder, "results.csv"), rows)
    return folder


def write_crowd(folder, n_tasks=50, n_seeds=4, n_points=3):
    """Fourteen algorithms, of which the first has teachers and a timeline. Four of the tasks report success."""
    rng, steps, rows = np.random.default_rng(0), np.arange(1, n_points + 1) * 100_000, []
    verbs, things = ("push", "button-press", "pick-place", "open", "reach"), ("wall", "topdown-wall", "door", "side")
    tasks = [ODD, "倒立振子", *(f"{verbs[task % 5]}-{things[task % 4]}-v{task}" for task in range(2, n_tasks))]
    hardness, scale = rng.normal(0, 2, (n_tasks, 1)), rng.choice([-300, 1, 4000], (n_tasks, 1))
    Path(folder, "runs").mkdir(parents=True)
    for index, algo in enumerate(ALGOS):
        for seed in range(1, n_seeds + 1):
            skill = np.linspace(-4, 3.5 - index**0.5, n_points) + rng.normal(0, 0.3) + rng.normal(size=(n_tasks, 1))
            success = rng.binomial(10, 1 / (1 + np.exp(hardness - skill))) / 10
            returns = np.where(scale > 0, success, 1.5 - success) * scale
            rows += [
                [algo, seed, tasks[at[0]], steps[at[1]], returns[at], each if at[0] < 4 else None]
                for at, each in np.ndenumerate(success)
            ]
            record = {"format": 1, "algo": algo, "seed": seed, "tasks": tasks, "parameters": 67_210 * (index + 1)}
            record["protocol"] = {"env": ["Mine-v0"], "eval_episodes": 10, "final_episodes": 10}
            record["evaluations"] = [{"step": int(step), "seconds": step / 2000 * (1 + index % 3)} for step in steps]
            record |= _curriculum(rng, tasks, steps) if index == 0 else {}
            Path(folder, "runs", f"{index}_{seed}.json").write_text(json.dumps(record))
    write_scores(Path(folder, "results.csv"), rows)
    return folder


def _curriculum(rng, tasks, steps):
    teachers = np.arange(len(tasks)) // 10 * 10
    transfer = (np.arange(len(tasks))[:, None] == teachers) * (1 - np.eye(len(tasks)))
    history = {"step": steps, "transfer": transfer * rng.random((len(steps), 1, len(tasks))).round(2)}
    history |= {"indicator": steps / steps[-1], "mode": steps / steps[-1]}
    events = []
    for task, teacher in zip(tasks, teachers, strict=True):
        start, end = sorted(rng.integers(steps[-1], size=2).tolist())
        events += [[0, task, "waits"], [start, task, "learns"], [end, task, "rests"]]
        events += [[start, task, "adopts", [tasks[teacher]]]] * (tasks[teacher] != task)
    curriculum = {name: each.tolist() for name, each in history.items()}
    return {"curriculum": curriculum, "events": events, "steps_taken": int(steps[-1])}
