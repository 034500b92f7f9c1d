"""Recognises whether data is single-label or multi-label, from the model, its logged scores and the labels."""

from collections import Counter

from auditor.core.messages import AmbiguousInput, InputError, Options
from auditor.core.settings import RunPlan
from auditor.data.files.names import NameIndex
from auditor.data.labels.cells import is_no_label, split_value
from auditor.data.labels.numbers import VoteShares
from auditor.data.labels.records import Status
from auditor.data.labels.schemes import is_doccano_export, says_none
from auditor.data.opening import open_audited, open_trusted, with_classes
from auditor.data.survey import DataFile
from auditor.exporter.source import read_config
from auditor.runner.encoder.opening import model_classes

STRAY_LISTS = 0.05
"""Where neither the model nor its scores tell, a larger share of the rows must have several labels."""
BY_BEST_CLASS = (
    "The model has a multi-label head, but it is audited on its highest-scoring class only. If production applies a "
    "threshold to each label, give --multi-label."
)
READINGS: dict[str, Options] = {
    "If production applies a threshold to each label, so that a row may get several or none:": {"--multi-label": None},
    "If production takes the class with the highest score:": {"--no-multi-label": None},
}


def with_task(plan: RunPlan, source: object, *, audited: bool = False) -> RunPlan:
    """Return the plan with `multi_label` settled by the calibration rows, or by an `audited` file without any.

    Rows that fit both readings are refused. What cannot be read here is refused later, when it is read in full.
    """
    if source is None or plan.source.kind not in ("model", "logged_scores"):
        return plan
    stated = plan.multi_label  # by the user, or by the baseline that is replaced
    if "multi_label" in plan.given and not stated:
        return plan
    as_lists = plan.changed(multi_label=True)
    independent = None  # whether the model scores each label separately, where that is known
    file = None
    try:
        if plan.source.kind == "model":
            independent = read_config(str(plan.model)).multi_label
            as_lists = with_classes(as_lists, model_classes(plan))
        else:
            opened = _open_for_scores(source, as_lists)
            if scores := opened.dataset.scores:
                independent = not scores.scale.is_single_score and scores.scale.are_independent
            as_lists = with_classes(as_lists, opened.scored_classes)
            if not audited and "label" in opened.dataset.columns and as_lists.classes == plan.classes:
                file = opened  # it would only be opened again in the same way
        if stated:
            return as_lists
        if file is None:
            file = open_audited(source, as_lists) if audited else open_trusted(source, as_lists)
        sizes = Counter[int]() if independent is False else _label_set_sizes(file, as_lists, bool(independent))
    except VoteShares:
        return plan if independent is False else as_lists
    except InputError:
        return as_lists if stated or independent else plan
    if independent is not False and _is_multi_label(sizes, file, bool(independent)):
        return as_lists
    if file.dataset.labels_with_columns("label"):  # only the classes' names find those columns again
        return with_classes(plan, as_lists.classes)
    return plan


def _open_for_scores(source: object, plan: RunPlan) -> DataFile:
    """Open the file with its labels, which help to name the scores, or else without them.

    Columns that are named for labels can be found only once the classes are known.
    """
    try:
        return open_trusted(source, plan)
    except InputError:
        return open_trusted(source, plan.changed(label_column=""))


def _label_set_sizes(file: DataFile, plan: RunPlan, independent: bool) -> Counter[int]:
    """Count the labelled rows by their number of labels. Most files show that in their first rows."""
    known, classes = NameIndex([*plan.classes, *plan.label_map]), NameIndex(plan.classes)
    cells = file.label_values if independent or file.dataset.labels_with_columns("label") else file.first_label_values()
    sizes = Counter[int]()
    for cell, rows in cells.items():
        given, left_open, _, status = split_value(cell, known)
        if status == Status.SKIPPED:
            continue
        if any(map(is_no_label, given)) or (left_open and not given and not independent):
            continue
        named = [name for name in given if not says_none(name, classes, plan.label_map)]
        are_known = independent or cell.is_list or all(known.find(name) is not None for name in named)
        if are_known and (named or independent or cell.is_list):
            sizes[len(named) + bool(left_open and independent)] += rows
        else:
            sizes[1] += rows
    return sizes


def _is_multi_label(sizes: Counter[int], file: DataFile, independent: bool) -> bool:
    """Return whether the rows call for the multi-label audit, or ask if they leave production's decision open.

    For a model that is known to score each label by itself, one row with several labels or none is enough.
    """
    if independent and set(sizes) == {1}:
        raise AmbiguousInput(
            "single_or_multi_label",
            f"The model scores each label separately, but every labelled row of {file.name} has exactly one label, so "
            "the rows do not show how production decides.",
            READINGS,
        )
    stray = STRAY_LISTS * sizes.total()
    if independent or sum(rows for size, rows in sizes.items() if size > 1) > stray:
        return True
    if sizes[0] > stray and sizes[1] and not is_doccano_export(file.dataset):
        raise AmbiguousInput(
            "single_or_multi_label",
            f"{file.name} has rows in which no label is marked, and the model does not say whether it is multi-label. "
            "For a multi-label model, no label applies to those rows. Otherwise they count as unlabelled.",
            READINGS,
        )
    return False


def head_cautions(plan: RunPlan) -> list[str]:
    """Return a caution if a model with a multi-label head is audited as single-label."""
    ignores_head = plan.model and not plan.multi_label and read_config(plan.model).multi_label
    return [BY_BEST_CLASS] if ignores_head else []
