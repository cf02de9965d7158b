"""The method's memory between epochs, and its decision at the start of each."""

from dataclasses import replace
from typing import Any

import numpy as np

from sb3_camrl.curriculum.evidence import Evidence
from sb3_camrl.curriculum.history import History
from sb3_camrl.curriculum.objective import N_TERMS, TaskStatistics
from sb3_camrl.curriculum.planner import Plan, make_plan
from sb3_camrl.curriculum.priors import extend_priors, prior_caps
from sb3_camrl.curriculum.pulls import Pulls, plan_pulls
from sb3_camrl.curriculum.settings import TransferSettings
from sb3_camrl.curriculum.switch import indicator


def cosines(gram: np.ndarray) -> np.ndarray:
    norms = np.maximum(np.sqrt(np.diag(gram)), 1e-12)
    return gram / np.outer(norms, norms)


class Coordinator:
    """Takes the tasks' statistics once an epoch, and answers with pulls and with whom to probe.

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
        self.active = np.ones(n_tasks, bool)  # the others neither teach, learn nor probe
        self.epoch = 0  # epochs finished since the warm-up
        self.indicator = 0.0
        self.curriculum_epoch = False

    @property
    def _expected_transfer(self) -> np.ndarray | None:
        return self.priors if self.priors is not None and self.priors.ndim == 2 else None

    @property
    def _transferring(self) -> bool:
        return self.epoch >= max(self.settings.solo_epochs, 1) and int(self.active.sum()) > 1

    def start_epoch(self, policy_losses: np.ndarray, actor_gram: np.ndarray, last_layer_gram: np.ndarray) -> None:
        """Choose the mode and, in a curriculum epoch, plan anew."""
        settings = self.settings
        self.epoch += 1
        self.evidence.age()
        losses = policy_losses if settings.difficulty == "policy_loss" else 1 - self.evidence.mastery()
        self._loss_history.add(losses[None])
        self.indicator = indicator(self.epoch, losses, self._loss_history, settings) if settings.mode_switch else 1.0
        self.curriculum_epoch = self._transferring and self._rng.random() < self.indicator
        if self.curriculum_epoch:
            self.plan = self._plan(losses, actor_gram, cosines(last_layer_gram))

    def _plan(self, losses: np.ndarray, gram: np.ndarray, similarity: np.ndarray) -> Plan:
        n_tasks, expected = len(losses), self._expected_transfer
        if not self.settings.use_planner:
            return Plan(np.arange(n_tasks), self.settings.radius * (1 - np.eye(n_tasks)), np.ones(n_tasks), 0.0)
        caps = np.ones((n_tasks, n_tasks))
        if self.settings.evidence_caps:
            caps = self.evidence.caps() if expected is None else prior_caps(expected)
        evaluation = self.evidence.evaluation() if expected is None else expected
        hardness = self.priors if self.priors is not None and self.priors.ndim == 1 else losses
        statistics = TaskStatistics(losses, gram, evaluation, hardness, similarity)
        return make_plan(
            self.plan.transfer, statistics, caps * np.outer(self.active, self.active), self._term_history, self.settings
        )

    def add_task(self, source: int) -> None:
        """B gains a row and a column, and until the next plan the newcomer learns from its source alone."""
        order, transfer = np.append(self.plan.order, len(self.plan.order)), np.pad(self.plan.transfer, (0, 1))
        transfer[source, -1] = self.settings.radius
        weights = np.append(self.plan.explaining_weights, self.plan.explaining_weights[source])
        self.plan = Plan(order, transfer, weights, self.plan.duality_gap)
        self.priors = None if self.priors is None else extend_priors(self.priors, source)
        self.evidence.add_task()
        self._loss_history.add_series(like=source)

    def pulls(self) -> Pulls | None:
        """This epoch's pulls, or None if every task trains alone."""
        if self.curriculum_epoch or (self._transferring and self.settings.hold_plan):
            transfer = self.plan.transfer * np.outer(self.active, self.active)
            return plan_pulls(replace(self.plan, transfer=transfer), self.settings)
        return None

    def probe_odds(self) -> np.ndarray | None:
        """[source, target]: whose policy should play each task's next probe, or None for no probes."""
        if self._transferring and self.settings.use_planner and self._expected_transfer is None:
            return self.evidence.probe_odds(self.active)
        return None

    def state(self) -> dict[str, Any]:
        parts = {
            "plan": self.plan,
            "evidence": self.evidence,
            "losses": self._loss_history,
            "terms": self._term_history,
        }
        mode = {"epoch": self.epoch, "indicator": self.indicator, "curriculum_epoch": self.curriculum_epoch}
        return {name: dict(vars(part)) for name, part in parts.items()} | mode | {"rng": self._rng.bit_generator.state}

    def restore(self, state: dict[str, Any]) -> None:
        self.plan = Plan(**state["plan"])
        vars(self.evidence).update(state["evidence"])
        vars(self._loss_history).update(state["losses"])
        vars(self._term_history).update(state["terms"])
        self.epoch, self.indicator = state["epoch"], state["indicator"]
        self.curriculum_epoch = state["curriculum_epoch"]
        self._rng.bit_generator.state = state["rng"]
