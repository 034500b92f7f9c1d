"""Matches the requirements of two audits, and measures the change in each on the rows where the two models differ.

Let a row add s successes and f failures to a rate, and let r be the two models' common rate. The row's contribution is
s (1 - r) - f r, and the change in the sum of the contributions has the sign of the change in the rate. Rows whose
contribution falls are tested against rows whose contribution rises. For recall and accuracy that is McNemar's test.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl
from polars import selectors

from auditor.commands.compare.flips import LEVEL, sign_test
from auditor.core.metrics import HITS, LABELS, METRICS
from auditor.core.perturbations import KIND_OF_METRIC
from auditor.core.records.comparison import RequirementChange, RiskReason, RuleChange, UnprovenRule
from auditor.core.records.figures import Requirement
from auditor.core.records.rows import SLICE, Array, Outcome
from auditor.stats.bounds import Rate
from auditor.stats.rates import finite_or_none
from auditor.stats.requirements import LEANING_LEVEL
from auditor.stats.significance import holm

STATUSES = ("met", "undecided", "broken")
LARGE_DROP = 0.25
"""Unless the candidate meets a requirement, the labels must rule out that it loses this share of the rate."""
LARGE_DROP_LEVEL, MIN_SUCCESSES = 0.075, 11
"""The level of that test, and the fewest successes of which such a drop takes at least one with 95% probability."""
SIDES = ("old", "new")


class MatchedRule(NamedTuple):
    """One requirement in both audits. Either audit may lack it."""

    before: Requirement | None
    after: Requirement | None
    requirement: Requirement  # the approved model's if it has one, under the candidate's name for its class
    is_paired: bool  # the two models' predictions show its change, row by row

    @property
    def is_met(self) -> bool:
        """Whether the candidate's bound keeps the target."""
        if self.after is None:
            return False
        bound = self.after.low if self.after.at_least else self.after.high
        return bound is not None and not self.requirement.misses(bound)


def match_rules(
    old: list[Requirement],
    new: list[Requirement],
    names: dict[str, str],
    classes: Collection[str],
    slices: Collection[str],
    kinds: Collection[str] = (),
) -> list[MatchedRule]:
    """Return each old requirement with the new one of the same measure and nearest target, and then the other new ones.

    `names` are the candidate's names for the classes that it renamed, and `classes` and `slices` what its rows have.
    `kinds` are the perturbations that both audits applied alike.
    """

    def measure_key(rule: Requirement) -> object:
        return rule.metric, rule.label, rule.slice, rule.at_least

    def matched(before: Requirement | None, after: Requirement | None, rule: Requirement) -> MatchedRule:
        has_rows = (not rule.label or rule.label in classes) and (not rule.slice or rule.slice in slices)
        is_pairable = METRICS[rule.metric].needs == "answers" or KIND_OF_METRIC.get(rule.metric) in kinds
        return MatchedRule(before, after, rule, has_rows and is_pairable)

    by_measure, rules = defaultdict(list), []
    for rule in new:
        by_measure[measure_key(rule)].append(rule)
    for before in old:
        renamed = before.model_copy(update={"label": before.label and names.get(before.label, before.label)})
        after = min(by_measure[measure_key(renamed)], key=lambda rule: abs(rule.target - before.target), default=None)
        rules.append(matched(before, after, renamed))
    listed = {rule.requirement.name for rule in rules}
    return rules + [matched(None, rule, rule) for rule in new if rule.name not in listed]


def worsened_rules(rules: list[MatchedRule]) -> list[RuleChange]:
    """Return the requirements whose status got worse, the largest step first."""
    worse = [
        RuleChange(before=before, after=after)
        for before, after, *_ in rules
        if before and after and after.target == before.target
        if STATUSES.index(after.status) > STATUSES.index(before.status)
    ]
    return sorted(worse, key=lambda each: (STATUSES.index(each.before.status), -STATUSES.index(each.after.status)))


def unproven_rules(rules: list[MatchedRule]) -> list[UnprovenRule]:
    """Return the requirements that block approval by the two audits' own figures, though they are not newly broken.

    One whose estimate still keeps the target, on about as many rows, does not: a bound crosses a target by chance.
    An undecided requirement is judged here only if it cannot be judged row by row.
    """
    unproven = []
    for rule in rules:
        before, after = rule.before, rule.after
        if before is None or rule.is_met:
            continue
        was_undecided = before.status == "undecided" and before.estimate is not None
        if before.status != "met" and (rule.is_paired or not was_undecided):
            continue
        if after is None:
            unproven.append(UnprovenRule(before=before, after=None, reason="untested"))
        elif (before.status, after.status) == ("met", "broken") and after.target == before.target:
            continue
        elif after.estimate is None or 3 * after.rows <= 2 * before.rows:
            unproven.append(UnprovenRule(before=before, after=after, reason="few_rows"))
        elif before.misses(after.estimate) and (after.status == "broken" or not before.misses(before.estimate)):
            unproven.append(UnprovenRule(before=before, after=after, reason="missed"))
    return unproven


class RowOutcomes(NamedTuple):
    """Each row's successes and failures towards a requirement's target, as 2 x rows for each model."""

    old: Array
    new: Array

    def changes(self, rate: float) -> Array:
        """Return the change in each row's contribution."""
        return np.asarray(np.array([1 - rate, -rate]) @ (self.new - self.old))


@dataclass(frozen=True)
class PairedRequirement:
    rows: pl.DataFrame  # the rows that count towards it, with their weights
    labelled: RowOutcomes  # zero where a label is missing
    worst: RowOutcomes  # if the approved model is right wherever a label is missing
    best: RowOutcomes  # if the candidate is

    @staticmethod
    def of(requirement: Requirement, rows: pl.DataFrame) -> "PairedRequirement":
        rows = _in_slice(requirement, rows)
        views = (_row_outcomes(requirement, rows, right_side) for right_side in (None, *SIDES))
        return PairedRequirement(rows, *views)

    @staticmethod
    def of_perturbed(requirement: Requirement, rows: pl.DataFrame) -> "PairedRequirement":
        """Return a `stability` requirement from the rows of `pair_perturbed`. Their outcomes are all known."""
        weights = dict.fromkeys(("base_weight", "label_weight", "merged_max_weight"), pl.col("weight"))
        rows = _in_slice(requirement, rows).with_columns(**weights, unrepresented=False, labels=True)
        changed = [rows[side].to_numpy() == requirement.at_least for side in SIDES]
        outcomes = RowOutcomes(*(np.array([~fails, fails], float) for fails in changed))
        return PairedRequirement(rows, outcomes, outcomes, outcomes)

    def column(self, name: str) -> Array:
        return self.rows[name].to_numpy()

    @cached_property
    def totals(self) -> Array:
        """The estimated successes and failures in the file, as model x side."""
        return np.asarray(np.array(self.labelled) @ self.column("label_weight"))

    @property
    def estimates(self) -> Array:
        """Each model's rate towards the target, or NaN where no labelled row counts towards it."""
        sizes = self.totals.sum(axis=1)
        return np.asarray(self.totals[:, 0] / np.where(sizes > 0, sizes, np.nan))

    @property
    def common_rate(self) -> float:
        """The rate of both models together. The added row keeps it off 0 and 1, where a change would count nothing."""
        return float((self.totals[:, 0].sum() + 0.5) / (self.totals.sum() + 1))

    @cached_property
    def differs(self) -> Array:
        """Mark the rows on which the models' outcomes differ, or could differ."""
        return np.asarray((self.worst.old != self.worst.new).any(axis=0) | (self.best.old != self.best.new).any(axis=0))

    def p_value(self, direction: int) -> float:
        """Return the p-value for a gain (1) or a drop (-1). A missing label counts against what is to be shown."""
        changes = direction * (self.worst if direction > 0 else self.best).changes(self.common_rate)
        base_weight = self.column("base_weight")
        p = _p_positive(changes * base_weight, np.abs(changes) * base_weight)
        if not self.column("unrepresented")[self.differs].any():
            max_weight = np.maximum(self.column("merged_max_weight"), self.column("weight"))
            p = min(p, _p_positive(changes * self.column("weight"), np.abs(changes) * max_weight))
        return p

    @property
    def leans_to_a_drop(self) -> bool:
        drops = -self.labelled.changes(self.common_rate) * self.column("label_weight")
        return _p_positive(drops, np.abs(drops)) <= LEANING_LEVEL

    @property
    def rules_out_large_drop(self) -> bool:
        """Whether the sample rules it out, or the whole file does even if every missing label is a loss.

        The net loss counts as that many of the approved model's successes, in an exact binomial test.
        """
        base_weight, label_weight = self.column("base_weight"), self.column("label_weight")
        before, after = self.estimates
        could_lose = self.worst.changes(self.common_rate) < 0
        successes = self.labelled.old[0] * label_weight
        if not successes.any():
            return not could_lose.any()
        worst_totals = np.maximum(self.totals[0] + (self.worst.new - self.worst.old) @ base_weight, 0)
        worst = worst_totals[0] / worst_totals.sum() if worst_totals.any() else 0
        row_weight = base_weight / self.column("rows")
        typical = successes @ (label_weight / self.column("rows")) / successes.sum()
        weightings = [
            (worst, row_weight[could_lose | (successes > 0)].mean()),
            (np.nan_to_num(after), self.column("merged_max_weight")[could_lose].max(initial=typical)),
        ]
        for estimate, weight in weightings:
            size, kept = label_weight[successes > 0].sum() / weight, min(estimate / before, 1)
            p_value = Rate.of_counts(size * kept, size * (1 - kept)).p_value_above(1 - LARGE_DROP)
            if size >= MIN_SUCCESSES and p_value <= LARGE_DROP_LEVEL:
                return True
        return False


def _in_slice(requirement: Requirement, rows: pl.DataFrame) -> pl.DataFrame:
    if not requirement.slice:
        return rows
    return rows.filter(pl.any_horizontal(selectors.starts_with(SLICE) == requirement.slice))


def _p_positive(changes: Array, possible: Array) -> float:
    """Return the p-value that the positive changes outweigh the negative ones, with the largest possible one added."""
    if not (changes > 0).any():
        return 1.0
    return sign_test(changes[changes > 0], -changes[changes < 0], float(possible.max()))


def _grouped_rows(rows: pl.DataFrame) -> pl.DataFrame:
    """Return the labelled and the disagreeing rows. Where the models agree, rows with the same outcome are summed."""
    outcome = ["labels", "old_predictions", "new_predictions", "unanswered", "old_right", "new_right", "disagree"]
    slices = rows.select(selectors.starts_with(SLICE)).columns
    weights = pl.col("base_weight", "weight", "label_weight").sum()
    return (
        rows.filter(pl.col("disagree") | pl.col("labels").is_not_null())
        .group_by(*outcome, *slices, pl.when("disagree").then("group").alias("group"), maintain_order=True)
        .agg(weights, pl.max("merged_max_weight"), pl.col("unrepresented").any(), rows=pl.len())
    )


def _row_outcomes(requirement: Requirement, rows: pl.DataFrame, right_side: str | None) -> RowOutcomes:
    """Return the outcomes if `right_side` is right wherever a label is missing. With None, those count nothing."""
    metric, truth = METRICS[requirement.metric], pl.col("labels")
    if right_side:
        assumed = pl.col(f"{right_side}_predictions")
        completed = truth.list.set_union(assumed.list.set_intersection("unanswered"))
        truth = pl.when(truth.is_null()).then(assumed).otherwise(completed)

    def label_count(lists: pl.Expr) -> pl.Expr:
        sizes = lists.list.len() if requirement.label is None else lists.list.contains(requirement.label)
        return sizes.cast(pl.Int32)

    def outcomes_of(side: str) -> Array:
        predictions, right = pl.col(f"{side}_predictions"), pl.col(f"{side}_right")
        if right_side:
            right = right.fill_null(side == right_side)
        else:
            predictions = predictions.list.set_difference("unanswered")
        cells = rows.select(
            labels=label_count(truth),
            answers=label_count(predictions),
            hits=label_count(truth.list.set_intersection(predictions)),
            outcome=pl.when(right).then(Outcome.RIGHT).when(~right).then(Outcome.WRONG).otherwise(Outcome.UNLABELLED),
        ).with_columns(misses=LABELS - HITS)
        sides = cells.select(successes=metric.successes * metric.success_weight, failures=metric.failures)
        table = sides.cast(pl.Float64).fill_null(0).to_numpy().T
        return table if requirement.at_least else table[::-1]

    return RowOutcomes(*map(outcomes_of, SIDES))


def requirement_changes(
    rules: Sequence[MatchedRule], rows: pl.DataFrame, perturbed: Mapping[str, pl.DataFrame], *, same_model: bool
) -> list[RequirementChange]:
    """Return the change in each requirement, the most worrying first. `rows` have weights, lists and slices."""
    patterns, sizes = _grouped_rows(rows), Counter(rule.requirement.rule for rule in rules)
    changes, p_values = [], []
    for rule in rules:
        requirement = rule.requirement
        if kind := KIND_OF_METRIC.get(requirement.metric):
            paired = PairedRequirement.of_perturbed(requirement, perturbed[kind])
        else:
            paired = PairedRequirement.of(requirement, patterns)
        before, after = map(finite_or_none, paired.estimates if requirement.at_least else 1 - paired.estimates)
        is_unchanged = same_model or (sizes[requirement.rule] > 1 and not paired.differs.any())
        risk = None if rule.is_met or is_unchanged else _why_at_risk(requirement, paired, before, after)
        moves, row_counts = paired.labelled.changes(paired.common_rate), paired.column("rows")
        unlabelled = paired.differs & paired.rows["labels"].is_null().to_numpy()
        changes.append(
            RequirementChange(
                requirement=requirement,
                before=before,
                after=after,
                lost=int(row_counts[moves < 0].sum()),
                gained=int(row_counts[moves > 0].sum()),
                unlabelled=int(row_counts[unlabelled].sum()),
                outcome="at_risk" if risk else "no_change",
                risk=risk,
            )
        )
        if not paired.differs.any():
            p_values.append([np.nan, np.nan])
        elif before == after and before in (0, 1):  # only the number of rows that count has changed
            p_values.append([1, 1])
        else:
            p_values.append([paired.p_value(-1), paired.p_value(1)])
    for outcome, tail in zip(("worse", "better"), np.reshape(p_values, (-1, 2)).T, strict=True):
        for index in np.flatnonzero(holm(tail) <= LEVEL):
            if outcome == "worse" or not changes[index].risk:
                changes[index] = changes[index].model_copy(update={"outcome": outcome, "risk": None})
    order = ("worse", "at_risk", "better", "no_change")
    return sorted(changes, key=lambda change: (order.index(change.outcome), change.gained - change.lost))


def _why_at_risk(
    requirement: Requirement, paired: PairedRequirement, before: float | None, after: float | None
) -> RiskReason | None:
    """Return why a requirement that the candidate does not meet is at risk, or None if it is not."""
    if requirement.misses(after) and before is not None and not requirement.misses(before):
        return "missed"
    if paired.leans_to_a_drop:
        return "leaning"
    return None if paired.rules_out_large_drop else "few_labels"
