"""Which column plays which role."""

import fnmatch
import re
from collections.abc import Callable, Collection, Iterable
from itertools import chain

from auditor.dataset.label_cells import STATUS_OF_EACH, VERDICTS
from auditor.dataset.likeliest import Fault, doubt_labels, refusal
from auditor.dataset.names import plain
from auditor.dataset.nested import Header
from auditor.dataset.values import as_name
from auditor.errors import InputError, listing
from auditor.records.rows import SLICE
from auditor.settings import AuditedColumns, Columns, flag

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
USUAL = {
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
PAIRS = {
    "premise": "hypothesis",
    "sentence1": "sentence2",
    "question1": "question2",
    "text1": "text2",
    "texta": "textb",
}
MOSTLY_VERDICTS = 0.8  # one mistyped cell must not make every rejected label count
_WRAPPERS = ("value", "name", "responses")
_NOT_BY_PEOPLE = re.compile("predict|suggest|draft|ranking|entit|span|token|option|relation|feature")


def wanted_by(options: Columns) -> Callable[[str], bool]:
    """A test of whether a cell names a text, label or logits column, by which a header is known."""
    given = (options.text_column, options.label_column, options.logits_column)
    names = {plain(name) for name in given if name} | set(" ".join(USUAL["text"] + USUAL["label"]).split())
    return lambda cell: plain(cell) in names


def choose_columns(header: Header, options: Columns, slices_optional: bool) -> dict[str, str]:
    """Each role's column. An option set to the empty string says that the file has no such column."""
    given = {role: getattr(options, f"{role}_column", None) for role in ROLES}
    given |= {SLICE + name: name for name in options.slice_column}
    chosen: dict[str, str] = {}
    faults: dict[str, Fault] = {}
    for role, name in given.items():
        matches = _named(name, header, several=role == "logits") if name else []
        option = "--slice-column or a rule" if role.startswith(SLICE) else flag(f"{role}_column")
        if len(matches) == 1:
            chosen[role] = matches[0]
        elif matches:
            faults[role] = Fault(f"{listing(matches)} could each be what {option} names", matches)
        elif name and not (slices_optional and (role == "prediction" or role.startswith(SLICE))):
            faults[role] = Fault(f'there is no column "{name}", which {option} names', asked=name)
    for role in (role for role in USUAL if given[role] is None):
        matches = _usual(role, header, chosen.values())
        if len(matches) == 1:
            chosen[role] = matches[0]
        elif matches and role in ("id", "text") and matches[0] not in header.columns and given["logits"]:
            continue  # nothing depends on it
        elif matches:
            faults[role] = Fault(f"{listing(matches)} could each be the {role} column", matches)
    if "text" in chosen and given["text_pair"] is None:
        second = ("textpair", PAIRS.get(plain(chosen["text"].rpartition(".")[2])))
        inside, _, _ = chosen["text"].rpartition(".")
        names = header.columns if chosen["text"] in header.columns else header.inner
        matches = [name for name in names if plain(name.removeprefix(inside)) in second and name not in chosen.values()]
        if len(matches) > 1:
            faults["text_pair"] = Fault(f"{listing(matches)} could each be the second text", matches)
        elif matches:
            chosen["text_pair"] = matches[0]
    if "text" not in {*chosen, *faults} and (given["text"] is None or not given["logits"]):
        fact = f"none of the columns {listing(header.columns, 20)} has a usual name for texts"
        faults["text"] = Fault(fact, optional=bool(given["logits"]))
    if given["label"] is None and "label" not in faults and not getattr(options, "labels", None):
        faults |= doubt_labels(header, chosen, faults, options)
    if not all(fault.optional for fault in faults.values()):
        raise refusal(header, faults, chosen, options)
    _refuse_double_use(chosen, header.file)
    return chosen | _acceptance(header, chosen)


def _named(name: str, header: Header, *, several: bool = False) -> list[str]:
    """What a name could mean: a column or a field, as spelt or nearly so, or a field by its last part alone."""
    if name in header.columns:
        return [name]
    if found := [each for each in header.columns if plain(each) == plain(name) and not (several and "*" in name)]:
        return found
    if several and ("," in name or "*" in name):
        parts = [_matching(part, header) if "*" in part else _named(part.strip(), header) for part in name.split(",")]
        return [",".join(chain(*parts))] if all(parts) else []
    if name in header.inner:
        return [name]
    dotted = [each for each in (*header.columns, *header.inner) if "." in each]
    return [each for each in dotted if plain(name) in (plain(each), plain(each.rpartition(".")[2]))]


def _matching(pattern: str, header: Header) -> list[str]:
    wanted = re.compile(".*".join(re.escape(plain(part)) for part in pattern.strip().split("*")))
    return fnmatch.filter(header.columns, pattern.strip()) or [
        name for name in header.columns if wanted.fullmatch(plain(name))
    ]


def _usual(role: str, header: Header, taken: Collection[str]) -> list[str]:
    """By its name, a column for this role or, failing that, a field."""

    def free(names: Iterable[str]) -> list[str]:
        return [name for name in names if not any(name == each or name.startswith(f"{each}.") for each in taken)]

    for line in USUAL[role]:
        found = [name for name in free(header.columns) if plain(name) in line.split() and not header.is_scored(name)]
        if found:
            return found
    if role == "id":
        return []
    dotted = free(dict.fromkeys([*(name for name in header.columns if "." in name or name == "accept"), *header.inner]))
    dotted = [name for name in dotted if not _NOT_BY_PEOPLE.search(name.casefold())]
    if role == "text":
        single = [name for name in dotted if name in header.columns or not header.path(name).listed]
        return [name for name in single if plain(name.rpartition(".")[2]) in USUAL["text"][0].split()]
    found = [name for name in dotted if _holds_answers(name) and not header.is_scored(name)]
    return [name for name in found if not any(other.startswith(f"{name}.") for other in found)]


def _holds_answers(name: str) -> bool:
    """Whether this is where a labelling tool puts what its annotators chose.

    >>> [_holds_answers(each) for each in ("annotations.result.value.choices", "responses.topic.value", "label.user")]
    [True, True, False]
    """
    parts = [plain(part) for part in name.split(".")]
    if parts == ["accept"] or parts[-2:] == ["value", "choices"] or parts[-1] == "responses" != parts[0]:
        return True
    if parts[0] == "responses" and parts[-1] == "value":
        return True
    return [part for part in parts if part not in _WRAPPERS][-1:] in ([each] for each in USUAL["label"][0].split())


def _acceptance(header: Header, chosen: dict[str, str]) -> dict[str, str]:
    if "label" not in chosen:
        return {}
    if chosen["label"] + STATUS_OF_EACH in header.columns:
        return {"acceptance": chosen["label"] + STATUS_OF_EACH}
    free = [name for name in header.columns if plain(name) in VERDICTS and name not in chosen.values()]
    for column in (each for each in header.samples(free) if not each.dtype.is_nested()):
        said = [plain(each) for each in as_name(column).drop_nulls()]
        verdicts = [each for each in said if each in VERDICTS[plain(column.name)]]
        if len(verdicts) >= MOSTLY_VERDICTS * len(said) and set(verdicts) - {"default", "edited"}:
            return {"acceptance": column.name}
    return {}


def choose_label_columns(header: Header, options: AuditedColumns) -> dict[str, str]:
    """For a file of labels. Its columns may be named as the data's are, or by their usual names."""
    wanted = {
        "id": [plain(options.id_column or "id"), "id"],
        "label": [plain(options.label_column or "label"), *USUAL["label"]],
        "weight": [plain(options.weight_column or "weight"), "weight"],
        "sample": ["sample"],
    }
    chosen, names, file = {}, header.columns, header.file
    for role, lines in wanted.items():
        matches = next(filter(None, ([name for name in names if plain(name) in line.split()] for line in lines)), [])
        if role == "id" and len(inside := _named(options.id_column or "data.id", header)) == 1 and "." in inside[0]:
            matches = inside  # a labelling tool gives each task an id of its own, and keeps ours among its data
        elif role == "label" and not matches:
            matches = _named(options.label_column or "", header) or _usual("label", header, ())
        if len(matches) == 1:
            chosen[role] = matches[0]
        elif matches or role in ("id", "label"):
            fault = f"{listing(matches)} could each be" if matches else f"none of the columns {listing(names, 20)} is"
            raise InputError(f'{file}: {fault} the {role} column. Call one "{role}".')
    return chosen | _acceptance(header, chosen)


def _refuse_double_use(chosen: dict[str, str], file: str) -> None:
    roles: dict[str, str] = {}
    for role in ("text", "text_pair", "label", "answer", "prediction"):
        if role in chosen and roles.setdefault(chosen[role], role) != role:
            first, second = flag(f"{roles[chosen[role]]}_column"), flag(f"{role}_column")
            raise InputError(f'{file}: {first} and {second} both name "{chosen[role]}". Give each its own column.')
