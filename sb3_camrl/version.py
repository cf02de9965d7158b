"""The package's version. setup.py runs this file, so it imports nothing."""

__version__ = "0.2.0"
