"""The parts of a page. All text that passes through here is escaped, and plots become SVG whose text stays text."""

import io
import re
import warnings
from collections.abc import Iterable
from html import escape
from typing import TYPE_CHECKING

from sb3_camrl.multitask.checks import import_extra
from sb3_camrl.report.drawing import PHONE_WIDTH, look, new_figure, plain, short_number
from sb3_camrl.report.score_plots import Chart
from sb3_camrl.report.style import STYLE

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LONGEST_ON_A_PHONE = 24


class Html(str):
    """Markup, which is not escaped again."""


def tag(name: str, *content: str, **attributes: object) -> Html:
    """``class_`` gives ``class``, and ``aria_label`` ``aria-label``. An attribute that is None or False is left out."""
    given = {key.strip("_").replace("_", "-"): value for key, value in attributes.items() if value not in (None, False)}
    opening = "".join([name, *(f' {key}="{escape(str(value))}"' for key, value in given.items())])
    inside = "".join(each if isinstance(each, Html) else escape(each) for each in content)
    return Html(f"<{opening}>" if name == "input" else f"<{opening}>{inside}</{name}>")


def note(*sentences: str) -> Html:
    return tag("p", " ".join(filter(None, sentences)), class_="note")


def section(title: str, *content: str, **attributes: object) -> Html:
    return tag("section", tag("h2", title), *content, **attributes)


def folded(title: str, *content: str, is_open: bool = False) -> Html:
    return tag("details", tag("summary", title), *content, open=is_open)


def table(rows: Iterable[Iterable[str]], kind: str = "") -> Html:
    """The first row and column are headings. A cell that is a ``td`` already stays as it is."""

    def cell(content: str) -> str:
        return content if isinstance(content, Html) and content.startswith("<td") else tag("td", content)

    header, *body = rows
    head = tag("thead", tag("tr", *(tag("th", tag("span", each), scope="col") for each in header)))
    lines = (tag("tr", tag("th", first, scope="row"), *map(cell, rest)) for first, *rest in body)
    return tag("div", tag("table", head, tag("tbody", *lines)), class_=f"scrolls {kind}".strip(), tabindex="0")


def picture(figure: "Figure", description: str) -> Html:
    """:param description: For those who cannot see it. It also keeps its ids apart from other pictures'."""
    options = {"svg.fonttype": "none", "svg.hashsalt": description}
    with import_extra("matplotlib", "report").rc_context(options), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # the browser draws the text, in its own fonts
        nothing = dict.fromkeys(["Creator", "Date", "Format", "Type"])
        figure.savefig(stream := io.StringIO(), format="svg", metadata=nothing)
    svg = stream.getvalue().partition("<svg")[2]
    svg = re.sub(r'<g id="(line|band)-', r'<g class="\1 \1-', svg)
    svg = re.sub(r'<g id="[^"]*"', "<g", svg)
    return Html(f'<svg role="img" aria-label="{escape(description)}"{svg}')


def wide_figure(figure: "Figure", caption: str, subject: str) -> Html:
    """It is drawn again for a phone, where it would be too small to read if it only shrank. A heat map scrolls."""
    axes = figure.axes[0]
    versions = [picture(figure, f"{subject}: {caption}")]
    if not axes.images:
        figure.set_figwidth(PHONE_WIDTH)
        labels = [plain(label.get_text().replace(r"\$", "$"), _LONGEST_ON_A_PHONE) for label in axes.get_yticklabels()]
        axes.set(yticks=axes.get_yticks(), yticklabels=labels, ylim=axes.get_ylim())
        axes.locator_params("x", nbins=3)
        versions.append(picture(figure, f"{subject}, narrow: {caption}"))
    return tag("figure", tag("figcaption", caption), tag("div", *versions, class_="scrolls whole", tabindex="0"))


def panel(chart: Chart, caption: str, small: bool = False) -> Html:
    """A chart as wide as a phone, or half as wide. Its margins are fixed, which is quick and lines panels up."""
    width, height = (2.2, 1.6) if small else (4.2, 2.9)
    figure = new_figure(width, height, layout="none")
    left, bottom, right, top = (0.5, 0.25, 0.15, 0.08) if small else (0.62, 0.47, 0.2, 0.08)
    axes = figure.add_axes((left / width, bottom / height, 1 - (left + right) / width, 1 - (bottom + top) / height))
    (chart._replace(ylabel="") if small else chart).draw(axes, n_markers=3 if small else 10)
    axes.yaxis.set_major_formatter(short_number)
    axes.locator_params(nbins=2 if small else 5)
    axes.tick_params(labelsize=9)
    axes.set_xlabel("" if small else chart.xlabel, size=9)
    axes.yaxis.label.set_fontsize(9)
    return tag("figure", tag("figcaption", caption), picture(figure, f"{caption}: {chart.ylabel} by {chart.xlabel}"))


def panels(charts: dict[str, Chart], small: bool = False) -> Html:
    drawn = (panel(chart, caption, small) for caption, chart in charts.items())
    return tag("div", *drawn, class_="panels small" if small else "panels")


def key(index: int) -> Html:
    """A sample of the line that stands for an algorithm."""
    figure = new_figure(0.36, 0.14, layout="none")
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, 2))
    axes.plot([0, 1, 2], [0, 0, 0], markevery=[1], markersize=6, linewidth=2, **look(index))
    axes.set_axis_off()
    return picture(figure, f"line {index + 1}")


def document(title: str, body: Iterable[str], more_style: str = "") -> str:
    head = '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    head += tag("title", title) + tag("style", Html(STYLE + more_style))
    return f'<!doctype html>\n<html lang="en"><head>{head}</head>{tag("body", tag("h1", title), *body)}</html>\n'
