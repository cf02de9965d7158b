"""An id that is registered as docs/own-tasks.md says stands for its set, by every way in."""

import gymnasium as gym
import pytest
from stable_baselines3.common.monitor import Monitor

from sb3_camrl import CAMRL, TaskSet
from tests import eval_sets  # noqa: F401 (it registers the ids)
from tests.toys import Aim

TEN = [f"pays{index}" for index in range(10)]


@pytest.mark.parametrize("given", ["TenTasks-v0", "TenTasks", "tests.eval_sets:TenTasks-v0"])
def test_an_id_gives_the_set(given):
    assert TaskSet(given).names == TEN


def test_and_so_does_its_env():
    assert TaskSet(gym.make("TenTasks-v0")).names == TEN


def test_a_model_trains_on_it_and_loads_with_it():
    CAMRL("SomeTasks-v0", n_steps=2).learn(4).save("model")
    for tasks in (None, "SomeTasks-v0"):
        assert CAMRL.load("model", tasks=tasks).evaluate(1).mean_return == {"pays0": 0, "pays1": 1}


def test_a_time_limit_around_the_whole_set_is_not_dropped_silently():
    with pytest.raises(ValueError, match=r"TimeLimit.*LimitedTasks-v0.*the setting max_episode_steps"):
        CAMRL("LimitedTasks-v0")


def test_the_wrappers_of_its_env_copy_no_task():
    class Heavy(Aim):
        def __deepcopy__(self, memo):
            pytest.fail("A task was copied.")

    spec = gym.envs.registration.EnvSpec("Heavy-v0", TaskSet({"a": Heavy()}).make_env)
    assert TaskSet(gym.make(Monitor(gym.make(spec)).env.spec)).names == ["a"]
