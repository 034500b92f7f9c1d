"""Labels, ids and slices may be a row's text, as in a shifted column. They are withheld where the text is."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import polars as pl

from auditor.data.keys import text_keys
from auditor.data.survey import DataFile
from auditor.records.rows import SLICE
from auditor.settings import Settings

COMMON_ROWS = 5
MOST_WORDS, MOST_CHARACTERS = 5, 80
_PHRASE = r"(?:\b[\p{L}\p{M}]+\b.*){3}|[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]{6}"
"""Three words, or as much in a script without spaces. A ticket's number that its text mentions is no phrase."""
_SHORTEST_TEXT = 10
"""A shorter one, such as "ok" or "15", is part of many an id by chance."""


def withheld_names(rows: dict[str, int], file: DataFile, settings: Settings) -> dict[str, str]:
    """A stand-in for each label that is rare, long or one of the file's texts, unless the settings name it."""
    if not rows:
        return {}
    named = {*settings.critical_classes, *settings.label_map.values(), *(each.label for each in settings.waivers)}
    named |= {rule.label for rule in settings.rules}
    is_text = np.isin(text_keys(list(rows)), file.survey.keys)
    suspect = [
        label
        for (label, count), same in zip(rows.items(), is_text, strict=True)
        if same or count < COMMON_ROWS or len(label) > MOST_CHARACTERS or len(label.split()) > MOST_WORDS
    ]
    return {label: f"(withheld label {number})" for number, label in enumerate(suspect, 1) if label not in named}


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
