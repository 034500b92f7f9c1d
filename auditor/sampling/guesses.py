"""The model's guesses for a file of any size. They are made once, and kept on disk for the passes that follow."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from pathlib import Path

import numpy as np
from scipy.sparse import csr_array
from scipy.special import softmax

from auditor.baseline.chunks import spans
from auditor.baseline.fit import Baseline
from auditor.baseline.predict import predict
from auditor.data.survey import DataFile
from auditor.models.encoding import Encoding
from auditor.progress import progress
from auditor.records.rows import SLICE, UNKNOWN, Array
from auditor.rules import Rule
from auditor.sampling.chances import Guesses, Passes, Question
from auditor.stats.rates import period_of


def labels_by_answer(predicted: Array, labels: Array, classes: int) -> csr_array:
    """Returns answers x labels: the share of each label among the rows with that answer."""
    return csr_array((1 / np.bincount(predicted)[predicted], (predicted, labels)), shape=(classes, classes))


def label_probabilities(logits: Array, by_answer: csr_array) -> Array:
    """A model may be too sure of itself, so half is what each row's answer meant on the calibration rows."""
    both = softmax(logits, axis=1) + by_answer.toarray().astype(np.float32)
    return np.asarray(both / both.sum(axis=1, keepdims=True))


@contextmanager
def guessed(
    file: DataFile, encoding: Encoding, baseline: Baseline, logged: Array | None, *, with_sets: bool
) -> Iterator[Passes]:
    """`logged` has production's answers, which the rules will judge in place of the model's."""
    measures = baseline.measures
    by_answer = labels_by_answer(measures.predicted, measures.labels, len(baseline.classes))
    with tempfile.TemporaryDirectory() as work:
        starts = []
        with progress(f"Scoring {file.name}", file.dataset.rows) as advance:
            for rows, encoded in encoding.stream(file.shards(embeddings=with_sets), lambda rows: rows, advance):
                own = baseline.decision.answers(encoded)
                judged = (
                    np.where(encoded.unanswered, UNKNOWN, own) if logged is None else logged[rows.start :][: len(own)]
                )
                arrays = {"probabilities": label_probabilities(encoded.logits, by_answer[own]), "predicted": judged}
                if with_sets:
                    parts = spans(*encoded.logits.shape)
                    made = [
                        (each.sets, each.automate) for each in (predict(encoded.take(span), baseline) for span in parts)
                    ]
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
