"""`sample`: choose which rows of a file to label."""

import shlex
from contextlib import nullcontext, suppress
from pathlib import Path

import numpy as np
import polars as pl

from auditor.baseline.fit import Baseline
from auditor.baseline.folder import open_baseline
from auditor.dataset.label_file import read_label_file
from auditor.errors import InputError
from auditor.findings.statistics import lower_bound
from auditor.inputs.classes import require_named_classes
from auditor.inputs.keys import random_shares, texts_hash
from auditor.inputs.labelled import LabelledDataset, match_labels
from auditor.inputs.limits import require_rule_room
from auditor.inputs.rows import unshared
from auditor.inputs.survey import SurveyedDataset, open_audited
from auditor.phrases import count
from auditor.records.rows import UNLABELLED, Array
from auditor.records.sample import SAMPLE_FORMAT, SampleMark
from auditor.report.label_sheet import ENDINGS, write_label_sheet
from auditor.rules import OF_AUTOMATION
from auditor.sampling.chances import chances, draw
from auditor.sampling.forecast import forecast
from auditor.sampling.guesses import guessed, questions_of
from auditor.settings import AuditedColumns, Columns, Settings, flag
from auditor.store import sha256_of

MOST_ROWS = 100_000


def sample(data: str, given: Settings, rows: int, out: Path) -> str:
    """Write the sheet, and return what its labels can decide."""
    _check_request(given, rows, out)
    folder = open_baseline(Path(str(given.baseline)))
    settings = folder.adopt(given).model_copy(
        update={"slice_column": (), "weight_column": None, "stratum_column": None}
    )
    settings, classes = settings.with_rule_columns(), folder.info.classes
    require_named_classes(settings, classes)
    file = open_audited(data, settings, classes)
    folder.shape.require(file, like="the baseline")
    encoding, baseline = folder.load(settings)
    unlabelled = _unlabelled(match_labels(file, classes, settings, encoding))
    require_rule_room(settings, file, len(classes))

    needless = ["automation_share"] if baseline.automation else OF_AUTOMATION  # no label bears on these
    rules = [rule for rule in settings.rules if rule.metric not in needless]
    questions, keys, before = questions_of(rules, file, classes), file.survey.keys, int((~unlabelled).sum())
    with_sets = any(rule.metric in ("coverage", "automation_error") for rule in rules)
    with guessed(file, encoding, baseline, with_sets=with_sets) if questions else nullcontext(list) as passes:
        chance = chances(questions, passes, unlabelled)
        outlook = (
            forecast(
                questions, passes, np.where(unlabelled, np.minimum(rows * chance, 1), 1), settings.false_alarm_rate
            )
            if questions
            else []
        )
    numbers, weights = draw(chance, random_shares(keys, "draw", before), rows)
    mark = SampleMark(SAMPLE_FORMAT, texts_hash(keys), sha256_of(texts_hash(keys[numbers]))[:8], before, len(numbers))
    sheet = _texts(file, numbers, redact=settings.redact).with_columns(
        label=pl.lit(None, pl.String),
        weight=weights,
        sample=pl.Series([mark.of_row(key) for key in keys[numbers].tolist()]),
    )
    write_label_sheet(sheet[np.argsort(random_shares(keys[numbers], "order"))], classes, out)

    drawn = f"{len(numbers):,} of the {count(unlabelled.sum(), 'row')} without a label"
    lines = [
        f"Wrote {out}: {drawn}, drawn {'for the rules' if questions else 'evenly'}.",
        _worth(weights, baseline),
        *outlook,
        'Fill in the column "label" in every row, and keep the other columns.',
    ]
    if questions and out.suffix.lower() != ".xlsx":
        lines.append('Hide the column "weight" from those who label: it hints at the model\'s answer.')
    return "\n".join([*lines, "Then: " + _next_command(data, given, out)])


def _worth(weights: Array, baseline: Baseline) -> str:
    worth = weights.sum() ** 2 / (weights**2).sum()
    accuracy = np.mean(baseline.measures.right)
    margin = 100 * (accuracy - lower_bound(accuracy * worth, worth, 0.025))
    return f"They are worth {count(worth, 'fair label')}, which give accuracy to within about {margin:.1f} points."


def _next_command(data: str, given: Settings, out: Path) -> str:
    """With every option that says how the file is read, since the labels must find the same rows."""
    words = ["confide-audit", "run", data]
    for key in ("baseline", "require", *Columns.model_fields, "labels"):
        if key in given.model_fields_set and (value := getattr(given, key)) is not None:
            if isinstance(value, dict):
                value = tuple(f"{label}={name}" for label, name in value.items())
            if key == "classes":
                value = ",".join(value)
            values = value if isinstance(value, tuple) else [value]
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
    if out.exists():
        with suppress(InputError):
            earlier = read_label_file(out, AuditedColumns())
            if earlier.mark and not earlier.rows["label"].count():
                return
        raise InputError(f"{out} exists, and is no unfilled sample. Give --out another name.")


def _unlabelled(data: LabelledDataset) -> Array:
    name, unlabelled = data.file.name, data.labels == UNLABELLED
    if not unlabelled.any():
        raise InputError(f"Every row of {name} has a label already. Audit it with `confide-audit run`.")
    if repeated := data.file.survey.repeated_ids:
        raise InputError(
            f"{name}: {count(repeated, 'row repeats', 'rows repeat')} an earlier row's id, so labels could not be "
            "joined back. Name a column of unique ids with --id-column, or give --id-column '' to go by row numbers."
        )
    return np.asarray(unlabelled)


def _texts(file: SurveyedDataset, numbers: Array, *, redact: bool) -> pl.DataFrame:
    parts = []
    for rows in file.shards(embeddings=False):
        inside = numbers[(rows.start <= numbers) & (numbers < rows.start + len(rows))] - rows.start
        parts.append(unshared(rows.frame.select(pl.col("^(id|text|text_pair)$"))[inside]))
    texts = pl.concat(parts)
    return texts.select("id", text=pl.lit(None, pl.String)) if redact else texts
