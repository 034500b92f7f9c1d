"""Makes labels wrong, and fills in a recheck's sheet with the right ones."""

import numpy as np
import polars as pl

import auditor
from support.worlds import CLASSES


def mislabelled(frame, share, seed=0, classes=CLASSES):
    """Give this share of the rows another class than their own."""
    rng, labels = np.random.default_rng(seed), frame["label"].replace_strict(classes, range(len(classes))).to_numpy()
    shifts = (rng.random(len(labels)) < share) * rng.integers(1, len(classes), len(labels))
    return frame.with_columns(label=pl.Series(classes).gather((labels + shifts) % len(classes)))


def filled(sheet, truth, column="label"):
    """Return the sheet with the labels that `truth` has for its ids."""
    answers = truth.select(pl.col("id").cast(pl.String), label=column)
    return sheet.drop("label").join(answers, on="id", how="left", maintain_order="left")


def recheck(audit, truth, rows=100, column="label", name="recheck"):
    """Return the filled sheet of a recheck of the audit."""
    path = auditor.sample(audit, rows=rows, out=audit.folder.parent / f"{name}.parquet")
    return filled(pl.read_parquet(path), truth, column)
