"""All that an audit compares with, and how it is fitted from encoded rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import polars as pl

from auditor.conformal.answer_head import fit_answer_head
from auditor.conformal.conformal import Predictor, least_rows
from auditor.conformal.label_error import fit_label_error
from auditor.conformal.naive_bayes import NgramNaiveBayes
from auditor.conformal.predictors import calibrate_predictors
from auditor.conformal.scorer import Scorer, fit_scorer, fit_wording_voter
from auditor.core.records.rows import SLICE, Array
from auditor.core.rules import Rule
from auditor.core.settings import Method
from auditor.core.thresholds import LIKELIER, Cut, given_cut
from auditor.data.texts import joined
from auditor.runner.baseline.choosing import choose_guards
from auditor.runner.baseline.chunks import score_all, spans
from auditor.runner.baseline.decision import DecisionRule, probabilities
from auditor.runner.baseline.flags import Flagger
from auditor.runner.baseline.measures import Measures, logit_margins, measure
from auditor.runner.baseline.selection import EncodedRows
from auditor.runner.baseline.trusted import CalibrationOutcomes, TrustedRows

FLAG_PREDICTOR = "knn/pooled"


@dataclass(frozen=True, kw_only=True)
class Baseline(TrustedRows):
    """A baseline for one label a row."""

    scorer: Scorer
    predictors: list[Predictor]
    label_error: dict[str, Array]
    measures: Measures  # of the calibration rows
    answer_head: dict[str, Array] = field(default_factory=dict)  # where the classifier logs only its answers
    decision: DecisionRule = field(default_factory=DecisionRule)

    @property
    def cut(self) -> Cut | None:
        """This is where a model of two classes cuts, whether or not it was given a threshold."""
        return self.decision.cut or (LIKELIER if len(self.classes) == 2 and not self.answer_head else None)

    @property
    def named_thresholds(self) -> dict[str, float]:
        return {self.classes[self.cut.label]: self.cut.value} if self.cut else {}

    @property
    def guards(self) -> dict[int, float]:
        return self.decision.guards

    @property
    def reference_rows(self) -> Array:
        """Counts the reference rows of each class."""
        return np.bincount(self.reference["label"].to_numpy(), minlength=len(self.classes))

    def margins_of(self, logits: Array) -> Array:
        return logit_margins(logits)

    @cached_property
    def outcomes(self) -> CalibrationOutcomes:
        rows = self.measures
        return CalibrationOutcomes(rows.labels, rows.right, self.flagger.flag_calibration().unfamiliar, rows.doubt)

    @cached_property
    def label_wording(self) -> NgramNaiveBayes | None:
        return NgramNaiveBayes.among(self.label_error)

    @cached_property
    def flagger(self) -> Flagger:
        return Flagger(self.measures, self.method.alpha, noisy=self.noisy)


def with_flag_predictor(method: Method) -> Method:
    """Pooled knn joins the predictors if they lack it, since the flags and the overall test need it."""
    return method.model_copy(
        update={"predictors": tuple(dict.fromkeys([*map("/".join, method.pairs), FLAG_PREDICTOR]))}
    )


def fit(
    reference: EncodedRows,
    calibration: EncodedRows,
    classes: list[str],
    method: Method,
    device: str = "cpu",
    *,
    noisy: bool = False,
    reference_keys: Array | None = None,
    rules: Sequence[Rule] = (),
) -> Baseline:
    """Both sets of rows have known labels only. The automation is set so as to keep the `rules` on its misses."""
    method, head = with_flag_predictor(method), {}
    if reference.encoded.answers is not None:
        head = fit_answer_head(reference.encoded, reference.labels, len(classes))
        reference, calibration = reference.with_answer_head(head), calibration.with_answer_head(head)
    voters = fit_wording_voter(reference.encoded, reference.labels) if method.max_error else None
    scorer = fit_scorer(reference.encoded, reference.labels, method, device, voters)
    rows, labels = calibration.encoded, calibration.labels
    decision = DecisionRule(given_cut(method.threshold, classes))
    if method.max_error:
        answers = decision.answers(rows)

        def misses(label: int, numbers: Array) -> tuple[int, Array]:
            own = numbers[labels[numbers] == label]
            return len(own), probabilities(rows.logits[own[answers[own] != label]], label)

        decision = replace(decision, guards=choose_guards(calibration, misses, classes, rules))
    scored = decision.applied(score_all(scorer, rows))
    predictors = calibrate_predictors(scored, labels, method)
    reference_texts, texts = joined(reference.frame), joined(calibration.frame)
    label_error = fit_label_error(
        reference.encoded.vectors,
        reference.labels,
        rows.vectors,
        rows.logits,
        scored.own,
        scored.other,
        labels,
        noisy=noisy,
        reference_texts=reference_texts.to_list(),
        texts=texts.to_list(),
    )
    measured = [
        measure(scored.take(span), labels[span], predictors, doubting=bool(method.max_error))
        for span in spans(*rows.logits.shape)
    ]
    baseline = Baseline(
        classes=classes,
        method=method,
        scorer=scorer,
        predictors=predictors,
        label_error=label_error,
        reference=reference.frame.select("id", text=reference_texts, label=reference.labels),
        reference_keys=np.unique(reference.keys if reference_keys is None else reference_keys),
        calibration=calibration.frame.select("id", pl.selectors.starts_with(SLICE), key=calibration.keys),
        calibration_logits=rows.logits,
        measures=Measures.join(measured),
        has_texts=texts.count() > 0,
        noisy=noisy,
        answer_head=head,
        decision=decision,
        ties_by_chance=len(classes) == 2 and not texts.count(),
    )
    return replace(baseline, automation=baseline.rule_for(method.max_error)) if method.max_error else baseline


def with_fair_sets_first(baseline: Baseline) -> Baseline:
    """Puts the classwise predictor with the smallest sets first, if the pooled ones mostly miss a testable class."""
    rows, names = baseline.measures, list(baseline.method.predictors)
    sizes = np.bincount(rows.labels)
    mostly_missed = 2 * np.bincount(rows.labels, rows.covered[0]) < sizes
    if not (mostly_missed & (sizes >= least_rows(baseline.method.alpha))).any():
        return baseline
    classwise = [place for place, name in enumerate(names) if name.endswith("/classwise")]
    first = min(classwise, key=lambda place: rows.size[place].sum())
    order = [first, *(place for place in range(len(names)) if place != first)]
    return replace(
        baseline,
        method=baseline.method.model_copy(update={"predictors": tuple(names[place] for place in order)}),
        predictors=[baseline.predictors[place] for place in order],
        measures=replace(rows, **{name: each[order] for name, each in vars(rows).items() if each.ndim == 2}),
    )
