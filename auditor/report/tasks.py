"""Holds the wording and the figures that differ between single-label and multi-label audits."""

from typing import NamedTuple

from markupsafe import Markup

from auditor.core.phrases import class_name, percent, threshold_rule_text
from auditor.core.records.figures import AnswerFigures, ClassSummary
from auditor.core.records.result import Result
from auditor.core.records.rows import NO_LABEL
from auditor.data.files.names import NameIndex
from auditor.data.labels.cells import split_labels
from auditor.report.words import SEVERITIES, shortened_name

FLAG_MEANINGS = {
    "suspect_label": "The row fits another class well, and its own label hardly at all.",
    "unfamiliar": "The row is unlike any reference row. It may be off topic.",
    "ambiguous": "The row lies between two classes.",
    "duplicate": "The same row appears in the file more than once.",
    "seen_in_training": "The same row is among the reference rows.",
}
METRIC_NAMES = {"precision": "Precision", "recall": "Recall", "f1": "F1"}
Figures = dict[str, list[str]]
"""For each metric's name, its value in this audit and then, if there is a baseline, its value at approval."""


class LabelRow(NamedTuple):
    label: str
    rows: int  # the labelled rows that have this label
    threshold: str
    figures: Figures
    severity: str | None  # of the worst finding that names the label and bears on the verdict


class LabelTable:
    """The table with which a multi-label report opens. Labels that a finding names come first, then the lowest F1."""

    def __init__(self, result: Result) -> None:
        counted = [finding for finding in result.findings if finding.counts]
        severities = {label: finding.severity for finding in reversed(counted) for label in finding.classes}
        support = {coverage.label: coverage.rows for coverage in result.predictors[0].classes}

        def sort_key(summary: ClassSummary) -> tuple[int, bool, float | None, int]:
            severity = ["fail", "warn", None].index(severities.get(summary.label))
            return severity, summary.f1 is None, summary.f1, -support[summary.label]

        self.rows = []
        for summary in sorted(result.classes, key=sort_key):
            label, figures = summary.label, _metric_texts(summary, summary.at_approval)
            threshold = f"{result.thresholds[label]:g}"
            self.rows.append(LabelRow(label, support[label], threshold, figures, severities.get(label)))
        self.total_name = f"All {len(self.rows):,} labels together"
        self.total = _metric_texts(result.micro, result.baseline_micro)

    def as_text(self, limit: int, name_length: int) -> list[list[str]]:
        """Return the cells of the header, the first `limit` rows and the total."""
        header = ["Label", "Rows", "Threshold"]
        for name, values in self.total.items():
            header += [name, "at approval"][: len(values)]
        cells = [[*header, "Finding"]]
        for row in self.rows[:limit]:
            name = shortened_name(row.label, (other.label for other in self.rows), name_length)
            finding = SEVERITIES[row.severity] if row.severity else ""
            cells.append([name, f"{row.rows:,}", row.threshold, *_flattened(row.figures), finding])
        return [*cells, [self.total_name, "", "", *_flattened(self.total), ""]]


def _metric_texts(*sources: AnswerFigures | ClassSummary | None) -> Figures:
    known = [source for source in sources if source]
    return {name: [percent(getattr(source, field)) for source in known] for field, name in METRIC_NAMES.items()}


def _flattened(figures: Figures) -> list[str]:
    return [value for values in figures.values() for value in values]


class SingleLabelWording:
    missing_label = "none"
    flag_meanings = FLAG_MEANINGS
    coverage = "The set contains the label for {coverage} of rows. This coverage has a target of {target}."
    credibility_reference = "any class at all"
    credibility_method = "the row’s largest p-value from the k-NN predictor with marginal calibration (knn/pooled)"
    credibility_in_brief = "its largest p-value from the k-NN predictor (knn/pooled)"
    credibility_scale = "from knn/pooled; near 0: unlike every class"
    confidence_method = "One minus the second largest p-value from knn/pooled"
    confidence_scale = "from knn/pooled; near 1: no second label fits"
    set_size_meaning = "One label is a clear prediction, several mean uncertainty, and none means that no label fits."
    neighbours = Markup(
        "Those <i>for</i> carry the row’s label (the model’s, where it has none) "
        "and those <i>against</i> carry another."
    )
    sheet_instructions = ()
    sheet_warns_of_typed_label = True

    def accuracy_name(self, result: Result) -> str:
        return "Agreement with labels" if result.mode == "labels" else "Accuracy"

    def prediction_rule(self, result: Result) -> str:
        if not result.thresholds:
            return "predicts the most probable class"
        *_, (label, threshold) = result.thresholds.items()
        other = next(summary.label for summary in result.classes if summary.label != label)
        relation = "of at least" if result.record.settings.get("threshold") else "above"
        condition = f"at a probability {relation} {threshold:.10g}"
        return f"predicts {class_name(label)} {condition}, and otherwise {class_name(other)}"

    def labels(self, result: Result) -> LabelTable | None:
        return None

    def names_in(self, cells: set[str], classes: list[str]) -> set[str]:
        """Return the class names that the label cells of a sheet contain."""
        return cells


class MultiLabelWording:
    missing_label = "not labelled"
    flag_meanings = FLAG_MEANINGS | {
        "suspect_label": "The row seems to have a label that does not apply, or to lack one that does.",
        "ambiguous": "For at least one label, it is unclear whether it applies.",
    }
    coverage = (
        "The sets contain {coverage} of the labels that apply. This coverage has a target of {target} for each label."
    )
    credibility_reference = "the reference rows"
    credibility_method = "the p-value of the row’s k-NN distance"
    credibility_in_brief = "the p-value of its k-NN distance"
    credibility_scale = "p-value of the k-NN distance; near 0: unlike the reference rows"
    confidence_method = "How certain the row’s least certain label is, from that label’s odds"
    confidence_scale = "from the odds of the least certain label; near 1: every label is clear"
    set_size_meaning = "The fewer, the more labels can be ruled out."
    neighbours = Markup(
        "Those <i>for</i> carry the label that the row’s reason names last, and those <i>against</i> lack it.\n"
    )
    sheet_instructions = (
        ("Labels", f'Type all that apply, joined by commas, or "{NO_LABEL}". They replace the given ones.'),
    )
    sheet_warns_of_typed_label = False  # a list of labels is never among a cell's choices

    def accuracy_name(self, result: Result) -> str:
        return "Accuracy (exact match)"

    def prediction_rule(self, result: Result) -> str:
        return threshold_rule_text(result.thresholds)

    def labels(self, result: Result) -> LabelTable | None:
        return None if result.accuracy is None else LabelTable(result)

    def names_in(self, cells: set[str], classes: list[str]) -> set[str]:
        known = NameIndex(classes)
        return {name for cell in cells for name in split_labels(cell, known)} - {NO_LABEL}


def task_wording(multi_label: bool) -> SingleLabelWording | MultiLabelWording:
    return MultiLabelWording() if multi_label else SingleLabelWording()
