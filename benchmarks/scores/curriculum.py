"""What the curriculum and each of its parts give. It makes the runs that results/curriculum lacks.

For example:
    python -m benchmarks curriculum --jobs 2        # everything, in about fifteen core-hours from an empty folder
    python -m benchmarks curriculum MT10 --steps 500000 --seeds 3 --variants camrl control
    python -m benchmarks curriculum --seeds 0       # only the tables
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.common.own_sets import OWN_SETS
from benchmarks.common.printing import difference, print_table, spread
from benchmarks.common.runs import run_parser
from benchmarks.scores import unseen_goals
from benchmarks.scores.experiments import STOCK_SAC, scored
from sb3_camrl import TaskSet, metaworld_suite, report, run_comparison
from sb3_camrl.report.records import read_records

RESULTS = Path(__file__).parents[1] / "results" / "curriculum"
TIMELINE = Path(__file__).parents[2] / "docs" / "figures" / "timeline.png"
SUBSETS = {
    "Pushes": ["pick-place-v3", "push-v3", "push-wall-v3", "pick-place-wall-v3", "sweep-into-v3"],
    "Peg and drawer": ["peg-insert-side-v3", "drawer-open-v3"],
}
RESTING = {"class": "camrl", "rest": True}
CONTROL = {"class": "independent", "rest": True}
LEARNER_PARTS = {f"{name}={value}": CONTROL | {name: value} for name, value in STOCK_SAC.items()}
VARIANTS: dict[str, dict[str, Any]] = LEARNER_PARTS | {
    "camrl": RESTING,
    "control": CONTROL,
    "mtppo": {},
    "no settings": {"class": "camrl"},
    "mtppo, as on MiniGridLadder": {"class": "mtppo", "envs_per_task": 16, "n_steps": 32, "batch_size": 32}
    | {"n_epochs": 4, "learning_rate": 0.001, "ent_coef": 0.01},
    "stock SAC": RESTING | STOCK_SAC,
    "no rest": RESTING | {"rest": False},
    "no order": RESTING | {"tasks_at_once": 512},
    "no adoption": RESTING | {"adoption": False},
    "no restarts": RESTING | {"restarts": False},
    "no pooling": RESTING | {"pooling": False},
}
ABLATION_SEEDS = 3


class Experiment(NamedTuple):
    """
    :param variants: The others are set against the first
    :param points: Of the curve, each scored on as many ``episodes`` a task as the end
    :param first_seed: Those below it have served for tuning, or are another experiment's
    """

    suite: str
    steps: int
    seeds: int
    variants: tuple[str, ...] = ("camrl", "control")
    ablations: tuple[str, ...] = ()
    points: int = 1
    episodes: int = 20
    first_seed: int = 1

    def folder(self, results: Path) -> Path:
        suffix = "_no_settings" if "no settings" in self.variants else ""
        return results / f"{self.suite.replace(' ', '_')}_{self.steps}{suffix}"


EXPERIMENTS = [
    Experiment("MT10", 500_000, 5, ablations=("stock SAC", "no rest", "no restarts")),
    Experiment("MT10", 1_000_000, 3, ("camrl",), first_seed=6),
    Experiment("Pushes", 300_000, 5, ("camrl",), ("no order", "no adoption")),
    Experiment("Pushes", 600_000, 5, ("control",), points=2),
    Experiment("Peg and drawer", 120_000, 3, ("control",), tuple(LEARNER_PARTS)),
    Experiment("MT50", 2_500_000, 2, episodes=10),
    Experiment("MiniGridLadder", 800_000, 10, ablations=("no pooling",), first_seed=11),
    Experiment("MiniGridDecoy", 800_000, 10),
    Experiment("MiniGridRemapped", 800_000, 5, first_seed=2),
    Experiment("MiniGrid9Families", 1_350_000, 5),
    Experiment("PendulumFamily", 7_200, 5),
    Experiment("PendulumConflict", 7_200, 5),
    *(Experiment(name, 180_000, 5, ("camrl", "control", "mtppo"), episodes=50) for name in ("Docks", "Sorters")),
    Experiment("Sorters", 180_000, 3, ("no settings",), episodes=50),
    Experiment("Other ladder", 120_000, 3, ("no settings", "mtppo, as on MiniGridLadder")),
]


def make_runs(experiment: Experiment, variants: list[str], seeds: int, results: Path, jobs: int) -> None:
    if (suite := experiment.suite) in OWN_SETS:  # as a user would, with no settings or with SB3's own
        tasks = TaskSet(OWN_SETS[suite])
        settings = {} if "no settings" in experiment.variants else {"algo": "PPO"}
    else:
        tasks = metaworld_suite(SUBSETS[suite]) if suite in SUBSETS else TaskSet(suite)
        settings = {"simulator": "envpool"} if tasks.make_pooled_env else {}
    protocol = {"n_timesteps": experiment.steps, "eval_points": experiment.points, "hyperparams": settings}
    protocol |= {"eval_episodes": experiment.episodes, "final_episodes": experiment.episodes}
    for names, most in (experiment.variants, experiment.seeds), (experiment.ablations, ABLATION_SEEDS):
        if entries := {name: VARIANTS[name] for name in names if name in variants}:
            own = range(experiment.first_seed, experiment.first_seed + min(seeds, most))
            run_comparison(tasks, entries, experiment.folder(results), seeds=own, jobs=jobs, **protocol)
    if suite == "MT10":
        unseen_goals.score_models(experiment.folder(results), jobs)


def _until_all_rest(records: list[dict[str, Any]]) -> str:
    ends = [None if None in each["rested_at"] else max(each["rested_at"]) for each in records]
    return ", ".join(f"{each / 1000:.0f}" if each else "-" for each in ends) if any(ends) else ""


def table(results: Path) -> Iterator[list]:
    yield [
        "Suite",
        "Steps",
        "Variant",
        "Seeds",
        "Score",
        "Against the first",
        "Thousand steps until all rest",
        "Minutes",
    ]
    firsts: dict[tuple[str, int], list[float]] = {}
    for experiment in EXPERIMENTS:
        records, suite = read_records(experiment.folder(results)), experiment.suite
        for variant in experiment.variants + experiment.ablations:
            own = [record for (name, _), record in records.items() if name == variant]
            for points in zip(*(each["evaluations"] for each in own), strict=True):
                scores = [np.mean(scored(suite, own[0]["tasks"], each)) for each in points]
                first = firsts.setdefault((suite, steps := points[0]["step"]), scores)
                lead = "" if first is scores else difference(scores, first)
                costs = _until_all_rest(own), f"{np.median([each['cpu_seconds'] for each in points]) / 60:.1f}"
                yield [suite, f"{steps:,}", variant, len(own), spread(scores), lead, *costs]


def main() -> None:
    suites = list(dict.fromkeys(each.suite for each in EXPERIMENTS))
    parser = run_parser(__doc__, seeds=10, results=RESULTS)
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(suites)}; by default all")
    parser.add_argument("--variants", nargs="+", choices=list(VARIANTS), default=list(VARIANTS))
    parser.add_argument("--steps", type=int, choices=sorted({each.steps for each in EXPERIMENTS}))
    options = parser.parse_args()
    if unknown := set(options.suites) - set(suites):
        parser.error(f"unknown suites {sorted(unknown)}")
    for each in EXPERIMENTS if options.seeds else ():
        if each.suite in (options.suites or suites) and options.steps in (None, each.steps):
            make_runs(each, options.variants, options.seeds, options.results, options.jobs)
    print_table(table(options.results))
    print_table(unseen_goals.table([each.folder(options.results) for each in EXPERIMENTS]))
    if options.results == RESULTS:
        report.plot_timeline(RESULTS / "Sorters_180000_no_settings", "no settings").savefig(TIMELINE, dpi=80)


if __name__ == "__main__":
    main()
