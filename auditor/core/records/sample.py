"""The mark that every row of a sheet from `sample` carries, in whatever format it is saved."""

import re
from typing import NamedTuple

SAMPLE_FORMAT = 2
NO_CLASS_FITS = "(no class fits)"
"""The label of a row that belongs to none of the model's classes, so that any prediction is an error."""
COMPARISON_COLUMN, COMPARISON_MARK = "comparison", "c1"
"""Every row of a sheet from `compare` carries this instead. Its rows were picked, so they stand for no others."""
_MARK = re.compile(
    r"s(?P<format>\d{1,6})-(?P<texts>[0-9a-f]{16})-(?P<draw>[0-9a-f]{8})-(?P<before>\d{1,12})-(?P<drawn>\d{1,12})"
    r"(?:-(?P<labelled>[0-9a-f]{16})-(?P<position>\d{1,12}))?-[0-9a-f]{6}"
)


def row_check(key: int) -> str:
    """Return the end of a row's mark: a little of its hash, which shows whether its id still finds that row."""
    return f"{key:016x}"[:6]


def _match_mark(text: str | None) -> re.Match[str] | None:
    return _MARK.fullmatch((text or "").strip().lower())


def sheet_position(text: str) -> int | None:
    """Return a row's position in its sheet's random order, from 0. Format 1 does not state it."""
    return int(match["position"]) if (match := _match_mark(text)) and match["position"] else None


class SampleMark(NamedTuple):
    format: int
    texts: str  # a hash of the file's rows, whatever their order or labels
    draw: str  # a hash of the rows that were drawn
    labelled_before: int
    drawn: int
    labelled_texts: str | None  # a hash of the rows that had a label before; format 1 has none

    def of_row(self, position: int, key: int) -> str:
        """Return the mark's text for the row with this position in the sheet and this hash."""
        return f"s{'-'.join(map(str, self))}-{position}-{row_check(key)}"

    @staticmethod
    def parse(text: str | None) -> "SampleMark | None":
        if not (match := _match_mark(text)):
            return None
        version, before, drawn = (int(match[name]) for name in ("format", "before", "drawn"))
        return SampleMark(version, match["texts"], match["draw"], before, drawn, match["labelled"])
