"""``TaskEvalCallback``, on tasks whose scores at each evaluation are known beforehand."""

import csv
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import A2C
from stable_baselines3.common.callbacks import ConvertCallback, EvalCallback, StopTrainingOnNoModelImprovement
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import configure
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from sb3_camrl import CAMRL, AssignTasks, Independent, MultiTaskPPO, ResumeCallback, TaskEvalCallback, TaskSet
from sb3_camrl.training.ray import crew
from tests.learners.needs import Cue, Doors
from tests.remote.test_workers import LocalActor
from tests.toys import BASELINES, Aim, aims, pair_name, small, weights

OBSERVATIONS = np.linspace(-1, 1, 10, dtype=np.float32).reshape(5, 2)


class Scripted(Aim):
    """Its n-th evaluation pays ``returns[n]``, and says whether it succeeded by ``successes[n]``."""

    evaluations = ()

    def __init__(self, returns, successes=None):
        super().__init__(length=1)
        self.returns, self.successes = returns, successes

    def step(self, action):
        observation, _, *ends, _ = super().step(action)
        number = min(len(Scripted.evaluations()), len(self.returns) - 1)
        return observation, self.returns[number], *ends, {"success": self.successes[number]} if self.successes else {}


def actions(model, task):
    return model.predict(OBSERVATIONS, task=task, deterministic=True)[0]


@pytest.fixture
def scripted(monkeypatch):
    def run(scripts, cls=CAMRL, **keywords):
        """Returns the model, the callback, and each task's actions at each evaluation."""
        tasks = {name: partial(Scripted, *script) for name, script in scripts.items()}
        model, seen = small("A2C", tasks, cls, normalize_obs=True, reward_scale="auto"), []
        note = ConvertCallback(lambda *_: seen.append({task: actions(model, task) for task in tasks}) or True)
        every = 20 * len(tasks)
        keywords = {"best_model_save_path": "best", "callback_after_eval": note} | keywords
        callback = TaskEvalCallback(n_eval_episodes=2, eval_freq=every, **keywords)
        monkeypatch.setattr(Scripted, "evaluations", lambda: callback.history)
        model.set_logger(configure("log", ["csv"]))
        return model.learn(4 * every, callback, log_interval=None), callback, seen

    return run


def test_each_task_keeps_the_weights_of_its_own_best_evaluation(scripted):
    scripts = {"rich": [[0, 1e4, 2e4, 3e4]], "poor": [[0, 2, 1, 0]], "solved": [[9, 9, 1, 9], [0, 0, 1, 0]]}
    model, callback, seen = scripted(scripts)
    model.set_parameters(callback.best_parameters)
    for holder in (CAMRL.load("best/best_model.zip"), model):
        for task, best in {"rich": 3, "poor": 1, "solved": 2}.items():
            assert [np.allclose(actions(holder, task), each[task], atol=1e-6) for each in seen].index(True) == best
    assert callback.best_scores.mean_return == {"rich": 3e4, "poor": 2, "solved": 1}
    rows = list(csv.DictReader(Path("log/progress.csv").read_text().splitlines()))
    assert [(row["eval_return/poor"], row["eval_success/solved"]) for row in rows[1:3]] == [
        ("2.0", "0.0"),
        ("1.0", "1.0"),
    ]
    assert "eval_success/poor" not in rows[0]


def test_a_shared_network_is_not_chosen_by_the_task_with_the_largest_rewards(scripted):
    scripts = {"rich/../x": [[0, 1e4, 2e4, 3e4]], "poor": [[0, 2, 1, 0]], "also poor": [[0, 2, 0, 0]]}
    _, _, seen = scripted(scripts, MultiTaskPPO)
    for file, best in {"best_model": 1, "best_model_rich_.._x": 3, "best_model_poor": 1}.items():
        kept = actions(MultiTaskPPO.load(f"best/{file}.zip"), "poor")
        assert [np.allclose(kept, each["poor"], atol=1e-6) for each in seen].index(True) == best


@pytest.mark.parametrize(
    ("thresholds", "n_evaluations"),
    [
        ({"reward_threshold": 5}, 3),
        ({"reward_threshold": {"a": 5}}, 1),
        ({"reward_threshold": {"b": 5}, "success_threshold": {"a": 1}}, 2),
        ({"reward_threshold": 6}, 4),
    ],
)
def test_training_stops_once_all_tasks_pass_together(scripted, thresholds, n_evaluations):
    model, callback, _ = scripted({"a": [[5, 0, 5, 0], [0, 1, 0, 0]], "b": [[0, 5, 5, 0]]}, **thresholds)
    assert (len(callback.history), model.num_timesteps) == (n_evaluations, 40 * n_evaluations)


def test_a_task_that_cannot_pass_is_named(scripted):
    with pytest.warns(UserWarning, match=r"\['b'\] report no success"):
        model, _, _ = scripted({"a": [[1], [1]], "b": [[1]]}, success_threshold=0.5)
    assert model.num_timesteps >= 160


def test_sb3s_child_callbacks_follow_it(scripted):
    stop = StopTrainingOnNoModelImprovement(max_no_improvement_evals=1)
    assert scripted({"a": [[1]], "b": [[1]]}, callback_after_eval=stop)[0].num_timesteps == 120


@pytest.mark.parametrize("pair", [(CAMRL, "SAC"), (Independent, "DiscreteSAC"), *BASELINES[::3]], ids=pair_name)
def test_it_leaves_training_alone_and_its_file_scores_as_it_says(pair):
    cls, algo = pair
    callback = TaskEvalCallback(n_eval_episodes=2, eval_freq=50, best_model_save_path=".")
    watched, plain = (small(algo, cls=cls, normalize_obs=True).learn(180, each) for each in (callback, None))
    assert weights(watched).equal(weights(plain))
    assert [step for step, _ in callback.history] == [51, 102, 150]
    best = cls.load("best_model.zip")
    assert best.evaluate(2).mean_return == pytest.approx(callback.best_scores.mean_return)
    assert not weights(best).equal(weights(best.learn(120)))


@pytest.mark.parametrize("n_envs", [1, 2, 3])
def test_an_eval_env_with_wrappers_has_its_episodes_sorted_by_task(n_envs, monkeypatch):
    monkeypatch.setattr(Scripted, "evaluations", list)
    tasks = TaskSet({"a": partial(Scripted, [1], [1]), "b": partial(Scripted, [2]), "c": partial(Scripted, [3], [0])})
    env, eval_env = (VecFrameStack(AssignTasks(make_vec_env(tasks.make_env, n)), 2) for n in (3, n_envs))
    small("A2C", env).learn(30, callback := TaskEvalCallback(eval_env, n_eval_episodes=2, eval_freq=30, log_path="."))
    assert callback.best_scores.success_rate == {"a": 1, "b": None, "c": 0}
    saved = np.load("evaluations.npz")
    assert saved["results"].tolist() == [[1, 2, 3] * 2] == (saved["tasks"] + 1).tolist()
    assert (saved["task_names"].tolist(), saved["successes"].sum()) == (["a", "b", "c"], 2)


@pytest.mark.parametrize(("algo", "task"), [("MaskablePPO", Doors), ("RecurrentPPO", Cue), ("DQN", Cue)])
@pytest.mark.parametrize("given_env", [False, True])
def test_masks_memory_and_q_networks(algo, task, given_env):
    tasks = TaskSet({"a": partial(task, 3), "b": partial(task, 5)})  # which raise at a locked door
    eval_env = make_vec_env(tasks.make_env) if given_env else None
    callback = TaskEvalCallback(eval_env, eval_freq=40, best_model_save_path=".")
    small(algo, tasks).learn(80, callback)
    assert [list(scores.mean_return) for _, scores in callback.history] == [["a", "b"]] * 2
    assert given_env or CAMRL.load("best_model.zip").evaluate(5) == callback.best_scores


def test_a_frozen_task_is_played_again_only_once_its_weights_have_changed():
    made, other = [], small("A2C", {"a": Aim}, seed=1).get_parameters()
    model = small("A2C", {"a": lambda: made.append(1) or Aim(), "b": Aim})
    model.freeze("a")
    n_made = len(made)
    swap = ConvertCallback(lambda *_: model.num_timesteps != 40 or not model.set_parameters(other, exact_match=False))
    model.learn(80, callback := TaskEvalCallback(eval_freq=20, callback_after_eval=swap))
    first, second, third, fourth = (scores.mean_return["a"] for _, scores in callback.history)
    assert len(made) - n_made == 2
    assert first == second != third == fourth == model.evaluate(5).mean_return["a"]


def test_it_goes_on_after_a_task_is_added():
    callback = TaskEvalCallback(n_eval_episodes=1, eval_freq=60, log_path=".", best_model_save_path=".")
    model = small("A2C", cls=Independent).learn(60, callback)
    model.add_task("d", Aim)
    model.learn(80, callback, reset_num_timesteps=False)
    assert np.load("evaluations.npz")["tasks"].tolist() == [[0, 1, 2, -1], [0, 1, 2, 3]]
    assert Independent.load("best_model.zip").evaluate(1).mean_return == pytest.approx(callback.best_scores.mean_return)


@pytest.mark.parametrize("cls", [CAMRL, MultiTaskPPO])
def test_a_resumed_run_has_the_record_and_the_best_weights_of_an_unbroken_one(cls):
    def run(steps, checkpoints, folder):
        callback = TaskEvalCallback(n_eval_episodes=1, eval_freq=50, log_path=folder, best_model_save_path=folder)
        small("A2C", cls=cls, normalize_obs=True).learn(steps, [callback, ResumeCallback(checkpoints)])
        return callback

    whole, _, resumed = run(300, "once", "whole"), run(180, "twice", "first"), run(300, "twice", "second")
    assert resumed.history == whole.history
    assert cls.load("second/best_model.zip").evaluate(1).mean_return == pytest.approx(whole.best_scores.mean_return)
    assert sorted(each.name for each in Path("second").iterdir()) == sorted(
        each.name for each in Path("whole").iterdir()
    )
    np.testing.assert_equal(*(dict(np.load(f"{folder}/evaluations.npz")) for folder in ("second", "whole")))


def test_it_takes_over_the_record_of_a_run_that_began_with_sb3s_callback():
    stock = EvalCallback(make_vec_env(TaskSet(aims()).make_env), n_eval_episodes=3, eval_freq=20, log_path="old")
    small("A2C").learn(60, [stock, ResumeCallback("run")])
    small("A2C").learn(120, [TaskEvalCallback(n_eval_episodes=1, eval_freq=60, log_path="new"), ResumeCallback("run")])
    assert np.load("new/evaluations.npz")["timesteps"].tolist() == [60, 120]


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"eval_freq": 0}, "eval_freq must be"),
        ({"success_threshold": 90}, "success_threshold must be a number from 0 to 1"),
        ({"reward_threshold": {"a": "high"}}, "reward_threshold must be a finite number"),
        ({"reward_threshold": {"aa": 1}}, "unknown task 'aa'"),
        ({"eval_env": "Pendulum-v1"}, "eval_env must be an env"),
        ({"eval_env": gym.make("Pendulum-v1")}, r"env of the tasks \['a', 'b', 'c'\]"),
        ({"eval_env": TaskSet(dict.fromkeys("cba", Aim)).make_env()}, r"env of the tasks \['a', 'b', 'c'\]"),
    ],
)
def test_bad_input_is_refused_before_training(keywords, message):
    model = small("A2C")
    with pytest.raises((TypeError, ValueError), match=message):
        model.learn(30, TaskEvalCallback(**keywords))
    assert model.num_timesteps == 0


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: VecNormalize(make_vec_env(Doors)), "no VecNormalize"),
        (lambda: VecFrameStack(make_vec_env(Doors), 2), "the wrappers of training"),
        (lambda: Aim(actions=gym.spaces.Discrete(4)), "these envs have none"),
    ],
)
def test_an_eval_env_that_would_fail_later_or_mislead_is_refused_at_once(make, message):
    model = small("MaskablePPO", Doors())
    with pytest.raises(ValueError, match=message):
        model.learn(30, TaskEvalCallback(make()))
    assert model.num_timesteps == 0


def test_a_stock_model_is_pointed_to_sb3s_callback():
    with pytest.raises(TypeError, match="use SB3's own"):
        A2C("MlpPolicy", Aim()).learn(5, TaskEvalCallback())


def test_with_workers_the_weights_that_were_scored_are_the_ones_kept(monkeypatch):
    monkeypatch.setattr(crew, "Actor", partial(LocalActor, []))
    callback = TaskEvalCallback(n_eval_episodes=1, eval_freq=50, best_model_save_path=".")
    small("PPO", n_workers=2, normalize_obs=True).learn(180, callback)
    assert len({scores.mean_return["a"] for _, scores in callback.history}) == 3
    assert CAMRL.load("best_model.zip").evaluate(1).mean_return == pytest.approx(callback.best_scores.mean_return)
