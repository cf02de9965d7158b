"""The global random generators of Python, NumPy and torch, as one."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch as th

from sb3_camrl.type_aliases import State


def random_state() -> State:
    version, words, next_gaussian = random.getstate()
    return {
        "python": [version, np.array(words), next_gaussian],
        "numpy": np.random.get_state(legacy=False),
        "torch": th.get_rng_state().numpy(),
        "cuda": [state.numpy() for state in th.cuda.get_rng_state_all()] if th.cuda.is_initialized() else [],
    }


def restore_random_state(state: State) -> None:
    version, words, next_gaussian = state["python"]
    random.setstate((version, tuple(words.tolist()), next_gaussian))
    np.random.set_state(state["numpy"])
    th.set_rng_state(th.from_numpy(state["torch"]))
    for device, device_state in enumerate(state["cuda"][: th.cuda.device_count()]):
        th.cuda.set_rng_state(th.from_numpy(device_state), device)


@contextmanager
def private_randomness(seed: int) -> Iterator[None]:
    """Seed the generators, and put them back afterwards so that training goes on as it would have."""
    before = random_state()
    try:
        random.seed(seed)
        np.random.seed(seed % 2**32)
        th.manual_seed(seed)
        yield
    finally:
        restore_random_state(before)


@contextmanager
def drawing_from(generator: th.Generator) -> Iterator[None]:
    """Torch's draws on the generator's device continue this stream, and not the global one."""
    device = generator.device
    default = th.cuda.default_generators[device.index or 0] if device.type == "cuda" else th.default_generator
    before = default.get_state()
    default.set_state(generator.get_state())
    try:
        yield
    finally:
        generator.set_state(default.get_state())
        default.set_state(before)
