"""The mode switch: how likely an epoch is to be a curriculum epoch."""

import math

import numpy as np

from sb3_camrl.curriculum.history import History
from sb3_camrl.curriculum.settings import TransferSettings


def mean_z_score(losses: np.ndarray, history: History) -> float:
    """Z: how far the tasks' losses are above their own past, on average."""
    return float(np.mean((losses - history.mean) / (np.sqrt(history.variance) + 1e-5)))


def outlier_share(losses: np.ndarray, n_stds: float) -> float:
    """F: the share of tasks whose loss is more than ``n_stds`` standard deviations from the mean over tasks."""
    return float(np.mean(np.abs(losses - losses.mean()) > n_stds * losses.std()))


def indicator(epoch: int, losses: np.ndarray, history: History, settings: TransferSettings) -> float:
    """I = (exp(-n / a) + exp(-b Z) + F) / 3. An infinite b removes its term."""
    early = math.exp(-epoch / settings.switch_decay)
    improving = 0.0
    if math.isfinite(settings.switch_loss_scale):
        exponent = -settings.switch_loss_scale * mean_z_score(losses, history)
        improving = math.exp(min(exponent, 50.0))  # I is far above 1 long before exp overflows
    return (early + improving + outlier_share(losses, settings.switch_outlier_stds)) / 3
