"""Lists the benchmarks by the question that they answer, or runs one of them."""

import argparse
import ast
import runpy
import sys
import textwrap
from pathlib import Path

QUESTIONS = ("scores", "features", "speed", "simulators", "long_runs")
FOLDER = Path(__file__).parent


def scripts_of(question: str) -> list[Path]:
    """The modules that can be run. They are read and not imported, since each needs other packages."""
    modules = sorted((FOLDER / question).glob("*.py"))
    return [path for path in modules if 'if __name__ == "__main__":' in path.read_text(encoding="utf-8")]


def first_line(module: Path) -> str:
    return ast.get_docstring(ast.parse(module.read_text(encoding="utf-8"))).splitlines()[0]


def listing() -> str:
    lines = []
    for question in QUESTIONS:
        lines.append(first_line(FOLDER / question / "__init__.py"))
        for path in scripts_of(question):
            lines += textwrap.wrap(
                first_line(path), 100, initial_indent=f"  {path.stem:<18}", subsequent_indent=" " * 20
            )
        lines.append("")
    return "\n".join([*lines, "Finished runs are kept in benchmarks/results, and are not made again."])


def main() -> None:
    modules = {
        path.stem: f"benchmarks.{question}.{path.stem}" for question in QUESTIONS for path in scripts_of(question)
    }
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        usage="%(prog)s NAME [ARGUMENTS]",
        description=listing(),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("name", nargs="?", choices=modules, metavar="NAME", help="NAME --help shows its arguments")
    name = parser.parse_args(sys.argv[1:2]).name
    if name is None:
        parser.print_help()
        return
    del sys.argv[1]
    runpy.run_module(modules[name], run_name="__main__", alter_sys=True)  # so that spawned processes import it too


if __name__ == "__main__":
    main()
