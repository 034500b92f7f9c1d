"""The part of result.json that says what the rows are about."""

from typing import Literal, NamedTuple

from auditor.records.base import Record


class Topic(Record):
    """A subject that is new since approval, or one on which the model is weak. A row has at most one."""

    kind: Literal["new", "weak"]
    words: list[str]
    """It is empty where row text is withheld, as `examples` is."""
    rows: int
    share: float
    labelled: int
    accuracy: float | None
    accuracy_elsewhere: float | None
    classes: dict[str, int]
    """The model's commonest answers for its rows."""
    examples: list[str]
    at_approval: int | None
    """For a new one, the reference rows that hold its words."""
    p_value: float | None
    since: str | None = None
    """The period of the history's first run that had it, if that is an earlier one."""


class TopicTrend(Record):
    words: list[str]
    shares: list[float | None]
    """At each look. Null where the run did not find it."""


class FoundTopic(NamedTuple):
    """A topic stands here with how much of other findings it could account for."""

    topic: Topic
    excess: float  # errors more than at approval, among the rows that the tests for change count
    unfamiliar: int
    classes: list[str]  # whose rows its errors are a large share of
    typical_rows: list[int]
    worrying: bool  # the model may be doing badly on it
