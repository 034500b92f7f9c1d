"""Coverage of every default predictor at several values of alpha, all from one baseline.

python -m benchmarks.conformal.alphas DATA WORK --banking77-model MODEL

Banking77 uses its fine-tuned model, and CLINC150 a logistic regression on MiniLM's embeddings. The standard error is
that of marginal coverage, from both the calibration and the test rows. Each data set is also split again at random,
which makes the two parts exchangeable.
"""

import numpy as np
import polars as pl
from sklearn.linear_model import LogisticRegression

import auditor
from benchmarks.support.encoded_data import arguments, encoded
from benchmarks.support.tables import print_header, print_row

ALPHAS = (0.2, 0.1, 0.05, 0.01)
PREDICTORS = ("knn/pooled", "entmax/pooled", "knn/classwise", "entmax/classwise")


def files(args, name, test):
    """Return the reference, calibration and test rows with logits and embeddings, and the classes."""
    fine_tuned = name == "banking77"
    parts = [encoded(args, name, file, model=fine_tuned) for file in ("reference", "calibration", test)]
    frames, classes = [frame for frame, _ in parts], parts[0][1]
    if not fine_tuned:
        model = LogisticRegression(C=10, max_iter=300).fit(frames[0]["embedding"].to_numpy(), frames[0]["class"])
        frames = [each.with_columns(logits=model.decision_function(each["embedding"].to_numpy())) for each in frames]
    return [each.drop("class") for each in frames], classes


def report(title, reference, calibration, test, classes, out):
    columns = {"logits_column": "logits", "embedding_column": "embedding", "classes": classes}
    model = auditor.load(auditor.calibrate(calibration, reference=reference, out=out, **columns))
    for alpha in ALPHAS:
        sets = model.predict(test, alpha=alpha).with_columns(test["label"])
        coverage = sets.select(pl.col(f"set:{each}").list.contains(pl.col("label")).mean() for each in PREDICTORS)
        error = np.sqrt(alpha * (1 - alpha) * (1 / calibration.height + 1 / test.height))
        print_row(title, 1 - alpha, float(error), *coverage.row(0))


def main():
    args = arguments(__doc__).parse_args()
    print_header("data", "target", "standard error", *PREDICTORS)
    for name, file in (("banking77", "clean_month"), ("clinc150", "test")):
        (reference, calibration, test), classes = files(args, name, file)
        report(name, reference, calibration, test, classes, args.work / name)
        both, size = pl.concat([calibration, test]).sample(fraction=1, shuffle=True, seed=0), calibration.height
        report(f"{name}, split again", reference, both[:size], both[size:], classes, args.work / name)


if __name__ == "__main__":
    main()
