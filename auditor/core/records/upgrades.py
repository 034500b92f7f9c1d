"""This is all that the program knows of the earlier formats of result.json, and of the earlier checks."""

from typing import Any

FIGURES_CHANGED = {2: (".precision",), 3: (".low", ".high", ".status"), 4: (".low", ".high", ".status")}
"""Each version of the checks computes the figures with these endings otherwise than those before it did."""


JUDGES_LOGGED = 3
"""Before this version of the checks, logged predictions were only compared with the model's own."""


ASKS_ABOUT_LABELS = 4
"""From this version of the checks, -100 is unlabelled, and -1 and doccano's empty lists are asked about."""
READS_WHOLE, EARLIER_LENGTH = 3, 512
"""Before this version of the checks, texts were cut at so many tokens, and an answer had to be a bare name."""


def upgrade_result(content: dict[str, Any]) -> dict[str, Any]:
    version = content["format_version"]
    if version < 2:
        content["next_step"] = next((each["action"] for each in content["stories"] if each["severity"] != "info"), "")
        for place, summary in enumerate(content["classes"]):
            decided = content["predictors"][summary["predictor"]]["classes"][place]
            summary["unnoticed_coverage"] = decided["detectable_coverage"]
    if version < 3:
        content["checks_version"] = version
        content["counts"]["deleted"] = sum(content["counts"].get(name, 0) for name in ("blanks", "disputed"))
        content["cautions"] = [*content.get("cautions", ()), *_unweighed_gaps(content)]
    return content


def _unweighed_gaps(content: dict[str, Any]) -> list[str]:
    """Before format 3, no bound allowed for rows that came back without a label, and no check told of lost rules."""
    counts, told = content["counts"], []
    if counts.get("blanks") and content["accuracy"] is not None:
        told.append(f"Of the rows that were sent for labelling, {counts['blanks']:,} got no label.")
    if counts.get("disputed"):
        told.append(f"The annotators disagree on {counts['disputed']:,} of the rows, which count as unlabelled.")
    if told:
        told = [" ".join([*told, "If those are the hard ones, the figures make the model look better than it is."])]
    rules = content.get("unchecked_rules")
    return told + ([f"This run did not check {', '.join(rules)}."] if rules else [])


def unfit_to_pool(result: Any) -> str | None:
    """Before version 3 of the checks, labels that joined a sample later were counted twice."""
    if result.checks_version < 3 and result.record.labels[1:] and result.counts.fair_labels is not None:
        return "an earlier release weighted its several files of labels wrongly, so it must be audited again"
    return None


def upgrade_evidence(row: dict[str, Any]) -> dict[str, Any]:
    """Before format 3, a row that was shown did not list what selects it."""
    topic = row.get("topic")
    keys = [f"flag:{name}" for name in row["flags"]] + ([] if topic is None else [f"topic={topic}"])
    return {"selections": keys} | row
