"""The mirror loss against ``predict`` and matrices, and mirrored replay against the simulator."""

import sys
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from scipy import stats
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from sb3_camrl import CAMRL, Independent, Mirror, MultiTaskSAC, ResumeCallback, loss_hook
from tests.toys import DEVICE, SMALL, Aim, Noise, small, weights

SEEN = np.array([0.9, 2.0, -0.4], np.float32)
IMAGE = np.array([-0.9, -0.4, 2.0], np.float32)
OWN_ACTIONS = spaces.Box(np.float32([-3, 1]), np.float32([-1, 3]))  # each entry is the other's negative
MIRROR = Mirror((-1, 1, 1), (-1, -1), (0, 2, 1), (1, 0))
PENDULUM = Mirror((1, -1, -1), (-1,))


def stock(algo, env, policy="MlpPolicy", **settings):
    defaults = SMALL["PPO" if algo is PPO else "SAC"] | {"policy_kwargs": {"net_arch": [8, 8]}}
    return algo(policy, env, seed=0, device="cpu", **defaults | settings)


class Still(gym.Env):
    """Always shows ``SEEN``, so that the loss does not depend on the rows that it draws."""

    observation_space = spaces.Box(-5, 5, (3,))

    def __init__(self, actions=OWN_ACTIONS):
        self.action_space = actions

    def reset(self, *, seed=None, options=None):
        return SEEN, {}

    def step(self, action):
        return SEEN, float(np.sum(action)), False, True, {}


def beside_a_wider_task(task, actions=None):
    """Whose observations also push the pooled statistics off centre."""
    return {"own": task, "wide": partial(Noise, spaces.Box(-4, 12, (5,)), actions or spaces.Box(-1, 1, (3,)))}


def expected_loss(act):
    """From own actions, whose half range is 1."""
    assert np.abs(np.abs(act(SEEN)) - 2).max() < 1 and np.abs(np.abs(act(IMAGE)) - 2).max() < 1  # nothing is clipped
    return 4 * np.square(act(SEEN) + act(IMAGE)[::-1]).sum()


def test_the_loss_of_a_linear_policy_and_its_gradient():
    model = PPO("MlpPolicy", Still(spaces.Box(-2, 2, (2,))), n_steps=4, batch_size=4, policy_kwargs={"net_arch": []})
    layer = model.learn(4).policy.action_net
    m_s, m_a = (
        th.tensor([[-1.0, 0, 0], [0, 0, 1], [0, 1, 0]], device=DEVICE),
        th.tensor([[0.0, -1], [-1, 0]], device=DEVICE),
    )
    gain = th.tensor([[0.3, -0.2, 0.5], [0.1, 0.7, -0.4]], requires_grad=True, device=DEVICE)
    layer.load_state_dict({"weight": gain, "bias": th.zeros(2)})
    loss = MIRROR.loss(model, weight=3)()
    expected = 3 * ((gain - m_a @ gain @ m_s) @ th.tensor(SEEN, device=DEVICE) / 2).square().sum()
    th.testing.assert_close(loss, expected)
    th.testing.assert_close(th.autograd.grad(loss, layer.weight), th.autograd.grad(expected, gain))
    layer.load_state_dict({"weight": gain + m_a @ gain @ m_s, "bias": th.zeros(2)})
    assert MIRROR.loss(model)() < 1e-10


@pytest.mark.parametrize("algo", ["SAC", "TD3", "DDPG", "TQC", "CrossQ"])
def test_the_loss_follows_padding_rescaled_actions_and_moving_statistics(algo):
    model = small(algo, beside_a_wider_task(Still), Independent, normalize_obs=True)
    penalty = MIRROR.loss(model, "own")  # before there are any statistics
    with loss_hook(model.models["own"], penalty):
        model.learn(70)
    expected = expected_loss(lambda obs: model.predict(obs, task="own", deterministic=True)[0])
    assert model.models["own"]._n_updates > 0
    assert penalty().item() == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("algo", ["PPO", "A2C"])
def test_the_loss_undoes_the_statistics_of_a_rollout(algo):
    model = small(
        algo, beside_a_wider_task(Still), Independent, normalize_obs=True, envs_per_task=2, learning_rate=0.01
    )
    with loss_hook(model.models["own"], penalty := MIRROR.loss(model, "own")):
        model.learn(40)
    model.models["own"].rollout_buffer.observations[:] = model.standardizer("own")(np.pad(SEEN, (0, 2)))
    expected = expected_loss(lambda obs: model.predict(obs, task="own", deterministic=True)[0])
    assert penalty().item() == pytest.approx(expected, rel=1e-3)


def behind_vec_normalize(algo):
    """A trained stock model and its env, whose statistics are far from the identity and clip."""
    env = VecNormalize(make_vec_env(Still, 2), training=False, clip_obs=1.5)
    env.obs_rms.mean, env.obs_rms.var = np.array([1.0, 1.0, 0.5]), np.array([1.0, 4.0, 9.0])
    return stock(algo, env).learn(20), env


@pytest.mark.parametrize("algo", [SAC, PPO])
def test_the_loss_behind_vec_normalize(algo):
    model, env = behind_vec_normalize(algo)
    if algo is PPO:  # its actions start near 0, where predict would clip them
        model.policy.action_net.bias.data += th.tensor([-2.0, 2.3], device=DEVICE)
    expected = expected_loss(lambda obs: model.predict(env.normalize_obs(obs), deterministic=True)[0])
    assert MIRROR.loss(model)().item() == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(("algo", "policy"), [(SAC, {}), (PPO, {"squash_output": True})])
def test_the_loss_with_gsde(algo, policy):
    model = stock(algo, Still(), use_sde=True, policy_kwargs={"net_arch": [8]} | policy)
    with loss_hook(model, penalty := MIRROR.loss(model)):
        model.learn(30)
    expected = expected_loss(lambda obs: model.predict(obs, deterministic=True)[0])
    assert penalty().item() == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("pinned_by", ["import", "freeze"])
def test_the_loss_uses_a_tasks_own_statistics(pinned_by):
    model = small("SAC", beside_a_wider_task(Still), Independent, normalize_obs=True).learn(30)
    penalty = MIRROR.loss(model, "own")
    model.import_model("own", behind_vec_normalize(SAC)[0]) if pinned_by == "import" else model.freeze("own")
    model.learn(40)
    expected = expected_loss(lambda obs: model.predict(obs, task="own", deterministic=True)[0])
    assert penalty().item() == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("algo", ["PPO", "DiscreteSAC"])
def test_the_discrete_loss_is_a_divergence_over_the_tasks_own_actions(algo):
    tasks = beside_a_wider_task(partial(Still, spaces.Discrete(3)), spaces.Discrete(5))
    model = small(algo, tasks, Independent, learning_rate=0.03)
    penalty = Mirror((-1, 1, 1), None, (0, 2, 1), (2, 1, 0)).loss(model, "own", weight=1)
    with loss_hook(learner := model.models["own"], penalty):
        model.learn(60)

    def odds(observation):
        inputs = th.tensor(np.pad(observation, (0, 2)), device=DEVICE)[None]
        with th.no_grad():
            if algo == "PPO":
                common = learner.policy.evaluate_actions(inputs.repeat(5, 1), th.arange(5, device=DEVICE))[1].exp()
            else:
                common = learner.actor.logits(inputs)[0].softmax(0)
        return np.bincount(model.task_set.spaces.decode("own", np.arange(5)), common.numpy(force=True))

    expected = stats.entropy(odds(SEEN), odds(IMAGE)[::-1])
    assert expected > 1e-3 and penalty().item() == pytest.approx(expected, rel=1e-2)


def test_the_hook_makes_one_task_symmetric():
    tasks = dict.fromkeys("ab", lambda: gym.make("Pendulum-v1"))
    model = small("SAC", tasks, Independent, learning_rate=0.01, normalize_obs=True)
    with loss_hook(model.models["a"], PENDULUM.loss(model, "a", weight=100)):
        model.learn(240)
    hooked, free = (PENDULUM.loss(model, task)() for task in tasks)
    assert hooked < free / 10


def test_every_update_of_a_resumed_run_has_the_loss():
    def updates_and_penalties(n_steps):
        model, calls = small("SAC", {"own": Still}, normalize_obs=True), []
        penalty = MIRROR.loss(model)
        with loss_hook(model.models["own"], lambda: calls.append(None) or penalty()):
            model.learn(n_steps, ResumeCallback("run"))
        return model.models["own"]._n_updates, len(calls)

    (_, before), (updates, after) = updates_and_penalties(40), updates_and_penalties(60)
    assert 0 < before < updates == before + after


def keyed_pendulum():
    space = spaces.Dict(angle=spaces.Box(-1, 1, (2,)), speed=spaces.Box(-8, 8, (1,)))
    return gym.wrappers.TransformObservation(
        gym.make("Pendulum-v1"), lambda obs: {"angle": obs[:2], "speed": obs[2:]}, space
    )


@pytest.mark.parametrize("algo", ["SAC", "PPO"])
def test_the_loss_on_dict_observations(algo):
    model = small(algo, {"only": keyed_pendulum}, Independent, normalize_obs=True)
    with loss_hook(model.models["only"], penalty := Mirror({"angle": (1, -1), "speed": -1}, -1).loss(model)):
        model.learn(40)
    learner, seen, image = model.models["only"], np.float32([0.6, 0.8, 3]), np.float32([0.6, -0.8, -3])
    seen, image = ({"angle": each[:2], "speed": each[2:]} for each in (seen, image))
    buffer, stored = (learner.replay_buffer, seen) if algo == "SAC" else (learner.rollout_buffer, None)
    for key, value in (stored or model.standardizer("only")(seen)).items():
        buffer.observations[key][:] = value
    torque = sum(model.predict(each, deterministic=True)[0][0] for each in (seen, image))
    assert penalty().item() == pytest.approx(4 * (torque / 2) ** 2, rel=1e-2)


def test_the_loss_refuses_what_it_would_get_wrong():
    model = small("SAC", beside_a_wider_task(Still))
    for arguments, message in [
        ((model,), "Say which task"),
        ((model, "onw"), "Unknown task"),
        ((model, "wide"), "obs_signs has 3 entries, and the task has 5"),
        ((small("SAC", {"own": Still}).models["own"],), "Pass the whole model"),
        ((stock(SAC, Still()), "own"), "has only one task"),
    ]:
        with pytest.raises(ValueError, match=message):
            MIRROR.loss(*arguments)
    for setting in ("weight", "batch_size"):
        with pytest.raises(ValueError, match=setting):
            MIRROR.loss(model, "own", **{setting: -1})
    with pytest.raises(RuntimeError, match="not filled"):
        MIRROR.loss(model, "own")()
    with pytest.raises(TypeError, match="a model for each task"):
        MIRROR.loss(small("SAC", {"own": Still}, MultiTaskSAC))
    with pytest.raises(TypeError, match="must be an SB3 model"):
        MIRROR.loss("own")
    with pytest.raises(TypeError, match="not DQN"):
        Mirror([-1] * 4, action_permutation=(1, 0)).loss(stock(DQN, "CartPole-v1"))


def assert_the_simulator_agrees(observations, torques, rewards, results, played):
    """Each row is a true step of the pendulum, and about half of them were never played."""
    env = gym.make("Pendulum-v1").unwrapped
    for observation, torque, reward, result in zip(observations, torques, rewards, results, strict=True):
        env.state = np.array([np.arctan2(observation[1], observation[0]), observation[2]])
        reached, earned, *_ = env.step(torque)
        np.testing.assert_allclose([*reached, earned], [*result, reward], atol=1e-3)
    was_played = (np.abs(observations[:, None] - played.reshape(-1, 3)).max(axis=2) < 1e-4).any(axis=1)
    assert 0.35 < was_played.mean() < 0.65


def test_what_a_task_learns_from_are_true_steps():
    tasks = beside_a_wider_task("Pendulum-v1")
    own = {"own": PENDULUM.replay("Pendulum-v1")}
    model = small("SAC", tasks, Independent, task_kwargs=own, normalize_obs=True, batch_size=200).learn(40)
    buffer, batches = model.replay_buffer["own"], []
    sample = buffer.sample

    def keep(*args, **kwargs):
        batches.append((sample(*args, **kwargs), model.standardizer("own").statistics["obs"]))
        return batches[-1][0]

    buffer.sample = keep
    model.learn(10, reset_num_timesteps=False)
    batch, (mean, std) = batches[-1]
    seen, results = (each.numpy(force=True) * std + mean for each in (batch.observations, batch.next_observations))
    np.testing.assert_allclose(seen[:, 3:], 0, atol=1e-4)
    torques = model.task_set.spaces.decode("own", batch.actions.numpy(force=True))
    assert_the_simulator_agrees(
        seen[:, :3], torques, batch.rewards.cpu()[:, 0], results[:, :3], buffer.observations[..., :3]
    )


@pytest.mark.parametrize("keyed", [False, True])
def test_stock_replay_behind_vec_normalize(keyed):
    task, mirror = (keyed_pendulum, Mirror({"angle": (1, -1), "speed": -1}, -1)) if keyed else ("Pendulum-v1", PENDULUM)
    env = VecNormalize(make_vec_env(task, 2, seed=0), clip_obs=np.inf, clip_reward=np.inf)
    policy = "MultiInputPolicy" if keyed else "MlpPolicy"
    buffer = stock(SAC, env, policy, **mirror.replay(task)).learn(20).replay_buffer
    batch = buffer.sample(200, env)

    def flat(observations):
        return np.concatenate([observations["angle"], observations["speed"]], axis=-1) if keyed else observations

    def raw(inputs):
        return flat(
            env.unnormalize_obs(
                {key: each.numpy(force=True) for key, each in inputs.items()} if keyed else inputs.numpy(force=True)
            )
        )

    rewards = env.unnormalize_reward(batch.rewards.numpy(force=True)[:, 0])
    seen, results = raw(batch.observations), raw(batch.next_observations)
    assert_the_simulator_agrees(seen, 2 * batch.actions.numpy(force=True), rewards, results, flat(buffer.observations))


def test_discrete_replay():
    task = partial(Aim, actions=spaces.Discrete(2))
    replay = Mirror((-1, 1), action_permutation=(1, 0)).replay(task)
    buffer = stock(DQN, task(), **replay).learn(30).replay_buffer
    batch = buffer.sample(200)
    assert ((batch.actions == (batch.observations[:, :1] > 0)) == batch.rewards).all()
    assert 0.35 < np.isin(batch.observations[:, 0], buffer.observations).mean() < 0.65


@pytest.mark.filterwarnings("error:.*n_steps")
def test_n_step_rows_are_sb3s_or_their_images():
    def rows(**settings):
        model = stock(SAC, "Pendulum-v1", **settings).learn(10)
        batch = model.replay_buffer.sample(500)
        return np.unique(th.cat(list(batch), dim=1).numpy(), axis=0)

    plain = rows(n_steps=3, gamma=0.9)
    both = np.unique(np.concatenate([plain, plain * [1, -1, -1, -1, 1, -1, -1, 1, 1, 1]]), axis=0)
    np.testing.assert_array_equal(rows(**PENDULUM.replay("Pendulum-v1", n_steps=3, gamma=0.9)), both)
    with pytest.raises(ValueError, match="needs gamma"):
        PENDULUM.replay("Pendulum-v1", n_steps=3)


def test_an_n_step_buffer_follows_a_new_gamma():
    own = {"own": MIRROR.replay(Still, n_steps=3, gamma=0.9)}
    small("SAC", {"own": Still}, task_kwargs=own).save("model.zip")
    loaded = CAMRL.load("model.zip", task_kwargs={"own": {"gamma": 0.5}}).learn(5)
    assert loaded.models["own"].gamma == loaded.replay_buffer["own"].gamma == 0.5


class Grid(Still):
    observation_space, shown = spaces.Box(-5, 5, (2, 2)), np.float32([[1, 2], [3, 4]])

    def reset(self, *, seed=None, options=None):
        return self.shown, {}

    def step(self, action):
        return self.shown, 0.0, False, True, {}


def test_a_grid_that_is_padded_between_its_rows():
    mirror, image = Mirror((1, 1, -1, -1), (-1, -1), (1, 0, 3, 2), (1, 0)), np.float32([[2, 1], [-4, -3]])
    tasks = {"own": Grid, "wide": partial(Noise, spaces.Box(-5, 5, (2, 3)))}
    model = small("SAC", tasks, Independent, task_kwargs={"own": mirror.replay(Grid)}).learn(30)
    drawn = model.replay_buffer["own"].sample(100).observations.numpy(force=True)
    np.testing.assert_array_equal(np.unique(drawn, axis=0), np.pad([Grid.shown, image], [(0, 0), (0, 0), (0, 1)]))
    seen, mirrored = (model.predict(each, task="own", deterministic=True)[0] for each in (Grid.shown, image))
    assert mirror.loss(model, "own")().item() == pytest.approx(4 * np.square(seen + mirrored[::-1]).sum(), rel=1e-3)


def test_n_steps_given_beside_the_mirror_is_not_dropped_in_silence():
    with pytest.warns(UserWarning, match="n_steps=3.*ignored"):
        small("SAC", {"own": Still}, n_steps=3, task_kwargs={"own": MIRROR.replay(Still)}).learn(5)


def test_replay_notices_observations_that_are_not_the_tasks():
    env = VecFrameStack(make_vec_env("Pendulum-v1"), 2)
    with pytest.raises(ValueError, match="obs_signs has 3 entries, and this replay buffer is given 6"):
        stock(SAC, env, **PENDULUM.replay("Pendulum-v1")).learn(5)


def test_mirrored_replay_is_saved_loaded_and_exported(monkeypatch):
    def mirrors(buffer):
        seen = buffer.sample(200).observations[:, :3].numpy(force=True)
        return {tuple(row) for row in seen} == {tuple(SEEN), tuple(IMAGE)}

    model = small("SAC", beside_a_wider_task(Still), task_kwargs={"own": MIRROR.replay(Still)}, normalize_obs=True)
    model.learn(30).save("model.zip")
    model.save_replay_buffer("replay.pkl")
    loaded = CAMRL.load("model.zip")
    loaded.load_replay_buffer("replay.pkl")
    assert mirrors(loaded.replay_buffer["own"]) and th.equal(weights(loaded), weights(model))
    loaded.export("own", "own.zip")
    exported = SAC.load("own.zip", Still())
    action = model.predict(SEEN, task="own", deterministic=True)[0]
    np.testing.assert_allclose(exported.predict(SEEN, deterministic=True)[0], action, atol=1e-5)
    assert mirrors(exported.learn(3).replay_buffer)
    for name in [name for name in sys.modules if name.startswith("sb3_camrl")]:
        monkeypatch.setitem(sys.modules, name, None)  # as if the package were not installed
    alone = SAC.load("own.zip", custom_objects={"replay_buffer_class": None, "replay_buffer_kwargs": {}})
    np.testing.assert_allclose(alone.predict(SEEN, deterministic=True)[0], action, atol=1e-5)


def test_a_checkpoint_knows_its_mirror():
    def learn(mirror):
        model = small("SAC", {"own": Still}, task_kwargs={"own": mirror.replay(Still)})
        model.learn(20, ResumeCallback("run", 10))

    learn(MIRROR)
    learn(MIRROR)
    with pytest.raises(ValueError, match="from a run with task_kwargs"):
        learn(Mirror((1, 1, 1), (-1, -1), (0, 2, 1), (1, 0)))
