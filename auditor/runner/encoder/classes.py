"""Finds the names of the classes, in the order of the logits."""

import re
from collections.abc import Iterable

import numpy as np

from auditor.core.messages import InputError, Message, MissingOptions, RowText, listing, suggest_nearest_in_file
from auditor.core.settings import RunPlan
from auditor.data.files.names import MAX_CLASSES, NameIndex, column_key
from auditor.data.labels.agreement import beats_chance, best_classes, confusion
from auditor.data.labels.cells import fits_no_class, is_no_label
from auditor.data.labels.numbers import is_fraction
from auditor.data.survey import DataFile
from auditor.runner.encoder.opening import model_classes

INDEX = re.compile(r"\s*(-?\d+(\.0*)?|true|false|)\s*", re.IGNORECASE)


def find_classes(plan: RunPlan, file: DataFile) -> list[str]:
    """Return the classes from --classes, the model, the names of the logged scores, or else the labels."""
    classes = list(plan.classes) or _infer_classes(plan, file)
    if plan.model and plan.classes:
        _require_model_order(classes, model_classes(plan))
    if plan.source.kind == "model":
        _refuse_zero_shot(plan, classes, file)
    if len(set(classes)) < len(classes) or "" in classes:
        template = "A class name is empty or repeated: $classes. Give --classes."
        raise InputError("bad_class_names", template, classes=RowText(*classes))
    if len(classes) > MAX_CLASSES:
        template = f"There are {len(classes):,} classes, and the limit is {MAX_CLASSES:,}. Merge some."
        raise InputError("too_many_classes", template)
    return classes


def _require_model_order(given: list[str], of_model: list[str]) -> None:
    """Refuse names that add, drop or move a class of the model. They may only rename its classes."""
    known = {name.casefold() for name in of_model}
    pairs = zip(map(str.casefold, given), map(str.casefold, of_model), strict=False)
    if len(given) != len(of_model) or any(new != old and new in known for new, old in pairs):
        template = "--classes does not fit the model, whose classes are, in order: $classes."
        raise InputError("classes_do_not_fit_model", template, classes=listing(of_model))


def _refuse_zero_shot(plan: RunPlan, classes: list[str], file: DataFile) -> None:
    """Refuse an NLI model on single texts, unless the labels or --label-map name its classes."""
    if "text_pair" in file.dataset.columns or not any(column_key(name).startswith("entail") for name in classes):
        return
    index = NameIndex(classes)
    names = [*(file.dataset.label_names or file.label_counts), *plan.label_map.values()]
    if file.label_counts and all(index.find(name) is None for name in names):
        raise InputError(
            "zero_shot_model",
            f"{plan.model} is an NLI model, which judges pairs of texts, and {file.name} has single texts with "
            "labels of its own. A zero-shot pipeline runs such a model once for each candidate label, which an audit "
            "cannot repeat. Log the pipeline's result for each row in a column, and give that with --logits-column in "
            "place of --model. If the rows are pairs, name the second text with --text-pair-column.",
        )


def _infer_classes(plan: RunPlan, file: DataFile) -> list[str]:
    if plan.model:
        return model_classes(plan)
    if file.scored_classes:
        return file.scored_classes
    names = file.dataset.label_names
    if (logits := file.first_row.logits) is None:
        return file.labels_as_classes(plan.label_map)
    if names and len(names) == logits.shape[1]:
        text = f"{file.name}: the logits are taken to be in the order of its class names."
        file.dataset.notes.append(Message("logit_order_assumed", text))
        return names
    _require_numbered_labels(plan, file)
    return [str(index) for index in range(logits.shape[1])]


def _require_numbered_labels(plan: RunPlan, file: DataFile) -> None:
    """Refuse labels that are names, since nothing says which logit each stands for."""
    named, order = _named_labels(file.label_counts, plan), None
    if named and not file.dataset.multi_label:
        order = _likeliest_order(file, file.labels_as_classes(plan.label_map))
    template = (
        f"{file.name} has labels such as $labels, and nothing says which logit each stands for. "
        "Name the classes in the order of the logits with --classes a,b,c."
    )
    if order:
        template += " This order agrees best with the labels:"
        raise MissingOptions("logit_order_unknown", template, {"--classes": order}, labels=RowText(*named, most=4))
    if named:
        raise InputError("logit_order_unknown", template, labels=RowText(*named, most=4))


def _named_labels(labels: Iterable[str], plan: RunPlan) -> list[str]:
    """Return the labels that stand for a class, but are not its index."""
    of_classes = [label for label in labels if not (is_no_label(label) or fits_no_class(label) or is_fraction(label))]
    return [label for label in of_classes if not INDEX.fullmatch(plan.label_map.get(label, label))]


def _likeliest_order(file: DataFile, names: list[str]) -> str | None:
    """Return the value of --classes under which the logits agree best with the labels, if that beats chance."""
    rows, index = file.sample(), NameIndex(names)
    assert rows.logits is not None
    matches = [index.find(label or "") for label in rows.frame["label"]]
    labels = np.array([-1 if match is None else match for match in matches])
    if len(names) != rows.logits.shape[1] or any("," in name for name in names) or not (known := labels >= 0).any():
        return None
    table = confusion(labels[known], rows.logits[known].argmax(axis=1), (len(names), len(names)))
    return ",".join(names[label] for label in np.argsort(best_classes(table))) if beats_chance(table) else None


def require_named_classes(plan: RunPlan, classes: list[str]) -> None:
    """Refuse a rule or a critical class that does not fit the classes."""
    for rule in plan.rules:
        rule.require_applicable(classes, multi_label=plan.multi_label)
    for name in plan.critical_classes:
        if name not in classes:
            template = f'The critical class "{name}" is not a class. $advice'
            raise InputError("unknown_critical_class", template, advice=suggest_nearest_in_file(name, classes))
