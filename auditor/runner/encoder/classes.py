"""The names of the classes, in the order of the logits."""

import re

import numpy as np

from auditor.core.errors import InputError, MissingOptions, nearest
from auditor.core.messages import listing
from auditor.core.records.rows import NO_LABEL
from auditor.core.settings import Settings
from auditor.data.files.names import MAX_CLASSES, NameIndex, plain
from auditor.data.labels.agreement import beats_chance, best_classes, confusion
from auditor.data.labels.cells import fits_no_class, is_no_label
from auditor.data.labels.list_cells import parse_cell
from auditor.data.labels.matching import classes_from_labels
from auditor.data.labels.shares import is_fraction
from auditor.data.survey import DataFile
from auditor.runner.encoder.opening import model_classes

INDEX = re.compile(r"\s*(-?\d+(\.0*)?|true|false|)\s*", re.IGNORECASE)


def find_classes(settings: Settings, file: DataFile) -> list[str]:
    """From --classes, the model, the scores' own names, or else the labels."""
    classes = list(settings.classes) or _own_classes(settings, file)
    if settings.model and settings.classes:
        own = model_classes(settings)
        renamed = {name.casefold() for name in own} & {name.casefold() for name in classes}
        moved = any(a.casefold() != b.casefold() for a, b in zip(own, classes, strict=False) if b.casefold() in renamed)
        if len(own) != len(classes) or moved:
            raise InputError(f"--classes does not fit the model, whose classes are, in order: {listing(own)}.")
    if settings.source.kind == "model":
        _refuse_zero_shot(settings, classes, file)
    if len(set(classes)) < len(classes) or "" in classes:
        raise InputError(f"A class name is empty or repeated: {listing(classes)}. Give --classes.")
    if len(classes) > MAX_CLASSES:
        raise InputError(f"There are {len(classes):,} classes, and the limit is {MAX_CLASSES:,}. Merge some.")
    return classes


def _refuse_zero_shot(settings: Settings, classes: list[str], file: DataFile) -> None:
    """Refuse an NLI model on single texts, unless the labels or --label-map name its classes."""
    if "text_pair" in file.dataset.columns or not any(plain(name).startswith("entail") for name in classes):
        return
    index = NameIndex(classes)
    names = [*(file.dataset.label_names or file.label_counts), *settings.label_map.values()]
    if file.label_counts and all(index.find(name) is None for name in names):
        raise InputError(
            f"{settings.model} is an NLI model, which judges pairs of texts, and {file.name} has single texts with "
            "labels of its own. A zero-shot pipeline runs such a model once for each candidate label, which an audit "
            "cannot repeat. Log the pipeline's result for each row in a column, and give that with --logits-column in "
            "place of --model. If the rows are pairs, name the second text with --text-pair-column."
        )


def _own_classes(settings: Settings, file: DataFile) -> list[str]:
    if settings.model:
        return model_classes(settings)
    if file.scored_classes:
        return file.scored_classes
    counts, names = file.label_counts, file.dataset.label_names
    if (logits := file.first_row.logits) is None:
        return classes_from_labels(counts, settings.label_map, file=file.name, label_names=names)
    numbers = [str(index) for index in range(logits.shape[1])]
    if names and len(names) == len(numbers):
        file.dataset.notes.append(f"{file.name}: the logits are taken to be in the order of its class names.")
        return names
    if file.dataset.multi_label:
        counts = {name: 1 for cell in counts for name in parse_cell(cell, NameIndex(())).applying if name != NO_LABEL}
    named = [label for label in counts if not (is_no_label(label) or fits_no_class(label) or is_fraction(label))]
    if strange := [label for label in named if not INDEX.fullmatch(settings.label_map.get(label, label))]:
        fault = (
            f"{file.name} has labels such as {listing(strange, 4)}, and nothing says which logit "
            "each stands for. Name the classes in the order of the logits with --classes a,b,c."
        )
        if file.dataset.multi_label:
            raise InputError(fault)
        order = _likeliest_order(
            file, classes_from_labels(counts, settings.label_map, file=file.name, label_names=names)
        )
        raise (
            MissingOptions(f"{fault} This order agrees best with the labels:", {"--classes": order})
            if order
            else InputError(fault)
        )
    return numbers


def _likeliest_order(file: DataFile, names: list[str]) -> str | None:
    rows, index = file.sample(), NameIndex(names)
    assert rows.logits is not None
    labels = np.array([-1 if (place := index.find(label or "")) is None else place for label in rows.frame["label"]])
    if len(names) != rows.logits.shape[1] or any("," in name for name in names) or not (known := labels >= 0).any():
        return None
    table = confusion(labels[known], rows.logits[known].argmax(axis=1), (len(names), len(names)))
    return ",".join(names[label] for label in np.argsort(best_classes(table))) if beats_chance(table) else None


def require_named_classes(settings: Settings, classes: list[str]) -> None:
    for rule in settings.rules:
        rule.require_fit(classes, multi_label=settings.multi_label)
    for name in settings.critical_classes:
        if name not in classes:
            raise InputError(f'The critical class "{name}" is not a class. {nearest(name, classes)}')
