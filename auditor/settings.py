"""Every option, declared once for the command line, confide-audit.toml and the Python API."""

import codecs
import re
from datetime import date
from typing import Annotated, Any, ClassVar, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator

from auditor.rules import RESET, Rule, parse_rule
from auditor.setting_types import (
    AsText,
    Listed,
    Lower,
    Names,
    OptionalTable,
    OptionalText,
    Pairs,
    Several,
    Share,
    Table,
    Text,
)
from auditor.source import PredictionSource
from auditor.thresholds import threshold_texts

CONFIG_FILE = "confide-audit.toml"
SCORES = (
    *("knn", "entmax", "sparsemax", "log-margin", "opt-entmax"),
    *("lac", "raps", "nm1", "nm2", "1nn", "joint", "consensus"),
)
CALIBRATIONS = ("pooled", "classwise", "clustered")
CheckName = Literal[
    "accuracy_dropped",
    "calibration_overlap",
    "class_mix_changed",
    "class_shifted",
    "class_underserved",
    "class_vanished",
    "coverage_dropped",
    "credibility_shift",
    "label_noise",
    "label_swap",
    "labels_amended",
    "labels_missing",
    "labels_not_representative",
    "new_topic",
    "predictions_differ",
    "predictions_shifted",
    "recall_dropped",
    "repeated_rows",
    "requirement_broken",
    "requirement_undecided",
    "rules_set_aside",
    "slice_underserved",
    "sustained_drop",
    "too_good",
    "unfamiliar_inputs",
    "uninformative",
    "unknown_answers",
    "unknown_labels",
]


def option(default: Any, description: str, **bounds: Any) -> Any:
    return Field(default, description=description, **bounds)


class Options(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", coerce_numbers_to_str=True, defer_build=True, allow_inf_nan=False
    )
    title: ClassVar[str]
    """Of the section, in --help and in the file that `init` writes."""


T = TypeVar("T", bound=Options)


class Sources(Options):
    """Where the model and the trusted rows come from."""

    title = "Model and trusted rows"
    model: OptionalText = option(None, "A hub name, a checkpoint folder, or an ONNX folder from `export` or optimum.")
    reference: OptionalTable = option(None, "Labelled rows that neighbours are taken from, usually the training set.")
    calibration: OptionalTable = option(None, "Labelled rows that the model never trained on.")
    tuned_on: Text = option(None, "The record that `tune` wrote of the rows it used. They never calibrate.")


class Graph(Options):
    """What the exported graph computes. A baseline freezes these."""

    title = "The exported graph"
    layer: str = option("last", "A block's number (0 is the embeddings), last, softmax, or a sub-module's name.")
    pooling: Annotated[Literal["mean", "first", "last", "flatten"], Lower] = option(
        "mean", "How tokens become one vector. A decoder takes its last token unless told otherwise."
    )
    max_length: int | None = option(None, "Tokens read of each text. Default: the model's own limit.", ge=8)
    precision: Annotated[Literal["fp32", "fp16", "int8"], Lower] = option("fp32", "Arithmetic of the encoder.")


class Method(Graph):
    """How rows become prediction sets. A baseline freezes these."""

    title = "Method, which a baseline freezes"
    alpha: float = option(0.1, "The share of rows whose label the set may miss.", gt=0, lt=1)
    predictors: Names = option(("knn", "entmax"), "Scores, each as NAME or NAME/pooled, /classwise or /clustered.")
    k: int = option(10, "Neighbours that the knn score averages.", ge=1, le=256)
    metric: Annotated[Literal["cosine", "mahalanobis"], Lower] = option("cosine", "Distance between vectors.")
    pca: bool = option(False, "Reduce vectors to 95% of their variance first.")
    temperature: float = option(1.0, "Temperature of the softmax layer.", gt=0)
    correct_only: bool = option(True, "Take neighbours only from reference rows that the model gets right.")
    gamma: float = option(1.5, "Entmax's gamma, above 1 and at most 2.", gt=1, le=2)
    raps_penalty: float = option(0.01, "What raps adds for each rank past the free ones.", ge=0)
    raps_free_ranks: int = option(5, "Ranks that raps does not penalise.", ge=0)
    max_reference: int | None = option(None, "Sample the reference rows, by class, down to this many.", ge=2)
    threshold: Annotated[tuple[str, ...], BeforeValidator(threshold_texts)] = option(
        (),
        "The second of two classes, or each of several labels, is answered from this probability up. Or NAME=0.2, or "
        "auto to keep the rules. Repeatable.",
    )
    max_error: Share = option(
        None, "Freeze which rows need no person, with at most this share wrong among them, such as 5%.", gt=0, le=0.5
    )

    @field_validator("predictors")
    @classmethod
    def _spell_out(cls, names: tuple[str, ...]) -> tuple[str, ...]:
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
        return [(score, kind) for score, _, kind in (name.partition("/") for name in self._spell_out(self.predictors))]


class Columns(Options):
    """How a data file is read."""

    title = "Columns"
    text_column: str | None = option(
        None, "The column of texts, or several to join, as a,b. Default: found by its name."
    )
    text_pair_column: str | None = option(None, "The column of second texts, for a model of pairs.")
    label_column: str | None = option(
        None, "The column of labels, or one for each as a,b,c or is_*. Default: found by name."
    )
    id_column: str | None = option(None, "The column of row ids. Default: id, or else the row's number.")
    logits_column: str | None = option(
        None, "Logged scores, in place of a model: one column, or one for each class as a,b,c or p_*."
    )
    single_score: Annotated[Literal["probability", "logit", "log-probability"] | None, Lower] = option(
        None,
        "What a score that stands by itself is: probability, logit or log-probability. Default: judged by its values.",
    )
    embedding_column: str | None = option(None, "Logged embeddings, beside --logits-column.")
    answer_column: str | None = option(
        None, "Logged answers of a classifier that gives no scores, in place of a model."
    )
    confidence_column: str | None = option(None, "How sure it said it was, beside --answer-column.")
    prediction_column: str | None = option(
        None, "The answers that production gave. Accuracy and the rules judge these."
    )
    slice_column: Annotated[tuple[str, ...], Listed] = option(
        (), "Give coverage for each value of this column, or over time if it holds dates. Repeatable."
    )
    multi_label: bool = option(False, "A row may have several labels, or none. Default: as model and labels show.")
    sheet: str | None = option(None, "The sheet to read in an xlsx file that has several.")
    encoding: str = option("utf-8", "Of CSV, TSV and txt files, such as cp1252 or utf-16.")
    classes: Names = option((), "Class names in the order of the logits, as a,b,c.")
    label_map: Annotated[dict[str, str], Pairs] = option({}, "file_label=model_label. Repeatable.")

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str) -> str:
        try:
            "".encode(name)
        except LookupError:
            raise ValueError("name one that Python knows, such as utf-8, cp1252 or utf-16") from None
        return codecs.lookup(name).name


class AuditedColumns(Columns):
    """How the audited file is read. The reference and calibration rows must be a plain random sample."""

    split: OptionalText = option(
        None, "The split to read, from a split column or a folder of splits. `all` reads every row."
    )
    labels: Annotated[tuple[Table, ...], Several] = option(
        (), "A file of ids and labels, such as a filled `sample`, to join to the data. Repeatable."
    )
    weight_column: str | None = option(None, "How many rows each labelled row stands for, in a design of your own.")
    stratum_column: str | None = option(None, "Groups within which rows were drawn at random for labelling.")


class Waiver(Options):
    """A known finding that is accepted until a date."""

    check: CheckName
    label: str | None = Field(None, alias="class")
    reason: str = Field(min_length=1)
    owner: str = Field(min_length=1)
    expires: date


class Policy(Options):
    """What counts as a finding, and how much."""

    title = "Policy"
    require: Annotated[tuple[str, ...], Listed] = option(
        (),
        "A rule such as 'accuracy>=90%' or 'recall[fraud]>=70% by channel'. Repeatable. It adds to the baseline's "
        "rules, which '' sets aside.",
    )
    tolerance: float = option(0.02, "Coverage may fall this far below the promise unreported.", ge=0, lt=0.5)
    false_alarm_rate: float = option(0.05, "The share of unchanged files that may fail, or warn.", gt=0, le=0.5)
    severity: Annotated[dict[CheckName, Annotated[Literal["fail", "warn", "info"], Lower]], Pairs] = option(
        {}, "check=fail, warn or info. Repeatable."
    )
    critical_classes: Names = option((), "Classes that must be testable, or the verdict is inconclusive.")
    min_rows: int = option(0, "With fewer labelled rows the verdict is inconclusive.", ge=0)
    labels_optional: bool = option(False, "Without labels, let the exit status follow the checks that ran.")
    waivers: tuple[Waiver, ...] = ()

    @field_validator("require")
    @classmethod
    def _parse(cls, texts: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(parse_rule(text).text if text.strip() else RESET for text in texts)

    @property
    def rules(self) -> list[Rule]:
        """Those in force, each once."""
        start = max((place + 1 for place, text in enumerate(self.require) if text == RESET), default=0)
        return list(dict.fromkeys(map(parse_rule, self.require[start:])))

    @property
    def rules_set_aside(self) -> list[Rule]:
        every, in_force = dict.fromkeys(parse_rule(text) for text in self.require if text != RESET), self.rules
        return [rule for rule in every if rule not in in_force]


class Machine(Options):
    """Where the work is done."""

    title = "Machine"
    device: Annotated[str, Lower] = option("auto", "auto, cpu, cuda or cuda:N.")
    batch_tokens: int | None = option(None, "Tokens in one batch. Default: chosen for the device.", ge=8)
    trust_remote_code: bool = option(False, "Run Python code that comes with the model.")

    @field_validator("device")
    @classmethod
    def _known_device(cls, device: str) -> str:
        if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", device):
            raise ValueError("choose from auto, cpu, cuda and cuda:N")
        return device


class Privacy(Options):
    title = "Privacy"
    redact: bool = option(False, "Keep all row text out of every output.")


class RunOptions(Options):
    """What only `run` reads."""

    title = "The run and its report"
    baseline: Text = option(None, "The folder that `calibrate` wrote.")
    encoder: Annotated[str, AsText] = option(
        "sentence-transformers/all-MiniLM-L6-v2",
        "The sentence encoder, for logged answers and where there is no model.",
    )
    out: Text = option(None, "The audit folder. Default: audits/<data stem>-<short hash>.")
    no_pdf: bool = option(False, "Write no PDF.")
    review_budget: int = option(200, "Rows in the review sheet.", ge=0, le=10_000)
    blind: bool = option(False, "Show reviewers no label, prediction or reason in the review sheet.")
    fail_on: Annotated[Literal["fail", "warn", "never"], Lower] = option("fail", "The least verdict that exits 1.")
    history: Text = option(None, "A folder that gathers evidence across runs.")
    period: Text = option(None, "The period that the data covers, such as 2026-W14.")
    model_owner: str | None = option(None, "Who answers for the model; printed on page 1.")
    model_version: Text = option(None, "The model's version; printed on page 1.")
    sampling: str | None = option(None, "How the audited rows were chosen for labelling; printed in the report.")
    group_folds: bool = True  # recorded, so that `verify` makes an earlier release's folds as that did
    ray: str | None = option(None, "Score shards on this Ray cluster, or on `local`.")


class Planning(Options):
    """What only `calibrate` reads."""

    title = "Planning and lineage"
    supersedes: Text = option(None, "The baseline that this one replaces. Page 1 and the history say so.")
    reason: str | None = option(None, "Why it is replaced, beside --supersedes.")
    catch_drop: float = option(0.2, "Plan the rows needed to catch this fall in a class's coverage.", gt=0, lt=1)


class Grid(Options):
    """What only `tune` reads."""

    title = "What to try"
    objective: Annotated[Literal["size", "accuracy", "efficiency"], Lower] = option("size", "What to tune for.")
    grid_layers: Names = option((), "Layers to try, as a,b,c. Default: every block and the softmax.")
    grid_poolings: Names = option(("first", "mean"), "Poolings to try.")


class Settings(Grid, Planning, RunOptions, Privacy, Machine, Policy, Method, AuditedColumns, Sources):
    """All options. `model_fields_set` names those that the user gave."""

    def part(self, kind: type[T]) -> T:
        return kind.model_construct(**{name: getattr(self, name) for name in kind.model_fields})

    @property
    def source(self) -> PredictionSource:
        return PredictionSource.of(self)

    def with_rule_columns(self) -> "Settings":
        """A column that a rule goes by is a slice column too."""
        columns = dict.fromkeys([*self.slice_column, *(rule.by for rule in self.rules if rule.by)])
        return self.model_copy(update={"slice_column": tuple(columns)})
