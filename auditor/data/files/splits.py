"""Recognizes data that holds training rows beside held-out rows, and chooses a split for each purpose."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pyarrow as pa

from auditor.core.messages import AmbiguousInput, Message, Options, RowText, quoted
from auditor.data.files.names import column_key, integer_of
from auditor.data.files.nested import FieldPath
from auditor.data.files.parts import Part

ALL, OTHER = "all", "other"
"""The names for every row, and for the rows whose split has no name."""
TRAINING = {"train", "training", "trainset", "trn"}
VALIDATION = {"validation", "valid", "validate", "val", "dev", "devset", "development", "calibration", "calib"}
TEST = {"test", "testing", "testset", "tst", "eval", "evaluation", "holdout", "heldout", "production"}
SPLIT_WORDS = TRAINING | VALIDATION | TEST
MAX_SPLITS = 100
_COLUMN_NAMES = re.compile(r"\w*split\w*|(sub|data)?set|partition")
_VAGUE_COLUMN_NAMES = re.compile(r"\w*(set|fold|usage|phase|stage|mode|part|type|source|group|traintest\w*)")
_BY_TRUTH_VALUE: dict[int | None, str] = {1: "train", 0: "test"}
_SPLIT_NAME = re.compile(r"[\w.:/+-]{1,40}( \w{1,12})?")


@dataclass(frozen=True)
class SplitRequest:
    """What the rows are for. `audited` is the value of --split."""

    purpose: Literal["model audit", "label audit", "calibration", "reference"]
    audited: str | None = None
    is_calibration_too: bool = False  # the audited data was also given as --calibration
    is_reference_too: bool = False
    redact: bool = False

    def shown(self, splits: list[str]) -> list[str]:
        """Return the splits' names for a message. Under `redact`, one that may be a stray cell is called OTHER."""
        return list(dict.fromkeys(name if not self.redact or _split_words(name) else OTHER for name in splits))


def choose_split(
    source: str, parts: list[Part], request: SplitRequest, is_dataset_dict: bool
) -> tuple[list[Part], list[str]]:
    """Return the parts narrowed to the rows that serve the request, and the names of those rows' splits.

    No name is returned if every row serves.
    """
    if request.audited == ALL and request.purpose != "calibration":
        return parts, []
    by_file = _file_splits(parts, is_dataset_dict)
    is_by_file = is_dataset_dict or _mixes_training_and_others(by_file)
    column, cells = (None, {}) if is_by_file else _split_column(parts)
    names = sorted(set(cells.values() if column else by_file), key=_test_first_key)
    if request.purpose in ("calibration", "reference"):
        chosen = _trusted_splits(names, request)
    else:
        chosen = _audited_split(source, names, column, request, always_ask=is_dataset_dict)
    if set(chosen) == set(names):
        return parts, []
    if column is None:
        return [part for part, name in zip(parts, by_file, strict=True) if name in chosen], chosen
    wanted = [cell for cell, name in cells.items() if name in chosen]
    masks = ([piece.is_in(wanted).to_numpy() for piece in part.cells(column)] for part in parts)
    kept = (np.concatenate([np.empty(0, bool), *pieces]) for pieces in masks)
    return [replace(part, kept=mask) for part, mask in zip(parts, kept, strict=True)], chosen


def _split_words(name: str) -> list[str]:
    """Return the words of a name that stand for splits.

    >>> _split_words("PublicTest"), _split_words("data/train-00000-of-00001.parquet"), _split_words("latest_trains")
    (['test'], ['train'], [])
    """
    words = re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower().replace("held-out", "heldout"))
    return [word for word in words if word in SPLIT_WORDS]


def _names_with(names: list[str], words: set[str]) -> list[str]:
    return [name for name in names if words.intersection(_split_words(name))]


def _test_first_key(name: str) -> tuple[bool, bool, str]:
    return bool(_names_with([name], TRAINING)), not _names_with([name], TEST), name


def _file_splits(parts: list[Part], is_dataset_dict: bool) -> list[str]:
    """Return each file's split, from its path. Hive's folders are columns, and are left to `_split_column`."""
    paths = [part.file.relative if part.file else "" for part in parts]
    if is_dataset_dict:
        return [path.partition("/")[0] for path in paths]
    path_words = [_split_words(re.sub(r"[^/]*=[^/]*/", "", path)) for path in paths]
    shared = SPLIT_WORDS.intersection(*path_words)
    names = [next((word for word in words if word not in shared), (words or [OTHER])[-1]) for words in path_words]
    is_named_training = any(re.match(r"train(ing)?(\.|/|[-_]\d)", path, re.IGNORECASE) for path in paths)
    if is_named_training or _names_with(names, VALIDATION | TEST):
        return names
    return [OTHER] * len(paths)  # "train" is only a topic, as in train_delays.csv beside bus_delays.csv


def _split_column(parts: list[Part]) -> tuple[FieldPath | None, dict[str, str]]:
    """Return the column that names the rows' splits, if there is one, and the split of each of its values."""
    candidates: list[tuple[FieldPath, dict[str, str]]] = []
    for path in dict.fromkeys(path for part in parts for path in _plain_fields(part.schema)):
        name = column_key((path.column, *path.keys)[-1])
        is_named_split = bool(_COLUMN_NAMES.fullmatch(name))
        if name in ("istrain", "istraining"):
            cells = _splits_of_cells(parts, path, is_named_split=True)
            candidates.append((path, {cell: _BY_TRUTH_VALUE.get(integer_of(cell), OTHER) for cell in cells}))
        elif is_named_split or _VAGUE_COLUMN_NAMES.fullmatch(name):
            cells = _splits_of_cells(parts, path, is_named_split)
            if _are_splits(list(cells.values())):
                candidates.append((path, cells))
    return max(candidates, key=lambda pair: _mixes_training_and_others(list(pair[1].values())), default=(None, {}))


def _plain_fields(schema: pa.Schema) -> Iterator[FieldPath]:
    """Yield the columns of plain values, and such fields of records, as `meta.split`."""
    for column in schema:
        if pa.types.is_struct(column.type):
            yield from (FieldPath(column.name, (field.name,)) for field in column.type if not field.type.num_fields)
        elif not column.type.num_fields:
            yield FieldPath(column.name)


def _splits_of_cells(parts: list[Part], path: FieldPath, is_named_split: bool) -> dict[str, str]:
    """Return the split of each value, or nothing. A column such as `mode` must hold only names of splits."""
    cells: dict[str, str] = {}
    for piece in (piece for part in parts for piece in part.cells(path)):
        cells |= {cell: cell if _SPLIT_NAME.fullmatch(cell) else OTHER for cell in piece.unique()}
        has_other_values = any(cell and not _split_words(cell) for cell in cells)
        if len(cells) > MAX_SPLITS or (has_other_values and not is_named_split):
            return {}
    return cells


def _are_splits(names: list[str]) -> bool:
    """Return whether values name splits. "train" beside "bus" does not."""
    training = _names_with(names, TRAINING)
    return bool(_names_with(names, VALIDATION | TEST) or (training and set(names) <= {*training, OTHER}))


def _mixes_training_and_others(names: list[str]) -> bool:
    return 0 < len(_names_with(names, TRAINING)) < len(names)


def _trusted_splits(names: list[str], request: SplitRequest) -> list[str]:
    """Return the training splits for reference rows. Calibration takes held-out ones, and avoids the audited one."""
    training = _names_with(names, TRAINING)
    held_out = [name for name in names if name not in training]
    unaudited = [name for name in held_out if name.lower() != (request.audited or "").lower()] or held_out
    if request.purpose == "reference":
        return training or unaudited
    if not _mixes_training_and_others(names):
        return unaudited or names
    return _names_with(unaudited, VALIDATION) or _names_with(unaudited, TEST) or unaudited


def _audited_split(
    source: str, names: list[str], column: FieldPath | None, request: SplitRequest, *, always_ask: bool
) -> list[str]:
    """Return the splits to audit: the one that --split names, or all. Ask if the user must choose."""
    if request.audited is None:
        is_mixed = request.purpose == "model audit" and _mixes_training_and_others(names)
        if not is_mixed and not (always_ask and len(names) > 1):
            return names
        template = (
            f"$file holds the splits $splits{' in the column $column' if column else ''}. "
            "A model does better on the rows it trained on. Choose the rows with --split."
        )
        values = {"file": source, "splits": RowText(*names), "column": quoted(column.name) if column else None}
        raise AmbiguousInput("split_not_chosen", template, _split_readings(names, request), **values)
    chosen = [name for name in names if name.lower() == request.audited.lower()]
    if not chosen:
        template = "$file has no split $split, which --split names."
        readings = _split_readings(names if len(names) > 1 else [], request)
        raise AmbiguousInput("no_such_split", template, readings, file=source, split=quoted(request.audited))
    if request.is_calibration_too and _would_calibrate_itself(chosen[0], names):
        template = "$file has no held-out split but $split, and the same rows cannot calibrate and be audited."
        readings = {"To calibrate by cross-validation:": {"--calibration": ""}}
        raise AmbiguousInput("split_calibrates_itself", template, readings, file=source, split=quoted(chosen[0]))
    return chosen


def _would_calibrate_itself(audited: str, names: list[str]) -> bool:
    return audited in _trusted_splits(names, SplitRequest("calibration", audited))


def _split_readings(names: list[str], request: SplitRequest) -> dict[Message | str, Options]:
    """Return the options for each split that can be audited beside the trusted rows."""
    readings: dict[Message | str, Options] = {}
    for name in names:
        is_training = bool(_names_with([name], TRAINING))
        caution, options = ", if the model did not train on it" if is_training else "", {"--split": name}
        if request.is_calibration_too and _would_calibrate_itself(name, names):
            caution, options["--calibration"] = ", calibrated by cross-validation", ""
        elif is_training and request.is_reference_too:
            continue
        readings[Message("one_split", f"The split $split{caution}:", split=quoted(name))] = options
    if not (names and (request.is_calibration_too or request.is_reference_too)):
        readings["Every row, if the model trained on none of them:"] = {"--split": ALL}
    return readings
