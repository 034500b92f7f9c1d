"""What `tune` shows: a few lines for the terminal, and tune.html."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from markupsafe import Markup

from auditor.core.phrases import percent
from auditor.core.records.tuning import Candidate, Representation, Trial, Tuning
from auditor.report import charts, words
from auditor.report.render import environment

PAGE_FILE = "tune.html"
OBJECTIVES = {"size": "mean set size", "accuracy": "accuracy", "efficiency": "top correct efficiency"}
POOLINGS = {"mean": "mean", "first": "first token", "last": "last token", "flatten": "flattened"}
WHITE, DARKEST = (255, 255, 255), (31, 78, 133)


def describe(candidate: Candidate) -> str:
    """
    >>> describe(Candidate(score="entmax", gamma=1.3))
    'entmax (gamma 1.3)'
    """
    parts = [f"gamma {candidate.gamma:g}"] if candidate.gamma else []
    if space := candidate.representation:
        parts = [_vector(space), space.metric, *["PCA"] * space.pca, f"k = {candidate.k}"]
    return f"{candidate.score} ({', '.join(parts)})" if parts else candidate.score


def _vector(space: Representation) -> str:
    if space.temperature is not None:
        return f"softmax at T = {space.temperature:g}"
    if space.pooling is None:
        return "logged embeddings"
    return f"{'last layer' if space.layer == 'last' else 'layer ' + space.layer}, {POOLINGS[space.pooling]}"


def summary(tuning: Tuning) -> list[str]:
    lines = [
        f"Chosen among {len(tuning.trials):,} for {OBJECTIVES[tuning.objective]}: {describe(tuning.chosen)}",
        f"{tuning.tuning_rows:,} calibration rows were used for tuning, which leaves {tuning.calibration_rows:,} "
        "for calibration.",
        f"On {tuning.checked_rows:,} rows that were not used for tuning, at alpha {tuning.alpha:g}:",
        f"  {'':28} set size  coverage  accuracy",
    ]
    for each in tuning.outcomes:
        name = f"{'chosen' if each.chosen else 'untuned'} {each.candidate.score}/{each.calibration}"
        lines.append(f"  {name:28}{each.size:9.2f}{each.coverage:10.1%}{each.accuracy:10.1%}")
    return [*lines, *tuning.notes]


@dataclass(frozen=True)
class Cell:
    text: str
    colour: str
    dark: bool
    trial: Trial


@dataclass(frozen=True)
class Heatmap:
    title: str
    ks: list[int]
    rows: dict[str, list[Cell]]


def heatmaps(tuning: Tuning, score: str) -> list[Heatmap]:
    """Layer by k, and T by k. A cell holds the best trial over the other settings; both share one scale of colour."""
    best: dict[tuple[str, float], dict[int, Trial]] = {}
    for trial in tuning.trials:
        space, k = trial.candidate.representation, trial.candidate.k
        if trial.candidate.score == score and space and k:
            best.setdefault((space.layer, space.temperature or 0), {}).setdefault(k, trial)
    sign = -1 if tuning.objective == "size" else 1
    merits = sorted(sign * getattr(trial, tuning.objective) for row in best.values() for trial in row.values())

    def cell(trial: Trial) -> Cell:
        # By rank, or one very bad setting would give all the others the same colour.
        value = getattr(trial, tuning.objective)
        share = (merits.index(sign * value) / max(len(merits) - 1, 1)) ** 2
        share = 0.55 * share if share < 0.75 else share  # skip the tints on which neither ink nor white is legible
        colour = "#" + "".join(f"{round(a + (b - a) * share):02x}" for a, b in zip(WHITE, DARKEST, strict=True))
        return Cell(words.number(value, 2) if sign < 0 else percent(value), colour, share >= 0.75, trial)

    ks = sorted({k for row in best.values() for k in row})
    by_layer, by_temperature = Heatmap("Layer", ks, {}), Heatmap("Softmax at T", ks, {})
    for layer, temperature in sorted(best, key=lambda key: (key[0] == "last", key[0].zfill(3), key[1])):
        heatmap, name = (by_temperature, f"{temperature:g}") if temperature else (by_layer, layer)
        heatmap.rows[name] = [cell(best[layer, temperature][k]) for k in ks]
    return [each for each in (by_layer, by_temperature) if each.rows]


def curves(
    tuning: Tuning, series: list[list[float]], title: str, background: Sequence[list[float]] = (), diagonal: bool = True
) -> Markup:
    promises = [1 - alpha for alpha in tuning.curve_alphas]
    values = [value for curve in (*series, *background, promises * diagonal) for value in curve]
    x = charts.axis(promises, title="Target coverage (1 − alpha)", steps=5)
    target = [(end, end) for end in (min(promises), max(promises))] * diagonal
    y = charts.axis(values, title=title, steps=5)
    return charts.curves(promises, series, x, y, title, size=(charts.THIRD, 170), target=target, background=background)


def write_page(tuning: Tuning, folder: Path) -> None:
    leaders: dict[str, Trial] = {}
    for trial in tuning.trials:
        leaders.setdefault(trial.candidate.score, trial)
    tools: dict[str, Callable[..., Any]] = {"describe": describe, "heatmaps": heatmaps, "curves": curves}
    page = environment().get_template(PAGE_FILE)
    html = page.render(tools, tuning=tuning, objective=OBJECTIVES[tuning.objective], leaders=leaders)
    (folder / PAGE_FILE).write_bytes(html.encode())
