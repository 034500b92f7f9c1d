"""Verifies an audit's result, by auditing its recorded inputs again.

An input that is missing is only named, since audits are archived without them. One that differs is a fault.
"""

import os
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from auditor.auditing import reopen
from auditor.auditing.assess import assess
from auditor.auditing.history.folder import read_history
from auditor.auditing.redaction import reading_again
from auditor.commands.verify.differences import (
    HAS_ESTIMATES,
    Verification,
    could_be_int8_rounding,
    count_changed_rows,
    estimate_differences,
    figure_differences,
    verdict_differences,
)
from auditor.commands.verify.perturbed import perturbed_differences
from auditor.core.disclosure import Disclosure
from auditor.core.files import file_sha256, has_hash
from auditor.core.messages import InputError
from auditor.core.phrases import count
from auditor.core.records.base import Source
from auditor.core.records.history import HistoryEntry
from auditor.core.records.result import Result
from auditor.core.records.upgrades import ASKS_ABOUT_LABELS, EARLIER_LENGTH, READS_FULL_TEXTS, TAKES_MAJORITY
from auditor.core.settings import RunPlan
from auditor.data.files.locations import find_files
from auditor.data.labels.earlier_votes import differs_from_unanimity
from auditor.data.labels.resolve import ResolvedLabels
from auditor.data.survey import DataFile
from auditor.exporter.plan import plan_export
from auditor.runner.baseline.folder import BASELINE_FILE, SEAL_FILE
from auditor.stats.stability import PERTURBED_FILE
from auditor.stats.table import ROWS_FILE

NOT_CHECKED = "Not checked: the figures, the findings and the verdict"


@dataclass(frozen=True)
class MovedInputs:
    """Where an audit's inputs are now. From Python, the data, labels and reference rows may be tables."""

    data: object = None
    baseline: str | None = None
    history: str | None = None
    labels: Sequence[object] = ()
    reference: object = None


def recompute(
    result: Result, folder: Path, moved: MovedInputs, outcome: Verification, changed_files: Collection[str]
) -> None:
    """Run the audit again, and add to `outcome` what differs from `result` or cannot be checked."""
    earlier_faults, earlier_unchecked = len(outcome.faults), len(outcome.unchecked)
    missing = _missing_inputs(result, folder, moved)
    outcome.unchecked += [f"{NOT_CHECKED}, since {reason}" for reason in missing.values()]
    baseline, dataset, labels, history, missing_runs = None, None, [], None, 0
    with _recording_errors(outcome):
        baseline = None if "baseline" in missing else reopen.reopen_baseline(result, folder, moved.baseline)
    with _recording_errors(outcome), reading_again(result):
        dataset = None if "data" in missing else reopen.reopen_data(result, moved.data)
    with _recording_errors(outcome), reading_again(result):
        labels = [] if "labels" in missing else reopen.reopen_labels(result, moved.labels)
    with _recording_errors(outcome):
        if (terms := result.record.identity_terms) and terms.path and "identity_terms" not in missing:
            _require_same_terms(terms)
    with _recording_errors(outcome):
        history, missing_runs = _history_as_it_stood(result, moved.history)
    if len(outcome.unchecked) > earlier_unchecked or len(outcome.faults) > earlier_faults or dataset is None:
        return
    reference = None if baseline or not result.record.reference else _location(moved.reference, result.record.reference)
    with tempfile.TemporaryDirectory() as work:
        draft = Path(work) / "draft"
        draft.mkdir()
        try:
            plan = _with_earlier_max_length(result, reopen.recorded_plan(result, reference=reference))
            plan = _with_earlier_label_map(result, plan)
            file = DataFile(dataset, labels, Disclosure.of(plan))
            with reading_again(result):
                assessment = assess(file, baseline, plan, history, draft, Path(work), result)
        except InputError as error:
            outcome.unchecked.append(f"{NOT_CHECKED}, since the audit cannot be recomputed: {error}")
            return
        tables = folder / ROWS_FILE, draft / ROWS_FILE
        changed_rows = count_changed_rows(*tables, result.checks_version) if ROWS_FILE not in changed_files else 0
        same_scores = has_hash(folder / ROWS_FILE, file_sha256(draft / ROWS_FILE))
        again, robustness_faults = assessment.result, list[str]()
        if again.stability and PERTURBED_FILE not in changed_files:
            files = folder / PERTURBED_FILE, draft / PERTURBED_FILE
            robustness_faults, has_flips = perturbed_differences(result, again, *files)
            changed_rows = changed_rows or int(has_flips)  # the requirements may then differ a little
    if difference := _earlier_reading(result, again) or _earlier_vote(result, again, assessment.labels):
        outcome.unchecked.append(f"{NOT_CHECKED}, since an earlier release {difference}.")
        return
    for role in ("model", "reference", "identity_terms"):
        before, now = getattr(result.record, role), getattr(again.record, role)
        if before and now and before.sha256 != now.sha256:
            outcome.faults.append(f"The {role.replace('identity_terms', 'list')} {before.name} has changed.")
    outcome.faults += robustness_faults
    differences = [
        *verdict_differences(result, again, skipped=["sustained_drop"] if missing_runs else []),
        *figure_differences(result, again, changed_rows),
        *estimate_differences(result, again, changed_rows, same_scores=same_scores),
    ]
    if differences and not same_scores and could_be_int8_rounding(result, changed_rows):
        outcome.unchecked.append(
            f"{NOT_CHECKED}, since the audit ran in int8, whose scores depend on the processor, and they differ here. "
            f"{differences[0]} Verify it on the kind of machine that made it."
        )
        return
    outcome.faults += differences
    if len(outcome.faults) == earlier_faults:
        _record_agreement(result, again, missing_runs, outcome)


def _require_same_terms(terms: Source) -> None:
    if not has_hash(Path(str(terms.path)), terms.sha256):
        raise InputError("identity_terms_changed", "The identity terms in $path have changed.", path=terms.path)


def _with_earlier_max_length(result: Result, plan: RunPlan) -> RunPlan:
    """Return the plan with the audit's token limit, if its model would be exported with a higher one today."""
    if result.record.baseline or not result.counts.truncated_texts or plan.max_length:
        return plan
    export_plan = plan_export(plan.model or plan.encoder, plan, [], sentence_encoder=not plan.model)
    limit = result.text_limit.tokens if result.text_limit else EARLIER_LENGTH
    return plan.changed(max_length=limit) if limit < export_plan.max_length else plan


def _with_earlier_label_map(result: Result, plan: RunPlan) -> RunPlan:
    """Return the plan with the meanings of labels that an earlier release assumed, and today's asks about."""
    if result.checks_version >= ASKS_ABOUT_LABELS:
        return plan
    assumed = {"[]": "none"} if result.multi_label else {}
    if "-1" not in reopen.class_labels(result):
        assumed["-1"] = ""
    return plan.changed(label_map=assumed | plan.label_map)


def _earlier_reading(result: Result, again: Result) -> str | None:
    """Return how the release that made the audit read its inputs differently from today's, if it did."""
    before, now = result.counts, again.counts
    if result.checks_version < READS_FULL_TEXTS and now.unknown_answers < before.unknown_answers:
        return "matched fewer of the logged answers to classes"
    if result.checks_version < ASKS_ABOUT_LABELS and (now.labelled, now.unknown) != (before.labelled, before.unknown):
        return "read some of the labels differently"
    return None


def _earlier_vote(result: Result, again: Result, resolved: ResolvedLabels) -> str | None:
    """Return how the release that made the audit counted annotators' votes, if that gave other labels."""
    if result.checks_version >= TAKES_MAJORITY:
        return None
    before, now = result.record.reference, again.record.reference
    has_same_reference = before and now and before.sha256 == now.sha256 and not result.record.baseline
    has_more_reference_rows = has_same_reference and again.counts.reference_rows > result.counts.reference_rows
    if has_more_reference_rows or differs_from_unanimity(resolved.sources, resolved.labels, resolved.rejected):
        return (
            "gave a row no label if its annotators disagreed, and today's takes the majority, which gives other labels"
        )
    return None


def _record_agreement(result: Result, again: Result, missing_runs: int, outcome: Verification) -> None:
    if missing_runs:
        runs = count(missing_runs, "earlier run is", "earlier runs are")
        outcome.unchecked.append(
            f"Not checked: the history's figures, `sustained_drop`, and so the verdict, since {runs} missing from "
            "the history. Give --history. The other figures are those that the inputs give."
        )
    elif result.checks_version == again.checks_version:
        outcome.remarks.append(
            f"The inputs match, and give the same figures, and the same findings and verdict again: {result.verdict}."
        )
    else:
        outcome.remarks.append(
            f"The inputs match, and give the same figures again. An earlier release's checks gave the verdict "
            f"{result.verdict}, and today's give {again.verdict}."
        )


@contextmanager
def _recording_errors(outcome: Verification) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        outcome.faults.append(str(error))
    except OSError as error:
        outcome.unchecked.append(f"{NOT_CHECKED}, since {error.filename} cannot be read: {error.strerror}.")


def _missing_inputs(result: Result, folder: Path, moved: MovedInputs) -> dict[str, str]:
    """Return, by role, why an input cannot be read from where the user says, or else from where it was."""
    record = result.record
    sources = {"data": [_location(moved.data, record.data)]}
    if record.labels:
        sources["labels"] = [*moved.labels] or [reopen.labels_path(source) for source in record.labels]
    if record.reference and not record.baseline:
        sources["reference"] = [_location(moved.reference, record.reference)]
    missing = {role: path for role, paths in sources.items() for path in paths if not _is_readable(path)}
    if record.baseline:
        baseline = reopen.baseline_path(record.baseline, folder, moved.baseline)
        if not any(os.access(baseline / name, os.R_OK) for name in (BASELINE_FILE, SEAL_FILE)):
            missing["baseline"] = str(baseline)
    reasons = {
        role: f"the {'file of labels' if role == 'labels' else role} is missing or cannot be read "
        f"({path or 'it was a table in memory'}). Give --{role}."
        for role, path in missing.items()
    }
    if (terms := record.identity_terms) and terms.path and not os.access(terms.path, os.R_OK):
        reasons["identity_terms"] = f"the identity terms are missing or cannot be read. Restore {terms.path}."
    if 0 < len(moved.labels) < len({source.sha256 for source in record.labels}):
        reasons["labels"] = f"the audit had {len(record.labels)} files of labels. Give each with --labels."
    return reasons


def _location(given: object, recorded: Source) -> object:
    """Return the path or table that was given for an input, and otherwise its recorded path."""
    return recorded.path if given is None else given


def _is_readable(path: object) -> bool:
    """Return whether a file, folder, glob or URL can be read. A table always can."""
    if not isinstance(path, str | os.PathLike):
        return path is not None
    try:
        for file in find_files(os.fspath(path)).files:
            file.open().close()
    except (InputError, OSError):
        return False
    return True


def _history_as_it_stood(result: Result, moved: str | None) -> tuple[dict[str, HistoryEntry] | None, int]:
    """Return the earlier runs that the audit saw, and how many of them are missing. Refuse a rewritten one."""
    if result.history is None:
        return None, 0
    entries = read_history(Path(moved or result.record.settings["history"]))
    by_time = {entry.created: name for name, entry in entries.items()}
    unrecorded = {"replaced"} if result.checks_version >= HAS_ESTIMATES else {"replaced", "labelled", "coverage_failed"}
    for look in result.history.looks:
        if not (name := by_time.get(look.created)):
            continue
        is_earlier = look is not result.history.looks[-1]
        renamed = is_earlier and result.history.entries and name not in result.history.entries
        if renamed or entries[name].look.model_dump(exclude=unrecorded) != look.model_dump(exclude=unrecorded):
            template = "The history's entry for $period, $name, is not the one that this audit recorded."
            raise InputError("history_changed", template, period=look.period, name=name)
    seen = [by_time.get(look.created) for look in result.history.looks[:-1]]
    return {name: entries[name] for name in seen if name}, seen.count(None)
