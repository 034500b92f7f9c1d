"""Names the conflicts with training labels before any advice to retrain, which would not remove them."""

from dataclasses import replace

import polars as pl

from auditor.checks.check import TrainingAction
from auditor.checks.context import CheckContext
from auditor.checks.verdict.attribution import Attribution
from auditor.core.phrases import class_names, uncapitalised
from auditor.stats.leakage import differs_from_training
from auditor.stats.row_selector import HAS_KNOWN_LABEL, RowSelector

LEAST_ROWS, LEAST_SHARE = 3, 0.05


def with_conflicts_first(context: CheckContext, advice: Attribution, about: RowSelector) -> Attribution:
    """Return the advice with the conflicts among the wrong predictions that a finding group is about.

    If they are half of those, the model learnt what it was taught, and either label may be the wrong one.
    """
    if not context.audited.flagged("near_training"):
        return advice
    table = context.counts.stated.table
    rows, queries = table.scan(), context.task.queries(table, {})
    known = tuple(name for name in about.classes if name in table.classes)
    errors = rows.filter(RowSelector("wrong", known).counted(queries))
    scope = f" that involve {class_names(known, most=3)}" if known else ""
    if about.kind in ("topic", "unfamiliar"):
        errors, scope = errors.filter(about.counted(queries)), f" among these rows{scope}"
    is_conflict = HAS_KNOWN_LABEL & differs_from_training(rows, known)
    conflicts, wrong = errors.select(is_conflict.sum(), pl.len()).collect().row(0)
    if conflicts < max(LEAST_ROWS, LEAST_SHARE * wrong):
        return advice
    why = (
        f"Of the {wrong:,} wrong predictions{scope}, {conflicts:,} are on texts that are in the training rows, "
        "exactly or nearly, under another label."
    )
    if 2 * conflicts >= wrong and advice.cause == "model":
        advice = replace(advice, cause="unknown", why="Either those labels or these are wrong.")
    action = advice.action
    if isinstance(action, TrainingAction):
        action = TrainingAction(
            f"First settle the {conflicts:,} rows whose label conflicts with a training row's, and correct whichever "
            f"is wrong. If the problem remains: {uncapitalised(action)}"
        )
    return replace(advice, why=f"{why} {advice.why}".strip(), action=action)
