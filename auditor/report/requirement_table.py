"""Puts requirements into words, and builds the table of them that every output shows."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from auditor.core.metrics import METRICS
from auditor.core.phrases import (
    class_names,
    exact_percent,
    limit_text,
    measure_name,
    more_periods,
    names,
    percent,
    status_counts,
    with_bounds,
)
from auditor.core.records.decisions import Pooled, Requirement
from auditor.report.words import UNMEASURED


class RequirementRow(NamedTuple):
    requirement: Requirement
    title: str
    sentence: str
    measured: str  # the estimate with its bounds
    pooled: Pooled | None  # only if it covers more than this run
    remarks: list[str]
    status_note: str

    @property
    def text(self) -> str:
        """Return all but the status as one line, for outputs that have no columns."""
        parts = [f"{self.sentence}: {self.measured}"]
        if self.status_note:
            parts.append(f"{self.requirement.status} {self.status_note}")
        if self.requirement.at_approval is not None:
            parts.append(f"{percent(self.requirement.at_approval)} at approval")
        if pooled := self.pooled:
            parts.append(f"with earlier runs {with_bounds(pooled)}, {pooled.status} over {pooled.periods} runs")
        return "; ".join(parts + self.remarks)


@dataclass(frozen=True)
class RequirementTable:
    """The requirements of an audit or a statement. There may be thousands, so only the rows asked for are worded."""

    requirements: list[Requirement]
    period: str | None
    shows_approval: bool = False
    shows_earlier_runs: bool = False
    why_stricter: str = ""
    """A clause that says why the bounds have more than the usual confidence."""

    def __len__(self) -> int:
        return len(self.requirements)

    @property
    def tally(self) -> str:
        return status_counts(self.requirements)

    @property
    def confidence(self) -> str:
        return f"{exact_percent(self.requirements[0].confidence)} confidence{self.why_stricter}"

    @property
    def heading(self) -> str:
        return f"Requirements: {self.tally} (each bound with {self.confidence})"

    def leading(self, limit: int) -> list[RequirementRow]:
        """Return all rows in the owner's order if they fit. Otherwise the rules take turns, so that each is shown."""
        if len(self) <= limit:
            return list(map(self._row, self.requirements))
        ranked, seen, turns = worst_first(self.requirements), Counter[str](), []
        for requirement in ranked:
            earlier = seen[requirement.rule]
            turns.append(min(earlier, 1) if requirement.fails else 2 * earlier)  # failures precede any second turn
            seen[requirement.rule] += 1
        kept = sorted(range(len(ranked)), key=turns.__getitem__)[:limit]
        return [self._row(ranked[index]) for index in sorted(kept)]

    def worst(self, limit: int) -> list[RequirementRow]:
        return list(map(self._row, worst_first(self.requirements)[:limit]))

    def with_trend(self, limit: int) -> list[Requirement]:
        """Return those of the leading requirements that can be charted over time."""
        return [row.requirement for row in self.leading(limit) if row.requirement.trend]

    def _row(self, requirement: Requirement) -> RequirementRow:
        pooled = requirement.pooled
        return RequirementRow(
            requirement,
            title=requirement_title(requirement),
            sentence=in_words(requirement),
            measured=UNMEASURED if requirement.estimate is None else with_bounds(requirement),
            pooled=pooled if self.shows_earlier_runs and pooled and pooled.periods > 1 else None,
            remarks=remarks(requirement, self.period),
            status_note="in this run alone" if requirement.fails and requirement.status != "broken" else "",
        )


def worst_first(requirements: list[Requirement]) -> list[Requirement]:
    return sorted(requirements, key=lambda requirement: requirement.urgency)


def requirement_title(requirement: Requirement) -> str:
    """Return a short form, such as "Recall of fraud at least 70%"."""
    name = measure_name(requirement)
    return f"{name[0].upper()}{name[1:]} {limit_text(requirement)}"


def in_words(requirement: Requirement) -> str:
    """Return a sentence, such as "Recall of fraud is at least 70%"."""
    label = "" if requirement.label is None else class_names([requirement.label])
    column, _, value = (requirement.slice or "").partition("=")
    metric = METRICS[requirement.metric]
    template = metric.sentence if label else metric.micro_sentence or metric.sentence
    return template.format(
        label=label,
        rows=f"the rows labelled {label}" if label else "all rows",
        where=f" ({column}: {names([value])})" if column else "",
        demand=limit_text(requirement),
    )


def status_colour(requirement: Requirement) -> str:
    """Return the severity whose colour the status takes, which shows its effect on the verdict."""
    if requirement.fails:
        return "fail"
    if requirement.status == "undecided":
        return "warn" if requirement.leans_wrong else "info"
    return "pass"


def remarks(requirement: Requirement, period: str | None = None) -> list[str]:
    """Return why a requirement is undecided, or when it will be decided. Return nothing for any other."""
    if requirement.status != "undecided" or requirement.low is None or requirement.high is None:
        return []
    if requirement.pooled and requirement.pooled.status != "undecided":
        return []
    if not requirement.low <= requirement.target <= requirement.high:
        return ["the whole interval misses the limit, but that is not significant among this many requirements"]
    if requirement.leans_wrong:
        return ["the evidence leans towards broken"]
    if requirement.periods_needed:
        return [f"about {more_periods(requirement.periods_needed, period)} will probably be enough to confirm it"]
    return ["unlikely to be confirmed soon: it has too few labels, or is too close to its limit"]
