from functools import partial

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack

from sb3_camrl import (
    Distral,
    MultiTaskPPO,
    MultiTaskSAC,
    PCGrad,
    SoftModule,
    TaskFault,
    TaskSet,
    policies,
)
from tests.learners.test_faults import Faulty
from tests.toys import BASELINES, Aim, Noise, aims, group_of, small, weights


@pytest.mark.parametrize("cls", [Distral, PCGrad, SoftModule])
def test_the_learner_follows_the_actions(cls):
    assert [type(cls(task).model).__name__ for task in ("Pendulum-v1", "CartPole-v1")] == ["SAC", "PPO"]


@pytest.mark.parametrize("policy", ["YolorPolicy", policies.MultiHeadPolicy, "SoftModuleActorCriticPolicy"])
@pytest.mark.parametrize("algo", ["SAC", "PPO"])
def test_the_projection_combines_with_any_shared_network(algo, policy):
    plain = MultiTaskSAC if algo == "SAC" else MultiTaskPPO
    projected, averaged = (small(algo, cls=cls, policy=policy).learn(90) for cls in (PCGrad, plain))
    assert type(projected.policy) is type(averaged.policy) and not th.allclose(weights(projected), weights(averaged))
    projected.save("model")
    assert PCGrad.load("model").policy.own_settings["gradients"] == "pcgrad"


@pytest.mark.parametrize(("cls", "algo"), [(PCGrad, "SAC"), (Distral, "PPO")])
def test_predict_speaks_each_tasks_own_spaces(cls, algo):
    image = spaces.Box(0, 255, (36, 36, 1), np.uint8)
    tasks = {
        name: partial(Noise, spaces.Dict(camera=image, joints=spaces.Box(-1, 1, (n,))), spaces.Box(0, n, (n,)))
        for name, n in (("one", 1), ("two", 2))
    }
    model = small(algo, tasks, cls, buffer_size=50) if algo == "SAC" else small(algo, tasks, cls)
    model.learn(60)
    for name, make in tasks.items():
        env = make()
        observation = env.reset(seed=0)[0]
        action = model.predict(observation, task=name, deterministic=True)[0]
        batch = model.predict(
            {key: np.stack([part] * 3) for key, part in observation.items()}, None, None, True, task=name
        )
        assert env.action_space.contains(action)
        np.testing.assert_allclose(batch[0], [action] * 3, atol=1e-5)


def test_a_frame_stack_does_not_hide_the_task():
    env = VecFrameStack(make_vec_env(TaskSet(aims()).make_env, 3), 2)
    model = small("SAC", env, MultiTaskSAC, policy="MultiHeadPolicy").learn(90)
    assert model.replay_buffer["shared"].tasks[:30].tolist() == [[0, 1, 2]] * 30
    observations = env.reset()
    np.testing.assert_allclose(
        *(each.predict(observations, deterministic=True)[0] for each in (model, model.model)), atol=1e-6
    )


@pytest.mark.parametrize(("cls", "algo"), BASELINES)
def test_a_faulty_task_stops_training_or_is_set_aside(cls, algo):
    tasks = {"good": Aim, "bad": partial(Faulty, "reward")}
    with pytest.raises(TaskFault, match="'bad' gave a non-finite"):
        small(algo, tasks, cls).learn(300)
    with pytest.warns(UserWarning, match="set aside"):
        model = small(algo, tasks, cls, on_fault="set_aside", normalize_obs=True).learn(160)
    assert list(model.set_aside) == ["bad"] and weights(model).isfinite().all()
    assert all(per_task[1] == 0 for name, per_task in group_of(model).context.metrics.items() if name.endswith("loss"))


@pytest.mark.parametrize("algo", ["SAC", "PPO"])
def test_broken_shared_weights_are_put_back_and_reported(algo):
    model = small(algo, cls=PCGrad, on_fault="set_aside").learn(120)

    def poison(*_):
        for state in getattr(model.policy, "actor", model.policy).optimizer.state.values():
            state["exp_avg"].fill_(np.nan)
        return True

    with pytest.raises(TaskFault, match="shared model got non-finite weights"):
        model.learn(120, poison, reset_num_timesteps=False)
    assert weights(model).isfinite().all()


@pytest.mark.parametrize(
    ("cls", "settings", "message"),
    [
        (MultiTaskSAC, {"algo": "PPO"}, "MultiTaskSAC's algo"),
        (MultiTaskPPO, {"policy": "MultiHead"}, "Did you mean 'MultiHeadPolicy'"),
        (MultiTaskPPO, {"use_sde": True}, "use_sde"),
        (MultiTaskSAC, {"max_grad_norm": 0}, "max_grad_norm"),
        (MultiTaskSAC, {"sampler": "mastering"}, "Did you mean 'mastering_rate'"),
        (MultiTaskSAC, {"sampler": "staged"}, "threshold"),
        (MultiTaskSAC, {"sampler": "by_value", "on_fault": "set_aside"}, "rules out a sampler"),
        (MultiTaskSAC, {"buffer_size": 10**13}, "buffer_size"),
        (Distral, {"two_columns": True}, "Discrete"),
        (Distral, {"two_columns": True, "algo": "PPO"}, "Discrete"),
        (Distral, {"ent_coef": 0.1}, "c_ent"),
        (Distral, {"c_kl": "1e-3"}, "c_kl"),
        (Distral, {"ckl": 0.1}, "Did you mean 'c_kl'"),
        (SoftModule, {"policy": "YolorPolicy"}, "must be SoftModulePolicy"),
        (SoftModule, {"policy_kwargs": {"modules": "wide"}}, "modules"),
        (PCGrad, {"policy": "DistralPolicy"}, "shared network"),
    ],
)
def test_bad_settings_are_refused_by_name(cls, settings, message):
    with pytest.raises(ValueError, match=message):
        cls(aims(), **settings)


@pytest.mark.parametrize("algo", ["SAC", "PPO"])
def test_fused_adam_is_the_default_and_takes_the_same_steps(algo):
    def trained(**options):
        policy_kwargs = {"net_arch": [8], "optimizer_kwargs": options}
        model = small(algo, cls=PCGrad, policy_kwargs=policy_kwargs).learn(120)
        return getattr(model.policy, "actor", model.policy).optimizer.param_groups[0]["fused"], weights(model)

    (by_default, fused), (by_choice, looped) = trained(), trained(fused=False)
    assert (by_default, by_choice) == (True, False)
    th.testing.assert_close(fused, looped)
