"""The signed permutations of a mirror symmetry, and the spaces that they fit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from numpy.typing import ArrayLike
from stable_baselines3.common.preprocessing import is_image_space

from sb3_camrl.multitask.spaces import OBS_KEY, Observation, by_key
from sb3_camrl.type_aliases import Keywords


class SignedPermutation:
    """``(M x)[i] = signs[i] * x[permutation[i]]``, where M is its own inverse.

    :param name: For errors, what stands before and after "_signs" in the name of the setting
    """

    def __init__(self, name: tuple[str, str], signs: ArrayLike | None, permutation: ArrayLike | None) -> None:
        signs_name = f"{name[0]}_signs{name[1]}"
        order_name = f"{name[0]}_permutation{name[1]}"
        if signs is None and permutation is None:
            raise ValueError(f"Give {signs_name}, {order_name} or both.")
        self.name = order_name if signs is None else signs_name
        self.signs = (
            np.ones(np.size(np.asarray(permutation)), int) if signs is None else _whole_numbers(signs_name, signs)
        )
        self.size = len(self.signs)
        self.order = np.arange(self.size) if permutation is None else _whole_numbers(order_name, permutation)
        if len(self.order) != self.size:
            raise ValueError(f"{signs_name} has {self.size} entries, and {order_name} has {len(self.order)}.")
        for entry, (sign, source) in enumerate(zip(self.signs, self.order, strict=True)):
            if abs(sign) != 1:
                raise ValueError(f"Entry {entry} of {signs_name} must be 1 or -1, not {sign}.")
            if not 0 <= source < self.size or self.order[source] != entry:
                raise ValueError(
                    f"Entry {entry} of {order_name} is {source}, so there must be an entry {source} that is {entry}: "
                    "mirroring twice changes nothing."
                )
            if self.signs[source] != sign:
                raise ValueError(f"Entries {entry} and {source} change places, so {signs_name} must be equal in both.")

    def own_entries(self, padded: Sequence[int], shape: Sequence[int]) -> np.ndarray:
        """Where a task's entries lie in a flattened row: a grid is padded axis by axis, anything else at the end."""
        if len(padded) == len(shape) > 1 and np.all(np.less_equal(shape, padded)):
            return np.ravel_multi_index(tuple(np.indices(shape)), padded).ravel()
        return np.arange(self.size)

    def __call__(self, rows: Any, shape: Sequence[int] = ()) -> Any:
        """Mirror an array or a tensor of shape (rows, ...). Padding stays.

        :param shape: Of a row without padding
        """
        flat = rows.reshape(len(rows), -1)
        own = self.own_entries(rows.shape[1:], shape)
        is_tensor = isinstance(flat, th.Tensor)
        mirrored, signs = (flat.clone(), flat.new_tensor(self.signs)) if is_tensor else (flat.copy(), self.signs)
        mirrored[:, own] = flat[:, own[self.order]] * signs
        return mirrored.reshape(rows.shape)

    def check_size(self, size: int, what: str) -> None:
        if size != self.size:
            raise ValueError(f"{self.name} has {self.size} entries, and the task has {size} {what}.")


def _whole_numbers(setting: str, values: ArrayLike) -> np.ndarray:
    array = np.ravel(values)
    if not array.size or array.dtype.kind not in "iuf" or not np.isfinite(array).all() or (array % 1).any():
        raise ValueError(f"{setting} must be a sequence of whole numbers, not {values!r}.")
    return array.astype(int)


@dataclass(frozen=True)
class Symmetry:
    """
    :param observation: One map for each key
    :param keyed: The observations are Dicts
    :param shapes: By key, of the task's own observations, once the task is known
    """

    observation: dict[str, SignedPermutation]
    action: SignedPermutation
    keyed: bool
    shapes: dict[str, list[int]] = field(default_factory=dict)

    @classmethod
    def parse(cls, obs_signs: Any, action_signs: Any, obs_permutation: Any, action_permutation: Any) -> "Symmetry":
        action = SignedPermutation(("action", ""), action_signs, action_permutation)
        given = [each for each in (obs_signs, obs_permutation) if each is not None]
        if not any(isinstance(each, Mapping) for each in given):
            return cls({OBS_KEY: SignedPermutation(("obs", ""), obs_signs, obs_permutation)}, action, keyed=False)
        if not all(isinstance(each, Mapping) for each in given):
            raise ValueError("For Dict observations, both obs_signs and obs_permutation must be dicts by key.")
        signs = obs_signs or {}
        orders = obs_permutation or {}
        maps = {
            key: SignedPermutation(("obs", f"[{key!r}]"), signs.get(key), orders.get(key))
            for key in {**signs, **orders}
        }
        return cls(maps, action, keyed=True)

    def arguments(self) -> Keywords:
        """The arguments of ``parse`` as plain values, which a checkpoint can compare."""
        signs = {key: each.signs.tolist() for key, each in self.observation.items()}
        orders = {key: each.order.tolist() for key, each in self.observation.items()}
        return {
            "obs_signs": signs if self.keyed else signs[OBS_KEY],
            "action_signs": self.action.signs.tolist(),
            "obs_permutation": orders if self.keyed else orders[OBS_KEY],
            "action_permutation": self.action.order.tolist(),
        }

    def observations(self, batch: Observation) -> Observation:
        """M_s s, for raw observations that may be padded."""
        mirrored = {key: self.observation[key](rows, self.shapes.get(key, ())) for key, rows in by_key(batch).items()}
        return mirrored if self.keyed else mirrored[OBS_KEY]

    def actions(self, batch: Any, space: spaces.Space) -> Any:
        """M_a a. Box actions may be padded or scaled to [-1, 1], since their bounds are mirror images too."""
        if not isinstance(space, spaces.Discrete):
            return self.action(batch)
        order = batch.new_tensor(self.action.order) if isinstance(batch, th.Tensor) else self.action.order
        return order[(batch - int(space.start)) % self.action.size] + int(space.start)

    def of_task(self, observations: spaces.Space, actions: spaces.Space) -> "Symmetry":
        """Raises unless it can be a symmetry of a task whose own spaces these are."""
        parts = by_key(observations)
        if isinstance(observations, spaces.Dict) != self.keyed or parts.keys() != self.observation.keys():
            wanted = f"a dict with the keys {list(parts)}" if isinstance(observations, spaces.Dict) else "a sequence"
            raise ValueError(f"obs_signs must be {wanted}, since the task observes {observations}.")
        for key, part in parts.items():
            own = self.observation[key]
            if not isinstance(part, spaces.Box) or is_image_space(part):
                raise ValueError(f"{own.name} can mirror only a Box that is no image, not {part}.")
            own.check_size(part.low.size, "observation entries")
            if part.low.dtype.kind in "ub" and (own.signs < 0).any():
                raise ValueError(f"Entry {own.signs.argmin()} of {own.name} is -1, and {part} has no negative numbers.")
        self._check_actions(actions)
        return replace(self, shapes={key: list(part.shape) for key, part in parts.items()})

    def _check_actions(self, space: spaces.Space) -> None:
        if isinstance(space, spaces.Discrete):
            if (self.action.signs < 0).any():
                raise ValueError("Discrete actions have no sign. Give action_permutation in place of action_signs.")
            self.action.check_size(int(space.n), "actions")
        elif isinstance(space, spaces.Box):
            self.action.check_size(space.low.size, "action entries")
            bounds = np.stack([space.low.ravel(), space.high.ravel()])
            images = np.sort(self.action(bounds), axis=0)
            for entry in np.flatnonzero(~np.isclose(images, bounds).all(axis=0)):
                raise ValueError(
                    f"Action entry {entry} has the bounds {bounds[:, entry].tolist()}, which the mirror turns into "
                    f"{images[:, entry].tolist()}. Rescale the task's actions to bounds that are symmetric."
                )
        else:
            raise ValueError(f"A mirror needs Box or Discrete actions, not {space}.")
