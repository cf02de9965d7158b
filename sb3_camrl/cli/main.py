"""Hands the command line to a subcommand, which parses the rest itself."""

import argparse
import sys

from sb3_camrl.cli.compare import compare
from sb3_camrl.cli.demo import demo
from sb3_camrl.cli.report import report
from sb3_camrl.cli.video import video
from sb3_camrl.cli.zoo import enjoy, train

COMMANDS = {"train": train, "enjoy": enjoy, "compare": compare, "report": report, "video": video, "demo": demo}


def main() -> None:
    parser = argparse.ArgumentParser(prog="sb3-camrl", epilog="Run 'sb3-camrl COMMAND --help' for a command's flags.")
    parser.add_argument(
        "command", choices=list(COMMANDS), help="train and enjoy are RL Zoo's; demo is a short first run"
    )
    COMMANDS[parser.parse_args(sys.argv[1:2]).command](sys.argv[2:])
