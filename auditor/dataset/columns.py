"""Which column plays which role."""

import re
import shlex
from collections.abc import Callable

import polars as pl

from auditor.dataset.values import as_text, holds_dates
from auditor.errors import InputError, listing, nearest
from auditor.records.rows import SLICE
from auditor.settings import AuditedColumns, Columns, flag

ROLES = ("id", "text", "text_pair", "label", "logits", "embedding", "prediction", "weight", "stratum")
# Two names of a role's first line in one file are a tie. Its second line counts only where the first finds nothing.
USUAL = {
    "id": ["id"],
    "text": [
        "text sentence review utterance message content body tweet question query premise "
        "sentence1 question1 text1 texta",
        "texts comment document description input reviewtext reviewbody commenttext messagetext tickettext",
    ],
    "label": [
        "label labels category intent class target sentiment goldlabel truelabel groundtruth",
        "labeltext labelname labelid classname classlabel categoryname intentname",
    ],
}
PAIRS = {
    "premise": "hypothesis",
    "sentence1": "sentence2",
    "question1": "question2",
    "text1": "text2",
    "texta": "textb",
}
_NO_LABELS = re.compile(
    r"(idx|index|row|unnamed[01]|indexlevel\d+|channel|lang|language|locale|region|country|source|split|date|year|month|"
    r"week|day|time|timestamp|created|createdat|logits|probabilities|probs|embeddings?|predictions?|predicted|textpair)"
)


def plain(name: str) -> str:
    """A column's name without case, spaces or punctuation."""
    return re.sub(r"[\W_]+", "", name.casefold()) or name


def labelish(name: str) -> bool:
    return bool(re.search("label|class|categor|intent|target|sentiment|truth|gold|^tag|annot", plain(name)))


def wanted_by(options: Columns) -> Callable[[str], bool]:
    """A test of whether a cell names a text, label or logits column, by which a header is known."""
    given = (options.text_column, options.label_column, options.logits_column)
    names = {plain(name) for name in given if name} | set(" ".join(USUAL["text"] + USUAL["label"]).split())
    return lambda cell: plain(cell) in names


def choose_columns(names: list[str], options: Columns, file: str, slices_optional: bool) -> dict[str, str]:
    """Each role's column. An option set to the empty string says that the file has no such column."""
    given = {role: getattr(options, f"{role}_column", None) for role in ROLES}
    given |= {SLICE + name: name for name in options.slice_column}
    chosen: dict[str, str] = {}
    for role, name in given.items():
        if not name:
            continue
        option = "--slice-column or a rule" if role.startswith(SLICE) else flag(f"{role}_column")
        matches = [name] if name in names else [each for each in names if plain(each) == plain(name)]
        if len(matches) > 1:
            raise InputError(f"{file}: {listing(matches)} could each be meant. Spell {option} exactly.")
        if matches:
            chosen[role] = matches[0]
        elif not (slices_optional and (role == "prediction" or role.startswith(SLICE))):
            raise InputError(f'{file} has no column "{name}", which {option} names. {nearest(name, names)}')
    for role, lines in USUAL.items():
        if given[role] is not None:
            continue
        free = [name for name in names if name not in chosen.values()]
        matches = next(filter(None, ([name for name in free if plain(name) in line.split()] for line in lines)), [])
        if len(matches) > 1:
            pair = ", and a pair's second text with --text-pair-column" if role == "text" else ""
            raise InputError(
                f"{file}: {listing(matches)} could each be the {role} column. Name one with --{role}-column{pair}."
            )
        if matches:
            chosen[role] = matches[0]
    if "text" not in chosen and "logits" not in chosen:
        raise InputError(
            f"{file}: none of the columns {listing(names, 20)} has a usual name for texts. "
            "Name it with --text-column, and check that the first row holds the columns' names."
        )
    if "text" in chosen and given["text_pair"] is None:
        second = ("textpair", PAIRS.get(plain(chosen["text"])))
        matches = [name for name in names if plain(name) in second and name not in chosen.values()]
        if len(matches) > 1:
            raise InputError(f"{file}: {listing(matches)} could each be the second text. Use --text-pair-column.")
        if matches:
            chosen["text_pair"] = matches[0]
    _refuse_double_use(chosen, file)
    return chosen


def choose_label_columns(names: list[str], options: AuditedColumns, file: str) -> dict[str, str]:
    """For a file of labels. Its columns may be named as the data's are, or by their usual names."""
    wanted = {
        "id": [plain(options.id_column or "id"), "id"],
        "label": [plain(options.label_column or "label"), *USUAL["label"]],
        "weight": [plain(options.weight_column or "weight"), "weight"],
        "sample": ["sample"],
    }
    chosen = {}
    for role, lines in wanted.items():
        matches = next(filter(None, ([name for name in names if plain(name) in line.split()] for line in lines)), [])
        if len(matches) == 1:
            chosen[role] = matches[0]
        elif matches or role in ("id", "label"):
            fault = f"{listing(matches)} could each be" if matches else f"none of the columns {listing(names, 20)} is"
            raise InputError(f'{file}: {fault} the {role} column. Call one "{role}".')
    return chosen


def _refuse_double_use(chosen: dict[str, str], file: str) -> None:
    roles: dict[str, str] = {}
    for role in ("text", "text_pair", "label", "prediction"):
        if role in chosen and roles.setdefault(chosen[role], role) != role:
            first, second = flag(f"{roles[chosen[role]]}_column"), flag(f"{role}_column")
            raise InputError(f'{file}: {first} and {second} both name "{chosen[role]}". Give each its own column.')


def refuse_overlooked_labels(sample: pl.DataFrame, file: str) -> None:
    """For a file in which no label column was found. `sample` has the first rows of the columns without a role."""
    plausible = []
    for column in sample:
        fields = column.struct.fields if column.dtype == pl.Struct else []
        if inner := [field for field in fields if labelish(field)]:
            raise InputError(
                f'{file}: labels may be in "{inner[0]}" inside the column "{column.name}". '
                "Give them a column of their own, or give --label-column '' if there are none."
            )
        if _NO_LABELS.fullmatch(plain(column.name)) or column.dtype.is_temporal():
            continue
        if labelish(column.name) or (not column.dtype.is_nested() and _could_be_classes(column)):
            plausible.append(column.name)
    if plausible:
        raise InputError(
            f"{file}: no column has a usual name for labels, but {listing(plausible)} could hold them. Name the "
            f"column, as in --label-column {shlex.quote(plausible[0])}, or give --label-column '' if there are none."
        )


def _could_be_classes(column: pl.Series) -> bool:
    values = as_text(column).drop_nulls()
    return not holds_dates(values) and (len(values) < 50 or values.n_unique() < 0.9 * len(values))
