"""`sample`: choose which rows of a file to label."""

import shlex
from pathlib import Path

import numpy as np

from auditor.auditing.redaction import reading_rows
from auditor.auditing.resolve import resolve
from auditor.commands.sample.next_command import next_command
from auditor.commands.sample.predictions import predicted_batches, prior_of, sampled_rules
from auditor.commands.sample.probabilities import design_of, draw, forecast, sampling_probabilities
from auditor.commands.sample.recheck import draw_recheck, is_audit
from auditor.commands.sample.sheet import require_unique_ids, require_valid_request, write_sample
from auditor.core import runtime
from auditor.core.messages import InputError
from auditor.core.phrases import count
from auditor.core.records.rows import UNLABELLED, Array
from auditor.core.settings import RunPlan, Settings
from auditor.data.keys import uniform_draws
from auditor.data.labelled import LabelledFile, logged_predictions, match_labels
from auditor.data.limits import require_requirement_count
from auditor.data.opening import open_audited
from auditor.runner.baseline.base import BaseBaseline
from auditor.runner.baseline.folder import BaselineFolder, open_baseline
from auditor.runner.encoder.classes import require_named_classes
from auditor.runner.row_cache import RowCache
from auditor.stats.requirements import MAX_LOOKS
from auditor.stats.significance import lower_bound

SAMPLE_DEFAULTS, RECHECK_DEFAULTS = (400, Path("to-label.xlsx")), (100, Path("recheck.xlsx"))


def sample(
    source: object, given: Settings, rows: int | None, out: Path | None, moved: object = None, config: object = None
) -> tuple[Path, str]:
    """Write a sheet of the data's rows or, from an audit folder, a recheck. Return its path, and what to tell the user.

    `moved` is an audit's data, if that is given, and `config` any settings file that was named.
    """
    default_rows, default_out = RECHECK_DEFAULTS if is_audit(source) else SAMPLE_DEFAULTS
    rows, out = default_rows if rows is None else rows, out or default_out
    require_valid_request(rows, out)
    if is_audit(source):
        return out, draw_recheck(Path(str(source)), given, rows, out, moved)
    if moved is not None:
        raise InputError(
            "data_without_audit", "--data is for a recheck. Give it with an audit folder, or leave it out."
        )
    if not given.baseline:
        raise InputError(
            "baseline_needed",
            "`sample` needs the model's baseline. Give --baseline, which `confide-audit calibrate` writes. To recheck "
            "labels, give the folder that `confide-audit run` wrote in place of the data.",
        )
    folder = open_baseline(Path(str(given.baseline)))
    plan = resolve(given.changed(slice_column=(), weight_column=None, stratum_column=None), source, folder)
    with reading_rows(plan):
        lines = _draw_and_write_sheet(source, plan, folder, rows, out)
    if isinstance(source, str):
        named_config = f" --config {shlex.quote(str(config))}" if config else ""
        lines.append(f"Then: {next_command(source, given, plan, out)}{named_config}")
    return out, "\n".join(lines)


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
    rules = [rule for rule in measurable if rule.definition.needs_labels and rule.definition.needs != "recheck"]
    sampled, prior = sampled_rules(rules, file, classes), prior_of(baseline)
    keys, labelled_before = file.survey.keys, int((~unlabelled).sum())

    probabilities, forecast_lines = unlabelled / unlabelled.sum(), []
    if sampled:
        with_sets = any(rule.definition.needs != "answers" for rule in rules)
        cache = RowCache(encoding, baseline, None if plan.redact else folder.sha256, plan.label_map)
        with runtime.blas_on_one_core(), predicted_batches(file, cache, prior, logged, with_sets=with_sets) as batches:
            probabilities = sampling_probabilities(sampled, batches, unlabelled, rows)
            design = design_of(probabilities.__getitem__, unlabelled, rows)
            rounds = MAX_LOOKS if labelled_before else 1
            forecast_lines = forecast(sampled, batches, design, plan.false_alarm_rate, rounds)
    numbers, weights = draw(probabilities, uniform_draws(keys, "draw", labelled_before), rows)
    instructions = write_sample(file, numbers, weights, ~unlabelled, prior.label_type, classes, out)
    drawn = f"{len(numbers):,} of the {count(unlabelled.sum(), 'row')} without a label"
    is_weighted = bool(np.ptp(probabilities[unlabelled]))
    how = "for the rules" if is_weighted else "uniformly at random"
    if sampled and not is_weighted:
        how += ", which serves the rules best"
    margin = _accuracy_margin_sentence(weights, baseline)
    return [f"Wrote {out}: {drawn}, drawn {how}.", margin, *forecast_lines, *instructions]


def _accuracy_margin_sentence(weights: Array, baseline: BaseBaseline) -> str:
    size, accuracy = weights.sum() ** 2 / (weights**2).sum(), baseline.accuracy
    margin = 100 * (accuracy - lower_bound(accuracy * size, size, 0.025))
    return f"Their effective sample size is {size:,.0f}, which gives accuracy to within about {margin:.1f} points."


def _unlabelled_mask(data: LabelledFile) -> Array:
    """Mark the rows without a label. Refuse a file that has none, or whose ids repeat."""
    if not (unlabelled := data.labels == UNLABELLED).any():
        raise InputError(
            "all_labelled",
            f"Every row of {data.file.name} has a label already. Audit it with `confide-audit run`. To recheck those "
            "labels, give `sample` the audit's folder.",
        )
    require_unique_ids(data)
    return np.asarray(unlabelled)
