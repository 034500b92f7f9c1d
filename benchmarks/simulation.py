"""Many audits of rows that are scored once, through the product's own calibration, tallies and checks."""

from datetime import date
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import polars as pl

from auditor.auditing.repeats import find_repeats
from auditor.auditing.tally import MeasuredRows
from auditor.auditing.yardstick import Yardstick
from auditor.baseline.fit import Baseline
from auditor.baseline.measures import measure
from auditor.findings.checks import check_context, run_checks
from auditor.findings.judge import decide
from auditor.findings.sustained import hits
from auditor.records.history import HistoryEntry
from auditor.records.rows import UNLABELLED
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

    def file(self, places, labels, rng=None):
        """With `rng`, each row counts as a new text: the pool then stands for an endless stream of rows like it."""
        keys = self.keys[places] if rng is None else rng.integers(2**63, size=len(places)).astype(np.uint64)
        return DrawnFile(places, labels, keys)


class DrawnFile(NamedTuple):
    places: np.ndarray  # in the pool
    labels: np.ndarray
    keys: np.ndarray


class Auditor:
    """A baseline on some of a pool's rows, and with `history` the audits made against it so far."""

    def __init__(self, pool, calibration, history=False):
        order = np.argsort(calibration.keys, kind="stable")
        scored, labels = pool.scored.take(calibration.places[order]), calibration.labels[order]
        predictors = calibrate_predictors(scored, labels, pool.method)
        self.pool, self.earlier = pool, [] if history else None
        self.baseline = Baseline(
            classes=pool.classes,
            method=pool.method,
            scorer=pool.scorer,
            predictors=predictors,
            label_error={},
            reference=pool.reference,
            reference_keys=np.empty(0, np.uint64),
            calibration=pl.DataFrame({"key": calibration.keys[order]}),
            calibration_logits=scored.logits,
            measures=measure(scored, labels, predictors),
            has_texts=True,
        )
        self.yardstick = Yardstick(self.baseline)

    def audit(self, file):
        """The verdict and the findings."""
        flagger = self.baseline.flagger
        measures = measure(self.pool.scored.take(file.places), file.labels, self.baseline.predictors)
        rows = MeasuredRows(
            measures=measures,
            flags=flagger.flag_labels(measures, flagger.flag_texts(measures.least, measures.second, measures.novelty)),
            repeats=find_repeats(self.baseline, file.keys, file.labels, {}),
            logged=np.full(len(file.labels), UNLABELLED),
            slices=pl.DataFrame(),
        )
        counts = self.yardstick.compare(self.yardstick.tally(rows))
        context = check_context(counts, Policy(), self.earlier)
        findings = [each.finding for each in run_checks(context, date.today())[1]]
        if self.earlier is not None:
            look = SimpleNamespace(period=f"week {len(self.earlier) + 1}")
            entry = HistoryEntry.model_construct(look=look, every=hits(counts.every), distinct=hits(counts.distinct))
            self.earlier = [*self.earlier, entry]
        return SimpleNamespace(verdict=decide(context, findings), findings=findings)
