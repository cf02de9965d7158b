"""What all plots share."""

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from sb3_camrl.multitask.checks import import_extra
from sb3_camrl.type_aliases import Keywords

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Okabe and Ito's without the yellow, which white swallows. No longer list stays apart under colour blindness.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#000000", "#d55e00", "#56b4e9", "#cc79a7")
_DASHES = ("solid", (0, (3, 1.2)), (0, (1, 1)), (0, (4, 1, 1, 1)))
_MARKERS = "os^Dv*PX"  # one more than the colours, so that a colour comes back with another
PHONE_WIDTH = 4.4  # inches, at which a figure's text can still be read when it shrinks to fit one


class Line(NamedTuple):
    """:param per_seed: (seeds, points)"""

    name: str
    x: np.ndarray | Sequence[float]
    per_seed: np.ndarray


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def look(index: int) -> Keywords:
    """Of a line. Those that share a colour differ in their dashes and markers."""
    dashes = _DASHES[index // len(COLOURS) % len(_DASHES)]
    return {"color": colour(index), "linestyle": dashes, "marker": _MARKERS[index % len(_MARKERS)]}


def new_figure(width: float, height: float, layout: str = "constrained") -> "Figure":
    """Not through pyplot, so that it needs no screen and is freed like any object."""
    return import_extra("matplotlib.figure", "report").Figure((width, height), layout=layout)


def plain(name: str, longest: int = 40) -> str:
    """Short enough to leave room for the plot. Matplotlib reads what stands between dollar signs as maths."""
    name = " ".join(name.split())
    half = longest // 2
    return (name if len(name) <= longest else f"{name[: half - 1]}…{name[-half:]}").replace("$", r"\$")


def draw_lines(axes: "Axes", lines: Sequence[Line], n_markers: int = 10, stairs: bool = False) -> list["Artist"]:
    """The mean over seeds, in a band of their range. The first line lies on top.

    :param n_markers: About how many on each line
    :param stairs: Whether a value holds until the next point
    """
    handles: list[Artist] = []
    for index, (_, x, per_seed) in enumerate(lines):
        if len(per_seed) > 1:
            band: Keywords = {
                "color": colour(index),
                "alpha": 0.12,
                "linewidth": 0,
                "step": "post" if stairs else None,
            }
            axes.fill_between(x, per_seed.min(axis=0), per_seed.max(axis=0), gid=f"band-{index}", **band)
        every = max(len(x) // n_markers, 1)
        line: Keywords = {
            "markersize": 3.5,
            "markevery": (index % every, every),
            "linewidth": 1.3,
            "zorder": 2 + 1 / (index + 2),
        }
        line["drawstyle"] = "steps-post" if stairs else "default"
        handles += axes.plot(x, per_seed.mean(axis=0), gid=f"line-{index}", **look(index), **line)
    return handles


def short_number(value: float, _: object = None) -> str:
    unit, sign = (1e6, "M") if abs(value) >= 1e6 else (1e3, "k") if abs(value) >= 1e3 else (1, "")
    return f"{round(value / unit, 12) + 0:g}{sign}"


def style(axes: "Axes", **labels: Any) -> None:
    axes.set(**labels)
    axes.spines[["top", "right"]].set_visible(False)
    if labels.get("xlabel") == "steps":
        axes.xaxis.set_major_formatter(short_number)


def legend(figure: "Figure", handles: list["Artist"], names: list[str]) -> None:
    columns = 1 + int(0.23 * len(names) / figure.get_figheight())
    figure.legend(handles, map(plain, names), loc="outside right upper", frameon=False, ncols=columns)


def legend_above(figure: "Figure", handles: list["Artist"], names: list[str], **options: Any) -> None:
    """No wider than a phone, so that the figure can be drawn that narrow."""
    labels = [plain(name) for name in names]
    columns = max(int(PHONE_WIDTH / (0.75 + text_width(labels))), 1)
    figure.set_figheight(figure.get_figheight() + 0.22 * math.ceil(len(labels) / columns))
    figure.legend(handles, labels, loc="outside upper left", frameon=False, ncols=columns, alignment="left", **options)


def text_width(labels: Iterable[str]) -> float:
    """Of the longest, roughly, in inches."""
    return 0.075 * max(map(len, labels), default=0)


def patch(shade: str) -> "Artist":
    return import_extra("matplotlib.patches", "report").Patch(color=shade)
