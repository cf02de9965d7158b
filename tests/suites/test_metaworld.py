import gymnasium as gym
import numpy as np
import pytest
from metaworld.evaluation import evaluation
from metaworld.policies import ENV_POLICY_MAP

from sb3_camrl import CAMRL, ResumeCallback, TaskSet, metaworld_suite

pytestmark = pytest.mark.filterwarnings(
    "ignore:Constant.s. may be too high", "ignore:.*observation space", "ignore:.*Box"
)


def official_env(name):
    return gym.make("Meta-World/MT1", env_name=name, seed=0, disable_env_checker=True)


class Experts:
    """Meta-World's scripted policies. They give up on goals to the left, so that rates fall between 0 and 1."""

    def __init__(self, names):
        self.policies = {name: ENV_POLICY_MAP[name]() for name in names}

    def act(self, name, observation):
        action = self.policies[name].get_action(observation.astype(np.float32))
        return np.clip(action, -1, 1) * (observation[-3] > 0 or name.startswith("peg"))

    def eval_action(self, observations):
        return np.stack([self.act(*pair) for pair in zip(self.policies, observations, strict=True)])

    def reset(self, env_mask):
        pass


def test_evaluate_agrees_with_the_official_protocol(monkeypatch):
    model = CAMRL(metaworld_suite(["reach-v3", "push-v3", "peg-insert-side-v3"]))
    experts = Experts(model.task_names)
    makers = [lambda name=name: official_env(name) for name in model.task_names]
    official_envs = gym.vector.SyncVectorEnv(makers, autoreset_mode=gym.vector.AutoresetMode.SAME_STEP)
    _, _, official, _ = evaluation(experts, official_envs, num_episodes=3)

    def predict(batch, **_):
        names = [model.task_names[task] for task in batch["task"].argmax(axis=1)]
        return np.stack(list(map(experts.act, names, batch["obs"]))), None

    monkeypatch.setattr(model, "predict", predict)
    assert model.evaluate(n_eval_episodes=3, seed=0).success_rate == official
    assert any(0 < rate < 1 for rate in official.values()) and len(set(official.values())) > 1


def test_a_task_is_the_official_env_step_for_step_and_obeys_its_seed():
    ours, official = TaskSet("MT10").make_task("push-v3"), official_env("push-v3")
    first = ours.reset(seed=0)[0]
    np.testing.assert_allclose(first, official.reset()[0], atol=1e-6)
    for step, action in enumerate(np.random.default_rng(0).uniform(-1, 1, (500, 4)).astype(np.float32)):
        (observation, *outcome, _), (expected, *expected_outcome, _) = ours.step(action), official.step(action)
        np.testing.assert_allclose(observation, expected, atol=1e-6)
        assert outcome == expected_outcome and outcome[2] == (step == 499)
    assert not np.array_equal(ours.reset()[0][-3:], first[-3:])
    np.testing.assert_array_equal(ours.reset(seed=0)[0], first)


@pytest.mark.parametrize("rewards", ["v1", "v2"])
def test_a_subset_has_the_chosen_rewards_also_after_loading(rewards, one_goal):
    CAMRL(metaworld_suite(["door-open-v3"], rewards), max_episode_steps=5).save("model")
    ours = CAMRL.load("model").task_set.make_task("door-open-v3")
    ours.reset(seed=0)
    assert ours.unwrapped.reward_function_version == rewards
    assert (ours.step(np.zeros(4, np.float32))[1] < 0) == (rewards == "v1")  # v1 starts at minus the distance


def test_a_checkpoint_does_not_resume_under_other_rewards(one_goal):
    CAMRL(metaworld_suite(["reach-v3"])).learn(4, ResumeCallback("run"))
    with pytest.raises(ValueError, match="rewards=None, not 'v1'"):
        CAMRL(metaworld_suite(["reach-v3"], "v1")).learn(8, ResumeCallback("run"))


def test_bad_subsets():
    with pytest.raises(ValueError, match="Did you mean 'reach-v3'"):
        metaworld_suite(["reach"])
    with pytest.raises(ValueError, match="rewards must be"):
        metaworld_suite("MT10", "v3")
    with pytest.raises(ValueError, match="v1 rewards"):
        CAMRL(metaworld_suite(["reach-v3"], "v1"), simulator="envpool")
