"""Holds the wording and the figures that differ between single-label and multi-label audits."""

from auditor.core.phrases import class_name, threshold_rule_text
from auditor.core.records.result import Result
from auditor.core.records.rows import NO_LABEL
from auditor.data.files.names import NameIndex
from auditor.data.labels.cells import split_labels

FLAG_MEANINGS = {
    "suspect_label": "another fits better",
    "unfamiliar": "far from known rows",
    "ambiguous": "between two classes",
    "duplicate": "in the file more than once",
    "seen_in_training": "among the reference rows",
    "near_duplicate": "have a near duplicate in the file",
    "near_training": "have one among the training rows",
    "conflicting_label": "have one with another label",
}


class SingleLabelWording:
    missing_label = "none"
    flag_meanings = FLAG_MEANINGS
    credibility = "a row’s largest p-value under knn/pooled, which says how well its best label fits"
    low_credibility = "no class fits clearly"
    credibility_and_distance = "Such a row can still be credible, if one class is clearly the nearest."
    credibility_in_brief = "its largest p-value from the k-NN predictor (knn/pooled)"
    credibility_scale = "from knn/pooled; near 0: no class fits clearly"
    confidence_method = "One minus the second largest p-value from knn/pooled"
    confidence_scale = "from knn/pooled; near 1: no second label fits"
    set_size_meaning = "One label is a clear prediction, several mean uncertainty, and none means that no label fits."
    errors = ""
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

    def names_in(self, cells: set[str], classes: list[str]) -> set[str]:
        """Return the class names that the label cells of a sheet contain."""
        return cells


class MultiLabelWording:
    missing_label = "not labelled"
    flag_meanings = FLAG_MEANINGS | {
        "suspect_label": "missing or extra",
        "ambiguous": "a label is unclear",
    }
    credibility = "the p-value of a row’s k-NN distance, which says how typical the row is"
    low_credibility = "far from the known rows"
    credibility_and_distance = "These are the rows with the lowest credibility."
    credibility_in_brief = "the p-value of its k-NN distance"
    credibility_scale = "p-value of the k-NN distance; near 0: unlike the known rows"
    confidence_method = "How certain the row’s least certain label is, from that label’s odds"
    confidence_scale = "from the odds of the least certain label; near 1: every label is clear"
    set_size_meaning = "The fewer, the more labels can be ruled out."
    errors = (
        "Each label counts separately: the prediction (none) is a missed label, and the label (none) a false positive."
    )
    sheet_instructions = (
        ("Labels", f'Type all that apply, joined by commas, or "{NO_LABEL}". They replace the given ones.'),
    )
    sheet_warns_of_typed_label = False  # a list of labels is never among a cell's choices

    def accuracy_name(self, result: Result) -> str:
        return "Accuracy (exact match)"

    def prediction_rule(self, result: Result) -> str:
        return threshold_rule_text(result.thresholds)

    def names_in(self, cells: set[str], classes: list[str]) -> set[str]:
        known = NameIndex(classes)
        return {name for cell in cells for name in split_labels(cell, known)} - {NO_LABEL}


def task_wording(multi_label: bool) -> SingleLabelWording | MultiLabelWording:
    return MultiLabelWording() if multi_label else SingleLabelWording()
