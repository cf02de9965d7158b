"""Every value that a search can propose builds a model, without a word that it has no effect."""

from functools import partial

import pytest
from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.buffers import ReplayBuffer

from sb3_camrl import CAMRL, Distral, Independent, MultiTaskPPO
from sb3_camrl.compare.search_spaces import search_space
from sb3_camrl.registry import ALGORITHMS
from tests.learners.needs import Goal
from tests.toys import Aim

CHOICE = partial(Aim, actions=spaces.Discrete(2))
LEAN = {"optimize_memory_usage": True, "replay_buffer_kwargs": {"handle_timeout_termination": False}}


@pytest.mark.filterwarnings("error", "ignore:You have specified a mini-batch size")
@pytest.mark.parametrize(
    ("cls", "task", "entry"),
    [
        *((cls, Goal, {}) for cls in ALGORITHMS.values()),
        *((cls, CHOICE, {"algo": algo}) for cls in (CAMRL, Distral, MultiTaskPPO) for algo in ("PPO", "A2C")),
        *((CAMRL, CHOICE, {"algo": algo}) for algo in ("DQN", "DiscreteSAC", "TRPO")),
        (CAMRL, Aim, {}),
        (CAMRL, Aim, {"use_planner": False}),
        (CAMRL, Aim, {"priors": {"a": {"b": 1.0}}}),
        (CAMRL, Goal, {"replay_buffer_class": HerReplayBuffer}),
        (Independent, Aim, LEAN),
        (Independent, Aim, {"task_kwargs": {"b": {"replay_buffer_class": ReplayBuffer}}}),
    ],
)
def test_the_ends_of_a_search_space_are_accepted(cls, task, entry):
    build = partial(cls, {"a": task, "b": task}, policy_kwargs={"net_arch": [4]}, **entry)
    model = build()
    space = search_space(cls, model.settings, model.task_set.observation_space)
    for end in (0, -1):
        tried = {name: values[end] for name, values in space.items()}
        assert build(**tried).settings.items() >= tried.items()
