"""A batch of mixed tasks as one rectangular block per task, and back, with gradients."""

import torch as th


class TaskRows:
    """:param tasks: Each row's task"""

    def __init__(self, tasks: th.Tensor, n_tasks: int) -> None:
        counts = tasks.bincount(minlength=n_tasks)
        by_task = tasks.argsort(stable=True)
        place = th.empty_like(tasks)
        place[by_task] = th.arange(len(tasks), device=tasks.device) - (counts.cumsum(0) - counts)[tasks[by_task]]
        self.shape = (n_tasks, int(counts.max()))
        self.places = tasks * self.shape[1] + place
        # Spare places repeat row 0. They are never collected, so no gradient passes through them.
        self.sources = tasks.new_zeros(n_tasks * self.shape[1])
        self.sources[self.places] = th.arange(len(tasks), device=tasks.device)

    def deal(self, rows: th.Tensor) -> th.Tensor:
        """From (rows, ...) to (T, most rows of a task, ...)."""
        return rows.index_select(0, self.sources).view(self.shape + rows.shape[1:])

    def collect(self, blocks: th.Tensor) -> th.Tensor:
        return blocks.flatten(0, 1).index_select(0, self.places)


def can_deal(rows: th.Tensor) -> bool:
    """The blocks' shape depends on the data, which neither ``vmap`` nor an export can follow."""
    return not (th.compiler.is_compiling() or th.jit.is_tracing()) and th.func.debug_unwrap(rows) is rows
