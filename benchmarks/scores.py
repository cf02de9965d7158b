"""Train from the zoo's YAML, evaluate on the official simulators, and tabulate the scores over seeds.

    python benchmarks/scores.py run --suites MT10 --variants camrl independent --seeds 1 2 3 -n 300000
    python benchmarks/scores.py table

Each finished run is added to results/scores.csv, and runs that are already there are skipped.
"""

import argparse
import csv
import io
import itertools
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv

from sb3_camrl import CAMRL, Independent

RESULTS = Path(__file__).parent / "results" / "scores.csv"
RUN_COLUMNS = ["suite", "variant", "steps", "seed"]
VARIANTS = {
    "camrl": (CAMRL, {}),
    "camrl-envpool": (CAMRL, {"simulator": "envpool"}),
    "paper": (CAMRL, {"preset": "paper"}),
    "independent": (Independent, {}),
    "independent-envpool": (Independent, {"simulator": "envpool"}),
}
EPISODES = 50  # per task, as in Meta-World's protocol


def read_rows() -> list[dict[str, str]]:
    if not RESULTS.exists():
        return []
    with RESULTS.open(newline="") as file:
        return list(csv.DictReader(file))


def append_rows(rows: list[list[Any]]) -> None:
    RESULTS.parent.mkdir(exist_ok=True)
    header = [] if RESULTS.exists() else [[*RUN_COLUMNS, "task", "return", "success", "success_on_envpool"]]
    with RESULTS.open("a", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(header + rows)


def success_on_envpool(trained: Any) -> list[float]:
    """As ``evaluate``, with full-length episodes, but on the simulator that the model trained on."""
    file = io.BytesIO()
    trained.save(file)
    model = type(trained).load(file, envs_per_task=EPISODES // 5, max_episode_steps=None, seed=10**6)
    env, deterministic = model.get_env(), isinstance(model.action_space, spaces.Box)
    assert isinstance(env, VecEnv)
    observations, outcomes = env.reset(), [[] for _ in range(env.num_envs)]
    while min(map(len, outcomes)) < 5:  # the same number from every slot, or short episodes would count more
        observations, _, dones, infos = env.step(model.predict(observations, deterministic=deterministic)[0])
        for slot in np.flatnonzero(dones):
            outcomes[slot].append(infos[slot].get("is_success", np.nan))
    return (
        np.reshape([slot[:5] for slot in outcomes], (-1, len(model.task_names), 5)).mean(axis=(0, 2)).round(2).tolist()
    )


def record(model: Any, run: list[Any], on_envpool: list[float] | None = None) -> None:
    result = model.evaluate(EPISODES)
    scores = zip(model.task_names, on_envpool or itertools.repeat(None), strict=False)
    append_rows(
        [[*run, task, round(result.mean_return[task], 3), result.success_rate[task], pooled] for task, pooled in scores]
    )


def train(options: argparse.Namespace) -> None:
    th.set_num_threads(1)
    for seed, suite, variant in itertools.product(options.seeds, options.suites, options.variants):
        run = [suite, variant, str(options.n_timesteps), str(seed)]
        if any([row[column] for column in RUN_COLUMNS] == run for row in read_rows()):
            continue
        print(*run, flush=True)
        algorithm, settings = VARIANTS[variant]
        model = algorithm(suite, seed=seed, device="cpu", **settings).learn(options.n_timesteps)
        record(model, run, success_on_envpool(model) if "simulator" in settings else None)


def score_zoo_run(options: argparse.Namespace) -> None:
    th.set_num_threads(1)
    model = CAMRL.load(options.file)
    record(model, [Path(options.file).stem.removesuffix("-v0"), "camrl", model.num_timesteps, model.seed])


def spread(values: list[float]) -> str:
    digits = 2 if max(map(abs, values)) < 10 else 0
    return f"{np.mean(values):.{digits}f} ({min(values):.{digits}f} to {max(values):.{digits}f})"


def table(_: argparse.Namespace) -> None:
    """Means over the tasks that have the figure; then the mean, lowest and highest over seeds."""
    groups: dict[tuple, dict[str, list]] = defaultdict(lambda: defaultdict(list))
    for row in read_rows():
        groups[row["suite"], int(row["steps"]), row["variant"]][row["seed"]].append(row)
    print("| suite | steps | variant | seeds | return | success | success on envpool |\n" + "|---" * 7 + "|")
    for (suite, steps, variant), seeds in sorted(groups.items()):
        cells = []
        for column in ("return", "success", "success_on_envpool"):
            per_seed = [
                [float(row[column]) for row in rows if row[column] not in ("", "nan")] for rows in seeds.values()
            ]
            cells.append(spread([float(np.mean(each)) for each in per_seed]) if all(per_seed) else "")
        print(f"| {suite} | {steps:,} | {variant} | {len(seeds)} | {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    run = commands.add_parser("run", help="train and evaluate what is missing")
    run.add_argument("--suites", nargs="+", required=True)
    run.add_argument("--variants", nargs="+", choices=list(VARIANTS), default=["camrl", "independent"])
    run.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    run.add_argument("-n", "--n-timesteps", type=int, required=True)
    run.set_defaults(command=train)
    score = commands.add_parser("score", help="evaluate a CAMRL model that RL Zoo trained")
    score.add_argument("file", help="such as logs/camrl/MT10-v0_1/MT10-v0.zip")
    score.set_defaults(command=score_zoo_run)
    commands.add_parser("table", help="print the results").set_defaults(command=table)
    options = parser.parse_args()
    options.command(options)


if __name__ == "__main__":
    main()
