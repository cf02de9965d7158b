"""The one loop that plays whole episodes outside training: evaluations, a newcomer's auditions, videos and options."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from copy import deepcopy
from typing import Any, Protocol

import gymnasium as gym
import numpy as np
import torch as th
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from sb3_contrib.qrdqn.policies import QRDQNPolicy
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.dqn.policies import DQNPolicy

from sb3_camrl.multitask.batched.games import BatchGames
from sb3_camrl.multitask.evaluation import EVALUATION_SEED, check_reported
from sb3_camrl.multitask.games import Episodes, Game, Rules, TaskGames, VecEnvGames
from sb3_camrl.multitask.randomness import drawing_from, private_randomness
from sb3_camrl.multitask.spaces import TaskSpaces, stack
from sb3_camrl.multitask.task_set import TaskSet
from sb3_camrl.type_aliases import Keywords

Games = TaskGames | BatchGames | VecEnvGames
Shortcut = Callable[[Any, th.Generator], Any]
"""From one observation in the common space to the action that ``predict`` would give, or None to leave it to that."""


class Playable(Protocol):
    """What a ``Player`` needs of one of our algorithms, beside the policies that ``policies_of`` finds."""

    @property
    def task_names(self) -> list[str]: ...

    @property
    def predict(self) -> Callable[..., tuple[np.ndarray, tuple[np.ndarray, ...] | None]]: ...


def play(games: Games, act: Callable[[Sequence[Game]], None], seed: int) -> Generator[Any, None, None]:
    """Play all episodes, and yield each game after each of its resets and steps. The global generators are left alone.

    :param act: Sets the action of each game that it is given
    """
    with private_randomness(seed), closing(games):
        while True:
            yield from games.start_episodes()
            if not games.playing:
                return
            act(games.playing)
            yield from games.step()


def random_actor(task_spaces: TaskSpaces) -> Callable[[Sequence[Game]], None]:
    """An ``act`` for ``play`` that takes any action which the masks allow, from a generator of its own."""
    space: Any = deepcopy(task_spaces.action)
    space.seed(EVALUATION_SEED)

    def act(games: Sequence[Game]) -> None:
        for game in games:
            if game.masks is None:
                game.choose(space.sample())
            elif isinstance(space, gym.spaces.Discrete):
                game.choose(space.sample(game.masks.astype(np.int8)))
            else:
                sizes = getattr(space, "nvec", [2] * space.shape[0])
                choices = np.split(game.masks, np.cumsum(sizes)[:-1])
                game.choose(np.array([space.np_random.choice(np.flatnonzero(each)) for each in choices], space.dtype))

    return act


def check_tasks_report(tasks: TaskSet, info_keywords: tuple[str, ...], time_limit: int | None) -> None:
    """Before training, refuse a keyword that no task gives in an episode of random actions."""
    missing = set(info_keywords)
    asked = [Episodes(name, name, 1, time_limit, info_keywords=info_keywords) for name in tasks.names]
    act = random_actor(tasks.spaces)
    for episodes in asked:
        if not missing:
            return
        games = TaskGames(tasks, [episodes], EVALUATION_SEED, Rules(contain_faults=True))
        with closing(play(games, act, EVALUATION_SEED)) as steps:
            for game in steps:
                missing -= game.info_values.keys()
                if not missing:
                    return
    check_reported(asked)


def policies_of(model: Any) -> dict[str, BasePolicy]:
    """Each task's policy, for any of our algorithms."""
    own = {name: each.policy for name, each in getattr(model, "models", {}).items()}
    return own or dict.fromkeys(model.task_names, model.policy)


def takes_masks(model: object) -> bool:
    return any(isinstance(policy, MaskableActorCriticPolicy) for policy in policies_of(model).values())


def plays_greedily(policy: BasePolicy) -> bool:
    """Whether evaluation is deterministic by default. Discrete odds are sampled, as their mode can loop in a grid."""
    return isinstance(policy.action_space, gym.spaces.Box) or isinstance(policy, DQNPolicy | QRDQNPolicy)


class Player:
    """A model in the episode loop. It asks each network once a step for all of its actions.

    :param deterministic: By default as ``plays_greedily`` says
    :param find_shortcut: From a task's name and whether it plays deterministically
    """

    def __init__(
        self,
        model: Playable,
        seed: int,
        deterministic: bool | None = None,
        find_shortcut: Callable[[str, bool], Shortcut | None] = lambda task, deterministic: None,
    ) -> None:
        names = model.task_names
        self._model = model
        self._seed = seed
        self._one_hots = dict(zip(names, np.eye(len(names), dtype=np.float32), strict=True))
        self._networks = policies_of(model)
        self._greedy = plays_greedily(self._networks[names[0]]) if deterministic is None else deterministic
        self._shortcuts = {name: find_shortcut(name, self._greedy) for name in names}
        # A stream for each network, so that one task's score does not depend on how the others play.
        self._generators = {each: th.Generator(each.device).manual_seed(seed) for each in self._networks.values()}

    def watch(self, games: Games) -> Generator[Any, None, None]:
        """``play``, with this model."""
        with _held_in_eval_mode(list(self._generators)):
            yield from play(games, self._act, self._seed)

    def _act(self, games: Sequence[Game]) -> None:
        if len(games) == 1:  # as at every step of a suite, where grouping would be much of the time
            self._act_with_one_network(games)
            return
        by_network: dict[BasePolicy, list[Game]] = {}
        for game in games:
            by_network.setdefault(self._networks[game.episodes.player], []).append(game)
        for own in by_network.values():
            self._act_with_one_network(own)

    def _act_with_one_network(self, games: Sequence[Game]) -> None:
        first = games[0]
        shortcut = self._shortcuts[first.episodes.player] if len(games) == 1 else None
        generator = self._generators[self._networks[first.episodes.player]]
        if shortcut and (action := shortcut(first.common_observation(), generator)) is not None:
            first.choose(action)
            return
        with nullcontext() if self._greedy else drawing_from(generator):
            actions = self._predict(games)
        for game, action in zip(games, actions, strict=True):
            game.choose(action)

    def _predict(self, games: Sequence[Game]) -> np.ndarray:
        observations = stack([game.with_task(self._one_hots[game.episodes.player]) for game in games])
        keywords: Keywords = {}
        if games[0].masks is not None:
            keywords["action_masks"] = np.stack([game.masks for game in games])
        if games[0].memory:  # all games take their first step together, so all have one or none has
            memories = zip(*(game.memory for game in games), strict=True)
            keywords["state"] = tuple(np.stack(parts, axis=1) for parts in memories)
            keywords["episode_start"] = np.array([game.length == 0 for game in games])
        actions, state = self._model.predict(observations, deterministic=self._greedy, **keywords)
        for row, game in enumerate(games):
            game.memory = [part[:, row] for part in state or ()]
        return actions


@contextmanager
def _held_in_eval_mode(policies: Sequence[BasePolicy]) -> Iterator[None]:
    """SB3's ``predict`` would set the mode of every layer at every step, which takes longer than the network does."""
    for policy in policies:
        policy.set_training_mode(False)
        vars(policy)["set_training_mode"] = lambda mode: None
    try:
        yield
    finally:
        for policy in policies:
            del policy.set_training_mode
