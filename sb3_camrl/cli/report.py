"""Rebuild a comparison's page and tables."""

import argparse
from pathlib import Path

from sb3_camrl.report.page import write_report
from sb3_camrl.report.tables import as_markdown


def print_report(folder: Path) -> None:
    print(f"\n{as_markdown(write_report(folder))}\n\nWrote {folder / 'report.html'}")


def report(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="sb3-camrl report", description=__doc__)
    parser.add_argument("folder", type=Path, help="the --out of sb3-camrl compare")
    try:
        print_report(parser.parse_args(arguments).folder)
    except (ValueError, ImportError, OSError) as error:
        parser.error(str(error))
