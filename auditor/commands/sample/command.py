"""`sample`: choose which rows of a file to label."""

import shlex
from contextlib import suppress
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import polars as pl

from auditor.auditing.redaction import reading_rows
from auditor.auditing.resolve import resolve
from auditor.commands.sample.predictions import predicted_batches, prior_of, sampled_rules
from auditor.commands.sample.probabilities import draw, forecast, inclusion_probabilities, sampling_probabilities
from auditor.core.files import sha256_of
from auditor.core.messages import InputError, flag
from auditor.core.phrases import count
from auditor.core.records.rows import UNLABELLED, Array
from auditor.core.records.sample import SAMPLE_FORMAT, SampleMark
from auditor.core.settings import AuditedColumns, Columns, RunPlan, Settings
from auditor.data.keys import texts_hash, uniform_draws
from auditor.data.labelled import LabelledFile, logged_predictions, match_labels
from auditor.data.labels.design import sheet_order
from auditor.data.labels.label_file import read_label_file
from auditor.data.limits import require_requirement_count
from auditor.data.survey import open_audited
from auditor.report.sheets.label_sheet import ENDINGS, fill_instruction, was_saved_again, write_label_sheet
from auditor.runner.baseline.base import BaseBaseline
from auditor.runner.baseline.folder import BaselineFolder, open_baseline
from auditor.runner.encoder.classes import require_named_classes
from auditor.runner.row_cache import RowCache
from auditor.stats.requirements import MAX_LOOKS
from auditor.stats.significance import lower_bound

MAX_ROWS = 100_000
SHEET_COLUMNS = ("id", "text", "text_pair", "label", "weight", "sample")


def sample(data: object, given: Settings, rows: int, out: Path) -> str:
    """Write the sheet, and return what its labels can decide."""
    _require_valid_request(given, rows, out)
    folder = open_baseline(Path(str(given.baseline)))
    plan = resolve(given.changed(slice_column=(), weight_column=None, stratum_column=None), data, folder)
    with reading_rows(plan):
        lines = _draw_and_write_sheet(data, plan, folder, rows, out)
    if isinstance(data, str):
        lines.append("Then: " + _next_command(data, given, plan, out))
    return "\n".join(lines)


def _draw_and_write_sheet(data: object, plan: RunPlan, folder: BaselineFolder, rows: int, out: Path) -> list[str]:
    classes = folder.info.classes
    require_named_classes(plan, classes)
    file = open_audited(data, plan, classes)
    folder.shape.require(file, like="the baseline")
    encoding, baseline = folder.load(plan)
    labelled_file = match_labels(file, classes, plan, encoding)
    unlabelled, (logged, _) = _unlabelled_mask(labelled_file), logged_predictions(labelled_file, plan)
    require_requirement_count(plan, file, len(classes))
    measurable = [rule for rule in plan.rules if baseline.automation or rule.definition.needs != "automation"]
    rules = [rule for rule in measurable if rule.definition.needs_labels]
    sampled, prior = sampled_rules(rules, file, classes), prior_of(baseline)
    keys, labelled_before = file.survey.keys, int((~unlabelled).sum())

    probabilities, forecast_lines = unlabelled / unlabelled.sum(), []
    if sampled:
        with_sets = any(rule.definition.needs != "answers" for rule in rules)
        cache = RowCache(encoding, baseline, None if plan.redact else folder.sha256, plan.label_map)
        with predicted_batches(file, cache, prior, logged, with_sets=with_sets) as batches:
            probabilities = sampling_probabilities(sampled, batches, unlabelled, rows)
            included = inclusion_probabilities(probabilities, unlabelled, rows)
            rounds = MAX_LOOKS if labelled_before else 1
            forecast_lines = forecast(sampled, batches, included, plan.false_alarm_rate, rounds)
    numbers, weights = draw(probabilities, uniform_draws(keys, "draw", labelled_before), rows)
    name, order = sha256_of(texts_hash(keys[numbers]))[:8], sheet_order(keys[numbers])
    labelled_hash = texts_hash(keys[~unlabelled])
    mark = SampleMark(SAMPLE_FORMAT, texts_hash(keys), name, labelled_before, len(numbers), labelled_hash)
    marks = pl.Series([mark.of_row(index, key) for index, key in enumerate(keys[numbers][order].tolist())])
    sheet = file.shown_texts(numbers).drop("row")[order]
    sheet = sheet.with_columns(label=pl.lit(None, prior.label_type), weight=weights[order], sample=marks)
    write_label_sheet(sheet, classes, out)

    drawn = f"{len(numbers):,} of the {count(unlabelled.sum(), 'row')} without a label"
    is_weighted = bool(np.ptp(probabilities[unlabelled]))
    how = "for the rules" if is_weighted else "uniformly at random"
    if sampled and not is_weighted:
        how += ", which serves the rules best"
    lines = [
        f"Wrote {out}: {drawn}, drawn {how}.",
        _accuracy_margin_sentence(weights, baseline),
        *forecast_lines,
        f"Work from the top down, skip no row, and keep the other columns. {fill_instruction(sheet, classes, out)}",
    ]
    if is_weighted and out.suffix.lower() != ".xlsx":
        lines.append('Hide the column "weight" from those who label: it hints at the model\'s prediction.')
    return lines


def _accuracy_margin_sentence(weights: Array, baseline: BaseBaseline) -> str:
    size, accuracy = weights.sum() ** 2 / (weights**2).sum(), np.mean(baseline.outcomes.correct)
    margin = 100 * (accuracy - lower_bound(accuracy * size, size, 0.025))
    return f"Their effective sample size is {size:,.0f}, which gives accuracy to within about {margin:.1f} points."


def _next_command(data: str, settings: Settings, plan: RunPlan, out: Path) -> str:
    """Return the `run` command, with every option that says how the file is read, so that the labels fit."""
    if plan.id_column != settings.id_column:  # redaction numbered the rows
        settings = settings.changed(id_column=plan.id_column)
    words = ["confide-audit", "run", data]
    for key in ("baseline", "require", *Columns.model_fields, "split", "labels"):
        value = getattr(settings, key)
        if key not in settings.given or value is None or isinstance(value, bool):
            continue  # the baseline has frozen the switches
        if isinstance(value, dict):
            value = tuple(f"{label}={name}" for label, name in value.items())
        elif key == "classes":
            value = ",".join(value)
        elif key == "require":  # rules that were left out for a uniform draw still hold for the audit
            value = tuple(rule.text for rule in settings.rules)
        for item in value if isinstance(value, tuple) else [value]:
            words += [flag(key), str(item)]
    return shlex.join([*words, "--labels", str(out)])


def _require_valid_request(given: Settings, rows: int, out: Path) -> None:
    if not given.baseline:
        template = "`sample` needs the model's baseline. Give --baseline, which `confide-audit calibrate` writes."
        raise InputError("baseline_needed", template)
    if not 0 < rows <= MAX_ROWS:
        raise InputError("bad_sample_size", f"--rows cannot be {rows:,}: choose from 1 to {MAX_ROWS:,}.")
    if out.suffix.lower() not in ENDINGS:
        template = f"$out: give --out a name that ends in {', '.join(ENDINGS[:-1])} or {ENDINGS[-1]}."
        raise InputError("output_format", template, out=out)
    if out.exists() and not _is_untouched_sample(out):
        template = "$out exists, and is not an unchanged sample from this command. Give --out another name."
        raise InputError("output_exists", template, out=out)


def _is_untouched_sample(path: Path) -> bool:
    with suppress(InputError, BadZipFile):
        sheet = read_label_file(path, AuditedColumns())
        whole = sheet.mark is not None and sheet.mark.drawn == sheet.table.rows
        unfilled = set(sheet.table.names) <= set(SHEET_COLUMNS) and not sheet.rows["label"].count()
        return whole and unfilled and not (path.suffix.lower() == ".xlsx" and was_saved_again(path))
    return False


def _unlabelled_mask(data: LabelledFile) -> Array:
    """Mark the rows without a label. Refuse a file that has none, or whose ids repeat."""
    name, unlabelled = data.file.name, data.labels == UNLABELLED
    if not unlabelled.any():
        raise InputError("all_labelled", f"Every row of {name} has a label already. Audit it with `confide-audit run`.")
    if repeated := data.survey.repeated_ids:
        raise InputError(
            "repeated_ids",
            f"{name}: {count(repeated, 'row repeats', 'rows repeat')} an earlier row's id, so labels could not be "
            "joined back. Name a column of unique ids with --id-column, or give --id-column '' to use row numbers.",
        )
    return np.asarray(unlabelled)
