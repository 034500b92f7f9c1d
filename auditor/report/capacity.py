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
    findings: int = ALL
    figures: int = ALL  # in a finding's table; also the rows of other short tables
    requirements: int = 2_000
    notes: int = ALL
    charts: int = 24  # of requirements over time, or of classes' credibility; also the number of topics
    classes: int = ALL  # up to twice as many are shown if that many are below target
    pairs: int = 100  # of a label and another prediction
    twins: int = 20  # rows that are shown beside a near duplicate
    runs: int = ALL  # also the number of replaced baselines, and of waivers
    slices: int = ALL
    slice_groups: int = ALL


PAPER = AppendixLimits(
    paper=True,
    rows=4,
    neighbours=2,
    text_length=220,
    total_text_length=4_500,
    findings=5,
    figures=6,
    requirements=16,
    notes=6,
    charts=6,
    classes=12,
    pairs=10,
    twins=4,
    runs=6,
    slices=3,
    slice_groups=9,
)
PAPER_IF_PASSED = replace(PAPER, requirements=10, charts=3, rows=2, neighbours=1, slice_groups=6)
SCREEN = AppendixLimits(paper=False, rows=1_300, neighbours=3, text_length=500, total_text_length=850_000)


class SignedLimits(NamedTuple):
    requirements: int
    verdict_lines: int
    findings: int  # that are described in full; the next are named, and described in the appendix
    figures: int  # in a finding's table
    classes: int  # in a table, or named in a sentence
    passage_length: int
    charts: int = 0  # of requirements over time
    examples: int = 0  # rows under each finding

    @property
    def shows_ambiguous_rows(self) -> bool:
        """Return whether page 1 has room for them. They make way before a third finding does."""
        return self.findings > 2


SIGNED_ON_SCREEN = SignedLimits(12, 4, findings=ALL, figures=12, classes=8, passage_length=ALL, charts=24, examples=2)
SIGNED_PAGES = 2
SIGNED_ON_PAPER = (
    SignedLimits(12, verdict_lines=5, findings=4, figures=5, classes=4, passage_length=700, charts=6, examples=1),
    SignedLimits(8, verdict_lines=4, findings=3, figures=5, classes=3, passage_length=700, charts=3),
    SignedLimits(6, verdict_lines=4, findings=2, figures=4, classes=3, passage_length=500, charts=3),
    SignedLimits(5, verdict_lines=3, findings=1, figures=4, classes=3, passage_length=400),
    SignedLimits(4, verdict_lines=3, findings=1, figures=2, classes=1, passage_length=250),
    SignedLimits(4, verdict_lines=3, findings=0, figures=0, classes=1, passage_length=250),
    SignedLimits(1, verdict_lines=2, findings=0, figures=0, classes=1, passage_length=120),
)
"""The PDF takes the first of these under which the signed part fits its pages."""


def ranks_within(keys: Iterable[str | None]) -> list[int]:
    """Return, for each key, how many equal keys came before it."""
    seen, ranks = Counter[str | None](), []
    for key in keys:
        ranks.append(seen[key])
        seen[key] += 1
    return ranks
