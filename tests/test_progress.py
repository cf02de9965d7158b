"""What long calls show on a real terminal or in a pipe, and what ``print(model)`` gives."""

import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len
from stable_baselines3.common.callbacks import ProgressBarCallback
from stable_baselines3.common.logger import configure

from sb3_camrl import CAMRL, Independent, MultiTaskPPO
from sb3_camrl.algorithm import progress
from sb3_camrl.algorithm.overview import TaskRow, table
from sb3_camrl.cli import zoo
from tests.schedule.corridors import Corridor
from tests.toys import Aim, Fixed, small

pty = pytest.importorskip("pty")


def read_all(descriptor):
    chunks = []
    with suppress(OSError):  # Linux's way to say that the other end has closed
        while chunk := os.read(descriptor, 65536):
            chunks.append(chunk)
    os.close(descriptor)
    return b"".join(chunks).decode()


@pytest.fixture
def terminal(monkeypatch):
    """Within it stdout is a terminal of 24 lines of 80. The list that it gives then holds what was drawn, by frame."""
    monkeypatch.setattr(progress, "_SECONDS_A_FRAME", 0)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("LINES", "24")
    monkeypatch.setenv("COLUMNS", "80")

    @contextmanager
    def opened(ends=pty.openpty, encoding="utf-8"):
        (ours, theirs), frames = ends(), []
        with ThreadPoolExecutor(1) as reader:
            output = reader.submit(read_all, ours)
            with open(theirs, "w", encoding=encoding) as stream, monkeypatch.context() as patch:
                patch.setattr(sys, "stdout", stream)
                yield frames
        text = re.sub(r"\x1b\[[?\d;]*[a-zA-Z]|\r", "", output.result())
        frames += [each.splitlines() for each in re.split(r"(?=learn [━╸╺ -]{16} )", text) if each]

    return opened


def test_a_bare_learn_shows_steps_time_left_and_each_tasks_score_and_state(terminal):
    model = small("A2C", director=Fixed(learning=["a"]))
    model.freeze("c")
    with terminal() as frames:
        model.learn(40)
    top, _, *rows = next(frame for frame in frames if " 39 of" in frame[0])
    assert re.fullmatch(r"learn .{16} 39 of 40 steps \d:\d\d:\d\d left, [\d,]+ a second", top)
    assert [row.split()[-1] for row in rows] == ["learning", "waiting", "frozen"]
    assert re.fullmatch(r"learn ━{16} 40 of 40 steps \d:\d\d:\d\d in all", frames[-1][0])
    assert frames[-1][2].split() == ["a", "40", f"{model.report().mean_return['a']:.2f}", "-"]


def test_time_left_goes_by_the_steps_of_this_call():
    bars = progress.Bars(shown=False)
    bars.get_time = lambda: seconds
    seconds = 0
    bar = bars.add_bar("resumed", 6000, done=1000)
    bars.show(bar, 1000)
    for seconds in (5, 10):
        bars.show(bar, 1000 + 50 * seconds)
    assert (bars.tasks[0].speed, bars.tasks[0].time_remaining) == (50, 90)


@pytest.mark.parametrize("verbose", [0, 1])
def test_a_bar_that_is_asked_for_is_shown_whatever_verbose_says(terminal, verbose):
    with terminal() as frames:
        small("A2C", verbose=verbose).learn(30, progress_bar=True)
    assert "30 of 30 steps" in frames[-1][0]
    assert ("total_timesteps" in str(frames)) == (verbose == 1)


def test_a_pipe_gets_a_line_at_each_tenth_and_then_the_table(terminal):
    with terminal(os.pipe) as frames:
        small("A2C").learn(300, progress_bar=True)
    lines, (top, _, *rows) = frames
    assert lines == [f"learn: {steps} of 300 steps" for steps in range(0, 301, 30)]
    assert "300 of 300 steps" in top and [row.split()[:2] for row in rows if row] == [[name, "100"] for name in "abc"]


@pytest.mark.parametrize(("settings", "shown"), [({}, True), ({"verbose": 0}, False)])
@pytest.mark.filterwarnings("ignore:The distilled policy")
def test_distill_shows_its_steps_and_its_scoring(terminal, settings, shown):
    model = small("A2C", **settings)
    with terminal() as frames:
        model.distill(60, n_eval_episodes=1)
    assert ("60 of 60 steps" in str(frames)) == ("3 of 3 policies" in str(frames)) == shown


@pytest.mark.parametrize(("flags", "shown"), [([], True), (["--verbose", "0"], False)])
def test_the_train_command_shows_a_bar_on_a_terminal(terminal, monkeypatch, flags, shown):
    monkeypatch.setattr("rich._console", None)  # SB3's bar draws on this one, which knows the first stdout that it saw
    with terminal() as frames:
        zoo.train(["--env", "PendulumFamily-v0", "-n", "60", "--eval-freq", "-1", *flags])
    assert ("100%" in str(frames)) == shown


@pytest.mark.parametrize("how", ["pipe", "verbose=0", "set later", "saved", "a log", "a bar"])
def test_it_stays_away(terminal, monkeypatch, how):
    monkeypatch.setenv("FORCE_COLOR", "1")  # which makes rich take a pipe for a terminal
    model = small("A2C", **{"verbose": 0} if how in ("verbose=0", "saved") else {})
    if how == "set later":
        model.verbose = 0
    if how == "saved":
        model.save("model")
        model = CAMRL.load("model")
    with terminal(os.pipe if how == "pipe" else pty.openpty) as frames:
        if how == "a log":
            model.set_logger(configure(".", ["stdout"]))
        model.learn(30, ProgressBarCallback() if how == "a bar" else None, progress_bar=how == "a bar")
    assert "30 steps" not in str(frames) if how in ("a log", "a bar") else frames == []


def test_a_loaded_model_shows_it_too_and_an_error_leaves_the_terminal_as_it_was(terminal):
    def interrupt(*_):
        print("A line of the user's")
        raise KeyboardInterrupt

    small("A2C", cls=MultiTaskPPO).save("model")
    with terminal() as frames:
        stdout = sys.stdout
        with pytest.raises(KeyboardInterrupt):
            MultiTaskPPO.load("model").learn(30, interrupt)
        assert sys.stdout is stdout
    assert "A line of the user's" in str(frames) and "3 of 30 steps" in frames[-1][0]


def test_fifty_tasks_with_any_names_fit_the_screen(terminal):
    names = ["[red]café", "two\nlines", "a very long name " * 5 + "end", *map(str, range(47))]
    model = small("A2C", dict.fromkeys(names, Aim), MultiTaskPPO)
    with terminal(encoding="ascii") as frames:
        model.learn(500)
    assert max(map(len, frames)) < 24 and max(len(line) for frame in frames for line in frame) <= 80
    assert re.search(r"\[red\]caf\? .*'two\\nlines' .*~.*end ", " ".join(frames[-1]))
    assert frames[-4][-1].startswith("and 31 more: 31 learning, mean return")


@given(st.integers(1, 500), st.integers(3, 60), st.text(min_size=1), st.integers(55, 200))
def test_the_table_keeps_its_bounds_and_shows_the_task_that_learns(n_tasks, max_lines, name, width):
    rows = [TaskRow(f"{name}{place}", 10**7, -1e9, 1.0, "resting") for place in range(n_tasks - 1)]
    lines = table([*rows, TaskRow("last", 0, None, None, "learning")], max_lines, width)
    assert len(lines) == min(n_tasks + 1, max_lines) and max(map(cell_len, lines)) <= width
    assert ["last", "0", "-", "-", "learning"] in map(str.split, lines)


def test_printing_a_model():
    model = small("A2C", {"short": partial(Corridor, 1), "kept": partial(Corridor, 1)}, Independent, rest=True)
    model.freeze("kept")
    top, _, short, kept = str(model.learn(600)).splitlines()
    assert top == f"Independent with A2C: 2 tasks, a model each, {model.num_timesteps} steps"
    assert (short.split()[-2:], kept.split()) == (["1.00", "resting"], ["kept", "0", "-", "-", "frozen"])
    assert "3 tasks, one MultiTaskActorCriticPolicy, 0 steps" in str(small("PPO", cls=MultiTaskPPO))
