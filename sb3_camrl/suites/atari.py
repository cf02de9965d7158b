"""Atari games with the standard preprocessing, whole episodes and true scores."""

from collections.abc import Sequence
from functools import partial

import gymnasium as gym
import numpy as np
from stable_baselines3.common.atari_wrappers import AtariWrapper

from sb3_camrl.multitask.checks import import_extra
from sb3_camrl.multitask.env import LIFE_LOST_KEY
from sb3_camrl.multitask.task_set import TaskSet
from sb3_camrl.suites.suite import chosen_names, suite_env
from sb3_camrl.type_aliases import Keywords, ResetResult, StepResult

ATARI10 = (
    *("YarsRevenge", "Jamesbond", "FishingDerby", "Venture", "DoubleDunk"),
    *("Kangaroo", "IceHockey", "ChopperCommand", "Krull", "Robotank"),
)
_ID_SUFFIX = "NoFrameskip-v4"


class AtariTask(gym.Wrapper):
    """Clipping and lost lives are left to the learner, or ``Monitor`` would log clipped scores of single lives."""

    def __init__(self, game: str, render_mode: str | None = None) -> None:
        import_extra("cv2", "atari")
        ale = import_extra("ale_py", "atari")
        ale.ALEInterface.setLoggerMode(ale.LoggerMode.Error)
        # With all 18 actions, an action means the same in every game.
        env = gym.make(game + _ID_SUFFIX, full_action_space=True, render_mode=render_mode, disable_env_checker=True)
        frames = gym.wrappers.ReshapeObservation(
            AtariWrapper(env, terminal_on_life_loss=False, clip_reward=False), (84, 84)
        )
        super().__init__(gym.wrappers.FrameStackObservation(frames, 4))
        self._ale = env.get_wrapper_attr("ale")

    def reset(self, *, seed: int | None = None, options: Keywords | None = None) -> ResetResult:
        observation, info = self.env.reset(seed=seed, options=options)
        self._lives = self._ale.lives()
        return observation, info

    def step(self, action: np.ndarray) -> StepResult:
        observation, reward, terminated, truncated, info = self.env.step(action)
        lost = 0 < info["lives"] < self._lives
        self._lives = info["lives"]
        return observation, reward, terminated, truncated, info | {LIFE_LOST_KEY: lost}


def _suite(suite: str, games: Sequence[str], render_mode: str | None, **arguments: object) -> gym.Env:
    return suite_env(suite, {game: partial(AtariTask, game) for game in games}, render_mode, arguments=arguments)


def atari10(render_mode: str | None = None) -> gym.Env:
    return _suite("Atari10-v0", ATARI10, render_mode)


def games(tasks: Sequence[str] = ("Pong", "Breakout"), render_mode: str | None = None) -> gym.Env:
    import_extra("ale_py", "atari")
    known = [name.removesuffix(_ID_SUFFIX) for name in gym.registry if name.endswith(_ID_SUFFIX)]
    names = chosen_names("An Atari game", tasks, known)
    return _suite("Atari-v0", names, render_mode, tasks=names)


def atari_suite(tasks: Sequence[str]) -> TaskSet:
    """Make a set of any Atari games, with the preprocessing and the settings of ``Atari10``.

    The games are NoFrameskip-v4 with all 18 actions, under SB3's ``AtariWrapper``: up to 30 no-ops, a frame skip of 4,
    and 84 x 84 in grey. Four frames are stacked. Episodes are whole games, and logs and evaluation show their true
    scores. Only the learner sees clipped rewards and lost lives, through ``reward_scale="sign"`` and
    ``terminal_on_life_loss=True``.

    :param tasks: Names such as ``["Pong", "Breakout"]``. The paper's ten are YarsRevenge, Jamesbond, FishingDerby,
        Venture, DoubleDunk, Kangaroo, IceHockey, ChopperCommand, Krull and Robotank.
    :return: A ``TaskSet``, which any of the models takes as ``tasks``
    """
    return TaskSet(games(tasks))
