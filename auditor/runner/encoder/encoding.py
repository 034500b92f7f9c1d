"""Gives rows their logits and vectors: from a model, from logged columns, or from a sentence encoder."""

import re
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from pathlib import Path
from typing import TypeVar

from auditor.conformal.prediction_head import with_estimated_logits
from auditor.conformal.scorer import NO_INPUT_EMBEDDINGS
from auditor.core import runtime
from auditor.core.files import sha256_of
from auditor.core.messages import InputError, Message, RowText
from auditor.core.progress import Advance, ignore_progress
from auditor.core.records.base import Source
from auditor.core.records.model import EXPORT_FILE, INPUT_EMBEDDING_SPEC, HiddenStateSpec, ModelInfo, TextLimit
from auditor.core.records.rows import Array, Encoded, Rows
from auditor.core.settings import Method, RunPlan
from auditor.core.store import read_record
from auditor.data.columns.answers import AnswerIndex
from auditor.data.survey import DataFile
from auditor.data.texts import text_starts
from auditor.exporter.plan import VERSION as EXPORT_VERSION
from auditor.runner.encoder.model import OnnxEncoder, TokenisedTexts
from auditor.runner.encoder.opening import open_model, pooling_in_force, require_legible
from auditor.runner.encoder.refinement import RefinedEncoder

T = TypeVar("T")
POOLED_BYTES = 2**27
GENERIC_FOLDER = re.compile(r"onnx|model|checkpoint-\d+")
UNREFINED = (
    "The model ran in int8 alone, so some predictions may differ from fp32's. To encode the rows near a decision "
    "again in fp32, calibrate from the fp32 model with --precision int8."
)


def probes(method: Method) -> dict[str, HiddenStateSpec]:
    """Return the hidden states that the method reads, by their names in `Encoded`."""
    wanted = {} if method.layer == "softmax" else {"vectors": HiddenStateSpec(method.layer, method.pooling)}
    return wanted | ({"inputs": INPUT_EMBEDDING_SPEC} if any(score == "1nn" for score, _ in method.pairs) else {})


@dataclass(frozen=True)
class Encoding:
    """Turns rows into `Encoded` arrays, one shard at a time or as a stream."""

    method: Method
    model: OnnxEncoder | None  # None for logged columns
    answers: AnswerIndex | None = field(default=None, kw_only=True)  # where the classifier logs only its answers
    head: dict[str, Array] = field(default_factory=dict, kw_only=True)  # turns those answers into logits, once fitted

    @property
    def is_sentence_encoder(self) -> bool:
        return bool(self.model and not self.model.info.classes)

    @property
    def precision(self) -> str:
        return self.model.info.precision if self.model else "as logged"

    @property
    def notes(self) -> list[Message]:
        """Return a note on how int8 was applied, if it was asked for."""
        if self.model is None or self.method.precision != "int8":
            return []
        if isinstance(self.model, RefinedEncoder):
            text = (
                f"The model ran in int8, and again in fp32 for rows within {self.model.band:.2g} logits of a decision."
            )
            return [Message("int8_refined", text)]
        if self.precision == "fp32":
            return [Message("int8_unsuitable", "The texts were encoded in fp32, because int8 lost too much accuracy.")]
        return [] if self.is_sentence_encoder else [Message("int8_unrefined", UNREFINED)]

    @property
    def text_limit(self) -> TextLimit | None:
        if self.model is None:
            return None
        info = self.model.info
        keeps_end = info.truncation_side == "left"
        return TextLimit(tokens=info.max_length, kept="end" if keeps_end else "start", set_by=info.length_set_by)

    @property
    def model_source(self) -> Source | None:
        if self.model is None:
            return None
        return Source(name=_model_title(self.model.info.name), sha256=self.model.info.sha256)

    @property
    def fingerprint(self) -> str:
        """A hash of all that determines the model's outputs for a row, apart from the row's texts."""
        import onnxruntime

        assert self.model is not None
        programs = EXPORT_VERSION, version("confide-audit"), version("tokenizers"), onnxruntime.__version__
        export = self.model.info.model_dump(exclude={"name"})
        refinement = (self.model.band, self.model.decisions) if isinstance(self.model, RefinedEncoder) else None
        return sha256_of(programs, export, probes(self.method), self.model.provider, refinement)

    def __call__(self, rows: Rows) -> Encoded:
        return self._encode(rows, self._tokenise(rows), ignore_progress)

    def stream(
        self, shards: Iterator[T], rows_of: Callable[[T], Rows], advance: Advance
    ) -> Generator[tuple[T, Encoded]]:
        """Yield each shard with its encoding. While some shards are encoded, the next are read and tokenised."""
        group_size = self.model.shards_at_once if self.model else 1
        groups = _grouped_shards(((shard, rows_of(shard)) for shard in shards), group_size)
        with closing(runtime.read_ahead((group, rows, self._tokenise(rows)) for group, rows in groups)) as tokenised:
            for group, rows, texts in tokenised:
                encoded, start = self._encode(rows, texts, advance), 0
                for shard, size in group:
                    yield shard, encoded.take(slice(start, start + size))
                    start += size

    def _tokenise(self, rows: Rows) -> TokenisedTexts | None:
        if self.model is None:
            return None
        pairs = rows.frame["text_pair"].to_list() if "text_pair" in rows.frame else None
        return self.model.tokenise(rows.frame["text"].to_list(), pairs)

    def _encode(self, rows: Rows, texts: TokenisedTexts | None, advance: Advance) -> Encoded:
        if self.model is None or texts is None:
            assert rows.logits is not None
            advance(len(rows))
            logged = None if self.method.layer == "softmax" else rows.embeddings
            fell_back = rows.frame["answer"].is_not_null().to_numpy() if "answer" in rows.frame else None
            return Encoded(rows.logits, logged, texts=text_starts(rows.frame), fell_back=fell_back)
        wanted = probes(self.method)
        outputs = self.model.run(texts, list(dict.fromkeys(wanted.values())), advance)
        vectors = {name: outputs.vectors[probe] for name, probe in wanted.items()}
        encoded = Encoded(outputs.logits, truncated=outputs.truncated, texts=text_starts(rows.frame), **vectors)
        return self.with_answers(rows, encoded)

    def with_answers(self, rows: Rows, encoded: Encoded) -> Encoded:
        """Return the model's outputs for the rows, together with their logged answers if there are any."""
        if self.answers is None:
            return encoded
        confidences = rows.frame["confidence"].to_numpy() if "confidence" in rows.frame else None
        answers, unwrapped = self.answers(rows.frame["answer"])
        encoded = replace(encoded, answers=answers, unwrapped=unwrapped, stated=confidences)
        return with_estimated_logits(self.head, encoded) if self.head else encoded


def _model_title(name: str) -> str:
    """Return what reports call a model. A folder called "onnx" says nothing, so an export takes its source's name."""
    path = Path(name)
    if (path / EXPORT_FILE).is_file():
        path = Path(name := read_record(path / EXPORT_FILE, ModelInfo, "Export the model again.").name)
    if not path.exists() and not path.is_absolute():  # a name on the hub
        return name
    path = path.absolute() if path.is_file() else path.resolve()
    return f"{path.parent.name}/{path.name}" if path.is_file() or GENERIC_FOLDER.fullmatch(path.name) else path.name


def _grouped_shards(shards: Iterator[tuple[T, Rows]], most: int) -> Iterator[tuple[list[tuple[T, int]], Rows]]:
    """Yield groups of up to `most` shards with their sizes, and all their rows. Only rows of texts are joined."""
    for shard, rows in shards:
        group = [(shard, len(rows))]
        while len(group) < most and rows.frame.estimated_size() < POOLED_BYTES and (more := next(shards, None)):
            group.append((more[0], len(more[1])))
            rows = Rows(rows.start, rows.frame.vstack(more[1].frame))
        yield group, rows


@dataclass(frozen=True)
class Shape:
    """What must agree among all the files of one audit."""

    classes: int
    pairs: bool
    width: int | None  # of the vectors that the k-NN reads, where that is known; 0 if it reads the softmax
    form: str  # of what was logged
    reads_texts: bool = False  # a score reads the texts, though logged logits would need none

    def require(self, data: DataFile, like: str) -> None:
        """Refuse a file that does not have this shape. `like` names where the shape comes from."""
        first, file, scores = data.first_row, data.name, data.dataset.scores
        if self.form not in data.dataset.forms:
            now, before = (form or "a score for every class" for form in (data.dataset.forms[0], self.form))
            template = f"{file} has $form, but {like} has $expected. Log both in the same way."
            raise InputError("logged_form_differs", template, form=now, expected=before)
        if self.reads_texts and "text" not in data.dataset.columns:
            template = f"{file} has no texts, which the consensus score of {like} reads. Name them with --text-column."
            raise InputError("consensus_needs_texts", template)
        if first.logits is None:
            if self.pairs != ("text_pair" in first.frame):
                has, lacks = (like, file) if self.pairs else (file, like)
                raise InputError(
                    "pairs_differ",
                    f"{has} has pairs of texts, but {lacks} has single texts. "
                    "Name the columns with --text-column and --text-pair-column.",
                )
            return
        if scores and first.logits.shape[1] != self.classes:
            has = (
                "one number per row, which is enough only for two classes"
                if scores.scale.is_single_score
                else f"{first.logits.shape[1]} values per row"
            )
            raise InputError(
                "score_count_differs",
                f"{file}: column $column has {has}, but there are {self.classes} classes. "
                "Check --logits-column and --classes.",
                column=RowText(scores.name),
            )
        width = 0 if first.embeddings is None else first.embeddings.shape[1]
        if self.width and width != self.width:
            raise InputError(
                "embedding_width_differs",
                f"{file} has embeddings of {width} values, but {like} has {self.width}. "
                "Name the column that holds the same embeddings with --embedding-column.",
            )


def common_shape(files: list[DataFile], classes: int, *, embeddings: bool = True) -> Shape:
    """Return the first file's shape, and refuse any other. Logged `embeddings` count only if they are read."""
    first = files[0].first_row
    width = first.embeddings.shape[1] if embeddings and first.embeddings is not None else 0
    shape = Shape(classes, "text_pair" in first.frame, width, files[0].dataset.forms[0])
    for file in files:
        shape.require(file, like=files[0].name)
    return shape


def open_encoding(plan: RunPlan, classes: list[str], files: list[DataFile]) -> Encoding:
    """Return the encoding for files that must agree in shape. The last file is the one that calibrates."""
    shape, method = common_shape(files, len(classes)), plan.part(Method)
    kind = plan.source.kind
    if kind == "logged_scores":
        if "inputs" in probes(method):
            raise InputError("no_input_embeddings", NO_INPUT_EMBEDDINGS)
        return Encoding(method if shape.width else method.changed(layer="softmax"), None)
    method = method.changed(pooling=pooling_in_force(plan))
    sample = files[-1].sample() if plan.precision != "fp32" else None
    wanted = list(dict.fromkeys(probes(method).values()))
    if kind == "logged_answers" and method.layer == "softmax":
        template = "--layer softmax needs a model's scores, and --answer-column has none. Leave out --layer."
        raise InputError("softmax_without_scores", template)
    numbered = files[-1].dataset.label_names or plan.classes
    answers = AnswerIndex(classes, plan.label_map, numbered) if kind == "logged_answers" else None
    model = open_model(plan, wanted, sentence_encoder=kind != "model", sample=sample)
    require_legible(model, files[-1], plan)
    return Encoding(method, model, answers=answers)
