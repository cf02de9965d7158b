"""The figures of docs/ablations.md."""

import math
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks.scores.experiments import MINIGRID
from benchmarks.scores.tables import Results, curves, of
from sb3_camrl import TaskSet

LINES = {"camrl": ("CAMRL", "#0072b2"), "uniform": ("Uniform pull", "#e69f00"), "independent": ("Independent", "#666")}
PANELS = [(suite, "") for suite in MINIGRID] + [(MINIGRID[0], " A2C")]
PANELS += [(suite, "") for suite in ("PendulumFamily", "PendulumConflict", "MT10", "MiniGrid9", "Hills")]


def learning_curves(results: Results) -> Figure:
    panels = [(suite, learner) for suite, learner in PANELS if of(results, suite, "camrl" + learner)]
    figure = Figure((11, 0.3 + 2.7 * math.ceil(len(panels) / 3)), layout="constrained")
    for place, (suite, learner) in enumerate(panels, start=1):
        axes = figure.add_subplot(math.ceil(len(panels) / 3), 3, place)
        for variant, (label, colour) in LINES.items():
            if runs := of(results, suite, variant + learner):
                values = curves(results, suite, variant + learner)
                steps = np.linspace(0, next(iter(runs)).steps / 1000, values.shape[1] + 1)[1:]
                axes.plot(steps, values.mean(axis=0), color=colour, label=label)
                axes.fill_between(steps, values.min(axis=0), values.max(axis=0), color=colour, alpha=0.15, linewidth=0)
        by_return = suite.startswith("Pendulum")
        axes.set(title=suite + learner, xlabel="thousand steps", ylabel="return" if by_return else "success")
        axes.set(xlim=(0, None), ylim=None if by_return else (0, 1))
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    return figure


def transfer_maps(results: Results) -> Figure:
    figure = Figure((13, 4.6), layout="constrained")
    maps = [np.mean([each.transfer for each in of(results, suite, "camrl").values()], axis=0) for suite in MINIGRID]
    for axes, suite, transfer in zip(figure.subplots(1, 3), MINIGRID, maps, strict=True):
        names = TaskSet(suite).names
        image = axes.imshow(transfer.reshape(len(names), -1), cmap="Blues", vmin=0, vmax=np.max(maps))
        axes.set_xticks(range(len(names)), names, rotation=45, ha="right", fontsize=8)
        axes.set_yticks(range(len(names)), names, fontsize=8)
        axes.set(title=suite, xlabel="target", ylabel="source")
    figure.colorbar(image, ax=figure.axes, shrink=0.7, label="B, averaged over training and seeds")
    return figure


def draw_figures(results: Results, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    learning_curves(results).savefig(folder / "curves.png", dpi=80)
    transfer_maps(results).savefig(folder / "transfer.png", dpi=80)
