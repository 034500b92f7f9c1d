"""Where a file's columns cannot be chosen by name: one message for all that is missing, with the likeliest of each."""

import difflib
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import polars as pl

from auditor.core.errors import AmbiguousInput, InputError, MissingOptions, Options, flag, nearest
from auditor.core.messages import listing
from auditor.core.records.rows import SLICE
from auditor.core.settings import Columns
from auditor.data.columns.model_columns import ModelColumns
from auditor.data.files.dates import holds_dates
from auditor.data.files.names import NameIndex, folded, plain
from auditor.data.files.nested import Header
from auditor.data.files.values import BadValue
from auditor.data.labels.cells import as_labels

_LABEL = re.compile("label|class|categor|intent|target|sentiment|truth|gold|^tag|annot")
_WEAK_LABEL = re.compile("type|topic|kind|reason|queue|emotion")
_TRUTH = re.compile(
    "true|truth|gold|actual|correct(ed)?(label|class|intent|categ)|expected|human|manual|annot|verified|^y$|^accept$"
)
_SCORES = re.compile("logit|prob|score")
_NO_LABELS = re.compile(
    r"(idx|index|row|unnamed[01]|indexlevel\d+|channel|lang|language|locale|region|country|source|split|date|year|month|"
    r"week|day|time|timestamp|created|createdat|logits|probabilities|probs|embeddings?|predictions?|predicted|textpair)"
)
WORDY = 5
"""Letters in a row that has spaces and no equal."""


class Fault(NamedTuple):
    fact: str
    candidates: Sequence[str] = ()  # none means any column
    asked: str = ""  # the name that an option gave in vain
    optional: bool = False  # it is told only beside another, and only if some column fits
    ranked: bool = False  # the candidates stand in the order of their likelihood
    offer_each: bool = False  # every candidate gets a command, and not only the likeliest
    readings: Mapping[str, Options] | None = None  # the commands to offer, where one column's name is not enough


def doubt_labels(
    header: Header, chosen: dict[str, str], faults: dict[str, Fault], options: Columns
) -> dict[str, Fault]:
    """For a file whose label column was not named: is it the one that was found, or is there really none?"""
    if "label" in chosen:
        return doubt_truth(header, chosen, options)
    free = _free_columns(header, chosen)
    free += [
        name
        for name in header.inner
        if header.path(name).column in free and _LABEL.search(plain(name.rpartition(".")[2]))
    ]
    samples = header.samples([name for name in free if not _NO_LABELS.fullmatch(plain(name))])
    texts = _likeliest("text", faults["text"], header, [*free, *header.inner], options)[:1] if "text" in faults else []
    plausible = ModelColumns(header, chosen, options).without(
        each.name for each in samples if each.name not in texts and _could_be_classes(each)
    )
    if not plausible:
        return {}
    return {
        "label": Fault(f"no column has a usual name for labels, but {listing(plausible)} could hold them", plausible)
    }


def _free_columns(header: Header, chosen: dict[str, str]) -> list[str]:
    taken = {name for role, name in chosen.items() if not (role.startswith(SLICE) and _LABEL.search(plain(name)))}
    taken |= set(chosen.get("logits", "").split(","))
    return [name for name in header.columns if name not in taken]


def doubt_truth(header: Header, chosen: dict[str, str], options: Columns) -> dict[str, Fault]:
    """A pipeline calls its own answer `label`, and puts `score` beside it."""
    label, free, decisions = chosen["label"], _free_columns(header, chosen), ModelColumns(header, chosen, options)
    if _TRUTH.search(plain(label)) or not free or header.split(label)[1:]:
        return {}
    is_the_models = label in decisions
    is_suspect = is_the_models or any(plain(name) in ("score", "confidence") for name in free)
    names = [name for name in free if is_suspect or _TRUTH.search(plain(name))]
    own, *others = map(_labels, header.samples([label, *names])) if names else [pl.Series()]
    rivals = decisions.without(
        each.name for each in others if _rivals(own, each, by_name=bool(_TRUTH.search(plain(each.name))))
    )
    if not rivals:
        return {}
    fact = f'"{label}" and {listing(rivals)} differ, and each could be the truth: a model may have written the first'
    if is_the_models:
        fact = f'"{label}" repeats the model\'s own decisions, and {listing(rivals)} could be the truth'
    return {"label": Fault(fact, rivals, ranked=True)}


def _rivals(own: pl.Series, other: pl.Series, *, by_name: bool) -> bool:
    """Whether the other column names the same classes, and for some rows another one."""
    pairs = pl.DataFrame({"own": own, "other": other}).drop_nulls().unique()
    ours, theirs = ({folded(value) for value in pairs[side]} for side in pairs.columns)
    if len(ours & theirs) > len(theirs) / 2 and (by_name or len(theirs) > 1):
        return any(folded(one) != folded(another) for one, another in pairs.rows())
    is_spelt_otherwise = (
        by_name and len(ours) / 2 <= len(theirs) <= 2 * len(ours) and "annotator" not in plain(other.name)
    )
    return is_spelt_otherwise and pairs.height > max(len(ours), len(theirs)) and not theirs <= {"true", "false"}


def _labels(column: pl.Series) -> pl.Series:
    """All null, if the column cannot hold labels."""
    with suppress(BadValue):
        return as_labels(column)
    return pl.Series(column.name, dtype=pl.String).clear(len(column))


def _could_be_classes(column: pl.Series) -> bool:
    if column.dtype.is_temporal():
        return False
    if _LABEL.search(plain(column.name)):
        return True
    if column.dtype.is_nested():
        return False
    values = _labels(column).drop_nulls()
    return not holds_dates(values) and (len(values) < 50 or values.n_unique() < 0.9 * len(values))


def refusal(header: Header, faults: dict[str, Fault], chosen: dict[str, str], options: Columns) -> InputError:
    if ("text" in faults or "label" not in chosen) and _lacks_header(header):
        return InputError(
            f"{header.file} has no header: its first line looks like a row of data. "
            "Add a line above it with the columns' names, such as text and label."
        )
    offered, advice, choices = dict[str, str](), [], list[Mapping[str, Options]]()

    def open_to(role: str) -> list[str]:
        """The columns and fields that could still be offered."""
        names = [name for name in (*header.columns, *header.inner) if name not in (*chosen.values(), *offered.values())]
        return ModelColumns(header, chosen, options).without(names) if role == "label" else names

    faults = {
        role: each
        for role, each in faults.items()
        if not each.optional or _likeliest(role, each, header, open_to(role), options)
    }
    for role, fault in sorted(faults.items(), key=lambda each: each[0] != "text"):
        names = open_to(role)
        if role.startswith(SLICE) or not (ranked := _likeliest(role, fault, header, names, options)):
            shown = [name for name in header.columns if role != "label" or name in names]
            advice.append(
                nearest(fault.asked, shown)
                if fault.asked and shown
                else f"Name it with {flag(f'{role}_column')}, and check that the first row holds the columns' names."
            )
        else:
            advice += [f'Did you mean "{ranked[0][:80]}"?'] * bool(fault.asked)
            offered[option := flag(f"{role}_column")] = ranked[0]
            if fault.readings:
                choices.append(fault.readings)
            elif fault.offer_each:
                names = sorted(dict.fromkeys([*ranked, *fault.candidates]), key=lambda name: plain(name) == "target")
                choices.append({f'The {role} "{name}":': {option: name} for name in names})
    if "label" in faults and not faults["label"].asked and "label" not in chosen:
        advice.append("If there are no labels, give --label-column ''.")
    if len(offered.get("--text-column", "").split()) > 3:
        advice.append("If the first line is a row of data, the header is missing: add one.")
    if "text" in faults and faults["text"].candidates and not faults["text"].readings:
        advice.append("A pair's second text takes --text-pair-column.")
    told = " ".join([f"{header.file}: {'; '.join(fault.fact for fault in faults.values())}.", *advice])
    readings: dict[str, Options] = {"": offered}
    for choice in choices:
        readings = {
            f"{before.replace(':', '.')} {text}".strip(): {**earlier, **more}
            for before, earlier in readings.items()
            for text, more in choice.items()
        }
    if len(readings) > 1:
        return AmbiguousInput(told, readings)
    return (
        MissingOptions(f"{told} The likeliest reading, which you should check, is:", offered)
        if offered
        else InputError(told)
    )


def _lacks_header(header: Header) -> bool:
    """Return whether the columns' names look like their values: one is among them, or is a number like them."""
    if all(name.isdigit() for name in header.columns):  # pandas numbers the columns of a table without names
        return False
    columns = [each.drop_nulls() for each in header.samples(header.columns) if each.dtype == pl.String]
    has_sentence = any(len(each.name.split()) > 2 or not each.name.isascii() for each in columns)
    has_value = any(each.name in each for each in columns)
    has_number = any(each.name.isdigit() and each.str.contains(r"^\d+$").all() for each in columns)
    is_named = any(_LABEL.search(plain(each.name)) and " " not in each.name for each in columns)
    return not is_named and (has_value or (has_sentence and has_number))


def _likeliest(role: str, fault: Fault, header: Header, free: list[str], options: Columns) -> list[str]:
    if fault.ranked:
        return list(fault.candidates)
    names = list(fault.candidates) or free
    if fault.asked:
        by_plain = {plain(name): name for name in names}
        if close := difflib.get_close_matches(plain(fault.asked), by_plain, cutoff=0.75):
            return [by_plain[each] for each in close]
    if role == "text":
        lengths, least = {each.name: _wordiness(each) for each in header.samples(names)}, WORDY * fault.optional
        return sorted(
            (name for name in names if lengths[name] > least or fault.candidates), key=lambda name: -lengths[name]
        )
    if role == "label":
        index = NameIndex(options.classes)
        fits = {each.name: _fit_as_label(each, index) for each in header.samples(names) if _could_be_classes(each)}
        return sorted(fits, key=fits.__getitem__, reverse=True) or list(fault.candidates)
    if role == "logits" and fault.asked:
        scores = [name for name in header.columns if name in free and _SCORES.search(plain(name))]
        return [",".join(scores)] if len(scores) == len(options.classes) > 1 else scores
    return list(fault.candidates)


def _wordiness(column: pl.Series) -> float:
    """Texts are long, made of words, and mostly differ. Words need no spaces in every script."""
    if column.dtype != pl.String or not column.count():
        return 0
    letters = int(column.str.count_matches(r"\p{L}").sum()) / len(column)
    spaced = int(column.str.contains(r"\S\s+\S|[^\x00-\x7f]").sum()) / len(column)
    return float(letters * (0.1 + spaced) * column.n_unique() / len(column))


def _fit_as_label(column: pl.Series, classes: NameIndex) -> tuple[float, ...]:
    values, name = _labels(column).drop_nulls().unique(), plain(column.name)
    known = sum(classes.find(value) is not None for value in values) / max(len(values), 1)
    by_name = 2 * bool(_TRUTH.search(name)) + 2 * bool(_LABEL.search(name)) + bool(_WEAK_LABEL.search(name))
    by_name += bool(_TRUTH.search(name))
    return known > 0.5, by_name, 1 < len(values) < len(column) / 2, not column.dtype.is_float()
