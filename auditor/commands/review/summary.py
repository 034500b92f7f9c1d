"""Words what `review` changed, and what that shows of the other labels."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from auditor.commands.review.merging import Corrections, amendment_of
from auditor.commands.review.recheck import Recheck
from auditor.commands.review.remaining import WrongLabels
from auditor.core.disclosure import Disclosure
from auditor.core.phrases import count, exact_percent, names, percent
from auditor.core.records.result import Amendment, Result
from auditor.data.files.dataset import Dataset
from auditor.data.labels.label_file import LabelFile
from auditor.report.tasks import task_wording
from auditor.report.terminal import aligned, wrapped
from auditor.report.words import FLAG_NAMES, one_line

FLAGS = ("suspect_label", "unfamiliar", "ambiguous")
CHANGES_SHOWN = 5


def review_text(
    corrections: Corrections,
    recheck: Recheck | None,
    result: Result,
    data: Dataset,
    out: Path,
    recheck_command: str | None,
) -> str:
    lines = [*_review_lines(corrections), *_recheck_lines(corrections)]
    paragraphs = [_new_classes_text(corrections, result)]
    if recheck and recheck.unfilled:
        paragraphs.append(f"Not filled in, and so unchanged by the recheck: {count(recheck.unfilled, 'row')}.")
    if corrections.rechecked:
        paragraphs.append(_remaining_text(corrections, recheck.wrong if recheck else None))
    else:
        paragraphs.append(_review_conclusion(amendment_of(corrections, result), result, recheck_command))
    lines += map(wrapped, filter(None, paragraphs))
    if recheck_command and not corrections.rechecked:
        lines.append(f"  {recheck_command}")
    remarks = []
    if data.merges_rows:
        remarks.append("each row once, with the majority's label where it was not corrected")
    if not Disclosure.of(result.record.settings).shows_text:
        remarks.append("ids and labels only, as the audit withholds row text")
    return "\n".join([*lines, f"Wrote {one_line(str(out))}" + (f" ({'; '.join(remarks)})" if remarks else "")])


def recheck_notices(corrections: Corrections, recheck: Recheck | None, given: LabelFile | None) -> Iterator[str]:
    """Yield where the file differs from what the given sheet alone would make of it."""
    if recheck and (others := [source.name for source in recheck.sheets if not given or source != given.source]):
        yield f"The audit was run with {names(others)}, whose trusted labels are written too."
    if recheck and recheck.tied:
        yield f"Copies of the recheck are tied on {count(len(recheck.tied), 'row')}, which it leaves unchanged."
    if overridden := corrections.overridden:
        ids = names([one_line(row.id, 40) for row in overridden])
        yield f"The recheck overrides the review sheet's decision on {count(len(overridden), 'row')}: {ids}."


def _review_lines(corrections: Corrections) -> list[str]:
    """Return how many flags the review sheets confirmed, and how many labels they changed."""
    if not (rows := corrections.standing_reviews):
        return []
    by_flag: dict[str, list[bool]] = {name: [] for name in (*FLAGS, "plain")}
    for row in rows:
        by_flag[next((name for name in FLAGS if name in row.flags), "plain")].append(row.confirms_flag)
    flagged = [is_confirmed for name in FLAGS for is_confirmed in by_flag[name]]
    shares = [
        (FLAG_NAMES[name], f"{sum(confirmed):,} of {len(confirmed):,} ({percent(sum(confirmed) / len(confirmed), 0)})")
        for name, confirmed in by_flag.items()
        if confirmed
    ]
    labels = [row.label for row in rows if row.is_changed]
    removed = labels.count(None)
    return [
        f"{count(len(rows), 'row')} reviewed. Flags confirmed: {sum(flagged):,} of {len(flagged):,}.",
        *aligned(shares, "  "),
        f"Labels corrected: {len(labels) - removed:,}. Removed as out of scope: {removed:,}.",
    ]


def _recheck_lines(corrections: Corrections) -> list[str]:
    """Return what became of the rechecked rows' first labels, with the most common changes."""
    if not (rows := corrections.rechecked):
        return []
    upheld = sum(row.trusted.outcome == "upheld" for row in rows)
    changes = Counter((row.given, row.label) for row in rows if row.trusted.outcome == "overturned" and row.label)
    shown = [(f"{size:,}", f"{given} -> {label}") for (given, label), size in changes.most_common(CHANGES_SHOWN)]
    if others := changes.total() - sum(size for _, size in changes.most_common(CHANGES_SHOWN)):
        shown.append((f"{others:,}", "other"))
    lines = [
        f"{count(len(rows), 'row')} rechecked. Labels upheld: {upheld:,}. Corrected: {changes.total():,}.",
        *aligned(shown, "  "),
    ]
    if added := sum(row.trusted.outcome == "added" and row.label is not None for row in rows):
        lines.append(f"Given a label that was blank or tied: {added:,}.")
    if removed := sum(row.label is None for row in rows):
        lines.append(f"Left without a label, since no class fits: {removed:,}.")
    return lines


def _new_classes_text(corrections: Corrections, result: Result) -> str:
    classes = [known.label for known in result.classes]
    given = task_wording(result.multi_label).names_in(set(filter(None, corrections.labels.values())), classes)
    if not (new_classes := sorted(given - set(classes))):
        return ""
    return f"{'New classes' if result.mode == 'labels' else 'Classes that the model lacks'}: {names(new_classes, 8)}."


def _remaining_text(corrections: Corrections, wrong: WrongLabels | None) -> str:
    """Return what a recheck shows of the labels that it left out."""
    rows = [row.trusted for row in corrections.rechecked]
    if sum(row.given is not None for row in corrections.rechecked) == corrections.first_labels:
        return "Every first label was rechecked."
    if wrong is None:
        return (
            "The other labels were not rechecked, and may be wrong too. An audit with every recheck's sheet under "
            "--labels estimates their error rate."
        )
    overturned = [each.row for each in rows if each.outcome == "overturned"]
    others, (estimate, low, high) = wrong.remaining([each.row for each in rows], overturned)
    interval = f"{exact_percent(round(wrong.confidence, 6))} interval {low:,} to {high:,}"
    text = f"Of the {count(others, 'other label')}, an estimated {estimate:,}"
    if changed := sum(row.is_changed and row.given is not None for row in corrections.standing_reviews):
        return f"{text} were wrong ({interval}) before the review sheet changed {changed:,}."
    return f"{text} {'is' if estimate == 1 else 'are'} still wrong ({interval})."


def _review_conclusion(review: Amendment, result: Result, recheck_command: str | None) -> str:
    """Return what a review shows without a recheck. Its rows were picked, so it says nothing of the others."""
    if result.mode == "labels" or not review.disputed:
        text = "The sheet holds the most doubtful rows, so it does not show how many of the other labels are wrong."
    else:
        text = (
            f"Where the model and the label disagreed, reviewers kept the label in {count(review.upheld, 'row')} and "
            f"took the prediction in {review.disputed - review.upheld:,}. These rows were picked, so they do not show "
            "how often the model or the labels are wrong, and correcting only them flatters the model."
        )
    return f"{text} To measure the labels, draw a recheck:" if recheck_command else text
