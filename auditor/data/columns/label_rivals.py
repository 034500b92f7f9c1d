"""Columns that could be the label as well as the one with a usual name, as `Stance` beside `Target`."""

import re

import polars as pl

from auditor.core.settings import Columns
from auditor.data.columns.model_columns import ModelColumns
from auditor.data.files.names import NameIndex, plain
from auditor.data.files.nested import Header
from auditor.data.files.values import as_name

_VAGUE_NAMES = ("target", "category", "class", "sentiment", "intent")
"""These may also describe a row: the target of an opinion, or a product's category."""
_TASK_NAMES = re.compile(
    r"(is)?(stance|polarity|emotion|verdict|veracity|relation|sarcas(m|tic)|iron(y|ic)|hate(ful|speech)?|toxic(ity)?"
    r"|offensive|abusive|spam)(label)?"
)
MAX_CLASSES = 50


def rival_labels(header: Header, found: list[str], chosen: dict[str, str], options: Columns) -> list[str]:
    """Return the other columns that could be the label, if those that were `found` by name leave room for doubt."""
    are_vague = all(plain(name) in _VAGUE_NAMES and name in header.columns for name in found)
    if not found or not (are_vague or found[1:]):
        return []
    taken = {*found, *(name for each in chosen.values() for name in header.split(each))}
    free = [name for name in header.columns if name not in taken and not header.has_records(name)]
    if header.has_records(found[0]):
        return []
    own = as_name(header.samples(found[:1])[0])
    classes = NameIndex(options.classes)
    if not found[1:] and options.classes and all(classes.find(value) is not None for value in own.drop_nulls()):
        return []
    if not _is_subject_of_texts(header, own, chosen):
        free = [name for name in free if _TASK_NAMES.fullmatch(plain(name))]
    rivals = [each.name for each in map(as_name, header.samples(free)) if _holds_other_classes(each, own)]
    return ModelColumns(header, chosen, options).without(rivals)


def _is_subject_of_texts(header: Header, column: pl.Series, chosen: dict[str, str]) -> bool:
    """Return whether a column named `target` holds what most texts speak of."""
    if plain(column.name) != "target" or "text" not in chosen:
        return False
    texts = header.samples(header.split(chosen["text"]))[0]
    pairs = zip(column, texts, strict=False)
    mentions = [len(word) > 2 and word.casefold() in str(text).casefold() for word, text in pairs if word]
    return 2 * sum(mentions) > len(mentions)


def _holds_other_classes(column: pl.Series, own: pl.Series) -> bool:
    """Return whether the column has a few values, which are not just other names for those of `own`."""
    rows = min(len(column), len(own))
    values = column.drop_nulls().n_unique()
    pairs = pl.DataFrame([column.head(rows), own.head(rows)]).n_unique()
    is_renaming = own.n_unique() == column.n_unique() == pairs > 1
    return 0 < values <= MAX_CLASSES and not is_renaming and not column.str.contains(r"^-?\d*\.\d+$").any()
