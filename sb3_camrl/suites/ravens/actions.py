"""Six numbers in [-1, 1] for Ravens' two poses: x, y and yaw of each."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

# The workspace, in metres and radians
CENTRE = np.array([0.5, 0.0, 0.0])
HALF_RANGE = np.array([0.25, 0.5, np.pi])
Pose = tuple[np.ndarray, np.ndarray]  # a position and a quaternion
POSES = ("pose0", "pose1")
MIN_DISTANCE = 1e-4  # a push divides by its length


def encode_poses(poses: dict[str, Pose]) -> np.ndarray:
    rows = [
        (*position[:2], Rotation.from_quat(quaternion).as_euler("xyz")[2])
        for position, quaternion in (poses[key] for key in POSES)
    ]
    return np.clip((rows - CENTRE) / HALF_RANGE, -1, 1).astype(np.float32).ravel()


def decode_action(action: ArrayLike, height_at: Callable[[float, float], float]) -> dict[str, Pose]:
    """
    :param height_at: The height of the top surface at x and y, which gives each pose its z
    """
    if np.shape(action) != (6,) or not np.isfinite(action).all():
        raise ValueError(f"An action in Ravens is 6 finite numbers, not {action!r}.")
    rows = CENTRE + HALF_RANGE * np.clip(action, -1, 1).reshape(2, 3)
    if np.linalg.norm(rows[1, :2] - rows[0, :2]) < MIN_DISTANCE:
        rows[1, 0] = rows[0, 0] + MIN_DISTANCE
    return {
        key: (np.array([x, y, height_at(x, y)]), Rotation.from_euler("z", yaw).as_quat())
        for key, (x, y, yaw) in zip(POSES, rows, strict=True)
    }
