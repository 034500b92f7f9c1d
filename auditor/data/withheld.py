"""Finds labels, ids and slice values that may be row text, as in a shifted column, so that they can be redacted."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass

import numpy as np
import polars as pl

from auditor.core.records.rows import SLICE
from auditor.core.settings import RunPlan
from auditor.data.keys import text_keys
from auditor.data.survey import DataFile

PLACEHOLDER = "(withheld label"
"""How the name that stands for a withheld label begins."""
COMMON_ROWS = 5
MAX_WORDS, MAX_CHARACTERS = 5, 80
_PHRASE = r"(?:\b[\p{L}\p{M}]+\b.*){3}|[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]{6}"
"""Three words, or as much in a script without spaces. A ticket's number that its text mentions is no phrase."""
_SHORTEST_TEXT = 10
"""A shorter one, such as "ok" or "15", is part of many an id by chance."""
CellSizes = Iterable[tuple[Collection[str], int]]
"""For each distinct cell, its labels and its number of rows."""


def withheld_names(
    rows: dict[str, int], file: DataFile, plan: RunPlan, classes: Collection[str], cells: CellSizes
) -> dict[str, str]:
    """Return a placeholder for each label that may be row text, unless the settings name it.

    Such a label is rare, long or one of the file's texts or, if it is none of the `classes`, a piece of a text.
    `cells` has the labels that share a cell: one that may be text makes the others suspect in that cell's rows.
    """
    if not rows:
        return {}
    named = {*plan.critical_classes, *plan.label_map.values(), *(each.label for each in plan.waivers)}
    named |= {rule.label for rule in plan.rules}
    is_text = np.isin(text_keys(list(rows)), file.survey.keys)
    suspect = {
        label
        for (label, count), equals_text in zip(rows.items(), is_text, strict=True)
        if equals_text or count < COMMON_ROWS or len(label) > MAX_CHARACTERS or len(label.split()) > MAX_WORDS
    }
    suspect |= _pieces_of_texts(rows.keys() - suspect - set(classes), file)
    trusted_rows = Counter(rows)
    for labels, size in cells:
        if suspect.intersection(labels):
            trusted_rows.subtract(dict.fromkeys(labels, size))
    withheld = [label for label in rows if label in suspect or trusted_rows[label] < COMMON_ROWS]
    return {label: f"{PLACEHOLDER} {number})" for number, label in enumerate(withheld, 1) if label not in named}


def _pieces_of_texts(labels: Collection[str], file: DataFile) -> set[str]:
    """Return the labels that stand in some text: a word alone between punctuation marks, and a phrase anywhere."""
    if not labels or "text" not in file.dataset.columns:
        return set()
    patterns = pl.DataFrame({"label": list(labels)}).with_columns(clauses=_clauses("label"))
    phrase = pl.col("clauses").str.strip_chars("|")
    is_phrase = phrase.str.contains(rf"[ |]|{_PHRASE}")
    patterns = patterns.with_columns(pattern=pl.when(is_phrase).then(phrase).otherwise("clauses"))
    wanted, matched = patterns["pattern"].unique().to_list(), set[str]()
    for rows in file.dataset.texts():
        for name in {"text", "text_pair"}.intersection(rows.frame.columns):
            matches = rows.frame.select(_clauses(name).str.extract_many(wanted, overlapping=True)).to_series()
            matched.update(matches.explode().drop_nulls().unique())
    return {label for label, pattern in patterns.select("label", "pattern").rows() if pattern in matched}


def _clauses(column: str) -> pl.Expr:
    """Return the text in lower case, with a bar at each end and for each line break or run of punctuation."""
    text = pl.col(column).fill_null("").str.normalize("NFC").str.to_lowercase().str.replace_all("[\u200b\ufeff]", "")
    return ("|" + text + "|").str.replace_all(r"\W*(?:[^\w\s]|\n)\W*", "|").str.replace_all(r"\s+", " ")


@dataclass(frozen=True)
class RepeatedText:
    role: str  # id, or a slice
    row: int  # the first that shows it
    in_most_rows: bool


def repeated_texts(file: DataFile) -> list[RepeatedText]:
    """Return the id and slice columns that hold row text. A slice's common value is a category, and does not count."""
    roles = [role for role in file.dataset.columns if role == "id" or role.startswith(SLICE)]
    first_certain, first_copy = dict[str, int](), dict[str, int]()
    certain_rows, copied_rows = Counter[str](), Counter[str]()
    for shard in file.shards(embeddings=False) if roles else ():
        for role in roles:
            copied, certain = _text_copy_masks(shard.frame, role)
            if role != "id" and certain.any():
                column = file.survey.columns[role]
                common = column.distinct.filter(np.bincount(column.codes + 1)[1:] >= COMMON_ROWS)
                certain &= ~shard.frame[role].cast(pl.String).is_in(common.implode()).fill_null(False)
            for firsts, counts, marked in ((first_certain, certain_rows, certain), (first_copy, copied_rows, copied)):
                if marked.any():
                    firsts.setdefault(role, shard.start + marked.arg_true()[0])
                    counts[role] += int(marked.sum())
    in_most = {role for role in roles if max(certain_rows[role], copied_rows[role]) > file.dataset.rows / 2}
    holding = [role for role in roles if role in first_certain or role in in_most]
    return [RepeatedText(role, (first_copy | first_certain)[role], role in in_most) for role in holding]


def ids_hold_text(frame: pl.DataFrame) -> pl.Series:
    """Mark the ids that hold row text, among rows that are too few to show what the whole column is."""
    copied, certain = _text_copy_masks(frame, "id")
    return certain | (copied & frame["text"].str.contains(r"\p{L}{3}").fill_null(False))


def _text_copy_masks(frame: pl.DataFrame, role: str) -> tuple[pl.Series, pl.Series]:
    """Mark the values that hold their row's whole text, and those that hold too much text for a coincidence."""
    value, texts = _bare_words(role), [_bare_words(name) for name in ("text", "text_pair") if name in frame]
    whole = [(text != "") & value.str.contains(text, literal=True) for text in texts]
    signs = [each & (text.str.len_bytes() >= _SHORTEST_TEXT) for each, text in zip(whole, texts, strict=True)]
    signs += [text.str.contains(value, literal=True) & value.str.contains(_PHRASE) for text in texts]
    if role == "id":  # it may be another row's text, or this row's may lie elsewhere
        signs.append(pl.col(role).str.count_matches(r"\S+") > MAX_WORDS)
    marks = frame.select(copied=pl.any_horizontal(whole), certain=pl.any_horizontal(signs)).fill_null(False)
    return marks["copied"], marks["certain"]


def _bare_words(column: str) -> pl.Expr:
    """Return the column without case and punctuation, so that a slug equals the text that it was made from."""
    words = pl.selectors.by_name(column).cast(pl.String).fill_null("").str.to_lowercase()
    return words.str.replace_all(r"[\W_]+", " ").str.strip_chars()
