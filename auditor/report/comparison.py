"""`ComparisonSummary`, the content of a comparison's pages. The report and the terminal both lay it out."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from markupsafe import Markup

from auditor.core.phrases import class_name, class_names, count, names, percent, points, points_between, with_bounds
from auditor.core.records.comparison import COMPARISON_FILE, ModelComparison
from auditor.report import comparison_tables as tables
from auditor.report import words
from auditor.report.figures import Interval, ranked_classes
from auditor.report.label_quality import NOT_RECHECKED, TRUSTED_AS_TRUE
from auditor.report.naming import model_cell
from auditor.report.render import write_pages
from auditor.report.summary import REDACTION_NOTICE, Banner, Section
from auditor.report.tables import Cell
from auditor.report.terminal import ROWS_SHOWN, with_reasons

FLIPPED_FILE, TO_LABEL_FILE = "flipped.parquet", "to-label.xlsx"
VERDICTS = {
    "better": ("Better", "pass"),
    "no_worse": ("No worse", "pass"),
    "undecided": ("Undecided", "inconclusive"),
    "worse": ("Worse", "fail"),
}
"""The name and colour of each verdict."""
CONSEQUENCES = {"worse": "Keep the approved model.", "undecided": "Keep the approved model for now."}
LARGE_DROP_IN_AUTOMATION = 0.05


class ComparisonSummary:
    """Everything is worded. An output only lays it out, and says how much fits."""

    requirements_explained = (
        "Each status is judged on one audit's labels and that model's own predictions, by the one-sided bounds below "
        "it. The paired change is on the compared rows, and is tested after correcting for the number of "
        "requirements. Rules on coverage and automation have no paired test. Those on stability have one if "
        "both audits perturbed the same texts."
    )
    classes_explained = (
        "Each change has its own 95% interval. The p-value is for a drop, and is adjusted for the number of classes. "
        "A class has none if too few of its rows flipped to test."
    )

    def __init__(self, comparison: ModelComparison) -> None:
        self.comparison, (name, colour) = comparison, VERDICTS[comparison.verdict]
        consequence, lines = CONSEQUENCES.get(comparison.verdict, ""), comparison.reasons
        self.banner = Banner(name.upper(), name, colour, comparison.summary, comparison.next_step, consequence, lines)
        self.facts = _facts(comparison)
        self.redaction_notice = REDACTION_NOTICE if comparison.redacted else ""

        self.pairs = tables.judged_pairs(comparison)
        outcomes = Counter(tables.OUTCOMES[item.outcome].text.lower() for item in self.pairs)
        self.tally = names([f"{number:,} {outcome}" for outcome, number in outcomes.items()], len(outcomes))
        self.no_requirements = (
            "" if self.pairs else "Neither audit has a requirement on its model, so none was compared."
        )

        self.key_figures = tables.key_figures(comparison)
        self.decisions = _decisions_text(comparison)
        self.labels = _labels_text(comparison)
        self.less_automation = _less_automation_text(comparison)
        self.right_and_wrong = tables.right_and_wrong(comparison)
        self.accuracy_test = _accuracy_test_text(comparison)
        self.chart = _recall_chart(comparison)
        self.blind_spots = " ".join(_blind_spots(comparison))
        self.flipped_file = _flipped_file_text(comparison)

    def sections(self, rows: int) -> list[Section]:
        """Return what follows the verdict and the facts, with this many rows in a table."""
        comparison, classes = self.comparison, tables.classes(self.comparison, rows)
        requirements = tables.requirements(self.pairs, rows)
        return [
            Section(f"Requirements: {self.tally}", [requirements, self.requirements_explained] if requirements else []),
            Section("Classes that block approval", [tables.uncleared_classes(comparison, rows)]),
            Section(
                "Key figures",
                [self.key_figures, self.less_automation, self.labels, self.decisions, self.no_requirements],
            ),
            Section("Change in accuracy", [self.right_and_wrong, self.accuracy_test]),
            Section("Change in recall by class", [classes, self.classes_explained] if classes else []),
            Section("What this comparison could not detect", [self.blind_spots]),
            Section("Notes", [*comparison.notes, self.flipped_file]),
        ]


def _facts(comparison: ModelComparison) -> dict[str, Cell]:
    old, new, margin = comparison.old, comparison.new, points(comparison.margin)
    labelled = "rechecked" if comparison.rechecked else "labelled"
    size = f"{count(comparison.rows, 'row')}, {comparison.compared_rows:,} {labelled} and compared"
    return {
        "Approved model": model_cell(old.model, old.model_sha256, old.baseline),
        "Candidate": model_cell(new.model, new.model_sha256, new.baseline),
        "Data": Cell(new.data, size),
        "Period": Cell(new.period or old.period or ""),
        "Labels": Cell("trusted labels of a recheck" if comparison.rechecked else "not rechecked"),
        "Method": Cell(f"McNemar’s exact test with Holm’s correction; non-inferiority margin of {margin}"),
    }


def _labels_text(comparison: ModelComparison) -> str:
    if not comparison.rechecked:
        return ""
    text = "Both models are judged on the same trusted labels."
    if error := comparison.label_error:
        text += f" An estimated {with_bounds(error)} of the first labels are wrong."
    return f"{text} Rules on the labels say nothing of either model, and are not compared."


def _decisions_text(comparison: ModelComparison) -> str:
    old, new = comparison.old.decisions, comparison.new.decisions
    return f"Each model {old}." if old == new else f"The approved model {old}. The candidate {new}."


def _less_automation_text(comparison: ModelComparison) -> str:
    before, after = comparison.old.automation_share or 0, comparison.new.automation_share or 0
    if before - after < LARGE_DROP_IN_AUTOMATION:
        return ""
    return (
        f"The candidate automates {percent(after)} of the rows, and the approved model {percent(before)}. So more rows "
        "will need a person. That bears on the verdict only through a rule."
    )


def _accuracy_test_text(comparison: ModelComparison) -> str:
    if comparison.p_drop is None or comparison.p_rise is None:
        return ""
    change = comparison.accuracy_change
    size = "could not be estimated" if change is None else f"is {points(change, signed=True)}"
    direction, p_value = ("rise", comparison.p_rise) if (change or 0) > 0 else ("drop", comparison.p_drop)
    return (
        f"The change in accuracy {size} (95% interval {points_between(comparison.low, comparison.high)}). "
        f"The one-sided test for a {direction} gives {words.p_equals(p_value)}, against a level of 0.025."
    )


def _recall_chart(comparison: ModelComparison) -> Markup:
    marks = {change.label: "below" for change in comparison.regressions}
    changes = {
        change.label: Interval(change.after - change.before, change.low, change.high, marks.get(change.label, ""))
        for change in comparison.classes
        if change.before is not None and change.after is not None
    }
    return ranked_classes(changes, "Change in recall, in points", lambda tick: f"{100 * tick:+g}" if tick else "0", 0)


def _blind_spots(comparison: ModelComparison) -> Iterator[str]:
    regressed = {change.label for change in comparison.regressions}
    others = [change for change in comparison.classes if change.label not in regressed]
    if untested := sum(change.p_adjusted is None for change in comparison.classes):
        total = count(len(comparison.classes), "labelled class")
        yield f"Too few rows flipped to test {untested:,} of {total}."
    lowest, label = min(((change.low or 0, change.label) for change in others), default=(0, ""))
    if lowest < 0:
        name = class_name(words.one_line(label, 40))
        yield f"The recall of {name} is not shown to be worse, but could be lower by {points(-lowest)}."
    if unlabelled := comparison.unlabelled_classes:
        listed = class_names([words.one_line(label, 40) for label in unlabelled], 3)
        yield f"{count(len(unlabelled), 'class has', 'classes have')} no compared row: {listed}."
    yield "Changes in macro F1, coverage, set size and automation are not tested."
    if comparison.rechecked:
        yield TRUSTED_AS_TRUE
    else:
        yield f"{NOT_RECHECKED} A wrong label counts against the model that is right, and can reverse the verdict."


def _flipped_file_text(comparison: ModelComparison) -> str:
    sentences = [f"{FLIPPED_FILE} lists every row on which the models disagree.", comparison.missing_texts]
    if comparison.to_label:
        rows = count(comparison.to_label, "row that matters", "rows that matter")
        has = "has" if comparison.to_label == 1 else "have"
        label = "trusted label" if comparison.rechecked else "label"
        sentences.append(f"{rows} for the comparison {has} no {label}: {TO_LABEL_FILE} lists those to label next.")
    return " ".join(filter(None, sentences))


def summary(comparison: ModelComparison, folder: Path) -> str:
    """Return the content of the signed pages as plain text."""
    page = ComparisonSummary(comparison)
    lines = [with_reasons(page.banner, page.facts, page.sections(ROWS_SHOWN))]
    if comparison.verdict in ("better", "no_worse"):
        lines += ["", "`confide-audit calibrate --supersedes OLD_BASELINE --reason TEXT` records the replacement."]
    elif comparison.to_label:
        lines += ["", f"Rows to label next: {folder / TO_LABEL_FILE}, which `run` takes as one more --labels."]
    return "\n".join(lines)


def write_comparison(comparison: ModelComparison, folder: Path, *, pdf: bool) -> None:
    """Write the reports into `folder`, which already holds comparison.json."""
    values = {"comparison": comparison, "summary": ComparisonSummary(comparison), "tables": tables}
    write_pages("comparison.html", values, folder / COMPARISON_FILE, comparison.created, pdf=pdf)
