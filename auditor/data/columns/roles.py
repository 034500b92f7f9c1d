"""Chooses the column of each role, by the user's options or by the columns' usual names."""

from collections.abc import Callable, Collection, Iterable

import polars as pl

from auditor.core.messages import InputError, Message, RowText, flag, quoted
from auditor.core.records.rows import NO_LABEL, SLICE
from auditor.core.settings import AuditedColumns, Columns
from auditor.data.columns import rivals
from auditor.data.columns.answers import as_answers
from auditor.data.columns.choice import ColumnChoice, Fault, refusal
from auditor.data.columns.model_columns import is_named_for_predictions, looks_predicted
from auditor.data.columns.tool_columns import acceptance_role, imported_columns, sample_weight_column, usual_fields
from auditor.data.files.names import column_key
from auditor.data.files.nested import Header
from auditor.data.labels.ticks import are_ticks, label_columns

ROLES = (
    "id",
    "text",
    "text_pair",
    "label",
    "logits",
    "embedding",
    "answer",
    "confidence",
    "prediction",
    "weight",
    "stratum",
)
# Two names of a role's first line in one file are a tie. Its second line counts only where the first finds nothing.
USUAL_NAMES = {
    "id": ["id"],
    "text": [
        "text sentence review utterance message content body tweet question query premise "
        "sentence1 question1 text1 texta",
        "texts comment document description input reviewtext reviewbody commenttext messagetext tickettext",
    ],
    "label": [
        "label labels category intent class target sentiment goldlabel truelabel groundtruth",
        "labeltext labelname labelid classname classlabel categoryname intentname ytrue",
    ],
}
_SECOND_TEXTS = {
    "premise": "hypothesis",
    "sentence1": "sentence2",
    "question1": "question2",
    "text1": "text2",
    "texta": "textb",
}


def column_name_matcher(options: Columns) -> Callable[[str], bool]:
    """Return a test of whether a cell names a text, label or logits column. A file's header is found by it."""
    given = (options.text_column, options.label_column, options.logits_column)
    usual = " ".join(USUAL_NAMES["text"] + USUAL_NAMES["label"]).split()
    names = {*usual, *(column_key(name) for name in given if name)}
    return lambda cell: column_key(cell) in names


def choose_columns(header: Header, options: Columns, slices_optional: bool, label_optional: bool) -> dict[str, str]:
    """Return each role's column. An option set to the empty string says that the file has no such column."""
    given = {role: getattr(options, f"{role}_column", None) for role in ROLES}
    given |= {SLICE + name: name for name in options.slice_column}
    if label_optional and not _match_label(str(given["label"]), header):
        given["label"] = None
    if isinstance(options, AuditedColumns) and given["weight"] is None and not given["stratum"]:
        given["weight"] = sample_weight_column(header)
    choice = ColumnChoice(header, options, {})
    for role, name in given.items():
        if name:
            is_optional = slices_optional and (role == "prediction" or role.startswith(SLICE))
            _choose_given(choice, role, name, is_optional)
    for role in USUAL_NAMES:
        if given[role] is None:
            _choose_usual(choice, role)
    _complete_text(choice)
    if given["label"] is None and "label" not in choice.faults and not getattr(options, "labels", None):
        find_fault = rivals.rival_truth_fault if "label" in choice.chosen else rivals.unnamed_labels_fault
        if fault := find_fault(choice):
            choice.faults["label"] = fault
    if not all(fault.optional for fault in choice.faults.values()):
        raise refusal(choice)
    _refuse_double_use(choice.chosen, header.file)
    return choice.chosen | acceptance_role(header, choice.chosen)


def _choose_given(choice: ColumnChoice, role: str, name: str, is_optional: bool) -> None:
    if role == "label":
        matches = _match_label(name, choice.header)
    elif role in ("logits", "text") or (role == "prediction" and choice.options.multi_label):
        matches = choice.header.find_list(name)
    else:
        matches = choice.header.find(name)
    option = "--slice-column or a rule" if role.startswith(SLICE) else flag(f"{role}_column")
    if len(matches) == 1:
        choice.chosen[role] = matches[0]
    elif matches:
        choice.faults[role] = rivals.tie_fault(matches, f"what {option} names")
    elif not is_optional:
        template = f"there is no column $column, which {option} names"
        message = Message("no_such_column", template, column=quoted(name))
        choice.faults[role] = Fault(message, requested=name)


def _choose_usual(choice: ColumnChoice, role: str) -> None:
    header, options = choice.header, choice.options
    matches = _usual_columns(role, header, choice.chosen.values())
    if role == "label":
        matches = _with_ticks(matches, choice)
        matches += rivals.rival_labels(choice, matches)
    if len(matches) == 1:
        choice.chosen[role] = matches[0]
    elif matches and role == "label":
        choice.faults[role] = rivals.tied_labels_fault(matches, choice)
    elif matches and (matches[0] in header.columns or not options.logits_column):  # logged scores need no such field
        offers_pairs = role == "text" and options.text_pair_column is None
        readings = rivals.text_readings(header, matches) if offers_pairs else None
        choice.faults[role] = rivals.tie_fault(matches, f"the {role} column")._replace(readings=readings)


def _complete_text(choice: ColumnChoice) -> None:
    """Choose the second text of a pair, and record a fault if the text is missing or may not be the model's input."""
    header, options, chosen, faults = choice.header, choice.options, choice.chosen, choice.faults
    if "text" in chosen and options.text_pair_column is None:
        matches = _text_pair_columns(header, chosen)
        if len(matches) > 1:
            faults["text_pair"] = rivals.tie_fault(matches, "the second text")
        elif matches:
            chosen["text_pair"] = matches[0]
        elif options.text_column is None and (fault := rivals.rival_text_fault(choice)):
            faults["text"] = fault
    if "text" not in {*chosen, *faults} and (options.text_column is None or not options.logits_column):
        template = "none of the columns $columns has a usual name for texts"
        message = Message("text_column_not_found", template, columns=RowText(*header.columns, most=20))
        faults["text"] = Fault(message, optional=bool(options.logits_column))
    is_missing = "text" in faults and not faults["text"].optional and not faults["text"].candidates
    names_a_list = options.text_column and "text" in chosen and _holds_lists(header, chosen["text"])
    if (is_missing or names_a_list) and (fault := rivals.chat_fault(header, options.text_column)):
        faults["text"] = fault


def _holds_lists(header: Header, name: str) -> bool:
    if len(header.split(name)) > 1:
        return False
    return header.path(name).is_in_list or any(field.startswith(f"{name}.last_user.") for field in header.fields)


def _text_pair_columns(header: Header, chosen: dict[str, str]) -> list[str]:
    parent, _, first = chosen["text"].rpartition(".")
    second = ("textpair", _SECOND_TEXTS.get(column_key(first)))
    names = header.columns if chosen["text"] in header.columns else header.fields
    return [name for name in names if column_key(name.removeprefix(parent)) in second and name not in chosen.values()]


def _with_ticks(matches: list[str], choice: ColumnChoice) -> list[str]:
    """Return the `matches` or, without any, the columns of ticks as one match. A sheet with `none` may have both."""
    free = [name for name in choice.free_columns() if "," not in name]
    if not (ticks := label_columns(free, [*choice.options.classes, *choice.options.label_map])):
        return matches
    if not choice.options.multi_label and (matches or not are_ticks(choice.header.first_values(ticks))):
        return matches
    matches = [name for name in matches if name not in ticks]
    is_sheet = [column_key(name) for name in matches] == ["label"] and NO_LABEL in map(column_key, ticks)
    return [",".join([*matches, *ticks])] if is_sheet or not matches else matches


def _match_label(name: str, header: Header) -> list[str]:
    """Like `Header.find_list`, but a list gains any column `none`, and a field of the model's must be named in full."""
    if name not in header.columns and ("," in name or "*" in name):
        none = [column for column in header.columns if column_key(column) == NO_LABEL]
        return [",".join(dict.fromkeys([*match.split(","), *none])) for match in header.find_list(name)]
    matches = header.find(name)
    return [match for match in matches if column_key(match) == column_key(name) or not looks_predicted(match, header)]


def _usual_columns(role: str, header: Header, taken: Collection[str]) -> list[str]:
    """Return the columns that have a usual name for the role or, failing those, such fields."""

    def free(names: Iterable[str]) -> list[str]:
        return [name for name in names if not any(name == used or name.startswith(f"{used}.") for used in taken)]

    columns = free(header.columns)
    for line in USUAL_NAMES[role]:
        if names := [name for name in columns if column_key(name) in line.split() and not header.is_scored(name)]:
            return names
    if role == "id":
        return []
    flattened = [name for name in columns if "." in name or name == "accept"]
    return usual_fields(role, header, free(dict.fromkeys([*flattened, *header.fields])), USUAL_NAMES[role][0].split())


def choose_label_columns(header: Header, options: AuditedColumns) -> dict[str, str]:
    """Return each role's column in a file of labels. They may be named as the data's are, or have usual names."""
    given_label = _match_label(options.label_column, header) if options.label_column else []
    # A labelling tool gives each task an id of its own, and keeps ours among its data.
    ids = [name for name in header.find(options.id_column or "data.id") if "." in name]
    if len(ids) != 1:
        ids = imported_columns(header, options.id_column or "id") or imported_columns(header, "id")
    matches = {
        "id": ids,
        "label": _with_ticks(given_label or _usual_label_columns(header), ColumnChoice(header, options, {})),
        "weight": imported_columns(header, options.weight_column or "weight") or imported_columns(header, "weight"),
        "sample": imported_columns(header, "sample"),
    }
    chosen = {role: names[0] for role, names in matches.items() if names}
    chosen |= _choose_label_file_texts(header, options, chosen)
    for role, names in matches.items():
        if len(names) > 1:
            template = '$file: $columns could each be the $role column. Call one "$role".'
            raise InputError("tied_columns", template, file=header.file, role=role, columns=RowText(*names))
        is_needed = role == "label" or (role == "id" and ("text" not in chosen or "sample" in chosen))
        if is_needed and not names:
            others = RowText(*(name for name in header.columns if not is_named_for_predictions(name)), most=20)
            template = '$file: none of the columns $columns is the $role column. Call one "$role".'
            raise InputError("label_file_lacks_column", template, file=header.file, role=role, columns=others)
    if not given_label and (fault := rivals.rival_truth_fault(ColumnChoice(header, options, chosen))):
        template = "$file: $fault. Name the truth with --label-column."
        raise InputError(fault.message.kind, template, file=header.file, fault=fault.message)
    return chosen | acceptance_role(header, chosen)


def _usual_label_columns(header: Header) -> list[str]:
    """Return the usual label columns, preferring filled ones: a tool returns a sheet's empty column beside its own."""
    usual = _usual_columns("label", header, ())
    if len(usual) < 2:
        return usual
    filled = [column.name for column in header.first_values(usual) if as_answers(column).count()]
    return [name for name in filled if column_key(name) == "label"] or filled or usual


def _choose_label_file_texts(header: Header, options: AuditedColumns, chosen: dict[str, str]) -> dict[str, str]:
    names = [*header.find(options.text_column or "text"), *_usual_columns("text", header, chosen.values())]
    texts = [column.name for column in header.first_values(names) if column.dtype == pl.String]
    if not (texts := [name for name in texts if name not in chosen.values()]):
        return {}
    seconds = header.find(options.text_pair_column) if options.text_pair_column else []
    seconds += _text_pair_columns(header, {"text": texts[0]})
    return {"text": texts[0], "text_pair": seconds[0]} if seconds else {"text": texts[0]}


def _refuse_double_use(chosen: dict[str, str], file: str) -> None:
    role_of: dict[str, str] = {}
    for role in ("text", "text_pair", "label", "answer", "prediction"):
        if role in chosen and (earlier := role_of.setdefault(chosen[role], role)) != role:
            both = f"{flag(f'{earlier}_column')} and {flag(f'{role}_column')}"
            template = f"$file: {both} both name $column. Give each its own column."
            raise InputError("column_in_two_roles", template, file=file, column=quoted(chosen[role]))
