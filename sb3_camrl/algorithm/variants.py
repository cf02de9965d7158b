"""Policies for variants that were never trained, from those of the tasks whose contexts are near."""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_camrl.algorithm import building, editing
from sb3_camrl.algorithm.parts import Parts
from sb3_camrl.algorithm.pools import join_variants
from sb3_camrl.curriculum.contexts import Context, Contexts, read_context
from sb3_camrl.exporting.stock import stock_model
from sb3_camrl.learners.blending import blend_into, can_blend
from sb3_camrl.learners.learner import Learner
from sb3_camrl.learners.off_policy import OffPolicyLearner
from sb3_camrl.multitask.randomness import private_randomness

# In ranges of a key, beyond its trained values
_OUTSIDE = 0.1
_FAR_OUTSIDE = 1.0


class Blend(NamedTuple):
    """:param anchor: The task whose name, settings and spaces the learner has"""

    learner: Learner
    anchor: int


def contexts_of(parts: Parts, action: str) -> Contexts:
    if (by_task := parts.settings.own["contexts"]) is None:
        raise ValueError(
            f"{action} needs the tasks' own contexts. Give contexts={{{parts.names[0]!r}: {{'mass': 1.5}}, ...}} to "
            "the constructor, or to load."
        )
    return Contexts(by_task)


def for_context(model: BaseAlgorithm, parts: Parts, given: object) -> BaseAlgorithm:
    contexts = contexts_of(parts, "for_context")
    context = read_context(given, contexts.keys, "The context")
    parts.tasks.check_exportable("for_context")
    excess, words = contexts.outside(context)
    if excess > _FAR_OUTSIDE:
        raise ValueError(f"{words}, and too far for a policy without training. Use add_task(name, task, context=...).")
    if excess > _OUTSIDE:
        warnings.warn(f"{words}, so the policy is that of the range's edge. Test it before use.", stacklevel=3)
    blend = _at_context(model, parts, contexts, context, list(range(len(parts.names))))
    return stock_model(blend.learner, parts.tasks.spaces)


def admit_at_context(model: BaseAlgorithm, parts: Parts, candidate: editing.Candidate) -> int | None:
    """Add a task that starts from the policy for its context. Returns the nearest task, if any has its network."""
    contexts = contexts_of(parts, "add_task(context=...)")
    *_, context = candidate.settings.own["contexts"].values()
    alike = [task for task, each in enumerate(parts.group.learners) if each.layout == candidate.layout]
    if not alike:
        warnings.warn("No task has the new one's network, so it starts from scratch.", stacklevel=3)
        editing.admit(model, parts, candidate)
        return None
    excess, words = contexts.outside(context)
    if excess > _FAR_OUTSIDE:
        warnings.warn(f"{words}, so the task starts from the policy of the range's edge.", stacklevel=3)
    blend = _at_context(model, parts, contexts, context, alike)
    editing.admit(model, parts, candidate, blend.learner)
    newcomer = parts.group.learners[-1]
    if join_variants(parts, len(parts.names) - 1, blend.anchor):
        newcomer.corrections.restore(blend.learner.corrections.state())
        newcomer.model._n_updates = parts.group.learners[blend.anchor].model._n_updates  # a pool has one count
    if isinstance(newcomer, OffPolicyLearner):
        newcomer.hold_actor()
    return blend.anchor


def _at_context(model: BaseAlgorithm, parts: Parts, contexts: Contexts, context: Context, tasks: list[int]) -> Blend:
    nearest = tasks[int(contexts.distances_to(context)[tasks].argmin())]
    return blend_around(model, parts, nearest, lambda related: contexts.shares(context, related))


def blend_around(
    model: BaseAlgorithm, parts: Parts, anchor: int, shares_of: Callable[[list[int]], np.ndarray]
) -> Blend:
    """A new learner between the anchor's and those of the tasks whose networks are related to it.

    :param shares_of: From those tasks to their shares
    """
    parts.fetch()
    learners = parts.group.learners
    learners[anchor].take_edits()
    if learners[anchor].has_other_layers():
        raise ValueError(f"The layers of task {parts.names[anchor]!r} were changed by hand. Use policy_kwargs instead.")
    tasks = list(range(len(learners)))
    mates = parts.curriculum.roster.pooling.among(anchor, tasks) if parts.curriculum else []
    related = [task for task in tasks if can_blend(learners[anchor], learners[task], task in mates)]
    with private_randomness(0):
        learner = building.new_learner(model, parts.tasks, anchor, parts.settings, parts.group.normalizer)
    blend_into(learner, [learners[task] for task in related], shares_of(related))
    return Blend(learner, anchor)
