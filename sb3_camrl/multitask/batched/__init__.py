"""Batched simulators as tasks: many envs that step at once, as arrays or as tensors."""
