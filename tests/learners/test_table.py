"""Every cell of the table of learners in docs/own-tasks.md: a test for each column, which runs on each row."""

import re
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch as th
import yaml
from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.utils import LinearSchedule

from sb3_camrl import CAMRL, Independent, TaskSet
from sb3_camrl.cli import zoo
from sb3_camrl.learners.algorithms import ALGORITHMS
from sb3_camrl.learners.parameters import actor_parameters
from tests.learners.needs import Doors, Goal
from tests.multitask.test_checkpoints import Crash, assert_same_run, at_step, crash, learn
from tests.remote.test_workers import actors  # noqa: F401 (the workers answer in this process)
from tests.toys import ROOT, SMALL, Aim, Fixed, group_of, logged, weights


@dataclass(frozen=True)
class Row:
    """A learner, on a task that takes all of the common spaces and on one that is padded."""

    algo: str
    wide: object
    narrow: object
    network: dict = field(default_factory=dict)
    hindsight: bool = False

    @property
    def settings(self):
        rarely = {"train_freq": 10, "gradient_steps": 1} if "train_freq" in SMALL[self.algo] else {}
        own = {"policy_kwargs": {"net_arch": [8]} | self.network, "seed": 3, "device": "cpu"}
        return SMALL[self.algo] | rarely | own | ({"replay_buffer_class": HerReplayBuffer} if self.hindsight else {})

    @property
    def tasks(self):
        """Nothing can be folded into CrossQ's first layers."""
        return {"a": self.wide, "b": self.wide if self.algo == "CrossQ" else self.narrow}

    def ours(self, cls=CAMRL, **changes):
        common = {"epoch_steps": 20, "normalize_obs": self.algo != "CrossQ", "reward_scale": "auto"}
        return cls(self.tasks, self.algo, **self.settings | common | changes)

    def stock(self, task, n_envs=1, **changes):
        policy = "MultiInput" if self.hindsight else "MlpLstm" if self.algo == "RecurrentPPO" else "Mlp"
        return ALGORITHMS[self.algo](f"{policy}Policy", make_vec_env(task, n_envs), **self.settings | changes)


BOX = partial(Aim, size=3, actions=spaces.Box(-1, 1, (2,))), partial(Aim, -1, actions=spaces.Box(-2, 2, (1,)), length=7)
DISCRETE = partial(Aim, size=3, actions=spaces.Discrete(2)), partial(Aim, -1, actions=spaces.Discrete(2), length=7)
NETWORKS = {"TQC": {"n_quantiles": 5}, "QRDQN": {"n_quantiles": 5}, "RecurrentPPO": {"lstm_hidden_size": 4}}
ROWS = {
    algo: Row(algo, *DISCRETE if algo in ("DiscreteSAC", "DQN", "QRDQN", "A2C") else BOX, NETWORKS.get(algo, {}))
    for algo in ALGORITHMS
}
ROWS["MaskablePPO"] = Row("MaskablePPO", partial(Doors, 6), Doors)
for algo in ("SAC", "TD3", "TQC", "DQN"):
    goals = [partial(Goal, size, algo == "DQN", cost) for size, cost in ((3, 1), (2, 5))]
    ROWS[f"HER with {algo}"] = Row(algo, *goals, NETWORKS.get(algo, {}), hindsight=True)


def read_table():
    """By row and column, whether the docs say yes."""
    text = (ROOT / "docs/own-tasks.md").read_text().partition("## Choose a learner")[2]
    heading, _, *lines = (
        [cell.strip() for cell in line.split("|")[1:-1]] for line in text.split("\n\n")[1].split("\n")
    )
    return {
        ("HER with " if "HerReplayBuffer" in first else "") + algo: dict(zip(heading[2:], cells, strict=True))
        for first, _, *cells in lines
        for algo in re.findall(r'`"(\w+)"`', first)
    }


TABLE, TESTED = read_table(), {}


def column(title, says="yes"):
    names = [name for name, cells in TABLE.items() if cells[title] == says]
    TESTED.update(dict.fromkeys((name, title) for name in names))
    return pytest.mark.parametrize("row", [ROWS[name] for name in names], ids=names)


def played(task, predict):
    """The greedy actions of an episode, with masks and state where they count."""
    env, state, actions, over = task(), None, [], False
    observation, _ = env.reset(seed=0)
    while not over:
        masks = {"action_masks": env.action_masks()} if hasattr(env, "action_masks") else {}
        action, state = predict(observation, state, deterministic=True, **masks)
        observation, _, _, over, _ = env.step(action)
        actions.append(action)
    return np.array(actions)


def assert_plays_alike(task, first, second):
    np.testing.assert_allclose(played(task, first), played(task, second), atol=1e-4)


def actor_gap(model):
    first, second = (th.nn.utils.parameters_to_vector(actor_parameters(each)) for each in model.models.values())
    return (first - second).norm().item()


@column("Same as SB3")
@pytest.mark.parametrize(("cls", "n_envs"), [(CAMRL, 1), (Independent, 2)])
def test_one_task_gives_the_stock_weights(row, cls, n_envs):
    rate = {"learning_rate": LinearSchedule(1e-2, 0, 1)}
    stock = row.stock(row.wide, n_envs, **rate).learn(80)
    ours = cls(row.wide, row.algo, envs_per_task=n_envs, engine="sb3", **row.settings | rate)
    before = weights(ours)[0]
    # Values at a time limit come from one batch here and from single rows in SB3, which can round differently.
    tolerance = 1e-5 if hasattr(stock, "rollout_buffer") and n_envs > 1 else 0
    th.testing.assert_close(weights(ours.learn(80))[0], weights(stock), rtol=0, atol=tolerance)
    assert (weights(stock) - before).abs().max() > 1e-3


@column("Pull, probes")
def test_a_pupil_is_pulled_and_probed(row):
    def taught(strength):
        director = Fixed(learning=["b"], transfer={("a", "b"): 1}, probes={("a", "b"): 1})
        settings = {"shared_init": False, "normalize_obs": False, "learning_rate": 0.02, "probe_share": 0.3}
        settings |= {"policy_delay": 1} if row.algo in ("TD3", "CrossQ") else {}
        return row.ours(director=director, pull_strength=strength, **settings).learn(80), director.episodes()

    (pulled, episodes), (free, _) = taught(100.0), taught(0.0)
    assert actor_gap(pulled) < actor_gap(free) - 0.1
    assert {(each.task, each.player) for each in episodes} >= {(1, 0), (1, 1)}


@column("Rest, adoption")
def test_the_curriculum_lets_a_master_rest_and_a_pupil_adopt_it(row):
    class Judged(gym.Wrapper):
        """The first task is solved by anything, and the second only by the policy of the first."""

        def __init__(self, task):
            super().__init__(row.tasks[task]())
            self.task = task

        def step(self, action):
            return *super().step(action)[:4], {"success": self.task == "a" or director_plays_a()}

    def director_plays_a():
        return group_of(model).routing.players[1] == 0 or any(each.kind == "adopts" for each in model.events)

    schedule = {"rest": True, "turn_steps": 60, "pooling": False, "restarts": False, "probe_share": 0.0}
    schedule["aim"] = "success"
    model = CAMRL({name: partial(Judged, name) for name in "ab"}, row.algo, epoch_steps=20, **row.settings | schedule)
    model.learn(2000, lambda *_: len(model.resting) < 2)
    assert [(each.task, *each.others) for each in model.events if each.kind == "adopts"] == [("b", "a")]
    assert model.resting == ["a", "b"]
    assert actor_gap(model) == 0


@column("Pools")
def test_a_pool_learns_as_one_from_both_tasks(row):
    def pooled(spoil):
        def callback(local, _):
            local["rewards"][local["tasks"] == 1] *= spoil
            return True

        return weights(row.ours(director=Fixed(pools=[["a", "b"]]), reward_scale=1.0).learn(80, callback))

    (lead, follower), (misled, _) = pooled(1), pooled(-1)
    assert th.equal(lead, follower) and not th.equal(lead, misled)


@column("Pools", says="no")
def test_tasks_that_no_pool_can_serve_stay_apart(row):
    assert row.ours().report().kin == [-1, -1]
    with pytest.raises(ValueError, match="cannot learn as one"):
        row.ours(director=Fixed(pools=[["a", "b"]])).learn(40)


@column("Save, resume")
def test_a_run_resumes_exactly_and_its_file_acts_the_same(row, capsys):
    build = partial(row.ours, probe_share=0.3, solo_epochs=1)
    straight = build().learn(120)
    with pytest.raises(Crash):
        learn(build(), 120, at_step(90, crash), save_freq=80)
    assert_same_run(learn(build(), 120, save_freq=80), straight)
    assert "Resumed from" in (printed := capsys.readouterr().out) and "restart" not in printed
    straight.save("model")
    assert CAMRL.load("model").evaluate(1) == straight.evaluate(1)


@column("Add, import, export")
def test_a_stock_model_comes_in_teaches_a_newcomer_and_leaves(row):
    narrow, model = row.tasks["b"], row.ours()
    (stock := row.stock(narrow, learning_rate=0.02).learn(40)).save("stock")
    model.import_model("b", "stock.zip")
    assert_plays_alike(narrow, stock.predict, partial(model.predict, task="b"))
    assert model.learn(80).add_task("c", narrow, n_probe_episodes=1).keys() == {"a", "b"}
    copied = weights(model)[2]
    assert not th.equal(weights(model.learn(120, reset_num_timesteps=False))[2], copied)
    for name, task in (row.tasks | {"c": narrow}).items():
        model.export(name, "export.zip")
        exported = type(stock).load("export.zip", task() if row.hindsight else None)
        assert_plays_alike(task, exported.predict, partial(model.predict, task=name))


@column("Zoo")
def test_the_zoo_trains_evaluates_and_enjoys(row, capsys, monkeypatch):
    spec = gym.envs.registration.EnvSpec("Table-v0", TaskSet(row.tasks).make_env)
    monkeypatch.setitem(gym.registry, spec.id, spec)
    entry = {name: value for name, value in row.settings.items() if name not in ("seed", "device")}
    entry |= {"replay_buffer_class": "HerReplayBuffer"} if row.hindsight else {}
    entry |= {"algo": row.algo, "n_envs": 2, "n_timesteps": 80, "vec_env_wrapper": "sb3_camrl.AssignTasks"}
    Path("mine.yml").write_text(
        yaml.safe_dump({spec.id: entry | {"policy": "MultiInputPolicy" if row.hindsight else "MlpPolicy"}})
    )
    flags = ["--env", spec.id, "--seed", "3", "--device", "cpu"]
    zoo.train([*flags, "--conf-file", "mine.yml", "--eval-freq", "80", "--eval-episodes", "2"])
    trained = CAMRL.load("logs/camrl/Table-v0_1/Table-v0.zip")
    assert th.equal(weights(trained), weights(CAMRL(row.tasks, row.algo, **row.settings).learn(80)))
    zoo.enjoy([*flags, "--no-render", "-n", "14", "--load-best"])
    assert "With all tasks weighing equally" in capsys.readouterr().out


@column("Workers")
def test_workers_train_probe_and_hand_everything_back(row, actors):  # noqa: F811
    model = row.ours(n_workers=2, director=Fixed(transfer={("a", "b"): 1}, probes={("a", "b"): 1}), probe_share=0.3)
    before = weights(model)
    model.learn(80)
    in_workers = [actor.mailbox.worker.group.learners[task].model for task, actor in enumerate(actors)]
    assert th.equal(weights(model), th.stack(list(map(weights, in_workers))))
    assert (weights(model) != before).any(dim=1).all() and logged(model)["curriculum/probe_steps"] > 0
    assert model.learn(40, reset_num_timesteps=False).num_timesteps == 120


def test_the_table_has_every_learner_and_no_untested_cell():
    assert TABLE.keys() == ROWS.keys()
    assert TESTED.keys() == {(name, title) for name, cells in TABLE.items() for title in cells}
