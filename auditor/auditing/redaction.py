"""Under `redact`, keeps row text out of errors, ids and slices, and warns of kept folders that still hold it."""

import errno
import os
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path

from auditor.auditing.reopen import class_labels, load_result
from auditor.core.disclosure import Disclosure
from auditor.core.messages import WITHHELD, InputError, Message, RowText
from auditor.core.progress import say
from auditor.core.records.result import RESULT_FILE, Result
from auditor.core.settings import AuditedColumns, RunPlan
from auditor.core.store import EARLIER
from auditor.data.columns.roles import choose_columns
from auditor.data.files.dataset import open_table
from auditor.data.files.nested import Header
from auditor.data.files.splits import ALL, OTHER, SPLIT_WORDS, SplitRequest
from auditor.data.opening import audited_split, with_classes
from auditor.data.survey import DataFile
from auditor.data.withheld import repeated_texts
from auditor.report.sheets import review_sheet as sheet
from auditor.runner.baseline.folder import BaselineFolder, open_baseline
from auditor.runner.encoder.opening import model_classes

PROGRAM_WORDS = {
    *("none", "[]", "<", ">", "<0.5", ">0.5"),  # parts of the values that refusals offer for --label-map
    *("id", "text", "label", "weight", "sample", "answer", "accept", ALL, OTHER, *SPLIT_WORDS),
    *(sheet.ID, sheet.GIVEN, sheet.SUGGESTION, sheet.DECISION, sheet.CORRECTION, sheet.KEY, *sheet.DECISIONS),
}
"""Words that messages quote, and that come from no file."""
_COLUMN_NAME = re.compile(r"[\w.-]{1,60}", re.ASCII)  # in a file without a header, a row's text names a column


def with_inputs_inspected(plan: RunPlan, baseline: BaselineFolder | None, data: object) -> RunPlan:
    """Return a redacted plan with the names that its errors may show, and with row numbers for ids that hold text."""
    classes = baseline.info.classes if baseline else []
    names = {*known_names(plan), *classes}
    sources = [(data, audited_split(data, plan))]
    if not baseline:
        sources.append((plan.calibration, SplitRequest("calibration", plan.split)))
        sources.append((plan.reference, SplitRequest("reference", plan.split)))
        with suppress(InputError):  # the model may be missing
            names.update(model_classes(plan))
    columns = with_classes(plan.part(AuditedColumns), classes).changed(weight_column=None, stratum_column=None)
    with withholding(names):
        files = [_open_noting_names(source, split, columns, names) for source, split in sources if source is not None]
        return plan.changed(id_column="" if _ids_are_texts(files, plan) else plan.id_column, input_names=names)


def reading_again(result: Result) -> AbstractContextManager[None]:
    """Return a context that withholds row text from errors, if the stored audit was redacted."""
    if not result.record.settings.get("redact"):
        return nullcontext()
    return withholding({*PROGRAM_WORDS, *result.record.columns.values(), *class_labels(result)})


def reading_rows(plan: RunPlan) -> AbstractContextManager[None]:
    """Return a context that withholds row text from errors, if the plan redacts."""
    return withholding(known_names(plan)) if plan.redact else nullcontext()


def kept_baseline_warnings(plan: RunPlan, out: Path) -> list[str]:
    """Return warnings about a redacted baseline's earlier versions. Audits need those, so they are never deleted."""
    if not plan.redact:
        return []
    return ["It is redacted, so every command that uses it also redacts row text, unless you give --no-redact."] + [
        f"The earlier baseline in {kept} is not redacted, and holds row texts. Move it away before you share {out}: "
        "`verify` then takes it as --baseline."
        for kept in sorted((out / EARLIER).glob("[!.]*"))
        if _may_hold_text(kept)
    ]


def announce_kept_audit(plan: RunPlan, kept: Path) -> None:
    """Say where the replaced audit is kept, and warn if it holds text that this run redacts."""
    say(f"The audit that was here is kept in {kept}")
    if plan.redact and _may_hold_text(kept):
        say(f"That audit is not redacted. Move {kept.parent} away before you share {kept.parent.parent}.")


def _may_hold_text(folder: Path) -> bool:
    with suppress(InputError):  # a damaged folder may hold anything
        if (folder / RESULT_FILE).exists():
            return Disclosure.of(load_result(folder).record.settings).shows_text
        info = open_baseline(folder).info
        return info.has_texts and not info.redacted
    return True


def known_names(plan: RunPlan) -> set[str]:
    """Return the names that an error may show: the program's own words, the inputs' names and what was typed."""
    typed = _nested_strings(getattr(plan, key) for key in type(plan).model_fields)
    return {*PROGRAM_WORDS, *typed, *plan.input_names, *(rule.label for rule in plan.rules if rule.label)}


def _nested_strings(values: Iterable[object]) -> Iterator[str]:
    for value in values:
        if isinstance(value, str):
            yield value
        elif isinstance(value, dict | tuple):
            yield from _nested_strings(value.items() if isinstance(value, dict) else value)


@contextmanager
def withholding(names: Collection[str]) -> Iterator[None]:
    """Withhold all row text but `names` from errors that leave this block. A library's error is withheld whole."""
    try:
        yield
    except InputError as error:
        raise error.redacted(names) from None
    except Exception as error:
        if isinstance(error, OSError) or os.strerror(errno.ENOSPC) in str(error):
            raise
        raise RuntimeError(f"{type(error).__name__} {WITHHELD}").with_traceback(error.__traceback__) from None


def _open_noting_names(source: object, split: SplitRequest, columns: AuditedColumns, names: set[str]) -> DataFile:
    """Open a file, and add its plain column names and its classes to the `names` that errors may show."""

    def choose(header: Header) -> dict[str, str]:
        names.update(filter(_COLUMN_NAME.fullmatch, [*header.columns, *header.fields]))
        return choose_columns(header, columns, slices_optional=True, label_optional=True)

    file = DataFile(open_table(source, columns, choose, split))
    names.update(file.scored_classes)
    return file


def _ids_are_texts(files: list[DataFile], plan: RunPlan) -> bool:
    """Return whether the ids are row text, so that rows must be identified by number. Refuse slices that are.

    Real ids are never dropped unasked, since labels are joined by them.
    """
    repeats = [(file, repeated) for file in files for repeated in repeated_texts(file)]
    keyed_by_text = [file for file, repeated in repeats if repeated.role == "id" and repeated.in_most_rows]
    numbered = len(keyed_by_text) == sum("id" in file.dataset.columns for file in files) and not plan.labels
    for file, repeated in repeats:
        template = f"{file.name}: column $column holds row text, which is to be redacted"
        fact = Message("text_in_key", template, column=RowText(file.dataset.columns[repeated.role]))
        if repeated.role == "id" and numbered:
            say(f"{fact}, so rows are identified by their numbers, counted from 0.")
        else:
            remedy = (
                "Name another with --id-column, or give --id-column '' to use row numbers."
                if repeated.role == "id"
                else "Fix it, or leave out the --slice-column or rule that names it."
            )
            raise InputError(fact.kind, f"$fact, first in row {repeated.row} (counted from 0). {remedy}", fact=fact)
    return bool(repeats)
