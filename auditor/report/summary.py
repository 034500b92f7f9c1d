"""`Summary`, the content of an audit's first page. The signed pages, terminal, summary.md and notebook render it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from auditor.core import phrases
from auditor.core.disclosure import Disclosure
from auditor.core.messages import Message, texts_of
from auditor.core.phrases import count, exact_percent, percent
from auditor.core.records.figures import Automation, PredictorResult
from auditor.core.records.result import Counts, Result
from auditor.core.records.statement import Statement
from auditor.core.records.upgrades import JUDGES_LOGGED
from auditor.report import words
from auditor.report.requirement_table import RequirementTable
from auditor.report.tasks import task_wording

CONSEQUENCES = {
    "pass": "The model may stay in use.",
    "warn": "The model may stay in use while this is looked into.",
    "inconclusive": "The evidence does not show whether the model may stay in use.",
    "fail": "The evidence does not support keeping the model in use as it is.",
}
NO_CHANGE_TEST = "This audit has no earlier rows to compare with, so it cannot say whether anything has changed."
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


class FindingGroup:
    """Findings with one likely cause, in words."""

    def __init__(self, result: Result, index: int) -> None:
        story = result.stories[index]
        findings = [result.findings[member] for member in story.findings]
        has_earlier_run = result.history is not None and len(result.history.looks) > 1
        trends = {finding.trend for finding in findings} if has_earlier_run else set()
        self.severity = story.severity
        self.waived = story.waived
        self.severity_name = words.severity_name(story)
        self.trend = next((trend for trend in ("continuing", "new") if trend in trends), None)
        self.status = f"{self.severity_name}, {self.trend}" if self.trend else self.severity_name
        self.title = story.title
        self.observation = story.seen
        self.significance = story.certainty
        self.cause = story.why
        self.repeats_next_step = bool(story.action) and story.action == result.next_step
        self.action = "As at the top of the report." if self.repeats_next_step else story.action
        self.hint = story.hint  # the options that help with the action, which only the terminal shows
        self.waivers = list(dict.fromkeys(words.waiver_text(finding.waiver) for finding in findings if finding.waiver))
        self.selection = f"story:{index}"  # the key of its rows in the result's `row_counts`
        self.rows_description = story.rows_are


class Summary:
    """Everything is worded and in the order of the page. An output only lays it out, and says how much fits.

    The run's `notes` fill only `reading_notes`. A stored result has no kinds of notes, so no file may show that field.
    """

    def __init__(self, result: Result, notes: Sequence[Message] = ()) -> None:
        settings, counts, task = result.record.settings, result.counts, task_wording(result.multi_label)
        audits_model = result.mode != "labels"
        facts = {
            "Model": words.model_name(result),
            "Version": settings.get("model_version"),
            "Owner": settings.get("model_owner"),
            "Data": words.data_name(result),
            "Period": settings.get("period"),
        }
        self.title = "Classifier audit" if audits_model else "Label audit"
        self.report_id = words.report_id(result)
        self.facts = {name: value for name, value in facts.items() if value}
        self.redaction_notice = "" if Disclosure.of(settings).shows_text else REDACTION_NOTICE
        self.banner = audit_banner(result, audits_model=audits_model)
        self.labels = task.labels(result)
        self.requirements = RequirementTable(
            result.requirements,
            settings.get("period"),
            shows_approval=result.change_tested,
            shows_earlier_runs=True,
            why_stricter=_why_bounds_are_stricter(counts),
        )

        accuracy = words.UNMEASURED if result.accuracy is None else percent(result.accuracy)
        at_approval = "" if result.baseline_accuracy is None else f"{percent(result.baseline_accuracy)} at approval"
        effective_size = "" if counts.fair_labels is None else f"effective sample size {counts.fair_labels:,.0f}"
        self.performance_heading = "Model performance and decisions" if audits_model else "Label consistency"
        self.accuracy = KeyFigure(task.accuracy_name(result), accuracy, at_approval)
        self.rows = KeyFigure("Rows", words.number(result.rows))
        self.labelled = KeyFigure("Labelled", words.number(counts.labelled), effective_size)
        self.key_figures = {figure.name: figure.text for figure in (self.accuracy, self.rows, self.labelled)}
        self.decision_rule = decision_rule_text(result)
        self.automation = _automation_text(result.automation) if result.automation else ""
        self.coverage = _coverage_text(result)

        self.finding_groups = [FindingGroup(result, index) for index in range(len(result.stories))]
        self.no_findings = "" if result.stories else _no_findings_text(result)
        self.blind_spots = [result.blind_spot] if result.blind_spot else []
        if not result.change_tested:
            self.blind_spots.append(NO_CHANGE_TEST)
        self.standing_caveat = "A mistake that the labellers and the model share cannot be seen."
        self.caveats = list(_caveats(result))
        self.amendments = list(_amendments(result))
        self.acceptance = "Accept the model’s continued use" if audits_model else "Accept the use of these labels"

        # The appendix covers the rest at length, so only the outputs without one show it.
        self.data_size = f"{count(result.rows, 'row')}, {phrases.labelled_rows(counts.labelled, counts.fair_labels)}"
        self.details = _terminal_details(result)
        self.predictors = [_predictor_figures(predictor, result.alpha) for predictor in result.predictors]
        self.resolved = words.findings_by_check(result.history.resolved) if result.history else []
        self.reading_notes = texts_of(n for n in notes if isinstance(n, Message) and n.kind == "read_as_unlabelled")


def _why_bounds_are_stricter(counts: Counts) -> str:
    if counts.sheet_progress < 1:
        return ", as the sheet is not finished"
    return ", as labels were added in several rounds" if counts.later_round else ""


def _automation_text(automation: Automation) -> str:
    limit = exact_percent(automation.max_error)
    if not automation.share:
        return f"The model automates no rows: no set of rows can be shown to have an error rate of at most {limit}."
    automates = f"The model automates {percent(automation.share)} of rows"
    if automation.error is None:
        return f"{automates}. The error limit is {limit}, but checking it needs labels."
    bounds = f"{percent(automation.low).removesuffix('%')} to {percent(automation.high)}"
    text = f"{automates} at {percent(automation.error)} error ({bounds}). The error limit is {limit}."
    if automation.most_missed or not automation.error:
        text += f" {phrases.missed_by_automation(automation.most_missed)}"
    return text


def _coverage_text(result: Result) -> str:
    first = result.predictors[0]
    sets = f"Each row gets a prediction set of plausible labels, with a mean size of {first.mean_set_size:.2f}."
    if first.coverage is None:
        return f"{sets} Coverage, the share of sets that contain the row's label, was not measured."
    template = task_wording(result.multi_label).coverage
    return f"{sets} {template.format(coverage=percent(first.coverage), target=exact_percent(1 - result.alpha))}"


def _no_findings_text(result: Result) -> str:
    checks_run = sum(check.outcome != "not_run" for check in result.checks)
    qualifier = ", but here that says little" if result.verdict == "inconclusive" else ""
    return f"None of the {checks_run} checks that could run found anything{qualifier}."


def _caveats(result: Result) -> Iterator[str]:
    """Yield what a reader must know beside the verdict, though it is not a finding."""
    yield from result.cautions
    if result.counts.truncated_texts:
        yield phrases.truncation_text(result.counts.truncated_texts, result.rows, result.text_limit)
    if result.counts.unwrapped_answers:
        answers = phrases.part_of(result.counts.unwrapped_answers, result.rows, "answers")
        yield f"{answers} contain more than a class name, and were read as the one class that they name."
    if result.counts.late:
        yield (
            f"{count(result.counts.late, 'label')} came from another source after the sample was drawn. The figures "
            "leave them out, since the sample already represents those rows."
        )
    if "answer" in result.record.columns:
        yield (
            "The classifier logs only its answers. Accuracy, precision and recall are measured on those. The "
            "prediction sets, and so coverage, are computed by this audit from each answer and its text."
        )


def _amendments(result: Result) -> Iterator[str]:
    """Yield what has changed since an earlier audit: the labels, the verdict on the same rows, or the baseline."""
    yield from (finding.message for finding in result.findings if finding.check == "labels_amended")
    yield from _earlier_verdicts(result)
    if result.lineage:
        replaced = result.lineage[0]
        reason = words.one_line(replaced.reason, 300) + ("" if replaced.reason[-1] in ".!?" else ".")
        explanation = " ".join([reason, *map(words.one_line, replaced.changes)])
        yield f"The baseline replaced an earlier one ({words.replaced_baseline(replaced)}): {explanation}"


def _earlier_verdicts(result: Result) -> list[str]:
    """Return a sentence for each different verdict that these rows had before, unless a finding reports it."""
    replaced = result.history.looks[-1].replaced if result.history else []
    earlier = {(run.created.date(), run.verdict) for run in replaced}
    if (amendment := result.amendment) and amendment.created and amendment.verdict:
        amended = {(amendment.created.date(), amendment.verdict)}
        earlier = earlier | amended if amendment.changed == 0 else earlier - amended
    different = sorted((day, verdict) for day, verdict in earlier if verdict != result.verdict)
    return [f"These rows were audited before, on {day}. The verdict was {verdict}." for day, verdict in different[:3]]


def _terminal_details(result: Result) -> dict[str, str]:
    weak_topics = [
        f"{phrases.topic_name(topic, index)} ({percent(topic.accuracy, 0)} right)"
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


def decision_rule_text(result: Result) -> str:
    """Return whose predictions were judged, and by which rule they are made."""
    columns = result.record.columns
    if result.mode == "labels":
        return (
            "No model was audited. A cross-validated logistic regression predicts each row's label from the other rows."
        )
    if "answer" in columns:
        return f'The classifier logs its answers in the column "{columns["answer"]}", and these are judged.'
    rule = task_wording(result.multi_label).prediction_rule(result)
    if "prediction" in columns and result.checks_version >= JUDGES_LOGGED:
        judged = f'The audit judges production\'s predictions, in the column "{columns["prediction"]}".'
        return f"{judged} The model itself {rule}."
    return f"The model {rule}."
