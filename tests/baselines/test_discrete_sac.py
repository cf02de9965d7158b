import math
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from sb3_camrl import DiscreteSAC, ResumeCallback
from sb3_camrl.learners.discrete_sac.replay import DiscreteReplayBuffer
from tests.baselines.test_distral import make_constant
from tests.multitask.test_checkpoints import assert_same_run
from tests.toys import DEVICE, Noise, small, weights

TWO = spaces.Discrete(2)
IMAGE = spaces.Box(0, 255, (36, 36, 1), np.uint8)


@pytest.mark.parametrize("prioritized", [False, True])
def test_losses_temperature_and_priorities_on_a_worked_example(prioritized):
    settings = {"gamma": 0.5, "n_steps": 1, "ent_coef": "auto_0.2", "target_entropy_ratio": 0.9, "learning_rate": 0.0}
    model = DiscreteSAC("MlpPolicy", "CartPole-v1", prioritized_replay=prioritized, priority_exponent=0.5, **settings)
    model.set_logger(Logger(None, []))
    make_constant(model.actor.logits[-1], [0.0, math.log(3)])
    networks = [*model.critic.q_networks, *model.critic_target.q_networks]
    for network, values in zip(networks, ([1.0, 4.0], [2.0, 3.0], [6.0, 2.0], [4.0, 8.0]), strict=True):
        make_constant(network[-1], values)
    for done in (False, True):
        model.replay_buffer.add(np.zeros(4), np.zeros(4), [1], [1.0], [done], [{}])
    model.replay_buffer.priorities[:2, 0] = [1, 32]
    logged = model._gradient_step(model.replay_buffer.gather(np.arange(2), None, 1, 0.5))  # noqa: SLF001

    entropy = -(0.25 * math.log(0.25) + 0.75 * math.log(0.75))
    target = 1 + 0.5 * (0.25 * 4 + 0.75 * 2 + 0.2 * entropy)
    importance = 32**-0.4 if prioritized else 1
    assert logged["critic_loss"] == pytest.approx(((4 - target) ** 2 + (3 - target) ** 2 + importance * (9 + 4)) / 4)
    assert logged["actor_loss"] == pytest.approx(-(0.25 * 1 + 0.75 * 3 + 0.2 * entropy))
    assert model.log_ent_coef.grad.item() == pytest.approx(entropy - 0.9 * math.log(2), abs=1e-6)
    priorities = [(3.5 - target) ** 0.5, 2.5**0.5] if prioritized else [1, 32]
    assert model.replay_buffer.priorities[:2, 0] == pytest.approx(priorities, rel=1e-4)


def test_dueling_heads_centre_the_advantages():
    model = DiscreteSAC("MlpPolicy", "CartPole-v1", policy_kwargs={"dueling": True})
    make_constant(model.critic.q_networks[0][-1], [10.0, 1.0, 5.0])
    assert model.critic(th.zeros(1, 4, device=DEVICE))[0, 0].tolist() == [8, 12]


@pytest.mark.parametrize(("prioritized", "shares"), [(True, [0.1, 0, 0.3, 0.6]), (False, [0.25] * 4)])
def test_draws_are_in_proportion_to_priority(prioritized, shares):
    buffer = DiscreteReplayBuffer(10, spaces.Discrete(9), TWO, "cpu", n_envs=2, prioritized=prioritized)
    for first in (0, 2):
        buffer.add(np.array([first, first + 1]), np.zeros(2), np.zeros(2), [0, 0], [0, 0], [{}, {}])
    buffer.set_priorities(np.arange(4), np.array([1.0, 0, 3, 6]))
    np.random.seed(0)
    assert buffer.sample(9000).observations.flatten().bincount().numpy() / 9000 == pytest.approx(shares, abs=0.02)


@given(seed=st.integers(0, 999), n_steps=st.integers(1, 90), prioritized=st.booleans())
def test_frames_stored_once_come_back_as_the_stacks_that_went_in(seed, n_steps, prioritized):
    env = make_vec_env(
        lambda: gym.wrappers.FrameStackObservation(Noise(spaces.Box(0, 255, (2,), np.uint8), TWO), 3), 2, seed
    )
    once, whole = (
        DiscreteReplayBuffer(60, env.observation_space, TWO, "cpu", 2, prioritized=prioritized, stacked_frames=stacked)
        for stacked in (True, False)
    )
    stacks, n_episodes = env.reset(), 2
    for _ in range(n_steps):
        new, rewards, dones, infos = env.step([0, 0])
        after = np.array([info.get("terminal_observation", each) for info, each in zip(infos, new, strict=True)])
        for buffer in (once, whole):
            buffer.add(stacks, after, [0, 0], rewards, dones, infos)
        stacks, n_episodes = new, n_episodes + dones.sum()
    np.random.seed(seed)
    batch = once.sample(200, None, 2, 0.9)
    th.testing.assert_close(batch[:5], whole.gather(batch.rows, None, 2, 0.9)[:5], rtol=0, atol=0)
    assert once.frames.count <= 2 * n_steps + n_episodes and once.n_usable >= min(n_steps, 20)


def test_observations_that_are_no_frame_stack_are_refused():
    with pytest.raises(ValueError, match="stacked_frames needs"):
        DiscreteSAC("MlpPolicy", "CartPole-v1", stacked_frames=True)
    with pytest.raises(ValueError, match="one new frame"):
        DiscreteSAC("MlpPolicy", Noise(spaces.Box(0, 1, (3, 2)), TWO), stacked_frames=True).learn(1)


@pytest.mark.parametrize(
    ("policy", "space", "wrap", "settings"),
    [
        ("MlpPolicy", spaces.Box(-1, 1, (3,)), VecNormalize, {"prioritized_replay": True, "ent_coef": 0.1}),
        ("CnnPolicy", IMAGE, partial(VecFrameStack, n_stack=2), {"stacked_frames": True}),
        ("MultiInputPolicy", spaces.Dict(a=IMAGE, b=TWO), lambda env: env, {"policy_kwargs": {"dueling": True}}),
    ],
)
def test_it_is_a_proper_sb3_algorithm(policy, space, wrap, settings):
    env = wrap(make_vec_env(partial(Noise, space, TWO), 2))
    model = DiscreteSAC(
        policy, env, learning_starts=10, train_freq=1, buffer_size=40, batch_size=4, seed=0, device="cpu", **settings
    )
    model.learn(20).save("model")
    model.save_replay_buffer("replay")
    model.policy.save("policy")
    loaded = DiscreteSAC.load("model", env, device="cpu")
    assert th.equal(weights(loaded), weights(model))
    th.testing.assert_close(type(model.policy).load("policy", "cpu").state_dict(), model.policy.state_dict())
    loaded.load_replay_buffer("replay")
    assert loaded.learn(10, reset_num_timesteps=False).replay_buffer.pos == 15
    assert not th.equal(weights(loaded), weights(model)) and loaded.predict(env.reset())[0].shape == (2,)


def test_under_camrl_it_resumes_exactly_with_priorities_and_frames(capsys):
    def build():
        tasks = dict.fromkeys("ab", lambda: gym.wrappers.FrameStackObservation(gym.make("CartPole-v1"), 2))
        return small(
            "DiscreteSAC", tasks, buffer_size=60, prioritized_replay=True, importance_exponent=1.0, stacked_frames=True
        )

    build().learn(200, ResumeCallback("run"))
    assert_same_run(build().learn(300, ResumeCallback("run")), build().learn(300))
    assert "Resumed from" in capsys.readouterr().out
