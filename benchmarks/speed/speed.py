"""Stock SB3, SBX and sb3_camrl side by side, on the suites' own settings.

    python -m benchmarks speed [mt10] [cores] [tasks] [variants] [minigrid] [update] [shared] [calls] [planning]
    python -m benchmarks speed --against CHECKOUT    # all of them, and this code against that of another commit

Needs Linux, the extras metaworld, minigrid and fast, and the package sbx-rl.
"""

import argparse
import os
import platform
import statistics
from functools import partial
from pathlib import Path

import torch as th

from benchmarks.common.printing import print_table, spread
from benchmarks.common.runs import read_results
from benchmarks.speed import workloads
from benchmarks.speed.race import race, use_cores
from benchmarks.speed.workloads import camrl_pendulums, camrl_suite, peer_suite

_STOCK_SAC = {"critic_layer_norm": False, "mean_target": False, "policy_delay": 1, "noise_correlation": 0.0}


def mt10(repeats: int, checkouts: tuple[str, ...] = ()) -> None:
    from benchmarks.speed import solving  # not at the top, where another checkout would have to import it too

    solves = {variant: [] for variant in solving.VARIANTS}
    for run, result in read_results(solving.RESULTS, solving.Result).items():
        solves[run.variant].append(result)
    steps = round(statistics.mean(each.steps() for each in solves["camrl"]))
    contenders = {
        "SB3": partial(peer_suite, "stable_baselines3", "MT10"),
        "SBX": partial(peer_suite, "sbx", "MT10"),
        "SBX, blocks": partial(peer_suite, "sbx", "MT10", train_freq=100, gradient_steps=50),
        "The simulator alone": partial(workloads.simulator_alone, "MT10"),
        "CAMRL, stock SAC, all ten at once": partial(camrl_suite, "MT10", rest=False, **_STOCK_SAC),
        "CAMRL, a whole run": partial(workloads.camrl_run, "MT10", steps, repeats),
        **dict.fromkeys(checkouts, partial(workloads.camrl_run, "MT10", steps, repeats)),
        "CAMRL, two cores": partial(camrl_suite, "MT10", env_processes=1),
        "CAMRL": partial(camrl_suite, "MT10"),
    }
    seconds = race("MT10", "step", contenders, repeats, checkouts, on_two_cores=("CAMRL, two cores",))
    sbx = min(seconds["SBX"], seconds["SBX, blocks"])
    _print_minutes(solves, {"camrl": seconds["CAMRL, a whole run"], "sb3": seconds["SB3"], "sbx": sbx})


def _print_minutes(solves: dict[str, list], seconds_a_step: dict[str, float]) -> None:
    """A run that did not reach the goal counts with its whole budget, so its row is a lower bound."""

    def minutes(variant: str, early_stopping: bool) -> list[float]:
        return [each.steps(early_stopping) * seconds_a_step[variant] / 60 for each in solves[variant]]

    rows = [["To 0.8", "Solved tasks stop", "Runs that get there", "Minutes", "Over CAMRL's"]]
    for variant, stops in (("camrl", True), ("sb3", False), ("sb3", True), ("sbx", False), ("sbx", True)):
        if own := minutes(variant, stops):
            ratio = statistics.mean(own) / statistics.mean(minutes("camrl", True))
            solved = f"{sum(each.solved for each in solves[variant])} of {len(own)}"
            rows.append([variant, stops, solved, spread(own), f"{ratio:.1f}"])
    print_table(rows)


def tasks(repeats: int) -> None:
    contenders = {
        f"{n_tasks - n_frozen} of {n_tasks} learn": partial(camrl_pendulums, n_tasks, n_frozen)
        for n_tasks, n_frozen in ((10, 8), (10, 0))
    }
    race("Pendulums, MT10's settings", "step", contenders, repeats)


def variants(repeats: int) -> None:
    for title, family, steps in (("SAC, 12 pendulums", "pendulums", 2400), ("PPO, 12 cart poles", "poles", 8000)):
        race(title, "step", {"CAMRL": partial(workloads.variants_run, family, steps)}, repeats)


def minigrid(repeats: int) -> None:
    contenders = {
        "SB3": partial(peer_suite, "stable_baselines3", "MiniGridLadder"),
        "CAMRL, envpool": partial(camrl_suite, "MiniGridLadder", rest=False, simulator="envpool"),
        "CAMRL": partial(camrl_suite, "MiniGridLadder", rest=False),
    }
    race("MiniGridLadder", "step", contenders, repeats)


def cores(repeats: int) -> None:
    """The envs step on the second core, while the first one updates."""
    for title, changes in (("MT10, all ten at once", {"rest": False}), ("MT10", {})):
        work = partial(camrl_suite, "MT10", **changes)
        contenders = {"One core": work, "Two cores": partial(work, env_processes=1)}
        race(title, "step", contenders, repeats, on_two_cores=("Two cores",))


def update(repeats: int) -> None:
    for sizes in ((128, 128), (256, 256)):
        ours = partial(workloads.stacked_update, *sizes)
        stock = partial(workloads.peer_update, "stable_baselines3", *sizes)
        contenders = {"SB3": stock, "SBX, blocks": partial(workloads.peer_update, "sbx", *sizes), "CAMRL": ours}
        race("SAC, width {}, batch {}".format(*sizes), "update", contenders, repeats)


def shared(repeats: int) -> None:
    contenders = {
        policy: partial(workloads.sac_update, "MultiTaskSAC", 10, batch_size=64, policy=policy)
        for policy in ("FiLMPolicy", "MultiHeadPolicy", "MultiTaskPolicy")
    }
    contenders["A lone model"] = partial(workloads.sac_update, "Independent", 1, batch_size=640)
    race("SAC on 640 rows", "update", contenders, repeats)


def calls(repeats: int) -> None:
    """The quickest of three, whatever the repeats, and the zoo's command once."""
    # Not at the top, where another checkout would have to import it too.
    from benchmarks.speed.calls import camrl_seconds, sb3_seconds

    columns = camrl_seconds(2), camrl_seconds(200), sb3_seconds()
    rows = [[name, *(f"{each[name] * 1e3:,.2f}" if name in each else "" for each in columns)] for name in columns[0]]
    print_table([["ms a call", "2 tasks", "200 tasks", "One SB3 model"], *rows])


def planning(repeats: int) -> None:
    """Once, whatever the repeats, since one epoch of so many tasks takes minutes."""
    allowed, rows = os.sched_getaffinity(0), [["500 pendulums", "Seconds", "Planning", "Share"]]
    use_cores(1)
    for rest in (False, True):
        planned, whole = workloads.planning_seconds(500, rest)
        rows.append([f"rest={rest}", f"{whole:.1f}", f"{planned:.2f}", f"{planned / whole:.1%}"])
    os.sched_setaffinity(0, allowed)
    print_table(rows)


def against(checkout: str, repeats: int) -> None:
    """Each on its own defaults."""
    for title, unit, workload in (
        ("SAC, one network", "update", partial(workloads.sac_update, "Independent", 1)),
        ("PPO, one cart pole", "update", partial(workloads.ppo_update, None, 1)),
        ("PPO, two MiniGrid levels", "update", partial(workloads.ppo_update, "MiniGridLadder", 2)),
        ("A short run", "step", partial(workloads.short_run, True, 1500)),
        ("A short run without a compiler", "step", partial(workloads.short_run, False, 1500)),
    ):
        race(title, unit, {checkout: workload, "This code": workload}, repeats, (checkout,))


def main() -> None:
    sections = {
        section.__name__: section
        for section in (mt10, cores, tasks, variants, minigrid, update, shared, calls, planning)
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(sections)}, against; by default all")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--against", type=Path, metavar="CHECKOUT")
    options = parser.parse_args()
    if options.against:
        if not (options.against / "sb3_camrl").is_dir():
            parser.error("--against takes a checkout of sb3_camrl")
        if options.sections and "against" not in options.sections:
            options.sections.append("against")
        checkout = str(options.against.resolve())
        sections |= {"mt10": partial(mt10, checkouts=(checkout,)), "against": partial(against, checkout)}
    if unknown := set(options.sections) - sections.keys():
        parser.error(f"the sections are {list(sections)}, not {sorted(unknown)}")
    os.environ["OMP_NUM_THREADS"] = "1"
    print(f"{platform.machine()}, {th.backends.cpu.get_cpu_capability()}, Python {platform.python_version()}")
    for name in options.sections or sections:
        sections[name](options.repeats)


if __name__ == "__main__":
    main()
