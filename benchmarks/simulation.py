"""Many audits of rows that are scored once, through the product's own calibration, tallies and checks."""

from dataclasses import replace
from datetime import date
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import polars as pl

from auditor.auditing.bursts import repetition, risen
from auditor.auditing.files import labelling
from auditor.auditing.repeats import fair_labels, find_repeats
from auditor.auditing.tally import MeasuredRows
from auditor.auditing.yardstick import Yardstick
from auditor.baseline.fit import Baseline
from auditor.baseline.measures import leads, measure
from auditor.findings.checks import check_context, run_checks
from auditor.findings.stories import tell
from auditor.findings.sustained import hits
from auditor.findings.verdict import decide
from auditor.inputs.design import Design, row_weights
from auditor.records.history import HistoryEntry
from auditor.records.rows import SLICE, UNLABELLED
from auditor.records.tally import Burst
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
    slices: np.ndarray | None = None  # a whole number for each row
    weights: np.ndarray | None = None  # of a declared design
    planted: tuple[int, ...] = ()  # the classes that a fault was planted in

    def take(self, index):
        return DrawnFile(self.places[index], self.labels[index], self.keys[index])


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

    def audit(self, file, rules=()):
        """The verdict, the findings and the stories."""
        baseline, scored = self.baseline, self.pool.scored.take(file.places)
        measures, flagger = measure(scored, file.labels, baseline.predictors), baseline.flagger
        codes = {} if file.slices is None else {SLICE + "group": file.slices}
        bursts, inside = [], np.zeros(len(file.keys), bool)
        for rows, before in risen(file.keys, baseline.keys):
            bursts, inside = [*bursts, Burst("text", rows.sum(), before)], inside | rows
        weights = row_weights(file.keys, file.labels, file.weights, same_rows=True)
        rows = MeasuredRows(
            measures=measures,
            flags=flagger.flag_labels(measures, flagger.flag_texts(measures.least, measures.second, measures.novelty)),
            leads=leads(scored.logits),
            repeats=find_repeats(baseline, file.keys, fair_labels(file.labels, weights.fair), codes, inside),
            weights=weights,
            logged=np.full(len(file.labels), UNLABELLED),
            slices=pl.DataFrame(codes),
        )
        counts = self.yardstick.compare(self.yardstick.tally(rows))
        counts = replace(
            counts,
            repetition=repetition(file.keys, baseline, True, bursts),
            unknown_answers={} if baseline.measures.unanswered.any() else None,
            labelling=labelling(counts.rates, Design(file.weights)),
        )
        context = check_context(counts, Policy(require=rules), date.today(), self.earlier)
        _, weighed = run_checks(context)
        if self.earlier is not None:
            look = SimpleNamespace(period=f"week {len(self.earlier) + 1}", rows=counts.every.audited.labelled)
            entry = HistoryEntry.model_construct(look=look, every=hits(counts.every), distinct=hits(counts.distinct))
            self.earlier = [*self.earlier, entry]
        return SimpleNamespace(
            verdict=decide(context, weighed),
            findings=[each.finding for each in weighed],
            stories=[story for story, _ in tell(context, weighed)],
            context=context,
            planted={self.pool.classes[label] for label in file.planted},
        )
