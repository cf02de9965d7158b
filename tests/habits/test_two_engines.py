"""Whatever the user does to a model, ``engine="auto"`` gives what its own ``train()`` would."""

import os

import numpy as np
import pytest
import torch as th
from hypothesis import given, settings
from hypothesis import strategies as st
from stable_baselines3 import A2C, SAC
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.sb2_compat.rmsprop_tf_like import RMSpropTFLike
from torch import nn

from sb3_camrl import CAMRL, Distral, PCGrad, SoftModule
from tests.toys import Aim, Fixed, small, weights

OPTIMIZERS = {
    th.optim.Adam: {},
    th.optim.AdamW: {"amsgrad": True},
    th.optim.RMSprop: {"momentum": 0.5, "centered": True},
    RMSpropTFLike: {},
    th.optim.SGD: {"momentum": 0.9},
}


class Constant(Aim):
    """With these and no spread in the policy, both engines collect the same rollouts."""

    def observe(self):
        self.state = np.float32([self.sign * (self.time - 2) / 3, 0.5])
        return self.state

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, float(self.sign * self.time), *rest


def two_groups(policy):
    actor = [policy.log_std, *policy.action_net.parameters()]
    others = [each for each in policy.parameters() if not any(each is own for own in actor)]
    policy.optimizer = th.optim.Adam([{"params": actor, "weight_decay": 1.0}, {"params": others}])


CHANGES = {
    "parameter groups": two_groups,
    "parameter groups of your own": lambda policy: setattr(policy, "optimizer", th.optim.Adam([policy.log_std])),
    "optimizer_class": lambda policy: setattr(policy, "optimizer", th.optim.Adafactor(policy.parameters())),
    "changed by hand": lambda policy: policy.mlp_extractor.policy_net.__setitem__(1, nn.ReLU()),
    "layers that were": lambda policy: policy.mlp_extractor.value_net.append(nn.Dropout(0.0)),
    "hooks": lambda policy: policy.value_net.register_forward_hook(lambda *given: given[2] + 1),
    "hooks or": lambda policy: policy.log_std.register_hook(th.zeros_like),
    "patched": lambda policy: policy.optimizer.register_step_pre_hook(lambda *_: None),
}


@pytest.mark.parametrize("reason", CHANGES)
def test_a_model_changed_by_hand_trains_as_under_the_stock_engine(reason):
    def run(engine):
        model = small("A2C", {"a": Aim}, engine=engine)
        CHANGES[reason](model.models["a"].policy)
        return weights(model.learn(30))

    assert th.equal(run("auto"), run("sb3"))
    with pytest.raises(ValueError, match=f"{reason}.*task 'a'"):
        run("stacked")


def test_a_replaced_buffer_or_optimizer_is_the_one_that_is_used():
    class Mine(RolloutBuffer):
        pass

    model = small("A2C", probe_share=0)
    policy = model.models["a"].policy
    model.learn(
        120,
        lambda *_: model.num_timesteps != 60 or not setattr(policy, "optimizer", th.optim.Adam(policy.parameters())),
    )
    assert model.engine == "stacked" and policy.optimizer.state[policy.log_std]["step"] in (2, 3)
    model.models["b"].rollout_buffer.__class__ = Mine
    assert model.learn(30).engine == "sb3"


def test_an_optimizer_that_a_file_cannot_keep_is_said_and_the_weights_still_load():
    model = small("A2C")
    two_groups(model.models["a"].policy)
    model.learn(30).save("model")
    with pytest.warns(UserWarning, match="'a'.*another optimizer's"):
        assert th.equal(weights(CAMRL.load("model", device="cpu")), weights(model))


@pytest.mark.parametrize("algo", ["A2C", "SAC"])
def test_layers_that_were_changed_by_hand_are_saved_and_learn_on(algo):
    model = small(algo, {"a": Aim})
    policy = model.models["a"].policy
    layers = policy.actor.latent_pi if algo == "SAC" else policy.mlp_extractor.policy_net
    layers[1] = nn.Sequential(nn.Sigmoid(), nn.LayerNorm(8))
    model.learn(30).save("first")
    CAMRL.load("first", device="cpu").save("second")
    loaded = CAMRL.load("second", device="cpu")
    assert loaded.evaluate(1) == model.evaluate(1) != loaded.learn(40).evaluate(1)
    with pytest.raises(ValueError, match=r"changed by hand.*\.onnx"):
        model.export("a", "a.zip")


@pytest.mark.parametrize("cls", [SAC, A2C])
def test_one_tasks_model_saved_in_a_callback_is_an_ordinary_file(cls):
    policy_kwargs = {"net_arch": [64, 64], "optimizer_class": th.optim.Adam}
    model = small(cls.__name__, policy_kwargs=policy_kwargs, probe_share=0)
    model.learn(120, lambda *_: model.num_timesteps < 120 or model.models["a"].save("during"))
    model.models["a"].save("after")
    assert model.engine == "stacked" and os.path.getsize("during.zip") < 1.05 * os.path.getsize("after.zip")
    loaded = cls.load("during", Aim(), device="cpu", custom_objects={"learning_starts": 0})
    states = getattr(loaded, "actor", loaded.policy).optimizer.state.values()
    before = {int(state["step"]) for state in states}
    loaded.learn(5)
    assert {int(state["step"]) - 1 for state in states} == before and len(before) == 1


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@settings(max_examples=3)
@given(st.permutations(["add", "freeze", "pause", "reload", "import"]))
def test_every_optimizer_under_every_change_to_the_set_of_tasks(optimizer, changes):
    def run(engine):
        policy_kwargs = {"net_arch": [4], "optimizer_class": optimizer, "optimizer_kwargs": OPTIMIZERS[optimizer]}
        tasks, director = {"a": Constant, "b": lambda: Constant(-1)}, Fixed(transfer={("a", "b"): 1})
        model = small(
            "A2C", tasks, engine=engine, director=director, policy_kwargs=policy_kwargs, n_steps=5, epoch_steps=5
        )
        for change in changes:
            if change == "add":
                model.add_task("c", Constant, n_probe_episodes=1, task_kwargs={"learning_rate": 0.01})
            elif change == "freeze":
                model.freeze("b")
            elif change == "pause":
                model.director.fields["learning"] = ["a"]
            elif change == "reload":
                model.save("model")
                model = CAMRL.load("model", device="cpu")
            else:
                model.export("a", "a")
                model.import_model("a", "a.zip")
            model.learn(10, reset_num_timesteps=False)
            model.unfreeze("b")
            model.director.fields["learning"] = None
        return weights(model.learn(15, reset_num_timesteps=False))

    with pytest.MonkeyPatch.context() as patch:  # the engines draw their noise in different orders
        patch.setattr(th, "randn_like", lambda like: th.full_like(like, 0.3))
        patch.setattr(th.distributions.normal, "_standard_normal", lambda shape, **kind: th.full(shape, 0.3, **kind))
        th.testing.assert_close(run("stacked"), run("sb3"), atol=2e-4, rtol=1e-3)


@pytest.mark.parametrize(
    ("cls", "algo", "more"),
    [
        (CAMRL, "SAC", {"engine": "stacked"}),
        (CAMRL, "PPO", {"engine": "stacked", "task_kwargs": {"a": {"clip_range": 0.1}}}),
        (CAMRL, "PPO", {"engine": "sb3"}),
        (CAMRL, "DiscreteSAC", {}),
        *((cls, algo, {}) for cls in (Distral, PCGrad, SoftModule) for algo in ("SAC", "PPO")),
    ],
)
def test_no_tensor_is_made_without_a_device(cls, algo, more):
    """On a GPU such a tensor would be on the wrong one. Here it lands on "meta", which fails likewise."""
    model = small(algo, cls=cls, normalize_obs=True, **more | ({"evidence_caps": False} if cls is CAMRL else {}))
    model.learn(180)  # torch's optimizers make their counters on the default device
    if cls is CAMRL:
        model.freeze("c")
    with th.device("meta"):
        model.learn(120, reset_num_timesteps=False)
    assert weights(model).isfinite().all()


def test_the_papers_order_of_updates_is_the_same_on_both_engines(monkeypatch):
    def run(engine, schedule="sequential"):
        tasks = {"a": Constant, "b": lambda: Constant(-1), "c": Constant}
        director = Fixed(learning=["c", "a", "b"], transfer={("c", "a"): 1, ("a", "b"): 1})
        settings = {"schedule": schedule, "pull_strength": 10.0, "learning_rate": 0.01, "n_steps": 5}
        model = small("A2C", tasks, engine=engine, director=director, **settings).learn(60)
        assert model.engine == engine
        return weights(model)

    monkeypatch.setattr(th, "randn_like", lambda like: th.full_like(like, 0.3))
    monkeypatch.setattr(th.distributions.normal, "_standard_normal", lambda shape, **kind: th.full(shape, 0.3, **kind))
    th.testing.assert_close(stacked := run("stacked"), run("sb3"), atol=2e-4, rtol=1e-3)
    assert not th.allclose(stacked, run("stacked", "lockstep"), atol=2e-3)
    assert CAMRL("PendulumFamily", preset="paper").engine == "stacked"
