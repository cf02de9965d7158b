"""One Ravens task as a Gymnasium env."""

import random
from pathlib import Path

import gymnasium as gym
import numpy as np

from sb3_camrl.multitask.checks import import_extra
from sb3_camrl.suites.ravens.actions import CENTRE, decode_action, encode_poses
from sb3_camrl.suites.ravens.simulator import make_simulator
from sb3_camrl.type_aliases import Keywords, ResetResult, StepResult

# The CAMRL paper's tasks, and the most objects that each can lay out
MAX_OBJECTS = {
    "block-insertion": 2,
    "place-red-in-green": 16,
    "towers-of-hanoi": 4,
    "align-box-corner": 2,
    "stack-block-pyramid": 7,
    "palletizing-boxes": 19,
    "assembling-kits": 11,
    "packing-boxes": 26,
    "manipulating-rope": 21,
    "sweeping-piles": 51,
}
OBJECT_FEATURES = 11  # x, y, z; cos and sin of the yaw; 3 sizes; red, green, blue
IMAGE_SHAPE = (48, 96, 3)  # the workspace is 0.5 by 1 m
SOLVED_RETURN = 0.99
CEILING = 0.3  # m; between steps the arm waits above this
OUT_OF_SIGHT = 2.0  # m; palletizing-boxes parks the boxes to come far off the table


class RavensTask(gym.Env):
    """Needs a process to itself: Ravens uses PyBullet's default connection and the global random generators."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 2}  # noqa: RUF012 (Gymnasium's own form)

    def __init__(self, checkout: str, name: str, observation: str, render_mode: str | None = None) -> None:
        if render_mode not in (None, "rgb_array"):
            raise ValueError(f"Task {name!r} renders only as 'rgb_array', not {render_mode!r}.")
        self._simulator = make_simulator(Path(checkout), name)
        self._bullet = import_extra("pybullet", "ravens")
        self._name = name
        self._sees_image = observation == "image"
        self.render_mode = render_mode
        self.action_space = gym.spaces.Box(-1, 1, (6,), np.float32)
        self.observation_space = (
            gym.spaces.Box(0, 255, IMAGE_SHAPE, np.uint8)
            if self._sees_image
            else gym.spaces.Box(-np.inf, np.inf, (MAX_OBJECTS[name] * OBJECT_FEATURES,), np.float32)
        )

    def reset(self, *, seed: int | None = None, options: Keywords | None = None) -> ResetResult:
        super().reset(seed=seed)
        # A given seed lays the table out as it does in Ravens.
        np.random.seed(self.np_random.integers(2**32) if seed is None else seed % 2**32)
        random.seed()  # it only names temporary files, which envs with one seed must not share
        self._simulator.reset()
        self._steps = 0
        self._return = 0.0
        return self._observe(), {}

    def step(self, action: np.ndarray) -> StepResult:
        _, reward, done, _ = self._simulator.step(decode_action(action, self._height_at))
        self._steps += 1
        self._return += float(reward)
        out_of_steps = not done and self._steps >= self._simulator.task.max_steps
        return self._observe(), float(reward), bool(done), out_of_steps, {"success": self._return > SOLVED_RETURN}

    def expert_action(self) -> np.ndarray | None:
        """What Ravens' scripted expert would do now, or None if it gives up."""
        task = self._simulator.task
        poses = task.oracle(self._simulator).act(None, None) if task.goals else None
        return None if poses is None else encode_poses(poses)

    def _height_at(self, x: float, y: float) -> float:
        """The height at a point, from a ray. That takes microseconds, and a height map most of a second."""
        ((body, _, _, position, _),) = self._bullet.rayTest((x, y, CEILING), (x, y, 0))
        return position[2] if body >= 0 else 0.0

    def _observe(self) -> np.ndarray:
        return self._from_above(*IMAGE_SHAPE[:2]) if self._sees_image else self._objects()

    def _objects(self) -> np.ndarray:
        rows = np.zeros((MAX_OBJECTS[self._name], OBJECT_FEATURES), np.float32)
        for row, (body, (position, quaternion, size)) in enumerate(self._simulator.info.items()):
            if np.linalg.norm(position - CENTRE) < OUT_OF_SIGHT:
                yaw = self._bullet.getEulerFromQuaternion(quaternion)[2]
                colour = self._colour_of(body)
                rows[row] = (*position, np.cos(yaw), np.sin(yaw), *size, *colour)
        return rows.ravel()

    def _colour_of(self, body: int) -> tuple[float, ...]:
        return self._bullet.getVisualShapeData(body)[0][7][:3]

    def _from_above(self, height: int, width: int) -> np.ndarray:
        """The expert's camera, which is far enough to be orthographic and to cut the arm off, on fewer pixels."""
        camera = self._simulator.task.oracle_cams[0]
        focal_length = width * camera["position"][2]  # in pixels, for a view 1 m wide
        colour, _, _ = self._simulator.render_camera(
            camera | {"image_size": (height, width), "intrinsics": (focal_length,)}
        )
        return np.ascontiguousarray(colour)

    def render(self) -> np.ndarray | None:
        return self._from_above(240, 480) if self.render_mode else None

    def close(self) -> None:
        if self._bullet.isConnected():
            self._simulator.close()
