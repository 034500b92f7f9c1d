"""Words the longer passages of an audit's `Summary`: how the model decides, the caveats and the amendments."""

from collections.abc import Iterator

from auditor.core.phrases import count, exact_percent, missed_by_automation, part_of, percent, truncation_text
from auditor.core.records.decisions import Automation
from auditor.core.records.result import Counts, Result
from auditor.core.records.upgrades import JUDGES_LOGGED
from auditor.report.tasks import task_wording
from auditor.report.words import one_line, replaced_baseline

NO_CHANGE_TEST = "This audit has no earlier rows to compare with, so it cannot say whether anything has changed."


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


def automation_text(automation: Automation) -> str:
    limit = exact_percent(automation.max_error)
    if not automation.share:
        return f"The model automates no rows: no set of rows can be shown to have an error rate of at most {limit}."
    automates = f"The model automates {percent(automation.share)} of rows"
    if automation.error is None:
        return f"{automates}. The error limit is {limit}, but checking it needs labels."
    bounds = f"{percent(automation.low).removesuffix('%')} to {percent(automation.high)}"
    text = f"{automates} at {percent(automation.error)} error ({bounds}). The error limit is {limit}."
    if automation.most_missed or not automation.error:
        text += f" {missed_by_automation(automation.most_missed)}"
    return text


def coverage_text(result: Result) -> str:
    first = result.predictors[0]
    sets = f"Each row gets a prediction set of plausible labels, with a mean size of {first.mean_set_size:.2f}."
    if first.coverage is None:
        return f"{sets} Coverage, the share of sets that contain the row's label, was not measured."
    template = task_wording(result.multi_label).coverage
    return f"{sets} {template.format(coverage=percent(first.coverage), target=exact_percent(1 - result.alpha))}"


def why_bounds_are_stricter(counts: Counts) -> str:
    if counts.sheet_progress < 1:
        return ", as the sheet is not finished"
    return ", as labels were added in several rounds" if counts.later_round else ""


def no_findings_text(result: Result) -> str:
    checks_run = sum(check.outcome != "not_run" for check in result.checks)
    doubt = ", but here that says little" if result.verdict == "inconclusive" else ""
    return f"None of the {checks_run} checks that could run found anything{doubt}."


def blind_spots(result: Result) -> Iterator[str]:
    if result.blind_spot:
        yield result.blind_spot
    if not result.change_tested:
        yield NO_CHANGE_TEST


def caveats(result: Result) -> Iterator[str]:
    """Yield what a reader must know beside the verdict, though it is not a finding."""
    yield from result.cautions
    if result.counts.truncated_texts:
        yield truncation_text(result.counts.truncated_texts, result.rows, result.text_limit)
    if result.counts.unwrapped_answers:
        answers = part_of(result.counts.unwrapped_answers, result.rows, "answers")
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


def amendments(result: Result) -> Iterator[str]:
    """Yield what has changed since an earlier audit: the labels, the verdict on the same rows, or the baseline."""
    yield from (finding.message for finding in result.findings if finding.check == "labels_amended")
    yield from _earlier_verdicts(result)
    if result.lineage:
        replaced = result.lineage[0]
        reason = one_line(replaced.reason, 300) + ("" if replaced.reason[-1] in ".!?" else ".")
        explanation = " ".join([reason, *map(one_line, replaced.changes)])
        yield f"The baseline replaced an earlier one ({replaced_baseline(replaced)}): {explanation}"


def _earlier_verdicts(result: Result) -> list[str]:
    """Return a sentence for each different verdict that these rows had before, unless a finding reports it."""
    replaced = result.history.looks[-1].replaced if result.history else []
    earlier = {(run.created.date(), run.verdict) for run in replaced}
    if (amendment := result.amendment) and amendment.created and amendment.verdict:
        amended = {(amendment.created.date(), amendment.verdict)}
        earlier = earlier | amended if amendment.changed == 0 else earlier - amended
    different = sorted((day, verdict) for day, verdict in earlier if verdict != result.verdict)
    return [f"These rows were audited before, on {day}. The verdict was {verdict}." for day, verdict in different[:3]]
