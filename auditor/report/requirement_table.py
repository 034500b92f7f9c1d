"""Puts requirements into words, and builds the table of them that every output shows."""

from dataclasses import dataclass, field

from auditor.core import phrases
from auditor.core.metrics import METRICS
from auditor.core.records.figures import Requirement
from auditor.report import charts
from auditor.report.capacity import ranks_within
from auditor.report.tables import Cell, Row, Table, interval, share_cell
from auditor.report.words import UNMEASURED, number, one_line, shortened_name
from auditor.stats.forecasts import MOST_PERIODS

NAME_LENGTH = 48


@dataclass(frozen=True)
class RequirementTable:
    """The requirements of an audit or a statement."""

    requirements: list[Requirement]
    period: str | None
    earlier_runs: str = ""
    """What to call the runs that an audit's requirements are pooled with. A statement has none."""
    why_stricter: str = ""
    """A clause that says why the bounds have more than the usual confidence."""
    remarks: dict[str, str] = field(default_factory=dict)
    """A statement's further remark on each requirement, by its name."""

    def __len__(self) -> int:
        return len(self.requirements)

    @property
    def tally(self) -> str:
        return phrases.status_counts(self.requirements)

    @property
    def explanation(self) -> str:
        confidence = phrases.exact_percent(self.requirements[0].confidence)
        return (
            f"Each bound is one-sided, at {confidence} confidence{self.why_stricter}. A requirement is met when both "
            "bounds are within its limit. n counts the labels or predictions behind the estimate."
        )

    def leading(self, limit: int) -> Table:
        """Return the table for the signed pages."""
        return Table(self._in_turns(limit), self._row, "requirement", limit)

    def worst(self, limit: int) -> Table:
        return Table(worst_first(self.requirements), self._row, "requirement", limit)

    def with_trend(self, limit: int) -> list[Requirement]:
        """Return those of the leading requirements that can be charted over time."""
        return [requirement for requirement in self._in_turns(limit)[:limit] if requirement.trend]

    def _in_turns(self, limit: int) -> list[Requirement]:
        """Return the owner's order if all fit. Otherwise the rules take turns, so that each is among the first."""
        if len(self) <= limit:
            return self.requirements
        ranked, turns = worst_first(self.requirements), []
        for requirement, earlier in zip(ranked, ranks_within(item.rule for item in ranked), strict=True):
            turns.append(min(earlier, 1) if requirement.fails else 2 * earlier)  # failures precede any second turn
        order = sorted(range(len(ranked)), key=turns.__getitem__)
        return [ranked[index] for index in sorted(order[:limit]) + order[limit:]]

    def rule_text(self, requirement: Requirement) -> str:
        return rule_text(requirement, self.requirements)

    def _row(self, requirement: Requirement) -> Row:
        notes = remarks(requirement, self.period)
        if remark := self.remarks.get(requirement.name):
            notes.append(remark)
        pooled = requirement.pooled if self.earlier_runs else None
        if pooled and pooled.periods > 1:
            notes.append(f"{pooled.status} over the last {pooled.periods} {self.earlier_runs} together")
        alone = "in this run alone" if requirement.fails and requirement.status != "broken" else ""
        is_measured = requirement.estimate is not None
        return {
            "Requirement": Cell(self.rule_text(requirement), "; ".join(notes), "strong", gloss=gloss(requirement)),
            "Against the limit": Cell(chart=charts.against_limit(requirement)),
            "Estimate": share_cell(requirement.estimate, style="strong") if is_measured else UNMEASURED,
            "Bounds": interval(requirement.low, requirement.high),
            "n": number(requirement.rows),
            "At approval": phrases.percent(requirement.at_approval),
            "With earlier runs": share_cell(pooled.estimate, pooled) if pooled and pooled.periods > 1 else None,
            "Status": Cell(requirement.status.capitalize(), alone, status_colour(requirement)),
        }


def worst_first(requirements: list[Requirement]) -> list[Requirement]:
    return sorted(requirements, key=lambda requirement: requirement.urgency)


def rule_text(requirement: Requirement, others: list[Requirement] | None = None) -> str:
    """Return a requirement in the notation of rules, such as "recall[fraud] ≥ 70% where channel=web".

    A long name keeps the part in which it differs from those of the `others`.
    """
    others, text = others or [], requirement.metric
    if requirement.label is not None:
        text += f"[{shortened_name(requirement.label, (other.label or '' for other in others), NAME_LENGTH)}]"
    text += f" {'≥' if requirement.at_least else '≤'} {phrases.exact_percent(requirement.target)}"
    if requirement.slice:
        text += f" where {shortened_name(requirement.slice, (other.slice or '' for other in others), NAME_LENGTH)}"
    return text


def requirement_title(requirement: Requirement) -> str:
    """Return a short form in words, such as "Recall of fraud at least 70%"."""
    name = one_line(phrases.measure_name(requirement))
    return f"{name[0].upper()}{name[1:]} {phrases.limit_text(requirement)}"


def gloss(requirement: Requirement) -> str:
    """Return what the requirement's metric measures, in a few words."""
    metric = METRICS[requirement.metric]
    return metric.gloss if requirement.label is not None else metric.overall_gloss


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
        return ["both bounds miss the limit, but not significantly among this many tests"]
    if requirement.leans_wrong:
        return ["leans towards broken"]
    if requirement.periods_needed and requirement.periods_needed <= MOST_PERIODS:  # older results forecast further
        return [f"about {phrases.more_periods(requirement.periods_needed, period)} will probably confirm it"]
    return []
