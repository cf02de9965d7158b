"""Scores on DeepMind Control and on Meta-World's strict protocol. It makes the runs that results/control lacks.

    python -m benchmarks control --jobs 2            # everything, in about ten core-hours
    python -m benchmarks control DMC19 --seeds 1 --variants camrl
    python -m benchmarks control Options --seeds 5   # SAC's options, one at a time, on walker-run
    python -m benchmarks control --seeds 0           # only the tables

It can be stopped at any time, and goes on from each run's last checkpoint.
"""

import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.common.kept import kept_run
from benchmarks.common.printing import print_table, spread
from benchmarks.common.runs import run_parser
from sb3_camrl import Independent, TaskSet, dmc_suite, run_comparison
from sb3_camrl.report.records import read_records

RESULTS = Path(__file__).parents[1] / "results" / "control"
WALKERS = ["walker-stand", "walker-walk", "walker-run"]
VARIANTS = {"camrl": {"class": "camrl"}, "control": {"class": "independent", "rest": True}}
EPISODES = 10


class Experiment(NamedTuple):
    """:param steps: Actions, summed over tasks. DeepMind Control plays each twice."""

    steps: int
    seeds: int
    metric: str
    published: str


# From the result files of TD-MPC2, which has SAC's too, and of SimbaV2.
EXPERIMENTS = {
    "Walkers": Experiment(150_000, 3, "return", "SAC 463, TD-MPC2 889, SimbaV2 865"),
    "DMC19": Experiment(950_000, 3, "return", "SAC 390, TD-MPC2 619, SimbaV2 753"),
    "MT10": Experiment(500_000, 3, "success", "TD-MPC2 0.76 after 1,000,000 steps"),
    "MT50": Experiment(5_000_000, 1, "success", "TD-MPC2 0.68"),
}

OPTION_STEPS = 50_000
FIRST_TUNING_SEED = 101
WITH_BINS = {"critic_bins": 64}
# Each is a change to DMC19's settings with bins.
OPTIONS: dict[str, dict[str, Any]] = {
    "none": {},
    "the lower critic for the actor": {"mean_actor_loss": False},
    "no bins": {"critic_bins": None},
    "rewards scaled by task": {"reward_scale": "auto", "ent_coef": "auto_0.02"},
    "twice the updates": {"gradient_steps": 4},
    "critics twice as wide": {"policy_kwargs": {"net_arch": {"pi": [128, 128], "qf": [256, 256]}}},
    "residual critics": {"critic_residual": True},
}


def make_runs(name: str, variants: list[str], seeds: int, results: Path, jobs: int) -> None:
    experiment = EXPERIMENTS[name]
    run_comparison(
        dmc_suite(WALKERS) if name == "Walkers" else TaskSet(name),
        {variant: VARIANTS[variant] for variant in variants},
        results / name,
        n_timesteps=experiment.steps,
        seeds=min(seeds, experiment.seeds),
        hyperparams={"simulator": "envpool"},
        strict=name.startswith("MT"),
        eval_points=1,
        eval_episodes=EPISODES,
        final_episodes=EPISODES,
        jobs=jobs,
    )


def try_option(option: str, seed: int) -> dict[str, float]:
    start = time.process_time()
    settings = WITH_BINS | OPTIONS[option]
    model = Independent(dmc_suite(["walker-run"]), seed=seed, simulator="envpool", **settings)
    model.learn(OPTION_STEPS)
    return {"cpu_seconds": round(time.process_time() - start, 1), "return": model.evaluate(3).mean_return["walker-run"]}


def _records(folder: Path, variant: str) -> list[dict[str, Any]]:
    return [record for (name, _), record in read_records(folder).items() if name == variant]


def suites_table(results: Path) -> Iterator[list]:
    yield ["Suite", "Steps", "Variant", "Seeds", "Score", "Core-minutes", "Published"]
    for name, experiment in EXPERIMENTS.items():
        for variant in VARIANTS:
            finals = [record["final"] for record in _records(results / name, variant)]
            scores = spread(np.mean(each[experiment.metric]) for each in finals)
            minutes = f"{np.median([each['cpu_seconds'] for each in finals]) / 60:.0f}" if finals else ""
            yield [name, f"{experiment.steps:,}", variant, len(finals), scores, minutes, experiment.published]


def tasks_table(results: Path) -> Iterator[list]:
    yield ["Suite", "Task", *VARIANTS]
    for name, experiment in EXPERIMENTS.items():
        by_variant = [_records(results / name, variant) for variant in VARIANTS]
        for place, task in enumerate(next((own[0]["tasks"] for own in by_variant if own), [])):
            yield [name, task, *(spread(each["final"][experiment.metric][place] for each in own) for own in by_variant)]


def options_table(path: Path) -> Iterator[list]:
    rows = list(map(json.loads, path.read_text().splitlines())) if path.exists() else []
    yield ["Option", "Seeds", "Return", "CPU seconds"]
    for option in dict.fromkeys(row["option"] for row in rows):
        own = [row for row in rows if row["option"] == option]
        yield [option, len(own), spread(row["return"] for row in own), spread(row["cpu_seconds"] for row in own)]


def main() -> None:
    parts = [*EXPERIMENTS, "Options"]
    parser = run_parser(__doc__, seeds=3, results=RESULTS)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; by default all")
    parser.add_argument("--variants", nargs="+", choices=list(VARIANTS), default=list(VARIANTS))
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"unknown parts {sorted(unknown)}")
    options.results.mkdir(parents=True, exist_ok=True)
    for part in (options.parts or parts) if options.seeds else ():
        if part in EXPERIMENTS:
            make_runs(part, options.variants, options.seeds, options.results, options.jobs)
            continue
        for seed in range(FIRST_TUNING_SEED, FIRST_TUNING_SEED + options.seeds):
            for option in OPTIONS:
                kept_run(options.results / "options.jsonl", try_option, option=option, seed=seed)
    print_table(suites_table(options.results))
    print_table(tasks_table(options.results))
    print_table(options_table(options.results / "options.jsonl"))


if __name__ == "__main__":
    main()
