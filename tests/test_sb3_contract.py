import csv
import os

import numpy as np
import pytest
import torch as th
from stable_baselines3 import A2C, PPO, SAC
from stable_baselines3.common import callbacks
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import configure
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from sb3_camrl import CAMRL, Independent, TaskSet
from tests.toys import BASELINES, Aim, aims, pair_name, small, weights


@pytest.fixture(params=[(CAMRL, "SAC"), (CAMRL, "PPO"), (Independent, "A2C"), *BASELINES], ids=pair_name)
def model(request):
    cls, algo = request.param
    return small(algo, cls=cls)


def eval_callback(**kwargs):
    return callbacks.EvalCallback(make_vec_env(TaskSet(aims()).make_env), n_eval_episodes=3, eval_freq=20, **kwargs)


def logged_rows():
    with open("log/progress.csv") as file:
        return list(csv.DictReader(file))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("cls", [CAMRL, Independent])
def test_the_default_learner_is_ours_and_a_named_one_is_sb3s(cls):
    def of(task, names, **given):
        return [cls(task, **given).settings[name] for name in names.split()]

    sac = "normalize_obs reward_scale learning_rate n_steps train_freq gradient_steps"
    assert of("Pendulum-v1", sac) == [True, "auto", 0.002, 3, 4, 1]
    assert of("Pendulum-v1", sac, algo="SAC") == [False, 1.0, 0.0003, 1, 1, 1]
    assert of("Pendulum-v1", sac, envs_per_task=8, normalize=False, learning_rate=0.1) == [False, 1.0, 0.1, 3, 1, 2]
    assert of("Pendulum-v1", "gradient_steps", train_freq=64) == [16]
    assert of("Pendulum-v1", "noise_correlation", task_kwargs={"Pendulum-v1": {"use_sde": True}}) == [0]
    assert of("CartPole-v1", "n_steps batch_size", envs_per_task=3) == [85, 85]
    assert of("CartPole-v1", "n_steps batch_size", envs_per_task=64) == [16, 128]
    assert of("CartPole-v1", "n_steps batch_size", n_steps=7) == [7, 7]


def test_defaults_follow_the_action_space():
    assert type(CAMRL("Pendulum-v1").models["Pendulum-v1"]) is SAC
    assert type(CAMRL("CartPole-v1").models["CartPole-v1"]) is PPO
    assert type(CAMRL("FrozenLake-v1").models["FrozenLake-v1"]) is A2C
    assert isinstance(CAMRL("CartPole-v1"), BaseAlgorithm)


@pytest.mark.parametrize(("tasks", "budget"), [("PendulumFamily", 12_000), (aims(), 60_000), ("CartPole-v1", 100_000)])
def test_learn_has_a_default_budget(tasks, budget):
    seen = []
    CAMRL(tasks).learn(callback=lambda local, _: seen.append(local["total_timesteps"]))
    assert seen == [budget]


def test_a_suites_settings_give_way_to_the_users_and_to_another_algorithm():
    assert CAMRL("PendulumFamily", gamma=0.5).models["g6"].gamma == 0.5
    assert CAMRL("PendulumFamily-v0").models["g6"].batch_size == 128
    assert CAMRL("PendulumFamily", "PPO").models["g6"].batch_size == 64
    paper = CAMRL("PendulumFamily", preset="paper", tau=0.5)
    assert (paper.models["g6"].batch_size, paper.models["g6"].tau, paper.engine) == (1280, 0.5, "stacked")
    assert not th.equal(*weights(paper)[:2])


def test_eval_and_checkpoint_callbacks(model):
    evaluation = eval_callback(best_model_save_path="best", log_path="best")
    model.learn(
        240, [evaluation, callbacks.CheckpointCallback(40, "saves", save_replay_buffer=True)], progress_bar=True
    )
    assert np.load("best/evaluations.npz")["timesteps"].tolist() == [60, 120, 180, 240]
    assert type(model).load("best/best_model").task_names == ["a", "b", "c"]
    assert type(model).load("saves/rl_model_120_steps.zip").num_timesteps == 120
    assert os.path.exists("saves/rl_model_replay_buffer_120_steps.pkl") == (model.replay_buffer is not None)


@pytest.mark.parametrize(
    ("make_callback", "stops_at"),
    [
        (lambda: callbacks.StopTrainingOnMaxEpisodes(2), 30),
        (lambda: eval_callback(callback_on_new_best=callbacks.StopTrainingOnRewardThreshold(-99)), 60),
        (lambda: callbacks.EveryNTimesteps(100, callbacks.ConvertCallback(lambda *_: False)), 102),
    ],
)
def test_callbacks_stop_training_and_it_can_go_on(model, make_callback, stops_at):
    assert model.learn(3000, make_callback()).num_timesteps == stops_at
    assert model.learn(60, reset_num_timesteps=False).num_timesteps == stops_at + 60


def test_no_improvement_stops_training(model):
    stop = callbacks.StopTrainingOnNoModelImprovement(0)
    assert model.learn(3000, eval_callback(callback_after_eval=stop)).num_timesteps < 3000


def test_log_every_n_timesteps(model):
    model.set_logger(configure("log", ["csv"]))
    model.learn(180, callbacks.LogEveryNTimesteps(54), log_interval=None)
    assert [row["time/total_timesteps"] for row in logged_rows()] == ["54", "108", "162"]


def test_the_log_reaches_stdout_csv_and_tensorboard_whatever_the_tasks_are_called(capsys):
    class Succeeding(Aim):
        def step(self, action):
            return *super().step(action)[:4], {"success": True}

    names = ["ALE/Pong-v5", 'a,"b"\n', "größe 1.5", "x" * 50 + "1", "x" * 50 + "2"]
    model = small("PPO", {"wins": Succeeding} | dict.fromkeys(names, Aim))
    model.set_logger(configure("log", ["stdout", "csv", "tensorboard"]))
    model.learn(600)
    last = logged_rows()[-1]
    assert None not in last and sum(key.startswith("return/") for key in last) == 6
    assert float(last["success/wins"]) == 1 and "success/größe 1.5" not in last
    assert float(last["curriculum/transfer_mass"]) > 0
    keys = {"return/wins", "success/wins", "curriculum/indicator", "curriculum/mode", "curriculum/transfer_mass"}
    assert keys <= set(EventAccumulator("log").Reload().Tags()["scalars"]) and keys <= last.keys()
    assert "größe 1.5" in capsys.readouterr().out


def test_tensorboard_log_makes_one_folder_for_the_run():
    small("A2C", tensorboard_log="board").learn(120)
    assert os.listdir("board") == ["CAMRL_1"]


def test_set_env_moves_training_to_the_new_env(model):
    model.learn(60)
    env = make_vec_env(TaskSet(aims()).make_env, 3)
    model.set_env(env)
    model.learn(60, reset_num_timesteps=False)
    assert model.get_env() is env and env.get_attr("total_steps") == [20] * 3
    with pytest.raises(ValueError, match="needs 3 envs"):
        model.set_env(make_vec_env(TaskSet(aims()).make_env, 6))


def test_set_parameters_takes_a_dict_or_a_file(model):
    start, parameters = weights(model), model.get_parameters()
    model.learn(90).save("trained")
    trained = weights(model)
    model.set_parameters(parameters)
    assert th.equal(weights(model), start)
    model.set_parameters("trained")
    assert th.equal(weights(model), trained) and not th.equal(start, trained)


def test_a_seed_fixes_the_run(model):
    algo = model.settings["algo"]
    first, again, other = (weights(small(algo, cls=type(model), seed=seed).learn(120)) for seed in (0, 0, 1))
    assert th.equal(first, again) and not th.equal(first, other)


def test_evaluating_does_not_change_the_run():
    plain = small("PPO").learn(120)
    model = small("PPO")
    model.learn(120, lambda *_: bool(model.evaluate(1, deterministic=False)))
    assert th.equal(weights(model), weights(plain))


def test_policies_can_enter_training_mode_after_an_evaluation(model):
    model.evaluate(1)
    for policy in [each.policy for each in getattr(model, "models", {"": model}).values()]:
        assert not policy.training
        policy.set_training_mode(True)
        assert policy.training


def test_callbacks_see_the_model_as_in_sb3(model):
    model.learn(60, lambda local, _: local["self"] is model and local["rewards"].shape == (3,))
    assert model.num_timesteps == 60 and [episode["l"] for episode in model.ep_info_buffer] == [5] * 12
