"""The programs whose files are in tests/fixtures. Each uses only the names that its release exported."""

from functools import partial

import gymnasium as gym
import numpy as np
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.noise import OrnsteinUhlenbeckActionNoise
from stable_baselines3.common.utils import LinearSchedule

import sb3_camrl as ours
from tests.released.tasks import Interrupted, Ladder, PoolsTwo, Reach

BOXES = ["Pendulum-v1", "MountainCarContinuous-v0"]
CHOICES = ["CartPole-v1", "Acrobot-v1"]
COMMON = {"seed": 0, "device": "cpu", "max_episode_steps": 13, "epoch_steps": 50, "policy_kwargs": {"net_arch": [4]}}
OFF_POLICY = COMMON | {"learning_starts": 20, "train_freq": 10, "gradient_steps": 1, "batch_size": 8}
OFF_POLICY |= {"buffer_size": 100, "learning_rate": 0.01}
ON_POLICY = COMMON | {"n_steps": 10, "learning_rate": 0.01}
PPO = ON_POLICY | {"batch_size": 10, "n_epochs": 2}
NORMALISED = {"normalize_obs": True, "reward_scale": "auto"}
COMPARE = "--env Pendulum-v1 --algos camrl independent --seeds 1 -n 40 --eval-points 2 --eval-episodes 1 --jobs 1"
COMPARE += " --final-episodes 1 --hyperparams policy_kwargs:{'net_arch':[4]}"


def with_added_task():
    model = ours.CAMRL("PendulumConflict", **OFF_POLICY).learn(120)
    model.add_task("moon", partial(gym.make, "Pendulum-v1", g=1.6), n_probe_episodes=1)
    return model


def with_pickled_sets():
    tasks = {"family": ours.TaskFamily(BOXES), "borrowed": partial(ours.TaskSet("PendulumFamily").make_task, "g6")}
    return ours.CAMRL(tasks, "A2C", **ON_POLICY)


def with_noise():
    noise = OrnsteinUhlenbeckActionNoise(np.zeros(1), np.ones(1))
    return ours.Independent(BOXES, "TD3", action_noise=noise, envs_per_task=2, **OFF_POLICY)


FORMAT_1 = {
    "sac_stacked": lambda: ours.CAMRL(BOXES, probe_share=0.3, **OFF_POLICY | NORMALISED),
    "sac_sb3": lambda: ours.CAMRL(BOXES, engine="sb3", fresh_anchors=False, use_planner=False, **OFF_POLICY),
    "sac_held_anchors": lambda: ours.CAMRL(BOXES, fresh_anchors=False, use_planner=False, **OFF_POLICY),
    "ppo_decay": lambda: ours.CAMRL(CHOICES, "PPO", decay_steps=250, envs_per_task=2, **PPO | NORMALISED),
    "a2c_paper": lambda: ours.CAMRL(CHOICES, "A2C", preset="paper", solo_epochs=1, **ON_POLICY),
    "discrete_sac": lambda: ours.CAMRL(CHOICES, "DiscreteSAC", prioritized_replay=True, **OFF_POLICY),
    "tqc": lambda: ours.CAMRL(BOXES, "TQC", **OFF_POLICY | {"learning_rate": LinearSchedule(0.01, 0.01, 1)}),
    "independent_td3": with_noise,
    "suite_added_task": with_added_task,
    "pickled_sets": with_pickled_sets,
    "mtsac": lambda: ours.MultiTaskSAC(BOXES, sampler="by_value", n_steps=3, **OFF_POLICY),
    "mtppo": lambda: ours.MultiTaskPPO(CHOICES, policy="MultiHeadPolicy", **PPO | NORMALISED),
    "distral": lambda: ours.Distral(CHOICES, **PPO),
    "pcgrad": lambda: ours.PCGrad(BOXES, **OFF_POLICY | NORMALISED),
    "softmodule": lambda: ours.SoftModule(
        BOXES, **OFF_POLICY | {"policy_kwargs": {"net_arch": [4], "modules": [2, 2, 4]}}
    ),
}

SAC_OPTIONS = {"critic_layer_norm": True, "mean_target": True, "policy_delay": 2, "noise_correlation": 0.5}
THREE = {f"g{g}": partial(gym.make, "Pendulum-v1", g=g) for g in (2, 6, 10)}
CURRICULUM = {"turn_steps": 200, "epoch_steps": 100, "envs_per_task": 2, "max_episode_steps": None, "gamma": 0.9}
CURRICULUM |= {"policy_kwargs": {"net_arch": [8]}, "normalize_obs": True}


def with_curriculum(algo, settings):
    """When it is saved, one task rests, two learn as one, one is frozen, and one is behind its kept copy."""
    ladder = partial(Ladder, box=algo == "SAC")
    tasks = {"low": partial(ladder, 3), "middle": partial(ladder, 5), "high": partial(ladder, 12, slips=True)}
    model = ours.CAMRL(tasks | {"frozen": partial(ladder, 30)}, algo, **settings)
    model.freeze("frozen")
    return model


def with_env_objects():
    tasks = {"moon": gym.make("Pendulum-v1", g=1.6), "earth": gym.make("Pendulum-v1")}
    return ours.CAMRL(tasks, **OFF_POLICY)


def with_vec_env():
    env = ours.AssignTasks(make_vec_env(ours.TaskSet(CHOICES).make_env, 4, seed=0))
    return ours.CAMRL(env, "PPO", **PPO | {"max_episode_steps": None})


def with_hindsight():
    tasks = {"near": partial(Reach, 0.1), "far": partial(Reach, 0.3)}
    return ours.CAMRL(tasks, replay_buffer_class=HerReplayBuffer, **OFF_POLICY)


def with_edits():
    model = ours.Independent(THREE, task_kwargs={"g2": {"policy_kwargs": {"net_arch": [3]}}}, rest=True, **OFF_POLICY)
    model.models["g6"].gamma = 0.8
    return model


def shared(name, tasks=BOXES, settings=OFF_POLICY, **policy_kwargs):
    return getattr(ours, name)(tasks, **settings | {"policy_kwargs": {"net_arch": [4], **policy_kwargs}})


LADDERS = {"low": partial(Ladder, 3), "high": partial(Ladder, 6)}
FORMAT_2 = {
    "sac_curriculum": lambda: with_curriculum(
        "SAC", OFF_POLICY | CURRICULUM | {"train_freq": 2, "batch_size": 32, "ent_coef": 0.003, "tau": 0.1}
    ),
    "ppo_curriculum": lambda: with_curriculum("PPO", PPO | CURRICULUM | {"n_steps": 25, "batch_size": 50}),
    "sac_options": lambda: ours.CAMRL(BOXES, n_steps=3, decay_steps=900, **OFF_POLICY | NORMALISED | SAC_OPTIONS),
    "sac_options_sb3": lambda: ours.CAMRL(BOXES, engine="sb3", rest=False, **OFF_POLICY | NORMALISED | SAC_OPTIONS),
    "sac_paper": lambda: ours.CAMRL(BOXES, preset="paper", solo_epochs=1, **OFF_POLICY),
    "director": lambda: ours.CAMRL(THREE, director=PoolsTwo(), **OFF_POLICY | NORMALISED),
    "env_objects": with_env_objects,
    "vec_env": with_vec_env,
    "hindsight": with_hindsight,
    "independent_edits": with_edits,
    **{name: FORMAT_1[name] for name in ("independent_td3", "suite_added_task", "pickled_sets", "discrete_sac", "tqc")},
    "a2c": lambda: ours.CAMRL(CHOICES, **ON_POLICY | NORMALISED),
    "crossq": lambda: ours.CAMRL(BOXES, "CrossQ", **OFF_POLICY),
    "dqn": lambda: ours.CAMRL(CHOICES, "DQN", **OFF_POLICY),
    "trpo": lambda: ours.CAMRL(BOXES, "TRPO", batch_size=10, n_critic_updates=1, cg_max_steps=2, **ON_POLICY),
    "maskable_ppo": lambda: ours.CAMRL(LADDERS, "MaskablePPO", **PPO),
    "recurrent_ppo": lambda: ours.CAMRL(
        CHOICES, "RecurrentPPO", **PPO | {"policy_kwargs": {"net_arch": [4], "lstm_hidden_size": 2}}
    ),
    "mtsac": lambda: shared("MultiTaskSAC", settings=OFF_POLICY | NORMALISED | SAC_OPTIONS | {"n_steps": 3}),
    "mtsac_sampler": FORMAT_1["mtsac"],
    **{name: FORMAT_1[name] for name in ("mtppo", "distral", "pcgrad", "softmodule")},
    "distral_sac": lambda: shared("Distral"),
    "care": lambda: shared("CARE", n_encoders=2, encoder_width=3),
    "paco": lambda: shared("PaCo", n_sets=2),
    "moore": lambda: shared("MOORE", n_experts=2),
    "film": lambda: shared("FiLM", settings=OFF_POLICY | SAC_OPTIONS),
    "film_a2c": lambda: shared("FiLM", CHOICES, ON_POLICY | {"algo": "A2C"}),
    "gradnorm": lambda: shared("GradNorm"),
    "cagrad": lambda: shared("CAGrad", CHOICES, PPO),
}
PROGRAMS = {"ff2d77c": FORMAT_1, "9dfaf25": FORMAT_2}
SAVED_AT = {"sac_curriculum": 2000, "ppo_curriculum": 2700}  # the others after 360 steps
KEEP_THE_BEST = {("9dfaf25", "sac_options"), ("9dfaf25", "mtsac")}


def compare_tuned(out, seeds):
    """Its fixture has the trials, the runs of seed 1, and checkpoints of those of seed 2."""
    settings = {"max_episode_steps": 5, "buffer_size": 50, "learning_starts": 10, "train_freq": 10, "epoch_steps": 10}
    contenders = {"independent": {}, "paco": {}}
    protocol = {"n_timesteps": 40, "eval_points": 2, "eval_episodes": 1, "final_episodes": 1, "tune": 4, "jobs": 1}
    hyperparams = settings | {"policy_kwargs": {"net_arch": [2]}}
    tasks = {"=near": partial(Interrupted, 0.1)}
    return ours.run_comparison(tasks, contenders, out, seeds=seeds, hyperparams=hyperparams, **protocol)


def learn(release, name, folder, more_steps=0, callback=None):
    """Runs a program to the step at which it was saved and beyond, from its checkpoint if the folder has one."""
    callbacks = [ours.ResumeCallback(folder, keep=1), *([callback] if callback else [])]
    if (release, name) in KEEP_THE_BEST:
        callbacks.append(ours.TaskEvalCallback(n_eval_episodes=1, eval_freq=100, best_model_save_path=folder))
    model = PROGRAMS[release][name]()
    return model.learn(SAVED_AT.get(name, 360) + more_steps, callbacks, reset_num_timesteps=False)
