import io
import itertools
import json
import os
import shutil
import threading
import zipfile
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
import torch as th
from stable_baselines3 import A2C
from stable_baselines3.common.env_util import make_vec_env

from sb3_camrl import CAMRL, Independent, ResumeCallback, TaskSet, __version__
from tests.toys import ALGOS, BASELINES, OTHER_OFF_POLICY, ROOT, Aim, aims, small, stored, stored_in, weights


@pytest.mark.parametrize(
    ("cls", "algo"),
    [*itertools.product([CAMRL, Independent], ALGOS), *itertools.product([CAMRL], OTHER_OFF_POLICY), *BASELINES],
)
def test_everything_comes_back_and_trains_on(algo, cls):
    model = small(algo, cls=cls, normalize_obs=True, reward_scale="auto", learning_rate=lambda _: np.float64(1e-3))
    model.learn(180).save("lam0.5")
    loaded = cls.load("lam0.5", device="cpu")
    assert os.listdir() == ["lam0.5.zip"]
    assert th.equal(weights(loaded), weights(model))
    np.testing.assert_equal(stored(loaded), stored_in("lam0.5.zip"))
    assert loaded.evaluate(2) == model.evaluate(2)
    assert loaded.learn(120, reset_num_timesteps=False).num_timesteps == 300


def test_load_changes_settings_and_takes_streams_and_any_number_of_envs():
    stream = io.BytesIO()
    small("SAC", priors=[1, 2, 3], preset="paper").save(stream)
    env = make_vec_env(TaskSet(aims()).make_env, 2)
    loaded = CAMRL.load(stream, env, custom_objects={"target_entropy": 7}, gamma=0.5, ent_coef=0.1, radius=0.2)
    assert (loaded.models["a"].target_entropy, loaded.models["a"].gamma) == (7, 0.5)
    assert (loaded.settings["radius"], loaded.settings["anchor"]) == (0.2, "sum")
    assert loaded.replay_buffer is None and loaded.predict(env.reset())[0].shape == (2, 1)
    with pytest.raises(ValueError, match="multiple of 3"):
        loaded.learn(10)


def test_tasks_that_cannot_be_stored_are_given_again():
    lock = threading.Lock()
    tasks = {"locked": lambda: lock and Aim(), "plain": Aim}
    small("A2C", tasks).save("model")
    loaded = CAMRL.load("model")
    assert loaded.get_env() is None and loaded.predict(np.zeros(2), task="locked")[0].shape == (1,)
    with pytest.raises(ValueError, match=r"load\(path, tasks="):
        loaded.learn(20)
    assert CAMRL.load("model", tasks=tasks).learn(20).num_timesteps == 20
    with pytest.raises(ValueError, match="in this order"):
        CAMRL.load("model", tasks=dict(reversed(tasks.items())))
    with pytest.raises(ValueError, match="'plain' had the spaces"):
        CAMRL.load("model", tasks=tasks | {"plain": lambda: Aim(size=1)})


@pytest.mark.parametrize("failure", [OSError("No space left on device"), KeyboardInterrupt()])
def test_a_failed_save_leaves_the_old_file_whole(failure, monkeypatch):
    model = small("A2C")
    model.save("model")
    before, write = Path("model.zip").read_bytes(), zipfile.ZipFile.writestr

    def fail_midway(archive, name, data):
        if name == "parameters.pth":
            raise failure
        write(archive, name, data)

    monkeypatch.setattr(zipfile.ZipFile, "writestr", fail_midway)
    with pytest.raises(type(failure)):
        model.learn(30).save("model")
    assert os.listdir() == ["model.zip"] and Path("model.zip").read_bytes() == before


def test_a_folder_of_the_same_name_does_not_hide_the_file():
    Path("run").mkdir()
    small("A2C").save("run")
    assert CAMRL.load("run").task_names == ["a", "b", "c"]


def test_a_file_names_the_release_that_wrote_it():
    small("A2C").save("model")
    manifest = json.loads(zipfile.ZipFile("model.zip").read("manifest.json"))
    assert manifest["sb3_camrl_version"] == __version__
    with zipfile.ZipFile("newer.zip", "w") as archive:
        archive.writestr("manifest.json", json.dumps(manifest | {"version": 99, "sb3_camrl_version": "7.1.0"}))
    with pytest.raises(ValueError, match=r"Upgrade sb3_camrl to 7\.1\.0"):
        CAMRL.load("newer")


def test_bad_files_are_refused_by_name():
    small("A2C").save("good")
    content = Path("good.zip").read_bytes()
    middle = zipfile.ZipFile("good.zip").getinfo("parameters.pth").header_offset + 999
    Path("cut.zip").write_bytes(content[:-100])
    Path("flipped.zip").write_bytes(content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :])
    A2C("MlpPolicy", "CartPole-v1").save("foreign")
    with zipfile.ZipFile("newer.zip", "w") as archive:
        archive.writestr("manifest.json", json.dumps({"format": "sb3_camrl", "version": 99}))
    for name, cause in {"cut": "damaged", "flipped": "damaged", "foreign": "not saved by", "newer": "Upgrade"}.items():
        with pytest.raises(ValueError, match=f"{name}.zip.*{cause}"):
            CAMRL.load(name)
    with pytest.raises(ValueError, match="'camrl', not a model of 'independent'"):
        Independent.load("good")


@pytest.mark.parametrize("buffer_size", [30, 100_000])
def test_replay_buffers_come_back_without_their_empty_rows(buffer_size):
    model = small("SAC", buffer_size=buffer_size).learn(150)
    model.save_replay_buffer("replay")
    other = small("SAC", buffer_size=buffer_size)
    other.load_replay_buffer("replay")
    assert Path("replay.pkl").stat().st_size < 20_000
    for name, buffer in model.replay_buffer.items():
        restored = other.replay_buffer[name]
        assert (restored.pos, restored.full) == (buffer.pos, buffer.full)
        np.testing.assert_array_equal(restored.next_observations, buffer.next_observations)
    with pytest.raises(ValueError, match="buffer_size"):
        small("SAC", buffer_size=20).load_replay_buffer("replay")


def test_any_flipped_bit_is_refused_by_name_or_changes_nothing():
    model, rng, refused = small("A2C").learn(60), np.random.default_rng(0), 0
    model.save("good")
    content = Path("good.zip").read_bytes()
    for position in [*rng.integers(len(content), size=30), *-rng.integers(1, 600, size=30)]:  # the end is the index
        changed = bytearray(content)
        changed[position] ^= 1 << int(rng.integers(8))
        Path("bad.zip").write_bytes(changed)
        try:
            assert th.equal(weights(CAMRL.load("bad", device="cpu")), weights(model))
        except ValueError as error:
            assert "bad.zip is damaged" in str(error)
            refused += 1
    assert refused > 30


def test_a_checkpoint_of_format_1_opens_whole_and_resumes(capsys):
    """Never regenerate these files: they stand for what users have on disk."""
    shutil.copytree(ROOT / "tests" / "fixtures" / "format_1", "run")
    expected = json.loads(Path("run/expected.json").read_text())
    model = CAMRL.load("run/checkpoint_270.zip", device="cpu")
    assert (model.task_names, model.num_timesteps) == (list(expected["actions"]), 270)
    np.testing.assert_allclose(model.transfer_matrix, expected["transfer_matrix"])
    for task, observation in expected["observations"].items():
        action, _ = model.predict(np.array(observation), task=task, deterministic=True)
        np.testing.assert_allclose(action, expected["actions"][task], atol=1e-5)
    assert not model.settings["fresh_anchors"]  # as it was trained
    model.learn(300, ResumeCallback("run"))
    assert "Resumed from" in capsys.readouterr().out and model.replay_buffer["Pendulum-v1"].pos == 150


def test_a_pools_file_holds_what_its_members_share_once_and_loads_it_apart():
    wide = {"policy_kwargs": {"net_arch": [128, 128]}}
    small(pooling=False, **wide).learn(150).save("apart")
    model = small(pooling=[["a", "b", "c"]], **wide).learn(150)
    model.save("pool")
    assert os.path.getsize("pool.zip") < 0.7 * os.path.getsize("apart.zip")
    loaded = CAMRL.load("pool", pooling=False)
    tensors = []
    for name, own in loaded.models.items():
        th.testing.assert_close(own.get_parameters(), model.models[name].get_parameters(), atol=0, rtol=0)
        tensors += [*own.policy.parameters(), *(each["exp_avg"] for each in own.actor.optimizer.state.values())]
    assert len({each.data_ptr() for each in tensors}) == len(tensors)


@pytest.mark.parametrize(("stored", "fits"), [({}, False), ({"activation_fn": th.nn.ReLU}, True)])
@pytest.mark.parametrize("by_task", [False, True])
def test_a_files_weights_are_set_only_under_the_units_that_they_learned_with(stored, fits, by_task):
    given = {"policy_kwargs": {"net_arch": [8, 8]} | stored}
    saved = small("PPO", seed=1, **{"task_kwargs": dict.fromkeys("abc", given)} if by_task else given)
    saved.save("model")
    model = small("PPO", policy_kwargs={"net_arch": [8, 8], "activation_fn": th.nn.ReLU})
    with nullcontext() if fits else pytest.raises(ValueError, match="'a' learned with Tanh units, and it has"):
        model.set_parameters("model")
    assert th.equal(weights(model), weights(saved)) == fits
