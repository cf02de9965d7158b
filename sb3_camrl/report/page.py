"""The report: one HTML file with no script and no link to another, and a comparison's tables as Markdown and LaTeX."""

import os
from pathlib import Path
from typing import NamedTuple

from sb3_camrl.report import model_page, tables
from sb3_camrl.report.comparison_page import comparison_page
from sb3_camrl.report.ranking import Ranking
from sb3_camrl.report.records import write_text
from sb3_camrl.report.training import Source, Training, read


class Written(NamedTuple):
    """The page's path, and how it opens, in Markdown."""

    path: Path
    summary: str

    def __str__(self) -> str:
        return f"{self.summary}\n\nWrote {self.path}"


def write_report(
    source: Source, out: str | os.PathLike | None = None, *, metric: str | None = None, threshold: float | None = None
) -> Written:
    """Write the page of a comparison or of one model. A comparison's tables.md and tables.tex go beside it.

    A comparison is ranked by the final mean over tasks and seeds, and returns are not rescaled. tables.tex needs
    booktabs. A model's page has each task's training curves of at most 100 points, who taught whom, and the timeline.
    It opens no pickle and makes no env. Teachers need CAMRL and the timeline ``rest=True``, a file of format 1 has only
    its last B, and the page says what is missing.

    :param source: A comparison's folder or results, or a model or its file
    :param out: The page. By default report.html in the folder, NAME_report.html beside NAME.zip, or else report.html.
    :param metric: What a comparison is ranked by: "success", the default where there is any, or "return"
    :param threshold: The mean over tasks to which a comparison's steps and minutes are counted. By default it is 80% of
        the way to the highest curve's end, from no success or from the lowest mean return.
    :return: The page's ``path`` and a ``summary``. Printing it shows both.
    """
    if out is not None and Path(out).suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"The page's name must end in .html, and {out} does not.")
    run = read(source)
    place = Path(source) if isinstance(source, str | os.PathLike) else None
    if isinstance(run, Training):
        if metric is not None or threshold is not None:
            raise ValueError("A metric and a threshold rank a comparison. One model's page shows all that it has.")
        beside = place and place.with_name(f"{place.name.removesuffix('.zip')}_report.html")
        path = Path(out or beside or "report.html")
        write_text(path, model_page.model_page(run, place.name if place else run.algo))
        shown = filter(None, [model_page.task_table(run), model_page.teachers_of(run)])
        parts = [model_page.headline(run), *map(tables.as_markdown, shown), "\n".join(model_page.gaps(run))]
    else:
        ranking = Ranking(run, metric, threshold)
        path = Path(out or Path(place or ".", "report.html"))
        write_text(path, comparison_page(ranking, place.resolve().name if place else "Comparison"))
        write_text(path.with_name("tables.md"), tables.all_as_markdown(ranking))
        write_text(path.with_name("tables.tex"), tables.all_as_latex(ranking))
        standings = tables.without_empty_columns(tables.standings(ranking))
        parts = ["\n".join(ranking.answer()), tables.as_markdown(standings)]
    return Written(path, "\n\n".join(filter(None, parts)))
