"""A group's steps, as SB3's callbacks expect to hear of them."""

import time
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common import callbacks
from stable_baselines3.common.callbacks import BaseCallback

from sb3_camrl.curriculum.messages import Episode
from sb3_camrl.multitask.env_batch import LazyInfos
from sb3_camrl.saving.callback_state import all_callbacks
from sb3_camrl.training.group import Group
from sb3_camrl.type_aliases import Info, Locals

_INFO_WINDOW = 100  # the episodes in SB3's ep_info_buffer
# These very classes, like all of ours, read no step from their locals and change no model.
_COUNTING_CALLBACKS = (
    callbacks.CheckpointCallback,
    callbacks.EvalCallback,
    callbacks.EveryNTimesteps,
    callbacks.StopTrainingOnNoModelImprovement,
    callbacks.StopTrainingOnRewardThreshold,
)


class CallbackFeed:
    """SB3's callbacks take each call for ``n_envs`` steps. So while slots are idle, steps wait until there are as many.

    :param on_own_episode: Gets the last info of each episode that its task's own policy played
    :param watch: Is called before any code of the user's
    :param redraw: Of the display of progress, if there is one
    """

    def __init__(
        self,
        callback: BaseCallback,
        group: Group,
        on_own_episode: Callable[[Info], None],
        watch: Callable[[], None],
        redraw: Callable[[], None] | None,
    ) -> None:
        self._callback = callback
        self._group = group
        self._on_own_episode = on_own_episode
        self._redraw = redraw
        self.is_users = not all(map(_only_counts, all_callbacks(callback)))
        self._watch = watch if self.is_users else lambda: None
        self._waiting: list[Locals] = []
        self._n_waiting = 0
        self._untold: deque[Episode] = deque(maxlen=_INFO_WINDOW)
        self._start_time = time.time()

    def on_round_start(self) -> None:
        self._callback.update_locals({"epoch": self._group.epochs})
        self._watch()
        self._callback.on_rollout_start()

    def on_round_end(self) -> None:
        self._tell_of_episodes()
        self._watch()
        self._callback.on_rollout_end()

    def on_step(self, playing: np.ndarray, make_rows: Callable[[], Locals]) -> bool:
        if self._redraw:
            self._redraw()
        n_slots = len(playing)
        n_playing = int(np.count_nonzero(playing))
        if n_playing < n_slots:
            self._n_waiting += n_playing
            if self.is_users:
                self._waiting.append(_take(make_rows(), playing.nonzero()[0]))
            if self._n_waiting < n_slots:
                return True
            self._n_waiting -= n_slots
        if self.is_users:
            self._tell_of_episodes()
            self._callback.update_locals(make_rows() if n_playing == n_slots else self._oldest_rows(n_slots))
        self._watch()
        return bool(self._callback.on_step())

    def _oldest_rows(self, n_rows: int) -> Locals:
        joined = _join(self._waiting)
        self._waiting = [_take(joined, slice(n_rows, None))]
        return _take(joined, slice(n_rows))

    def on_episodes(self, episodes: list[Episode], last_infos: Iterable[Info] | None) -> None:
        if last_infos is None:
            self._untold += episodes
            return
        for episode, info in zip(episodes, last_infos, strict=True):
            if episode.player == episode.task:
                self._on_own_episode(info)

    def _tell_of_episodes(self) -> None:
        """Only the latest of a batched simulator's episodes get infos, and only when someone could look."""
        while self._untold:
            episode = self._untold.popleft()
            summary = {"r": episode.total_reward, "l": episode.length, "t": round(time.time() - self._start_time, 6)}
            self.on_episodes([episode], [{"episode": summary, "is_success": episode.success}])


def _only_counts(callback: BaseCallback) -> bool:
    if type(callback) is callbacks.ConvertCallback:  # which SB3 also makes where no callback is given
        return callback.callback is None
    is_known = type(callback) in _COUNTING_CALLBACKS or type(callback).__module__.startswith("sb3_camrl.")
    return is_known and "_on_step" not in vars(callback)


def _take(rows: Any, chosen: np.ndarray | slice) -> Any:
    if isinstance(rows, dict):
        return {name: _take(column, chosen) for name, column in rows.items()}
    return [rows[row] for row in chosen] if isinstance(rows, list) and isinstance(chosen, np.ndarray) else rows[chosen]


def _join(parts: list[Any]) -> Any:
    if isinstance(parts[0], dict):
        return {name: _join([part[name] for part in parts]) for name in parts[0]}
    if isinstance(parts[0], LazyInfos):
        return LazyInfos.joined(parts)
    if isinstance(parts[0], list):
        return [row for part in parts for row in part]
    return th.cat(parts) if isinstance(parts[0], th.Tensor) else np.concatenate(parts)
