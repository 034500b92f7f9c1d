"""Presents the outcome of `tune` in the terminal and as tune.html."""

from pathlib import Path
from typing import NamedTuple

from auditor.core.phrases import percent
from auditor.core.records.tuning import Candidate, Representation, Trial, Tuning
from auditor.report import words
from auditor.report.matrix import Shade, shade
from auditor.report.render import environment

PAGE_FILE = "tune.html"
OBJECTIVES = {"size": "mean set size", "accuracy": "accuracy", "efficiency": "top correct efficiency"}
POOLINGS = {"mean": "mean", "first": "first token", "last": "last token", "flatten": "flattened"}


def describe(candidate: Candidate) -> str:
    """Return the candidate's score with its settings.

    >>> describe(Candidate(score="entmax", gamma=1.3))
    'entmax (gamma 1.3)'
    """
    parts = [f"gamma {candidate.gamma:g}"] if candidate.gamma else []
    if space := candidate.representation:
        parts = [_vector_name(space), space.metric, *(["PCA"] if space.pca else []), f"k = {candidate.k}"]
    return f"{candidate.score} ({', '.join(parts)})" if parts else candidate.score


def _vector_name(space: Representation) -> str:
    if space.temperature is not None:
        return f"softmax at T = {space.temperature:g}"
    if space.pooling is None:
        return "logged embeddings"
    return f"{'last layer' if space.layer == 'last' else 'layer ' + space.layer}, {POOLINGS[space.pooling]}"


def summary(tuning: Tuning) -> list[str]:
    """Return the outcome as lines for the terminal."""
    lines = [
        f"Chosen among {len(tuning.trials):,} for {OBJECTIVES[tuning.objective]}: {describe(tuning.chosen)}",
        f"{tuning.tuning_rows:,} calibration rows were used for tuning, which leaves {tuning.calibration_rows:,} "
        "for calibration.",
        f"On {tuning.checked_rows:,} rows that were not used for tuning, at alpha {tuning.alpha:g}:",
        f"  {'':28} set size  coverage  accuracy",
    ]
    for trial in tuning.outcomes:
        name = f"{'chosen' if trial.chosen else 'untuned'} {trial.candidate.score}/{trial.calibration}"
        lines.append(f"  {name:28}{trial.size:9.2f}{trial.coverage:10.1%}{trial.accuracy:10.1%}")
    return [*lines, *tuning.notes]


class Cell(NamedTuple):
    shade: Shade
    trial: Trial


class Heatmap(NamedTuple):
    title: str
    ks: list[int]
    rows: dict[str, list[Cell]]


def heatmaps(tuning: Tuning, score: str) -> list[Heatmap]:
    """Return heat maps of layer by k and of temperature by k. A cell holds the best trial over the other settings."""
    best: dict[tuple[str, float], dict[int, Trial]] = {}
    for trial in tuning.trials:
        space, k = trial.candidate.representation, trial.candidate.k
        if trial.candidate.score == score and space and k:
            best.setdefault((space.layer, space.temperature or 0), {}).setdefault(k, trial)
    sign = -1 if tuning.objective == "size" else 1
    merits = sorted(sign * getattr(trial, tuning.objective) for row in best.values() for trial in row.values())

    def cell(trial: Trial) -> Cell:
        # Colour goes by rank in both maps together, or one very bad setting would make all the others look alike.
        value = getattr(trial, tuning.objective)
        darkness = (merits.index(sign * value) / max(len(merits) - 1, 1)) ** 2
        return Cell(shade(words.number(value, 2) if sign < 0 else percent(value), darkness), trial)

    ks = sorted({k for row in best.values() for k in row})
    by_layer, by_temperature = Heatmap("Layer", ks, {}), Heatmap("Softmax at T", ks, {})
    for layer, temperature in sorted(best, key=lambda key: (key[0] == "last", key[0].zfill(3), key[1])):
        heatmap, name = (by_temperature, f"{temperature:g}") if temperature else (by_layer, layer)
        heatmap.rows[name] = [cell(best[layer, temperature][k]) for k in ks]
    return [heatmap for heatmap in (by_layer, by_temperature) if heatmap.rows]


def write_page(tuning: Tuning, folder: Path) -> None:
    page = environment().get_template(PAGE_FILE)
    html = page.render(tuning=tuning, objective=OBJECTIVES[tuning.objective], describe=describe, heatmaps=heatmaps)
    (folder / PAGE_FILE).write_bytes(html.encode())
