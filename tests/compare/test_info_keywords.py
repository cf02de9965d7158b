"""The user's own measures, in ``evaluate``, ``TaskEvalCallback`` and ``compare``."""

import csv
from functools import partial

import numpy as np
import pytest
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_camrl import Independent, ResumeCallback, TaskEvalCallback, TaskSet, run_comparison
from tests.compare.test_own_class import Idle
from tests.toys import SMALL, Aim, small


class Metered(Aim):
    """Its cost so far is ``price`` times the steps, and it gives its peak on the second step alone."""

    def __init__(self, price):
        super().__init__()
        self.price = price

    def step(self, action):
        *step, _ = super().step(action)
        info = {"cost": np.float32(self.price * self.time), "mode": "on"}
        return *step, info | ({"peak": self.price} if self.time == 2 else {})


TASKS = {"cheap": partial(Metered, 1), "dear": partial(Metered, 3), "silent": Aim}
COSTS = {"cheap": 5, "dear": 15, "silent": np.nan}


@pytest.mark.parametrize("as_vec_env", [False, True])
def test_each_task_has_the_mean_of_its_last_values(as_vec_env):
    tasks = DummyVecEnv([TaskSet(TASKS).make_env] * 3) if as_vec_env else TASKS
    result = small("PPO", tasks, Independent).evaluate(2, info_keywords=["cost", "peak"])
    np.testing.assert_equal(result.info, {"cost": COSTS, "peak": {"cheap": 1, "dear": 3, "silent": np.nan}})
    header, _, dear, _ = str(result).splitlines()
    assert header.split()[-2:] == ["cost", "peak"] and dear.split()[-2:] == ["15", "3"]


def test_keywords_that_give_no_number_are_refused_before_training():
    model = small("PPO", TASKS, Independent)
    with pytest.raises(ValueError, match=r"no task gives 'costs'.*Did you mean 'cost'"):
        model.evaluate(1, info_keywords="costs")
    with pytest.raises(ValueError, match=r"(?s)info\['mode'\] must be one number.*'cheap'"):
        model.evaluate(1, info_keywords=["mode"])
    with pytest.raises(TypeError, match="info_keywords"):
        TaskEvalCallback(info_keywords=3)
    with pytest.raises(ValueError, match="no task gives 'costs'"):
        model.learn(60, TaskEvalCallback(info_keywords=["costs"]))
    assert model.num_timesteps == 0


def test_the_callback_logs_them_and_a_checkpoint_keeps_them(tmp_path):
    def run(steps):
        callback = TaskEvalCallback(eval_freq=60, n_eval_episodes=1, info_keywords=["cost"], log_path=tmp_path)
        small("PPO", TASKS, Independent).learn(steps, [ResumeCallback(tmp_path / "run", 60), callback])
        return callback

    run(120)
    callback = run(180)
    np.testing.assert_equal([scores.info for _, scores in callback.history], [{"cost": COSTS}] * 3)
    np.testing.assert_equal(callback.best_scores.info, {"cost": COSTS})
    np.testing.assert_equal(np.load(tmp_path / "evaluations.npz")["info_cost"], [list(COSTS.values())] * 3)


def test_a_comparison_reports_them(tmp_path, in_this_process):
    contenders = {"independent": {"algo": "PPO", **SMALL["PPO"]}, "idle": Idle}
    compare = partial(run_comparison, TASKS, contenders, tmp_path, n_timesteps=60, seeds=1, eval_points=2)
    with pytest.raises(ValueError, match="no task gives 'costs'"):
        compare(info_keywords=["costs"])
    results = compare(info_keywords=["cost"])
    for algo in contenders:
        np.testing.assert_equal(results.final(algo, "cost"), [list(COSTS.values())])
        assert results.scores(algo, "cost").shape == (1, 3, 2)
    with open(tmp_path / "final.csv") as table:
        assert {row["task"]: row["info/cost"] for row in csv.DictReader(table)}["dear"] == "15.0"
    assert "'cost' by task" in (tmp_path / "tables.md").read_text()
    assert "cost&#x27; by task" in (tmp_path / "report.html").read_text()
    with pytest.raises(ValueError, match="info_keywords"):
        compare()
