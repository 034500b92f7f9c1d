"""Split the calibration rows, try the grid on one part, and check the choice on the other."""

from dataclasses import replace

import numpy as np

from auditor.commands.tune import trials as tuner
from auditor.commands.tune.grid import AXES, GridEncoding, open_grid, representations
from auditor.conformal.conformal import least_rows
from auditor.core.errors import InputError, flag
from auditor.core.messages import texts_of
from auditor.core.progress import progress
from auditor.core.records.rows import Array
from auditor.core.records.tuning import Candidate, Representation, Tuning
from auditor.core.settings import Method, Settings
from auditor.data.keys import among
from auditor.data.tuning_rows import read_tuning_rows
from auditor.runner.baseline.prepare import prepare
from auditor.runner.baseline.selection import RowSelection
from auditor.runner.encoder.opening import usual_pooling

LEAST_ROWS, MOST_TEXTS = 20, 5_000
MOST_REFERENCE_ROWS = 20_000
MOST_NUMBERS = 2**27
"""Of the reference rows' vectors for the whole grid; and as many again of the calibration rows'."""


def search(settings: Settings) -> tuple[Tuning, Array]:
    """The result, and the keys of all rows that have chosen settings."""
    if settings.calibration is None or not (settings.model or settings.logits_column):
        raise InputError("`tune` needs --calibration, and either --model or --logits-column. Give them.")
    earlier = read_tuning_rows(settings.tuned_on)
    prepared = prepare(settings.model_copy(update={"tuned_on": None}), open_encoding=open_grid, held_whole=False)
    encoding, classes, trusted, neighbours = (
        prepared.encoding,
        prepared.classes,
        prepared.calibration,
        prepared.reference,
    )
    assert isinstance(encoding, GridEncoding) and neighbours is not None
    choosing, left, checking = _split(trusted, earlier, encoding, len(classes))
    room = MOST_NUMBERS // (encoding.width + len(classes))
    near = prepared.reference_sample(min(settings.max_reference or MOST_REFERENCE_ROWS, room))
    grid, notes = representations(settings, len(near), len(classes))
    if len(near) < len(neighbours):
        notes.append(f"The search used {len(near):,} of the {len(neighbours):,} reference rows.")

    rows, reference = prepared.encode(trusted.only(choosing)), prepared.encode(near)
    # A redacted baseline learns nothing from the wording, so nor may the candidates.
    known = replace(reference.encoded, texts=None) if settings.redact else reference.encoded
    bench, trials = tuner.Bench(encoding, known, reference.labels, settings), []
    with progress(f"Searching neighbours in {len(grid)} spaces", len(grid) * len(rows)) as advance:
        for representation in grid:
            trials += [tuner.trial(bench, *each, rows.labels) for each in bench.scored(representation, rows.encoded)]
            advance(len(rows))
    trials = tuner.ranked(trials + tuner.other_trials(bench, rows.encoded, rows.labels), settings.objective)
    best, values = tuner.chosen_settings(trials, bench)

    others = trusted.only(checking).encode(encoding)
    outcomes = tuner.outcomes(bench, best, others)
    outcomes += [
        found for default in _defaults(grid, settings) for found in tuner.outcomes(bench, default, others, rows)
    ]
    if best != next(each.candidate for each in trials if each.candidate.score in bench.scores):
        notes.append(
            "Some settings did better, but were skipped because they weaken the knn predictor, which the flags depend "
            "on."
        )
    if fixed := [flag(name) for name in AXES if name in settings.model_fields_set]:
        notes.append(f"Held fixed, as given: {', '.join(fixed)}.")
    tuning = Tuning(
        objective=settings.objective,
        alpha=settings.alpha,
        reference_rows=len(reference),
        tuning_rows=len(rows),
        calibration_rows=int(left.sum()),
        checked_rows=len(others),
        chosen=best,
        settings=values,
        trials=trials,
        curve_alphas=tuner.CURVE_ALPHAS.tolist(),
        outcomes=outcomes,
        notes=texts_of([*neighbours.notes, *trusted.notes, *notes, *_starved(trusted, left, settings)]),
    )
    return tuning, np.union1d(earlier, rows.keys)


def _split(trusted: RowSelection, earlier: Array, encoding: GridEncoding, classes: int) -> tuple[Array, Array, Array]:
    """The rows that choose, those that are left to calibrate, and those of them that check the choice."""
    keys, most = trusted.data.keys, min(MOST_TEXTS, MOST_NUMBERS // (2 * encoding.width + 100 * classes))
    choosing = tuner.first_texts(keys, trusted.mask, tuner.TUNING_SHARE, most)
    left = trusted.mask & ~choosing & ~among(keys, earlier)
    checking = tuner.first_texts(keys, left, 1, most)
    needed = max(LEAST_ROWS, least_rows(encoding.method.alpha))
    if min(choosing.sum(), checking.sum()) < needed:
        raise InputError(
            f"{trusted.data.file.name} gives {choosing.sum():,} rows to tune with and {checking.sum():,} to calibrate "
            f"with, and `tune` needs {needed:,} of each. Give --calibration more rows, or keep the defaults."
        )
    return choosing, left, checking


def _defaults(grid: list[Representation], settings: Settings) -> list[Candidate]:
    """What the user has without tuning, as far as it was encoded."""
    usual = Method(pooling=usual_pooling(settings))
    spaces = [
        each
        for each in grid
        if (each.metric, each.pca) == (usual.metric, usual.pca)
        and (each.pooling or usual.pooling, each.temperature or usual.temperature) == (usual.pooling, usual.temperature)
        and each.layer == (usual.layer if settings.model or settings.embedding_column else "softmax")
    ]
    knn = [Candidate(score="knn", representation=each, k=usual.k) for each in spaces]
    return [*knn, Candidate(score="entmax", gamma=usual.gamma)]


def _starved(trusted: RowSelection, left: Array, settings: Settings) -> list[str]:
    """A note on what tuning costs a classwise predictor."""
    labels, needed = trusted.data.labels, least_rows(settings.alpha)
    before, after = (np.bincount(labels[mask], minlength=labels.max() + 1) for mask in (trusted.mask, left))
    lost = int(((before >= needed) & (after < needed)).sum())
    if not lost or "classwise" not in tuner.calibrations(settings):
        return []
    return [
        f"Without the tuning rows, {lost:,} more of the classes have under {needed} calibration rows, which puts them "
        "in every classwise set. Add calibration rows if you can."
    ]
