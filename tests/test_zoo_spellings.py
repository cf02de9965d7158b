"""RL Zoo's own YAML, unedited as a file and pasted as keywords."""

from pathlib import Path

import numpy as np
import pytest
import rl_zoo3
import torch as th
import yaml
from gymnasium import spaces
from stable_baselines3.common.noise import OrnsteinUhlenbeckActionNoise

from sb3_camrl import CAMRL, MultiTaskPPO
from sb3_camrl.cli import zoo
from sb3_camrl.cli.learner_choice import intended_learner
from tests.toys import aims

THEIRS = Path(rl_zoo3.__file__).with_name("hyperparams")


def built(conf_file, env, *flags):
    """The model as the zoo builds it. Training it would take a whole rollout."""
    models = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(CAMRL, "learn", lambda model, *_, **__: models.append(model))
        zoo.train(["--conf-file", str(conf_file), "--env", env, "--eval-freq", "-1", *flags])
    return models[0]


@pytest.mark.parametrize(
    ("learner", "env", "expected"),
    [
        ("A2C", "CartPole-v1", {"envs_per_task": 8, "normalize_obs": False}),
        ("A2C", "Pendulum-v1", {"normalize_obs": True, "reward_scale": "auto", "use_sde": True}),
        ("PPO", "CartPole-v1", {"n_epochs": 20}),
        ("PPO", "MountainCar-v0", {"normalize_obs": True, "reward_scale": "auto"}),
        ("SAC", "MountainCarContinuous-v0", {"train_freq": 32}),
        ("TD3", "Pendulum-v1", {"gamma": 0.98}),
        ("DDPG", "Pendulum-v1", {"gamma": 0.98}),
        ("TQC", "Pendulum-v1", {}),
        ("CrossQ", "Pendulum-v1", {}),
        ("DQN", "CartPole-v1", {"exploration_fraction": 0.16}),
        ("QRDQN", "CartPole-v1", {"exploration_fraction": 0.16}),
        ("TRPO", "Pendulum-v1", {"use_sde": True}),
        ("RecurrentPPO", "CartPoleNoVel-v1", {"normalize_obs": True}),
    ],
)
def test_an_entry_is_for_the_learner_that_its_file_is_named_after(learner, env, expected):
    name = "ppo_lstm" if learner == "RecurrentPPO" else learner.lower()
    settings = built(THEIRS / f"{name}.yml", env).settings
    assert {name: settings[name] for name in ("algo", *expected)} == {"algo": learner} | expected


def test_an_atari_game_takes_the_atari_entry():
    model = built(THEIRS / "a2c.yml", "PongNoFrameskip-v4", "--hyperparams", "n_envs:1")
    inner = model.models["PongNoFrameskip-v4"]
    assert (inner.vf_coef, inner.observation_space.shape) == (0.25, (4, 84, 84))
    assert type(inner.policy.optimizer).__name__ == "RMSpropTFLike"


def test_a_file_for_what_cannot_be_a_learner_is_refused():
    with pytest.raises(ValueError, match="cannot be ARS"):
        built(THEIRS / "ars.yml", "CartPole-v1")


def test_an_entry_in_a_file_of_another_name(capsys):
    def copied(name, *flags):
        entry = yaml.safe_load((THEIRS / f"{name}.yml").read_text())["Pendulum-v1"]
        Path("mine.yml").write_text(yaml.safe_dump({"Pendulum-v1": entry}))
        return built("mine.yml", "Pendulum-v1", *flags).settings["algo"]

    assert copied("ppo") == "PPO"
    with pytest.raises(ValueError, match=r"mine.yml does not say which learner.*algo: TD3"):
        copied("td3")
    assert copied("td3", "--hyperparams", "algo:'DDPG'") == "DDPG"
    assert copied("tqc") == "SAC" and "the learner is the default, SAC" in capsys.readouterr().out


ROLLOUT = {"n_steps": 2048, "batch_size": 64, "ent_coef": 0.0}
BOX, CHOICE = spaces.Box(-1, 1), spaces.Discrete(2)


@pytest.mark.parametrize(
    ("file", "entry", "actions", "learner"),
    [
        ("ppo_config.yml", ROLLOUT, BOX, "PPO"),
        ("my-maskable_ppo2.yml", ROLLOUT, CHOICE, "MaskablePPO"),
        ("td3_tuned.yml", {"tau": 0.01}, BOX, "TD3"),
        ("sack.yml", ROLLOUT, BOX, None),
        ("sac_vs_ppo.yml", ROLLOUT, BOX, None),
        ("mine.yml", {"n_steps": 8}, BOX, None),
        ("mine.yml", {"ent_coef": 0.01}, BOX, None),
        ("mine.yml", {"gae_lambda": 0.9}, BOX, None),
        ("mine.yml", ROLLOUT | {"policy_kwargs": "dict(net_arch=dict(pi=[8], vf=[8]))"}, BOX, "PPO"),
        ("mine.yml", {"policy_kwargs": {"n_quantiles": 5}}, BOX, "TQC"),
        ("mine.yml", {"buffer_size": 100, "target_update_interval": 10}, CHOICE, None),
        ("mine.yml", {"n_steps": 3, "ent_coef": 0.1, "tau": 0.01}, BOX, "default"),
        ("mine.yml", {"n_steps": 3, "ent_coef": "auto"}, BOX, "default"),
        ("mine.yml", {"policy_delay": 2, "mean_target": True}, BOX, "default"),
        ("mine.yml", {"gamma": 0.9}, BOX, "default"),
        ("mine.yml", {"n_steps": 8}, CHOICE, "default"),
        ("mine.yml", {"use_rms_prop": False}, CHOICE, "A2C"),
        ("sac.yml", {"gamma": 0.9}, BOX, "SAC"),
    ],
)
def test_an_entry_without_algo_gets_its_learner_or_is_refused(file, entry, actions, learner):
    default = "SAC" if actions is BOX else "PPO"
    if learner is None:
        with pytest.raises(ValueError, match="does not say which learner"):
            intended_learner(file, entry, CAMRL.method, actions, default)
    else:
        assert (intended_learner(file, entry, CAMRL.method, actions, default) or "default") == learner


def test_an_empty_algo_is_a_missing_one():
    Path("ppo_config.yml").write_text("Pendulum-v1: {n_timesteps: 8, policy: MlpPolicy, n_steps: 64, algo: }")
    assert built("ppo_config.yml", "Pendulum-v1").settings["algo"] == "PPO"


def test_a_normalised_run_evaluates_goes_on_and_is_enjoyed(capsys):
    flags = ["--conf-file", str(THEIRS / "a2c.yml"), "--env", "Acrobot-v1", "-n", "10", "--eval-episodes", "1"]
    flags += ["--eval-freq", "10", "--env-kwargs", "max_episode_steps:5", "--hyperparams", "n_envs:2"]
    zoo.train(flags)
    zoo.train([*flags, "-i", "logs/camrl/Acrobot-v1_1/best_model.zip"])
    zoo.enjoy(["--env", "Acrobot-v1", "--no-render", "-n", "5"])
    assert "1 Episodes" in capsys.readouterr().out
    assert CAMRL.load("logs/camrl/Acrobot-v1_2/Acrobot-v1.zip").settings["reward_scale"] == "auto"


def test_flags_overrule_a_files_normalisation_in_either_spelling():
    ours = built(zoo.hyperparams_file("camrl"), "PendulumFamily-v0", "--hyperparams", "normalize:False").settings
    assert (ours["normalize_obs"], ours["reward_scale"]) == (False, 1)
    theirs = built(THEIRS / "a2c.yml", "Pendulum-v1", "--hyperparams", "normalize_obs:False").settings
    assert (theirs["normalize_obs"], theirs["reward_scale"]) == (False, "auto")


@pytest.mark.parametrize("nested", [False, True])
def test_pasted_keywords_work_and_are_saved(nested):
    pasted = {"policy_kwargs": "dict(net_arch=[8], activation_fn=nn.ELU)", "learning_rate": "lin_7.3e-4"}
    pasted |= {"clip_range": "lin_0.2", "n_steps": 4, "batch_size": 8}
    two_pendulums = {"a": "Pendulum-v1", "b": "Pendulum-v1"}
    CAMRL(two_pendulums, "PPO", n_envs=4, **{"algo_kwargs": pasted} if nested else pasted).learn(16).save("model")
    model = CAMRL.load("model")
    first, activation = model.models["b"].policy.mlp_extractor.policy_net
    assert (model.settings["envs_per_task"], first.out_features, type(activation)) == (2, 8, th.nn.ELU)
    assert [model.models["b"].lr_schedule(left) for left in (1, 0.5, 0)] == pytest.approx([7.3e-4, 3.65e-4, 0])
    assert model.models["b"].clip_range(0.25) == pytest.approx(0.05)


def test_they_work_in_task_kwargs_load_and_the_baselines():
    own = {"b": {"learning_rate": "lin_0.1", "noise_type": "ornstein-uhlenbeck", "noise_std": 0.5}}
    model = CAMRL(aims(), "TD3", task_kwargs=own, policy="stable_baselines3.td3.MlpPolicy", buffer_size=10)
    assert model.models["a"].action_noise is None and model.models["b"].lr_schedule(0.5) == 0.05
    assert repr(model.models["b"].action_noise) == repr(OrnsteinUhlenbeckActionNoise(np.zeros(1), np.full(1, 0.5)))
    model.save("model")
    assert CAMRL.load("model", learning_rate="lin_0.4").models["a"].lr_schedule(0.5) == 0.2
    shared = MultiTaskPPO(aims(), n_envs=6, normalize="dict(norm_obs=False)", vec_env_wrapper="sb3_camrl.AssignTasks")
    assert (shared.n_envs, shared.settings["normalize_obs"], shared.settings["reward_scale"]) == (6, False, "auto")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n_envs": 4}, "n_envs=4 must be a multiple of the 3 tasks"),
        ({"n_envs": 6, "envs_per_task": 1}, "n_envs means envs_per_task=2"),
        ({"normalize": True, "reward_scale": 0.1}, "normalize means reward_scale='auto'"),
        ({"normalize": {"clip_obs": 5}}, "Leave out 'clip_obs': it is a keyword of VecNormalize"),
        ({"normalize": "true"}, "normalize='true' cannot be read"),
        ({"learning_rate": "lin_fast"}, "learning_rate='lin_fast' must have a number"),
        ({"task_kwargs": {"b": {"learning_rate": "lin_-1"}}}, "task 'b': learning_rate='lin_-1'"),
        ({"policy_kwargs": "dict(net_arch=[8]"}, "policy_kwargs=.*without quotes"),
        ({"policy": "no_such.Policy"}, "policy='no_such.Policy' cannot be imported"),
        ({"noise_std": 0.1}, "noise_type must be one of"),
        ({"noise_type": "normal"}, "noise_std must be"),
        ({"replay_buffer_class": "HerReplayBuffer"}, "HerReplayBuffer needs a Dict"),
        ({"frame_stack": 4}, "frame_stack.*FrameStackObservation"),
        ({"env_wrapper": ["some.Wrapper"]}, "env_wrapper.*returns the wrapped env"),
        ({"env_kwargs": {"g": 2}}, r"env_kwargs.*partial\(gym.make"),
        (ROLLOUT, "would read n_steps=2048 as a 2048-step return"),
        ({"callback": []}, r"learn\(callback="),
    ],
)
def test_or_the_error_says_what_to_write(settings, message):
    with pytest.raises(ValueError, match=message):
        CAMRL(aims(), **settings)
