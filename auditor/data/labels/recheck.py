"""Weights the trusted labels of a recheck, which is a second-phase sample of the labelled rows (Tenenbein, 1970)."""

from dataclasses import replace

import numpy as np

from auditor.core.files import sha256_of
from auditor.core.messages import InputError, RowText
from auditor.core.phrases import count
from auditor.core.records.rows import UNLABELLED, Array
from auditor.core.records.sample import first_label_check, row_check
from auditor.data.files.names import casefold_label
from auditor.data.labelled import LabelledFile
from auditor.data.labels.design import Design, design_of_rounds


def first_weights(data: LabelledFile, design: Design) -> Array:
    """Return the weight of each row that was sent for first labelling, with a label or not. The others get 0."""
    sent = (data.labels != UNLABELLED) | design.missing
    weights = len(sent) / max(sent.sum(), 1) if design.weights is None else np.nan_to_num(design.weights)
    return np.where(sent, weights, 0.0)


def first_label_checks(data: LabelledFile, numbers: Array, weights: Array | None) -> list[str]:
    """Return a short hash of each of these rows with its first label, as that is written.

    A further recheck is combined with the earlier ones by the first `weights`, so it hashes those too.
    """
    checks = []
    for row in numbers.tolist():
        value = data.resolved.values[data.resolved.codes[row]]
        label = None if data.labels[row] == UNLABELLED else sorted(map(casefold_label, value.present))
        weight = None if weights is None else f"{weights[row]:.4g}"
        checks.append(sha256_of(row_check(int(data.keys[row])), label, weight)[:4])
    return checks


def weigh_recheck(data: LabelledFile, first: Design) -> Design:
    """Return the design of the file's trusted labels. A recheck's sheet has each row's weight over both phases."""
    assert data.trusted is not None
    sources, labelled = data.trusted.resolved.sources, data.trusted.labels != UNLABELLED
    own = first_weights(data, first)
    _require_same_first_labels(data, own)
    attempted, picked = data.trusted.resolved.attempted_and_picked()
    if not any(source.records.weight is not None for source in sources):
        raise InputError(
            "recheck_missing",
            f"{sources[1].records.source.name} adds to the trusted labels of a recheck. Give that recheck's sheet with "
            "--labels too.",
        )
    if not (labelled & attempted).any():
        raise InputError(
            "recheck_without_labels",
            f"{sources[1].records.source.name} is a recheck without a single label. Fill it in, or leave it out.",
        )
    design = design_of_rounds(sources, data.keys, labelled, attempted, picked, own)
    missing = design.missing & ~labelled
    return replace(
        design,
        missing=missing,
        blanks=design.blanks + int(missing.sum()),
        deleted=design.deleted + first.deleted,  # nobody knows which rows those were, so none could be rechecked
        deleted_weight=design.deleted_weight + first.deleted_weight,
    )


def _require_same_first_labels(data: LabelledFile, weights: Array) -> None:
    """Refuse first labels that changed since the recheck was drawn. If it corrected them, they would look flawless."""
    for sheet, rows in zip(data.file.label_files, data.file.joined_rows, strict=True):
        if not (sheet.mark and sheet.mark.is_recheck):
            continue
        expected = first_label_checks(data, rows, weights if sheet.mark.labelled_before else None)
        differs = np.array(expected) != np.array([first_label_check(text) for text in sheet.rows["sample"]])
        if differs.any():
            raise InputError(
                "first_labels_changed",
                f"{sheet.source.name} rechecks other first labels than these: they have changed, or are missing, in "
                f"{count(differs.sum(), 'row')} of the sheet: $ids. Give the data and every --labels file as the audit "
                "had them. To measure labels that were corrected since, audit them and draw a new recheck.",
                ids=RowText(*sheet.rows["id"].filter(differs), most=4),
            )
