"""What the cells of a file with several labels a row mean in the model's labels."""

import zlib
from collections import Counter
from dataclasses import replace
from typing import Any

from auditor.core.errors import AmbiguousInput, InputError
from auditor.core.messages import listing
from auditor.core.phrases import count
from auditor.core.records.rows import NO_LABEL, UNKNOWN, UNLABELLED
from auditor.data.coded import CodedSets, LabelSet
from auditor.data.files.dataset import Dataset
from auditor.data.files.names import NameIndex, folded, plain, tidy
from auditor.data.labels.cells import REJECTED, fits_no_class, is_blank
from auditor.data.labels.label_file import require_studio_answers
from auditor.data.labels.list_cells import list_cell, parse_cell
from auditor.data.labels.matching import LabelMap, resolve_labels, resolve_predictions
from auditor.data.labels.numbers import ONE_SHARE_FOR_EACH
from auditor.data.labels.shares import are_shares, is_range

EMPTY_LIST = "[]"


def says_none(name: str, classes: NameIndex, label_map: dict[str, str]) -> bool:
    """Says whether a name, or what it is mapped to, stands for no label at all."""
    meant = label_map.get(name) or next((label_map[key] for key in label_map if folded(key) == folded(name)), name)
    return classes.find(meant) is None and (plain(meant) == NO_LABEL or fits_no_class(meant))


def resolve_label_sets(
    counts: dict[str, int],
    classes: list[str],
    label_map: dict[str, str],
    dataset: Dataset,
    label_names: list[str] | None,
    role: str = "label",
) -> LabelMap:
    """A set's `index` is a hash of its names, so that it is the same in every file."""
    if any(cell.startswith(REJECTED) for cell in counts):
        raise InputError(
            f"{dataset.name} accepts or rejects one label at a time, which leaves a row's other labels unknown. "
            "Export the labels as a list for each row, or as a column for each label."
        )
    if role == "label" and counts:
        require_studio_answers(dataset, counts)
    label_map = {key: value for key, value in label_map.items() if not is_range(key)}
    known, places = NameIndex([*classes, *(key for key in label_map if key not in classes)]), NameIndex(classes)
    untouched = _untouched_cells(counts, label_map, dataset) if role == "label" else set()
    cells, rows = {cell: parse_cell(cell, known) for cell in counts if cell not in untouched}, Counter[str]()
    for cell, (applying, left_open) in cells.items():
        rows.update(dict.fromkeys(left_open, 0) | dict.fromkeys(applying, counts[cell]))
    rows.update(dict.fromkeys(asked := dataset.asked_labels(role) or [], 0))
    none = {name for name in rows if says_none(name, places, label_map)}
    renamed = {key: value for key, value in label_map.items() if not says_none(key, places, label_map)}
    named = {name: number for name, number in rows.items() if name not in none}
    if role == "label" and are_shares(named) and not named.keys() <= set(classes):
        raise InputError(f"{dataset.name}: the labels are shares from 0 to 1, for no named label. {ONE_SHARE_FOR_EACH}")
    common: dict[str, Any] = {"file": dataset.name, "label_names": dataset.label_names or label_names}
    found = (
        resolve_labels(named, classes, renamed, **common)
        if role == "label"
        else resolve_predictions(named, classes, renamed, **common)
    )
    index, notes = found.index, found.notes
    unasked = set(range(len(classes))) - {index.get(name) for name in asked} if asked else set()
    if unasked:
        lacking = listing(classes[label] for label in sorted(unasked))
        notes.append(f"{dataset.name} has no column for {lacking}, so those labels are missing in all its rows.")

    def meaning(cell: LabelSet) -> LabelSet | None:
        given = {name: index[name] for name in cell.applying if name not in none}
        applying = {label for label in given.values() if label >= 0}
        left_open = ({index[name] for name in cell.open if index.get(name, -1) >= 0} | unasked) - applying
        if UNLABELLED in given.values() or len(left_open) == len(classes):
            return None
        unknown = sorted({tidy(name) for name, label in given.items() if label == UNKNOWN})
        return LabelSet(
            [*(classes[label] for label in sorted(applying)), *unknown], [classes[label] for label in sorted(left_open)]
        )

    sets = {cell: meaning(names) for cell, names in cells.items()}
    unanswered = {cell for cell, names in cells.items() if names.open or any(map(is_blank, names.applying))}
    unanswered = {cell for cell in unanswered if sets[cell] is None}
    if untouched:
        sets |= dict.fromkeys(untouched)
        notes.append(f"Rows with an empty list count as unlabelled: {counts[list_cell(())]:,} in {dataset.name}.")
    codes = {cell: UNLABELLED if each is None else zlib.crc32(repr(each).encode()) >> 1 for cell, each in sets.items()}
    return LabelMap(codes, notes, sets=sets, unanswered=unanswered)


def is_doccano_export(dataset: Dataset) -> bool:
    """Return whether the columns are those that a release of doccano writes."""
    names = set(dataset.names)
    return {"id", "label"} <= names and ("Comments" in names or dataset.columns.get("text") == "data")


def _untouched_cells(counts: dict[str, int], label_map: dict[str, str], dataset: Dataset) -> set[str]:
    """Return the cells of examples that nobody has opened. doccano writes an empty list for those too."""
    empty = list_cell(())
    if empty not in counts or not is_doccano_export(dataset):
        return set()
    if EMPTY_LIST not in label_map:
        raise AmbiguousInput(
            f"{dataset.name} has an empty list of labels in {count(counts[empty], 'row')}. doccano writes that where "
            "no label applies, and also for an example that nobody has opened. If the file has both kinds, export only "
            "the approved examples, and take the first reading.",
            {
                "If no label applies to those rows:": {"--label-map": [f"{EMPTY_LIST}={NO_LABEL}"]},
                "If they are not labelled yet:": {"--label-map": [f"{EMPTY_LIST}="]},
            },
        )
    if label_map[EMPTY_LIST].strip() not in ("", NO_LABEL):
        raise InputError(f"--label-map can map {EMPTY_LIST} only to {NO_LABEL} or, for unlabelled rows, to nothing.")
    return set() if label_map[EMPTY_LIST].strip() else {empty}


def with_names_withheld(column: CodedSets, withheld: dict[str, str]) -> CodedSets:
    sets = [
        each and each._replace(applying=[withheld.get(name, name) for name in each.applying]) for each in column.sets
    ]
    return replace(column, sets=sets)
