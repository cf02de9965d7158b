"""The ``sb3-camrl`` command."""
