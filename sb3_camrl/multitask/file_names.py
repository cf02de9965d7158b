"""Parts of file names that stay distinct on every file system."""

import unicodedata
from collections.abc import Iterable


def distinct_on_any_disk(stems: Iterable[str]) -> list[str]:
    """The stems, with a number after each that macOS or Windows would take for an earlier one."""
    by_folded: dict[str, str] = {}
    for index, stem in enumerate(stems):
        while _folded(stem) in by_folded:
            stem = f"{stem}~{index}"
        by_folded[_folded(stem)] = stem
    return list(by_folded.values())


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKD", name).upper().casefold()
