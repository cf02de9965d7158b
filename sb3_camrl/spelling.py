"""Hints for a name that a user has misspelt."""

import difflib
import re
from collections.abc import Iterable


def did_you_mean(word: object, known: Iterable[str]) -> str:
    """A sentence that suggests the closest of ``known``, or nothing if none is close."""
    by_lower_case = {name.lower(): name for name in known}
    by_lower_case |= {re.sub(r"-v\d+$", "", lower): name for lower, name in by_lower_case.items()}  # ids, unversioned
    matches = difflib.get_close_matches(str(word).lower(), by_lower_case, n=1)
    return f" Did you mean {by_lower_case[matches[0]]!r}?" if matches else ""
