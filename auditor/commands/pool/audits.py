"""Opens the audits of a statement, checks that they fit together, and gives them one order and one naming of slices."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import date
from itertools import combinations
from operator import attrgetter
from pathlib import Path

import polars as pl
from polars import selectors

from auditor.auditing.reopen import class_labels, load_model_audit, require_same_task, stored_table
from auditor.checks.registry import CHECKS
from auditor.commands.pool.calendar import time_positions
from auditor.commands.pool.overlap import RowSketch
from auditor.core.disclosure import Disclosure
from auditor.core.files import file_sha256
from auditor.core.messages import InputError
from auditor.core.metrics import METRICS
from auditor.core.records.base import MANIFEST_FILE
from auditor.core.records.result import Predecessor, Result
from auditor.core.records.rows import SLICE
from auditor.core.records.upgrades import unfit_to_pool
from auditor.report import words
from auditor.stats.rates import Rates, period_start_function
from auditor.stats.table import RowTable

CREATED = attrgetter("result.record.created")
Renamer = Callable[[Rates], Rates]


@dataclass(frozen=True)
class PooledAudit:
    """An audit without the details that a statement does not need, so that many fit in memory."""

    folder: Path
    sha256: str  # of its manifest
    result: Result
    classes: list[str]  # in the order of its table, under the statement's names once those are chosen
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
    def baseline(self) -> str | None:
        return self.result.record.baseline.sha256 if self.result.record.baseline else None

    def replaced_since(self, earlier: "PooledAudit") -> list[Predecessor] | None:
        """Return its lineage back to the earlier audit's baseline, as `Period.replaced` has it."""
        if self.baseline == earlier.baseline:
            return None
        hashes = [predecessor.sha256 for predecessor in self.result.lineage]
        return self.result.lineage[: hashes.index(earlier.baseline) + 1] if earlier.baseline in hashes else []

    @property
    def rule_texts(self) -> list[str]:
        """Its distinct rules, including those that the run left unchecked."""
        return list(dict.fromkeys([*(each.rule for each in self.result.requirements), *self.result.unchecked_rules]))

    @property
    def is_rechecked(self) -> bool:
        """Whether it counts by trusted labels."""
        return self.result.trusted_counts is not None

    def bears_on(self, metric: str, label: str | None = None) -> bool:
        """Return whether it has the class, and a recheck if the metric needs one. To lack either is no gap."""
        return (label is None or label in self.classes) and (self.is_rechecked or METRICS[metric].needs != "recheck")

    def can_give(self, metric: str) -> bool:
        needed = {"automation": self.result.automation, "perturbation": self.result.stability}
        return bool(needed.get(METRICS[metric].needs, True))

    @property
    def is_redacted(self) -> bool:
        return not Disclosure.of(self.result.record.settings).shows_text

    @property
    def why_no_pass(self) -> str | None:
        """Why its labels can show that a rule is broken, but not that it is met; None if they can show both."""
        amendments = [audit.result.amendment for audit in (self, *self.repeats)]
        if not self.is_rechecked and any(amendment and amendment.changed != 0 for amendment in amendments):
            return "labels were changed after they were first given, which can make the model look better than it is"
        voiding_checks = {check.name for check in CHECKS if check.voids_pass}
        if any(finding.counts and finding.check in voiding_checks for finding in self.result.findings):
            return "the audit found that a pass would mean nothing"
        return None

    @property
    def why_left_out(self) -> str | None:
        """Why its labels are left out of the statement, or None if they count."""
        reason = self._why_labels_left_out()
        return f"{reason}; only its stability counts" if reason and self.result.stability else reason

    def _why_labels_left_out(self) -> str | None:
        result = self.result
        if not result.counts.labelled:
            return "it has no labels"
        if any(finding.counts and finding.check == "too_good" for finding in result.findings):
            return "its labels may be the model's own predictions"
        return "its labels are not a representative sample" if result.accuracy is None else unfit_to_pool(result)


def open_audits(folders: Sequence[Path]) -> list[PooledAudit]:
    """Return an audit of each file, in the order of the periods. Each holds the other audits of its file."""
    if not folders:
        raise InputError("no_audits", "There is nothing to pool. Give the folders that `confide-audit run` wrote.")
    first, *others = sorted(map(_open_audit, folders), key=CREATED)
    for other in others:
        require_same_task((first.folder, other.folder), first.result, other.result, "Pool each kind separately.")
    audits = _with_repeats_joined([first, *others])
    sketched = [(audit, RowSketch.of(audit.table, audit.result.record)) for audit in audits]
    for (one, sketch), (other, other_sketch) in combinations(sketched, 2):
        if sketch.shares_rows_with(other_sketch, same_period=one.named_period == other.period):
            remedy = "Leave one of them out, or audit files that do not overlap."
            template = f"$first and $second share rows, which a statement would count twice. {remedy}"
            raise InputError("shared_rows", template, first=one.folder, second=other.folder)
    if positions := time_positions([audit.period for audit in audits]):
        audits.sort(key=lambda audit: positions[audit.period])
    return audits


def _open_audit(folder: Path) -> PooledAudit:
    result = load_model_audit(folder)
    predictors = [predictor.model_copy(update={"classes": []}) for predictor in result.predictors]
    classes = [summary.model_copy(update={"estimates": {}}) for summary in result.classes]
    slim = {"predictors": predictors, "classes": classes, "confusion": [], "suspects": [], "history": None}
    return PooledAudit(
        folder, file_sha256(folder / MANIFEST_FILE), result.model_copy(update=slim), class_labels(result)
    )


def _with_repeats_joined(audits: list[PooledAudit]) -> list[PooledAudit]:
    """Return the audits, with each repeat inside the audit of the same file that has all its labels."""

    def fullness(audit: PooledAudit) -> tuple[object, ...]:
        result = audit.result
        labels = result.counts.labelled, result.label_quality.rechecked or 0
        return labels, len(result.record.columns), bool(result.stability), result.record.created

    kept: list[PooledAudit] = []
    for audit in sorted(audits, key=fullness, reverse=True):
        index = next((index for index, other in enumerate(kept) if _is_repeat(audit.result, other.result)), None)
        if index is None:
            kept.append(audit)
        else:
            kept[index] = replace(kept[index], repeats=(*kept[index].repeats, audit))
    return sorted(kept, key=CREATED)


def _is_repeat(one: Result, fuller: Result) -> bool:
    """Return whether both read and predict the same file alike, and the fuller has every file of labels."""

    def inputs_and_thresholds(result: Result) -> object:
        record = result.record
        roles = {role: name for role, name in record.columns.items() if not role.startswith(SLICE)}
        return [each and each.sha256 for each in (record.data, record.baseline, record.model)], roles, result.thresholds

    labels, fuller_labels = ({source.sha256 for source in result.record.labels} for result in (one, fuller))
    has_labels = labels < fuller_labels or (labels == fuller_labels and one.accuracy == fuller.accuracy)
    return has_labels and inputs_and_thresholds(one) == inputs_and_thresholds(fuller)


def slice_renamer(counted: list[PooledAudit], given: list[PooledAudit]) -> Renamer:
    """Return a function that gives an audit's slices the names that they have in every period of the statement.

    If any audit is redacted, it withholds each value that no redacted audit found safe.
    """
    redacted, first_days = [audit for audit in given if audit.is_redacted], _date_groups(counted)
    plain_only = _slice_values(counted) - _slice_values(redacted) if redacted else set()
    withheld = {value: f"(withheld {number})" for number, value in enumerate(sorted(plain_only), 1)}

    def rename(rates: Rates) -> Rates:
        is_date = pl.col("column").is_in(list(rates.periods))
        value = pl.when(is_date).then("value").otherwise(pl.col("value").replace(withheld))
        sums = replace(rates.sums, cells=rates.sums.cells.with_columns(value))
        if sums.perturbed is not None:
            slices = selectors.starts_with(SLICE) - selectors.date()
            sums = replace(sums, perturbed=sums.perturbed.with_columns(slices.replace(withheld)))
        renamed = Rates(sums, rates.classes)
        renamed.periods = {name: first_days[name] for name in rates.periods}
        return renamed

    return rename


def _slice_values(audits: list[PooledAudit]) -> set[str]:
    values = set[str]()
    for audit in audits:
        columns = audit.table.scan().select(selectors.starts_with(SLICE) - selectors.date())
        for name in columns.collect_schema():
            values.update(columns.select(pl.col(name).cast(pl.String).drop_nulls().unique()).collect().to_series())
    return values - {""}


def _date_groups(audits: list[PooledAudit]) -> dict[str, Callable[[date], date]]:
    """Return how each date column is grouped: by day, week or month, according to its span over all the audits."""
    ends: dict[str, list[str]] = defaultdict(list)
    for audit in audits:
        dates = audit.table.scan().select(selectors.starts_with(SLICE) & selectors.date())
        for column in pl.concat([dates.min(), dates.max()]).collect():
            ends[column.name.removeprefix(SLICE)] += column.drop_nulls().cast(pl.String).to_list()
    return {name: period_start_function(days) for name, days in ends.items()}
