"""`tune`: choose the predictor and its settings on some calibration rows, which from then on do not calibrate."""

import json
import shlex
from pathlib import Path
from typing import Any

import numpy as np

from auditor.conformal import least_rows
from auditor.engine import tune as tuner
from auditor.engine.keys import among, read_tuning_rows, write_tuning_rows
from auditor.engine.labelled import sampled
from auditor.engine.trusted import Chosen, choose, find_classes, open_trusted, refuse_overlap
from auditor.engine.tune_grid import AXES, GridEncoding, open_grid, representations
from auditor.errors import InputError
from auditor.progress import progress
from auditor.records.rows import Array
from auditor.records.tuning import TUNING_FILE, Candidate, Representation, Tuning
from auditor.report.tune_page import PAGE_FILE, summary, write_page
from auditor.settings import CONFIG_FILE, Columns, Method, Settings, flag
from auditor.store import staged, write_record

ROWS_FILE = "tuning-rows.json"
LEAST_ROWS, MOST_TEXTS = 20, 5_000
MOST_REFERENCE_ROWS = 20_000
MOST_NUMBERS = 2**27
"""Of the reference rows' vectors for the whole grid; and as many again of the calibration rows'."""


def tune(settings: Settings, out: Path) -> str:
    """Write the settings file and the page, and return what to tell the user."""
    with staged(out, TUNING_FILE, Tuning) as draft:
        tuning, keys = search(settings)
        write_tuning_rows(draft / ROWS_FILE, keys)
        (draft / CONFIG_FILE).write_bytes(_config(settings, tuning, out.resolve() / ROWS_FILE).encode())
        write_record(draft / TUNING_FILE, tuning)
        write_page(tuning, draft)
    then = f"confide-audit calibrate --config {shlex.quote(str(out / CONFIG_FILE))} --out baseline"
    return "\n".join([*summary(tuning), f"Page: {out / PAGE_FILE}", f"Next: {then}"])


def search(settings: Settings) -> tuple[Tuning, Array]:
    """The result, and the keys of all rows that have chosen settings."""
    if settings.calibration is None or not (settings.model or settings.logits_column):
        raise InputError("`tune` needs --calibration, and either --model or --logits-column. Give them.")
    earlier = read_tuning_rows(settings.tuned_on)
    files = [open_trusted(each, settings) for each in (settings.reference, settings.calibration) if each is not None]
    classes = find_classes(settings, files[-1])
    reference_rows = files[0].dataset.rows if len(files) > 1 else files[0].dataset.rows // 2
    grid, _ = representations(settings, reference_rows, len(classes))
    encoding = open_grid(settings, grid, classes, files)
    matched = [file.resolve(classes, settings.label_map, encoding) for file in files]
    untuned = settings.model_copy(update={"tuned_on": None})
    neighbours, trusted = choose(matched[0] if len(files) > 1 else None, matched[-1], untuned)
    if files[-1].survey.has_texts:
        refuse_overlap(
            int(among(trusted.keys, np.unique(neighbours.keys)).sum()), len(trusted.keys),
            "calibration rows are reference rows too", "Give --calibration rows that the model never trained on.",
        )  # fmt: skip
    choosing, left, checking = _split(trusted, earlier, encoding, len(classes))
    near = _reference_sample(neighbours, encoding, len(classes))
    grid, notes = representations(settings, int(near.sum()), len(classes))
    if near.sum() < neighbours.mask.sum():
        notes.append(f"The search used {near.sum():,} of the {neighbours.mask.sum():,} reference rows.")

    rows = trusted.matched.encode(choosing, encoding)
    trusted.matched.check_agreement(rows, classes)
    reference = neighbours.matched.encode(near, encoding)
    neighbours.matched.check_agreement(reference, classes)
    bench, trials = tuner.Bench(encoding, reference.encoded, reference.labels, settings), []
    with progress(f"Searching neighbours in {len(grid)} spaces", len(grid) * len(rows)) as advance:
        for representation in grid:
            trials += [tuner.trial(bench, *each, rows.labels) for each in bench.scored(representation, rows.encoded)]
            advance(len(rows))
    trials = tuner.ranked(trials + tuner.other_trials(bench, rows.encoded, rows.labels), settings.objective)
    best, values = tuner.chosen_settings(trials, bench)

    others = trusted.matched.encode(checking, encoding)
    outcomes = tuner.outcomes(bench, best, others)
    outcomes += [
        found for default in _defaults(grid, settings) for found in tuner.outcomes(bench, default, others, rows)
    ]
    if best != next(each.candidate for each in trials if each.candidate.score in bench.scores):
        notes.append("Some settings did better, but were passed over: at them knn, which the flags read, is weak.")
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
        notes=list(dict.fromkeys([*neighbours.notes, *trusted.notes, *notes, *_starved(trusted, left, settings)])),
    )
    return tuning, np.union1d(earlier, rows.keys)


def _split(trusted: Chosen, earlier: Array, encoding: GridEncoding, classes: int) -> tuple[Array, Array, Array]:
    """The rows that choose, those that are left to calibrate, and those of them that check the choice."""
    keys, most = trusted.matched.keys, min(MOST_TEXTS, MOST_NUMBERS // (2 * encoding.width + 100 * classes))
    choosing = tuner.first_texts(keys, trusted.mask, tuner.TUNING_SHARE, most)
    left = trusted.mask & ~choosing & ~among(keys, earlier)
    checking = tuner.first_texts(keys, left, 1, most)
    needed = max(LEAST_ROWS, least_rows(encoding.method.alpha))
    if min(choosing.sum(), checking.sum()) < needed:
        raise InputError(
            f"{trusted.matched.file.name} gives {choosing.sum():,} rows to choose with and {checking.sum():,} to "
            f"calibrate with, and `tune` needs {needed:,} of each. Give --calibration more rows, or keep the defaults."
        )
    return choosing, left, checking


def _reference_sample(neighbours: Chosen, encoding: GridEncoding, classes: int) -> Array:
    method, matched = encoding.method, neighbours.matched
    most = min(method.max_reference or MOST_REFERENCE_ROWS, MOST_NUMBERS // (encoding.width + classes))
    return sampled(matched.keys, matched.labels, neighbours.mask, most, method.k)


def _defaults(grid: list[Representation], settings: Settings) -> list[Candidate]:
    """What the user has without tuning, as far as it was encoded."""
    usual = Method()
    spaces = [
        each
        for each in grid
        if (each.metric, each.pca) == (usual.metric, usual.pca)
        and (each.pooling or usual.pooling, each.temperature or usual.temperature) == (usual.pooling, usual.temperature)
        and each.layer == (usual.layer if settings.model or settings.embedding_column else "softmax")
    ]
    knn = [Candidate(score="knn", representation=each, k=usual.k) for each in spaces]
    return [*knn, Candidate(score="entmax", gamma=usual.gamma)]


def _starved(trusted: Chosen, left: Array, settings: Settings) -> list[str]:
    """A note on what tuning costs a classwise predictor."""
    labels, needed = trusted.matched.labels, least_rows(settings.alpha)
    before, after = (np.bincount(labels[mask], minlength=labels.max() + 1) for mask in (trusted.mask, left))
    lost = int(((before >= needed) & (after < needed)).sum())
    if not lost or "classwise" not in tuner.calibrations(settings):
        return []
    return [
        f"Without the tuning rows, {lost:,} more of the classes have under {needed} calibration rows, which puts them "
        "in every classwise set. Add calibration rows if you can."
    ]


def _config(settings: Settings, tuning: Tuning, rows_file: Path) -> str:
    """Paths are absolute, so that the file can be copied to another folder."""
    values: dict[str, Any] = {}
    for name in ("model", "reference", "calibration"):
        if isinstance(source := getattr(settings, name), str):
            on_disk = Path(source).expanduser().exists() or (name != "model" and "://" not in source)
            values[name] = str(Path(source).expanduser().absolute()) if on_disk else source
    given = settings.model_fields_set & {*Columns.model_fields, *Method.model_fields}
    values |= settings.model_dump(include=given, exclude_none=True) | tuning.settings
    lines = [f"{name} = {_toml(value)}" for name, value in values.items()]
    warning = "# These rows chose the settings. The coverage promise holds only while they do not calibrate: keep this."
    return "\n".join(
        [
            f"# Chosen by `confide-audit tune` for {tuning.objective}.",
            *lines,
            "",
            warning,
            f"tuned_on = {_toml(str(rows_file))}",
            "",
        ]
    )


def _toml(value: Any) -> str:
    """TOML spells strings, numbers and lists as JSON does, but for the DEL character."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_toml(key)} = {_toml(each)}" for key, each in value.items()) + "}"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
