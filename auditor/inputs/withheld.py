"""Under --redact, labels that may be a row's text: a shifted column or a slip of the hand puts texts there."""

import numpy as np

from auditor.inputs.keys import text_keys
from auditor.inputs.survey import SurveyedDataset
from auditor.settings import Settings

COMMON_ROWS = 5
MOST_WORDS, MOST_CHARACTERS = 5, 80


def withheld_names(rows: dict[str, int], file: SurveyedDataset, settings: Settings) -> dict[str, str]:
    """A stand-in for each label that is rare, long or one of the file's texts, unless the settings name it."""
    if not settings.redact or not rows:
        return {}
    named = {*settings.critical_classes, *settings.label_map.values(), *(each.label for each in settings.waivers)}
    named |= {rule.label for rule in settings.rules}
    is_text = np.isin(text_keys(list(rows)), file.survey.keys)
    suspect = [
        label
        for (label, count), same in zip(rows.items(), is_text, strict=True)
        if same or count < COMMON_ROWS or len(label) > MOST_CHARACTERS or len(label.split()) > MOST_WORDS
    ]
    return {label: f"(withheld label {number})" for number, label in enumerate(suspect, 1) if label not in named}
