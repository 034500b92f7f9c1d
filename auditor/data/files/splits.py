"""Data that holds training rows beside held-out rows, and the choice of one split for each purpose."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

import pyarrow as pa

from auditor.core.errors import AmbiguousInput, Options
from auditor.core.messages import listing
from auditor.data.files.names import integer_of, plain
from auditor.data.files.nested import FieldPath
from auditor.data.files.parts import Part, RowFilter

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
_NAME = re.compile(r"[\w.:/+-]{1,40}( \w{1,12})?")


@dataclass(frozen=True)
class SplitRequest:
    """What the rows are for. `audited` is the value of --split."""

    purpose: Literal["model audit", "label audit", "calibration", "reference"]
    audited: str | None = None
    is_calibration_too: bool = False  # the audited data was also given as --calibration
    is_reference_too: bool = False


def choose_split(
    source: str, parts: list[Part], request: SplitRequest, *, is_dataset_dict: bool = False
) -> tuple[list[Part], list[str]]:
    """Return the parts narrowed to the rows that serve the request, and the names of those rows' splits.

    No name is returned if every row serves.
    """
    if request.audited == ALL and request.purpose != "calibration":
        return parts, []
    by_file = _file_splits(parts, is_dataset_dict)
    is_by_file = is_dataset_dict or _mixes_training(by_file)
    column, cells = (None, {}) if is_by_file else _split_column(parts)
    names = sorted(set(cells.values() if column else by_file), key=_test_first)
    if request.purpose in ("calibration", "reference"):
        chosen = _trusted_splits(names, request)
    else:
        place = f' in the column "{".".join([column.column, *column.keys])}"' if column else ""
        chosen = _audited_split(source, names, place, request, always_ask=is_dataset_dict)
    if set(chosen) == set(names):
        return parts, []
    if column is None:
        return [part for part, name in zip(parts, by_file, strict=True) if name in chosen], chosen
    wanted = RowFilter(column, [cell for cell, name in cells.items() if name in chosen])
    return [replace(part, only=wanted) for part in parts], chosen


def _words(name: str) -> list[str]:
    """Return the words of a name that stand for splits.

    >>> _words("PublicTest"), _words("data/train-00000-of-00001.parquet"), _words("latest_trains")
    (['test'], ['train'], [])
    """
    words = re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower().replace("held-out", "heldout"))
    return [word for word in words if word in SPLIT_WORDS]


def _among(names: list[str], kind: set[str]) -> list[str]:
    return [name for name in names if kind.intersection(_words(name))]


def _test_first(name: str) -> tuple[bool, bool, str]:
    return bool(_among([name], TRAINING)), not _among([name], TEST), name


def _file_splits(parts: list[Part], is_dataset_dict: bool) -> list[str]:
    """Return each file's split, from its path. Hive's folders are columns, and are left to `_split_column`."""
    paths = [part.file.relative if part.file else "" for part in parts]
    if is_dataset_dict:
        return [path.partition("/")[0] for path in paths]
    words = [_words(re.sub(r"[^/]*=[^/]*/", "", path)) for path in paths]
    shared = SPLIT_WORDS.intersection(*words)
    names = [next((word for word in own if word not in shared), own[-1] if own else OTHER) for own in words]
    is_only_a_topic = not _among(names, VALIDATION | TEST) and not any(  # as train_delays.csv beside bus_delays.csv
        re.match(r"train(ing)?(\.|/|[-_]\d)", path, re.IGNORECASE) for path in paths
    )
    return [OTHER] * len(paths) if is_only_a_topic else names


def _split_column(parts: list[Part]) -> tuple[FieldPath | None, dict[str, str]]:
    """Return the column that names the rows' splits, if there is one, and the split of each of its values."""
    found: list[tuple[FieldPath, dict[str, str]]] = []
    for path in dict.fromkeys(path for part in parts for path in _plain_fields(part.schema)):
        name = plain((path.column, *path.keys)[-1])
        is_named_split = bool(_COLUMN_NAMES.fullmatch(name))
        if name in ("istrain", "istraining"):
            cells = _splits_of_cells(parts, path, is_named_split=True)
            found.append((path, {cell: _BY_TRUTH_VALUE.get(integer_of(cell), OTHER) for cell in cells}))
        elif is_named_split or _VAGUE_COLUMN_NAMES.fullmatch(name):
            cells = _splits_of_cells(parts, path, is_named_split)
            if _are_splits(list(cells.values())):
                found.append((path, cells))
    return max(found, key=lambda each: _mixes_training(list(each[1].values())), default=(None, {}))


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
        cells |= {cell: cell if _NAME.fullmatch(cell) else OTHER for cell in piece.unique()}
        is_foreign = any(cell and not _words(cell) for cell in cells)
        if len(cells) > MAX_SPLITS or (is_foreign and not is_named_split):
            return {}
    return cells


def _are_splits(names: list[str]) -> bool:
    """Return whether values name splits. "train" beside "bus" does not."""
    training = _among(names, TRAINING)
    return bool(_among(names, VALIDATION | TEST) or (training and set(names) <= {*training, OTHER}))


def _mixes_training(names: list[str]) -> bool:
    return 0 < len(_among(names, TRAINING)) < len(names)


def _trusted_splits(names: list[str], request: SplitRequest) -> list[str]:
    """Return the training splits for reference rows. Calibration takes held-out ones, and avoids the audited one."""
    training = _among(names, TRAINING)
    held_out = [name for name in names if name not in training]
    free = [name for name in held_out if name.lower() != (request.audited or "").lower()] or held_out
    if request.purpose == "reference":
        return training or free
    if not _mixes_training(names):
        return free or names
    return _among(free, VALIDATION) or _among(free, TEST) or free


def _audited_split(source: str, names: list[str], place: str, request: SplitRequest, *, always_ask: bool) -> list[str]:
    if request.audited is None:
        is_mixed = request.purpose == "model audit" and _mixes_training(names)
        if not is_mixed and not (always_ask and names[1:]):
            return names
        fault = f"{source} holds the splits {listing(names)}{place}. A model does better on the rows it trained on."
        raise AmbiguousInput(f"{fault} Choose the rows with --split.", _readings(names, request))
    chosen = [name for name in names if name.lower() == request.audited.lower()]
    if not chosen:
        fault = f'{source} has no split "{request.audited}", which --split names.'
        raise AmbiguousInput(fault, _readings(names if names[1:] else [], request))
    if request.is_calibration_too and _needs_no_calibration(chosen[0], names):
        fault = f'{source} has no held-out split but "{chosen[0]}", and the same rows cannot calibrate and be audited.'
        raise AmbiguousInput(fault, {"To calibrate by cross-validation:": {"--calibration": ""}})
    return chosen


def _needs_no_calibration(audited: str, names: list[str]) -> bool:
    return audited in _trusted_splits(names, SplitRequest("calibration", audited))


def _readings(names: list[str], request: SplitRequest) -> dict[str, Options]:
    """Return the options for each split that can be audited beside the trusted rows."""
    readings: dict[str, Options] = {}
    for name in names:
        is_training = bool(_among([name], TRAINING))
        if request.is_calibration_too and _needs_no_calibration(name, names):
            readings[f'The split "{name}", calibrated by cross-validation:'] = {"--split": name, "--calibration": ""}
        elif not (is_training and request.is_reference_too):
            caution = ", if the model did not train on it" if is_training else ""
            readings[f'The split "{name}"{caution}:'] = {"--split": name}
    if not (names and (request.is_calibration_too or request.is_reference_too)):
        readings["Every row, if the model trained on none of them:"] = {"--split": ALL}
    return readings
