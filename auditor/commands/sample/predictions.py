"""The model's guesses for a file of any size. They are made once, and kept on disk for the passes that follow."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import date
from pathlib import Path

import numpy as np
import polars as pl
from scipy.sparse import csr_array
from scipy.special import expit, softmax

from auditor.commands.sample.probabilities import Guesses, Passes, Question
from auditor.conformal.multilabel.odds import fit_label_scale
from auditor.conformal.multilabel.scorer import LOUDEST
from auditor.core.progress import progress
from auditor.core.records.rows import SLICE, UNKNOWN, Array, Encoded
from auditor.core.rules import Rule
from auditor.data.coded import CodedColumn, name_table
from auditor.data.survey import DataFile
from auditor.runner.baseline.chunks import spans
from auditor.runner.baseline.fit import Baseline
from auditor.runner.baseline.multilabel.fit import AnyBaseline, MultiLabelBaseline
from auditor.runner.baseline.predict import predict, predict_several
from auditor.runner.row_cache import RowCache
from auditor.stats.rates import period_of


def labels_by_answer(predicted: Array, labels: Array, classes: int) -> csr_array:
    """Returns answers x labels: the share of each label among the rows with that answer."""
    return csr_array((1 / np.bincount(predicted)[predicted], (predicted, labels)), shape=(classes, classes))


def label_probabilities(logits: Array, by_answer: csr_array) -> Array:
    """A model may be too sure of itself, so half is what each row's answer meant on the calibration rows."""
    both = softmax(logits, axis=1) + by_answer.toarray().astype(np.float32)
    return np.asarray(both / both.sum(axis=1, keepdims=True))


def _one_label_guesses(baseline: Baseline) -> Callable[[Encoded], tuple[Array, Array]]:
    by_answer = labels_by_answer(baseline.measures.predicted, baseline.measures.labels, len(baseline.classes))

    def guess(encoded: Encoded) -> tuple[Array, Array]:
        own = baseline.decision.answers(encoded)
        return label_probabilities(encoded.logits, by_answer[own]), np.where(encoded.unanswered, UNKNOWN, own)

    return guess


def _several_label_guesses(baseline: MultiLabelBaseline) -> Callable[[Encoded], tuple[Array, Array]]:
    """Each label's chance is mostly its score, put on the scale that the calibration rows show."""
    slopes, biases = fit_label_scale(baseline.calibration_logits, baseline.truth).T

    def guess(encoded: Encoded) -> tuple[Array, Array]:
        chances = expit(slopes * encoded.logits.clip(-LOUDEST, LOUDEST) + biases)
        return chances.astype(np.float32), baseline.answers(encoded.logits)

    return guess


@contextmanager
def guessed(
    file: DataFile, cache: RowCache, baseline: AnyBaseline, logged: CodedColumn | None, *, with_sets: bool
) -> Iterator[Passes]:
    """`logged` has production's answers, which the rules will judge in place of the model's."""
    classes = baseline.classes
    guess = _one_label_guesses(baseline) if isinstance(baseline, Baseline) else _several_label_guesses(baseline)
    with tempfile.TemporaryDirectory() as work:
        starts = []
        with progress(f"Scoring {file.name}", file.dataset.rows) as advance:
            for rows, pending in cache.stream(file.shards(embeddings=with_sets), lambda rows: rows, advance):
                encoded = pending()
                arrays = dict(zip(("probabilities", "predicted"), guess(encoded), strict=True))
                if logged:
                    arrays["predicted"] = _logged(logged.of_rows(rows.start + np.arange(len(rows))), classes)
                if with_sets:
                    parts = (encoded.take(span) for span in spans(*encoded.logits.shape))
                    outcomes = (
                        predict(each, baseline) if isinstance(baseline, Baseline) else predict_several(each, baseline)
                        for each in parts
                    )
                    made = [(each.sets, each.automate) for each in outcomes]
                    arrays["sets"] = np.concatenate([sets for sets, _ in made])
                    if baseline.automation:
                        arrays["automate"] = np.concatenate([np.asarray(automate) for _, automate in made])
                np.savez(Path(work) / f"{rows.start}.npz", allow_pickle=False, **arrays)
                starts.append(rows.start)

        def passes() -> Iterator[Guesses]:
            for start in starts:
                with np.load(Path(work) / f"{start}.npz", allow_pickle=False) as saved:
                    yield Guesses(
                        start, saved["probabilities"], saved["predicted"], saved.get("sets"), saved.get("automate")
                    )

        yield passes


def _logged(answers: pl.Series, classes: list[str]) -> Array:
    if answers.dtype == pl.List:
        return name_table(answers, classes)
    return answers.replace_strict(classes, range(len(classes)), default=UNKNOWN).to_numpy()


def questions_of(rules: list[Rule], file: DataFile, classes: list[str]) -> list[Question]:
    groups: dict[str | None, Array] = {None: np.broadcast_to(0, file.dataset.rows)}
    for name in {rule.by for rule in rules if rule.by}:
        column = file.survey.columns[SLICE + name]
        values = column.values
        if name in file.survey.date_columns:
            first_day = period_of(values)
            values = [str(first_day(date.fromisoformat(day))) for day in values]
        groups[name] = np.unique([*values, ""], return_inverse=True)[1][column.codes]
    return [Question(rule, rule.labels(classes), groups[rule.by]) for rule in rules]
