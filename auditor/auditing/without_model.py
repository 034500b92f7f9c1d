"""Refuses rules in an audit without a model, whose cross-validated logistic regression no rule is about."""

from contextlib import suppress

from auditor.core.messages import AmbiguousInput, Message, Options, RowText
from auditor.core.settings import RunPlan
from auditor.data.columns.model_columns import is_named_for_predictions
from auditor.data.files.names import NameIndex
from auditor.data.files.values import BadValue, as_name
from auditor.data.survey import DataFile

MOST_OFFERED = 4


def refuse_rules_without_model(plan: RunPlan, file: DataFile) -> None:
    """Refuse any rule on the model that production's logged predictions cannot decide."""
    has_logged = bool(plan.prediction_column)
    rules = [rule for rule in plan.rules if rule.definition.needs != "recheck"]
    unfit = [rule for rule in rules if not has_logged or rule.definition.needs != "answers"]
    if not unfit:
        return
    fault = 'The rule "$rule" is about your model, and this audit has none.'
    readings: dict[Message | str, Options] = {}
    if all(rule.definition.needs == "answers" for rule in unfit):
        fault += " Give --model, --logits-column, or the column of production's predictions as --prediction-column."
        for name in _prediction_columns(file)[:MOST_OFFERED]:
            reading = Message("prediction_column", "If $column holds the predictions:", column=RowText(name))
            readings[reading] = {"--prediction-column": name}
    else:
        fault += " Rules on coverage and automation need its scores: give --model or --logits-column."
    readings["To audit only the labels:"] = {"--require": ""}
    raise AmbiguousInput("rule_without_model", fault, readings, rule=unfit[0].text)


def _prediction_columns(file: DataFile) -> list[str]:
    """Return the unused columns whose first values are mostly labels of the file, the likeliest names first."""
    header, labels, columns = file.dataset.header, NameIndex(list(file.label_counts)), []
    for name in header.columns:
        if name not in file.dataset.columns.values() and not header.has_records(name):
            with suppress(BadValue):
                values = as_name(header.first_values([name])[0]).drop_nulls()
                if 2 * sum(labels.find(value) is not None for value in values) > len(values):
                    columns.append(name)
    return sorted(columns, key=lambda name: not is_named_for_predictions(name))
