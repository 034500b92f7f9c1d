"""Reads a recheck's trusted labels for a corrected file, together with those that the audit was run with."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from auditor.auditing import reopen
from auditor.auditing.evidence.reasons import with_label_texts
from auditor.commands.review.remaining import WrongLabels, estimate_wrong_labels
from auditor.core.messages import AmbiguousInput, InputError, RowText, suggest_nearest_in_file
from auditor.core.phrases import count
from auditor.core.records.base import Record, Source
from auditor.core.records.evidence import LabelOutcome
from auditor.core.records.result import Result
from auditor.core.records.rows import UNLABELLED, Array
from auditor.core.records.sample import NO_CLASS_FITS
from auditor.data.files.dataset import Dataset
from auditor.data.files.names import NameIndex
from auditor.data.labelled import LabelledFile, name_lists
from auditor.data.labels.cells import fits_no_class
from auditor.data.labels.label_file import LabelFile
from auditor.data.labels.recheck import weigh_recheck
from auditor.data.labels.records import Meaning
from auditor.data.labels.resolve import weigh
from auditor.data.labels.votes import Choice, choice_of
from auditor.data.survey import DataFile

ROUNDS_UNCLEAR = ("earlier_labels_missing", "later_labels_unclear", "recheck_missing")
"""These errors leave the sheet's weights unknown, and its labels as good as any."""
GIVE_ITS_AUDIT = "Give the audit that it was drawn from, or the one that was run with it."


class TrustedLabel(Record):
    row: int
    label: str | None
    """As a sheet shows it. Null if no class fits."""
    unanswered: list[str]
    """The labels of a multi-label row that are still open."""
    outcome: LabelOutcome
    sheet: str


@dataclass(frozen=True)
class Recheck:
    """What one or more sheets say together. Copies of one sheet vote, as they do in an audit."""

    sheets: list[Source]
    labels: list[TrustedLabel]
    tied: list[int]  # the rows on which the copies are evenly split
    unfilled: int  # the other rows of the sheets that have no label
    wrong: WrongLabels | None


def sheet_key(source: Source) -> str:
    return source.path or source.name


def read_recheck(
    result: Result, data: Dataset, sheet: LabelFile | None, moved: Sequence[object], other_labels: Sequence[str]
) -> Recheck:
    """Return the trusted labels of the audit's own rechecks and of `sheet`.

    `moved` has the audit's files of labels, if they are given. Only classes and `other_labels` may be written.
    """
    files = [*_audits_label_files(result, sheet, moved), *([sheet] if sheet else [])]
    sheets = [file for file in files if file.is_trusted]
    try:
        labelled = reopen.match_again(result, reopen.recorded_plan(result), data, files)
        assert labelled.trusted is not None
        rows = np.flatnonzero(labelled.trusted.labels != UNLABELLED)
        first, trusted = _meanings(labelled, rows), _meanings(labelled.trusted, rows)
        outcomes = list(map(_outcome, first, trusted))
        wrong = _estimate(labelled, rows[[outcome == "overturned" for outcome in outcomes]])
    except InputError as error:
        raise _for_review(error, sheets[-1].source.name, data.name) from None
    shown = dict(zip(labelled.classes, reopen.class_labels(result), strict=True))
    changing = zip(rows.tolist(), trusted, outcomes, strict=True)
    unknown = {row: meaning.unknown for row, meaning, outcome in changing if outcome != "upheld"}
    shown |= _spell_unknown(labelled.file, unknown, list(shown.values()), other_labels)
    names = name_lists(_corrected_names(*pair, shown) for pair in zip(first, trusted, strict=True))
    texts = with_label_texts(labelled.file.scheme.column(names).to_frame("label"))["label"]
    key = sheet_key(sheets[-1].source)
    labels = [
        TrustedLabel(row=row, label=text, unanswered=_still_open(before, after), outcome=outcome, sheet=key)
        for row, text, before, after, outcome in zip(rows.tolist(), texts, first, trusted, outcomes, strict=True)
    ]
    tied = np.flatnonzero(labelled.trusted.resolved.is_tied & (labelled.trusted.labels == UNLABELLED)).tolist()
    listed = np.unique(np.concatenate([source.records.row for source in labelled.trusted.resolved.sources[1:]]))
    return Recheck([file.source for file in sheets], labels, tied, len(listed) - len(labels) - len(tied), wrong)


def _audits_label_files(result: Result, sheet: LabelFile | None, moved: Sequence[object]) -> list[LabelFile]:
    """Return the files of labels that the audit had, but for one that `sheet` is, or is a later save of."""

    def is_sheet(source: Source) -> bool:
        is_same_file = sheet and sheet.source.path and source.path == sheet.source.path
        is_same = is_same_file or (sheet and source.sha256 == sheet.source.sha256)
        return bool(is_same) and source.sha256 in result.record.rechecks

    sources = [source for source in result.record.labels if not is_sheet(source)]
    if not moved and not all(source.path for source in sources):
        raise InputError("labels_not_given", "This audit read labels from a table. Give them all again with --labels.")
    others = result.model_copy(update={"record": result.record.model_copy(update={"labels": sources})})
    try:
        return reopen.reopen_labels(others, moved)
    except InputError as error:
        advice = " Or audit again with them as they are now." if error.kind == "labels_changed" else ""
        advice = advice or " If they have moved, give each with --labels."
        raise InputError(
            error.kind, f"The audit's labels are needed too. $cause{advice}", cause=error.message
        ) from None


def _for_review(error: InputError, sheet: str, data: str) -> InputError:
    """Return the error with a remedy that `review` can follow, where it has one for `run`."""
    templates = {
        "sample_of_other_rows": f"$sheet is a recheck of other rows than those of $data. {GIVE_ITS_AUDIT}",
        "first_labels_changed": f"$sheet rechecks other first labels than this audit's, as in $ids. {GIVE_ITS_AUDIT}",
        "recheck_without_labels": '$sheet has no labels. Fill in the column "label", and save the file.',
        "unknown_labels": "$sheet: most of its labels are no class: $labels. Write them as one of: $classes.",
    }
    if error.kind not in templates:
        return error
    return InputError(error.kind, templates[error.kind], **error.values | {"sheet": sheet, "data": data})


def _meanings(labelled: LabelledFile, rows: Array) -> list[Meaning]:
    return [labelled.resolved.meanings[code] for code in labelled.resolved.codes[rows]]


def _estimate(labelled: LabelledFile, overturned: Array) -> WrongLabels | None:
    """Return how many first labels are wrong, if the weights are known. This also refuses other first labels."""
    first = weigh(labelled.resolved, labelled.file)
    try:
        return estimate_wrong_labels(labelled, first, weigh_recheck(labelled, first), overturned)
    except InputError as error:
        if error.kind in ROUNDS_UNCLEAR:
            return None
        raise


def _outcome(first: Meaning, trusted: Meaning) -> LabelOutcome:
    """Return what became of a first label. Labels that either side left open are not compared."""
    if first.label == UNLABELLED:
        return "added"
    before, after = choice_of(first) or Choice(), choice_of(trusted) or Choice()
    differing = (set(first.classes) ^ set(trusted.classes)) - {*first.unanswered, *trusted.unanswered}
    if differing or before.unknown != after.unknown:
        return "overturned"
    return "added" if set(first.unanswered) - set(trusted.unanswered) else "upheld"


def _still_open(first: Meaning, trusted: Meaning) -> list[str]:
    return [name for name in trusted.unanswered if first.label == UNLABELLED or name in first.unanswered]


def _corrected_names(first: Meaning, trusted: Meaning, shown: dict[str, str]) -> list[str] | None:
    """Return a row's labels, or None if no class fits. Where the recheck left a label open, the first answer stays."""
    if any(map(fits_no_class, trusted.unknown)):
        return None
    names = {*trusted.classes, *trusted.unknown, *set(first.classes).intersection(trusted.unanswered)}
    return [spelling for name, spelling in shown.items() if name in names]


def _spell_unknown(
    file: DataFile, by_row: dict[int, tuple[str, ...]], classes: list[str], allowed: Sequence[str]
) -> dict[str, str]:
    """Return how to write the rows' trusted labels that are no class. Refuse any that is not `allowed`."""
    index, typed = NameIndex(allowed), {name for names in by_row.values() for name in names if not fits_no_class(name)}
    positions = {name: index.find(name) for name in sorted(typed)}
    if not (unknown := [name for name, position in positions.items() if position is None]):
        return {name: allowed[position] for name, position in positions.items() if position is not None}
    affected = [row for row, names in by_row.items() if not set(unknown).isdisjoint(names)]
    sheet, lines = next(
        (sheet, sheet.rows["row"].filter(is_affected))
        for sheet, joined in reversed(list(zip(file.label_files, file.joined_rows, strict=True)))
        if sheet.is_trusted and (is_affected := np.isin(joined, affected)).any()
    )
    raise AmbiguousInput(
        "unknown_class",
        f"$sheet has a label that is no class in {count(len(affected), 'row')}, first in row $line below the headings: "
        f'$typed. $nearest Correct the sheet, and write "{NO_CLASS_FITS}" if no class fits.',
        {"Or, to write such labels as new classes:": {"--new-class": unknown}},
        sheet=sheet.source.name,
        line=int(lines.to_numpy().min()) + 1,
        typed=RowText(*unknown),
        nearest=suggest_nearest_in_file(unknown[0], classes),
    )
