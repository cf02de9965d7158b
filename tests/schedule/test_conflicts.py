"""Variants that conflict leave their pool, and those that agree stay in it."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest

from sb3_camrl import CAMRL
from sb3_camrl.curriculum.conflicts import Regression, agreeing_groups, groups_by_scale, opposed
from sb3_camrl.curriculum.messages import Sample
from tests.schedule.corridors import LONG, NO_PULL, SHORT, Corridor, build, happened
from tests.toys import Aim, small

ROWS = 200


def linear_family(rng, signs, what):
    """Plants with other gains, reward scales and offsets, each of which stays in a region of its own."""
    n_states, n_actions = rng.integers(2, 40), rng.integers(1, 6)
    motors, prize = rng.normal(size=(n_actions, n_states)), rng.normal(size=n_states)
    for sign in signs:
        states = rng.normal(size=(ROWS, n_states)) + rng.normal(size=n_states)
        actions = rng.uniform(-1, 1, (ROWS, n_actions))
        push = (sign if what == "actions" else 1) * rng.uniform(0.5, 2) * actions @ motors
        results = 0.9 * states + 0.2 * np.sin(states) + push + 0.1 * rng.normal(size=states.shape)
        rewards = (sign if what == "rewards" else 1) * results @ prize
        rewards = 10 ** rng.uniform(-3, 3) * (rewards + rng.normal(0, 20))
        yield Sample(states, actions, results, rewards[:, None], np.zeros((ROWS, 1)))


@pytest.mark.parametrize("what", ["actions", "rewards"])
@pytest.mark.parametrize("seed", range(8))
def test_random_families_split_by_their_signs_and_by_nothing_else(what, seed):
    rng = np.random.default_rng(seed)
    signs = rng.choice([-1, 1], rng.integers(2, 10), p=[0.3, 0.7]) if seed else np.ones(9)
    expected = [np.flatnonzero(signs == sign).tolist() for sign in np.unique(signs)]
    assert sorted(agreeing_groups(list(linear_family(rng, signs, what)))) == sorted(expected)


def test_tasks_on_two_sides_of_one_peak_do_not_conflict_and_opposite_slopes_do():
    rng = np.random.default_rng(0)
    places = [side * rng.uniform(0, 1, (ROWS, 1)) for side in (-1, 1)]
    one_peak = [Regression(np.hstack([x, x**2]), -(x**2)) for x in places]
    assert opposed(one_peak) is None
    slopes = [Regression(places[0], sign * places[0]) for sign in (1, -1, 1)]
    assert opposed(slopes).tolist() in ([True, False, True], [False, True, False])


def test_noise_and_constants_split_nothing():
    rng = np.random.default_rng(0)
    noise = [
        Sample(*(rng.normal(size=(ROWS, width)) for width in (3, 2, 3, 1)), np.zeros((ROWS, 1))) for _ in range(20)
    ]
    constant = [Sample(*(np.ones((ROWS, width)) for width in (3, 2, 3, 1, 1)))] * 3
    assert agreeing_groups(noise) == [list(range(20))] and agreeing_groups(constant) == [[0, 1, 2]]


def mirrored():
    return gym.wrappers.TransformAction(gym.make("CartPole-v1"), lambda action: 1 - action, None)


def punished():
    return gym.wrappers.TransformReward(gym.make("CartPole-v1"), np.negative)


def test_cart_poles_part_from_those_that_act_in_reverse_or_are_paid_to_fall():
    tasks = {"a": "CartPole-v1", "m": mirrored, "b": "CartPole-v1", "n": mirrored, "c": "CartPole-v1"}
    tasks |= {"p": punished, "q": punished}
    model = CAMRL(tasks, seed=0, n_epochs=1).learn(2400)
    assert model.pools == [["a", "b", "c"], ["m", "n"], ["p", "q"]]
    assert {event.task for event in model.events if event.kind == "parts"} == set("mnpq")
    assert CAMRL(tasks, seed=0, n_epochs=1, pooling=[list(tasks)]).learn(2400).pools == [list(tasks)]


def test_a_pendulum_that_acts_in_reverse_leaves_also_if_its_sample_spans_a_save():
    def reversed_pendulum():
        return gym.wrappers.TransformAction(gym.make("Pendulum-v1"), np.negative, None)

    tasks = {f"g{g}": partial(gym.make, "Pendulum-v1", g=g) for g in (8, 10, 12)} | {"odd": reversed_pendulum}
    CAMRL(tasks, seed=0, learning_starts=1000, epoch_steps=100).learn(400).save("model")
    assert CAMRL.load("model").learn(420, reset_num_timesteps=False).pools == [["g8", "g10", "g12"]]


def test_a_prize_at_the_end_does_not_part_tasks_whose_steps_cost_more_or_less():
    rng = np.random.default_rng(0)

    def corridor(cost):
        places = rng.uniform(0, 1, (ROWS, 1))
        has_arrived = np.float32(places > 0.85)
        return Sample(places, rng.normal(size=(ROWS, 1)), places + 0.1, has_arrived - cost, has_arrived)

    assert agreeing_groups(list(map(corridor, (0.01, 0.02, 0.3, 0.5)))) == [[0, 1, 2, 3]]


def test_a_task_that_joins_a_pool_later_is_compared_too():
    contexts = {"a": {"size": 1.0}, "b": {"size": 2.0}}
    model = CAMRL(dict.fromkeys(contexts, "CartPole-v1"), contexts=contexts, seed=0, n_epochs=1).learn(1500)
    model.add_task("m", mirrored, context={"size": 1.5})
    assert model.pools == [["a", "b", "m"]]
    assert model.learn(1200, reset_num_timesteps=False).pools == [["a", "b"]]


def test_rewards_within_a_factor_of_ten_of_a_groups_largest_stay_in_it():
    sizes = [3, -100, 0, 0.5, 11, 9, 0.01]
    samples = [Sample(*[np.zeros((ROWS, 1))] * 3, np.full((ROWS, 1), size), np.zeros((ROWS, 1))) for size in sizes]
    assert groups_by_scale(samples) == [[1, 2, 4], [0, 5], [3], [6]]


@pytest.mark.parametrize(("reward_scale", "pools"), [(1.0, [["a", "b"], ["c", "d"]]), ("auto", [list("abcd")])])
def test_far_larger_rewards_share_a_critic_only_if_they_are_scaled(reward_scale, pools):
    def paying(factor):
        return gym.wrappers.TransformReward(Aim(), lambda reward: factor * reward)

    tasks = {name: partial(paying, factor) for name, factor in zip("abcd", (1, 2, 500, 300), strict=True)}
    assert small("A2C", tasks, pooling=True, reward_scale=reward_scale).learn(1000).pools == pools


def test_rewards_that_shrink_later_as_a_cost_does_split_nothing():
    def shrinking(factor):
        env = Aim()
        return gym.wrappers.TransformReward(env, lambda reward: reward * (factor if env.steps_taken > 400 else 1))

    tasks = {"a": partial(shrinking, 1), "b": partial(shrinking, 0.001)}
    assert small("A2C", tasks, pooling=True).learn(2600).pools == [["a", "b"]]


@pytest.mark.parametrize("restarts", [False, True])
def test_a_variant_that_earns_nothing_in_a_pool_which_serves_its_mates_leaves_it(restarts):
    tasks = dict.fromkeys("ab", partial(SHORT, spare=1, signal=False))
    tasks |= {"odd": partial(LONG, forward=2, signal=False)}
    model = build(tasks, pooling=True, reward_scale="auto", restarts=restarts, **NO_PULL)
    assert model.learn(1200).pools == [["a", "b", "odd"]]
    assert model.learn(4000, reset_num_timesteps=False).pools == [["a", "b"]]
    assert happened(model, "parts") == [("odd",)]
    parted_at = next(event.step for event in model.events if event.kind == "parts")
    assert ((parted_at, "odd", "restarts", ()) in model.events) == restarts
    assert model.evaluate().mean_return["a"] > 0.8


def test_a_pool_in_which_nobody_has_gained_yet_stays_whole():
    tasks = dict.fromkeys("ab", partial(Corridor, 4, forward=None, signal=False))
    assert build(tasks, pooling=True, restarts=False).learn(3000).pools == [["a", "b"]]
