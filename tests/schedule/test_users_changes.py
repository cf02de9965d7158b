"""What users do to a model, and what goes wrong in a task, while the curriculum pools, examines and challenges."""

from functools import partial

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3 import PPO
from torch import nn

from sb3_camrl import CAMRL
from sb3_camrl.learners.recovery import optimizer_states
from tests.schedule.corridors import (
    LONG,
    NO_PULL,
    SHORT,
    SHUT,
    Corridor,
    Flaky,
    build,
    happened,
    insist,
    joined,
    success,
)
from tests.toys import small, weights

THREE = dict.fromkeys("abc", SHUT)


def once(condition, action):
    done = []

    def callback(*_):
        if not done and condition():
            done.append(action())
        return True

    return callback


def swap_a_layer(policy):
    policy.mlp_extractor.policy_net[1] = nn.ReLU()


def split_the_optimizer(policy):
    first, *others = policy.parameters()
    policy.optimizer = th.optim.Adam([{"params": [first]}, {"params": others}])


def write_a_weight(policy):
    policy.value_net.bias.data.fill_(50)


@pytest.mark.parametrize(
    "change",
    [swap_a_layer, split_the_optimizer, write_a_weight, lambda policy: policy.action_net.requires_grad_(False)],
)
def test_a_model_that_was_changed_by_hand_is_not_pooled(change):
    model = joined(build(THREE))
    change(model.models["b"].policy)
    assert set(happened(model.learn(900), "pools")) == {("a", "c"), ("c", "a")}
    assert not th.equal(weights(model)[0], weights(model)[1])


@pytest.mark.parametrize("task", "ab")
def test_weights_that_a_callback_sets_in_a_pool_stay_with_their_task(task):
    model, donor = joined(build(THREE, learning_rate=1e-3)), build(THREE)
    write_a_weight(donor.models[task].policy)
    give = partial(model.set_parameters, {task: donor.get_parameters()[task]}, exact_match=False)
    model.learn(1200, once(lambda: model.num_timesteps > 650, give))
    assert [name for name, each in model.models.items() if each.policy.value_net.bias > 40] == [task]


def test_a_member_that_is_edited_or_frozen_leaves_its_pool_for_good():
    model = joined(build(THREE | {"d": SHUT}))

    def meddle():
        model.models["b"].gamma = 0.5
        model.freeze("c")

    model.learn(1600, once(lambda: model.num_timesteps > 850, meddle))
    model.unfreeze("c")
    model.learn(1200, reset_num_timesteps=False)
    assert [th.equal(weights(model)[0], each) for each in weights(model)] == [True, False, False, True]


@pytest.mark.parametrize("algo", ["TQC", "CrossQ", "TD3"])
def test_other_off_policy_learners_pool(algo):
    model = small(algo, dict.fromkeys("ab", partial(SHUT, box=True)), rest=True, train_freq=20)
    before = weights(joined(model).learn(240))
    assert happened(model, "pools") and not th.equal(weights(model.learn(80, reset_num_timesteps=False)), before)
    assert th.equal(*weights(model))


def test_a_dense_reward_is_told_from_a_sparse_one_even_if_its_episode_never_ends():
    class Endless(Corridor):
        def step(self, action):
            return self.observe(), self.np_random.normal(), False, False, {}

    assert build({"a": SHUT, "endless": Endless}).learn(800).report().sparse == ["a"]


@pytest.mark.parametrize("engine", ["stacked", "sb3"])
def test_a_member_that_diverges_does_not_harm_its_pool(engine):
    class Wild(Corridor):
        observation_space, steps = spaces.Box(-np.inf, np.inf, (2,)), 0

        def observe(self):
            self.steps += 1
            return super().observe() * np.float32(2.5) ** max(self.steps - 120, 0)

    tasks = {"a": SHUT, "b": SHUT, "wild": partial(Wild, 4, None)}
    model = joined(build(tasks, "SAC", engine=engine, on_fault="set_aside", restarts=False))
    with pytest.warns(UserWarning, match="Task 'wild'"):
        model.learn(1800)
    assert ("wild", "a", "b") in happened(model, "pools") and list(model.set_aside) == ["wild"]
    assert max(float(each.abs().max()) for name in "ab" for each in optimizer_states(model.models[name])) < 1e12


def test_short_calls_of_learn_are_not_all_spent_on_an_exam_that_never_fits():
    model = build({"a": LONG, "b": SHUT}, pooling=False, adoption=False, **NO_PULL)
    insist(model, "a", 0)
    for _ in range(80):
        model.learn(20, reset_num_timesteps=False)
    assert model.task_steps["a"] > model.models["a"].num_timesteps  # it has sat
    assert sum(each.num_timesteps for each in model.models.values()) > 0.75 * model.num_timesteps


@pytest.mark.parametrize("tasks", [{"a": SHORT}, {"a": SHORT, "b": SHUT}])
def test_a_task_that_is_frozen_in_its_exam_takes_no_more_steps(tasks):
    model, steps = build(tasks, pooling=False, **NO_PULL), []
    insist(model, "a", 0)

    def freeze():
        model.freeze("a")
        steps.append(model.task_steps["a"])

    model.learn(1500, once(lambda: model.task_steps["a"] > model.models["a"].num_timesteps + 4, freeze))
    assert [model.task_steps["a"]] == steps and not model.resting


def test_a_challenge_that_learn_ends_in_leaves_the_champion_and_is_finished_later():
    model = build({"a": SHORT}, **NO_PULL)
    insist(model, "a", 0)
    model.learn(5000, lambda *_: not (happened(model, "rests") and model.events[-1].kind == "learns"))
    assert model.events[-1].kind == "learns" and model.resting == ["a"]
    model.add_task("shut", SHUT)
    model.learn(2500, reset_num_timesteps=False)
    assert [event.kind for event in model.events if event.task == "a"][-1] == "rests" and success(model)["a"] == 1


def with_set_env(tasks):
    model = CAMRL.load("model")
    model.set_env(tasks)
    return model


TURNED = {"a": partial(SHORT, forward=2), "b": SHUT}


@pytest.mark.parametrize(
    ("reopen", "still_mastered"),
    [
        (lambda: CAMRL.load("model", tasks={"a": SHORT, "b": SHUT}), True),
        (lambda: CAMRL.load("model", tasks=TURNED), False),
        (lambda: with_set_env(TURNED), False),
        (lambda: CAMRL.load("model", reward_threshold=100), False),
        (lambda: CAMRL.load("model", max_episode_steps=2), False),
    ],
)
def test_a_rest_is_examined_again_on_other_envs_or_by_another_measure(reopen, still_mastered):
    model = build({"a": SHORT, "b": SHUT}, pooling=False, adoption=False, **NO_PULL)
    insist(model, "a", 0)
    assert model.learn(900).resting == ["a"]
    model.save("model")
    reopened = reopen().learn(1500, reset_num_timesteps=False)
    assert (reopened.resting == ["a"]) == still_mastered and reopened.task_steps["a"] > model.task_steps["a"]
    assert (reopened.models["a"].num_timesteps == model.models["a"].num_timesteps) == still_mastered


def test_a_policy_that_was_best_on_other_envs_does_not_come_back():
    model = build({"a": partial(Flaky, 4)}, restarts=False, **NO_PULL).learn(1200)
    model.set_env({"a": SHUT})
    before = weights(model)
    assert not th.equal(weights(model.learn(1200, reset_num_timesteps=False)), before)
    assert model.director.behind_their_copies() == []


def test_the_pupil_of_an_imported_teacher_is_not_taken_for_imported():
    teacher = PPO("MlpPolicy", SHORT(), policy_kwargs={"net_arch": [8]})
    teacher.policy.action_net.bias.data[0] = 50
    model = build({"teacher": SHORT, "pupil": LONG}, **NO_PULL)
    model.import_model("teacher", teacher)
    model.freeze("teacher")
    assert success(model.learn(1500))["pupil"] == 1 and model.report().pretrained == ["teacher"]
    assert model.resting == ["pupil"] and model.models["pupil"].num_timesteps < model.task_steps["pupil"]


@pytest.mark.parametrize(
    ("saved_with", "change"),
    [({"rest": True}, {"switch_decay": 5.0}), ({"rest": True}, {"rest": False}), ({}, {"rest": True})],
)
def test_load_gives_the_settings_that_the_constructor_would(saved_with, change):
    small(**saved_with).save("model")
    assert CAMRL.load("model", **change).settings == small(**saved_with | change).settings
