"""Puts a rechecked audit's trusted labels in the place of its first ones, and refuses audits whose rechecks differ."""

import shlex
from contextlib import suppress

import polars as pl

from auditor.auditing.reopen import reopen_labels
from auditor.commands.compare.pairing import FIRST_LABEL, OpenedAudit, PairedRows, aligned_rows
from auditor.commands.compare.strata import OWN_WEIGHT, is_weighted_sample
from auditor.commands.sample.next_command import command_to_repeat
from auditor.core.messages import InputError
from auditor.core.phrases import count
from auditor.stats.table import on_trusted_labels


def as_rechecked(rows: pl.LazyFrame, first_weight: pl.Expr) -> pl.LazyFrame:
    """Return an audit's rows with their trusted labels and weights, and what is still needed of the first ones."""
    rows = rows.with_columns(pl.col("label").alias(FIRST_LABEL))
    if is_weighted_sample(rows.select("label", weight=first_weight).collect()):
        rows = rows.with_columns(first_weight.fill_null(strategy="mean").alias(OWN_WEIGHT))
    return on_trusted_labels(rows)


def require_same_recheck(old: OpenedAudit, new: OpenedAudit) -> None:
    """Refuse audits unless neither was rechecked, or both on the same rows with the same weights."""
    if not (old.is_rechecked or new.is_rechecked):
        return
    rows = aligned_rows(old, new)  # audits of different rows are refused for that
    if old.is_rechecked != new.is_rechecked:
        rechecked, other = (old, new) if old.is_rechecked else (new, old)
        raise InputError(
            "recheck_in_one_audit",
            "Only $rechecked was rechecked, and both models must be judged on the same labels. $remedy",
            rechecked=rechecked.folder,
            remedy=_remedy(other, rechecked),
        )
    weight, old_weight = (pl.col(name).fill_null(0) for name in ("weight", "old_weight"))
    if rows.filter((weight - old_weight).abs() > 0.001 * weight).height:
        raise _different_rechecks(old, new, "they differ in their rows or weights")


def require_same_trusted_labels(old: OpenedAudit, new: OpenedAudit, paired: PairedRows) -> None:
    """Refuse one recheck that was filled in differently. To leave out those rows would drop the hardest ones."""
    if new.is_rechecked and (differing := paired.rows.filter(pl.col("label").is_null(), ~pl.col("unlabelled")).height):
        raise _different_rechecks(old, new, f"{count(differing, 'trusted label differs', 'trusted labels differ')}")


def _different_rechecks(old: OpenedAudit, new: OpenedAudit, fact: str) -> InputError:
    fewer, more = sorted((new, old), key=lambda audit: audit.rows["label"].count())
    return InputError(
        "different_rechecks",
        f"$old and $new do not have the same recheck: {fact}. Both models must be judged on the same labels. $remedy",
        old=old.folder,
        new=new.folder,
        remedy=_remedy(fewer, more),
    )


def _remedy(audit: OpenedAudit, rechecked: OpenedAudit) -> str:
    """Return how to run an audit again with its own first labels, and the trusted labels of the other."""
    text = f"Run {audit.folder} again with the recheck of {rechecked.folder}"
    text += " in place of its own, and compare again" if audit.is_rechecked else ", and compare again"
    with suppress(InputError):  # the files of labels may have moved, or been tables in memory
        first = [file.source for file in reopen_labels(audit.result) if not file.is_trusted]
        trusted = [file.source for file in reopen_labels(rechecked.result) if file.is_trusted]
        if command := command_to_repeat(audit.result, audit.folder, audit.result.record.data, first + trusted):
            return f"{text}:\n  {command}"
        return f"{text}. That is {shlex.join(word for source in trusted for word in ('--labels', str(source.path)))}"
    return f"{text}. Give it the same sheets with --labels."
