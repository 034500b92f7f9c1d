"""Presents counts by two classes, as in a confusion matrix: as a heat map, and as a table of the largest pairs."""

from collections import Counter, defaultdict
from typing import NamedTuple

from auditor.core.phrases import percent
from auditor.core.records.result import Result
from auditor.core.records.rows import NO_LABEL
from auditor.report import words
from auditor.report.tables import Cell, Row, Table, first_of

MOST_CLASSES = 10
OTHERS = "(other classes)"
WHITE, DARKEST = (255, 255, 255), (31, 78, 133)
Pair = tuple[str | None, str | None]
"""The classes of a row and a column. In multi-label data, None stands for no label."""


class Shade(NamedTuple):
    """A heat map's cell."""

    text: str
    colour: str
    is_dark: bool


def shade(text: str, strength: float) -> Shade:
    """Return a cell whose colour runs from white at a strength of 0 to dark blue at 1."""
    is_dark = strength >= 0.75
    tint = strength if is_dark else 0.55 * strength  # skips the tints on which neither ink nor white is legible
    channels = (round(light + tint * (dark - light)) for light, dark in zip(WHITE, DARKEST, strict=True))
    return Shade(text, "#{:02x}{:02x}{:02x}".format(*channels), is_dark)


class Matrix:
    def __init__(self, result: Result, counts: dict[Pair, float], titles: tuple[str, str], unit: str = "Rows") -> None:
        self.result, self.counts, self.titles, self.unit = result, counts, titles, unit
        self.errors = Counter({pair: size for pair, size in counts.items() if pair[0] != pair[1]})
        errors_by_class = Counter({name: 0.0 for pair in counts for name in pair})
        for pair, size in self.errors.items():
            errors_by_class.update(dict.fromkeys(pair, size))
        order = {summary.label: index for index, summary in enumerate(result.classes)}
        fits = len(errors_by_class) <= MOST_CLASSES
        drawn = [name for name, _ in errors_by_class.most_common(MOST_CLASSES if fits else MOST_CLASSES - 1)]
        self.classes = sorted(drawn, key=lambda name: order.get(name or "", len(order))) + ([] if fits else [OTHERS])
        self._cells: dict[Pair, float] = defaultdict(float)  # as drawn, with the other classes as one
        self._errors: dict[Pair, float] = defaultdict(float)
        for (row, column), rows in counts.items():
            cell = row if row in drawn else OTHERS, column if column in drawn else OTHERS
            self._cells[cell] += rows
            self._errors[cell] += rows if row != column else 0
        self.shortened = first_of(len(drawn), len(errors_by_class), "class")
        self.longest_name = max((len(self.name(label, 100)) for label in drawn), default=0)

    @staticmethod
    def of_confusion(result: Result) -> "Matrix":
        counts: dict[Pair, float] = {(cell.label, cell.predicted): cell.weight for cell in result.confusion}
        return Matrix(
            result, counts, ("Label", "Prediction"), "Rows" if result.stated_counts.fair_labels is None else "Weight"
        )

    @staticmethod
    def of_suspects(result: Result) -> "Matrix":
        counts: dict[Pair, float] = {(cell.label, cell.suggested): cell.rows for cell in result.suspects}
        return Matrix(result, counts, ("Given label", "Suggested label"))

    def __bool__(self) -> bool:
        return bool(self.counts)

    def name(self, label: str | None, max_length: int) -> str:
        return f"({NO_LABEL})" if label is None else words.class_label(self.result, label, max_length)

    def shades(self, label: str | None) -> list[Shade]:
        """Return one row of the heat map. Only disagreements are shaded, since the diagonal would drown them."""
        largest = max(self._errors.values()) or 1
        pairs = [(label, other) for other in self.classes]
        return [shade(_size_text(self._cells[pair]), self._errors[pair] / largest) for pair in pairs]

    def column_lengths(self, least: int) -> list[int]:
        """Return the characters that each column needs so that no number is broken, and at least `least`."""
        columns = zip(*map(self.shades, self.classes), strict=True)
        return [max(least, *(len(cell.text) for cell in column)) for column in columns]

    def largest_pairs(self, limit: int) -> Table:
        totals = Counter[str | None]()
        for (label, _), size in self.counts.items():
            totals.update({label: size})
        has_diagonal = len(self.errors) < len(self.counts)

        def row(pair: Pair) -> Row:
            share = self.counts[pair] / totals[pair[0]] if has_diagonal and pair[0] is not None else None
            return {
                **{title: self.name(label, 48) for title, label in zip(self.titles, pair, strict=True)},
                self.unit: Cell(_size_text(self.counts[pair]), style="strong"),
                "Share of the label": percent(share),
            }

        return Table([pair for pair, _ in self.errors.most_common()], row, "pair", limit, names=2)


def _size_text(size: float | None) -> str:
    """
    >>> _size_text(12345.6), _size_text(0.01234), _size_text(None)
    ('12,346', '0.012', '')
    """
    return "" if not size else f"{size:,.0f}" if size >= 10 else f"{size:.2g}"
