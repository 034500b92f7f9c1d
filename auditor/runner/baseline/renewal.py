"""What a baseline takes over from the one that it replaces, and what it changes."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from auditor.core.errors import AmbiguousInput, InputError, flag
from auditor.core.phrases import exact, names
from auditor.core.records.result import Predecessor
from auditor.core.rules import RESET, Rule, parse_rule
from auditor.core.settings import Settings
from auditor.runner.baseline.folder import BASELINE_FILE, BaselineFolder, BaselineInfo, open_baseline

PROMISES = ("max_error", "alpha")


def superseded(settings: Settings) -> BaselineFolder | None:
    if bool(settings.supersedes) != bool(settings.reason and settings.reason.strip()):
        raise InputError("--supersedes and --reason go together: the baseline that is replaced, and why. Give both.")
    return open_baseline(Path(settings.supersedes), option="--supersedes") if settings.supersedes else None


def replaced(settings: Settings, out: Path) -> BaselineFolder | None:
    """The baseline that --supersedes names, or else the one that is in the folder to be written."""
    if (old := superseded(settings)) or not (out / BASELINE_FILE).exists():
        return old
    try:
        return open_baseline(out)
    except InputError:
        if RESET in settings.require:
            return None
        raise AmbiguousInput(
            f"The baseline in {out} is damaged, so its rules, --max-error and --alpha cannot be carried over.",
            {"Restore it from a copy. Or give those options again, after this one:": {"--require": [RESET]}},
        ) from None


def with_controls_of(old: BaselineInfo, settings: Settings) -> Settings:
    """The old rules and promises hold unless the settings have others. A rule replaces the old one on its subject."""
    if old.method.get("threshold") and not settings.threshold and not settings.prediction_column:
        raise InputError(
            f"The baseline that this one replaces has the threshold {names(old.method['threshold'])}, and a threshold "
            "does not carry over to another model. Give --threshold the value that production will use, or auto. For "
            "the usual one, give 0.5. For a model with more than two classes, name the logged predictions with "
            "--prediction-column."
        )
    subjects = {rule.subject for rule in settings.rules}
    carried = [text for text in old.require if parse_rule(text).subject not in subjects]
    promises = {key: old.method.get(key) for key in PROMISES if key not in settings.model_fields_set}
    if old.multi_label and "multi_label" not in settings.model_fields_set:
        promises["multi_label"] = True
    return settings.model_copy(update={**promises, "require": (*carried, *settings.require)})


def changed_controls(old: BaselineInfo, settings: Settings) -> list[str]:
    """A sentence for each rule and promise in which the settings differ from the old baseline."""
    before, now = [parse_rule(text) for text in old.require], settings.rules
    gone, added = ([rule for rule in some if rule not in others] for some, others in ((before, now), (now, before)))
    changes = [_fate(rule, added) for rule in gone]
    changes += [f"The rule {new.text} was added." for new in added if all(new.subject != each.subject for each in gone)]
    for key, name in zip(PROMISES, ("error limit for automated rows", "miscoverage rate (alpha)"), strict=True):
        if old.method.get(key) != getattr(settings, key):
            was, becomes = (
                exact(value) if value else "none" for value in (old.method.get(key), getattr(settings, key))
            )
            changes.append(f"The {name} went from {was} to {becomes}.")
    cuts = tuple(old.method.get("threshold", ())), settings.threshold
    was, becomes = (
        names([each for each in own if each not in other], 6) or "none" for own, other in (cuts, cuts[::-1])
    )
    return changes + [f"The threshold went from {was} to {becomes}."] * (was != becomes)


def _fate(rule: Rule, added: list[Rule]) -> str:
    successors = [new.text for new in added if new.subject == rule.subject]
    return f"The rule {rule.text} " + (f"became {' and '.join(successors)}." if successors else "was dropped.")


def lineage(old: BaselineFolder | None, settings: Settings) -> list[Predecessor]:
    if old is None:
        return []
    model = old.info.model.name if old.info.model and not old.info.answer_column else None
    reason, changes = str(settings.reason).strip(), changed_controls(old.info, settings)
    return [Predecessor(sha256=old.sha256, model=model, reason=reason, changes=changes), *old.info.lineage]


def carried_controls(given: Settings, renewed: Settings) -> list[str]:
    """The options that `with_controls_of` added, as one would type them."""
    rules = [f"--require '{rule.text}'" for rule in renewed.rules if rule not in given.rules]
    return rules + [
        f"{flag(key)} {getattr(renewed, key):g}" for key in PROMISES if getattr(renewed, key) != getattr(given, key)
    ]


@contextmanager
def naming_origin(old: BaselineFolder | None, given: Settings) -> Iterator[None]:
    """A rule that was carried over may name a class that the new model lacks, and the user never typed it."""
    try:
        yield
    except InputError as error:
        if not old or not any(f'"{text}"' in str(error) for text in old.info.require if text not in given.require):
            raise
        raise InputError(
            f"{error} The rule is carried over from the baseline {old.folder}. To drop that baseline's rules, give "
            "--require '' and then each rule that should apply."
        ) from None
