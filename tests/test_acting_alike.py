"""After any sequence of public calls, ``evaluate``, ``predict``, a loaded file and both exports act alike."""

from functools import partial

import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from sb3_camrl import CAMRL, MultiTaskPPO, TaskEvalCallback
from sb3_camrl.learners.algorithms import ALGORITHMS
from tests.toys import SMALL, Aim, small

LENGTH = 5


class Replayed(Aim):
    """Every episode shows the same observations, so the return tells of the actions alone. Every episode succeeds."""

    def __init__(self, size, actions):
        super().__init__(size=size, actions=actions, length=LENGTH)
        self.observation_space = spaces.Box(-50, 50, (size,))
        self.script = np.random.default_rng(size).normal(size, size, (LENGTH + 1, size)).astype("f")

    def observe(self):
        return self.script[self.time]

    def step(self, action):
        self.time += 1
        reward = float(np.sum(action)) * 3.0 ** (self.time - LENGTH)
        return self.observe(), reward, False, self.time == LENGTH, {"success": True}


def score(env, act):
    actions = act(env.script[:LENGTH])
    env.reset()
    return sum(env.step(action)[1] for action in actions)


BOXES = spaces.Box(0, 4, (1,)), spaces.Box(-1, 1, (2,))
CHOICES = spaces.Discrete(2), spaces.Discrete(5)
KINDS = {
    "SAC": (CAMRL, "SAC", BOXES),
    "PPO": (CAMRL, "PPO", CHOICES),
    "DQN": (CAMRL, "DQN", CHOICES),
    "shared": (MultiTaskPPO, "PPO", BOXES),
}


class Session:
    """A model, and what a user may do with it."""

    def __init__(self, kind):
        self.cls, self.algo, actions = KINDS[kind]
        self.tasks = {"narrow": partial(Replayed, 2, actions[0]), "wide": partial(Replayed, 3, actions[1])}
        self.has_own_models = self.cls is CAMRL
        self.model = self.build(seed=0).learn(40)

    def build(self, seed):
        curriculum = {"turn_steps": 40} if self.has_own_models else {}
        common = {"normalize_obs": True, "learning_rate": 0.01, "seed": seed}
        return small(self.algo, self.tasks, self.cls, **common, **curriculum)

    def learn(self):
        self.model.learn(260, reset_num_timesteps=False)

    def learn_afresh(self):
        self.model.learn(50)

    def load_the_best(self):
        best = TaskEvalCallback(n_eval_episodes=1, eval_freq=100, deterministic=True, best_model_save_path="best")
        self.model.learn(400, best, reset_num_timesteps=False)
        self.model = self.cls.load("best/best_model.zip", device="cpu")
        assert self.scores() == pytest.approx(best.best_scores.mean_return, abs=1e-4)

    def move_the_parameters(self):
        before, other = self.scores(), self.build(seed=1).learn(20)
        other.set_parameters(self.model.get_parameters())
        self.model = other
        assert self.scores() == before

    def reload(self):
        self.model.save("model")
        self.model = self.cls.load("model", device="cpu")

    def freeze_or_unfreeze(self):
        if self.has_own_models:
            (self.model.unfreeze if self.model.frozen else self.model.freeze)("narrow")

    def import_one(self):
        if self.has_own_models:
            env = VecNormalize(make_vec_env(self.tasks["narrow"]), clip_obs=1.0)
            keywords = SMALL[self.algo] | {"policy_kwargs": {"net_arch": [8, 8]}, "seed": 2, "device": "cpu"}
            self.model.import_model("narrow", ALGORITHMS[self.algo]("MlpPolicy", env, **keywords).learn(20))

    def scores(self):
        return self.model.evaluate(1, deterministic=True).mean_return

    def ways_to_act(self, task, with_onnx):
        self.model.save("checked")
        self.model.export(task, "stock.zip")
        loaded = self.cls.load("checked", device="cpu")
        stock = ALGORITHMS[self.algo].load("stock.zip", device="cpu")
        yield lambda seen: self.model.predict(seen, task=task, deterministic=True)[0]
        yield lambda seen: loaded.predict(seen, task=task, deterministic=True)[0]
        yield lambda seen: stock.predict(seen, deterministic=True)[0]
        if with_onnx:
            self.model.export(task, "graph.onnx")
            yield lambda seen: onnxruntime.InferenceSession("graph.onnx").run(None, {"observation": seen})[0]


CALLS = ["learn", "learn_afresh", "load_the_best", "move_the_parameters", "reload", "freeze_or_unfreeze", "import_one"]


@settings(max_examples=4, suppress_health_check=[HealthCheck.function_scoped_fixture])
@example(kind="PPO", calls=["import_one", "learn", "freeze_or_unfreeze", "load_the_best"])
@example(kind="shared", calls=["load_the_best", "learn", "move_the_parameters"])
@given(kind=st.sampled_from(list(KINDS)), calls=st.lists(st.sampled_from(CALLS), min_size=2, max_size=5))
def test_all_ways_to_act_score_what_evaluate_does(kind, calls):
    session = Session(kind)
    for call in calls:
        getattr(session, call)()
    scores = session.scores()
    for task, make in session.tasks.items():
        for act in session.ways_to_act(task, with_onnx=task == "narrow"):  # a graph takes a second to write
            assert score(make(), act) == pytest.approx(scores[task], abs=1e-3)
