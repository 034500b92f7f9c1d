"""Gives tests the kinds of an audit's finding groups, which exist only in memory."""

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


def finding_of(result, check):
    """Return the one finding of this check."""
    (found,) = (finding for finding in result.findings if finding.check == check)
    return found
