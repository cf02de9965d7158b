"""Hands the command line to a subcommand, which parses the rest itself."""

import argparse
import importlib
import sys
from functools import partial


def _run(module: str, command: str, arguments: list[str]) -> None:
    """Import only the module that is needed, since the reports' statistics are slow to load."""
    getattr(importlib.import_module(f"sb3_camrl.cli.{module}"), command)(arguments)


_MODULES = {"train": "zoo", "enjoy": "zoo", "compare": "compare", "report": "report", "video": "video", "demo": "demo"}
COMMANDS = {command: partial(_run, module, command) for command, module in _MODULES.items()}


def main() -> None:
    parser = argparse.ArgumentParser(prog="sb3-camrl", epilog="Run 'sb3-camrl COMMAND --help' for a command's flags.")
    parser.add_argument("command", choices=_MODULES, help="train and enjoy are RL Zoo's; demo is a short first run")
    COMMANDS[parser.parse_args(sys.argv[1:2]).command](sys.argv[2:])
