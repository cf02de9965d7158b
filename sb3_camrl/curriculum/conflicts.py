"""Which variants of a simulator conflict, as a few hundred steps of each show.

Two groups conflict if what the steps of one say is the opposite of what happens in the other: about the effect of an
action, about what is rewarded, or about whether an early end pays. Each question is a ridge regression of outcomes y
on features X. With b = X'y over a group's steps and G = X'X over those of all, the groups' agreement is b_1' G^-1 b_2.

If all outcomes follow one linear function of the features, that is never below 0, whichever states each group has
visited. So a task that has only been elsewhere is not taken for a foe.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sb3_camrl.curriculum.messages import Sample

_WIDEST = 24  # wider observations and actions are projected, which bounds the cost
_N_WAVES = 128  # random features, for what is not linear
_N_ACTION_WAVES = 8  # by which the effect of an action may depend on the state
_RIDGE = 1e-3  # for each row
_CORRELATION = -0.2  # of a group's outcomes with what the other predicts, below which the two conflict
_SURE = 4.0  # standard errors
_REWARDS_APART = 10  # the factor beyond which the larger rewards would drown the smaller in one critic


class Regression(NamedTuple):
    """One task's rows."""

    features: np.ndarray
    outcomes: np.ndarray


def agreeing_groups(samples: list[Sample]) -> list[list[int]]:
    """The places of the samples, in groups within which no conflict shows."""
    places = np.arange(len(samples))
    for regressions in _questions(samples) if len(samples) > 1 else ():
        if (is_foe := opposed(regressions)) is not None:
            sides = places[is_foe], places[~is_foe]
            return [side[group].tolist() for side in sides for group in agreeing_groups([samples[at] for at in side])]
    return [places.tolist()]


def groups_by_scale(samples: list[Sample]) -> list[list[int]]:
    """The places of the samples, in groups whose rewards are of like size. One without any goes with the largest."""
    paid = [np.abs(each.rewards[each.rewards != 0]) for each in samples]
    sizes = np.array([np.median(each) if len(each) else 0.0 for each in paid])
    sizes[sizes == 0] = sizes.max(initial=0)
    groups: list[list[int]] = []
    for place in np.argsort(-sizes, kind="stable").tolist():
        if groups and _REWARDS_APART * sizes[place] >= sizes[groups[-1][0]]:
            groups[-1].append(place)
        else:
            groups.append([place])
    return list(map(sorted, groups))


def opposed(regressions: list[Regression]) -> np.ndarray | None:
    """By task, whether it is on one side of the likeliest split. None if the two sides do not clearly conflict."""
    features = np.vstack([each.features for each in regressions])
    gram = features.T @ features + _RIDGE * len(features) * np.eye(features.shape[1])
    products = np.stack([each.features.T @ each.outcomes for each in regressions])
    shares = np.linalg.inv(gram) @ products  # of the coefficients that fit all tasks
    agreement = np.einsum("sfo,tfo->st", products, shares)
    np.fill_diagonal(agreement, 0)
    side = np.linalg.eigh(agreement).eigenvectors[:, -1] > 0
    if side.all() or not side.any():
        return None
    for own in (side, ~side):
        others_say = shares[~own].sum(axis=0)
        members = [regressions[task] for task in np.flatnonzero(own)]
        predicted = np.vstack([each.features @ others_say for each in members])
        if not _contradict(predicted, np.vstack([each.outcomes for each in members])):
            return None
    return side


def _contradict(predicted: np.ndarray, outcomes: np.ndarray) -> bool:
    by_row = (predicted * outcomes).sum(axis=1)
    most = np.linalg.norm(predicted, axis=0) @ np.linalg.norm(outcomes, axis=0)
    is_strong = by_row.sum() < _CORRELATION * most
    return bool(is_strong and by_row.sum() < -_SURE * np.linalg.norm(by_row))


def _questions(samples: list[Sample]) -> Iterator[list[Regression]]:
    """The effect of an action, what is rewarded, and whether an early end pays."""
    rng = np.random.default_rng(0)
    states = _standardised([each.observations for each in samples], rng)
    changes = _standardised([each.results - each.observations for each in samples], rng)
    actions = _standardised([each.actions for each in samples], rng)
    yield _effects(states, actions, changes, rng)

    steps = [np.hstack(parts) for parts in zip(states, actions, changes, strict=True)]
    features = [np.hstack(parts) for parts in zip(steps, _waves(steps, _N_WAVES, rng), strict=True)]
    rewards = [each.rewards for each in samples]
    ends = [each.terminated * _pay_for_going_on(each) for each in samples]
    for outcomes in (rewards, ends):
        yield list(map(_from_step_to_step, features, outcomes))


def _pay_for_going_on(sample: Sample) -> float:
    """The sign of the reward of a step that ends no episode, or 0 if that is unclear."""
    rewards = sample.rewards[sample.terminated == 0]
    return np.sign(rewards.mean()) if len(rewards) and abs(rewards.mean()) > rewards.std() / 2 else 0.0


def _effects(
    states: list[np.ndarray], actions: list[np.ndarray], changes: list[np.ndarray], rng: np.random.Generator
) -> list[Regression]:
    """Of the part of each action that its state does not predict, on that part of the state's change."""
    choices = list(map(_unexplained, actions, states))
    effects = _standardised(list(map(_unexplained, changes, states)), rng)
    regressions = []
    for choice, waves, effect in zip(choices, _waves(states, _N_ACTION_WAVES, rng), effects, strict=True):
        by_state = (choice[:, :, None] * waves[:, None]).reshape(len(choice), -1)
        regressions.append(Regression(np.hstack([choice, by_state]), effect))
    return regressions


def _from_step_to_step(features: np.ndarray, outcomes: np.ndarray) -> Regression:
    """Differences are free of the task's offset, and depend less on each other. They are brought to one scale."""
    moves = np.diff(features, axis=0)
    lengths = np.linalg.norm(moves, axis=1, keepdims=True)
    weights = 1 / (lengths + np.median(lengths) + 1e-8)  # or the jumps between episodes would outweigh the rest
    differences = weights * np.diff(outcomes, axis=0)
    return Regression(weights * moves, differences / (differences.std() or 1))


def _standardised(by_task: list[np.ndarray], rng: np.random.Generator) -> list[np.ndarray]:
    """With one mean and std for all tasks."""
    rows = np.vstack(by_task, dtype=float)
    stds = rows.std(axis=0)
    rows = (rows - rows.mean(axis=0)) / np.where(stds > 1e-8, stds, np.inf)
    if (width := rows.shape[1]) > _WIDEST:
        rows = rows @ rng.normal(0, width**-0.5, (width, _WIDEST))
    return np.split(rows, np.cumsum(list(map(len, by_task)))[:-1])


def _waves(by_task: list[np.ndarray], number: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Random Fourier features (Rahimi and Recht 2007)."""
    width = by_task[0].shape[1]
    directions = rng.normal(0, width**-0.5, (width, number))
    phases = rng.uniform(0, 2 * np.pi, number)
    return [np.cos(rows @ directions + phases) for rows in by_task]


def _unexplained(values: np.ndarray, states: np.ndarray) -> np.ndarray:
    """What is left by a linear fit."""
    inputs = np.column_stack([states, np.ones(len(states))])
    return values - inputs @ np.linalg.lstsq(inputs, values, rcond=None)[0]
