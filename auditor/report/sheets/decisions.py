"""A filled review sheet, read back. People sort, filter, retype and re-save it, so only its heads and keys count."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from auditor.core.errors import InputError, nearest
from auditor.core.messages import listing
from auditor.core.records.result import Result
from auditor.core.records.rows import NO_LABEL, label_text
from auditor.data.files.names import NameIndex
from auditor.data.labels.list_cells import split_labels
from auditor.report import words
from auditor.report.sheets import sheet

_KEY = re.compile(r"v(\d{1,6})-([0-9a-f]{12})-(\d{1,18})")
_HEADS = (sheet.KEY, sheet.ID, sheet.GIVEN, sheet.SUGGESTION, sheet.DECISION, sheet.CORRECTION)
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
    where: str = field(compare=False)
    shown: dict[str, str] = field(compare=False)
    """The row's cells by head, to hold against the audit."""

    def check(self, row_id: str, given: str | None) -> None:
        """Refuse a row whose cells no longer belong together."""
        for head, recorded in ((sheet.ID, row_id), (sheet.GIVEN, given or "")):
            if head in self.shown and not _same(self.shown[head], recorded):
                raise InputError(
                    f'{self.where}: {head} is "{self.shown[head][:80]}", but the audit has "{recorded[:80]}" for this '
                    f'key. Sort whole rows, never single columns, and put a new label under "{sheet.CORRECTION}".'
                )


def read_decisions(path: Path, result: Result) -> list[Decision]:
    """The rows that have a decision, once each, from every tab that has the sheet's heads."""
    audit, classes = words.audit_id(result), [each.label for each in result.classes]
    decided: dict[int, Decision] = {}
    for where, cells in _rows(path):
        answered = cells[sheet.DECISION] or cells.get(sheet.CORRECTION)
        key = _KEY.fullmatch(_fold(cells[sheet.KEY]))
        if key and int(key[1]) > sheet.SHEET_FORMAT:
            raise InputError(
                f"{path} has format {key[1]}, and this program reads up to {sheet.SHEET_FORMAT}. Upgrade confide-audit."
            )
        if key and key[2] != audit:
            raise InputError(
                f"{where} belongs to another audit ({key[2]}), not to this one of {result.record.data.name} ({audit}). "
                "Give the audit folder that the sheet came from."
            )
        if not answered:
            continue
        if not key or int(key[3]) >= result.rows:
            raise InputError(
                f"{where} has a decision, but its {sheet.KEY} is missing or changed. Copy it from the audit's sheet."
            )
        choice, label = _decide(cells, classes, where, several=result.multi_label)
        decision = Decision(int(key[3]), choice, label, str(path.resolve()), where, cells)
        if (earlier := decided.setdefault(decision.row, decision)) != decision:
            raise InputError(f"{where} and {earlier.where} decide the same row differently. Clear one of them.")
    return list(decided.values())


def _rows(path: Path) -> Iterator[tuple[str, dict[str, str]]]:
    import fastexcel

    if not path.is_file():
        raise InputError(f"{path}: no such file. Give the filled copy of review.xlsx.")
    try:
        book = fastexcel.read_excel(path.read_bytes())
        tabs = [book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string") for name in book.sheet_names]
        grids = {tab.name: tab.to_polars().rows() for tab in tabs if tab.height}
    except (fastexcel.FastExcelError, OSError):
        raise InputError(f"{path} cannot be read as a workbook. Save it as .xlsx, without a password.") from None
    heads = {_fold(head): head for head in _HEADS} | {_fold(sheet.BLIND_LABEL): sheet.CORRECTION}
    found = False
    for tab, grid in grids.items():
        places: dict[str, int] = {}
        for number, row in enumerate(grid, 1):
            where = f'{path}, tab "{tab}", row {number}'
            named = [(heads[name], x) for x, cell in enumerate(row) if cell and (name := _fold(cell[:40])) in heads]
            if {sheet.KEY, sheet.DECISION} <= dict(named).keys():
                places, found = dict(named), True
                if len(places) < len(named):
                    raise InputError(
                        f"{where} has the same column heading twice: {listing(name for name, _ in named)}. Rename one."
                    )
            elif places:
                yield where, {head: (row[x] or "").strip() for head, x in places.items()}
    if not found:
        raise InputError(
            f'{path} has no columns "{sheet.DECISION}" and "{sheet.KEY}". Fill in a copy of the audit\'s review.xlsx, '
            "and keep those columns and their headings."
        )


def _decide(cells: dict[str, str], classes: list[str], where: str, *, several: bool) -> tuple[str, str | None]:
    def label_of(typed: str, *, may_be_new: bool = False) -> str:
        read = _new_class if may_be_new else _class
        if not several or not typed:
            return read(typed, classes, where)
        given = split_labels(cells.get(sheet.GIVEN, ""), NameIndex(classes))  # it may hold labels that are no class
        known = list(dict.fromkeys([*classes, *given, NO_LABEL]))
        named = {read(name, known, where) for name in split_labels(typed, NameIndex(known))}
        return label_text([*(name for name in classes if name in named), *sorted(named - {*classes, NO_LABEL})])

    typed = " ".join(re.findall(r"[^\W_]+", _fold(cells[sheet.DECISION]))) or cells[sheet.DECISION] or sheet.OTHER
    choice = _SHORT.get(typed, typed)
    if choice not in sheet.DECISIONS:
        raise InputError(
            f'{where}: "{cells[sheet.DECISION][:80]}" is not a decision. Choose from: {listing(sheet.DECISIONS)}.'
        )
    if choice == sheet.NEW_CLASS:
        return choice, label_of(cells.get(sheet.CORRECTION, ""), may_be_new=True)
    head = {sheet.SUGGESTED: sheet.SUGGESTION, sheet.OTHER: sheet.CORRECTION}.get(choice)
    if head and not cells.get(head):
        raise InputError(
            f'{where} says "{choice}", but "{head}" is empty. Choose "{sheet.OTHER}" and name a class under '
            f'"{sheet.CORRECTION}", or choose another decision.'
        )
    label = label_of(cells[head]) if head else None
    other = cells.get(sheet.CORRECTION)
    if other and words.line(label_of(other)) != words.line(label or cells.get(sheet.GIVEN, "")):
        raise InputError(
            f'{where} says "{choice}", but also names "{other[:80]}" under "{sheet.CORRECTION}". '
            f'Clear that cell, or choose "{sheet.OTHER}".'
        )
    return choice, label


def _new_class(typed: str, classes: list[str], where: str) -> str:
    if not typed:
        raise InputError(
            f'{where} says "{sheet.NEW_CLASS}", but names none. Type its name where you would pick a label.'
        )
    return _class(typed, classes, where) if any(_same(typed, name) for name in classes) else words.line(typed)


def _class(typed: str, classes: list[str], where: str) -> str:
    """As it is spelt; or else in another case or spacing, if only one class fits."""
    if typed in classes:
        return typed
    fitting = [name for name in classes if words.line(name) == typed] or [
        name for name in classes if _same(typed, name)
    ]
    if len(fitting) == 1:
        return fitting[0]
    advice = f"It could be any of {listing(fitting)}." if fitting else nearest(typed, classes)
    raise InputError(
        f'{where}: "{typed[:80]}" is not the name of a class. {advice} For a new one, decide "{sheet.NEW_CLASS}".'
    )


def _same(typed: str, recorded: str) -> bool:
    """A spreadsheet may have made a number of 007."""
    return _fold(typed) == _fold(recorded) or (typed.isdecimal() and typed.lstrip("0") == recorded.lstrip("0"))


def _fold(text: str) -> str:
    return words.line(unicodedata.normalize("NFKC", text).translate({0x200B: None, 0xFEFF: None})).casefold()
