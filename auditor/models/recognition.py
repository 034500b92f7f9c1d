"""Does a row have one label, or may it have several? The model, its logged scores and the labels tell."""

from collections import Counter
from contextlib import suppress

from auditor.data.files.names import NameIndex
from auditor.data.labels.cells import REJECTED, is_no_label
from auditor.data.labels.list_cells import NEXT, parse_cell
from auditor.data.labels.list_matching import says_none
from auditor.data.survey import SAMPLE_ROWS, DataFile, open_audited, open_trusted, with_classes
from auditor.errors import InputError
from auditor.models.export.source import read_config
from auditor.models.opening import model_classes
from auditor.settings import Settings

STRAY_LISTS = 0.05
"""Where neither the model nor its scores tell, more rows than this must have several labels."""
BY_BEST_CLASS = (
    "The model has a multi-label head, and every labelled row has just one label, so it is audited by its best class. "
    "To judge each label at a threshold, give --multi-label."
)


def with_label_kind(settings: Settings, source: object, *, audited: bool = False) -> Settings:
    """Settles `multi_label` by the calibration rows, or by an `audited` file that calibrates itself.

    It refuses nothing. What cannot be read here is refused when it is read for good.
    """
    if source is None or settings.source.kind not in ("model", "logged_scores"):
        return settings
    stated = "multi_label" in settings.model_fields_set
    if stated and not settings.multi_label:
        return settings
    several = settings.model_copy(update={"multi_label": True})
    independent = None
    with suppress(InputError):
        if settings.source.kind == "model":
            independent = read_config(str(settings.model)).multi_label
            several = with_classes(several, model_classes(settings))
        else:
            first = _with_scores(source, several)
            independent = first.dataset.scores.scale.are_independent if first.dataset.scores else None
            several = with_classes(several, first.scored_classes)
        if not stated:
            file = open_audited(source, several) if audited else open_trusted(source, several)
            independent = independent is not False and _has_several(file, several, independent=bool(independent))
            if file.dataset.asked_labels("label"):  # only the classes' names find those columns again
                settings = with_classes(settings, several.classes)
    return several if stated or independent else settings


def _with_scores(source: object, settings: Settings) -> DataFile:
    """Labels help to name the columns of scores. But columns that are named for labels are found only afterwards."""
    try:
        return open_trusted(source, settings)
    except InputError:
        return open_trusted(source, settings.model_copy(update={"label_column": ""}))


def _has_several(file: DataFile, settings: Settings, *, independent: bool) -> bool:
    """For a model that scores each label, one row with several labels or none is enough."""
    known, classes = NameIndex([*settings.classes, *settings.label_map]), NameIndex(settings.classes)
    if independent:
        cells = file.label_counts
    else:
        first = [next(file.dataset.shards(SAMPLE_ROWS)).frame, *(each.rows for each in file.label_files)]
        cells = Counter(cell for rows in first for cell in rows["label"].drop_nulls())
    sizes = Counter[int]()
    for cell, rows in cells.items():
        given, left_open = parse_cell(cell.removeprefix(REJECTED), known)
        if not any(map(is_no_label, given)):
            named = [name for name in given if not says_none(name, classes, settings.label_map)]
            are_known = independent or NEXT in cell or all(known.find(name) is not None for name in named)
            sizes[(len(named) if are_known else 1) + bool(left_open and independent)] += rows
    if independent:
        return set(sizes) != {1}
    return sum(rows for size, rows in sizes.items() if size > 1) > STRAY_LISTS * sizes.total()


def head_cautions(settings: Settings) -> list[str]:
    is_one_of_several = settings.model and not settings.multi_label and read_config(settings.model).multi_label
    return [BY_BEST_CLASS] * bool(is_one_of_several)
