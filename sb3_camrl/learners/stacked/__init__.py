"""The ``stacked`` engine: all tasks' networks as batched matrix products over shared storage."""
