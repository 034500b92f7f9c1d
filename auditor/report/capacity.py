"""How much a report shows of each thing, on paper and on a screen."""

from dataclasses import dataclass, replace
from typing import NamedTuple

ALL = 10**9


@dataclass(frozen=True)
class DisplayLimits:
    """The most of each thing that is shown. What is left out is counted."""

    paper: bool
    class_charts: int
    rows: int
    neighbours: int
    text: int
    """Characters of a row's text, and half as many of a neighbour's."""
    all_texts: int
    """Characters of all rows together: where texts are long, fewer rows are shown."""
    stories: int = ALL
    requirements: int = 2_000
    notes: int = ALL
    charts: int = 24
    """These are the requirements whose history is drawn."""
    classes: int = ALL
    """Up to twice as many where that many are below target."""
    labels: int = ALL
    predictors: int = ALL
    looks: int = ALL
    slices: int = ALL
    slice_groups: int = ALL


PAPER = DisplayLimits(
    paper=True,
    stories=7,
    requirements=16,
    notes=6,
    charts=6,
    classes=8,
    labels=30,
    class_charts=0,
    rows=5,
    neighbours=2,
    looks=4,
    slices=3,
    slice_groups=9,
    text=220,
    all_texts=4_500,
)
PAPER_IF_PASSED = replace(PAPER, requirements=10, charts=3, classes=6, rows=2, neighbours=1, looks=3, slice_groups=6)
SCREEN = DisplayLimits(paper=False, class_charts=24, rows=1_300, neighbours=3, text=500, all_texts=1_000_000)


class SignedRoom(NamedTuple):
    """The signed part gets less and less room, until it fits its two pages."""

    requirements: int = 12
    stories: int = ALL
    """So many are told in full. The others are named, and told in the appendix."""
    characters: int = 700
    """This is the most of one sentence or passage."""
    extras: bool = True
    """These are the examples and the small charts."""

    @property
    def labels(self) -> int:
        """So many lines has the table of labels, where a row may have several."""
        return self.requirements + 4 if self.stories > 1 else 4


SIGNED_PAGES = 2
SIGNED_ROOMS = (
    SignedRoom(stories=4),
    SignedRoom(8, 4, extras=False),
    SignedRoom(6, 3, extras=False),
    SignedRoom(5, 2, 500, extras=False),
    SignedRoom(4, 1, 400, extras=False),
    SignedRoom(3, 0, 250, extras=False),
    SignedRoom(1, 0, 120, extras=False),
)
