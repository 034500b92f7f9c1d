"""A new subject is known again from run to run by a word that both runs have for it."""

from auditor.core.records.history import HistoryEntry
from auditor.core.records.topics import TopicTrend

MOST_TRENDS = 12


def topic_trends(entries: list[HistoryEntry]) -> list[TopicTrend]:
    """The last run's subjects first, in its order, and then those of earlier runs that it lacks."""
    trends: list[TopicTrend] = []
    known: list[set[str]] = []
    for at in reversed(range(len(entries))):
        for topic in entries[at].topics:
            words = {word for name in topic.words for word in _parts(name)}
            same = (place for place, own in enumerate(known) if own & words and trends[place].shares[at] is None)
            if (place := next(same, None)) is None:
                place = len(trends)
                trends.append(TopicTrend(words=topic.words, shares=[None] * len(entries)))
                known.append(set())
            trends[place].shares[at] = topic.shares[0]
            known[place] |= words
    return trends[:MOST_TRENDS]


def _parts(name: str) -> set[str]:
    """A pair's short word, as in "the pandemic", says nothing of its subject."""
    return {word.removesuffix("s") for word in (name, *(word for word in name.split() if len(word) > 4))}
