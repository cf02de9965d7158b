"""RL Zoo's own ``train`` and ``enjoy``, taught our algorithms and given defaults that suit task sets."""

import argparse
import math
import sys
from collections.abc import Callable

from sb3_camrl import CAMRL, Independent, TaskSet
from sb3_camrl.multitask.checks import import_extra
from sb3_camrl.multitask.defaults import hyperparams_file
from sb3_camrl.suites import SUITES

ALGORITHMS = {algorithm.zoo_name: algorithm for algorithm in (CAMRL, Independent)}
_ZOO_EVAL_EPISODES = 5


def train(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--algo", default=CAMRL.zoo_name)
    parser.add_argument("--env")
    known, _ = parser.parse_known_args(arguments)
    defaults = ["--algo", known.algo]
    if known.algo in ALGORITHMS:
        defaults += ["--conf-file", str(hyperparams_file(known.algo))]
    if known.env in SUITES:  # the evaluation env plays the tasks in turn, and each should count equally
        n_tasks = len(TaskSet(known.env))
        defaults += ["--eval-episodes", str(n_tasks * math.ceil(_ZOO_EVAL_EPISODES / n_tasks))]
    _run("train", defaults + arguments)


def enjoy(arguments: list[str]) -> None:
    _run("enjoy", ["--algo", CAMRL.zoo_name, "--folder", "logs", *arguments])


def _run(script: str, arguments: list[str]) -> None:
    """The zoo reads ``sys.argv``, where a later flag overrides an earlier one."""
    import_extra("rl_zoo3", "zoo").ALGOS.update(ALGORITHMS)
    main: Callable[[], None] = getattr(import_extra(f"rl_zoo3.{script}", "zoo"), script)
    original, sys.argv = sys.argv, [sys.argv[0], *arguments]
    try:
        main()
    finally:
        sys.argv = original
