"""Pools of held-out rows with real models' scores, from which the simulations draw their files."""

from functools import cached_property
from types import SimpleNamespace

import numpy as np
import polars as pl
from scipy.special import logit

from auditor.core.thresholds import Threshold
from benchmarks.support.encoded_data import as_encoded, encoded
from benchmarks.support.simulation import Auditor, Pool

TEST_FILES = {"banking77": "clean_month", "sst2": "test", "nber": "unchanged"}
NBER_PERIODS = ("unchanged", "2004-2007", "2008-2011", "2012-2015", "2016-2019", "2020-2021")
HELD_OUT = {"goemotions": ("calibration", "test"), "nber_multi": ("calibration", "unchanged")}
REFERENCE_ROWS = 1_000
CALIBRATION_ROWS, MONTHLY_ROWS, MONTHLY_THRESHOLD = 5_000, 5_000, 0.2


class Splits:
    """Clean held-out rows, and after them in the pool any off-topic ones."""

    def __init__(self, args, name, off_topic=()):
        reference, self.classes = encoded(args, name, "reference")
        clean = pl.concat([encoded(args, name, file)[0] for file in ("calibration", TEST_FILES[name])])
        rows, self.labels = pl.concat([clean, *off_topic]), clean["class"].to_numpy()
        self.pool = Pool(
            reference.with_columns(label=pl.Series(self.classes).gather(reference["class"])), rows, self.classes
        )
        self.wrong = clean["logits"].to_numpy().argmax(axis=1) != self.labels

    def audit(self, change, seed):
        """Calibrate on half of the rows, and return the audit of the file that `change` makes from the others."""
        rng = np.random.default_rng(seed)
        calibration, audited = np.array_split(rng.permutation(len(self.labels)), 2)
        simulator = Auditor(self.pool, self.pool.file(calibration, self.labels[calibration]))
        file = change(self, rng, self.pool.file(audited, self.labels[audited]))
        planted = {self.classes[label] for label in file.planted}
        return SimpleNamespace(**dict(simulator.audit(file)), planted=planted)

    @cached_property
    def knn_scores(self):
        """The pool's k-NN scores, which are the same under every baseline, since all have one reference."""
        simulator = Auditor(self.pool, self.stream(np.random.default_rng(0), 100))
        return simulator.baseline.scorer.score(as_encoded(self.pool.rows)).knn

    def stream(self, rng, rows, weights=None):
        """Draw a file of new rows like the pool's, with the classes weighted as given."""
        probabilities = None if weights is None else weights[self.labels] / weights[self.labels].sum()
        indices = rng.choice(len(self.labels), rows, p=probabilities)
        return self.pool.file(indices, self.labels[indices], rng)


class LoggedSplits(Splits):
    """A third of a file of logged probabilities serves as the reference."""

    def __init__(self, path):
        rows = pl.read_parquet(path)
        probabilities = np.array(rows["probabilities"].to_list(), np.float32)
        logits, labels = np.log(np.maximum(probabilities, 1e-30)), rows["label"].cast(pl.Int64).to_numpy()
        third, self.classes = len(labels) // 3, [str(each) for each in range(logits.shape[1])]
        self.labels, self.predictions = labels[third:], logits.argmax(axis=1)[third:]
        self.wrong = self.predictions != self.labels
        rows = pl.DataFrame({"label": labels, "logits": logits, "text": [f"text {row}" for row in range(len(labels))]})
        self.pool = Pool(rows[:third], rows[third:], self.classes)


class RareClass(Splits):
    """One label against all others, such as "goemotions/fear", from a real model's scores on held-out rows."""

    def __init__(self, data, name, threshold=0.5):
        folder, self.label = name.split("/")
        if folder in HELD_OUT:
            rows = pl.concat(pl.read_parquet(data / folder / f"{file}.parquet") for file in HELD_OUT[folder])
            applies, probability = pl.col("labels").list.contains(self.label), pl.col("scores").struct.field(self.label)
        else:
            rows = pl.read_parquet(data / "logged" / f"{folder}.parquet").with_columns(text=pl.lit("row"))
            applies = pl.col("label").cast(pl.String) == self.label
            probability = pl.col("probabilities").cast(pl.List(pl.Float32)).list.get(int(self.label))
            self.label = f"group{self.label}"
        rows = rows.select("text", label=applies.cast(pl.Int64), probability=probability)
        margins = logit(rows["probability"].cast(pl.Float64).to_numpy().clip(1e-12, 1 - 1e-12))
        logits = np.stack([np.zeros_like(margins), margins], axis=1).astype(np.float32)
        rows, self.classes = rows.with_columns(logits=logits), ["other", self.label]
        self.pool = Pool(rows[:REFERENCE_ROWS], rows[REFERENCE_ROWS:], self.classes, threshold=threshold)
        self.labels = self.pool.rows["label"].to_numpy()
        self.predictions = Threshold(1, threshold).predictions(self.pool.logits)
        self.wrong = self.predictions != self.labels


class MonthlyProblem:
    """A stream with rules on one class, and on accuracy. They have 12 points of margin, or for accuracy 5."""

    def __init__(self, splits, label):
        self.splits, self.label, self.predictions = splits, label, splits.predictions
        self.name, self.labels = self.splits.classes[self.label], self.splits.labels
        precision, recall = precision_and_recall(self.labels, self.predictions, self.label)
        self.error, self.least_recall = self.splits.wrong.mean(), round(recall - 0.12, 2)
        self.rules = [
            f"recall[{self.name}]>={self.least_recall}",
            f"precision[{self.name}]>={precision - 0.12:.2f}",
            f"accuracy>={1 - self.error - 0.05:.2f}",
        ]

    @staticmethod
    def named(data, name):
        if name == "20news":
            return MonthlyProblem(LoggedSplits(data / "logged" / "20news.parquet"), 3)
        return MonthlyProblem(RareClass(data, name, MONTHLY_THRESHOLD), 1)

    def new_auditor(self, rng, **options):
        return Auditor(self.splits.pool, self.splits.stream(rng, CALIBRATION_ROWS), history=True, **options)

    def month(self, rng, rows=MONTHLY_ROWS, evading=0.0):
        """A row that evades keeps its label, and gets the text and the scores of a row that is answered otherwise."""
        file = self.splits.stream(rng, rows)
        evades = (file.labels == self.label) & (rng.random(rows) < evading)
        others = rng.choice(np.flatnonzero(self.predictions != self.label), rows)
        return file._replace(indices=np.where(evades, others, file.indices))

    def is_named(self, result):
        """Return whether the verdict warns or fails, and its summary names the class."""
        name = f"class {self.name}" if self.name.isdigit() else self.name
        return result.verdict in ("warn", "fail") and name in result.summary


def precision_and_recall(labels, predictions, label=1):
    """Return a class's precision and recall. If it is never predicted, its precision is 1, and so meets any rule."""
    hits = np.sum((labels == label) & (predictions == label))
    return hits / np.sum(predictions == label) if np.any(predictions == label) else 1.0, hits / np.sum(labels == label)
