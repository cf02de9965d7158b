"""Every evaluation weighs every task equally, at the official length."""

from functools import partial
from pathlib import Path

import numpy as np
import pytest
import yaml
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from stable_baselines3.common.callbacks import ConvertCallback, EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.policies import BasePolicy

from sb3_camrl import AssignTasks, Independent, TaskEvalCallback, TaskSet
from sb3_camrl.cli import zoo
from sb3_camrl.multitask.vec_wrappers import share_episodes_equally
from tests.eval_sets import Pays, paying
from tests.toys import aims, small

ENTRY = {"n_timesteps": 20, "n_envs": 10, "policy": "MlpPolicy", "n_steps": 2, "policy_kwargs": {"net_arch": []}}
ASSIGNED = {"vec_env_wrapper": "sb3_camrl.AssignTasks"}


def episodes_by_task(path):
    return [np.bincount(row.astype(int)).tolist() for row in np.load(path)["results"]]


def train(env, entry, flags=""):
    Path("mine.yml").write_text(yaml.safe_dump({env: ENTRY | entry}))
    zoo.train(f"--env {env} --gym-packages tests.eval_sets --conf-file mine.yml --eval-freq 10 {flags}".split())
    (path,) = Path("logs").glob("*/*/evaluations.npz")
    return episodes_by_task(path)


class Idle:
    def predict(self, observations, **_):
        return np.zeros(len(observations["task"]), int), None


@given(st.lists(st.integers(1, 4), min_size=2, max_size=10), st.integers(1, 12), st.integers(1, 25), st.booleans())
def test_any_set_on_any_number_of_envs_with_any_number_of_episodes(lengths, n_envs, n_asked, assigned):
    env = make_vec_env(paying(lengths).make_env, n_envs)
    env = AssignTasks(env) if assigned else env
    n_episodes = share_episodes_equally(env, n_asked)
    assert n_asked <= n_episodes < n_asked + len(lengths) * (1 if assigned else n_envs)
    for _ in range(2):  # the first leaves the slots on other tasks
        returns, _ = evaluate_policy(Idle(), env, n_episodes, return_episode_rewards=True)
        assert np.bincount(np.int_(returns)).tolist() == [n_episodes / len(lengths)] * len(lengths)


@settings(max_examples=12)
@given(st.lists(st.integers(1, 4), min_size=2, max_size=6), st.integers(1, 9), st.integers(1, 3), st.booleans())
def test_both_callbacks_play_each_task_as_often_on_any_eval_env(lengths, n_envs, n_each, assigned):
    tasks = paying(lengths)
    env = make_vec_env(tasks.make_env, n_envs)
    env = AssignTasks(env) if assigned else env
    ours = TaskEvalCallback(env, n_eval_episodes=n_each, eval_freq=len(tasks))
    stock = EvalCallback(env, n_eval_episodes=n_each * len(tasks), eval_freq=1, log_path=".", verbose=0)
    small("A2C", tasks, Independent, n_steps=2).learn(2 * len(tasks), [ours, stock])
    for callback in (ours, stock):
        assert callback.evaluations_results == [list(range(len(tasks))) * n_each] * 2
        assert callback.evaluations_length == [lengths * n_each] * 2


class Breaking(Pays):
    """Fails in all envs at once, from the moment that the test says so."""

    failure = None

    def reset(self, **keywords):
        if Breaking.failure == "reset":
            raise RuntimeError("The simulator is gone.")
        return super().reset(**keywords)

    def step(self, action):
        if Breaking.failure == "step":
            raise RuntimeError("The simulator is gone.")
        observation, reward, *rest = super().step(action)
        return observation, np.nan if Breaking.failure == "nan" else reward, *rest


@pytest.mark.filterwarnings("ignore:.*(set aside|no score)")
@pytest.mark.parametrize("failure", ["step", "reset", "nan"])
@pytest.mark.parametrize("n_envs", [1, 2, 3])
def test_a_task_that_breaks_is_left_out_of_evaluations_and_the_run_goes_on(failure, n_envs, monkeypatch):
    tasks = TaskSet({"one": partial(Pays, 1), "bad": partial(Breaking, 9, 2), "three": partial(Pays, 3, 3)})
    env = AssignTasks(make_vec_env(tasks.make_env, n_envs))
    ours = [TaskEvalCallback(each, n_eval_episodes=2, eval_freq=30) for each in (env, None)]
    stock = EvalCallback(env, n_eval_episodes=6, eval_freq=10, log_path=".", verbose=0)
    model = small("A2C", tasks, on_fault="set_aside")
    breaks = ConvertCallback(
        lambda *_: model.num_timesteps < 60 or not monkeypatch.setattr(Breaking, "failure", failure)
    )
    model.learn(120, [breaks, *ours, stock])
    assert model.num_timesteps >= 120 and list(model.set_aside) == ["bad"]
    for callback in ours:
        assert [scores.mean_return for _, scores in callback.history[:3]] == [
            {"one": 1, "bad": 9, "three": 3},
            *[{"one": 1, "three": 3}] * 2,
        ]
    np.testing.assert_equal(np.load("evaluations.npz")["results"][:2], [[1, 9, 3] * 2, [1, 3, 1, 3, np.nan, np.nan]])
    assert stock.last_mean_reward == 2
    np.testing.assert_equal(model.evaluate(1).mean_return, {"one": 1, "bad": np.nan, "three": 3})


@pytest.mark.parametrize(
    ("entry", "flags", "each"),
    [
        (ASSIGNED, "", 1),
        (ASSIGNED, "--n-eval-envs 3 --eval-episodes 13", 2),
        ({}, "--n-eval-envs 2", 2),
        (ASSIGNED | {"policy": "MultiInputPolicy"}, "--algo a2c --n-eval-envs 4", 1),
    ],
)
def test_the_zoo_scores_all_ten_tasks_of_a_registered_set(entry, flags, each):
    assert train("TenTasks-v0", entry, flags) == [[each] * 10] * 2


def test_the_tasks_that_a_yaml_chooses_are_the_ones_scored():
    assert train("SomeTasks-v0", {"env_kwargs": {"n_tasks": 5}}) == [[1] * 5] * 2


def test_an_eval_callback_in_python_scores_all_tasks(capsys):
    tasks = paying([1, 2, 1])
    callback = EvalCallback(make_vec_env(tasks.make_env), eval_freq=2, log_path=".", verbose=0)
    Independent(tasks, n_steps=2).learn(12, [callback])
    assert episodes_by_task("evaluations.npz") == [[2, 2, 2]] * 2
    assert "on 6 episodes, not 5" in capsys.readouterr().out


def test_enjoy_weighs_tasks_equally_or_says_that_it_cannot(capsys):
    train("TenTasks-v0", ASSIGNED)
    for n_steps, message in [(13, "weighing equally: return 4.50\n"), (8, "No episode of pays8, pays9 has ended")]:
        zoo.enjoy(["--env", "TenTasks-v0", "--no-render", "-n", str(n_steps)])
        assert message in capsys.readouterr().out


def test_a_suite_is_scored_at_its_official_length_whatever_training_had(capsys):
    zoo.train(["--env", "PendulumFamily-v0", "-n", "6", "--eval-freq", "6", "--env-kwargs", "max_episode_steps:7"])
    assert np.load("logs/camrl/PendulumFamily-v0_1/evaluations.npz")["ep_lengths"].tolist() == [[200] * 6]
    for flags, length in [([], 200), (["--env-kwargs", "max_episode_steps:9"], 9)]:
        zoo.enjoy(["--env", "PendulumFamily-v0", "--no-render", "-n", "200", *flags])
        assert f"Mean episode length: {length}.00" in capsys.readouterr().out


def test_enjoy_plays_meta_worlds_500_steps(capsys):
    zoo.train(["--env", "MetaWorld-v0", "-n", "4", "--eval-freq", "-1"])
    zoo.enjoy(["--env", "MetaWorld-v0", "--no-render", "-n", "500"])
    assert "Mean episode length: 500.00" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("algo", "actions", "deterministic"),
    [
        ("SAC", spaces.Box(-2, 3, (1,)), True),
        ("PPO", spaces.Box(-0.001, 1, (1,)), True),
        ("PPO", spaces.Discrete(3, start=1), True),
        ("A2C", spaces.Discrete(3), False),
    ],
)
def test_a_plain_policy_scores_without_predict_exactly_as_with_it(monkeypatch, algo, actions, deterministic):
    model = small(algo, aims(actions=actions), normalize_obs=True).learn(100)
    with monkeypatch.context() as patch:
        patch.delattr(BasePolicy, "predict")
        quick = model.evaluate(10, deterministic)
    calls = []
    for each in model.models.values():
        head = each.actor.mu if algo == "SAC" else each.policy.action_net
        head.register_forward_hook(lambda *_: calls.append(1))
    assert model.evaluate(10, deterministic) == quick
    assert len(calls) == 10 * 5 * len(model.task_names)
