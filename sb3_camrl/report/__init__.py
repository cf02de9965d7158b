"""Pages and plots of a comparison's results, or of one model. Drawing needs the ``report`` extra."""

from sb3_camrl.report.curriculum_plots import plot_mode_switch, plot_teachers, plot_transfer
from sb3_camrl.report.page import write_report
from sb3_camrl.report.results import load_results
from sb3_camrl.report.score_plots import plot_curves, plot_intervals, plot_profiles, plot_task_curves
from sb3_camrl.report.timeline import plot_timeline

__all__ = [
    "load_results",
    "plot_curves",
    "plot_intervals",
    "plot_mode_switch",
    "plot_profiles",
    "plot_task_curves",
    "plot_teachers",
    "plot_timeline",
    "plot_transfer",
    "write_report",
]
