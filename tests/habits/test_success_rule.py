"""``success="any"`` and ``"last"``, wherever an episode is judged."""

from functools import partial
from pathlib import Path

import gymnasium as gym
import pytest
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_camrl import CAMRL, Independent, ResumeCallback, TaskSet
from sb3_camrl.cli import zoo
from sb3_camrl.curriculum.messages import Trial
from tests.toys import Aim, Fixed, logged, small


class SucceedsAt(Aim):
    """:param quiet: It says nothing at the other steps."""

    def __init__(self, time, quiet=False):
        super().__init__()
        self.success_time, self.quiet = time, quiet

    def step(self, action):
        *outcome, _ = super().step(action)
        reached = self.time == self.success_time
        return *outcome, {} if self.quiet and not reached else {"success": reached}


TASKS = {"passes": partial(SucceedsAt, 2), "quiet": partial(SucceedsAt, 2, True), "holds": partial(SucceedsAt, 5)}
RATES = {"any": {"passes": 1, "quiet": 1, "holds": 1}, "last": {"passes": 0, "quiet": 0, "holds": 1}}


@pytest.mark.parametrize("rule", RATES)
def test_the_rule_governs_training_logs_and_evaluation(rule):
    model = small("A2C", TASKS, success=rule).learn(60)
    assert model.report().success == RATES[rule]
    assert logged(model)["success/passes"] == RATES[rule]["passes"]
    model.save("model")
    for each in (model, CAMRL.load("model")):
        assert each.evaluate(1).success_rate == RATES[rule]
        assert {asked: each.evaluate(1, success=asked).success_rate for asked in RATES} == RATES


@pytest.mark.parametrize("rule", RATES)
def test_under_last_a_task_that_only_passes_the_goal_does_not_rest(rule):
    tasks = TASKS | {"never": partial(SucceedsAt, 99)}  # or all would be solved, and train on
    model = small("A2C", tasks, success=rule, rest=True, aim="success", tasks_at_once=4).learn(1200)
    assert model.resting == [name for name, rate in RATES[rule].items() if rate]


@pytest.mark.parametrize("rule", RATES)
def test_the_rule_governs_trials(rule):
    director = Fixed(trials=[Trial("passes", "holds", 1, 100)])
    small("A2C", TASKS, success=rule, director=director).learn(20)
    assert {episode.success for episode in director.episodes()} == {rule == "any"}


@pytest.mark.parametrize("rule", RATES)
def test_the_rule_reaches_a_plain_vec_env_and_the_env_of_a_stock_callback(rule):
    callback = EvalCallback(DummyVecEnv([TaskSet({"task": TASKS["passes"]}).make_env]), eval_freq=10, log_path=".")
    model = small("A2C", DummyVecEnv([TASKS["passes"]]), success=rule).learn(10, callback)
    assert model.report().success == {"task": rule == "any"}
    assert set(callback.evaluations_successes[0]) == {rule == "any"}


@pytest.mark.parametrize("rule", RATES)
@pytest.mark.parametrize("make", [TASKS["passes"], TaskSet({"a": TASKS["passes"]}).make_env], ids=["plain", "set"])
def test_the_rule_governs_enjoy(rule, make, monkeypatch, capsys):
    monkeypatch.setitem(gym.registry, "Passes-v0", gym.envs.registration.EnvSpec("Passes-v0", lambda **_: make()))
    Path("mine.yml").write_text(f"Passes-v0: {{algo: A2C, policy: MlpPolicy, n_timesteps: 5, success: {rule}}}")
    zoo.train(["--env", "Passes-v0", "--conf-file", "mine.yml", "--eval-freq", "0", "--device", "cpu"])
    zoo.enjoy(["--env", "Passes-v0", "--no-render", "-n", "5", "--device", "cpu"])
    assert f"Success rate: {RATES[rule]['passes']:.2%}" in capsys.readouterr().out


def test_another_rule_is_refused():
    with pytest.raises(ValueError, match="success"):
        small("A2C", success="first")
    with pytest.raises(ValueError, match="success"):
        small("A2C").evaluate(1, success=True)
    small("A2C", TASKS, Independent).learn(60, ResumeCallback("run", 30))
    with pytest.raises(ValueError, match="success='any', not 'last'"):
        small("A2C", TASKS, Independent, success="last").learn(90, ResumeCallback("run", 30))
