"""A column of sampling weights that no option names. Ignoring it would treat a weighted sample as a random one."""

from contextlib import suppress

import numpy as np

from auditor.core.errors import AmbiguousInput
from auditor.core.messages import RowText
from auditor.core.settings import RunPlan
from auditor.data.columns.tool_columns import imported_columns
from auditor.data.files.dataset import Dataset
from auditor.data.files.values import BadValue, as_name, as_weights
from auditor.data.survey import DataFile

WEIGHT_NAMES = (
    "weight",
    "weights",
    "sample_weight",
    "sample_weights",
    "sampling_weight",
    "design_weight",
    "survey_weight",
)


def unequal_weights(dataset: Dataset, named: str | None = None) -> str | None:
    """Return an unused column that is named like sampling weights, or is the `named` one, and holds unequal ones."""
    header = dataset.header
    used = {each for column in dataset.columns.values() for each in header.split(column)}
    for column in (each for name in filter(None, (named, *WEIGHT_NAMES)) for each in imported_columns(header, name)):
        if column not in used:
            with suppress(BadValue):
                weights = np.concatenate([as_weights(as_name(piece)) for piece in dataset.column_pieces(column)])
                if len(np.unique(weights[weights > 0])) > 1:
                    return column
    return None


def refuse_unused_weights(file: DataFile, plan: RunPlan) -> None:
    """Ask about weights that no setting or sheet accounts for. Without them, a sample would pass for a random one."""
    columns = file.dataset.columns
    has_design = plan.weight_column is not None or {"weight", "stratum"} & columns.keys()
    has_weighted_sheet = any("weight" in each.rows for each in file.label_files)
    has_labels = "label" in columns or file.label_files
    if has_labels and not has_design and not has_weighted_sheet and (column := unequal_weights(file.dataset)):
        raise AmbiguousInput(
            "unused_weights",
            f"{file.name}: column $column may hold sampling weights. If it does, every figure depends on them.",
            {
                "If it says how many rows each labelled row stands for:": {"--weight-column": column},
                "If it means something else:": {"--weight-column": ""},
            },
            column=RowText(column),
        )
