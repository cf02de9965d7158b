"""Names for the values whose entries differ in type. Every layer may import them."""

from collections.abc import Mapping
from typing import Any, SupportsFloat, TypeAlias

Keywords: TypeAlias = dict[str, Any]
"""Settings or other keyword arguments, by name."""
KeywordMap: TypeAlias = Mapping[str, Any]
"""Keywords that are only read."""
State: TypeAlias = dict[str, Any]
"""What an object is restored from, such as the result of its ``state()``."""
Parameters: TypeAlias = dict[str, Any]
"""Weights, with their optimizers and statistics, as a ``get_parameters()`` gives them."""
Locals: TypeAlias = dict[str, Any]
"""The variables that SB3 shows to a callback, by name."""
Info: TypeAlias = dict[str, Any]
"""An env's info dict."""
ResetResult: TypeAlias = tuple[Any, Info]
"""What a Gymnasium env's ``reset`` returns: an observation of any space, and the info."""
StepResult: TypeAlias = tuple[Any, SupportsFloat, bool, bool, Info]
"""What a Gymnasium env's ``step`` returns: the observation, the reward, terminated, truncated and the info."""
