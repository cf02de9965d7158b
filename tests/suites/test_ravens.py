"""Set RAVENS_CHECKOUT to the path of a clone of Ravens to run all of these, which takes some minutes."""

import os
import subprocess
import sys
from contextlib import closing
from itertools import count
from pathlib import Path

import numpy as np
import pytest

from benchmarks.simulators.ravens_experts import encoded_episode, plain_rewards
from sb3_camrl import CAMRL, TaskSet, ravens_suite
from sb3_camrl.suites.ravens.actions import decode_action, encode_poses
from sb3_camrl.suites.ravens.task import RavensTask
from tests.suites.examples import run_example
from tests.toys import ROOT

CHECKOUT = os.environ.get("RAVENS_CHECKOUT") and str(Path(os.environ["RAVENS_CHECKOUT"]).resolve())
needs_checkout = pytest.mark.skipif(not CHECKOUT, reason="RAVENS_CHECKOUT is not set")
TASKS = [
    *("block-insertion", "place-red-in-green", "towers-of-hanoi", "align-box-corner", "stack-block-pyramid"),
    *("palletizing-boxes", "assembling-kits", "packing-boxes", "manipulating-rope", "sweeping-piles"),
]
CORNER = np.float32([0.9, 0.9, 0, 0.9, 0.8, 0])


def task(name, render_mode=None, **settings):
    return closing(ravens_suite(CHECKOUT, [name], **settings).make_task(name, render_mode))


def test_an_action_is_two_poses_in_the_workspace():
    action = [-1, 1, 0, 0.5, -0.5, 0.5]
    poses = decode_action(action, height_at=lambda x, y: x / 10)
    np.testing.assert_allclose(np.concatenate(poses["pose0"]), [0.25, 0.5, 0.025, 0, 0, 0, 1])
    np.testing.assert_allclose(np.concatenate(poses["pose1"]), [0.625, -0.25, 0.0625, 0, 0, 0.5**0.5, 0.5**0.5])
    np.testing.assert_allclose(encode_poses(poses), action, atol=1e-7)
    for bad in (np.zeros(4), np.full(6, np.nan)):
        with pytest.raises(ValueError, match="6 finite numbers"):
            decode_action(bad, height_at=max)


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({}, ValueError, "git clone https://github.com/google-research/ravens"),
        ({"checkout": "nowhere"}, FileNotFoundError, r"git clone https://\S+/ravens \S+/nowhere$"),
        ({"checkout": ["block-insertion"]}, TypeError, "checkout must be the path"),
        ({"tasks": ["block_insertion"]}, ValueError, "Did you mean 'block-insertion'"),
        ({"observation": "depth"}, ValueError, "observation must be"),
    ],
)
def test_bad_input_is_named(settings, error, message):
    with pytest.raises(error, match=message):
        ravens_suite(**settings)


def test_a_copy_without_the_assets_is_refused():
    Path("copy/ravens/environments").mkdir(parents=True)
    Path("copy/ravens/environments/environment.py").touch()
    with pytest.raises(FileNotFoundError, match=r"ur5\.urdf.*git clone"):
        ravens_suite("copy")


@needs_checkout
@pytest.mark.parametrize("name", TASKS)
def test_the_expert_scores_the_same_through_the_encoding(name):
    with task(name) as env:
        episode = encoded_episode(env, seed=0)
    assert sum(episode.rewards) == pytest.approx(sum(plain_rewards(CHECKOUT, name, seed=0)), abs=0.01)
    assert episode.success


@needs_checkout
def test_poses_are_enough_to_solve_a_task_and_the_image_shows_them():
    with task("block-insertion") as env, task("block-insertion", "rgb_array", observation="image") as camera:
        fixture, block = env.reset(seed=2)[0].reshape(2, 11)
        image, _ = camera.reset(seed=2)
        rows, columns = np.nonzero(image[..., 0] > 2.0 * image[..., 1])  # the block is red
        seen_at = 0.25 + rows.mean() / 96, columns.mean() / 96 - 0.5
        assert np.linalg.norm(seen_at - block[:2]) < 0.04
        assert camera.observation_space.contains(image) and camera.render().shape == (240, 480, 3)

        turn = np.angle(complex(*fixture[3:5]) / complex(*block[3:5])) / np.pi
        pick, place = ((each[:2] - [0.5, 0]) / [0.25, 0.5] for each in (block, fixture))
        assert env.step(np.float32([*pick, 0, *place, turn]))[1:] == (1.0, True, False, {"success": True})


@needs_checkout
def test_ravens_step_limit_truncates_and_one_seed_fixes_later_episodes():
    with task("align-box-corner") as env:
        first, second = ([env.reset(seed=seed)[0].tolist() for seed in (0, None)] for _ in range(2))
        assert first == second and first[0] != first[1]
        assert [env.step(CORNER)[2:4] for _ in range(3)] == [(False, False), (False, False), (False, True)]


@needs_checkout
def test_a_table_with_no_room_is_laid_out_again():
    def crowded_once():
        env, packing = RavensTask(CHECKOUT, "packing-boxes", "poses"), sys.modules["ravens.tasks"].PackingBoxes
        find_room, calls = packing.get_random_pose, count()
        packing.get_random_pose = lambda *arguments: (None, None) if next(calls) == 1 else find_room(*arguments)
        return env

    with closing(TaskSet({"crowded": crowded_once}, isolate=True).make_task("crowded")) as env:
        assert env.reset(seed=0)[0].any()


@needs_checkout
def test_a_push_of_no_length_is_harmless():
    with task("sweeping-piles") as env:
        env.reset(seed=0)
        observation, _, terminated, _, _ = env.step(np.zeros(6, np.float32))
    assert np.isfinite(observation).all() and not terminated


@needs_checkout
def test_the_docs_example_trains_and_loads(monkeypatch):
    Path("ravens").symlink_to(CHECKOUT)
    variables = run_example("ravens_suite", 20, monkeypatch)
    assert variables["info"]["success"]
    model = variables["model"]
    assert all(each._n_updates for each in model.models.values())
    model.save("model")
    assert CAMRL.load("model").evaluate(1) == model.evaluate(1)


@needs_checkout
def test_camrl_trains_on_images():
    suite = ravens_suite(CHECKOUT, ["block-insertion", "align-box-corner"], observation="image")
    assert all(each._n_updates for each in CAMRL(suite, "A2C", n_steps=2, seed=0).learn(4).models.values())


@needs_checkout
def test_all_ten_load_and_no_simulator_enters_this_process():
    script = f"import sys, sb3_camrl; print(*sb3_camrl.ravens_suite({CHECKOUT!r}).names); print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True, check=True)
    names, modules = (line.split() for line in done.stdout.splitlines())
    assert names == TASKS and not {"pybullet", "ravens", "rlbench", "tensorflow"} & set(modules)
