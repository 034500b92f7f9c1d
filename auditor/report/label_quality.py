"""Words what an audit knows of its labels: whether they were rechecked, how many are wrong, and how votes agree."""

from auditor.core.metrics import METRICS
from auditor.core.phrases import count, exact_percent, percent
from auditor.core.records.label_quality import AnnotatorAgreement, ClassLabelError
from auditor.core.records.result import Result
from auditor.report import words
from auditor.report.tables import Cell, Row, Table, interval

NOT_RECHECKED = "The labels were not rechecked, so they are taken as true."
TRUSTED_AS_TRUE = "The recheck’s trusted labels are taken as true."


def status_cell(result: Result) -> Cell:
    """Return the header's fact on whether the labels were rechecked."""
    rechecked = result.label_quality.rechecked
    if not rechecked:
        return Cell("not rechecked" if result.counts.labelled else "")
    return Cell("rechecked", count(rechecked, "trusted label"))


def paragraphs(result: Result) -> list[str]:
    """Return what the recheck and the votes show, where the audit has them."""
    recheck = [_error_rate_text(result), _basis_text(result), _fault_text(result)]
    return list(filter(None, [" ".join(filter(None, recheck)), _votes_text(result)]))


def interval_name(result: Result) -> str:
    """Return what the two one-sided bounds of an error rate make together."""
    return f"{exact_percent(round(2 * (result.label_quality.confidence or 0) - 1, 6))} interval"


def _error_rate_text(result: Result) -> str:
    quality = result.label_quality
    if not quality.rechecked:
        return ""
    if quality.error_rate is None:
        return "No rechecked row has a first label, so their error rate is not known."
    return (
        f"An estimated {percent(quality.error_rate)} of the first labels are wrong ({interval_name(result)} "
        f"{interval(quality.low, quality.high)}). The recheck overturned {quality.overturned:,} of "
        f"{count(quality.compared or 0, 'label')}, and weights undo its preference for doubtful rows."
    )


def _basis_text(result: Result) -> str:
    if result.mode == "labels" or not result.trusted_counts:
        return ""
    tests = "The tests for change" if result.change_tested else "The tests of coverage"
    return (
        f"The requirements and figures rest on the {result.trusted_counts.labelled:,} trusted labels. {tests} read the "
        f"{result.counts.labelled:,} first labels, and fail only if the trusted ones confirm them."
    )


def _fault_text(result: Result) -> str:
    """Return whether the model or the labels are at fault, as far as the recheck bears on any finding."""
    if result.mode == "labels" or not result.trusted_counts:
        return ""
    counted = [finding for finding in result.findings if finding.counts]
    outcomes = {finding.recheck for finding in counted}
    broken = [METRICS[rule.metric] for rule in result.requirements if rule.fails]
    if any(metric.needs_labels and metric.needs != "recheck" for metric in broken):
        outcomes.add("confirmed")
    if {"confirmed", "overturned"} <= outcomes:
        return "Wrong labels explain some of the findings, and others hold on the trusted labels."
    if "confirmed" in outcomes:
        return "The shortfall holds on the trusted labels, so the labels are not at fault."
    if "overturned" in outcomes:
        unsettled = " The recheck does not settle every finding." if "open" in outcomes else ""
        return f"The labels are at fault: on the trusted ones, none of these shortfalls is significant.{unsettled}"
    return "The recheck cannot tell whether the model or the labels are at fault." if "open" in outcomes else ""


def _votes_text(result: Result) -> str:
    quality, votes = result.label_quality, result.label_quality.votes
    if votes is None:
        return ""
    by_whom = f", from {count(votes.annotator_count, 'annotator')} in all" if votes.annotator_count else ""
    sentences = [f"{count(votes.rows, 'row has', 'rows have')} several votes{by_whom}."]
    if votes.split:
        tied = f"except in {count(quality.disputed, 'tie')}" if quality.disputed else "and there is no tie"
        sentences.append(f"They are split on {votes.split:,}. The majority decides, {tied}.")
    else:
        sentences.append("They are unanimous.")
    if quality.agreement is not None:
        sentences.append(f"Krippendorff’s alpha is {quality.agreement:.3f}, where 1 is full agreement and 0 is chance.")
    return " ".join(sentences)


def errors_by_class(result: Result, limit: int) -> Table:
    """Return the error rate of each first label, starting with the highest lower bound."""

    def row(error: ClassLabelError) -> Row:
        return {
            "First label": words.class_label(result, error.label),
            "Rechecked": words.number(error.rows),
            "Wrong": Cell(percent(error.estimate), style="strong"),
            interval_name(result): interval(error.low, error.high),
        }

    errors = sorted(result.label_quality.classes, key=lambda error: (-(error.low or 0), -error.estimate))
    return Table(errors, row, "rechecked class", limit)


def annotators(result: Result, limit: int) -> Table:
    def row(annotator: AnnotatorAgreement) -> Row:
        return {
            "Annotator": words.one_line(annotator.name, 60),
            "Shared rows": words.number(annotator.rows),
            "Agreement with the others": Cell(percent(annotator.agreement), style="strong"),
        }

    votes = result.label_quality.votes
    table = Table(votes.annotators if votes else [], row, "annotator", limit)
    table.total = max(table.total, (votes and table and votes.annotator_count) or 0)
    return table
