"""result.json: all that the report states or draws. Shares are between 0 and 1, and null where no rows give one."""

from datetime import date, datetime
from typing import Any, Literal, NamedTuple

from auditor.core.records.base import Record, Source, Stored
from auditor.core.records.estimates import (
    ConfusionCell,
    CredibilityTest,
    DistanceHistogram,
    Estimate,
    Measurement,
    Reliability,
    SuspectCell,
)
from auditor.core.records.figures import (
    AnswerFigures,
    Automation,
    ClassSummary,
    Coverage,
    CutPoint,
    Histogram,
    PredictorResult,
    Requirement,
    Slice,
    Topic,
    TopicTrend,
)
from auditor.core.records.label_quality import LabelQuality
from auditor.core.records.model import TextLimit
from auditor.core.records.near_duplicates import NearDuplicates
from auditor.core.records.stability import Stability
from auditor.core.records.upgrades import upgrade_result

RESULT_FILE = "result.json"
Severity = Literal["fail", "warn", "info"]
Verdict = Literal["fail", "inconclusive", "warn", "pass"]
Mode = Literal["baseline", "folds", "labels"]
Cause = Literal["labels", "model", "data", "unknown"]
RecheckOutcome = Literal["confirmed", "overturned", "open"]


class WaiverUse(Record):
    reason: str
    owner: str
    expires: date
    expired: bool
    """An expired waiver is shown, and the finding counts again."""


class Finding(Record):
    """One check's statement about the file, or about the classes that it names."""

    check: str
    severity: Severity
    classes: list[str]
    message: str
    p_value: float | None = None
    measurements: list[Measurement] = []
    """The figures of `message` as a table. Empty for a finding that is no change in a share."""
    slice: str | None = None
    """column=value, for a finding about a slice."""
    requirement: int | None = None
    """For a finding about a requirement, its index in the result's `requirements`."""
    topic: int | None = None
    """For a finding about a topic, its index in the result's `topics`."""
    waiver: WaiverUse | None = None
    trend: Literal["new", "continuing"] | None = None
    """How the finding compares with the previous run in the history."""
    recheck: RecheckOutcome | None = None
    """What a recheck says of a finding that rests on the first labels. Only a confirmed one can fail."""

    @property
    def waived(self) -> bool:
        return self.waiver is not None and not self.waiver.expired

    @property
    def counts(self) -> bool:
        """Return whether it bears on the verdict."""
        return self.severity != "info" and not self.waived


class Story(Record):
    """A finding group: findings with one likely cause, as shown on page 1 of the report."""

    severity: Severity
    title: str
    seen: str
    certainty: str
    cause: Cause = "unknown"
    """Where the fault most likely lies. `data` is the file or its pipeline."""
    why: str = ""
    """The cause and its evidence in words, or the causes that cannot be told apart."""
    action: str
    hint: str = ""
    """The options that help with the action. They are shown in the terminal, but not on page 1."""
    classes: list[str]
    findings: list[int]
    """Indices in the result's `findings`."""
    waived: bool = False
    """Whether every finding in the group is waived."""
    review_rows: int = 0
    """The number of rows that the review sheet lists under this title."""
    rows_are: str = ""
    """A description of the rows behind this group. `row_counts` has their number, under story:INDEX."""


class Predecessor(Record):
    """A baseline that a later one replaced."""

    sha256: str
    model: str | None
    reason: str
    changes: list[str] = []
    """A sentence for each rule or target that its successor changed."""


class Amendment(Record):
    """Labels that were reviewed after an earlier audit, or replaced by joined ones. Unknown values are null."""

    audit: str | None = None
    created: datetime | None = None
    verdict: Verdict | None = None
    changed: int | None = None
    """Labels that were changed or removed."""
    to_suggestion: int | None = None
    """Changed labels that now equal the earlier audit's suggestion or the model's prediction."""
    by_recheck: int = 0
    """Changed labels that a recheck overturned. The counts below are of review sheets alone."""
    reviewed: int = 0
    disputed: int = 0
    """Reviewed rows on which the model and the label disagreed."""
    upheld: int = 0
    """Disputed rows whose label the reviewers kept."""


class CheckRun(Record):
    check: str
    question: str
    """What the check asks, in plain words."""
    severity: Severity
    outcome: Literal["found", "clear", "not_run"]
    reason: str | None = None
    """Why it did not run."""


class FlagCount(Record):
    name: str
    rows: int
    expected: float | None
    """The count expected by chance; null where that has no meaning."""


class Counts(Record):
    labelled: int
    """Rows with a label, unknown ones included."""
    fair_labels: float | None = None
    """In a weighted audit, the effective sample size of the labels (Kish)."""
    blanks: int = 0
    """Rows that were sent for labelling, and came back without a label."""
    disputed: int = 0
    """Rows that count as unlabelled, since their annotators' votes are tied."""
    missing: int = 0
    """Blank and disputed rows that may be hard ones. Every bound allows for the worst case on them."""
    deleted: int = 0
    """Missing rows that were deleted from their sheet, and so are not marked in rows.parquet."""
    deleted_weight: float | None = None
    """The total weight of the deleted rows, if it is known."""
    late: int = 0
    """Labels that came from another source after a sample was drawn. They count as unlabelled, with weight 0."""
    later_round: bool = False
    """Whether these rows had fewer labels in an earlier round. If so, the rules are judged more strictly."""
    sheet_progress: float = 1
    """The share of the latest sheet that was filled in. Under 1, the rules are judged more strictly."""
    open_cells: int = 0
    """Individual labels that were left unanswered on multi-label rows. Every bound allows for the worst case."""
    most_labels: int = 1
    """The most labels or predictions on one audited or calibration row. Bounds allow for all of them being wrong."""
    unknown_answers: int = 0
    """Logged answers that match no class."""
    unwrapped_answers: int = 0
    """Logged answers that name one class inside other text, and were read as that class."""
    unlabelled: int
    unknown: int
    distinct: int
    """Distinct (text, label) pairs."""
    empty_texts: int
    truncated_texts: int
    repeated_ids: int
    reference_rows: int
    calibration_rows: int


class EarlierVerdict(Record):
    created: datetime
    verdict: Verdict


class RunSummary(Coverage):
    """One run in the history, with the first predictor's coverage."""

    created: datetime
    period: str
    verdict: Verdict
    accuracy: float | None
    mean_set_size: float
    unfamiliar_share: float
    fair_labels: float | None = None
    labelled: int | None = None
    """The number of labelled rows. `rows` counts a multi-label row once for each of its labels."""
    rechecked: int | None = None
    """The number of trusted labels, if the run's figures rest on a recheck."""
    coverage_failed: bool = False
    """Whether the run found a drop in overall coverage."""
    replaced: list[EarlierVerdict] = []
    """Earlier audits of the same rows, which this run replaced."""


class History(Record):
    looks: list[RunSummary]
    """The runs against this baseline, oldest first, including this one."""
    class_coverage: dict[str, list[float | None]]
    """Coverage in each run, for the classes that a finding names."""
    predicted_shares: dict[str, list[float | None]] = {}
    """The share of the predictions in each run, for the classes whose share changed most."""
    topics: list[TopicTrend] = []
    """The new topics of these runs, starting with those of the latest run."""
    entries: list[str] = []
    """The files in the history folder that the earlier runs were read from."""
    resolved: list[Finding]
    """Findings of the previous run that this one does not have."""
    repeated: bool
    """Whether this data was already in the history. It counts once."""
    earlier_series: int
    """Earlier baselines in the same history."""
    predecessors: dict[str, RunSummary] = {}
    """The last run against each baseline of the `lineage`, by its hash."""


class AuditRecord(Record):
    created: datetime
    data: Source
    model: Source | None
    """Null for logged logits. In the mode `labels`, and for logged answers, this is the sentence encoder."""
    baseline: Source | None
    reference: Source | None
    calibration: Source | None
    labels: list[Source] = []
    """Files of labels that were joined to the data."""
    rechecks: list[str] = []
    """The SHA-256 of each of those that holds trusted labels."""
    identity_terms: Source | None = None
    """The list of terms that were swapped. Null unless the texts were perturbed."""
    precision: str
    columns: dict[str, str]
    """The column that was read for each role."""
    settings: dict[str, Any]
    """Every setting in force, including the policy."""
    given: list[str] | None = None
    """The settings that the user gave, from which `sample` words the next command. Null before format 6."""
    versions: dict[str, str]
    texts: str | None = None
    """A hash of the audited texts that does not depend on their order. Null without texts."""
    order: str | None = None
    """A hash of the audited texts in their order."""

    @property
    def inputs(self) -> dict[str, Source]:
        """Return the inputs by role, as the manifest has them."""
        single = {role: source for role, source in self if isinstance(source, Source)}
        return single | {f"labels_{n}" if n > 1 else "labels": source for n, source in enumerate(self.labels, 1)}


class Result(Stored):
    """The result of one audit."""

    format_version: int = 7
    checks_version: int
    """The version of the checks that judged it. `verify` allows for what has changed since."""
    verdict: Verdict
    exit_verdict: Verdict | None = None
    """The verdict that sets the exit status, if it differs from `verdict`: see the setting `labels_optional`."""
    summary: str
    """The verdict's reason, in one plain sentence."""
    next_step: str = ""
    blind_spot: str = ""
    """The largest fault that this audit could have missed."""
    mode: Mode
    """`baseline` tests for change; `folds` audits a model by cross-validation; `labels` audits only the labels."""
    change_tested: bool
    rows: int
    alpha: float
    accuracy: float | None
    baseline_accuracy: float | None
    macro_f1: float | None = None
    """The mean F1 of the classes that occur among the labels or the predictions of the labelled rows."""
    auc: float | None = None
    """The area under the ROC curve of the model's probabilities."""
    calibration_error: float | None = None
    """The expected calibration error of the model's probabilities, in 15 equal bins."""
    estimates: dict[str, Estimate] = {}
    """The key figures that could be measured, with their intervals: `accuracy`, `macro_f1`, `auc`,
    `calibration_error`, `majority_accuracy` and `unfamiliar`, which is the share of out-of-distribution rows.
    Multi-label data also has `micro_f1`."""
    majority_class: str | None = None
    """The commonest label, or list of labels. Always predicting it gives `majority_accuracy`."""
    confusion: list[ConfusionCell] = []
    reliability: Reliability | None = None
    multi_label: bool = False
    """Whether the data is multi-label. If so, `accuracy` is the share of rows whose labels are predicted exactly."""
    micro: AnswerFigures | None = None
    """For multi-label data, the micro-averaged figures over all labels."""
    baseline_micro: AnswerFigures | None = None
    provider: str
    detectable_coverage: float | None
    """The smallest detectable coverage: a drop of overall coverage to this value is detected with 80% power."""
    counts: Counts
    trusted_counts: Counts | None = None
    """After a recheck, the same counts for its trusted labels. `counts` is always of the first labels."""
    label_quality: LabelQuality = LabelQuality()
    near_duplicates: NearDuplicates | None = None
    """Null without texts."""
    text_limit: TextLimit | None = None
    thresholds: dict[str, float] = {}
    """The probability threshold of each class. Empty where the prediction is the most probable of many classes."""
    cut_curve: list[CutPoint] = []
    requirements: list[Requirement] = []
    unchecked_rules: list[str] = []
    """The rules of the baseline or the settings file that this run set aside."""
    automation: Automation | None = None
    stability: list[Stability] = []
    """One for each kind of perturbation. Empty unless the texts were perturbed."""
    topics: list[Topic] = []
    """New topics come first."""
    lineage: list[Predecessor] = []
    """The baselines that this audit's baseline replaced, latest first."""
    cautions: list[str] = []
    """Caveats about the baseline."""
    stories: list[Story]
    """The finding groups, worst first."""
    findings: list[Finding]
    checks: list[CheckRun]
    curve_alphas: list[float]
    predictors: list[PredictorResult]
    classes: list[ClassSummary]
    """In the order of each predictor's `classes`."""
    credibility: Histogram
    credibility_test: CredibilityTest | None = None
    confidence: Histogram
    distances: DistanceHistogram | None = None
    flags: list[FlagCount]
    suspects: list[SuspectCell] = []
    """The rows with the flag `suspect_label`, by their given and suggested labels."""
    row_counts: dict[str, int] = {}
    """The number of rows behind each link and filter of the report, such as flag:ambiguous or slice:channel=web."""
    slices: list[Slice]
    history: History | None = None
    amendment: Amendment | None = None
    notes: list[str]
    """Decisions that were taken in reading the files."""
    limits: list[str]
    """What this audit cannot tell."""
    record: AuditRecord

    @classmethod
    def upgrade(cls, content: dict[str, Any]) -> dict[str, Any]:
        return upgrade_result(content)

    @property
    def stated_counts(self) -> Counts:
        """The counts of the labels that the requirements and the stated figures rest on."""
        return self.trusted_counts or self.counts


class CheckCase(NamedTuple):
    check: str
    name: str  # a class, a slice, or the whole file
    findings: list[Finding]
    untested: str | None  # why it was not tested, if it was not
