"""Write the page of a comparison, or of one saved model."""

import argparse
from pathlib import Path

from sb3_camrl.report.page import write_report
from sb3_camrl.report.results import METRICS


def report(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="sb3-camrl report", description=__doc__)
    add = parser.add_argument
    add("source", type=Path, help="the --out of sb3-camrl compare, or a file that save(), compare or train wrote")
    add("--out", type=Path, help="the page (default: report.html in the folder, or NAME_report.html beside NAME.zip)")
    add("--metric", choices=METRICS, help="what a comparison is ranked by (default: success, where there is any)")
    add("--threshold", type=float, help="the mean score to count steps and minutes to (default: 80%% of the best)")
    options = parser.parse_args(arguments)
    try:
        print(write_report(options.source, options.out, metric=options.metric, threshold=options.threshold))
    except (ValueError, ImportError, OSError) as error:
        parser.error(str(error))
