"""The stacked engine: several models' updates as batched matrix products."""
