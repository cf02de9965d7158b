import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from sb3_camrl.multitask.normalization import ObservationNormalizer, RewardScaler, ScalerSlots, update_scalers
from tests.toys import Aim


def test_observations_are_standardised_with_a_floor_on_the_std():
    data = np.random.default_rng(0).normal([5, 1], [3, 0], (4000, 2)).astype(np.float32)
    normalizer = ObservationNormalizer(spaces.Box(-np.inf, np.inf, (2,)), enabled=True)
    for batch in np.split(data, 400):
        normalizer.update(batch)
    assert normalizer.current(np.array([data[:, 0].mean() + data[:, 0].std(), 1.1])) == pytest.approx([1, 5], abs=1e-3)


def test_automatic_reward_scale_is_vec_normalizes_for_each_task():
    oracle, scaler = VecNormalize(make_vec_env(Aim, 2, seed=0), gamma=0.9), RewardScaler(2, "auto")
    apart = [ScalerSlots(RewardScaler(1, "auto"), slice(task, 4, 2), 0.9) for task in range(2)]
    oracle.reset()
    for _ in range(200):
        _, _, dones, _ = oracle.step(np.zeros((2, 1), np.float32))
        rewards = np.outer(oracle.get_original_reward(), [1, 1000]).ravel()
        update_scalers([ScalerSlots(scaler, slice(0, 4), 0.9)], 2, rewards, dones.repeat(2), np.ones(4, bool))
        update_scalers(apart, 2, rewards, dones.repeat(2), np.ones(4, bool))
    expected = 1 / np.sqrt(oracle.ret_rms.var)
    assert scaler.factors == pytest.approx([expected, expected / 1000], rel=1e-4)
    assert [each.scaler.factors[0] for each in apart] == scaler.factors.tolist()


def test_the_first_sparse_reward_is_clipped():
    scaler = RewardScaler(1, "auto")
    for _ in range(200):
        update_scalers([ScalerSlots(scaler, slice(0, 1), 0.99)], 1, np.zeros(1), np.zeros(1, bool), np.ones(1, bool))
    assert scaler(np.ones(1), 0) == 10
