"""Words the robustness tests: a sentence for the signed pages, and tables for the appendix and the terminal."""

import unicodedata

from auditor.core.perturbations import KINDS
from auditor.core.phrases import names, percent
from auditor.core.records.result import Result
from auditor.core.records.stability import BeforeAndAfter, PerturbedExample, Stability
from auditor.report import words
from auditor.report.tables import INTERVAL, Cell, Row, Table, interval
from auditor.report.tasks import task_wording

TERMS = (
    "Stability is the share of predictions that stay the same, among the n sampled rows whose text changed. A "
    "prediction is caught if the perturbed text is flagged as out-of-distribution or ambiguous, or if its prediction "
    "set is anything but the prediction itself. That helps only as far as changed predictions are caught more often."
)


def stability_text(figures: list[Stability]) -> str:
    """Return every kind's stability in a sentence or two, or "" if the texts were not perturbed."""
    measured = [
        f"{kind.kind} {percent(kind.estimate)} ({interval(kind.low, kind.high)})" for kind in figures if kind.rows
    ]
    stable = f"Predictions that survive a perturbation (95% interval): {', '.join(measured)}."
    return " ".join(filter(None, [stable if measured else "", unmeasured_text(figures)]))


def unmeasured_text(figures: list[Stability]) -> str:
    idle = [KINDS[kind.kind].noun for kind in figures if not kind.rows]
    return f"Not measured, since no sampled text changed: {names(idle, len(KINDS))}." if idle else ""


def stability_table(result: Result) -> Table:
    def caught(share: float | None, rows: int) -> Cell:
        return Cell(percent(share), gloss=f"of {rows:,}") if rows else Cell()

    def row(kind: Stability) -> Row:
        return {
            "Perturbation": Cell(kind.kind, style="strong", gloss=KINDS[kind.kind].change),
            "At approval": percent(kind.at_approval),
            "Stability": Cell(percent(kind.estimate), style="strong") if kind.rows else words.UNMEASURED,
            INTERVAL: interval(kind.low, kind.high),
            "n": words.number(kind.rows),
            "Caught if changed": caught(kind.caught_changed, kind.changed),
            "Caught if not": caught(kind.caught_unchanged, kind.rows - kind.changed),
        }

    return Table(result.stability, row, "perturbation")


def labelled_table(result: Result) -> Table:
    """Return accuracy and coverage before and after each perturbation that changed a labelled row."""
    accuracy = task_wording(result.multi_label).accuracy_name(result)

    def cells(name: str, figure: BeforeAndAfter | None) -> Row:
        return {f"{name} before": percent(figure.before), f"{name} after": percent(figure.after)} if figure else {}

    def row(kind: Stability) -> Row:
        return {
            "Perturbation": Cell(kind.kind, style="strong"),
            "Trusted labels" if result.trusted_counts else "Labelled rows": words.number(kind.labelled),
            **cells(accuracy, kind.accuracy),
            **cells("Coverage", kind.coverage),
        }

    return Table([kind for kind in result.stability if kind.labelled], row, "perturbation")


def examples_table(result: Result, per_kind: int) -> Table:
    def row(item: tuple[str, PerturbedExample]) -> Row:
        kind, example = item
        original, perturbed, row_id = example.original, example.perturbed or "", f"ID {words.one_line(example.id, 40)}"
        before, after = (words.one_line(prediction, 80) for prediction in (example.before, example.after))
        if original is None:
            return {"Perturbation": kind, "Row": row_id, "Prediction before": before, "Prediction after": after}
        letters = _look_alikes(original, perturbed) if kind == "obfuscation" else ""
        return {
            "Original text": Cell(_with_invisible(original), f"{row_id}; predicted {before}", "quote"),
            "Perturbed text": Cell(
                _with_invisible(perturbed),
                f"{kind}{letters}; {f'now predicted {after}' if example.changed else 'same prediction'}",
                "quote",
            ),
        }

    examples = [(kind.kind, example) for kind in result.stability for example in kind.examples[:per_kind]]
    return Table(examples, row, "example", names=4)


def _with_invisible(text: str) -> str:
    r"""Spell out the characters that take no room.

    >>> _with_invisible("ca\u200brd")
    'ca[U+200B]rd'
    """
    return "".join(words.code_point(char) if unicodedata.category(char) == "Cf" else char for char in text)


def _look_alikes(original: str, perturbed: str) -> str:
    r"""Name the letters that were put in place of others, which a reader could not tell apart.

    >>> _look_alikes("card", "c\u0430rd")
    ', with the look-alike [U+0430] for a'
    """
    pairs = dict.fromkeys(zip(original, perturbed, strict=False)) if len(original) == len(perturbed) else {}
    swaps = [f"{words.code_point(new)} for {old}" for old, new in pairs if new != old and new.isalpha()]
    if not swaps or perturbed.count("\u200b") > original.count("\u200b"):
        return ""
    return f", with the look-alike{'s' if swaps[1:] else ''} {names(swaps, 3)}"
