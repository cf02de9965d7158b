"""One Meta-World task on envpool and on the official simulator, in pairs of episodes from the same start."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from metaworld.policies import ENV_POLICY_MAP
from scipy.stats import false_discovery_control, ks_2samp

from sb3_camrl import metaworld_suite
from sb3_camrl.suites.batches import PoolBatch
from sb3_camrl.suites.metaworld import MetaWorldTask, _goals

warnings.filterwarnings("ignore", "Constant.s. may be too high")

OFFICIAL_STEPS, TRAINING_STEPS = 500, 150
FEWEST_PAIRS, MOST_PAIRS = 2, 5  # the more, if any of the first is not a close match
TOLERANCE = 0.02
ROUNDING = 1e-6  # of an action; it moves the hand by about float32's last digit
PLACES = np.r_[4:7, 11:14, 36:39]  # in an observation: both objects and the goal
Policy = Callable[[int, np.ndarray], np.ndarray]


class Official:
    """The official env, started as near as it can be to a given first observation."""

    def __init__(self, name: str) -> None:
        self.env: Any = MetaWorldTask(name)
        self._simulator = self.env.unwrapped
        starts = [(self.env.reset(seed=seed)[0], self._simulator._last_rand_vec) for seed in range(12)]  # noqa: SLF001
        observations, self._draws = map(np.array, zip(*starts, strict=True))
        self._places = observations[:, PLACES]
        # The places are affine in the vector that a reset draws, so a regression recovers that vector.
        centred = [each - each.mean(axis=0) for each in (self._draws, self._places)]
        self._slopes = np.linalg.lstsq(*centred, rcond=1e-4)[0]

    def start_at(self, observation: np.ndarray) -> np.ndarray:
        shifts = np.linalg.lstsq(self._slopes.T, (observation[PLACES] - self._places).T, rcond=1e-2)[0]
        # A reset may reject a draw for a part that no observation shows, and these differ in just those parts.
        candidates = iter([*self._draws + shifts.T] * 3)
        self._simulator._get_state_rand_vec = candidates.__next__  # noqa: SLF001
        return self._simulator.reset()[0]


def play_pair(pool: PoolBatch, official: Official, policy: Policy, n_steps: int) -> dict[str, Any]:
    """Each value is a pair: envpool's, then the official simulator's."""
    (ported,) = pool.reset(np.array([0]))
    observation = official.start_at(ported)
    start, rewards, successes = np.array([ported, observation]), [], []
    for step in range(n_steps):
        pool.send(policy(step, ported)[None], np.array([0]))
        observation, reward, _, truncated, info = official.env.step(policy(step, observation))
        (ported,), (ported_reward,), (terminated,), (ported_truncated,), (success,) = pool.receive()
        assert not terminated and ported_truncated == truncated
        rewards.append([ported_reward, reward])
        successes.append([success, info["success"]])
    return {"start": start, "rewards": np.array(rewards), "success": np.any(successes, axis=0)}


def _gaps(pairs: list[dict[str, Any]], n_steps: int) -> np.ndarray:
    """By pair, the difference between its returns as a share of the larger."""
    returns = np.array([pair["rewards"][:n_steps].sum(axis=0) for pair in pairs])
    return np.abs(returns[:, 0] - returns[:, 1]) / np.maximum(returns.max(axis=1), 1)


def rounding_gap(official: Official, policy: Policy, pairs: list[dict[str, Any]], seed: int) -> float:
    """The expert's gap between the official simulator and itself, once its actions are rounded otherwise."""
    noise, again = np.random.default_rng(seed).normal(0, ROUNDING, (OFFICIAL_STEPS, 4)).astype(np.float32), []
    for pair in pairs:
        observation, rewards = official.start_at(pair["start"][0]), pair["rewards"].copy()
        for step in range(OFFICIAL_STEPS):
            observation, rewards[step, 0], *_ = official.env.step(policy(step, observation) + noise[step])
        again.append({"rewards": rewards})
    return max(np.median(_gaps(again, n_steps)) for n_steps in (TRAINING_STEPS, OFFICIAL_STEPS))


def places_p_value(name: str, pool: PoolBatch) -> float:
    """That both place objects and goal alike: the least of the tests on each coordinate, adjusted for their number."""
    simulator, official = MetaWorldTask(name).unwrapped, []
    for goal in _goals(name):
        simulator.set_task(goal)
        official.append(simulator.reset()[0][PLACES])
    ported = [pool.reset(np.array([0]))[0, PLACES] for _ in official]
    drawn = np.ptp([*official, *ported], axis=0) > TOLERANCE
    tests = ks_2samp(np.array(official)[:, drawn], np.array(ported)[:, drawn])
    return float(false_discovery_control(tests.pvalue).min())


def compare(name: str, seed: int = 0) -> dict[str, Any]:
    task = metaworld_suite([name]).make_pooled_env.args[0][name]
    pool, official, expert = PoolBatch(task, 1, seed), Official(name), ENV_POLICY_MAP[name]()
    rng, experts, randoms = np.random.default_rng(seed), [], []

    def by_expert(step: int, observation: np.ndarray) -> np.ndarray:
        return np.clip(expert.get_action(observation.astype(float)), -1, 1).astype(np.float32)

    while len(experts) < MOST_PAIRS:  # in turns on one env, so that whatever a reset fails to clear shows
        experts.append(play_pair(pool, official, by_expert, OFFICIAL_STEPS))
        moves = rng.uniform(-1, 1, (TRAINING_STEPS // 5, 4)).repeat(5, axis=0).astype(np.float32)
        randoms.append(play_pair(pool, official, lambda step, _, moves=moves: moves[step], TRAINING_STEPS))
        gaps = {
            "start_gap": np.array([np.abs(np.subtract(*pair["start"])).max() for pair in experts + randoms]),
            "expert_gap_150": _gaps(experts, TRAINING_STEPS),
            "expert_gap_500": _gaps(experts, OFFICIAL_STEPS),
            "random_gap_150": _gaps(randoms, TRAINING_STEPS),
            "success_gap": np.array([pair["success"][0] != pair["success"][1] for pair in experts], float),
        }
        if len(experts) >= FEWEST_PAIRS and max(each.max() for each in gaps.values()) < TOLERANCE / 2:
            break
    # The median, since contacts are chaotic, and now and then part two faithful simulators.
    medians = {kind: np.median(each) for kind, each in gaps.items()}
    by_experts = max(medians["expert_gap_150"], medians["expert_gap_500"])
    differs = max(medians["start_gap"], medians["random_gap_150"], medians["success_gap"]) > TOLERANCE
    chaos = np.nan
    if by_experts > TOLERANCE and not differs:  # which chaos alone might explain
        differs = by_experts > 2 * (chaos := rounding_gap(official, by_expert, experts, seed))
    p_value = places_p_value(name, PoolBatch(task, 1, seed))
    returns = np.mean([pair["rewards"].sum(axis=0) for pair in experts], axis=0)
    verdict = {"differs": differs or p_value < 1e-4, "listed": task.port_differs, "pairs": len(experts)}
    found = medians | {"rounding_gap": chaos, "places_p_value": p_value}
    return verdict | found | {"envpool_return": returns[0], "official_return": returns[1]}
