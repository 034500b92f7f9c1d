"""Selects the classes, rows and slices that an audit's appendix shows, within the limits of paper or a screen."""

from functools import cached_property
from pathlib import PurePath

from auditor.core.phrases import count, names, percent
from auditor.core.policy import Policy
from auditor.core.records.base import Source
from auditor.core.records.evidence import Evidence
from auditor.core.records.figures import ClassCoverage, ClassSummary, Requirement, Topic
from auditor.core.records.result import Result
from auditor.core.settings import Grid, Planning, Robustness
from auditor.report import label_quality
from auditor.report.capacity import AppendixLimits, SignedLimits
from auditor.report.class_tables import class_groups, class_rows, coverage_rank
from auditor.report.listed_rows import ListedRows
from auditor.report.matrix import Matrix
from auditor.report.summary import Summary
from auditor.report.tasks import task_wording
from auditor.report.words import class_label, data_name, file_name, one_line


class ReportView:
    """What the appendix's templates show of a result, within the `limits`."""

    def __init__(self, result: Result, summary: Summary, evidence: list[Evidence], limits: AppendixLimits) -> None:
        self.result, self.summary, self.limits = result, summary, limits
        self.target = 1 - result.alpha
        self.task = task_wording(result.multi_label)
        self.listed = ListedRows(result, evidence, limits)
        # The rules that were judged include the automation's error limit, which the settings do not list.
        self.rules = list(dict.fromkeys(requirement.rule for requirement in result.requirements))
        self.classes = class_rows(result)
        self.class_groups = class_groups(result, self.classes, limits.classes)
        self.confusion = Matrix.of_confusion(result)

    @property
    def title(self) -> str:
        return f"{self.summary.title} of {data_name(self.result)}: {self.summary.banner.name}"

    def sections(self, signed: SignedLimits) -> dict[str, str]:
        """Return the titles of the appendix's sections by their anchors, in order."""
        result, has_model = self.result, self.summary.audits_model
        has_more_errors = len(result.label_quality.classes) > (0 if has_model else 2 * signed.classes)
        sections = [
            ("classes", "Classes", has_model),
            ("suspects", "Classes", not has_model),
            ("confusion", "Confusion matrix", has_model and self.confusion),
            ("labels", "Labels", has_more_errors or label_quality.annotators(result, 1)),
            ("more-findings", "Further findings", len(result.stories) > self.findings_described(signed)),
            ("requirements", "All requirements", len(result.requirements) > signed.requirements),
            ("predictors", "Predictors side by side", has_model),
            ("reliability", "Reliability and automation" if result.automation else "Reliability", self.has_reliability),
            ("threshold", "The threshold", result.cut_curve),
            ("credibility", "Credibility and distance", has_model),
            ("robustness", "Robustness", result.stability),
            ("rows", "Rows to review", True),
            ("near-duplicates", "Near duplicates", self.summary.near_duplicates),
            ("slices", "Slices", result.slices),
            ("history", "History", result.history),
            ("topics", "Topics", result.topics),
            ("method", "Method and limits", True),
            ("record", "Record", True),
        ]
        return {anchor: title for anchor, title, is_shown in sections if is_shown}

    def findings_described(self, signed: SignedLimits) -> int:
        """Return how many findings the signed pages describe. On paper, notes make way for failures and warnings."""
        not_notes = [index for index, story in enumerate(self.result.stories, 1) if story.severity != "info"]
        return min(signed.findings, not_notes[-1]) if self.limits.paper and not_notes else signed.findings

    @property
    def has_reliability(self) -> bool:
        return bool(self.result.reliability or (self.result.automation and self.result.automation.curve))

    @property
    def threshold_rules(self) -> list[Requirement]:
        """Return the requirements on the thresholded class, over the whole file."""
        return [rule for rule in self.result.requirements if rule.label in self.result.thresholds and not rule.slice]

    def without_folders(self, text: str) -> str:
        """Return a note with the inputs' names in place of their paths, which would mean nothing to a reviewer."""
        for source in self.result.record.inputs.values():
            if PurePath(source.name).is_absolute():
                text = text.replace(source.name, file_name(source.name))
        return text

    def short_label(self, label: str | None, max_length: int) -> str:
        if label is None:
            return self.task.missing_label
        return class_label(self.result, label, max_length)

    def topic_text(self, topic: Topic) -> str:
        size = f"{count(topic.rows, 'row')} ({percent(topic.share)})"
        predictions = names([f"{one_line(label, 60)} ({rows:,})" for label, rows in topic.classes.items()])
        text = f"{size}, for which the most common predictions are {predictions}."
        if topic.accuracy is None:
            return text
        accuracy = f"{self.task.accuracy_name(self.result)} is {percent(topic.accuracy)}"
        text += f" {accuracy} on the {topic.labelled:,} with a label"
        if topic.accuracy_elsewhere is not None:
            text += f", against {percent(topic.accuracy_elsewhere)} on the other rows"
        return f"{text}."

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

    @property
    def classes_in_every_set(self) -> int:
        """Return the number of classes with too few calibration rows for a classwise predictor to rule them out."""
        classwise = (predictor.classes for predictor in self.result.predictors if predictor.calibration == "classwise")
        return sum(coverage.calibration_rows_needed > 0 for coverage in next(classwise, []))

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
            "Identity terms": record.identity_terms,
        }

    @property
    def settings(self) -> dict[str, str]:
        """Return the settings that have a value and bear on an audit. The policy has its own table."""
        omitted = {*Policy.model_fields, *Grid.model_fields, *Planning.model_fields, "alpha", "no_pdf"}
        settings = self.result.record.settings
        if self.result.mode != "labels" and not settings.get("answer_column"):
            omitted.add("encoder")
        if not self.result.stability:
            omitted.update(Robustness.model_fields)
        given = {name: value for name, value in settings.items() if value not in (None, [], {}, ())}
        return {name: _setting_text(value) for name, value in given.items() if name not in omitted}


def _setting_text(value: object) -> str:
    if isinstance(value, dict):
        value = [f"{key}={item}" for key, item in value.items()]
    if isinstance(value, list | tuple):
        return ", ".join(map(str, value))
    if isinstance(value, str) and PurePath(value).is_absolute():
        return file_name(value)
    return str(value).lower() if isinstance(value, bool) else str(value)
