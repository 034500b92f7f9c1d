"""The audits that go into a statement: each intact, of the same classes, in order, and with rows of its own."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path

from auditor.auditing.reopen import load_intact, stored_table
from auditor.checks.registry import CHECKS
from auditor.commands.pool.calendar import places_in_time
from auditor.commands.pool.overlap import RowSketch
from auditor.core.disclosure import Disclosure
from auditor.core.errors import InputError
from auditor.core.messages import listing
from auditor.core.records.manifest import MANIFEST_FILE
from auditor.core.records.result import Result
from auditor.core.records.rows import SLICE
from auditor.core.records.upgrades import unfit_to_pool
from auditor.core.store import file_sha256
from auditor.report import words
from auditor.stats.table import RowTable


@dataclass(frozen=True)
class PooledAudit:
    """Only the facts that a statement needs are kept, so that many audits fit in memory."""

    folder: Path
    sha256: str  # of its manifest
    result: Result
    repeats: tuple["PooledAudit", ...] = ()  # other audits of the same file, which add no label to this one

    @property
    def named_period(self) -> str | None:
        return self.result.record.settings.get("period")

    @property
    def period(self) -> str:
        return self.named_period or words.data_name(self.result)

    @property
    def table(self) -> RowTable:
        return stored_table(self.result, self.folder)

    @property
    def is_redacted(self) -> bool:
        return not Disclosure.of(self.result.record.settings).shows_text

    @property
    def doubt(self) -> str | None:
        """Why its labels can show that a rule is broken, but not that it is met; None if they can show both."""
        for result in (each.result for each in (self, *self.repeats)):
            if result.amendment and result.amendment.changed != 0:
                return (
                    "labels were changed after they were first given, which can make the model look better than it is"
                )
        voiding = {check.name for check in CHECKS if check.voids_pass}
        if any(each.counts and each.check in voiding for each in self.result.findings):
            return "the audit found that a pass would mean nothing"
        return None

    @property
    def gap(self) -> str | None:
        """Says why its labels cannot count, if they cannot."""
        result = self.result
        if not result.counts.labelled:
            return "it has no labels"
        counted = {each.check for each in result.findings if each.counts}
        if "too_good" in counted:
            return "its labels may be the model's own predictions"
        return "its labels are not a representative sample" if result.accuracy is None else unfit_to_pool(result)


def open_audits(folders: Sequence[Path]) -> list[PooledAudit]:
    """Return an audit of each file, in the order of the periods. Each holds the other audits of its file."""
    if not folders:
        raise InputError("There is nothing to pool. Give the folders that `confide-audit run` wrote.")
    audits = sorted(map(_opened, folders), key=lambda each: each.result.record.created)
    for each in audits[1:]:
        if each.result.multi_label != audits[0].result.multi_label:
            raise InputError(
                f"Only one of {audits[0].folder} and {each.folder} is multi-label. Pool each kind separately."
            )
        if odd := sorted(set(each.table.classes) ^ set(audits[0].table.classes)):
            raise InputError(
                f"{audits[0].folder} and {each.folder} have different classes: only one of them has {listing(odd)}. "
                "Pool the periods before the change and those after it separately."
            )
    audits = _with_repeats_joined(audits)
    sketches = [RowSketch.of(each.table, each.result.record) for each in audits]
    for (one, ours), (other, theirs) in combinations(zip(audits, sketches, strict=True), 2):
        if ours.shares_rows_with(theirs, same_period=one.named_period == other.period):
            raise InputError(
                f"{one.folder} and {other.folder} share rows, which a statement would count twice. Leave one of them "
                "out, or audit files that do not overlap."
            )
    if places := places_in_time([each.period for each in audits]):
        audits.sort(key=lambda each: places[each.period])
    return audits


def _opened(folder: Path) -> PooledAudit:
    result = load_intact(folder)
    slim = {"predictors": [each.model_copy(update={"classes": []}) for each in result.predictors], "history": None}
    return PooledAudit(folder, file_sha256(folder / MANIFEST_FILE), result.model_copy(update=slim))


def _with_repeats_joined(audits: list[PooledAudit]) -> list[PooledAudit]:
    """An audit's rows count under another audit of the same file, read and judged alike, that has all its labels."""

    def fullness(audit: PooledAudit) -> tuple[object, ...]:
        return audit.result.counts.labelled, len(audit.result.record.columns), audit.result.record.created

    kept: list[PooledAudit] = []
    for each in sorted(audits, key=fullness, reverse=True):
        index = next((index for index, other in enumerate(kept) if _repeats(each.result, other.result)), None)
        if index is None:
            kept.append(each)
        else:
            kept[index] = replace(kept[index], repeats=(*kept[index].repeats, each))
    return sorted(kept, key=lambda each: each.result.record.created)


def with_repeats(audits: Sequence[PooledAudit]) -> list[PooledAudit]:
    """Return every audit that was given. The rules, verdict and redaction of a repeat hold like any other's."""
    return [each for audit in audits for each in (audit, *audit.repeats)]


def _repeats(one: Result, fuller: Result) -> bool:
    def judged(result: Result) -> object:
        record = result.record
        roles = {role: name for role, name in record.columns.items() if not role.startswith(SLICE)}
        return [each and each.sha256 for each in (record.data, record.baseline, record.model)], roles, result.thresholds

    ours, theirs = ({each.sha256 for each in result.record.labels} for result in (one, fuller))
    return judged(one) == judged(fuller) and ours <= theirs and (ours != theirs or one.accuracy == fuller.accuracy)
