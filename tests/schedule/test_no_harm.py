"""On random toy families the curriculum never clearly loses to equal shares, and it works from returns alone."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest

from sb3_camrl import CAMRL, Independent
from tests.schedule.corridors import LONG, NO_PULL, SHORT, SHUT, Corridor, build, happened, insist


class Quiz(gym.Env):
    """Each step shows one of four cards, and the answer ``shift`` places on earns ``pay``.

    :param bar: The share of right answers that is a success, or None for no signal
    :param luck: The share of the episodes that can succeed at all
    """

    observation_space = gym.spaces.Box(0, 1, (4,))
    action_space = gym.spaces.Discrete(4)

    def __init__(self, length, shift=0, pay=1.0, offset=0.0, bar=None, luck=1.0):
        self.length, self.shift, self.pay, self.offset, self.bar, self.luck = length, shift, pay, offset, bar, luck

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = self.right = 0
        self.is_lucky = self.np_random.random() < self.luck
        return self.deal(), {}

    def deal(self):
        self.card = int(4 * self.np_random.random())
        return np.float32(np.arange(4) == self.card)

    def step(self, action):
        is_right = action == (self.card + self.shift) % 4
        self.right += is_right
        self.time += 1
        info = {} if self.bar is None else {"success": self.is_lucky and self.right >= self.bar * self.length}
        return self.deal(), self.pay * (is_right + self.offset), False, self.time == self.length, info


def random_quizzes(rng):
    length = int(rng.choice([8, 20, 50]))
    return {
        f"quiz {number}": {
            "length": length,
            "shift": int(rng.integers(2)),
            "pay": 10 ** rng.uniform(-3, 3),
            "offset": rng.choice([0, -1]),
            "bar": rng.choice([None, 0.05, 0.8]),
            "luck": rng.choice([1, 0.6]),
        }
        for number in range(rng.integers(2, 4))
    }


def as_tasks(quizzes):
    return {name: partial(Quiz, **each) for name, each in quizzes.items()}


def shares_right(model, quizzes):
    returns = model.evaluate(10).mean_return
    return np.array([returns[name] / (each["pay"] * each["length"]) - each["offset"] for name, each in quizzes.items()])


@pytest.mark.parametrize("seed", range(5))
def test_no_task_ends_clearly_below_what_equal_shares_give_it(seed):
    rng = np.random.default_rng(seed)
    quizzes = random_quizzes(rng)
    changed = {name: each | {"shift": 2} for name, each in quizzes.items()} if seed >= 3 else None
    settings = {"envs_per_task": int(rng.choice([4, 16])), "seed": seed, "n_epochs": 4, "gamma": 0.5}
    settings |= {"learning_rate": 0.005, "ent_coef": 0.3, "normalize_advantage": False}  # so that no policy sets hard
    if seed % 2:  # apart
        settings |= {"algo": "PPO", "n_steps": 256 // settings["envs_per_task"], "reward_scale": "auto"}
        settings |= {"batch_size": 128, "pooling": False}
    shares = []
    for spending in ({"turn_steps": 1000}, {"rest": False}):
        model = CAMRL(as_tasks(quizzes), **settings, **spending).learn(2000 * len(quizzes))
        if changed:
            model.set_env(as_tasks(changed))
            model.learn(2500 * len(quizzes), reset_num_timesteps=False)
        shares.append(shares_right(model, changed or quizzes))
    assert shares[1].min() > 0.5
    assert (shares[0] > shares[1] - 0.15).all()


@pytest.mark.parametrize(("aim", "learns_on"), [("return", True), ("success", False)])
def test_a_task_that_succeeds_for_free_learns_on_while_its_return_rises(aim, learns_on):
    quizzes = {"free": {"bar": 0.05}, "unlucky": {"bar": 0.8, "luck": 0.6}}
    quizzes = {name: {"length": 30, "pay": 1, "offset": 0} | each for name, each in quizzes.items()}
    settings = {"envs_per_task": 8, "n_steps": 32, "learning_rate": 0.002, "turn_steps": 2000, "gamma": 0.5}
    model = Independent(as_tasks(quizzes), "PPO", rest=True, aim=aim, seed=0, batch_size=256, n_epochs=4, **settings)
    assert (shares_right(model.learn(8000), quizzes)[0] > 0.8) == learns_on


def test_with_long_episodes_trials_take_a_small_share_of_the_steps():
    model = build({"a": partial(Quiz, 50, pay=0.0, bar=0.0)}, "A2C", envs_per_task=8).learn(10_000)
    assert happened(model, "rests") and model.models["a"].num_timesteps > 0.8 * model.num_timesteps


@pytest.mark.parametrize(("pay", "cost"), [(1000.0, 0.0), (0.001, 1.0)])
def test_without_any_signal_a_pupil_adopts_a_task_whose_return_has_levelled_off(pay, cost):
    def teacher():
        env = Corridor(4, spare=1, signal=False)
        return gym.wrappers.TransformReward(env, lambda reward: pay * (reward - cost * 0.01))

    tasks = {"long": partial(LONG, signal=False), "short": teacher}
    model = build(tasks, reward_scale="auto", pooling=False, restarts=False, **NO_PULL)
    insist(model, "long", 1)
    assert happened(model.learn(6000), "adopts") == [("long", "short")]
    assert model.evaluate().mean_return["long"] > 0.5


def test_without_any_signal_a_task_that_earns_nothing_starts_again_and_one_that_earns_does_not():
    model = build(dict.fromkeys(["stuck", "fine"], partial(SHORT, signal=False)), cls=Independent, turn_steps=150)
    insist(model, "stuck", 1)
    assert happened(model.learn(5000), "restarts") == [("stuck",)]
    assert model.evaluate().mean_return["stuck"] > 0.5


def test_a_sparse_task_is_not_starved_by_a_dense_one_that_rises():
    class Rising(Corridor):
        def step(self, action):
            self.pay += 0.01
            return self.observe(), self.pay, *super().step(action)[2:]

    model = build({"dense": partial(Rising, 4, None), "sparse": SHUT}, "A2C", restarts=False).learn(2000)
    assert min(model.task_steps.values()) > 800
