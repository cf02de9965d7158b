"""Evaluation plays the env that the user gave, or one from their function, and never a guess at a copy."""

import io
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import ConvertCallback, EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnvWrapper, VecFrameStack, VecMonitor

from sb3_camrl import CAMRL, AssignTasks, Independent, MultiTaskPPO, TaskEvalCallback, TaskFamily, TaskSet
from tests.eval_sets import Pays
from tests.toys import Aim, aims, small, weights

FORKED = {"vec_env_cls": SubprocVecEnv, "vec_env_kwargs": {"start_method": "fork"}}


def reloaded(model, **keywords):
    model.save(file := io.BytesIO())
    return type(model).load(io.BytesIO(file.getvalue()), **keywords)


def heavy_hopper():
    env = gym.make("Hopper-v5", max_episode_steps=30)
    env.unwrapped.model.body_mass[:] *= 3
    return env


def heavy_pendulum():
    env = gym.make("Pendulum-v1", max_episode_steps=10)
    env.unwrapped.m = 50.0
    return env


def reading_through_a_closure():
    inner = Aim()
    return gym.wrappers.TransformReward(inner, lambda reward: reward + inner.time)


class Connected(Aim):
    """Its simulator is elsewhere, and a copy would have the same handle."""

    running = set()  # noqa: RUF012

    def __init__(self):
        super().__init__()
        self.handle = id(self)
        self.running.add(self.handle)

    def step(self, action):
        assert self.handle in self.running
        return super().step(action)

    def close(self):
        self.running.discard(self.handle)


WAYS = {
    "object": lambda env: {"a": env},
    "function of one object": lambda env: {"a": lambda: env},
    "VecEnv": lambda env: make_vec_env(lambda: env),
    "task-set VecEnv": lambda env: make_vec_env(TaskSet({"a": env}).make_env),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("make", [heavy_hopper, heavy_pendulum, reading_through_a_closure, Connected])
def test_an_env_scores_as_its_function_does_and_trains_on(make, way):
    def run(tasks):
        model = small("A2C", tasks).learn(20)
        scores = [list(model.evaluate(2).mean_return.values()) for _ in range(2)]
        return np.array(scores), weights(model.learn(20))

    given, oracle = run(WAYS[way](make())), run({"a": make})
    assert given[0] == pytest.approx(oracle[0]) and given[1].equal(oracle[1])


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("make", [heavy_hopper, Connected])
def test_a_file_leaves_out_an_env_that_a_pickle_would_not_hold(make, way):
    model = small("A2C", WAYS[way](make()))
    with pytest.raises(ValueError, match=r"load\(path, tasks=...\)"):
        reloaded(model).evaluate(1)
    assert reloaded(model, tasks=make).evaluate(1).mean_return == pytest.approx(model.evaluate(1).mean_return)


def test_all_envs_of_a_vec_env_are_scored_also_from_its_file():
    envs = [Pays(1), Pays(1)]
    model = small("A2C", DummyVecEnv([lambda env=env: env for env in envs]))
    envs[1].reward = 4
    for holder in (model, reloaded(model), reloaded(reloaded(model).learn(20))):
        assert holder.learn(20).evaluate(3).mean_return == {"task": 2}


@pytest.mark.parametrize(
    "build",
    [
        lambda env: small("A2C", {"robot": env}, envs_per_task=2),
        lambda env: small("A2C", {"robot": lambda: env}, envs_per_task=2),
        lambda env: small("A2C", {"robot": TaskFamily({"robot": env, "b": Aim})}, envs_per_task=2),
        lambda env: small("A2C", make_vec_env(TaskSet({"robot": env}).make_env, 2)),
        lambda env: small("A2C", envs_per_task=2).add_task("robot", env),
        lambda env: small("PPO", {"robot": env, "b": Aim}, MultiTaskPPO, sampler="mastering_rate"),
        lambda env: TaskSet({"robot": env}).make_task("robot"),
        lambda env: PPO("MultiInputPolicy", make_vec_env(TaskSet({"robot": env}).make_env, 2)).learn(1),
    ],
)
def test_what_needs_a_second_env_is_refused_before_any_step(build):
    env = Aim()
    with pytest.raises(ValueError, match=r"(?s)(?=.*'robot').*Pass a function"):
        build(env)
    assert env.steps_taken == 0


def test_a_newcomer_is_tried_on_its_own_env():
    env = Connected()
    by_object, by_function = (small("A2C").add_task("new", task, 2) for task in (env, Connected))
    assert by_object == by_function and env.steps_taken == 3 * 2 * 5 and env.handle in env.running


@pytest.mark.parametrize("algo", ["SAC", "PPO"])
@pytest.mark.parametrize("as_family", [False, True])
def test_evaluating_env_objects_during_training_changes_no_weight(algo, as_family):
    def train(callback):
        second = TaskFamily({"c": Aim(length=4), "d": Aim(-1)}) if as_family else Aim(-1, length=11)
        model = small(algo, {"a": Aim(length=7), "b": second}).learn(120, callback)
        if callback:
            model.evaluate(1)
        return weights(model.learn(40, reset_num_timesteps=False))

    callback = TaskEvalCallback(n_eval_episodes=1, eval_freq=26)
    assert train(callback).equal(train(None)) and len(callback.history) == 4


class Clock(gym.Env):
    """Shows the episode's number and its step, so no episode can be played again. Every step pays 1."""

    observation_space, action_space = spaces.Box(0, 1e4, (2,)), spaces.Box(-1, 1, (1,))

    def __init__(self, length=12):
        self.length, self.episode = length, 0

    def reset(self, *, seed=None, options=None):
        self.episode, self.time = self.episode + 1, 0
        return np.float32([self.episode, 0]), {}

    def step(self, action):
        self.time += 1
        return np.float32([self.episode, self.time]), 1.0, self.time == self.length, False, {}


def evaluating_at(event, model):
    callback = ConvertCallback(None)
    setattr(callback, event, lambda: model.num_timesteps % 50 or model.evaluate(1) or True)
    return callback


@pytest.mark.parametrize("tasks", [lambda: {"a": Clock(), "b": Clock()}, lambda: make_vec_env(Clock, 2)])
@pytest.mark.parametrize(
    "watch",
    [
        lambda model: TaskEvalCallback(n_eval_episodes=1, eval_freq=6),
        lambda model: EvalCallback(model.get_env(), n_eval_episodes=2, eval_freq=17, verbose=0),
        partial(evaluating_at, "_on_step"),
        partial(evaluating_at, "_on_rollout_end"),
    ],
)
def test_episodes_that_cannot_be_put_back_are_cut_off_as_by_a_time_limit(tasks, watch):
    model = small("SAC", tasks(), Independent, learning_starts=1000)
    model.learn(160, watch(model))
    for buffer in model.replay_buffer.values():
        before, after = buffer.observations[: buffer.pos], buffer.next_observations[: buffer.pos]
        ends, cuts = buffer.dones[: buffer.pos] == 1, buffer.timeouts[: buffer.pos] == 1
        assert (after - before == [0, 1]).all()
        assert (ends[:-1] == (before[1:] != after[:-1]).any(axis=-1)).all()
        assert ((ends & ~cuts) == (after[..., 1] == 12)).all()
        assert (ends & ~cuts).sum() >= 2 and (cuts.any() or before[-1, 0, 0] > 7)
    assert set(model.report().mean_return.values()) == {12}


def test_an_on_policy_learner_bootstraps_where_an_evaluation_cuts_in():
    model = small("PPO", make_vec_env(partial(Clock, 100)), gamma=0.5, learning_rate=0.0)
    model.learn(20, ConvertCallback(lambda *_: model.num_timesteps != 7 or bool(model.evaluate(1))))
    (learner,) = model.models.values()
    value = learner.policy.predict_values(learner.policy.obs_to_tensor(np.float32([1, 7]))[0]).item()
    assert learner.rollout_buffer.rewards.ravel()[5:8] == pytest.approx([1, 1 + 0.5 * value, 1])
    assert learner.rollout_buffer.episode_starts.nonzero()[0].tolist() == [0, 7]


@pytest.mark.parametrize("on_vec_env", [False, True])
def test_evaluation_stays_out_of_the_monitor_files_of_training(on_vec_env):
    env = VecMonitor(DummyVecEnv([Aim]), "0") if on_vec_env else make_vec_env(Aim, monitor_dir=".")
    small("A2C", env).learn(20).evaluate(3)
    assert len(Path("0.monitor.csv").read_text().splitlines()) == 2 + 4


class Negated(VecEnvWrapper):
    def reset(self):
        return self.venv.reset()

    def step_async(self, actions):
        self.venv.step_async(-actions)

    def step_wait(self):
        return self.venv.step_wait()


@pytest.mark.parametrize("where", [{}, FORKED], ids=["here", "forked"])
@pytest.mark.parametrize("wrap", [Negated, partial(VecFrameStack, n_stack=2)])
def test_a_model_is_scored_behind_its_wrappers_and_goes_nowhere_without_them(wrap, where):
    def make():
        return wrap(AssignTasks(make_vec_env(TaskSet(aims()).make_env, 3, seed=7, **where)))

    model, oracle_env = small("A2C", make(), learning_rate=0.05).learn(150), make()
    returns, _ = evaluate_policy(model, oracle_env, 6, return_episode_rewards=True)
    assert list(model.evaluate(2, seed=7).mean_return.values()) == pytest.approx(np.reshape(returns, (2, 3)).mean(0))
    assert reloaded(model, env=oracle_env).evaluate(2) == model.evaluate(2)
    loaded = reloaded(model)
    for action in (loaded.evaluate, partial(loaded.learn, 10), partial(model.export, "a", "a.zip")):
        with pytest.raises(ValueError, match="cannot repeat the wrappers"):
            action()
    oracle_env.close()
    model.get_env().close()


def test_a_time_limit_around_a_set_holds_in_evaluation():
    env = make_vec_env(lambda: gym.wrappers.TimeLimit(TaskSet({"a": Clock}).make_env(), 3))
    assert reloaded(small("A2C", env)).evaluate(1).mean_return == {"a": 3}


class Centred(gym.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.total, self.count = np.zeros(2), 0

    def observation(self, observation):
        self.total, self.count = self.total + observation, self.count + 1
        return np.float32(observation - self.total / self.count)


class Counting(gym.Wrapper):
    """Pays the number of observations that the statistics inside it have seen, in episodes of one step."""

    def step(self, action):
        observation, *_ = self.env.step(action)
        return observation, int(getattr(self.env, "obs_rms", self.env).count), True, False, {}


def counting(wrapper):
    return Counting(wrapper(Aim()))


@pytest.mark.parametrize("wrapper", [gym.wrappers.NormalizeObservation, Centred])
@pytest.mark.parametrize(
    "given",
    [
        lambda make: {"a": make},
        lambda make: {"a": make()},
        lambda make: {"a": TaskFamily({"only": make})},
        lambda make: make_vec_env(make),
        lambda make: make_vec_env(TaskSet({"a": make}).make_env),
    ],
)
def test_a_wrappers_statistics_go_wherever_the_policy_goes(wrapper, given):
    def seen(model):
        (count,) = model.evaluate(1).mean_return.values()
        return count - 2  # the evaluation's own reset and step

    make = partial(counting, wrapper)
    model = small("A2C", given(make)).learn(20)
    earlier = model.get_parameters()
    assert seen(model) == seen(model) == seen(reloaded(model)) == seen(reloaded(model, tasks=given(make))) == 41
    assert seen(reloaded(model).learn(20)) == seen(model.learn(20)) == 82
    model.set_parameters(earlier)
    assert seen(model) == 41


def test_statistics_reach_an_eval_env_an_isolated_task_and_the_best_model():
    def make():
        return Counting(gym.wrappers.NormalizeObservation(Aim()))

    tasks = TaskSet({"a": make}, isolate=True)
    callback = TaskEvalCallback(make(), n_eval_episodes=1, eval_freq=15, best_model_save_path=".")
    model = small("A2C", tasks).learn(20, callback)
    model.get_env().close()
    assert callback.best_scores.mean_return == CAMRL.load("best_model.zip").evaluate(1).mean_return == {"a": 33}
    assert model.evaluate(1).mean_return == {"a": 43}


def test_a_set_or_an_env_that_is_registered_with_a_lambda_trains_in_subprocesses(monkeypatch):
    entry_points = {"Set-v0": TaskSet({"a": lambda: Pays(1), "b": lambda: Pays(2)}).make_env, "One-v0": lambda: Pays(3)}
    for env_id, scores in {"Set-v0": {"a": 1, "b": 2}, "One-v0": {"One-v0": 3}}.items():
        monkeypatch.setitem(gym.registry, env_id, gym.envs.registration.EnvSpec(env_id, entry_points[env_id]))
        env = make_vec_env(env_id, 2, **FORKED)
        assert small("A2C", env).learn(20).evaluate(2).mean_return == scores
        env.close()


def test_make_vec_env_takes_a_set_whose_envs_have_no_render_mode(monkeypatch):
    monkeypatch.setitem(gym.registry, "Blind-v0", gym.envs.registration.EnvSpec("Blind-v0", Pays, kwargs={"reward": 2}))
    tasks = TaskSet({"id": "Blind-v0", "function": partial(Pays, 1)})
    monkeypatch.setitem(gym.registry, "Set-v0", gym.envs.registration.EnvSpec("Set-v0", tasks.make_env))
    assert small("A2C", make_vec_env("Set-v0", 2)).learn(20).evaluate(1).mean_return == {"id": 2, "function": 1}


def test_statistics_come_out_of_a_plain_subprocess_env_and_go_into_another():
    make = partial(counting, gym.wrappers.NormalizeObservation)
    first, second = (make_vec_env(make, **FORKED) for _ in range(2))
    model = small("A2C", first).learn(20)
    first.close()
    for tasks in (second, make):
        assert reloaded(model, env=tasks).evaluate(1).mean_return == {"task": 43}
    second.close()


def test_a_seeded_eval_env_gives_a_run_the_same_scores_again():
    def scores():
        callback = TaskEvalCallback(make_vec_env(TaskSet(aims()).make_env, seed=3), n_eval_episodes=1, eval_freq=30)
        small("A2C").learn(90, callback)
        return callback.history

    assert scores() == scores()


def test_a_set_of_env_objects_can_be_its_own_eval_env_in_one_slot():
    tasks = TaskSet({"a": Clock(3), "b": Clock(4)})
    with pytest.raises(ValueError, match="'a' is needed in 2 envs"):
        small("A2C", tasks).learn(40, TaskEvalCallback(make_vec_env(tasks.make_env, 3)))
    model = small("A2C", tasks).learn(60, callback := TaskEvalCallback(tasks.make_env(), eval_freq=22))
    assert [scores.mean_return for _, scores in callback.history] == [{"a": 3, "b": 4}] * 2
    assert model.report().mean_return == {"a": 3, "b": 4}


@pytest.mark.filterwarnings("ignore:.*(set aside|no score)")
def test_an_env_object_that_breaks_in_an_evaluation_does_not_end_the_run():
    class Fragile(Aim):
        def step(self, action):
            assert self.steps_taken < 14
            return super().step(action)

    model = small("A2C", {"a": Aim(), "fragile": Fragile()}, on_fault="set_aside")
    model.learn(100, callback := TaskEvalCallback(eval_freq=24))
    assert list(model.set_aside) == ["fragile"] and list(callback.history[-1][1].mean_return) == ["a"]


@pytest.mark.parametrize("wrapper", [None, gym.wrappers.FlattenObservation])
def test_a_sampled_score_on_a_vec_env_is_that_of_its_file(wrapper):
    model = small("A2C", make_vec_env("CartPole-v1", 4, wrapper_class=wrapper)).learn(40)
    for n_episodes in (3, 6):
        assert reloaded(model).evaluate(n_episodes) == model.evaluate(n_episodes)


def test_a_model_of_several_envs_is_loaded_with_one_as_in_sb3():
    loaded = reloaded(small("A2C", make_vec_env(Aim, 2)), env=(env := Aim()))
    assert loaded.learn(10).n_envs == 1 and env.steps_taken == 10


def test_an_env_that_a_method_hands_out_stays_open():
    class Laboratory:
        def __init__(self):
            self.robot = Connected()

        def env(self):
            return self.robot

    laboratory = Laboratory()
    small("A2C", {"a": laboratory.env}).learn(10).evaluate(1)
    assert laboratory.robot.steps_taken == 15
