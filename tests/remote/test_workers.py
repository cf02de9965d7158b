"""Everything about ``n_workers`` but Ray itself: the workers answer the same pickled messages in this process."""

import pickle
import threading
from functools import partial
from pathlib import Path

import cloudpickle
import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3 import SAC
from stable_baselines3.common.callbacks import (
    BaseCallback,
    CheckpointCallback,
    ConvertCallback,
    EvalCallback,
    StopTrainingOnMaxEpisodes,
)
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.monitor import load_results

from sb3_camrl import CAMRL, Independent, ResumeCallback, TaskFamily, TaskFault, TaskSet, loss_hook, metaworld_suite
from sb3_camrl.cli.main import COMMANDS
from sb3_camrl.learners.parameters import last_actor_layer
from sb3_camrl.multitask.normalization import ObservationNormalizer
from sb3_camrl.multitask.vec_env import pooled_tasks
from sb3_camrl.suites.batches import OfficialBatch, PoolBatch
from sb3_camrl.training.ray import crew
from sb3_camrl.training.ray.actors import Mailbox, WorkerDied
from tests.control.test_freeze import actions, drifting
from tests.habits.test_success_rule import RATES
from tests.habits.test_success_rule import TASKS as SUCCEEDING
from tests.schedule.corridors import LONG, SHUT, Corridor, Flaky, build, happened, success
from tests.suites.examples import run_example
from tests.toys import Aim, Fixed, Noise, aims, logged, small, stored, weights


class LocalActor:
    def __init__(self, started, n_workers, on_gpu):
        self.mailbox, self.dead, self.closed, self.messages = Mailbox(), False, False, []
        started.append(self)

    def send(self, message):
        self.messages.append(pickle.loads(message))
        self.message = message

    def receive(self):
        if self.dead:
            raise WorkerDied("Killed.")
        return self.mailbox.answer(self.message)

    def close(self):
        self.closed = True


@pytest.fixture(autouse=True)
def actors(monkeypatch):
    started = []
    monkeypatch.setattr(crew, "Actor", partial(LocalActor, started))
    return started


class At(BaseCallback):
    def __init__(self, step, action):
        super().__init__()
        self.step, self.action = step, action

    def _on_step(self):
        if self.num_timesteps == self.step:
            self.action(self.model)
        return True


@pytest.mark.parametrize("algo", ["SAC", "PPO", "A2C", "TD3", "CrossQ", "DiscreteSAC"])
def test_everything_comes_home_and_trains_on_without_workers(algo, actors):
    normalized = {"reward_scale": "auto", "normalize_obs": True}
    model = small(algo, n_workers=2, envs_per_task=2, probe_share=0.3, pooling=False, **normalized)
    before = weights(model)
    model.learn(240)
    workers = [actor.mailbox.worker.group for actor in actors]
    assert [worker.routing.here for worker in workers] == [[0, 2], [1]]
    trained, state = (
        [worker.learners[task] for worker in workers for task in worker.routing.here],
        stored(model)["group"],
    )
    assert all(actor.closed for actor in actors)
    assert th.equal(weights(model)[[0, 2, 1]], th.stack([weights(each.model) for each in trained]))
    assert (weights(model) != before).any(dim=1).all()
    assert model.num_timesteps == 240
    assert 0 < state["probe_steps"] < 0.4 * 240
    assert state["normalizer"]["obs"]["count"] == pytest.approx(240, abs=0.01)
    np.testing.assert_equal([state["learners"][task] for task in (0, 2, 1)], [each.state() for each in trained])
    if model.replay_buffer:
        assert [buffer.size() for buffer in model.replay_buffer.values()] == [40] * 3
    model.save("run.zip")
    assert CAMRL.load("run.zip", n_workers=0).learn(120, reset_num_timesteps=False).num_timesteps == 360
    assert len(actors) == 2


@pytest.mark.parametrize("rule", RATES)
def test_workers_judge_success_by_the_models_rule(rule):
    assert small("A2C", SUCCEEDING, n_workers=2, success=rule).learn(60).report().success == RATES[rule]


def test_tasks_learn_and_export():
    fast = {"envs_per_task": 4, "learning_rate": 0.01, "train_freq": 1, "batch_size": 64, "gamma": 0.0}
    model = small(n_workers=3, ent_coef=0.01, **fast).learn(1800)
    assert min(model.evaluate(5).mean_return.values()) > 4  # of 5, where acting at random gives 1.7
    model.export("c", "c.zip")
    assert SAC.load("c.zip").predict(np.array([0.8, 0]), deterministic=True)[0] < -0.5


@pytest.mark.parametrize("engine", ["stacked", "sb3"])
@pytest.mark.parametrize("pull_critic", [True, False])
@pytest.mark.parametrize("algo", ["SAC", "PPO"])
def test_anchors_mix_teachers_from_all_groups(algo, pull_critic, engine):
    """With a pull that dwarfs the loss, one SGD step lands on the anchor."""
    mixing, rate = np.array([[0, 0.25, 0.5], [0.4, 0, 0.5], [0.6, 0.75, 0]]), 1e-7
    settings = {"PPO": {"batch_size": 20, "n_epochs": 1, "max_grad_norm": 1e12}, "SAC": {"learning_starts": 15}}[algo]
    policy_kwargs = {"net_arch": [8], "optimizer_class": th.optim.SGD}
    model = small(
        algo,
        n_workers=2,
        engine=engine,
        shared_init=False,
        pull_critic=pull_critic,
        director=Fixed(transfer=mixing),
        pull_strength=0.5 / rate,
        learning_rate=rate,
        policy_kwargs=policy_kwargs,
        **settings,
    )

    def layers():
        policies = [each.policy for each in model.models.values()]
        heads = [(p.actor.log_std, p.critic.qf1[0]) if algo == "SAC" else (p.action_net, p.value_net) for p in policies]
        return [np.array([pair[part].weight.numpy(force=True).ravel() for pair in heads]) for part in (0, 1)]

    actor, critic = layers()
    model.learn(60)
    np.testing.assert_allclose(layers()[0], mixing.T @ actor, atol=1e-4)
    np.testing.assert_allclose(layers()[1], mixing.T @ critic if pull_critic else critic, atol=1e-4)


@pytest.mark.parametrize("algo", ["SAC", "PPO"])
def test_a_probe_is_played_by_its_source_from_another_worker(algo):
    class Paid(Aim):
        def step(self, action):
            observation, _, *rest = super().step(action)
            return observation, float(action[0]), *rest

    tasks = dict.fromkeys("abc", Paid)
    model = small(
        algo,
        tasks,
        n_workers=2,
        director=Fixed(probes=1 - np.eye(3)),
        learning_rate=0.0,
        probe_share=0.4,
        **{"SAC": {"learning_starts": 0}}.get(algo, {}),
    )
    levels = [-0.6, 0.1, 0.7]
    for level, each in zip(levels, model.models.values(), strict=True):
        head = each.actor.mu if algo == "SAC" else each.policy.action_net
        head.weight.data.zero_()
        head.bias.data.fill_(np.arctanh(level) if algo == "SAC" else level)
        (each.actor.log_std.bias if algo == "SAC" else each.policy.log_std).data.fill_(-15)
    episodes = model.learn(720).director.episodes()
    assert len({(each.task, each.player) for each in episodes}) == 9
    assert [each.total_reward / 5 for each in episodes] == pytest.approx([levels[e.player] for e in episodes], abs=1e-3)


@given(st.lists(st.lists(st.floats(-1e3, 1e3), max_size=5), min_size=2, max_size=4))
def test_merged_statistics_are_those_of_all_observations(batches):
    def fed(*batches):
        normalizer = ObservationNormalizer(spaces.Box(-1, 1, (1,)), True)
        for batch in filter(None, batches):
            normalizer.update(np.array(batch)[:, None])
        return normalizer

    merged = fed(batches[0])
    merged.merge([fed(batches[0], batch).state() for batch in batches[1:]])
    for name, expected in fed(*batches).state()["obs"].items():
        assert merged.state()["obs"][name] == pytest.approx(expected, rel=1e-6, abs=1e-6)


def test_callbacks_fire_at_the_same_steps_as_in_one_process():
    def run(n_workers):
        folder, seen = Path(str(n_workers)), []

        class Watch(BaseCallback):
            def _on_step(self):
                seen.append((self.num_timesteps, self.locals["dones"].tolist(), len(self.locals["rewards"])))
                return True

        tasks = {"a": partial(Aim, length=3), "b": partial(Aim, length=4), "c": Aim}
        evaluation = EvalCallback(make_vec_env(TaskSet(tasks).make_env), eval_freq=15, log_path=folder, verbose=0)
        model = small(tasks=tasks, n_workers=n_workers, envs_per_task=2, learning_rate=lambda progress: progress / 100)
        model.learn(200, [Watch(), evaluation, CheckpointCallback(12, folder, save_replay_buffer=True)])
        rates = [each.actor.optimizer.param_groups[0]["lr"] for each in model.models.values()]
        files = sorted(path.name for path in folder.iterdir())
        return (
            seen,
            evaluation.evaluations_timesteps,
            files,
            logged(model)["time/epochs"],
            logged(model)["time/episodes"],
            rates,
        )

    assert run(2) == run(0)


def test_a_callback_stops_training_at_the_end_of_the_epoch():
    assert small(n_workers=2).learn(6000, StopTrainingOnMaxEpisodes(5)).num_timesteps == 120


def test_a_callback_can_set_parameters():
    other = small(seed=1)
    model = small(n_workers=2, learning_rate=0.0)
    model.learn(240, At(60, lambda model: model.set_parameters(other.get_parameters())))
    assert th.equal(model.models["c"].actor.mu.weight, other.models["c"].actor.mu.weight)


@pytest.mark.parametrize(("first", "then"), [(2, 2), (2, 0), (0, 3)])
def test_a_checkpoint_resumes_under_any_number_of_workers(first, then):
    def interrupt(model):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        small(n_workers=first).learn(480, [ResumeCallback("run", 120), At(300, interrupt)])
    told = []
    model = small(n_workers=then)
    model.learn(480, [ResumeCallback("run", 120), ConvertCallback(lambda *_: told.append(model.num_timesteps) or True)])
    assert (told[0], model.num_timesteps) == (243, 480)
    assert [buffer.size() for buffer in model.replay_buffer.values()] == [160] * 3
    assert {int(each.actor.optimizer.state[each.actor.mu.bias]["step"]) for each in model.models.values()} == {28}


@pytest.mark.parametrize(("checkpoints", "rows", "updates"), [(True, 120, 28), (False, 60, 25)])
def test_a_dead_worker_is_replaced_with_its_latest_weights_and_checkpointed_buffer(actors, checkpoints, rows, updates):
    at_death = []

    def kill(model):
        actors[1].dead = True
        at_death.append(model.models["b"].actor.mu.weight.clone())

    model = small(n_workers=2)
    with pytest.warns(UserWarning, match=r"tasks \['b'\] died, and is replaced"):
        model.learn(480, [At(300, kill), *[ResumeCallback("run", 180)] * checkpoints])
    ((_, (assignment,)), *_) = actors[2].messages
    assert th.equal(assignment.worker_state.parameters[1]["state_dicts"]["policy"]["actor.mu.weight"], at_death[0])
    assert [buffer.size() for buffer in model.replay_buffer.values()] == [160, rows, 160]
    assert [each._n_updates for each in model.models.values()] == [28, updates, 28]


def test_a_worker_that_keeps_dying_ends_the_run(monkeypatch):
    monkeypatch.setattr(LocalActor, "receive", lambda self: (_ for _ in ()).throw(WorkerDied("Out of memory.")))
    with pytest.warns(UserWarning, match="Out of memory"), pytest.raises(RuntimeError, match="died 3 times in a row"):
        small(n_workers=2).learn(100)


class Breaks(Aim):
    def step(self, action):
        if self.steps_taken == 29:
            raise OSError("The robot is gone.")
        return super().step(action)


@pytest.mark.parametrize("broken", ["a", "b"])  # beside another task, and alone in its worker
def test_faults(broken, actors):
    model = small(tasks=aims() | {broken: Breaks}, n_workers=2)
    with pytest.raises(TaskFault, match=f"(?s)'{broken}' raised an exception at step 90.*robot is gone"):
        model.learn(300)
    assert all(actor.closed for actor in actors)
    assert model.replay_buffer["c"].size() >= 20
    model = small(tasks=aims() | {broken: Breaks}, n_workers=2, on_fault="set_aside")
    with pytest.warns(UserWarning, match="set aside"):
        model.learn(300)
    assert list(model.set_aside) == [broken]
    assert model.task_steps[broken] == 30 and model.replay_buffer["c"].size() == (300 - 30) / 2


def test_a_diverging_task_leaves_the_pooled_statistics_sound():
    class Diverges(Aim):
        def observe(self):
            return super().observe() * np.float32(1000.0 ** max(self.steps_taken - 95, 0))

    model = small(tasks=aims() | {"c": Diverges}, n_workers=2, on_fault="set_aside", normalize_obs=True)
    with pytest.warns(UserWarning, match="set aside"):
        model.learn(480)
    assert stored(model)["group"]["normalizer"]["obs"]["var"] ** 0.5 == pytest.approx([3**-0.5] * 2, abs=0.1)


def test_a_seed_repeats_a_run_and_a_second_call_does_not():
    def observed(model):
        return model.learn(60).replay_buffer["c"].observations

    model = small(n_workers=2)
    assert np.array_equal(observed(model), observed(small(n_workers=2)))
    assert not np.array_equal(*np.split(observed(model)[:40], 2))


def test_ids_travel_with_their_specs(monkeypatch):
    with monkeypatch.context() as driver:
        driver.setitem(gym.registry, "Mine-v0", gym.envs.registration.EnvSpec("Mine-v0", "tests.toys:Aim"))
        sent = cloudpickle.dumps(TaskSet({"id": "Mine-v0", "family": TaskFamily(["Mine-v0"])}).part(["id", "family"]))
    assert [pickle.loads(sent).make_task(name).reset()[0].shape for name in ("id", "family")] == [(2,), (2,)]


def test_the_run_ends_with_its_last_task():
    model = small(tasks={"a": Breaks, "b": Breaks}, n_workers=2, on_fault="set_aside")
    with pytest.warns(UserWarning), pytest.raises(TaskFault, match="No task is left"):
        model.learn(300)


def test_a_worker_keeps_the_spaces_of_the_whole_set_and_a_familys_sampler():
    family = TaskFamily({"easy": partial(Aim, size=2), "hard": partial(Aim, -1, size=2)})
    tasks = {"plain": Aim, "wide": partial(Aim, size=4), "family": family}
    model = small(tasks=tasks, cls=Independent, n_workers=2).learn(300)
    ((task, state),) = stored(model)["group"]["samplers"]
    assert task == 2
    assert state["sampler"] != family.new_sampler().state()
    assert model.learn(200, reset_num_timesteps=False).replay_buffer["family"].observations.shape[-1] == 4


def test_each_worker_pools_its_own_tasks(actors):
    pytest.importorskip("envpool")
    model = CAMRL("MiniGridDecoy", simulator="envpool", n_workers=2, envs_per_task=2, n_steps=8, batch_size=16, seed=0)
    assert model.learn(128).num_timesteps == 128
    pooled = [pooled_tasks(actor.mailbox.worker.group.slots.env).names for actor in actors]
    assert pooled == [model.task_names[::2], model.task_names[1::2]]


def test_a_worker_may_have_tasks_of_both_simulators(actors, capsys, one_goal):
    pytest.importorskip("envpool")
    tasks = metaworld_suite(["reach-v3", "dial-turn-v3", "door-lock-v3"])
    model = CAMRL(tasks, simulator="envpool", n_workers=2, max_episode_steps=4, seed=0).learn(48)
    batches = [actor.mailbox.worker.group.slots.env.unwrapped.batches for actor in actors]
    assert [list(map(type, each)) for each in batches] == [[PoolBatch, OfficialBatch], [OfficialBatch]]
    assert [episode["l"] for episode in model.ep_info_buffer] == [4] * 12
    assert "Training dial-turn-v3, door-lock-v3 on the official" in capsys.readouterr().out


def test_images():
    tasks = dict.fromkeys("ab", partial(Noise, spaces.Box(0, 255, (36, 36, 3), np.uint8)))
    assert logged(small("A2C", tasks, n_workers=2, probe_share=0.5).learn(200))["curriculum/probe_steps"] > 0


def test_the_zoo_gets_its_monitor_file():
    COMMANDS["train"](["--env", "PendulumFamily-v0", "-n", "1200", "-params", "n_workers:2", "learning_starts:1000"])
    assert load_results("logs/camrl/PendulumFamily-v0_1")["l"].tolist() == [200] * 6


def test_what_workers_cannot_do_is_refused():
    locked = Aim()
    locked.lock = threading.Lock()
    for settings, message in [
        ({"n_workers": 4}, "more than the 3 tasks"),
        ({"n_workers": -1}, "n_workers must be a whole number"),
        ({"n_workers": 2, "schedule": "sequential"}, "n_workers needs schedule='lockstep'"),
        ({"n_workers": 1, "tasks": {"locked": locked}}, "'locked' cannot be sent to a worker"),
        (
            {"n_workers": 1, "tasks": make_vec_env(TaskSet(Aim).make_env, wrapper_class=gym.wrappers.NormalizeReward)},
            "n_workers replaces the env",
        ),
        (
            {"n_workers": 1, "tasks": {"a": lambda: gym.wrappers.NormalizeObservation(Aim())}},
            "would stay in the workers",
        ),
    ]:
        with pytest.raises(ValueError, match=message):
            small(**settings)
    model = small(n_workers=2)
    with loss_hook(model.models["b"], lambda: th.zeros(())), pytest.raises(ValueError, match=r"loss_hook.*\['b'\]"):
        model.learn(100)


@pytest.mark.parametrize("algo", ["SAC", "PPO"])
def test_clocks_freezing_imports_and_edits_hold_in_workers(algo):
    own = {"c": {"train_freq": 2} if algo == "SAC" else {"n_steps": 10}}
    model = small(algo, aims() | {"b": drifting}, n_workers=2, normalize_obs=True, task_kwargs=own, director=Fixed())
    model.learn(120).export("c", "c.zip")
    model.import_model("c", "c.zip")
    model.learn(60, At(180, lambda model: model.freeze("a")), reset_num_timesteps=False)
    acted, before = actions(model), weights(model)
    model.director.fields = {"learning": ["a", "b"], "transfer": {("a", "b"): 1, ("c", "b"): 1}}
    model.learn(80, At(201, lambda model: setattr(model, "learning_rate", 0.0)), reset_num_timesteps=False)
    assert model.task_steps == {"a": 60, "b": 140, "c": 60} and np.array_equal(actions(model), acted)
    assert (weights(model) != before).any(dim=1).tolist() == [False, True, False]
    policy = model.models["b"].policy
    assert getattr(policy, "actor", policy).optimizer.param_groups[0]["lr"] == 0
    model.director.fields = {}
    model.unfreeze("a")
    model.learn(60, reset_num_timesteps=False)
    assert model.task_steps == {"a": 80, "b": 160, "c": 80}
    np.testing.assert_allclose(actions(model), acted, atol=0.1)


def test_a_task_that_is_frozen_alone_in_its_worker_keeps_acting_the_same():
    model, acted = small(tasks=aims() | {"c": drifting}, n_workers=2, normalize_obs=True), []
    model.learn(240, At(60, lambda model: (model.freeze("b"), acted.append(actions(model, "b")))))
    assert np.array_equal(actions(model, "b"), acted[0])


def test_the_curriculum_pools_examines_and_adopts_across_workers(algo="SAC"):
    tasks = {"a": partial(Corridor, 6), "long": LONG, "b": partial(Flaky, 14), "shut": SHUT}
    model = build(tasks, algo, n_workers=2, turn_steps=120, task_kwargs={"shut": {"gamma": 0.5}}).learn(7000)
    assert set(happened(model, "pools")) == {("a", "b"), ("b", "a")} and ("shut",) in happened(model, "restarts")
    assert {pupil for pupil, _ in happened(model, "adopts")} == {"long", "b"} and model.resting == ["a", "long"]
    assert success(model)["long"] >= 0.8 and model.models["shut"].num_timesteps < model.task_steps["shut"] - 1000
    if algo == "SAC":
        assert 2 * model.replay_buffer["shut"].size() == model.models["shut"].num_timesteps


@pytest.mark.parametrize("algo", ["SAC", "PPO"])
def test_each_worker_has_its_own_pool_of_variants(algo, actors):
    model = small(algo, dict.fromkeys("abcd", Aim), n_workers=2, reward_scale="auto").learn(480)
    heads = [last_actor_layer(each).weight for each in model.models.values()]
    assert th.equal(heads[0], heads[2]) and th.equal(heads[1], heads[3]) and not th.equal(heads[0], heads[1])
    assert all(each["corrections"] for each in stored(model)["group"]["learners"])
    assert model.pools == [["a", "c"], ["b", "d"]]


def test_the_pages_example(actors, monkeypatch):
    model = run_example("n_workers", 1200, monkeypatch, page="ray.md")["model"]
    assert (len(actors), model.num_timesteps) == (2, 1200)
