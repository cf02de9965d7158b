"""Full checkpoints of a run, from which the same call of ``learn`` carries on."""

import os
import re
import signal
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import FrameType
from typing import NamedTuple

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import HumanOutputFormat
from stable_baselines3.common.vec_env import VecEnv

from sb3_camrl.multitask.checks import check_count
from sb3_camrl.multitask.vec_env import tell_envs
from sb3_camrl.saving import model_file
from sb3_camrl.saving.archive import PARTIAL_FILES, DamagedFile
from sb3_camrl.saving.callback_state import callback_state, restore_callbacks
from sb3_camrl.saving.model_file import SavedModel
from sb3_camrl.type_aliases import State


class Checkpoint(NamedTuple):
    """:param damaged: The newer files that could not be read"""

    path: Path
    saved: SavedModel
    damaged: dict[Path, DamagedFile]


def newest_first(folder: Path) -> list[Path]:
    matches = (re.fullmatch(r"checkpoint_(\d+)\.zip", path.name) for path in folder.glob("checkpoint_*.zip"))
    return [folder / match[0] for match in sorted(filter(None, matches), key=lambda match: -int(match[1]))]


def newest_checkpoint(folder: Path, algorithm: str) -> Checkpoint | None:
    """The newest that can be read. If there are only damaged ones, starting afresh would hide the loss."""
    damaged: dict[Path, DamagedFile] = {}
    for path in newest_first(folder):
        try:
            return Checkpoint(path, model_file.read(path, algorithm), damaged)
        except DamagedFile as error:
            damaged[path] = error
    if damaged:
        raise next(iter(damaged.values()))
    return None


class ResumeCallback(BaseCallback):
    """A callback that writes full checkpoints, and starts ``learn`` from the folder's newest good one, if any.

    A checkpoint is a saved model, which ``load`` opens. It also has the filled part of the replay buffers, the episodes
    in progress, all random generators, and the stock callbacks' counters and evaluations. It is written between two
    rounds: every ``save_freq`` steps, when training ends, and after Ctrl-C or SIGTERM, which then raise
    ``KeyboardInterrupt`` or ``SystemExit(143)``. A second signal does not wait.

    - On a full disk the previous checkpoint stays whole. A periodic save then warns, and other saves raise.
    - A damaged checkpoint is renamed ``.damaged`` with a warning. If none is good, that is an error.
    - If the folder is another run's, an error names what differs. The budget, ``engine``, ``n_workers``, ``on_fault``
      and logging may differ. So may schedules and noise objects, of which the rerun's count.
    - If another callback stops training, the last checkpoint falls inside a round. A rerun trains on from there, says
      so, and is not exact.
    - While tasks are idle, callbacks get steps in batches of ``n_envs``. One that is not yet full is not saved.
    - Resuming briefly needs memory for the filled part of the buffers twice.

    To put the envs back, each episode in progress is played again from its random state with its recorded actions, and
    its return and last observation are compared with the saved ones. Those steps are not counted. State that this
    cannot see, such as a count of episodes inside your env, is lost without notice. The episodes restart instead on
    envpool and other batched simulators, with workers, with a ``VecEnv`` of plain envs, behind your own wrappers
    outside the tasks, and past 10,000 steps. A callback that samples actions on envs of its own also makes a resumed
    run differ. ``EvalCallback(deterministic=False)`` is one, and ``TaskEvalCallback`` is not.

    :param folder: The folder for the checkpoints. It belongs to one call of ``learn``, in one process.
    :param save_freq: The steps between two checkpoints, summed over all tasks as in ``learn``
    :param keep: How many checkpoints to keep
    :param verbose: 1 prints a line for each checkpoint that is written. A resume is announced in any case.
    """

    def __init__(self, folder: str | os.PathLike, save_freq: int = 100_000, keep: int = 2, verbose: int = 0) -> None:
        super().__init__(verbose)
        check_count("save_freq", save_freq)
        check_count("keep", keep)
        self.folder = Path(folder)
        self.save_freq = save_freq
        self.keep = keep
        self._started_at = self._saved_at = 0
        self._in_round = False
        self._signal: int | None = None
        self._snapshot: Callable[[State], SavedModel] | None = None
        self._resumed: tuple[Checkpoint, bool] | None = None

    @contextmanager
    def serving(
        self,
        env: VecEnv,
        snapshot: Callable[[State], SavedModel],
        started_at: int,
        resumed: tuple[Checkpoint, bool] | None,
    ) -> Iterator[None]:
        """The context in which a model's ``learn`` runs, once it has restored what the folder held.

        :param snapshot: Gives a checkpoint of the model, with this callback's own state in it
        :param resumed: The checkpoint that was restored, and whether its episodes were too
        :param env: The training env
        :param started_at: The model's ``num_timesteps`` at the start of the call
        """
        self.folder.mkdir(parents=True, exist_ok=True)
        for leftover in self.folder.glob(PARTIAL_FILES):  # from a run that was killed while saving
            leftover.unlink()
        self._snapshot = snapshot
        self._started_at = started_at
        self._resumed = resumed
        self._in_round = False
        self._signal = None
        with ExitStack() as undo:
            undo.callback(vars(self).update, _snapshot=None, _resumed=None)
            if threading.current_thread() is threading.main_thread():
                for number in (signal.SIGINT, signal.SIGTERM):
                    undo.callback(signal.signal, number, signal.signal(number, self._on_signal))
                tell_envs(env, "leave_signals_to", os.getpid())
                undo.callback(tell_envs, env, "leave_signals_to", None)
            yield

    def _init_callback(self) -> None:
        if self._snapshot is None:
            raise TypeError(
                f"ResumeCallback needs a model of sb3_camrl, and a place of its own in learn's list of callbacks. "
                f"This is {type(self.model).__name__}."
            )
        self._saved_at = self.model.num_timesteps

    def _announce(self, message: str) -> None:
        """Into the text log or, with ``verbose=0``, which has none, onto stdout."""
        has_text_log = any(isinstance(output, HumanOutputFormat) for output in self.logger.output_formats)
        (self.logger.warn if has_text_log else print)(message)

    def _on_training_start(self) -> None:
        if self._resumed is None:
            return
        (path, saved, damaged), exact = self._resumed
        self._resumed = None
        for bad_path, reason in damaged.items():
            bad_path.replace(bad_path.with_suffix(".damaged"))  # or it would take a good one's place among the kept
            warnings.warn(f"{reason}. Going on from {path}.", stacklevel=2)
        run = saved.state["run"]
        restarted = "" if exact else " The envs' state could not be restored, so the episodes in progress restart."
        cut_short = " A callback had stopped that run in the middle of a round." if run["cut_short"] else ""
        self._announce(f"Resumed from {path}.{restarted}{cut_short}")
        restore_callbacks(self.locals["callback"], run["callbacks"])

    def _on_signal(self, number: int, _frame: FrameType | None) -> None:
        if self._signal is not None:
            _stop(number)
        self._signal = number

    def _on_step(self) -> bool:
        return True

    def _on_rollout_start(self) -> None:
        if self._signal is not None:
            self._on_training_end()
        if self.model.num_timesteps // self.save_freq > self._saved_at // self.save_freq:
            try:
                self._save()
            except OSError as error:  # the run is worth more than one checkpoint, and space may come back
                warnings.warn(f"No checkpoint could be written to {self.folder}: {error}", stacklevel=2)
        self._in_round = True

    def _on_rollout_end(self) -> None:
        self._in_round = False

    def _on_training_end(self) -> None:
        if self.model.num_timesteps != self._saved_at:
            self._save()
        if self._signal is not None:
            _stop(self._signal)

    def _save(self) -> None:
        self._saved_at = self.model.num_timesteps
        path = self.folder / f"checkpoint_{self._saved_at}.zip"
        run = {
            "started_at": self._started_at,
            "cut_short": self._in_round,
            "callbacks": callback_state(self.locals["callback"]),
        }
        assert self._snapshot is not None
        model_file.write(path, self._snapshot(run))
        for old in newest_first(self.folder)[self.keep :]:
            old.unlink()
        if self.verbose >= 1:
            self._announce(f"Wrote {path}.")


def _stop(number: int) -> None:
    raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)
