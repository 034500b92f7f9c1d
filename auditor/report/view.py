"""What a report shows of a result, worst first, in the room that it has."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC
from functools import cached_property
from itertools import accumulate, count, groupby
from typing import Any, NamedTuple

from auditor.records.coverage import ClassCoverage, ClassSummary, Slice, SliceGroup
from auditor.records.evidence import Evidence
from auditor.records.result import Finding, Requirement, Result, Story
from auditor.report import words
from auditor.settings import Grid, Planning, Policy

ALL = 10**9
SHARES_SHOWN, RULES_ON_PAGE_ONE = 5, 5
GROUPS = {
    "newly_below": "Newly below target",
    "below": "Below target",
    "below_since_baseline": "Below target since the baseline",
    "no_shortfall": "No shortfall proven",
    "untestable": "Could not be tested",
}


@dataclass(frozen=True)
class Room:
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
    findings: int = ALL
    classes: int = ALL
    """Up to twice as many where that many are below target."""
    predictors: int = ALL
    looks: int = ALL
    slices: int = ALL
    slice_groups: int = ALL


PAPER = Room(
    paper=True,
    stories=7,
    requirements=20,
    findings=12,
    classes=14,
    class_charts=3,
    rows=9,
    neighbours=2,
    predictors=12,
    looks=5,
    slices=3,
    slice_groups=15,
    text=260,
    all_texts=7_500,
)
SCREEN = Room(paper=False, class_charts=24, rows=1_300, neighbours=3, text=500, all_texts=1_000_000)


class ClassRow(NamedTuple):
    summary: ClassSummary
    measured: ClassCoverage  # by the first predictor, as on page 1
    decided: ClassCoverage  # by the one whose test decided the group


class Group(NamedTuple):
    key: str
    title: str
    total: int
    shown: list[Any]


@dataclass(frozen=True)
class ReportView:
    result: Result
    evidence: list[Evidence]
    result_sha256: str
    room: Room

    @property
    def target(self) -> float:
        return 1 - self.result.alpha

    @property
    def title(self) -> str:
        return "Label audit" if self.result.mode == "labels" else "Classifier audit"

    @property
    def created(self) -> str:
        moment = self.result.record.created.astimezone(UTC)
        return f"{moment:%Y-%m-%d %H:%M} UTC"

    @property
    def timestamp(self) -> str:
        return f"{self.result.record.created.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"

    @property
    def stories(self) -> list[Story]:
        return self.result.stories[: self.room.stories]

    @cached_property
    def sections(self) -> dict[str, str]:
        """Titles by anchor, in order."""
        parts = {"history": self.result.history, "slices": self.result.slices}
        more_rules = len(self.result.requirements) > RULES_ON_PAGE_ONE
        titles = {
            "requirements": "All requirements" if more_rules else "",
            "topics": "Subjects" if self.result.topics else "",
            "classes": "Coverage by class",
            "credibility": "Credibility",
            "rows": "Rows to review",
            "predictors": "Predictors side by side",
            "history": " and ".join(name for name, part in parts.items() if part).capitalize(),
            "limits": "What this audit cannot tell you",
            "record": "Record",
            "sign-off": "Sign-off",
        }
        return {anchor: title for anchor, title in titles.items() if title}

    @cached_property
    def requirements(self) -> list[Requirement]:
        """In the owner's order while all fit page 1, and else worst first."""
        own = self.result.requirements
        return own if len(own) <= RULES_ON_PAGE_ONE else words.worst_first(own)

    @property
    def first_requirements(self) -> list[Requirement]:
        """For page 1. Of many, each rule has its worst line before any has a second."""
        kept = _first(_turns(each.rule for each in self.requirements), RULES_ON_PAGE_ONE)
        return [self.requirements[place] for place in sorted(kept)]

    @property
    def next_step(self) -> str:
        """Results of format 1 have none of their own."""
        return self.result.next_step or next((each.action for each in self.stories if each.severity != "info"), "")

    def unnoticed(self, summary: ClassSummary, decided: ClassCoverage) -> float | None:
        """Results of format 1 have it only by predictor."""
        return summary.unnoticed_coverage if self.result.blind_spot else decided.detectable_coverage

    def short(self, label: str | None, most: int) -> str:
        return "none" if label is None else words.shortened_name(label, self.class_places, most)

    def rows_behind(self, story: Story) -> tuple[str, str, int]:
        """The filter that shows a story's rows, its value, and how many it shows."""
        if self.result.findings[story.findings[0]].check == "unfamiliar_inputs":
            return "flag", "unfamiliar", sum("unfamiliar" in row.flags for row in self.rows)
        return "group", words.line(story.title), sum(row.group == story.title for row in self.rows)

    @cached_property
    def findings(self) -> list[Finding]:
        """Worst first. Where room is short, each check keeps its first, and undecided rules are not listed twice."""
        order = list(words.SEVERITIES)
        worst = sorted(self.result.findings, key=lambda each: order.index(each.severity))
        if len(worst) > self.room.findings:
            worst = [each for each in worst if each.check != "requirement_undecided" or each.waiver]
        turns = _turns(each.check for each in worst)
        return [worst[place] for place in sorted(_first(turns, self.room.findings))]

    @cached_property
    def classes(self) -> list[ClassRow]:
        """By group, and within one the least covered first."""
        predictors, order = self.result.predictors, list(GROUPS)
        rows = [
            ClassRow(each, predictors[0].classes[i], predictors[each.predictor].classes[i])
            for i, each in enumerate(self.result.classes)
        ]
        return sorted(rows, key=lambda row: (order.index(row.summary.group), _or_last(row.measured.coverage)))

    @cached_property
    def class_groups(self) -> list[Group]:
        """Every group shows its first few, and critical classes; the room that is left goes to the worst."""
        groups = [(key, list(rows)) for key, rows in groupby(self.classes, lambda row: row.summary.group)]
        ranked = [(place >= 2, not row.summary.critical, row) for _, rows in groups for place, row in enumerate(rows)]
        short = sum(row.summary.group not in ("no_shortfall", "untestable") for row in self.classes)
        room = min(max(short + 4, self.room.classes), 2 * self.room.classes)
        kept = {row.summary.label for *_, row in sorted(ranked, key=lambda each: each[:2])[:room]}
        return [
            Group(key, GROUPS[key], len(rows), [row for row in rows if row.summary.label in kept])
            for key, rows in groups
        ]

    @cached_property
    def predicted_mix(self) -> list[ClassSummary]:
        """The classes whose share of the predictions moved most or, without a baseline, is largest."""
        known = [each for each in self.result.classes if each.predicted_share is not None]
        known.sort(key=lambda each: -abs((each.predicted_share or 0) - (each.baseline_predicted_share or 0)))
        return known[:SHARES_SHOWN]

    @cached_property
    def class_places(self) -> dict[str, int]:
        return {each.label: place for place, each in enumerate(self.result.classes)}

    @cached_property
    def moved(self) -> list[ClassSummary]:
        """The classes that a finding names."""
        return [row.summary for row in self.classes if row.summary.credibility and sum(row.summary.credibility.audited)]

    @cached_property
    def class_curves(self) -> list[ClassCoverage]:
        """The first predictor's classes that have a curve, least covered first."""
        drawn = [each for each in self.result.predictors[0].classes if each.coverage_curve]
        return sorted(drawn, key=lambda each: _or_last(each.coverage))

    @property
    def other_curves(self) -> list[list[float]]:
        """An even sample of all but the three worst."""
        others = self.class_curves[3:]
        return [each.coverage_curve for each in others[:: 1 + len(others) // 150]]

    @cached_property
    def size_bins(self) -> list[str]:
        bins = {each.sizes for predictor in self.result.predictors for each in predictor.size_stratified if each.rows}
        return sorted(bins, key=lambda name: (_leading_number(name), name))

    @cached_property
    def rows(self) -> list[Evidence]:
        """In the order given. Where room is short each group keeps its first rows; on screen each class does too."""
        turns = _turns(row.group for row in self.evidence)
        if not self.room.paper:
            in_class = _turns(row.label for row in self.evidence)
            turns = [min(turn, 50 * other) for turn, other in zip(turns, in_class, strict=True)]
        first = _first(turns, self.room.rows)
        written = accumulate(_characters(self.evidence[place], self.room.text) for place in first)
        kept = [place for place, total in zip(first, written, strict=True) if total <= self.room.all_texts]
        return [self.evidence[place] for place in sorted(kept)]

    @cached_property
    def row_groups(self) -> list[Group]:
        """Each total is the group's rows in the review sheet."""
        queued = Counter(row.group for row in self.evidence if row.queue is not None)
        titles = dict.fromkeys(row.group for row in self.rows)
        return [Group("", title, queued[title], [row for row in self.rows if row.group == title]) for title in titles]

    @cached_property
    def first_rows(self) -> dict[str | None, int]:
        """Where each class's link leads."""
        return {row.label: row.row for row in reversed(self.rows)}

    @cached_property
    def queued(self) -> int:
        return sum(row.queue is not None for row in self.evidence)

    def examples(self, story: Story) -> list[Evidence]:
        """Two of the story's rows that a single text can stand for: the first, or of unfamiliar ones the strangest."""
        own = [row for row in self.evidence if row.group == story.title and row.text and row.text_pair is None]
        if own and own[0].kind == "unfamiliar" and own[0].topic is None:
            own.sort(key=lambda row: -row.novelty_score)
        return own[:2]

    def slice_groups(self, column: Slice) -> list[SliceGroup]:
        """Shortfalls first. Of dates, which a chart shows, paper lists only those."""
        if column.over_time and not self.room.paper:
            return column.groups
        groups = [each for each in column.groups if each.status == "violated" or not column.over_time]
        groups.sort(key=lambda each: (each.status != "violated", each.status == "untestable", _or_last(each.coverage)))
        return groups[: self.room.slice_groups // min(len(self.result.slices), self.room.slices)]

    @cached_property
    def settings(self) -> dict[str, str]:
        """Those that bear on an audit and have a value, apart from the policy, which has its own table."""
        elsewhere = {*Policy.model_fields, *Grid.model_fields, *Planning.model_fields, "alpha", "no_pdf"}
        elsewhere |= set() if self.result.mode == "labels" or self.setting("answer_column") else {"encoder"}
        given = self.result.record.settings.items()
        return {
            name: _spell(value) for name, value in given if name not in elsewhere and value not in (None, [], {}, ())
        }

    def setting(self, name: str) -> Any:
        return self.result.record.settings.get(name)


def _turns(keys: Iterable[str | None]) -> list[int]:
    """How many of the same key came before each."""
    seen: defaultdict[str | None, Iterator[int]] = defaultdict(count)
    return [next(seen[key]) for key in keys]


def _first(turns: list[int], most: int) -> list[int]:
    return sorted(range(len(turns)), key=turns.__getitem__)[:most]


def _characters(row: Evidence, most: int) -> int:
    neighbours = row.neighbours_for + row.neighbours_against
    own = sum(min(len(text or ""), most) for text in (row.text, row.text_pair, row.reason))
    return own + sum(min(len(each.text or ""), most // 2) + len(each.label) for each in neighbours)


def _or_last(coverage: float | None) -> float:
    return 2 if coverage is None else coverage


def _leading_number(name: str) -> int:
    return int("".join(next(digits for is_digit, digits in groupby(name + " 0", str.isdigit) if is_digit)))


def _spell(value: object) -> str:
    if isinstance(value, dict):
        value = [f"{key}={each}" for key, each in value.items()]
    if isinstance(value, list | tuple):
        return ", ".join(map(str, value))
    return str(value).lower() if isinstance(value, bool) else str(value)
