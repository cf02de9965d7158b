import pytest
from gymnasium import spaces

from sb3_camrl import CAMRL, MultiTaskPPO
from tests.toys import Aim, small


def rates(model):
    return [each.policy.optimizer.param_groups[0]["lr"] for each in model._learners.models]


@pytest.mark.parametrize("settings", [{"engine": "stacked"}, {"engine": "sb3"}, {"cls": MultiTaskPPO}])
def test_the_rate_falls_across_calls_and_files_and_stays_at_a_tenth(settings):
    model = small("PPO", learning_rate=0.01, decay_steps=80, **settings)
    for expected in (0.0055, 0.001, 0.001):
        assert set(rates(model.learn(120, reset_num_timesteps=False))) == {rates(model)[0]}
        assert rates(model)[0] == pytest.approx(expected)
        model.save("run.zip")
        model = type(model).load("run.zip")


def test_a_newcomer_joins_the_decay():
    model = small("PPO", learning_rate=0.01, decay_steps=20, engine="stacked").learn(120)
    model.add_task("d", Aim)
    assert rates(model.learn(80, reset_num_timesteps=False)) == pytest.approx([0.001] * 4)


def test_a_suites_decay_is_for_its_own_rate_and_learner():
    def decay(**given):
        return CAMRL._adapt_defaults({"algo": "PPO", "decay_steps": 5}, given, spaces.Discrete(2)).get("decay_steps")

    assert [decay(gamma=0.9), decay(learning_rate=0.1), decay(algo="A2C")] == [5, None, None]
