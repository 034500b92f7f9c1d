"""What `calibrate`, `tune` and the fold modes start with: the classes, the encoding, and the trusted files."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from auditor.dataset.labels import MAX_CLASSES, classes_from_labels
from auditor.dataset.table import open_dataset
from auditor.engine.encoding import Encoding, Shape, probes
from auditor.engine.keys import among, read_tuning_rows
from auditor.engine.labelled import File, Labelled, Matched, reference_half, sampled
from auditor.engine.model import model_classes, open_model
from auditor.errors import InputError, listing
from auditor.records.base import Source
from auditor.records.rows import Array
from auditor.scores.scorer import NO_INPUTS, check_method
from auditor.settings import Columns, Method, Settings

MAX_REFERENCE_ROWS = 5_000_000
MAX_HELD_ROWS = 1_000_000
MAX_HELD_CELLS = 100_000_000
REFUSED_OVERLAP = 0.9
INDEX = re.compile(r"\s*(-?\d+(\.0*)?|true|false|)\s*", re.IGNORECASE)


def open_trusted(source: object, settings: Settings) -> File:
    return File(open_dataset(source, settings.part(Columns), slices_optional=True))


def find_classes(settings: Settings, file: File) -> list[str]:
    """From --classes, the model, or else the file."""
    classes = list(settings.classes) or _own_classes(settings, file)
    if settings.model and settings.logits_column:
        raise InputError("--logits-column stands in for a model. Give either it or --model.")
    if settings.model and settings.classes:
        own = model_classes(settings)
        renamed = {name.casefold() for name in own} & {name.casefold() for name in classes}
        moved = any(a.casefold() != b.casefold() for a, b in zip(own, classes, strict=False) if b.casefold() in renamed)
        if len(own) != len(classes) or moved:
            raise InputError(f"--classes does not fit the model, whose classes are, in order: {listing(own)}.")
    if len(set(classes)) < len(classes) or "" in classes:
        raise InputError(f"A class name is empty or repeated: {listing(classes)}. Give --classes.")
    if len(classes) > MAX_CLASSES:
        raise InputError(f"There are {len(classes):,} classes, and the limit is {MAX_CLASSES:,}. Merge some.")
    return classes


def _own_classes(settings: Settings, file: File) -> list[str]:
    if settings.model:
        return model_classes(settings)
    counts, names = file.survey.columns["label"].counts, file.dataset.label_names
    if (logits := next(file.dataset.shards(1)).logits) is None:
        return classes_from_labels(counts, settings.label_map, file=file.name, label_names=names)
    numbers = [str(index) for index in range(logits.shape[1])]
    if names and len(names) == len(numbers):
        file.dataset.notes.append(f"{file.name}: the logits are taken to be in the order of its class names.")
        return names
    if strange := [label for label in counts if not INDEX.fullmatch(settings.label_map.get(label, label))]:
        raise InputError(
            f"{file.name} has labels such as {listing(strange, 4)}, and nothing says which logit "
            "each stands for. Name the classes in the order of the logits with --classes a,b,c."
        )
    return numbers


def open_encoding(settings: Settings, classes: list[str], files: list[File]) -> tuple[Encoding, Shape]:
    """The encoding for files that must agree in shape. The last is the one that calibrates."""
    first, method = next(files[0].dataset.shards(1)), settings.part(Method)
    width = 0 if first.embeddings is None else first.embeddings.shape[1]
    shape = Shape(len(classes), "text_pair" in first.frame, width)
    for file in files:
        shape.require(file.dataset, like=files[0].name)
    if settings.logits_column:
        if "inputs" in probes(method):
            raise InputError(NO_INPUTS)
        return Encoding(method if width else method.model_copy(update={"layer": "softmax"}), None), shape
    sample = files[-1].sample() if settings.precision != "fp32" else None
    wanted = list(dict.fromkeys(probes(method).values()))
    return Encoding(method, open_model(settings, wanted, sentence_encoder=not settings.model, sample=sample)), shape


def model_source(encoding: Encoding) -> Source | None:
    if encoding.model is None:
        return None
    name = encoding.model.info.name
    return Source(name=Path(name).resolve().name if Path(name).is_dir() else name, sha256=encoding.model.info.sha256)


def require_room(file: File, classes: int, remedy: str) -> None:
    """Calibration rows are scored all at once, and so is a file in a fold mode."""
    most = min(MAX_HELD_ROWS, MAX_HELD_CELLS // classes)
    if file.dataset.rows > most:
        raise InputError(
            f"{file.name} has {file.dataset.rows:,} rows, and with {classes:,} classes at most {most:,} can be held "
            f"in memory. {remedy}"
        )


def require_reference_room(file: File, settings: Settings) -> None:
    if min(file.dataset.rows, settings.max_reference or file.dataset.rows) > MAX_REFERENCE_ROWS:
        raise InputError(
            f"{file.name} has {file.dataset.rows:,} reference rows, and the limit is {MAX_REFERENCE_ROWS:,}. "
            "Sample them with --max-reference."
        )


def refuse_overlap(shared: int, rows: int, what: str, remedy: str) -> None:
    if shared >= REFUSED_OVERLAP * rows:
        raise InputError(f"{shared:,} of the {rows:,} {what}, so the audit would prove nothing. {remedy}")


@dataclass(frozen=True)
class Chosen:
    """Some rows of a file, not yet encoded."""

    matched: Matched
    mask: Array
    notes: list[str]

    @property
    def keys(self) -> Array:
        return np.asarray(self.matched.keys[self.mask])

    def as_reference(self, encoding: Encoding, classes: int) -> Labelled:
        method, matched = encoding.method, self.matched
        check_method(method, int(self.mask.sum()), classes)
        return matched.encode(
            sampled(matched.keys, matched.labels, self.mask, method.max_reference, method.k), encoding
        )


def choose(reference: Matched | None, calibration: Matched, settings: Settings) -> tuple[Chosen, Chosen]:
    """The reference and the calibration rows. Without a reference file, each is half of the calibration file."""
    rows, notes = calibration.known("calibration")
    if reference:
        neighbours = Chosen(reference, *reference.known("reference"))
    else:
        half = rows.copy()
        keys = calibration.keys[rows]
        if not calibration.file.survey.has_texts:  # equal logits may be chance, and must not all land in one half
            keys = np.lexsort((calibration.labels[rows], keys)).argsort()
        half[rows] = reference_half(keys, calibration.labels[rows])
        neighbours = Chosen(calibration, half, [f"Half of {calibration.file.name}, by class, serves as the reference."])
        rows &= ~half
    tuned = rows & among(calibration.keys, read_tuning_rows(settings.tuned_on))
    if tuned.any():
        notes = [*notes, f"{calibration.file.name}: {tuned.sum():,} rows chose the settings, and so do not calibrate."]
    if not (rows & ~tuned).any():
        raise InputError(f"{calibration.file.name} has no rows left to calibrate with. Give --calibration more rows.")
    return neighbours, Chosen(calibration, rows & ~tuned, notes)
