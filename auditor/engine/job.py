"""One shard on its way to being audited, here or on another machine."""

from dataclasses import dataclass

import numpy as np

from auditor.engine.baseline import Baseline
from auditor.engine.candidates import candidates
from auditor.engine.counting import Marks
from auditor.engine.labelled import shortened
from auditor.engine.ledger import Audited
from auditor.engine.shard import Shard, audit_shard
from auditor.records.rows import Array, Encoded, Rows
from auditor.settings import Settings


@dataclass(frozen=True)
class Job:
    rows: Rows
    labels: Array
    marks: Marks

    def audit(self, encoded: Encoded, baseline: Baseline, settings: Settings) -> Audited:
        numbers = self.rows.start + np.arange(len(self.rows))
        shard = Shard(numbers, shortened(self.rows.frame), self.labels, self.marks)
        table, tallies = audit_shard(shard, encoded, baseline)
        picked = candidates(table, shard, encoded, settings.review_budget, redact=settings.redact)
        return Audited(table, tallies, picked)
