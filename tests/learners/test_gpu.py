"""What makes a GPU quick, as far as a CPU can check it, and on a GPU that it changes no result."""

from functools import partial

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import FlattenExtractor as Flatten
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from sb3_camrl import CAMRL, Independent, MultiTaskPPO, MultiTaskSAC
from sb3_camrl.teaching import tutors
from sb3_camrl.training.engines import Engines
from sb3_camrl.training.stacked import kernel, replay
from sb3_camrl.training.stacked.mirror import ReplayMirror
from sb3_camrl.updates import graphs, recording
from sb3_camrl.updates.recording import Recorded, on_host
from tests.batched.simulators import IsaacLabLike, Maker, Walk, wrapped
from tests.batched.test_transitions import assert_holds_the_logs
from tests.pretend_gpu import Graph, pretend_gpu, tensors_in
from tests.toys import Fixed, Noise, small, weights

POOL = {"director": Fixed(pools=[["a", "b", "c"]], variants=["a"])}
SETUPS = [(CAMRL, "SAC", {}), (CAMRL, "SAC", POOL), (MultiTaskSAC, "SAC", {})]
SETUPS += [(CAMRL, "PPO", {}), (CAMRL, "PPO", POOL), (MultiTaskPPO, "PPO", {})]


class Reads(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.count += bool({th.Tag.data_dependent_output, th.Tag.dynamic_output_shape}.intersection(op.tags))
        return op(*args, **kwargs or {})


@pytest.mark.parametrize(("cls", "algo", "settings"), SETUPS)
def test_a_gradient_step_has_fixed_shapes_and_reads_nothing_back(cls, algo, settings, monkeypatch):
    def reads_and_recordings(n_gradient_steps):
        length = {"gradient_steps" if algo == "SAC" else "n_epochs": n_gradient_steps}
        results.clear()
        small(algo, cls=cls, normalize_obs=True, **settings | length).learn(240)
        return results[-1], made[-n_recordings[-1] :] if n_recordings[-1] else []

    def update(self, due, update=Engines.update):
        before, reads.count = len(made), 0
        with reads:
            update(self, due)
        results.append(reads.count)
        n_recordings.append(len(made) - before)

    def counting(method):
        def counted(*arguments, **keywords):
            reads.count += 1
            return method(*arguments, **keywords)

        return counted

    def record(self, key, arguments, record=Recorded._record):  # noqa: SLF001
        made.append(key)
        result = record(self, key, arguments)
        assert self._recordings[key] is not None
        return result

    reads, results, made, n_recordings = Reads(), [], [], []
    monkeypatch.setattr(kernel, "load_kernel", lambda _: None)
    monkeypatch.setattr(Engines, "update", update)
    monkeypatch.setattr(Recorded, "_record", record)
    for name in ("numpy", "tolist"):
        monkeypatch.setattr(th.Tensor, name, counting(getattr(th.Tensor, name)))
    (few, new_shapes), (many, _) = reads_and_recordings(2), reads_and_recordings(4)
    assert few == many > 0
    assert new_shapes == []


PULLED = {"pooling": False, "rest": False, "pull_strength": 1.0}
STEPS_APART = {"task_kwargs": {"b": {"learning_starts": 45, "learning_rate": lambda left: left / 100}}}
ADAM = {"net_arch": [8], "optimizer_kwargs": {"weight_decay": 0.1, "betas": (0.5, 0.9)}}


@pytest.mark.parametrize(
    ("cls", "algo", "settings"),
    [
        (CAMRL, "SAC", PULLED | STEPS_APART | {"policy_delay": 2, "pull_critic": True}),
        (
            CAMRL,
            "SAC",
            {"pooling": [["a", "b", "c"]], "critic_layer_norm": True, "critic_bins": 16, "target_update_interval": 2},
        ),
        (MultiTaskSAC, "SAC", {"policy_kwargs": ADAM}),
        (CAMRL, "PPO", PULLED | {"target_kl": 0.002}),
        (CAMRL, "PPO", {"pooling": [["a", "b", "c"]], "target_kl": 0.002}),
    ],
)
def test_on_a_gpu_a_gradient_step_is_one_graph_and_does_what_torchs_adam_does(cls, algo, settings, monkeypatch):
    def run(device):
        common = {"gradient_steps": 2} if algo == "SAC" else {"n_epochs": 3}
        model = small(algo, cls=cls, device=device, learning_rate=3e-3, **common | settings).learn(120)
        model.set_parameters(model.get_parameters())  # which replaces the optimizers' states
        parameters = model.learn(60, reset_num_timesteps=False).get_parameters()
        return [each.cpu() for each in tensors_in(parameters) if each.ndim and each.any()]

    def with_graphs(calls, devices):
        joined = graphs.with_graphs(calls, devices)
        graphs_at.append([place - len(joined) for place, call in enumerate(joined) if isinstance(call, Graph)])
        return joined

    graphs_at = []
    monkeypatch.setattr(kernel, "load_kernel", lambda _: None)
    monkeypatch.setattr(recording, "_CALLS_BEFORE_GRAPHS", 2)
    on_the_cpu = run("cpu")
    monkeypatch.setattr(recording, "with_graphs", with_graphs)
    with pretend_gpu():
        th.testing.assert_close(run("cuda"), on_the_cpu, atol=1e-4, rtol=1e-3)
    assert len(graphs_at) >= 2
    assert graphs_at == [[-1]] * len(graphs_at)  # all that the host does comes before it


def test_each_run_of_calls_on_the_device_becomes_one_graph(monkeypatch):
    def capture(calls, device):
        captured.append(len(calls))
        return lambda: order.append("graph")

    def function(values):
        scaled = (values.to("cuda") * 2).exp().tanh().neg()
        on_host(order.append, "host")
        return scaled.abs().sqrt().log()

    captured, order = [], []
    recorded = Recorded(function)
    with pretend_gpu(capture):
        for _ in range(12):
            recorded(th.ones(3))
    assert captured == [4, 3]  # without the upload
    assert order[-3:] == ["graph", "host", "graph"]


def test_a_run_that_cannot_be_captured_is_called(monkeypatch):
    def capture(calls, device):
        raise RuntimeError("not permitted")

    calls = [list, dict, set]
    monkeypatch.setattr(graphs, "capture", capture)
    with pytest.warns(UserWarning, match="without a CUDA graph.*not permitted"):
        assert graphs.with_graphs(calls, [th.device("cuda")] * 3) == calls


@pytest.mark.parametrize(("cls", "algo", "settings"), SETUPS[:3])
@pytest.mark.parametrize("buffer_size", [24, 90])
def test_replay_on_the_device_gives_the_batches_of_the_buffers(cls, algo, settings, buffer_size, monkeypatch):
    def run():
        tasks = {"a": Maker(wrapped), "b": Maker(wrapped, 2), "c": Walk}
        model = small(algo, tasks, cls, n_steps=3, buffer_size=buffer_size, reward_scale="auto", **settings)
        return weights(model.learn(300).learn(200))

    def follow(*arguments, follow=ReplayMirror.follow):
        followed.append(follow(*arguments))

    followed = []
    monkeypatch.setattr(ReplayMirror, "follow", follow)
    monkeypatch.setattr(replay, "has_room", lambda *_: False)
    on_the_host = run()
    monkeypatch.setattr(replay, "has_room", lambda *_: True)
    assert th.equal(run(), on_the_host)
    assert followed


@pytest.mark.parametrize("mix_up", [lambda gpu: gpu + th.ones(2), lambda gpu: (2 * gpu).numpy(), np.asarray])
def test_the_pretended_gpu_refuses_what_a_real_one_would(mix_up):
    with pretend_gpu(), pytest.raises((RuntimeError, TypeError), match="cuda:0"):
        mix_up(th.ones(2).to("cuda"))


@pytest.mark.filterwarnings("ignore:.*run PPO on the GPU", "ignore:.*distilled")
def test_a_pool_with_a_teacher_and_contexts_mixes_up_no_devices(monkeypatch):
    monkeypatch.setattr(tutors, "_FIRST_LESSON", 2)
    contexts = {name: {"x": x} for x, name in enumerate("abc")}
    with pretend_gpu():
        model = small("PPO", device="cuda", pooling=[list("abc")], contexts=contexts, normalize_obs=True, n_epochs=1)
        model.add_teacher("a", lambda observation: observation[:1])
        model.learn(60).save("model")
        stock_models = model.for_context({"x": 0.5}), model.distill(30, 1)
        assert [each.policy.device.type for each in stock_models] == ["cuda", "cuda"]
        assert th.equal(weights(CAMRL.load("model", device="cuda")), weights(model))
    assert th.equal(weights(CAMRL.load("model", device="cpu")), weights(model))


def test_a_simulator_on_a_gpu_gets_its_actions_there():
    class OnGpu(IsaacLabLike):
        def reset(self, seed=None):
            return tree_map_only(th.Tensor, th.Tensor.cuda, super().reset(seed))

        def step(self, actions):
            assert actions.is_cuda
            return tree_map_only(th.Tensor, th.Tensor.cuda, super().step(actions.cpu()))

    maker = Maker(OnGpu)
    with pretend_gpu():
        model = small("SAC", {"a": maker}, learning_starts=99).learn(60)
    assert_holds_the_logs(model.replay_buffer["a"], maker.made[0], 0)


def test_a_callback_that_edits_a_buffer_is_followed(monkeypatch):
    monkeypatch.setattr(replay, "has_room", lambda *_: True)
    monkeypatch.setattr(replay, "ReplayMirror", None)
    assert small("SAC").learn(100, lambda *_: True).models["a"]._n_updates


def poles(n_tasks):
    return {str(task): "CartPole-v1" for task in range(n_tasks)}


def arms(n_tasks):
    return {str(task): partial(Noise, spaces.Box(-1, 1, (39,))) for task in range(n_tasks)}


@pytest.mark.parametrize(
    ("tasks", "settings", "expected"),
    [
        (poles(4), {}, "cpu"),
        (poles(4), {"algo": "PPO", "batch_size": 4096}, "cuda"),
        (arms(1), {}, "cpu"),
        (arms(10), {}, "cuda"),
        (arms(10), {"engine": "sb3"}, "cpu"),
        (arms(10), {"use_sde": True, "noise_correlation": 0, "action_entropy": None}, "cpu"),
        (arms(1), {"policy_kwargs": {"net_arch": {"pi": [64], "qf": [512, 512]}}}, "cuda"),
        (arms(1), {"policy_kwargs": {"net_arch": [128, 128], "n_critics": 20}}, "cuda"),
        (arms(2), {"engine": "sb3", "task_kwargs": {"1": {"batch_size": 4096}}}, "cuda"),
        (arms(1), {"algo": "TD3", "policy_kwargs": {"net_arch": None}}, "cuda"),
        (poles(1), {"algo": "PPO", "policy_kwargs": {"net_arch": [{"pi": [8], "vf": [8]}]}}, "cpu"),
        (poles(1), {"algo": "A2C", "n_steps": 999, "policy_kwargs": {"net_arch": [{"vf": (256, 256)}]}}, "cuda"),
        (poles(1), {"algo": "DQN", "policy_kwargs": {"net_arch": [], "features_extractor_class": Flatten}}, "cpu"),
        (poles(1), {"algo": "RecurrentPPO", "policy_kwargs": {"lstm_hidden_size": 8}}, "cpu"),
        (poles(1), {"algo": "RecurrentPPO"}, "cuda"),
        (poles(2), {"cls": MultiTaskPPO, "policy_kwargs": {"net_arch": [{"pi": [8]}]}}, "cpu"),
        (arms(10), {"cls": MultiTaskSAC}, "cuda"),
        ({"a": partial(Noise, spaces.Box(0, 255, (3, 36, 36), "uint8"))}, {"buffer_size": 9}, "cuda"),
    ],
)
@pytest.mark.filterwarnings("error:.* on the GPU", "ignore:.*shared layers in the mlp_extractor")
def test_auto_takes_a_gpu_only_for_large_updates(tasks, settings, expected):
    settings = dict(settings)
    with pretend_gpu():
        model = settings.pop("cls", Independent)(tasks, **settings)
        devices = {each.policy.device.type for each in getattr(model, "models", {"shared": model}).values()}
    assert devices == {model.device.type} == {expected}


def test_choosing_the_cpu_leaves_a_seeded_run_as_it_is_without_a_gpu(monkeypatch):
    alone = weights(small("PPO", device="auto").learn(60))
    monkeypatch.setattr(th.cuda, "is_available", lambda: True)
    assert th.equal(weights(small("PPO", device="auto").learn(60)), alone)


@pytest.mark.skipif(not th.cuda.is_available(), reason="no GPU")
@pytest.mark.filterwarnings("error:.*without a CUDA graph")
@pytest.mark.parametrize(("cls", "algo", "settings"), SETUPS)
def test_on_a_gpu_graphs_and_the_mirror_change_no_result(cls, algo, settings, monkeypatch):
    def run():
        return weights(small(algo, cls=cls, device="cuda", normalize_obs=True, **settings).learn(600))

    quick = run()
    monkeypatch.setattr(recording, "with_graphs", lambda calls, devices: calls)
    monkeypatch.setattr(replay, "has_room", lambda *_: False)
    th.testing.assert_close(quick, run())
