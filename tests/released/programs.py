"""The programs whose files are in tests/fixtures. They use only the names that format 1's release exported."""

from functools import partial

import gymnasium as gym
import numpy as np
from stable_baselines3.common.noise import OrnsteinUhlenbeckActionNoise
from stable_baselines3.common.utils import LinearSchedule

import sb3_camrl as ours

SAVED_AT, RESUMED_TO = 360, 600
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


PROGRAMS = {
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


def learn(model, steps, folder):
    return model.learn(steps, ours.ResumeCallback(folder, keep=1), reset_num_timesteps=False)


def behaviour(model):
    """What a model does on fixed observations. Discrete actions alone would hide most changes."""
    space = model.observation_space
    one_hots = np.eye(len(model.task_names), dtype=np.float32).repeat(4, axis=0)
    inputs = np.random.default_rng(0).normal(size=(len(one_hots), *space["obs"].shape)).astype(np.float32)
    actions, _ = model.predict({"obs": inputs, "task": one_hots}, deterministic=True)
    policies = [each["state_dicts"]["policy"] for each in model.get_parameters().values()]
    return {
        "num_timesteps": model.num_timesteps,
        "actions": actions.ravel().tolist(),
        "weight_sums": [sum(float(tensor.abs().sum()) for tensor in policy.values()) for policy in policies],
        "transfer": getattr(model, "transfer_matrix", np.zeros(0)).ravel().tolist(),
    }
