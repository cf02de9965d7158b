"""Names of tasks and contenders as spreadsheet cells and file names, in forms that read back as the same names."""

import hashlib
import re
from urllib.parse import quote

RESERVED_ON_WINDOWS = re.compile(r"^(?=(con|prn|aux|nul|com\d|lpt\d) *(\.|$)).", re.IGNORECASE)
"""Matches the first letter of a file name that Windows takes for a device."""

_LONGEST_STEM = 120
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
_FORMULA_OR_PADDED = re.compile(r"^[=+\-@#'\s]|\s$")
_VALUE = re.compile(rf"true|false|(?=.*\d)([\d.,:/%$()\s+\-e]|{_MONTH})+", re.IGNORECASE)
_KEPT_AS_WRITTEN = re.compile(r"(0|[1-9]\d{0,8})(\.\d{0,2}[1-9])?")


def as_cell(name: str) -> str:
    """A name that a spreadsheet would run, trim or rewrite gets an apostrophe in front, which marks it as text."""
    rewritten = _VALUE.fullmatch(name) and not _KEPT_AS_WRITTEN.fullmatch(name)
    if not rewritten and not _FORMULA_OR_PADDED.search(name):
        return name
    return f"'{name}'" if name[-1].isspace() or name[-1] == "'" else f"'{name}"


def from_cell(cell: str) -> str:
    """The inverse of ``as_cell``. An apostrophe that it would not have written is a part of the name."""
    name = cell.removeprefix("'").removesuffix("'")
    return name if as_cell(name) == cell else cell


def percent_encoded(match: re.Match[str]) -> str:
    return f"%{ord(match[0]):02X}"


def file_stem(name: str) -> str:
    """The name as in a URL, and cut short if it is long."""
    stem = quote(name, safe=" =+,").replace(".", "%2E")
    stem = RESERVED_ON_WINDOWS.sub(percent_encoded, stem)
    return stem if len(stem) <= _LONGEST_STEM else f"{stem[:100]}-{hashlib.sha256(name.encode()).hexdigest()[:12]}"
