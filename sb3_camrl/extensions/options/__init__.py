"""Option discovery by DDO (Fox et al. 2017, arXiv 1703.08294)."""
