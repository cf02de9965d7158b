"""One SB3 model with all that is its own in training: its clock, schedules, reward scale and view of observations."""

import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.utils import ConstantSchedule, FloatSchedule

from sb3_camrl.curriculum.messages import Sample
from sb3_camrl.learners.corrections import Corrections
from sb3_camrl.learners.hindsight import GoalRewards
from sb3_camrl.learners.inputs import hidden_by, input_norms, rebase, rebase_norms
from sb3_camrl.learners.live_settings import LiveSettings, equal_values
from sb3_camrl.learners.parameters import (
    check_names,
    check_parameters,
    copy_parameters,
    optimizers_of,
    parameters_of,
    reset_optimizers,
    restore_parameters,
)
from sb3_camrl.learners.sac_options import CRITIC_FORMS
from sb3_camrl.learners.sampling import Sampling
from sb3_camrl.learners.sparseness import Sparseness
from sb3_camrl.learners.spec import LearnerSpec
from sb3_camrl.multitask.env_batch import Step
from sb3_camrl.multitask.normalization import ObservationNormalizer, RewardScaler, Standardizer
from sb3_camrl.multitask.randomness import private_randomness
from sb3_camrl.multitask.spaces import Observation
from sb3_camrl.type_aliases import KeywordMap, Keywords, Parameters, State

_DECAYED_SHARE = 0.1


class Decision(NamedTuple):
    """What the policies say, one row per slot. Only on-policy ones give more than actions."""

    actions: np.ndarray
    values: np.ndarray | None = None
    log_probs: np.ndarray | None = None
    bonuses: np.ndarray | None = None  # added to the rewards that are learned from
    memory: np.ndarray | None = None  # a recurrent policy's, after this step

    def is_finite(self) -> bool:
        return all(math.isfinite(np.add.reduce(column, axis=None)) for column in self if column is not None)


class Actions(NamedTuple):
    """Each slot's action, as the buffers store it and as the env takes it."""

    stored: np.ndarray
    played: np.ndarray


class Experience(NamedTuple):
    """One step of all slots. Rewards are raw, and so are observations unless they are called inputs."""

    observations: Observation
    inputs: Any  # None, as is the decision, if no policy was asked
    starts: np.ndarray
    extras: np.ndarray | None  # as ``Learner.act`` got them
    decision: Any
    actions: np.ndarray  # as a buffer stores them
    step: Step
    ends: np.ndarray  # as a learner should see them, so perhaps also where a life was lost
    results: Observation  # where the action led, which at the end of an episode is not what the env now shows
    cut_off_values: np.ndarray | None  # on-policy: the result's value where a time limit struck, and 0 elsewhere
    own: np.ndarray  # false where a probe played, and where a batched simulator made no transition
    filled: np.ndarray | None  # as on EnvBatch
    steps_left: float  # of the budget, for each task that can learn


def change_all(learners: list["Learner"], changes: Keywords) -> None:
    """Change the settings of all learners or, if any refuses, of none."""
    for learner in learners:
        learner.take_edits()
        learner.settings.checked(changes)
    for learner in learners:
        learner.settings.change(changes)


def have_same_settings(learners: Iterable["Learner"]) -> bool:
    return len({repr(learner.settings.spec.settings()) for learner in learners}) == 1


def pinned_entry(standardizer: Standardizer, own: bool = False) -> State:
    """The entry "pinned" of a learner's parameters: the statistics that its weights read."""
    statistics = {key: th.from_numpy(np.array(pair)) for key, pair in standardizer.statistics.items()}
    return {"statistics": statistics, "clip": standardizer.clip, "own": own}


class Learner(ABC):
    """
    :param name: Its task's
    :param pooled: The statistics of all tasks' observations
    :param shared_by: The number of tasks, if it is the one model of all and sees their one-hot
    """

    off_policy: ClassVar[bool]
    masked: ClassVar[bool] = False
    can_pool: ClassVar[bool] = True
    """Whether its update can take a batch that is joined from several buffers."""

    def __init__(self, name: str, model: Any, spec: LearnerSpec, pooled: ObservationNormalizer, shared_by: int = 0):
        self.name = name
        self.model = model
        self.pooled = pooled
        self.shared = shared_by > 0
        self.n_tasks = shared_by or 1
        self.settings = LiveSettings(name, model, spec)
        self.reward_scaler = RewardScaler(self.n_tasks, spec.reward_scale)
        self.pinned: Standardizer | None = None
        """The statistics that standardise its observations, or None while those are the pooled ones."""
        self.own_statistics = False
        """Whether it stays pinned as it learns, as an imported model and its pupils do."""
        self.imported = False
        self.sparseness = Sparseness()
        self.owed_steps = 0
        """The steps that it is behind the other learners, or ahead, since it plays only whole rounds of its own."""
        self.actor_held_until = 0
        """Off-policy, the count of updates below which only the critics learn."""
        self.corrections = Corrections(model.device)
        self.sampling = Sampling()
        self.rollout_share = 1.0
        """On-policy, the share of ``n_steps`` that it collects for an update. In a young pool that is less than all."""
        self._held = False
        self.tensors = list(model.policy.parameters())
        """The policy's parameters, as of the last ``take_edits``."""
        self._built_layers = repr(model.policy)

    @property
    def clock(self) -> int:
        """Steps that it has learned from, per task."""
        return self.model.num_timesteps

    @clock.setter
    def clock(self, steps: int) -> None:
        self.model.num_timesteps = steps

    @property
    def frozen(self) -> bool:
        return self._held or not (self.tensors[0].requires_grad or any(each.requires_grad for each in self.tensors))

    @property
    def standardizer(self) -> Standardizer:
        return self.pinned or self.pooled.current

    @property
    def layout(self) -> tuple:
        """Learners can be pulled toward each other, and start from each other, if this is the same."""
        return tuple(tensor.shape for tensor in self.tensors)

    def take_edits(self) -> None:
        """Follow what the user has changed on the model."""
        self.settings.take_edits()
        self.tensors = list(self.model.policy.parameters())

    def has_other_layers(self) -> bool:
        """Whether the user has changed the policy's layers by hand, so that its settings no longer describe it."""
        return repr(self.model.policy) != self._built_layers

    def freeze(self) -> None:
        self._held = True
        self.sleep()

    def unfreeze(self) -> None:
        self._held = False
        if self.frozen:
            self.model.policy.requires_grad_(True)

    def sleep(self) -> None:
        """Go on acting as now, however the pooled statistics move."""
        if self.pooled.has_data or (self.frozen and self.pooled.moments):
            self.pinned = self.standardizer

    def wake(self) -> None:
        """Return to the pooled statistics, to learn on them. An imported model keeps its own."""
        self._fold_statistics()
        if self._can_unpin() and self.standardizer.statistics.keys() == self.pooled.moments.keys():
            self.pinned = None  # no layer can take the change, so it meets the drift that it would have met awake

    def _can_unpin(self) -> bool:
        """Whether it may return to the pooled statistics. They need data first, whose first rows move them far."""
        if self.pinned is None or self.own_statistics:
            return False
        return self.pooled.has_data or not self.pooled.moments or self.pinned.same_as(self.pooled.current)

    def _fold_statistics(self) -> None:
        """Return to the pooled statistics, if weights can be found that act the same."""
        if self.pinned is None or not self._can_unpin():
            return
        if self.pinned.same_as(self.pooled.current):
            self.pinned = None
        elif hidden_by(self.model) is None:
            rebase(self.model, {each: each.detach() for each in self.tensors}, self.pinned, self.pooled.current)
            self.pinned = None
        elif norms := input_norms(self.model):
            rebase_norms(self.model, norms, self.pinned, self.pooled.current)
            self.pinned = None

    def pooled_weights(self, part: str) -> th.Tensor:
        """A flat copy of the actor's or the critic's weights, as they would be on the pooled statistics."""
        flat = th.cat([each.detach().flatten() for each in parameters_of(self.model, part)])
        return flat if self.pinned is None else self.rebased(flat, part, self.pinned, self.pooled.current)

    def rebased(self, flat: th.Tensor, part: str, old: Standardizer, new: Standardizer) -> th.Tensor:
        """Changes these flat weights in place, where the network allows."""
        if hidden_by(self.model) is None:
            parameters = parameters_of(self.model, part)
            pieces = zip(parameters, flat.split([each.numel() for each in parameters]), strict=True)
            rebase(self.model, {each: piece.view(each.shape) for each, piece in pieces}, old, new)
        return flat

    def adopt(self, teacher: "Learner") -> None:
        """Start from the teacher's weights, and act as it does."""
        self._take_parameters(teacher.model)
        self.pinned = teacher.pinned
        self.own_statistics = teacher.own_statistics
        self._fold_statistics()

    def _take_parameters(self, source: BaseAlgorithm) -> None:
        options = [[dict(group) for group in each.param_groups] for each in optimizers_of(self.model)]
        restore_parameters(self.model, copy_parameters(source))
        for optimizer, groups in zip(optimizers_of(self.model), options, strict=True):
            optimizer.param_groups = groups  # its own, where the source's came with the state

    def start_again(self, teacher: "Learner | None") -> None:
        """Restart from the teacher's weights or from new ones, with fresh optimizers and no experience."""
        model = self.model
        if teacher is None:
            with private_randomness(np.random.randint(2**31)):
                new = self.settings.spec.build(
                    model.observation_space, model.action_space, model.n_envs, None, model.device
                )
            self._take_parameters(new)
            self.pinned = None
            self.own_statistics = False
        else:
            self.adopt(teacher)
            self.corrections.restore(teacher.corrections.state())  # so that it stays the same in the teacher's pool
            # Its statistics are of a policy that earned little, and the teacher's may be of rewards on another scale.
            self.reward_scaler.restore(RewardScaler(self.n_tasks, "auto").state())
        reset_optimizers(model)
        self.clock = 0
        self.actor_held_until = 0
        self.imported = False
        self.drop_experience()

    def drop_experience(self) -> None:
        self.start_episodes()

    def join(self, others: list["Learner"], teacher: "Learner | None", own_settings: KeywordMap) -> None:
        """As a newcomer, take what the others have in common, and the teacher's weights and reward statistics."""
        for each in others:
            each.take_edits()
        common_edits = {
            name: value
            for name, value in others[0].settings.edits.items()
            if all(name in each.settings.edits and equal_values(each.settings.edits[name], value) for each in others)
        }
        self.settings.change({name: value for name, value in common_edits.items() if name not in own_settings})
        states = [each.reward_scaler.state() for each in ([teacher] if teacher else others)]
        self.reward_scaler.restore({name: np.median([each[name] for each in states], axis=0) for name in states[0]})
        if teacher is not None:
            self.adopt(teacher)
        if getattr(others[0].model, "replay_buffer", None) is not None:
            self.prepare()

    def predict(self, observation: Observation, deterministic: bool) -> np.ndarray:
        return self.model.predict(self.standardizer(observation), deterministic=deterministic)[0]

    @abstractmethod
    def act(self, inputs: Observation, extras: np.ndarray | None, deterministic: bool) -> Decision:
        """Ask its policy for the actions of some slots, which need not be its own.

        :param extras: What the policy needs beside the inputs, by row: SAC's lasting noise, action masks or memory
        """

    def set_progress(self, steps_left: int, n_learning: int) -> None:
        """Move its schedules to its own clock, out of what it will have if the rest of the budget is shared equally."""
        model = self.model
        spec = self.settings.spec
        done = self.clock * n_learning
        # The last round can overshoot the budget, which must not turn a linear schedule negative.
        model._current_progress_remaining = progress = max(1 - done / max(done + steps_left, 1), 0.0)
        if spec.decay_steps:  # unlike a schedule, this spans several calls of learn
            share = 1 - (1 - _DECAYED_SHARE) * min(self.clock / spec.decay_steps, 1)
            self.settings.set_schedule(ConstantSchedule(share * FloatSchedule(model.learning_rate)(progress)))

    def resample_noise(self, step: int) -> None:
        """gSDE's, before the given step of a round."""
        model = self.model
        if model.use_sde and step == 0:
            model.policy.reset_noise(model.n_envs)
        if model.use_sde and model.sde_sample_freq > 0 and step % model.sde_sample_freq == 0:  # as SB3, even at 0
            model.policy.reset_noise(model.n_envs)

    @property
    @abstractmethod
    def round_steps(self) -> int:
        """Steps of each of its slots from one update to the next."""

    @property
    def memory_size(self) -> int:
        """How many numbers its policy carries from one step of an episode to the next."""
        return 0

    @property
    def explores_at_random(self) -> bool:
        return False

    @property
    def chooses_alone(self) -> bool:
        """Whether ``choose`` depends on more than the spaces. If no learner's does, one call serves all slots."""
        return self.model.use_sde

    @property
    def ready(self) -> bool:
        """Whether the end of a round brings an update."""
        return True

    def prepare(self) -> None:  # noqa: B027 (not every family needs it)
        """Allocate what only training needs."""

    def use_rewards(self, rewards: GoalRewards) -> None:  # noqa: B027
        """Hindsight replay asks these for the rewards of the goals that it makes up."""

    def begin_round(self) -> None:  # noqa: B027
        """Prepare for the next ``round_steps`` steps."""

    @abstractmethod
    def choose(self, decision: Decision, rows: slice) -> Actions:
        """The actions of its slots, with any exploration of its own."""

    def as_decided(self, decision: Decision) -> Actions:
        """As ``choose`` for all slots, without any exploration of its own."""
        return self.choose(decision, slice(None))

    def count_step(self, step: Step, rows: slice, has_gaps: bool) -> None:
        """Move its clock and its count of changing rewards on by a step of its slots.

        :param has_gaps: Some slots of a task may have missed it.
        """
        rewards = step.rewards[rows]
        if has_gaps:
            self.clock += int(step.playing[rows].reshape(-1, self.n_tasks).sum(axis=0).max())
        else:
            self.clock += len(rewards) // self.n_tasks
        self.sparseness.add(rewards, step.dones[rows])

    @abstractmethod
    def store(self, experience: Experience, rows: slice) -> None: ...

    def add_to_sample(self, experience: Experience, rows: slice) -> None:
        step = experience.step
        terminated = experience.ends & ~step.truncated
        columns = experience.observations, experience.actions, experience.results, step.rewards, terminated
        usable = step.playing & (experience.own | self.off_policy)  # a rollout lacks the actions of a teacher
        played = np.arange(len(usable))[rows][usable[rows]]
        if len(played):
            self.sampling.add(Sample(*(np.asarray(each)[played] for each in columns)), self.model.action_space)

    def start_episodes(self) -> None:
        """Forget the episodes in progress, since its envs are about to be reset."""
        self.reward_scaler.returns = self.sparseness.last_rewards = 0.0

    def abandon_episodes(self, rows: np.ndarray) -> None:
        """:param rows: By slot of its own: whether the next step there does not follow from the last one stored"""
        if rows.all():
            self.start_episodes()
        else:
            self.reward_scaler.returns = np.where(rows, 0.0, self.reward_scaler.returns)

    def get_parameters(self, with_statistics: bool = False, with_optimizers: bool = True) -> Parameters:
        """Copies of the weights, optimizer states and temperature, and the statistics if it is pinned to some.

        :param with_statistics: The pooled ones too, so that the copy acts as the learner does now whenever it is set
        """
        parameters = copy_parameters(self.model, with_optimizers)
        parameters.update(self.settings.spec.options.critic_form)
        if with_statistics or self.pinned is not None:
            parameters["pinned"] = pinned_entry(self.standardizer, self.own_statistics)
        return parameters

    def check_parameters(self, parameters: Parameters, exact_match: bool) -> None:
        try:
            if not isinstance(parameters, dict) or "state_dicts" not in parameters:
                raise ValueError("They must be as get_parameters gives them, with SB3's under 'state_dicts'.")
            entries = "state_dicts", "variables", *CRITIC_FORMS, "pinned", "wrapper_statistics", "task_copies"
            check_names("entries", parameters, entries, False)
            check_parameters(self.model, parameters, exact_match)
        except ValueError as error:
            raise ValueError(f"The parameters for {self.name!r} do not fit. {error}") from None

    def set_parameters(self, parameters: Parameters) -> None:
        """Write those that are given. A whole policy that comes without statistics reads the pooled ones."""
        if unfit := restore_parameters(self.model, parameters):
            warnings.warn(
                f"Task {self.name!r}: the state of {unfit} is another optimizer's, and is left out.", stacklevel=3
            )
        given = parameters["state_dicts"].get("policy", ())
        whole_policy = all(name in given for name, _ in self.model.policy.named_parameters())
        for option in CRITIC_FORMS if whole_policy else ():
            if (had := parameters.get(option, False)) != getattr(self.settings.spec.options, option):
                message = f"Task {self.name!r}: these critics had {option}={had}, and must learn again."
                warnings.warn(message, stacklevel=3)
        if whole_policy or "pinned" in parameters:
            self._pin(parameters.get("pinned"))
        if self.frozen:
            self.sleep()

    def _pin(self, entry: State | None) -> None:
        """:param entry: From ``pinned_entry``"""
        self.pinned = None
        self.own_statistics = bool(entry and entry["own"])
        if entry and (entry["own"] or entry["statistics"] or self.pooled.moments):
            statistics = {key: tuple(pair.numpy()) for key, pair in entry["statistics"].items()}
            self.pinned = Standardizer(statistics, entry["clip"])

    def state(self) -> State:
        """What training has changed, besides the parameters."""
        return {
            "clock": self.clock,
            "updates": self.model._n_updates,
            "owed_steps": self.owed_steps,
            "actor_held_until": self.actor_held_until,
            "reward_scaler": self.reward_scaler.state(),
            "corrections": self.corrections.state(),
            "sampling": dict(vars(self.sampling)),
            "imported": self.imported,
            "sparseness": self.sparseness.state(),
            "frozen": self._held,
            "fixed_tensors": [place for place, tensor in enumerate(self.tensors) if not tensor.requires_grad],
        }

    def restore(self, state: State) -> None:
        self.clock = state["clock"]
        self.model._n_updates = state["updates"]
        self.owed_steps = state["owed_steps"]
        self.reward_scaler.restore(state["reward_scaler"])
        self._held = state["frozen"]
        self.actor_held_until = state["actor_held_until"]
        self.imported = state["imported"]
        self.sparseness = Sparseness(**state["sparseness"])
        self.corrections.restore(state["corrections"])
        self.sampling = Sampling(**state["sampling"])
        if state["fixed_tensors"] is not None:  # format 1 does not say
            for place, tensor in enumerate(self.tensors):
                tensor.requires_grad_(place not in state["fixed_tensors"])

    def episode_state(self) -> State:
        """What a checkpoint needs for the episodes in progress."""
        return {"discounted": self.reward_scaler.returns}

    def restore_episodes(self, state: State) -> None:
        self.reward_scaler.returns = state["discounted"]
