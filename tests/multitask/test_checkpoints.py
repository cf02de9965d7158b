import os
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from stable_baselines3.common.callbacks import CheckpointCallback, ConvertCallback, EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.noise import OrnsteinUhlenbeckActionNoise
from stable_baselines3.common.vec_env import SubprocVecEnv

from benchmarks.long_runs import eventful
from sb3_camrl import CAMRL, Independent, MultiTaskPPO, MultiTaskSAC, ResumeCallback, TaskSet, metaworld_suite
from sb3_camrl.algorithm import hyperparams, settings
from sb3_camrl.cli import zoo
from sb3_camrl.curriculum.settings import PRESETS, TransferSettings
from tests.toys import BASELINES, ROOT, SMALL, Aim, aims, group_of, small, stored, weights


class Crash(Exception):
    pass


def at_step(step, action):
    def callback(local, _):
        if local["self"].num_timesteps == step:
            action()
        return True

    return callback


def crash():
    raise Crash


def learn(model, steps, *others, **resume):
    return model.learn(steps, [ResumeCallback("run", **resume), *map(ConvertCallback, others)])


def assert_same_run(resumed, straight):
    assert th.equal(weights(resumed), weights(straight))
    np.testing.assert_equal(stored(resumed), stored(straight))
    np.testing.assert_equal(group_of(resumed).probes.state(), group_of(straight).probes.state())


NOISE = OrnsteinUhlenbeckActionNoise(np.zeros(1), np.ones(1))


@pytest.mark.parametrize(
    ("cls", "algo", "settings"),
    [
        (CAMRL, "SAC", {"engine": "stacked", "action_noise": NOISE, "envs_per_task": 2, "buffer_size": 20}),
        (CAMRL, "SAC", {"engine": "sb3", "learning_starts": 25, "train_freq": 10}),
        (CAMRL, "SAC", {"engine": "stacked", "learning_starts": 60}),
        (CAMRL, "PPO", {"engine": "stacked", "learning_rate": lambda left: 1e-2 * left, "reward_scale": "auto"}),
        (CAMRL, "A2C", {"preset": "paper", "solo_epochs": 1, "use_sde": True}),
        (CAMRL, "A2C", {"engine": "sb3"}),
        (CAMRL, "TD3", {"action_noise": NOISE, "train_freq": 10}),
        (CAMRL, "CrossQ", {"train_freq": 10}),
        (Independent, "A2C", {"engine": "stacked"}),
        *((cls, algo, {"train_freq": 10} if algo == "SAC" else {}) for cls, algo in BASELINES),
        (MultiTaskSAC, "SAC", {"sampler": "by_value", "train_freq": 10, "n_steps": 3}),
        (MultiTaskPPO, "A2C", {"sampler": "mastering_rate", "sampler_kwargs": {"lowest": -150, "highest": -20}}),
        (MultiTaskPPO, "A2C", {"sampler": "staged", "sampler_kwargs": {"threshold": -80, "window": 4}}),
    ],
)
def test_a_resumed_run_is_bit_identical(cls, algo, settings, capsys):
    def build():
        brief = {"envs_per_task": 1} | ({"gradient_steps": 1} if "train_freq" in SMALL[algo] else {})
        tasks = TaskSet("PendulumConflict").part(["g8", "g12", "g10-reversed"])
        return small(algo, tasks, cls, max_episode_steps=13, epoch_steps=20, **brief | settings)

    straight = build().learn(240)
    for crash_at in (126, 222):  # the checkpoints fall inside episodes and epochs
        with pytest.raises(Crash):
            learn(build(), 240, at_step(crash_at, crash), save_freq=65)
    assert_same_run(learn(build(), 240, save_freq=65), straight)
    printed = capsys.readouterr().out
    assert printed.count("Resumed from") == 2 and "restart" not in printed


@pytest.mark.parametrize(
    ("suite", "steps", "settings"),
    [
        ("MiniGridDecoy", 240, {"n_steps": 15, "batch_size": 15}),
        ("MetaWorld", 80, {"learning_starts": 10, "max_episode_steps": 30, "train_freq": 10, "gradient_steps": 2}),
    ],
)
def test_the_real_simulators_resume_exactly_too(suite, steps, settings, one_goal):
    def build():
        tasks = metaworld_suite(["reach-v3", "push-v3"]) if suite == "MetaWorld" else suite
        return CAMRL(tasks, seed=0, device="cpu", envs_per_task=1, epoch_steps=20, **settings)

    learn(build(), steps)
    assert_same_run(learn(build(), 2 * steps), build().learn(2 * steps))


def test_an_env_that_cannot_be_restored_restarts_its_episodes_and_says_so(capsys):
    def unseeded():
        env = Aim(length=7)
        return gym.wrappers.TransformObservation(env, lambda _: np.random.default_rng().random(2, np.float32), None)

    first = learn(small("SAC", {"a": Aim, "b": unseeded}), 200)
    resumed = learn(small("SAC", {"a": Aim, "b": unseeded}), 300)
    assert "episodes in progress restart" in capsys.readouterr().out
    old, new = first.replay_buffer["b"], resumed.replay_buffer["b"]
    assert new.pos == 150 and np.array_equal(new.rewards[:100], old.rewards[:100])
    assert new.timeouts[99, 0] == 1 and old.timeouts[99, 0] == 0


@pytest.mark.parametrize(("number", "exception"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)])
def test_a_signal_writes_a_checkpoint_and_exits(number, exception):
    handler = signal.getsignal(number)
    send = at_step(81, lambda: signal.raise_signal(number))
    with pytest.raises(exception):
        learn(small("PPO"), 240, send)
    assert os.listdir("run") == ["checkpoint_120.zip"] and signal.getsignal(number) == handler
    assert_same_run(learn(small("PPO"), 240), small("PPO").learn(240))


def test_other_callbacks_keep_their_rhythm():
    for steps in (150, 300):
        small("A2C").learn(steps, [CheckpointCallback(40, "saves"), ResumeCallback("run")], progress_bar=steps == 300)
    assert sorted(os.listdir("saves")) == ["rl_model_120_steps.zip", "rl_model_240_steps.zip"]


def test_a_damaged_checkpoint_gives_way_to_the_one_before_but_never_to_a_fresh_start():
    learn(small("A2C"), 180, save_freq=60)
    assert sorted(os.listdir("run")) == ["checkpoint_120.zip", "checkpoint_180.zip"]
    os.truncate("run/checkpoint_180.zip", 5000)
    with pytest.warns(UserWarning, match="checkpoint_180.zip is damaged"):
        assert_same_run(learn(small("A2C"), 180), small("A2C").learn(180))
    assert CAMRL.load("run/checkpoint_180.zip").num_timesteps == 180
    for name in ("120", "180"):
        os.truncate(f"run/checkpoint_{name}.zip", 5000)
    with pytest.raises(ValueError, match=r"checkpoint_180\.zip is damaged"):
        learn(small("A2C"), 180)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"gamma": 0.5}, "gamma=0.99, not 0.5"),
        ({"tasks": dict(reversed(aims().items()))}, "tasks="),
        ({"tasks": aims(actions=gym.spaces.Box(-5, 5, (1,)))}, "other spaces"),
        ({"cls": Independent}, "'camrl'"),
    ],
)
def test_another_runs_folder_is_refused_and_left_alone(changes, message):
    learn(small("A2C"), 60)
    with pytest.raises(ValueError, match=rf"checkpoint_60\.zip.*{message}"):
        learn(small("A2C", **changes), 120)
    assert os.listdir("run") == ["checkpoint_60.zip"]


def test_a_run_keeps_the_defaults_that_it_began_with_but_no_choice_that_was_dropped(monkeypatch):
    def build(**settings):
        return CAMRL(
            "PendulumFamily", seed=0, device="cpu", learning_starts=10, train_freq=20, gradient_steps=2, **settings
        )

    with monkeypatch.context() as old_release:
        old_release.setitem(PRESETS, "default", TransferSettings(probe_share=0.3, fresh_anchors=False))
        old_defaults = {"envs_per_task": 2, "batch_size": 8, "epoch_steps": 40, "max_episode_steps": 7}
        old_release.setattr(settings, "suite_defaults", lambda *_: old_defaults)
        learn(build(), 480)
        straight = build().learn(960)
    with pytest.warns(UserWarning, match="begun under other defaults.*'probe_share': 0.3"):
        assert_same_run(learn(build(), 960), straight)
    build(gamma=0.5).learn(6, ResumeCallback("chosen"))
    with pytest.raises(ValueError, match=r"gamma=0\.5"):
        build().learn(6, ResumeCallback("chosen"))


def test_a_full_disk_leaves_the_previous_checkpoint_whole_and_the_run_going():
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    fill = at_step(150, lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1])))
    try:
        with pytest.warns(UserWarning, match="No checkpoint could be written"), pytest.raises(Crash):
            learn(small("SAC"), 300, fill, at_step(270, crash), save_freq=120)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert os.listdir("run") == ["checkpoint_120.zip"]
    assert_same_run(learn(small("SAC"), 300), small("SAC").learn(300))


def test_task_names_stay_text():
    tasks = dict.fromkeys(["ALE/Pong-v5", "../x", "=1+1", "größe 1.5", ":array:", ":serialized:"], Aim)
    learn(small("SAC", tasks), 240)
    model = learn(small("SAC", tasks), 300)
    assert sorted(map(str, Path().rglob("*"))) == ["run", "run/checkpoint_240.zip", "run/checkpoint_300.zip"]
    assert CAMRL.load("run/checkpoint_300").task_names == list(tasks)
    assert [line[:12].strip() for line in str(model.evaluate(1)).splitlines()[1:]] == list(tasks)


def test_the_zoo_flag_resumes_the_same_command():
    arguments = ["--env", "PendulumFamily-v0", "--seed", "1", "--eval-freq", "-1", "--checkpoint-freq", "300"]
    for steps in ("600", "900"):
        zoo.train([*arguments, "-n", steps, "--hyperparams", "learning_starts:20", "train_freq:10", "gradient_steps:1"])
    resumed = CAMRL.load("logs/camrl/PendulumFamily-v0_2/PendulumFamily-v0.zip", device="cpu")
    assert th.equal(
        weights(resumed),
        weights(CAMRL("PendulumFamily", seed=1, learning_starts=20, train_freq=10, gradient_steps=1).learn(900)),
    )
    assert sorted(os.listdir("logs/camrl/checkpoints/PendulumFamily-v0_1")) == [
        "checkpoint_600.zip",
        "checkpoint_900.zip",
    ]


def test_a_zoo_run_outlives_a_change_of_the_packaged_yaml(monkeypatch):
    arguments = ["--env", "PendulumFamily-v0", "--seed", "1", "--eval-freq", "-1", "--checkpoint-freq", "300"]
    Path("old.yml").write_text("PendulumFamily-v0: {policy: MlpPolicy, n_timesteps: 1, n_envs: 12, batch_size: 8}")
    with monkeypatch.context() as old_release:
        for module in (zoo, hyperparams):
            old_release.setattr(module, "hyperparams_file", lambda _: Path("old.yml"))
        zoo.train([*arguments, "-n", "60"])
    with pytest.warns(UserWarning, match="other defaults"):
        zoo.train([*arguments, "-n", "120"])
    resumed = CAMRL.load("logs/camrl/PendulumFamily-v0_2/PendulumFamily-v0.zip")
    assert (resumed.n_envs, resumed.models["g6"].batch_size, resumed.num_timesteps) == (12, 8, 120)


def test_a_run_survives_sigkill():
    done = subprocess.run(
        [sys.executable, "-m", "benchmarks", "kill", "--kills", "3"], cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 0 and "3 kills" in done.stdout and "bit-identical" in done.stdout, (
        done.stdout + done.stderr
    )


def test_an_epoch_keeps_its_probe_odds_across_a_resume():
    first = small("A2C", epoch_steps=60, probe_share=0.4).learn(870)
    learn(small("A2C", epoch_steps=60, probe_share=0.4), 840)
    assert_same_run(learn(small("A2C", epoch_steps=60, probe_share=0.4), 870), first)


def test_a_run_that_resumes_before_an_exam_or_an_audition_goes_on_as_it_would_have():
    """Their episodes end under the probes' odds of the epoch before."""
    straight = learn(eventful.build("stacked"), 1500, save_freq=100, keep=20)
    adoption = next(event.step for event in straight.events if event.kind == "adopts")
    checkpoints = {int(path.stem.split("_")[1]): path.read_bytes() for path in Path("run").glob("checkpoint_*.zip")}
    in_exams = [step for step in sorted(checkpoints) if step >= adoption][:3]
    assert len(in_exams) == 3
    for step in in_exams:
        shutil.rmtree("run")
        Path("run").mkdir()
        Path(f"run/checkpoint_{step}.zip").write_bytes(checkpoints[step])
        resumed = learn(eventful.build("stacked"), 1500)
        assert resumed.events == straight.events and th.equal(weights(resumed), weights(straight))


def test_a_signal_that_also_reaches_the_workers_still_writes_a_checkpoint():
    env = make_vec_env(TaskSet(aims()).make_env, 3, vec_env_cls=SubprocVecEnv, vec_env_kwargs={"start_method": "fork"})

    def signal_all():
        for process_id in (*(process.pid for process in env.processes), os.getpid()):
            os.kill(process_id, signal.SIGTERM)

    with pytest.raises(SystemExit):
        learn(small("A2C", env), 600, at_step(63, signal_all))
    env.close()
    assert os.listdir("run") == ["checkpoint_90.zip"]


def test_each_call_of_learn_has_its_own_folder():
    for _ in range(2):
        model = learn(small("A2C"), 60)
        assert model.learn(60, ResumeCallback("second"), reset_num_timesteps=False).num_timesteps == 120
    with pytest.raises(ValueError, match="began at another step"):
        model.learn(60, ResumeCallback("run"), reset_num_timesteps=False)


def test_a_run_that_a_callback_stopped_says_so(capsys):
    learn(small("PPO"), 600, lambda local, _: local["self"].num_timesteps < 100)
    learn(small("PPO"), 120)
    assert "in the middle of a round" in capsys.readouterr().out


def test_the_best_model_follows_a_resumed_run_into_its_new_folder():
    for folder in ("first", "second"):
        evaluation = EvalCallback(make_vec_env(TaskSet(aims()).make_env), eval_freq=20, best_model_save_path=folder)
        small("A2C").learn(120, [ResumeCallback("run"), evaluation])
    assert Path("second/best_model.zip").read_bytes() == Path("first/best_model.zip").read_bytes()


def test_rewards_that_depend_on_lost_state_are_noticed(capsys):
    for steps in (100, 120):
        learn(small("A2C", {"a": lambda: gym.wrappers.NormalizeReward(Aim(length=7))}), steps)
    assert "episodes in progress restart" in capsys.readouterr().out
