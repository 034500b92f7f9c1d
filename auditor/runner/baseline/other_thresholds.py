"""Looks for a column that shows production to use another threshold, whose decisions the audit would not judge."""

import numpy as np

from auditor.core.messages import InputError, Message, MissingOptions, RowText
from auditor.core.phrases import class_name
from auditor.core.records.rows import Array
from auditor.core.settings import RunPlan
from auditor.core.thresholds import Threshold, threshold_option, threshold_value
from auditor.data.columns.model_columns import is_named_for_predictions
from auditor.data.labelled import LabelledFile
from auditor.data.unnamed_columns import two_valued_columns
from auditor.stats.thresholds import LEAST_DIFFERING, infer_threshold


def _find_other_threshold(
    columns: dict[str, Array], labels: Array, probabilities: Array, audited: Threshold
) -> tuple[str, Threshold] | None:
    """Return a column that holds the decisions of another threshold, unless one holds those of the audited one."""
    candidates = []
    for name, classes in columns.items():
        known, labelled = classes >= 0, (classes >= 0) & (labels >= 0)
        scores, decided = probabilities[known], classes[known] == audited.label
        if decided.all() or not decided.any():
            continue
        if scores[decided].mean() < scores[~decided].mean():
            decided, classes = ~decided, 1 - classes
        fit = infer_threshold(scores, decided, audited)
        if not fit.differing:
            return None
        copies_labels = labelled.any() and np.array_equal(classes[labelled], labels[labelled])
        if fit.explained_by and not copies_labels:
            candidates.append((name, fit.explained_by))
    return min(candidates, key=lambda candidate: not is_named_for_predictions(candidate[0]), default=None)


def refuse_other_threshold(
    data: LabelledFile, numbers: Array, probabilities: Array, audited: Threshold, plan: RunPlan
) -> list[str]:
    """Refuse a file that holds another threshold's decisions. If the user gave a threshold, return a caution."""
    if plan.prediction_column == "":
        return []
    columns = {name: classes[numbers] for name, classes in two_valued_columns(data)}
    _refuse_score_of_prediction(data, columns, probabilities if audited.label else 1 - probabilities)
    if plan.prediction_column:
        return []
    if not (other := _find_other_threshold(columns, data.labels[numbers], probabilities, audited)):
        return []
    (column, threshold), classes = other, data.classes
    label = classes[threshold.label]
    fact = Message(
        "other_threshold",
        f"column $column holds decisions that predict $label at a threshold of {threshold.value:g}",
        column=RowText(column),
        label=RowText(label, shown=class_name(label)),
    )
    if plan.threshold:
        return [
            f"In {data.file.name}, {fact}. The figures are for a threshold of {audited.value:g}, not for those "
            "decisions."
        ]
    fault = f"{data.file.name}: $fact, and the audit would judge a threshold of {audited.value:g}."
    escape = "If production did not make those decisions, give --prediction-column ''."
    if plan.baseline and plan.calibration is None:
        anew = f"To approve that threshold, make a baseline with {threshold_option(threshold, classes)}."
        template = f"{fault} {anew} {escape} To judge those decisions now:"
        raise MissingOptions("other_threshold", template, {"--prediction-column": column}, fact=fact)
    options = {"--threshold": threshold_value(threshold, classes)}
    raise MissingOptions("other_threshold", f"{fault} {escape} If it did:", options, fact=fact)


def _refuse_score_of_prediction(data: LabelledFile, columns: dict[str, Array], scores: Array) -> None:
    """Refuse a score that is the probability of whichever class was predicted, as some libraries log it.

    No threshold separates such decisions, but one does once the scores of the first class are flipped.
    """
    reader, prediction_column = data.dataset.scores, data.dataset.columns.get("prediction")
    if not (reader and reader.scale.is_single_score and reader.scale.kind == "probability"):
        return
    for name, classes in columns.items():
        first, second = scores[classes == 0], scores[classes == 1]
        holds_decisions = name == prediction_column or is_named_for_predictions(name)
        if not holds_decisions or min(len(first), len(second)) < LEAST_DIFFERING:
            continue
        interleaved = first.max() > second.min() and second.max() > first.min()
        separate_once_flipped = 1 - first.min() <= second.min() + 0.01
        if interleaved and separate_once_flipped and np.median(first) > 0.5:
            raise InputError(
                "score_of_predicted_class",
                f"{data.file.name}: column $score is the probability of the class that was chosen in $decision, and "
                "not of one class throughout. Log the probability of $second in every row: it is 1 minus this score "
                "wherever $decision is $first.",
                score=RowText(reader.name),
                decision=RowText(name),
                first=RowText.verbatim(data.classes[0]),
                second=RowText.verbatim(data.classes[1]),
            )
