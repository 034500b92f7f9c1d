"""`Summary`, the content of an audit's first page. The signed pages, terminal, summary.md and notebook render it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from auditor.core import phrases
from auditor.core.disclosure import Disclosure
from auditor.core.messages import Message, texts_of
from auditor.core.phrases import count, percent
from auditor.core.records.reasons import Reason
from auditor.core.records.result import Counts, Result
from auditor.core.records.statement import Statement
from auditor.core.records.upgrades import JUDGES_LOGGED, REPORTS_EVIDENCE
from auditor.report import key_figures, label_audit, label_quality, near_duplicates, robustness, words
from auditor.report.findings import FindingSummary
from auditor.report.matrix import Matrix
from auditor.report.method import method_line
from auditor.report.naming import classifier_sha256, model_cell
from auditor.report.requirement_table import RequirementTable
from auditor.report.tables import Cell, Table
from auditor.report.tasks import task_wording

READING_NOTES = ("read_as_unlabelled", "file_repeated", "files_identical", "annotator_repeated", "unknown_votes")
CONSEQUENCES = {
    "pass": "By the requirements that were set, the model may stay in use.",
    "warn": "By the requirements that were set, the model may stay in use while this is looked into.",
    "inconclusive": "The evidence does not show whether the model may stay in use.",
    "fail": "The evidence does not support keeping the model in use as it is.",
}
NO_REQUIREMENT = "No requirement was set, so this audit does not say that the model is good enough."
BROKEN_BUT_ALLOWED = "A requirement is broken. Only a waiver or the policy keeps that from failing this audit."
NOT_THE_MODEL = "The likely cause is not the model itself, so this audit neither clears nor rejects it."
NO_CHANGE_TEST = "This audit has no earlier rows to compare with, so it cannot say whether anything has changed."
SHARED_MISTAKES = "A mistake that the labellers and the model share cannot be seen."
OLDER_AUDIT = (
    "An earlier release made this audit. It lacks some figures, and its sentences count suspect labels and untestable "
    "classes differently from the tables. Audit the rows again for a consistent report."
)
REDACTION_NOTICE = "This report is redacted: it shows no text of any row."


class Banner(NamedTuple):
    """The verdict at the top of an audit, a statement or a comparison."""

    keyword: str  # starts the verdict's line in the terminal, where scripts may match it
    name: str
    colour: str  # the audit verdict whose colour it takes
    reason: str
    next_step: str
    consequence: str = ""
    lines: Sequence[FindingSummary | Reason] = ()
    """One for each failure and warning. On a page, they stand for `reason` and `next_step`."""


def audit_banner(record: Result | Statement, consequence: str | None = None) -> Banner:
    verdict = record.verdict
    consequence = CONSEQUENCES[verdict] if consequence is None else consequence
    return Banner(verdict.upper(), words.VERDICTS[verdict], verdict, record.summary, record.next_step, consequence)


def _consequence(result: Result) -> str:
    """Return what the verdict means for the model. It must not say more than the findings and the rules do."""
    causes = {story.cause for story in result.stories if story.severity == "fail" and not story.waived}
    if result.verdict == "fail" and causes <= {"labels", "data"}:
        sentences = [NOT_THE_MODEL]
    elif result.verdict in ("pass", "warn") and any(requirement.fails for requirement in result.requirements):
        sentences = [BROKEN_BUT_ALLOWED]
    elif result.verdict in ("fail", "inconclusive") or result.record.settings.get("require"):
        sentences = [CONSEQUENCES[result.verdict]]
    else:
        lowest = key_figures.by_rising_recall(result)[: min(3, len(result.classes) // 2)]
        weakest = [f"{words.class_in_text(result, item.label)} ({percent(item.recall)})" for item in lowest]
        sentences = [NO_REQUIREMENT, f"Recall is lowest for {phrases.names(weakest)}." if weakest else ""]
    if never := key_figures.never_predicted(result):
        sentences.append(
            f"In this file, the model never predicts {len(never):,} of its {len(result.classes):,} classes."
        )
    return " ".join(filter(None, sentences))


class Section(NamedTuple):
    """A part of the summary, for the outputs that lay everything out in one column."""

    heading: str
    content: Sequence[str | Table | FindingSummary]


def without_empty(sections: Sequence[Section]) -> list[Section]:
    return [Section(heading, kept) for heading, content in sections if (kept := list(filter(None, content)))]


class Summary:
    """Everything is worded and in the order of the page. An output only lays it out, and says how much fits.

    The run's `notes` fill only `reading_notes`. A stored result has no kinds of notes, so no file may show that field.
    """

    def __init__(self, result: Result, notes: Sequence[Message] = ()) -> None:
        settings = result.record.settings
        self.result, self.audits_model = result, result.mode != "labels"
        self.title = "Classifier audit" if self.audits_model else "Label audit"
        self.report_id = words.report_id(result)
        self.facts = _facts(result)
        self.redaction_notice = "" if Disclosure.of(settings).shows_text else REDACTION_NOTICE

        self.findings = [FindingSummary(result, index) for index in range(len(result.stories))]
        self.banner = audit_banner(result, _consequence(result) if self.audits_model else label_audit.caveat(result))
        if self.audits_model and result.verdict in ("fail", "warn"):
            self.banner = self.banner._replace(lines=[finding for finding in self.findings if finding.counts])
        runs = phrases.pooled_runs([run.rechecked for run in result.history.looks] if result.history else [])
        stricter = _why_bounds_are_stricter(result.stated_counts)
        self.requirements = RequirementTable(result.requirements, settings.get("period"), runs, stricter)
        self.labels = label_quality.paragraphs(result)

        self.key_figures = key_figures.key_figures(result)
        self.decisions = " ".join(filter(None, [decision_rule_text(result), key_figures.automation_text(result)]))
        self.credibility = key_figures.credibility_text(result)
        self.flags = key_figures.flag_table(result)
        self.near_duplicates = near_duplicates.summary_text(result)
        self.stability = robustness.stability_table(result)
        self.suspects = Matrix.of_suspects(result)

        self.no_findings = "" if result.stories else _no_findings_text(result)
        self.blind_spots = [result.blind_spot] if result.blind_spot else []
        if self.audits_model:
            self.blind_spots += [] if result.change_tested else [NO_CHANGE_TEST]
        if result.trusted_counts:
            self.blind_spots.append(label_quality.TRUSTED_AS_TRUE)
        elif self.audits_model and result.accuracy is not None:
            self.blind_spots += [label_quality.NOT_RECHECKED, SHARED_MISTAKES]
        self.caveats = list(_caveats(result))
        self.amendments = list(_amendments(result))
        self.acceptance = "Accept the model’s continued use" if self.audits_model else "Accept the use of these labels"

        # The appendix covers the rest at length, so only the outputs without one show it.
        self.details = _terminal_details(result)
        self.resolved = words.findings_by_check(result.history.resolved) if result.history else []
        self.reading_notes = texts_of(n for n in notes if isinstance(n, Message) and n.kind in READING_NOTES)

    def sections(self, rows: int) -> list[Section]:
        """Return what follows the verdict and the facts, with this many rows in a table. Empty parts are left out."""
        requirements, tally = self.requirements, self.requirements.tally
        sections = [
            Section(f"Requirements: {tally}", [requirements.leading(rows), requirements.explanation] if tally else []),
            *(self._model_sections(rows) if self.audits_model else self._label_sections(rows)),
            Section("Near duplicates", [self.near_duplicates]),
            Section("Findings", [self.no_findings, *self.findings]),
            Section("Resolved since the run before", self.resolved),
            Section("What this audit could not detect", [" ".join(self.blind_spots)]),
            Section("Notes", [*self.reading_notes, *self.caveats, *self.amendments, self.redaction_notice]),
        ]
        return without_empty(sections)

    def _model_sections(self, rows: int) -> Iterator[Section]:
        result = self.result
        never_predicted = key_figures.never_predicted_text(result, 2 * rows)
        yield Section("Key figures", [self.key_figures, self.decisions, never_predicted])
        yield self._labels_section(rows)
        coverage = f"Coverage by class, {words.predictor_name(result.predictors[0])}"
        yield Section(coverage, [key_figures.coverage_text(result, rows)])
        yield Section("Credibility", [self.credibility])
        yield Section("Flagged rows", [self.flags])
        if result.stability:
            tables = self.stability, robustness.labelled_table(result)
            yield Section("Robustness", [*tables, robustness.unmeasured_text(result.stability), robustness.TERMS])
        yield Section(key_figures.weakest_heading(result), [key_figures.weakest_classes(result, rows // 2)])

    def _labels_section(self, rows: int) -> Section:
        tables = label_quality.errors_by_class(self.result, rows // 2), label_quality.annotators(self.result, rows // 2)
        return Section("Labels", [*self.labels, *tables])

    def _label_sections(self, rows: int) -> Iterator[Section]:
        yield self._labels_section(rows)
        yield Section("Suspect labels by class", [label_audit.suspects_by_class(self.result, rows)])
        yield Section("Given against suggested labels", [self.suspects.largest_pairs(rows // 2)])
        yield Section("Flagged rows", [self.flags])
        yield Section("How to measure the true error rate", [label_audit.true_rate_advice(self.result)])


def _facts(result: Result) -> dict[str, Cell]:
    """Return what was audited, and how."""
    settings, counts, baseline = result.record.settings, result.counts, result.record.baseline
    size = f"{count(result.rows, 'row')}, {phrases.labelled_rows(counts.labelled, counts.fair_labels)}"
    name = words.model_name(result) or "logged scores"
    model = model_cell(name, classifier_sha256(result), baseline.sha256 if baseline else None)
    facts = {
        "Model": Cell() if result.mode == "labels" else model,
        "Version": Cell(settings.get("model_version") or ""),
        "Owner": Cell(settings.get("model_owner") or ""),
        "Data": Cell(words.data_name(result), size),
        "Labels": label_quality.status_cell(result),
        "Period": Cell(settings.get("period") or ""),
        "Method": Cell(method_line(result)),
    }
    return {title: cell for title, cell in facts.items() if cell.text}


def _why_bounds_are_stricter(counts: Counts) -> str:
    if counts.sheet_progress < 1:
        return ", as the sheet is not finished"
    return ", as labels were added in several rounds" if counts.later_round else ""


def _no_findings_text(result: Result) -> str:
    checks = [run.check.replace("_", " ") for run in result.checks if run.outcome != "not_run"]
    qualifier = ", but here that says little" if result.verdict == "inconclusive" else ""
    return f"The checks that could run found nothing{qualifier}. They were: {', '.join(checks)}."


def _caveats(result: Result) -> Iterator[str]:
    """Yield what a reader must know beside the verdict, though it is not a finding."""
    yield from result.cautions
    if result.checks_version < REPORTS_EVIDENCE:
        yield OLDER_AUDIT
    if result.counts.truncated_texts:
        yield phrases.truncation_text(result.counts.truncated_texts, result.rows, result.text_limit)
    if result.counts.unwrapped_answers:
        answers = phrases.part_of(result.counts.unwrapped_answers, result.rows, "answers")
        yield f"{answers} contain more than a class name, and were read as the one class that they name."
    if result.counts.late:
        yield (
            f"{count(result.counts.late, 'label')} came after the sample was drawn, from another source or from a "
            "majority of votes. The figures leave them out, since the sample already represents those rows."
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
    return {"Columns": words.columns_read(result.record.columns), "Weak topics": "; ".join(weak_topics)}


def decision_rule_text(result: Result) -> str:
    """Return whose predictions were judged, and by which rule they are made."""
    columns = result.record.columns
    if result.mode == "labels":
        return "A cross-validated logistic regression predicts each row's label from the other rows."
    if "answer" in columns:
        return f'The classifier logs its answers in the column "{columns["answer"]}", and these are judged.'
    rule = task_wording(result.multi_label).prediction_rule(result)
    if "prediction" in columns and result.checks_version >= JUDGES_LOGGED:
        judged = f'The audit judges production\'s predictions, in the column "{columns["prediction"]}".'
        return f"{judged} The model itself {rule}."
    return f"The model {rule}."
