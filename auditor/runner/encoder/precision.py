"""Chooses a precision, and compares fp16 or int8 with fp32 on a sample of the rows before it is used."""

import platform
from collections.abc import Sequence

import numpy as np

from auditor.core import runtime
from auditor.core.messages import InputError
from auditor.core.phrases import percent
from auditor.core.progress import progress, say
from auditor.core.records.model import HiddenStateSpec, ModelOutputs
from auditor.core.records.rows import Rows
from auditor.core.settings import RunPlan
from auditor.core.thresholds import AUTO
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
    is_open = plan.source.kind == "none" and "precision" not in plan.given
    pays_off = rows >= INT8_FROM_ROWS and platform.machine() in ("x86_64", "AMD64")
    if is_open and pays_off and runtime.provider(plan.device) == runtime.CPU:
        return "int8"
    return plan.precision


def checked_fp16(
    exact: OnnxEncoder, half: OnnxEncoder, probes: Sequence[HiddenStateSpec], sample: Rows, decisions: Decisions
) -> OnnxEncoder:
    """Return the fp16 encoder. Refuse it if it moves predictions or vectors too far."""
    before, after = _outputs_of_both(exact, half, probes, sample, FP16_ROWS)
    if exact.info.classes:
        rows = len(before.logits)
        changed = int((decisions.predictions(before.logits) != decisions.predictions(after.logits)).any(axis=1).sum())
        fact = f"fp16 changes {changed:,} of {rows:,} predictions of {exact.info.name}"
        if changed > MOST_CHANGED * rows:
            template = f"--precision {fact}, and at most {MOST_CHANGED:.0%} may change. Use --precision fp32."
            raise InputError("precision_changes_predictions", template, rows=rows)
        say(fact)
    if fault := _vector_fault(before, after):
        template = f"--precision fp16 does not suit {exact.info.name}: $fault. Use --precision fp32."
        raise InputError("precision_moves_vectors", template, fault=fault)
    return half


def checked_int8(
    exact: OnnxEncoder, int8: OnnxEncoder, probes: Sequence[HiddenStateSpec], sample: Rows, decisions: Decisions
) -> OnnxEncoder:
    """Return the int8 encoder, with refinement if it is a classifier, or the fp32 one if int8 does not suit it."""

    def fall_back(reason: str) -> OnnxEncoder:
        say(f"Running in fp32, because int8 does not suit {exact.info.name}: {reason}.")
        return exact

    before, after = _outputs_of_both(exact, int8, probes, sample, BAND_ROWS if exact.info.classes else VECTOR_ROWS)
    if fault := _vector_fault(before, after):
        return fall_back(fault)
    if not exact.info.classes:
        return int8
    errors = np.abs(decisions.margins(after.logits) - decisions.margins(before.logits))
    # About one similar row in 800 has a larger error than any of 800. A smaller sample needs a wider band for that.
    band = float(errors.max()) * (BAND_ROWS / len(errors)) ** SMALL_SAMPLE_POWER
    share = float(decisions.are_close(after.logits, band).mean())
    fact = f"{percent(share)} of {len(errors):,} rows are within {band:.2g} logits of a decision"
    if share > MOST_REFINED:
        return fall_back(f"{fact}, where it could change the prediction")
    say(f"int8: {fact}. Such rows are encoded again in fp32.")
    return RefinedEncoder(int8.folder, exact, band, decisions, int8.batch_tokens)


def _outputs_of_both(
    exact: OnnxEncoder, reduced: OnnxEncoder, probes: Sequence[HiddenStateSpec], sample: Rows, most: int
) -> tuple[ModelOutputs, ModelOutputs]:
    """Return both encoders' outputs for up to `most` distinct rows, chosen whatever the order of the sample."""
    frame = sample.frame.select(key for key in ("text", "text_pair") if key in sample.frame).unique()
    frame = frame.sort(frame.columns)[np.linspace(0, len(frame), min(most, len(frame)), endpoint=False, dtype=int)]
    texts, pairs = frame["text"].to_list(), frame["text_pair"].to_list() if "text_pair" in frame else None
    with progress(f"Checking {reduced.info.precision} against fp32", 2 * len(texts)) as advance:
        return exact.encode(texts, pairs, probes, advance), reduced.encode(texts, pairs, probes, advance)


def _vector_fault(before: ModelOutputs, after: ModelOutputs) -> str | None:
    """Describe the first hidden state that a reduced precision moves too far, if there is one."""
    for probe, first in before.vectors.items():
        second = after.vectors[probe]
        lengths = np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
        cosine = float(np.mean((first * second).sum(axis=1) / np.maximum(lengths, 1e-30)))
        if cosine < LEAST_COSINE:
            return f"layer {probe.layer} has a mean cosine of {cosine:.3f} with fp32, and must reach {LEAST_COSINE}"
    return None
