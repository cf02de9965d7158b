import pytest
from gymnasium import spaces

from sb3_camrl import CAMRL, Independent
from tests.toys import aims, small

FAST = {
    "SAC": (1500, {"train_freq": 1, "batch_size": 64, "ent_coef": 0.02, "gamma": 0.0}),
    "A2C": (9000, {"envs_per_task": 2, "gamma": 0.0}),
    "PPO": (6000, {"envs_per_task": 2, "batch_size": 40, "n_epochs": 4, "gamma": 0.0}),
}


@pytest.mark.parametrize(
    ("cls", "settings"),
    [(CAMRL, {}), (CAMRL, {"engine": "sb3"}), (CAMRL, {"preset": "paper", "pull_strength": 0.001}), (Independent, {})],
    ids=["stacked", "sb3", "paper", "independent"],
)
@pytest.mark.parametrize("algo", FAST)
def test_tasks_that_look_alike_and_need_opposite_actions_are_all_learned(algo, cls, settings):
    steps, fast = FAST[algo]
    tasks = aims(actions=spaces.Discrete(2) if algo == "A2C" else None)
    model = small(algo, tasks, cls, learning_rate=0.01, epoch_steps=40, **fast, **settings)
    assert min(model.evaluate(20, deterministic=True).mean_return.values()) < 3.2  # of 5
    assert min(model.learn(steps).evaluate(20, deterministic=True).mean_return.values()) > 4.2
