"""Finds the columns that compete to be the true labels or the classifier's input, and describes them as faults."""

import re

import polars as pl

from auditor.core.messages import Message, Options, RowText, quoted
from auditor.core.records.rows import SLICE
from auditor.data.columns.choice import LABEL_HINT, TRUTH_HINT, ColumnChoice, Fault, could_be_classes, labels_or_nulls
from auditor.data.files.names import NameIndex, casefold_label, column_key
from auditor.data.files.nested import Header
from auditor.data.files.values import as_name

_VAGUE_NAMES = ("target", "category", "class", "sentiment", "intent")
"""These may also describe a row: the target of an opinion, or a product's category."""
_TASK_NAMES = re.compile(
    r"(is)?(stance|polarity|emotion|verdict|veracity|relation|sarcas(m|tic)|iron(y|ic)|hate(ful|speech)?|toxic(ity)?"
    r"|offensive|abusive|spam)(label)?"
)
_NEVER_LABELS = re.compile(
    r"(idx|index|row|unnamed[01]|indexlevel\d+|channel|lang|language|locale|region|country|source|split|date|year|month|"
    r"week|day|time|timestamp|created|createdat|logits|probabilities|probs|embeddings?|predictions?|predicted|textpair)"
)
MAX_RIVAL_CLASSES = 50
_PARTS_OF_A_TEXT = re.compile(
    r"(review|ticket|email|mail|post|issue|article|news|question|product)?(title|subject|headline|heading|summary)"
    r"|abstract|body|content|description|question|query|answer|answertext|passage|paragraph|context|document"
    r"|hypothesis|claim|evidence|prompt"
)
_FIRST_OF_TWO = ("question", "query", "premise", "input")
"""Any other text may be the second of these."""
_LEADING = re.compile("(title|subject|headline|heading|question|query|premise|prompt)$")
MIN_LETTERS, MIN_SPACED = 12, 0.5


def tie_fault(names: list[str], what: str) -> Fault:
    return Fault(Message("tied_columns", f"$columns could each be {what}", columns=RowText(*names)), names)


def tied_labels_fault(names: list[str], choice: ColumnChoice) -> Fault:
    """Return the fault for several label columns. It offers those that the model did not write."""
    others = choice.model_columns.without(names) or names
    if others == names:
        return tie_fault(names, "the label column")._replace(offer_each=True)
    predictions = RowText(*(name for name in names if name not in others))
    message = Message("labels_are_predictions", "the model's own decisions are in $columns", columns=predictions)
    return Fault(message, others, offer_each=True)


def rival_labels(choice: ColumnChoice, matches: list[str]) -> list[str]:
    """Return other possible label columns, as `Stance` beside `Target`, if the `matches` by name are vague or tied."""
    header, classes = choice.header, choice.options.classes
    are_vague = all(column_key(name) in _VAGUE_NAMES and name in header.columns for name in matches)
    if not matches or not (are_vague or len(matches) > 1) or header.has_records(matches[0]):
        return []
    labels, index = as_name(header.first_values(matches[:1])[0]), NameIndex(classes)
    if len(matches) == 1 and classes and all(index.find(label) is not None for label in labels.drop_nulls()):
        return []
    free = [name for name in choice.free_columns() if name not in matches and not header.has_records(name)]
    if not _is_topic_of_texts(choice, labels):
        free = [name for name in free if _TASK_NAMES.fullmatch(column_key(name))]
    rivals = [column.name for column in map(as_name, header.first_values(free)) if _holds_other_classes(column, labels)]
    return choice.model_columns.without(rivals)


def _is_topic_of_texts(choice: ColumnChoice, column: pl.Series) -> bool:
    """Return whether a column named `target` holds what most texts speak of."""
    if column_key(column.name) != "target" or "text" not in choice.chosen:
        return False
    texts = choice.header.first_values(choice.header.split(choice.chosen["text"]))[0]
    pairs = zip(column, texts, strict=False)
    mentions = [len(word) > 2 and word.casefold() in str(text).casefold() for word, text in pairs if word]
    return sum(mentions) > len(mentions) / 2


def _holds_other_classes(column: pl.Series, labels: pl.Series) -> bool:
    """Return whether the column has a few values, which are not fractions or just other names for the labels."""
    rows = min(len(column), len(labels))
    n_pairs = pl.DataFrame([column.head(rows), labels.head(rows)]).n_unique()
    is_renaming = labels.n_unique() == column.n_unique() == n_pairs > 1
    has_few_values = 0 < column.drop_nulls().n_unique() <= MAX_RIVAL_CLASSES
    return has_few_values and not is_renaming and not column.str.contains(r"^-?\d*\.\d+$").any()


def unnamed_labels_fault(choice: ColumnChoice) -> Fault | None:
    """Return a fault if some column could hold labels, in a file where none has a usual name for them."""
    header, free = choice.header, _label_candidates(choice)
    fields = [name for name in header.fields if header.path(name).column in free]
    free += [name for name in fields if LABEL_HINT.search(column_key(name.rpartition(".")[2]))]
    samples = header.first_values([name for name in free if not _NEVER_LABELS.fullmatch(column_key(name))])
    text = choice.rank("text", choice.faults["text"], [*free, *header.fields])[:1] if "text" in choice.faults else []
    names = (column.name for column in samples if column.name not in text and could_be_classes(column))
    if not (plausible := choice.model_columns.without(names)):
        return None
    template = "no column has a usual name for labels, but $columns could hold them"
    return Fault(Message("label_column_not_found", template, columns=RowText(*plausible)), plausible)


def _label_candidates(choice: ColumnChoice) -> list[str]:
    """Return the columns without a role, and the slices that are named like labels."""
    taken = set(choice.chosen.get("logits", "").split(","))
    for role, name in choice.chosen.items():
        if not (role.startswith(SLICE) and LABEL_HINT.search(column_key(name))):
            taken.add(name)
    return [name for name in choice.header.columns if name not in taken]


def rival_truth_fault(choice: ColumnChoice) -> Fault | None:
    """Return a fault if a model may have written the chosen labels. A pipeline calls its prediction `label`."""
    label, free, model_columns = choice.chosen["label"], _label_candidates(choice), choice.model_columns
    if TRUTH_HINT.search(column_key(label)) or not free or len(choice.header.split(label)) > 1:
        return None
    is_prediction = label in model_columns
    is_suspect = is_prediction or any(column_key(name) in ("score", "confidence") for name in free)
    if not (names := [name for name in free if is_suspect or TRUTH_HINT.search(column_key(name))]):
        return None
    labels, *others = map(labels_or_nulls, choice.header.first_values([label, *names]))
    if not (rivals := model_columns.without(other.name for other in others if _disagrees(labels, other))):
        return None
    kind = "rival_truth"
    template = "$label and $columns differ, and each could be the truth: a model may have written the first"
    if is_prediction:
        kind = "labels_are_predictions"
        template = "$label repeats the model's own decisions, and $columns could be the truth"
    return Fault(Message(kind, template, label=quoted(label), columns=RowText(*rivals)), rivals, ranked=True)


def _disagrees(labels: pl.Series, other: pl.Series) -> bool:
    """Return whether the other column names the same classes as the labels, but another class for some rows."""
    pairs = pl.DataFrame({"label": labels, "other": other}).drop_nulls().unique()
    classes, other_classes = ({casefold_label(value) for value in column} for column in pairs)
    is_named_truth = bool(TRUTH_HINT.search(column_key(other.name)))
    if len(classes & other_classes) > len(other_classes) / 2 and (is_named_truth or len(other_classes) > 1):
        return any(casefold_label(label) != casefold_label(value) for label, value in pairs.rows())
    if not is_named_truth or "annotator" in column_key(other.name) or other_classes <= {"true", "false"}:
        return False
    may_be_other_spelling = len(classes) / 2 <= len(other_classes) <= 2 * len(classes)
    return may_be_other_spelling and pairs.height > max(len(classes), len(other_classes))


def rival_text_fault(choice: ColumnChoice) -> Fault | None:
    """Return a fault if the text column, which was found by its name, may be only a part of the input."""
    header, text = choice.header, choice.chosen["text"]
    parent = "" if text in header.columns and "." not in text else text.rpartition(".")[0] + "."
    taken = header.split_all(choice.chosen.values())
    free = [name for name in (header.columns if text in header.columns else header.fields) if name not in taken]
    siblings = [name for name in free if name.startswith(parent) and "." not in name.removeprefix(parent)]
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
        pair = [names[0], other]
        first, second = sorted(pair, key=lambda name: (not _LEADING.search(column_key(name)), order.index(name)))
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
