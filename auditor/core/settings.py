"""Every option, declared once for the command line, confide-audit.toml and the Python API."""

import codecs
import re
from dataclasses import fields
from typing import Annotated, Literal, TypeVar

from pydantic import BeforeValidator, Field, field_validator

from auditor.core.policy import Policy
from auditor.core.prediction_source import PredictionSource
from auditor.core.setting_types import (
    AsText,
    Listed,
    Lower,
    Names,
    OptionalTable,
    OptionalText,
    Options,
    Pairs,
    Several,
    Share,
    Table,
    Text,
    option,
)
from auditor.core.thresholds import threshold_texts

CONFIG_FILE = "confide-audit.toml"
SCORES = (
    *("knn", "entmax", "sparsemax", "log-margin", "opt-entmax"),
    *("lac", "raps", "nm1", "nm2", "1nn", "joint", "consensus"),
)
CALIBRATIONS = ("pooled", "classwise", "clustered")
T = TypeVar("T", bound=Options)
DEFAULT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


class Sources(Options):
    """Where the model and the trusted rows come from."""

    title = "Model, reference and calibration rows"
    model: OptionalText = option(
        None, "MODEL", "The classifier: a hub name, a checkpoint folder, or an ONNX folder or file."
    )
    reference: OptionalTable = option(
        None, "DATA", "Labelled rows in which k-NN looks for neighbours, usually the training set."
    )
    calibration: OptionalTable = option(
        None, "DATA", "Labelled rows that the model was never trained on. They calibrate the predictors."
    )
    tuned_on: Text = option(None, "FILE", "The list of rows that `tune` used. They are left out of calibration.")


class Graph(Options):
    """What the exported graph computes. A baseline freezes these."""

    title = "The exported graph"
    layer: str = option(
        "last",
        "LAYER",
        "The hidden state for k-NN: a block's number (0 is the embeddings), last, softmax, or a sub-module's name.",
    )
    pooling: Annotated[Literal["mean", "first", "last", "flatten"], Lower] = option(
        "mean", None, "How token states become one vector. A decoder uses its last token unless you give this."
    )
    max_length: int | None = option(
        None, "TOKENS", "Truncate each text to this many tokens. Default: the model's own limit.", ge=8
    )
    precision: Annotated[Literal["fp32", "fp16", "int8"], Lower] = option(
        "fp32",
        None,
        "The numeric precision of the encoder. int8 repeats in fp32 the rows that are close to a decision. A label "
        "audit with the default encoder uses int8 on an x86-64 CPU, from 1,000 rows, unless you give this.",
    )


class Method(Graph):
    """How rows become prediction sets. A baseline freezes these."""

    title = "Conformal method (frozen by a baseline)"
    alpha: float = option(
        0.1, "ALPHA", "The miscoverage level: 0.1 gives prediction sets with 90% coverage.", gt=0, lt=1
    )
    predictors: Names = option(
        ("knn", "entmax"),
        "NAMES",
        "The conformal predictors, each as SCORE or as SCORE/pooled, /classwise or /clustered. The first gives "
        "prediction_set. Credibility and confidence always come from k-NN.",
    )
    k: int = option(10, "N", "The number of neighbours that the k-NN score averages.", ge=1, le=256)
    metric: Annotated[Literal["cosine", "mahalanobis"], Lower] = option("cosine", None, "The distance between vectors.")
    pca: bool = option(False, None, "Reduce the vectors by PCA to 95% of their variance.")
    temperature: float = option(1.0, "T", "The temperature of the softmax layer.", gt=0)
    correct_only: bool = option(
        True, None, "Take neighbours only from reference rows that the model predicts correctly."
    )
    gamma: float = option(1.5, "GAMMA", "The sparsity of entmax, above 1 and at most 2.", gt=1, le=2)
    raps_penalty: float = option(0.01, "PENALTY", "What the RAPS score adds for each rank past the free ones.", ge=0)
    raps_free_ranks: int = option(5, "N", "The number of ranks that the RAPS score does not penalise.", ge=0)
    max_reference: int | None = option(None, "ROWS", "Sample the reference rows, by class, down to this many.", ge=2)
    threshold: Annotated[tuple[str, ...], BeforeValidator(threshold_texts)] = option(
        (),
        "PROBABILITY",
        "The decision threshold of a binary or multi-label model. NAME=0.2 sets one class's, and auto chooses a "
        "threshold that meets the rules.",
    )
    max_error: Share = option(
        None,
        "SHARE",
        "Selective prediction: automate as many rows as possible with at most this error rate, such as 5%.",
        gt=0,
        le=0.5,
    )

    @field_validator("predictors")
    @classmethod
    def _full_names(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        full: list[str] = []
        for name in names:
            score, _, kind = name.lower().partition("/")
            if score not in SCORES or kind not in ("", *CALIBRATIONS):
                raise ValueError(f"choose from {', '.join(SCORES)}, alone or with /{', /'.join(CALIBRATIONS)}")
            full += [f"{score}/{each}" for each in ([kind] if kind else CALIBRATIONS[:2])]
        if not full:
            raise ValueError("name at least one predictor")
        return tuple(dict.fromkeys(full))

    @property
    def pairs(self) -> list[tuple[str, str]]:
        """Each predictor's score and calibration."""
        return [(score, kind) for score, _, kind in (name.partition("/") for name in self._full_names(self.predictors))]


class Columns(Options):
    """How a data file is read."""

    title = "Columns"
    text_column: str | None = option(
        None, "COLUMN", "The column of texts, or several to join, as a,b. Default: found by its name."
    )
    text_pair_column: str | None = option(None, "COLUMN", "The column of second texts, for a model of text pairs.")
    label_column: str | None = option(
        None,
        "COLUMN",
        "The column of true labels, or one for each label, as a,b,c or is_*. Default: found by its name.",
    )
    id_column: str | None = option(None, "COLUMN", "The column of row ids. Default: id, or else the row's number.")
    logits_column: str | None = option(
        None, "COLUMN", "Logged scores to use in place of a model: one column, or one for each class, as a,b,c or p_*."
    )
    single_score: Annotated[Literal["probability", "logit", "log-probability"] | None, Lower] = option(
        None, None, "How to read a binary or multi-label score. Default: judged by its values."
    )
    embedding_column: str | None = option(None, "COLUMN", "Logged embeddings, to use with --logits-column.")
    answer_column: str | None = option(
        None, "COLUMN", "Logged predictions of a classifier that gives no scores, to use in place of a model."
    )
    confidence_column: str | None = option(
        None, "COLUMN", "That classifier's stated confidence, to use with --answer-column."
    )
    prediction_column: str | None = option(
        None, "COLUMN", "The predictions that production made. Accuracy and the rules are measured on these."
    )
    slice_column: Annotated[tuple[str, ...], Listed] = option(
        (), "COLUMN", "Report coverage for each value of this column, or over time if it holds dates."
    )
    multi_label: bool = option(
        False, None, "Whether a row may have any number of labels. Default: found from the model and the labels."
    )
    sheet: str | None = option(None, "NAME", "The sheet to read in an xlsx file that has several.")
    encoding: str = option("utf-8", "ENCODING", "The encoding of CSV, TSV and txt files, such as cp1252 or utf-16.")
    classes: Names = option((), "NAMES", "The class names in the order of the logits, as a,b,c.")
    label_map: Annotated[dict[str, str], Pairs] = option(
        {}, "LABEL=CLASS", "Read a label of the file as a class of the model."
    )

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str) -> str:
        try:
            "".encode(name)
        except LookupError:
            raise ValueError("name one that Python knows, such as utf-8, cp1252 or utf-16") from None
        return codecs.lookup(name).name


class AuditedColumns(Columns):
    """How the audited file is read."""

    split: OptionalText = option(
        None, "NAME", "The split to read, from a split column or a folder of splits. `all` reads every row."
    )
    labels: Annotated[tuple[Table, ...], Several] = option(
        (), "DATA", "A file of ids and labels to join to the data, such as a filled sheet from `sample`."
    )
    weight_column: str | None = option(None, "COLUMN", "Sampling weights: how many rows each labelled row stands for.")
    stratum_column: str | None = option(None, "COLUMN", "Strata within which rows were drawn at random for labelling.")


class CalibrationDesign(Options):
    """How the calibration rows were sampled. `calibrate` and `tune` take these as --weight-column and --labels."""

    title = Sources.title
    calibration_weight_column: str | None = option(
        None, "COLUMN", "The sampling weights of the calibration rows. Sheets from `sample` need no option."
    )
    calibration_labels: Annotated[tuple[Table, ...], Several] = ()


class Machine(Options):
    """Where the work is done."""

    title = "Machine"
    device: Annotated[str, Lower] = option("auto", "DEVICE", "Where to run: auto, cpu, cuda or cuda:N.")
    batch_tokens: int | None = option(
        None, "TOKENS", "The number of tokens in one batch. Default: chosen for the device.", ge=8
    )
    trust_remote_code: bool = option(False, None, "Run Python code that comes with the model.")

    @field_validator("device")
    @classmethod
    def _known_device(cls, device: str) -> str:
        if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", device):
            raise ValueError("choose from auto, cpu, cuda and cuda:N")
        return device


class Privacy(Options):
    title = "Privacy"
    redact: bool = option(
        False, None, "Keep row text out of every output. Scores, vectors and some hashes remain: see docs/outputs.md."
    )


class RowOutputs(Options):
    title = "Outputs for each row"
    p_values: bool = option(False, None, "Add each predictor's p-value for every class to the table of rows.")


class Robustness(Options):
    title = "Robustness"
    perturb: bool = option(
        False,
        None,
        "Test how many predictions stay the same under typos and other perturbations. A stability rule implies it.",
    )
    perturb_rows: int = option(1_000, "ROWS", "The number of rows that --perturb samples.", ge=1, le=100_000)
    identity_terms: OptionalText = option(
        None,
        "FILE",
        "The identity terms that --perturb swaps, with one group on each line. Default: the baseline's, or else a "
        "built-in English list.",
    )


class RunOptions(Options):
    """What only `run` reads."""

    title = "The run and its report"
    baseline: Text = option(None, "DIR", "The baseline that `calibrate` wrote.")
    encoder: Annotated[str, AsText] = option(
        DEFAULT_ENCODER,
        "MODEL",
        "The sentence encoder to use where there is no model, or only logged predictions.",
    )
    out: Text = option(None, "DIR", "The audit folder. Default: audits/<data stem>-<short hash>.")
    no_pdf: bool = option(False, None, "Write no PDF.")
    review_budget: int = option(200, "ROWS", "The number of rows in the review sheet.", ge=0, le=10_000)
    fail_on: Annotated[Literal["fail", "warn", "never"], Lower] = option(
        "fail", None, "The mildest verdict that exits with status 1."
    )
    history: Text = option(None, "DIR", "A folder that accumulates evidence across runs.")
    period: Text = option(None, "NAME", "The period that the data covers, such as 2026-03 or 2026-W14.")
    model_owner: str | None = option(None, "NAME", "Who is responsible for the model. It is printed in the report.")
    model_version: Text = option(None, "VERSION", "The model's version. It is printed in the report.")
    sampling: str | None = option(
        None, "TEXT", "How the audited rows were chosen for labelling. It is printed in the report."
    )
    group_folds: bool = True  # recorded, so that `verify` makes an earlier release's folds as that did
    cluster_folds: bool = True  # the same, for clusters of near duplicates
    ray: str | None = option(None, "ADDRESS", "Score the rows on this Ray cluster, or on `local`.")


class Planning(Options):
    """What only `calibrate` reads."""

    title = "Planning and lineage"
    supersedes: Text = option(
        None, "DIR", "The baseline that this one replaces. Reports and the history record the change."
    )
    reason: str | None = option(None, "TEXT", "Why it is replaced, to use with --supersedes.")
    catch_drop: float = option(
        0.2, "SHARE", "Plan the rows needed to detect a drop of this size in one class's coverage.", gt=0, lt=1
    )


class Grid(Options):
    """What only `tune` reads."""

    title = "What to try"
    objective: Annotated[Literal["size", "accuracy", "efficiency"], Lower] = option("size", None, "What to tune for.")
    grid_layers: Names = option((), "LAYERS", "The layers to try, as a,b,c. Default: every block and the softmax.")
    grid_poolings: Names = option(("first", "mean"), "POOLINGS", "The poolings to try.")


class AllOptions(
    Grid,
    Planning,
    RunOptions,
    Robustness,
    RowOutputs,
    Privacy,
    Machine,
    Policy,
    Method,
    AuditedColumns,
    CalibrationDesign,
    Sources,
):
    def part(self, kind: type[T]) -> T:
        """Return the values of one section, such as `Method`, as an instance of it."""
        return kind.model_construct(**{name: getattr(self, name) for name in kind.model_fields})

    @property
    def source(self) -> PredictionSource:
        return PredictionSource(*(getattr(self, field.name) for field in fields(PredictionSource)))


class Settings(AllOptions):
    """What the user gave, with defaults for the rest. Only commands see this."""

    @property
    def given(self) -> frozenset[str]:
        return frozenset(self.model_fields_set)


class RunPlan(AllOptions):
    """The options in force, which `auditing.resolve` works out from the settings, the baseline and the data."""

    given: frozenset[str] = Field(frozenset(), exclude=True)
    """The settings that the user gave. Changing a value adds nothing here."""
    input_names: frozenset[str] = Field(frozenset(), exclude=True)
    """The inputs' classes and plain column names, which a redacted error may show."""

    @classmethod
    def of(cls, settings: Settings) -> "RunPlan":
        """Return the plan that takes the settings as they stand."""
        return cls.model_construct(**dict(settings), given=settings.given)
