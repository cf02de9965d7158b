"""What test_ray.py runs on a network of its own: ``local`` or ``cluster``."""

import contextlib
import io
import os
import signal
import sys
import time
from pathlib import Path

import gymnasium as gym
import pytest
import ray
from loopback import is_isolated
from patience import fix_the_agents_ports
from ray.cluster_utils import Cluster
from stable_baselines3.common.callbacks import BaseCallback

from sb3_camrl import CAMRL, ResumeCallback, TaskFault
from sb3_camrl.cli.main import COMMANDS
from sb3_camrl.compare import comparison

SETTINGS = {"seed": 0, "device": "cpu", "epoch_steps": 20, "learning_starts": 20, "train_freq": 10, "batch_size": 8}


class Reporting(gym.Wrapper):
    """Leaves word of where it runs."""

    def __init__(self, name):
        super().__init__(gym.make("Pendulum-v1"))
        self.file = Path(os.environ["FOLDER"], name)

    def reset(self, **kwargs):
        with self.file.open("a") as file:
            print(os.getpid(), ray.get_runtime_context().get_node_id(), file=file)
        return super().reset(**kwargs)

    def step(self, action):
        if self.file.with_name("broken").exists():
            raise OSError("The robot is gone.")
        return super().step(action)


class At(BaseCallback):
    def __init__(self, step, action):
        super().__init__()
        self.step, self.action = step, action

    def _on_step(self):
        if self.num_timesteps == self.step:
            self.action()
        return True


def homes(name):
    return [line.split() for line in Path(name).read_text().splitlines()]


def local():
    internals = ray._private  # noqa: SLF001
    internals.ray_constants.ENABLE_RAY_CLUSTER = True  # as after a user's own "import ray" on Linux
    internals.services.node_ip_address_from_perspective = lambda *_: pytest.fail("Ray sought an outward address.")
    gym.register("Mine-v0", Reporting, kwargs={"name": "a"})  # in this process only
    model = CAMRL(["Mine-v0", "Pendulum-v1"], n_workers=1, **SETTINGS)
    with pytest.raises(SystemExit, match=str(128 + signal.SIGTERM)):
        model.learn(400, [ResumeCallback("run"), At(80, lambda: os.kill(os.getpid(), signal.SIGTERM))])
    assert os.listdir("run") == ["checkpoint_80.zip"]
    assert model.replay_buffer["Mine-v0"].size() == 40
    assert int(homes("a")[0][0]) != os.getpid()
    assert [node["NodeManagerAddress"] for node in ray.nodes()] in (["127.0.0.1"], ["::1"])
    commands = [path.read_bytes() for path in Path("/proc").glob("[0-9]*/cmdline")]
    assert not any(b"dashboard/dashboard.py" in command for command in commands)
    Path("broken").touch()
    with pytest.raises(TaskFault, match="The robot is gone"):
        model.learn(40)
    a_compared_run_outlives_its_worker()


class Fatal(gym.Wrapper):
    """Ends its process, once."""

    def __init__(self):
        super().__init__(gym.make("Pendulum-v1", max_episode_steps=10))
        self.steps, self.mark = 0, Path(os.environ["FOLDER"], "died")

    def step(self, action):
        self.steps += 1
        if self.steps == 70 and not self.mark.exists():
            while not list(self.mark.parent.glob("out/checkpoints/*/*/checkpoint_50.zip")):  # it is on its way
                time.sleep(0.05)
            self.mark.touch()
            os._exit(9)
        return super().step(action)


def a_compared_run_outlives_its_worker():
    comparison.write_report = lambda folder: ""
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        entries = {"independent": {"algo": "A2C", "epoch_steps": 10}}
        results = comparison.run_comparison([Fatal], entries, "out", n_timesteps=100, seeds=1, eval_points=2, ray=True)
    assert (results.steps, results.records["independent", 1]["resumed_at"]) == ([50, 100], [50])
    assert "independent, seed 1: 51 of 100 steps" in printed.getvalue()


def cluster():
    nodes = Cluster(initialize_head=True, head_node_args={"num_cpus": 1, "include_dashboard": False})
    nodes.add_node(num_cpus=1)
    os.environ["RAY_ADDRESS"] = nodes.address
    tasks = {name: lambda name=name: Reporting(name) for name in "ab"}
    model = CAMRL(tasks, n_workers=2, **SETTINGS)
    kill = At(120, lambda: os.kill(int(homes("b")[0][0]), signal.SIGKILL))
    with pytest.warns(UserWarning, match=r"\['b'\] died, and is replaced"):
        assert model.learn(240, [ResumeCallback("run", save_freq=80), kill]).num_timesteps == 240
    assert [buffer.size() for buffer in model.replay_buffer.values()] == [120, 100]  # less what followed a checkpoint
    (_, a_node), (first_pid, b_node), (second_pid, _) = homes("a") + homes("b")
    assert a_node != b_node and first_pid != second_pid

    flags = "--ray --env Pendulum-v1 --algos camrl --seeds 2 -n 50 --eval-points 1 --final-episodes 1 --out out"
    COMMANDS["compare"](flags.split())
    assert len(Path("out/results.csv").read_text().splitlines()) == 3


if __name__ == "__main__":
    assert is_isolated(), "Start this through loopback.py."
    os.environ["FOLDER"] = os.getcwd()
    fix_the_agents_ports(ray)
    {"local": local, "cluster": cluster}[sys.argv[1]]()
    ray.shutdown()  # or this process would take the end of a cluster for a failure
