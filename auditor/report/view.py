"""Selects what an audit's appendix shows, worst first, within the limits of paper or a screen."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from auditor.core.phrases import count, names, percent
from auditor.core.policy import Policy
from auditor.core.records.base import Source
from auditor.core.records.coverage import ClassCoverage, ClassSummary, Slice, SliceGroup
from auditor.core.records.evidence import Evidence
from auditor.core.records.result import FlagCount, Result
from auditor.core.records.topics import Topic
from auditor.core.settings import Grid, Planning
from auditor.report.capacity import AppendixLimits, SignedLimits
from auditor.report.class_table import ClassGroup, ClassRow, class_groups, class_rows, coverage_rank
from auditor.report.listed_rows import ListedRows
from auditor.report.summary import Summary
from auditor.report.tasks import TaskWording, task_wording
from auditor.report.words import data_name, one_line, shortened_name

SHARES_SHOWN = 5
SLICE_OUTCOMES = {
    "violated": "Below target",
    "adequate": "On target",
    "undecided": "No significant shortfall",
    "untestable": "Could not be tested",
}


@dataclass(frozen=True)
class ReportView:
    result: Result
    summary: Summary
    evidence: list[Evidence]
    limits: AppendixLimits

    @property
    def title(self) -> str:
        return f"{self.summary.title} of {data_name(self.result)}: {self.summary.banner.name}"

    @property
    def target(self) -> float:
        return 1 - self.result.alpha

    @property
    def task(self) -> TaskWording:
        return task_wording(self.result.multi_label)

    def setting(self, name: str) -> Any:
        return self.result.record.settings.get(name)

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
        text = f"{size}, for which the most common predictions are {predictions}"
        if topic.accuracy is not None:
            text += (
                f". {self.summary.accuracy.name} is {percent(topic.accuracy)} on the {topic.labelled:,} with a label"
            )
            if topic.accuracy_elsewhere is not None:
                text += f", against {percent(topic.accuracy_elsewhere)} on the other rows"
        return f"{text}."

    @cached_property
    def listed(self) -> ListedRows:
        return ListedRows(self.result, self.evidence, self.limits)

    @property
    def flags(self) -> list[FlagCount]:
        """Return the flags to list. Paper omits those with nothing to report, but never the suspect labels."""
        flags = self.result.flags
        informative = [flag for flag in flags if flag.rows or flag.expected is not None or flag.name == "suspect_label"]
        return informative if self.limits.paper else flags

    @cached_property
    def classes(self) -> list[ClassRow]:
        return class_rows(self.result)

    @cached_property
    def class_groups(self) -> list[ClassGroup]:
        return class_groups(self.result, self.classes, self.limits.classes)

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
        ranked = sorted((row for row in self.result.predictors[0].classes if row.coverage_curve), key=coverage_rank)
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
        groups.sort(key=lambda group: (group.status != "violated", group.status == "untestable", coverage_rank(group)))
        return groups[: self.limits.slice_groups // min(len(self.result.slices), self.limits.slices)]

    def slice_outcome(self, group: SliceGroup) -> tuple[str, str]:
        """Return the group's outcome and, if its whole interval is below the target, why that is no finding."""
        if group.status == "violated" or group.high is None or group.high >= self.target:
            return SLICE_OUTCOMES[group.status], ""
        if group.high >= self.target - self.setting("tolerance"):
            return "Low, but no finding", "it may be within the tolerance"
        return "Low, but no finding", "not significant among this many groups"

    @property
    def rules(self) -> list[str]:
        """Return the rules that were judged, including the automation's error limit."""
        return list(dict.fromkeys(requirement.rule for requirement in self.result.requirements))

    @property
    def sources(self) -> dict[str, Source | None]:
        record = self.result.record
        is_encoder = self.result.mode == "labels" or "answer" in record.columns
        inputs = {"Data": record.data, "Sentence encoder" if is_encoder else "Model": record.model}
        return inputs | {
            "Baseline": record.baseline,
            "Reference rows": record.reference,
            "Calibration rows": record.calibration,
        }

    @property
    def settings(self) -> dict[str, str]:
        """Return the settings that have a value and bear on an audit. The policy has its own table."""
        omitted = {*Policy.model_fields, *Grid.model_fields, *Planning.model_fields, "alpha", "no_pdf"}
        if self.result.mode != "labels" and not self.setting("answer_column"):
            omitted.add("encoder")
        given = {name: value for name, value in self.result.record.settings.items() if value not in (None, [], {}, ())}
        return {name: _setting_text(value) for name, value in given.items() if name not in omitted}


def _setting_text(value: object) -> str:
    if isinstance(value, dict):
        value = [f"{key}={item}" for key, item in value.items()]
    if isinstance(value, list | tuple):
        return ", ".join(map(str, value))
    return str(value).lower() if isinstance(value, bool) else str(value)
