"""`Summary`, the content of an audit's first page. The signed pages, terminal, summary.md and notebook render it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from auditor.core.disclosure import Disclosure
from auditor.core.messages import Message, texts_of
from auditor.core.phrases import count, exact_percent, labelled_rows, percent, topic_name
from auditor.core.records.coverage import PredictorResult
from auditor.core.records.result import Result, Story
from auditor.core.records.statement import Statement
from auditor.report import passages, words
from auditor.report.label_table import LabelTable
from auditor.report.requirement_table import RequirementTable
from auditor.report.tasks import task_wording

CONSEQUENCES = {
    "pass": "The model may stay in use.",
    "warn": "The model may stay in use while this is looked into.",
    "inconclusive": "The evidence does not show whether the model may stay in use.",
    "fail": "The evidence does not support keeping the model in use as it is.",
}
REDACTION_NOTICE = "This report is redacted: it shows no text of any row."


class Banner(NamedTuple):
    """The verdict at the top of an audit, a statement or a comparison."""

    keyword: str  # starts the verdict's line in the terminal, where scripts may match it
    name: str
    colour: str  # the audit verdict whose colour it takes
    reason: str
    next_step: str
    consequence: str = ""


def audit_banner(record: Result | Statement, *, audits_model: bool = True) -> Banner:
    verdict, consequence = record.verdict, CONSEQUENCES[record.verdict] if audits_model else ""
    return Banner(verdict.upper(), words.VERDICTS[verdict], verdict, record.summary, record.next_step, consequence)


class KeyFigure(NamedTuple):
    name: str
    value: str
    detail: str = ""

    @property
    def is_measured(self) -> bool:
        return self.value != words.UNMEASURED

    @property
    def text(self) -> str:
        return f"{self.value} ({self.detail})" if self.detail else self.value


class FindingGroup(NamedTuple):
    severity: str
    waived: bool
    severity_name: str
    trend: str | None  # "new" or "continuing", from the second run of a history on
    title: str
    observation: str
    significance: str
    cause: str
    action: str
    repeats_next_step: bool
    hint: str  # the options that help with the action, which only the terminal shows
    waivers: list[str]
    selection: str  # the key of its rows in the result's `row_counts`
    rows_description: str

    @property
    def status(self) -> str:
        return f"{self.severity_name}, {self.trend}" if self.trend else self.severity_name


@dataclass(frozen=True)
class Summary:
    """Everything is worded and in the order of the page. An output only lays it out, and says how much fits."""

    title: str
    report_id: str
    facts: dict[str, str]
    redaction_notice: str
    banner: Banner
    labels: LabelTable | None
    requirements: RequirementTable
    performance_heading: str
    accuracy: KeyFigure
    rows: KeyFigure
    labelled: KeyFigure
    decision_rule: str
    automation: str
    coverage: str
    finding_groups: list[FindingGroup]
    no_findings: str
    blind_spots: list[str]
    standing_caveat: str
    caveats: list[str]
    amendments: list[str]
    acceptance: str
    # The appendix covers the rest at length, so only the outputs without one show it.
    data_size: str
    details: dict[str, str]
    predictors: list[KeyFigure]
    resolved: list[str]
    reading_notes: list[str]

    @property
    def key_figures(self) -> dict[str, str]:
        return {figure.name: figure.text for figure in (self.accuracy, self.rows, self.labelled)}


def summarise(result: Result, notes: Sequence[Message] = ()) -> Summary:
    """Return the summary of a result.

    The run's `notes` fill only `reading_notes`. A stored result has no kinds of notes, so no file may show that field.
    """
    settings, counts, task = result.record.settings, result.counts, task_wording(result.multi_label)
    audits_model = result.mode != "labels"
    facts = {
        "Model": words.model_name(result),
        "Version": settings.get("model_version"),
        "Owner": settings.get("model_owner"),
        "Data": words.data_name(result),
        "Period": settings.get("period"),
    }
    accuracy = words.UNMEASURED if result.accuracy is None else percent(result.accuracy)
    at_approval = "" if result.baseline_accuracy is None else f"{percent(result.baseline_accuracy)} at approval"
    effective_size = "" if counts.fair_labels is None else f"effective sample size {words.number(counts.fair_labels)}"
    return Summary(
        title="Classifier audit" if audits_model else "Label audit",
        report_id=words.report_id(result),
        facts={name: value for name, value in facts.items() if value},
        redaction_notice="" if Disclosure.of(settings).shows_text else REDACTION_NOTICE,
        banner=audit_banner(result, audits_model=audits_model),
        labels=task.labels(result),
        requirements=RequirementTable(
            result.requirements,
            settings.get("period"),
            shows_approval=result.change_tested,
            shows_earlier_runs=True,
            why_stricter=passages.why_bounds_are_stricter(counts),
        ),
        performance_heading="Model performance and decisions" if audits_model else "Label consistency",
        accuracy=KeyFigure(task.accuracy_name(result), accuracy, at_approval),
        rows=KeyFigure("Rows", words.number(result.rows)),
        labelled=KeyFigure("Labelled", words.number(counts.labelled), effective_size),
        decision_rule=passages.decision_rule_text(result),
        automation=passages.automation_text(result.automation) if result.automation else "",
        coverage=passages.coverage_text(result),
        finding_groups=[_finding_group(result, index, story) for index, story in enumerate(result.stories)],
        no_findings="" if result.stories else passages.no_findings_text(result),
        blind_spots=list(passages.blind_spots(result)),
        standing_caveat="A mistake that the labellers and the model share cannot be seen.",
        caveats=list(passages.caveats(result)),
        amendments=list(passages.amendments(result)),
        acceptance="Accept the model’s continued use" if audits_model else "Accept the use of these labels",
        data_size=f"{count(result.rows, 'row')}, {labelled_rows(counts.labelled, counts.fair_labels)}",
        details=_details(result),
        predictors=[_predictor_figures(predictor, result.alpha) for predictor in result.predictors],
        resolved=words.findings_by_check(result.history.resolved) if result.history else [],
        reading_notes=texts_of(n for n in notes if isinstance(n, Message) and n.kind == "read_as_unlabelled"),
    )


def _finding_group(result: Result, index: int, story: Story) -> FindingGroup:
    findings = [result.findings[member] for member in story.findings]
    has_earlier_run = result.history is not None and len(result.history.looks) > 1
    trends = {finding.trend for finding in findings} if has_earlier_run else set()
    repeats_next_step = bool(story.action) and story.action == result.next_step
    return FindingGroup(
        severity=story.severity,
        waived=story.waived,
        severity_name=words.severity_name(story),
        trend=next((trend for trend in ("continuing", "new") if trend in trends), None),
        title=story.title,
        observation=story.seen,
        significance=story.certainty,
        cause=story.why,
        action="As at the top of the report." if repeats_next_step else story.action,
        repeats_next_step=repeats_next_step,
        hint=story.hint,
        waivers=list(dict.fromkeys(words.waiver_text(finding.waiver) for finding in findings if finding.waiver)),
        selection=f"story:{index}",
        rows_description=story.rows_are,
    )


def _details(result: Result) -> dict[str, str]:
    weak_topics = [
        f"{topic_name(topic, index)} ({percent(topic.accuracy, 0)} right)"
        for index, topic in enumerate(result.topics)
        if topic.kind == "weak"
    ]
    flagged = [f"{flag.rows:,} {words.FLAG_NAMES[flag.name].lower()}" for flag in result.flags if flag.rows]
    columns = words.columns_read(result.record.columns)
    return {"Columns": columns, "Weak topics": "; ".join(weak_topics), "Flagged rows": ", ".join(flagged)}


def _predictor_figures(predictor: PredictorResult, alpha: float) -> KeyFigure:
    figures = f"mean set size {words.number(predictor.mean_set_size, 2)}"
    if predictor.coverage is not None:
        figures = f"coverage {percent(predictor.coverage)} (target {exact_percent(1 - alpha)}), {figures}"
    return KeyFigure(words.predictor_name(predictor), figures)
