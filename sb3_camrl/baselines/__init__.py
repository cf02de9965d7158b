"""The algorithms that CAMRL is compared with."""
