"""The mark that every row of a sheet from `sample` carries, in whatever format it is saved."""

import re
from typing import NamedTuple

SAMPLE_FORMAT = 1
_MARK = re.compile(r"s(\d{1,6})-([0-9a-f]{16})-([0-9a-f]{8})-(\d{1,12})-(\d{1,12})-[0-9a-f]{6}")


def row_check(key: int) -> str:
    return f"{key:016x}"[:6]


class SampleMark(NamedTuple):
    format: int
    texts: str  # a hash of the file's rows, whatever their order or labels
    draw: str  # of the rows that were drawn
    labelled_before: int
    drawn: int

    def of_row(self, key: int) -> str:
        """It ends with a little of the row's own hash, which shows whether its id still finds that row."""
        return f"s{'-'.join(map(str, self))}-{row_check(key)}"

    @staticmethod
    def parse(text: str | None) -> "SampleMark | None":
        found = _MARK.fullmatch((text or "").strip().lower())
        return SampleMark(int(found[1]), found[2], found[3], int(found[4]), int(found[5])) if found else None
