"""Lyapunov actor-critic (Han et al. 2020, arXiv 2004.14288)."""
