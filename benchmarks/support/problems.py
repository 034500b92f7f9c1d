"""Real problems in which one class matters, and has 1 to 5% of the rows."""

import numpy as np
import polars as pl
from scipy.special import logit

from auditor.core.thresholds import Threshold
from benchmarks.error_rates.verdicts import Splits
from benchmarks.support.simulation import Pool

HELD_OUT = {"goemotions": ("calibration", "test"), "nber_multi": ("calibration", "unchanged")}
REFERENCE_ROWS = 1_000


class LoggedSplits(Splits):
    """A third of a file of logged probabilities serves as the reference."""

    def __init__(self, path):
        rows = pl.read_parquet(path)
        probabilities = np.array(rows["probabilities"].to_list(), np.float32)
        logits, labels = np.log(np.maximum(probabilities, 1e-30)), rows["label"].cast(pl.Int64).to_numpy()
        third, self.classes = len(labels) // 3, [str(each) for each in range(logits.shape[1])]
        self.labels, self.wrong = labels[third:], (logits.argmax(axis=1) != labels)[third:]
        rows = pl.DataFrame({"label": labels, "logits": logits, "text": [f"text {row}" for row in range(len(labels))]})
        self.pool = Pool(rows[:third], rows[third:], self.classes)


class RareClass(Splits):
    """One label against all others, such as "goemotions/fear", from a real model's scores on held-out rows."""

    def __init__(self, data, name, cut=0.5):
        folder, self.label = name.split("/")
        if folder in HELD_OUT:
            rows = pl.concat(pl.read_parquet(data / folder / f"{file}.parquet") for file in HELD_OUT[folder])
            applies, chance = pl.col("labels").list.contains(self.label), pl.col("scores").struct.field(self.label)
        else:
            rows = pl.read_parquet(data / "logged" / f"{folder}.parquet").with_columns(text=pl.lit("row"))
            applies = pl.col("label").cast(pl.String) == self.label
            chance = pl.col("probabilities").cast(pl.List(pl.Float32)).list.get(int(self.label))
            self.label = f"group{self.label}"
        rows = rows.select("text", label=applies.cast(pl.Int64), chance=chance)
        margins = logit(rows["chance"].cast(pl.Float64).to_numpy().clip(1e-12, 1 - 1e-12))
        logits = np.stack([np.zeros_like(margins), margins], axis=1).astype(np.float32)
        rows, self.classes = rows.with_columns(logits=logits), ["other", self.label]
        self.pool = Pool(rows[:REFERENCE_ROWS], rows[REFERENCE_ROWS:], self.classes, threshold=cut)
        self.labels = self.pool.rows["label"].to_numpy()
        self.answers = Threshold(1, cut).predictions(self.pool.logits)
        self.wrong = self.answers != self.labels


def precision_and_recall(labels, answers, label=1):
    """A class that is never answered keeps any promise about its precision."""
    hits = np.sum((labels == label) & (answers == label))
    return hits / np.sum(answers == label) if np.any(answers == label) else 1.0, hits / np.sum(labels == label)
