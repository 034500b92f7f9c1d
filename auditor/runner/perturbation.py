"""Perturbs a sample of rows, and predicts them again. No cache is used, so nothing is kept of a perturbed text."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from polars import selectors

from auditor.core.perturbations import KINDS
from auditor.core.progress import progress
from auditor.core.records.rows import SLICE, Array, Rows
from auditor.data.identity_terms import IdentityTerms
from auditor.data.keys import uniform_draws
from auditor.data.perturbations import Perturber
from auditor.data.survey import TEXT_SHARD_ROWS, DataFile
from auditor.data.texts import unshared
from auditor.runner.baseline.chunks import spans
from auditor.runner.baseline.multi_label import AnyBaseline
from auditor.runner.baseline.predict import name_lists
from auditor.runner.baseline.selection import EncodedRows
from auditor.runner.encoder.encoding import Encoding
from auditor.stats.stability import SUMMED

TEXTS = selectors.by_name("text", "text_pair", require_all=False)
ORIGINAL = "original_"
"""The prefix of the columns that describe a row as it was."""


def smallest_draws(draws: Array, size: int) -> Array:
    """Return the indices of up to `size` of the smallest draws, the smallest first."""
    chosen = np.argpartition(draws, size)[:size] if size < len(draws) else np.arange(len(draws))
    return np.asarray(chosen[np.argsort(draws[chosen])])


def draw_sample(keys: Array, size: int, weights: Array | None, also_among: Array | None = None) -> pl.DataFrame:
    """Return an even sample of the rows with these keys. It does not depend on their order, or on the model.

    Each has its `index`, a `seed`, its place in the draw (`trial`), the first trial with the same text (`repeat_of`),
    and the number of rows that it stands for (`weight`). A second sample of the indices `also_among` has the weight 0.
    """
    draws = uniform_draws(keys, "perturb")
    chosen = smallest_draws(draws, size)
    stands_for = np.full(len(chosen), len(keys) / len(chosen))
    if weights is not None:
        stands_for *= weights[chosen] / min(weights.mean(), 1)
    if also_among is not None:
        further = also_among[smallest_draws(draws[also_among], size)]
        chosen = np.append(chosen, further[~np.isin(further, chosen)])
    columns = {"index": chosen, "seed": (draws[chosen] * 2**53).astype(np.int64), "key": keys[chosen]}
    sample = pl.DataFrame(columns).with_columns(
        trial=pl.int_range(pl.len()), weight=np.pad(stands_for, (0, len(chosen) - len(stands_for)))
    )
    return sample.with_columns(repeat_of=pl.min("trial").over("key")).drop("key")


@dataclass(frozen=True)
class PerturbedPredictor:
    encoding: Encoding
    terms: IdentityTerms

    def __call__(
        self, file: DataFile, sample: pl.DataFrame, scored_by: Sequence[tuple[AnyBaseline, Array]]
    ) -> pl.DataFrame:
        """Return a line for each kind and each row whose text it changes, with the prediction for the new text.

        The sample's rows have their `row`, `truncated` and `original_predicted`. `scored_by` has each one's baseline.
        """
        parts = [
            unshared(rows.frame.select("id", TEXTS.fill_null(""), selectors.starts_with(SLICE))).with_columns(row=row)
            for row, rows in file.rows_at(sample["row"].sort().to_numpy())
        ]
        rows, lines = sample.join(pl.concat(parts), on="row", maintain_order="left"), list[pl.DataFrame]()
        with progress(f"Perturbing {file.name}", rows.height) as advance:
            for baseline, numbers in scored_by:
                for part in rows.filter(pl.col("row").is_in(numbers)).iter_slices(TEXT_SHARD_ROWS // len(KINDS)):
                    lines += self._predict(self._perturb(part), baseline)
                    advance(part.height)
        table = pl.concat(lines).filter("differs").drop("differs", "seed", "truncated", "index")
        table = table.with_columns(changed=pl.col("predicted") != pl.col(ORIGINAL + "predicted"))
        first = ["row", "id", "kind", *table.select(TEXTS).columns, "predicted", "changed"]
        return table.sort(pl.col("kind").cast(pl.Enum(list(KINDS))), "trial").select(*first, selectors.exclude(first))

    def _perturb(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Return the lines whose text `differs`, and always the first, so that even no change gives typed columns."""
        assert self.encoding.text_limit is not None
        perturb, texts, lines = Perturber(self.terms, self.encoding.text_limit), rows.select(TEXTS), []
        originals = list(zip(texts.rows(), rows["seed"], rows["truncated"], strict=True))
        for kind in KINDS:
            perturbed = [perturb(kind, row, seed, truncated=truncated) for row, seed, truncated in originals]
            columns = pl.DataFrame(perturbed, texts.schema, orient="row")
            lines.append(rows.with_columns(TEXTS.name.prefix(ORIGINAL), *columns, kind=pl.lit(kind)))
        differs = pl.any_horizontal(pl.col(name) != pl.col(ORIGINAL + name) for name in texts.columns)
        return pl.concat(lines).with_columns(differs=differs).filter(pl.col("differs") | (pl.int_range(pl.len()) == 0))

    def _predict(self, lines: pl.DataFrame, baseline: AnyBaseline) -> Iterator[pl.DataFrame]:
        """Yield the lines with their predictions. One is `caught` unless it is unflagged, and alone in its set."""
        encoded = self.encoding(Rows(0, lines.select(TEXTS)))
        rivals = pl.concat_list("predicted").list.set_symmetric_difference("prediction_set")
        for span in spans(*encoded.logits.shape):
            prediction = baseline.predict_rows(encoded.take(span))
            flagged = pl.Series(prediction.flags.unfamiliar | prediction.flags.ambiguous)
            yield (
                lines[span]
                .with_columns(
                    predicted=prediction.names(lines[span]),
                    prediction_set=name_lists(prediction.sets, baseline.classes),
                )
                .with_columns(caught=(rivals.list.len() > 0) | flagged)
            )

    def of_calibration(self, file: DataFile, rows: EncodedRows, baseline: AnyBaseline, size: int) -> pl.DataFrame:
        """Return what a baseline keeps of its perturbed calibration rows, which is no text."""
        sample = draw_sample(rows.keys, size, rows.weights if baseline.is_weighted else None)
        predicted = baseline.calibration_columns()["predicted"].alias(ORIGINAL + "predicted")
        facts = rows.frame.select("row", predicted, truncated=rows.encoded.truncated)
        sample = sample.hstack(facts[sample["index"]])
        return self(file, sample, [(baseline, sample["row"].to_numpy())]).select(SUMMED)
