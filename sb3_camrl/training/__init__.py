"""One epoch of a group of tasks: its slots, its engines and its guard."""
