"""Splits the calibration rows, tries the grid on one part, and checks the choice on the other."""

from dataclasses import replace

import numpy as np

from auditor.commands.tune import trials as tuner
from auditor.commands.tune.grid import AXES, GridEncoding, open_grid, representations
from auditor.conformal.conformal import min_calibration_rows
from auditor.core.errors import InputError, flag
from auditor.core.messages import Message, texts_of
from auditor.core.progress import progress
from auditor.core.records.rows import Array
from auditor.core.records.tuning import Candidate, Representation, Tuning
from auditor.core.settings import Method, RunPlan
from auditor.data.keys import among
from auditor.data.tuning_rows import read_tuning_rows
from auditor.runner.baseline.prepare import prepare
from auditor.runner.baseline.selection import RowSelection
from auditor.runner.encoder.opening import default_pooling

MIN_ROWS, MAX_TEXTS = 20, 5_000
MAX_REFERENCE_ROWS = 20_000
MAX_NUMBERS = 2**27  # in the reference rows' vectors for the whole grid, and again in the calibration rows'


def search(plan: RunPlan) -> tuple[Tuning, Array]:
    """Return the result, and the keys of all rows that have been used for tuning, now or earlier."""
    if plan.calibration is None or not (plan.model or plan.logits_column):
        template = "`tune` needs --calibration, and either --model or --logits-column. Give them."
        raise InputError("tune_inputs_needed", template)
    earlier = read_tuning_rows(plan.tuned_on)
    prepared = prepare(plan.changed(tuned_on=None), open_encoding=open_grid, held_whole=False)
    encoding, classes = prepared.encoding, prepared.classes
    trusted, neighbours = prepared.calibration, prepared.reference
    assert isinstance(encoding, GridEncoding) and neighbours is not None
    choosing, left, checking = _split(trusted, earlier, encoding, len(classes))
    max_rows = MAX_NUMBERS // (encoding.width + len(classes))
    sampled = prepared.reference_sample(min(plan.max_reference or MAX_REFERENCE_ROWS, max_rows))
    grid, notes = representations(plan, len(sampled), len(classes))
    if len(sampled) < len(neighbours):
        template = f"The search used {len(sampled):,} of the {len(neighbours):,} reference rows."
        notes.append(Message("reference_sampled", template))

    rows, reference = prepared.encode(trusted.only(choosing)), prepared.encode(sampled)
    # A redacted baseline cannot use the texts, so nor may the candidates.
    known = replace(reference.encoded, texts=None) if plan.redact else reference.encoded
    bench, trials = tuner.CandidateFitter(encoding, known, reference.labels, plan), []
    with progress(f"Searching neighbours in {len(grid)} spaces", len(grid) * len(rows)) as advance:
        for representation in grid:
            for candidate, scored in bench.scored_candidates(representation, rows.encoded):
                trials.append(tuner.run_trial(bench, candidate, scored, rows.labels))
            advance(len(rows))
    trials = tuner.ranked(trials + tuner.other_trials(bench, rows.encoded, rows.labels), plan.objective)
    best, values = tuner.chosen_settings(trials, bench)

    held_out = trusted.only(checking).encode(encoding)
    outcomes = tuner.held_out_trials(bench, best, held_out)
    for default in _defaults(grid, plan):
        outcomes += tuner.held_out_trials(bench, default, held_out, rows)
    if best != next(trial.candidate for trial in trials if trial.candidate.score in bench.scores):
        reason = "because they weaken the knn predictor, which the flags depend on"
        notes.append(Message("settings_skipped", f"Some settings did better, but were skipped {reason}."))
    if fixed := [flag(name) for name in AXES if name in plan.given]:
        notes.append(Message("settings_fixed", f"Held fixed, as given: {', '.join(fixed)}."))
    tuning = Tuning(
        objective=plan.objective,
        alpha=plan.alpha,
        reference_rows=len(reference),
        tuning_rows=len(rows),
        calibration_rows=int(left.sum()),
        checked_rows=len(held_out),
        chosen=best,
        settings=values,
        trials=trials,
        curve_alphas=tuner.CURVE_ALPHAS.tolist(),
        outcomes=outcomes,
        notes=texts_of([*neighbours.notes, *trusted.notes, *notes, *_small_class_notes(trusted, left, plan)]),
    )
    return tuning, np.union1d(earlier, rows.keys)


def _split(trusted: RowSelection, earlier: Array, encoding: GridEncoding, classes: int) -> tuple[Array, Array, Array]:
    """Return masks of the rows that choose, those left to calibrate, and those of them that check the choice."""
    keys, max_texts = trusted.data.keys, min(MAX_TEXTS, MAX_NUMBERS // (2 * encoding.width + 100 * classes))
    choosing = tuner.draw_texts(keys, trusted.mask, tuner.TUNING_SHARE, max_texts)
    left = trusted.mask & ~choosing & ~among(keys, earlier)
    checking = tuner.draw_texts(keys, left, 1, max_texts)
    needed = max(MIN_ROWS, min_calibration_rows(encoding.method.alpha))
    if min(choosing.sum(), checking.sum()) < needed:
        raise InputError(
            "too_few_tuning_rows",
            f"{trusted.data.file.name} gives {choosing.sum():,} rows to tune with and {checking.sum():,} to calibrate "
            f"with, and `tune` needs {needed:,} of each. Give --calibration more rows, or keep the defaults.",
        )
    return choosing, left, checking


def _defaults(grid: list[Representation], plan: RunPlan) -> list[Candidate]:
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


def _small_class_notes(trusted: RowSelection, left: Array, plan: RunPlan) -> list[Message]:
    """Return a note if tuning leaves some classes with too few rows for classwise calibration."""
    labels, needed = trusted.data.labels, min_calibration_rows(plan.alpha)
    before, after = (np.bincount(labels[mask], minlength=labels.max() + 1) for mask in (trusted.mask, left))
    lost = int(((before >= needed) & (after < needed)).sum())
    if not lost or "classwise" not in tuner.calibrations(plan):
        return []
    fact = f"Without the tuning rows, {lost:,} more of the classes have under {needed} calibration rows"
    template = f"{fact}, which puts them in every classwise set. Add calibration rows if you can."
    return [Message("classes_too_small", template)]
