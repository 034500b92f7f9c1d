"""Predicts each row's label for a file of any size, once, and keeps that on disk for the passes that follow."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from pathlib import Path

import numpy as np
import polars as pl
from scipy.sparse import csr_array
from scipy.special import expit, softmax

from auditor.commands.sample.probabilities import Batches, PredictionBatch, SampledRule
from auditor.conformal.multilabel.odds import fit_label_scale
from auditor.conformal.multilabel.scorer import MAX_VOTE
from auditor.core.progress import progress
from auditor.core.records.rows import SLICE, UNKNOWN, Array, Encoded
from auditor.core.rules import Rule
from auditor.data.labelled import name_table
from auditor.data.survey import CodedColumn, DataFile
from auditor.runner.baseline.chunks import spans
from auditor.runner.baseline.multi_label import AnyBaseline, MultiLabelBaseline
from auditor.runner.baseline.single_label import SingleLabelBaseline
from auditor.runner.row_cache import RowCache
from auditor.stats.rates import period_start_function


def label_shares_by_prediction(predicted: Array, labels: Array, classes: int) -> csr_array:
    """Return predictions x labels: the share of each label among the rows with that prediction."""
    return csr_array((1 / np.bincount(predicted)[predicted], (predicted, labels)), shape=(classes, classes))


def label_probabilities(logits: Array, label_shares: csr_array) -> Array:
    """Return the mean of the softmax, which may be overconfident, and the calibration rows' label shares."""
    both = softmax(logits, axis=1) + label_shares.toarray().astype(np.float32)
    return np.asarray(both / both.sum(axis=1, keepdims=True))


class SingleLabelPrior:
    """What a single-label baseline expects of rows before they are labelled."""

    label_type = pl.String()

    def __init__(self, baseline: SingleLabelBaseline) -> None:
        self.baseline, measures = baseline, baseline.kept_measures
        self._shares = label_shares_by_prediction(measures.predicted, measures.labels, len(baseline.classes))

    def predict(self, encoded: Encoded) -> tuple[Array, Array]:
        """Return each label's probability, and the predictions."""
        predicted = self.baseline.decision.predictions(encoded)
        probabilities = label_probabilities(encoded.logits, self._shares[predicted])
        return probabilities, np.where(encoded.unanswered, UNKNOWN, predicted)

    def encode_logged(self, names: pl.Series) -> Array:
        """Return logged predictions in the form that `predict` gives."""
        classes = self.baseline.classes
        return names.replace_strict(classes, range(len(classes)), default=UNKNOWN).to_numpy()


class MultiLabelPrior:
    """The same for a multi-label baseline, whose scores are rescaled to fit the calibration rows."""

    label_type = pl.List(pl.String)

    def __init__(self, baseline: MultiLabelBaseline) -> None:
        self.baseline = baseline
        self._slopes, self._biases = fit_label_scale(baseline.calibration_logits, baseline.truth).T

    def predict(self, encoded: Encoded) -> tuple[Array, Array]:
        probabilities = expit(self._slopes * encoded.logits.clip(-MAX_VOTE, MAX_VOTE) + self._biases)
        return probabilities.astype(np.float32), self.baseline.predictions(encoded.logits)

    def encode_logged(self, names: pl.Series) -> Array:
        return name_table(names, self.baseline.classes)


Prior = SingleLabelPrior | MultiLabelPrior


def prior_of(baseline: AnyBaseline) -> Prior:
    return SingleLabelPrior(baseline) if isinstance(baseline, SingleLabelBaseline) else MultiLabelPrior(baseline)


@contextmanager
def predicted_batches(
    file: DataFile, cache: RowCache, prior: Prior, logged: CodedColumn | None, *, with_sets: bool
) -> Iterator[Batches]:
    """Score the file, and yield its batches. Production's `logged` predictions take the place of the model's."""
    with tempfile.TemporaryDirectory() as work:
        paths = {}
        with progress(f"Scoring {file.name}", file.dataset.rows) as advance:
            for rows, pending in cache.stream(file.shards(embeddings=with_sets), lambda rows: rows, advance):
                encoded = pending()
                probabilities, predicted = prior.predict(encoded)
                if logged:
                    predicted = prior.encode_logged(logged.of_rows(rows.start + np.arange(len(rows))))
                arrays = {"probabilities": probabilities, "predicted": predicted}
                arrays |= _sets_and_automation(prior.baseline, encoded) if with_sets else {}
                paths[rows.start] = Path(work) / f"{rows.start}.npz"
                np.savez(paths[rows.start], allow_pickle=False, **arrays)

        def batches() -> Iterator[PredictionBatch]:
            for start, path in paths.items():
                with np.load(path, allow_pickle=False) as saved:
                    yield PredictionBatch(start, **saved)

        yield batches


def _sets_and_automation(baseline: AnyBaseline, encoded: Encoded) -> dict[str, Array]:
    """Return the rows' prediction `sets` and, if the baseline automates, `automate`."""
    outcomes = (baseline.predict_rows(encoded.take(span)) for span in spans(*encoded.logits.shape))
    sets, automate = zip(*((outcome.sets, outcome.automate) for outcome in outcomes), strict=True)
    columns = {"sets": sets, "automate": automate} if baseline.automation else {"sets": sets}
    return {name: np.concatenate(parts) for name, parts in columns.items()}


def sampled_rules(rules: list[Rule], file: DataFile, classes: list[str]) -> list[SampledRule]:
    """Return each rule with its labels, and each row's group in the rule's slice column."""
    groups: dict[str | None, Array] = {None: np.broadcast_to(0, file.dataset.rows)}
    for name in {rule.by for rule in rules if rule.by}:
        column = file.survey.columns[SLICE + name]
        values = column.values
        if name in file.survey.date_columns:
            first_day = period_start_function(values)
            values = [str(first_day(date.fromisoformat(day))) for day in values]
        groups[name] = np.unique([*values, ""], return_inverse=True)[1][column.codes]
    return [SampledRule(rule, rule.class_indices(classes), groups[rule.by]) for rule in rules]
