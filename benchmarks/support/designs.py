"""The labelling designs under which the benchmarks of `compare` are run."""

from dataclasses import dataclass

MARGIN = 0.01


@dataclass(frozen=True)
class Design:
    rows: int
    labels: int
    weighted: bool = False  # a row among the hardest fifth is labelled four times as often
    alone: bool = False  # the file holds only the labelled rows
    sheet: int = 0  # so many rows of the comparison's sheet are labelled, and the models compared again


DESIGNS = {
    "all of 500": Design(500, 500),
    "all of 3,000": Design(3_000, 3_000),
    "about 1,200, weighted": Design(3_000, 1_200, weighted=True, alone=True),
    "about 500 of 10,000": Design(10_000, 500),
    "about 3,000 of 10,000": Design(10_000, 3_000),
    "about 400 of 10,000, weighted": Design(10_000, 400, weighted=True),
    "the same, and 200 from the sheet": Design(10_000, 400, weighted=True, sheet=200),
}
