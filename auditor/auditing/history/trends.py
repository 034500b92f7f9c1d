"""Adds what the earlier runs show: the charts' figures, and which findings are new, continuing or resolved."""

from dataclasses import replace

import numpy as np

from auditor.auditing.history.series import Series
from auditor.checks.verdict.judgement import Judgement
from auditor.core.records.figures import Requirement, TopicTrend
from auditor.core.records.history import HistoryEntry
from auditor.core.records.result import Finding, History
from auditor.runner.scoring import ScoredFile
from auditor.stats.coverage_tests import SliceTest

CLASSES_CHARTED, SHARES_CHARTED, TOPICS_CHARTED, RUNS_TRENDED = 12, 4, 12, 12
ABOUT_THE_MIX = ("class_mix_changed", "predictions_shifted", "unknown_labels")
"""Checks whose finding is the same one from run to run, whichever classes it names."""


def with_trends(
    judgement: Judgement, series: Series, entry: HistoryEntry, scored: ScoredFile, slice_tests: list[SliceTest]
) -> tuple[Judgement, History]:
    """Return the judgement with the trends of its findings, requirements and topics, and the result's history."""
    classes, disclosure = scored.table.classes, scored.data.file.disclosure
    earlier = list(series.earlier.values())
    entries, names = [*earlier, entry], [requirement.name for requirement in judgement.requirements]
    previous = {_identity(finding, list(run.requirements)): finding for run in earlier[-1:] for finding in run.findings}
    retested = {None, *(f"{test.column}={test.group.value}" for test in slice_tests)}
    resolved = [old for old in _resolved(judgement, previous, names) if old.slice in retested]
    topic_trends = _topic_trends(entries)
    history = History(
        looks=[run.look for run in entries],
        class_coverage=_class_coverage(judgement.findings, classes, entries),
        predicted_shares=_predicted_shares(classes, entries),
        topics=disclosure.quotes([trend for trend in topic_trends if trend.words]),
        entries=list(series.earlier),
        resolved=[disclosure.quote(old, _without_text(old, classes)) for old in resolved],
        repeated=bool(series.replaced),
        earlier_series=len(series.other_series),
        predecessors={old.sha256: run for old in scored.lineage if (run := series.other_series.get(old.sha256))},
    )

    def with_trend(finding: Finding) -> Finding:
        continues = _identity(finding, names) in previous
        if finding.topic is not None and topic_trends[finding.topic].words and earlier:
            continues = topic_trends[finding.topic].shares[-2] is not None
        return finding.model_copy(update={"trend": "continuing" if continues else "new"})

    topics = list(judgement.topics)
    for index, trend in enumerate(topic_trends[: len(entry.topics)]):
        periods = (run.look.period for run, share in zip(earlier, trend.shares, strict=False) if share is not None)
        topics[index] = topics[index].model_copy(update={"since": next(periods, None)})
    findings = [with_trend(finding) for finding in judgement.findings]
    requirements = [_with_earlier_runs(requirement, earlier[-RUNS_TRENDED:]) for requirement in judgement.requirements]
    return replace(judgement, findings=findings, requirements=requirements, topics=topics), history


def _identity(finding: Finding, requirement_names: list[str]) -> tuple[object, ...]:
    """Return what makes a finding the same one in another run: its check, and its requirement, slice or classes."""
    if finding.requirement is not None and finding.requirement < len(requirement_names):
        return finding.check, requirement_names[finding.requirement]
    return finding.check, finding.slice, *(() if finding.check in ABOUT_THE_MIX else finding.classes)


def _resolved(judgement: Judgement, previous: dict[tuple[object, ...], Finding], names: list[str]) -> list[Finding]:
    """Return the previous findings whose check ran again without them, and whose requirement, if any, is now met."""
    if judgement.verdict == "inconclusive":
        return []
    current = {_identity(finding, names) for finding in judgement.findings}
    ran = {run.check for run in judgement.checks if run.outcome != "not_run"}
    unmet = {requirement.name for requirement in judgement.requirements if requirement.status != "met"}
    return [old for key, old in previous.items() if key not in current and old.check in ran and key[1] not in unmet]


def _without_text(finding: Finding, classes: list[str]) -> Finding:
    """Withhold what a run that was not redacted may have quoted: a text, an answer, a label or a topic's words."""
    known = [name for name in finding.classes if name in classes]
    return finding.model_copy(update={"message": "(withheld)", "measurements": [], "classes": known})


def _with_earlier_runs(requirement: Requirement, runs: list[HistoryEntry]) -> Requirement:
    estimates = [run.requirements.get(requirement.name) for run in runs]
    ranges = [run.ranges.get(requirement.name) for run in runs]
    return requirement.model_copy(update={"trend": estimates, "trend_ranges": ranges})


def _class_coverage(
    findings: list[Finding], classes: list[str], entries: list[HistoryEntry]
) -> dict[str, list[float | None]]:
    """Return the first predictor's coverage in each run, for the classes that a finding names."""
    named = [name for finding in findings if finding.check not in ABOUT_THE_MIX for name in finding.classes]
    charted = [classes.index(name) for name in dict.fromkeys(named) if name in classes][:CLASSES_CHARTED]
    return {classes[label]: [entry.coverage_of(label) for entry in entries] for label in charted}


def _predicted_shares(classes: list[str], entries: list[HistoryEntry]) -> dict[str, list[float | None]]:
    """Return the share of each run's rows that is predicted as a class, for the classes that range most widely."""
    runs = [[rows / entry.total_rows for rows in entry.predicted] for entry in entries]
    widest = np.argsort(-np.ptp([run for run in runs if run], axis=0), kind="stable")[:SHARES_CHARTED]
    return {classes[label]: [run[label] if run else None for run in runs] for label in widest}


def _topic_trends(entries: list[HistoryEntry]) -> list[TopicTrend]:
    """Return each topic's share in each run, starting with the latest run's topics. Topics match by a shared word."""
    trends: list[tuple[TopicTrend, set[str]]] = []
    for run in reversed(range(len(entries))):
        for topic in entries[run].topics:
            # A pair's short word, as in "the pandemic", says nothing of its topic.
            long_words = [word for term in topic.words for word in term.split() if len(word) > 4]
            words = {word.removesuffix("s") for word in (*topic.words, *long_words)}
            match = next(((trend, seen) for trend, seen in trends if seen & words and trend.shares[run] is None), None)
            if match is None:
                match = TopicTrend(words=topic.words, shares=[None] * len(entries)), set()
                trends.append(match)
            trend, seen = match
            trend.shares[run] = topic.shares[0]
            seen |= words
    return [trend for trend, _ in trends[:TOPICS_CHARTED]]
