"""What all plots share."""

from typing import TYPE_CHECKING, Any

from sb3_camrl.multitask.checks import import_extra

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Okabe and Ito's, which stay apart under colour blindness, and two more.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#333333", "#c9bc00", "#7b3fb5", "#8c564b")


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def new_figure(width: float, height: float) -> "Figure":
    """Not through pyplot, so that it needs no screen and is freed like any object."""
    return import_extra("matplotlib.figure", "report").Figure((width, height), layout="constrained")


def plain(name: str) -> str:
    """Matplotlib reads what stands between dollar signs as maths."""
    return name.replace("$", r"\$")


def style(axes: Any, **labels: Any) -> None:
    axes.set(**labels)
    axes.spines[["top", "right"]].set_visible(False)
    if labels.get("xlabel") == "steps":
        axes.xaxis.set_major_formatter(import_extra("matplotlib.ticker", "report").EngFormatter(sep=""))


def legend(figure: "Figure", handles: list[Any], names: list[str], **options: Any) -> None:
    figure.legend(handles, map(plain, names), loc="outside right upper", frameon=False, **options)
