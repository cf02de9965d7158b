"""Each adapter against SB3's own ``VecEnv`` of the same envs."""

import numpy as np
import pytest
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecCheckNan

from sb3_camrl import CAMRL, AssignTasks, TaskSet
from sb3_camrl.multitask.env_batch import SingleEnvs
from sb3_camrl.multitask.pausing import VecEnvBatch
from sb3_camrl.suites.pooled import PooledBatch
from sb3_camrl.training.slots import as_batch
from tests.toys import Aim, small


class Eventful(Aim):
    """Its episodes end both ways, and it reuses its info and the array in it."""

    def __init__(self):
        super().__init__(length=4)
        self.info = {"state": np.zeros(2)}

    def step(self, action):
        observation, reward, _, truncated, _ = super().step(action)
        self.info["state"][:] = observation
        self.info.update(success=reward > 0.8, life_lost=reward < 0.2)
        return observation, reward, reward < 0, truncated, self.info


def single_envs():
    return AssignTasks(make_vec_env(TaskSet({"a": Eventful, "b": Eventful}).make_env, 4, seed=0))


def on_envpool():
    pytest.importorskip("envpool")
    return CAMRL("MiniGridDecoy", simulator="envpool", seed=0, envs_per_task=1, max_episode_steps=6).get_env()


def timeless(info):
    return info | {"episode": info["episode"] | {"t": 0}} if "episode" in info else info


@pytest.mark.parametrize(
    ("make", "adapter"),
    [(single_envs, SingleEnvs), (lambda: VecCheckNan(single_envs()), VecEnvBatch), (on_envpool, PooledBatch)],
)
def test_a_slot_plays_the_episodes_of_sb3s_env_however_it_is_paused(make, adapter):
    oracle, env = make(), make()
    batch = as_batch(env)
    assert type(batch) is adapter
    oracle.action_space.seed(0)
    actions = np.array([[oracle.action_space.sample() for _ in range(env.num_envs)] for _ in range(40)])
    oracle.reset()
    expected = [oracle.step(row) for row in actions]

    shown, times, rng, n_ends = env.reset(), np.zeros(env.num_envs, int), np.random.default_rng(0), 0
    for _ in actions:
        playing = rng.random(env.num_envs) < rng.choice([0.4, 1])
        step = batch.step(actions[times, np.arange(env.num_envs)], playing, shown)
        assert not step.rewards[~playing].any() and not step.dones[~playing].any()
        np.testing.assert_array_equal(step.observations["obs"][~playing], shown["obs"][~playing])
        for slot in np.flatnonzero(playing):
            observations, rewards, dones, infos = expected[times[slot]]
            info, observation = infos[slot], observations["obs"][slot]
            np.testing.assert_equal(timeless(step.info(slot)), timeless(info))
            np.testing.assert_array_equal(step.observations["obs"][slot], observation)
            final = info["terminal_observation"]["obs"] if dones[slot] else observation
            np.testing.assert_array_equal(step.final_observations["obs"][slot], final)
            assert (step.rewards[slot], step.dones[slot]) == (rewards[slot], dones[slot])
            assert step.truncated[slot] == info.get("TimeLimit.truncated", False)
            assert step.lives_lost[slot] == info.get("life_lost", False)
            if dones[slot]:
                n_ends += 1
                assert step.monitored_returns[slot] == info["episode"]["r"]
                np.testing.assert_equal(step.success[slot], float(info.get("is_success", np.nan)))
        shown, times = step.observations, times + playing
    assert n_ends > 10


def test_infos_are_copied_only_for_a_callback_that_may_read_them():
    class Costly:
        copies = 0

        def __deepcopy__(self, memo):
            Costly.copies += 1
            return self

    class Talkative(Aim):
        def step(self, action):
            return *super().step(action)[:4], {"costly": Costly()}

    model = small("A2C", {"a": lambda: Talkative(length=1000)}).learn(20, CheckpointCallback(1000, "."))
    assert Costly.copies == 0
    model.learn(20, lambda known, _: isinstance(known["infos"][0]["costly"], Costly))
    assert Costly.copies == model.num_timesteps == 20
