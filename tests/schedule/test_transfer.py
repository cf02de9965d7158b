"""Adoption, restarts, pools and parting each solve something. benchmarks/learning has the runs without them."""

from functools import partial

import numpy as np
import pytest
import torch as th

from sb3_camrl import Independent
from sb3_camrl.curriculum import membership
from tests.schedule.corridors import LONG, NO_PULL, SHORT, Corridor, Flaky, build, happened, insist, success
from tests.toys import Fixed, small, weights


def test_a_pupil_starts_from_a_mastered_policy_that_succeeds_on_it(algo="PPO", adoption=True):
    tasks = {"long": LONG, "other way": partial(SHORT, forward=2), "short": partial(Corridor, 4, spare=1)}
    model = build(tasks, algo, adoption=adoption, pooling=False, restarts=False, **NO_PULL)
    if algo == "PPO":  # whose policy could drift into success
        insist(model, "long", 1)
    assert happened(model.learn(5000), "adopts") == [("long", "short")] * adoption
    assert (success(model)["long"] > 0.5) == adoption


@pytest.mark.parametrize(("solo_epochs", "adopts"), [(2, True), (1000, False)])
def test_nobody_adopts_in_the_solo_epochs(solo_epochs, adopts):
    model = build({"long": LONG, "short": partial(Corridor, 4, spare=1)}, solo_epochs=solo_epochs, restarts=False)
    insist(model, "long", 1)
    assert bool(happened(model.learn(4000), "adopts")) == adopts and "short" in model.resting


@pytest.mark.parametrize(("action", "adopts"), [(0, True), (1, False)])
def test_variants_leave_their_pool_for_a_frozen_policy_only_if_its_return_is_far_ahead(action, adopts):
    silent = partial(Corridor, 24, signal=False)
    model = build({"given": silent, "a": silent, "b": silent}, reward_scale="auto", **NO_PULL)
    insist(model, "given", action)
    model.freeze("given")
    assert model.pools == [["a", "b"]]
    model.learn(1_500)
    assert happened(model, "adopts") == ([("a", "given"), ("b", "given")] if adopts else [])
    assert model.pools == ([] if adopts else [["a", "b"]])


def test_an_adopted_actor_holds_still_while_its_critics_learn():
    class Adopt(Fixed):
        def direct(self, report):
            self.fields = (
                {"starts": {"b": "a"}, "learning": ["b"]}
                if report.task_steps["a"] == 60 == report.task_steps["b"]
                else {"learning": ["b"]}
                if report.task_steps["a"] == 60
                else {}
            )
            return super().direct(report)

    model = small("SAC", director=Adopt(), gradient_steps=10).learn(180 + 240)
    teacher, pupil = (model.models[name] for name in "ab")
    assert pupil.num_timesteps == pupil.replay_buffer.size() == 240
    assert th.equal(pupil.actor.mu.weight, teacher.actor.mu.weight)
    assert not th.equal(pupil.critic.qf0[0].weight, teacher.critic.qf0[0].weight)
    model.learn(100, reset_num_timesteps=False)
    assert not th.equal(pupil.actor.mu.weight, teacher.actor.mu.weight)


def test_an_adoption_that_harms_is_undone():
    world = {"lured": True}

    class Lure(Corridor):
        """The teacher's way succeeds until it is adopted. The other way always pays a little."""

        def step(self, action):
            observation, *_ = super().step(action)
            return (
                observation,
                0.1 * (action == 1),
                False,
                self.time == 6,
                {"success": world["lured"] and self.place == 6},
            )

    model = build({"teacher": SHORT, "pupil": partial(Lure, 9)}, pooling=False, restarts=False, **NO_PULL)
    insist(model, "teacher", 0)

    def spring(*_):
        world["lured"] = not happened(model, "adopts")
        return True

    model.learn(3500, spring)
    assert happened(model, "adopts") == [("pupil", "teacher")] and happened(model, "returns") == [("pupil",)]
    assert model.evaluate().mean_return["pupil"] > 0.5


def test_a_task_that_is_stuck_starts_again(restarts=True):
    model = build({"stuck": SHORT}, cls=Independent, restarts=restarts, turn_steps=200)
    insist(model, "stuck", 1)
    assert (success(model.learn(4000))["stuck"] > 0.5) == restarts
    assert happened(model, "restarts") == [("stuck",)] * restarts


def test_learn_ends_with_the_better_of_a_restart_and_what_it_replaced_and_then_goes_on_with_the_restart():
    class Trap(Corridor):
        def step(self, action):
            observation, _, *rest = super().step(action)
            return observation, float(action == 1), *rest

    def make():
        return build({"a": partial(Trap, 4, None)}, cls=Independent, turn_steps=200)

    whole, pieces = make().learn(4200), make()
    while not happened(pieces, "restarts"):
        pieces.learn(100, reset_num_timesteps=False)
    assert pieces.evaluate().mean_return["a"] > 10.5
    pieces.learn(4200 - pieces.num_timesteps, reset_num_timesteps=False)
    assert pieces.events == whole.events and pieces.models["a"].num_timesteps == whole.models["a"].num_timesteps < 4000


def test_a_pupil_joins_its_teacher_which_learns_on_beside_it(algo="SAC", engine="auto"):
    tasks = {"long": partial(Flaky, 16), "short": partial(Corridor, 6)}
    model = build(tasks, algo, engine=engine, adoption=False, turn_steps=200, **NO_PULL).learn(4000)
    assert set(happened(model, "pools")) == {("long", "short"), ("short", "long")}
    assert success(model)["long"] > 0.5 and model.models["long"].policy is not model.models["short"].policy


def test_tasks_that_conflict_part(monkeypatch, parting=True):
    """The teacher's way succeeds on the pupil, whose reward then drives their pool off it."""
    if not parting:
        monkeypatch.setattr(membership, "part", lambda _: None)
    tasks = {"teacher": partial(Corridor, 6, spare=4), "pupil": partial(Flaky, 8, spare=2, pay=-30.0)}
    model = build(tasks, aim="success", restarts=False, **NO_PULL).learn(7000)
    assert ("pupil", "teacher") in happened(model, "pools") and bool(happened(model, "parts")) == parting
    assert (model.task_steps["teacher"] < 0.7 * model.task_steps["pupil"]) == parting
    assert success(model)["teacher"] >= 0.9


def test_who_stays_out_of_a_pool():
    class Shaped(Flaky):
        def step(self, action):
            observation, reward, *rest = super().step(action)
            return observation, reward + 0.001 * self.np_random.random(), *rest

    tasks = {"teacher": partial(Corridor, 6), "shaped": partial(Shaped, 14), "other way": partial(Flaky, 14, 2)}
    tasks |= dict.fromkeys(["pupil", "own gamma"], partial(Flaky, 14))
    model = build(tasks, task_kwargs={"own gamma": {"gamma": 0.5}}, restarts=False, **NO_PULL)
    assert set(happened(model.learn(6000), "pools")) == {("teacher", "pupil"), ("pupil", "teacher")}
    assert {pupil for pupil, _ in happened(model, "adopts")} == {"shaped", "pupil", "own gamma"}


def test_a_new_start_leaves_a_task_fit_to_pool():
    model = small("PPO", director=Fixed(starts={"b": "a"})).learn(200)
    assert len(set(model.report().kin)) == 1


@pytest.mark.parametrize("engine", ["stacked", "sb3"])
def test_a_pool_is_one_stock_learner_on_all_of_its_experience(engine, monkeypatch):
    """A2C's loss is a mean over the rows, and plain SGD adds up gradients. So a pool takes its members' mean step."""
    # A GPU draws other numbers for three rows at once, as a pool acts, than for one row three times.
    monkeypatch.setattr(th.distributions.normal, "_standard_normal", lambda shape, **kind: th.full(shape, 0.3, **kind))
    monkeypatch.setattr(th, "randn_like", lambda like: th.full_like(like, 0.3))
    sgd = {"net_arch": [8], "optimizer_class": th.optim.SGD}
    settings = {"engine": engine, "policy_kwargs": sgd, "max_grad_norm": 1e9, "learning_rate": 0.1}
    start = weights(small("A2C", **settings))
    alone = weights(small("A2C", director=Fixed(), **settings).learn(30))
    pooled = weights(small("A2C", director=Fixed(pools=[["a", "b", "c"]]), **settings).learn(30))
    assert (alone - start).abs().max() > 0.01
    th.testing.assert_close(pooled, alone.mean(dim=0).expand_as(alone), atol=1e-6, rtol=1e-4)


def test_both_engines_give_a_pool_of_ppo_the_same_update(monkeypatch):
    monkeypatch.setattr(np.random, "permutation", lambda n: np.random.default_rng(0).permutation(n))
    monkeypatch.setattr(th, "randn_like", lambda like: th.full_like(like, 0.3))
    monkeypatch.setattr(th.distributions.normal, "_standard_normal", lambda shape, **kind: th.full(shape, 0.3, **kind))
    settings = {"director": Fixed(pools=[["b", "a", "c"]]), "n_steps": 80, "batch_size": 80, "learning_rate": 0.01}
    stacked, stock = (weights(small("PPO", engine=engine, **settings).learn(240)) for engine in ("stacked", "sb3"))
    assert (stock - weights(small("PPO"))).abs().max() > 0.01
    th.testing.assert_close(stacked, stock, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"pools": [["a", "b"], ["b", "c"]]}, "pools have task 'b' more than once"),
        ({"pools": [["a", "c"]]}, r"\['a', 'c'\] cannot learn as one"),
        ({"starts": {"a": "d"}}, "starts names the unknown task 'd'"),
        ({"starts": {"a": "c"}}, "'a' cannot start from 'c'"),
        ({"revert": ["a"]}, "'a' cannot revert"),
        ({"trials": [("a", "b", 0, 10)]}, "whole numbers of episodes and steps"),
    ],
)
def test_a_directive_that_cannot_be_followed_is_refused(fields, message):
    with pytest.raises(ValueError, match=message):
        small(director=Fixed(**fields), task_kwargs={"c": {"policy_kwargs": {"net_arch": [4]}}}).learn(100)
