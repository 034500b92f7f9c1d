"""Labels, ids and slices may be a row's text, as in a shifted column. They are withheld where the text is."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass

import numpy as np
import polars as pl

from auditor.core.records.rows import SLICE
from auditor.core.settings import Settings
from auditor.data.keys import text_keys
from auditor.data.survey import DataFile

COMMON_ROWS = 5
MOST_WORDS, MOST_CHARACTERS = 5, 80
_PHRASE = r"(?:\b[\p{L}\p{M}]+\b.*){3}|[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]{6}"
"""Three words, or as much in a script without spaces. A ticket's number that its text mentions is no phrase."""
_SHORTEST_TEXT = 10
"""A shorter one, such as "ok" or "15", is part of many an id by chance."""
CellSizes = Iterable[tuple[Collection[str], int]]
"""For each distinct cell of a multi-label file, its labels and its number of rows."""


def withheld_names(
    rows: dict[str, int], file: DataFile, settings: Settings, classes: Collection[str], cells: CellSizes = ()
) -> dict[str, str]:
    """Return a stand-in for each label that may be row text, unless the settings name it.

    Such a label is rare, long or one of the file's texts or, if it is none of the `classes`, a piece of a text.
    `cells` has the labels that share a cell: one that may be text makes the others suspect in that cell's rows.
    """
    if not rows:
        return {}
    named = {*settings.critical_classes, *settings.label_map.values(), *(each.label for each in settings.waivers)}
    named |= {rule.label for rule in settings.rules}
    is_text = np.isin(text_keys(list(rows)), file.survey.keys)
    suspect = {
        label
        for (label, count), same in zip(rows.items(), is_text, strict=True)
        if same or count < COMMON_ROWS or len(label) > MOST_CHARACTERS or len(label.split()) > MOST_WORDS
    }
    suspect |= _pieces_of_texts(rows.keys() - suspect - set(classes), file)
    trusted_rows = Counter(rows)
    for labels, size in cells:
        if suspect.intersection(labels):
            trusted_rows.subtract(dict.fromkeys(labels, size))
    withheld = [label for label in rows if label in suspect or trusted_rows[label] < COMMON_ROWS]
    return {label: f"(withheld label {number})" for number, label in enumerate(withheld, 1) if label not in named}


def _pieces_of_texts(labels: Collection[str], file: DataFile) -> set[str]:
    """Return the labels that stand in some text: a word alone between punctuation marks, and a phrase anywhere."""
    if not labels or "text" not in file.dataset.columns:
        return set()
    patterns = pl.DataFrame({"label": list(labels)}).with_columns(clauses=_clauses("label"))
    phrase = pl.col("clauses").str.strip_chars("|")
    is_phrase = phrase.str.contains(rf"[ |]|{_PHRASE}")
    patterns = patterns.with_columns(pattern=pl.when(is_phrase).then(phrase).otherwise("clauses"))
    wanted, found = patterns["pattern"].unique().to_list(), set[str]()
    for rows in file.dataset.texts():
        for name in {"text", "text_pair"}.intersection(rows.frame.columns):
            matches = rows.frame.select(_clauses(name).str.extract_many(wanted, overlapping=True)).to_series()
            found.update(matches.explode().drop_nulls().unique())
    return {label for label, pattern in patterns.select("label", "pattern").rows() if pattern in found}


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
    """The id and slice columns that hold row text. A slice's common value is a category, though a text may name it."""
    roles = [role for role in file.dataset.columns if role == "id" or role.startswith(SLICE)]
    first, rows, copies = dict[str, int](), Counter[str](), Counter[str]()
    first_copy: dict[str, int] = {}
    for shard in file.shards(embeddings=False) if roles else ():
        for role in roles:
            copied, found = _compare(shard.frame, role)
            if role != "id" and found.any():
                common = [value for value, count in file.survey.columns[role].counts.items() if count >= COMMON_ROWS]
                found &= ~shard.frame[role].cast(pl.String).is_in(common).fill_null(False)
            for places, counts, marked in ((first, rows, found), (first_copy, copies, copied)):
                if marked.any():
                    places.setdefault(role, shard.start + marked.arg_true()[0])
                    counts[role] += int(marked.sum())
    most = {role for role in roles if 2 * max(rows[role], copies[role]) > file.dataset.rows}
    return [RepeatedText(role, (first_copy | first)[role], role in most) for role in roles if role in {*first, *most}]


def ids_hold_text(frame: pl.DataFrame) -> pl.Series:
    """For each of a few rows, which cannot show what the whole column is."""
    copied, found = _compare(frame, "id")
    return found | (copied & frame["text"].str.contains(r"\p{L}{3}").fill_null(False))


def _compare(frame: pl.DataFrame, role: str) -> tuple[pl.Series, pl.Series]:
    """Which values hold their row's whole text, and which hold so much text that it is no chance."""
    value, texts = _plain(role), [_plain(name) for name in ("text", "text_pair") if name in frame]
    whole = [(text != "") & value.str.contains(text, literal=True) for text in texts]
    signs = [each & (text.str.len_bytes() >= _SHORTEST_TEXT) for each, text in zip(whole, texts, strict=True)]
    signs += [text.str.contains(value, literal=True) & value.str.contains(_PHRASE) for text in texts]
    if role == "id":  # it may be another row's text, or this row's may lie elsewhere
        signs.append(pl.col(role).str.count_matches(r"\S+") > MOST_WORDS)
    marks = frame.select(copied=pl.any_horizontal(whole), found=pl.any_horizontal(signs)).fill_null(False)
    return marks["copied"], marks["found"]


def _plain(column: str) -> pl.Expr:
    """Without case and punctuation, so that a slug equals the text that it was made from."""
    words = pl.selectors.by_name(column).cast(pl.String).fill_null("").str.to_lowercase()
    return words.str.replace_all(r"[\W_]+", " ").str.strip_chars()
