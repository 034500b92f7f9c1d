"""Builds the result's record of near duplicates, and says what their search left out."""

from collections.abc import Iterator

from auditor.checks.context import CheckContext
from auditor.core.records.estimates import Estimate
from auditor.core.records.near_duplicates import NearDuplicates
from auditor.runner.scoring import ScoredFile
from auditor.stats.counts import AuditCounts
from auditor.stats.estimates import rate_estimate
from auditor.stats.leakage import differs_from_training

REFERENCE_GAPS = {
    "no_texts": "the training rows have no texts of the same form",
    "redacted": "the baseline is redacted, and keeps no texts",
    "older": "the baseline is too old to keep their texts. A new one would",
}


def near_duplicates(context: CheckContext, scored: ScoredFile) -> NearDuplicates | None:
    if (search := scored.near_search) is None:
        return None
    counts, flagged = context.counts, context.audited.flagged
    found = NearDuplicates(
        rows=flagged("near_duplicate"),
        conflicting=flagged("conflicting_label"),
        searched=search.rows,
        reference_gap=search.reference_gap,
    )
    if search.reference_gap:
        return found
    rows, without = counts.table.scan(), _accuracy_without(counts.stated, flagged("near_training"))
    knows_approval = counts.change_tested and scored.baselines[0].knows_near_training
    if without and knows_approval and (approved := counts.calibration.leakage.accuracy_without):
        without = without.model_copy(update={"at_approval": approved.estimate})
    with_reference = {
        "in_reference": flagged("near_training"),
        "conflicting_with_reference": rows.select(differs_from_training(rows).sum()).collect().item(),
        "accuracy_without": without and without.estimate,
        "without": without,
    }
    return found.model_copy(update=with_reference)


def _accuracy_without(counts: AuditCounts, near_rows: int) -> Estimate | None:
    return counts.leakage.accuracy_without if near_rows else rate_estimate(counts.rates.overall("accuracy"))


def search_limits(scored: ScoredFile) -> Iterator[str]:
    if (search := scored.near_search) is None:
        return
    if search.is_sample:
        yield (
            f"Only a sample of {search.rows:,} rows was searched for near duplicates. The counts are of that sample, "
            "and a row whose near duplicates all lie outside it has no flag."
        )
    if reason := REFERENCE_GAPS.get(search.reference_gap or ""):
        yield f"The training rows were not searched for near duplicates, since {reason}."
