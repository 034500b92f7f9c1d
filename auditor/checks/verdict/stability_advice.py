"""What to do about a `stability` requirement, which neither more labels nor a recheck can settle."""

from dataclasses import replace

from auditor.checks.check import FindingKind
from auditor.checks.context import CheckContext
from auditor.checks.rules import outlook
from auditor.checks.verdict.attribution import Attribution
from auditor.core.perturbations import KIND_OF_METRIC
from auditor.core.records.figures import Requirement

UNSTABLE = Attribution(
    "unstable",
    "model",
    "The model: its predictions depend on how a text is written. Labels play no part in this figure.",
    "Check the examples in the report's appendix. Train the model on texts with such changes, or normalise them "
    "before it reads them, or agree on a rule that it can meet.",
)
DEPENDS_ON_IDENTITY = Attribution(
    "depends_on_identity",
    "model",
    "The model: its predictions depend on identity terms. Labels play no part in this figure.",
    "Check the identity swaps in the report's appendix. If they should not change the label, train the model on texts "
    "with the terms swapped. If they should, make a list of identity terms without those.",
)
NOT_MEASURED = Attribution("stability_not_measured", "unknown", "", "")
UNDECIDED = Attribution("stability_undecided", "unknown", "", "")
WITH_MODEL = "Audit the texts with the model itself: without logged scores, and without --no-perturb."


def stability_cause(requirement: Requirement) -> Attribution:
    """Return the attribution of a broken requirement. That of an undecided one only keeps its like together."""
    if not requirement.fails:
        return UNDECIDED if requirement.rows else NOT_MEASURED
    return DEPENDS_ON_IDENTITY if KIND_OF_METRIC[requirement.metric] == "identity" else UNSTABLE


def step_to_measure(requirements: list[Requirement], unsampled: bool) -> str:
    """Return what to do where a perturbation changed no text."""
    steps = ["Drop the rule if it does not apply to these texts."]
    if any(KIND_OF_METRIC[requirement.metric] == "identity" for requirement in requirements):
        steps.append("For identity swaps, give `calibrate` and `run` terms that the texts use, with --identity-terms.")
    if unsampled:
        steps.append("If it applies to only a few, perturb more rows with --perturb-rows.")
    return " ".join(steps)


def undecided_kind(kind: FindingKind, undecided: list[Requirement], context: CheckContext) -> FindingKind:
    """Return the kind with the advice for these requirements, which have the same `stability_cause`."""
    if not (sampled := context.counts.perturbed_rows):
        return replace(kind, action=WITH_MODEL, hint="")
    unsampled = sampled < context.audited.total
    if not undecided[0].rows:
        return replace(kind, action=step_to_measure(undecided, unsampled), hint="")
    more_rows = "Perturb more rows with --perturb-rows, or keep" if unsampled else "Keep"
    action = f"{more_rows} auditing, and pool the audits for a statement."
    return replace(kind, why=outlook(undecided, context.period), action=action, hint="")
