"""Many audits of rows that are scored once, through the product's own calibration, tallies and checks."""

from datetime import date

import numpy as np
import polars as pl

from auditor.engine.baseline import Baseline
from auditor.engine.measures import measure
from auditor.findings.checks import Hearing, run_checks
from auditor.findings.judge import decide
from auditor.scores.predictors import calibrate_predictors
from auditor.scores.scorer import fit_scorer
from auditor.settings import Method, Policy


class Pool:
    """Rows to draw calibration and audited files from, scored against one reference with the default settings."""

    def __init__(self, reference, reference_labels, rows, keys, classes):
        self.method, self.keys, self.classes = Method(), keys.astype(np.uint64), classes
        self.reference = pl.DataFrame({"label": reference_labels})
        self.scorer = fit_scorer(reference, reference_labels, self.method, "cpu")
        self.scored = self.scorer.score(rows)
        self.scored.of("entmax")

    def audit(self, calibration, calibration_labels, audited, audited_labels):
        """The verdict and the findings, given each file's places in the pool and its labels."""
        order = np.argsort(self.keys[calibration], kind="stable")
        calibration, labels = calibration[order], calibration_labels[order]
        scored = self.scored.take(calibration)
        predictors = calibrate_predictors(scored, labels, self.method)
        baseline = Baseline(
            self.classes, self.method, self.scorer, predictors, {}, self.reference, np.empty(0, np.uint64),
            pl.DataFrame({"key": self.keys[calibration]}), scored.logits, measure(scored, labels, predictors)[0],
            has_texts=True,
        )  # fmt: skip
        measures = measure(self.scored.take(audited), audited_labels, predictors)[0]
        marks = baseline.marks(self.keys[audited], audited_labels, {})
        hearing = Hearing(baseline.case(baseline.tally(measures, baseline.rate(measures), marks)), Policy())
        findings = [finding for finding, _ in run_checks(hearing, date.today())[1]]
        return decide(hearing, findings), findings
