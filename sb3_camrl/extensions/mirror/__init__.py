"""Mirror symmetry (Yu, Turk and Liu 2018, arXiv 1801.08093)."""
