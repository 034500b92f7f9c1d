"""Labels that are shares of votes, from 0 to 1. Keys of --label-map such as ">=0.5" turn them into classes."""

import operator
import re
from collections.abc import Collection

from auditor.core.errors import AmbiguousInput, Options
from auditor.core.messages import Message, RowText
from auditor.data.files.names import casefold_label

_COMPARISONS = {">=": operator.ge, ">": operator.gt, "<=": operator.le, "<": operator.lt}
_RANGE = re.compile(r"([<>]=?)\s*(\d*\.?\d+)")
_NUMBER = re.compile(r"\d*[.,]?\d+(e[+-]?\d+)?")
MAX_STRAY_SHARE = 0.05


class VoteShares(AmbiguousInput):
    """The labels are shares of votes, and no threshold was given."""


def as_share(label: str) -> float | None:
    """Return the number from 0 to 1 that a label is, if it is one."""
    if not _NUMBER.fullmatch(text := casefold_label(label)):
        return None
    number = float(text.replace(",", "."))
    return number if number <= 1 else None


def is_fraction(label: str) -> bool:
    return as_share(label) not in (None, 0, 1)


def are_shares(counts: dict[str, int]) -> bool:
    """Return whether the labels of nearly all rows lie from 0 to 1, and some between."""
    others = sum(rows for label, rows in counts.items() if as_share(label) is None)
    return any(map(is_fraction, counts)) and others <= MAX_STRAY_SHARE * sum(counts.values())


def is_range(key: str) -> bool:
    return _RANGE.fullmatch(key) is not None


def range_target(label: str, label_map: dict[str, str]) -> str | None:
    """Return what the first range that holds this share is mapped to.

    >>> [range_target(each, {">=0.5": "toxic", "<0.2": "ok"}) for each in ("0.5", "0", "0.3", "7")]
    ['toxic', 'ok', None, None]
    """
    if (share := as_share(label)) is None:
        return None
    for key, target in label_map.items():
        if (bound := _RANGE.fullmatch(key)) and _COMPARISONS[bound[1]](share, float(bound[2])):
            return target
    return None


def threshold_readings(labels: Collection[str], low: str, high: str, outcome: str) -> dict[Message | str, Options]:
    """Return the options for a threshold of one half and, if some votes are tied, for a strict majority too.

    `outcome` says in words what a high share gives, and may name it as $high.
    """
    pairs = {f"If half of the votes are enough for {outcome}:": [f">=0.5={high}", f"<0.5={low}"]}
    if 0.5 in map(as_share, labels):
        pairs[f"If {outcome} needs more than half:"] = [f">0.5={high}", f"<=0.5={low}"]
    return {Message("vote_threshold", text, high=RowText(high)): {"--label-map": pairs[text]} for text in pairs}
