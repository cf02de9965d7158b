"""One task's policy as a file that needs nothing of this package."""
