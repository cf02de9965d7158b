"""Gives runs to an executor, shows how far they are, and keeps each as it ends."""

import json
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from rich.progress import TaskID

from sb3_camrl.algorithm.progress import Bars
from sb3_camrl.compare import folder as files
from sb3_camrl.compare.comparable import check_rows
from sb3_camrl.compare.contenders import CONTENDERS
from sb3_camrl.compare.executors import Events, Executor
from sb3_camrl.compare.jobs import Failed, Job, Work, pack
from sb3_camrl.compare.protocol import Finished, Run, build_only, perform
from sb3_camrl.report.records import Record, Records, has_format_1, misses_budget, read_records, write_text
from sb3_camrl.report.score_file import write_scores


@dataclass(frozen=True)
class Runner:
    executor: Executor
    gym_packages: Sequence[str]

    def check(self, folder: Path, runs: list[Run]) -> dict[str, Record]:
        """Build each run's model where the run will be made, and return its settings and device by contender."""
        with self._events(build_only, folder, runs) as events:
            outcomes = {run.contender.name: event for run, event in events}
        refusals = [
            f"Contender {run.contender.name!r}: {failure.reason}"
            + ("" if run.contender.kind in CONTENDERS else f"\n{failure.traceback}")
            for run in runs
            if isinstance(failure := outcomes[run.contender.name], Failed)
        ]
        if refusals:
            raise ValueError("\n".join(refusals))
        return {name: each.facts for name, each in outcomes.items() if isinstance(each, Finished)}

    def make(self, folder: Path, runs: list[Run]) -> int:
        """Make these runs, and return how many failed."""
        (folder / "runs").mkdir(parents=True, exist_ok=True)
        n_failed = 0
        records = read_records(folder)
        with Display(len(runs)) as display, self._events(perform, folder, runs) as events:
            for run, event in events:
                if isinstance(event, int):
                    display.show_steps(run, event)
                elif isinstance(event, Failed):
                    write_text(path := files.run_file(folder, run, ".error.txt"), event.traceback or event.reason)
                    display.show_end(run, f"failed: {event.reason} See {path}.")
                    n_failed += 1
                else:
                    files.store(folder, run, event)
                    records = _with_record(records, folder, run)
                    _write_unless_mixed(folder, records)
                    display.show_end(run, _outcome(run, event.facts))
        if n_failed < len(runs):
            _write_unless_mixed(folder, read_records(folder))  # with the runs of any other command
        return n_failed

    def _events(self, work: Work, folder: Path, runs: list[Run]) -> closing[Events]:
        jobs = [Job(run, pack(work, run, self.gym_packages), files.checkpoint_folder(folder, run)) for run in runs]
        return closing(self.executor(jobs))


def _write_unless_mixed(folder: Path, records: Records) -> None:
    with suppress(ValueError):  # the other runs go on, and the comparison raises it when they have ended
        check_rows(folder, records)
        write_scores(folder, records)


def _with_record(records: Records, folder: Path, run: Run) -> Records:
    """What ``read_records`` gives, now that this run has been stored."""
    if has_format_1(records):  # which changes how the others are read
        return read_records(folder)
    record = json.loads(files.run_file(folder, run, ".json").read_text(encoding="utf-8"))
    return dict(sorted((records | {run.key: record}).items()))


def _outcome(run: Run, facts: Record) -> str:
    taken = facts["steps_taken"]
    budget = run.protocol.n_timesteps
    missed = f" after {taken:,} steps, not {budget:,}" if misses_budget(taken, budget) else ""
    resumed = f" (resumed at {facts['resumed_at'][-1]:,} steps)" if facts["resumed_at"] else ""
    return f"finished{missed}{resumed}"


class Display(Bars):
    """A bar for all runs and one for each that is under way, and a line for each that ends."""

    def __init__(self, n_runs: int) -> None:
        super().__init__()
        self._n_runs = n_runs
        self._n_ended = 0
        self._all_runs = self.add_bar("all", n_runs, "runs")
        self._bars: dict[tuple[str, int], TaskID] = {}

    def show_steps(self, run: Run, steps: int) -> None:
        if run.key not in self._bars:
            self._bars[run.key] = self.add_bar(str(run), run.protocol.n_timesteps, done=steps)
        self.show(self._bars[run.key], steps)

    def show_end(self, run: Run, outcome: str) -> None:
        if run.key in self._bars:
            self.remove_task(self._bars.pop(run.key))
        self._n_ended += 1
        self.advance(self._all_runs)
        self.console.print(f"{self._n_ended}/{self._n_runs} {run} {outcome}")
