"""Episodes outside training on a batched simulator, which plays as many at once as it has envs."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack

import numpy as np

from sb3_camrl.multitask.batched.source import Batch, BatchedTask
from sb3_camrl.multitask.games import NOT_FINITE, Episodes, Game, Rules, TaskGames, as_fault, is_finite
from sb3_camrl.multitask.masks import common_mask
from sb3_camrl.multitask.spaces import Nested, select
from sb3_camrl.multitask.task_set import TaskSet
from sb3_camrl.multitask.wrapper_state import Statistics


def games_on_own_envs(
    task_set: TaskSet, asked: Sequence[Episodes], seed: int, rules: Rules, statistics: Mapping[str, Statistics]
) -> Iterator["TaskGames | BatchGames"]:
    """The games of the tasks that have single envs, and then those of each batched simulator."""
    by_batch: dict[Batch | None, list[Episodes]] = {}
    for episodes in asked:
        source = task_set.sources[episodes.task]
        by_batch.setdefault(source.batch if isinstance(source, BatchedTask) else None, []).append(episodes)
    if of_single_envs := by_batch.pop(None, None):
        yield TaskGames(task_set, of_single_envs, seed, rules, statistics)
    for own in by_batch.values():
        yield BatchGames(task_set, own, seed, rules, statistics)


class BatchGames:
    """Each env plays one episode from a reset of the whole batch, so that short episodes count no more than long ones.

    :param asked: Of tasks that share one simulator
    """

    def __init__(
        self,
        task_set: TaskSet,
        asked: Sequence[Episodes],
        seed: int,
        rules: Rules,
        statistics: Mapping[str, Statistics],
    ) -> None:
        self.playing: list[Game] = []
        self._spaces = task_set.spaces
        self._tasks = {each: task_set.batched[each.task] for each in asked}
        self._rows: dict[Game, int] = {}
        self._rules = rules
        self._open = ExitStack()
        self._simulator = self._open.enter_context(self._tasks[asked[0]].batch.borrowed())
        self._seeds: range | None = range(seed, seed + self._simulator.n_envs)
        if asked[0].task in statistics:
            self._simulator.write_statistics(statistics[asked[0].task])

    def start_episodes(self) -> Iterator[Game]:
        self.playing = [game for game in self.playing if game.under_way and not game.episodes.fault]
        while not self.playing and self._deal():
            try:
                self._observe(self._simulator.reset(self._seeds))
            except Exception as error:
                self._give_up(error)
            self._seeds = None
            self.playing = [game for game in self.playing if not game.episodes.fault]
            yield from self.playing

    def _deal(self) -> bool:
        """Begin as many of the missing episodes as there are envs for. False if none is missing."""
        self._rows = {
            Game(episodes, self._spaces): row
            for episodes, task in self._tasks.items()
            if not episodes.fault
            for row in task.rows[: episodes.n_episodes - len(episodes.returns)].tolist()
        }
        self.playing = list(self._rows)
        for game in self.playing:
            game.begin()
        return bool(self.playing)

    def step(self) -> Iterator[Game]:
        simulator = self._simulator
        rows = [self._rows[game] for game in self.playing]
        actions = simulator.blank_actions()
        actions[rows] = [game.action for game in self.playing]
        try:
            step = simulator.step(actions, np.isin(np.arange(simulator.n_envs), rows))
        except Exception as error:
            self._give_up(error)
            return
        for game, row in zip(self.playing, rows, strict=True):
            game.count_step(float(step.rewards[row]), step.info.of(row), step.terminated[row] or step.truncated[row])
            if not game.under_way:
                game.record(game.total_reward)
        self._observe(step.final_observations)
        yield from self.playing

    def _observe(self, observations: Nested) -> None:
        has_masks = self._rules.masked and self._simulator.has_masks
        masks = self._simulator.action_masks() if has_masks else None
        for game in self.playing:
            row = self._rows[game]
            game.observation = select(observations, row)
            if self._rules.masked:
                game.masks = common_mask(self._spaces, game.episodes.task, None if masks is None else masks[row])
            if self._rules.contain_faults and not is_finite(game.common_observation(), game.total_reward):
                game.episodes.fault = NOT_FINITE

    def _give_up(self, error: Exception) -> None:
        fault = as_fault(error, self.playing[0].episodes.task, self._rules)
        for episodes in self._tasks:
            episodes.fault = fault

    def close(self) -> None:
        self._open.close()
