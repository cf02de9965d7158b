"""The curriculum explains itself, is saved, and resumes exactly."""

from functools import partial

import pytest
import torch as th
from hypothesis import given, settings
from hypothesis import strategies as st
from stable_baselines3.common.callbacks import ConvertCallback

from sb3_camrl import CAMRL, Directive, ResumeCallback
from sb3_camrl.curriculum.events import Event, spans
from sb3_camrl.report import plot_timeline
from sb3_camrl.report.timeline import timeline_text
from tests.schedule.corridors import SHORT, SHUT, Corridor, build, happened, success
from tests.toys import group_of, weights


class Unlucky(Corridor):
    """Never mastered, and with no state beyond its episode, which a checkpoint would lack."""

    def step(self, action):
        *rest, info = super().step(action)
        return *rest, {"success": info["success"] and self.np_random.random() < 0.6}


TASKS = {
    "$a$": partial(SHORT, spare=2),
    "b": SHORT,
    "long": partial(Corridor, 14, pay=0.0),
    "unlucky": partial(Unlucky, 12),
    "shut": SHUT,
}
APART = {"long": {"gamma": 0.95}, "shut": {"gamma": 0.8}}


class Killed(Exception):
    pass


@pytest.mark.parametrize(("algo", "more"), [("PPO", {}), ("SAC", {"normalize_obs": True, "noise_correlation": 0.5})])
def test_a_run_that_is_killed_again_and_again_ends_as_if_it_never_was(algo, more):
    def make():
        return build(TASKS, algo, task_kwargs=APART, turn_steps=100, tasks_at_once=2, **more)

    whole = make().learn(7000)
    assert {event.kind for event in whole.events} >= {"pools", "rests", "adopts", "restarts", "waits"}
    for end in (900, 2300, 3700, 5400):
        model = make()

        def kill(*_, model=model, end=end):
            if model.num_timesteps > end:
                raise Killed
            return True

        with pytest.raises(Killed):
            model.learn(7000, [ResumeCallback("run", 400), ConvertCallback(kill)])
    resumed = make().learn(7000, ResumeCallback("run", 4000))
    assert resumed.events == whole.events and resumed.task_steps == whole.task_steps
    assert th.equal(weights(resumed), weights(whole))


@pytest.mark.parametrize("algo", ["PPO", "SAC"])
@pytest.mark.parametrize("change", [{"starts": {"a": "b"}}, {"starts": {"a": None}}, {"revert": ["a"]}])
def test_a_task_with_new_weights_stays_in_the_others_stack(algo, change):
    """A stack of its own would cost time, and draw other random numbers than a resumed run does."""
    group = group_of(build({"a": SHORT, "b": SHORT}, algo, rest=False).learn(200))
    group.move(Directive(keep=["a"]))
    group.move(Directive(**change))
    group.engines.plan([0, 1])
    assert [plan.members for plan in group.engines.plans] == [(0, 1)]


@pytest.fixture(scope="module")
def trained():
    return build(TASKS, task_kwargs=APART, turn_steps=150).learn(6000)


def test_a_saved_model_keeps_its_events_and_its_resting_tasks(trained):
    trained.save("model")
    loaded = CAMRL.load("model")
    assert loaded.events == trained.events and loaded.resting == trained.resting != []
    loaded.add_task("new", partial(Corridor, 5))
    loaded.learn(1500)
    companions = {name for pool in happened(loaded, "pools") for name in pool}
    assert {loaded.task_steps[name] for name in trained.resting if name not in companions} == {0}
    assert loaded.events[0].step == 0 and success(loaded)["new"] >= 0.9
    assert CAMRL.load("model", rest=False).learn(1000).task_steps == dict.fromkeys(TASKS, 200)


def test_a_policy_from_the_user_ends_a_rest_and_a_trained_model_is_never_pooled(trained):
    trained.save("model")
    model = CAMRL.load("model")
    model.set_parameters({"b": model.get_parameters()["shut"]}, exact_match=False)
    assert "b" in trained.resting and "b" not in model.resting
    build(TASKS, rest=False).learn(500).save("plain")
    assert not happened(CAMRL.load("plain", rest=True).learn(1000), "pools")


def test_a_sequential_schedule_updates_those_who_learn_in_the_plans_order():
    model, seen = build(TASKS, task_kwargs=APART, schedule="sequential", tasks_at_once=3, pooling=False), set()

    def note(*_):
        anchors = group_of(model).anchors
        if anchors.pulls is not None and not model.director._trials:  # noqa: SLF001 (a trial updates nobody)
            planned = [task for task in model.director.coordinator.plan.order if task in anchors.order]
            seen.add((tuple(anchors.order), tuple(planned)))
        return True

    model.learn(2500, ConvertCallback(note))
    assert all(order == planned for order, planned in seen)
    assert any(len(order) < len(TASKS) and list(order) != sorted(order) for order, _ in seen)


def test_the_timeline_has_a_row_for_each_task(trained):
    figure = plot_timeline(trained)
    figure.savefig("timeline.png")
    (axes,) = figure.axes
    assert [label.get_text() for label in axes.get_yticklabels()][:2] == [r"\$a\$  0", "b  1"]
    assert {"resting", "pooled", "adopts"} <= {text.get_text() for text in figure.legends[0].get_texts()}
    assert len(axes.collections) == len(spans(trained.events, 6000))
    with pytest.raises(ValueError, match="has not learned with rest=True"):
        plot_timeline(build(TASKS, rest=False).learn(100))


def test_the_timeline_as_text():
    events = [Event(0, "a", "learns"), Event(0, "bb", "waits"), Event(50, "a", "rests")]
    events += [Event(50, "bb", "adopts", ("a",)), Event(50, "bb", "learns")]
    assert timeline_text(["a", "bb"], events, 100, 10).splitlines()[:2] == ["a  |#####.....|", "bb |     A####|"]
    assert str(events[3]) == "50: bb adopts a"


corridors = st.builds(
    partial, st.just(Corridor), st.integers(1, 8), st.sampled_from([0, 0, 1, None]), st.integers(0, 9),
    pay=st.sampled_from([1.0, -1.0]), signal=st.booleans(),
)  # fmt: skip


@settings(max_examples=12)
@given(
    st.lists(corridors, min_size=1, max_size=4),
    st.sampled_from([1, 40, 200]),
    st.sampled_from([None, 0.0]),
    st.sampled_from([1, 3]),
    st.integers(1, 1500),
)
def test_any_set_spends_its_budget_and_its_states_cover_the_run(tasks, turn_steps, threshold, n_envs, budget):
    tasks = {str(place): task for place, task in enumerate(tasks)}
    model = build(tasks, "A2C", turn_steps=turn_steps, reward_threshold=threshold, envs_per_task=n_envs, epoch_steps=30)
    for _ in range(2):
        before = model.num_timesteps
        model.learn(budget, reset_num_timesteps=False)
        assert 0 <= model.num_timesteps - before - budget < 10 * model.n_envs
    covered = spans(model.events, model.num_timesteps)
    for name in tasks:
        own = [span for span in covered if span.event.task == name]
        assert sum(end - event.step for event, end in own) == model.num_timesteps
        kinds = [span.event.kind for span in own]  # one that learns on left-over steps has its rested policy back
        assert (kinds[-1] == "rests") <= (name in model.resting) <= ("rests" in kinds)
