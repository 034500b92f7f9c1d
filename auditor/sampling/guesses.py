"""The model's guesses for a file of any size. They are made once, and kept on disk for the passes that follow."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from pathlib import Path

import numpy as np
from scipy.special import softmax

from auditor.baseline.chunks import spans
from auditor.baseline.fit import Baseline
from auditor.baseline.predict import predict
from auditor.findings.rates import period_of
from auditor.inputs.encoding import Encoding
from auditor.inputs.survey import SurveyedDataset
from auditor.progress import progress
from auditor.records.rows import SLICE, Array
from auditor.rules import Rule
from auditor.sampling.chances import Guesses, Passes, Question


@contextmanager
def guessed(file: SurveyedDataset, encoding: Encoding, baseline: Baseline, *, with_sets: bool) -> Iterator[Passes]:
    with tempfile.TemporaryDirectory() as work:
        starts = []
        with progress(f"Scoring {file.name}", file.dataset.rows) as advance:
            for rows, encoded in encoding.stream(file.shards(embeddings=with_sets), lambda rows: rows, advance):
                arrays = {"probabilities": softmax(encoded.logits, axis=1), "predicted": encoded.predicted}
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


def questions_of(rules: list[Rule], file: SurveyedDataset, classes: list[str]) -> list[Question]:
    groups: dict[str | None, Array] = {None: np.broadcast_to(0, file.dataset.rows)}
    for name in {rule.by for rule in rules if rule.by}:
        column = file.survey.columns[SLICE + name]
        values = column.values
        if name in file.survey.date_columns:
            first_day = period_of(values)
            values = [str(first_day(date.fromisoformat(day))) for day in values]
        groups[name] = np.unique([*values, ""], return_inverse=True)[1][column.codes]
    return [Question(rule, rule.labels(classes), groups[rule.by]) for rule in rules]
