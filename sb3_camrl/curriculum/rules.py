"""The settings of the curriculum that spends the budget, and its exact rules. docs/curriculum.md has the terms.

Rest. A task is examined once it has had 20 episodes, of which at most 3 failed among the latest. The exam has 10
episodes or, if they are short, up to 40, and allows no failure. A ``TaskFamily`` never rests, since its episodes are
only of the members that its sampler has come to. Steps that no unsolved task needs go to the resting task with the
weakest record. Its policy plays more episodes on trial, and is then kept aside while the task learns on for a turn. The
new policy takes its place only if it does better on as many episodes, by success and then by return. After
``set_env``, or a ``load`` that gives tasks or changes what counts as success, a resting task plays one more exam, and
learns again if it fails over a quarter. The other tasks start a new record with the policies that they have.
That exam also follows if a task's success falls by 0.5 while it learns on, since its env may have changed by itself.

Order. Each new policy first learns for half a turn. After that, the tasks with the fewest setbacks go first, then the
easiest by the priors, and then the nearest to mastery. Among tasks with sparse rewards and no success yet, short
episodes go first. A setback is a restart, four turns without a rise, or eight without success. A task has risen if the
mean return of its latest 20 episodes beats its best by a twentieth of the way from its lowest episode, or their success
by 0.1. Steps without a rise count only up to the end of its latest episode.

Adoption. An audition has four episodes. The likeliest pairs go first, by the matrix of priors or else the probes, and
by how often the teacher has succeeded elsewhere. Auditions take about 8% of the steps at most, or 20% if all rewards
are sparse. The pupil adopts the teacher's weights if the teacher's success, counted with one more failure, is 0.15
above the pupil's best rate. A pupil with a shaped reward and next to no success also does if the teacher earns five
times as much above its lowest return. It gets fresh optimizers, an empty buffer and a new clock. Off-policy it warms up
with the teacher's policy, which holds still for 500 updates while the critics adjust. From then on only that teacher
pulls it. If it is worse than before after two turns, it returns to its own weights.

Restarts. A task without success starts again once it has not risen for eight turns, or for two if its return is flat,
as in a trap. If it starts from scratch, it is not pulled. During ``learn``, callbacks see the policy that is learning.
When ``learn`` ends, a task that is behind a policy that was replaced, or with sparse rewards well behind its best, gets
that one back, and the next call goes on with the one that was learning. A file that a callback saves loads as if
``learn`` had ended there, unless the callback has just called ``predict`` or ``evaluate``: then it holds the policies
that acted. A policy that you import, set or freeze, or that reaches a callback's threshold, is never replaced.

Pools. Variants start in one, as docs/variants.md says. Of what follows, only the companion and the rules for leaving
bear on those. Other pools form among tasks with sparse rewards, which change on fewer than 15% of the first steps.

- The teacher need not rest yet: a success of 0.8 on its own task will do. Its audition has up to 16 episodes if they
  are short. Its success there must pass the pupil's present one by 0.15, or at all if the pupil has stalled. It must
  also pass 0.21, unless the pupil has played 16 episodes and won at most one of its latest 80. A pupil that is still
  alone tries its teachers again every few turns.
- While any member is unsolved, the latest to be mastered stays in the pool, since its steady rewards keep the policy
  sound. The policy that passed its exam is kept aside. It is replaced only by one that beats it in an exam or, when
  ``learn`` ends, by the pool's if that has succeeded 100 times in a row with no lower return.
- A member whose success falls 0.5 below its best, two turns or more after joining, leaves and returns to its best
  weights. One also leaves for a teacher from outside that beats its best.
- Off-policy, a batch has ``batch_size`` rows of each member. PPO's minibatch is shared out among them, with at least 32
  rows each, and advantages are normalised by task. A pool gets no pulls and no probes.
- Tasks stay apart if their ``task_kwargs`` or their workers differ, or if they have a hook, prioritised replay, memory,
  other layers or optimizers, or an imported or frozen policy. So do families, and tasks with neither a success signal
  nor a threshold.

Tasks without a success signal keep pace with an equal share of the steps, and are never taken to be stuck. Steps that
others free go first to unsolved tasks with a signal, and then to those without one that still rise. One that has risen
and then stood still for four turns keeps half a share until it rises again. A task with only a ``reward_threshold``
keeps pace too, unless ``tasks_at_once`` is given, and can also rest, teach and restart.
"""

import math
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real

from sb3_camrl.curriculum.messages import check_known
from sb3_camrl.type_aliases import KeywordMap

OFF_POLICY_TURN = 6_000
ON_POLICY_TURN = 10_000
TRANSFERS = ("adoption", "pooling")  # CAMRL's alone


@dataclass(frozen=True)
class CurriculumSettings:
    """``help(Independent)`` and ``help(CAMRL)`` explain each one."""

    rest: bool = False
    aim: str = "return"
    tasks_at_once: int | None = None
    turn_steps: int = OFF_POLICY_TURN
    restarts: bool = True
    reward_threshold: float | Mapping[str, float] | None = None
    adoption: bool = False
    pooling: bool | Sequence[Sequence[str]] = False

    def __post_init__(self) -> None:
        if self.aim not in ("return", "success"):
            raise ValueError(f"aim must be 'return' or 'success', not {self.aim!r}.")
        for name in ("rest", "restarts", "adoption"):
            if not isinstance(value := getattr(self, name), bool):
                raise ValueError(f"{name} must be True or False, not {value!r}.")
        for name in ["turn_steps"] + ["tasks_at_once"] * (self.tasks_at_once is not None):
            if isinstance(value := getattr(self, name), bool) or not isinstance(value, Integral) or int(value) < 1:
                raise ValueError(f"{name} must be a whole number of at least 1, not {value!r}.")

    @classmethod
    def among(cls, settings: KeywordMap, chosen: Container[str]) -> "CurriculumSettings":
        """:param chosen: The names of those that the user has just given"""
        own = cls(**{name: settings[name] for name in vars(cls()) if name in settings})
        asked = sorted(
            name for name, value in vars(own).items() if name in chosen and value is not None and value is not False
        )
        if asked and not own.rest:
            raise ValueError(f"{asked[0]} acts only with rest=True.")
        return own

    def given_pools(self, names: list[str]) -> list[list[int]] | None:
        """Those that the user has listed, or None if ``pooling`` is True or False."""
        if isinstance(self.pooling, bool):
            return None
        if not isinstance(self.pooling, list | tuple) or not all(
            isinstance(each, list | tuple) for each in self.pooling
        ):
            raise ValueError(
                f"pooling must be True, False or lists of tasks, such as [{names[:2]}], not {self.pooling!r}."
            )
        listed = [name for pool in self.pooling for name in pool]
        check_known("pooling", map(str, listed), names)
        if len(set(listed)) < len(listed):
            raise ValueError(f"pooling has task {max(listed, key=listed.count)!r} more than once.")
        return [list(map(names.index, pool)) for pool in self.pooling]

    def thresholds(self, names: list[str]) -> dict[str, float]:
        given = self.reward_threshold
        by_task = dict(given) if isinstance(given, Mapping) else {} if given is None else dict.fromkeys(names, given)
        check_known("reward_threshold", by_task, names)
        for value in by_task.values():
            if isinstance(value, bool) or not isinstance(value, Real) or math.isnan(value):
                raise ValueError(f"reward_threshold must be a number, or map tasks to numbers, not {value!r}.")
        return by_task
