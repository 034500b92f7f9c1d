"""Which column plays which role."""

import fnmatch
import re
from collections.abc import Callable, Collection, Iterable
from itertools import chain

import polars as pl

from auditor.core.errors import InputError, flag
from auditor.core.messages import listing
from auditor.core.records.rows import NO_LABEL, SLICE
from auditor.core.settings import AuditedColumns, Columns
from auditor.data.columns.answers import as_answers
from auditor.data.columns.inputs import chat_turns, doubt_text, two_texts
from auditor.data.columns.label_rivals import rival_labels
from auditor.data.columns.likeliest import Fault, doubt_labels, doubt_truth, refusal
from auditor.data.columns.model_columns import ModelColumns, is_named_for_decisions
from auditor.data.columns.tool_columns import GROUND_TRUTH, acceptance, kept_column, sample_weights, tools_answers
from auditor.data.files.names import plain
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
_WRAPPERS = ("value", "name", "responses")
_NOT_BY_PEOPLE = re.compile(
    r"predict|suggest|draft|ranking|entit|span|token|option|relation|feature|annotations\.ground"
)


def wanted_by(options: Columns) -> Callable[[str], bool]:
    """A test of whether a cell names a text, label or logits column, by which a header is known."""
    given = (options.text_column, options.label_column, options.logits_column)
    names = {plain(name) for name in given if name} | set(" ".join(USUAL["text"] + USUAL["label"]).split())
    return lambda cell: plain(cell) in names


def choose_columns(header: Header, options: Columns, slices_optional: bool, label_optional: bool) -> dict[str, str]:
    """Each role's column. An option set to the empty string says that the file has no such column."""
    given = {role: getattr(options, f"{role}_column", None) for role in ROLES}
    given |= {SLICE + name: name for name in options.slice_column}
    if label_optional and not _named_label(str(given["label"]), header, options):
        given["label"] = None
    if isinstance(options, AuditedColumns) and given["weight"] is None and not given["stratum"]:
        given["weight"] = sample_weights(header)
    chosen: dict[str, str] = {}
    faults: dict[str, Fault] = {}
    for role, name in given.items():
        several = role in ("logits", "text") or (role == "prediction" and options.multi_label)
        matches = _named(name, header, several=several) if name else []
        matches = _named_label(name, header, options) if name and role == "label" else matches
        option = "--slice-column or a rule" if role.startswith(SLICE) else flag(f"{role}_column")
        if len(matches) == 1:
            chosen[role] = matches[0]
        elif matches:
            faults[role] = Fault(f"{listing(matches)} could each be what {option} names", matches)
        elif name and not (slices_optional and (role == "prediction" or role.startswith(SLICE))):
            faults[role] = Fault(f'there is no column "{name}", which {option} names', asked=name)
    for role in (role for role in USUAL if given[role] is None):
        matches = _usual(role, header, chosen.values())
        matches = _with_ticks(matches, header, options, chosen.values()) if role == "label" else matches
        matches += rival_labels(header, matches, chosen, options) if role == "label" else []
        if len(matches) == 1:
            chosen[role] = matches[0]
        elif matches and role in ("id", "text") and matches[0] not in header.columns and given["logits"]:
            continue  # nothing depends on it
        elif matches and role == "label":
            faults[role] = _tied_labels(matches, ModelColumns(header, chosen, options))
        elif matches:
            faults[role] = Fault(f"{listing(matches)} could each be the {role} column", matches)
            if role == "text" and given["text_pair"] is None:
                faults[role] = faults[role]._replace(readings=two_texts(header, matches[0], matches[1:]).readings)
    if "text" in chosen and given["text_pair"] is None:
        matches = _second_texts(header, chosen)
        if len(matches) > 1:
            faults["text_pair"] = Fault(f"{listing(matches)} could each be the second text", matches)
        elif matches:
            chosen["text_pair"] = matches[0]
        elif given["text"] is None:
            faults |= doubt_text(header, chosen)
    if "text" not in {*chosen, *faults} and (given["text"] is None or not given["logits"]):
        fact = f"none of the columns {listing(header.columns, 20)} has a usual name for texts"
        faults["text"] = Fault(fact, optional=bool(given["logits"]))
    is_unfound = "text" in faults and not faults["text"].optional and not faults["text"].candidates
    if is_unfound or (given["text"] and "text" in chosen and _is_listed(header, chosen["text"])):
        faults |= chat_turns(header, given["text"])
    if given["label"] is None and "label" not in faults and not getattr(options, "labels", None):
        faults |= doubt_labels(header, chosen, faults, options)
    if not all(fault.optional for fault in faults.values()):
        raise refusal(header, faults, chosen, options)
    _refuse_double_use(chosen, header.file)
    return chosen | acceptance(header, chosen)


def _is_listed(header: Header, name: str) -> bool:
    """Return whether the column or field has a list in each row."""
    if header.split(name)[1:]:
        return False
    return header.path(name).listed or any(each.startswith(f"{name}.last_user.") for each in header.inner)


def _tied_labels(names: list[str], decisions: ModelColumns) -> Fault:
    others = decisions.without(names) or names
    if others == names:
        return Fault(f"{listing(names)} could each be the label column", names, offer_each=True)
    return Fault(
        f"the model's own decisions are in {listing(name for name in names if name not in others)}",
        others,
        offer_each=True,
    )


def _second_texts(header: Header, chosen: dict[str, str]) -> list[str]:
    inside, _, first = chosen["text"].rpartition(".")
    second = ("textpair", PAIRS.get(plain(first)))
    names = header.columns if chosen["text"] in header.columns else header.inner
    return [name for name in names if plain(name.removeprefix(inside)) in second and name not in chosen.values()]


def _with_ticks(found: list[str], header: Header, options: Columns, taken: Collection[str]) -> list[str]:
    """A column for each label serves where no column lists them. A sheet with a column `none` may have both."""
    if found and not options.multi_label:
        return found
    used = {name for each in taken for name in header.split(each)}
    free = [name for name in header.columns if name not in used and "," not in name]
    ticks = label_columns(free, [*options.classes, *options.label_map])
    if ticks and not options.multi_label and not are_ticks(header.samples(ticks)):
        return found
    found = [name for name in found if name not in ticks]
    is_sheet = [plain(name) for name in found] == ["label"] and NO_LABEL in map(plain, ticks)
    return [",".join([*found, *ticks])] if ticks and (is_sheet or not found) else found


def _named_label(name: str, header: Header, options: Columns) -> list[str]:
    """A field of the model's, such as prediction.label, must be named in full."""
    if name not in header.columns and ("," in name or "*" in name):
        none = [each for each in header.columns if plain(each) == NO_LABEL]
        return [",".join(dict.fromkeys([*each.split(","), *none])) for each in _named(name, header, several=True)]
    return [
        each
        for each in _named(name, header)
        if plain(each) == plain(name) or not (is_named_for_decisions(each) or header.is_scored(each))
    ]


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
    dotted = [name for name in dotted if not _NOT_BY_PEOPLE.search(name.casefold()) and not header.path(name).is_turn]
    if role == "text" and "source" in header.columns and any(name.endswith(GROUND_TRUTH) for name in dotted):
        return ["source"]
    if role == "text":
        single = [name for name in dotted if name in header.columns or not header.path(name).listed]
        single = [name for name in single if not any(other.startswith(f"{name}.") for other in header.inner)]
        return [name for name in single if plain(name.rpartition(".")[2]) in USUAL["text"][0].split()]
    dotted = [name for name in dotted if not (is_named_for_decisions(name) or header.is_scored(name))]
    found = tools_answers(dotted) or [name for name in dotted if _is_named_for_labels(name)]
    return [name for name in found if not any(other.startswith(f"{name}.") for other in found)]


def _is_named_for_labels(field: str) -> bool:
    """
    >>> [_is_named_for_labels(each) for each in ("meta.intent.name", "label.user")]
    [True, False]
    """
    parts = [plain(part) for part in field.split(".") if plain(part) not in _WRAPPERS]
    return bool(parts) and parts[-1] in USUAL["label"][0].split()


def choose_label_columns(header: Header, options: AuditedColumns) -> dict[str, str]:
    """For a file of labels. Its columns may be named as the data's are, or by their usual names."""
    named_label = _named_label(options.label_column, header, options) if options.label_column else []
    # A labelling tool gives each task an id of its own, and keeps ours among its data.
    inner_id = [name for name in _named(options.id_column or "data.id", header) if "." in name]
    found = {
        "id": inner_id[:1] * (len(inner_id) == 1)
        or kept_column(header, options.id_column or "id")
        or kept_column(header, "id"),
        "label": _with_ticks(named_label or _label_file_labels(header), header, options, ()),
        "weight": kept_column(header, options.weight_column or "weight") or kept_column(header, "weight"),
        "sample": kept_column(header, "sample"),
    }
    chosen = {role: names[0] for role, names in found.items() if names}
    chosen |= _label_file_texts(header, options, chosen)
    for role, names in found.items():
        is_needed = role == "label" or (role == "id" and ("text" not in chosen or "sample" in chosen))
        if len(names) > 1 or (is_needed and not names):
            others = listing((name for name in header.columns if not is_named_for_decisions(name)), 20)
            fault = f"{listing(names)} could each be" if names else f"none of the columns {others} is"
            raise InputError(f'{header.file}: {fault} the {role} column. Call one "{role}".')
    if not named_label and (doubt := doubt_truth(header, chosen, options)):
        raise InputError(f"{header.file}: {doubt['label'].fact}. Name the truth with --label-column.")
    return chosen | acceptance(header, chosen)


def _label_file_labels(header: Header) -> list[str]:
    """A sheet's own empty column comes back from a tool beside the one that was filled in."""
    usual = _usual("label", header, ())
    filled = [each.name for each in header.samples(usual) if as_answers(each).count()] if usual[1:] else usual
    return [name for name in filled if plain(name) == "label"] or filled or usual


def _label_file_texts(header: Header, options: AuditedColumns, chosen: dict[str, str]) -> dict[str, str]:
    names = [*_named(options.text_column or "text", header), *_usual("text", header, chosen.values())]
    texts = [
        each.name for each in header.samples(names) if each.dtype == pl.String and each.name not in chosen.values()
    ]
    if not texts:
        return {}
    seconds = _named(options.text_pair_column, header) if options.text_pair_column else []
    return dict(
        zip(("text", "text_pair"), [texts[0], *seconds, *_second_texts(header, {"text": texts[0]})], strict=False)
    )


def _refuse_double_use(chosen: dict[str, str], file: str) -> None:
    roles: dict[str, str] = {}
    for role in ("text", "text_pair", "label", "answer", "prediction"):
        if role in chosen and roles.setdefault(chosen[role], role) != role:
            first, second = flag(f"{roles[chosen[role]]}_column"), flag(f"{role}_column")
            raise InputError(f'{file}: {first} and {second} both name "{chosen[role]}". Give each its own column.')
