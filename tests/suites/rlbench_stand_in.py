"""A stand-in with RLBench 1.2's ids, keys, bounds and habits. It tests the adapter, and says nothing of RLBench."""

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

TASKS = [
    *("reach_target", "push_button", "pick_and_lift", "pick_up_cup", "put_knife_on_chopping_board"),
    *("take_money_out_safe", "put_money_in_safe", "take_umbrella_out_of_umbrella_stand", "stack_wine"),
    "slide_block_to_target",
]
ROBOT = {"joint_velocities": 7, "joint_positions": 7, "joint_forces": 7, "gripper_open": 1, "gripper_pose": 7}
ROBOT |= {"gripper_joint_positions": 2, "gripper_touch_forces": 6}
CAMERAS = ["left_shoulder_rgb", "right_shoulder_rgb", "wrist_rgb", "front_rgb"]


class StandIn(gym.Env):
    """The first joint succeeds past 0.25 and fails past -0.25. Nothing else ends an episode."""

    def __init__(self, state_size, vision):
        self.sizes, self.cameras = ROBOT | {"task_low_dim_state": state_size}, CAMERAS if vision else []
        self.observation_space = gym.spaces.Dict(
            {key: gym.spaces.Box(-np.inf, np.inf, (size,)) for key, size in self.sizes.items()}
            | {key: gym.spaces.Box(0, 255, (128, 128, 3), np.uint8) for key in self.cameras}
        )
        self.action_space = gym.spaces.Box(np.float32([-0.1] * 7 + [0]), np.float32([0.1] * 7 + [0.04]))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        np.random.seed(seed)
        self.now = {key: np.random.random(size).astype(np.float32) for key, size in self.sizes.items()}
        self.now |= {key: np.full((128, 128, 3), index, np.uint8) for index, key in enumerate(self.cameras)}
        self.now["joint_positions"][:] = 0
        return self.observe(), {"text_descriptions": ["turn the first joint"]}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.last_action = action
        self.now["joint_positions"] += action[:7]
        angle = self.now["joint_positions"][0]
        return self.observe(), float(angle > 0.25), bool(abs(angle) > 0.25), False, {}

    def observe(self):
        return {key: value.copy() for key, value in self.now.items()}


def specs():
    return [
        EnvSpec(f"rlbench/{task}-{mode}-v0", StandIn, kwargs={"state_size": 3 + 7 * index, "vision": mode == "vision"})
        for index, task in enumerate([*TASKS, "open_drawer"])
        for mode in ("state", "vision")
    ]
