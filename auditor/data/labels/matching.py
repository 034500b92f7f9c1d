"""Matches the names and numbers in a file with the model's classes or, without a model, makes classes of them."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from auditor.core.messages import AmbiguousInput, InputError, Message, RowText, quoted, suggest_nearest_in_file
from auditor.core.records.rows import UNKNOWN, UNLABELLED, Array
from auditor.data.files.names import (
    MAX_CLASSES,
    NameIndex,
    casefold_label,
    column_key,
    integer_of,
    natural_order,
    tidy_label,
)
from auditor.data.labels.agreement import Predictions, beats_chance, best_classes, confusion, map_options
from auditor.data.labels.cells import UNSURE, fits_no_class, is_no_label, is_unsure
from auditor.data.labels.numbers import (
    ask_about_minus_one,
    ask_about_shares,
    ask_about_signed_scale,
    is_fraction,
    read_numbers,
    target_of_range,
)

AS_MULTI_LABEL = "To audit a model that scores each label, give --multi-label with its baseline or calibration rows."
PAIRS_SHOWN = 5
_SEPARATORS = re.compile(r"[,;|+]|\s/\s")
_BRACKETS = "[](){}'\" "


class NameMatch(NamedTuple):
    labels: dict[str, int]  # for each name: its class's index, UNLABELLED or UNKNOWN
    notes: list[Message]


@dataclass(frozen=True)
class NameMatcher:
    classes: Sequence[str]
    label_map: dict[str, str]
    file: str
    label_names: list[str] | None = None  # what the file's numbers stand for, by its Hugging Face metadata
    reordered: bool = False  # the classes may be in the order of logged scores, as in 0,2,1
    predictions: Predictions | None = None  # called only to word an error
    counted: str = "labelled rows"  # what the counts are of

    def match_labels(self, counts: dict[str, int], rejected: dict[str, int] | None = None) -> NameMatch:
        """Match a file's labels, given the number of rows that have each, and of those that reject each."""
        rejected = rejected or {}
        _refuse_too_many(len(counts) + len(rejected), self.file, "label")
        index, notes = self._match_names({*counts, *rejected})
        given = {name: rows for name, rows in counts.items() if index[name] != UNLABELLED and not fits_no_class(name)}
        unknown = {name: given[name] for name in sorted(given) if index[name] == UNKNOWN}
        labelled = sum(given.values())
        if len(self.classes) == 2:  # a rejection then chooses the other class
            labelled += sum(rows for name, rows in rejected.items() if index[name] >= 0)
        _refuse_joined_labels(unknown, [*self.classes, *counts], labelled // 20, self.file)
        if any(map(is_fraction, unknown)):
            ask_about_shares(given, self.classes, self.file, self.predictions)
        if not self.label_names and not _mapped_names(counts, self.label_map, None):
            ask_about_signed_scale(counts, self.classes, index, self.file)
        if sum(unknown.values()) > labelled / 2:
            raise self._unknown_labels_error(Counter(unknown), labelled, counts)
        return NameMatch(index, notes)

    def match_predictions(self, names: Iterable[str]) -> NameMatch:
        """Match logged predictions. The model's own names stand, and others are read as labels are."""
        logged = sorted(set(names), key=natural_order)
        _refuse_too_many(len(logged), self.file, "prediction")
        is_number = [integer_of(name) is not None for name in logged]
        matcher = replace(self, file=f"{self.file}, predictions")
        if set(logged) <= set(self.classes) and not all(is_number):
            matcher = replace(matcher, label_map={}, label_names=None)
        elif not any(is_number):
            matcher = replace(matcher, label_names=None)
        index, notes = matcher._match_names(logged)
        index |= {name: UNKNOWN for name in logged if index[name] < 0 and is_unsure(name)}
        unknown = [name for name in logged if index[name] == UNKNOWN]
        if unknown and max(index.values()) < 0:
            raise InputError(
                "unknown_predictions",
                f"{self.file}: no logged prediction is a class of the model: $names. The classes are: $classes. "
                "Map them with --label-map, or name another column with --prediction-column.",
                names=RowText(*unknown),
                classes=RowText(*self.classes),
            )
        return NameMatch(index, [Message(note.kind, "Logged predictions: $note", note=note) for note in notes])

    def _match_names(self, names: Iterable[str]) -> NameMatch:
        """Match each name by --label-map, else by its spelling, else as a number."""
        labels, classes = sorted(names, key=natural_order), NameIndex(self.classes)
        mapped, spelt = dict[str, int](), dict[str, int]()
        for label, target in _mapped_names(labels, self.label_map, self.label_names).items():
            if (position := classes.find(target) if target.strip() else UNLABELLED) is None:
                raise InputError(
                    "bad_label_map",
                    "$option: $target is not a class. $nearest",
                    option=map_options([(label, target)]),
                    target=RowText(target),
                    nearest=suggest_nearest_in_file(target, self.classes),
                )
            mapped[label] = position
        for label in labels:
            if label not in mapped:
                name = _metadata_name(label, self.label_names)
                position = classes.find(name)
                spelt[label] = position if position is not None else UNLABELLED if is_no_label(name) else UNKNOWN
        numbers = {} if self.label_names else read_numbers(spelt, self.classes, self.file, bool(mapped), self.reordered)
        index, notes = mapped | spelt | numbers, list[Message]()
        if self.label_names and labels:
            text = "The file's numbers were read as the class names in its Hugging Face metadata."
            notes.append(Message("numbers_from_metadata", text))
        if numbers:
            notes.append(self._pairs_note("numbers_as_classes", "Numbers were read as the model's classes", numbers))
        named = {_metadata_name(label, self.label_names): spelt[label] for label in spelt if label not in numbers}
        if respelt := {name: i for name, i in named.items() if i >= 0 and name != self.classes[i]}:
            lead = "Names were matched ignoring case, spaces and decimals"
            notes.append(self._pairs_note("names_respelt", lead, respelt))
        if renamed := {label: position for label, position in mapped.items() if position >= 0}:
            notes.append(self._pairs_note("labels_mapped", "--label-map gave", renamed))
        if marks := [label for label in labels if index[label] == UNLABELLED]:
            text = "Cells marked $marks count as blank."
            notes.append(Message("read_as_unlabelled", text, marks=RowText(*marks)))
        return NameMatch(index, notes)

    def _pairs_note(self, kind: str, lead: str, index: dict[str, int]) -> Message:
        """Return a note that lists labels with their classes. Redaction withholds all up to the last class."""
        *pairs, (last, name) = [(label, self.classes[i]) for label, i in list(index.items())[:PAIRS_SHOWN]]
        shown = "".join(f'"{label[:80]}" is "{each}", ' for label, each in pairs) + f'"{last[:80]}"'
        labels = RowText(*(text for pair in pairs for text in pair), last, shown=shown)
        more = f", ... ({len(index)})" if len(index) > PAIRS_SHOWN else ""
        return Message(kind, f"{lead}: $labels is $name{more}.", labels=labels, name=quoted(name))

    def _unknown_labels_error(self, unknown: Counter[str], labelled: int, labels: Iterable[str]) -> InputError:
        """Return the error, with a mapping only if that gives each label its own class and clearly beats chance.

        A mapping is chosen to agree with the model, so one that merges labels would hide the model's errors.
        """
        fault = (
            f"{self.file}: {unknown.total():,} of {labelled:,} {self.counted} have a label that the model does not "
            "know: $labels. The model's classes are: $classes."
        )
        shown = RowText(*(_metadata_name(label, self.label_names) for label, _ in unknown.most_common()))
        values = {"labels": shown, "classes": RowText(*self.classes), "rows": unknown.total(), "labelled": labelled}
        advice = "Map them with --label-map file_label=model_label, or name another column with --label-column."
        names, table = self._confusion(labels)
        if not table.any() or not beats_chance(table):
            if table.any():
                advice = f"No mapping agrees clearly with its predictions, so check --model too. {advice}"
            return InputError("unknown_labels", f"{fault} {advice}", **values)
        best = best_classes(table)
        unseen = [name for name, row in zip(names, table, strict=True) if not row.any()]
        agreement = f"{table[np.arange(len(best)), best].sum() / table.sum():.0%} of {table.sum():,} rows"
        if unseen:
            agreement += ", none labelled $unseen"
        text = f"This mapping agrees best with its predictions ({agreement}). Check it before you use it:"
        pairs = [f"{name}={self.classes[index]}" for name, index in zip(names, best.tolist(), strict=True)]
        readings = {Message("best_mapping", text, unseen=RowText(*unseen)): {"--label-map": pairs}}
        return AmbiguousInput("unknown_labels", fault, readings, **values)

    def _confusion(self, labels: Iterable[str]) -> tuple[list[str], Array]:
        """Return the distinct labels, and labels x predicted classes of some rows. It is empty if it is of no use."""
        spellings = {
            label: tidy_label(_metadata_name(label, self.label_names))
            for label in sorted(labels, key=natural_order)
            if not (is_no_label(label) or fits_no_class(label))
        }
        names = {casefold_label(name): name for name in spellings.values()}
        if self.predictions is None or len(names) > len(self.classes):
            return [], np.zeros(0)
        written, predicted = self.predictions()
        positions = {key: position for position, key in enumerate(names)}
        row_of_label = {label: positions[casefold_label(name)] for label, name in spellings.items()}
        rows = np.array([row_of_label.get(label or "", -1) for label in written], int)
        return list(names.values()), confusion(rows[rows >= 0], predicted[rows >= 0], (len(names), len(self.classes)))


def _metadata_name(label: str, label_names: list[str] | None) -> str:
    """Return the name that the file's metadata gives to a number, or else the label itself."""
    number = integer_of(label) if label_names else None
    return label_names[number] if label_names and number is not None and 0 <= number < len(label_names) else label


def _mapped_names(labels: Iterable[str], label_map: dict[str, str], label_names: list[str] | None) -> dict[str, str]:
    """Return what --label-map says of each label that it covers: by its name, as it is written, or by a range."""
    keys, targets, mapped = NameIndex(label_map), list(label_map.values()), {}
    for label in labels if label_map else ():
        positions = map(keys.find, (_metadata_name(label, label_names), label))
        target = next((targets[i] for i in positions if i is not None), target_of_range(label, label_map))
        if target is not None:
            mapped[label] = target
    return mapped


def _refuse_too_many(n_values: int, file: str, role: str) -> None:
    if n_values > 10 * MAX_CLASSES:
        raise InputError(
            "too_many_values",
            f"{file}: the {role} column has {n_values:,} different values, and the limit is {MAX_CLASSES:,} classes. "
            f"Name the column of classes with --{role}-column.",
        )


def _refuse_joined_labels(counts: dict[str, int], singles: Iterable[str], tolerated: int, file: str) -> None:
    """Refuse labels such as "joy,love", whose parts are all `singles`. As classes they give a meaningless pass."""
    known = {label.strip(_BRACKETS).casefold() for label in singles}

    def is_joined(label: str) -> bool:
        parts = {part.strip(_BRACKETS).casefold() for part in _SEPARATORS.split(label)}
        return len(parts) > 1 and parts <= known

    joined = sorted(filter(is_joined, counts), key=lambda label: -counts[label])
    if (rows := sum(counts[label] for label in joined)) > max(tolerated, 1):
        raise InputError(
            "several_labels_at_once",
            f"{file}: {rows:,} rows have several labels at once, such as $labels. {AS_MULTI_LABEL} Join a row's "
            "labels by commas. If these are classes of their own, rename them, as in $option.",
            labels=RowText(*joined, most=3),
            option=map_options([(joined[0], "NAME")]),
        )


def classes_from_labels(
    counts: dict[str, int], label_map: dict[str, str], *, file: str, label_names: list[str] | None
) -> list[str]:
    """Return the classes where no model names them, each in its most common spelling, in the order of their names."""
    _refuse_too_many(len(counts), file, "label")
    mapped = _mapped_names(counts, label_map, label_names)
    if not label_names:
        ask_about_minus_one(counts, mapped, file)
        unmapped = {label: rows for label, rows in counts.items() if label not in mapped and not is_no_label(label)}
        ask_about_shares(unmapped, None, file, None)
    spellings = defaultdict[str, Counter[str]](Counter)
    for label, rows in counts.items():
        name = tidy_label(mapped.get(label, _metadata_name(label, label_names)))
        is_class = column_key(name) in UNSURE or not (is_no_label(name) or fits_no_class(name))
        if name and (is_class or label in mapped):
            spellings[casefold_label(name)][name] += rows
    sizes = {min(each, key=lambda name: (-each[name], name)): each.total() for each in spellings.values()}
    classes, total = sorted(sizes, key=natural_order), sum(sizes.values())
    unmapped = {name: sizes[name] for name in classes if name not in mapped.values()}
    _refuse_joined_labels(unmapped, classes, total // 100, file)

    def error(kind: str, fault: str, more_advice: str = ".", most: int = 8) -> InputError:
        text = f"{fault}. Name the column of classes with --label-column{more_advice}"
        return InputError(kind, text, classes=RowText(*classes, most=most))

    if len(classes) < 2:
        has = "only the class $classes" if classes else "no labels"
        minus = " If -1 is a class, add --label-map -1=negative." if "-1" in map(casefold_label, counts) else ""
        fault = f"{file} has {has}, and without a model two are needed"
        raise error("too_few_classes", fault, f", or give --model.{minus}")
    if len(classes) > MAX_CLASSES:
        fault = f"{file} has {len(classes):,} different labels, and the limit is {MAX_CLASSES:,}"
        raise error("too_many_classes", fault)
    fractions = sum(bool(re.fullmatch(r"-?[0-9]*[.,][0-9]+(e-?[0-9]+)?", casefold_label(name))) for name in classes)
    if len(classes) > 20 and fractions > len(classes) / 2:
        raise error("labels_are_measurements", f"{file}: the labels are measurements, not classes: $classes")
    if (unique := list(sizes.values()).count(1)) > total / 2:
        fault = f"{file}: {unique:,} of {total:,} rows have a label that no other row has, as ids or free text do"
        raise error("labels_are_unique", f"{fault}: $classes", most=3)
    return classes
