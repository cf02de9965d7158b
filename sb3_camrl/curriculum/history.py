"""Mean and variance of everything seen so far, in constant memory."""

import numpy as np


class History:
    """Running moments of several series that grow together."""

    def __init__(self, n_series: int) -> None:
        self.count = 0
        self.mean = np.zeros(n_series)
        self.variance = np.zeros(n_series)

    def add_series(self, like: int) -> None:
        self.mean = np.append(self.mean, self.mean[like])
        self.variance = np.append(self.variance, self.variance[like])

    def add(self, values: np.ndarray) -> None:
        """:param values: (new values, series)"""
        self.count += len(values)
        share = len(values) / self.count
        shift = values.mean(axis=0) - self.mean
        self.variance = (1 - share) * (self.variance + share * shift**2) + share * values.var(axis=0)
        self.mean = self.mean + share * shift
