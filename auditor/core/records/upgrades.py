"""Reads the earlier formats of result.json, and records how earlier versions of the checks differed."""

from typing import Any

FIGURES_CHANGED = {2: (".precision",), 3: (".low", ".high", ".status"), 4: (".low", ".high", ".status")}
"""For each version of the checks, the endings of the figures that it computes differently from the one before."""
JUDGES_LOGGED = 3
"""Before this version of the checks, logged predictions were only compared with the model's own."""
ASKS_ABOUT_LABELS = 4
"""From this version of the checks, -100 is unlabelled, and -1 and doccano's empty lists are asked about."""
REPORTS_EVIDENCE = 5
"""Before this version of the checks, findings had no measurements, and "suspect" had two meanings."""
TAKES_MAJORITY = 6
"""Before this version of the checks, any disagreement between annotators left a row without a label."""
FINDS_NEAR_DUPLICATES = 7
"""Before this version of the checks, no row had a flag on near duplicates."""
READS_FULL_TEXTS, EARLIER_LENGTH = 3, 512
"""Before this version of the checks, texts were truncated to this length, and a prediction had to be a bare name."""


def upgrade_result(content: dict[str, Any]) -> dict[str, Any]:
    """Return the content of result.json in the current format."""
    version = content["format_version"]
    if version < 2:
        content["next_step"] = next((each["action"] for each in content["stories"] if each["severity"] != "info"), "")
        for index, summary in enumerate(content["classes"]):
            decided = content["predictors"][summary["predictor"]]["classes"][index]
            summary["unnoticed_coverage"] = decided["detectable_coverage"]
    if version < 3:
        content["checks_version"] = version
        content["counts"]["deleted"] = sum(content["counts"].get(name, 0) for name in ("blanks", "disputed"))
        content["cautions"] = [*content.get("cautions", ()), *_cautions_before_format_3(content)]
    if version < 5 and content.get("history"):
        _upgrade_history(content)
    return content


def _upgrade_history(content: dict[str, Any]) -> None:
    """Add the runs' labelled rows where they can be told, and drop shares that had another denominator than rows."""
    history, labelled = content["history"], content["counts"]["labelled"]
    if history["looks"][-1]["rows"] == labelled > 0:  # then `rows` counts rows, and not each of their labels
        for look in history["looks"]:
            look["labelled"] = look["rows"]
    history["looks"][-1]["labelled"] = labelled
    shares = {summary["label"]: summary.get("predicted_share") for summary in content["classes"]}
    if any(runs[-1] != shares[label] for label, runs in history.get("predicted_shares", {}).items()):
        history["predicted_shares"] = {}


def _cautions_before_format_3(content: dict[str, Any]) -> list[str]:
    """Return cautions on what those results ignored: rows that came back without a label, and unchecked rules."""
    counts, gaps, cautions = content["counts"], [], []
    if counts.get("blanks") and content["accuracy"] is not None:
        gaps.append(f"Of the rows that were sent for labelling, {counts['blanks']:,} got no label.")
    if counts.get("disputed"):
        gaps.append(f"The annotators disagree on {counts['disputed']:,} of the rows, which count as unlabelled.")
    if gaps:
        gaps.append("If those are the hard ones, the figures make the model look better than it is.")
        cautions.append(" ".join(gaps))
    if rules := content.get("unchecked_rules"):
        cautions.append(f"This run did not check {', '.join(rules)}.")
    return cautions


def unfit_to_pool(result: Any) -> str | None:
    """Return why an old result cannot be pooled, if so: before version 3, late labels were counted twice."""
    if result.checks_version < 3 and result.record.labels[1:] and result.counts.fair_labels is not None:
        return "an earlier release weighted its several files of labels wrongly, so it must be audited again"
    return None


def upgrade_evidence(row: dict[str, Any]) -> dict[str, Any]:
    """Return a row of evidence.parquet with its `selections`, which formats before 3 lack."""
    topic = row.get("topic")
    keys = [f"flag:{name}" for name in row["flags"]] + ([] if topic is None else [f"topic={topic}"])
    return {"selections": keys} | row
