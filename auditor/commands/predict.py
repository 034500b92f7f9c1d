"""`predict`: the sets and decisions that `run` would give, without labels and without a report."""

import json
from collections import Counter
from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import polars as pl
from polars import selectors

from auditor.auditing.redaction import reading_rows
from auditor.auditing.resolve import resolve
from auditor.core.configuration import make_settings
from auditor.core.disclosure import Disclosure
from auditor.core.messages import InputError, RowText
from auditor.core.phrases import count, percent
from auditor.core.progress import Advance, ignore_progress, progress
from auditor.core.records.rows import PREDICTION_SET, Encoded, Rows
from auditor.core.rules import RESET
from auditor.core.settings import RunPlan, Settings
from auditor.data.columns.score_checks import ScoreOrder
from auditor.data.files.sealed import UNSEALED, replacing_sealed
from auditor.data.opening import open_audited
from auditor.data.survey import TEXT_SHARD_ROWS, DataFile
from auditor.report.words import columns_read
from auditor.runner.baseline.folder import BaselineFolder, open_baseline
from auditor.runner.baseline.predict import SetColumns, prediction_table
from auditor.runner.baseline.single_label import FLAG_PREDICTOR
from auditor.runner.row_cache import RowCache
from auditor.runner.streaming import score_while_encoding
from auditor.runner.table_writer import TableWriter, to_arrow

MARK = {b"confide-audit-predictions": b"1"}  # parquet metadata, whose value is the format's version
LABEL_COLUMNS = ("label_column", "weight_column", "stratum_column", "prediction_column")


def resolve_prediction(settings: Settings, data: object = None) -> tuple[BaselineFolder, RunPlan]:
    """Return the baseline, and a plan that reads no labels. Alpha may differ, since it changes only the sets."""
    if not settings.baseline:
        template = "`predict` needs a baseline. Give --baseline, which `confide-audit calibrate` writes."
        raise InputError("baseline_needed", template)
    folder = open_baseline(Path(settings.baseline))
    unlabelled = settings.changed(labels=(), slice_column=(), require=RESET, **dict.fromkeys(LABEL_COLUMNS, ""))
    plan = resolve(unlabelled.changed(alpha=folder.method.alpha), data, folder)
    return folder, plan.changed(alpha=settings.alpha) if "alpha" in settings.given else plan


class LoadedBaseline:
    """A baseline in memory. Nothing changes it, so several threads may use it at once."""

    def __init__(self, folder: BaselineFolder, plan: RunPlan) -> None:
        self.folder, self.plan = folder, plan
        self.encoding, self.baseline = folder.load(plan)
        self.sets = SetColumns.of(self.baseline, alpha=plan.alpha, p_values=plan.p_values)

    def with_outputs(self, alpha: float | None, p_values: bool | None) -> "LoadedBaseline":
        """Return a baseline that shares the model, and gives these outputs. None leaves one as it is."""
        other = copy(self)
        if alpha is not None:
            other.sets = SetColumns.of(self.baseline, alpha=make_settings({"alpha": alpha}).alpha)
        other.sets = replace(other.sets, with_p_values=self.sets.with_p_values if p_values is None else p_values)
        return other

    def open(self, source: object) -> DataFile:
        """Open the data, and refuse it unless it has the kind of texts or logged scores that the baseline read."""
        file = open_audited(source, self.plan, self.baseline.classes)
        self.folder.shape.require(file, like="the baseline")
        return file

    def stream(
        self,
        file: DataFile,
        consume: Callable[[pl.DataFrame], object],
        advance: Advance = ignore_progress,
        cached: bool = False,
    ) -> None:
        """Pass each shard's predictions to `consume`. Scores that turn out to be sorted are refused at the end."""
        order = ScoreOrder(file.dataset)

        def shards() -> Iterator[Rows]:
            for rows in file.shards():
                order.add(rows)
                yield rows

        cached = cached and not self.plan.redact
        cache = RowCache(self.encoding, self.baseline, self.folder.sha256 if cached else None, self.plan.label_map)
        score_while_encoding(cache.stream(shards(), lambda rows: rows, advance), self._predictions, consume)
        order.refuse_sorted()

    def predict_texts(self, texts: list[Any]) -> pl.DataFrame:
        """Return the predictions for a list of texts, or of pairs if the model reads those. A text may be None."""
        if logged := self.plan.logits_column or self.plan.answer_column:
            template = "This baseline has no classifier to run. Give a table with the column $column."
            raise InputError("no_classifier", template, column=RowText(logged))
        names = ["text", "text_pair"] if self.folder.info.pairs else ["text"]
        placeholder = [""] * len(names)  # gives an empty list's result its columns
        rows = [text if isinstance(text, tuple | list) else (text,) for text in texts or [placeholder]]
        if not all(len(row) == len(names) and all(isinstance(text, str | None) for text in row) for row in rows):
            reads = "pairs of texts" if self.folder.info.pairs else "single texts"
            raise InputError("not_texts", f"This baseline's model reads {reads}. Give a list of those, or a table.")
        numbered = [(str(number), *row) for number, row in enumerate(rows)]
        try:
            frame = pl.DataFrame(numbered, dict.fromkeys(["id", *names], pl.String), orient="row")
        except UnicodeError as error:
            template = "A text is not valid Unicode: $cause. Fix it where it is decoded."
            raise InputError("invalid_unicode", template, cause=RowText.verbatim(error)) from None
        shards = (Rows(0, part) for part in frame.iter_slices(TEXT_SHARD_ROWS))
        return pl.concat(self._predictions(shard, self.encoding(shard)) for shard in shards).head(len(texts))

    def _predictions(self, rows: Rows, encoded: Encoded) -> pl.DataFrame:
        return prediction_table(Disclosure.of(self.plan).rows(rows.frame), encoded, self.baseline, self.sets)


def predict(data: str, settings: Settings, out: Path) -> str:
    """Write the file, and return what to tell the user."""
    folder, plan = resolve_prediction(settings, data)
    with reading_rows(plan):
        loaded = LoadedBaseline(folder, plan)
        file = loaded.open(data)
        _require_safe_output(out, [file.dataset.path, str(folder.folder)])
        metadata = {
            b"confide-audit-baseline": folder.sha256.encode(),
            b"confide-audit-alpha": repr(loaded.sets.alpha).encode(),
            b"confide-audit-classes": json.dumps(loaded.baseline.classes).encode(),
        }
        counts = Counter[str]()
        with (
            replacing_sealed(out, MARK, "a file of predictions from `predict`") as draft,
            TableWriter(draft, MARK | metadata | UNSEALED) as writer,
            progress(f"Predicting {data}", file.dataset.rows) as advance,
        ):

            def write(table: pl.DataFrame) -> None:
                writer.write(to_arrow(table))
                sizes = selectors.starts_with(PREDICTION_SET).list.len().cast(pl.Int64).sum()
                counts.update(table.select(pl.col(pl.Boolean).sum(), sizes, rows=pl.len()).row(0, named=True))

            loaded.stream(file, write, advance, cached=True)
    return "\n".join([*_summary_lines(out, counts, loaded), f"Columns read: {columns_read(file.dataset.columns)}"])


def _summary_lines(out: Path, counts: Counter[str], loaded: LoadedBaseline) -> list[str]:
    rows, keys = counts["rows"], [predictor.key for predictor in loaded.sets.predictors]
    lines = [f"Wrote {out}: {count(rows, 'row')}, of which {counts['unfamiliar']:,} are out-of-distribution."]
    if loaded.baseline.automation:
        lines.append(f"{counts['automate']:,} ({percent(counts['automate'] / rows)}) are automated.")
    sizes = ", ".join(f"{key} {counts[PREDICTION_SET + key] / rows:.2f}" for key in keys)
    if loaded.folder.info.multi_label:
        scores = "credibility comes from the k-NN distance, and confidence from the odds of the least certain label"
    else:
        scores = f"credibility and confidence come from {FLAG_PREDICTOR}"
    lines.append(f"Mean set size at alpha {loaded.sets.alpha:g}: {sizes}.")
    return [*lines, f"prediction_set comes from {keys[0]}; {scores}."]


def _require_safe_output(out: Path, inputs: list[str]) -> None:
    target = out.resolve()
    if out.suffix.lower() != ".parquet" or out.is_dir():
        template = "$out: predictions are written as one parquet file. Give --out a name that ends in .parquet."
        raise InputError("output_format", template, out=out)
    for path in inputs:
        if target.is_relative_to(Path(path).resolve()) or fnmatch(str(target), path):
            template = "Writing $out would change $path. Give --out another place."
            raise InputError("output_overlaps_input", template, out=out, path=path)
