import itertools
import math
import pickle
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack

from sb3_camrl import Independent, TaskSet, discover_options
from sb3_camrl.extensions.options.likelihood import Terms, log_likelihood, posterior
from sb3_camrl.extensions.options.networks import categorical_log_prob, gaussian_log_prob
from sb3_camrl.multitask.success import judge_success
from tests.toys import Aim, Noise, aims, small, weights

BRIEFLY = {"n_episodes": 2, "n_iterations": 2, "net_arch": []}


def every_path(choices, actions, stops):
    """Each sequence of options with its probability, once for each way to stop between steps."""
    n_steps, n_options = actions.shape
    for path in itertools.product(range(n_options), repeat=n_steps):
        for stopped in itertools.product([False, True], repeat=n_steps - 1):
            probability = choices[0, path[0]] * actions[range(n_steps), path].prod()
            for step, stop in enumerate(stopped, start=1):
                old, new = path[step - 1], path[step]
                probability *= stops[step, old] * choices[step, new] if stop else (1 - stops[step, old]) * (old == new)
            yield path, probability


@given(
    seed=st.integers(0, 1000), n_options=st.integers(1, 2), lengths=st.lists(st.integers(1, 5), min_size=1, max_size=2)
)
def test_likelihood_and_posterior_by_brute_force(seed, n_options, lengths):
    draws = th.tensor(np.random.default_rng(seed).normal(0, 2, (3, len(lengths), 5, n_options)))
    terms = Terms(draws[0].log_softmax(dim=-1), draws[1], draws[2])
    likelihoods, posteriors = log_likelihood(terms, th.tensor(lengths)), posterior(terms, th.tensor(lengths))
    probabilities = th.stack([terms.log_choices.exp(), terms.log_actions.exp(), terms.stop_logits.sigmoid()]).numpy()
    for episode, length in enumerate(lengths):
        mass = np.zeros((5, n_options))
        for path, probability in every_path(*probabilities[:, episode, :length]):
            mass[range(length), path] += probability
        assert likelihoods[episode].item() == pytest.approx(math.log(mass[0].sum()))
        np.testing.assert_allclose(posteriors[episode], mass / mass[0].sum(), atol=1e-9)


def test_one_option_is_behaviour_cloning_however_long_the_episode():
    log_actions, stop_logits = th.tensor(np.random.default_rng(0).normal(-5, 1, (2, 1, 500, 1)))
    terms = Terms(th.zeros_like(log_actions), log_actions, stop_logits)
    assert log_likelihood(terms, th.tensor([500])).item() == pytest.approx(log_actions.sum().item())


def test_actions_that_a_task_lacks_do_not_count():
    outputs = th.tensor([0.0, math.log(3), 9.0], requires_grad=True)
    discrete = categorical_log_prob(outputs, th.tensor([0, 1, math.nan]))
    continuous = gaussian_log_prob(outputs, th.full((3,), 0.5), th.tensor([0.2, math.nan, math.nan]))
    assert [discrete.item(), continuous.item()] == pytest.approx([math.log(0.75), norm.logpdf(0.2, 0, 0.5)])
    (discrete + continuous).backward()
    assert outputs.grad[2] == 0


def planted(actions, policy):
    """A model in which option h does ``policy(h, s)`` and stops where s[1] > 0.7; the next is drawn at random."""
    model, rng = small("A2C", dict.fromkeys("ab", partial(Aim, actions=actions, length=30))), np.random.default_rng(0)

    def predict(observations, state=None, episode_start=(True,), deterministic=False):
        (observation,) = observations["obs"]
        option = rng.integers(2) if episode_start[0] or observation[1] > 0.7 else state[0].item()
        return [policy(option, observation) - getattr(actions, "start", 0)], (np.full((1, 1, 1), option),)

    model.predict = predict
    return model


def discrete_policy(option, state):
    """Both play action 1, so no single action gives the option away."""
    return np.array(5 + option + (state[0] > 0))


def continuous_policy(option, state):
    return np.array([2 + (2 * option - 1) * (0.5 + state[0])], np.float32)


@pytest.mark.parametrize(
    ("actions", "policy"), [(spaces.Discrete(3, start=5), discrete_policy), (spaces.Box(0, 4, (1,)), continuous_policy)]
)
def test_planted_options_are_recovered(actions, policy):
    options = discover_options(planted(actions, policy), 2, n_episodes=20, n_iterations=150, learning_rate=0.03)
    assert options.recorded_steps == 1200 and min(options.usage) > 0.35
    env, played, lengths = options.wrap(Aim(actions=actions, length=10**6)), [[], []], []
    env.reset(seed=0)
    step = env.unwrapped.step
    for option in [0, 1] * 60:
        env.unwrapped.step = lambda action, log=played[option]: (
            log.append((env.unwrapped.state, action)) or step(action)
        )
        observation, *_, info = env.step(8 + option if policy is discrete_policy else np.eye(3)[1 + option])
        lengths.append((info["primitive_steps"], observation[1]))
    agreement = np.array(
        [[np.mean([abs(action - policy(h, state)) < 0.2 for state, action in log]) for h in (0, 1)] for log in played]
    )
    assert max(agreement.diagonal().min(), agreement[::-1].diagonal().min()) > 0.9
    assert np.mean([last > 0.6 for length, last in lengths if length < 20]) > 0.9
    assert 4 < np.mean([length for length, _ in lengths]) < 10  # planted: 1 / 0.15


class Counter(Aim):
    """Pays 1 a step, and succeeds on the second step only."""

    def step(self, action):
        self.last_action = action
        observation, _, terminated, truncated, _ = super().step(action)
        return observation, 1.0, terminated, truncated, {"success": self.time == 2}


def endless_options(actions):
    options = discover_options(small("A2C", {"a": partial(Aim, actions=actions)}, Independent), 2, **BRIEFLY)
    options.networks.options[-1].bias.data.view(2, -1)[:, -1] = -100
    return options


@pytest.mark.parametrize(
    ("actions", "primitive", "own", "option"),
    [(spaces.Discrete(2, start=3), 4, 4, 6), (spaces.Box(0, 4, (1,)), [3, 0.4, -1], [3], [3, 0.6, 0.9])],
)
def test_the_wrapper_counts_primitive_steps(actions, primitive, own, option):
    env = endless_options(actions).wrap(inner := Counter(actions=actions, length=6), max_steps=3, gamma=0.5)
    with pytest.raises(gym.error.ResetNeeded):
        env.step(primitive)
    env.reset(seed=0)
    *outcome, info = env.step(option)[1:]
    assert (*outcome, info["success"], info["primitive_steps"]) == (1.75, False, False, True, 3)
    assert [judge_success(rule, None, info) for rule in ("any", "last")] == [True, False]
    assert env.step(primitive)[1:] == (1, False, False, {"success": False, "primitive_steps": 1})
    assert inner.last_action == own
    assert env.step(option)[1:] == (1.5, False, True, {"success": False, "primitive_steps": 2})
    assert env.primitive_steps == inner.steps_taken == 6
    with pytest.raises(ValueError, match="action must"):
        env.step(7)


@pytest.mark.parametrize("kind", [spaces.Discrete, lambda size: spaces.Box(-2, 3, (size,))])
def test_from_a_model_of_unlike_tasks_to_a_new_model(kind):
    tasks = {"a": partial(Noise, spaces.Discrete(4), kind(2)), "b": partial(Noise, spaces.Box(0, 1, (6,)), kind(3))}
    model = small("A2C", tasks, Independent, normalize_obs=True).learn(40)
    before, generator = weights(model), th.get_rng_state()
    options, again, other = (discover_options(model, 3, seed=seed, **BRIEFLY) for seed in (0, 0, 1))
    assert th.equal(weights(model), before) and th.equal(th.get_rng_state(), generator)
    assert options.log_likelihood == again.log_likelihood != other.log_likelihood
    loaded = pickle.loads(pickle.dumps(options))
    wrapped = {name: lambda make=make: loaded.wrap(make()) for name, make in tasks.items()}
    assert spaces.flatdim(wrapped["a"]().action_space) == 2 + 3
    learner = small("A2C", wrapped, Independent).learn(40)  # Noise asserts that every action is its own
    learner.save("model.zip")
    assert Independent.load("model.zip").evaluate(2) == learner.evaluate(2)


def test_a_wrapped_env_is_made_again_from_its_spec():
    options = discover_options(small("A2C", {"a": "CartPole-v1"}, Independent), 2, **BRIEFLY)
    env = options.wrap(gym.make("CartPole-v1"), max_steps=3, gamma=0.5)
    again = gym.make(env.spec)
    env.reset(seed=0), again.reset(seed=0)
    np.testing.assert_equal(again.step(2), env.step(2))


def test_recording_cuts_episodes_off():
    model = small("A2C", {"a": partial(Aim, length=-1)}, Independent)
    assert discover_options(model, 2, max_episode_steps=7, **BRIEFLY).recorded_steps == 14


@pytest.mark.parametrize(
    "name", ["n_options", "n_episodes", "max_episode_steps", "n_iterations", "learning_rate", "net_arch", "seed"]
)
def test_bad_settings_are_named(name):
    with pytest.raises(ValueError, match=name):
        discover_options(small("A2C"), **{name: -1})


def test_what_options_cannot_do_is_refused():
    model = planted(spaces.MultiBinary(2), None)
    with pytest.raises(ValueError, match="Discrete or Box"):
        discover_options(model)
    model = small("A2C", {"a": partial(Noise, spaces.Box(0, 255, (36, 36, 3), np.uint8))})
    with pytest.raises(ValueError, match="images"):
        discover_options(model)
    with pytest.raises(TypeError, match="multi-task model"):
        discover_options(small("A2C").models["a"])
    with pytest.raises(ValueError, match="discover_options cannot repeat the wrappers"):
        discover_options(small("A2C", VecFrameStack(make_vec_env(TaskSet(aims()).make_env, 3), 2)))
    options = endless_options(spaces.Discrete(2))
    for env in (Aim(size=3, actions=spaces.Discrete(2)), Aim(actions=spaces.Discrete(3))):
        with pytest.raises(ValueError, match="were fitted to"):
            options.wrap(env)
    for setting in ("max_steps", "gamma"):
        with pytest.raises(ValueError, match=setting):
            options.wrap(Aim(actions=spaces.Discrete(2)), **{setting: -1})
