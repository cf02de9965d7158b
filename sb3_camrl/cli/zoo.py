"""RL Zoo's own ``train`` and ``enjoy``, taught our algorithms and given defaults that suit task sets."""

import argparse
import math
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

import yaml

from sb3_camrl import (
    CAMRL,
    Distral,
    Independent,
    MultiTaskPPO,
    MultiTaskSAC,
    PCGrad,
    ResumeCallback,
    SoftModule,
    TaskSet,
)
from sb3_camrl.cli.search_spaces import suggest
from sb3_camrl.multitask.checks import check_choice, import_extra
from sb3_camrl.multitask.defaults import hyperparams_file
from sb3_camrl.suites import SUITES

ALGORITHMS: dict[str, Any] = {
    algorithm.zoo_name: algorithm
    for algorithm in (CAMRL, Independent, MultiTaskSAC, MultiTaskPPO, Distral, PCGrad, SoftModule)
}
_ZOO_EVAL_EPISODES = 5


def train(arguments: list[str]) -> None:
    own = argparse.ArgumentParser(prog="sb3-camrl train", add_help=False, allow_abbrev=False, usage=argparse.SUPPRESS)
    group = own.add_argument_group("added to RL Zoo's flags")
    group.add_argument("--checkpoint-freq", type=int, help="Write a full checkpoint every n steps, and resume from it")
    group.add_argument("--checkpoint-dir", help="Default: LOG_FOLDER/ALGO/checkpoints/ENV_SEED")
    checkpoints, arguments = own.parse_known_args(arguments)
    if {"-h", "--help"} & set(arguments):
        own.print_help()
    known = _peek(arguments)
    defaults, algorithms = ["--algo", known.algo], dict(ALGORITHMS)
    if checkpoints.checkpoint_freq is not None or checkpoints.checkpoint_dir is not None:
        check_choice("With checkpoints, --algo", known.algo, ALGORITHMS)
        run_name = f"{quote(known.env, safe='')}_{known.seed}"
        folder = checkpoints.checkpoint_dir or Path(known.log_folder, known.algo, "checkpoints", run_name)
        frequency = {} if checkpoints.checkpoint_freq is None else {"save_freq": checkpoints.checkpoint_freq}
        algorithms[known.algo] = _resuming(ALGORITHMS[known.algo], ResumeCallback(folder, verbose=1, **frequency))
    if known.env in SUITES:  # the evaluation env plays the tasks in turn, and each should count equally
        n_tasks = len(TaskSet(known.env))
        defaults += ["--eval-episodes", str(n_tasks * math.ceil(_ZOO_EVAL_EPISODES / n_tasks))]
    with tempfile.TemporaryDirectory() as scratch:
        if known.algo in ALGORITHMS:
            conf_file = known.conf_file or _conf_file(known.algo, known.env, known.hyperparams, Path(scratch))
            defaults += ["--conf-file", str(conf_file)]
            search = import_extra("rl_zoo3.hyperparams_opt", "zoo")
            search.HYPERPARAMS_SAMPLER[known.algo] = partial(suggest, known.algo, _learner(known, Path(conf_file)))
            search.HYPERPARAMS_CONVERTER[known.algo] = dict
        _run("train", defaults + arguments, algorithms)


def _peek(arguments: list[str]) -> argparse.Namespace:
    """Those of the zoo's flags that our defaults depend on."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--algo", default=CAMRL.zoo_name)
    parser.add_argument("--env", default="CartPole-v1")
    parser.add_argument("--seed", type=int, default=-1)
    parser.add_argument("-f", "--log-folder", default="logs")
    parser.add_argument("-conf", "--conf-file")
    store_dict = import_extra("rl_zoo3.utils", "zoo").StoreDict
    parser.add_argument("-params", "--hyperparams", nargs="+", action=store_dict, default={})
    return parser.parse_known_args(arguments)[0]


def _learner(known: argparse.Namespace, conf_file: Path) -> str | None:
    """The ``algo`` that the flags or a YAML name."""
    entries = yaml.safe_load(conf_file.read_bytes()) if conf_file.suffix in (".yml", ".yaml") else {}
    entry = entries.get(known.env) or entries.get("default") or {}
    algo = (entry | known.hyperparams).get("algo")
    return algo.upper() if isinstance(algo, str) else None


def _resuming(algorithm: Any, resume: ResumeCallback) -> Any:
    """The zoo has no flag that adds a callback, so the class that it is given adds ours."""

    def learn(model: Any, total_timesteps: int, callback: list[Any] | None = None, **kwargs: Any) -> Any:
        return algorithm.learn(model, total_timesteps, [resume, *(callback or [])], **kwargs)

    return type(algorithm.__name__, (algorithm,), {"learn": learn})


def _conf_file(algo: str, env_id: str, overrides: dict[str, Any], scratch: Path) -> Path:
    """Our YAML or, if ``--hyperparams`` picks another learner or preset, the defaults that Python would then use."""
    packaged = hyperparams_file(algo)
    entry = yaml.safe_load(packaged.read_text(encoding="utf-8")).get(env_id)
    if entry is None or not overrides.keys() & {"algo", "preset"}:
        return packaged
    entry = ALGORITHMS[algo]._adapt_defaults(entry, overrides, TaskSet(env_id).action_space)
    adapted = scratch / packaged.name
    adapted.write_text(yaml.safe_dump({env_id: entry}), encoding="utf-8")
    return adapted


def enjoy(arguments: list[str]) -> None:
    _run("enjoy", ["--algo", CAMRL.zoo_name, "--folder", "logs", *arguments], ALGORITHMS)


def _run(script: str, arguments: list[str], algorithms: dict[str, Any]) -> None:
    """The zoo reads ``sys.argv``, where a later flag overrides an earlier one."""
    import_extra("rl_zoo3", "zoo").ALGOS.update(algorithms)
    main: Callable[[], None] = getattr(import_extra(f"rl_zoo3.{script}", "zoo"), script)
    original, sys.argv = sys.argv, [sys.argv[0], *arguments]
    try:
        main()
    finally:
        sys.argv = original
