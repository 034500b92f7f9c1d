"""A baseline as audits use it: its calibration rows tallied once, to set the audited rows' tallies against."""

from functools import cached_property

import numpy as np

from auditor.auditing.repeats import calibration_repeats
from auditor.auditing.tally import MeasuredRows, Tallier
from auditor.auditing.weighing import count_rates
from auditor.baseline.automation import Bands
from auditor.baseline.chunks import spans
from auditor.baseline.fit import Baseline
from auditor.baseline.measures import leads
from auditor.conformal import Predictor, rank
from auditor.inputs.design import row_weights
from auditor.records.rows import UNLABELLED, Array
from auditor.records.tally import AuditCounts, AutomationFacts, Comparison, Labelling, PredictorFacts, Ranks, Tallies


class Yardstick:
    def __init__(self, baseline: Baseline) -> None:
        self.baseline, logits = baseline, baseline.calibration_logits
        self._calibration = MeasuredRows(
            measures=baseline.measures,
            flags=baseline.flagger.flag_calibration(),
            leads=np.concatenate([leads(logits[span]) for span in spans(*logits.shape)]),
            repeats=calibration_repeats(baseline),
            weights=row_weights(baseline.keys, baseline.measures.labels, None, same_rows=baseline.sees_overlap),
            logged=np.broadcast_to(UNLABELLED, len(baseline.keys)),
            slices=baseline.calibration,
        )
        self._bands = Bands(baseline.automation, baseline.measures.doubt) if baseline.automation else None
        self._every = Tallier(self._calibration, len(baseline.classes), distinct=False)
        self._distinct = Tallier(self._calibration, len(baseline.classes), distinct=True)

    def tally(self, rows: MeasuredRows) -> Tallies:
        own, fair = rows is self._calibration, rows.fair()
        bands = self._bands(rows.measures.doubt, rows.flags.unfamiliar) if self._bands else None
        rates = count_rates(rows.measures, rows.weights, rows.slices, bands, self._bands.accepted if self._bands else 0)
        once = self._distinct.tally(fair, calibration=own)
        if rows.repeats.first.all() and self._calibration.repeats.first.all():
            return Tallies(once, once, rates)
        return Tallies(self._every.tally(fair, calibration=own), once, rates)

    @cached_property
    def own_tallies(self) -> Tallies:
        return self.tally(self._calibration)

    def ranks(self, *, distinct: bool) -> list[Ranks]:
        counted = self._calibration.repeats.first | (not distinct)
        return [_ranks(predictor, counted) for predictor in self.baseline.predictors]

    def compare(self, audited: Tallies) -> AuditCounts:
        """What only the audited file can tell is left for the caller to fill in."""
        baseline, calibration = self.baseline, self.own_tallies
        rule, bands = baseline.automation, self._bands
        return AuditCounts(
            mode="baseline",
            classes=baseline.classes,
            alpha=baseline.method.alpha,
            provider=baseline.scorer.provider,
            predictors=[_facts(predictor) for predictor in baseline.predictors],
            every=Comparison(audited.every, calibration.every, self.ranks(distinct=False)),
            distinct=Comparison(audited.distinct, calibration.distinct, self.ranks(distinct=True)),
            rates=audited.rates,
            calibration_rates=calibration.rates,
            labelling=Labelling(int(audited.rates.total("rows"))),
            reference_rows=np.bincount(baseline.reference["label"].to_numpy(), minlength=len(baseline.classes)),
            unfiltered_classes=[baseline.classes[label] for label in baseline.scorer.unfiltered_classes],
            automation=AutomationFacts(rule.max_error, bands.accepted, len(bands.edges)) if rule and bands else None,
            calibration_overlap=int(self._calibration.repeats.seen_in_training.sum()),
        )


def _facts(predictor: Predictor) -> PredictorFacts:
    threshold = predictor.thresholds[0] if predictor.calibration == "pooled" else None
    return PredictorFacts(predictor.name, predictor.calibration, predictor.gamma, threshold)


def _ranks(predictor: Predictor, counted: Array) -> Ranks:
    """n and r among the counted rows. Without its repeats, a threshold keeps its value but has another rank."""
    groups = int(predictor.groups.max()) + 1
    order = np.lexsort((~counted, predictor.scores, predictor.members))
    members = np.split(counted[order], np.searchsorted(predictor.members[order], np.arange(groups)))[1:]
    n = np.array([group.sum() for group in members], np.int64)
    r = np.array([np.append(group, True)[: rank(len(group), predictor.alpha)].sum() for group in members], np.int64)
    overall_r = (n.sum() + 1) * r.sum() // (n + 1).sum()
    return Ranks(n[predictor.groups], r[predictor.groups], int(n.sum()), int(overall_r))
