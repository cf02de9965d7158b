"""The time of PCGrad's step against TorchJD's and against no projection, on multi-task SAC's critics for MT10.

python -m benchmarks projection
"""

import argparse
import timeit

import numpy as np
import torch as th
from gymnasium import spaces
from torchjd.aggregation import PCGrad
from torchjd.autojac import backward, jac_to_grad

from sb3_camrl.policies import MultiTaskPolicy, PCGradPolicy

N_TASKS, ROWS = 10, 64

if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    th.set_num_threads(1)
    space = spaces.Dict(obs=spaces.Box(-1, 1, (39,)), task=spaces.Box(0, 1, (N_TASKS,)))
    plain, projecting = (
        kind(space, spaces.Box(-1, 1, (4,)), lambda _: 1e-5, net_arch=[128, 128])
        for kind in (MultiTaskPolicy, PCGradPolicy)
    )
    tasks = th.arange(N_TASKS).repeat_interleave(ROWS)
    inputs = {"obs": th.randn(len(tasks), 39), "task": th.eye(N_TASKS)[tasks]}, th.randn(len(tasks), 4)

    def losses(q_values: tuple[th.Tensor, ...]) -> th.Tensor:
        return (th.cat(q_values, dim=1) - (tasks[:, None] - 4)).square().view(N_TASKS, -1).mean(dim=1)

    def our_step(policy: MultiTaskPolicy) -> None:
        step = policy.begin_step("critic")
        step.take(losses(step.forward(policy.critic, tasks, N_TASKS, *inputs)))

    def torchjd_step() -> None:
        plain.critic.optimizer.zero_grad()
        backward(losses(plain.critic(*inputs)))
        jac_to_grad(plain.critic.parameters(), PCGrad())
        plain.critic.optimizer.step()

    steps = {"ours": lambda: our_step(projecting), "TorchJD": torchjd_step, "no projection": lambda: our_step(plain)}
    turns = np.array([[timeit.timeit(step, number=10) for step in steps.values()] for _ in range(12)])[1:]
    for name, ratios in zip(steps, (turns / turns[:, :1]).T, strict=True):
        print(f"{name}: {np.median(ratios):.2f} times ours ({ratios.min():.2f} to {ratios.max():.2f})")
