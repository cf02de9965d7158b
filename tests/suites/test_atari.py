import numpy as np
import pytest
from stable_baselines3.common.env_util import make_atari_env

from sb3_camrl import CAMRL, atari_suite
from sb3_camrl.cli import zoo


def test_frames_are_sb3s_and_scores_are_the_games_own():
    ours = atari_suite(["SpaceInvaders"]).make_task("SpaceInvaders")
    whole_games = {"terminal_on_life_loss": False, "clip_reward": False}
    stock = make_atari_env(
        "SpaceInvadersNoFrameskip-v4", seed=3, wrapper_kwargs=whole_games, env_kwargs={"full_action_space": True}
    )
    stack, frames, score, lives_lost, over = ours.reset(seed=3)[0], [stock.reset()[0, ..., 0]] * 4, 0, 0, False
    while not over:
        np.testing.assert_array_equal(stack, frames[-4:])
        stack, reward, over, _, info = ours.step(1)
        frame, _, _, (stock_info,) = stock.step([1])
        frames.append(frame[0, ..., 0])
        score, lives_lost = score + reward, lives_lost + info["life_lost"]
    assert score == stock_info["episode"]["r"] > 100 and lives_lost == 2


def test_a_list_of_games_is_saved_by_name_and_stores_each_frame_once():
    model = CAMRL(atari_suite(["Venture", "Pong", "Krull"]), buffer_size=100).learn(48)
    assert [buffer.frames.count for buffer in model.replay_buffer.values()] == [16 + 1] * 3
    model.save("model")
    assert CAMRL.load("model").get_env().num_envs == 3


@pytest.mark.parametrize(
    ("games", "message"),
    [(["pong"], "Did you mean 'Pong'"), (["Pong"] * 2, "twice"), ("Pong", "list"), ([], "No tasks")],
)
def test_bad_lists(games, message):
    with pytest.raises((ValueError, TypeError), match=message):
        atari_suite(games)


def test_the_zoo_samples_its_actions_in_evaluation(monkeypatch):
    predict, greedy = CAMRL.predict, set()

    def spy(model, *args, deterministic, **kwargs):
        greedy.add(deterministic)
        return predict(model, *args, **kwargs)

    monkeypatch.setattr(CAMRL, "predict", spy)
    brief = ["--eval-freq", "8", "--eval-episodes", "1", "--eval-env-kwargs", "max_episode_steps:3"]
    zoo.train(["--env", "Atari-v0", "-n", "8", "--env-kwargs", "tasks:['Pong']", *brief])
    zoo.enjoy(["--env", "Atari-v0", "--no-render", "-n", "3"])
    assert greedy == {False}
