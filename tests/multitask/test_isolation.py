import ctypes
import gc
import multiprocessing
import os
import pickle
import select
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import closing
from functools import partial
from pathlib import Path
from types import ModuleType

import cloudpickle
import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium.envs.registration import EnvSpec
from stable_baselines3.common.vec_env import SubprocVecEnv

from sb3_camrl import CAMRL, Independent, ResumeCallback, TaskFamily, TaskFault, TaskSet
from tests.toys import Aim, aims, small, weights

WORLD = {"owner": None}


class Solitary(Aim):
    """A simulator with global state: the env made last in a process takes the world over."""

    def __init__(self, sign=1):
        super().__init__(sign)
        WORLD["owner"], self.pid = self, os.getpid()

    def step(self, action):
        assert WORLD["owner"] is self, "another env took the world"
        return super().step(action)

    def draw(self):
        return np.random.random()

    def start_helper(self):
        return subprocess.Popen(["sleep", "600"]).pid

    def interrupt(self, pid):
        os.kill(pid, signal.SIGUSR1)
        while not Path("interrupted").exists():
            os.sched_yield()
        return "stale"

    def close(self):
        Path(f"closed-{self.pid}").touch()


def crash():
    os.kill(os.getpid(), signal.SIGKILL)


def hang():
    ctypes.PyDLL(None).sleep(600)  # with the GIL held, as a simulator's C code would


def fail():
    raise KeyError("no such joint")


class Breaks(Solitary):
    """Breaks in its seventh step, once for all envs."""

    def __init__(self, how):
        super().__init__()
        self.how = how

    def step(self, action):
        if self.steps_taken == 6 and not Path("broken").exists():
            Path("broken").write_text(str(self.pid))
            self.how()
        return super().step(action)


def isolated_env(source, **settings):
    return closing(TaskSet({"only": source}, isolate=True, **settings).make_task("only"))


def ends(pid):
    """Waits for the process to end. It may stay a zombie, if nothing collects orphans here."""
    for _ in range(600):
        state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
        if not state or state.startswith("Z"):
            return True
        select.select([], [], [], 0.05)
    os.kill(pid, signal.SIGKILL)
    return False


@pytest.fixture(autouse=True, scope="module")
def end_processes():
    yield
    gc.collect()


def test_the_reward_threshold_of_an_isolated_task_is_known():
    assert TaskSet({"cart": "CartPole-v1"}, isolate=True).spec_thresholds == {"cart": (475, 500)}


def test_training_and_evaluation_are_the_same_to_the_bit():
    here, apart = (small("PPO", TaskSet(aims(), isolate=isolate)).learn(180) for isolate in (False, True))
    assert th.equal(weights(here), weights(apart))
    assert here.evaluate(2) == apart.evaluate(2)


def test_a_simulator_with_global_state_needs_it():
    tasks = {"a": Solitary, "b": partial(Solitary, -1)}
    with pytest.raises(TaskFault, match="another env took the world"):
        small("A2C", tasks).learn(40)
    WORLD["owner"] = None
    small("A2C", TaskSet(tasks, isolate=True), envs_per_task=2).learn(40).evaluate(1)
    assert WORLD["owner"] is None  # not even to read the spaces


@pytest.mark.parametrize(
    ("how", "reason"), [(crash, "died, with exit code -9"), (hang, "timeout of 2 s"), (fail, "no such joint")]
)
def test_a_broken_process_is_set_aside(how, reason):
    tasks = {"good": Solitary, "bad": partial(Breaks, how)}
    model = small("A2C", TaskSet(tasks, isolate=True, timeout=2 if how is hang else None), on_fault="set_aside")
    with pytest.warns(UserWarning, match="'bad'"):
        model.learn(80)
    assert list(model.set_aside) == ["bad"] and reason in model.set_aside["bad"]
    assert model.models["good"]._n_updates > model.models["bad"]._n_updates
    assert how is fail or ends(int(Path("broken").read_text()))
    assert not model.learn(40).set_aside  # in a new process


def test_a_crash_raises_by_default_and_the_model_trains_on():
    model = small("A2C", TaskSet({"good": Solitary, "bad": partial(Breaks, crash)}, isolate=True))
    with pytest.raises(TaskFault, match="'bad'"):
        model.learn(80)
    assert model.learn(40, reset_num_timesteps=False).num_timesteps > 40


@pytest.mark.parametrize(("how", "error"), [(crash, ChildProcessError), (hang, TimeoutError), (fail, KeyError)])
def test_a_factory_that_breaks_names_its_task(how, error):
    with pytest.raises(error, match="'odd'"):
        CAMRL(TaskSet({"odd": how}, isolate=True, timeout=0.5 if how is hang else None))


def test_closing_or_dropping_an_env_ends_its_processes():
    tasks = TaskSet({"a": Solitary}, isolate=True)
    closed, dropped = tasks.make_task("a"), tasks.make_task("a")
    pids = [env.get_wrapper_attr("pid") for env in (closed, dropped)]
    helpers = [env.get_wrapper_attr("start_helper")() for env in (closed, dropped)]
    closed.close()
    del dropped
    assert all(map(ends, pids + helpers)) and Path(f"closed-{pids[0]}").exists()
    with pytest.raises(ChildProcessError, match="'a' has ended"):
        closed.step(closed.action_space.sample())


class Stuck(Solitary):
    def step(self, action):
        Path("stuck").write_text(str(self.pid))
        os.kill(multiprocessing.parent_process().pid, signal.SIGKILL)
        hang()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux signals the end of a pipe")
def test_a_hung_process_ends_with_its_killed_owner(monkeypatch):
    """The owner is a worker of a ``SubprocVecEnv``, which as a daemon may not normally have children."""
    make_env, folder = TaskSet({"a": Stuck}, isolate=True).make_env, os.getcwd()

    def owned():
        os.environ["TMPDIR"] = tempfile.tempdir = folder  # a killed process cannot clean up
        return make_env()

    env = SubprocVecEnv([owned])
    env.reset()
    env.step_async(np.zeros((1, 1), np.float32))
    env.processes[0].join()
    assert ends(int(Path("stuck").read_text()))


def test_the_script_is_not_run_again_but_its_ids_are_known(monkeypatch):
    Path("script.py").write_text("raise SystemExit('a script with no main guard was run again')")
    script = ModuleType("__main__")
    script.__file__ = str(Path("script.py").resolve())
    monkeypatch.setitem(sys.modules, "__main__", script)
    monkeypatch.setattr(gym, "registry", {"Mine-v0": EnvSpec("Mine-v0", Aim, kwargs={"size": 7})})
    assert TaskSet({"a": lambda: gym.make("Mine-v0")}, isolate=True).observation_space.shape == (7,)


def test_signals_are_left_to_the_run():
    def interrupt(*_):
        Path("interrupted").touch()
        raise KeyboardInterrupt

    with isolated_env(Solitary) as env:
        pid = env.get_wrapper_attr("pid")
        assert os.getpgid(pid) != os.getpgid(0)  # which a terminal sends Ctrl-C to
        os.kill(pid, signal.SIGTERM)
        before = signal.signal(signal.SIGUSR1, interrupt)
        with pytest.raises(KeyboardInterrupt):
            env.get_wrapper_attr("interrupt")(os.getpid())
        signal.signal(signal.SIGUSR1, before)
        assert env.get_wrapper_attr("pid") == pid  # and not the answer to the interrupted call


def test_attributes_frames_and_variables_cross_over(monkeypatch):
    plain = gym.make("Pendulum-v1", g=3.0, render_mode="rgb_array")
    with closing(TaskSet("Pendulum-v1", isolate=True).make_task("Pendulum-v1", "rgb_array")) as env:
        assert env.set_wrapper_attr("g", 3.0) and env.has_wrapper_attr("g") and not env.has_wrapper_attr("h")
        for each in (plain, env):
            each.reset(seed=1)
            each.step(np.ones(1, np.float32))
        np.testing.assert_array_equal(env.get_wrapper_attr("state"), plain.unwrapped.state)
        np.testing.assert_array_equal(env.render(), plain.render())
    monkeypatch.setenv("AIM_SIZE", "7")
    assert TaskSet({"a": lambda: Aim(size=int(os.environ["AIM_SIZE"]))}, isolate=True).observation_space.shape == (7,)


def test_global_generators_differ_until_a_reset_seeds_them():
    with isolated_env(Solitary) as first, isolated_env(Solitary) as second:
        assert first.get_wrapper_attr("draw")() != second.get_wrapper_attr("draw")()
        first.reset(seed=3), second.reset(seed=3)
        assert first.get_wrapper_attr("draw")() == second.get_wrapper_attr("draw")()


def test_loaded_and_added_tasks_are_isolated():
    WORLD["owner"] = None
    small("A2C", TaskSet({"a": Solitary, "b": Solitary}, isolate=True)).learn(40).save("model")
    model = CAMRL.load("model")
    model.add_task("c", partial(Solitary, -1))
    assert list(model.learn(60, reset_num_timesteps=False).evaluate(1).mean_return) == ["a", "b", "c"]
    assert WORLD["owner"] is None


def test_a_suite_keeps_its_settings_and_its_isolation_in_a_file():
    model = Independent(TaskSet("PendulumFamily", isolate=True, timeout=30))
    assert model.models["g6"].policy_kwargs == Independent("PendulumFamily").models["g6"].policy_kwargs
    assert TaskSet("PendulumFamily").timeout is None
    model.save("model")
    loaded = Independent.load("model")
    loaded.learn(12)
    assert loaded.get_env().get_attr("task_set", 0)[0].timeout == 30


def test_a_resumed_run_is_exact():
    tasks = TaskSet({"a": partial(Aim, length=7), "b": partial(Aim, -1, length=7)}, isolate=True)

    def run(folder, n_steps):
        return small("SAC", tasks).learn(n_steps, ResumeCallback(folder))

    run("parts", 80)
    assert th.equal(weights(run("parts", 120)), weights(run("whole", 120)))


def test_each_member_of_a_family_has_a_process():
    family = TaskFamily({"easy": Solitary, "hard": partial(Solitary, -1)})
    tasks = TaskSet({"family": family}, isolate=True, timeout=30)
    assert isinstance(tasks.sources["family"], TaskFamily) and tasks.timeout == 30
    small("A2C", tasks).learn(60).evaluate(4)


def test_a_worker_gets_isolated_tasks_whose_ids_it_lacks(monkeypatch):
    with monkeypatch.context() as registering:
        registering.setitem(gym.registry, "Mine-v0", EnvSpec("Mine-v0", Solitary))
        sent = cloudpickle.dumps(TaskSet("Mine-v0", isolate=True).part(["Mine-v0"]))
    with closing(pickle.loads(sent).make_task("Mine-v0")) as env:
        assert env.get_wrapper_attr("pid") != os.getpid()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"isolate": "yes"}, "isolate must be True or False"),
        ({"timeout": 5}, "timeout needs isolate=True"),
        *(({"isolate": True, "timeout": bad}, "timeout must be") for bad in (0, "5", True, np.nan, 1e12)),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        TaskSet(aims(), **settings)


def test_a_task_that_cannot_travel_is_refused():
    env = Aim()
    env.lock = threading.Lock()
    with pytest.raises(ValueError, match="'locked' cannot be sent"):
        TaskSet({"locked": env}, isolate=True)
