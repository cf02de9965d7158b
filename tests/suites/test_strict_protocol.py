"""Meta-World with goals that training has not seen, and success at the last step."""

import pickle
from functools import partial
from pathlib import Path

import metaworld
import numpy as np
import pytest
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecCheckNan

from sb3_camrl import CAMRL, ResumeCallback, TaskSet, metaworld_suite, run_comparison
from sb3_camrl.report.page import write_report
from sb3_camrl.report.records import read_records
from sb3_camrl.suites.metaworld import MetaWorldTask, with_fresh_goals
from tests.compare.conftest import in_this_process, no_report  # noqa: F401 (fixtures)

pytestmark = [pytest.mark.filterwarnings("ignore:.*observation space"), pytest.mark.usefixtures("one_goal")]
REACH = ["reach-v3"]


@pytest.mark.parametrize("name", ["push-v3", "door-open-v3", "peg-insert-side-v3"])
def test_a_fresh_goal_is_new_obeys_the_seed_and_plays_as_the_official_env_does_with_it(name):
    ours = metaworld_suite([name], goals="fresh").make_task(name)
    starts = [ours.reset(seed=seed)[0] for seed in (3, None, None, 3)]
    assert len(np.unique(starts, axis=0)) == 3 and np.array_equal(starts[0], starts[3])
    vector, official = vars(ours.unwrapped)["_last_rand_vec"], metaworld.env_dict.ALL_V3_ENVIRONMENTS[name]()
    assert vars(official)["_random_reset_space"].contains(vector)
    goal = {"env_cls": type(official), "rand_vec": vector, "partially_observable": False}
    official.set_task(metaworld.Task(name, pickle.dumps(goal)))
    np.testing.assert_allclose(starts[3], official.reset()[0], atol=1e-6)
    for action in np.random.default_rng(0).uniform(-1, 1, (20, 4)).astype(np.float32):
        assert ours.step(action)[1] == pytest.approx(official.step(action)[1])


def reaching(model, monkeypatch, stays):
    """Have the model reach the goal, and perhaps leave it for good. Returns the goals that it comes to see."""
    goals, left = set(), set()

    def predict(batch, **_):
        hand, goal = batch["obs"][0, :3], batch["obs"][0, -3:]
        goals.add(key := goal.tobytes())
        goal = goal + np.array([0, 0, 0.045])  # the fingers, which count, are so far below the hand
        if not stays and np.linalg.norm(goal - hand) < 0.03:
            left.add(key)
        return np.append(10 * (goal - hand) - [0, 3 * (key in left), 0], 0).clip(-1, 1)[None].astype("f"), None

    monkeypatch.setattr(model, "predict", predict)
    return goals


@pytest.mark.parametrize(("stays", "success", "rate"), [(True, None, 1), (False, None, 0), (False, "any", 1)])
def test_a_strict_evaluation_has_unseen_goals_and_judges_the_last_step(stays, success, rate, monkeypatch):
    model = CAMRL(metaworld_suite(REACH))
    goals = reaching(model, monkeypatch, stays)
    assert model.evaluate(2, success=success, strict=True).success_rate == {"reach-v3": rate}
    assert len(goals) == 2 and MetaWorldTask("reach-v3").reset()[0][-3:].tobytes() not in goals
    assert model.task_set.make_task("reach-v3").reset()[0][-3:].tobytes() not in goals  # training keeps its own


def test_added_and_isolated_tasks_stay_so():
    grown = metaworld_suite(REACH).with_task("own", "Pendulum-v1")
    assert with_fresh_goals(grown).sources["own"] == "Pendulum-v1"
    assert with_fresh_goals(TaskSet(metaworld_suite(REACH), isolate=True, timeout=7)).timeout == 7


def test_an_added_task_of_meta_world_gets_fresh_goals_too():
    grown = metaworld_suite(REACH).with_task("push", partial(metaworld_suite(["push-v3"]).make_task, "push-v3"))
    fixed, fresh = (each.make_task("push") for each in (grown, with_fresh_goals(grown)))
    assert np.array_equal(fixed.reset()[0], fixed.reset()[0])
    assert not np.array_equal(fresh.reset()[0], fresh.reset()[0])


def test_fresh_goals_are_saved_and_a_checkpoint_does_not_resume_with_others():
    CAMRL(metaworld_suite(REACH, goals="fresh")).learn(4, ResumeCallback("run")).save("model")
    env = CAMRL.load("model").task_set.make_task("reach-v3")
    assert not np.array_equal(env.reset()[0], env.reset()[0])
    with pytest.raises(ValueError, match="goals='fresh', not None"):
        CAMRL(metaworld_suite(REACH)).learn(8, ResumeCallback("run"))


def test_a_strict_comparison_trains_so_too_and_keeps_its_folder_to_itself(in_this_process, no_report):  # noqa: F811
    brief = {"n_timesteps": 4, "seeds": 1, "eval_points": 1, "eval_episodes": 1, "final_episodes": 1, "jobs": 1}
    run_comparison(metaworld_suite(REACH), ["camrl"], "out", strict=True, **brief)
    (record,) = read_records(Path("out")).values()
    assert (record["settings"]["success"], record["suite_arguments"]["goals"]) == ("last", "fresh")
    assert "Each episode had a fresh goal" in write_report("out").path.read_text()
    with pytest.raises(ValueError, match="Give each comparison its own --out"):
        run_comparison(metaworld_suite(REACH), ["camrl"], "out", **brief)


def test_it_is_refused_where_there_are_no_unseen_goals():
    with pytest.raises(ValueError, match="strict is Meta-World's protocol"):
        CAMRL("PendulumFamily").evaluate(strict=True)
    with pytest.raises(ValueError, match="strict is Meta-World's protocol"):
        run_comparison("PendulumFamily", ["camrl"], "out", strict=True)
    with pytest.raises(ValueError, match="make it with goals='fresh'"):
        CAMRL(VecCheckNan(make_vec_env(metaworld_suite(REACH).make_env))).evaluate(strict=True)
    with pytest.raises(ValueError, match="goals must be"):
        metaworld_suite(REACH, goals="unseen")
