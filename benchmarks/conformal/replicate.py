"""The CONFIDE paper's BERT-tiny results (its Tables 1 to 3, and first token against flattened as in its Table 11).

python -m benchmarks.conformal.replicate DATA --work WORK

Fine-tunes one model a task, kept in WORK, and searches the paper's grid. "Same rows" chooses the settings on the
validation rows that it reports, as the paper does. "Separate rows" chooses the settings and alpha on a random half of
them and reports the other half, 200 times. Each cell is accuracy / top correct efficiency.
"""

import argparse
from pathlib import Path

import numpy as np
import polars as pl

from auditor.commands.tune import trials
from auditor.commands.tune.grid import open_grid, representations
from auditor.core.records.rows import Rows
from auditor.core.records.tuning import Candidate
from auditor.core.settings import RunPlan, Settings
from auditor.data.files.dataset import open_dataset
from auditor.data.survey import DataFile
from auditor.runner.encoder.classes import find_classes
from benchmarks.conformal.replicate_finetune import finetune, split_train

PAPER = {  # the model's accuracy; then accuracy and top correct efficiency of 1-NN, NM2, CONFIDE-A and CONFIDE-C
    "cola": (0.5858, (0.5791, 0.5762), (0.5858, 0.5724), (0.6903, 0.6903), (0.6903, 0.6903)),
    "mrpc": (0.7010, (0.6103, 0.6103), (0.7010, 0.7010), (0.7304, 0.7181), (0.7279, 0.7279)),
    "rte": (0.5668, (0.4693, 0.4549), (0.5668, 0.5668), (0.5957, 0.5848), (0.5884, 0.5884)),
    "cb": (0.5357, (0.4286, 0.4286), (0.5357, 0.5000), (0.7321, 0.7143), (0.7321, 0.7143)),
    "glue_sst2": (0.8303, (0.5011, 0.4794), (0.8303, 0.8280), (0.8372, 0.8326), (0.8349, 0.8349)),
}
LAYERS = ("1", "layer.0.attention.output", "last", "layer.1.attention.output", "layer.1.intermediate", "softmax")
"""The paper's 9, 16, 27, 34 and 38. Its 41 is the same tensor as its 27."""
ALPHAS = np.arange(500) / 500
REFERENCE_ROWS, HALVINGS = 4_000, 200


def sweep(model, folder):
    """For each candidate: which validation rows it gets right, and which have the right label alone at each alpha."""
    train, calibration = split_train(pl.read_parquet(folder / "train.parquet"))
    given = Settings(
        model=model, grid_layers=LAYERS, grid_poolings=("first", "flatten"), predictors=("knn/pooled", "1nn/pooled")
    )
    plan = RunPlan.of(given)
    file = DataFile(open_dataset(folder / "validation.parquet", plan))
    classes = find_classes(plan, file)
    frames = train[:REFERENCE_ROWS], calibration, pl.read_parquet(folder / "validation.parquet")
    labels = [np.array([classes.index(str(label)) for label in frame["label"]]) for frame in frames]
    grid, _ = representations(plan, len(frames[0]), len(classes))
    encoding = open_grid(plan, classes, [file, file])
    fitter = trials.CandidateFitter(encoding, encoding(Rows(0, frames[0])), labels[0], plan)
    rows = encoding(Rows(0, pl.concat(frames[1:])))
    held = np.arange(len(rows)) < len(calibration)

    def measured(candidate, scored):
        method = fitter.method(candidate)
        measures = trials.calibrate_and_measure(method, scored.take(held), labels[1], scored.take(~held), labels[2])
        return measures.chosen[0], trials.is_correct_singleton(measures, ALPHAS), measures.covered[0].mean()

    found = {each: measured(each, scored) for space in grid for each, scored in fitter.scored_candidates(space, rows)}
    for each in (Candidate(score="1nn"), Candidate(score="nm2")):
        found[each] = measured(each, fitter.score(each, rows))
    return found, rows.logits[~held].argmax(axis=1) == labels[2], np.bincount(labels[2]).max() / len(labels[2])


def choose(found, choosing, reporting):
    """Rows of CONFIDE-A and CONFIDE-C, each with accuracy and efficiency, over splits given as rows of weights."""
    accuracy, efficiency = np.empty((2, 2, len(found), len(choosing)))
    for index, (right, alone, _) in enumerate(found):
        curves = [weights @ alone.astype(np.float32) for weights in (choosing, reporting)]
        accuracy[:, index] = choosing @ right, reporting @ right
        efficiency[:, index] = [curve[np.arange(len(curve)), curves[0].argmax(axis=1)] for curve in curves]
    splits, rows = np.arange(len(choosing)), reporting.sum(axis=1)
    winners = [
        (first[0] + second[0] / 1e6).argmax(axis=0)
        for first, second in [(accuracy, efficiency), (efficiency, accuracy)]
    ]
    return [[(each[1, best, splits] / rows).mean() for each in (accuracy, efficiency)] for best in winners]


def report(task, found, model_right, majority):
    rng, rows = np.random.default_rng(0), len(model_right)
    halves = np.array([rng.permutation(rows) < rows // 2 for _ in range(HALVINGS)], np.float32)
    everything = np.ones((1, rows), np.float32)

    def line(name, wanted, objective, paper=None):
        candidates = [result for each, result in found.items() if wanted(each)]
        cells = [paper, *(choose(candidates, *split)[objective] for split in [(everything,) * 2, (halves, 1 - halves)])]
        print(f"  {name:24}" + "".join(f"{'{:.3f} / {:.3f}'.format(*cell) if cell else '':17}" for cell in cells))

    print(f"\n{task}: {rows} validation rows, majority class {majority:.3f}")
    print(f"  {'':24}{'paper':17}{'same rows':17}separate rows")
    print(f"  {'model':24}{PAPER[task][0]:<17.3f}{model_right.mean():.3f}")
    line("1nn", lambda each: each.score == "1nn", 0, PAPER[task][1])
    line("nm2", lambda each: each.score == "nm2", 0, PAPER[task][2])
    for objective, name in enumerate(("CONFIDE-A", "CONFIDE-C")):
        line(name, lambda each: each.score == "knn", objective, PAPER[task][3 + objective])
        for pooling in ("first", "flatten"):
            line(f"  {pooling} only", lambda each, p=pooling: each.k and each.representation.pooling == p, objective)
    coverage = np.median([each[2] for each in found.values()])
    print(f"  median pooled coverage over the grid at alpha 0.1: {coverage:.3f}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--tasks", nargs="+", default=list(PAPER), choices=PAPER)
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    for task in args.tasks:
        folder, model = args.data / task, args.work / task
        if not model.exists():
            train, _ = split_train(pl.read_parquet(folder / "train.parquet"))
            finetune(train, pl.read_parquet(folder / "validation.parquet"), model)
        report(task, *sweep(model, folder))


if __name__ == "__main__":
    main()
