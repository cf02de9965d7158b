"""A first run: CAMRL on a small suite, ending with each task's score and the timeline."""

import argparse

import torch as th

from sb3_camrl import CAMRL
from sb3_camrl.report.timeline import timeline_text
from sb3_camrl.suites import SUITES


def format_transfer(model: CAMRL) -> str:
    width = max(map(len, model.task_names))
    lines = [" " * (width + 4) + "".join(f"{target:>6}" for target in range(len(model.task_names)))]
    for source, (name, row) in enumerate(zip(model.task_names, model.transfer_matrix, strict=True)):
        lines.append(f"{source:>2}  {name:<{width}}" + "".join(f"{value:>6.2f}" for value in row))
    return "\n".join(lines)


def demo(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="sb3-camrl demo", description=__doc__)
    parser.add_argument("--env", default="MiniGridDecoy-v0", choices=list(SUITES))
    parser.add_argument("-n", "--n-timesteps", type=int, default=800_000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(arguments)
    th.set_num_threads(1)  # the simulator takes most of the time, and a second thread would only spin
    print(f"Training CAMRL on {options.env} for {options.n_timesteps:,} steps")
    model = CAMRL(options.env, seed=options.seed)
    model.learn(options.n_timesteps, progress_bar=True)
    print(f"\n{model.evaluate()}\n\nB: how much each row's task teaches each column's\n{format_transfer(model)}")
    print(f"\nThe timeline\n{timeline_text(model.task_names, model.events, model.num_timesteps)}")
