"""A column that nobody named may show that production cuts elsewhere. The audit would then judge other decisions."""

import numpy as np

from auditor.core.errors import InputError, MissingOptions
from auditor.core.phrases import class_name
from auditor.core.records.rows import Array
from auditor.core.settings import Settings
from auditor.core.thresholds import Cut, threshold_option, threshold_value
from auditor.data.columns.model_columns import is_named_for_decisions
from auditor.data.labelled import LabelledFile
from auditor.data.logged import two_valued_columns
from auditor.stats.thresholds import LEAST_DIFFERING, fit_cut


def other_cut(columns: dict[str, Array], labels: Array, probabilities: Array, audited: Cut) -> tuple[str, Cut] | None:
    """Returns a column that holds the decisions of another cut, unless one holds those of the audited cut."""
    found = []
    for name, classes in columns.items():
        known, labelled = classes >= 0, (classes >= 0) & (labels >= 0)
        chances, decided = probabilities[known], classes[known] == audited.label
        if decided.all() or not decided.any():
            continue
        if chances[decided].mean() < chances[~decided].mean():
            decided, classes = ~decided, 1 - classes
        fit = fit_cut(chances, decided, audited)
        if not fit.differing:
            return None
        copies_labels = labelled.any() and np.array_equal(classes[labelled], labels[labelled])
        found += [(name, fit.explained_by)] if fit.explained_by and not copies_labels else []
    return min(found, key=lambda each: not is_named_for_decisions(each[0]), default=None)


def refuse_other_cut(
    data: LabelledFile, numbers: Array, probabilities: Array, audited: Cut, settings: Settings
) -> list[str]:
    """Whoever has just given a threshold means it, and gets a caution in place of the refusal."""
    if settings.prediction_column == "":
        return []
    columns = {name: classes[numbers] for name, classes in two_valued_columns(data)}
    _refuse_score_of_the_answer(data, columns, probabilities if audited.label else 1 - probabilities)
    if settings.prediction_column or not (found := other_cut(columns, data.labels[numbers], probabilities, audited)):
        return []
    (column, cut), classes = found, data.classes
    fact = (
        f'column "{column}" holds decisions that predict {class_name(classes[cut.label])} at a threshold of '
        f"{cut.value:g}"
    )
    if settings.threshold:
        return [
            f"In {data.file.name}, {fact}. The figures are for a threshold of {audited.value:g}, not for those "
            "decisions."
        ]
    fault = f"{data.file.name}: {fact}, and the audit would judge a threshold of {audited.value:g}."
    escape = "If production did not make those decisions, give --prediction-column ''."
    if settings.baseline and settings.calibration is None:
        anew = f"To approve that threshold, make a baseline with {threshold_option(cut, classes)}."
        raise MissingOptions(f"{fault} {anew} {escape} To judge those decisions now:", {"--prediction-column": column})
    raise MissingOptions(f"{fault} {escape} If it did:", {"--threshold": threshold_value(cut, classes)})


def _refuse_score_of_the_answer(data: LabelledFile, columns: dict[str, Array], scores: Array) -> None:
    """Some libraries log the probability of whichever class they chose. One cut parts those only once it is undone."""
    reader, named = data.dataset.scores, data.dataset.columns.get("prediction")
    for name, classes in (
        columns.items() if reader and reader.scale.single and reader.scale.kind == "probability" else ()
    ):
        first, second = scores[classes == 0], scores[classes == 1]
        if (name == named or is_named_for_decisions(name)) and min(len(first), len(second)) >= LEAST_DIFFERING:
            interleaved = first.max() > second.min() and second.max() > first.min()
            if reader and interleaved and 1 - first.min() <= second.min() + 0.01 and np.median(first) > 0.5:
                raise InputError(
                    f'{data.file.name}: column "{reader.name}" is the probability of the class that was chosen in '
                    f'"{name}", and not of one class throughout. Log the probability of {data.classes[1]} in every '
                    f'row: it is 1 minus this score wherever "{name}" is {data.classes[0]}.'
                )
