"""Figures with their spread, and Markdown tables."""

import warnings
from collections.abc import Iterable

import numpy as np
import scipy


def _digits(*values: float) -> str:
    return ",.2f" if max(map(abs, values)) < 10 else ",.0f"


def spread(values: Iterable[float]) -> str:
    if not (values := list(values)):
        return "not run"
    form = _digits(*values)
    if len(values) == 1:
        return f"{values[0]:{form}}"
    return f"{np.mean(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def difference(ours: Iterable[float], theirs: Iterable[float]) -> str:
    """With Welch's 95% interval."""
    ours, theirs = list(ours), list(theirs)
    if min(len(ours), len(theirs)) < 2:
        return ""
    with warnings.catch_warnings():  # seeds that all score the same are no loss of precision
        warnings.filterwarnings("ignore", "Precision loss", RuntimeWarning)
        low, high = scipy.stats.ttest_ind(ours, theirs, equal_var=False).confidence_interval()
    form = "+" + _digits(low, high)
    return f"{(low + high) / 2:{form}} [{low:{form}}, {high:{form}}]"


def print_table(rows: Iterable[list]) -> None:
    header, *body = (f"| {' | '.join(map(str, row))} |" for row in rows)
    print("", header, "|---" * header.count(" |") + "|", *body, sep="\n")
