"""PPO on Gymnasium's batched cart poles, of four lengths: stock SB3, rsl_rl and sb3_camrl on one core.

    python -m benchmarks batched [speed] [returns] [--repeats 5] [--seeds 3]

All have two layers of 64, rollouts of 16 steps, and 5 passes in 4 minibatches, and are timed on one simulator.
The peers train one network, and take the step after an episode's end for a real one.
Needs Linux and the package rsl-rl-lib.
"""

import argparse
import contextlib
import io
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
import torch as th
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecEnv

from benchmarks.common.printing import print_table, spread
from benchmarks.speed.race import race, use_cores
from benchmarks.speed.workloads import Workload
from sb3_camrl import CAMRL, Independent, TaskSet

LENGTHS = (0.25, 0.5, 0.75, 1.0)
N_STEPS = 16
N_EPOCHS = 5
N_MINIBATCHES = 4
SLICE = 163_840  # steps


def cart_poles(lengths: np.ndarray) -> Any:
    envs: Any = gym.make_vec("CartPole-v1", len(lengths))
    envs.length = lengths
    envs.polemass_length = envs.masspole * lengths
    return envs


def tasks_of(n_envs: int) -> dict[str, Any]:
    return {f"length {length}": partial(cart_poles, np.full(n_envs // len(LENGTHS), length)) for length in LENGTHS}


def ours(cls: type, n_envs: int, activation: type) -> Workload:
    """On its defaults. No task rests, since exams are quicker than training."""
    settings = {"policy_kwargs": {"activation_fn": activation}} | ({"reward_threshold": 501} if cls is CAMRL else {})
    lengths = np.repeat(LENGTHS, n_envs // len(LENGTHS))
    tasks = TaskSet.from_batch(partial(cart_poles, lengths), list(map(str, lengths)))
    model = cls(tasks, seed=0, device="cpu", verbose=0, **settings)

    def work() -> int:
        before = model.num_timesteps
        return model.learn(SLICE, reset_num_timesteps=False).num_timesteps - before

    return work


class ForSb3(VecEnv):
    """The least that SB3 needs. It is spared the values of cut-off episodes."""

    def __init__(self, envs: Any) -> None:
        self._envs = envs
        super().__init__(envs.num_envs, envs.single_observation_space, envs.single_action_space)
        self._infos: list[dict] = [{}] * envs.num_envs

    def reset(self) -> Any:
        return self._envs.reset(seed=0)[0]

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> Any:
        observations, rewards, terminated, truncated, _ = self._envs.step(self._actions)
        return observations, rewards, terminated | truncated, self._infos

    def get_attr(self, *arguments: Any, **keywords: Any) -> list:
        return [None] * self.num_envs

    close = set_attr = env_method = env_is_wrapped = get_attr


def stock_sb3(n_envs: int, activation: type) -> Workload:
    envs = ForSb3(cart_poles(np.repeat(LENGTHS, n_envs // len(LENGTHS))))
    sizes = {"n_steps": N_STEPS, "n_epochs": N_EPOCHS, "batch_size": N_STEPS * n_envs // N_MINIBATCHES}
    layers = {"activation_fn": activation}
    model = PPO("MlpPolicy", envs, 0.0015, ent_coef=0.01, policy_kwargs=layers, seed=0, device="cpu", **sizes)

    def work() -> int:
        before = model.num_timesteps
        return model.learn(SLICE, reset_num_timesteps=False).num_timesteps - before

    return work


class ForRslRl:
    """It has Gaussian actions only, so their sign gives the push."""

    num_actions = 1
    max_episode_length = 500
    device = "cpu"

    def __init__(self, envs: Any) -> None:
        from tensordict import TensorDict

        self.cfg: dict = {}
        self.num_envs = envs.num_envs
        self._envs = envs
        self._as_groups = lambda array: TensorDict({"policy": th.from_numpy(array)}, batch_size=[envs.num_envs])
        self._observations = self._as_groups(envs.reset(seed=0)[0])

    def get_observations(self) -> Any:
        return self._observations

    def step(self, actions: th.Tensor) -> Any:
        observations, *columns, _ = self._envs.step((actions[:, 0] > 0).long().numpy())
        rewards, terminated, truncated = map(th.from_numpy, columns)
        self._observations = self._as_groups(observations)
        return self._observations, rewards, terminated | truncated, {"time_outs": truncated}


def rsl_rl(n_envs: int, activation: type) -> Workload:
    from rsl_rl.runners import OnPolicyRunner

    layers = {"hidden_dims": [64, 64], "activation": activation.__name__.lower()}
    network = layers | {"class_name": "MLPModel", "obs_normalization": True}
    settings = {
        "num_steps_per_env": N_STEPS,
        "save_interval": 10**9,
        "obs_groups": {"actor": ["policy"], "critic": ["policy"]},
        "algorithm": {"class_name": "PPO", "num_learning_epochs": N_EPOCHS, "num_mini_batches": N_MINIBATCHES},
        "actor": network | {"distribution_cfg": {"class_name": "GaussianDistribution"}},
        "critic": dict(network),
    }
    with contextlib.redirect_stdout(io.StringIO()):
        runner = OnPolicyRunner(ForRslRl(cart_poles(np.repeat(LENGTHS, n_envs // len(LENGTHS)))), settings)

    def work() -> int:
        runner.learn(SLICE // (N_STEPS * n_envs))
        return SLICE

    return work


def speed(repeats: int) -> None:
    """With the default activation, and with one on which torch is quicker."""
    for activation in (th.nn.Tanh, th.nn.ReLU):
        contenders = {
            "SB3": partial(stock_sb3, 1024, activation),
            "rsl_rl": partial(rsl_rl, 1024, activation),
            "CAMRL on 10,240 envs": partial(ours, CAMRL, 10_240, activation),
            "CAMRL": partial(ours, CAMRL, 1024, activation),
            "Independent": partial(ours, Independent, 1024, activation),
        }
        seconds = race(f"PPO on 1,024 cart poles, {activation.__name__}", "step", contenders, repeats)
        growth = 10 * seconds["CAMRL on 10,240 envs"] / seconds["CAMRL"]
        print(f"\nA step of 10,240 envs over one of 1,024: {growth:.1f}")


def returns(n_seeds: int) -> None:
    use_cores(1)
    rows = [["After 1,000,000 steps", *tasks_of(1024)]]
    for cls in (CAMRL, Independent):
        models = (cls(tasks_of(1024), seed=seed, device="cpu", verbose=0).learn(1_000_000) for seed in range(n_seeds))
        scores = [model.evaluate(100).mean_return for model in models]
        rows.append([cls.__name__, *(spread(each[task] for each in scores) for task in scores[0])])
    print_table(rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sections", nargs="*", default=["speed", "returns"])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    for section in arguments.sections:
        {"speed": partial(speed, arguments.repeats), "returns": partial(returns, arguments.seeds)}[section]()
