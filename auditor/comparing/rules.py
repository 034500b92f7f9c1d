"""What became of the approved model's requirements in the candidate's audit."""

from collections import defaultdict

from auditor.records.comparison import RuleChange, UnprovenRule
from auditor.records.decisions import Requirement

STATUSES = ("met", "undecided", "broken")


def follow_rules(
    old: list[Requirement], new: list[Requirement], names: dict[str, str]
) -> list[tuple[Requirement, Requirement | None]]:
    """Each of the old requirements with the new one of the same measure, and of the nearest target.

    `names` are the candidate's names for the classes that it renamed.
    """
    measured = defaultdict(list)
    for each in new:
        measured[each.metric, each.label, each.slice, each.at_least].append(each)
    pairs = []
    for before in old:
        label = before.label and names.get(before.label, before.label)
        alike = measured[before.metric, label, before.slice, before.at_least]
        gaps = [abs(each.target - before.target) for each in alike]
        pairs.append((before, alike[gaps.index(min(gaps))] if alike else None))
    return pairs


def worsened_rules(pairs: list[tuple[Requirement, Requirement | None]]) -> list[RuleChange]:
    worse = [
        RuleChange(before=before, after=after)
        for before, after in pairs
        if after and after.target == before.target and STATUSES.index(after.status) > STATUSES.index(before.status)
    ]
    return sorted(worse, key=lambda each: (STATUSES.index(each.before.status), -STATUSES.index(each.after.status)))


def unproven_rules(pairs: list[tuple[Requirement, Requirement | None]]) -> list[UnprovenRule]:
    """Met requirements that stand in the way, though they are not broken.

    One whose estimate still keeps the target, on about as many rows, does not: a bound crosses a target by chance.
    """
    unproven = []
    for before, after in pairs:
        if before.status != "met":
            continue
        if after is None:
            unproven.append(UnprovenRule(before=before, after=None, reason="untested"))
            continue
        bound = after.low if before.at_least else after.high
        broken = after.status == "broken" and after.target == before.target
        if broken or (bound is not None and not before.misses(bound)):
            continue
        if after.estimate is None or 3 * after.rows <= 2 * before.rows:
            unproven.append(UnprovenRule(before=before, after=after, reason="few_rows"))
        elif before.misses(after.estimate):
            unproven.append(UnprovenRule(before=before, after=after, reason="missed"))
    return unproven
