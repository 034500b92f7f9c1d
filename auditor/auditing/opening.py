"""Every command reads its inputs inside one of these blocks.

Under `redact` they keep row text out of refusals, and out of the columns that name rows.
"""

import errno
import os
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path

from auditor.auditing.reopen import load_result
from auditor.core.disclosure import Disclosure
from auditor.core.errors import InputError
from auditor.core.messages import WITHHELD
from auditor.core.progress import say
from auditor.core.records.result import RESULT_FILE, Result
from auditor.core.settings import AuditedColumns, Settings
from auditor.core.store import EARLIER
from auditor.data.columns.roles import choose_columns
from auditor.data.files.dataset import open_table
from auditor.data.files.nested import Header
from auditor.data.files.splits import ALL, OTHER, SPLIT_WORDS, SplitRequest
from auditor.data.survey import DataFile, audited_split, with_classes
from auditor.data.withheld import repeated_texts
from auditor.report.sheets import sheet
from auditor.runner.baseline.folder import BaselineFolder, open_baseline
from auditor.runner.encoder.opening import model_classes

OWN_WORDS = {
    *("none", "[]", "<", ">", "<0.5", ">0.5"),  # parts of the values that refusals offer for --label-map
    *("id", "text", "label", "weight", "sample", "answer", "accept", ALL, OTHER, *SPLIT_WORDS),
    *(sheet.ID, sheet.GIVEN, sheet.SUGGESTION, sheet.DECISION, sheet.CORRECTION, sheet.KEY, *sheet.DECISIONS),
}
"""What messages quote that comes from no file."""
_COLUMN_NAME = re.compile(r"[\w.-]{1,60}", re.ASCII)  # in a file without a header, a row's text names a column


@contextmanager
def reading_inputs(
    settings: Settings, baseline: BaselineFolder | None = None, data: object = None, *, with_slices: bool = True
) -> Iterator[Settings]:
    """The settings for a command that reads `data` and, without a baseline, the trusted rows."""
    in_force = with_classes(baseline.adopt(settings), baseline.info.classes) if baseline else settings
    if not in_force.redact:
        yield settings
        return
    names = known_names(in_force)
    if settings.model and not baseline:
        with suppress(InputError):
            names.update(model_classes(settings))
    sources = [(data, audited_split(data, in_force))]
    if not baseline:
        sources.append((settings.calibration, SplitRequest("calibration", settings.split)))
        sources.append((settings.reference, SplitRequest("reference", settings.split)))
    read = in_force.with_rule_columns() if with_slices else in_force.model_copy(update={"slice_column": ()})
    with withholding(names):
        files = [_open(each, split, read, names) for each, split in sources if each is not None]
        yield settings.model_copy(update={"id_column": ""}) if _ids_are_texts(files, settings) else settings


def reading_again(result: Result) -> AbstractContextManager[None]:
    """For a command that reads an audit's inputs again."""
    if not result.record.settings.get("redact"):
        return nullcontext()
    return withholding({*OWN_WORDS, *result.record.columns.values(), *(each.label for each in result.classes)})


def reading_rows(settings: Settings) -> AbstractContextManager[None]:
    """This is for rows that a program hands in, of which no file can be looked at first."""
    return withholding(known_names(settings)) if settings.redact else nullcontext()


def inheriting(settings: Settings, old: BaselineFolder | None) -> Settings:
    """The successor of a redacted baseline is redacted too, unless the settings say otherwise."""
    inherits = old and old.info.redacted and "redact" not in settings.model_fields_set
    return settings.model_copy(update={"redact": True}) if inherits else settings


def about_kept_baselines(settings: Settings, out: Path) -> list[str]:
    """Audits rest on the earlier baselines, so only their owner may delete one."""
    if not settings.redact:
        return []
    return ["It is redacted, so every command that uses it also redacts row text, unless you give --no-redact."] + [
        f"The earlier baseline in {each} is not redacted, and holds row texts. Move it away before you share {out}: "
        "`verify` then takes it as --baseline."
        for each in sorted((out / EARLIER).glob("[!.]*"))
        if _may_hold_text(each)
    ]


def about_kept_audit(settings: Settings, kept: Path) -> None:
    say(f"The audit that was here is kept in {kept}")
    if settings.redact and _may_hold_text(kept):
        say(f"That audit is not redacted. Move {kept.parent} away before you share {kept.parent.parent}.")


def _may_hold_text(folder: Path) -> bool:
    with suppress(InputError):  # a damaged folder may hold anything
        if (folder / RESULT_FILE).exists():
            return Disclosure.of(load_result(folder).record.settings).shows_text
        info = open_baseline(folder).info
        return info.has_texts and not info.redacted
    return True


def known_names(settings: Settings) -> set[str]:
    """Whatever the user typed is no secret."""
    typed = _texts_in(getattr(settings, key) for key in type(settings).model_fields)
    return {*OWN_WORDS, *typed, *(rule.label for rule in settings.rules if rule.label)}


def _texts_in(values: Iterable[object]) -> Iterator[str]:
    for value in values:
        if isinstance(value, str):
            yield value
        elif isinstance(value, dict | tuple):
            yield from _texts_in(value.items() if isinstance(value, dict) else value)


@contextmanager
def withholding(names: Collection[str]) -> Iterator[None]:
    """An error that leaves this block quotes nothing but the names. A library's own words could be anything."""
    try:
        yield
    except InputError as error:
        raise error.redacted(names) from None
    except Exception as error:
        if isinstance(error, OSError) or os.strerror(errno.ENOSPC) in str(error):
            raise
        raise RuntimeError(f"{type(error).__name__} {WITHHELD}").with_traceback(error.__traceback__) from None


def _open(source: object, split: SplitRequest, settings: Settings, names: set[str]) -> DataFile:
    """The names of its columns join the `names` first, for a refusal that lists them."""

    def choose(header: Header) -> dict[str, str]:
        names.update(filter(_COLUMN_NAME.fullmatch, [*header.columns, *header.inner]))
        return choose_columns(header, columns, slices_optional=True, label_optional=True)

    columns = settings.part(AuditedColumns).model_copy(update={"weight_column": None, "stratum_column": None})
    file = DataFile(open_table(source, columns, choose, split))
    names.update(file.scored_classes)
    return file


def _ids_are_texts(files: list[DataFile], settings: Settings) -> bool:
    """Then rows go by their numbers. Real ids are never given up unasked, since labels are joined by them."""
    found = [(file, each) for file in files for each in repeated_texts(file)]
    keyed_by_text = [file for file, each in found if each.role == "id" and each.in_most_rows]
    numbered = len(keyed_by_text) == sum("id" in file.dataset.columns for file in files) and not settings.labels
    for file, each in found:
        fact = f'{file.name}: column "{file.dataset.columns[each.role]}" holds row text, which is to be redacted'
        if each.role == "id" and numbered:
            say(f"{fact}, so rows are identified by their numbers, counted from 0.")
        else:
            remedy = (
                "Name another with --id-column, or give --id-column '' to use row numbers."
                if each.role == "id"
                else "Fix it, or leave out the --slice-column or rule that names it."
            )
            raise InputError(f"{fact}, first in row {each.row} (counted from 0). {remedy}")
    return bool(found)
