"""Selects the classes, rows and slices that an audit's appendix shows, within the limits of paper or a screen."""

import re
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

from auditor.core.phrases import count, names, percent
from auditor.core.policy import Policy
from auditor.core.records.base import Source
from auditor.core.records.evidence import Evidence
from auditor.core.records.figures import ClassCoverage, ClassSummary, Coverage, Slice, SliceGroup, Topic
from auditor.core.records.result import FlagCount, Result
from auditor.core.settings import Grid, Planning
from auditor.report.capacity import AppendixLimits, SignedLimits
from auditor.report.listed_rows import ListedRows
from auditor.report.summary import Summary
from auditor.report.tasks import task_wording
from auditor.report.words import data_name, one_line, shortened_name

SHARES_SHOWN = 5
SLICE_OUTCOMES = {
    "violated": "Below target",
    "adequate": "On target",
    "undecided": "No significant shortfall",
    "untestable": "Could not be tested",
}
GROUP_HEADINGS = {
    "newly_below": ("Newly below target", "Worse than at approval."),
    "below": ("Below target", ""),
    "below_since_baseline": (
        "Below target, and low at approval too",
        "No significant further drop, though one is possible.",
    ),
    "no_shortfall": ("No significant shortfall", "Chance could explain any gap; a small one may still be real."),
    "untestable": ("Could not be tested", "Too few rows."),
}


class ClassRow:
    """One class in the table of coverage by class."""

    def __init__(self, result: Result, index: int) -> None:
        self.summary = result.classes[index]
        self.selection = f"label={index}"  # the key of its rows in the result's `row_counts`
        self.measured = result.predictors[0].classes[index]  # by the first predictor, as on page 1
        self.deciding_predictor = result.predictors[self.summary.predictor]  # whose test decided the class's group
        self.decided = self.deciding_predictor.classes[index]
        self.decided_by_other_sets = self.decided.status == "violated" and self.decided.covered != self.measured.covered

    @property
    def rows_needed(self) -> list[str]:
        """Return what an untestable class needs before it can be tested."""
        needs = []
        if self.decided.calibration_rows_needed:
            needs.append(count(self.decided.calibration_rows_needed, "more calibration row"))
        if self.decided.audited_rows_needed:
            needs.append(f"{count(self.decided.audited_rows_needed, 'more labelled row')} of this period")
        return needs if self.summary.group == "untestable" else []


class ClassGroup(NamedTuple):
    key: str
    title: str
    remark: str
    total: int
    shown: list[ClassRow]


class ReportView:
    """What the appendix's templates show of a result, within the `limits`."""

    def __init__(self, result: Result, summary: Summary, evidence: list[Evidence], limits: AppendixLimits) -> None:
        self.result, self.summary, self.limits = result, summary, limits
        self.target = 1 - result.alpha
        self.task = task_wording(result.multi_label)
        self.listed = ListedRows(result, evidence, limits)
        # The rules that were judged include the automation's error limit, which the settings do not list.
        self.rules = list(dict.fromkeys(requirement.rule for requirement in result.requirements))
        self.classes = [ClassRow(result, index) for index in range(len(result.classes))]
        self.classes.sort(key=lambda row: (list(GROUP_HEADINGS).index(row.summary.group), _coverage_rank(row.measured)))

    @property
    def title(self) -> str:
        return f"{self.summary.title} of {data_name(self.result)}: {self.summary.banner.name}"

    def sections(self, signed: SignedLimits) -> dict[str, str]:
        """Return the titles of the appendix's sections by their anchors, in order."""
        result, labels, on_screen = self.result, self.summary.labels, not self.limits.paper
        over_time = [name for name, part in {"history": result.history, "slices": result.slices}.items() if part]
        sections = [
            ("more-findings", "Further findings", len(result.stories) > signed.finding_groups),
            ("requirements", "All requirements", len(result.requirements) > signed.requirements),
            ("labels", "All labels", labels and len(labels.rows) > signed.labels),
            ("threshold", "The threshold", result.cut_curve),
            ("automation", "Automation", on_screen and result.automation and result.automation.curve),
            ("topics", "Topics", result.topics),
            ("classes", "Coverage by class", True),
            ("credibility", "Credibility", True),
            ("rows", "Rows to review", True),
            ("predictors", "Predictors side by side", on_screen),
            ("history", " and ".join(over_time).capitalize(), over_time),
            ("limits", "Limits", True),
            ("record", "Record", True),
        ]
        return {anchor: title for anchor, title, is_shown in sections if is_shown}

    def short_label(self, label: str | None, max_length: int) -> str:
        if label is None:
            return self.task.missing_label
        return shortened_name(label, (summary.label for summary in self.result.classes), max_length)

    def topic_text(self, topic: Topic) -> str:
        size = f"{count(topic.rows, 'row')} ({percent(topic.share)})"
        predictions = names([f"{one_line(label, 60)} ({rows:,})" for label, rows in topic.classes.items()])
        text = f"{size}, for which the most common predictions are {predictions}."
        if topic.accuracy is None:
            return text
        text += f" {self.summary.accuracy.name} is {percent(topic.accuracy)} on the {topic.labelled:,} with a label"
        if topic.accuracy_elsewhere is not None:
            text += f", against {percent(topic.accuracy_elsewhere)} on the other rows"
        return f"{text}."

    @property
    def flags(self) -> list[FlagCount]:
        """Return the flags to list. Paper omits those with nothing to report, but never the suspect labels."""
        flags = self.result.flags
        informative = [flag for flag in flags if flag.rows or flag.expected is not None or flag.name == "suspect_label"]
        return informative if self.limits.paper else flags

    @cached_property
    def class_groups(self) -> list[ClassGroup]:
        """Return the groups. Each shows its first class. Critical classes and those in a finding come next."""
        groups = {key: list(members) for key, members in groupby(self.classes, lambda row: row.summary.group)}
        named = {label for story in self.result.stories if story.severity != "info" for label in story.classes}

        def priority(row: ClassRow) -> tuple[bool, bool]:
            is_important = row.summary.critical or row.summary.label in named
            return row is not groups[row.summary.group][0], not is_important

        n_below = sum(row.summary.group not in ("no_shortfall", "untestable") for row in self.classes)
        n_shown = min(max(n_below + 2, self.limits.classes), 2 * self.limits.classes)
        kept = set(sorted(self.classes, key=priority)[:n_shown])
        return [
            ClassGroup(key, *GROUP_HEADINGS[key], len(members), [row for row in members if row in kept])
            for key, members in groups.items()
        ]

    @cached_property
    def predicted_shares(self) -> list[ClassSummary]:
        """Return the classes whose share of the predictions moved most or, without a baseline, is largest."""
        known = [summary for summary in self.result.classes if summary.predicted_share is not None]
        known.sort(key=lambda summary: -abs((summary.predicted_share or 0) - (summary.baseline_predicted_share or 0)))
        return known[:SHARES_SHOWN]

    @cached_property
    def classes_in_findings(self) -> list[ClassSummary]:
        """Return the classes that have rows and a credibility histogram, which is stored if a finding names them."""
        return [row.summary for row in self.classes if row.summary.credibility and any(row.summary.credibility.audited)]

    @cached_property
    def class_curves(self) -> tuple[list[ClassCoverage], list[list[float]], str]:
        """Return the three least covered classes, an even sample of the others' curves, and that sample's legend."""
        ranked = sorted((row for row in self.result.predictors[0].classes if row.coverage_curve), key=_coverage_rank)
        worst, others = ranked[:3], ranked[3:]
        sample = [other.coverage_curve for other in others[:: 1 + len(others) // 150]]
        legend = f"{len(sample)} of the other {len(others):,}" if len(sample) < len(others) else "other classes"
        return worst, sample, legend

    @cached_property
    def size_bins(self) -> list[str]:
        """Return the names of the set sizes that any predictor has rows of, from small to large."""
        bins = {size.sizes for predictor in self.result.predictors for size in predictor.size_stratified if size.rows}
        return sorted(bins, key=lambda name: ([int(digits) for digits in re.findall(r"\d+", name)], name))

    @property
    def classes_in_every_set(self) -> int:
        """Return the number of classes with too few calibration rows for a classwise predictor to rule them out."""
        classwise = (predictor.classes for predictor in self.result.predictors if predictor.calibration == "classwise")
        return sum(coverage.calibration_rows_needed > 0 for coverage in next(classwise, []))

    def slice_groups(self, column: Slice) -> list[SliceGroup]:
        """Return the groups to list, shortfalls first. Dates have a chart, so paper lists only their shortfalls."""
        if column.over_time and not self.limits.paper:
            return column.groups
        groups = [group for group in column.groups if group.status == "violated" or not column.over_time]
        groups.sort(key=lambda group: (group.status != "violated", group.status == "untestable", _coverage_rank(group)))
        return groups[: self.limits.slice_groups // min(len(self.result.slices), self.limits.slices)]

    def slice_outcome(self, group: SliceGroup) -> tuple[str, str]:
        """Return the group's outcome and, if its whole interval is below the target, why that is no finding."""
        if group.status == "violated" or group.high is None or group.high >= self.target:
            return SLICE_OUTCOMES[group.status], ""
        if group.high >= self.target - self.result.record.settings["tolerance"]:
            return "Low, but no finding", "it may be within the tolerance"
        return "Low, but no finding", "not significant among this many groups"

    @property
    def sources(self) -> dict[str, Source | None]:
        record = self.result.record
        is_encoder = self.result.mode == "labels" or "answer" in record.columns
        return {
            "Data": record.data,
            "Sentence encoder" if is_encoder else "Model": record.model,
            "Baseline": record.baseline,
            "Reference rows": record.reference,
            "Calibration rows": record.calibration,
        }

    @property
    def settings(self) -> dict[str, str]:
        """Return the settings that have a value and bear on an audit. The policy has its own table."""
        omitted = {*Policy.model_fields, *Grid.model_fields, *Planning.model_fields, "alpha", "no_pdf"}
        settings = self.result.record.settings
        if self.result.mode != "labels" and not settings.get("answer_column"):
            omitted.add("encoder")
        given = {name: value for name, value in settings.items() if value not in (None, [], {}, ())}
        return {name: _setting_text(value) for name, value in given.items() if name not in omitted}


def _coverage_rank(measured: Coverage) -> float:
    """Return a sort key that puts the lowest coverage first, and an unmeasured one last."""
    return 2 if measured.coverage is None else measured.coverage


def _setting_text(value: object) -> str:
    if isinstance(value, dict):
        value = [f"{key}={item}" for key, item in value.items()]
    if isinstance(value, list | tuple):
        return ", ".join(map(str, value))
    return str(value).lower() if isinstance(value, bool) else str(value)
