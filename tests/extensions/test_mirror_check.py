"""``Mirror``'s description of a symmetry, and its check against simulators whose symmetries are known."""

import itertools
import re
import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

from sb3_camrl import Mirror
from tests.toys import Aim, Noise

PENDULUM = Mirror(obs_signs=(1, -1, -1), action_signs=(-1,))
LEGS = [3, 4, 5, 0, 1, 2]
WALKER = [0, 1, 5, 6, 7, 2, 3, 4, 8, 9, 10, 14, 15, 16, 11, 12, 13]


@pytest.fixture(autouse=True)
def nothing_goes_unchecked():
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "The symmetry was not checked")
        yield


class Linear(gym.Env):
    """x' = A x + B a + noise, with reward -|x|^2 + tilt * x[0]."""

    def __init__(self, a, b, noise=0.0, tilt=0.0):
        self.a, self.b, self.noise, self.tilt = np.array(a), np.array(b), noise, tilt
        self.observation_space = spaces.Box(-np.inf, np.inf, (len(a),))
        self.action_space = spaces.Box(-1, 1, (self.b.shape[1],))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.normal(size=len(self.a))
        return self.observe(), {}

    def observe(self):
        return self.x.astype(np.float32)

    def step(self, action):
        reward = self.tilt * self.x[0] - self.x @ self.x
        self.x = self.a @ self.x + self.b @ action + self.noise * self.np_random.normal(size=len(self.a))
        return self.observe(), reward, False, False, {}


def random_involution(rng, size):
    """Signs, permutation and matrix."""
    order, signs, places = np.arange(size), rng.choice([-1, 1], size), rng.permutation(size)
    for first, second in places[: 2 * rng.integers(size // 2 + 1)].reshape(-1, 2):
        order[[first, second]], signs[second] = (second, first), signs[first]
    return signs, order, signs[:, None] * np.eye(size)[order]


@settings(max_examples=12)
@given(st.integers(0, 2**31), st.integers(1, 5), st.integers(1, 3))
def test_a_linear_system_passes_exactly_if_its_matrices_commute_with_the_mirror(seed, n_states, n_actions):
    rng = np.random.default_rng(seed)
    obs_signs, obs_order, m_s = random_involution(rng, n_states)
    action_signs, action_order, m_a = random_involution(rng, n_actions)
    mirror = Mirror(obs_signs, action_signs, obs_order, action_order)
    a, b = rng.uniform(-0.9, 0.9, (n_states, n_states)) / n_states, rng.normal(size=(n_states, n_actions))
    mirror.check(Linear((a + m_s @ a @ m_s) / 2, (b + m_s @ b @ m_a) / 2), n_steps=40)
    if not (np.allclose(a, m_s @ a @ m_s) and np.allclose(b, m_s @ b @ m_a)):
        with pytest.raises(ValueError, match="symmetry is false"):
            mirror.check(Linear(a, b), n_steps=40)


def test_pendulum_has_one_symmetry_besides_the_identity():
    passed = []
    for signs in itertools.product((1, -1), repeat=4):
        try:
            Mirror(obs_signs=signs[:3], action_signs=signs[3]).check("Pendulum-v1", n_steps=30)
            passed.append(signs)
        except ValueError:
            pass
    assert passed == [(1, 1, 1, 1), (1, -1, -1, -1)]


def test_the_error_names_the_entry():
    with pytest.raises(ValueError, match="step, observation entry 2 is off"):
        Mirror(obs_signs=(1, -1, 1), action_signs=(-1,)).check("Pendulum-v1")
    with pytest.raises(ValueError, match=r"step, the reward is off by \S+ on average\.$"):
        Mirror((-1,), (-1,)).check(Linear([[0.5]], [[1]], tilt=0.1))


def test_termination_must_be_symmetric():
    class Cliff(Linear):
        def step(self, action):
            return *super().step(action)[:2], bool(self.x[0] > 0.8), False, {}

    with pytest.raises(ValueError, match="step, termination is off"):
        Mirror((-1,), (-1,)).check(Cliff([[0.5]], [[1]]))


@pytest.mark.parametrize(
    ("task", "signs", "actions"), [("CartPole-v1", [-1] * 4, [1, 0]), ("Acrobot-v1", [1, -1, 1, -1, -1, -1], [2, 1, 0])]
)
def test_discrete_actions(task, signs, actions):
    Mirror(signs, action_permutation=actions).check(task, n_steps=60)
    with pytest.raises(ValueError, match="symmetry is false"):
        Mirror(signs, action_permutation=sorted(actions)).check(task, n_steps=60)


def test_a_walker_is_symmetric_until_one_foot_is_slippery():
    pytest.importorskip("mujoco")

    def slippery():
        env = gym.make("Walker2d-v5")
        env.unwrapped.model.geom("foot_geom").friction[0] = 0.9
        return env

    mirror = Mirror(obs_permutation=WALKER, action_permutation=LEGS)
    mirror.check("Walker2d-v5", n_steps=100)
    with pytest.raises(ValueError, match="symmetry is false"):
        mirror.check(slippery, n_steps=100)


def test_wrappers_and_dict_observations():
    def task():
        space = spaces.Dict([("speed", spaces.Box(-1, 1, (1,))), ("angle", spaces.Box(-1, 1, (2,)))])
        return gym.wrappers.TransformObservation(
            gym.make("Pendulum-v1"), lambda obs: {"angle": obs[:2], "speed": obs[2:] / 8}, space
        )

    Mirror({"angle": (1, -1), "speed": -1}, -1).check(task, n_steps=60)
    with pytest.raises(ValueError, match="entry 0 of 'speed'"):
        Mirror({"angle": (1, -1), "speed": 1}, -1).check(task, n_steps=60)


def test_a_state_in_plain_attributes():
    class Slide(gym.Env):
        observation_space, action_space = spaces.Box(-np.inf, np.inf, (3,)), spaces.Box(-1, 1, (1,))

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.goal, self.position, self.speed = (int(self.np_random.choice([-1, 1])),), self.np_random.normal(), 0
            return np.float32([self.position, self.speed, *self.goal]), {}

        def step(self, action):
            self.speed += 0.1 * float(action[0])
            self.position += self.speed
            return (
                np.float32([self.position, self.speed, *self.goal]),
                -abs(self.position - self.goal[0]),
                False,
                False,
                {},
            )

    Mirror((-1, -1, -1), -1).check(Slide)
    with pytest.raises(ValueError, match="step, the reward"):
        Mirror((-1, -1, 1), -1).check(Slide)


def test_noise_is_not_taken_for_asymmetry():
    task = Linear([[0.9]], [[1]], noise=0.03)
    Mirror(-1, -1).check(task)
    with pytest.raises(ValueError, match="entry 0"):
        Mirror(-1, 1).check(task)


def test_it_says_what_is_too_random_to_judge():
    with pytest.warns(UserWarning, match="not checked in observation entry 0, observation entry 1,"):
        Mirror((-1, 1), -1).check(Aim)
    with pytest.raises(ValueError, match="the reward"):
        Mirror((1, -1), -1).check(Aim)


def test_a_state_that_cannot_be_found_needs_place():
    class Cubed(Linear):
        def observe(self):
            return super().observe() ** 3

    def place(env, observation):
        env.unwrapped.x = np.cbrt(observation)

    task = Cubed([[0.5]], [[1]])
    with pytest.raises(RuntimeError, match="Pass place="):
        Mirror(-1, 1).check(task)
    Mirror(-1, -1).check(task, place=place)
    with pytest.raises(ValueError, match="entry 0"):
        Mirror(-1, 1).check(task, place=place)


def test_the_users_env_is_checked_as_it_is_and_stays_open():
    env = gym.make("Pendulum-v1")
    env.close = lambda: pytest.fail("closed")
    PENDULUM.check(env, n_steps=20)
    tilted = gym.wrappers.TransformReward(
        env, lambda reward: reward + env.unwrapped.state[1]
    )  # a copy reads the original
    with pytest.raises(ValueError, match="the reward is off"):
        PENDULUM.check(tilted, n_steps=20)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"obs_signs": None}, "Give obs_signs, obs_permutation or both"),
        ({"obs_signs": (1, 0, -1)}, "Entry 1 of obs_signs must be 1 or -1"),
        ({"obs_signs": "+--"}, "obs_signs must be a sequence of whole numbers"),
        ({"action_signs": (-0.5,)}, "action_signs must be a sequence of whole numbers"),
        ({"obs_permutation": (1, 0)}, "obs_signs has 3 entries, and obs_permutation has 2"),
        ({"obs_signs": None, "obs_permutation": (1, 2, 0)}, "Entry 0 of obs_permutation is 1"),
        ({"obs_permutation": (0, 1, 3)}, "Entry 2 of obs_permutation is 3"),
        ({"obs_permutation": (1, 0, 2)}, "Entries 0 and 1 change places"),
        ({"obs_permutation": {"a": (0, 1, 2)}}, "both obs_signs and obs_permutation must be dicts"),
        ({"obs_signs": {"a": (2,)}}, "Entry 0 of obs_signs['a']"),
    ],
)
def test_bad_descriptions(arguments, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        Mirror(**{"obs_signs": (1, -1, -1), "action_signs": (-1,)} | arguments)


@pytest.mark.parametrize(
    ("observations", "actions", "message"),
    [
        (spaces.Box(-1, 1, (4,)), None, "obs_signs has 3 entries, and the task has 4"),
        (spaces.Dict(a=spaces.Box(-1, 1, (3,))), None, "a dict with the keys ['a']"),
        (spaces.Discrete(3), None, "only a Box"),
        (spaces.Box(0, 9, (3,), np.uint8), None, "Entry 1 of obs_signs is -1"),
        (None, spaces.Box(-1, 1, (2,)), "action_signs has 1 entries, and the task has 2"),
        (None, spaces.Box(-1, 2, (1,)), "Action entry 0 has the bounds [-1.0, 2.0]"),
        (None, spaces.Discrete(2), "Discrete actions have no sign"),
        (None, spaces.MultiBinary(1), "needs Box or Discrete actions"),
    ],
)
@pytest.mark.parametrize("use", [PENDULUM.check, PENDULUM.replay], ids=["check", "replay"])
def test_spaces_that_do_not_fit(use, observations, actions, message):
    task = Noise(observations or spaces.Box(-1, 1, (3,)), actions or spaces.Box(-1, 1, (1,)))
    with pytest.raises(ValueError, match=re.escape(message)):
        use(task)


@pytest.mark.parametrize("setting", [{"n_steps": 1}, {"tolerance": 0}, {"seed": -1}, {"place": "state"}], ids=str)
def test_bad_settings(setting):
    with pytest.raises((ValueError, TypeError), match=next(iter(setting))):
        PENDULUM.check("Pendulum-v1", **setting)
