"""Sets how much a report shows of each thing, on paper and on a screen. What is left out is counted."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

ALL = 10**9


@dataclass(frozen=True)
class AppendixLimits:
    paper: bool
    rows: int
    neighbours: int
    text_length: int  # of a row's text; a neighbour's gets half as many characters
    total_text_length: int  # of all rows together, so that fewer rows are shown where texts are long
    finding_groups: int = ALL
    requirements: int = 2_000
    notes: int = ALL
    charts: int = 24  # of requirements over time, or of classes' credibility; also the number of topics
    classes: int = ALL  # up to twice as many are shown if that many are below target
    labels: int = ALL
    runs: int = ALL  # also the number of replaced baselines, and of waivers
    slices: int = ALL
    slice_groups: int = ALL


PAPER = AppendixLimits(
    paper=True,
    rows=5,
    neighbours=2,
    text_length=220,
    total_text_length=4_500,
    finding_groups=7,
    requirements=16,
    notes=6,
    charts=6,
    classes=8,
    labels=30,
    runs=4,
    slices=3,
    slice_groups=9,
)
PAPER_IF_PASSED = replace(PAPER, requirements=10, charts=3, classes=6, rows=2, neighbours=1, runs=3, slice_groups=6)
SCREEN = AppendixLimits(paper=False, rows=1_300, neighbours=3, text_length=500, total_text_length=1_000_000)


class SignedLimits(NamedTuple):
    requirements: int
    labels: int
    finding_groups: int  # that are described in full; the others are named, and described in the appendix
    passage_length: int
    charts: int = 0
    examples: bool = False


SIGNED_ON_SCREEN = SignedLimits(12, labels=16, finding_groups=ALL, passage_length=ALL, charts=24, examples=True)
SIGNED_PAGES = 2
SIGNED_ON_PAPER = (
    SignedLimits(requirements=12, labels=16, finding_groups=4, passage_length=700, charts=6, examples=True),
    SignedLimits(requirements=8, labels=12, finding_groups=4, passage_length=700, charts=3),
    SignedLimits(requirements=6, labels=10, finding_groups=3, passage_length=700, charts=3),
    SignedLimits(requirements=5, labels=9, finding_groups=2, passage_length=500, charts=3),
    SignedLimits(requirements=4, labels=4, finding_groups=1, passage_length=400),
    SignedLimits(requirements=3, labels=4, finding_groups=0, passage_length=250),
    SignedLimits(requirements=1, labels=4, finding_groups=0, passage_length=120),
)
"""The PDF takes the first of these under which the signed part fits its pages."""


def ranks_within(keys: Iterable[str | None]) -> list[int]:
    """Return, for each key, how many equal keys came before it."""
    seen, ranks = Counter[str | None](), []
    for key in keys:
        ranks.append(seen[key])
        seen[key] += 1
    return ranks
