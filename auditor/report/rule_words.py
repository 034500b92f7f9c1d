"""How every output says a requirement: in words that explain its metric, with the range that decides it."""

from collections import Counter

from auditor.core.metrics import METRICS
from auditor.core.phrases import class_names, demand, measure_name, more_periods, names, with_range
from auditor.core.records.decisions import Requirement

UNMEASURED = "not measured"


def worst_first(requirements: list[Requirement]) -> list[Requirement]:
    return sorted(requirements, key=lambda each: each.urgency)


def required(requirement: Requirement) -> str:
    """Returns a short form, such as "Recall of fraud at least 70%"."""
    name = measure_name(requirement)
    return f"{name[0].upper()}{name[1:]} {demand(requirement)}"


def in_words(requirement: Requirement) -> str:
    """Returns a sentence, such as "Recall of fraud is at least 70%"."""
    label = "" if requirement.label is None else class_names([requirement.label])
    column, _, value = (requirement.slice or "").partition("=")
    metric = METRICS[requirement.metric]
    return (metric.sentence if label else metric.micro_sentence or metric.sentence).format(
        label=label,
        rows=f"the rows labelled {label}" if label else "all rows",
        where=f" ({column}: {names([value])})" if column else "",
        demand=demand(requirement),
    )


def measured(requirement: Requirement) -> str:
    return UNMEASURED if requirement.estimate is None else with_range(requirement)


def over_runs(requirement: Requirement) -> str:
    """Returns the pooled figure, where it is of more than this run."""
    pooled = requirement.pooled
    if not pooled or pooled.periods < 2:
        return ""
    return f"{with_range(pooled)} over {pooled.periods} runs: {pooled.status}"


def tag(requirement: Requirement) -> str:
    """Returns the colour of its status, which is that of what it does to the verdict."""
    if requirement.status == "undecided":
        return "fail" if requirement.fails else "warn" if requirement.leans_wrong else "info"
    return "fail" if requirement.fails else "pass"


def remarks(requirement: Requirement, period: str | None = None) -> list[str]:
    """Says why it is undecided where its range does not show that, and when that will end."""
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


def first_of_each_rule(requirements: list[Requirement], most: int) -> list[Requirement]:
    """Returns all in the owner's order if they fit. Else the broken ones lead, and then each rule's worst."""
    if len(requirements) <= most:
        return requirements
    ranked, seen, turns = worst_first(requirements), Counter[str](), []
    for each in ranked:
        turns.append(min(seen[each.rule], 1) if each.fails else 2 * seen[each.rule])
        seen[each.rule] += 1
    return [ranked[place] for place in sorted(sorted(range(len(ranked)), key=turns.__getitem__)[:most])]


def as_lines(requirements: list[Requirement], most: int, period: str | None, *, pooled: bool) -> list[tuple[str, str]]:
    """Returns each one's status and the rest of its line, for the terminal."""
    lines: list[tuple[str, str]] = []
    for each in first_of_each_rule(requirements, most):
        beside = [over_runs(each) if pooled else "", *remarks(each, period)]
        lines.append((each.status, "; ".join([f"{in_words(each)}: {measured(each)}", *filter(None, beside)])))
    return lines
