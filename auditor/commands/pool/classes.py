"""Matches the classes of a statement's audits by their exact names, and withholds those that may be row text."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

from auditor.commands.pool.audits import PooledAudit
from auditor.core.messages import InputError
from auditor.core.phrases import count
from auditor.core.rules import parse_rule
from auditor.data.withheld import PLACEHOLDER

WITHHELD_CLASS = "(withheld class"
"""How the name begins that a statement gives a class which it withholds, or cannot match between audits."""


def with_matched_classes(audits: list[PooledAudit], added: Sequence[str]) -> list[PooledAudit]:
    """Return the audits with the statement's names for their classes. `added` are the statement's own rules.

    A placeholder stands for the same class only in audits against one baseline.
    """
    given = [each for audit in audits for each in (audit, *audit.repeats)]
    _require_similar_classes(audits)
    unsafe = _unsafe_names(given, added)
    origins = {_origin(audit) for audit in audits if _named_classes(audit) != set(audit.classes)}
    stand_ins: dict[tuple[str, ...], str] = {}

    def shown(audit: PooledAudit, name: str) -> str:
        is_ambiguous = name.startswith(PLACEHOLDER) and len(origins) > 1
        if not (is_ambiguous or name in unsafe):
            return name
        key = (_origin(audit), name) if is_ambiguous else (name,)
        return stand_ins.setdefault(key, f"{WITHHELD_CLASS} {len(stand_ins) + 1})")

    return [replace(audit, classes=[shown(audit, name) for name in audit.classes]) for audit in audits]


def all_classes(audits: list[PooledAudit]) -> list[str]:
    """Return the first audit's classes, and then those that later ones add."""
    return list(dict.fromkeys(name for audit in audits for name in audit.classes))


def class_periods(audits: list[PooledAudit]) -> dict[str, list[str]]:
    """Return, for each class that only some of these audits have, the periods of those."""
    periods = {name: [audit.period for audit in audits if name in audit.classes] for name in all_classes(audits)}
    return {name: having for name, having in periods.items() if len(having) < len(audits)}


def _origin(audit: PooledAudit) -> str:
    return audit.baseline or audit.sha256


def _named_classes(audit: PooledAudit) -> set[str]:
    return {name for name in audit.classes if not name.startswith(PLACEHOLDER)}


def _require_similar_classes(audits: list[PooledAudit]) -> None:
    """Refuse two audits unless they share over half of the shorter list of classes, and half of the longer."""
    by_classes = {frozenset(_named_classes(audit)): audit for audit in audits}
    for (classes, one), (other_classes, other) in combinations(by_classes.items(), 2):
        shared, (fewer, more) = len(classes & other_classes), sorted(map(len, (classes, other_classes)))
        if 2 * shared <= fewer or 2 * shared < more:
            raise InputError(
                "different_classes",
                f"$first has {count(len(classes), 'class')} and $second has {len(other_classes):,}, with {shared:,} in "
                "common, so they seem to audit different tasks. Classes are matched by their exact names. Pool the "
                "periods before the change and those after it separately.",
                first=one.folder,
                second=other.folder,
            )


def _unsafe_names(audits: list[PooledAudit], added: Sequence[str]) -> set[str]:
    """Return the classes that a redacted statement withholds.

    The classes of logged answers come from the labels, so one of them may be a row's text. It is safe if a redacted
    audit shows it, or if a model or a rule names it.
    """
    if not any(audit.is_redacted for audit in audits):
        return set()
    safe, unchecked = set[str](), set[str]()
    for audit in audits:
        from_labels = "answer" in audit.result.record.columns
        (unchecked if from_labels and not audit.is_redacted else safe).update(_named_classes(audit))
    rules = [*added, *(text for audit in audits for text in audit.rule_texts)]
    typed = {parse_rule(text).identity[1] for text in rules}
    return {name for name in unchecked - safe if name.casefold() not in typed}
