"""Simulates audits of drawn rows. Each goes through all the stages of `run`, except writing the report."""

import io
import shutil
import tempfile
from contextlib import redirect_stderr
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from auditor.auditing.assess import assess
from auditor.auditing.audit_files import write_manifest
from auditor.auditing.evidence.rows import write_evidence
from auditor.auditing.resolve import resolve
from auditor.commands.sample.command import sample
from auditor.core.configuration import make_settings
from auditor.core.records.result import RESULT_FILE
from auditor.core.store import write_record
from auditor.data.opening import open_audited
from auditor.runner.baseline.make import write_baseline
from auditor.stats.table import ROWS_FILE


class DrawnFile(NamedTuple):
    indices: np.ndarray  # in the pool
    labels: np.ndarray  # a class, or -1 for none
    marks: np.ndarray  # a number that ends each text, so that rows with equal marks and indices are equal
    slices: np.ndarray | None = None
    weights: np.ndarray | None = None  # of a declared design
    planted: tuple[int, ...] = ()  # the classes that a fault was planted in

    def take(self, index):
        return DrawnFile(self.indices[index], self.labels[index], self.marks[index])


class Pool:
    """Holds reference rows, and rows to draw calibration and audited files from.

    Both have the columns text, logits and embedding, as far as they are known. `options` are those of `calibrate`.
    """

    def __init__(self, reference, rows, classes, **options):
        logged = {f"{name}_column": name for name in ("logits", "embedding", "answer") if name in rows}
        self.columns = [name for name in ("text", "logits", "embedding", "answer", "confidence") if name in rows]
        self.reference, self.rows, self.classes = reference.select("label", *self.columns), rows, classes
        self.options = {"classes": classes, **logged, **options}

    @property
    def logits(self):
        return self.rows["logits"].to_numpy()

    def file(self, indices, labels, rng=None):
        """Return a drawn file. With `rng` each row counts as a new text, so the pool stands for an endless stream."""
        return DrawnFile(indices, labels, indices if rng is None else rng.integers(2**62, size=len(indices)))

    def table(self, file):
        text = pl.col("text") if "text" in self.rows else pl.lit("row")
        columns = {"label": pl.Series([*self.classes, None]).gather(file.labels), "id": np.arange(len(file.labels))}
        columns |= {name: each for name, each in (("group", file.slices), ("w", file.weights)) if each is not None}
        rows = self.rows.select(self.columns)[file.indices]
        return rows.with_columns(text=text + " " + pl.Series(file.marks).cast(pl.String), **columns)


def _store(assessment, work, folder):
    folder.mkdir(parents=True)
    shutil.move(work / ROWS_FILE, folder)
    write_record(folder / RESULT_FILE, assessment.result)
    write_evidence(assessment.evidence, folder)
    write_manifest(folder, assessment.result.record.inputs, assessment.result.record.settings)


def recheck_sheet(folder, table, first_labels, truth, rows):
    """Return the recheck that `sample` draws from the audit of a table, filled in with the true labels."""
    with tempfile.TemporaryDirectory() as work:
        out, _ = sample(folder, make_settings({"labels": first_labels}), rows, Path(work) / "recheck.parquet", table)
        sheet = pl.read_parquet(out)
    return sheet.with_columns(label=truth.gather(sheet["id"].cast(pl.Int64)))


class Auditor:
    """Holds a baseline on some of a pool's rows and, with `history`, the audits that were made against it."""

    def __init__(self, pool, calibration, history=False, **options):
        self.pool, self.history, self._work = pool, {} if history else None, tempfile.TemporaryDirectory()
        self.path = Path(self._work.name)
        table = pool.table(calibration) if isinstance(calibration, DrawnFile) else calibration
        sliced = {"slice_column": "group"} if "group" in table else {}
        trusted = {"reference": pool.reference, "calibration": table}
        settings = make_settings({"multi_label": False} | pool.options | trusted | sliced | options)
        with redirect_stderr(io.StringIO()):
            made = write_baseline(resolve(settings), self.path)
        self.folder, self.baseline = made.folder, made.baseline

    def sheet(self, table, rows, rules=(), labels=()):
        """Return the sheet that `sample` draws from a table, filled in with the table's labels."""
        settings = make_settings({"require": rules, "labels": labels, "baseline": str(self.path)})
        with tempfile.TemporaryDirectory() as work, redirect_stderr(io.StringIO()):
            data, out = Path(work) / "data.parquet", Path(work) / "sheet.parquet"
            table.drop("label").write_parquet(data)
            sample(str(data), settings, rows, out)
            sheet = pl.read_parquet(out)
        return sheet.with_columns(label=table["label"].gather(sheet["id"].cast(pl.Int64)))

    def sampled(self, file, rows, rules=(), **options):
        """Return the result for a drawn file of which only the rows that `sample` chooses are labelled."""
        table = self.pool.table(file)
        return self.audit(table.drop("label"), rules, labels=[self.sheet(table, rows, rules)], **options)

    def audit(self, file, rules=(), folder=None, **options):
        """Return the result, for a drawn file or for a table. A new `folder` gets all that other commands read."""
        if isinstance(file, DrawnFile):
            options |= {} if file.slices is None else {"slice_column": "group"}
            options |= {} if file.weights is None else {"weight_column": "w"}
        given = make_settings({"require": rules, "review_budget": 0, "baseline": str(self.path), **options})
        table = self.pool.table(file) if isinstance(file, DrawnFile) else file
        with tempfile.TemporaryDirectory() as work, redirect_stderr(io.StringIO()):
            plan = resolve(given, table, self.folder)
            opened = open_audited(table, plan, self.folder.info.classes)
            assessment = assess(opened, self.folder, plan, self.history, Path(work), Path(work))
            if folder:
                _store(assessment, Path(work), folder)
        if self.history is not None:
            self.history[f"run {len(self.history)}"] = assessment.entry
        return assessment.result
