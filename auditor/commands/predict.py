"""`predict`: the sets and decisions that `run` would give, without labels and without a report."""

import json
from collections import Counter
from collections.abc import Callable, Iterator
from copy import copy
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import polars as pl
from polars import selectors

from auditor.auditing.opening import reading_inputs
from auditor.core.disclosure import Disclosure
from auditor.core.errors import InputError
from auditor.core.phrases import count, percent
from auditor.core.progress import Advance, progress, unwatched
from auditor.core.records.rows import PREDICTION_SET, Encoded, Rows
from auditor.core.settings import Settings
from auditor.data.columns.sorted_scores import ScoreOrder
from auditor.data.files.sealed import UNSEALED, replacing_own
from auditor.data.survey import TEXT_SHARD_ROWS, DataFile, open_audited
from auditor.report.words import columns_read
from auditor.runner.baseline.fit import FLAG_PREDICTOR
from auditor.runner.baseline.folder import BaselineFolder, open_baseline
from auditor.runner.baseline.predict import prediction_table
from auditor.runner.baseline.sets import SetColumns
from auditor.runner.pipeline import overlapped
from auditor.runner.row_cache import RowCache
from auditor.runner.table_writer import TableWriter, to_arrow

MARK = {b"confide-audit-predictions": b"1"}
"""The value is the format's version."""
WITHOUT_LABELS = dict.fromkeys(("label_column", "weight_column", "stratum_column", "prediction_column"), "")


def baseline_of(settings: Settings) -> BaselineFolder:
    if not settings.baseline:
        raise InputError("`predict` needs a baseline. Give --baseline, which `confide-audit calibrate` writes.")
    return open_baseline(Path(settings.baseline))


def without_labels(settings: Settings) -> Settings:
    return settings.model_copy(update={"labels": (), "slice_column": (), **WITHOUT_LABELS})


def at_frozen_alpha(settings: Settings, folder: BaselineFolder) -> Settings:
    return settings.model_copy(update={"alpha": folder.method.alpha})


class LoadedBaseline:
    """A baseline in memory. Nothing changes it, so several threads may use it at once."""

    def __init__(self, folder: BaselineFolder, settings: Settings) -> None:
        """The settings may ask for another alpha than the baseline's, since that changes only the sets."""
        self.folder, self.settings = folder, without_labels(folder.adopt(at_frozen_alpha(settings, folder)))
        self.encoding, self.baseline = self.folder.load(self.settings)
        alpha = settings.alpha if "alpha" in settings.model_fields_set else None
        self.sets = SetColumns.of(self.baseline, alpha=alpha, p_values=settings.p_values)

    def with_outputs(self, alpha: float, p_values: bool) -> "LoadedBaseline":
        """Return a baseline that shares the model, and gives these outputs."""
        if (alpha, p_values) == (self.sets.alpha, self.sets.with_p_values):
            return self
        other = copy(self)
        other.sets = SetColumns.of(self.baseline, alpha=alpha, p_values=p_values)
        return other

    def open(self, source: object) -> DataFile:
        file = open_audited(source, self.settings, self.baseline.classes)
        self.folder.shape.require(file, like="the baseline")
        return file

    def stream(
        self,
        file: DataFile,
        take: Callable[[pl.DataFrame], object],
        advance: Advance = unwatched,
        *,
        cached: bool = False,
    ) -> None:
        """In one pass over the file. What only all its rows show is refused at the end."""
        order = ScoreOrder(file.dataset)

        def shards() -> Iterator[Rows]:
            for rows in file.shards():
                order.add(rows)
                yield rows

        cached = cached and not self.settings.redact
        cache = RowCache(self.encoding, self.baseline, self.folder.sha256 if cached else None, self.settings.label_map)
        overlapped(cache.stream(shards(), lambda rows: rows, advance), self._table, take)
        order.refuse_sorted()

    def of_texts(self, texts: list[Any]) -> pl.DataFrame:
        """Each is a text or None or, for a model of pairs, two of those."""
        if logged := self.settings.logits_column or self.settings.answer_column:
            raise InputError(f'This baseline has no classifier to run. Give a table with the column "{logged}".')
        names = ["text", "text_pair"] if self.folder.info.pairs else ["text"]
        rows = [each if isinstance(each, tuple | list) else (each,) for each in texts or [[""] * len(names)]]
        if not all(len(row) == len(names) and all(isinstance(each, str | None) for each in row) for row in rows):
            reads = "pairs of texts" if names[1:] else "single texts"
            raise InputError(f"This baseline's model reads {reads}. Give a list of those, or a table.")
        numbered = [(str(number), *row) for number, row in enumerate(rows)]
        try:
            frame = pl.DataFrame(numbered, dict.fromkeys(["id", *names], pl.String), orient="row")
        except UnicodeError as error:
            raise InputError(f"A text is not valid Unicode: {error}. Fix it where it is decoded.") from None
        shards = (Rows(0, part) for part in frame.iter_slices(TEXT_SHARD_ROWS))
        return pl.concat(self._table(shard, self.encoding(shard)) for shard in shards).head(len(texts))

    def _table(self, rows: Rows, encoded: Encoded) -> pl.DataFrame:
        return prediction_table(Disclosure.of(self.settings).rows(rows.frame), encoded, self.baseline, self.sets)


def predict(data: str, settings: Settings, out: Path) -> str:
    """Write the file, and return what to tell the user."""
    folder = baseline_of(settings)
    with reading_inputs(without_labels(at_frozen_alpha(settings, folder)), folder, data, with_slices=False) as safe:
        return _predict(data, LoadedBaseline(folder, settings.model_copy(update={"id_column": safe.id_column})), out)


def _predict(data: str, loaded: LoadedBaseline, out: Path) -> str:
    file = loaded.open(data)
    _check_target(out, [file.dataset.path, str(loaded.folder.folder)])
    described = {
        b"confide-audit-baseline": loaded.folder.sha256.encode(),
        b"confide-audit-alpha": repr(loaded.sets.alpha).encode(),
        b"confide-audit-classes": json.dumps(loaded.baseline.classes).encode(),
    }
    counts = Counter[str]()
    with (
        replacing_own(out, MARK, "a file of predictions from `predict`") as draft,
        TableWriter(draft, MARK | described | UNSEALED) as writer,
        progress(f"Predicting {data}", file.dataset.rows) as advance,
    ):

        def write(table: pl.DataFrame) -> None:
            writer.write(to_arrow(table))
            sizes = selectors.starts_with(PREDICTION_SET).list.len().cast(pl.Int64).sum()
            counts.update(table.select(pl.col(pl.Boolean).sum(), sizes, rows=pl.len()).row(0, named=True))

        loaded.stream(file, write, advance, cached=True)
    return "\n".join([*_summary(out, counts, loaded), f"Columns read: {columns_read(file.dataset.columns)}"])


def _summary(out: Path, counts: Counter[str], loaded: LoadedBaseline) -> list[str]:
    rows, predictors = counts["rows"], loaded.sets.predictors
    lines = [f"Wrote {out}: {count(rows, 'row')}, of which {counts['unfamiliar']:,} are out-of-distribution."]
    if loaded.baseline.automation:
        lines.append(f"{counts['automate']:,} ({percent(counts['automate'] / rows)}) are automated.")
    sizes = ", ".join(f"{each.key} {counts[PREDICTION_SET + each.key] / rows:.2f}" for each in predictors)
    if loaded.folder.info.multi_label:
        scores = "credibility comes from the k-NN distance, and confidence from the odds of the least certain label"
    else:
        scores = f"credibility and confidence come from {FLAG_PREDICTOR}"
    return [
        *lines,
        f"Mean set size at alpha {loaded.sets.alpha:g}: {sizes}.",
        f"prediction_set comes from {predictors[0].key}; {scores}.",
    ]


def _check_target(out: Path, inputs: list[str]) -> None:
    target = out.resolve()
    if out.suffix.lower() != ".parquet" or out.is_dir():
        raise InputError(
            f"{out}: predictions are written as one parquet file. Give --out a name that ends in .parquet."
        )
    for path in inputs:
        if target.is_relative_to(Path(path).resolve()) or fnmatch(str(target), path):
            raise InputError(f"Writing {out} would change {path}. Give --out another place.")
