"""The robustness tests of one audit: whether they run, the perturbed rows, and the figures that come of them."""

from dataclasses import dataclass, replace
from os.path import commonprefix
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from polars import selectors

from auditor.core.disclosure import Disclosure
from auditor.core.messages import InputError
from auditor.core.metrics import RIGHT
from auditor.core.perturbations import KIND_OF_METRIC, KINDS, stability_metric
from auditor.core.records.base import Source
from auditor.core.records.rows import OPEN_LABELS, UNLABELLED, Array, label_text
from auditor.core.records.stability import BeforeAndAfter, PerturbedExample, Stability
from auditor.core.rules import parse_rule
from auditor.core.settings import RunPlan
from auditor.data.identity_terms import BUILT_IN, TERMS_FILE, IdentityTerms, read_identity_terms
from auditor.data.texts import joined_texts
from auditor.runner.audited import AuditedFile
from auditor.runner.baseline.folder import OR_RECALIBRATE, BaselineFolder
from auditor.runner.perturbation import ORIGINAL, PerturbedPredictor, draw_sample
from auditor.runner.scoring import ScoredFile
from auditor.stats.counts import AuditCounts
from auditor.stats.estimates import rate_estimate
from auditor.stats.rates import finite_or_none
from auditor.stats.stability import PERTURBED_FILE, SUMMED
from auditor.stats.table import RowTable

EXAMPLES, EXAMPLE_LENGTH, BEFORE_CHANGE = 3, 160, 50


def with_perturbation(plan: RunPlan, baseline: BaselineFolder | None = None) -> RunPlan:
    """Return the plan with `perturb` settled. Refuse, before any work, a request that cannot be carried out.

    A baseline's own rule refuses no run, so that a scheduled audit of logged scores goes on, and warns of the rule.
    """
    rules = [rule for rule in plan.rules if rule.metric in KIND_OF_METRIC]
    frozen = [parse_rule(text) for text in baseline.info.require] if baseline else []
    kind, own = plan.source.kind, [rule.text for rule in rules if rule not in frozen]
    has_model = kind == "model" or (kind == "none" and baseline is not None)
    if not has_model and (plan.perturb or own):
        cause = "there is none" if kind == "none" else f"{kind.replace('_', ' ')} cannot be perturbed"
        remedy = "Give --model" if kind == "none" else "Use the model in their place"
        asked, what = ('The rule "$rule"', "the rule") if own else ("--perturb", "--perturb")
        template = f"{asked} needs a model to predict the perturbed texts, and {cause}. {remedy}, or leave out {what}."
        raise InputError("cannot_perturb", template, rule=own[0] if own else None)
    if "perturb" not in plan.given:
        plan = plan.changed(perturb=has_model and bool(rules))
    has_frozen_terms = any(rule in frozen and KIND_OF_METRIC[rule.metric] == "identity" for rule in rules)
    if plan.perturb and _differs_from_baseline(identity_terms(plan, baseline), baseline) and has_frozen_terms:
        template = (
            f"The baseline froze other identity terms with its rule. Leave out --identity-terms, {OR_RECALIBRATE}"
        )
        raise InputError("frozen_identity_terms", template)
    return plan


def stored_terms(baseline: BaselineFolder | None) -> Path | None:
    """Return the file of the identity terms with which a baseline's calibration rows were perturbed, if they were."""
    return baseline.folder / TERMS_FILE if baseline and TERMS_FILE in baseline.info.files else None


def identity_terms(plan: RunPlan, baseline: BaselineFolder | None) -> IdentityTerms:
    """Return the terms that the user gave, or else the baseline's, or else the built-in ones."""
    return read_identity_terms(plan.identity_terms, stored_terms(baseline) or BUILT_IN)


def _differs_from_baseline(terms: IdentityTerms, baseline: BaselineFolder | None) -> bool:
    path = stored_terms(baseline)
    return path is not None and read_identity_terms(None, path).groups != terms.groups


@dataclass(frozen=True)
class PerturbedRows:
    lines: pl.DataFrame  # with the original texts, and with the labelled rows outside the sample, whose weight is 0
    terms: Source
    disclosure: Disclosure

    def figures(self, counts: AuditCounts) -> list[Stability]:
        """Return each kind's figures. Those that need labels rest on the labels that the audit's stated figures do."""
        table = replace(counts.stated.table, uses_logged=False)
        read = selectors.by_name("row", "label", OPEN_LABELS, "predicted", "prediction_set", require_all=False)
        read |= selectors.by_name("design_weight", "label_missing", "rejected_label")
        rows = table.scan().select(read).filter(pl.col("row").is_in(self.lines["row"].implode()))
        originals, figures = rows.collect(engine="streaming"), []
        for stability in stability_figures(counts):
            lines = self.lines.filter(kind=stability.kind)
            fields = self._sample_fields(lines.filter(pl.col("weight") > 0)) | _label_fields(table, originals, lines)
            figures.append(stability.model_copy(update=fields))
        return figures

    def _sample_fields(self, lines: pl.DataFrame) -> dict[str, Any]:
        def caught(changed: bool) -> float | None:
            side = lines.filter(changed=changed)
            return float(np.average(side["caught"], weights=side["weight"])) if side.height else None

        shown = lines.sort(~pl.col("changed"), "trial").unique("repeat_of", keep="first", maintain_order=True)
        return {
            "caught_changed": caught(True),
            "caught_unchanged": caught(False),
            "examples": self._examples(shown.head(EXAMPLES)),
        }

    def _examples(self, lines: pl.DataFrame) -> list[PerturbedExample]:
        originals = lines.select(selectors.starts_with(ORIGINAL).name.map(lambda name: name.removeprefix(ORIGINAL)))
        texts = map(_around_first_change, joined_texts(originals), joined_texts(lines))
        before, after = (frame.select(pl.concat_list("predicted")).to_series() for frame in (originals, lines))
        examples = []
        for index, pair in enumerate(texts):
            original, perturbed = (self.disclosure.quote(text, None) for text in pair)
            row = lines.select("id", "changed").row(index, named=True)
            row |= {"before": label_text(before[index]), "after": label_text(after[index])}
            examples.append(PerturbedExample(original=original, perturbed=perturbed, **row))
        return examples


def _around_first_change(original: str, perturbed: str) -> list[str | None]:
    """Return the same part of both texts, which holds their first difference."""
    shared = len(commonprefix([original, perturbed]))  # noqa: RUF071
    start = max(shared - BEFORE_CHANGE, 0) if len(original) > EXAMPLE_LENGTH else 0
    end = start + EXAMPLE_LENGTH
    return [f"{'…' if start else ''}{text[start:end]}{'…' if text[end:] else ''}" for text in (original, perturbed)]


def stability_figures(counts: AuditCounts) -> list[Stability]:
    """Return each kind's stability, without the figures that need the perturbed texts."""
    figures = []
    for kind in KINDS:
        rate = counts.rates.overall(stability_metric(kind))
        estimate = rate_estimate(rate)
        fields: dict[str, Any] = estimate.model_dump() if estimate else {"rows": 0}
        if counts.change_tested:
            fields["at_approval"] = finite_or_none(counts.calibration_rates.overall(stability_metric(kind)).estimate)
        figures.append(Stability(kind=kind, changed=round(float(rate.failures.rows)), **fields))
    return figures


def _label_fields(table: RowTable, originals: pl.DataFrame, lines: pl.DataFrame) -> dict[str, Any]:
    """Return the accuracy and the coverage of the labelled rows among these lines, before and after."""
    before = originals.join(lines.select("row"), on="row", how="semi", maintain_order="left")
    after = before.update(lines.select("row", "predicted", "prediction_set"), on="row")
    weight, labels = pl.col("design_weight"), pl.concat_list("label")
    figures = {
        "labelled": pl.len(),
        "accuracy": (weight * RIGHT).sum() / weight.sum(),
        "coverage": (weight * labels.list.set_intersection("prediction_set").list.len()).sum()
        / (weight * labels.list.len()).sum(),
    }
    first, second = (
        table.with_outcomes(rows.lazy()).drop_nulls("truth").select(**figures).collect().row(0, named=True)
        for rows in (before, after)
    )
    measured = [name for name in ("accuracy", "coverage") if finite_or_none(first[name]) is not None]
    pairs = {name: BeforeAndAfter(before=first[name], after=second[name]) for name in measured}
    return {"labelled": first["labelled"], **pairs}


def perturb_audited(
    scored: ScoredFile, baseline: BaselineFolder | None, plan: RunPlan, draft: Path
) -> tuple[ScoredFile, PerturbedRows]:
    """Write PERTURBED_FILE into the draft. Return the scored file, whose rates now include stability, and the lines."""
    data, terms, baselines = scored.data, identity_terms(plan, baseline), scored.baselines
    stated = data.recheck or data
    labelled = np.flatnonzero((stated.labels != UNLABELLED) & (stated.weights["design_weight"] > 0))
    sample = draw_sample(data.keys, plan.perturb_rows, _weights_if_sampled(data), labelled)
    facts = scored.table.scan().select("row", "truncated", pl.col("predicted").name.prefix(ORIGINAL))
    facts = facts.filter(pl.col("row").is_in(sample["index"].implode()))
    sample = sample.with_columns(row="index").join(facts.collect(engine="streaming"), on="row", maintain_order="left")
    numbers = sample["row"].sort().to_numpy()
    scored_by = [(baselines[0], numbers)]
    if baselines[1:]:
        scored_by = [(fold, frame["row"].to_numpy()) for fold, frame, _ in scored.encode_again(numbers)]
    lines = PerturbedPredictor(scored.encoding, terms)(data.file, sample, scored_by)

    withheld = f"^{ORIGINAL}text.*$" if data.file.disclosure.shows_text else f"^({ORIGINAL})?text.*$"
    stored = lines.filter(pl.col("weight") > 0).drop(withheld)
    stored.write_parquet(draft / PERTURBED_FILE)
    if (approved := baselines[0].perturbed) is not None and _differs_from_baseline(terms, baseline):
        baselines = [replace(baselines[0], perturbed=approved.filter(pl.col("kind") != "identity"))]
    table, size = replace(scored.table, perturbed=stored.select(SUMMED)), min(plan.perturb_rows, len(data.keys))
    scored = replace(scored, table=table, baselines=baselines, perturbed_rows=size)
    return scored, PerturbedRows(lines, terms.source, data.file.disclosure)


def _weights_if_sampled(data: AuditedFile) -> Array | None:
    """Return the rows' weights if the file is itself a weighted sample, and None if it holds the rows left out too."""
    weights = data.design.weights
    if weights is None or not (weights > 0).all():
        return None
    was_drawn = (data.labels != UNLABELLED) | data.weights["label_missing"]
    return weights if was_drawn.all() or weights[was_drawn].sum() > 2 * len(weights) else None
