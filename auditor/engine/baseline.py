"""All that an audit compares with, and how it is fitted from encoded rows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from auditor.conformal import Predictor, rank
from auditor.engine.chunks import score_all, spans
from auditor.engine.counting import Counting, Marks
from auditor.engine.flags import Rated, Rater
from auditor.engine.keys import among, combined, repeats
from auditor.engine.labelled import Labelled, joined
from auditor.engine.measures import Measures, measure
from auditor.records.rows import SLICE, UNLABELLED, Array
from auditor.records.tally import Case, PredictorFacts, Ranks, Tallies, View
from auditor.scores.label_error import fit_label_error
from auditor.scores.predictors import calibrate_predictors
from auditor.scores.scorer import Scorer, fit_scorer
from auditor.settings import Method

FLAG_PREDICTOR = "knn/pooled"


@dataclass(frozen=True)
class Baseline:
    classes: list[str]
    method: Method
    scorer: Scorer
    predictors: list[Predictor]
    label_error: dict[str, Array]
    reference: pl.DataFrame  # id, text, label (the class's index)
    reference_keys: Array  # sorted, and also of rows that sampling left out
    calibration: pl.DataFrame  # id, key, and the slice columns
    calibration_logits: Array
    measures: Measures  # of the calibration rows
    has_texts: bool
    noisy: bool = False  # the calibration labels are no cleaner than the audited ones

    @cached_property
    def keys(self) -> Array:
        """Of the calibration rows, sorted."""
        return self.calibration["key"].to_numpy()

    @cached_property
    def _distinct_share(self) -> float:
        return 1.0 if self.has_texts else float(repeats(self.keys)[0].mean())

    @property
    def sees_repeats(self) -> bool:
        """Whether equal keys mean a repeated row. Coarsely rounded logits without texts are equal by chance."""
        return self._distinct_share >= 0.5

    @property
    def sees_overlap(self) -> bool:
        """Chance matches with another file are about twice as common as those within one."""
        return self._distinct_share >= 0.99

    def marks(self, keys: Array, labels: Array, slices: dict[str, Array], logged: Array | None = None) -> Marks:
        """For a whole file. `slices` has a whole number for each row's value."""
        pairs = combined(keys if self.sees_repeats else np.arange(len(keys), dtype=np.uint64), labels)
        return Marks(
            first=repeats(pairs)[0],
            duplicate=repeats(keys)[1] & self.sees_repeats,
            seen_in_training=among(keys, self.reference_keys) & self.sees_overlap,
            logged=np.broadcast_to(UNLABELLED, len(keys)) if logged is None else logged,
            first_in_slice={name: repeats(combined(pairs, codes))[0] for name, codes in slices.items()},
        )

    @cached_property
    def own_marks(self) -> Marks:
        slices = [column for column in self.calibration if column.name.startswith(SLICE)]
        codes = {column.name: column.rank("dense").fill_null(0).to_numpy() for column in slices}
        return self.marks(self.keys, self.measures.labels, codes)

    @cached_property
    def rate(self) -> Rater:
        return Rater(self.measures, self.method.alpha, noisy=self.noisy)

    @cached_property
    def countings(self) -> list[Counting]:
        return [Counting(self.measures, self.own_marks.first, len(self.classes), distinct=d) for d in (False, True)]

    def ranks(self, *, distinct: bool) -> list[Ranks]:
        counted = self.own_marks.first | (not distinct)
        return [_ranks(predictor, counted) for predictor in self.predictors]

    def tally(
        self, rows: Measures, rated: Rated, marks: Marks, frame: pl.DataFrame | None = None, truncated: int = 0
    ) -> Tallies:
        """`frame` has the slice columns that the marks name."""
        own, columns = rows is self.measures, pl.DataFrame() if frame is None else frame
        every, distinct = self.countings
        once = distinct(rows, rated, marks, columns, truncated, calibration=own)
        if marks.first.all() and self.own_marks.first.all():
            return Tallies(once, once)
        return Tallies(every(rows, rated, marks, columns, truncated, calibration=own), once)

    @cached_property
    def own_tallies(self) -> Tallies:
        return self.tally(self.measures, self.rate(self.measures, calibration=True), self.own_marks, self.calibration)

    def case(self, audited: Tallies) -> Case:
        """These tallies against this baseline. What only the audited file can tell is left for the caller."""
        return Case(
            mode="baseline",
            classes=self.classes,
            alpha=self.method.alpha,
            provider=self.scorer.provider,
            predictors=[
                PredictorFacts(p.name, p.calibration, p.gamma, p.thresholds[0] if p.calibration == "pooled" else None)
                for p in self.predictors
            ],
            every=View(audited.every, self.own_tallies.every, self.ranks(distinct=False)),
            distinct=View(audited.distinct, self.own_tallies.distinct, self.ranks(distinct=True)),
            reference_rows=np.bincount(self.reference["label"].to_numpy(), minlength=len(self.classes)),
            unfiltered_classes=[self.classes[label] for label in self.scorer.unfiltered_classes],
            calibration_overlap=int(self.own_marks.seen_in_training.sum()),
        )


def _ranks(predictor: Predictor, counted: Array) -> Ranks:
    """n and r among the counted rows. Without its repeats, a threshold keeps its value but has another rank."""
    groups = int(predictor.groups.max()) + 1
    order = np.lexsort((~counted, predictor.scores, predictor.members))
    members = np.split(counted[order], np.searchsorted(predictor.members[order], np.arange(groups)))[1:]
    n = np.array([group.sum() for group in members], np.int64)
    r = np.array([np.append(group, True)[: rank(len(group), predictor.alpha)].sum() for group in members], np.int64)
    overall = (n.sum() + 1) * r.sum() // (n + 1).sum()
    return Ranks(np.append(n[predictor.groups], n.sum()), np.append(r[predictor.groups], overall))


def with_flag_predictor(method: Method) -> Method:
    """Pooled knn joins the predictors if they lack it, since the flags and the overall test need it."""
    return method.model_copy(
        update={"predictors": tuple(dict.fromkeys([*map("/".join, method.pairs), FLAG_PREDICTOR]))}
    )


def fit(
    reference: Labelled,
    calibration: Labelled,
    classes: list[str],
    method: Method,
    device: str = "cpu",
    *,
    noisy: bool = False,
    reference_keys: Array | None = None,
) -> Baseline:
    """Both sets of rows have known labels only."""
    method = with_flag_predictor(method)
    scorer = fit_scorer(reference.encoded, reference.labels, method, device)
    rows, labels = calibration.encoded, calibration.labels
    scored = score_all(scorer, rows)
    predictors = calibrate_predictors(scored, labels, method)
    label_error = fit_label_error(
        reference.encoded.vectors, reference.labels, rows.vectors, rows.logits, scored.own, scored.other, labels,
        noisy=noisy, reference_texts=joined(reference.frame).to_list(), texts=joined(calibration.frame).to_list(),
    )  # fmt: skip
    measured = [measure(scored.take(span), labels[span], predictors)[0] for span in spans(*rows.logits.shape)]
    return Baseline(
        classes, method, scorer, predictors, label_error,
        reference=reference.frame.select("id", text=joined(reference.frame), label=reference.labels),
        reference_keys=np.unique(reference.keys if reference_keys is None else reference_keys),
        calibration=calibration.frame.select("id", pl.selectors.starts_with(SLICE)).with_columns(key=calibration.keys),
        calibration_logits=rows.logits,
        measures=Measures.join(measured),
        has_texts=joined(calibration.frame).count() > 0,
        noisy=noisy,
    )  # fmt: skip
