"""The settings that `tune` tries, and the one pass of the encoder that serves them all."""

from dataclasses import dataclass, field
from itertools import product
from typing import Any

import numpy as np

from auditor.conformal.scorer import NO_INPUT_EMBEDDINGS, check_method
from auditor.core.messages import InputError, Message, listing
from auditor.core.progress import Advance
from auditor.core.records.model import INPUT_EMBEDDING_SPEC, HiddenStateSpec
from auditor.core.records.rows import Encoded, Rows
from auditor.core.records.tuning import Representation
from auditor.core.settings import Method, RunPlan
from auditor.data.survey import DataFile
from auditor.data.texts import text_starts
from auditor.exporter.plan import POOLINGS
from auditor.runner.encoder.encoding import Encoding, common_shape, probes
from auditor.runner.encoder.model import TokenisedTexts
from auditor.runner.encoder.opening import default_pooling, model_blocks, open_model

KS = (10, 5, 20, 1, 40, 50, 60)
TEMPERATURES = (1.0, 0.1, 10.0, 0.01, 20.0, 40.0)
"""The paper's values. Here and on every other axis the default comes first, and so wins a tie."""

AXES = ("layer", "pooling", "temperature", "metric", "pca", "k", "gamma")


def axis(plan: RunPlan, name: str, values: Any) -> list[Any]:
    """Return the values to try for a setting. One that the user gave is held fixed."""
    return [getattr(plan, name)] if name in plan.given else list(values)


def representations(plan: RunPlan, reference_rows: int, classes: int) -> tuple[list[Representation], list[Message]]:
    """Return the grid, apart from k, and notes on what it leaves out."""
    notes, metrics = [], axis(plan, "metric", ("cosine", "mahalanobis"))
    check_method(plan, reference_rows, classes)
    try:
        check_method(plan.changed(metric=metrics[-1]), reference_rows, classes)
    except InputError:
        metrics = ["cosine"]
        notes = [Message("metric_skipped", "The Mahalanobis distance was not tried: there are too few reference rows.")]
    grid, poolings = [], _poolings_to_try(plan)
    for layer in _layers_to_try(plan):
        if layer == "softmax":
            vectors = [{"temperature": value} for value in axis(plan, "temperature", TEMPERATURES)]
        else:
            vectors = [{"pooling": pooling} for pooling in _poolings_at(poolings, layer)]
        for vector, metric, pca in product(vectors, metrics, axis(plan, "pca", (False, True))):
            grid.append(Representation(layer=layer, metric=metric, pca=pca, **vector))
    return grid, notes


def _layers_to_try(plan: RunPlan) -> list[str]:
    blocks = model_blocks(plan) if plan.model else 0
    logged = ["last", "softmax"] if plan.embedding_column else ["softmax"]
    usual = ["last", *map(str, range(blocks - 1, -1, -1)), "softmax"] if plan.model else logged
    named = plan.grid_layers or axis(plan, "layer", usual)
    layers = list(dict.fromkeys("last" if blocks and layer == str(blocks) else layer for layer in named))
    if not plan.model and (unknown := [layer for layer in layers if layer not in logged]):
        template = f"Logged columns have no layer $layers. Choose from {listing(logged)}."
        raise InputError("layer_not_logged", template, layers=listing(unknown))
    return layers


def _poolings_to_try(plan: RunPlan) -> list[Any]:
    named = list(plan.grid_poolings)
    if "grid_poolings" not in plan.given:
        named = axis(plan, "pooling", ["last", "mean"] if default_pooling(plan) == "last" else named)
    if not named or not set(named) <= set(POOLINGS):
        template = f"--grid-poolings cannot be $given: choose from {', '.join(POOLINGS)}."
        raise InputError("unknown_pooling", template, given=listing(named) or "empty")
    return [pooling for pooling in POOLINGS if pooling in named] if plan.model else [None]


def _poolings_at(poolings: list[Any], layer: str) -> list[Any]:
    """Return the poolings to try at a layer. Before the first block, one token says next to nothing of its text."""
    return [pooling for pooling in poolings if layer != "0" or pooling not in ("first", "last")] or poolings


def _hidden_state(representation: Representation) -> HiddenStateSpec:
    return HiddenStateSpec(representation.layer, representation.pooling or "mean")


@dataclass(frozen=True)
class GridEncoding(Encoding):
    """An encoding whose `vectors` hold every hidden state of the grid, side by side, in their `columns`."""

    columns: dict[HiddenStateSpec, slice] = field(default_factory=dict)
    width: int = 0

    def _encode(self, rows: Rows, texts: TokenisedTexts | None, advance: Advance) -> Encoded:
        if self.model is None or texts is None:
            return super()._encode(rows, texts, advance)
        outputs = self.model.run(texts, list(self.columns), advance)
        vectors = np.hstack(list(outputs.vectors.values())) if self.columns else None
        return Encoded(outputs.logits, vectors, texts=text_starts(rows.frame))

    def view(self, rows: Encoded, representation: Representation | None) -> Encoded:
        """Return the rows as a baseline with this representation would encode them."""

        def vectors_of(state: HiddenStateSpec) -> Any:
            return rows.vectors[:, self.columns[state]] if rows.vectors is not None and state in self.columns else None

        vectors = vectors_of(_hidden_state(representation)) if representation else None
        return Encoded(rows.logits, vectors, vectors_of(INPUT_EMBEDDING_SPEC), texts=rows.texts)


def open_grid(plan: RunPlan, classes: list[str], files: list[DataFile]) -> GridEncoding:
    """Export the model once, with an output for every vector in the grid. A lone file is half reference rows."""
    reference_rows = files[0].dataset.rows if len(files) > 1 else files[0].dataset.rows // 2
    grid, _ = representations(plan, reference_rows, len(classes))
    wanted = [_hidden_state(space) for space in grid if space.layer != "softmax"]
    width = common_shape(files, len(classes), embeddings=bool(wanted)).width or 0
    method = plan.part(Method).changed(layer="last" if wanted else "softmax")
    needs_inputs = "inputs" in probes(method)
    if not plan.model:
        if needs_inputs:
            raise InputError("no_input_embeddings", NO_INPUT_EMBEDDINGS)
        return GridEncoding(method, None, dict.fromkeys(wanted, slice(None)), width)
    wanted = list(dict.fromkeys([*wanted, INPUT_EMBEDDING_SPEC] if needs_inputs else wanted))
    model = open_model(plan, wanted, sample=files[-1].sample() if plan.precision != "fp32" else None)
    widths = [vectors.shape[1] for vectors in model.encode(["a"], None, wanted).vectors.values()]
    ends = np.cumsum([0, *widths]).tolist()
    return GridEncoding(method, model, dict(zip(wanted, map(slice, ends, ends[1:]), strict=True)), ends[-1])
