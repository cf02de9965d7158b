"""Mastered tasks rest, few learn at a time, and tasks without a success signal keep their share."""

from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecCheckNan, VecEnvWrapper, VecFrameStack

from sb3_camrl import CAMRL, AssignTasks, Independent, TaskFamily, TaskSet, metaworld_suite
from sb3_camrl.curriculum.events import spans
from tests.schedule.corridors import LEARNERS, NO_PULL, SHORT, SHUT, Corridor, build, happened, insist, success
from tests.toys import Fixed, aims, logged, small, weights

APART = {"pooling": False, "adoption": False, **NO_PULL}


def test_a_mastered_task_rests_with_its_weights_and_its_steps_go_to_the_others(algo="PPO", cls=CAMRL, settings=APART):
    model, at_rest = build({"easy": SHORT, "shut": SHUT}, algo, cls, restarts=False, **settings), []

    def watch(*_):
        if model.resting and not at_rest:
            at_rest.extend([weights(model)[0], model.task_steps["easy"]])
        return True

    model.learn(5000, watch)
    assert model.resting == ["easy"] and success(model)["easy"] >= 0.95
    assert th.equal(weights(model)[0], at_rest[0]) and model.task_steps["easy"] == at_rest[1] < 2000
    assert (logged(model)["state/easy"], logged(model)["state/shut"]) == ("resting", "learning")


def test_exams_count_as_steps_for_the_budget_and_for_callbacks():
    steps, calls = [], []

    class Counted(Corridor):
        def step(self, action):
            steps.append(1)
            return super().step(action)

    model = build({"a": Counted, "b": partial(Counted, forward=None)}, **APART)
    model.learn(2000, lambda *_: calls.append(1) or True)
    assert model.resting == ["a"] and model.task_steps["a"] > model.models["a"].num_timesteps
    assert len(steps) == model.num_timesteps == sum(model.task_steps.values())
    assert len(calls) == model.num_timesteps // model.n_envs


def test_the_exam_is_of_the_deterministic_policy():
    class WantsNoise(Corridor):
        """Succeeds only if the action changes, which a deterministic policy's does not."""

        def reset(self, **kwargs):
            self.actions = set()
            return super().reset(**kwargs)

        def observe(self):
            return 0 * super().observe()

        def step(self, action):
            self.actions.add(round(float(action[0]), 4))
            observation, _, _, over, _ = super().step(action)
            return observation, 0.0, False, over, {"success": len(self.actions) > 1}

    model = build({"a": partial(WantsNoise, 3, None, box=True)}).learn(1000)
    assert model.report().success["a"] > 0.5 and not model.resting
    assert model.task_steps["a"] > model.models["a"].num_timesteps


def test_left_over_steps_never_make_a_rested_policy_worse():
    model = build({"a": SHORT, "b": SHORT}, **APART).learn(4000)
    assert {task for (task,) in happened(model, "rests")} == {"a", "b"}
    model.learning_rate, model.ent_coef = 0.1, 100.0  # which ruins any policy that learns
    for _ in range(4):
        model.learn(700, reset_num_timesteps=False)
        assert min(success(model).values()) >= 0.9
    assert happened(model, "returns")


def test_a_file_from_the_middle_of_a_challenge_loads_with_the_policy_that_passed():
    model = build({"a": SHORT}, **APART).learn(2000)
    model.learning_rate, model.ent_coef = 0.1, 100.0
    awake = []
    model.learn(900, CheckpointCallback(50, "files"), reset_num_timesteps=False)
    for path in Path("files").iterdir():
        loaded = CAMRL.load(path)
        assert loaded.resting == ["a"] and th.equal(weights(loaded), weights(model))
        awake.append(not th.equal(weights_in_learn(loaded), weights(model)))
    assert any(awake)  # the challenger is still there, and learns on


def weights_in_learn(model):
    seen = []
    model.learn(10, lambda *_: seen.append(weights(model)), reset_num_timesteps=False)
    return seen[0]


@pytest.mark.parametrize(
    ("vec_env", "n_stack", "observed"),
    [(DummyVecEnv, 2, Corridor), (DummyVecEnv, 0, lambda: Numbered(Corridor())), (SubprocVecEnv, 0, Corridor)],
)
def test_a_plain_vec_env_of_one_task_can_sit_an_exam(vec_env, n_stack, observed):
    options = {"start_method": "fork"} if vec_env is SubprocVecEnv else {}
    env = make_vec_env(observed, 3, vec_env_cls=vec_env, vec_env_kwargs=options)
    model = CAMRL(VecFrameStack(env, n_stack) if n_stack else env, "A2C", seed=0, turn_steps=300, **LEARNERS["A2C"])
    insist(model, "task", 0)
    assert model.learn(600).resting == ["task"]
    env.close()


class Numbered(gym.ObservationWrapper):
    observation_space = gym.spaces.Discrete(2)

    def observation(self, observation):
        return int(observation[1] > 0)


@pytest.mark.parametrize(("ranks", "first"), [({"a": 2, "b": 1, "c": 3}, "b"), ({"a": 2, "b": 3, "c": 1}, "c")])
def test_one_task_learns_at_a_time_in_the_order_of_the_priors(ranks, first):
    model = build(dict.fromkeys("abc", SHUT), priors=ranks, **APART).learn(1400)
    assert model.task_steps == dict.fromkeys("abc", 200) | {first: 1000}


def test_the_nearest_to_mastery_goes_first_and_a_task_that_has_stalled_gives_way():
    tasks = {"shut": SHUT, "easy": SHORT, "shut too": SHUT}
    model = build(tasks, restarts=False, **APART).learn(6000)
    (rest,) = [event for event in model.events if event.kind == "rests"]
    before = [span for span in spans(model.events, 6000) if span.event.kind == "learns" and span.event.step < rest.step]
    assert {event.task for event, end in before if end > 600} == {"easy"}
    assert min(model.task_steps["shut"], model.task_steps["shut too"]) > 1200
    together = build(dict.fromkeys(tasks, SHUT), tasks_at_once=3, **APART).learn(900)
    assert together.task_steps == dict.fromkeys(tasks, 300)


@pytest.mark.parametrize("algo", ["SAC", "PPO"])
def test_tasks_without_a_success_signal_train_as_with_equal_shares(algo):
    models = [small(algo, aims(), Independent, rest=rest).learn(240) for rest in (True, False)]
    assert th.equal(*map(weights, models))


def test_a_task_without_a_success_signal_keeps_its_share_beside_those_with_one():
    tasks = {"mute": partial(SHUT, signal=False), "a": SHUT, "b": SHUT, "c": SHUT}
    model = build(tasks, tasks_at_once=3, restarts=False, **APART).learn(4000)
    assert abs(model.task_steps["mute"] - 1000) <= 100
    assert abs(build(tasks, restarts=False, **APART).learn(4000).task_steps["mute"] - 1000) <= 100


def test_a_reward_threshold_stands_in_for_success():
    gym.register("Corridor-v0", Corridor, reward_threshold=0.5, kwargs={"signal": False})
    try:
        tasks = {
            "spec": "Corridor-v0",
            "given": partial(Corridor, signal=False),
            "none": partial(Corridor, signal=False),
        }
        model = build(tasks, reward_threshold={"given": 0.5}, **APART).learn(4000)
        assert {task for (task,) in happened(model, "rests")} == {"spec", "given"}
        assert not happened(build(tasks, reward_threshold=2, **APART).learn(3000), "rests")
    finally:
        del gym.registry["Corridor-v0"]


def test_tasks_with_only_a_threshold_keep_pace_unless_turns_are_asked_for():
    tasks, settings = dict.fromkeys("abc", partial(SHUT, signal=False)), {"reward_threshold": 1, "priors": [2, 1, 3]}
    assert build(tasks, **settings, **APART).learn(1500).task_steps == dict.fromkeys("abc", 500)
    assert build(tasks, tasks_at_once=1, **settings, **APART).learn(1400).task_steps == {"a": 200, "b": 1000, "c": 200}


def test_a_family_does_not_rest_on_the_strength_of_its_easy_members():
    assert not happened(build({"family": TaskFamily({"short": SHORT})}).learn(2500), "rests")


def test_who_rests_by_default():
    tasks = metaworld_suite(["reach-v3"])
    assert CAMRL(tasks).settings["rest"] and not Independent(tasks).settings["rest"]
    assert not CAMRL(tasks, preset="paper").settings["rest"] and not CAMRL(tasks, director=Fixed()).settings["rest"]
    assert not CAMRL(tasks, schedule="sequential").settings["rest"]
    assert small().settings["rest"] and CAMRL("PendulumFamily").settings["rest"]
    assert small(rest=False).settings["mode_switch"] and small(switch_decay=5.0).settings["mode_switch"]
    assert not small().settings["mode_switch"]


def test_a_users_vec_env_wrapper_sees_no_paused_env_unless_rest_is_asked_for():
    class Reading(VecEnvWrapper):
        def reset(self):
            return self.venv.reset()

        def step_wait(self):
            *arrays, infos = self.venv.step_wait()
            assert all("success" in info for info in infos)
            return *arrays, infos

    def wrapped(wrapper):
        return wrapper(AssignTasks(make_vec_env(TaskSet({"easy": SHORT, "shut": SHUT}).make_env, 2)))

    assert CAMRL(wrapped(Reading), "A2C", seed=0, **LEARNERS["A2C"]).learn(2000).task_steps["easy"] == 1000
    assert CAMRL(wrapped(Reading), rest=True).settings["rest"] and CAMRL(wrapped(VecCheckNan)).settings["rest"]


def test_ranks_of_difficulty_act_on_tasks_that_have_no_place_in_the_order():
    tasks = {name: partial(Corridor, length, signal=False) for name, length in zip("abc", (2, 3, 4), strict=True)}
    rising, falling = (build(tasks, "A2C", priors=ranks).learn(1800) for ranks in ([1, 2, 3], [3, 2, 1]))
    assert not th.equal(weights(rising), weights(falling))
    build(tasks).save("plain")
    assert CAMRL.load("plain", priors=np.array([1, 2, 3])).settings["difficulty_weight"] == 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"use_planner": False, "probe_share": 0.1}, "probe_share has no effect with use_planner=False"),
        ({"use_planner": False, "feasible_set": "simplex"}, "feasible_set has no effect"),
        ({"priors": {"a": {"b": 1.0}}, "probe_share": 0.1}, "probe_share has no effect with a matrix of priors"),
    ],
)
def test_a_setting_that_another_makes_idle_is_told_of(settings, message):
    with pytest.warns(UserWarning, match=message):
        small(**settings)


@pytest.mark.parametrize(
    ("cls", "settings", "message"),
    [
        (CAMRL, {"rest": "yes"}, "rest must be True or False"),
        (CAMRL, {"turn_steps": 0}, "turn_steps must be a whole number"),
        (CAMRL, {"tasks_at_once": 1.5}, "tasks_at_once must be a whole number"),
        (CAMRL, {"rest": True, "reward_threshold": {"d": 1}}, "reward_threshold names the unknown task 'd'"),
        (CAMRL, {"rest": True, "reward_threshold": float("nan")}, "reward_threshold must be a number"),
        (CAMRL, {"rest": False, "turn_steps": 5}, "turn_steps acts only with rest=True"),
        (Independent, {"reward_threshold": 0}, "reward_threshold acts only with rest=True"),
        (CAMRL, {"rest": True, "director": Fixed()}, "rest=True is a director of its own"),
        (Independent, {"rest": True, "pooling": True}, "Unknown setting 'pooling'"),
    ],
)
def test_bad_settings_are_refused_by_name(cls, settings, message):
    with pytest.raises(ValueError, match=message):
        small("PPO", cls=cls, **settings)


def test_after_a_change_of_its_env_a_task_does_not_end_with_the_policy_that_passed_before():
    world = {"forward": 0}

    class Turning(Corridor):
        def reset(self, **keywords):
            self.forward = world["forward"]
            return super().reset(**keywords)

    def turn_during_a_challenge(*_):
        world["forward"] |= model.director.roster.standings[0].challenges > 0
        return True

    model = build({"a": Turning}, ent_coef=0.1, normalize_advantage=True)
    model.learn(8000, turn_during_a_challenge)
    assert world["forward"] == 1 and success(model)["a"] > 0.9
