"""The user's own measures, such as a cost: numbers that an env gives in its infos."""

from collections.abc import Iterable, Mapping

import numpy as np

from sb3_camrl.spelling import did_you_mean


def checked_keywords(info_keywords: Iterable[str] | str) -> tuple[str, ...]:
    listed = [info_keywords] if isinstance(info_keywords, str) else info_keywords
    keywords = tuple(listed) if isinstance(listed, Iterable) else (listed,)
    if not all(isinstance(keyword, str) for keyword in keywords):
        raise TypeError(f"info_keywords must be keys of a step's info, as in ['cost'], not {info_keywords!r}.")
    return tuple(dict.fromkeys(keywords))


def number_in(info: Mapping[str, object], keyword: str) -> float:
    value = np.asarray(info[keyword])
    if value.size != 1 or value.dtype.kind not in "biuf":
        raise ValueError(f"info_keywords: info[{keyword!r}] must be one number, not {info[keyword]!r}.")
    return float(value.item())


def refuse_missing(missing: Iterable[str], known: Iterable[object]) -> None:
    """:param known: The keys that the infos do have"""
    keys = sorted(map(str, known))
    for keyword in missing:
        hint = did_you_mean(keyword, keys)
        raise ValueError(f"info_keywords: no task gives {keyword!r} in its infos, whose keys are {keys}.{hint}")
