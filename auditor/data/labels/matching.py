"""What a file's labels mean in the model's classes."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from auditor.core.errors import AmbiguousInput, InputError, nearest
from auditor.core.messages import Note, listing
from auditor.core.records.rows import UNKNOWN, UNLABELLED
from auditor.data.coded import LabelSet
from auditor.data.files.names import MAX_CLASSES, NameIndex, folded, integer_of, natural_order, plain, tidy
from auditor.data.labels.agreement import Predictions, beats_chance, best_classes, confusion, map_options
from auditor.data.labels.cells import (
    DISPUTED,
    NOT_ACCEPTED,
    REJECTED,
    SEVERAL,
    UNSURE,
    fits_no_class,
    is_blank,
    is_no_label,
)
from auditor.data.labels.multilabel import refuse_label_lists, refuse_several_labels
from auditor.data.labels.numbers import ask_about_minus, ask_about_shares, refuse_signed
from auditor.data.labels.shares import is_fraction, range_target

_SET_ASIDE = {
    NOT_ACCEPTED: "that an annotator skipped, ignored or discarded",
    DISPUTED: "on which the annotators disagree",
    SEVERAL: "with several labels",
}


@dataclass(frozen=True)
class LabelMap:
    index: dict[str, int]  # each label of the file: its class's index, UNLABELLED or UNKNOWN
    notes: list[Note]
    rejected: dict[str, int] = field(default_factory=dict)  # each rejected label: the class that its rows are not
    sets: dict[str, LabelSet | None] = field(default_factory=dict)  # with several labels a row, those of each cell
    unanswered: Collection[str] = ()  # cells that somebody filled in without settling any label


def _named(label: str, label_names: list[str] | None) -> str:
    number = integer_of(label) if label_names else None
    return label_names[number] if label_names and number is not None and 0 <= number < len(label_names) else label


def _targets(labels: Iterable[str], label_map: dict[str, str], label_names: list[str] | None) -> dict[str, str]:
    """What --label-map says of each label that it covers, by its name in the metadata or as the file has it."""
    keys, targets = NameIndex(label_map), list(label_map.values())
    found = {}
    for label in labels if label_map else ():
        for spelling in (_named(label, label_names), label):
            if (position := keys.find(spelling)) is not None:
                found[label] = targets[position]
                break
        else:
            if (target := range_target(label, label_map)) is not None:
                found[label] = target
    return found


def _match(
    labels: list[str],
    classes: Sequence[str],
    label_map: dict[str, str],
    file: str,
    label_names: list[str] | None,
    reordered: bool,
) -> LabelMap:
    names, index = NameIndex(classes), dict[str, int]()
    mapped = _targets(labels, label_map, label_names)
    for label, target in mapped.items():
        position = names.find(target) if target.strip() else UNLABELLED
        if position is None:
            raise InputError(f'{map_options([(label, target)])}: "{target}" is not a class. {nearest(target, classes)}')
        index[label] = position
    rest = [label for label in labels if label not in mapped]
    for label in rest:
        name = _named(label, label_names)
        position = names.find(name)
        index[label] = position if position is not None else UNLABELLED if is_no_label(name) else UNKNOWN
    notes: list[Note] = []
    if label_names and labels:
        notes.append("The file's numbers were read as the class names in its Hugging Face metadata.")
    elif numbers := _read_numbers({label: index[label] for label in rest}, classes, file, bool(mapped), reordered):
        index |= numbers
        notes.append(f"Numbers were read as the model's classes: {_pairs(numbers, classes)}.")
        rest = [label for label in rest if label not in numbers]
    named = {_named(label, label_names): index[label] for label in rest if index[label] >= 0}
    if respelt := {name: position for name, position in named.items() if name != classes[position]}:
        notes.append(f"Names were matched ignoring case, spaces and decimals: {_pairs(respelt, classes)}.")
    if renamed := {label: index[label] for label in mapped if index[label] >= 0}:
        notes.append(f"--label-map gave: {_pairs(renamed, classes)}.")
    unlabelled = [label for label in labels if index[label] == UNLABELLED]
    if blank := [label for label in unlabelled if not label.startswith(tuple(_SET_ASIDE))]:
        notes.append(f"Rows marked {listing(blank)} count as unlabelled.")
    return LabelMap(index, notes)


def _read_numbers(
    by_name: dict[str, int], classes: Sequence[str], file: str, guided: bool, reordered: bool
) -> dict[str, int]:
    """The labels that are numbers and mean another class than their spelling finds. Most often they are indices."""
    numbers = {label: n for label in by_name if by_name[label] != UNLABELLED and (n := integer_of(label)) is not None}
    words = [label for label in by_name if label not in numbers or folded(label).isalpha()]
    if not numbers or any(by_name[label] >= 0 for label in words):
        return {}  # among class names, a stray 7 is no index
    values = [int(folded(name)) if re.fullmatch(r"-?[0-9]{1,18}", folded(name)) else None for name in classes]
    by_value = {value: i for i, value in enumerate(values) if value is not None}
    shared = {value for value, count in Counter(values).items() if count > 1}
    as_names = {
        label: by_name[label] if by_name[label] >= 0 or n in shared else by_value.get(n, UNKNOWN)
        for label, n in numbers.items()
    }
    as_indices = {label: n if 0 <= n < len(classes) else UNKNOWN for label, n in numbers.items()}
    if max(as_names.values()) < 0:
        if min(numbers.values()) == 1 and max(numbers.values()) == len(classes) and not guided:
            raise InputError(
                f"{file}: the numbers run from 1 to {len(classes)}, and the model counts its {len(classes)} classes "
                f"from 0. If 1 is the first class, add:\n  {_options({k: n - 1 for k, n in numbers.items()}, classes)}"
            )
        return {label: position for label, position in as_indices.items() if position >= 0}
    settled = min(as_names.values()) >= 0 and (
        guided or None in values or (reordered and set(values) == set(range(len(values))))
    )
    if as_names != as_indices and min(as_indices.values()) >= 0 and not settled:
        raise InputError(
            f"{file}: the model's class names are numbers too ({listing(classes)}), so {listing(numbers)} could be "
            f"names or positions. For names, add:\n  {_options(as_names, classes)}\n"
            f"For positions, counted from 0, add:\n  {_options(as_indices, classes)}"
        )
    return {label: position for label, position in as_names.items() if position != by_name[label]}


def _options(index: dict[str, int], classes: Sequence[str]) -> str:
    return map_options((label, classes[position] if position >= 0 else "") for label, position in index.items())


def _pairs(index: dict[str, int], classes: Sequence[str], most: int = 5) -> str:
    shown = ", ".join(f'"{label[:80]}" is "{classes[position]}"' for label, position in list(index.items())[:most])
    return shown if len(index) <= most else f"{shown}, ... ({len(index)})"


def _refuse_too_many(count: int, file: str, role: str) -> None:
    if count > 10 * MAX_CLASSES:
        raise InputError(
            f"{file}: the {role} column has {count:,} different values, and the limit is {MAX_CLASSES:,} classes. "
            f"Name the column of classes with --{role}-column."
        )


def resolve_labels(
    counts: dict[str, int],
    classes: Sequence[str],
    label_map: dict[str, str],
    *,
    file: str,
    label_names: list[str] | None,
    predictions: Predictions | None = None,
    reordered: bool = False,
) -> LabelMap:
    """Match a file's distinct labels with the classes. `predictions` is called only to word a refusal.

    Classes of logged scores may be `reordered`: 0,2,1 then says in which place each label's score stands.
    """
    _refuse_too_many(len(counts), file, "label")
    names = sorted({label.removeprefix(REJECTED) for label in counts}, key=natural_order)
    found = _with_rejected(_match(names, classes, label_map, file, label_names, reordered), counts, len(classes))
    given = [label for label in counts if found.index[label] != UNLABELLED and not fits_no_class(label)]
    unknown = sorted((label for label in given if found.index[label] == UNKNOWN), key=lambda k: (-counts[k], k))
    rows, labelled = sum(counts[label] for label in unknown), sum(counts[label] for label in given)
    refuse_label_lists(counts, file)
    for mark, which in _SET_ASIDE.items():
        if aside := sum(rows for label, rows in counts.items() if label.startswith(mark)):
            found.notes.append(f"Rows {which} count as unlabelled: {aside:,} in {file}.")
    refuse_several_labels({label: counts[label] for label in unknown}, [*classes, *counts], labelled // 20, file)
    if any(map(is_fraction, unknown)):
        ask_about_shares({label: counts[label] for label in given}, classes, file, predictions)
    if not label_names and not _targets(counts, label_map, None):
        refuse_signed(counts, classes, found.index, file)
    if 2 * rows > labelled:
        names = [_named(label, label_names) for label in unknown]
        fault = (
            f"{file}: {rows:,} of {labelled:,} labelled rows have a label that the model does not know: "
            f"{listing(names)}. The model's classes are: {listing(classes)}."
        )
        raise _unknown_labels(fault, counts, classes, label_names, predictions)
    return found


def _with_rejected(found: LabelMap, labels: Collection[str], classes: int) -> LabelMap:
    """`found` has each rejected label under its bare name. To reject one of two classes is to choose the other."""
    places = {label: found.index[label.removeprefix(REJECTED)] for label in labels}
    rejected = {label: place for label, place in places.items() if label.startswith(REJECTED)}
    index, known = places | dict.fromkeys(rejected, UNLABELLED), {k: at for k, at in rejected.items() if at >= 0}
    if classes == 2:
        return LabelMap(index | {label: 1 - place for label, place in known.items()}, found.notes)
    return LabelMap(index, found.notes, known)


def _unknown_labels(
    fault: str,
    counts: dict[str, int],
    classes: Sequence[str],
    label_names: list[str] | None,
    predictions: Predictions | None,
) -> InputError:
    """Return the refusal, with a mapping only if it gives each label a class of its own and clearly beats chance.

    A mapping is chosen to agree with the model, so one that merges labels would hide the model's errors.
    """
    spelling = {
        label: tidy(_named(label, label_names))
        for label in sorted(counts, key=natural_order)
        if not (is_no_label(label) or fits_no_class(label))
    }
    groups = {folded(name): name for name in spelling.values()}
    advice = "Map them with --label-map file_label=model_label, or name another column with --label-column."
    if predictions is None or len(groups) > len(classes):
        return InputError(f"{fault} {advice}")
    raw, predicted = predictions()
    place = {key: i for i, key in enumerate(groups)}
    rows = np.array([place[folded(spelling[label])] if label in spelling else -1 for label in raw], dtype=np.int64)
    table = confusion(rows[rows >= 0], np.asarray(predicted)[rows >= 0], (len(groups), len(classes)))
    if not table.any():
        return InputError(f"{fault} {advice}")
    if not beats_chance(table):
        return InputError(f"{fault} No mapping agrees clearly with its predictions, so check --model too. {advice}")
    best, names = best_classes(table), list(groups.values())
    unseen = [name for name, row in zip(names, table, strict=True) if not row.any()]
    agreement = f"{table[np.arange(len(best)), best].sum() / table.sum():.0%} of {table.sum():,} rows"
    if unseen:
        agreement += f", none labelled {listing(unseen)}"
    pairs = [f"{name}={classes[index]}" for name, index in zip(names, best.tolist(), strict=True)]
    description = f"This mapping agrees best with its predictions ({agreement}). Check it before you use it:"
    return AmbiguousInput(fault, {description: {"--label-map": pairs}})


def resolve_predictions(
    values: Iterable[str],
    classes: Sequence[str],
    label_map: dict[str, str],
    *,
    file: str,
    label_names: list[str] | None,
    reordered: bool = False,
) -> LabelMap:
    """Match logged predictions with the classes. The model's own names stand; others are read as labels are."""
    distinct = set(values)
    _refuse_too_many(len(distinct), file, "prediction")
    logged = sorted(distinct, key=natural_order)
    if distinct <= set(classes) and any(integer_of(value) is None for value in distinct):
        label_map, label_names = {}, None
    numbered = any(integer_of(value) is not None for value in logged)
    found = _match(logged, classes, label_map, f"{file}, predictions", label_names if numbered else None, reordered)
    index = found.index | {value: UNKNOWN for value in logged if found.index[value] < 0 and is_blank(value)}
    unknown = [value for value in logged if index[value] == UNKNOWN]
    if unknown and max(index.values()) < 0:
        raise InputError(
            f"{file}: no logged prediction is a class of the model: {listing(unknown)}. The classes are: "
            f"{listing(classes)}. Map them with --label-map, or name another column with --prediction-column."
        )
    return LabelMap(index, [f"Logged predictions: {note}" for note in found.notes])


def classes_from_labels(
    counts: dict[str, int], label_map: dict[str, str], *, file: str, label_names: list[str] | None
) -> list[str]:
    """The classes where no model names them, each in its most common spelling, in the order of their names."""
    _refuse_too_many(len(counts), file, "label")
    refuse_label_lists(counts, file)
    mapped = _targets(counts, label_map, label_names)
    if not label_names:
        unmapped = {label: rows for label, rows in counts.items() if label not in mapped}
        ask_about_minus(counts, mapped, file)
        ask_about_shares({label: rows for label, rows in unmapped.items() if not is_no_label(label)}, None, file, None)
    spellings: dict[str, Counter[str]] = defaultdict(Counter)
    for label, count in counts.items():
        name = tidy(mapped.get(label, _named(label, label_names)))
        is_class = plain(name) in UNSURE or not (is_no_label(name) or fits_no_class(name))
        if name and (is_class or label in mapped):
            spellings[folded(name)][name] += count
    classes = sorted(
        (min(each, key=lambda name: (-each[name], name)) for each in spellings.values()), key=natural_order
    )
    rows = sum(each.total() for each in spellings.values())
    alone = sum(each.total() == 1 for each in spellings.values())
    sizes = {name: spellings[folded(name)].total() for name in classes if name not in mapped.values()}
    refuse_several_labels(sizes, classes, rows // 100, file)
    other = "Name the column of classes with --label-column"
    if len(classes) < 2:
        has = f"only the class {listing(classes)}" if classes else "no labels"
        minus = " If -1 is a class, add --label-map -1=negative." if any(folded(k) == "-1" for k in counts) else ""
        raise InputError(f"{file} has {has}, and without a model two are needed. {other}, or give --model.{minus}")
    if len(classes) > MAX_CLASSES:
        raise InputError(f"{file} has {len(classes):,} different labels, and the limit is {MAX_CLASSES:,}. {other}.")
    fractions = sum(bool(re.fullmatch(r"-?[0-9]*[.,][0-9]+(e-?[0-9]+)?", folded(name))) for name in classes)
    if len(classes) > 20 and 2 * fractions > len(classes):
        raise InputError(f"{file}: the labels are measurements, not classes: {listing(classes)}. {other}.")
    if 2 * alone > rows:
        raise InputError(
            f"{file}: {alone:,} of {rows:,} rows have a label that no other row has, as ids or free text do: "
            f"{listing(classes, 3)}. {other}."
        )
    return classes
