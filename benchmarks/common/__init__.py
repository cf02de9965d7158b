"""The task sets, files of runs and tables that several benchmarks use."""
