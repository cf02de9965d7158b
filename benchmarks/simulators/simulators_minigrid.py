"""One MiniGrid task on envpool and on the official simulator: the layouts that they draw, and every step on one."""

from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np
from minigrid.core.constants import DIR_TO_VEC, IDX_TO_COLOR, IDX_TO_OBJECT
from minigrid.core.grid import Grid
from scipy.stats import false_discovery_control, fisher_exact

from sb3_camrl import TaskSet
from sb3_camrl.suites.batches import PoolBatch
from sb3_camrl.suites.minigrid import Level
from sb3_camrl.suites.pooled import PooledEnv

STEPS, LAYOUTS, SHORT_LIMIT = 1500, 400, 20
LEFT, RIGHT, FORWARD, PICKUP, DROP, TOGGLE = range(6)
USES = {"door": [TOGGLE], "ball": [LEFT, LEFT, DROP, LEFT, LEFT, PICKUP]}  # a ball needs empty hands


def _state(batch: Any) -> Any:
    return batch.pool.debug_states(np.array([0], np.int32))[0]


def _cells(state: Any) -> np.ndarray:
    return np.array(state.grid, np.uint8).reshape(state.width, state.height, 3)


def copy_layout(state: Any, world: Any) -> None:
    world.grid = Grid.decode(_cells(state))[0]
    world.agent_pos, world.agent_dir, world.mission = tuple(state.agent_pos), state.agent_dir, state.mission
    world.success_pos, world.failure_pos = tuple(state.success_pos), tuple(state.failure_pos)
    if hasattr(world, "targetType"):
        world.targetType, world.targetColor = IDX_TO_OBJECT[state.target_type], IDX_TO_COLOR[state.target_color]
    if hasattr(world, "obj"):
        world.obj = next(cell for cell in world.grid.grid if cell and cell.type == world.obj.type)
    if hasattr(world, "obstacles"):
        world.obstacles = []  # they move at random, so envpool's moves are copied


def errand(world: Any, rng: np.random.Generator) -> Iterator[int]:
    """Walk up to some object and use it. Random actions would never reach most levels' rewards."""
    start, found = (*world.agent_pos, world.agent_dir), []
    paths, queue = {start: []}, deque([start])
    while queue:
        x, y, heading = pose = queue.popleft()
        ahead = (x + int(DIR_TO_VEC[heading][0]), y + int(DIR_TO_VEC[heading][1]))
        cell = world.grid.get(*ahead)
        moves = {LEFT: (x, y, (heading - 1) % 4), RIGHT: (x, y, (heading + 1) % 4)}
        if cell is None or getattr(cell, "is_open", False):
            moves[FORWARD] = (*ahead, heading)
        elif cell.type != "wall":
            found.append((cell.type, [*paths[pose], *USES.get(cell.type, [PICKUP]), FORWARD]))
        for action, after in moves.items():
            if after not in paths:
                paths[after] = [*paths[pose], action]
                queue.append(after)
    if found:
        kind = rng.choice(sorted({kind for kind, _ in found}))
        paths_to_kind = [path for each, path in found if each == kind]
        yield from paths_to_kind[rng.integers(len(paths_to_kind))]
    yield from rng.integers(7, size=2)


def play_both(tasks: TaskSet, level: Level, limit: int | None, seed: int) -> tuple[int, int]:
    """How many steps differed in anything that training sees, and how many were rewarded."""
    (name,), rng = tasks.names, np.random.default_rng(seed)
    pooled, official = PooledEnv({name: level}, tasks, 1, seed, limit), tasks.make_task(name)
    pooled.batches = [PoolBatch(level, 1, seed)]  # even if the task is listed as one that differs
    world: Any = official.unwrapped
    pooled.reset()
    n_different, n_rewarded, done = 0, 0, True
    for _ in range(STEPS):
        if done:
            official.reset(seed=int(rng.integers(2**31)))
            copy_layout(_state(pooled.batches[0]), world)
            plan = iter(())
        if (move := next(plan, None)) is None:
            move = next(plan := errand(world, rng))
        action = (move - level.action_shift) % level.n_actions
        shown, (ported_reward,), (ported_done,), (ported_info,) = pooled.step(np.array([action]))
        observation, reward, terminated, truncated, info = official.step(action)
        done = terminated or truncated or world.step_count == limit
        ported = ported_info["terminal_observation"]["obs"] if ported_done else shown["obs"][0]
        if hasattr(world, "obstacles"):  # the last view of an episode cannot be copied: the pool has been reset
            copy_layout(_state(pooled.batches[0]), world)
            observation = ported if ported_done else level.observe(world.gen_obs())
        same = np.array_equal(ported[: len(observation)], observation) and np.isclose(ported_reward, reward, atol=1e-6)
        ending = {"TimeLimit.truncated": not terminated, "is_success": info.get("success")} if done else {}
        same = same and done == ported_done and all(ported_info.get(key) == value for key, value in ending.items())
        n_different, n_rewarded = n_different + (not same), n_rewarded + bool(reward)
        if not same:
            pooled.reset()
            done = True
    return n_different, n_rewarded


def _features(cells: np.ndarray, position: Any, heading: int, mission: str) -> set:
    """Each kind of object by column, by row and by colour, the agent's pose and the mission's words."""
    objects = [(x, y, *cells[x, y].tolist()) for x, y in np.argwhere(cells[..., 0] > 1).tolist()]
    features = {each for x, y, *code in objects for each in [("x", x, code[0]), ("y", y, code[0]), ("code", *code)]}
    return features | {("agent x", position[0]), ("agent y", position[1]), ("heading", heading), *mission.split()}


def layouts_p_value(tasks: TaskSet, level: Level, seed: int) -> float:
    """That both draw their layouts alike: the least of Fisher's tests on each feature, adjusted for their number."""
    batch, official = PoolBatch(level, 1, seed), tasks.make_task(tasks.names[0])
    world: Any = official.unwrapped
    counts: dict[Any, list[int]] = {}
    for layout in range(LAYOUTS):
        batch.reset(np.array([0]))
        official.reset(seed=seed + layout)
        state = _state(batch)
        ported = _features(_cells(state), state.agent_pos, state.agent_dir, state.mission)
        for side, own in enumerate(
            [ported, _features(world.grid.encode(), world.agent_pos, world.agent_dir, world.mission)]
        ):
            for feature in own:
                counts.setdefault(feature, [0, 0])[side] += 1
    p_values = [fisher_exact([pair, np.subtract(LAYOUTS, pair)]).pvalue for pair in counts.values()]
    return float(false_discovery_control(p_values).min())


def compare(tasks: TaskSet, name: str, seed: int = 0) -> dict[str, Any]:
    level, alone = tasks.make_pooled_env.args[0][name], tasks.part([name])
    (own, n_rewarded), (short, _) = (play_both(alone, level, limit, seed) for limit in (None, SHORT_LIMIT))
    p_value = layouts_p_value(alone, level, seed)
    return {
        "differs": own + short > 0 or p_value < 1e-3,
        "listed": level.port_differs,
        "different_steps": own,
        "different_steps_with_limit": short,
        "rewarded_steps": n_rewarded,
        "layouts_p_value": p_value,
    }
