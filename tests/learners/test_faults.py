from functools import partial

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import SubprocVecEnv

from sb3_camrl import CAMRL, Independent, MultiTaskPPO, MultiTaskSAC, PCGrad, ResumeCallback, TaskFault, TaskSet
from tests.toys import ALGOS, Aim, group_of, small, stored, stored_in, weights

FAULTS = [
    "reward",
    "observation",
    "last observation",
    "huge observation",
    "divergence",
    "first observation",
    "step",
    "reset",
    "weights",
]
RUNS = [(algo, {"engine": engine}) for algo in ALGOS for engine in ("stacked", "sb3")] + [
    ("PPO", {"schedule": "sequential"})
]


class Faulty(Aim):
    """Breaks around its fortieth step, which ends an episode and the second epoch."""

    def __init__(self, fault, **kwargs):
        super().__init__(**kwargs)
        self.fault = fault

    def reset(self, **kwargs):
        observation, info = super().reset(**kwargs)
        if (self.steps_taken == 40 and self.fault == "reset") or self.fault == "dead":
            raise OSError("the simulator is gone")
        return observation * np.nan if (self.steps_taken, self.fault) == (
            40,
            "first observation",
        ) else observation, info

    def step(self, action):
        observation, reward, *rest = super().step(action)
        now = self.steps_taken == (40 if self.fault == "last observation" else 39)
        if now and self.fault == "step":
            raise OSError("the simulator is gone")
        if self.fault == "divergence" and self.steps_taken > 32:
            observation = np.full_like(observation, 1000.0 ** (self.steps_taken - 32))
        if now and self.fault in ("observation", "last observation", "huge observation"):
            observation = observation + np.float32(1e30 if "huge" in self.fault else np.nan)
        return observation, np.inf if now and self.fault == "reward" else reward, *rest


def build(algo, fault, **settings):
    tasks = {"good": Aim, "bad": partial(Faulty, fault), "fine": Aim}
    model = small(algo, tasks, normalize_obs=True, reward_scale="auto", probe_share=0.3, **settings)

    def poison(*_):
        if fault == "weights" and model.num_timesteps == 117:
            for parameter in model.models["bad"].policy.parameters():
                parameter.data.fill_(np.nan)
        return True

    return model, poison


def assert_sound(model):
    model.save("after")
    state = stored_in("after.zip")["group"]
    mean, std = state["normalizer"]["obs"]["mean"], np.sqrt(state["normalizer"]["obs"]["var"])
    assert (
        weights(model).isfinite().all()
        and np.isfinite([each["reward_scaler"]["var"] for each in state["learners"]]).all()
    )
    assert np.abs(mean).max() < 0.2 and 0.5 < std.min() <= std.max() <= 1  # of noise on [-1, 1], or as at the start
    assert th.equal(weights(type(model).load("after", device="cpu")), weights(model))


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize(("algo", "settings"), RUNS)
def test_by_default_training_stops_and_names_the_task_and_step(algo, settings, fault):
    model, poison = build(algo, fault, **settings)
    cause = "(?s:.*)the simulator is gone" if fault in ("step", "reset") else ""
    with pytest.raises(TaskFault, match=rf"^Task 'bad' .* at step (117|120)\.{cause}"):
        model.learn(900, poison)
    assert_sound(model)


@pytest.mark.parametrize("fault", ["reward", "first observation", "step", "weights"])
@pytest.mark.parametrize(("algo", "settings"), RUNS)
def test_a_task_can_be_set_aside_while_the_others_go_on(algo, settings, fault):
    model, poison = build(algo, fault, on_fault="set_aside", **settings)
    with pytest.warns(UserWarning, match="(?s)Task 'bad'.*set aside"):
        model.learn(180, poison)
    before, own_state, steps = weights(model), stored(model)["group"]["learners"][1], model.task_steps["bad"]
    model.learn(120, reset_num_timesteps=False)
    np.testing.assert_equal(stored(model)["group"]["learners"][1], own_state)  # its clock, and its reward scale
    assert model.task_steps["bad"] == steps <= 40 and model.num_timesteps >= 300
    assert list(model.set_aside) == ["bad"]
    assert (weights(model) != before).any(dim=1).tolist() == [True, False, True]
    assert model.get_env().envs[1].unwrapped.current_env().steps_taken <= 40
    assert len(model.get_env().envs[1].rewards) <= 5  # Monitor has not been fed blanks
    pulls = group_of(model).anchors.pulls
    assert (pulls is None or not pulls.mixing[1].any()) and not group_of(model).probes.odds[1].any()
    assert_sound(model)


@pytest.mark.parametrize(("algo", "settings"), RUNS)
def test_weights_that_break_in_an_update_reach_no_other_task(algo, settings):
    model = small(algo, use_planner=False, **settings).learn(120)

    def poison_the_optimizer(*_):
        policy = model.models["a"].policy
        for state in getattr(policy, "actor", policy).optimizer.state.values():
            state["square_avg" if algo == "A2C" else "exp_avg"].fill_(np.nan)
        return True

    with pytest.raises(TaskFault, match="'a' got non-finite weights"):
        model.learn(300, poison_the_optimizer, reset_num_timesteps=False)
    assert weights(model).isfinite().all()
    assert weights(model.learn(60, reset_num_timesteps=False)).isfinite().all()


@pytest.mark.filterwarnings("ignore:(?s).*set aside")
def test_the_last_task_standing_still_raises():
    tasks = dict.fromkeys("ab", partial(Faulty, "step", actions=spaces.Discrete(2)))
    with pytest.raises(TaskFault, match="'b' raised"):
        small("A2C", tasks, Independent, on_fault="set_aside").learn(400)


@pytest.mark.filterwarnings("ignore:(?s).*set aside")
def test_a_subprocess_survives_its_task_and_a_resumed_run_remembers():
    def run(steps, fault):
        task_set = TaskSet({"good": Aim, "bad": partial(Faulty, fault)})
        env = make_vec_env(task_set.make_env, 2, vec_env_cls=SubprocVecEnv, vec_env_kwargs={"start_method": "fork"})
        try:
            return small("A2C", env, CAMRL, on_fault="set_aside").learn(steps, ResumeCallback("run"))
        finally:
            env.close()

    assert "at step 78" in run(120, "step").set_aside["bad"]
    assert "at step 78" in run(160, "dead").set_aside["bad"]


class Growing(Aim):
    """From its thirtieth step on, tenfold a step."""

    def __init__(self, what):
        super().__init__()
        self.what = what

    def step(self, action):
        observation, reward, *rest = super().step(action)
        factor = np.float32(10.0 ** min(max(self.steps_taken - 30, 0), 30))
        return (observation * factor, reward, *rest) if self.what == "observation" else (observation, factor, *rest)


@pytest.mark.filterwarnings("ignore:(?s).*(set aside|times those)")
@pytest.mark.parametrize("what", ["observation", "reward"])
@pytest.mark.parametrize(
    ("cls", "algo"), [(MultiTaskSAC, "SAC"), (PCGrad, "SAC"), (MultiTaskPPO, "A2C"), (CAMRL, "SAC")]
)
def test_a_diverging_task_leaves_every_weight_able_to_move(cls, algo, what):
    often = {"train_freq": 1} if algo == "SAC" else {"n_steps": 2}
    policy_kwargs = {"net_arch": [], "optimizer_class": th.optim.Adam}
    model = small(
        algo,
        {"good": Aim, "bad": partial(Growing, what)},
        cls,
        on_fault="set_aside",
        policy_kwargs=policy_kwargs,
        **often,
    )
    model.learn(130)
    assert list(model.set_aside) == ["bad"] and weights(model).isfinite().all()
    for parameters in model.get_parameters().values():
        optimizers = [each for name, each in parameters["state_dicts"].items() if "optimizer" in name]
        assert all(state["exp_avg_sq"].max() < 1e8 for each in optimizers for state in each["state"].values())
