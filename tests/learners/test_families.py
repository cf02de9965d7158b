"""What is particular to Q-learning, masks, memory, hindsight and TRPO. What all learners share is in test_table.py."""

import copy
from functools import partial

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from sb3_contrib import TRPO, MaskablePPO
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecFrameStack
from torch.nn.utils import parameters_to_vector

from sb3_camrl import CAMRL, TaskFamily, TaskFault, TaskSet, discover_options, loss_hook
from sb3_camrl.curriculum.messages import Directive, Trial
from sb3_camrl.learners.algorithms import ALGORITHMS
from sb3_camrl.learners.parameters import actor_parameters
from sb3_camrl.training.stand_ins import as_vec_normalize
from tests.learners.needs import Cue, Doors, Goal
from tests.toys import DEVICE, Aim, Fixed, Noise, aims, group_of, logged, small, weights

TWO_WAYS = aims(actions=spaces.Discrete(2))
HER = {"replay_buffer_class": HerReplayBuffer}
PROBED = {"probes": {("a", "b"): 1, ("b", "a"): 1}}


# Q-learning


@pytest.mark.parametrize(("algo", "network"), [("DQN", {}), ("QRDQN", {"n_quantiles": 4})])
def test_q_learners_learn_opposite_tasks(algo, network):
    settings = {"learning_rate": 0.02, "gamma": 0.0, "policy_kwargs": {"net_arch": [8]} | network}
    assert min(small(algo, TWO_WAYS, **settings).learn(900).evaluate(10).mean_return.values()) > 4.4  # chance has 2.5


def test_exploration_follows_each_tasks_own_clock():
    class Late:
        def direct(self, report):
            return Directive(learning=["a"] if report.task_steps["a"] < 100 else ["b"])

    model = small("DQN", TWO_WAYS, director=Late(), exploration_fraction=1.0, exploration_final_eps=0.0)
    model.learn(420, lambda local, _: local["self"].num_timesteps < 120)
    for task in "ab":  # as of its last step, with a third of what was left to come
        steps, left = model.task_steps[task], (420 - {"a": 100, "b": model.num_timesteps}[task]) / 3
        assert model.models[task].exploration_rate == pytest.approx(left / (steps + left))
    assert model.models["a"].exploration_rate < 0.6 and model.models["b"].exploration_rate > 0.8
    model.exploration_final_eps = 0.3
    assert logged(model.learn(60, reset_num_timesteps=False))["train/exploration_rate"] > 0.3
    assert model.models["b"].exploration_schedule(0) == pytest.approx(0.3)


def test_a_q_learner_explores_in_predict_only_if_asked_and_leaves_trainings_generator():
    model, observations = small("DQN", TWO_WAYS), np.zeros((200, 2), np.float32)
    inner = model.models["a"]
    inner.exploration_rate, before = 1.0, inner.action_space.np_random.bit_generator.state
    assert len(set(model.predict(observations, task="a", deterministic=True)[0])) == 1
    assert 0.3 < model.predict(observations, task="a")[0].mean() < 0.7
    assert model.evaluate(2) == model.evaluate(2, deterministic=True) != model.evaluate(2, deterministic=False)
    assert inner.action_space.np_random.bit_generator.state == before


@pytest.mark.parametrize("algo", ["DQN", "QRDQN"])
def test_q_values_survive_import_and_export_beside_a_task_with_more_actions(algo):
    narrow, network = partial(Aim, actions=spaces.Discrete(3)), {"policy_kwargs": {"net_arch": [8, 8]}}
    stock = ALGORITHMS[algo]("MlpPolicy", narrow(), buffer_size=1, seed=1, **network)
    model = small(algo, {"wide": partial(Aim, actions=spaces.Discrete(5)), "narrow": narrow})
    for parameter in stock.policy.parameters():
        th.nn.init.normal_(parameter)
    model.import_model("narrow", stock)
    observations = np.random.default_rng(0).normal(0, 9, (100, 2)).astype("f")
    expected = stock.predict(observations, deterministic=True)[0]
    assert len(set(expected)) > 1
    np.testing.assert_array_equal(model.predict(observations, task="narrow", deterministic=True)[0], expected)
    with pytest.raises(AttributeError, match=r"use model\.models\[task\]\.exploration_rate"):
        model.exploration_rate = 0.25
    model.models["narrow"].exploration_rate = 0.25
    model.export("narrow", "narrow.zip")
    exported = type(stock).load("narrow.zip")
    assert th.equal(weights(exported), weights(stock)) and exported.exploration_rate == 0.25


# Masks


def test_masks_teach_what_the_observation_hides():
    """``Doors`` raises at a locked door, in probes and evaluation too."""
    tasks = {"a": partial(Doors, 8), "b": Doors}
    model = small("MaskablePPO", tasks, learning_rate=0.03, gamma=0.0, n_steps=50, batch_size=50, probe_share=0.2)
    assert min(model.learn(800).evaluate(10, deterministic=True).mean_return.values()) > 4.4  # chance has 1.3 and 2.5
    assert logged(model)["curriculum/probe_steps"] > 0


def test_surplus_actions_are_masked_for_a_task_that_has_no_masks():
    tasks = {"a": partial(Aim, actions=spaces.Discrete(6)), "b": partial(Aim, actions=spaces.Discrete(2))}
    model, seen = small("MaskablePPO", tasks, director=Fixed(**PROBED), probe_share=0.3), set()
    model.learn(200, lambda local, _: seen.update(zip(local["tasks"], local["actions"], strict=True)) or True)
    assert seen == {(0, action) for action in range(6)} | {(1, 0), (1, 1)}
    rows = {"obs": np.zeros((200, 2), np.float32), "task": np.eye(2)[np.arange(200) % 2]}
    assert set(zip(np.arange(200) % 2, model.predict(rows)[0], strict=True)) == seen
    assert model.predict(rows["obs"][:2], task="b", action_masks=[[0, 1], [1, 0]])[0].tolist() == [1, 0]
    model.export("b", "b.zip")
    assert MaskablePPO.load("b.zip").action_space == spaces.Discrete(2)


@pytest.mark.parametrize(
    ("actions", "mask"), [(spaces.MultiDiscrete([2, 3]), [0, 1, 1, 0, 0]), (spaces.MultiBinary(2), [0, 1, 1, 0])]
)
def test_masks_of_several_parts(actions, mask):
    class OneWay(Noise):
        def action_masks(self):
            return mask

        def step(self, action):
            assert action.tolist() == [1, 0]
            return super().step(action)

    model = small("MaskablePPO", partial(OneWay, spaces.Box(0, 1, (2,)), actions)).learn(20)
    assert model.evaluate(1).mean_return["partial"] > 0


def test_masks_reach_trials_families_and_a_plain_vec_env():
    director = Fixed(trials=[Trial("a", "b", 1, 50)])
    small("MaskablePPO", {"a": TaskFamily({"4": Doors, "5": partial(Doors, 5)}), "b": Doors}, director=director).learn(
        20
    )
    assert {(each.task, each.player) for each in director.episodes()} == {(0, 1)}
    assert small("MaskablePPO", make_vec_env(Doors, 2)).learn(40).num_timesteps == 40


def test_a_bad_mask_is_its_tasks_fault():
    class Short(Doors):
        def action_masks(self):
            return self.open[1:]

    tasks = {"sound": Doors, "short": Short}
    with pytest.raises(TaskFault, match=r"(?s)'short' raised.*must be bools of shape \(4,\)"):
        small("MaskablePPO", tasks).learn(40)
    with pytest.warns(UserWarning, match="set aside"):
        assert list(small("MaskablePPO", tasks, on_fault="set_aside").learn(40).set_aside) == ["short"]


# Memory


def recurrent(tasks, units=4, **settings):
    return small("RecurrentPPO", tasks, policy_kwargs={"net_arch": [], "lstm_hidden_size": units}, **settings)


def test_memory_solves_corridors_where_chance_is_the_best_without():
    settings = {"learning_rate": 0.02, "envs_per_task": 8, "n_steps": 15, "batch_size": 120, "n_epochs": 4}
    model = recurrent({"3": Cue, "5": partial(Cue, 5)}, 8, **settings).learn(4800)
    assert model.evaluate(20, deterministic=True).success_rate == {"3": 1, "5": 1}
    assert evaluate_policy(model, make_vec_env(model.task_set.make_env, 3), 12)[0] == 1


def test_every_ratio_is_one_before_an_update_whatever_probes_trials_and_sleep_came_between():
    """So the stored states are those that acted, and whole sequences give what single steps gave."""

    class Restless:
        def direct(self, report):
            turns = [PROBED, {"learning": ["a"]}, {"trials": [Trial("a", "b", 1, 50)]}, PROBED]
            self.turn = getattr(self, "turn", -1) + 1
            return Directive(**turns[self.turn % 4])

    tasks, larger = (
        {"a": partial(Aim, length=7), "b": partial(Aim, length=9)},
        {"lstm_hidden_size": 6, "n_lstm_layers": 2},
    )
    settings = {"envs_per_task": 2, "probe_share": 0.3, "learning_rate": 0.0, "n_epochs": 1}
    model, gaps = recurrent(tasks, director=Restless(), task_kwargs={"b": {"policy_kwargs": larger}}, **settings), []
    for inner in model.models.values():
        inner.logger.record = lambda key, value, **_: gaps.append(abs(value)) if key == "train/approx_kl" else None
        inner.policy.action_net.weight.data *= 300  # so that the state matters
    model.learn(500)
    assert len(gaps) > 8 and max(gaps) < 1e-6 and group_of(model).probes.probe_steps > 60


def test_a_recurrent_learner_does_not_learn_from_probes():
    def run(poison):
        def spoil(local, _):
            local["rewards"][local["probing"]] += poison
            return True

        return recurrent({"a": Aim, "b": Aim}, director=Fixed(**PROBED), probe_share=0.3).learn(120, spoil)

    clean, poisoned = run(0), run(1000)
    assert logged(clean)["curriculum/probe_steps"] > 20 and th.equal(weights(clean), weights(poisoned))


def test_predict_carries_each_rows_state_and_forgets_at_an_episodes_start():
    model = recurrent({"a": Aim, "b": Aim}, task_kwargs={"b": {"policy_kwargs": {"lstm_hidden_size": 6}}})
    steps, act = np.random.default_rng(0).normal(size=(2, 2, 2)).astype("f"), partial(model.predict, deterministic=True)
    _, state = act({"obs": steps[0], "task": np.eye(2)})
    remembered, forgotten = (act({"obs": steps[1], "task": np.eye(2)}, state, [False, start])[0] for start in (0, 1))
    for row, (task, inner) in enumerate(model.models.items()):
        _, own = act(steps[0, row], task=task)
        expected = inner.predict(steps[1, row], own, deterministic=True)[0]
        np.testing.assert_allclose(remembered[row], expected, rtol=1e-5)
    assert forgotten[0] == remembered[0] and remembered[1] != forgotten[1] == act(steps[1, 1], task="b")[0]
    with pytest.raises(ValueError, match="state must be what predict last gave"):
        act(steps[1, 0], state, task="a")


@pytest.mark.parametrize("critic", [{"shared_lstm": True}, {}])
def test_normalisation_folds_into_a_critic_that_has_no_lstm_of_its_own(critic):
    network = {"lstm_hidden_size": 4, "enable_critic_lstm": False} | critic
    model = small("RecurrentPPO", {"a": Aim}, normalize_obs=True, policy_kwargs=network).learn(20)
    model.export("a", "a.zip")
    raw, blank = np.float32([[0.5, -1]]), ((th.zeros(1, 1, 4, device=DEVICE),) * 2, th.zeros(1, device=DEVICE))
    ours = model.models["a"].policy.predict_values(th.as_tensor(model.standardizer("a")(raw), device=DEVICE), *blank)
    th.testing.assert_close(
        ALGORITHMS["RecurrentPPO"].load("a.zip").policy.predict_values(th.tensor(raw, device=DEVICE), *blank), ours
    )


# Hindsight


def test_hindsight_finds_goals_that_are_rarely_met_by_chance():
    """One of the cube's 125 places is the goal. benchmarks/features/hindsight.py has a control without hindsight."""
    settings = {"learning_rate": 0.01, "gamma": 0.8, "batch_size": 128, "train_freq": 4, "exploration_fraction": 0.3}
    settings |= {"policy_kwargs": {"net_arch": [64]}, "target_update_interval": 100, "success": "last"}
    model = small("DQN", {"cube": partial(Goal, 3, True, length=12)}, **settings | HER).learn(2400)
    assert model.evaluate(20).success_rate["cube"] > 0.7


def test_relabelled_goals_pass_through_padding_normalisation_and_the_reward_scale():
    tasks = {"wide": partial(Goal, 3, radius=0.4), "narrow": partial(Goal, 1, cost=7, radius=0.1)}
    model = small("SAC", tasks, normalize_obs=True, reward_scale=0.5, gradient_steps=0, **HER).learn(200)
    for learner, task in zip(group_of(model).learners, tasks.values(), strict=True):
        env, batch = task(), learner.model.replay_buffer.sample(500, as_vec_normalize(learner))
        statistics = learner.standardizer.statistics
        raw = {
            key: batch.next_observations[key].numpy(force=True) * std + mean for key, (mean, std) in statistics.items()
        }
        expected = 0.5 * env.compute_reward(*(raw[key][:, : env.size] for key in ("achieved_goal", "desired_goal")), {})
        np.testing.assert_allclose(batch.rewards.cpu().flatten(), expected)
        assert 0.2 < (expected == 0).mean() < 0.9 and np.abs(raw["desired_goal"][:, env.size :]).sum() < 1e-3
        assert (np.abs(raw["desired_goal"] * 2 - np.round(raw["desired_goal"] * 2)) > 0.01).any()  # no env's goal


def test_discrete_goals_of_different_sizes_come_back_from_their_one_hots():
    tasks = {str(n_bits): partial(BitFlippingEnv, n_bits, discrete_obs_space=True) for n_bits in (2, 3)}
    batch = small("DQN", tasks, gradient_steps=0, **HER).learn(80).replay_buffer["2"].sample(100)
    reached = (batch.next_observations["achieved_goal"] == batch.next_observations["desired_goal"]).all(dim=1)
    assert th.equal(batch.rewards.flatten(), reached.float() - 1) and 0 < reached.sum() < 100


def test_no_goal_comes_from_another_episode_or_an_earlier_attempt():
    model = small("SAC", {"a": Goal}, learning_starts=0, train_freq=4, **HER).learn(4)
    buffer = model.replay_buffer["a"]
    assert model.models["a"]._n_updates == 0  # no episode has ended
    model.learn(8)
    assert buffer.ep_length[:12, 0].tolist() == [4] * 4 + [6] * 6 + [0] * 2
    group_of(model).move(Directive(starts={"a": None}))
    model.learn(4, reset_num_timesteps=False)
    assert buffer.ep_length[:12, 0].tolist() == [4] * 4 + [0] * 8


def test_copied_infos_reach_compute_reward_and_the_buffers_file():
    class Tolls(Goal):
        def step(self, action):
            *outcome, info = super().step(action)
            return *outcome, info | {"toll": np.float32([self.time, 0.1])}

        def compute_reward(self, achieved, desired, info):
            return np.array([each["toll"].sum() for each in info]) if len(info) else 0.0

    def sampled(model):
        np.random.seed(0)
        return model.replay_buffer["a"].sample(50).rewards

    build = partial(small, "TD3", {"a": Tolls}, replay_buffer_kwargs={"copy_info_dict": True}, **HER)
    (model := build().learn(30)).save_replay_buffer("buffer")
    (other := build()).load_replay_buffer("buffer")
    assert th.equal(sampled(other.learn(0)), sampled(model)) and sampled(model).max() == np.float32(6.1)


# TRPO


def test_trpo_learns_opposite_tasks_under_the_pull():
    model = small("TRPO", n_steps=60, batch_size=60, gamma=0.0, target_kl=0.1, epoch_steps=60, solo_epochs=1).learn(
        1800
    )
    assert min(model.evaluate(10).mean_return.values()) > 4  # acting at random gives 1.7
    assert model.transfer_matrix.sum() > 0


@pytest.mark.parametrize(("strength", "nearness", "is_shortened"), [(0.05, 1.0, False), (5.0, 0.02, True)])
def test_trpos_step_is_the_natural_gradient_of_the_penalised_surrogate(strength, nearness, is_shortened):
    """Against the explicit Fisher matrix, and a line search that is written out."""
    settings = {"n_steps": 40, "batch_size": 40, "n_critic_updates": 1, "cg_max_steps": 50, "seed": 0}
    model = TRPO("MlpPolicy", Aim(), policy_kwargs={"net_arch": []}, **settings)
    model.collect_rollouts(model.env, model._setup_learn(40)[1], model.rollout_buffer, 40)  # noqa: SLF001
    batch, start = (
        next(copy.deepcopy(model.rollout_buffer).get()),
        parameters_to_vector(actor_parameters(model)).detach(),
    )
    anchor, advantages = start + nearness, (batch.advantages - batch.advantages.mean()) / batch.advantages.std()

    def normal(flat):
        return th.distributions.Normal(batch.observations @ flat[:2] + flat[2], flat[3].exp())

    def objective(flat):
        ratios = (normal(flat).log_prob(batch.actions[:, 0]) - batch.old_log_prob).exp()
        return (advantages * ratios).mean() - strength * (flat - anchor).square().sum()

    def divergence(flat):
        return th.distributions.kl_divergence(normal(flat), normal(start)).mean()

    fisher = th.autograd.functional.hessian(divergence, start) + model.cg_damping * th.eye(4, device=DEVICE)
    direction = th.linalg.solve(fisher, th.autograd.functional.jacobian(objective, start))
    full = direction * (2 * model.target_kl / (direction @ fisher @ direction)).sqrt()
    tried = [start + 0.8**power * full for power in range(10)]
    allowed = [each for each in tried if divergence(each) < model.target_kl]
    expected = next(each for each in allowed if objective(each) > objective(start))
    assert (expected is not allowed[0]) == is_shortened
    with loss_hook(model, lambda: strength * (parameters_to_vector(actor_parameters(model)) - anchor).square().sum()):
        model.train()
        model.save("hooked")
    th.testing.assert_close(parameters_to_vector(actor_parameters(model)), expected, atol=1e-4, rtol=0)
    assert "_compute_actor_grad" not in {*vars(model), *vars(TRPO.load("hooked"))}


# Refusals


class NoReward(Noise):
    def __init__(self):
        super().__init__(Goal().observation_space)


@pytest.mark.parametrize(
    ("algo", "tasks", "settings", "message"),
    [
        ("MaskablePPO", TWO_WAYS, {}, "nothing to mask.*ActionMasker"),
        ("DQN", TWO_WAYS, {"pull_critic": True}, "DQN has one network"),
        ("DQN", TWO_WAYS, {"exploration_final_eps": 5}, "exploration_final_eps"),
        ("TRPO", TWO_WAYS, {"n_critic_updates": 0}, "n_critic_updates"),
        ("SAC", {"a": Goal, "b": NoReward}, HER, "compute_reward.*task 'b' lacks"),
        ("SAC", {"a": Goal}, HER | {"n_steps": 3}, "Set n_steps=1"),
        ("SAC", {"a": TaskFamily({"1": Goal, "2": Goal})}, HER, "Make each member a task"),
        ("SAC", {"a": Goal}, HER | {"replay_buffer_kwargs": {"goal_selection_strategy": "last"}}, "'future', 'final'"),
        ("SAC", VecFrameStack(make_vec_env(TaskSet(Goal).make_env), 2), HER, "VecFrameStack.*change the goals"),
        ("PPO", TWO_WAYS, {"policy": "MlpLstmPolicy"}, "needs algo='RecurrentPPO'"),
        ("CrossQ", {"a": Goal}, HER, "CrossQ has no policy"),
        ("DiscreteSAC", {"a": partial(Goal, discrete=True)}, HER, "use 'DQN'"),
    ],
)
def test_what_cannot_work_is_refused_at_once(algo, tasks, settings, message):
    with pytest.raises(ValueError, match=message):
        small(algo, tasks, **settings)


@pytest.mark.parametrize(
    ("algo", "advice"), [("her", "replay_buffer_class"), (HerReplayBuffer, "'SAC'"), ("ppo_lstm", "'RecurrentPPO'")]
)
def test_other_names_are_pointed_to_their_learners(algo, advice):
    with pytest.raises(ValueError, match=f"algo cannot be .*{advice}"):
        CAMRL(Goal, algo)


def test_what_cannot_work_later_is_refused_too():
    with pytest.raises(ValueError, match="Options know no action masks"):
        discover_options(small("MaskablePPO", {"a": Doors}))
    with pytest.raises(ValueError, match="task 'b' lacks"):
        small("SAC", {"a": Goal}, **HER).add_task("b", NoReward)
    with pytest.raises(ValueError, match="action_masks needs algo='MaskablePPO'"):
        small("PPO", TWO_WAYS).predict(np.zeros(2), task="a", action_masks=[1, 0])
