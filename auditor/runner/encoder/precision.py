"""Chooses a precision, and compares fp16 or int8 with fp32 on a sample of the rows before it is used."""

import platform
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from auditor.core import runtime
from auditor.core.files import sha256_of
from auditor.core.messages import InputError
from auditor.core.phrases import percent
from auditor.core.progress import progress, say
from auditor.core.records.model import HiddenStateSpec
from auditor.core.records.rows import Array, Rows
from auditor.core.settings import DEFAULT_ENCODER, RunPlan
from auditor.core.thresholds import AUTO
from auditor.exporter.cache import cached
from auditor.runner.encoder.model import OnnxEncoder
from auditor.runner.encoder.refinement import Decisions, RefinedEncoder

FP16_ROWS, BAND_ROWS, VECTOR_ROWS = 2_000, 800, 32
"""The rows that are compared with fp32: for fp16, for a classifier in int8, and for a sentence encoder in int8."""
MOST_CHANGED = 0.01
"""The share of predictions that fp16 may change: half of the drop in coverage that an audit tolerates by default."""
SMALL_SAMPLE_POWER = 0.25
"""In resamples of three models' errors, this kept the changed predictions at 0.05% or less, from 30 rows up."""
MOST_REFINED = 0.3
"""Above this share of rows to encode again, int8 saves little or no time."""
LEAST_COSINE = 0.99
INT8_FROM_ROWS = 1_000
"""In a smaller file, int8 saves less time than it takes to prepare and check."""


def cross_validation_precision(plan: RunPlan, rows: int) -> str:
    """Return the precision in which to encode a file that calibrates itself."""
    if plan.precision == "int8" and AUTO in plan.threshold:
        say("Running in fp32, not in int8, because --threshold auto needs every row's exact logits.")
        return "fp32"
    is_ours = plan.source.kind == "none" and plan.encoder == DEFAULT_ENCODER
    pays_off = rows >= INT8_FROM_ROWS and platform.machine() in ("x86_64", "AMD64")
    if is_ours and pays_off and "precision" not in plan.given and runtime.provider(plan.device) == runtime.CPU:
        return "int8"
    return plan.precision


class Comparison(NamedTuple):
    """How a reduced precision's outputs differ from fp32's, on a sample of the rows."""

    exact_logits: Array
    reduced_logits: Array
    cosines: Array  # each hidden state's mean cosine with fp32

    @property
    def vector_fault(self) -> str | None:
        if (cosine := self.cosines.min(initial=1)) < LEAST_COSINE:
            return f"its vectors have a mean cosine of {cosine:.3f} with fp32's, and must reach {LEAST_COSINE}"
        return None


def compare_with_fp32(
    exact: OnnxEncoder, reduced: OnnxEncoder, probes: Sequence[HiddenStateSpec], sample: Rows, *, keep: bool
) -> Comparison:
    """Encode distinct rows of the sample with both encoders. With `keep`, the cache saves later runs that work."""
    precision = reduced.info.precision
    most = FP16_ROWS if precision == "fp16" else BAND_ROWS if exact.info.classes else VECTOR_ROWS
    frame = sample.frame.select(key for key in ("text", "text_pair") if key in sample.frame).unique()
    # Sorted, so that the outcome does not depend on the order of the file.
    frame = frame.sort(frame.columns)[np.linspace(0, len(frame), min(most, len(frame)), endpoint=False, dtype=int)]
    texts, pairs = frame["text"].to_list(), frame["text_pair"].to_list() if "text_pair" in frame else None

    def compare() -> Comparison:
        with progress(f"Checking {precision} against fp32", 2 * len(texts)) as advance:
            before, after = (encoder.encode(texts, pairs, probes, advance) for encoder in (exact, reduced))
        cosines = [_mean_cosine(before.vectors[probe], after.vectors[probe]) for probe in probes]
        return Comparison(before.logits, after.logits, np.array(cosines))

    if not keep:
        return compare()
    key = sha256_of(reduced.folder.name, reduced.provider, probes, texts, pairs)
    folder = cached(key, lambda target: np.savez(target / "comparison.npz", allow_pickle=False, **compare()._asdict()))
    with np.load(folder / "comparison.npz", allow_pickle=False) as arrays:
        return Comparison(**arrays)


def _mean_cosine(first: Array, second: Array) -> float:
    lengths = np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
    return float(np.mean((first * second).sum(axis=1) / np.maximum(lengths, 1e-30)))


def require_close_to_fp32(name: str, comparison: Comparison, decisions: Decisions) -> None:
    """Refuse a model in fp16 if that moves its predictions or vectors too far."""
    if decisions.classes:
        before, after = map(decisions.predictions, (comparison.exact_logits, comparison.reduced_logits))
        changed, rows = int((before != after).any(axis=1).sum()), len(before)
        fact = f"fp16 changes {changed:,} of {rows:,} predictions of {name}"
        if changed > MOST_CHANGED * rows:
            template = f"--precision {fact}, and at most {MOST_CHANGED:.0%} may change. Use --precision fp32."
            raise InputError("precision_changes_predictions", template, rows=rows)
        say(fact)
    if fault := comparison.vector_fault:
        template = f"--precision fp16 does not suit {name}: $fault. Use --precision fp32."
        raise InputError("precision_moves_vectors", template, fault=fault)


def int8_or_fp32(exact: OnnxEncoder, int8: OnnxEncoder, comparison: Comparison, decisions: Decisions) -> OnnxEncoder:
    """Return the int8 encoder, with refinement if it is a classifier, or the fp32 one if int8 does not suit it."""

    def fall_back(reason: str) -> OnnxEncoder:
        say(f"Running in fp32, because int8 does not suit {exact.info.name}: {reason}.")
        return exact

    if fault := comparison.vector_fault:
        return fall_back(fault)
    if not decisions.classes:
        return int8
    errors = np.abs(decisions.margins(comparison.reduced_logits) - decisions.margins(comparison.exact_logits))
    # About one similar row in 800 has a larger error than any of 800. A smaller sample needs a wider band for that.
    band = float(errors.max()) * (BAND_ROWS / len(errors)) ** SMALL_SAMPLE_POWER
    share = float(decisions.are_close(comparison.reduced_logits, band).mean())
    fact = f"{percent(share)} of {len(errors):,} rows are within {band:.2g} logits of a decision"
    if share > MOST_REFINED:
        return fall_back(f"{fact}, where it could change the prediction")
    say(f"int8: {fact}. Such rows are encoded again in fp32.")
    return RefinedEncoder(int8.folder, exact, band, decisions, int8.batch_tokens)
