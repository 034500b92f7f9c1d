"""Resolves what the user gave into the plan that a command carries out."""

from auditor.auditing.redaction import reading_rows, with_inputs_inspected
from auditor.core.settings import RunPlan, Settings
from auditor.data.calibration_file import require_model_inputs
from auditor.runner.baseline.folder import BaselineFolder
from auditor.runner.baseline.renewal import with_controls_of
from auditor.runner.encoder.recognition import with_task
from auditor.runner.task import task_of


def resolve(
    settings: Settings, data: object = None, baseline: BaselineFolder | None = None, old: BaselineFolder | None = None
) -> RunPlan:
    """Return the plan for reading `data` with a `baseline`, or else for fitting one, which may replace an `old` one.

    The default pooling is left to `pooling_in_force`: it needs the model, and bad input is refused before that loads.
    """
    plan = RunPlan.of(settings)
    if (earlier := baseline or old) and "redact" not in plan.given:
        plan = plan.changed(redact=earlier.info.redacted)
    if old:
        plan = with_controls_of(old.info, plan)
    if baseline:
        plan = baseline.adopt(plan)
    # This comes before the task is recognised, which could take a column such as `category` for the labels.
    rule_columns = [rule.by for rule in plan.rules if rule.by]
    plan = plan.changed(slice_column=tuple(dict.fromkeys([*plan.slice_column, *rule_columns])))
    if not baseline:
        cross_validated = plan.calibration is None
        with reading_rows(plan):
            require_model_inputs(plan)
            plan = with_task(plan, data if cross_validated else plan.calibration, audited=cross_validated)
        plan = task_of(plan).with_predictors(plan)
    return with_inputs_inspected(plan, baseline, data) if plan.redact else plan
