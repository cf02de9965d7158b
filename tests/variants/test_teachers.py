"""Teachers and demonstrations: what they give, what they cost, and that files keep them."""

import copy
import threading
from functools import partial

import gymnasium as gym
import minari
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer
from sb3_contrib import QRDQN, MaskablePPO
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from sb3_camrl import CAMRL, Directive, Independent, MultiTaskSAC, ResumeCallback
from sb3_camrl.teaching import descent, tutors
from sb3_camrl.teaching.examples import Examples
from sb3_camrl.teaching.lead import lead
from tests.toys import Aim, Noise, aims, logged, small, weights

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:minari")
WIDE = {"policy_kwargs": {"net_arch": [32]}}
DISCRETE = ("DiscreteSAC", "DQN", "QRDQN")


@pytest.fixture(autouse=True)
def own_datasets(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "datasets"))


@pytest.fixture
def short_lessons(monkeypatch):
    monkeypatch.setattr(tutors, "_FIRST_LESSON", 3)


def expert(observation, sign=1):
    return sign * observation[:1]


def dataset_of(env, act, name="toy-v0", n_episodes=20):
    episodes = []
    for number in range(n_episodes):
        observations = [env.reset(seed=number)[0]]
        steps = []
        while not (steps and any(steps[-1][2:])):
            observation, *rest, _ = env.step(action := act(observations[-1]))
            observations.append(observation)
            steps.append((action, *rest))
        episodes.append(
            EpisodeBuffer(number, None, None, np.array(observations), *map(np.array, zip(*steps, strict=True)))
        )
    own = {"observation_space": env.observation_space, "action_space": env.action_space}
    return minari.create_dataset_from_buffers(name, episodes, **own)


@pytest.mark.parametrize("algo", ["SAC", "PPO", "TD3", "DiscreteSAC", "DQN"])
def test_a_task_that_cannot_learn_by_itself_learns_from_its_teacher(algo, monkeypatch):
    monkeypatch.setattr(descent, "_FIRST_RATE", 0.01)
    monkeypatch.setattr(tutors, "_FIRST_LESSON", 60)
    make = partial(Aim, actions=spaces.Discrete(2) if algo in DISCRETE else None)
    model = small(algo, {"taught": make, "alone": make}, Independent, learning_rate=1e-9, **WIDE)
    model.add_teacher("taught", (lambda observation: int(observation[0] > 0)) if algo in DISCRETE else expert)
    returns = model.learn(200).evaluate(10, deterministic=True).mean_return
    assert returns["taught"] > 4.4 > 3.7 > returns["alone"]


@pytest.mark.parametrize("algo", ["SAC", "PPO"])
def test_demonstrations_teach_and_cost_no_steps(algo, monkeypatch):
    monkeypatch.setattr(descent, "_FIRST_RATE", 0.01)
    monkeypatch.setattr(tutors, "_FIRST_LESSON", 60)
    dataset_of(Aim(), expert)
    model = small(algo, {"a": Aim}, learning_rate=1e-9, rest=False, **WIDE)
    model.add_demonstrations("a", "toy-v0")
    assert model.learn(100).evaluate(10).mean_return["a"] > 4.4
    assert model.num_timesteps == 100
    assert model.teachers[0][:4] == ("a", "demonstrations", 100, 5)


def test_members_of_a_pool_follow_teachers_that_conflict(monkeypatch):
    monkeypatch.setattr(descent, "_FIRST_RATE", 0.02)
    monkeypatch.setattr(tutors, "_FIRST_LESSON", 0)
    monkeypatch.setattr(tutors, "_STEPS_PER_GRADIENT_STEP", 1)
    tasks = {"a": partial(Aim, 1), "c": partial(Aim, -1)}
    model = small("SAC", tasks, pooling=[["a", "c"]], learning_rate=1e-9, **WIDE)
    model.add_teacher("a", expert)
    model.add_teacher("c", partial(expert, sign=-1))
    assert min(model.learn(400).evaluate(10).mean_return.values()) > 4.2
    assert model.pools == [["a", "c"]]
    assert th.equal(model.models["a"].actor.mu.weight, model.models["c"].actor.mu.weight)


@pytest.mark.parametrize("algo", ["SAC", "PPO"])
def test_a_teachers_steps_count_and_its_episodes_are_not_the_tasks(algo, short_lessons):
    env = Aim()
    model = small(algo, {"a": env}, Independent, learning_rate=1e-9)
    model.add_teacher("a", expert)
    (record,) = model.learn(100).teachers
    assert env.steps_taken == model.num_timesteps == 100
    assert 15 <= record.steps <= 40 and record.mean_return == 5 and record.weight > 0.5
    assert model.report().mean_return["a"] < 3.5
    assert copy.deepcopy(model).teachers == [record]
    assert logged(model)["teacher_weight/a"] == record.weight


def worst(observation):
    return -np.sign(observation[:1])


@pytest.mark.parametrize("algo", ["SAC", "PPO"])
def test_a_bad_teacher_is_never_imitated_and_soon_no_longer_asked(algo):
    calls = []

    def counted(observation):
        calls.append(observation)
        return worst(observation)

    model = small(algo, {"a": Aim}, Independent, learning_rate=1e-12)
    before = weights(model)
    model.add_teacher("a", counted)
    (record,) = model.learn(340).teachers
    assert (record.steps, record.weight) == (15, 0) and len(calls) < 30
    assert th.allclose(weights(model), before)


def taught_by(teachers):
    model = small("PPO", dict.fromkeys("abcd", Aim), Independent, learning_rate=1e-12)
    for task, teacher in zip("abcd", teachers, strict=True):
        model.add_teacher(task, teacher)
    return model


def test_bad_teachers_share_a_twentieth_of_the_steps_on_policy():
    model = taught_by([worst] * 4)
    assert [record.steps for record in model.learn(80).teachers] == [5, 0, 0, 0]
    assert [record.steps for record in model.learn(320, reset_num_timesteps=False).teachers] == [5, 5, 5, 5]


def test_one_good_teacher_gets_the_others_a_try_at_once(short_lessons):
    *good, bad = taught_by([expert, expert, expert, worst]).learn(160).teachers
    assert all(record.weight and record.steps == 15 for record in good)
    assert (bad.steps, bad.weight) == (5, 0)


def test_a_good_teacher_is_found_behind_bad_ones(short_lessons):
    assert taught_by([worst, worst, worst, expert]).learn(400).teachers[3].weight


def test_few_demonstrations_soon_give_an_off_policy_actor_back_its_own_updates(monkeypatch):
    monkeypatch.setattr(descent.Descent, "step", lambda *_: None)  # as if they could not be imitated
    model = small("SAC", {"few": Aim, "many": Aim}, Independent)
    model.add_demonstrations("few", dataset_of(Aim(), expert, "few-v0", 1))
    model.add_demonstrations("many", dataset_of(Aim(), expert, "many-v0", 20))
    before = {task: each.actor.mu.weight.clone() for task, each in model.learn(80).models.items()}
    model.learn(200, reset_num_timesteps=False)
    assert not th.equal(model.models["few"].actor.mu.weight, before["few"])
    assert th.equal(model.models["many"].actor.mu.weight, before["many"])


class StartsAgain:
    def direct(self, report):
        return Directive(starts={"a": None} if report.epoch_ended and report.task_steps["a"] == 100 else {})


@pytest.mark.parametrize("algo", ["SAC", "PPO"])
@pytest.mark.parametrize("kind", ["teacher", "demonstrations"])
def test_lessons_that_have_faded_begin_again_when_the_task_does(algo, kind, monkeypatch):
    monkeypatch.setattr(descent, "_FIRST_RATE", 0.01)
    monkeypatch.setattr(tutors, "_FIRST_LESSON", 60)
    monkeypatch.setattr(tutors, "_HALF_LIFE", {True: 8, False: 8})
    model = small(algo, {"a": Aim}, Independent, director=StartsAgain(), learning_rate=1e-9, **WIDE)
    if kind == "teacher":
        model.add_teacher("a", expert)
    else:
        model.add_demonstrations("a", dataset_of(Aim(), expert))
    assert model.learn(80).teachers[0].weight == 0
    assert model.learn(20, reset_num_timesteps=False).evaluate().mean_return["a"] < 3.7
    assert model.learn(60, reset_num_timesteps=False).evaluate().mean_return["a"] > 4.4


class NeverSolved(Aim):
    def step(self, action):
        return *super().step(action)[:4], {"success": False}


def test_a_task_whose_teacher_is_ahead_does_not_wait_for_a_turn(short_lessons):
    tasks = dict.fromkeys("abcd", NeverSolved)
    model = small("SAC", tasks, Independent, rest=True, aim="success", turn_steps=200, learning_rate=1e-9)
    for task, teacher in {"a": expert, "b": expert, "c": worst}.items():
        model.add_teacher(task, teacher)
    model.learn(600)
    assert model.report().taught == ["a", "b"]
    assert model.task_steps["a"] == model.task_steps["b"] > 160 > min(model.task_steps.values())


def test_a_pool_looks_for_conflicts_only_in_actions_that_were_played(short_lessons):
    class Watches:
        samples = None

        def direct(self, report):
            self.samples = report.samples or self.samples
            return Directive(pools=[["a", "b"]], variants=["a", "b"])

    model = small("PPO", dict.fromkeys("ab", Aim), director=(director := Watches()))
    model.add_teacher("a", expert)
    model.learn(560)
    sample = director.samples[0]
    np.testing.assert_allclose(
        sample.rewards, 1 - abs(sample.actions.clip(-1, 1) - sample.observations[:, :1]), 0, 1e-5
    )


def test_whitening_decorrelates_inputs_and_leaves_constant_ones_finite():
    rows = np.random.default_rng(0).normal(size=(500, 2)) @ [[30, 30, 0], [0, 1, 0]]
    white = rows @ descent.whitening(rows)
    np.testing.assert_allclose(white.T @ white / 500, np.diag([1, 1, 0]), atol=0.03)
    assert descent.whitening({"x": rows}) is descent.whitening(np.zeros((2, 3, 8, 8))) is None


class Gap(Aim):
    """What matters is the small difference of two large inputs."""

    def observe(self):
        wanted, place = super().observe()
        return np.float32([0.95 * place + 0.05 * wanted, 0.95 * place])


def test_a_teacher_that_acts_on_a_small_difference_is_learned_in_the_first_lesson():
    model = small("PPO", {"a": Gap}, Independent, learning_rate=1e-9, **WIDE)
    model.add_teacher("a", lambda observation: 20 * (observation[:1] - observation[1:]))
    assert model.learn(60).evaluate(10).mean_return["a"] > 4.4


def test_a_pupil_ends_above_a_mediocre_teacher():
    model = small("SAC", {"a": Aim}, Independent, learning_rate=0.01, gamma=0, ent_coef=0.01, train_freq=2, **WIDE)
    model.add_teacher("a", lambda observation: 0.5 * observation[:1])
    (record,) = model.learn(600).teachers
    assert record.weight == 0
    assert model.evaluate().mean_return["a"] > 4.5 > record.mean_return


def test_the_lead_is_the_gap_less_its_error_as_a_share_of_the_way():
    assert lead(np.array([9.0, 11.0]), np.array([4.0, 4.0]), floor=0) == pytest.approx((10 - 4 - 1) / 10)
    assert lead(np.array([10.0]), np.array([3.0]), floor=0) == 0
    assert lead(np.array([1.0, 1.0]), np.array([3.0, 5.0]), floor=3) == 0


class Pid:
    """It has a state, and checks that it sees whole episodes of five steps."""

    def __init__(self):
        self.calls = 0
        self.time = 0

    def reset(self):
        self.time = 0

    def predict(self, observation):
        self.calls += 1
        self.time += 1
        assert self.time <= 5
        return (1 - 0.01 * self.time) * observation[:1]


def test_tasks_do_not_share_a_teachers_state(short_lessons):
    model = small("SAC", cls=Independent)
    teacher = Pid()
    model.add_teacher("a", teacher)
    model.add_teacher("b", teacher.predict)
    assert [record.mean_return > 4.8 for record in model.learn(90).teachers] == [True, True]


class Crash(BaseCallback):
    def _on_step(self):
        if self.num_timesteps >= 200:
            raise KeyboardInterrupt
        return True


@pytest.mark.parametrize("algo", ["SAC", "PPO"])
def test_a_resumed_run_is_the_one_that_never_stopped(algo, tmp_path, short_lessons):
    dataset = dataset_of(Aim(-1, length=7), partial(expert, sign=-1), n_episodes=4)

    def build():
        model = small(algo, {"a": Aim, "c": partial(Aim, -1, length=7)}, pooling=[["a", "c"]], envs_per_task=2)
        model.add_teacher("a", teacher := Pid())
        model.add_demonstrations("c", dataset)
        return model, teacher

    whole, first_teacher = build()
    whole.learn(320, ResumeCallback(tmp_path / "whole", 80))
    with pytest.raises(KeyboardInterrupt):
        build()[0].learn(320, [ResumeCallback(tmp_path / "cut", 80), Crash()])
    resumed, teacher = build()
    resumed.learn(320, ResumeCallback(tmp_path / "cut", 80))
    assert th.equal(weights(resumed), weights(whole))
    assert resumed.teachers == whole.teachers and teacher.calls == first_teacher.calls
    assert all(record.weight for record in whole.teachers)


def test_a_loaded_model_keeps_both_and_fills_its_replay_again(tmp_path, short_lessons):
    model = small("SAC", aims())
    model.add_teacher("a", Pid())
    model.add_demonstrations("b", dataset_of(Aim(), expert))
    model.learn(120).save(tmp_path / "model")
    loaded = CAMRL.load(tmp_path / "model")
    assert loaded.teachers == model.teachers
    loaded.add_task("d", Aim)
    loaded.learn(200, reset_num_timesteps=False)
    assert loaded.teachers[0].steps > model.teachers[0].steps
    assert (loaded.models["b"].replay_buffer.rewards[:100] == 1).all()
    with pytest.raises(ValueError, match="n_workers=0"):
        CAMRL.load(tmp_path / "model", n_workers=2).learn(60)


def test_a_teacher_that_cannot_be_pickled_does_not_cost_the_weights(tmp_path):
    lock = threading.Lock()
    model = small("SAC")
    model.add_teacher("a", lambda observation: lock and observation[:1])
    with pytest.warns(UserWarning, match="teacher of task 'a' cannot be pickled"):
        model.save(tmp_path / "model")
    with pytest.warns(UserWarning, match="'a' has lost its teacher"):
        loaded = CAMRL.load(tmp_path / "model")
    assert th.equal(weights(loaded), weights(model))
    assert loaded.learn(60).teachers[0].steps == 0


def test_demonstrations_lie_in_replay_as_they_were_recorded():
    make = partial(Aim, actions=spaces.Box(-2, 2, (1,)))
    dataset = dataset_of(make(), expert, n_episodes=3)
    model = small("SAC", {"a": make}, Independent, envs_per_task=2, n_steps=3)
    model.add_demonstrations("a", dataset)
    buffer = model.learn(10).models["a"].replay_buffer
    seen = np.concatenate([each.observations[:-1] for each in dataset])[:14]
    np.testing.assert_array_equal(buffer.observations[:7].swapaxes(0, 1).reshape(14, 2), seen)
    np.testing.assert_allclose(buffer.actions[:7], buffer.observations[:7, :, :1] / 2, atol=1e-6)
    assert (
        buffer.dones[:7].T.tolist() == buffer.timeouts[:7].T.tolist() == [[0, 0, 0, 0, 1, 0, 1], [0, 0, 1, 0, 0, 0, 1]]
    )


OTHER_SPACES = {
    "padded": (spaces.Box(-1, 1, (1,), np.float64), spaces.Box(3, 5, (1,)), spaces.Box(-1, 1, (3,)), None),
    "tuple": (
        spaces.Tuple([spaces.Discrete(3, start=2)] * 2),
        spaces.Discrete(2, start=4),
        spaces.Discrete(9),
        spaces.Discrete(3),
    ),
    "dict": (spaces.Dict(x=spaces.Discrete(3), y=spaces.Box(0, 1, (2,))), spaces.MultiDiscrete([2, 3]), None, "same"),
    "image": (spaces.Box(0, 255, (36, 40, 3), np.uint8), spaces.MultiBinary(2), None, "same"),
}


@pytest.mark.parametrize("kind", OTHER_SPACES)
def test_a_teacher_sees_and_acts_in_its_tasks_own_spaces(kind, short_lessons, monkeypatch):
    observations, actions, other_observations, other_actions = OTHER_SPACES[kind]
    monkeypatch.setattr(descent, "_BATCH_SIZE", 4)
    shown, given, played = [], [], []

    class Watched(Noise):
        def reset(self, **keywords):
            self.last, info = super().reset(**keywords)
            return self.last, info

        def step(self, action):
            played.append(action)
            is_taught = bool(given) and np.allclose(action, given[-1])
            shown.append(self.last)
            self.last, _, *rest = super().step(action)
            return self.last, float(is_taught), *rest

    def teacher(observation):
        assert observations.contains(observation)
        asked.append((len(shown), observation))
        given.append(actions.sample())
        return given[-1]

    asked = []
    actions.seed(0)
    other = partial(Noise, other_observations or observations, actions if other_actions == "same" else other_actions)
    model = small("PPO", {"a": partial(Watched, observations, actions), "b": other}, Independent, n_epochs=1)
    model.add_teacher("a", teacher)
    for each in (shown, played, asked, given):
        each.clear()
    model.learn(120)
    for step, observation in asked:
        np.testing.assert_allclose(*(spaces.flatten(observations, each) for each in (observation, shown[step])), 1e-6)
    np.testing.assert_allclose(played[0], given[0], 1e-6)


def test_a_stock_model_teaches_behind_its_vec_normalize():
    env = VecNormalize(DummyVecEnv([Aim]))
    env.obs_rms.mean += 5
    stock = PPO("MlpPolicy", env, seed=0)
    stock.policy.action_net.weight.data *= 50
    model = small("SAC", {"a": Aim}, Independent)
    model.add_teacher("a", stock)
    buffer = model.learn(5).models["a"].replay_buffer
    wanted, _ = stock.predict(env.normalize_obs(buffer.observations[:5, 0]), deterministic=True)
    np.testing.assert_allclose(buffer.actions[:5, 0], wanted, atol=1e-5)


@pytest.mark.parametrize("as_method", [False, True])
def test_a_contrib_model_teaches_behind_its_vec_normalize_after_load(as_method, tmp_path):
    make = partial(Aim, actions=spaces.Discrete(9), length=20)
    env = VecNormalize(DummyVecEnv([make]))
    env.obs_rms.mean += 5
    stock = QRDQN("MlpPolicy", env, buffer_size=1, policy_kwargs={"n_quantiles": 1}, seed=0)
    model = small("DQN", {"a": make}, Independent)
    model.add_teacher("a", stock.predict if as_method else stock)
    model.save(tmp_path / "model")
    buffer = Independent.load(tmp_path / "model").learn(20).models["a"].replay_buffer
    seen = buffer.observations[:20, 0]
    wanted, on_raw = (stock.predict(each, deterministic=True)[0].tolist() for each in (env.normalize_obs(seen), seen))
    assert buffer.actions[:20].ravel().tolist() == wanted != on_raw


class OneLegalAction(Aim):
    def __init__(self, n_actions=4):
        super().__init__(actions=spaces.Discrete(n_actions))

    def action_masks(self):
        return np.arange(self.action_space.n) == self.time % self.action_space.n

    def step(self, action):
        assert self.action_masks()[action]
        return super().step(action)


def test_a_teacher_that_takes_action_masks_gets_its_tasks_own():
    model = small("MaskablePPO", {"wide": partial(OneLegalAction, 6), "a": OneLegalAction}, Independent)
    model.add_teacher("a", MaskablePPO("MlpPolicy", OneLegalAction(), seed=0))
    assert model.learn(40).teachers[0].steps == 5


class WithExpert(Aim):
    def expert(self, observation):
        assert self.state[0] == observation[0] or not self.steps_taken
        return observation[:1]


def test_an_env_whose_method_teaches_is_not_reset_for_it():
    env = WithExpert()
    model = small("SAC", {"a": env}, Independent)
    model.add_teacher("a", env.expert)
    assert model.learn(15).teachers[0].mean_return == 5


class Rule:
    @classmethod
    def predict(cls, observation):
        return observation[:1]


@pytest.mark.parametrize("teacher", [Rule(), Rule.predict])
def test_a_model_loads_whose_teacher_is_a_class_method(teacher, tmp_path):
    model = small("SAC", {"a": Aim}, Independent)
    model.add_teacher("a", teacher)
    model.save(tmp_path / "model")
    assert Independent.load(tmp_path / "model").learn(5).teachers[0].mean_return == 5


def test_a_task_of_another_model_teaches_through_its_predict():
    other = small("SAC", normalize_obs=True).learn(30)
    model = small("SAC", {"a": Aim}, Independent)
    with pytest.raises(TypeError, match=r"teacher of task 'a' is one of a model's `models`.*partial"):
        model.add_teacher("a", other.models["c"])
    model.add_teacher("a", partial(other.predict, task="c"))
    buffer = model.learn(5).models["a"].replay_buffer
    wanted, _ = other.predict(buffer.observations[:5, 0], task="c", deterministic=True)
    np.testing.assert_allclose(buffer.actions[:5, 0], wanted, atol=1e-5)


def test_what_cannot_teach_is_refused_at_once():
    model = small("SAC")
    for task, teacher, error, words in [
        ("z", expert, ValueError, "Unknown task 'z'"),
        ("a", 3, TypeError, "teacher of task 'a' must be a function"),
        ("a", Pid, TypeError, "teacher of task 'a' must be a function"),
        ("a", lambda observation: observation, ValueError, "teacher of task 'a' gave array"),
        ("a", lambda observation: [np.nan], ValueError, r"teacher of task 'a' gave \[nan\]"),
        ("a", lambda: 0, TypeError, "Raised by the teacher of task 'a'"),
    ]:
        with pytest.raises(error, match=words):
            model.add_teacher(task, teacher)
    with pytest.raises(ValueError, match=r"gave 2, and the task's actions are Discrete\(2\)"):
        small("PPO", {"a": partial(gym.make, "CartPole-v1")}).add_teacher("a", lambda observation: 2)
    with pytest.raises(ValueError, match="recurrent"):
        small("RecurrentPPO").add_teacher("a", expert)
    with pytest.raises(TypeError, match="add_teacher needs a model for each task"):
        small("SAC", cls=MultiTaskSAC).add_teacher("a", expert)
    assert model.teachers == []


def test_data_that_does_not_fit_is_refused_by_name():
    model = small("SAC")
    with pytest.raises(ValueError, match=r"'wide-v0' does not fit task 'a': its observations are Box.*\(3,\)"):
        model.add_demonstrations("a", dataset_of(Aim(size=3), expert, "wide-v0", 1))
    with pytest.raises(ValueError, match="'strong-v0' does not fit task 'b': its actions"):
        model.add_demonstrations("b", dataset_of(Aim(actions=spaces.Box(-2, 2, (1,))), expert, "strong-v0", 1))
    with pytest.raises(TypeError, match="must be a Minari dataset"):
        model.add_demonstrations("a", [])
    with pytest.raises(FileNotFoundError, match="absent-v0"):
        model.add_demonstrations("a", "absent-v0")
    assert model.teachers == []


def test_examples_keep_the_latest_rows_also_after_a_restore():
    examples = Examples(most_rows=7)
    for start in range(0, 12, 3):
        rows = np.arange(start, start + 3)[:, None]
        examples.add({"x": rows}, -rows)
        state = examples.state()
        examples = Examples(most_rows=7)
        examples.restore(state)
    observations, vectors = examples.rows(slice(None))
    assert sorted(observations["x"].ravel()) == sorted(-vectors.ravel()) == list(range(5, 12))


@pytest.mark.parametrize("algo", ["PPO", "DQN"])
def test_a_teacher_plays_whole_episodes_in_a_batched_simulator(algo, short_lessons):
    model = small(algo, {"pole": partial(gym.make_vec, "CartPole-v1", 4, max_episode_steps=40)}, Independent)
    model.add_teacher("pole", lambda observation: int(observation[2] + 0.3 * observation[3] > 0))
    (record,) = model.learn(600).teachers
    assert record.mean_return == 40 and record.weight > 0
    assert model.distill(50, 1).num_timesteps == 50
