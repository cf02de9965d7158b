import threading

import numpy as np
import pytest
import torch as th
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import ConvertCallback

from sb3_camrl import CAMRL, Directive, Independent, ResumeCallback
from tests.control.test_freeze import TakingTurns, actions, drifting
from tests.toys import ALGOS, Aim, Fixed, small, stored, weights


class OneByOne:
    def direct(self, report):
        return Directive(learning=["a" if report.task_steps["a"] < 100 else "b"], transfer={("a", "b"): 1.0})


@pytest.mark.parametrize("engine", ["stacked", "sb3"])
@pytest.mark.parametrize("algo", ALGOS)
def test_only_those_who_are_named_step_and_update_and_each_on_its_own_clock(algo, engine):
    tasks = {name: Aim() for name in "abc"}
    model = small(algo, tasks, director=OneByOne(), engine=engine)
    before = weights(model)
    model.learn(160)
    assert model.task_steps == {name: env.steps_taken for name, env in tasks.items()} == {"a": 100, "b": 60, "c": 0}
    updates = {"SAC": [16, 8, 0], "A2C": [10, 6, 0], "PPO": [10, 6, 0]}[algo]
    assert [each._n_updates for each in model.models.values()] == updates and th.equal(weights(model)[2], before[2])
    assert model.transfer_matrix.tolist() == [[0, 1, 0], [0, 0, 0], [0, 0, 0]]


def test_a_task_that_waits_acts_as_it_did():
    model = small("SAC", {"a": Aim, "b": drifting}, director=OneByOne(), normalize_obs=True).learn(100)
    acted = actions(model)
    assert np.array_equal(actions(model.learn(60, reset_num_timesteps=False)), acted)


def test_reports_tell_each_tasks_scores():
    class Paid(Aim):
        def step(self, action):
            observation, _, terminated, truncated, _ = super().step(action)
            return observation, 2.0, terminated, truncated, {"success": self.steps_taken % 20 == 1}

    model = small("A2C", {"paid": Paid, "idle": Aim}, Independent, director=Fixed(learning=["paid"])).learn(40)
    first, _, last = model.director.reports
    assert first.task_steps == {"paid": 0, "idle": 0} and not first.epoch_ended and last.task_steps == model.task_steps
    assert (last.mean_return, last.success) == ({"paid": 10, "idle": -np.inf}, {"paid": 0.25, "idle": 0})


@pytest.mark.parametrize("algo", ALGOS)
def test_a_directors_state_is_saved_and_resumed(algo):
    def build():
        return small(algo, director=TakingTurns(), normalize_obs=True, epoch_steps=40)

    straight = build().learn(240)
    build().learn(140, ResumeCallback("run"))  # within an epoch
    resumed = build()
    director = resumed.director
    resumed.learn(240, ResumeCallback("run")).save("model")
    assert th.equal(weights(resumed), weights(straight))
    np.testing.assert_equal(stored(resumed), stored(straight))
    assert director.turn == CAMRL.load("model").director.turn == straight.director.turn == 7
    assert CAMRL.load("model", director=Fixed(learning=["c"])).learn(40).task_steps == {"a": 0, "b": 0, "c": 40}
    assert CAMRL.load("model", director=None).learn(120).task_steps == dict.fromkeys("abc", 40)
    with pytest.raises(ValueError, match="director='TakingTurns', not None"):
        small(algo, normalize_obs=True, epoch_steps=40).learn(240, ResumeCallback("run"))


def test_a_director_that_cannot_be_pickled_does_not_lose_the_model():
    model = small("A2C", director=Fixed())
    model.director.lock = threading.Lock()
    with pytest.warns(UserWarning, match="director cannot be pickled"):
        model.save("model")
    assert np.array_equal(actions(CAMRL.load("model", device="cpu")), actions(model))
    with pytest.raises(ValueError, match=r"Fixed could not be stored.*director=\.\.\."):
        CAMRL.load("model").learn(30)


def test_nobody_needs_to_learn_once_the_budget_is_spent():
    class UpTo:
        def direct(self, report):
            return Directive([name for name, steps in report.task_steps.items() if steps < 40])

    assert small("A2C", director=UpTo()).learn(120).num_timesteps == 120
    with pytest.raises(ValueError, match="leaves nobody learning"):
        small("A2C", director=UpTo()).learn(121)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"learning": ["aa"]}, "unknown task 'aa'.*Did you mean 'a'"),
        ({"learning": "a"}, r"list of tasks, such as \['a'\]"),
        ({"learning": []}, "leaves nobody learning"),
        ({"learning": ["b"]}, r"nobody learning.*frozen tasks are \['b'\]"),
        ({"transfer": {("a", "d"): 1}}, "transfer names the unknown task 'd'"),
        ({"transfer": {"a": {"b": 1}}}, r"must map \(source, target\)"),
        ({"transfer": {("a", "a"): 1}}, "'a' as its own source"),
        ({"transfer": {("b", "a"): -1}}, "at least 0"),
        ({"probes": np.ones(3)}, "probes must have the shape"),
        ({"transfer": {("a", "c"): 1}}, "'c' cannot be pulled toward 'a'"),
    ],
)
def test_a_bad_directive_is_refused_before_any_step(fields, message):
    model = small("A2C", director=Fixed(**fields), task_kwargs={"c": {"policy_kwargs": {"net_arch": [3]}}})
    model.freeze("b")
    with pytest.raises((ValueError, TypeError), match=message):
        model.learn(60)
    assert model.num_timesteps == 0


def test_what_a_director_would_leave_unused_is_refused():
    for settings, message in [
        ({"director": OneByOne}, "an object with a method direct"),
        ({"director": OneByOne(), "radius": 0.5}, "radius is a setting of CAMRL's own director"),
        ({"director": OneByOne(), "priors": [1, 2, 3]}, "priors is a setting"),
        ({"director": OneByOne(), "preset": "paper"}, "give a number"),
        ({"director": OneByOne(), "cls": Independent}, "needs CAMRL"),
        ({"director": type("Mute", (), {"direct": lambda *_: None})()}, "Mute.direct must return a Directive"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            small("A2C", **settings).learn(30)


def test_each_call_of_learn_asks_anew_and_a_director_may_hold_its_model():
    model = small("A2C", director=Fixed(learning=["a"], pull_strength=dict.fromkeys("abc", 1)))
    model.director.model = model
    model.learn(30).director.fields["learning"] = ["b"]
    model.learn(10, reset_num_timesteps=False).save("model")
    loaded = CAMRL.load("model")
    assert loaded.task_steps == {"a": 30, "b": 10, "c": 0} and loaded.director.model is loaded


def by_set_parameters(model, task):
    parameters = model.get_parameters()[task]
    parameters["state_dicts"]["policy"]["log_std"].fill_(-3)
    model.set_parameters({task: parameters}, exact_match=False)


def by_hand(model, task):
    model.models[task].policy.log_std.data.fill_(-3)


def by_import(model, task):
    stock = PPO("MlpPolicy", Aim(), policy_kwargs={"net_arch": [8, 8], "log_std_init": -3}, device="cpu")
    model.import_model(task, stock)


def given_spread(model):
    """The tasks that still have the log(std) of -3, from which a few updates do not move far."""
    return [name for name, each in model.models.items() if each.policy.log_std.item() < -2.5]


@pytest.mark.parametrize("variants", [[], ["a"]])
@pytest.mark.parametrize("give", [by_set_parameters, by_hand, by_import])
@pytest.mark.parametrize("steps_before", [0, 60])
def test_a_pool_leaves_out_a_member_that_was_given_weights(give, steps_before, variants):
    model = small("PPO", director=Fixed(pools=[["a", "b", "c"]], variants=variants)).learn(steps_before)
    give(model, "b")
    model.save("model")
    for each in (model, CAMRL.load("model")):
        with pytest.warns(UserWarning, match="'b' learns apart.*starts={'b': 'a'}"):
            each.learn(180)
        assert each.pools == [["a", "c"]] and given_spread(each) == ["b"]


@pytest.mark.parametrize("give", [by_set_parameters, by_hand])
@pytest.mark.parametrize("moment", ["_on_training_start", "_on_rollout_start", "_on_step", "_on_rollout_end", "direct"])
def test_weights_that_are_given_during_learn_outlast_the_pool(give, moment):
    model, callback, gifts = small("PPO", director=Fixed(pools=[["a", "b", "c"]])), ConvertCallback(None), ["b"]
    owner = model.director if moment == "direct" else callback
    usual = getattr(owner, moment)

    def giving(*arguments):
        if gifts and (model.num_timesteps or moment == "_on_training_start"):
            give(model, gifts.pop())
        return usual(*arguments)

    setattr(owner, moment, giving)
    with pytest.warns(UserWarning, match="'b' learns apart"):
        model.learn(240, [callback, ConvertCallback(lambda *_: True)])
    assert model.pools == [["a", "c"]] and given_spread(model) == ["b"]


@pytest.mark.parametrize("fields", [{"pools": []}, {"starts": {"b": "a"}}])
def test_a_member_with_given_weights_joins_after_learning_alone_or_starting_again(fields):
    model, pools = small("PPO", director=Fixed()), {"pools": [["a", "b", "c"]]}
    by_hand(model, "b")
    model.director.fields = pools | fields
    model.learn(60).director.fields = pools
    assert model.learn(60).pools == [["a", "b", "c"]] and given_spread(model) == []


def test_a_pool_takes_the_weights_that_its_lead_or_all_alike_were_given():
    model = small("PPO", director=Fixed(pools=[["a", "b", "c"]]))
    by_import(model, "a")
    model.learn(60).set_parameters(model.get_parameters())
    model.learn(60).save("model")
    assert CAMRL.load("model").learn(60).pools == [["a", "b", "c"]]
    assert given_spread(model) == ["a", "b", "c"]
