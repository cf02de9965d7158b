"""The CAMRL paper's ten Ravens tasks as a suite."""

import os
from collections.abc import Sequence
from functools import partial

import gymnasium as gym

from sb3_camrl.multitask.checks import check_choice
from sb3_camrl.multitask.task_set import TaskSet
from sb3_camrl.suites.ravens.checkout import find_checkout
from sb3_camrl.suites.ravens.task import MAX_OBJECTS, RavensTask
from sb3_camrl.suites.suite import chosen_names, suite_env

RAVENS10 = tuple(MAX_OBJECTS)
TIMEOUT = 300.0  # seconds; a reset renders the table once for each object that it lays out


def make_suite(
    checkout: str | os.PathLike | None = None,
    tasks: Sequence[str] = RAVENS10,
    observation: str = "poses",
    render_mode: str | None = None,
) -> gym.Env:
    names = chosen_names("A Ravens task", tasks, RAVENS10)
    check_choice("observation", observation, ["poses", "image"])
    root = str(find_checkout(checkout))
    factories = {name: partial(RavensTask, root, name, observation) for name in names}
    sources = TaskSet(factories, isolate=True, timeout=TIMEOUT).sources
    arguments = {"checkout": root, "tasks": names, "observation": observation}
    return suite_env("Ravens-v0", sources, render_mode, arguments=arguments)


def ravens_suite(
    checkout: str | os.PathLike | None = None, tasks: Sequence[str] = RAVENS10, observation: str = "poses"
) -> TaskSet:
    """Make a set of the CAMRL paper's ten Ravens tasks, or some of them, with each env in a process of its own.

    An action is six numbers in [-1, 1]: x, y and yaw of the pick, then of the place. In sweeping-piles they are the
    ends of a push, and yaw has no effect. The height is that of the surface at x and y.
    ``env.get_wrapper_attr("expert_action")()`` gives the action of Ravens' scripted expert, or None if it gives up.

    The reward is Ravens' own gain in progress, which sums to 1, and success is a return above 0.99. An episode is
    truncated at Ravens' limit of 3 to 30 steps, and terminates without success if the arm gets stuck. Ravens gives up
    on a motion after 5 s by the clock. Here the limit counts physics steps, so a busy machine plays the same episode.
    Objects get 10 simulated seconds to come to rest, kits use Ravens' training shapes, and an env's timeout is 300 s.

    Give SAC a ``buffer_size``, since its default would take 45 GB for the poses of all ten tasks.

    :param checkout: The path of a clone of https://github.com/google-research/ravens, whose package on PyPI lacks the
        assets. A saved model holds this path. If the clone has moved, use ``load(path, tasks=ravens_suite(...))``.
    :param tasks: The tasks' names, by default all ten
    :param observation: "poses" is eleven numbers an object: x, y, z, the yaw's cosine and sine, and the size and colour
        of its first shape. Fixed objects come first, and absent ones are zeros. "image" is the workspace from above, 48
        x 96 in RGB at about 1 cm a pixel.
    :return: A ``TaskSet``, which any of the models takes as ``tasks``
    """
    return TaskSet(make_suite(checkout, tasks, observation))
