"""The same number of Optuna trials for each contender. A trial is a run, with a record and checkpoints like any."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from sb3_camrl.algorithm.base import MultiTaskAlgorithm
from sb3_camrl.algorithm.settings import flattened
from sb3_camrl.compare.comparable import check_defaults, continuing
from sb3_camrl.compare.contenders import check_methods
from sb3_camrl.compare.protocol import FIRST_TUNING_SEED, Run
from sb3_camrl.compare.runner import Runner
from sb3_camrl.compare.search_spaces import SearchSpace, search_space
from sb3_camrl.multitask.checks import import_extra
from sb3_camrl.report.records import Record, Records, read_records, write_text
from sb3_camrl.type_aliases import Keywords

if TYPE_CHECKING:
    from optuna.distributions import BaseDistribution
    from optuna.trial import FrozenTrial

MAX_TRIALS = 10_000
# A contender's trials that are proposed together, and run side by side. It is fixed, so that --jobs changes no result.
_BATCH = 5


@dataclass(frozen=True)
class Search:
    """One contender's search. Trial 0 has its entry as it stands, and the others are Optuna's.

    :param distributions: Optuna's, by setting
    :param carried: Given with every trial, since a rate that is given would end its suite's decay
    :param standing: The settings of trial 0
    """

    trial_0: Run
    distributions: dict[str, "BaseDistribution"]
    carried: Keywords
    standing: Keywords

    def propose(self, numbers: range, finished: dict[int, Record]) -> Iterator[Run]:
        """The same trials whenever those before them have scored the same."""
        optuna = import_extra("optuna", "zoo")
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        sampler = optuna.samplers.TPESampler(seed=numbers.start, n_startup_trials=_BATCH - 1, constant_liar=True)
        study = optuna.create_study(direction="maximize", sampler=sampler)
        before = {number: record for number, record in finished.items() if 0 < number < numbers.start}
        for number, (score, *_) in _scores(before).items():
            study.add_trial(self.as_trial(before[number], score))
        for number in numbers:
            tuned = study.ask(self.distributions).params | self.carried if number else {}
            yield replace(self.trial_0, seed=FIRST_TUNING_SEED + number, tuned=tuned)

    def as_trial(self, record: Record, score: float) -> "FrozenTrial":
        """Optuna refuses settings that its distributions could not have given."""
        tuned = record["tuned"]
        unchanged = {name for name in tuned.keys() - self.distributions if tuned[name] == self.standing.get(name)}
        params = {name: value for name, value in tuned.items() if name not in unchanged}
        trials = import_extra("optuna", "zoo").trial
        return trials.create_trial(params=params, distributions=self.distributions, value=score)


def plan_search(folder: Path, run: Run, settings: Keywords) -> Search:
    """Set up a contender's search, or refuse one that could not be made.

    :param settings: Those that the run's model is built with
    """
    try:
        distributions = {name: _distribution(name, values) for name, values in _space(run, settings).items()}
    except (ValueError, TypeError) as error:
        raise ValueError(f"Contender {run.contender.name!r}: {error}") from error
    sets_rate_alone = "learning_rate" in distributions and "decay_steps" not in distributions
    decays = run.contender.builds_on_ours and sets_rate_alone and settings.get("decay_steps")
    protocol = replace(run.protocol, eval_points=1, eval_episodes=run.protocol.final_episodes, tune=0)
    records = read_records(folder / "tuning")
    trial_0 = continuing(folder / "tuning", records, replace(run, protocol=protocol, seed=FIRST_TUNING_SEED))
    check_defaults(
        folder / "tuning", {trial_0.key: records[trial_0.key]} if trial_0.key in records else {}, run, settings
    )
    search = Search(trial_0, distributions, {"decay_steps": decays} if decays else {}, settings)
    for record in (each for each in _finished(records, search, MAX_TRIALS).values() if each["tuned"]):
        try:
            search.as_trial(record, 0.0)
        except ValueError as error:
            raise ValueError(
                f"{folder / 'tuning'} has trials of {record['algo']} from another search_space. Use another --out."
            ) from error
    return search


def _space(run: Run, settings: Keywords) -> SearchSpace:
    """The contender's search space, less what its entry fixes."""
    contender = run.contender
    space = dict(getattr(contender.cls, "search_space", {}))
    if issubclass(contender.cls, MultiTaskAlgorithm):
        space = search_space(contender.cls, settings, run.tasks.observation_space) | space
        fixed = flattened(contender.settings)
    else:
        fixed = contender.settings
        check_methods(contender.cls, space)
    if not space:
        raise ValueError('--tune needs a class attribute such as search_space = {"learning_rate": (1e-4, 1e-2)}.')
    if not space.keys() - fixed.keys():
        raise ValueError(f"--tune has nothing to search, since the entry fixes all of {list(space)}.")
    return {name: values for name, values in space.items() if name not in fixed}


def _distribution(name: str, values: object) -> "BaseDistribution":
    kinds = import_extra("optuna", "zoo").distributions
    if isinstance(values, list) and values and all(isinstance(each, str | int | float | None) for each in values):
        return kinds.CategoricalDistribution(values)
    match values:
        case tuple((int() as low, int() as high)) if 0 < low < high:
            return kinds.IntDistribution(low, high, log=True)
        case tuple((int() | float() as low, int() | float() as high)) if 0 < low < high < math.inf:
            return kinds.FloatDistribution(low, high, log=True)
    raise ValueError(
        f"{name} in search_space must be a tuple (low, high) above 0 or a list of numbers or words, not {values!r}."
    )


def tune_all(folder: Path, searches: list[Search], n_trials: int, runner: Runner) -> dict[str, Keywords]:
    """Make the trials that are missing, and return the best one's settings by contender.

    A trial that fails has had its turn. A contender whose trials all fail is left out.
    """
    for first in range(0, n_trials + 1, _BATCH):
        numbers = range(first, min(first + _BATCH, n_trials + 1))
        records = read_records(folder / "tuning")
        trials = [run for each in searches for run in each.propose(numbers, _finished(records, each, n_trials))]
        if missing := [run for run in trials if run.key not in records]:
            print(f"Trials {numbers[0]} to {numbers[-1]} of {n_trials}", flush=True)
            runner.make(folder / "tuning", missing)
    records = read_records(folder / "tuning")
    path = folder / "tuning.json"
    finished = {each.trial_0.contender.name: _finished(records, each, n_trials) for each in searches}
    summaries = {name: _summary(own, n_trials) for name, own in finished.items() if _scores(own)}
    earlier = json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}
    write_text(path, json.dumps(earlier | summaries, indent=1) + "\n")
    for name, summary in summaries.items():
        print(f"{name}: trial {summary['best_trial']} was best, with {summary['chosen'] or 'the entry as it stands'}")
    return {name: summary["chosen"] for name, summary in summaries.items()}


def _finished(records: Records, search: Search, n_trials: int) -> dict[int, Record]:
    keys = {number: (search.trial_0.contender.name, FIRST_TUNING_SEED + number) for number in range(n_trials + 1)}
    return {number: records[key] for number, key in keys.items() if key in records}


def _scores(trials: dict[int, Record]) -> dict[int, tuple[float, ...]]:
    """Means over tasks at the end: of success, if there is any signal of it, and of the return, which breaks ties."""
    finals = {number: each["final"] for number, each in trials.items() if np.isfinite(each["final"]["return"]).all()}
    scores: dict[int, tuple[float, ...]] = {}
    signalled = {task for each in finals.values() for task, rate in enumerate(each["success"]) if rate is not None}
    for number, final in finals.items():
        success = [float(np.mean([final["success"][task] or 0 for task in signalled]))] if signalled else []
        scores[number] = *success, float(np.mean(final["return"]))
    return scores


def _summary(trials: dict[int, Record], n_trials: int) -> Record:
    scores = _scores(trials)
    best = max(scores, key=scores.__getitem__)
    listed = [
        {"trial": number, "seed": trials[number]["seed"], "settings": trials[number]["tuned"], "score": score[0]}
        for number, score in scores.items()
    ]
    failed = [number for number in range(n_trials + 1) if number not in scores]
    return {"chosen": trials[best]["tuned"], "best_trial": best, "trials": listed, "failed_trials": failed}
