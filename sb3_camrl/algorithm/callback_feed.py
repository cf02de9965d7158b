"""A group's steps, as SB3's callbacks expect to hear of them."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.callbacks import BaseCallback

from sb3_camrl.curriculum.messages import Episode
from sb3_camrl.training.group import Group


class CallbackFeed:
    """SB3's callbacks take each call for ``n_envs`` steps. So while slots are idle, steps wait until there are as many.

    :param on_own_episode: Gets the last info of each episode that its task's own policy played
    :param redraw: Of the display of progress, if there is one
    """

    def __init__(
        self,
        callback: BaseCallback,
        group: Group,
        on_own_episode: Callable[[dict[str, Any]], None],
        redraw: Callable[[], None] | None,
    ) -> None:
        self._callback, self._group, self._on_own_episode, self._redraw = callback, group, on_own_episode, redraw
        self._waiting: list[dict[str, Any]] = []
        self._n_waiting = 0

    def on_round_start(self) -> None:
        self._callback.update_locals({"epoch": self._group.epochs})
        self._callback.on_rollout_start()

    def on_round_end(self) -> None:
        self._callback.on_rollout_end()

    def on_step(self, rows: dict[str, Any], playing: np.ndarray) -> bool:
        if self._redraw:
            self._redraw()
        if not playing.all():
            self._waiting.append(_take(rows, playing.nonzero()[0]))
            self._n_waiting += int(playing.sum())
            if self._n_waiting < len(playing):
                return True
            joined, (told, kept) = _join(self._waiting), np.split(np.arange(self._n_waiting), [len(playing)])
            rows, self._waiting, self._n_waiting = _take(joined, told), [_take(joined, kept)], len(kept)
        self._callback.update_locals(rows)
        return bool(self._callback.on_step())

    def on_episode(self, episode: Episode, info: dict[str, Any]) -> None:
        if episode.player == episode.task:
            self._on_own_episode(info)


def _take(rows: Any, chosen: np.ndarray) -> Any:
    if isinstance(rows, dict):
        return {name: _take(column, chosen) for name, column in rows.items()}
    return [rows[row] for row in chosen] if isinstance(rows, list | tuple) else rows[chosen]


def _join(parts: list[Any]) -> Any:
    if isinstance(parts[0], dict):
        return {name: _join([part[name] for part in parts]) for name in parts[0]}
    if isinstance(parts[0], list):
        return [row for part in parts for row in part]
    return th.cat(parts) if isinstance(parts[0], th.Tensor) else np.concatenate(parts)
