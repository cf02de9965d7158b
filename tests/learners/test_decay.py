import pytest

from sb3_camrl import CAMRL, MultiTaskPPO
from tests.toys import Aim, small


def rates(model):
    models = model.models.values() if hasattr(model, "models") else [model.model]
    return [each.policy.optimizer.param_groups[0]["lr"] for each in models]


@pytest.mark.parametrize("settings", [{"engine": "stacked"}, {"engine": "sb3"}, {"cls": MultiTaskPPO}])
def test_the_rate_falls_across_calls_and_files_and_stays_at_a_tenth(settings):
    model = small("PPO", learning_rate=0.01, decay_steps=80, **settings)
    for expected in (0.0055, 0.001, 0.001):
        assert set(rates(model.learn(120, reset_num_timesteps=False))) == {rates(model)[0]}
        assert rates(model)[0] == pytest.approx(expected)
        model.save("run.zip")
        model = type(model).load("run.zip")


@pytest.mark.parametrize("engine", ["stacked", "sb3"])
@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"learning_rate": 0.01, "decay_steps": 80}, [0.001] * 3 + [0.00775]),
        ({"learning_rate": lambda left: left / 100}, [0.01 * 20 / 100] * 3 + [0.01 * 20 / 40]),
    ],
)
def test_a_newcomer_has_a_schedule_of_its_own(engine, settings, expected):
    model = small("PPO", engine=engine, probe_share=0, **settings).learn(180)
    model.add_task("d", Aim)
    rounds = []
    model.learn(160, lambda *_: rounds.append(rates(model)) or True, reset_num_timesteps=False)
    assert rounds[20] == pytest.approx(expected)


def test_a_suites_decay_is_for_its_own_rate_and_learner():
    def decay(**given):
        return CAMRL("MiniGridDecoy", envs_per_task=1, **given).settings["decay_steps"]

    assert [decay(gamma=0.9), decay(learning_rate=0.1), decay(algo="A2C")] == [300_000, None, None]


def test_a_rate_of_the_users_ends_a_suites_decay_by_every_way_in():
    brief = {"envs_per_task": 1, "n_steps": 4, "batch_size": 4}
    own = {"LavaGapS5": {"learning_rate": 1e-3}}
    model = CAMRL("MiniGridDecoy", task_kwargs=own, **brief)
    model.num_timesteps = 8 * model.settings["decay_steps"]
    model.save("finished")
    edited = CAMRL.load("finished")
    edited.learning_rate = 1e-3
    loaded = [
        CAMRL.load("finished", learning_rate=1e-3),
        CAMRL.load("finished", custom_objects={"learning_rate": 1e-3}),
    ]
    assert rates(model.learn(32, reset_num_timesteps=False)) == pytest.approx([1.5e-4] * 2 + [1e-3] + [1.5e-4] * 5)
    for changed in (edited, *loaded):
        assert rates(changed.learn(32, reset_num_timesteps=False)) == [1e-3] * 8


def test_a_decay_of_the_users_outlasts_a_new_rate():
    small("PPO", decay_steps=20, task_kwargs={"b": {"learning_rate": 0.1}}).save("run")
    assert rates(CAMRL.load("run", learning_rate=0.01).learn(60)) == pytest.approx([0.001, 0.01, 0.001])
