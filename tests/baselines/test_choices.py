"""The network and the gradient rule, which are chosen apart."""

import numpy as np
import pytest
import torch as th
from gymnasium.wrappers import TransformReward
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack
from torch.nn.functional import layer_norm

from sb3_camrl import CARE, MOORE, CAGrad, FiLM, GradNorm, MultiTaskPPO, MultiTaskSAC, PaCo, TaskSet
from sb3_camrl.baselines.modules import of_the_one
from tests.baselines.test_updates import assert_same_step, draw, step_on
from tests.multitask.test_checkpoints import Crash, at_step, crash, learn
from tests.toys import DEVICE, Aim, aims, group_of, logged, small, weights

BETTER_SAC = {"critic_layer_norm": True, "mean_target": True, "policy_delay": 2, "noise_correlation": 0.9}
BETTER_SAC |= {"target_entropy": -2}
TINY_PACO = {
    "policy_kwargs": {"net_arch": [8]},
    "learning_starts": 20,
    "batch_size": 8,
    "learning_rate": 0.01,
    "seed": 0,
}
DESCRIBED = {"policy_kwargs": {"net_arch": [8], "encoder_width": 4, "descriptions": np.eye(3)}}


def assert_same_policy(first, second):
    th.testing.assert_close(first.policy.state_dict(), second.policy.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("cls", "algo", "settings"),
    [
        (CARE, "SAC", {"gradients": "pcgrad"} | DESCRIBED),
        (PaCo, "SAC", {"loss_limit": 3.0}),
        (PaCo, "PPO", {"gradients": "cagrad"}),
        (MOORE, "A2C", {}),
        (FiLM, "PPO", {}),
        (GradNorm, "SAC", {"policy": "FiLMPolicy", "gradients_kwargs": {"alpha": 1.5}}),
        (GradNorm, "PPO", {"policy": "CAREPolicy"}),
        (CAGrad, "SAC", {"policy": "MOOREPolicy"}),
    ],
)
@pytest.mark.filterwarnings("ignore:PaCo leaves out")
def test_they_resume_exactly_save_and_refuse_a_new_task(cls, algo, settings):
    def build():
        return small(algo, cls=cls, **settings | (BETTER_SAC if algo == "SAC" else {}))

    straight = build().learn(180)
    with pytest.raises(Crash):
        learn(build(), 180, at_step(150, crash), save_freq=100)
    assert_same_policy(resumed := learn(build(), 180, save_freq=100), straight)
    resumed.save("model")
    assert_same_policy(loaded := cls.load("model", device="cpu"), straight)
    with pytest.raises(TypeError, match="add_task needs a model for each task"):
        loaded.add_task("d", Aim)


def test_each_rule_takes_its_own_steps_and_load_can_change_it():
    rules = ["mean", "pcgrad", "cagrad", "gradnorm"]
    *others, model = (small("PPO", cls=MultiTaskPPO, policy="FiLMPolicy", gradients=rule).learn(60) for rule in rules)
    assert len(th.stack([weights(each) for each in (*others, model)]).unique(dim=0)) == 4
    model.save("model")
    MultiTaskPPO.load("model", gradients="mean").save("model")
    again = MultiTaskPPO.load("model", gradients="gradnorm")
    assert th.equal(weights(again), weights(model)) and again.policy.gradient_rules["actor"].weights.tolist() == [1] * 3


@pytest.mark.parametrize(("algo", "part"), [("SAC", "critic"), ("PPO", "actor")])
def test_gradnorm_turns_down_a_task_with_large_rewards_even_behind_a_frame_stack(algo, part):
    class Loud(Aim):
        def step(self, action):
            observation, reward, *rest = super().step(action)
            return observation, 100 * reward, *rest

    env = VecFrameStack(make_vec_env(TaskSet({"quiet": Aim, "loud": Loud}).make_env, 2), 2)
    rule = small(algo, env, GradNorm, gradients_kwargs={"learning_rate": 0.05}).learn(160).policy.gradient_rules[part]
    assert rule.weights[0] > 1.3 > 0.7 > rule.weights[1] and (rule.first_errors[1] > 100 * rule.first_errors[0] > 0)


@pytest.mark.parametrize("kind", ["MultiHead", "Yolor", "SoftModule", "Distral", "CARE", "PaCo", "MOORE", "FiLM"])
def test_the_better_sac_reaches_every_policy(kind):
    model, plain = (small("SAC", cls=MultiTaskSAC, policy=f"{kind}Policy", **each) for each in (BETTER_SAC, {}))
    inner, batch = model.learn(120).model, draw(model)
    plain.policy.load_state_dict(model.policy.state_dict())
    inputs = of_the_one(batch.observations), of_the_one(batch.actions)
    assert not th.allclose(inner.critic(*inputs)[0], plain.model.critic(*inputs)[0], atol=1e-3)
    assert th.equal(inner.actor(inputs[0], True), plain.model.actor(inputs[0], True))
    inner.critic_target.load_state_dict(inner.critic.state_dict())
    th.testing.assert_close(inner.critic_target(*inputs)[0], sum(inner.critic(*inputs)) / 2)
    steps = [next(iter(each.optimizer.state.values()))["step"] for each in (inner.actor, inner.critic)]
    actions = inner.replay_buffer.actions[:40, :, 0]
    assert steps == [2, 4] and np.corrcoef(actions[1:].ravel(), actions[:-1].ravel())[0, 1] > 0.5


def test_layer_norm_comes_before_films_modulation():
    network = small("SAC", cls=FiLM, critic_layer_norm=True).model.critic.q_networks[0]
    modulation, inputs = network.modulations[0], th.randn(3, 8, device=DEVICE)
    modulation.gains.data[:], modulation.shifts.data[:] = 1, 3
    th.testing.assert_close(modulation(inputs, th.eye(3, device=DEVICE)), (2 * layer_norm(inputs, [8]) + 3).relu())


def with_exploding(batch, tasks):
    return batch._replace(rewards=batch.rewards + 1e3 * batch.observations["task"][..., tasks].sum(dim=2))


def test_paco_leaves_out_an_exploding_task_and_resets_its_mixture():
    model, without = (small("SAC", cls=PaCo, learning_rate=3e-3, loss_limit=3000).learn(90) for _ in range(2))
    batch, before, critic = with_exploding(draw(model), [1]), weights(model), model.model.critic
    group_of(without).guard.active[1] = False
    with pytest.warns(UserWarning, match="above loss_limit=3000"):
        for each in (without, model):
            th.manual_seed(0)
            figures = step_on(
                each, batch._replace(learning=th.tensor(group_of(each).guard.active[None], device=DEVICE))
            )
    assert figures["masked"].tolist() == [[0, 1, 0]]
    for network, target in zip(critic.q_networks, model.model.critic_target.q_networks, strict=True):
        first, reset, last = network.mixtures.detach()
        share = (reset - last) @ (first - last) / (first - last).square().sum()
        th.testing.assert_close([reset, target.mixtures[1]], [share * first + (1 - share) * last] * 2)
        assert 0 < share < 1
        assert critic.optimizer.state[network.mixtures]["exp_avg"].any(dim=1).tolist() == [True, False, True]
    for name, parameter in model.policy.named_parameters():
        if name.endswith("mixtures"):
            parameter.data[1] = without.policy.get_parameter(name)[1]
    assert_same_step(model, without, before)


@pytest.mark.filterwarnings("error:PaCo leaves out", "ignore:The returns of task")
@pytest.mark.parametrize("share", [1.0, 0.03], ids=["dense", "sparse"])
def test_paco_keeps_a_task_with_large_rewards_also_after_loading(share):
    def rich():
        uniform = np.random.default_rng(0).random
        return TransformReward(Aim(), lambda _: 1e5 * (uniform() < share))

    tasks = {"rich": rich, "plain": Aim}
    model = PaCo(tasks, **TINY_PACO).learn(300)
    assert model.policy.largest_reward == 1e5 and logged(model)["train/masked"] == 0
    model.save("model")
    assert PaCo.load("model", tasks=tasks).learn(100).policy.largest_reward == 1e5


def test_paco_by_default_leaves_out_a_task_whose_values_have_left_all_possible_returns():
    model = small("SAC", cls=PaCo).learn(90)
    for network in model.model.critic.q_networks:
        network.mixtures.data[1] *= 1e4
    with pytest.warns(UserWarning, match="above loss_limit='auto'"):
        assert step_on(model, draw(model))["masked"].tolist() == [[0, 1, 0]]


def test_paco_takes_no_step_if_all_tasks_explode():
    model = small("SAC", cls=PaCo, loss_limit=3000).learn(90)
    before = weights(model)
    with pytest.warns(UserWarning, match="above loss_limit"):
        step_on(model, with_exploding(draw(model), [0, 1, 2]))
    assert th.equal(weights(model), before)


@pytest.mark.parametrize(
    ("cls", "settings", "message"),
    [
        (MultiTaskSAC, {"gradients": "ca_grad"}, "Did you mean 'cagrad'"),
        (MultiTaskSAC, {"gradients_kwargs": {"c": 0.1}}, "'mean' takes no gradients_kwargs"),
        (MultiTaskSAC, {"policy_kwargs": {"gradients": "cagrad"}}, "not in policy_kwargs"),
        (CAGrad, {"gradients": "pcgrad"}, "must be 'cagrad'"),
        (CAGrad, {"gradients_kwargs": {"c": -1}}, "CAGrad's c"),
        (CAGrad, {"policy": "PCGradPolicy"}, "rules out PCGradPolicy"),
        (CAGrad, {"policy": "MultiHeadPolicy", "policy_kwargs": {"net_arch": []}}, "a layer that the tasks share"),
        (GradNorm, {"gradients_kwargs": {"alfa": 1}}, "Did you mean 'alpha'"),
        (GradNorm, {"policy": "DistralPolicy"}, "shared network"),
        (CARE, {"policy": "MOOREPolicy"}, "must be CAREPolicy"),
        (CARE, {"policy_kwargs": {"descriptions": np.eye(2)}}, r"each of the 3 .* shape \(2, 2\)"),
        (CARE, {"policy_kwargs": {"descriptions": ["left", "left", "right"]}}, "Turn texts into embeddings"),
        (PaCo, {"loss_limit": 0}, "loss_limit"),
        (PaCo, {"algo": "PPO", "loss_limit": 10}, "Unknown setting 'loss_limit'"),
        (MOORE, {"policy_kwargs": {"net_arch": [8, 2]}}, "at least n_experts=4"),
        (FiLM, {"policy_kwargs": {"net_arch": []}}, "at least one layer"),
    ],
)
def test_bad_settings_are_refused_by_name(cls, settings, message):
    with pytest.raises(ValueError, match=message):
        cls(aims(), **settings)
