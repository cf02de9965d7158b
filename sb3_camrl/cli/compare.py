"""Train several contenders on several seeds under one protocol, and write a report. It goes on where it stopped."""

import argparse
import ast
import json
import sys
from functools import partial
from pathlib import Path

from sb3_camrl.cli.conf_file import read_entries
from sb3_camrl.compare.comparison import FailedRuns, run_comparison
from sb3_camrl.compare.contenders import CONTENDERS, Entries


def _count(text: str, minimum: int = 1) -> int:
    number = float(text)  # so that 1e6 works
    if not number.is_integer() or number < minimum:
        raise argparse.ArgumentTypeError(f"must be a whole number of at least {minimum}, not {text}")
    return int(number)


def _setting(text: str) -> tuple[str, object]:
    name, colon, value = text.partition(":")
    if not colon:
        raise argparse.ArgumentTypeError(f"must be NAME:VALUE, not {text}")
    try:
        return name, json.loads(json.dumps(ast.literal_eval(value)))
    except (ValueError, SyntaxError, TypeError):
        return name, value


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="sb3-camrl compare", description=__doc__)
    add = parser.add_argument
    add("--env", nargs="+", required=True, help="a suite, the id of a registered set, or Gymnasium ids")
    add("--algos", nargs="+", help=f"any of {', '.join(CONTENDERS)} (default: camrl and independent)")
    add("--contenders", type=Path, metavar="FILE", help="a YAML file of entries, as in 'name: {class: module:Class}'")
    add("--seeds", type=_count, default=5, help="how many, counted from 1 (default: 5)")
    add("-n", "--n-timesteps", type=_count, help="summed over tasks (default: the suite's)")
    add("--out", type=Path, required=True, help="the comparison's folder")
    add("-params", "--hyperparams", nargs="+", type=_setting, default=[], metavar="NAME:VALUE", help="for all entries")
    add("--tune", type=partial(_count, minimum=0), default=0, metavar="N", help="Optuna trials for each contender")
    add("--eval-points", type=_count, default=10, help="points of a learning curve (default: 10)")
    add("--eval-episodes", type=_count, default=5, help="of each task, at every point (default: 5)")
    add("--final-episodes", type=_count, default=20, help="of each task, for the final score (default: 20)")
    add("--info-keywords", nargs="+", default=[], metavar="KEY", help="of the steps' infos, such as cost, to report")
    add("--strict", action="store_true", help="Meta-World with unseen goals, and success only at the last step")
    add("--jobs", type=_count, help="runs at a time on this machine (default: one for each core)")
    add("--ray", action="store_true", help="run on the cluster that RAY_ADDRESS names, or on a local Ray")
    add("--device", default="cpu", help="default: cpu")
    add("--gym-packages", nargs="+", default=[], help="modules to import, which register ids")
    return parser


def _contenders(algos: list[str] | None, file: Path | None) -> Entries:
    if file is None:
        return dict.fromkeys(algos or ["camrl", "independent"])
    return dict.fromkeys(algos or ()) | read_entries(file)


def compare(arguments: list[str]) -> None:
    parser = _parser()
    options = vars(parser.parse_args(arguments))
    env, algos, file = (options.pop(name) for name in ("env", "algos", "contenders"))
    # An installed command, unlike a script, does not find the modules that lie beside the user's files.
    sys.path += [str(each.resolve()) for each in [*([file.parent] if file else []), Path()]]
    options["hyperparams"] = dict(options["hyperparams"])
    try:
        run_comparison(env[0] if len(env) == 1 else env, _contenders(algos, file), **options)
    except FailedRuns as error:
        sys.exit(str(error))
    except (ValueError, ImportError, OSError) as error:
        parser.error(str(error))
    except KeyboardInterrupt:
        print("Stopped. The same command goes on from here.", file=sys.stderr)
        sys.exit(130)
