"""The page of a comparison. It opens with the answer, and the evidence follows."""

from collections.abc import Iterator

import numpy as np

from sb3_camrl.report import tables
from sb3_camrl.report.curriculum_plots import mean_transfer, with_curriculum
from sb3_camrl.report.drawing import COLOURS
from sb3_camrl.report.markup import Html, document, folded, key, note, panels, section, table, tag
from sb3_camrl.report.model_page import teacher_table, teaching_figures, timeline_figure
from sb3_camrl.report.ranking import Ranking, counted, number_format
from sb3_camrl.report.records import Record, has_format_1
from sb3_camrl.report.results import Results, final_scores, known_metrics, minutes, records_of, scored_tasks
from sb3_camrl.report.score_plots import mean_chart, profile_chart, scaled_finals, task_charts
from sb3_camrl.report.style import faded
from sb3_camrl.report.tables import Table, without_empty_columns
from sb3_camrl.report.timeline import with_events

_IN_COLOUR = 5  # at first, where there are more algorithms than colours
_CLEAR_BANDS = 4  # more of them blur into one
_TASKS_IN_VIEW = 12
_LEVEL_HEADINGS = 8


def comparison_page(ranking: Ranking, folder_name: str) -> str:
    results = ranking.results
    protocol = next(iter(results.records.values()), {}).get("protocol", {})
    title = ", ".join(env) if 0 < len(env := protocol.get("env", ())) <= 3 else folder_name
    sizes = f"{counted(len(results.algos), 'algorithm')} on {counted(len(results.tasks), 'task')}"
    headline, *details = ranking.answer()
    body = [
        note(f"{sizes}, for {results.steps[-1]:,} steps summed over the tasks.", _common_seeds(results)),
        tag("p", tag("strong", headline), " ", " ".join(details), class_="answer"),
        *_standings(ranking),
        *_pairs(ranking),
        _threshold(ranking),
        _curves(ranking, protocol),
        *(_by_task(results, metric) for metric in _metrics(ranking)),
        *_info_values(results),
        *_curricula(results),
        section("All figures, and how they were made", *_appendix(ranking, protocol)),
    ]
    return document(title, body, "".join(faded(f"show-{index}", index) for index in range(len(results.algos))))


def _common_seeds(results: Results) -> str:
    counts = set(map(len, results.seeds.values()))
    return f"Each has {counted(counts.pop(), 'seed')}." if len(counts) == 1 else ""


def _grid(rows: Table) -> Html:
    """With a column for each algorithm."""
    return table(rows, "grid crowded" if len(rows[0]) > 1 + _LEVEL_HEADINGS else "grid")


def _stacked(rows: Table, kind: str) -> Html:
    """With each figure's brackets on a line of their own, so that more columns fit."""

    def cell(text: str) -> Html:
        figure, _, bounds = text.partition(" ") if text.endswith((")", "]")) else (text, "", "")
        return tag("td", figure, bounds and tag("small", bounds))

    header, *body = without_empty_columns(rows)
    return table([header, *([name, *map(cell, cells)] for name, *cells in body)], kind)


def _metrics(ranking: Ranking) -> list[str]:
    return sorted(known_metrics(ranking.results), key=lambda metric: metric != ranking.metric)


def _shade(share: float, rgb: str = "86 180 233") -> str:
    return f"background: rgb({rgb} / {np.nan_to_num(share).clip(0, 1):.2f})"


def _standings(ranking: Ranking) -> Iterator[Html]:
    bounds = np.ma.masked_invalid(list(ranking.means.values()))
    least, span = (bounds.min(), np.ma.ptp(bounds) or 1) if bounds.count() else (0, 1)

    def bar(algo: str) -> Html:
        value, low, high = (np.array(ranking.means[algo]) - least) / span
        interval = tag("i", style=f"left: {low:.1%}; right: {1 - high:.1%}") if np.isfinite(low) else ""
        dot = tag("i", class_="value", style=f"left: {value:.1%}") if np.isfinite(value) else ""
        return tag("div", interval, dot, class_="range")

    (first, _, *header), *body = tables.standings(ranking)
    rows = [[first, *header]]
    for algo, rank, score, interval, *rest in body:
        rows.append([tag("div", tag("b", rank), algo), score, tag("div", interval, bar(algo)), *rest])
    if _common_seeds(ranking.results):
        rows = [row[:3] + row[4:] for row in rows]
    yield table(without_empty_columns(rows), "ranking whole")
    yield note(
        "The score is the mean over tasks and seeds at the end. Its interval resamples whole runs.",
        "Tasks with large returns weigh more in it, but not in the pairs." * (ranking.metric == "return"),
    )


def _pairs(ranking: Ranking) -> Iterator[Html]:
    def cell(row: str, column: str) -> str:
        if row == column:
            return ""
        pair = (row, column) if (row, column) in ranking.pairs else (column, row)
        found = ranking.pairs[pair]
        chance = found.probability if pair[0] == row else 1 - found.probability
        looks = {"class_": "unsure"}
        if found.is_clear:
            looks = {"class_": "clear", "style": _shade(0.5, "86 180 233" if chance > 0.5 else "230 159 0")}
        return tag("td", f"{chance:.2f}", title=f"{row} over {column}: {ranking.verdict(*pair)}", **looks)

    if not ranking.pairs:
        return
    algos = ranking.results.algos
    in_words = table(without_empty_columns(tables.pairs(ranking)), "words")
    meaning = note(
        "The probability of improvement is the chance that a run of one algorithm beats a run of another on a task",
        "drawn at random (Agarwal et al. 2021). A half means no difference. A verdict needs a p-value of at most 0.05",
        "from swapping whole runs between the two, so one pair of equals in twenty still gets one.",
    )
    if len(algos) <= 3:
        yield section("Each pair", meaning, in_words)
        return
    grid = [["Row over column", *algos], *([row, *(cell(row, column) for column in algos)] for row in algos)]
    colours = note("Bold: the row is better (blue) or worse (orange). Grey: these seeds cannot tell.")
    yield section("Each pair", meaning, _grid(grid), colours, folded("Each pair in words", in_words))


def _threshold(ranking: Ranking) -> Html:
    meaning = note(
        "The first evaluation at which a run's mean over tasks is that high: the median over seeds, and their range.",
        "Minutes leave out the evaluations. Choose another score with --threshold.",
    )
    return section(tables.threshold_title(ranking), meaning, _stacked(tables.to_threshold(ranking), "whole fits"))


def _curves(ranking: Ranking, protocol: Record) -> Html:
    """The key stays in view for as long as there are plots that it explains."""
    results = ranking.results
    metrics = _metrics(ranking)
    n_shown = len(results.algos) if len(results.algos) <= len(COLOURS) else _IN_COLOUR
    boxes = [
        tag("label", tag("input", type="checkbox", id=f"show-{index}", checked=index < n_shown), key(index), algo)
        for index, algo in enumerate(results.algos)
    ]
    if any(len(seeds) > 1 for seeds in results.seeds.values()):
        bands = tag("input", type="checkbox", id="show-bands", checked=n_shown <= _CLEAR_BANDS)
        boxes.append(tag("label", bands, tag("em", "the seeds' range")))
    timed = all(minutes(results, algo) is not None for algo in results.algos)
    curves = {
        f"Mean {metric} against {against}": mean_chart(results, metric, against)
        for metric in metrics
        for against in ("steps", "minutes")[: 1 + timed]
    }
    profiles = {f"Performance profile of {metric}": profile_chart(results, metric) for metric in metrics}
    is_short = len(results.tasks) <= _TASKS_IN_VIEW
    by_task = [
        folded(
            f"Each task's {metric} against steps",
            panels(task_charts(results, metric), small=True),
            is_open=is_short and metric == ranking.metric,
        )
        for metric in metrics
    ]
    first_format = has_format_1(results.records)
    uneven = first_format and len(results.steps) > 1 and protocol.get("eval_episodes") != protocol.get("final_episodes")
    return section(
        "Curves and profiles",
        note(
            "Lines are means over seeds. Tick an algorithm to see it in colour.",
            "These runs scored their last point on more episodes than the others, so a curve may jump there." * uneven,
        ),
        tag("div", *boxes, class_="key"),
        panels(curves),
        note("A profile gives the share of tasks that end above each score. A line wholly above another is better."),
        panels(profiles),
        *by_task,
    )


def _by_task(results: Results, metric: str) -> Html:
    finals = {algo: final_scores(results, algo, metric) for algo in results.algos}
    shares = scaled_finals(results, metric)
    rows = [["Task", *results.algos]]
    for task, name in enumerate(scored_tasks(results, metric)):
        form = number_format(each[:, task].mean() for each in finals.values())
        rows.append(row := [name])
        for algo, each in finals.items():
            low, high = (f"{bound:{form}}" for bound in (each[:, task].min(), each[:, task].max()))
            seeds = tag("small", low, " to " if low.startswith("-") else "\N{EN DASH}", high) if low != high else ""
            shade = _shade(0.7 * shares[algo][:, task].mean())
            row.append(tag("td", f"{each[:, task].mean():{form}}", seeds, style=shade))
    meaning = note("The mean over seeds at the end, and their range. Darker is better.")
    return section(f"{metric.capitalize()} by task", meaning, _grid(rows))


def _info_values(results: Results) -> Iterator[Html]:
    meaning = note("An episode counts with its last value. The mean over seeds at the end, and their range.")
    for title, rows in tables.info_tables(results).items():
        yield section(title, meaning, _stacked(rows, "whole"))


def _curricula(results: Results) -> Iterator[Html]:
    timelines = with_events(results)
    teaching = with_curriculum(results)
    algos = [algo for algo in results.algos if algo in timelines + teaching]
    parts = []
    for algo in algos:
        is_open = algo == algos[0] and len(results.tasks) <= _TASKS_IN_VIEW
        if algo in timelines:
            timeline = timeline_figure(results, algo)
            parts.append(folded(f"The timeline of {algo}, on its first seed", timeline, is_open=is_open))
        if algo in teaching:
            rows = teacher_table(*mean_transfer(results, algo))
            figures = [table(rows, "words") if rows else "", *teaching_figures(results, algo)]
            parts.append(folded(f"Who taught whom in {algo}, as means over seeds", *figures, is_open=is_open))
    if parts:
        yield section("The curriculum", *parts)


def _appendix(ranking: Ranking, protocol: Record) -> Iterator[Html]:
    results = ranking.results
    yield _stacked(tables.overall(results), "whole")
    yield note(
        "Round brackets hold the lowest and highest seed. IQM is the mean of the middle half of all seeds' and tasks'",
        "scores, and square brackets hold its 95% interval. Success leaves out tasks that have no success signal.",
        "Parameters are those of actors and critics, without target networks.",
    )
    episodes = "Episodes of each task: {eval_episodes} for a curve's point, and {final_episodes} for the final score."
    yield note(
        "Final scores are " + ("those of final.csv." if results.has_own_finals else "the last step of results.csv."),
        episodes.format_map(protocol) if protocol else "",
        f"Each algorithm had {counted(protocol['tune'], 'trial')} of tuning." if protocol.get("tune") else "",
    )
    if any(each.get("suite_arguments", {}).get("goals") == "fresh" for each in results.records.values()):
        yield note("Each episode had a fresh goal, in training and in the scores.")
    records = {algo: records_of(results, algo) for algo in results.algos}
    classes = {algo: runs[0].get("class", algo) for algo, runs in records.items() if runs}
    if renamed := [f"{algo} is {cls}" for algo, cls in classes.items() if cls != algo]:
        yield note(f"Classes: {'; '.join(renamed)}.")
    for title, name in (("What the tuning chose", "tuned"), ("Settings", "settings"), ("Versions", "versions")):
        if len(rows := _recorded(records, name)) > 1:
            yield folded(title, table(rows, "words"))
    yield note("The files tables.md and tables.tex have these tables as Markdown and LaTeX.")


def _recorded(records: dict[str, list[Record]], part: str) -> Table:
    """Where an algorithm's seeds differ, a cell has all their values."""

    def cell(runs: list[Record], name: str) -> str:
        return " / ".join(dict.fromkeys(str(run.get(part, {}).get(name, "")) for run in runs))

    names = dict.fromkeys(name for runs in records.values() for run in runs for name in run.get(part, {}))
    return [["", *records], *([name, *(cell(runs, name) for runs in records.values())] for name in names)]
