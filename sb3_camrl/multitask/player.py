"""The one loop that plays whole episodes outside training, for evaluations, a newcomer's auditions and videos."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
import numpy as np
import torch as th
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from sb3_contrib.qrdqn.policies import QRDQNPolicy
from stable_baselines3.dqn.policies import DQNPolicy

from sb3_camrl.multitask.env import as_number
from sb3_camrl.multitask.masks import mask_of
from sb3_camrl.multitask.randomness import private_randomness
from sb3_camrl.multitask.spaces import stack
from sb3_camrl.multitask.success import judge_success
from sb3_camrl.multitask.task_set import TaskSet

# Longer than any benchmark's episode: past this, an env is taken never to end.
ENDLESS_STEPS = 200_000
_MAX_OPEN_ENVS = 64

Shortcut = Callable[[Any, th.Generator], Any]
"""From one observation in the common space to the action that ``predict`` would give, or None to leave it to that."""


def policies_of(model: Any) -> dict[str, Any]:
    """By task, for any of our algorithms."""
    own = {name: each.policy for name, each in getattr(model, "models", {}).items()}
    return own or dict.fromkeys(model.task_names, model.policy)


def takes_masks(model: Any) -> bool:
    return any(isinstance(policy, MaskableActorCriticPolicy) for policy in policies_of(model).values())


def plays_greedily(policy: Any) -> bool:
    """By default. A distribution over discrete actions is sampled, since its mode can loop for ever in a grid."""
    return isinstance(policy.action_space, gym.spaces.Box) or isinstance(policy, DQNPolicy | QRDQNPolicy)


@dataclass(eq=False)
class Lane:
    """Episodes of one task, one after another on an env of their own. The last three fields are the results.

    :param player: The task whose policy acts
    :param time_limit: Beside the task's own
    :param success_rule: "any" or "last"
    """

    task: str
    player: str
    n_episodes: int
    time_limit: int | None = None
    success_rule: str = "any"
    returns: list[float] = field(default_factory=list)
    successes: list[bool | None] = field(default_factory=list)
    lengths: list[int] = field(default_factory=list)

    @property
    def steps(self) -> int:
        return sum(self.lengths)


class _Game:
    """A lane's env, and its episode in progress."""

    def __init__(self, lane: Lane, env: gym.Env, seed: int) -> None:
        self.lane, self.env, self._seed = lane, env, seed
        self.observation: Any = None
        self.memory: Sequence[np.ndarray] = ()  # a recurrent policy's state, each part (layers, units)
        self.under_way = False

    def reset(self) -> None:
        # Only the first is seeded, since a family starts again from its first member at every seed.
        self.observation, _ = self.env.reset(seed=None if self.lane.returns else self._seed)
        self.under_way = True
        self.lane.lengths.append(0)
        self.lane.returns.append(0.0)
        self.lane.successes.append(None)

    def step(self, action: Any) -> None:
        lane = self.lane
        self.observation, reward, terminated, truncated, info = self.env.step(action)
        lane.lengths[-1] += 1
        lane.returns[-1] += as_number(reward)
        lane.successes[-1] = judge_success(lane.success_rule, lane.successes[-1], info)
        self.under_way = not (terminated or truncated or lane.lengths[-1] == lane.time_limit)
        if self.under_way and lane.time_limit is None and lane.lengths[-1] >= ENDLESS_STEPS:
            raise RuntimeError(
                f"An episode of task {lane.task!r} has not ended in {ENDLESS_STEPS:,} steps. Set max_episode_steps."
            )

    @property
    def over(self) -> bool:
        return not self.under_way and len(self.lane.returns) == self.lane.n_episodes


class Player:
    """Steps all lanes together, and asks each network once a step for all of its actions.

    :param model: Any of our algorithms. Its random numbers and training envs are left as they were.
    :param task_set: The model's tasks, or those and more
    :param deterministic: By default as ``plays_greedily`` says
    :param find_shortcut: From a task's name and whether it plays deterministically
    """

    def __init__(
        self,
        model: Any,
        task_set: TaskSet,
        seed: int,
        deterministic: bool | None = None,
        find_shortcut: Callable[[str, bool], Shortcut | None] = lambda task, deterministic: None,
    ) -> None:
        self._model, self._task_set, self._seed = model, task_set, seed
        self._one_hots = dict(zip(model.task_names, np.eye(len(model.task_names), dtype=np.float32), strict=True))
        self._networks, self._masked = policies_of(model), takes_masks(model)
        self._greedy = plays_greedily(self._networks[model.task_names[0]]) if deterministic is None else deterministic
        self._generators: dict[Any, th.Generator] = {}
        self._shortcuts = {name: find_shortcut(name, self._greedy) for name in model.task_names}

    def play(self, lanes: list[Lane]) -> list[Lane]:
        for _ in self.watch(lanes):
            pass
        return lanes

    def watch(self, lanes: list[Lane], render_mode: str | None = None) -> Generator[gym.Env, None, None]:
        """Play, and give each env after each of its resets and steps."""
        networks, waiting = list(dict.fromkeys(self._networks[lane.player] for lane in lanes)), list(lanes)
        with private_randomness(self._seed), _held_in_eval_mode(networks):
            # A stream for each network, so that one task's score does not depend on how the others play.
            self._generators = {network: th.Generator().set_state(th.get_rng_state()) for network in networks}
            # With no batch to gain, one env at a time stays in the cache. A user's envs may share a random generator.
            suite_tasks = self._task_set.suite_tasks
            alone = len(networks) == len(lanes) and all(lane.task in suite_tasks for lane in lanes)
            while waiting:
                with ExitStack() as opened:
                    games = self._open(waiting, alone, render_mode, opened)
                    yield from self._play_together(games)

    def _open(self, waiting: list[Lane], alone: bool, render_mode: str | None, opened: ExitStack) -> list[_Game]:
        """Takes lanes off the list. One whose function hands out an env that is already in play stays on it."""
        games: dict[int, _Game] = {}
        for lane in waiting[: 1 if alone else _MAX_OPEN_ENVS]:
            env = self._task_set.make_task(lane.task, render_mode)
            if id(env.unwrapped) not in games:
                games[id(env.unwrapped)] = _Game(lane, opened.enter_context(closing(env)), self._seed)
                waiting.remove(lane)
        return list(games.values())

    def _play_together(self, games: list[_Game]) -> Iterator[gym.Env]:
        while games := [game for game in games if not game.over]:
            by_network: dict[Any, list[_Game]] = {}
            for game in games:
                if not game.under_way:
                    game.reset()
                    yield game.env
                by_network.setdefault(self._networks[game.lane.player], []).append(game)
            for network, own in by_network.items():
                for game, action in zip(own, self._actions(network, own), strict=True):
                    try:
                        game.step(self._task_set.spaces.decode(game.lane.task, action))
                    except Exception as error:
                        error.add_note(f"Raised by task {game.lane.task!r}.")
                        raise
                    yield game.env

    def _actions(self, network: Any, games: list[_Game]) -> Any:
        spaces, generator, first = self._task_set.spaces, self._generators[network], games[0]
        shortcut = self._shortcuts[first.lane.player] if len(games) == 1 else None
        if shortcut and (action := shortcut(spaces.encode(first.lane.task, first.observation), generator)) is not None:
            return [action]
        rows = [
            spaces.with_task(spaces.encode(game.lane.task, game.observation), self._one_hots[game.lane.player])
            for game in games
        ]
        if not self._greedy:
            th.set_rng_state(generator.get_state())
        actions, state = self._model.predict(stack(rows), deterministic=self._greedy, **self._cues(games))
        for row, game in enumerate(games if state else ()):
            game.memory = [part[:, row] for part in state]
        if not self._greedy:
            generator.set_state(th.get_rng_state())
        return actions

    def _cues(self, games: list[_Game]) -> dict[str, Any]:
        """What ``predict`` needs beside the observations."""
        if self._masked:
            spaces = self._task_set.spaces
            return {"action_masks": np.stack([mask_of(game.env, spaces, game.lane.task) for game in games])}
        if not games[0].memory:  # all take their first step together
            return {}
        state = tuple(np.stack(parts, axis=1) for parts in zip(*(game.memory for game in games), strict=True))
        return {"state": state, "episode_start": np.array([game.lane.lengths[-1] == 0 for game in games])}


def play_in_own_spaces(act: Callable[[str, Any], Any], task_set: TaskSet, lanes: list[Lane], seed: int) -> list[Lane]:
    """The player's episodes for an agent that is not ours: ``act(task, observation)`` gives that task's own action."""
    for lane in lanes:
        with private_randomness(seed), closing(task_set.make_task(lane.task)) as env:
            game = _Game(lane, env, seed)
            while not game.over:
                if not game.under_way:
                    game.reset()
                game.step(act(lane.task, game.observation))
    return lanes


@contextmanager
def _held_in_eval_mode(policies: Sequence[Any]) -> Iterator[None]:
    """SB3's ``predict`` would set the mode of every layer at every step, which takes longer than the network does."""
    for policy in policies:
        policy.set_training_mode(False)
        policy.set_training_mode = lambda mode: None
    try:
        yield
    finally:
        for policy in policies:
            del policy.set_training_mode
