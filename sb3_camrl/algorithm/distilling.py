"""One policy for all tasks. It plays them, and imitates what each task's own policy would have done (DAgger)."""

import math
import warnings
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch as th

from sb3_camrl.algorithm.evaluations import Evaluator
from sb3_camrl.algorithm.parts import Parts
from sb3_camrl.algorithm.progress import Bars
from sb3_camrl.algorithm.variants import blend_around
from sb3_camrl.exporting.stock import stock_model
from sb3_camrl.learners.building import task_learner
from sb3_camrl.learners.imitation import imitation_loss, policy_vectors
from sb3_camrl.learners.learner import Learner
from sb3_camrl.learners.parameters import actor_parameters
from sb3_camrl.multitask.checks import check_count
from sb3_camrl.multitask.evaluation import EVALUATION_SEED, summarise
from sb3_camrl.multitask.games import EnvGame, Episodes, Game
from sb3_camrl.multitask.player import plays_greedily, random_actor
from sb3_camrl.multitask.randomness import private_randomness
from sb3_camrl.multitask.spaces import Observation, map_arrays, stack
from sb3_camrl.teaching.conversions import as_in_training, mean_the_same
from sb3_camrl.teaching.examples import Examples
from sb3_camrl.type_aliases import State

_VISITS = 5  # to each task, with a better policy each time
_TASKS_AT_ONCE = 16
_STEPS_PER_GRADIENT_STEP = 8
_BATCH_SIZE = 256
_LEARNING_RATE = 2e-3  # it falls to 0
_MOST_BYTES = 2**30  # of examples
_SHORTFALL = 0.1  # of the way from a random policy to a task's own
_UNEXPLAINED = 0.1  # of the variance of the tasks' actions, that one policy cannot follow where they conflict


def distill(model: Any, parts: Parts, steps: int, n_eval_episodes: int, bars: Bars) -> Any:
    _check(parts, steps, n_eval_episodes)
    with private_randomness(np.random.default_rng(model.seed).integers(2**31).item()):
        student = Student(model, parts)
        stock_model(student.learner, parts.tasks.spaces)  # so that a refusal comes first
        with bars:
            student.learn(int(steps), partial(bars.show, bars.add_bar("distill", int(steps))))
            scores = student.scores(n_eval_episodes, partial(bars.show, bars.add_bar("score", 3, "policies")))
        warning = student.shortfall(scores)
    if warning:
        warnings.warn(warning, stacklevel=3)
    distilled: Any = stock_model(student.learner, parts.tasks.spaces)
    distilled.num_timesteps = student.steps_taken
    distilled.task_scores = scores
    return distilled


def _check(parts: Parts, steps: int, n_eval_episodes: int) -> None:
    check_count("steps, which all tasks share,", steps, minimum=len(parts.names))
    check_count("n_eval_episodes", n_eval_episodes)
    parts.tasks.check_exportable("distill", "Put them inside the tasks' functions.")
    if parts.group.learners[0].memory_size:
        raise ValueError("distill needs policies without memory, and these are recurrent.")
    first, *others = parts.names
    for spaces, with_bounds in ((parts.tasks.spaces.own_observations, False), (parts.tasks.spaces.own_actions, True)):
        for name in others:
            if not mean_the_same(spaces[name], spaces[first], with_bounds):
                raise ValueError(
                    f"distill needs the same spaces in all tasks, but {first!r} has {spaces[first]} and {name!r} has "
                    f"{spaces[name]}."
                )


def table(scores: dict[str, State]) -> str:
    shown = [name if name.isprintable() else repr(name) for name in scores]
    width = max(map(len, ["task", *shown]))
    lines = [f"{'task':<{width}}  {'distilled':>10}  {'own policy':>10}  {'random':>10}"]
    for name, each in zip(shown, scores.values(), strict=True):
        returns = (f"{each[key]:>10.2f}" for key in ("mean_return", "own_return", "random_return"))
        lines.append("  ".join([f"{name:<{width}}", *returns]))
    return "\n".join(lines)


class Student:
    """The one policy. It starts as the mean of the tasks' related networks, or from scratch beside a shared one."""

    def __init__(self, model: Any, parts: Parts) -> None:
        self._parts = parts
        self._evaluator = Evaluator(model)
        self._task_set = parts.tasks.task_set
        self.learner = self._new_learner(model)
        self.steps_taken = 0
        self._examples = Examples(most_rows=10**9, most_bytes=_MOST_BYTES)
        self._latest_visit: dict[str, tuple[Observation, np.ndarray]] = {}
        self._optimizer = th.optim.Adam(actor_parameters(self.learner.model))
        self._errors: dict[str, float] = {}  # by task, the standard error of its gap to its own policy

    def _new_learner(self, model: Any) -> Learner:
        parts = self._parts
        first = parts.group.learners[0]
        if not first.shared:
            middle = len(parts.names) // 2
            return blend_around(model, parts, middle, lambda related: np.ones(len(related))).learner
        spec = first.settings.spec
        plain = {"policy_kwargs": None, "ent_coef": first.model.ent_coef}
        spec = replace(spec, policy=None, kwargs=spec.kwargs | plain)
        return task_learner(parts.tasks, 0, spec, first.pooled, 1, None, model.device)

    def _act(self, games: Sequence[Game]) -> None:
        observations = stack([game.common_observation() for game in games])
        masks = [np.stack([game.masks for game in games])] if self.learner.masked else []
        actions = self.learner.predict(observations, plays_greedily(self.learner.model.policy), *masks)
        for game, action in zip(games, actions, strict=True):
            game.choose(action)

    def learn(self, steps: int, show: Callable[[int], None]) -> None:
        names = self._parts.names
        steps_left = {name: len(range(task, steps, len(names))) for task, name in enumerate(names)}
        visit_steps = math.ceil(steps / len(names) / _VISITS)
        while waiting := [task for task in np.random.permutation(len(names)) if steps_left[names[task]] > 0]:
            for start in range(0, len(waiting), _TASKS_AT_ONCE):
                earlier = self.steps_taken
                self._visit([names[task] for task in waiting[start : start + _TASKS_AT_ONCE]], visit_steps, steps_left)
                self._fit(earlier, steps, show)

    def _visit(self, tasks: list[str], least_steps: int, steps_left: dict[str, int]) -> None:
        """Play whole episodes of each task, as far as its steps go, and ask its policy about all that was seen."""
        limit = self._parts.settings.run.max_episode_steps or math.inf
        seen: dict[str, list[tuple[Observation, Any]]] = {task: [] for task in tasks}
        seed = np.random.randint(2**31)

        def act(games: Sequence[EnvGame]) -> None:
            self._act(games)
            for game in games:
                task = game.episodes.task
                steps_left[task] -= 1
                seen[task].append((_copy(game.common_observation()), game.masks))
                game.episodes.time_limit = int(min(limit, game.length + 1 + max(steps_left[task], 0)))
                if len(seen[task]) >= least_steps or steps_left[task] <= 0:
                    game.episodes_left = 1

        asked = [Episodes(task, task, least_steps) for task in tasks]
        self._play(asked, seed, act)
        for task, rows in seen.items():
            observations = as_in_training(self._parts.tasks.spaces, stack([observation for observation, _ in rows]))
            masks = np.stack([masks for _, masks in rows]) if self.learner.masked else None
            self._latest_visit[task] = observations, self._vectors_of(task, observations, masks)
            self._examples.add(*self._latest_visit[task])
            self.steps_taken += len(rows)

    def _play(self, asked: list[Episodes], seed: int, act: Callable[..., None] | None) -> list[Episodes]:
        with closing(self._evaluator.watch_own_envs(self._task_set, asked, seed, act=act)) as games:
            for _ in games:
                pass
        return asked

    def _vectors_of(self, task: str, observations: Observation, masks: np.ndarray | None = None) -> np.ndarray:
        """What the task's own policy does."""
        teacher = self._parts.acting_for(task)
        spaces = self._parts.tasks.spaces
        if teacher.shared:
            n_rows = len(next(iter(observations.values())) if isinstance(observations, dict) else observations)
            one_hots = np.eye(len(spaces.names), dtype=np.float32)[[spaces.index(task)] * n_rows]
            observations = spaces.with_task(observations, one_hots)
        return policy_vectors(teacher.model.policy, teacher.standardizer(observations), masks)

    def _fit(self, earlier: int, steps: int, show: Callable[[int], None]) -> None:
        """:param earlier: How many of all the ``steps`` were taken before the new ones"""
        n_updates = math.ceil((self.steps_taken - earlier) / _STEPS_PER_GRADIENT_STEP)
        for progress in np.linspace(earlier / steps, self.steps_taken / steps, n_updates, endpoint=False):
            show(round(float(progress) * steps))
            self._optimizer.param_groups[0]["lr"] = _LEARNING_RATE * max(1 - float(progress), 0)
            observations, vectors = self._examples.sample(_BATCH_SIZE)
            self._optimizer.zero_grad()
            imitation_loss(self.learner.model.policy, self.learner.standardizer(observations), vectors).backward()
            self._optimizer.step()
        show(self.steps_taken)

    def scores(self, n_episodes: int, show: Callable[[int], None]) -> dict[str, State]:
        """By task, on the episodes of ``evaluate``."""
        actors = self._act, None, random_actor(self._parts.tasks.spaces)
        played = []
        for act in actors:
            played.append(self._play(self._evaluator.episodes(n_episodes), EVALUATION_SEED, act))
            show(len(played))
        distilled, own, random = map(summarise, played)
        for first, second in zip(*played[:2], strict=True):
            gaps = np.subtract(first.returns, second.returns)
            self._errors[first.task] = float(gaps.std()) / math.sqrt(n_episodes)
        return {
            task: {
                "mean_return": distilled.mean_return[task],
                "own_return": own.mean_return[task],
                "random_return": random.mean_return[task],
                "success_rate": distilled.success_rate[task],
                "own_success_rate": own.success_rate[task],
            }
            for task in self._parts.names
        }

    def shortfall(self, scores: dict[str, State]) -> str | None:
        """In words, where it is clearly behind the tasks' own policies, and whether that is because they conflict."""
        shares = {}
        for task, each in scores.items():
            gap = each["own_return"] - each["mean_return"]
            way = each["own_return"] - each["random_return"]
            if way > 0 and gap - self._errors[task] > _SHORTFALL * way:
                shares[task] = gap / way
        if not shares:
            return None
        worst = max(shares, key=shares.__getitem__)
        behind = f"The distilled policy falls short of the own policies of the tasks {list(shares)}"
        observations, wanted = self._latest_visit[worst]
        given = policy_vectors(self.learner.model.policy, self.learner.standardizer(observations))
        distances = {task: _distance(self._vectors_of(task, observations), wanted) for task in scores}
        foe = max(distances, key=distances.__getitem__)
        bar = _UNEXPLAINED * self._examples.rows(slice(len(self._examples)))[1].var(axis=0).sum()
        if foe == worst or min(_distance(given, wanted), distances[foe]) <= bar:
            return f"{behind}. More steps may close the gap."
        return (
            f"{behind}, since the tasks conflict: {worst!r} and {foe!r} act differently on the same observations. "
            "Let the observations show which variant it is, or use each task's own policy."
        )


def _distance(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.square(first - second).sum(axis=1).mean())


def _copy(observation: Observation) -> Observation:
    """An env may write its next observation into the same array."""
    return map_arrays(np.array, observation)
