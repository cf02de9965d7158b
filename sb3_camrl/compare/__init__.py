"""``run_comparison``: its protocol, its files and the processes that make its runs."""
