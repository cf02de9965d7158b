"""How a model's tasks stand, as a table that stays short however many there are."""

from collections import Counter
from statistics import fmean
from typing import NamedTuple

from rich.cells import cell_len, set_cell_size

from sb3_camrl.algorithm.parts import Parts
from sb3_camrl.curriculum.events import STATES
from sb3_camrl.training.group import Group

WHILE_LEARNING = ("learning", "pooled", "waiting")
_MAX_ROWS = 20
_NAME_WIDTH = 32
_FIRST_SHOWN = ["set aside", *WHILE_LEARNING, "", "resting", "frozen"]


class TaskRow(NamedTuple):
    """The scores are those of its latest training episodes, and None while it has none."""

    name: str
    steps: int
    mean_return: float | None
    success: float | None
    state: str


def task_rows(parts: Parts) -> list[TaskRow]:
    group = parts.group
    curriculum = parts.curriculum
    in_learn = parts.in_learn
    directive = parts.direction.directive
    states = dict.fromkeys(group.names, "learning" if in_learn else "")
    if in_learn and curriculum:
        states |= {name: STATES[event.kind] for name, event in curriculum.roster.states.items()}
    elif curriculum:
        states |= dict.fromkeys(parts.resting, "resting")
    elif in_learn and directive:
        states |= dict.fromkeys(states.keys() - directive.learning, "waiting")
    states |= {name: "frozen" for name, free in zip(group.names, group.available(), strict=True) if not free}
    states |= dict.fromkeys(group.guard.reasons, "set aside")
    episodes = group.episodes
    rows = []
    columns = group.budget.task_steps.tolist(), episodes.mean_returns(), episodes.success_rates(), episodes.recent
    for name, steps, mean_return, success, recent in zip(group.names, *columns, strict=True):
        has_signal = any(episode.success is not None for episode in recent)
        rows.append(
            TaskRow(name, steps, mean_return if recent else None, success if has_signal else None, states[name])
        )
    return rows


def summary(algorithm: str, group: Group, rows: list[TaskRow]) -> str:
    learner = group.learners[0]
    models = f"one {type(learner.model.policy).__name__}" if learner.shared else "a model each"
    tasks = f"{len(rows)} tasks, {models}" if len(rows) > 1 else "1 task"
    return "\n".join(
        [f"{algorithm} with {type(learner.model).__name__}: {tasks}, {group.budget.spent:,} steps", *table(rows)]
    )


def table(rows: list[TaskRow], max_lines: int = _MAX_ROWS + 2, width: int = 120) -> list[str]:
    """The lines of a table of tasks. If not all fit, it shows those that need attention, and sums up the others."""
    shown = rows
    hidden = []
    if len(rows) >= max_lines:
        by_need = sorted(rows, key=lambda row: (_FIRST_SHOWN.index(row.state), row.success or 0))
        chosen = set(by_need[: max(max_lines - 2, 0)])
        shown = [row for row in rows if row in chosen]
        hidden = [row for row in rows if row not in chosen]
    lines = [("task", f"{'steps':>11} {'return':>10} {'success':>7}  state")]
    for row in shown:
        numbers = f"{row.steps:>11,} {_number(row.mean_return):>10} {_number(row.success):>7}  {row.state}"
        lines.append((row.name if row.name.isprintable() else repr(row.name), numbers))
    room = max(min(_NAME_WIDTH, width - max(len(rest) for _, rest in lines) - 1), 8)
    room = min(room, max(cell_len(name) for name, _ in lines))
    fitted = [f"{_fitted(name, room)} {rest}".rstrip() for name, rest in lines]
    return [*fitted, _the_others(hidden)] if hidden else fitted


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:,.2f}" if abs(value) < 1e5 else f"{value:.3g}"


def _fitted(name: str, width: int) -> str:
    """Cut in the middle, since the names of a family differ at their ends."""
    if cell_len(name) <= width:
        return set_cell_size(name, width)
    end = set_cell_size(name[::-1], (width - 1) // 2)[::-1]
    return f"{set_cell_size(name, width - 1 - cell_len(end))}~{end}"


def _the_others(rows: list[TaskRow]) -> str:
    parts = [f"{count} {state}" for state, count in Counter(row.state for row in rows).most_common() if state]
    if rates := [row.success for row in rows if row.success is not None]:
        parts.append(f"mean success {_number(fmean(rates))}")
    elif returns := [row.mean_return for row in rows if row.mean_return is not None]:
        parts.append(f"mean return {_number(fmean(returns))}")
    return f"and {len(rows)} more" + (": " + ", ".join(parts) if parts else "")
