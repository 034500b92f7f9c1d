"""Puts requirements into words, and builds the table of them that every output shows."""

from dataclasses import dataclass

from auditor.core import phrases
from auditor.core.metrics import METRICS
from auditor.core.records.figures import Requirement
from auditor.report.capacity import ranks_within
from auditor.report.words import UNMEASURED


class RequirementRow:
    def __init__(self, requirement: Requirement, table: "RequirementTable") -> None:
        pooled = requirement.pooled
        self.requirement = requirement
        self.sentence = in_words(requirement)
        self.measured = UNMEASURED if requirement.estimate is None else phrases.with_bounds(requirement)
        self.pooled = pooled if table.shows_earlier_runs and pooled and pooled.periods > 1 else None
        self.remarks = remarks(requirement, table.period)
        self.status_note = "in this run alone" if requirement.fails and requirement.status != "broken" else ""

    @property
    def text(self) -> str:
        """Return all but the status as one line, for outputs that have no columns."""
        parts = [f"{self.sentence}: {self.measured}"]
        if self.status_note:
            parts.append(f"{self.requirement.status} {self.status_note}")
        if self.requirement.at_approval is not None:
            parts.append(f"{phrases.percent(self.requirement.at_approval)} at approval")
        if pooled := self.pooled:
            parts.append(f"with earlier runs {phrases.with_bounds(pooled)}, {pooled.status} over {pooled.periods} runs")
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
        return phrases.status_counts(self.requirements)

    @property
    def confidence(self) -> str:
        return f"{phrases.exact_percent(self.requirements[0].confidence)} confidence{self.why_stricter}"

    @property
    def heading(self) -> str:
        return f"Requirements: {self.tally} (each bound with {self.confidence})"

    def leading(self, limit: int) -> list[RequirementRow]:
        """Return all rows in the owner's order if they fit. Otherwise the rules take turns, so that each is shown."""
        if len(self) <= limit:
            return [RequirementRow(requirement, self) for requirement in self.requirements]
        ranked, turns = worst_first(self.requirements), []
        for requirement, earlier in zip(ranked, ranks_within(item.rule for item in ranked), strict=True):
            turns.append(min(earlier, 1) if requirement.fails else 2 * earlier)  # failures precede any second turn
        kept = sorted(range(len(ranked)), key=turns.__getitem__)[:limit]
        return [RequirementRow(ranked[index], self) for index in sorted(kept)]

    def worst(self, limit: int) -> list[RequirementRow]:
        return [RequirementRow(requirement, self) for requirement in worst_first(self.requirements)[:limit]]

    def with_trend(self, limit: int) -> list[Requirement]:
        """Return those of the leading requirements that can be charted over time."""
        return [row.requirement for row in self.leading(limit) if row.requirement.trend]


def worst_first(requirements: list[Requirement]) -> list[Requirement]:
    return sorted(requirements, key=lambda requirement: requirement.urgency)


def requirement_title(requirement: Requirement) -> str:
    """Return a short form, such as "Recall of fraud at least 70%"."""
    name = phrases.measure_name(requirement)
    return f"{name[0].upper()}{name[1:]} {phrases.limit_text(requirement)}"


def in_words(requirement: Requirement) -> str:
    """Return a sentence, such as "Recall of fraud is at least 70%"."""
    label = "" if requirement.label is None else phrases.class_names([requirement.label])
    column, _, value = (requirement.slice or "").partition("=")
    metric = METRICS[requirement.metric]
    template = metric.sentence if label else metric.micro_sentence or metric.sentence
    return template.format(
        label=label,
        rows=f"the rows labelled {label}" if label else "all rows",
        where=f" ({column}: {phrases.names([value])})" if column else "",
        demand=phrases.limit_text(requirement),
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
        periods = phrases.more_periods(requirement.periods_needed, period)
        return [f"about {periods} will probably be enough to confirm it"]
    return ["unlikely to be confirmed soon: it has too few labels, or is too close to its limit"]
