"""Finds out whether the classifier's input could be one of several texts: two columns, or the turns of a chat."""

import re

import polars as pl

from auditor.core.errors import Options
from auditor.core.messages import Message, RowText
from auditor.data.columns.choice import ColumnChoice, Fault
from auditor.data.files.names import column_key
from auditor.data.files.nested import Header
from auditor.data.files.values import quoted

_PARTS_OF_A_TEXT = re.compile(
    r"(review|ticket|email|mail|post|issue|article|news|question|product)?(title|subject|headline|heading|summary)"
    r"|abstract|body|content|description|question|query|answer|answertext|passage|paragraph|context|document"
    r"|hypothesis|claim|evidence|prompt"
)
_FIRST_OF_TWO = ("question", "query", "premise", "input")
"""Any other text may be the second of these."""
_LEADING = re.compile("(title|subject|headline|heading|question|query|premise|prompt)$")
MIN_LETTERS, MIN_SPACED = 12, 0.5


def rival_text_fault(choice: ColumnChoice) -> Fault | None:
    """Return a fault if the text column, which was found by its name, may be only a part of the input."""
    header, text = choice.header, choice.chosen["text"]
    parent = "" if text in header.columns and "." not in text else text.rpartition(".")[0] + "."
    taken = header.split_all(choice.chosen.values())
    siblings = [
        name
        for name in (header.columns if text in header.columns else header.fields)
        if name.startswith(parent) and "." not in name.removeprefix(parent) and name not in taken
    ]
    if column_key(text.removeprefix(parent)) not in _FIRST_OF_TWO:
        siblings = [name for name in siblings if _PARTS_OF_A_TEXT.fullmatch(column_key(name.removeprefix(parent)))]
    texts, *others = header.first_values([text, *siblings])
    others = [other for other in others if _is_prose(other) and not other.equals(texts)]
    if "logits" in choice.chosen:  # no model reads the texts, but they tell which rows are repeats
        others = [other for other in others if pl.DataFrame([texts, other]).n_unique() > texts.n_unique()]
    if not others:
        return None
    names = [text, *(other.name for other in others)]
    columns = RowText(*names, shown=" and ".join(f'"{name}"' for name in names))
    message = Message("rival_texts", "$columns hold texts, and the classifier may read one or both", columns=columns)
    return Fault(message, names, readings=text_readings(header, names))


def text_readings(header: Header, names: list[str]) -> dict[Message, Options]:
    """Return every reading of the first column with one of the others, as a pair or joined, and of each one alone."""
    order = [*header.columns, *header.fields]
    readings: dict[Message, Options] = {}
    for other in names[1:]:
        first, second = sorted(
            [names[0], other], key=lambda name: (not _LEADING.search(column_key(name)), order.index(name))
        )
        both = {"first": quoted(first), "second": quoted(second)}
        as_pair = Message("text_pair", "$first and $second as a pair", **both)
        joined = Message("joined_texts", "$first and $second joined by a space", **both)
        readings[as_pair] = {"--text-column": first, "--text-pair-column": second}
        readings[joined] = {"--text-column": f"{first},{second}"}
    for name in names:
        readings[Message("one_column", "Only $column", column=quoted(name))] = {"--text-column": name}
    return readings


def chat_fault(header: Header, requested: str | None) -> Fault | None:
    """Return a fault that offers the turns of a chat, if there is one. `requested` is the value of --text-column."""
    names = [name for name, path in header.fields.items() if path.is_turn]
    if requested is not None:
        names = [name for name in names if name.split(".")[0] == requested.split(".")[0]]
    distinct: dict[str, pl.Series] = {}
    for turn in header.first_values(names):
        if turn.count() and not any(map(turn.equals, distinct.values())):
            distinct[turn.name] = turn
    readings = {
        f"The {header.path(name).keys[-2].replace('_', ' ')} turn": {"--text-column": name} for name in distinct
    }
    message = Message("chat_turns", "the texts are turns of a chat")
    return Fault(message, list(distinct), readings=readings) if distinct else None


def _is_prose(column: pl.Series) -> bool:
    """Return whether the filled cells are sentences that differ, and not codes or categories."""
    if column.dtype != pl.String or (filled := column.drop_nulls()).n_unique() < 2:
        return False
    letters = filled.str.replace_all(r"\P{L}", "").str.len_bytes().sum()  # a letter of Chinese counts as three
    spaced = filled.str.contains(r"^[^\[{].*\s\S|^[^\x00-\x7f]").sum()
    return bool(letters >= MIN_LETTERS * len(filled) and spaced >= MIN_SPACED * len(filled))
