"""A comparison of two models, for the terminal and as a short report."""

from collections.abc import Set
from pathlib import Path

from auditor.phrases import NONE, count, percent, points, points_between
from auditor.records.comparison import COMPARISON_FILE, ClassChange, ModelComparison
from auditor.report import words
from auditor.report.pdf import typesetting
from auditor.report.render import HTML_FILE, PDF_FILE, asset, environment, spelled_out, whole_pdf
from auditor.report.terminal import aligned, wrapped
from auditor.store import file_sha256

FLIPPED_FILE, TO_LABEL_FILE = "flipped.parquet", "to-label.xlsx"
VERDICTS = {
    "better": ("Better", "pass"),
    "no_worse": ("No worse", "pass"),
    "undecided": ("Undecided", "inconclusive"),
    "worse": ("Worse", "fail"),
}
"""Each one's name, and the audit's verdict whose colour it takes."""
CLASSES_SHOWN = 8


def side_by_side(comparison: ModelComparison) -> list[tuple[str, str, str]]:
    """Each figure's name, and its value for the approved model and the candidate."""
    both = comparison.old, comparison.new
    figures = {
        "Model": [each.model for each in both],
        "Accuracy": [percent(each.accuracy) for each in both],
        "Labels in a set": [words.number(each.mean_set_size, 2) for each in both],
        "Rows automated": [percent(each.automation_share) for each in both],
        "Its own audit": [words.VERDICTS[each.verdict] for each in both],
    }
    return [(name, old, new) for name, (old, new) in figures.items() if (old, new) != (NONE, NONE)]


def fallen_classes(comparison: ModelComparison) -> list[ClassChange]:
    """The proven falls, and then the largest others."""
    others = [each for each in comparison.classes if each.after < each.before and each not in comparison.regressions]
    return [*comparison.regressions, *others][: max(CLASSES_SHOWN, min(len(comparison.regressions), 5 * CLASSES_SHOWN))]


def summary(comparison: ModelComparison, folder: Path) -> str:
    lines = [
        wrapped(f"{VERDICTS[comparison.verdict][0].upper()}: {comparison.summary}"),
        wrapped(f"Next: {comparison.next_step}"),
        "",
    ]
    figures = [
        ("Rows", f"{comparison.rows:,}, of which {comparison.compared_rows:,} have the same label in both audits")
    ]
    figures += [(name, f"{old}, then {new}") for name, old, new in side_by_side(comparison)]
    if comparison.accuracy_change is not None:
        span = points_between(comparison.low, comparison.high)
        figures.append(("Change", f"{points(comparison.accuracy_change, signed=True)} (95% interval {span})"))
    figures.append(
        ("Flipped", f"{count(comparison.lost, 'row')} from right to wrong, {comparison.gained:,} the other way")
    )
    figures += [
        ("Fell", f"recall of {each.label}, from {percent(each.before)} to {percent(each.after)}")
        for each in comparison.regressions[:CLASSES_SHOWN]
    ]
    figures += [
        ("Rule", f"{words.required(each.after)}: {each.before.status}, then {each.after.status}")
        for each in comparison.rules[:CLASSES_SHOWN]
    ]
    lines += [*aligned(figures), *(text for note in comparison.notes for text in ("", wrapped(note)))]
    if comparison.to_label:
        lines += ["", f"Rows to label next: {folder / TO_LABEL_FILE}, which `run` takes as --labels."]
    elif comparison.verdict in ("better", "no_worse"):
        lines += ["", "`confide-audit calibrate --supersedes OLD_BASELINE --reason TEXT` records the succession."]
    return "\n".join(lines)


def write_comparison(comparison: ModelComparison, folder: Path, *, pdf: bool) -> None:
    """Write into `folder`, which holds comparison.json already."""

    def page(missing: Set[str] = frozenset(), *, paper: bool = True) -> str:
        html = (
            environment()
            .get_template("comparison.html")
            .render(
                comparison=comparison,
                verdict=VERDICTS[comparison.verdict],
                figures=side_by_side(comparison),
                fallen=fallen_classes(comparison),
                sha256=file_sha256(folder / COMPARISON_FILE),
                paper=paper,
            )
        )
        return spelled_out(html, missing)

    (folder / HTML_FILE).write_bytes(page(paper=False).encode())
    if pdf:
        with typesetting(
            asset("report.css") + asset("paper.css") + asset("comparison.css"), comparison.created
        ) as typesetter:
            (folder / PDF_FILE).write_bytes(
                whole_pdf(typesetter, page, typesetter.lacking(page()), folder / COMPARISON_FILE)
            )
