"""A comparison's tables, also as Markdown and LaTeX. A table is rows of plain text, the first its header."""

import re
from collections.abc import Callable

import numpy as np

from sb3_camrl.report.drawing import short_number
from sb3_camrl.report.ranking import Ranking, estimate, number_format, unequal_steps
from sb3_camrl.report.results import (
    Results,
    final_scores,
    info_values,
    known_metrics,
    minutes,
    records_of,
    scored_tasks,
)
from sb3_camrl.report.statistics import first_reaching, interquartile_mean

Table = list[list[str]]

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}"}
_LATEX |= {character: "\\" + character for character in "&%$#_{}"}
# Line breaks, control characters, and the spaces that a table would trim or join.
_UNUSUAL_SPACE = re.compile(r"[^\S ]|[\x00-\x1f\x7f-\x9f]|^ | $|(?<= ) ")


def _with_bounds(value: float, low: float, high: float, pattern: str) -> str:
    form = number_format([value, low, high])
    bounds = "" if np.isnan(low) else pattern.format(format(low, form), format(high, form))
    return f"{value:{form}}{bounds}"


def spread(per_seed: np.ndarray) -> str:
    low, high = (per_seed.min(), per_seed.max()) if len(per_seed) > 1 else (np.nan, np.nan)
    return _with_bounds(per_seed.mean(), low, high, " ({} to {})")


def _parameters(results: Results, algo: str) -> str:
    counts = {record.get("parameters") for record in records_of(results, algo)} - {None}
    return " / ".join(f"{count:,}" for count in sorted(counts))  # type: ignore[type-var]


def standings(ranking: Ranking) -> Table:
    results = ranking.results
    form = ranking.form
    rows = [["Algorithm", "Rank", f"Mean {ranking.metric}", "95% interval", "Seeds", "Parameters"]]
    for algo, (value, low, high) in ranking.means.items():
        score = [f"{value:{form}}", "" if np.isnan(low) else f"{low:{form}} to {high:{form}}"]
        rows.append([algo, str(ranking.ranks[algo]), *score, str(len(results.seeds[algo])), _parameters(results, algo)])
    if unequal := unequal_steps(results):
        column = ["Steps", *(f"{unequal.get(algo, results.steps[-1]):,}" for algo in ranking.means)]
        return [[*row, cell] for row, cell in zip(rows, column, strict=True)]
    return rows


def pairs(ranking: Ranking) -> Table:
    rows = [["Pair", "Probability of improvement", "p-value", "Verdict"]]
    for (first, second), (probability, p_value, _) in ranking.pairs.items():
        numbers = [f"{probability:.2f}", "" if np.isnan(p_value) else f"{p_value:.2g}"]
        rows.append([f"{first} over {second}", *numbers, ranking.verdict(first, second)])
    return rows


def _median_and_range(times: np.ndarray, write: Callable[[float], str]) -> str:
    middle, low, high = (
        write(each) if np.isfinite(each) else "never" for each in (np.median(times), times.min(), times.max())
    )
    return middle if low == high else f"{middle} ({low} to {high})"


def to_threshold(ranking: Ranking) -> Table:
    results = ranking.results
    rows = [["Algorithm", "Steps", "Minutes", "Reached by"]]
    for algo in results.algos:
        curves = ranking.curves(algo)
        times = minutes(results, algo)
        steps = first_reaching(curves, np.array(results.steps), ranking.threshold)
        taken = ""
        if times is not None:
            taken = _median_and_range(first_reaching(curves, times, ranking.threshold), "{:,.1f}".format)
        rows.append(
            [algo, _median_and_range(steps, short_number), taken, f"{np.isfinite(steps).sum()} of {len(steps)}"]
        )
    return rows


def threshold_title(ranking: Ranking) -> str:
    return f"Time to a mean {ranking.metric} of {ranking.threshold:,.10g}"


def overall(results: Results) -> Table:
    metrics = known_metrics(results)
    scores = [f"{kind} {metric}" for metric in metrics for kind in ("Mean", "IQM")]
    rows = [["Algorithm", "Seeds", *scores, "Parameters", "Minutes"]]
    for algo, seeds in results.seeds.items():
        rows.append(row := [algo, str(len(seeds))])
        for metric in metrics:
            middle = estimate(results, algo, metric, interquartile_mean)
            row += [spread(final_scores(results, algo, metric).mean(axis=1)), _with_bounds(*middle, " [{}, {}]")]
        times = minutes(results, algo)
        row += [_parameters(results, algo), "" if times is None else f"{times[:, -1].mean():.1f}"]
    return rows


def by_task(results: Results, metric: str) -> Table:
    finals = [final_scores(results, algo, metric) for algo in results.algos]
    tasks = enumerate(scored_tasks(results, metric))
    return [["Task", *results.algos], *([name, *(spread(final[:, task]) for final in finals)] for task, name in tasks)]


def info_tables(results: Results) -> dict[str, Table]:
    """By title, the final values of each info keyword."""
    tables = {}
    for keyword in results.info_keywords:
        finals = [info_values(results, algo, keyword)[..., -1] for algo in results.algos]
        rows = [["Task", *results.algos]]
        for task, name in enumerate(results.tasks):
            rows.append([name, *("" if np.isnan(each[:, task]).all() else spread(each[:, task]) for each in finals)])
        tables[f"{keyword!r} by task"] = rows
    return tables


def all_tables(ranking: Ranking) -> dict[str, Table]:
    results = ranking.results
    tables = {"Ranking": standings(ranking)} | ({"Each pair": pairs(ranking)} if ranking.pairs else {})
    tables |= {threshold_title(ranking): to_threshold(ranking), "Overall": overall(results)}
    tables |= {f"{metric.capitalize()} by task": by_task(results, metric) for metric in known_metrics(results)}
    return tables | info_tables(results)


def without_empty_columns(table: Table) -> Table:
    columns = [column for column in zip(*table, strict=True) if any(column[1:])]
    return [list(row) for row in zip(*columns, strict=True)]


def _markdown_text(text: str) -> str:
    escaped = re.sub(r"[\\`*_|<>&~$]|(?<=\])[(\[]", r"\\\g<0>", text)
    return _UNUSUAL_SPACE.sub(lambda match: f"&#{ord(match[0])};", escaped)


def as_markdown(table: Table) -> str:
    header, *body = (f"| {' | '.join(map(_markdown_text, row))} |" for row in table)
    return "\n".join([header, "|---" * len(table[0]) + "|", *body])


def as_latex(table: Table) -> str:
    """For the ``booktabs`` package."""

    def text(cell: str) -> str:
        escaped = re.sub(r"(?<=[-'`!?,])(?=[-'`,])", "{}", cell.translate(str.maketrans(_LATEX)))  # no ligatures
        return _UNUSUAL_SPACE.sub(r"\\ ", escaped)

    header, *body = (" & ".join(map(text, row)) + r" \\" for row in table)
    begin = r"\begin{tabular}{l" + "r" * (len(table[0]) - 1) + "}"
    return "\n".join([begin, r"\toprule", header, r"\midrule", *body, r"\bottomrule", r"\end{tabular}"])


def all_as_markdown(ranking: Ranking) -> str:
    tables = all_tables(ranking).items()
    return "\n".join(f"## {_markdown_text(title)}\n\n{as_markdown(table)}\n" for title, table in tables)


def all_as_latex(ranking: Ranking) -> str:
    return "\n".join(f"% {title}\n{as_latex(table)}\n" for title, table in all_tables(ranking).items())
