"""Cuts that are chosen on the calibration rows so that the rules hold, each with 95% confidence.

For each requirement, the cuts that pass are all right together, so any one of them may be taken:

- A rate that only grows or only falls with the cut, such as recall, passes wherever its Clopper-Pearson bound holds.
- Precision passes by Learn then Test, from the strictest cut down.
- A rate that is best somewhere between, such as F1, is tried at a few cuts, which share the risk.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.special import bdtr

from auditor.conformal.automation import RISK, learn_then_test
from auditor.core.errors import InputError
from auditor.core.phrases import class_name, count, exact, percent
from auditor.core.records.rows import OPEN, SLICE, Array
from auditor.core.rules import Rule
from auditor.core.settings import Method, Policy
from auditor.core.thresholds import AUTO, Cut, given_cut, reach
from auditor.data.keys import combined, first_rows
from auditor.runner.baseline.selection import EncodedRows
from auditor.stats.bounds import Rate
from auditor.stats.rates import EMPTY_VALUE
from auditor.stats.requirements import toward_target

STARTS = 5
FINE_STEP, COARSE_STEP = 1.04, 1.25
"""From one cut that is tried to the next, the rows that are answered grow by so much."""


class CalibrationRows(NamedTuple):
    """These are the rows that one requirement is about."""

    rule: Rule
    label: int | None
    name: str
    views: list[Array]  # the numbers of all its rows, and of those that repeat no other


class RuleAtCuts(NamedTuple):
    """Each array has a value for each cut, from the lowest up."""

    about: CalibrationRows
    rate: Rate
    passed: Array
    leaning: int  # 1 if a higher cut helps the rule, -1 if a lower one does, and else 0


def with_cut(method: Method, rows: EncodedRows, classes: list[str], policy: Policy) -> Method:
    """Returns the method with its threshold as it is frozen: chosen if it was `auto`, and with its class's name."""
    cut = choose_cut(rows, classes, policy.rules) if AUTO in method.threshold else given_cut(method.threshold, classes)
    return method.model_copy(update={"threshold": cut.as_setting(classes)}) if cut else method


def choose_cut(rows: EncodedRows, classes: list[str], rules: Sequence[Rule]) -> Cut:

    rules = rules_on_answers(rules, classes)
    label = int(not all(rule.labels(classes) == [0] for rule in rules))
    chances = Cut(label, 0.5).probabilities(rows.encoded.logits)
    cuts = candidate_cuts(chances)
    tried = [try_cuts(each, cuts, chances, rows.labels == label, label) for each in rule_rows(rules, rows, classes)]
    if (best := best_cut(cuts, tried)) is None:
        raise InputError(_out_of_reach(tried, cuts, len(rows)))
    return Cut(label, best)


def rules_on_answers(rules: Sequence[Rule], classes: list[str]) -> list[Rule]:
    if not (rules := [rule for rule in rules if rule.definition.needs == "answers"]):
        raise InputError(
            "--threshold auto chooses a threshold that meets the rules, but no rule is about the predictions. Give "
            f"one, such as --require 'precision[{classes[1]}]>=90%', or give --threshold a number."
        )
    return rules


def best_cut(cuts: Array, tried: list[RuleAtCuts]) -> float | None:
    """Returns the loosest cut that keeps the rules, or the middle one if they pull both ways."""
    passing = cuts[np.all([each.passed for each in tried], axis=0)]
    if not len(passing):
        return None
    leanings = {each.leaning for each in tried}
    return float(passing[0 if leanings == {1} else -1 if leanings == {-1} else len(passing) // 2])


def candidate_cuts(chances: Array) -> Array:
    """Returns the rows' own probabilities, rounded down to three telling digits."""
    inside = np.unique(chances.clip(1e-12, 1 - 1e-6))
    digits = 2 - np.floor(np.log10(np.minimum(inside, 1 - inside))).astype(int)
    steps = np.floor(inside * 10.0**digits + 1e-3).astype(np.int64)
    return np.unique([float(f"{step}e-{digit}") for step, digit in set(zip(steps, digits, strict=True))])


def rule_rows(rules: Sequence[Rule], rows: EncodedRows, classes: list[str]) -> Iterator[CalibrationRows]:
    """A rule that goes by dates, or by a column that these rows lack, is about all of them."""
    distinct = first_rows(combined(rows.keys, rows.labels)) | rows.frame["text"].is_null().to_numpy()
    for rule in rules:
        groups = {"": np.arange(len(rows))}
        if rows.frame.schema.get(column := f"{SLICE}{rule.by}") == pl.String:
            values = rows.frame.select(value=pl.col(column).fill_null(EMPTY_VALUE)).with_row_index()
            listed = values.group_by("value").agg("index").sort("value").rows()
            groups = {f" where {rule.by} is {value}": np.array(numbers) for value, numbers in listed}
        for named in rule.class_names(classes):
            label, of = (None, "") if named is None else (classes.index(named), f" of {class_name(named)}")
            for where, numbers in groups.items():
                name = f"{rule.metric.replace('_', ' ')}{of}{where}"
                yield CalibrationRows(rule, label, name, [numbers, numbers[distinct[numbers]]])


def try_cuts(
    about: CalibrationRows, cuts: Array, chances: Array, applies: Array, label: int, unknown: Array | None = None
) -> RuleAtCuts:
    """Return the cuts that keep one requirement. At every cut, the model counts as wrong on the `unknown` rows."""
    truths = applies.astype(np.int8) if unknown is None else np.where(unknown, OPEN, applies)
    rule, definition = about.rule, about.rule.definition
    cases = definition.cases[..., 0, 0]  # side x labelled x answered
    cases = cases if about.label in (None, label) else cases[:, ::-1, ::-1]
    least = np.array([reach(cut) for cut in cuts])
    rates, p_values = [], []
    for numbers in about.views:
        sorted_chances = [np.sort(chances[numbers][truths[numbers] == truth]) for truth in (0, 1, OPEN)]
        below = [np.searchsorted(each, least) for each in sorted_chances]
        counts = np.array([[under, len(each) - under] for under, each in zip(below, sorted_chances, strict=True)])
        counts = counts[:2] + counts[2] * np.array([[0, 1], [1, 0]])[..., None]  # each unknown row is an error
        plain = Rate.of_counts(*np.einsum("sla,lac->sc", cases, counts))
        rates.append(Rate(plain.successes.scaled(definition.success_weight), plain.failures))
        upward, target = toward_target(rule, rates[-1])
        p_values.append(upward.above(target))
    p = np.max(p_values, axis=0)
    good, bad = cases if rule.at_least else cases[::-1]
    gains = np.diff(good * (1 - target) - bad * target)[:, 0]  # from answering a row, for each of its labels
    if gains[0] * gains[1] >= 0:
        return RuleAtCuts(about, rates[0], p <= RISK, -1 if gains.sum() > 0 else 1)
    if (bearing := cases.max(axis=(0, 1))).all():
        places = _thinned(counts[:, 1].sum(axis=0), COARSE_STEP)
        passed = np.isin(np.arange(len(cuts)), places) & (p <= RISK / max(len(places), 1))
        return RuleAtCuts(about, rates[0], passed, 0)
    passed, answered = np.zeros(len(cuts), bool), rates[-1].rows
    if len(places := _thinned(answered, FINE_STEP)) and 0 < target < 1:
        passed[places] = learn_then_test(p[places], answered[places], 1 - target, STARTS)
    return RuleAtCuts(about, rates[0], passed, 1 if bearing[1] else -1)


def _thinned(answered: Array, step: float) -> Array:
    """Returns the places of the cuts to try, from that which answers the fewest rows up. Labels play no part."""
    some = np.flatnonzero(answered)
    order = some[np.argsort(-answered[some], kind="stable")]
    return np.asarray(order[np.unique(np.floor(np.log(answered[order]) / np.log(step)), return_index=True)[1]])


def _out_of_reach(tried: list[RuleAtCuts], cuts: Array, rows: int) -> str:
    """Says what each rule can reach: by itself if no cut keeps it, or else at the cuts that keep the others."""
    told = []
    for each in [each for each in tried if not each.passed.any()] or tried:
        rule = each.about.rule
        others = np.all([np.ones(len(cuts), bool), *(one.passed for one in tried if one is not each)], axis=0)
        upward, _ = toward_target(rule, each.rate)
        among = others if others.any() else ~others
        best = int(np.where(among, upward.low(RISK / STARTS), -1).argmax())
        bound = each.rate.low(RISK / STARTS) if rule.at_least else each.rate.high(RISK / STARTS)
        beside = "With the other rules met, the" if others.any() and not others.all() else "The"
        told.append(
            f"{beside} {each.about.name} can be shown to be at {'least' if rule.at_least else 'most'} about "
            f"{percent(bound[best], 0)}, at a threshold of {cuts[best]:g}, and the rule asks for {exact(rule.target)}."
            if each.rate.rows[best]
            else f"No calibration row counts towards the {each.about.name}."
        )
    heading = (
        f"No threshold can be shown to meet the rules on the {count(rows, 'calibration row')}, so nothing was written."
    )
    return " ".join([heading, *told[:4], _what_would_help(tried, rows)])


def _what_would_help(tried: list[RuleAtCuts], rows: int) -> str:
    rates = [toward_target(each.about.rule, each.rate) for each in tried]
    for times in (1.5, 2, 3, 5, 10, 20, 50):
        if np.all([upward.times(times).above(target) <= RISK / STARTS**2 for upward, target in rates], axis=0).any():
            return (
                f"Relax a rule, or calibrate on about {round(times * rows, -2) or 100:,.0f} rows, which may be enough "
                "to show that the rules are met."
            )
    return "More rows are unlikely to help: relax a rule, or improve the model."


def choose_guards(
    rows: EncodedRows, misses: Callable[[int, Array], tuple[int, Array]], classes: list[str], rules: Sequence[Rule]
) -> dict[int, float]:
    """Returns, for each class with a limit on its automated misses, the probability from which a person must look.

    Of n rows of the class, at most k may pass with another answer, where BinomialCDF(k; n, limit) is at most 5%. So the
    guard is the probability of the wrongly answered row that comes after the k least likely ones. `misses` takes a
    class and some rows' numbers, and returns n and the probabilities of those that are wrongly answered.
    """
    guards: dict[int, float] = {}
    limits = [rule for rule in rules if rule.metric == "automation_miss" and not rule.at_least]
    for rule, label, _, views in rule_rows(limits, rows, classes):
        assert label is not None
        for size, chances in (misses(label, numbers) for numbers in views):
            allowed, missed = int((bdtr(np.arange(size), size, rule.target) <= RISK).sum()) - 1, np.sort(chances)
            if allowed < len(missed):
                guards[label] = min(float(missed[allowed]) if allowed >= 0 else 0, guards.get(label, 1))
    return guards
