"""Audits of rows that are already encoded, in memory, through the product's own fitting, tallies and checks."""

from datetime import date

import numpy as np

from auditor.engine.baseline import fit
from auditor.engine.shard import Shard, audit_shard
from auditor.findings.checks import Hearing, run_checks
from auditor.findings.judge import decide
from auditor.settings import Policy


def hearing(baseline, audited, earlier=None):
    shard = Shard(
        np.arange(len(audited)), audited.frame, audited.labels, baseline.marks(audited.keys, audited.labels, {})
    )
    return Hearing(baseline.case(audit_shard(shard, audited.encoded, baseline)[1]), Policy(), earlier)


def judged(heard):
    """The verdict and the findings."""
    findings = [finding for finding, _ in run_checks(heard, date.today())[1]]
    return decide(heard, findings), findings


def simulate(reference, calibration, audited, classes, method):
    return judged(hearing(fit(reference, calibration, classes, method), audited))
