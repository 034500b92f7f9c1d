"""The sentences of the part that is signed. The PDF, the page, the terminal and summary.md all take them from here."""

from auditor.phrases import answers_from, class_name, count, exact, missed_by_automation, part_of, percent, texts_cut
from auditor.records.decisions import Automation
from auditor.records.result import Result
from auditor.records.upgrades import JUDGES_LOGGED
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
    told = (
        f"For each row the audit draws up a shortlist of plausible labels, {first.mean_set_size:.2f} long on average."
    )
    if result.multi_label and first.coverage is not None:
        held = f"It held {percent(first.coverage)} of the labels that apply."
        return f"{told} {held} This coverage has a target of {target} for each label."
    if first.coverage is None:
        return f"{told} How often it holds the right one, its coverage, was not measured."
    return (
        f"{told} It held the right one for {percent(first.coverage)} of rows. This coverage has a target of {target}."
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
        told.append(f"{answers} hold more than a class's name, and were read as the one class that they name.")
    if result.counts.late:
        told.append(
            f"{count(result.counts.late, 'label')} came by another route after the sample was drawn. The figures "
            "leave them out, since the sample stands for those rows already."
        )
    if "answer" in result.record.columns:
        told.append(
            "The classifier logs only its answers. Accuracy, precision and recall are theirs. The shortlists, and so "
            "coverage, are this audit's own, made from each answer and its text."
        )
    return told


def automation_line(automation: Automation) -> str:
    promised = f"The limit is {exact(automation.max_error)}"
    if not automation.share:
        return f"The model automates no rows: none can be trusted to be at most {exact(automation.max_error)} wrong."
    automates = f"The model automates {percent(automation.share)} of rows"
    if automation.error is None:
        return f"{automates}. {promised} wrong among them, which takes labels to check."
    missed = missed_by_automation(automation.most_missed) if automation.most_missed or not automation.error else ""
    span = f"{percent(automation.low).removesuffix('%')} to {percent(automation.high)}"
    return f"{automates} at {percent(automation.error)} error ({span}). {promised}. {missed}".rstrip()


def how_it_decides(result: Result) -> str:
    """Says whose answers were judged, and how they come about."""
    columns = result.record.columns
    if result.mode == "labels":
        return "No model was audited. A stand-in, taught by the other rows, picks the likeliest label."
    if "answer" in columns:
        return f'The classifier logs its answers in the column "{columns["answer"]}", and these are judged.'
    rule = "answers the class that it finds likeliest"
    if result.multi_label:
        rule = answers_from(result.thresholds)
    for label, value in () if result.multi_label else result.thresholds.items():
        sure = "from" if result.record.settings.get("threshold") else "over"
        other = next(each.label for each in result.classes if each.label != label)
        rule = f"answers {class_name(label)} {sure} a probability of {value:.10g}, and otherwise {class_name(other)}"
    if "prediction" in columns and result.checks_version >= JUDGES_LOGGED:
        return f'What production answered, in the column "{columns["prediction"]}", is judged. The model itself {rule}.'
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
