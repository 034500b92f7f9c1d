"""`tune`: choose the predictor's settings on some calibration rows, and write a settings file that omits those rows."""

import shlex
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from auditor.auditing.redaction import reading_rows
from auditor.auditing.resolve import resolve
from auditor.commands.tune import trials as tuner
from auditor.commands.tune.grid import AXES, GridEncoding, open_grid, representations
from auditor.conformal.predictors import min_calibration_rows
from auditor.core.configuration import as_toml, load_settings
from auditor.core.messages import InputError, Message, flag, texts_of
from auditor.core.progress import progress, say
from auditor.core.records.rows import Array
from auditor.core.records.tuning import TUNING_FILE, Candidate, Representation, Tuning
from auditor.core.settings import CONFIG_FILE, CalibrationDesign, Grid, Method, RunPlan, Settings, Sources
from auditor.core.store import recover, staged_folder, write_record
from auditor.data.keys import among, read_tuning_rows, write_tuning_rows
from auditor.report.tune_page import PAGE_FILE, summary, write_page
from auditor.runner.baseline.prepare import prepare
from auditor.runner.baseline.selection import RowSelection
from auditor.runner.encoder.opening import default_pooling

TUNING_ROWS_FILE = "tuning-rows.json"
PATHS = ("model", "encoder", "reference", "calibration", "baseline", "labels", "calibration_labels", "out", "history")
MIN_ROWS, MAX_TEXTS = 20, 5_000
MAX_REFERENCE_ROWS = 20_000
MAX_NUMBERS = 2**27  # in the reference rows' vectors for the whole grid, and again in the calibration rows'


def tune(settings: Settings, out: Path) -> str:
    """Write the settings file and the page, and return what to tell the user."""
    settings, names = _with_earlier_settings(settings, out), (CONFIG_FILE, TUNING_ROWS_FILE, PAGE_FILE)
    plan = resolve(settings)
    if plan.multi_label:
        raise InputError(
            "tune_multi_label",
            "`tune` supports only single-label data. For multi-label data, `calibrate` picks the smallest sets itself.",
        )
    with reading_rows(plan), staged_folder(out, TUNING_FILE, Tuning, names=names) as draft:
        tuning, keys = search(plan)
        write_tuning_rows(draft / TUNING_ROWS_FILE, keys)
        (draft / CONFIG_FILE).write_bytes(_config_text(settings, tuning, out.resolve() / TUNING_ROWS_FILE).encode())
        write_record(draft / TUNING_FILE, tuning)
        write_page(tuning, draft)
    next_command = f"confide-audit calibrate --config {shlex.quote(str(out / CONFIG_FILE))}"
    next_command += "" if settings.baseline else " --out baseline"
    return "\n".join([*summary(tuning), f"Page: {out / PAGE_FILE}", f"Next: {next_command}"])


def _with_earlier_settings(settings: Settings, out: Path) -> Settings:
    """Return the settings on top of those in the file that `tune` is about to replace. Rules and waivers add up.

    The earlier inputs and choices are left out, since this command gives its own.
    """
    recover(out)
    if not (out / TUNING_FILE).exists() or not (out / CONFIG_FILE).exists():
        return settings
    earlier = load_settings({}, out / CONFIG_FILE)
    replaced = {
        *Sources.model_fields,
        *CalibrationDesign.model_fields,
        *earlier.source.logged_columns,
        *AXES,
        "predictors",
    }
    kept = {name: getattr(earlier, name) for name in sorted(earlier.given - replaced)}
    for name in kept.keys() & settings.given:
        given = getattr(settings, name)
        if name in ("require", "waivers", "critical_classes"):
            kept[name] = (*(item for item in kept[name] if item not in given), *given)
        else:
            kept[name] = kept[name] | given if isinstance(given, dict) else given
    if carried := [name for name, value in kept.items() if value != getattr(settings, name)]:
        say(f"Carried over from {out / CONFIG_FILE}: {', '.join(carried)}")
    return settings.changed(**kept)


def _config_text(settings: Settings, tuning: Tuning, rows_file: Path) -> str:
    """Return the given settings and the chosen ones as TOML. Paths are absolute, so that the file can be copied."""
    in_memory = {name for name in Sources.model_fields if not isinstance(getattr(settings, name), str)}
    given = settings.given - {*Grid.model_fields, "tuned_on"} - in_memory
    values = settings.model_dump(mode="json", by_alias=True, include=set(given), exclude_none=True) | tuning.settings
    values |= {name: _absolute_paths(name, values[name]) for name in PATHS if name in values}
    lines = [
        f"# Chosen by `confide-audit tune` for {tuning.objective}.",
        *(f"{name} = {as_toml(value)}" for name, value in values.items()),
        "\n# Keep this setting. The coverage guarantee holds only if the tuning rows are left out of calibration.",
        f"tuned_on = {as_toml(str(rows_file))}\n",
    ]
    return "\n".join(lines)


def _absolute_paths(name: str, source: Any) -> Any:
    """Return a setting's paths as absolute ones. URLs and the names of hub models stay as they are."""
    if isinstance(source, list):
        return [_absolute_paths(name, item) for item in source]
    path = Path(source).expanduser()
    on_disk = path.exists() or (name not in ("model", "encoder") and "://" not in source)
    return str(path.absolute()) if on_disk else source


def search(plan: RunPlan) -> tuple[Tuning, Array]:
    """Try the grid on some calibration rows, and check the choice on others.

    Returns the result, and the keys of all rows that have been used for tuning, now or earlier.
    """
    if plan.calibration is None or not (plan.model or plan.logits_column):
        template = "`tune` needs --calibration, and either --model or --logits-column. Give them."
        raise InputError("tune_inputs_needed", template)
    earlier = read_tuning_rows(plan.tuned_on)
    prepared = prepare(plan.changed(tuned_on=None), open_encoding=open_grid, held_whole=False)
    encoding, classes = prepared.encoding, prepared.classes
    calibration, neighbours = prepared.calibration, prepared.reference
    assert isinstance(encoding, GridEncoding) and neighbours is not None
    choosing, remaining, checking = _split_rows(calibration, earlier, encoding, len(classes))
    max_rows = MAX_NUMBERS // (encoding.width + len(classes))
    sampled = prepared.reference_sample(min(plan.max_reference or MAX_REFERENCE_ROWS, max_rows))
    grid, notes = representations(plan, len(sampled), len(classes))
    if len(sampled) < len(neighbours):
        template = f"The search used {len(sampled):,} of the {len(neighbours):,} reference rows."
        notes.append(Message("reference_sampled", template))

    rows, reference = prepared.encode(calibration.only(choosing).uniform()), prepared.encode(sampled)
    # A redacted baseline cannot use the texts, so nor may the candidates.
    known = replace(reference.encoded, texts=None) if plan.redact else reference.encoded
    fitter, trials = tuner.CandidateFitter(encoding, known, reference.labels, plan), []
    with progress(f"Searching neighbours in {len(grid)} spaces", len(grid) * len(rows)) as advance:
        for representation in grid:
            for candidate, scored in fitter.scored_candidates(representation, rows.encoded):
                trials.append(tuner.run_trial(fitter, candidate, scored, rows.labels))
            advance(len(rows))
    trials = tuner.ranked([*trials, *tuner.other_trials(fitter, rows)], plan.objective)
    best, values = tuner.chosen_settings(trials, fitter)

    held_out = calibration.only(checking).uniform().encode(encoding)
    outcomes = tuner.held_out_trials(fitter, best, held_out)
    for default in _default_candidates(grid, plan):
        outcomes += tuner.held_out_trials(fitter, default, held_out, rows)
    if best != next(trial.candidate for trial in trials if trial.candidate.score in fitter.scores):
        reason = "because they weaken the knn predictor, which the flags depend on"
        notes.append(Message("settings_skipped", f"Some settings did better, but were skipped {reason}."))
    if calibration.weights is not None:
        template = f"The rows are weighted, so the search used the {len(rows):,} that were kept as a uniform sample."
        notes.append(Message("tuned_on_kept_rows", template))
    if fixed := [flag(name) for name in AXES if name in plan.given]:
        notes.append(Message("settings_fixed", f"Held fixed, as given: {', '.join(fixed)}."))
    notes += _small_class_notes(calibration, remaining, plan)
    tuning = Tuning(
        objective=plan.objective,
        alpha=plan.alpha,
        reference_rows=len(reference),
        tuning_rows=int(choosing.sum()),
        calibration_rows=int(remaining.sum()),
        checked_rows=len(held_out),
        chosen=best,
        settings=values,
        trials=trials,
        curve_alphas=tuner.CURVE_ALPHAS.tolist(),
        outcomes=outcomes,
        notes=texts_of([*neighbours.notes, *calibration.notes, *notes]),
    )
    return tuning, np.union1d(earlier, calibration.only(choosing).keys)


def _split_rows(
    calibration: RowSelection, earlier: Array, encoding: GridEncoding, classes: int
) -> tuple[Array, Array, Array]:
    """Return masks of the rows that choose, those left to calibrate, and those of them that check the choice.

    Weighted rows are split whatever they weigh, so that the weights of those left still hold.
    """
    keys, max_texts = calibration.data.keys, min(MAX_TEXTS, MAX_NUMBERS // (2 * encoding.width + 100 * classes))
    choosing = tuner.draw_texts(keys, calibration.mask, tuner.TUNING_SHARE, max_texts)
    remaining = calibration.mask & ~choosing & ~among(keys, earlier)
    checking = tuner.draw_texts(keys, remaining, 1, max_texts)
    needed = max(MIN_ROWS, min_calibration_rows(encoding.method.alpha))
    n_choosing, n_checking = (len(calibration.only(mask).uniform()) for mask in (choosing, checking))
    if min(n_choosing, n_checking) < needed:
        raise InputError(
            "too_few_tuning_rows",
            f"{calibration.data.file.name} gives {n_choosing:,} rows to tune with and {n_checking:,} to "
            f"calibrate with, and `tune` needs {needed:,} of each. Give --calibration more rows, or keep the defaults.",
        )
    return choosing, remaining, checking


def _default_candidates(grid: list[Representation], plan: RunPlan) -> list[Candidate]:
    """Return the candidates that apply without tuning, as far as the grid has their representation."""
    usual = Method(pooling=default_pooling(plan))
    layer = usual.layer if plan.model or plan.embedding_column else "softmax"
    knn = [
        Candidate(score="knn", representation=space, k=usual.k)
        for space in grid
        if (space.layer, space.metric, space.pca) == (layer, usual.metric, usual.pca)
        if space.pooling in (None, usual.pooling) and space.temperature in (None, usual.temperature)
    ]
    return [*knn, Candidate(score="entmax", gamma=usual.gamma)]


def _small_class_notes(calibration: RowSelection, remaining: Array, plan: RunPlan) -> list[Message]:
    """Return a note if tuning leaves some classes with too few rows for classwise calibration."""
    labels, needed = calibration.data.labels, min_calibration_rows(plan.alpha)
    masks = (rows.uniform().mask for rows in (calibration, calibration.only(remaining)))
    before, after = (np.bincount(labels[mask], minlength=labels.max() + 1) for mask in masks)
    lost = int(((before >= needed) & (after < needed)).sum())
    if not lost or "classwise" not in tuner.calibrations(plan):
        return []
    fact = f"Without the tuning rows, {lost:,} more of the classes have under {needed} calibration rows"
    template = f"{fact}, which puts them in every classwise set. Add calibration rows if you can."
    return [Message("classes_too_small", template)]
