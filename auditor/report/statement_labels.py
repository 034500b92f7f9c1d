"""Words which labels a statement rests on, and which periods bear on each of its requirements."""

from collections.abc import Iterator

from auditor.core.metrics import METRICS
from auditor.core.phrases import count, percent
from auditor.core.records.figures import Requirement
from auditor.core.records.statement import Statement
from auditor.report import statement_tables as tables
from auditor.report.label_quality import NOT_RECHECKED, TRUSTED_AS_TRUE
from auditor.report.tables import Cell, interval


def status_cell(statement: Statement) -> Cell:
    """Return the header's fact on whether the labels were rechecked."""
    counted, rechecked = tables.counted_periods(statement), statement.label_quality.rechecked
    if not rechecked:
        return Cell("not rechecked" if counted else "")
    periods = sum(bool(period.rechecked) for period in counted)
    text = f"rechecked in {periods:,} of {len(counted):,} periods" if tables.is_mixed(statement) else "rechecked"
    return Cell(text, count(rechecked, "trusted label"))


def assumption(statement: Statement) -> str:
    """Return what is taken as true of the labels."""
    if tables.is_mixed(statement):
        return f"{TRUSTED_AS_TRUE} The periods without a recheck may have worse labels than the others."
    return TRUSTED_AS_TRUE if statement.label_quality.rechecked else NOT_RECHECKED


def basis_text(statement: Statement) -> str:
    """Return which periods count by which labels, and how wrong the first labels are. It is empty without a recheck."""
    return " ".join(_basis_sentences(statement)) if statement.label_quality.rechecked else ""


def _basis_sentences(statement: Statement) -> Iterator[str]:
    quality, counted = statement.label_quality, tables.counted_periods(statement)
    order, is_mixed = [period.period for period in counted], tables.is_mixed(statement)
    if is_mixed:
        trusted = tables.period_spans([period.period for period in counted if period.rechecked], order)
        first = tables.period_spans([period.period for period in counted if not period.rechecked], order)
        yield f"Rechecked, and counted by trusted labels: {trusted}."
        yield f"Not rechecked, and counted by first labels: {first}."
    else:
        yield "Every period that counts was rechecked, so the requirements and figures rest on trusted labels."
    if quality.error_rate is not None:
        where = " in the rechecked periods" if is_mixed else ""
        yield (
            f"An estimated {percent(quality.error_rate)} of the first labels{where} "
            f"are wrong (bounds {interval(quality.low, quality.high)}), with {quality.overturned:,} of "
            f"{count(quality.compared or 0, 'rechecked label')} overturned."
        )
    if is_mixed and quality.overturned:
        yield "Wrong labels bias the pooled estimates, so the bounds allow for as many in the other periods."
    elif is_mixed:
        yield "The other periods' first labels are taken as true."
    if cleared := [period.period for period in counted if any(each.recheck == "overturned" for each in period.repeats)]:
        yield f"The recheck overturned the earlier failure of {tables.period_spans(cleared, order)}."


def requirement_remarks(statement: Statement) -> dict[str, str]:
    """Return, by each requirement's name, which periods bear on it, and what the rechecked ones alone give."""
    scopes, is_mixed = tables.class_scopes(statement), tables.is_mixed(statement)
    alone = {rule.name: rule for rule in statement.trusted_requirements}

    def remarks(rule: Requirement) -> Iterator[str]:
        if rule.label in scopes:
            yield scopes[rule.label]
        if is_mixed and METRICS[rule.metric].needs == "recheck":
            yield "rechecked periods only"
        elif is_mixed and METRICS[rule.metric].needs_labels:
            trusted = alone.get(rule.name)
            yield (
                f"{trusted.status} on trusted labels alone, at {percent(trusted.estimate)}"
                if trusted
                else "no trusted label"
            )

    return {rule.name: "; ".join(remarks(rule)) for rule in statement.requirements}
