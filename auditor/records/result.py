"""result.json: all that the report states or draws. Shares are between 0 and 1, and null where no rows give one."""

from datetime import date, datetime
from typing import Any, Literal

from auditor.records.base import Record, Source, Stored
from auditor.records.coverage import AnswerFigures, ClassSummary, Coverage, Histogram, PredictorResult, Slice
from auditor.records.decisions import Automation, CutPoint, Requirement
from auditor.records.model import TextLimit
from auditor.records.topics import Topic, TopicTrend
from auditor.records.upgrades import upgrade_result

RESULT_FILE = "result.json"
Severity = Literal["fail", "warn", "info"]
Verdict = Literal["fail", "inconclusive", "warn", "pass"]
Mode = Literal["baseline", "folds", "labels"]
Cause = Literal["labels", "model", "data", "unknown"]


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
    slice: str | None = None
    """column=value, for a finding about a slice."""
    requirement: int | None = None
    """The place in the result's `requirements`, for a finding about one."""
    topic: int | None = None
    """The place in the result's `topics`, for a finding about one."""
    waiver: WaiverUse | None = None
    trend: Literal["new", "continuing"] | None = None
    """Against the run before this one in the history."""

    @property
    def waived(self) -> bool:
        return self.waiver is not None and not self.waiver.expired

    @property
    def counts(self) -> bool:
        """Whether it bears on the verdict."""
        return self.severity != "info" and not self.waived


class Story(Record):
    """Findings with one likely cause, as page 1 tells them."""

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
    """The options that serve the action. The terminal shows them, and page 1 does not."""
    classes: list[str]
    findings: list[int]
    """Places in the result's `findings`."""
    waived: bool = False
    """Every one of those findings is waived."""
    review_rows: int = 0
    """Rows of the review sheet that stand under this title."""
    rows_are: str = ""
    """This says which rows are behind it. `row_counts` has their number, under story:PLACE."""


class Predecessor(Record):
    """A baseline that a later one replaced."""

    sha256: str
    model: str | None
    reason: str
    changes: list[str] = []
    """A sentence for each rule or promise that its successor changed."""


class Amendment(Record):
    """Labels that were reviewed after an earlier audit, or replaced by joined ones. Null is what is not known."""

    audit: str | None = None
    created: datetime | None = None
    verdict: Verdict | None = None
    changed: int | None = None
    """Labels that were changed or removed."""
    to_suggestion: int | None = None
    """Those that became what the earlier audit suggested or the model predicted."""
    reviewed: int = 0
    disputed: int = 0
    """Reviewed rows on which the model and the label disagreed."""
    upheld: int = 0
    """Those whose label the reviewers kept."""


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
    """The count that chance alone gives; null where that has no meaning."""


class Counts(Record):
    labelled: int
    """Rows with a label, unknown ones included."""
    fair_labels: float | None = None
    """In a weighted audit, how many labels drawn evenly at random they are worth (Kish's effective size)."""
    blanks: int = 0
    """Rows that were sent for labelling, and came back without a label."""
    disputed: int = 0
    """Rows that count as unlabelled, since their annotators disagree."""
    missing: int = 0
    """Blank and disputed rows that may be hard ones. Every bound allows for the worst of them."""
    deleted: int = 0
    """Those of them that no row of rows.parquet marks, since they were taken out of their sheet."""
    deleted_weight: float | None = None
    """What those weigh together, if that is known."""
    late: int = 0
    """Labels that came by another route after a sample was drawn. They count as unlabelled, and have the weight 0."""
    later_round: bool = False
    """These rows had fewer labels before, so the rules are judged more strictly."""
    sheet_progress: float = 1
    """The share of the latest sheet that was filled in. Under 1, the rules are judged more strictly."""
    open_cells: int = 0
    """Single labels that were left unanswered on multi-label rows. Every bound allows for the worst of them."""
    most_labels: int = 1
    """The most labels or predictions on one audited or calibration row. Bounds allow for such a row failing whole."""
    unknown_answers: int = 0
    """Logged answers that are no class."""
    unwrapped_answers: int = 0
    """Logged answers that were read as the one class that they name inside other text."""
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
    replaced: list[EarlierVerdict] = []
    """Earlier audits of the same rows, whose place this run took."""


class History(Record):
    looks: list[RunSummary]
    """This baseline's runs, oldest first, with this one."""
    class_coverage: dict[str, list[float | None]]
    """Coverage at each look, for the classes that a finding names."""
    predicted_shares: dict[str, list[float | None]] = {}
    """The share of the predictions at each look, for the classes whose share moved most."""
    topics: list[TopicTrend] = []
    """The new subjects of these runs, the latest run's first."""
    entries: list[str] = []
    """The files of the history folder that the earlier looks came from."""
    resolved: list[Finding]
    """Findings of the run before that this one does not have."""
    repeated: bool
    """This data was in the history already, and counts once."""
    earlier_series: int
    """Earlier baselines in the same history."""
    predecessors: dict[str, RunSummary] = {}
    """The last run against each baseline of the `lineage`, by its hash."""


class AuditRecord(Record):
    created: datetime
    data: Source
    model: Source | None
    """Null for logged logits. In the mode `labels`, and for logged answers, the sentence encoder."""
    baseline: Source | None
    reference: Source | None
    calibration: Source | None
    labels: list[Source] = []
    """Files of labels that were joined to the data."""
    precision: str
    columns: dict[str, str]
    """The column that was read for each role."""
    settings: dict[str, Any]
    """Every setting in force, the policy among them."""
    versions: dict[str, str]
    texts: str | None = None
    """A hash of the audited texts that their order does not change. It is null without texts."""
    order: str | None = None
    """A hash of them in their order."""

    @property
    def inputs(self) -> dict[str, Source]:
        """By role, as the manifest has them."""
        single = {role: source for role, source in self if isinstance(source, Source)}
        return single | {"labels" + f"_{n}" * (n > 1): source for n, source in enumerate(self.labels, 1)}


class Result(Stored):
    """The result of one audit."""

    format_version: int = 4
    checks_version: int
    """The version of the checks that judged it. `verify` allows for what has changed since."""
    verdict: Verdict
    exit_verdict: Verdict | None = None
    """What the exit status follows, where that is not the verdict: see the setting `labels_optional`."""
    summary: str
    """The verdict's reason, in one plain sentence."""
    next_step: str = ""
    blind_spot: str = ""
    """The largest fault that this audit could have missed."""
    mode: Mode
    """`baseline` tests for change; `folds` audits a model on one file; `labels` audits labels, without a model."""
    change_tested: bool
    rows: int
    alpha: float
    accuracy: float | None
    baseline_accuracy: float | None
    multi_label: bool = False
    """A row may have several labels. `accuracy` is then the share of rows whose answers are exactly their labels."""
    micro: AnswerFigures | None = None
    """With several labels a row, these are the figures over all labels together."""
    baseline_micro: AnswerFigures | None = None
    provider: str
    detectable_coverage: float | None
    """A fall of overall coverage to this would be caught four times in five."""
    counts: Counts
    text_limit: TextLimit | None = None
    thresholds: dict[str, float] = {}
    """A class is answered from this probability up. It is empty where the answer is the likeliest of many classes."""
    cut_curve: list[CutPoint] = []
    requirements: list[Requirement] = []
    unchecked_rules: list[str] = []
    """The rules of the baseline or the settings file that this run set aside."""
    automation: Automation | None = None
    topics: list[Topic] = []
    """The new ones first."""
    lineage: list[Predecessor] = []
    """The baselines that this audit's has replaced, the latest first."""
    cautions: list[str] = []
    """What is doubtful about the baseline."""
    stories: list[Story]
    """Worst first."""
    findings: list[Finding]
    checks: list[CheckRun]
    curve_alphas: list[float]
    predictors: list[PredictorResult]
    classes: list[ClassSummary]
    """In the order of each predictor's `classes`."""
    credibility: Histogram
    confidence: Histogram
    flags: list[FlagCount]
    row_counts: dict[str, int] = {}
    """These are the rows behind each of the report's links and filters, such as flag:ambiguous or slice:channel=web."""
    slices: list[Slice]
    history: History | None = None
    amendment: Amendment | None = None
    notes: list[str]
    """How the files were read, where that took a decision."""
    limits: list[str]
    """What this audit cannot tell."""
    record: AuditRecord

    @classmethod
    def upgrade(cls, content: dict[str, Any]) -> dict[str, Any]:
        return upgrade_result(content)
