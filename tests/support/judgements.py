"""Gives tests the kinds and values of an audit's findings, which exist only in memory."""

from unittest.mock import patch

from auditor.auditing import assess


def judged(run, *arguments, **options):
    """Run an audit, and return its result and its finding groups other than notes."""
    with patch.object(assess, "build_result", wraps=assess.build_result) as build:
        result = run(*arguments, **options)
    _, judgement, *_ = build.call_args.args
    return result, [group for group in judgement.groups if group.severity != "info"]


def kinds(groups):
    return [group.kind.name for group in groups]


def values(groups, check):
    """Return the values of the one finding of this check."""
    (found,) = (member.raw.values for group in groups for member in group.members if member.check.name == check)
    return found
