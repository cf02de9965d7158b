"""Meta-World's own envs and goals, bit for bit, with less Python around the physics and the rewards."""

import inspect
import math
import pickle
from functools import cache, partial
from types import FunctionType, SimpleNamespace
from typing import Any

import numpy as np

from sb3_camrl.multitask.checks import import_extra
from sb3_camrl.multitask.randomness import private_randomness
from sb3_camrl.suites.suite import has_release

_RELEASE = "3.1"  # the one that they have been compared with. Any other runs as it is.
_N_GOALS = 50


class _Bookkeeping:
    """Takes the place of methods of ``SawyerXYZEnv``."""

    def set_xyz_action(self: Any, action: np.ndarray) -> None:
        moved = self.data.mocap_pos + np.minimum(np.maximum(action, -1), 1) * self.action_scale
        self.data.mocap_pos = np.minimum(np.maximum(moved, self.mocap_low), self.mocap_high)
        self.data.mocap_quat[0] = 1, 0, 1, 0

    def touching_object(self: Any, object_geom_id: int) -> bool:
        data = self.data
        contacts = zip(data.contact.geom.tolist(), data.contact.efc_address.tolist(), strict=True)
        on_object = [(geoms, address) for geoms, address in contacts if object_geom_id in geoms]
        pads = data.geom("leftpad_geom").id, data.geom("rightpad_geom").id
        return all(sum(data.efc_force[address] for geoms, address in on_object if pad in geoms) > 0 for pad in pads)

    def _get_curr_obs_combined_no_goal(self: Any) -> np.ndarray:
        observation = np.zeros(4 + self._obs_obj_max_len)
        observation[:3] = self.get_endeff_pos()
        gap = self.data.body("rightclaw").xpos - self.data.body("leftclaw").xpos
        observation[3] = min(math.sqrt(gap.dot(gap)) / 0.1, 1.0)
        positions, rotations = self._get_pos_objects(), self._get_quat_objects()
        for index in range(min(len(positions) // 3, len(rotations) // 4)):
            start = 4 + 7 * index
            observation[start : start + 3] = positions[3 * index : 3 * index + 3]
            observation[start + 3 : start + 7] = rotations[4 * index : 4 * index + 4]
        return observation

    def draw_random_vectors(self: Any, count: int) -> list[np.ndarray]:
        """Where objects and goals lie in so many episodes. The env is of no other use afterwards."""
        self._freeze_rand_vec, self._set_task_called = False, True
        self._reset_hand = partial(self._reset_hand, steps=0)
        vectors = []
        for _ in range(count):
            self.reset()
            vectors.append(self._last_rand_vec)
        del self._reset_hand  # a cycle would keep the simulator in memory
        return vectors

    def __reduce__(self) -> tuple:
        """Its class is made on demand, so pickle cannot find it by name."""
        return _blank, (type(self).__bases__[1],), self.__getstate__()


def _blank(official: type) -> Any:
    return object.__new__(_quickened(official))


@cache
def _quickened(official: Any) -> type:
    methods, rotations = {}, official._get_quat_objects  # noqa: SLF001 (which a subclass overrides)
    rotation = rotations.__globals__.get("Rotation")
    if rotation and "assume_valid" in inspect.signature(rotation.from_matrix).parameters:
        # SciPy's check that MuJoCo's matrix is a rotation takes as long as the physics.
        unchecked = SimpleNamespace(from_matrix=partial(rotation.from_matrix, assume_valid=True))
        methods["_get_quat_objects"] = FunctionType(rotations.__code__, rotations.__globals__ | {"Rotation": unchecked})
    return type(official.__name__, (_Bookkeeping, official), methods)


def _official_class(name: str) -> Any:
    return import_extra("metaworld.env_dict", "metaworld").ALL_V3_ENVIRONMENTS[name]


def env_class(name: str) -> Any:
    official = _official_class(name)
    return _quickened(official) if has_release("metaworld", _RELEASE) else official


def draw_goals(name: str, seed: int) -> list[Any]:
    """The training tasks of ``metaworld.MT1``, which simulates the arm for each although no goal depends on it."""
    metaworld = import_extra("metaworld", "metaworld")
    if not has_release("metaworld", _RELEASE):
        return metaworld.MT1(name, seed=seed).train_tasks
    with private_randomness(seed), env_class(name)() as env:
        vectors = env.draw_random_vectors(_N_GOALS)
    common = {"env_cls": _official_class(name), "partially_observable": False}
    return [metaworld.Task(name, pickle.dumps({"rand_vec": vector} | common)) for vector in vectors]
