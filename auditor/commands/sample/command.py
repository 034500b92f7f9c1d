"""`sample`: choose which rows of a file to label."""

import shlex
from contextlib import nullcontext, suppress
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import polars as pl

from auditor.auditing.opening import reading_inputs
from auditor.commands.sample.forecast import chances, drawn_shares, forecast
from auditor.commands.sample.predictions import guessed, questions_of
from auditor.commands.sample.probabilities import draw
from auditor.core.errors import InputError, flag
from auditor.core.phrases import count
from auditor.core.records.rows import UNLABELLED, Array
from auditor.core.records.sample import SAMPLE_FORMAT, SampleMark
from auditor.core.settings import AuditedColumns, Columns, Settings
from auditor.core.store import sha256_of
from auditor.data.keys import random_shares, texts_hash
from auditor.data.labelled import LabelledFile, match_labels
from auditor.data.labels.label_file import read_label_file
from auditor.data.labels.rounds import sheet_order
from auditor.data.limits import require_rule_room
from auditor.data.logged import logged_answers
from auditor.data.survey import open_audited
from auditor.report.sheets.label_sheet import ENDINGS, how_to_fill, was_saved_again, write_label_sheet
from auditor.runner.baseline.folder import BaselineFolder, open_baseline
from auditor.runner.baseline.trusted import TrustedRows
from auditor.runner.encoder.classes import require_named_classes
from auditor.runner.row_cache import RowCache
from auditor.stats.requirements import ROUNDS
from auditor.stats.significance import lower_bound

MOST_ROWS = 100_000
SHEET_COLUMNS = ("id", "text", "text_pair", "label", "weight", "sample")


def sample(data: object, given: Settings, rows: int, out: Path) -> str:
    """Write the sheet, and return what its labels can decide."""
    _check_request(given, rows, out)
    folder = open_baseline(Path(str(given.baseline)))
    with reading_inputs(given, folder, data) as safe:
        return _sample(data, safe, folder, rows, out)


def _sample(data: object, given: Settings, folder: BaselineFolder, rows: int, out: Path) -> str:
    settings = folder.adopt(given).model_copy(
        update={"slice_column": (), "weight_column": None, "stratum_column": None}
    )
    settings, classes = settings.with_rule_columns(), folder.info.classes
    require_named_classes(settings, classes)
    file = open_audited(data, settings, classes)
    folder.shape.require(file, like="the baseline")
    encoding, baseline = folder.load(settings)
    labelled_file = match_labels(file, classes, settings, encoding)
    unlabelled, (logged, _) = _unlabelled(labelled_file), logged_answers(labelled_file, settings)
    require_rule_room(settings, file, len(classes))
    rules = [
        rule
        for rule in settings.rules
        if rule.definition.needs_labels and (baseline.automation or rule.definition.needs != "automation")
    ]
    questions, keys, before = questions_of(rules, file, classes), file.survey.keys, int((~unlabelled).sum())

    with_sets = any(rule.definition.needs != "answers" for rule in rules)
    cache = RowCache(encoding, baseline, None if settings.redact else folder.sha256, settings.label_map)
    with guessed(file, cache, baseline, logged, with_sets=with_sets) if questions else nullcontext(list) as passes:
        chance = chances(questions, passes, unlabelled, rows)
        drawn_share = drawn_shares(chance, unlabelled, rows)
        outlook = (
            forecast(questions, passes, drawn_share, settings.false_alarm_rate, ROUNDS if before else 1)
            if questions
            else []
        )
    numbers, weights = draw(chance, random_shares(keys, "draw", before), rows)
    name, order = sha256_of(texts_hash(keys[numbers]))[:8], sheet_order(keys[numbers])
    mark = SampleMark(SAMPLE_FORMAT, texts_hash(keys), name, before, len(numbers), texts_hash(keys[~unlabelled]))
    sheet = (
        file.shown_texts(numbers)
        .drop("row")[order]
        .with_columns(
            label=pl.lit(None, pl.List(pl.String) if settings.multi_label else pl.String),
            weight=weights[order],
            sample=pl.Series([mark.of_row(*each) for each in enumerate(keys[numbers][order].tolist())]),
        )
    )
    write_label_sheet(sheet, classes, out)

    drawn = f"{len(numbers):,} of the {count(unlabelled.sum(), 'row')} without a label"
    uneven = bool(np.ptp(chance[unlabelled]))
    how = "for the rules" if uneven else "uniformly at random" + ", which serves the rules best" * bool(questions)
    lines = [
        f"Wrote {out}: {drawn}, drawn {how}.",
        _precision_of(weights, baseline),
        *outlook,
        f"Work from the top down, skip no row, and keep the other columns. {how_to_fill(sheet, classes, out)}",
    ]
    if uneven and out.suffix.lower() != ".xlsx":
        lines.append('Hide the column "weight" from those who label: it hints at the model\'s prediction.')
    if isinstance(data, str):
        lines.append("Then: " + _next_command(data, given, out))
    return "\n".join(lines)


def _precision_of(weights: Array, baseline: TrustedRows) -> str:
    size, accuracy = weights.sum() ** 2 / (weights**2).sum(), np.mean(baseline.outcomes.right)
    margin = 100 * (accuracy - lower_bound(accuracy * size, size, 0.025))
    return f"Their effective sample size is {size:,.0f}, which gives accuracy to within about {margin:.1f} points."


def _next_command(data: str, given: Settings, out: Path) -> str:
    """With every option that says how the file is read, since the labels must find the same rows."""
    words = ["confide-audit", "run", data]
    for key in ("baseline", "require", *Columns.model_fields, "split", "labels"):
        if key in given.model_fields_set and (value := getattr(given, key)) is not None:
            if isinstance(value, dict):
                value = tuple(f"{label}={name}" for label, name in value.items())
            if isinstance(value, bool):  # the baseline has frozen it
                continue
            if key == "classes":
                value = ",".join(value)
            values = value if isinstance(value, tuple) else [value]
            if key == "require":  # rules that were set aside for an even draw still hold for the audit
                values = [rule.text for rule in given.rules]
            words += [word for each in values for word in (flag(key), str(each))]
    return shlex.join([*words, "--labels", str(out)])


def _check_request(settings: Settings, rows: int, out: Path) -> None:
    if not settings.baseline:
        raise InputError(
            "`sample` needs the model's baseline. Give --baseline, which `confide-audit calibrate` writes."
        )
    if not 0 < rows <= MOST_ROWS:
        raise InputError(f"--rows cannot be {rows:,}: choose from 1 to {MOST_ROWS:,}.")
    if out.suffix.lower() not in ENDINGS:
        raise InputError(f"{out}: give --out a name that ends in {', '.join(ENDINGS[:-1])} or {ENDINGS[-1]}.")
    if out.exists() and not _is_untouched_sample(out):
        raise InputError(f"{out} exists, and is not an unchanged sample from this command. Give --out another name.")


def _is_untouched_sample(path: Path) -> bool:
    with suppress(InputError, BadZipFile):
        sheet = read_label_file(path, AuditedColumns())
        whole = sheet.mark is not None and sheet.mark.drawn == sheet.table.rows
        unfilled = set(sheet.table.names) <= set(SHEET_COLUMNS) and not sheet.rows["label"].count()
        return whole and unfilled and not (path.suffix.lower() == ".xlsx" and was_saved_again(path))
    return False


def _unlabelled(data: LabelledFile) -> Array:
    name, unlabelled = data.file.name, data.labels == UNLABELLED
    if not unlabelled.any():
        raise InputError(f"Every row of {name} has a label already. Audit it with `confide-audit run`.")
    if repeated := data.survey.repeated_ids:
        raise InputError(
            f"{name}: {count(repeated, 'row repeats', 'rows repeat')} an earlier row's id, so labels could not be "
            "joined back. Name a column of unique ids with --id-column, or give --id-column '' to use row numbers."
        )
    return np.asarray(unlabelled)
