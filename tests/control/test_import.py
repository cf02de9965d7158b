from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from sb3_contrib import TQC, CrossQ
from stable_baselines3 import A2C, PPO, SAC, TD3
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.save_util import load_from_zip_file, save_to_zip_file
from stable_baselines3.common.torch_layers import CombinedExtractor
from stable_baselines3.common.vec_env import VecCheckNan, VecNormalize

from sb3_camrl import CAMRL, DiscreteSAC
from tests.learners.test_export import SETS
from tests.toys import DEVICE, SMALL, Aim, Noise, small, weights

CLASSES = {each.__name__: each for each in (SAC, PPO, A2C, TD3, TQC, CrossQ, DiscreteSAC)}


def stock(algo, env, **settings):
    """Far from its initial weights, so that every layer matters."""
    space = env.observation_space
    policy = (
        "MultiInputPolicy" if isinstance(space, spaces.Dict) else "CnnPolicy" if len(space.shape) == 3 else "MlpPolicy"
    )
    defaults = SMALL[algo] | {"policy_kwargs": {"net_arch": [8, 8]}, "seed": 1, "device": "cpu"}
    model = CLASSES[algo](policy, env, **defaults | settings)
    for parameter in model.policy.parameters():
        parameter.data += 0.1 * th.randn_like(parameter) * (parameter.numel() < 500)
    return model


def assert_acts_as(model, task, source, env, see=lambda observation: observation):
    env.observation_space.seed(0)
    for observation in (env.observation_space.sample() for _ in range(8)):
        expected = source.predict(see(observation), deterministic=True)[0]
        np.testing.assert_allclose(model.predict(observation, task=task, deterministic=True)[0], expected, atol=1e-5)


@pytest.mark.parametrize("normalize_obs", [False, True])
@pytest.mark.parametrize(
    ("algo", "kind"),
    [*((algo, kind) for algo in ("SAC", "PPO") for kind in SETS), ("TD3", "padded"), ("TQC", "padded")],
)
def test_an_imported_model_acts_as_it_did_while_the_others_learn(algo, kind, normalize_obs):
    tasks = {str(index): partial(Noise, *pair) for index, pair in enumerate(SETS[kind])}
    model = small(algo, tasks, normalize_obs=normalize_obs, **{"buffer_size": 50} if algo != "PPO" else {})
    sources = {name: stock(algo, make(), **{"buffer_size": 1} if algo != "PPO" else {}) for name, make in tasks.items()}
    for name, source in sources.items():
        source.save("stock.zip")
        model.import_model(name, "stock.zip" if normalize_obs else source)
        assert_acts_as(model, name, source, tasks[name]())
    model.freeze("0")
    model.learn(30).save("model")
    assert_acts_as(CAMRL.load("model", device="cpu"), "0", sources["0"], tasks["0"]())


@pytest.mark.parametrize("algo", ["SAC", "PPO"])
def test_it_keeps_its_own_view_of_observations_while_it_learns_on(algo):
    model = small(
        algo,
        "PendulumConflict",
        normalize_obs=True,
        learning_rate=0.0,
        gamma=0.9,
        **{"gradient_steps": 1} if algo == "SAC" else {},
    )
    model.import_model("g10", source := stock(algo, gym.make("Pendulum-v1")))
    assert model.learn(240).task_steps["g10"] == 40 and model.engine == "stacked"
    assert_acts_as(model, "g10", source, gym.make("Pendulum-v1"))


@pytest.mark.parametrize("given_as", ["the model's", "object", "file"])
@pytest.mark.parametrize("kind", ["padded", "dict"])
def test_vec_normalize_statistics_come_along(given_as, kind):
    tasks = {str(index): partial(Noise, *pair) for index, pair in enumerate(SETS[kind])}
    keys = {"norm_obs_keys": ["wrist"]} if kind == "dict" else {}
    env = VecNormalize(make_vec_env(tasks["0"], seed=0), clip_obs=1.0, **keys)
    source = stock("PPO", env).learn(20)
    source.save("stock.zip")
    env.save("statistics.pkl")
    model = small("PPO", tasks, reward_scale="auto")
    arguments = {"the model's": [source], "object": ["stock.zip", env], "file": ["stock", "statistics.pkl"]}
    model.import_model("0", *arguments[given_as])
    model.freeze("0")
    model.learn(20).save("model")
    assert_acts_as(CAMRL.load("model", device="cpu"), "0", source, tasks["0"](), env.normalize_obs)
    model.export("0", "export.zip")
    assert_acts_as(model, "0", PPO.load("export.zip"), tasks["0"]())
    with pytest.raises(ValueError, match="export that clips"):
        model.import_model("0", "export.zip")


@pytest.mark.parametrize("as_file", [False, True])
@pytest.mark.parametrize(("algo", "dtype"), [("PPO", np.float32), ("SAC", np.float32), ("SAC", np.float64)])
def test_a_model_from_behind_vec_normalize_is_refused_without_it(algo, dtype, as_file):
    make = partial(Noise, spaces.Box(2, 9 if dtype == np.float32 else np.inf, (3,), dtype))
    source = stock(algo, env := VecNormalize(make_vec_env(make, seed=0))).learn(20)
    source.save("stock.zip")
    given = "stock.zip" if as_file else type(source).load("stock.zip")
    model = small(algo, {"a": make})
    before = weights(model)
    with pytest.raises(ValueError, match="'a' was trained behind VecNormalize"):
        model.import_model("a", given)
    assert th.equal(weights(model), before)
    model.import_model("a", given, vec_normalize=False)
    assert_acts_as(model, "a", source, make())
    model.import_model("a", given, VecCheckNan(env))
    assert_acts_as(model, "a", source, make(), env.normalize_obs)
    model.import_model("a", stock(algo, make()).learn(20))


def test_the_two_files_of_an_import_are_told_apart():
    stock("PPO", env := VecNormalize(make_vec_env(Aim))).save("stock.zip")
    env.save("statistics.pkl")
    with pytest.raises(ValueError, match=r"stock\.zip is a zip file"):
        small("PPO").import_model("a", "stock.zip", "stock.zip")
    with pytest.raises(ValueError, match="The order is"):
        small("PPO").import_model("a", "statistics.pkl", "stock.zip")


def test_a_file_of_sb3_1_with_gyms_spaces_is_imported(monkeypatch):
    """SB3 converts the spaces with shimmy, which needs Gym. So a tuple stands for a space of Gym's here."""
    make = partial(Noise, spaces.Box(0, 255, (3, 36, 36), np.uint8))
    source = stock("PPO", make())
    source.save("new.zip")
    data, parameters, _ = load_from_zip_file("new.zip")
    data |= {name: (data[name],) for name in ("observation_space", "action_space")}
    data["policy_kwargs"] = {"net_arch": [{"pi": [8, 8], "vf": [8, 8]}], "device": "cuda"}
    parameters["policy"] = {name: each for name, each in parameters["policy"].items() if name[:3] not in ("pi_", "vf_")}
    save_to_zip_file("old.zip", data, parameters)
    monkeypatch.setattr("sb3_camrl.learners.importing._convert_space", lambda old: old[0])
    model = small("PPO", {"a": make})
    model.import_model("a", "old.zip")
    assert_acts_as(model, "a", source, make())


@pytest.mark.parametrize(("algo", "policy_kwargs"), [("A2C", {}), ("DiscreteSAC", {"dueling": True})])
def test_fewer_discrete_actions_keep_their_odds(algo, policy_kwargs):
    tasks = {"few": partial(Aim, actions=spaces.Discrete(3)), "many": partial(Aim, actions=spaces.Discrete(7))}
    settings = {"policy_kwargs": {"net_arch": [8]} | policy_kwargs}
    model, source = small(algo, tasks, **settings), stock(algo, tasks["few"](), **settings)
    model.import_model("few", source)
    assert_acts_as(model, "few", source, tasks["few"]())
    same = np.ones((6000, 2), np.float32)
    ours, theirs = model.predict(same, task="few")[0], source.predict(same)[0]
    np.testing.assert_allclose(np.bincount(ours) / 6000, np.bincount(theirs) / 6000, atol=0.03)


def test_the_critic_the_spread_and_the_temperature_come_along():
    tasks = {"narrow": partial(Aim, 1, 1, spaces.Box(2, 6, (1,))), "wide": partial(Aim, 1, 3, spaces.Box(-1, 1, (2,)))}
    sac, model = stock("SAC", tasks["narrow"](), ent_coef="auto_0.3"), small("SAC", tasks).learn(60)
    model.import_model("narrow", sac)
    inner = model.models["narrow"]
    th.testing.assert_close(
        inner.critic(th.tensor([[0.5, 0, 0]], device=DEVICE), th.tensor([[0.2, 0.9]], device=DEVICE)),
        sac.critic(th.tensor([[0.5]], device=DEVICE), th.tensor([[0.2]], device=DEVICE)),
    )
    assert inner.log_ent_coef.exp().item() == pytest.approx(0.3) and not inner.actor.optimizer.state
    ppo, model = stock("PPO", tasks["narrow"]()), small("PPO", tasks)
    ppo.policy.action_net.bias.data += 4
    model.import_model("narrow", ppo)
    same = np.zeros((4000, 1), np.float32)
    assert model.predict(same, task="narrow")[0].std() == pytest.approx(ppo.predict(same)[0].std(), rel=0.06)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: stock("SAC", Aim(), policy_kwargs={"net_arch": [9]}), r"net_arch is \[9\], and the task's \[8, 8\]"),
        (
            lambda: stock("SAC", Aim(), policy_kwargs={"net_arch": [8, 8], "activation_fn": th.nn.Tanh}),
            "activation_fn is Tanh, and the task's ReLU",
        ),
        (lambda: stock("SAC", Aim(), use_sde=True), "use_sde is True"),
        (lambda: stock("SAC", Aim(size=3)), r"observation space is Box.*\(3,\)"),
        (lambda: stock("SAC", Aim(actions=spaces.Box(0, 1, (1,)))), "action space is Box"),
        (lambda: stock("PPO", Aim()), "policy is ActorCriticPolicy, and the task's SACPolicy"),
        (lambda: stock("TQC", Aim()), "policy is TQCPolicy"),
    ],
)
def test_a_model_that_does_not_fit_is_refused_with_what_differs(make, message):
    model, source = small("SAC"), make()
    before = weights(model)
    source.save("stock.zip")
    for given in (source, "stock.zip"):
        with pytest.raises(ValueError, match=f"does not fit task 'b'.*{message}"):
            model.import_model("b", given)
    assert th.equal(weights(model), before)


def test_other_things_are_refused_too():
    model, source = small("SAC"), stock("SAC", Aim())
    model.save("ours.zip")
    for arguments, message in [
        (("d", source), "Unknown task 'd'"),
        (("a", "ours.zip"), "not a stock SB3 file"),
        (("a", model), "takes a stock SB3 model"),
        (("a", source, VecNormalize(make_vec_env(partial(Aim, size=3)))), "statistics of shape"),
        (("a", source, 3), "vec_normalize must be"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            model.import_model(*arguments)
    with pytest.raises(RuntimeError, match="during learn"):
        model.learn(30, lambda *_: model.import_model("a", source))


def test_importing_leaves_the_random_numbers_alone():
    stock("A2C", Aim()).save("stock.zip")
    model, state = small("A2C"), th.get_rng_state()
    model.import_model("a", "stock.zip")
    assert th.equal(th.get_rng_state(), state)


def test_an_extractor_of_ones_own_that_minds_the_order_of_keys_is_refused():
    class InOrder(CombinedExtractor):
        pass

    settings = {"policy_kwargs": {"net_arch": [8], "features_extractor_class": InOrder}}
    parts = {"b": spaces.Box(-1, 1, (2,)), "a": spaces.Box(-1, 1, (1,))}
    ordered, unordered = (partial(Noise, spaces.Dict(list(each))) for each in (sorted(parts.items()), parts.items()))
    model, source = small("PPO", {"t": unordered}, **settings), stock("PPO", ordered(), **settings)
    model.import_model("t", source)
    assert_acts_as(model, "t", source, ordered())
    with pytest.raises(ValueError, match=r"reads the keys \['b', 'a'\]"):
        model.import_model("t", stock("PPO", unordered(), **settings))
