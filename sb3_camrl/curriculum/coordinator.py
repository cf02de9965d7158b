"""The method's memory between epochs, and its decision at the start of each."""

from dataclasses import replace

import numpy as np

from sb3_camrl.curriculum.evidence import Evidence
from sb3_camrl.curriculum.history import History
from sb3_camrl.curriculum.messages import NOBODY, Directive, Report
from sb3_camrl.curriculum.objective import N_TERMS, TaskStatistics
from sb3_camrl.curriculum.planner import Plan, make_plan
from sb3_camrl.curriculum.priors import extend_priors, prior_caps
from sb3_camrl.curriculum.settings import TransferSettings
from sb3_camrl.curriculum.switch import indicator
from sb3_camrl.type_aliases import State


def cosines(gram: np.ndarray) -> np.ndarray:
    norms = np.maximum(np.sqrt(np.diag(gram)), 1e-12)
    return gram / np.outer(norms, norms)


# The names in a saved file
_STORED_PLAN = ("order", "transfer", "explaining_weights", "duality_gap")
_STORED_HISTORY = ("count", "mean", "variance")
_STORED_EVIDENCE = (
    *("episodes", "own_return", "lowest_own_return", "success_rate", "has_success", "pretrained"),
    *("best", "worst", "best_failure", "worst_failure", "probes", "lead_sum"),
)


class Coordinator:
    """CAMRL's director: it takes a report once an epoch, and answers with B and with whom to probe.

    :param priors: From ``read_priors``
    """

    def __init__(self, n_tasks: int, settings: TransferSettings, priors: np.ndarray | None, seed: int | None) -> None:
        self.settings = settings
        self.priors = priors
        self._rng = np.random.default_rng(seed)
        self._loss_history = History(n_tasks)
        self._term_history = History(N_TERMS)
        self.evidence = Evidence(n_tasks)
        self.plan = Plan(np.arange(n_tasks), np.zeros((n_tasks, n_tasks)), np.ones(n_tasks), 0.0)
        self.epoch = 0  # epochs finished since the warm-up
        self.indicator = 0.0
        self.curriculum_epoch = False

    @property
    def expected_transfer(self) -> np.ndarray | None:
        return self.priors if self.priors is not None and self.priors.ndim == 2 else None

    def direct(self, report: Report) -> Directive:
        sources = ~report.mask(report.set_aside)
        self.evidence.pretrained = report.mask(report.pretrained)
        for task, player, total_reward, _, success, *_ in report.sampled_episodes():
            if player != NOBODY:
                self.evidence.add(task, player, total_reward, success)
        if report.policy_losses is not None and np.isfinite(report.policy_losses[sources]).any():  # past the warm-up
            self._start_epoch(report, report.policy_losses, sources)
        transferring = self._transferring(sources)
        settings = self.settings
        probing = transferring and settings.use_planner and self.expected_transfer is None
        probes = self.evidence.probe_odds(sources) if probing else None
        if not (self.curriculum_epoch or (transferring and settings.hold_plan)):
            return Directive(probes=probes)
        transfer = self.plan.transfer
        if not settings.teach_all:
            position = np.argsort(self.plan.order)
            transfer = transfer * (position[:, None] < position)
        strength = self.plan.explaining_weights / 10 if settings.pull_strength == "auto" else None
        names = report.names
        return Directive([names[task] for task in self.plan.order], transfer, probes, strength)

    def _transferring(self, sources: np.ndarray) -> bool:
        return self.epoch >= max(self.settings.solo_epochs, 1) and int(sources.sum()) > 1

    def _start_epoch(self, report: Report, policy_losses: np.ndarray, sources: np.ndarray) -> None:
        """Choose the mode and, in a curriculum epoch, plan anew."""
        settings = self.settings
        updated = sources & np.isfinite(policy_losses)
        self.epoch += 1
        self.evidence.age()
        losses = 1 - self.evidence.mastery()
        if settings.difficulty == "policy_loss":
            losses = np.where(updated, policy_losses, policy_losses[updated].mean())
        self._loss_history.add(losses[None])
        self.indicator = indicator(self.epoch, losses, self._loss_history, settings) if settings.mode_switch else 1.0
        self.curriculum_epoch = self._transferring(sources) and self._rng.random() < self.indicator
        if self.curriculum_epoch:
            targets = report.mask(report.available)
            plan = self._plan(report, losses, np.outer(sources, targets) & report.alike)
            # A task that is still warming up has given no evidence, and keeps the teachers that it came with.
            self.plan = replace(plan, transfer=np.where(targets & ~updated, self.plan.transfer, plan.transfer))

    def _plan(self, report: Report, losses: np.ndarray, allowed: np.ndarray) -> Plan:
        n_tasks = len(losses)
        expected = self.expected_transfer
        if not self.settings.use_planner:
            uniform = self.settings.radius * (1 - np.eye(n_tasks)) * allowed
            return Plan(np.arange(n_tasks), uniform, np.ones(n_tasks), 0.0)
        caps = np.ones((n_tasks, n_tasks))
        if self.settings.evidence_caps:
            caps = self.evidence.caps() if expected is None else prior_caps(expected)
        evaluation = self.evidence.evaluation() if expected is None else expected
        hardness = self.priors if self.priors is not None and self.priors.ndim == 1 else losses
        assert report.actor_gram is not None and report.last_layer_gram is not None
        similarity = cosines(report.last_layer_gram())
        statistics = TaskStatistics(losses, report.actor_gram(), evaluation, hardness, similarity)
        return make_plan(self.plan.transfer, statistics, caps * allowed, self._term_history, self.settings)

    def promise(self) -> np.ndarray:
        """[source, target] in [-1, 1]: how well the source's policy is expected to do there."""
        return self.evidence.leads() if self.expected_transfer is None else prior_caps(self.expected_transfer)

    def seed(self, seed: int) -> None:
        self._rng = np.random.default_rng(seed)

    def add_task(self, source: int | None) -> None:
        """B gains a row and a column, and until its first update the newcomer learns from its source alone."""
        order = np.append(self.plan.order, len(self.plan.order))
        transfer = np.pad(self.plan.transfer, (0, 1))
        if source is not None:
            transfer[source, -1] = self.settings.radius
        like = source or 0
        weights = np.append(self.plan.explaining_weights, self.plan.explaining_weights[like])
        self.plan = Plan(order, transfer, weights, self.plan.duality_gap)
        self.priors = None if self.priors is None else extend_priors(self.priors, like)
        self.evidence.add_task()
        self._loss_history.add_series(like)

    def state(self) -> State:
        return {
            "plan": _stored(self.plan, _STORED_PLAN),
            "evidence": _stored(self.evidence, _STORED_EVIDENCE),
            "losses": _stored(self._loss_history, _STORED_HISTORY),
            "terms": _stored(self._term_history, _STORED_HISTORY),
            "epoch": self.epoch,
            "indicator": self.indicator,
            "curriculum_epoch": self.curriculum_epoch,
            "rng": self._rng.bit_generator.state,
        }

    def restore(self, state: State) -> None:
        self.plan = Plan(**state["plan"])
        _restore(self.evidence, _STORED_EVIDENCE, state["evidence"])
        _restore(self._loss_history, _STORED_HISTORY, state["losses"])
        _restore(self._term_history, _STORED_HISTORY, state["terms"])
        self.epoch = state["epoch"]
        self.indicator = state["indicator"]
        self.curriculum_epoch = state["curriculum_epoch"]
        self._rng.bit_generator.state = state["rng"]


def _stored(part: object, names: tuple[str, ...]) -> State:
    return {name: getattr(part, name) for name in names}


def _restore(part: object, names: tuple[str, ...], state: State) -> None:
    for name in state.keys() & names:  # format 1 lacks some
        setattr(part, name, state[name])
