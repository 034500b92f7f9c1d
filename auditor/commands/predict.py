"""`predict`: the sets and decisions that `run` would give, without labels and without a report."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow.parquet as pq

from auditor.auditing.opening import reading_inputs
from auditor.baseline.folder import BaselineFolder, open_baseline
from auditor.baseline.predict import prediction_table
from auditor.data.columns.sorted_scores import ScoreOrder
from auditor.data.files.sealed import UNSEALED, replacing_own
from auditor.data.survey import TEXT_SHARD_ROWS, DataFile, open_audited
from auditor.disclosure import Disclosure
from auditor.errors import InputError
from auditor.phrases import count, percent
from auditor.progress import Advance, progress, unwatched
from auditor.records.rows import Encoded, Rows
from auditor.report.words import columns_read
from auditor.scoring.pipeline import overlapped
from auditor.scoring.row_cache import RowCache
from auditor.settings import Settings

MARK = {b"confide-audit-predictions": b"1"}
"""The value is the format's version."""
WITHOUT_LABELS = dict.fromkeys(("label_column", "weight_column", "stratum_column", "prediction_column"), "")


def baseline_of(settings: Settings) -> BaselineFolder:
    if not settings.baseline:
        raise InputError("`predict` needs a baseline. Give --baseline, which `confide-audit calibrate` writes.")
    return open_baseline(Path(settings.baseline))


def without_labels(settings: Settings) -> Settings:
    return settings.model_copy(update={"labels": (), "slice_column": (), **WITHOUT_LABELS})


class LoadedBaseline:
    """A baseline in memory. Nothing changes it, so several threads may use it at once."""

    def __init__(self, folder: BaselineFolder, settings: Settings) -> None:
        self.folder, self.settings = folder, without_labels(folder.adopt(settings))
        self.encoding, self.baseline = self.folder.load(self.settings)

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
            raise InputError(f"A text is not valid Unicode: {error}. Mend it where it is decoded.") from None
        shards = (Rows(0, part) for part in frame.iter_slices(TEXT_SHARD_ROWS))
        return pl.concat(self._table(shard, self.encoding(shard)) for shard in shards).head(len(texts))

    def _table(self, rows: Rows, encoded: Encoded) -> pl.DataFrame:
        return prediction_table(Disclosure.of(self.settings).rows(rows.frame), encoded, self.baseline)


def predict(data: str, settings: Settings, out: Path) -> str:
    """Write the file, and return what to tell the user."""
    folder = baseline_of(settings)
    with reading_inputs(without_labels(settings), folder, data, with_slices=False) as safe:
        return _predict(data, LoadedBaseline(folder, safe), out)


def _predict(data: str, loaded: LoadedBaseline, out: Path) -> str:
    file = loaded.open(data)
    _check_target(out, [file.dataset.path, str(loaded.folder.folder)])
    marks = MARK | {b"confide-audit-baseline": loaded.folder.sha256.encode()} | UNSEALED
    counts, writers = Counter[str](), list[Any]()
    with (
        replacing_own(out, MARK, "file of predictions as `predict` wrote it") as draft,
        ExitStack() as closing,
        progress(f"Predicting {data}", file.dataset.rows) as advance,
    ):

        def write(table: pl.DataFrame) -> None:
            arrow = table.to_arrow()
            if not writers:
                schema = arrow.schema.with_metadata(marks)
                writers.append(closing.enter_context(pq.ParquetWriter(draft, schema, compression="zstd")))
            writers[0].write_table(arrow)
            counts.update(table.select(pl.col(pl.Boolean).sum(), rows=pl.len()).row(0, named=True))

        loaded.stream(file, write, advance, cached=True)
    told = [f"Wrote {out}: {count(counts['rows'], 'row')}, of which {counts['unfamiliar']:,} are unfamiliar."]
    if loaded.baseline.automation:
        told.append(f"{counts['automate']:,} ({percent(counts['automate'] / counts['rows'])}) need no person.")
    return " ".join(told) + f"\nColumns read: {columns_read(file.dataset.columns)}"


def _check_target(out: Path, inputs: list[str]) -> None:
    target = out.resolve()
    if out.suffix.lower() != ".parquet" or out.is_dir():
        raise InputError(
            f"{out}: predictions are written as one parquet file. Give --out a name that ends in .parquet."
        )
    for path in inputs:
        if target.is_relative_to(Path(path).resolve()) or fnmatch(str(target), path):
            raise InputError(f"Writing {out} would change {path}. Give --out another place.")
