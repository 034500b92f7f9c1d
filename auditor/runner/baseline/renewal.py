"""What a baseline takes over from the one that it replaces, and what it changes."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from auditor.core.messages import AmbiguousInput, InputError, flag
from auditor.core.phrases import exact_percent, names
from auditor.core.records.result import Predecessor
from auditor.core.rules import RESET, Rule, parse_rule
from auditor.core.settings import Planning, RunPlan, Settings
from auditor.runner.baseline.folder import BASELINE_FILE, BaselineFolder, BaselineInfo, open_baseline

GUARANTEES = {"max_error": "error limit for automated rows", "alpha": "miscoverage rate (alpha)"}


def superseded(options: Planning) -> BaselineFolder | None:
    """Return the baseline that --supersedes names, if any."""
    if bool(options.supersedes) != bool(options.reason and options.reason.strip()):
        template = "--supersedes and --reason go together: the baseline that is replaced, and why. Give both."
        raise InputError("supersedes_needs_reason", template)
    return open_baseline(Path(options.supersedes), option="--supersedes") if options.supersedes else None


def replaced_baseline(given: Settings, out: Path) -> BaselineFolder | None:
    """Return the baseline that --supersedes names, or else the one in the folder that is to be written."""
    if (old := superseded(given)) or not (out / BASELINE_FILE).exists():
        return old
    try:
        return open_baseline(out)
    except InputError:
        if RESET in given.require:
            return None
        raise AmbiguousInput(
            "damaged_predecessor",
            f"The baseline in {out} is damaged, so its rules, --max-error and --alpha cannot be carried over.",
            {"Restore it from a copy. Or give those options again, after this one:": {"--require": [RESET]}},
        ) from None


def with_controls_of(old: BaselineInfo, plan: RunPlan) -> RunPlan:
    """Return the plan with the old baseline's rules and guarantees, except where the user gave others."""
    if old.method.get("threshold") and not plan.threshold and not plan.prediction_column:
        raise InputError(
            "threshold_not_carried",
            f"The baseline that this one replaces has the threshold {names(old.method['threshold'])}, and a threshold "
            "does not carry over to another model. Give --threshold the value that production will use, or auto. For "
            "the usual one, give 0.5. For a model with more than two classes, name the logged predictions with "
            "--prediction-column.",
        )
    identities = {rule.identity for rule in plan.rules}
    rules = [text for text in old.require if parse_rule(text).identity not in identities]
    values = {key: old.method.get(key) for key in GUARANTEES} | {"multi_label": old.multi_label}
    carried = {key: value for key, value in values.items() if key not in plan.given}
    return plan.changed(**carried, require=(*rules, *plan.require))


def changed_controls(old: BaselineInfo, plan: RunPlan) -> list[str]:
    """Return a sentence for each rule, guarantee and threshold in which the plan differs from the old baseline."""
    old_rules = [parse_rule(text) for text in old.require]
    removed = [rule for rule in old_rules if rule not in plan.rules]
    added = [rule for rule in plan.rules if rule not in old_rules]
    changes = [_describe_removal(rule, added) for rule in removed]
    replaced = {rule.identity for rule in removed}
    changes += [f"The rule {rule.text} was added." for rule in added if rule.identity not in replaced]
    for key, name in GUARANTEES.items():
        was, now = old.method.get(key), getattr(plan, key)
        if was != now:
            before, after = (exact_percent(value) if value else "none" for value in (was, now))
            changes.append(f"The {name} went from {before} to {after}.")
    old_thresholds = old.method.get("threshold", ())
    was = names([text for text in old_thresholds if text not in plan.threshold], 6)
    now = names([text for text in plan.threshold if text not in old_thresholds], 6)
    if was != now:
        changes.append(f"The threshold went from {was or 'none'} to {now or 'none'}.")
    return changes


def _describe_removal(rule: Rule, added: list[Rule]) -> str:
    successors = [new.text for new in added if new.identity == rule.identity]
    return f"The rule {rule.text} " + (f"became {' and '.join(successors)}." if successors else "was dropped.")


def lineage(old: BaselineFolder | None, plan: RunPlan) -> list[Predecessor]:
    """Return the new baseline's predecessors, the latest first."""
    if old is None:
        return []
    model = old.info.model.name if old.info.model and not old.info.answer_column else None
    reason, changes = str(plan.reason).strip(), changed_controls(old.info, plan)
    return [Predecessor(sha256=old.sha256, model=model, reason=reason, changes=changes), *old.info.lineage]


def carried_controls(given: Settings, renewed: RunPlan) -> list[str]:
    """Return the options that `with_controls_of` added, as a user would type them."""
    rules = [f"--require '{rule.text}'" for rule in renewed.rules if rule not in given.rules]
    return rules + [
        f"{flag(key)} {getattr(renewed, key):g}" for key in GUARANTEES if getattr(renewed, key) != getattr(given, key)
    ]


@contextmanager
def explaining_carried_rules(old: BaselineFolder | None, given: Settings) -> Iterator[None]:
    """Say where a rule came from, if an error in this block is about one that was carried over and never typed."""
    try:
        yield
    except InputError as error:
        rule = error.values.get("rule")
        if not old or rule not in old.info.require or rule in given.require:
            raise
        raise InputError(
            "carried_rule_does_not_fit",
            f"$cause The rule is carried over from the baseline {old.folder}. To drop that baseline's rules, give "
            "--require '' and then each rule that should apply.",
            cause=error.message,
        ) from None
