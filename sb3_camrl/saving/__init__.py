"""Saved models and checkpoints: the archive, its entries, and migration from older formats."""
