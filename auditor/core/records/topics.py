"""The part of result.json that says what the rows are about."""

from typing import Literal, NamedTuple

from auditor.core.records.base import Record


class Topic(Record):
    """A topic that is new since approval, or one on which the model is weak. A row has at most one."""

    kind: Literal["new", "weak"]
    words: list[str]
    """The words that describe the topic. Like `examples`, it is empty where row text is withheld."""
    rows: int
    share: float
    labelled: int
    accuracy: float | None
    accuracy_elsewhere: float | None
    classes: dict[str, int]
    """The most common predictions for its rows."""
    examples: list[str]
    at_approval: int | None
    """For a new topic, the number of reference rows that contain its words."""
    p_value: float | None
    since: str | None = None
    """The period of the first run in the history that found the topic, if that is an earlier run."""


class TopicTrend(Record):
    words: list[str]
    shares: list[float | None]
    """The topic's share of the rows in each run. Null where the run did not find it."""


class FoundTopic(NamedTuple):
    """A topic, with how much of the other findings it could account for."""

    topic: Topic
    excess: float  # errors more than at approval, among the rows that the tests for change count
    unfamiliar: int
    classes: list[str]  # of whose rows its errors are a large share
    typical_rows: list[int]
    harmful: bool  # the model may be doing badly on it
