import itertools
from functools import partial

import numpy as np
import pytest
from gymnasium import spaces

from sb3_camrl import CAMRL, TaskSet
from sb3_camrl.multitask import memory
from tests.toys import Aim, Noise, small


@pytest.fixture
def container(tmp_path, monkeypatch):
    def limit_to(n_bytes, version=2):
        line, file = (
            ("0::/jobs/7", "jobs/memory.max") if version == 2 else ("4:memory:/", "memory/memory.limit_in_bytes")
        )
        (tmp_path / "own").write_text(f"5:cpu,cpuacct:/\n{line}\n")
        (tmp_path / file).parent.mkdir(exist_ok=True)
        (tmp_path / file).write_text(f"{n_bytes}\n")
        monkeypatch.setattr(memory, "_OWN_CGROUPS", tmp_path / "own")
        monkeypatch.setattr(memory, "_CGROUP_ROOT", tmp_path)

    return limit_to


@pytest.mark.parametrize("version", [1, 2])
def test_the_estimate_is_what_sb3_allocates_and_a_containers_limit_counts(container, version):
    model = small("SAC").learn(3)
    model.save("model")
    arrays = [value for buffer in model.replay_buffer.values() for value in vars(buffer).values()]
    allocated = sum(array.nbytes for array in arrays if isinstance(array, np.ndarray))
    container(allocated, version)
    small("SAC")
    container(allocated - 1, version)
    with pytest.raises(ValueError, match="Lower buffer_size"):
        small("SAC")
    loaded = CAMRL.load("model")
    assert loaded.predict(np.zeros(2), task="a")[0].shape == (1,)
    with pytest.raises(ValueError, match="Lower buffer_size"):
        loaded.learn(3)


@pytest.mark.parametrize(("algo", "setting"), [("SAC", "buffer_size"), ("PPO", "n_steps")])
def test_buffers_beyond_the_machine_are_refused(container, algo, setting):
    container("max")
    frames = partial(Noise, spaces.Box(0, 255, (4, 84, 84), np.uint8))
    with pytest.raises(ValueError, match=f"10 tasks need 56[45],.* GB.*Lower {setting}"):
        CAMRL(dict.fromkeys("abcdefghij", frames), algo, **{setting: 10**9})


def test_too_many_tasks_are_refused_before_any_is_made():
    assert len(TaskSet({str(index): Aim for index in range(512)})) == 512
    for tasks in ({str(index): None for index in range(513)}, itertools.repeat("Pendulum-v1")):
        with pytest.raises(ValueError, match="at most 512 tasks"):
            CAMRL(tasks)
