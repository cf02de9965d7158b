"""RL Zoo's own ``train`` and ``enjoy``, taught our algorithms and given defaults that suit task sets."""

import argparse
import math
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml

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
    parser.add_argument(
        "-params", "--hyperparams", nargs="+", action=import_extra("rl_zoo3.utils", "zoo").StoreDict, default={}
    )
    known, _ = parser.parse_known_args(arguments)
    defaults = ["--algo", known.algo]
    if known.env in SUITES:  # the evaluation env plays the tasks in turn, and each should count equally
        n_tasks = len(TaskSet(known.env))
        defaults += ["--eval-episodes", str(n_tasks * math.ceil(_ZOO_EVAL_EPISODES / n_tasks))]
    with tempfile.TemporaryDirectory() as scratch:
        if known.algo in ALGORITHMS:
            defaults += ["--conf-file", str(_conf_file(known.algo, known.env, known.hyperparams, Path(scratch)))]
        _run("train", defaults + arguments)


def _conf_file(algo: str, env_id: str | None, overrides: dict[str, Any], scratch: Path) -> Path:
    """Our YAML or, if ``--hyperparams`` picks another learner or preset, the defaults that Python would then use."""
    packaged = hyperparams_file(algo)
    if env_id not in SUITES or not overrides.keys() & {"algo", "preset"}:
        return packaged
    entry = yaml.safe_load(packaged.read_text(encoding="utf-8"))[env_id]
    entry = ALGORITHMS[algo]._adapt_defaults(entry, overrides, TaskSet(env_id).action_space)
    adapted = scratch / packaged.name
    adapted.write_text(yaml.safe_dump({env_id: entry}), encoding="utf-8")
    return adapted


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
