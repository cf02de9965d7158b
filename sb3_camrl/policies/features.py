"""From a task-set env's observation to what a network takes: the task's one-hot, then the state's features."""

import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, CombinedExtractor, FlattenExtractor, NatureCNN

from sb3_camrl.multitask.spaces import OBS_KEY, TASK_KEY
from sb3_camrl.type_aliases import Keywords


class TaskFeatures(BaseFeaturesExtractor):
    """Runs an ordinary extractor on the observation without its task id.

    :param extractor_class: SB3's default, ``FlattenExtractor``, stands for whichever suits the observation.
    """

    def __init__(
        self, space: spaces.Space, extractor_class: type[BaseFeaturesExtractor], extractor_kwargs: Keywords
    ) -> None:
        if not isinstance(space, spaces.Dict) or TASK_KEY not in space.spaces:
            raise ValueError(
                f"This policy needs the env of a task set, such as TaskSet(tasks).make_env(), not {space}."
            )
        parts = {key: part for key, part in space.items() if key != TASK_KEY}
        state_space = parts[OBS_KEY] if list(parts) == [OBS_KEY] else spaces.Dict(parts)
        if extractor_class is FlattenExtractor and isinstance(state_space, spaces.Dict):
            extractor_class = CombinedExtractor
        elif extractor_class is FlattenExtractor and is_image_space(state_space):
            extractor_class = NatureCNN
        extractor = extractor_class(state_space, **extractor_kwargs)
        n_tasks = spaces.flatdim(space[TASK_KEY])
        super().__init__(space, n_tasks + extractor.features_dim)
        self.extractor = extractor
        self.n_tasks = n_tasks
        self._state_keys = list(parts) if isinstance(state_space, spaces.Dict) else None

    def forward(self, observations: dict[str, th.Tensor]) -> th.Tensor:
        keys = self._state_keys
        state = self.extractor(observations[OBS_KEY] if keys is None else {key: observations[key] for key in keys})
        positions = th.arange(self.n_tasks, device=state.device)
        newest = (observations[TASK_KEY] * positions).argmax(dim=1, keepdim=True)  # frame stacking repeats the one-hot
        return th.cat([(newest == positions).to(state.dtype), state], dim=1)
