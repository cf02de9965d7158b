# GradNorm's changes to the files that it extends. See docs/baselines/multi-task.md#settings-per-suite.
extends: pcgrad
