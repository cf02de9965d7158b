"""`n_workers`: groups in Ray actors. Nothing else in training knows of Ray."""
