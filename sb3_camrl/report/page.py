"""The report: one HTML file with no script and no link to another, and its tables as Markdown and LaTeX."""

import base64
import io
from collections.abc import Iterator
from html import escape
from pathlib import Path
from typing import Any

from sb3_camrl.compare.folder import write_text
from sb3_camrl.report.curriculum_plots import plot_mode_switch, plot_teachers, plot_transfer, with_curriculum
from sb3_camrl.report.results import Results, known_metrics, load_results, records_of
from sb3_camrl.report.score_plots import plot_curves, plot_intervals, plot_task_curves
from sb3_camrl.report.tables import Table, all_tables, as_html, as_latex, as_markdown
from sb3_camrl.report.timeline import plot_timeline, with_events

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #222; background: #fff }
body { max-width: 76rem; margin: 2rem auto; padding: 0 1rem }
h2 { margin-top: 2.5rem; border-bottom: 1px solid #ddd }
p { max-width: 50rem } figcaption, summary { color: #555 } summary { cursor: pointer }
figure { display: inline-block; vertical-align: top; margin: 1rem 0; max-width: 100% } img { max-width: 100% }
figure.half { width: min(100%, 37rem) }
.wide, pre { overflow-x: auto } pre { background: #f5f5f5; padding: 0.7rem }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; margin: 0.7rem 0 }
th, td { padding: 0.25rem 0.7rem; text-align: right; white-space: nowrap; border-bottom: 1px solid #e5e5e5 }
th:first-child, td:first-child { text-align: left; padding-left: 0 }
"""
_LEGEND = """<p>Scores are those at the end. Round brackets hold the lowest and highest seed.
IQM is the mean of the middle half of all seeds' and tasks' scores, and square brackets hold its 95% interval, from
resampling each task's seeds; with few seeds that interval tends to be too narrow. Success leaves out tasks that have no
success signal. Returns are not rescaled, so tasks with large ones weigh more. Minutes leave out the evaluations.</p>"""


def _figure(figure: Any, caption: str, kind: str = "half") -> str:
    figure.savefig(picture := io.BytesIO(), format="png", dpi=130)
    source, text = base64.b64encode(picture.getvalue()).decode(), escape(caption)
    image = f'<img alt="{text}" width="{figure.get_figwidth() * 96:.0f}" src="data:image/png;base64,{source}">'
    return f'<figure class="{kind}"><figcaption>{text}</figcaption>{image}</figure>'


def _table(table: Table) -> str:
    sources = "".join(f"<pre>{escape(notation(table))}</pre>" for notation in (as_markdown, as_latex))
    return f"{as_html(table)}<details><summary>As Markdown and LaTeX</summary>{sources}</details>"


def _settings(records: dict[str, list[dict[str, Any]]], key: str) -> Table:
    """Where an algorithm's seeds differ, a cell has all their values."""

    def cell(runs: list[dict[str, Any]], name: str) -> str:
        return " / ".join(dict.fromkeys(str(run[key].get(name, "")) for run in runs))

    names = dict.fromkeys(name for runs in records.values() for run in runs for name in run[key])
    return [["", *records], *([name, *(cell(runs, name) for runs in records.values())] for name in names)]


def _body(results: Results, tables: dict[str, Table]) -> Iterator[str]:
    records, metrics = {algo: records_of(results, algo) for algo in results.algos}, known_metrics(results)
    yield f"<p>{len(results.tasks)} tasks, and {results.steps[-1]:,} steps summed over them, probes included."
    if complete := all(records.values()):
        protocol = records[results.algos[0]][0]["protocol"]
        yield f"Each task is scored on {protocol['final_episodes']} episodes at the end,"
        yield f"and on {protocol['eval_episodes']} along the way."
    yield f"</p><h2>Overall</h2>{_table(tables['Overall'])}{_LEGEND}"
    for metric in metrics:
        yield _figure(plot_intervals(results, metric), f"IQM of {metric}, with its interval")
    yield "<h2>Learning curves</h2><p>Lines are means over seeds, and bands their range.</p>"
    for metric in metrics:
        for against in ("steps", "minutes") if complete else ("steps",):
            yield _figure(plot_curves(results, metric, against), f"Mean {metric} against {against}")
    for metric in metrics:
        title = f"{metric.capitalize()} by task"
        yield f"<h2>{title}</h2>{_table(tables[title])}"
        yield _figure(plot_task_curves(results, metric), f"Each task's {metric} against steps", "full")
    for algo in with_events(results):
        yield f"<h2>The timeline of {escape(algo)}</h2>"
        yield _figure(plot_timeline(results, algo), "The first seed. A number is the teacher's row.", "full")
    for algo in with_curriculum(results):
        yield f"<h2>The curriculum of {escape(algo)}</h2><p>Means over seeds.</p>"
        yield _figure(plot_transfer(results, algo), "B, averaged over training")
        yield _figure(plot_mode_switch(results, algo), "The mode switch")
        yield _figure(plot_teachers(results, algo), "Who taught whom: the height of a band is its entry in B", "full")
    if complete:
        yield "<h2>How the runs were made</h2>"
        for key in ("settings", "versions"):
            yield f"<details><summary>{key.capitalize()}</summary>{as_html(_settings(records, key))}</details>"


def write_report(folder: Path) -> Table:
    """Write report.html, tables.md and tables.tex, and return the overall table."""
    results = load_results(folder)
    tables, records = all_tables(results), records_of(results, results.algos[0])
    title = escape(", ".join(records[0]["protocol"]["env"]) if records else folder.resolve().name)
    head = f'<meta charset="utf-8"><meta name="viewport" content="width=device-width"><title>{title}</title>'
    body = "\n".join([f"<h1>{title}</h1>", *_body(results, tables)])
    page = f'<!doctype html>\n<html lang="en"><head>{head}<style>{_STYLE}</style></head><body>{body}</body></html>\n'
    write_text(folder / "report.html", page)
    write_text(folder / "tables.md", "\n".join(f"## {name}\n\n{as_markdown(each)}\n" for name, each in tables.items()))
    write_text(folder / "tables.tex", "\n".join(f"% {name}\n{as_latex(each)}\n" for name, each in tables.items()))
    return tables["Overall"]
