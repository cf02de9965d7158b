"""The tests of tests/schedule with other learners and with their mechanism off, and the longest runs."""

from functools import partial

import pytest

from sb3_camrl import CAMRL, Independent
from tests.remote import test_workers as workers
from tests.remote.test_workers import actors  # noqa: F401 (the workers answer in this process)
from tests.schedule import test_rest as rest
from tests.schedule import test_transfer as transfer
from tests.schedule.corridors import LONG, NO_PULL, SHORT, Corridor, Flaky, build, happened
from tests.schedule.test_rest import APART


@pytest.mark.parametrize(("algo", "adoption"), [("SAC", True), ("PPO", False), ("SAC", False)])
def test_a_pupil_succeeds_only_by_adoption(algo, adoption):
    transfer.test_a_pupil_starts_from_a_mastered_policy_that_succeeds_on_it(algo, adoption)


def test_a_task_stays_stuck_without_restarts():
    transfer.test_a_task_that_is_stuck_starts_again(restarts=False)


@pytest.mark.parametrize("algo", ["A2C", "DiscreteSAC"])
def test_a_pupil_joins_its_teacher_on_the_stock_engine(algo):
    transfer.test_a_pupil_joins_its_teacher_which_learns_on_beside_it(algo, "sb3")


def test_a_conflict_keeps_the_teacher_busy_without_parting(monkeypatch):
    transfer.test_tasks_that_conflict_part(monkeypatch, parting=False)


@pytest.mark.parametrize(
    ("algo", "cls", "settings"),
    [("SAC", CAMRL, APART | {"normalize_obs": True}), ("A2C", Independent, {"engine": "sb3"})],
)
def test_other_learners_rest_too(algo, cls, settings):
    rest.test_a_mastered_task_rests_with_its_weights_and_its_steps_go_to_the_others(algo, cls, settings)


def test_ppo_pools_examines_and_adopts_across_workers():
    workers.test_the_curriculum_pools_examines_and_adopts_across_workers("PPO")


def test_a_mastered_companion_keeps_up_a_policy_that_the_pupil_alone_would_lose():
    def pupils_success(pooling, seed):
        tasks = {"unpaid": partial(Flaky, 14, pay=0.0), "short": partial(Corridor, 6)}
        model = build(tasks, aim="success", pooling=pooling, restarts=False, ent_coef=0.03, seed=seed, **NO_PULL)
        assert set(happened(model.learn(3200), "adopts")) == {("unpaid", "short")} and model.resting == ["short"]
        return model.report().success["unpaid"]

    pooled, alone = (sum(pupils_success(pooling, seed) for seed in range(4)) / 4 for pooling in (True, False))
    assert pooled > alone + 0.2


def test_the_latest_to_be_mastered_takes_over_as_companion():
    tasks = {"short": partial(Corridor, 6), "long": LONG, "flaky": partial(Flaky, 14)}
    model = build(tasks, **NO_PULL).learn(6000)
    states = {event.task: (event.kind, *event.others) for event in model.events}
    assert states == {"short": ("rests",), "long": ("pools", "flaky"), "flaky": ("pools", "long")}
    assert model.resting == ["short", "long"]


def test_left_over_steps_make_a_rested_policy_better():
    class Timed(Corridor):
        def step(self, action):
            observation, _, *rest = super().step(action)
            return observation, -0.1, *rest

    model = build({"a": partial(Timed, 4, spare=30)}, aim="success", learning_rate=0.003)
    model.learn(1000, lambda *_: not model.resting)
    before = model.evaluate(20).mean_return["a"]
    assert model.resting and before < -0.8
    assert model.learn(8000, reset_num_timesteps=False).evaluate(20).mean_return["a"] > -0.6


def test_a_task_that_has_levelled_off_yields_steps_to_one_that_rises():
    class Rising(Corridor):
        def step(self, action):
            self.pay += 0.01
            return self.observe(), self.pay, *super().step(action)[2:]

    tasks = {"level": partial(SHORT, signal=False), "rising": partial(Rising, 10, None, signal=False)}
    steps = build(tasks, reward_scale="auto", turn_steps=150, learning_rate=0.004, **APART).learn(6000).task_steps
    assert 1500 <= steps["level"] < 0.8 * steps["rising"]
