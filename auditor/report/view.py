"""What a report shows of a result, worst first, in the room that it has."""

from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple

from auditor.core.disclosure import Disclosure
from auditor.core.records.coverage import ClassCoverage, ClassSummary, Slice, SliceGroup
from auditor.core.records.evidence import Evidence
from auditor.core.records.result import Result, Story
from auditor.core.settings import Grid, Planning, Policy
from auditor.report import words
from auditor.report.capacity import DisplayLimits, SignedRoom
from auditor.report.label_table import LabelLine, label_lines_of
from auditor.report.listed_rows import ListedRows

SHARES_SHOWN = 5
GROUPS = {
    "newly_below": "Newly below target",
    "below": "Below target",
    "below_since_baseline": "Below target, and low at approval too",
    "no_shortfall": "No significant shortfall",
    "untestable": "Could not be tested",
}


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
    room: DisplayLimits

    @property
    def target(self) -> float:
        return 1 - self.result.alpha

    @property
    def title(self) -> str:
        return "Label audit" if self.result.mode == "labels" else "Classifier audit"

    @property
    def stories(self) -> list[Story]:
        return self.result.stories[: self.room.stories]

    def sections(self, signed: SignedRoom) -> dict[str, str]:
        """Returns the appendix's titles by their anchors, in order."""
        result, paper = self.result, self.room.paper
        parts = {"history": result.history, "slices": result.slices}
        titles = {
            "more-findings": "Further findings" * bool(self.stories[signed.stories :]),
            "requirements": "All requirements" * (len(result.requirements) > signed.requirements),
            "labels": "All labels" * (len(self.labels) > signed.labels),
            "threshold": "The threshold" * bool(result.cut_curve),
            "automation": "Automation" * bool(result.automation and result.automation.curve and not paper),
            "topics": "Topics" * bool(result.topics),
            "classes": "Coverage by class",
            "credibility": "Credibility",
            "rows": "Rows to review",
            "predictors": "Predictors side by side" * (not paper),
            "history": " and ".join(name for name, part in parts.items() if part).capitalize(),
            "limits": "Limits",
            "record": "Record",
        }
        return {anchor: title for anchor, title in titles.items() if title}

    @cached_property
    def labels(self) -> list[LabelLine]:
        """It is empty with one label a row, and where nothing was measured."""
        return label_lines_of(self.result) if self.result.multi_label and self.result.accuracy is not None else []

    @cached_property
    def listed(self) -> ListedRows:
        return ListedRows(self.result, self.evidence, self.room)

    @cached_property
    def rule_texts(self) -> list[str]:
        """These are the rules that were judged, with the automation's own limit."""
        return list(dict.fromkeys(each.rule for each in self.result.requirements))

    def short(self, label: str | None, most: int) -> str:
        if label is None:
            return "not labelled" if self.result.multi_label else "none"
        return words.shortened_name(label, self.class_places, most)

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
        """Every group shows its first class. Then come those that are critical or in a finding, and then the worst."""
        groups = [(key, list(rows)) for key, rows in groupby(self.classes, lambda row: row.summary.group)]
        named = {name for story in self.result.stories if story.severity != "info" for name in story.classes}
        ranked = [
            (place >= 1, not (row.summary.critical or row.summary.label in named), row)
            for _, rows in groups
            for place, row in enumerate(rows)
        ]
        short = sum(row.summary.group not in ("no_shortfall", "untestable") for row in self.classes)
        room = min(max(short + 2, self.room.classes), 2 * self.room.classes)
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

    @property
    def disclosure(self) -> Disclosure:
        return Disclosure.of(self.result.record.settings)

    def setting(self, name: str) -> Any:
        return self.result.record.settings.get(name)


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
