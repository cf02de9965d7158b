"""From a trained multi-task model to options for a new task."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import gymnasium as gym
import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space

from sb3_camrl.algorithm.base import MultiTaskAlgorithm
from sb3_camrl.algorithm.evaluations import Evaluator
from sb3_camrl.extensions.options.codec import Codec
from sb3_camrl.extensions.options.episodes import Episode, record_episodes
from sb3_camrl.extensions.options.fitting import fit
from sb3_camrl.extensions.options.likelihood import log_likelihood, posterior
from sb3_camrl.extensions.options.networks import OptionNetworks
from sb3_camrl.extensions.options.wrapper import OptionWrapper
from sb3_camrl.multitask.checks import check_count, check_positive
from sb3_camrl.multitask.masks import MASKS_METHOD
from sb3_camrl.multitask.player import takes_masks
from sb3_camrl.multitask.randomness import private_randomness
from sb3_camrl.multitask.task_set import TaskSet


@dataclass(frozen=True)
class Options:
    """The options that ``discover_options`` has fitted. They hold neither the model nor its envs, and can be pickled.

    :param log_likelihood: The log-likelihood of the recorded actions, per step.
    :param usage: The share of the recorded steps that each option explains.
    :param recorded_steps: The steps that recording took, over all tasks.
    """

    log_likelihood: float
    usage: list[float]
    recorded_steps: int
    networks: OptionNetworks = field(repr=False)
    codecs: list[Codec] = field(repr=False)

    def wrap(self, env: gym.Env, max_steps: int = 20, gamma: float = 1.0) -> OptionWrapper:
        """Add the options to an env's actions.

        With k options, ``Discrete(n)`` becomes ``Discrete(n + k)``. A Box is flattened and gains k entries from -1 to
        1, of which the highest starts its option if it is above 0.5. Options draw from a generator of their own, which
        ``reset(seed=...)`` sets and a checkpoint does not hold, so a resumed run is not exact.

        :param env: An env with the action space of one of the model's tasks, and observations of that task's shape.
        :param max_steps: An option is stopped after this many steps.
        :param gamma: Discounts the rewards inside one option. With 1, an episode's return is the task's own.
        :return: The wrapped env. Its ``primitive_steps`` counts the steps of the env inside.
        """
        if not isinstance(env, gym.Env):
            raise TypeError(f"env must be one Gymnasium env, not {env!r}.")
        for codec in self.codecs:
            if codec.fits(env.observation_space, env.action_space):
                return OptionWrapper(env, self.networks, codec, max_steps, gamma)
        known = dict.fromkeys(f"{codec.observation_space} with {codec.action_space}" for codec in self.codecs)
        raise ValueError(
            f"env has the spaces {env.observation_space} with {env.action_space}, "
            f"but the options were fitted to {', or '.join(known)}."
        )


def discover_options(
    model: MultiTaskAlgorithm,
    n_options: int = 4,
    *,
    n_episodes: int = 25,
    max_episode_steps: int = 500,
    n_iterations: int = 200,
    learning_rate: float = 1e-2,
    net_arch: Sequence[int] = (64,),
    seed: int = 0,
) -> Options:
    """Fit options to episodes of a model's tasks, by DDO (Fox et al. 2017, arXiv 1703.08294).

    The tasks share the options, and each has its own chooser. Recording plays the tasks as ``evaluate`` does, but
    without the model's ``max_episode_steps``. The model and the global random numbers are left as they were.

    :param model: A trained multi-task model, such as ``CAMRL``, with Discrete or Box actions.
    :param n_options: How many options all tasks share.
    :param n_episodes: Episodes to record per task.
    :param max_episode_steps: Recording cuts an episode off here.
    :param n_iterations: Steps of Adam on the likelihood, each on up to 32 episodes. 100 steps that imitate clusters of
        actions come before them.
    :param learning_rate: The learning rate of Adam.
    :param net_arch: The hidden layers of the options' network, and of the choosers'.
    :param seed: The seed of the episodes and of the fit.
    :return: The options, which can be pickled. Their ``wrap(env)`` adds them to an env's actions.
    """
    check_count("n_options", n_options)
    check_count("n_episodes", n_episodes)
    check_count("max_episode_steps", max_episode_steps)
    check_count("n_iterations", n_iterations)
    check_positive("learning_rate", learning_rate)
    check_count("seed", seed, minimum=0)
    if not isinstance(net_arch, list | tuple):
        raise ValueError(f"net_arch must be a list of layer widths, not {net_arch!r}.")
    for width in net_arch:
        check_count("Each width in net_arch", width)
    task_set = _checked_task_set(model)
    with private_randomness(int(seed)):
        codecs, episodes = _record(model, task_set, n_episodes, max_episode_steps, int(seed))
        discrete = isinstance(task_set.action_space, spaces.Discrete)
        networks = OptionNetworks(episodes, int(n_options), discrete, list(net_arch))
        fit(networks, episodes, n_iterations, learning_rate)
    with th.no_grad():
        terms, lengths = networks.terms(episodes)
    n_steps = int(lengths.sum())
    usage = posterior(terms, lengths).sum(dim=(0, 1))
    per_step = log_likelihood(terms, lengths).sum().item() / n_steps
    return Options(per_step, (usage / usage.sum()).tolist(), n_steps, networks, codecs)


def _checked_task_set(model: MultiTaskAlgorithm) -> TaskSet:
    if not hasattr(model, "task_names"):
        raise TypeError(f"model must be a multi-task model such as CAMRL or Independent, not {type(model).__name__}.")
    task_set = Evaluator(model).own_task_set("discover_options", "Put them inside the tasks' functions.")
    if not isinstance(task_set.action_space, spaces.Discrete | spaces.Box):
        raise ValueError(f"Options need Discrete or Box actions, and the model's tasks have {task_set.action_space}.")
    observed = task_set.observation_space
    if any(map(is_image_space, observed.values() if isinstance(observed, spaces.Dict) else [observed])):
        raise ValueError("Options cannot read images, which the model's tasks observe. Wrap the tasks to give vectors.")
    if takes_masks(model) and (masked := task_set.having(MASKS_METHOD)):
        raise ValueError(
            f"Options know no action masks, and would take actions that the tasks {masked} forbid. "
            "Train with 'PPO' on tasks that accept every action."
        )
    return task_set


def _record(
    model: MultiTaskAlgorithm, task_set: TaskSet, n_episodes: int, max_steps: int, seed: int
) -> tuple[list[Codec], list[Episode]]:
    common = task_set.spaces
    codecs = []
    episodes = []
    for index, name in enumerate(task_set.names):
        codec = Codec(name, common, common.own_observations[name], common.own_actions[name])
        codecs.append(codec)
        episodes += record_episodes(
            Evaluator(model), task_set, codec, n_episodes, max_steps, seed * len(task_set) + index
        )
    return codecs, episodes
