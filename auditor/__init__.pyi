# Written by tests/support/api_stub.py from auditor/api.py and auditor/core/settings.py. Change those, and run it again.
from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from pathlib import Path
from typing import Literal

from auditor.api import Audit, Comparison, Data, Model, PooledStatement
from auditor.commands.verify.differences import Verification

__all__ = [
    "Audit",
    "Comparison",
    "Model",
    "PooledStatement",
    "Verification",
    "audit",
    "calibrate",
    "compare",
    "export",
    "load",
    "pool",
    "review",
    "sample",
    "verify",
]

def audit(
    data: Data,
    *,
    config: str | Path | None = None,
    baseline: str | Path | None = None,
    model: str | Path | None = None,
    reference: Data | None = None,
    calibration: Data | None = None,
    logits_column: str | None = None,
    classes: str | Sequence[str] | None = None,
    require: str | Sequence[str] | None = None,
    labels: Data | Sequence[Data] | None = None,
    text_column: str | None = None,
    label_column: str | None = None,
    prediction_column: str | None = None,
    slice_column: str | Sequence[str] | None = None,
    perturb: bool | None = None,
    p_values: bool | None = None,
    history: str | Path | None = None,
    period: str | date | None = None,
    redact: bool | None = None,
    device: str | None = None,
    no_pdf: bool | None = None,
    out: str | Path | None = None,
    encoder: str | Path | None = None,
    review_budget: int | None = None,
    fail_on: Literal["fail", "warn", "never"] | None = None,
    model_owner: str | None = None,
    model_version: str | None = None,
    sampling: str | None = None,
    ray: str | None = None,
    perturb_rows: int | None = None,
    identity_terms: str | Path | None = None,
    text_pair_column: str | None = None,
    id_column: str | None = None,
    single_score: Literal["probability", "logit", "log-probability"] | None = None,
    embedding_column: str | None = None,
    answer_column: str | None = None,
    confidence_column: str | None = None,
    multi_label: bool | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    label_map: Mapping[str, str] | None = None,
    split: str | None = None,
    weight_column: str | None = None,
    stratum_column: str | None = None,
    tolerance: float | None = None,
    false_alarm_rate: float | None = None,
    severity: Mapping[str, str] | None = None,
    critical_classes: str | Sequence[str] | None = None,
    min_rows: int | None = None,
    labels_optional: bool | None = None,
    tuned_on: str | Path | None = None,
    calibration_weight_column: str | None = None,
    layer: int | str | None = None,
    pooling: Literal["mean", "first", "last", "flatten"] | None = None,
    max_length: int | None = None,
    precision: Literal["fp32", "fp16", "int8"] | None = None,
    alpha: float | None = None,
    predictors: str | Sequence[str] | None = None,
    k: int | None = None,
    metric: Literal["cosine", "mahalanobis"] | None = None,
    pca: bool | None = None,
    temperature: float | None = None,
    correct_only: bool | None = None,
    gamma: float | None = None,
    raps_penalty: float | None = None,
    raps_free_ranks: int | None = None,
    max_reference: int | None = None,
    threshold: float | str | Sequence[float | str] | Mapping[str, float] | None = None,
    max_error: float | str | None = None,
    batch_tokens: int | None = None,
    trust_remote_code: bool | None = None,
    waivers: Sequence[Mapping[str, object]] | None = None,
) -> Audit:
    """Audit the data, write the audit folder, and return the result."""

def calibrate(
    calibration: Data | None = None,
    *,
    out: str | Path = "baseline",
    config: str | Path | None = None,
    model: str | Path | None = None,
    reference: Data | None = None,
    logits_column: str | None = None,
    classes: str | Sequence[str] | None = None,
    alpha: float | None = None,
    predictors: str | Sequence[str] | None = None,
    layer: int | str | None = None,
    threshold: float | str | Sequence[float | str] | Mapping[str, float] | None = None,
    max_error: float | str | None = None,
    require: str | Sequence[str] | None = None,
    text_column: str | None = None,
    label_column: str | None = None,
    weight_column: str | None = None,
    labels: Data | Sequence[Data] | None = None,
    slice_column: str | Sequence[str] | None = None,
    supersedes: str | Path | None = None,
    reason: str | None = None,
    redact: bool | None = None,
    device: str | None = None,
    tuned_on: str | Path | None = None,
    text_pair_column: str | None = None,
    id_column: str | None = None,
    single_score: Literal["probability", "logit", "log-probability"] | None = None,
    embedding_column: str | None = None,
    answer_column: str | None = None,
    confidence_column: str | None = None,
    prediction_column: str | None = None,
    multi_label: bool | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    label_map: Mapping[str, str] | None = None,
    tolerance: float | None = None,
    false_alarm_rate: float | None = None,
    severity: Mapping[str, str] | None = None,
    critical_classes: str | Sequence[str] | None = None,
    min_rows: int | None = None,
    labels_optional: bool | None = None,
    perturb: bool | None = None,
    perturb_rows: int | None = None,
    identity_terms: str | Path | None = None,
    catch_drop: float | None = None,
    encoder: str | Path | None = None,
    pooling: Literal["mean", "first", "last", "flatten"] | None = None,
    max_length: int | None = None,
    precision: Literal["fp32", "fp16", "int8"] | None = None,
    k: int | None = None,
    metric: Literal["cosine", "mahalanobis"] | None = None,
    pca: bool | None = None,
    temperature: float | None = None,
    correct_only: bool | None = None,
    gamma: float | None = None,
    raps_penalty: float | None = None,
    raps_free_ranks: int | None = None,
    max_reference: int | None = None,
    batch_tokens: int | None = None,
    trust_remote_code: bool | None = None,
) -> Path:
    """Calibrate the conformal predictors on labelled rows that the model was never trained on.

    Returns the baseline's folder, which `audit`, `load` and `sample` take as `baseline`."""

def compare(
    old: str | Path | Audit,
    new: str | Path | Audit,
    *,
    out: str | Path | None = None,
    margin: float = 0.01,
    no_pdf: bool = False,
) -> Comparison:
    """Decide whether a candidate may replace the approved model, from their audits of the same rows.

    `margin` is the drop in accuracy that is allowed. Writes the comparison's folder, and returns the result."""

def export(
    model: str | Path,
    *,
    out: str | Path = "onnx",
    layer: int | str | Sequence[int | str] | None = None,
    config: str | Path | None = None,
    classes: str | Sequence[str] | None = None,
    pooling: Literal["mean", "first", "last", "flatten"] | None = None,
    max_length: int | None = None,
    trust_remote_code: bool | None = None,
    precision: Literal["fp32", "fp16", "int8"] | None = None,
    device: str | None = None,
    batch_tokens: int | None = None,
) -> Path:
    """Export a classifier to ONNX, and return the folder, which the other functions take as `model`.

    The graph gets a hidden-state output for each `layer`: a block's number, "last", "all", or a sub-module's name."""

def load(
    baseline: str | Path,
    *,
    config: str | Path | None = None,
    alpha: float | None = None,
    p_values: bool | None = None,
    text_column: str | None = None,
    id_column: str | None = None,
    split: str | None = None,
    redact: bool | None = None,
    device: str | None = None,
    text_pair_column: str | None = None,
    label_column: str | None = None,
    logits_column: str | None = None,
    single_score: Literal["probability", "logit", "log-probability"] | None = None,
    embedding_column: str | None = None,
    answer_column: str | None = None,
    confidence_column: str | None = None,
    prediction_column: str | None = None,
    slice_column: str | Sequence[str] | None = None,
    multi_label: bool | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    classes: str | Sequence[str] | None = None,
    label_map: Mapping[str, str] | None = None,
    batch_tokens: int | None = None,
    trust_remote_code: bool | None = None,
) -> Model:
    """Load a baseline once, and return a `Model` to predict with many times."""

def pool(
    audits: str | Path | Audit | Iterable[str | Path | Audit],
    *,
    out: str | Path = "statement",
    require: str | Iterable[str] = (),
    no_pdf: bool = False,
) -> PooledStatement:
    """Combine audits into one statement, write its folder, and return it. `require` adds rules to the audits' own."""

def review(
    audit: str | Path | Audit,
    sheet: Data,
    *,
    out: str | Path = "corrected.parquet",
    new_class: str | Sequence[str] = (),
    data: Data | None = None,
    labels: Data | Sequence[Data] | None = None,
) -> Path:
    """Import a filled review sheet or recheck, and return the path of a copy of the data with the corrected labels.

    `new_class` names the labels in a recheck that are no class yet. Give `data` and the audit's `labels` if they have
    moved, or if `audit` is the folder of an audit of in-memory tables."""

def sample(
    data: Data | Audit,
    *,
    rows: int | None = None,
    out: str | Path | None = None,
    config: str | Path | None = None,
    baseline: str | Path | None = None,
    require: str | Sequence[str] | None = None,
    labels: Data | Sequence[Data] | None = None,
    text_column: str | None = None,
    id_column: str | None = None,
    split: str | None = None,
    redact: bool | None = None,
    device: str | None = None,
    text_pair_column: str | None = None,
    label_column: str | None = None,
    logits_column: str | None = None,
    single_score: Literal["probability", "logit", "log-probability"] | None = None,
    embedding_column: str | None = None,
    answer_column: str | None = None,
    confidence_column: str | None = None,
    prediction_column: str | None = None,
    slice_column: str | Sequence[str] | None = None,
    multi_label: bool | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    classes: str | Sequence[str] | None = None,
    label_map: Mapping[str, str] | None = None,
    batch_tokens: int | None = None,
    trust_remote_code: bool | None = None,
) -> Path:
    """Choose rows to label, and return the sheet's path. Once it is filled in, `audit` takes it among its `labels`.

    From data, that is 400 rows in to-label.xlsx by default. From an audit or its folder, it is a recheck of its labels:
    by default 100 rows in recheck.xlsx."""

def verify(
    folder: str | Path | Audit | Comparison | PooledStatement,
    *,
    expect: str | None = None,
    data: Data | None = None,
    labels: Data | Sequence[Data] | None = None,
    reference: Data | None = None,
    baseline: str | Path | None = None,
    history: str | Path | None = None,
) -> Verification:
    """Check the files of an audit, a comparison or a statement, and recompute its verdict.

    The result is true only if everything was checked and matches. `expect` is the manifest's SHA-256. The other
    keywords give an input that has moved, or that was an in-memory table."""
