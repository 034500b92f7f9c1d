"""How many rows automation takes, and how often its promise is broken, beside the softmax and MAPIE's risk control.

python -m benchmarks.conformal.automation DATA WORK [--calibrations 200]

The held-out rows are the population. Each calibration draws its rows from them with replacement, and the promise is
broken if the rule's error over the whole population is above its limit.
"""

import warnings

import numpy as np
import polars as pl
from mapie.risk_control import BinaryClassificationController

from auditor.conformal.logit_scores import softmax
from auditor.conformal.predictors import calibrate_predictors
from auditor.conformal.scorer import fit_scorer
from auditor.core.records.rows import Encoded
from auditor.core.settings import Method
from auditor.runner.baseline.decisions import AutomationRule, automation_threshold
from auditor.runner.baseline.measures import Flagger, measure
from benchmarks.support.encoded_data import arguments, as_encoded, encoded

METHOD = Method(predictors="consensus/pooled")
CALIBRATION_ROWS = 1_500


def populations(args):
    """Yield each data set's name, reference rows and labels, and held-out rows and labels."""
    for name, test in {"banking77": "clean_month", "clinc150": "test"}.items():
        reference = encoded(args, name, "reference")[0]
        held = pl.concat(encoded(args, name, file)[0] for file in ("calibration", test))
        yield name, as_encoded(reference), reference["class"].to_numpy(), as_encoded(held), held["class"].to_numpy()
    for name in ("20news", "imdb"):
        frame = pl.read_parquet(args.data / "logged" / f"{name}.parquet")
        rows = Encoded(np.log(np.maximum(np.stack(frame["probabilities"].to_numpy()), 1e-30)).astype(np.float32))
        labels, known = frame["label"].cast(int).to_numpy(), np.arange(frame.height) < CALIBRATION_ROWS
        yield f"logged/{name}", rows.take(known), labels[known], rows.take(~known), labels[~known]


def ours(measures, confidence, drawn, max_error):
    """Mark the automated rows, by the rule of `BaseBaseline.rule_for`. Each drawn row counts as distinct."""
    calibration = measures.take(drawn)
    flagger = Flagger(calibration, METHOD.alpha)
    eligible = ~flagger.flag_calibration(calibration, True).unfamiliar & np.isfinite(calibration.doubt)
    threshold = automation_threshold(calibration.doubt[eligible], ~calibration.right[eligible], max_error)
    flags = flagger.flag_texts(measures.least, measures.second, measures.novelty)
    return AutomationRule(max_error, threshold).accepts(measures.doubt, flags.unfamiliar)


def on_the_softmax(measures, confidence, drawn, max_error):
    doubts = -np.log(confidence)
    threshold = automation_threshold(doubts[drawn], ~measures.right[drawn], max_error)
    return doubts < (-np.inf if threshold is None else threshold)


def with_mapie(measures, confidence, drawn, max_error):
    """Mark the automated rows, by controlling the precision of "the model is right" at a hundred quantiles."""
    controller = BinaryClassificationController(
        lambda sure: np.column_stack([1 - sure, sure]),
        "precision",
        1 - max_error,
        0.95,
        list_predict_params=np.unique(np.quantile(confidence, np.arange(100) / 100)),
    )
    controller.calibrate(confidence[drawn], measures.right[drawn].astype(int))
    return confidence >= min(controller.valid_predict_params, default=np.inf)


def main():
    parser = arguments(__doc__)
    parser.add_argument("--calibrations", type=int, default=200)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    print("Share automated (promise broken)\n| data | limit | ours | the softmax | MAPIE |\n" + "| --- " * 5 + "|")
    for name, reference, known, rows, labels in populations(args):
        scored = fit_scorer(reference, known, METHOD, "cpu").score(rows)
        measures = measure(scored, labels, calibrate_predictors(scored, labels, METHOD), doubting=True)
        confidence = softmax(rows.logits).max(axis=1)
        draws = np.random.default_rng(0).integers(len(labels), size=(args.calibrations, CALIBRATION_ROWS))
        for max_error in (0.02, 0.05):
            cells = []
            for method in (ours, on_the_softmax, with_mapie):
                taken = [method(measures, confidence, drawn, max_error) for drawn in draws]
                broken = np.mean([(each & ~measures.right).sum() > max_error * each.sum() for each in taken])
                cells.append(f"{np.mean(taken):.1%} ({broken:.1%})")
            print(f"| {name} | {max_error:.0%} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
