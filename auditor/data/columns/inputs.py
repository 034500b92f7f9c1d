"""Files in which the classifier's input could be one of several texts: two columns, or the turns of a chat."""

import re

import polars as pl

from auditor.core.errors import Options
from auditor.data.columns.likeliest import Fault
from auditor.data.files.names import plain
from auditor.data.files.nested import Header

_PARTS_OF_A_TEXT = re.compile(
    r"(review|ticket|email|mail|post|issue|article|news|question|product)?(title|subject|headline|heading|summary)"
    r"|abstract|body|content|description|question|query|answer|answertext|passage|paragraph|context|document"
    r"|hypothesis|claim|evidence|prompt"
)
_FIRST_OF_TWO = ("question", "query", "premise", "input")
"""Any other text may be the second of these."""
_LEADING = re.compile("(title|subject|headline|heading|question|query|premise|prompt)$")
MIN_LETTERS, MIN_SPACED = 12, 0.5


def doubt_text(header: Header, chosen: dict[str, str]) -> dict[str, Fault]:
    """Return a fault if the text column, which was found by its name, may be only a part of the input."""
    text = chosen["text"]
    parent = "" if text in header.columns and "." not in text else text.rpartition(".")[0] + "."
    taken = {name for each in chosen.values() for name in header.split(each)}
    siblings = [
        name
        for name in (header.columns if text in header.columns else header.inner)
        if name.startswith(parent) and "." not in name.removeprefix(parent) and name not in taken
    ]
    takes_any = plain(text.removeprefix(parent)) in _FIRST_OF_TWO
    names = [name for name in siblings if takes_any or _PARTS_OF_A_TEXT.fullmatch(plain(name.removeprefix(parent)))]
    own, *others = header.samples([text, *names])
    others = [each for each in others if _is_prose(each) and not each.equals(own)]
    if "logits" in chosen:  # no model reads the texts, but they tell which rows are repeats
        others = [each for each in others if pl.DataFrame([own, each]).n_unique() > own.n_unique()]
    if not others:
        return {}
    return {"text": two_texts(header, text, [each.name for each in others])}


def two_texts(header: Header, text: str, others: list[str]) -> Fault:
    """Return the fault with every reading: as a pair, joined, and each column alone."""
    order = [*header.columns, *header.inner]
    readings: dict[str, Options] = {}
    for other in others:
        first, second = sorted([text, other], key=lambda name: (not _LEADING.search(plain(name)), order.index(name)))
        readings[f'"{first}" and "{second}" as a pair:'] = {"--text-column": first, "--text-pair-column": second}
        readings[f'"{first}" and "{second}" joined by a space:'] = {"--text-column": f"{first},{second}"}
    readings |= {f'Only "{name}":': {"--text-column": name} for name in (text, *others)}
    names = " and ".join(f'"{name}"' for name in (text, *others))
    return Fault(f"{names} hold texts, and the classifier may read one or both", [text, *others], readings=readings)


def chat_turns(header: Header, named: str | None) -> dict[str, Fault]:
    """Return a fault that offers the turns of a chat, if the text was not found or was named as all the turns."""
    turns = [name for name, path in header.inner.items() if path.is_turn]
    if named is not None:
        turns = [name for name in turns if name.split(".")[0] == named.split(".")[0]]
    found: list[pl.Series] = []
    for turn in header.samples(turns):
        if turn.count() and not any(turn.equals(each) for each in found):
            found.append(turn)
    readings: dict[str, Options] = {
        f"The {header.path(each.name).keys[-2].replace('_', ' ')} turn:": {"--text-column": each.name} for each in found
    }
    fault = Fault("the texts are turns of a chat", [each.name for each in found], readings=readings)
    return {"text": fault} if found else {}


def _is_prose(column: pl.Series) -> bool:
    """Return whether the filled cells are sentences that differ, and not codes or categories."""
    if column.dtype != pl.String or (filled := column.drop_nulls()).n_unique() < 2:
        return False
    letters = filled.str.replace_all(r"\P{L}", "").str.len_bytes().sum()  # a letter of Chinese counts as three
    spaced = filled.str.contains(r"^[^\[{].*\s\S|^[^\x00-\x7f]").sum()
    return bool(letters >= MIN_LETTERS * len(filled) and spaced >= MIN_SPACED * len(filled))
