"""One run of a comparison: how it is trained, scored and described. It can run on any machine."""

import platform
import tempfile
import warnings
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

import torch as th

from sb3_camrl.compare.contenders import Contender
from sb3_camrl.compare.control import control_keywords
from sb3_camrl.compare.entrants import OurModel, UsersModel
from sb3_camrl.compare.scoring import Checkpoints, Notify, Scorer
from sb3_camrl.multitask.evaluation import EVALUATION_SEED
from sb3_camrl.multitask.player import check_tasks_report
from sb3_camrl.multitask.sources import env_objects, from_file
from sb3_camrl.multitask.task_set import TaskSet
from sb3_camrl.report.records import Record
from sb3_camrl.type_aliases import Keywords
from sb3_camrl.version import __version__

FIRST_TUNING_SEED = 10_000
"""Seeds from here up are those of trials, which are also scored on episodes of their own."""

_PACKAGES = ("stable_baselines3", "torch", "gymnasium", "numpy")
_SIMULATORS = ("metaworld", "mujoco", "minigrid", "ale_py", "envpool")


@dataclass(frozen=True)
class Protocol:
    """What all runs of a comparison share.

    :param env: One suite or registered set, or the tasks' ids or names
    :param tune: The trials that each contender had
    :param info_keywords: As in ``evaluate``
    """

    env: list[str]
    n_timesteps: int
    eval_points: int
    eval_episodes: int
    final_episodes: int
    tune: int = 0
    info_keywords: tuple[str, ...] = ()

    def as_record(self) -> Record:
        """With ``info_keywords`` only if there are any."""
        record = asdict(self)
        keywords = record.pop("info_keywords")
        return record | {"info_keywords": list(keywords)} if keywords else record

    @property
    def points(self) -> list[int]:
        return sorted({self.n_timesteps * (point + 1) // self.eval_points for point in range(self.eval_points)} - {0})


@dataclass(frozen=True)
class Run:
    """
    :param earlier: Defaults that the folder's other runs of this contender began with, and that have changed since
    :param tuned: The settings that a trial tries, or that tuning chose
    :param kept: As ``earlier``, but found by building the model, and so no part of the plan
    :param fingerprints: Digests of the user's code, by what they are of
    """

    protocol: Protocol
    tasks: TaskSet
    contender: Contender
    seed: int
    device: str = "cpu"
    earlier: Keywords = field(default_factory=dict)
    tuned: Keywords = field(default_factory=dict)
    kept: Keywords = field(default_factory=dict)
    fingerprints: dict[str, str] = field(default_factory=dict)

    @property
    def key(self) -> tuple[str, int]:
        return self.contender.name, self.seed

    @property
    def is_trial(self) -> bool:
        return self.seed >= FIRST_TUNING_SEED

    def __str__(self) -> str:
        which = f"trial {self.seed - FIRST_TUNING_SEED}" if self.is_trial else f"seed {self.seed}"
        return f"{self.contender.name}, {which}"

    def plan(self) -> Record:
        """The part of its record that is known before it starts."""
        return {
            "algo": self.contender.name,
            "seed": self.seed,
            "protocol": self.protocol.as_record(),
            "tasks": self.tasks.names,
            "suite_arguments": dict(self.tasks.suite_arguments),
            **self.contender.identity(self.tasks),
            "code": self.contender.code,
            "earlier": self.earlier,
            "tuned": self.tuned,
        }


class Finished(NamedTuple):
    """:param facts: The rest of the run's record"""

    facts: Record
    model: bytes | None = None


def _entrant(run: Run) -> OurModel | UsersModel:
    th.set_num_threads(1)  # so that runs side by side do not slow each other, and their times compare
    contender = run.contender
    kind = OurModel if contender.builds_on_ours else UsersModel
    tasks = _with_functions(run.tasks)
    keywords = control_keywords(tasks, contender.keywords) if contender.kind == "control" else contender.keywords
    return kind(contender.cls, tasks, run.seed, run.device, run.earlier | run.kept | run.tuned | keywords)


def _with_functions(tasks: TaskSet) -> TaskSet:
    """Env objects have come here by a pickle that holds all of them, from which a run can make as many as it needs."""
    return TaskSet(from_file(tasks.sources)) if any(map(env_objects, tasks.sources.values())) else tasks


def build_only(run: Run, *_: object) -> Finished:
    """Only build the model, which checks its settings, and tell what they come to."""
    with warnings.catch_warnings(action="ignore"):  # the run itself will give them
        entrant = _entrant(run)
    limit = entrant.settings.get("max_episode_steps")
    check_tasks_report(_with_functions(run.tasks), run.protocol.info_keywords, limit)
    return Finished({"settings": entrant.settings, "device": entrant.device, "pools": entrant.pools})


def perform(run: Run, checkpoints: Path, notify: Notify) -> Finished:
    """:param checkpoints: A folder of this run's own. If it holds one, the run goes on from there."""
    protocol = run.protocol
    entrant = _entrant(run)
    seed = EVALUATION_SEED * (2 if run.is_trial else 1)
    evaluate = partial(entrant.evaluate, seed=seed, info_keywords=protocol.info_keywords)
    scorer = Scorer(evaluate, protocol.points, protocol.eval_episodes, notify)
    entrant.learn(protocol.n_timesteps, scorer, Checkpoints(checkpoints, protocol.points[0], scorer, notify))
    if not scorer.steps:
        raise RuntimeError(
            f"{run.contender.cls.__name__}.learn told of no step. Hand its callback on to SB3's learn, "
            "or call callback.add_steps(n)."
        )
    final = scorer.finish(protocol.final_episodes)
    facts = {
        "settings": entrant.settings,
        "versions": _versions(),
        "device": entrant.device,
        "steps_taken": scorer.steps,
        "resumed_at": scorer.resumed_at,
        "evaluations": scorer.evaluations,
        "final": final,
    }
    return Finished(facts | entrant.outcome(), None if run.is_trial else _saved(run, entrant.model))


def _saved(run: Run, model: object) -> bytes | None:
    if not hasattr(model, "save"):
        return None
    with tempfile.TemporaryDirectory() as folder:
        try:
            model.save(path := Path(folder, "model.zip"))
            return path.read_bytes()
        except Exception as error:  # the scores are worth more than the model
            warnings.warn(f"{run}: the scores are kept without the model, since save failed: {error!r}", stacklevel=2)
            return None


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version(), "sb3_camrl": __version__}
    for name in _PACKAGES + _SIMULATORS:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions
