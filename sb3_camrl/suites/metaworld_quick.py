"""Meta-World's own envs and goals, bit for bit, with less Python around the physics and the rewards."""

import inspect
import math
import pickle
from functools import cache, cached_property, partial
from types import FunctionType, ModuleType, SimpleNamespace
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np

from sb3_camrl.multitask.checks import import_extra
from sb3_camrl.multitask.randomness import private_randomness
from sb3_camrl.suites.suite import has_release
from sb3_camrl.type_aliases import Keywords

_RELEASE = "3.1"  # the one that they have been compared with. Any other runs as it is.
_N_GOALS = 50
_POINTING_DOWN = np.array([1.0, 0.0, 1.0, 0.0])


class _Bookkeeping:
    """Takes the place of methods of ``SawyerXYZEnv``."""

    _arm_stays = False
    _draws_only = False
    _prev_obs: np.ndarray

    if TYPE_CHECKING:  # its other attributes are the official env's

        def __getattr__(self, name: str) -> Any: ...

    @cached_property
    def _ids(self) -> dict[str, int]:
        """Of the arm's bodies and sites, since MuJoCo is slow to find one by its name."""
        bodies = {name: self.model.body(name).id for name in ("hand", "rightclaw", "leftclaw")}
        return bodies | {name: self.model.site(name).id for name in ("rightEndEffector", "leftEndEffector")}

    def get_endeff_pos(self) -> np.ndarray:
        return self.data.xpos[self._ids["hand"]]

    @property
    def tcp_center(self) -> np.ndarray:
        sites = self.data.site_xpos
        return (sites[self._ids["rightEndEffector"]] + sites[self._ids["leftEndEffector"]]) / 2.0

    def do_simulation(self, ctrl: list[float], n_frames: int) -> None:
        """Without the check of the controls' shape, which Meta-World fixes."""
        self._step_mujoco_simulation(ctrl, n_frames)

    def set_xyz_action(self, action: np.ndarray) -> None:
        position = self.data.mocap_pos[0]
        position += np.minimum(np.maximum(action, -1), 1) * self.action_scale
        np.minimum(np.maximum(position, self.mocap_low), self.mocap_high, out=position)
        self.data.mocap_quat[0] = _POINTING_DOWN

    def touching_object(self, object_geom_id: int) -> bool:
        data = self.data
        contacts = zip(data.contact.geom.tolist(), data.contact.efc_address.tolist(), strict=True)
        on_object = [(geoms, address) for geoms, address in contacts if object_geom_id in geoms]
        pads = data.geom("leftpad_geom").id, data.geom("rightpad_geom").id
        return all(sum(data.efc_force[address] for geoms, address in on_object if pad in geoms) > 0 for pad in pads)

    def _get_curr_obs_combined_no_goal(self) -> np.ndarray:
        observation = np.zeros(4 + self._obs_obj_max_len)
        observation[:3] = self.get_endeff_pos()
        gap = self.data.xpos[self._ids["rightclaw"]] - self.data.xpos[self._ids["leftclaw"]]
        observation[3] = min(math.sqrt(gap.dot(gap)) / 0.1, 1.0)
        positions = self._get_pos_objects()
        rotations = self._get_quat_objects()
        for index in range(min(len(positions) // 3, len(rotations) // 4)):
            start = 4 + 7 * index
            observation[start : start + 3] = positions[3 * index : 3 * index + 3]
            observation[start + 3 : start + 7] = rotations[4 * index : 4 * index + 4]
        return observation

    def _get_obs(self) -> np.ndarray:
        goal = np.zeros(3) if self._partially_observable else self._get_pos_goal()
        current = self._get_curr_obs_combined_no_goal()
        observation = np.concatenate([current, self._prev_obs, goal])
        self._prev_obs = current
        return observation

    def reset(self, seed: int | None = None, options: Keywords | None = None) -> tuple[np.ndarray, dict]:
        """Meta-World lays the scene out twice, and wipes the physics in between. So the arm need not move at first."""
        self._arm_stays = True
        return super().reset(seed, options)  # type: ignore[misc]

    def _reset_hand(self, steps: int = 50) -> None:
        super()._reset_hand(0 if self._arm_stays or self._draws_only else steps)  # type: ignore[misc]
        self._arm_stays = False

    def draw_random_vectors(self, count: int) -> list[np.ndarray]:
        """Where objects and goals lie in so many episodes. The env is of no other use afterwards."""
        self._freeze_rand_vec = False
        self._set_task_called = self._draws_only = True
        vectors = []
        for _ in range(count):
            self.reset()
            vectors.append(self._last_rand_vec)
        return vectors

    def __reduce__(self) -> tuple:
        """The env's class is made on demand, so pickle cannot find it by name."""
        return _blank, (type(self).__bases__[1],), self.__getstate__()


def _blank(official: type) -> object:
    return object.__new__(_quickened(official))


class _Rotation:
    """SciPy's ``Rotation.from_matrix(matrix).as_quat()``, whose checks take as long as the physics."""

    def __init__(self, matrix: np.ndarray) -> None:
        self._rows = matrix.tolist()

    @classmethod
    def from_matrix(cls, matrix: np.ndarray) -> "_Rotation":
        return cls(matrix)

    def as_quat(self) -> np.ndarray:
        """The quaternion, by Markley's method: from the largest of the diagonal's entries and its sum."""
        m = self._rows
        trace = m[0][0] + m[1][1] + m[2][2]
        candidates = [m[0][0], m[1][1], m[2][2], trace]
        i = candidates.index(max(candidates))
        quaternion = [m[2][1] - m[1][2], m[0][2] - m[2][0], m[1][0] - m[0][1], 1 + trace]
        if i < 3:
            quaternion = [*(m[i][j] + m[j][i] for j in range(3)), quaternion[i]]
            quaternion[i] = 1 - trace + 2 * m[i][i]
        x, y, z, w = quaternion
        return np.array(quaternion) / math.sqrt(x * x + y * y + z * z + w * w)


def _tolerance(
    official: ModuleType,
    x: float | np.ndarray,
    bounds: tuple[float, float] = (0.0, 0.0),
    margin: float = 0.0,
    sigmoid: str = "gaussian",
    value_at_margin: float = 0.1,
) -> float | np.ndarray:
    """Meta-World's ``tolerance``, without arrays where it gets one number.

    :param official: The module ``reward_utils``
    """
    lower, upper = bounds
    if not isinstance(x, float) or not (lower <= upper and margin > 0):
        return official.tolerance(x, bounds, margin, sigmoid, value_at_margin)
    if lower <= x <= upper:
        return 1.0
    distance = np.float64(lower - x if x < lower else x - upper) / margin
    return float(official._sigmoids(distance, value_at_margin, sigmoid))  # noqa: SLF001


@cache
def _quickened(official: type) -> type:
    """A subclass whose methods are the official ones, but find our stand-ins among their globals."""
    rewards = import_extra("metaworld.utils.reward_utils", "metaworld")
    quick_rewards = SimpleNamespace(**vars(rewards) | {"tolerance": partial(_tolerance, rewards)})
    stand_ins = {"Rotation": _Rotation, "reward_utils": quick_rewards}
    methods: dict[str, object] = {}
    for name in dir(official):
        member = inspect.getattr_static(official, name)
        function = member.__func__ if isinstance(member, staticmethod) else member
        if isinstance(function, FunctionType) and not stand_ins.keys().isdisjoint(function.__code__.co_names):
            names = function.__globals__ | stand_ins
            quick = FunctionType(function.__code__, names, name, function.__defaults__, function.__closure__)
            methods[name] = quick if function is member else staticmethod(quick)
    return type(official.__name__, (_Bookkeeping, official), methods)


def _official_class(name: str) -> type:
    return import_extra("metaworld.env_dict", "metaworld").ALL_V3_ENVIRONMENTS[name]


def env_class(name: str) -> type:
    official = _official_class(name)
    return _quickened(official) if has_release("metaworld", _RELEASE) else official


def draw_goals(name: str, seed: int) -> list[tuple[str, bytes]]:
    """The training tasks of ``metaworld.MT1``, which simulates the arm for each although no goal depends on it."""
    metaworld = import_extra("metaworld", "metaworld")
    if not has_release("metaworld", _RELEASE):
        return metaworld.MT1(name, seed=seed).train_tasks
    with private_randomness(seed), env_class(name)() as env:
        vectors = env.draw_random_vectors(_N_GOALS)
    common = {"env_cls": _official_class(name), "partially_observable": False}
    return [metaworld.Task(name, pickle.dumps({"rand_vec": vector} | common)) for vector in vectors]


def set_fresh_goal(env: gym.Env) -> None:
    """Draw where objects and goal lie from the env's own generator, and fix that for its next reset.

    A reset lays the scene out twice. Left to draw for itself, it would do so with two different vectors.
    """
    vars(env).update(seeded_rand_vec=True, _freeze_rand_vec=False, _draws_only=True)
    env.reset()
    vars(env).update(_freeze_rand_vec=True, _draws_only=False)
