"""Rows that were to be labelled and have no class. They may be the hard ones, so every bound allows for the worst."""

from dataclasses import replace

from auditor.checks.check import Check, FindingText, Need, RawFinding
from auditor.checks.context import CheckContext
from auditor.core.phrases import count, measure_name, names, percent
from auditor.core.records.result import Severity
from auditor.stats.counts import Labelling
from auditor.stats.run_rules import judge_rules

FEW_MISSING = 0.02
"""Missing rows that stand for no more of the file than this are a note, unless they keep a rule undecided."""


def labels_missing(context: CheckContext) -> list[RawFinding]:
    labelling, said = context.counts.labelling, []
    if labelling.missing:
        said.append(f"Of the rows that were sent for labelling, {count(labelling.missing, 'has', 'have')} no label.")
    if labelling.disputed:
        said.append(f"The annotators disagree on {count(labelling.disputed, 'row')}.")
    if labelling.refuted:
        said.append(
            f"For {count(labelling.refuted, 'row')} the model's prediction was rejected, and no other label was "
            "given. They count as errors, of no known class."
        )
    if said:
        said.append(f"They represent {percent(labelling.missing_share)} of the file.")
    if labelling.open_cells:
        cells = count(labelling.open_cells, "individual label was", "individual labels were")
        said.append(f"On labelled rows, {cells} left blank or unsure.")
    if held_back := _held_back(context):
        said.append(f"They keep {names(held_back, most=2)} undecided.")
    few = labelling.missing_share + labelling.open_cells / max(labelling.labelled, 1) <= FEW_MISSING
    severity: Severity | None = "info" if few and not held_back else None
    return [RawFinding(" ".join(said), severity=severity, text=_text(labelling))]


def _text(labelling: Labelling) -> FindingText | None:
    """Return the wording for a file in which no whole row is missing, or None for the check's own."""
    if labelling.missing:
        return None
    return ONLY_OPEN if labelling.open_cells else ONLY_REJECTED


def _held_back(context: CheckContext) -> list[str]:
    """The requirements that the other labels alone would decide."""
    counts = replace(context.counts, sums=context.counts.sums.without_missing())
    pairs = zip(
        context.requirements, judge_rules(counts, context.policy, context.earlier, context.runs_a_year), strict=True
    )
    return [measure_name(now) for now, otherwise in pairs if now.status == "undecided" != otherwise.status]


def _has_gaps(context: CheckContext) -> bool:
    labelling = context.counts.labelling
    return bool(labelling.missing or labelling.refuted or labelling.open_cells)


ONLY_OPEN = FindingText(
    "Some labels were left unanswered",
    "Have each of these marked as applying or not, and audit again.",
    cause="labels",
    why="Unanswered labels are often the hard ones, so each interval allows for the model being wrong on all of them.",
)
ONLY_REJECTED = FindingText(
    "Rejected predictions have no label",
    "Have the right class given wherever the model's prediction is rejected, and audit again.",
    cause="labels",
    why="Accuracy and precision count these rows. Recall and coverage cannot, so their intervals allow for the worst "
    "case.",
)
LABELS_MISSING = Check(
    name="labels_missing",
    question="Were rows that were sent for labelling left without a label?",
    severity="warn",
    needs=(Need(_has_gaps, "No row was skipped in labelling."),),
    run=labels_missing,
    text=FindingText(
        "Some rows came back without a label",
        "Have these rows labelled too, and audit again. For a row that belongs to no class, choose (no class fits).",
        cause="labels",
        why="Skipped rows are often the hard ones, so each interval allows for the model being wrong on all of them.",
    ),
)
