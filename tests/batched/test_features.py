"""All that works on single envs works on batched simulators, or is refused before training."""

import sys
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import stable_baselines3
import torch as th
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback, EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecNormalize

from sb3_camrl import (
    CAMRL,
    AssignTasks,
    Independent,
    MultiTaskPPO,
    ResumeCallback,
    TaskEvalCallback,
    TaskFamily,
    TaskSet,
)
from tests.batched.simulators import (
    KINDS,
    IsaacLabLike,
    Maker,
    ManiSkillLike,
    MjlabLike,
    Walk,
    sb3,
    stored,
    sync,
    wrapped,
)
from tests.batched.test_transitions import PPO, SAC, SMALL, episodes_in


def poles(n_envs, **keywords):
    return partial(gym.make_vec, "CartPole-v1", n_envs, **keywords)


@pytest.mark.parametrize("kind", KINDS)
def test_evaluation_scores_the_first_episode_of_each_env_and_counts_no_steps(kind):
    maker = Maker(KINDS[kind], 4)
    model = Independent({"a": maker}, **PPO)
    scores = model.evaluate(3, deterministic=False)
    _, returns, successes = zip(*(next(episodes_in([env])) for env in maker.made[-1][:3]), strict=True)
    assert scores.mean_return["a"] == pytest.approx(np.mean(returns), abs=1e-3)
    assert scores.success_rate["a"] == pytest.approx(np.mean(successes))
    assert model.num_timesteps == 0


def test_evaluation_plays_more_episodes_than_there_are_envs_and_reads_infos():
    maker = Maker(wrapped, 3, steps=1)
    model = Independent(TaskSet.from_batch(maker, ["a", "b", "a"]), **PPO)
    scores = model.evaluate(5, info_keywords=["cost"])
    rewards = [row[6] for row in maker.made[-1][1].log]
    assert len(rewards) == 5
    assert scores.mean_return["b"] == pytest.approx(np.mean(rewards))
    assert abs(scores.info["cost"]["b"]) < 1


def weights_of(model):
    return [each.policy.state_dict() for each in model.models.values()]


def test_evaluation_leaves_training_as_it_would_have_been():
    tasks = {"a": poles(3), "b": poles(3, max_episode_steps=9)}
    eval_env = Monitor(TaskSet(tasks).make_env())
    callbacks = [TaskEvalCallback(eval_freq=100, n_eval_episodes=2), EvalCallback(eval_env, None, None, 2, 20)]
    plain, scored = (CAMRL(tasks, **PPO).learn(300, each) for each in (None, callbacks))
    th.testing.assert_close(weights_of(plain), weights_of(scored), rtol=0, atol=0)
    assert len(callbacks[0].history) >= 2
    assert callbacks[1].best_mean_reward > 5


@pytest.mark.parametrize("as_given", [lambda maker: maker, lambda maker: maker()])
def test_a_simulator_that_exists_once_is_shared_with_evaluation(as_given):
    maker, callback = Maker(IsaacLabLike), TaskEvalCallback(eval_freq=50, n_eval_episodes=2)
    model = Independent({"a": as_given(maker)}, **SAC).learn(150, callback)
    model.evaluate(2)
    model.learn(30, reset_num_timesteps=False)
    assert len(maker.made) == 1
    assert len(callback.history) >= 2
    buffer = model.replay_buffer["a"]
    size = buffer.size()
    follows = (buffer.observations[1:size] == buffer.next_observations[: size - 1]).all(axis=-1)
    assert (follows | (buffer.dones[: size - 1] == 1)).all()


@pytest.mark.parametrize("afresh", [True, False])
def test_a_simulator_that_was_closed_is_made_again(afresh):
    maker = Maker(MjlabLike)
    model = Independent({"a": maker}, **PPO).learn(10)
    model.get_env().close()
    model.learn(10, reset_num_timesteps=afresh)
    assert [bool(envs[0].log) for envs in maker.made] == [True, True]


def test_a_users_simulator_stays_open_and_out_of_files():
    simulator = ManiSkillLike([Walk(), Walk()])
    model = Independent({"a": lambda: simulator}, **PPO).learn(10)
    model.save("model")
    model.get_env().close()
    assert not hasattr(simulator, "closed")
    with pytest.raises(ValueError, match="cannot make envs"):
        Independent.load("model").learn(10)
    assert Independent.load("model", tasks={"a": Maker(wrapped, 5)}).learn(10).n_envs == 5


def test_a_pool_on_wide_batches_takes_as_few_gradient_steps_as_one_network():
    model = CAMRL({"a": poles(256), "b": poles(256)}, **SMALL).learn(1)
    assert model.pools == [["a", "b"]]
    assert {int(state["step"]) for state in model.models["a"].policy.optimizer.state.values()} == {5 * 4}


def test_variants_pool_and_a_saved_model_learns_on_and_exports():
    model = CAMRL({"a": poles(64), "b": poles(64, max_episode_steps=9)}, **SMALL).learn(3000)
    assert model.pools == [["a", "b"]]
    model.save("model")
    loaded = CAMRL.load("model")
    assert loaded.evaluate(3) == model.evaluate(3)
    assert loaded.learn(1000, reset_num_timesteps=False).num_timesteps > model.num_timesteps
    model.export("b", "b.zip")
    observations = np.random.default_rng(0).normal(0, 0.1, (50, 4)).astype("f")
    exported = stable_baselines3.PPO.load("b.zip").predict(observations, deterministic=True)[0]
    np.testing.assert_array_equal(exported, model.predict(observations, task="b", deterministic=True)[0])
    assert evaluate_policy(model, model.get_env(), 4)[0] > 5


@pytest.mark.filterwarnings("ignore:.*episodes")
def test_a_run_resumes_from_its_checkpoint():
    tasks = TaskSet.from_batch(poles(4), ["a", "a", "b", "b"])
    settings = SMALL | {"algo": "DQN", "buffer_size": 1000}
    first = CAMRL(tasks, **settings).learn(200, ResumeCallback("run", 100))
    second = CAMRL(tasks, **settings).learn(260, ResumeCallback("run", 100))
    assert 260 <= second.num_timesteps < 280
    kept = first.replay_buffer["a"].size()
    np.testing.assert_array_equal(*(each.replay_buffer["a"].observations[:kept] for each in (first, second)))


@pytest.mark.filterwarnings("ignore:.*episodes")
def test_a_checkpoint_holds_the_transitions_that_wait_for_slower_envs():
    def run(steps):
        envs = [Walk(steps=1), Walk(steps=50)]
        return envs[1], Independent({"a": wrapped(envs)}, **SAC).learn(steps, ResumeCallback("run", 1000))

    (ahead, first), (_, second) = run(60), run(160)
    assert first.replay_buffer["a"].size() + 5 < len(ahead.log)
    kept = stored(second.replay_buffer["a"])[1, : len(ahead.log)]
    np.testing.assert_array_equal(kept[:, :7], np.float32(ahead.log)[:, :7])
    assert kept[-1, 7] == 1


@pytest.mark.parametrize("in_one", [False, True])
def test_a_task_passes_its_exam_and_rests(in_one):
    easy, hard = partial(Walk, goal=-9), partial(Walk, goal=9)
    envs = [make() for make in (easy, hard) for _ in range(12)]
    tasks = {"easy": wrapped(envs[:12]), "hard": wrapped(envs[12:])}
    if in_one:
        tasks = TaskSet.from_batch(wrapped(envs), ["easy"] * 12 + ["hard"] * 12)
    model = CAMRL(tasks, **PPO | {"batch_size": 192, "turn_steps": 200}).learn(4000)
    assert model.resting == ["easy"]
    assert list(model.task_steps.values()) == [sum(len(env.log) for env in own) for own in (envs[:12], envs[12:])]
    rested_with = model.task_steps["easy"]
    model.freeze("easy")  # or it would get the steps that the stalled task leaves
    assert (model.learn(200, reset_num_timesteps=False).task_steps["easy"] > rested_with) == in_one


@pytest.mark.parametrize("kind", ["wrapped NextStep", "isaac lab"])
def test_infos_can_be_read_after_later_steps(kind):
    def keep(local, _):
        heard.append((local["rewards"], local["infos"]))
        return True

    heard = []
    Independent({"a": Maker(KINDS[kind])}, **PPO).learn(100, keep)
    assert all(info["success"] == (reward > 1.5) for step in heard for reward, info in zip(*step, strict=True))


def test_an_env_of_the_set_as_rl_zoo_makes_it_trains_on_the_whole_batches():
    env = AssignTasks(make_vec_env(TaskSet({"a": poles(5), "b": poles(5)}).make_env, 2))
    assert CAMRL(env, **PPO).learn(100).get_env().num_envs == 10


@pytest.mark.parametrize("n_envs", [None, 1, 2, 3])
def test_an_eval_callback_plays_whole_batches_whatever_its_env(n_envs):
    maker = Maker(IsaacLabLike, 5, steps=2)
    tasks = TaskSet.from_batch(maker, list("aaabb"))
    model = Independent(tasks, **PPO)
    eval_env = make_vec_env(tasks.make_env, n_envs) if n_envs else model.get_env()
    callback = EvalCallback(eval_env, n_eval_episodes=4, eval_freq=3, verbose=0)
    ends = []
    callback._log_success_callback = lambda step, _: ends.append(step["done"])  # noqa: SLF001
    model.learn(20, callback)
    assert sum(ends) == 4 * (callback.n_calls // 3) > 0
    assert np.isfinite(callback.last_mean_reward)


def test_a_callback_hears_of_every_real_step_once():
    class Listen(BaseCallback):
        def _on_step(self):
            heard.extend(zip(self.locals["rewards"], self.locals["dones"], self.locals["infos"], strict=True))
            return True

    heard, maker = [], Maker(wrapped)
    model = Independent({"a": maker}, **PPO).learn(100, Listen())
    assert 0 <= model.num_timesteps - len(heard) < 3
    assert {(reward, done) for reward, done, _ in heard} <= {
        (row[6], row[7]) for env in maker.made[0] for row in env.log
    }
    assert all(
        "cost" in info and done == ("episode" in info) == ("terminal_observation" in info) for _, done, info in heard
    )


def test_a_simulator_that_fails_is_set_aside():
    tasks = {"a": Maker(wrapped), "b": Maker(wrapped)}
    model = Independent(tasks, on_fault="set_aside", **PPO)
    tasks["b"].made[0][1].drift = "broken"
    with pytest.warns(UserWarning, match="(?s)'b' raised an exception.*TypeError"):
        model.learn(100)
    assert list(model.set_aside) == ["b"]
    assert model.task_steps["a"] >= 97


@pytest.mark.parametrize(
    "normalized",
    [
        lambda envs: gym.wrappers.vector.NormalizeObservation(sync(envs)),
        lambda envs: sync(list(map(gym.wrappers.NormalizeObservation, envs))),
    ],
)
def test_evaluation_and_files_get_the_statistics_of_a_simulators_wrappers(normalized):
    def make():
        made.append(normalized([Walk(), Walk()]))
        return made[-1]

    def count(env):
        return (env if hasattr(env, "obs_rms") else env.envs[0]).obs_rms.count

    made = []
    model = Independent({"a": make}, **PPO).learn(100)
    model.evaluate(1)
    assert count(made[1]) > count(made[0]) > 50
    made.clear()
    model.save("model")
    Independent.load("model", tasks={"a": make}).get_env()
    assert count(made[0]) > 50


def test_tasks_with_other_spaces_images_and_masks():
    class Narrow(gym.ObservationWrapper):
        observation_space = spaces.Box(-9, 9, (2,), np.float32)

        def observation(self, observation):
            return observation[:2]

    class Picture(gym.ObservationWrapper):
        observation_space = spaces.Box(0, 255, (36, 36, 1), np.uint8)

        def observation(self, observation):
            return np.full((36, 36, 1), observation[1], np.uint8)

        def action_masks(self):
            return [False, True, False]

    narrow = Maker(lambda envs: wrapped(list(map(Narrow, envs))))
    buffer = Independent({"a": Maker(wrapped), "b": narrow}, **SAC).learn(60).replay_buffer["b"]
    logged = np.float32(narrow.made[0][1].log)[: buffer.size()]
    np.testing.assert_array_equal(buffer.next_observations[: buffer.size(), 1], logged[:, 3:6] * [1, 1, 0])
    pictures = Maker(lambda envs: sync(list(map(Picture, envs))), discrete=True)
    Independent({"a": pictures}, **PPO | {"algo": "MaskablePPO"}).learn(40).evaluate(2)
    assert all(row[0] == row[3] for envs in pictures.made for env in envs for row in env.log)


def test_a_task_can_be_added_and_its_simulator_reached():
    model = CAMRL({"a": Maker(sync)}, **PPO).learn(10)
    with pytest.raises(ValueError, match="'b' has 4 envs, and the model was built for 3"):
        model.add_task("b", Maker(sync, 4))
    model.add_task("b", Maker(sync, 2, drift=0.1))
    model.learn(50)
    model.get_env().set_attr("drift", 0.3, indices=[2])
    assert model.get_env().get_attr("drift") == [0, 0.1, 0.3, 0.1, 0, None]


def test_unbounded_actions_get_bounds():
    simulator = IsaacLabLike([Walk(), Walk()])
    simulator.single_action_space = spaces.Box(-np.inf, np.inf, (1,))
    with pytest.warns(UserWarning, match="single_action_space"):
        assert TaskSet({"a": simulator}).action_space == spaces.Box(-1, 1, (1,))


class WithOneDone(IsaacLabLike):
    def step(self, actions):
        observations, rewards, terminated, truncated, info = super().step(actions)
        return observations, rewards, terminated | truncated, info


class Forgetful(IsaacLabLike):
    def step(self, actions):
        *results, _ = super().step(actions)
        return *results, {}


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (
            lambda: CAMRL({"a": Maker(partial(IsaacLabLike, compute_final_obs=False))}),
            "'a'.*cfg.compute_final_obs=True",
        ),
        (lambda: CAMRL({"a": Maker(partial(MjlabLike, auto_reset=True))}), "'a'.*cfg.auto_reset=False"),
        (lambda: CAMRL({"a": Maker(Forgetful, steps=1)}).learn(9), "(?s)'a'.*final_obs"),
        (lambda: CAMRL({"a": Maker(WithOneDone)}).learn(9), "returned 4 values"),
        (lambda: CAMRL({"a": poles(2)}).get_env().set_attr("length", 1, [0]), "'length'.*all 2 envs"),
        (lambda: CAMRL({"a": poles(2), "b": poles(1)}).get_env().step(np.zeros(4, int)), "model.evaluate"),
        (lambda: CAMRL({"a": VecNormalize(sb3([Walk()]))}), "'a'.*normalize_obs=True"),
        (lambda: CAMRL({"a": poles(2)}, envs_per_task=3), "envs_per_task=3"),
        (lambda: CAMRL({"a": poles(2)}, max_episode_steps=3), "max_episode_steps.*'a'"),
        (lambda: CAMRL({"a": poles(2)}, n_workers=1), "'a'.*n_workers"),
        (lambda: CAMRL(dict.fromkeys("ab", poles(2)())), "'a' and 'b' are the same simulator"),
        (lambda: CAMRL({"a": TaskFamily({"b": poles(2)})}), "batch of envs"),
        (lambda: MultiTaskPPO({"a": poles(2)}, sampler="uniform"), "rules out a sampler"),
        (lambda: TaskSet({"a": poles(2)()}, isolate=True), "'a'.*isolated"),
        (lambda: TaskSet.from_batch(poles(3), ["a", "b"]), "each of the simulator's 3 envs, not 2"),
        (lambda: TaskSet.from_batch(poles(2), "ab"), "must be a list"),
        (lambda: TaskSet.from_batch(Walk, ["a"]), "not a batched simulator"),
    ],
)
def test_what_cannot_work_is_refused(build, message):
    with pytest.raises((ValueError, TypeError, RuntimeError), match=message):
        build()


class Drift(gym.vector.VectorEnv):
    """Episodes of a few steps, so that a good part of the envs end at every step."""

    single_observation_space = spaces.Box(-9, 9, (2,), np.float32)

    def __init__(self, n_envs, actions):
        self.num_envs, self.single_action_space = n_envs, actions

    def reset(self, seed=None):
        super().reset(seed=seed)
        self.ended = np.zeros(self.num_envs, bool)
        return np.zeros((self.num_envs, 2), "f"), {}

    def step(self, actions):
        self.ended = ~self.ended & (self.np_random.random(self.num_envs) < 0.3)
        observations = self.np_random.random((self.num_envs, 2), "f")
        return observations, observations[:, 0], self.ended, self.ended & False, {"success": self.ended & False}


ACTIONS = [spaces.Discrete(2), spaces.Box(-1, 1, (1,))]


@pytest.mark.parametrize("actions", ACTIONS)
def test_no_python_runs_for_each_env_or_episode(actions):
    def lines_run(n_envs):
        model = CAMRL({"a": partial(Drift, n_envs, actions), "b": partial(Drift, n_envs, actions)}, **SMALL)
        count = 0

        def trace(frame, event, _):
            nonlocal count
            count += 1
            return trace

        model.learn(2 * 12 * n_envs)
        sys.settrace(trace)
        try:
            model.learn(2 * 12 * n_envs, lambda *_: True)
        finally:
            sys.settrace(None)
        return count

    assert lines_run(2048) < 1.05 * lines_run(1024)


@pytest.mark.parametrize(("actions", "algo"), [(ACTIONS[0], None), (ACTIONS[1], None), (ACTIONS[1], "PPO")])
def test_defaults_follow_the_batch_and_given_settings_win(actions, algo):
    tasks = {"a": partial(Drift, 4096, actions)}
    settings = CAMRL(tasks, algo).settings
    if settings["algo"] == "PPO":
        assert settings["n_steps"] * 4096 == 4 * settings["batch_size"] == 65_536
    else:
        assert (settings["gradient_steps"], settings["batch_size"]) == (4, 1024)
    given = {"batch_size": 512, "epoch_steps": 7}
    assert CAMRL(tasks, algo, **given).settings.items() >= given.items()
