"""Words the rule by which the audited predictions are made."""

from auditor.core.records.result import Result
from auditor.core.records.upgrades import JUDGES_LOGGED
from auditor.report.tasks import task_wording


def decision_rule_text(result: Result) -> str:
    """Return whose predictions were judged, and by which rule they are made."""
    columns = result.record.columns
    if result.mode == "labels":
        return (
            "No model was audited. A cross-validated logistic regression predicts each row's label from the other rows."
        )
    if "answer" in columns:
        return f'The classifier logs its answers in the column "{columns["answer"]}", and these are judged.'
    rule = task_wording(result.multi_label).prediction_rule(result)
    if "prediction" in columns and result.checks_version >= JUDGES_LOGGED:
        judged = f'The audit judges production\'s predictions, in the column "{columns["prediction"]}".'
        return f"{judged} The model itself {rule}."
    return f"The model {rule}."
