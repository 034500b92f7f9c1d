"""The mark that every row of a sheet from `sample` carries, in whatever format it is saved."""

import re
from typing import NamedTuple

SAMPLE_FORMAT, RECHECK_FORMAT = 2, 1
NO_CLASS_FITS = "(no class fits)"
"""The label of a row that belongs to none of the model's classes, so that any prediction is an error."""
COMPARISON_COLUMN, COMPARISON_MARK = "comparison", "c1"
"""Every row of a sheet from `compare` carries this instead. Its rows were picked, so they stand for no others."""
TRUSTED_COMPARISON_MARK = "t1"
"""It takes that mark's place if the compared audits were rechecked. The sheet's labels are then trusted labels."""
_MARK = re.compile(
    r"(?P<kind>[sr])(?P<format>\d{1,6})-(?P<texts>[0-9a-f]{16})-(?P<draw>[0-9a-f]{8})-(?P<before>\d{1,12})-(?P<drawn>\d{1,12})"
    r"(?:-(?P<labelled>[0-9a-f]{16})-(?P<position>\d{1,12})(?:-(?P<first_label>[0-9a-f]{4}))?)?-[0-9a-f]{6}"
)


def row_check(key: int) -> str:
    """Return the end of a row's mark: a little of its hash, which shows whether its id still finds that row."""
    return f"{key:016x}"[:6]


def _match_mark(text: str | None) -> re.Match[str] | None:
    return _MARK.fullmatch((text or "").strip().lower())


def sheet_position(text: str) -> int | None:
    """Return a row's position in its sheet's random order, from 0. Format 1 does not state it."""
    return int(match["position"]) if (match := _match_mark(text)) and match["position"] else None


def first_label_check(text: str) -> str | None:
    """Return the part of a recheck's mark that shows whether the row still has the first label that it had."""
    return match["first_label"] if (match := _match_mark(text)) else None


class SampleMark(NamedTuple):
    """In a recheck, the rows that were labelled before are those that an earlier recheck gave a trusted label."""

    format: int
    texts: str  # a hash of the file's rows, whatever their order or labels
    draw: str  # a hash of the rows that were drawn
    labelled_before: int
    drawn: int
    labelled_texts: str | None  # a hash of the rows that had a label before; format 1 has none
    is_recheck: bool = False

    @property
    def newest_format(self) -> int:
        return RECHECK_FORMAT if self.is_recheck else SAMPLE_FORMAT

    def of_row(self, position: int, key: int, first_label: str | None = None) -> str:
        """Return the mark's text for the row with this position in the sheet, hash and `first_label_check`."""
        *fields, is_recheck = self
        parts = (*fields, position, first_label, row_check(key))
        return ("r" if is_recheck else "s") + "-".join(str(part) for part in parts if part is not None)

    @staticmethod
    def parse(text: str | None) -> "SampleMark | None":
        if not (match := _match_mark(text)):
            return None
        version, before, drawn = (int(match[name]) for name in ("format", "before", "drawn"))
        return SampleMark(
            version, match["texts"], match["draw"], before, drawn, match["labelled"], match["kind"] == "r"
        )
