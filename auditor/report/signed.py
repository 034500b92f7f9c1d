"""The sentences of the part that is signed. The PDF, the page, the terminal and summary.md all take them from here."""

from auditor.core.phrases import (
    answers_from,
    class_name,
    count,
    exact,
    missed_by_automation,
    part_of,
    percent,
    texts_cut,
)
from auditor.core.records.decisions import Automation
from auditor.core.records.result import Result
from auditor.core.records.upgrades import JUDGES_LOGGED
from auditor.report.rule_words import UNMEASURED
from auditor.report.words import NO_CHANGE_TEST, accuracy_name, line, replaced_baseline

USE = {
    "pass": "The model may stay in use.",
    "warn": "The model may stay in use while this is looked into.",
    "inconclusive": "The evidence does not show whether the model may stay in use.",
    "fail": "The evidence does not support keeping the model in use as it is.",
}
REDACTED = "This report is redacted: it shows no text of any row."


def use(result: Result) -> str:
    """Says what the verdict means for the model."""
    return "" if result.mode == "labels" else USE[result.verdict]


def accuracy(result: Result) -> tuple[str, str, str]:
    """Returns the figure's name and value, and what to hold it against."""
    before = "" if result.baseline_accuracy is None else f"{percent(result.baseline_accuracy)} at approval"
    return accuracy_name(result), UNMEASURED if result.accuracy is None else percent(result.accuracy), before


def coverage_line(result: Result) -> str:
    first, target = result.predictors[0], exact(1 - result.alpha)
    told = f"Each row gets a prediction set of plausible labels, with a mean size of {first.mean_set_size:.2f}."
    if result.multi_label and first.coverage is not None:
        held = f"The sets contain {percent(first.coverage)} of the labels that apply."
        return f"{told} {held} This coverage has a target of {target} for each label."
    if first.coverage is None:
        return f"{told} Coverage, the share of sets that contain the row's label, was not measured."
    return (
        f"{told} The set contains the label for {percent(first.coverage)} of rows. This coverage has a target of "
        f"{target}."
    )


def amendments(result: Result) -> list[str]:
    changed = [each.message for each in result.findings if each.check == "labels_amended"]
    return [*changed, *earlier_verdicts(result), *lineage_line(result)]


def unseen(result: Result) -> list[str]:
    """Says what this audit could not have seen."""
    return [each for each in (result.blind_spot, "" if result.change_tested else NO_CHANGE_TEST) if each]


def caveats(result: Result) -> list[str]:
    """What a reader must know beside the verdict, though it is no finding."""
    told = list(result.cautions)
    if result.counts.truncated_texts:
        told.append(texts_cut(result.counts.truncated_texts, result.rows, result.text_limit))
    if unwrapped := result.counts.unwrapped_answers:
        answers = part_of(unwrapped, result.rows, "answers")
        told.append(f"{answers} contain more than a class name, and were read as the one class that they name.")
    if result.counts.late:
        told.append(
            f"{count(result.counts.late, 'label')} came from another source after the sample was drawn. The figures "
            "leave them out, since the sample already represents those rows."
        )
    if "answer" in result.record.columns:
        told.append(
            "The classifier logs only its answers. Accuracy, precision and recall are measured on those. The "
            "prediction sets, and so coverage, are computed by this audit from each answer and its text."
        )
    return told


def automation_line(automation: Automation) -> str:
    promised = f"The error limit is {exact(automation.max_error)}"
    if not automation.share:
        return (
            "The model automates no rows: no set of rows can be shown to have an error rate of at most "
            f"{exact(automation.max_error)}."
        )
    automates = f"The model automates {percent(automation.share)} of rows"
    if automation.error is None:
        return f"{automates}. {promised}, but checking it needs labels."
    missed = missed_by_automation(automation.most_missed) if automation.most_missed or not automation.error else ""
    span = f"{percent(automation.low).removesuffix('%')} to {percent(automation.high)}"
    return f"{automates} at {percent(automation.error)} error ({span}). {promised}. {missed}".rstrip()


def how_it_decides(result: Result) -> str:
    """Says whose answers were judged, and how they come about."""
    columns = result.record.columns
    if result.mode == "labels":
        return (
            "No model was audited. A cross-validated logistic regression predicts each row's label from the other rows."
        )
    if "answer" in columns:
        return f'The classifier logs its answers in the column "{columns["answer"]}", and these are judged.'
    rule = "predicts the most probable class"
    if result.multi_label:
        rule = answers_from(result.thresholds)
    for label, value in () if result.multi_label else result.thresholds.items():
        sure = "of at least" if result.record.settings.get("threshold") else "above"
        other = next(each.label for each in result.classes if each.label != label)
        rule = f"predicts {class_name(label)} at a probability {sure} {value:.10g}, and otherwise {class_name(other)}"
    if "prediction" in columns and result.checks_version >= JUDGES_LOGGED:
        return (
            f'The audit judges production\'s predictions, in the column "{columns["prediction"]}". The model itself '
            f"{rule}."
        )
    return f"The model {rule}."


def lineage_line(result: Result) -> list[str]:
    return [
        f"The baseline replaced an earlier one ({replaced_baseline(each)}): {line(each.reason, 300)}"
        + "".join(["." * (each.reason[-1] not in ".!?"), *(f" {line(change)}" for change in each.changes)])
        for each in result.lineage[:1]
    ]


def earlier_verdicts(result: Result) -> list[str]:
    """What else was said of these rows, where no finding tells it."""
    earlier = (
        {(each.created.date(), each.verdict) for each in result.history.looks[-1].replaced} if result.history else set()
    )
    if (amendment := result.amendment) and amendment.created and amendment.verdict:
        earlier.add((amendment.created.date(), amendment.verdict))
        if amendment.changed != 0:
            earlier.remove((amendment.created.date(), amendment.verdict))
    told = sorted((day, verdict) for day, verdict in earlier if verdict != result.verdict)
    return [f"These rows were audited before, on {day}. The verdict was {verdict}." for day, verdict in told[:3]]
