"""A comparison's tables, and their three notations. A table is rows of plain text, the first its header."""

import html
import re

import numpy as np

from sb3_camrl.report.results import Results, known_metrics, known_scores, records_of, scored_tasks
from sb3_camrl.report.statistics import interquartile_mean

Table = list[list[str]]

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}"}
_LATEX |= {character: "\\" + character for character in "&%$#_{}"}


def _with_bounds(value: float, low: float, high: float, pattern: str) -> str:
    form = ",.2f" if np.nanmax(np.abs([value, low, high, 0])) < 10 else ",.0f"
    bounds = "" if np.isnan(low) else pattern.format(format(low, form), format(high, form))
    return f"{value:{form}}{bounds}"


def spread(per_seed: np.ndarray) -> str:
    low, high = (per_seed.min(), per_seed.max()) if len(per_seed) > 1 else (np.nan, np.nan)
    return _with_bounds(per_seed.mean(), low, high, " ({} to {})")


def overall(results: Results) -> Table:
    metrics = known_metrics(results)
    scores = [f"{kind} {metric}" for metric in metrics for kind in ("Mean", "IQM")]
    rows = [["Algorithm", "Seeds", *scores, "Parameters", "Minutes"]]
    for algo, seeds in results.seeds.items():
        rows.append(row := [algo, str(len(seeds))])
        for final in (known_scores(results, algo, metric)[..., -1] for metric in metrics):
            row += [spread(final.mean(axis=1)), _with_bounds(*interquartile_mean(final), " [{}, {}]")]
        records = records_of(results, algo)
        minutes = [record["evaluations"][-1]["seconds"] / 60 for record in records]
        row += [f"{records[0]['parameters']:,}", f"{np.mean(minutes):.1f}"] if records else ["", ""]
    return rows


def by_task(results: Results, metric: str) -> Table:
    finals = [known_scores(results, algo, metric)[..., -1] for algo in results.algos]
    tasks = enumerate(scored_tasks(results, metric))
    return [["Task", *results.algos], *([name, *(spread(final[:, task]) for final in finals)] for task, name in tasks)]


def all_tables(results: Results) -> dict[str, Table]:
    per_task = {f"{metric.capitalize()} by task": by_task(results, metric) for metric in known_metrics(results)}
    return {"Overall": overall(results)} | per_task


def as_markdown(table: Table) -> str:
    def text(cell: str) -> str:
        return re.sub(r"[\\`*_|<>&~$]|(?<=\])[(\[]", r"\\\g<0>", " ".join(cell.split()))

    header, *body = (f"| {' | '.join(map(text, row))} |" for row in table)
    return "\n".join([header, "|---" * len(table[0]) + "|", *body])


def as_latex(table: Table) -> str:
    """For the ``booktabs`` package."""
    cells = ([" ".join(cell.split()).translate(str.maketrans(_LATEX)) for cell in row] for row in table)
    header, *body = (" & ".join(row) + r" \\" for row in cells)
    begin = r"\begin{tabular}{l" + "r" * (len(table[0]) - 1) + "}"
    return "\n".join([begin, r"\toprule", header, r"\midrule", *body, r"\bottomrule", r"\end{tabular}"])


def as_html(table: Table) -> str:
    rows = [
        "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in row) + "</tr>"
        for tag, row in zip(["th", *["td"] * (len(table) - 1)], table, strict=True)
    ]
    return f'<div class="wide"><table>{"".join(rows)}</table></div>'
