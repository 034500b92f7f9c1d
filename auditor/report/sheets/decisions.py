"""Reads a filled review sheet. People sort, filter, retype and re-save it, so only its headings and keys count."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from auditor.core.messages import InputError, Message, RowText, listing, suggest_nearest_in_file
from auditor.core.records.result import Result
from auditor.core.records.rows import NO_LABEL, label_text
from auditor.data.files.names import NameIndex
from auditor.data.labels.cells import split_labels
from auditor.report import words
from auditor.report.sheets import review_sheet as sheet

_KEY = re.compile(r"v(\d{1,6})-([0-9a-f]{12})-(\d{1,18})")
_HEADINGS = (sheet.KEY, sheet.ID, sheet.GIVEN, sheet.SUGGESTION, sheet.DECISION, sheet.CORRECTION)
BLIND_LABEL = "Your label"
"""The heading under which earlier releases' blind sheets take a label."""
_SHORT = {"keep": sheet.KEEP, "suggested": sheet.SUGGESTED, "use suggested": sheet.SUGGESTED, "other": sheet.OTHER}


@dataclass(frozen=True)
class Decision:
    row: int
    choice: str
    """One of sheet.DECISIONS."""
    label: str | None
    """The class that the row is to have, if the choice names one."""
    sheet: str = field(compare=False)
    """The absolute path of the file."""
    where: Message = field(compare=False)
    shown: dict[str, str] = field(compare=False)
    """The row's cells by heading, to compare with the audit."""

    def check(self, row_id: str, given: str | None) -> None:
        """Refuse a row whose cells no longer belong together."""
        for heading, recorded in ((sheet.ID, row_id), (sheet.GIVEN, given or "")):
            if heading in self.shown and not _same_text(self.shown[heading], recorded):
                raise InputError(
                    "cells_out_of_place",
                    f"$where: {heading} is $shown, but the audit has $recorded for this key. Sort whole rows, never "
                    f'single columns, and put a new label under "{sheet.CORRECTION}".',
                    where=self.where,
                    shown=RowText(self.shown[heading]),
                    recorded=RowText(recorded),
                )


@dataclass(frozen=True)
class _SheetRow:
    where: Message
    cells: dict[str, str]  # by heading

    def error(self, kind: str, fault: str, **values: object) -> InputError:
        """Return an error whose text starts with this row's position in the workbook."""
        return InputError(kind, f"$where{fault}", where=self.where, **values)


def read_decisions(path: Path, result: Result) -> list[Decision]:
    """Return the rows that have a decision, once each, from every tab that has the sheet's headings."""
    audit, classes = words.audit_id(result), [summary.label for summary in result.classes]
    read_label = _read_label_set if result.multi_label else _read_class
    decided: dict[int, Decision] = {}
    for row in _sheet_rows(path):
        key = _KEY.fullmatch(_folded(row.cells[sheet.KEY]))
        if key and int(key[1]) > sheet.SHEET_FORMAT:
            fault = f"{path} has format {key[1]}, and this program reads up to {sheet.SHEET_FORMAT}."
            raise InputError("newer_format", f"{fault} Upgrade confide-audit.")
        if key and key[2] != audit:
            fault = f" belongs to another audit ({key[2]}), not to this one of {result.record.data.name} ({audit})."
            raise row.error("sheet_of_another_audit", f"{fault} Give the audit folder that the sheet came from.")
        if not row.cells[sheet.DECISION] and not row.cells.get(sheet.CORRECTION):
            continue
        if not key or int(key[3]) >= result.rows:
            fault = f" has a decision, but its {sheet.KEY} is missing or changed."
            raise row.error("key_changed", f"{fault} Copy it from the audit's sheet.")
        choice, label = _read_choice(row, partial(read_label, row, classes))
        decision = Decision(int(key[3]), choice, label, str(path.resolve()), row.where, row.cells)
        if (earlier := decided.setdefault(decision.row, decision)) != decision:
            fault = " and $earlier decide the same row differently. Clear one of them."
            raise row.error("decisions_conflict", fault, earlier=earlier.where)
    return list(decided.values())


def _sheet_rows(path: Path) -> Iterator[_SheetRow]:
    """Yield the rows that stand under a line of headings, in any tab."""
    import fastexcel

    if not path.is_file():
        raise InputError("no_such_file", f"{path}: no such file. Give the filled review.xlsx or recheck.")
    try:
        book = fastexcel.read_excel(path.read_bytes())
        tabs = [book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string") for name in book.sheet_names]
        grids = {tab.name: tab.to_polars().rows() for tab in tabs if tab.height}
    except (fastexcel.FastExcelError, OSError):
        fault = f"{path} cannot be read as a workbook."
        raise InputError("not_a_workbook", f"{fault} Save it as .xlsx, without a password.") from None
    headings = {_folded(heading): heading for heading in _HEADINGS} | {_folded(BLIND_LABEL): sheet.CORRECTION}
    has_headings = False
    for tab, grid in grids.items():
        columns: dict[str, int] = {}
        for number, cells in enumerate(grid, 1):
            where = Message("sheet_row", f"{path}, tab $tab, row $number", tab=RowText(tab), number=number)
            texts = [_folded(cell[:40]) if cell else "" for cell in cells]
            named = [(headings[text], index) for index, text in enumerate(texts) if text in headings]
            if {sheet.KEY, sheet.DECISION} <= dict(named).keys():
                columns, has_headings = dict(named), True
                if len(columns) < len(named):
                    fault = f"$where has the same column heading twice: {listing(name for name, _ in named)}."
                    raise InputError("repeated_heading", f"{fault} Rename one.", where=where)
            elif columns:
                yield _SheetRow(where, {heading: (cells[index] or "").strip() for heading, index in columns.items()})
    if not has_headings:
        raise InputError(
            "no_decision_column",
            f'{path} has no columns "{sheet.DECISION}" and "{sheet.KEY}". Fill in a copy of the audit\'s review.xlsx, '
            "and keep those columns and their headings.",
        )


def _read_choice(row: _SheetRow, read_label: Callable[[str, bool], str]) -> tuple[str, str | None]:
    """Return the row's choice and the label that it names. `read_label` is told whether a new class is allowed."""
    written, correction = row.cells[sheet.DECISION], row.cells.get(sheet.CORRECTION, "")
    typed = " ".join(re.findall(r"[^\W_]+", _folded(written))) or written or sheet.OTHER
    choice = _SHORT.get(typed, typed)
    if choice not in sheet.DECISIONS:
        fault = f": $typed is not a decision. Choose from: {listing(sheet.DECISIONS)}."
        raise row.error("unknown_decision", fault, typed=RowText(written))
    if choice == sheet.NEW_CLASS:
        if not correction:
            fault = f' says "{choice}", but names none. Type its name where you would pick a label.'
            raise row.error("new_class_unnamed", fault)
        return choice, read_label(correction, True)
    heading = {sheet.SUGGESTED: sheet.SUGGESTION, sheet.OTHER: sheet.CORRECTION}.get(choice)
    if heading and not row.cells.get(heading):
        advice = f'Choose "{sheet.OTHER}" and name a class under "{sheet.CORRECTION}", or choose another decision.'
        raise row.error("decision_without_label", f' says "{choice}", but "{heading}" is empty. {advice}')
    label = read_label(row.cells[heading], False) if heading else None
    decided_label = words.one_line(label or row.cells.get(sheet.GIVEN, ""))
    if correction and words.one_line(read_label(correction, False)) != decided_label:
        fault = f' says "{choice}", but also names $typed under "{sheet.CORRECTION}".'
        advice = f'Clear that cell, or choose "{sheet.OTHER}".'
        raise row.error("decision_contradicted", f"{fault} {advice}", typed=RowText(correction))
    return choice, label


def _read_label_set(row: _SheetRow, classes: list[str], typed: str, may_be_new: bool) -> str:
    given = split_labels(row.cells.get(sheet.GIVEN, ""), NameIndex(classes))  # it may hold labels that are no class
    known = list(dict.fromkeys([*classes, *given, NO_LABEL]))
    named = {_read_class(row, known, name, may_be_new) for name in split_labels(typed, NameIndex(known))}
    return label_text([*(name for name in classes if name in named), *sorted(named - {*classes, NO_LABEL})])


def _read_class(row: _SheetRow, classes: list[str], typed: str, may_be_new: bool) -> str:
    """Return the class that is spelt as typed, or else the only one that differs just in case or spacing."""
    if typed in classes:
        return typed
    alike = [name for name in classes if _same_text(typed, name)]
    if may_be_new and not alike:
        return words.one_line(typed)
    fitting = [name for name in classes if words.one_line(name) == typed] or alike
    if len(fitting) == 1:
        return fitting[0]
    advice = "It could be any of $fitting." if fitting else "$nearest"
    raise row.error(
        "unknown_class",
        f': $typed is not the name of a class. {advice} For a new one, decide "{sheet.NEW_CLASS}".',
        typed=RowText(typed),
        fitting=RowText(*fitting),
        nearest=suggest_nearest_in_file(typed, classes),
    )


def _same_text(typed: str, recorded: str) -> bool:
    """Return whether a cell still holds the recorded text. A spreadsheet may have made a number of 007."""
    return _folded(typed) == _folded(recorded) or (typed.isdecimal() and typed.lstrip("0") == recorded.lstrip("0"))


def _folded(text: str) -> str:
    """Return the text with differences of case, spacing and Unicode form removed, for comparing."""
    return words.one_line(unicodedata.normalize("NFKC", text).translate({0x200B: None, 0xFEFF: None})).casefold()
