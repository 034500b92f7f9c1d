"""Finds a model, on disk or on the hub, and reads its configuration. Needs neither torch nor transformers."""

import io
import json
import logging
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from auditor.core.files import file_sha256, sha256_of
from auditor.core.messages import InputError, listing
from auditor.core.progress import say
from auditor.core.records.model import EXPORT_FILE, GRAPH_FILE, LengthSetter, ModelInfo
from auditor.core.store import read_record
from auditor.exporter.local import WEIGHTS, checkpoint_files, find_graph, local_folder

_SMALL_FILES = (
    *("config.json", "*.index.json", "tokenizer*.json", "special_tokens_map.json", "added_tokens.json", EXPORT_FILE),
    *("vocab.*", "merges.txt", "*.model", "*.py", "modules.json", "sentence_bert_config.json", "*_Pooling/config.json"),
)
_GRAPHS = (GRAPH_FILE, f"onnx/{GRAPH_FILE}")
_COUNT_POSITIONS_AFTER_PADDING = {"roberta", "xlm-roberta", "xlm-roberta-xl", "camembert", "mpnet", "longformer"}
ATTENTION_BYTES = 2**32
"""Unless --max-length says otherwise, one text's attention may take this much: 4 bytes per head and token pair."""


@dataclass(frozen=True)
class ModelFiles:
    """A checkpoint or an ONNX folder whose files are all on disk."""

    name: str
    folder: Path
    config: "ModelConfig"
    graph: Path | None
    sha256: str

    def json_or_empty(self, file: str) -> dict[str, Any]:
        return _read_json(self.folder / file) if (self.folder / file).is_file() else {}

    @property
    def exported(self) -> ModelInfo | None:
        """The record of the export, if this program wrote the graph."""
        if self.graph and (self.folder / EXPORT_FILE).exists():
            return read_record(self.folder / EXPORT_FILE, ModelInfo, "Export the model again.")
        return None

    @property
    def may_rewrite(self) -> bool:
        """Whether the graph may be optimised. One from another exporter stays as its owner deploys it."""
        return not self.graph or self.exported is not None

    @property
    def embedding_pooling(self) -> str:
        """The pooling that a sentence encoder was trained with."""
        pooling = self.json_or_empty("1_Pooling/config.json")
        if pooling.get("pooling_mode_cls_token") or pooling.get("pooling_mode") == "cls":
            return "first"
        return "last" if pooling.get("pooling_mode_lasttoken") or pooling.get("pooling_mode") == "lasttoken" else "mean"

    def max_length(self, asked: int | None, sentence_encoder: bool) -> tuple[int, LengthSetter | None]:
        """Return how many tokens of a text are read, and what set that limit."""
        positions = self.config.positions
        if asked and positions and asked > positions:
            message = f"--max-length cannot be {asked}: {self.name} reads at most $positions tokens."
            raise InputError("max_length_too_long", message, positions=positions)
        if asked:
            return asked, "model" if asked == positions else "option"
        if exported := self.exported:
            return exported.max_length, exported.length_set_by
        trained = self.json_or_empty("sentence_bert_config.json").get("max_seq_length") if sentence_encoder else None
        limits: list[tuple[Any, LengthSetter]] = [
            (positions, "model"),
            (trained, "model"),
            (self.json_or_empty("tokenizer_config.json").get("model_max_length"), "tokenizer"),
            (math.isqrt(ATTENTION_BYTES // (4 * self.config.heads)) // 64 * 64, "memory"),
        ]
        return min(((int(limit), set_by) for limit, set_by in limits if limit), key=lambda pair: pair[0])


@dataclass(frozen=True)
class ModelConfig:
    name: str
    values: dict[str, Any]

    def _first_integer(self, *keys: str) -> int | None:
        return next((self.values[key] for key in keys if isinstance(self.values.get(key), int)), None)

    @property
    def family(self) -> str:
        return str(self.values.get("model_type"))

    @property
    def multi_label(self) -> bool | None:
        """Whether the head was trained for multi-label data, or None if that is not stated."""
        stated = self.values.get("problem_type")
        return None if stated is None else stated == "multi_label_classification" and len(self.names) > 1

    @property
    def blocks(self) -> int:
        blocks = self._first_integer("num_hidden_layers", "n_layers", "n_layer", "num_layers")
        if not blocks or self.values.get("is_encoder_decoder"):
            raise InputError(
                "unsupported_architecture",
                f'{self.name} is a "{self.family}" model, not one stack of transformer blocks, and cannot be exported. '
                "Audit its logged outputs with --logits-column.",
            )
        return blocks

    @property
    def width(self) -> int:
        return self._first_integer("hidden_size", "dim", "n_embd", "d_model") or 768

    @property
    def heads(self) -> int:
        return self._first_integer("num_attention_heads", "n_heads", "n_head") or 1

    @property
    def positions(self) -> int | None:
        """The most tokens that the model can read. RoBERTa has 514 positions and never uses the first two."""
        if self.values.get("position_biased_input") is False:  # DeBERTa then has relative positions only
            return None
        positions = self._first_integer("max_position_embeddings", "n_positions")
        if positions and self.family in _COUNT_POSITIONS_AFTER_PADDING:
            pad = self._first_integer("pad_token_id")
            return positions - 1 - (1 if pad is None or self.family == "mpnet" else pad)
        return positions if positions and positions > 0 else None

    def classes(self, given: Sequence[str] = ()) -> list[str]:
        """Return the class names in the order of the logits, and refuse a model that does not classify texts.

        One output is the second class's logit against the first, if two classes are `given`.
        """
        kinds = self.values.get("architectures") or []
        if kinds and not any("SequenceClassification" in kind for kind in [*kinds, *self.values.get("auto_map", ())]):
            raise InputError(
                "no_classification_head",
                f"{self.name} is a {kinds[0]}: it has no sequence classification head, so one would be random. "
                "Give --model a fine-tuned classifier, or audit the labels alone by giving this model to --encoder.",
            )
        names, problem = self.names, self.values.get("problem_type")
        if len(names) == 1 and len(given) == 2:
            return list(given)
        if len(names) == 1:
            raise InputError(
                "one_output",
                f"{self.name} has only one output, as a regression head does. If it is a logit for two classes, name "
                "them with --classes a,b, where a high output means b.",
            )
        if problem == "regression":
            message = f"{self.name} has a regression head. An audit needs a model that classifies texts."
            raise InputError("regression_head", message)
        if not isinstance(names, dict) or names.keys() != {str(index) for index in range(len(names))}:
            message = f"{self.name}: id2label in config.json must number the classes from 0. Fix it."
            raise InputError("id2label_misnumbered", message)
        classes = [str(names[str(index)]) for index in range(len(names))]
        if len(set(classes)) < len(classes):
            repeated = sorted({name for name in classes if classes.count(name) > 1})
            message = f"{self.name}: id2label in config.json repeats {listing(repeated)}. Give each its own name."
            raise InputError("id2label_repeats", message, repeated=repeated)
        return classes

    @property
    def names(self) -> Any:
        """The value of id2label or, where that is missing or still has the default names, the inverse of label2id."""
        names, indices = self.values.get("id2label"), self.values.get("label2id")
        inverse = {str(index): name for name, index in indices.items()} if isinstance(indices, dict) else {}
        count = len(names or inverse) or self._first_integer("num_labels") or 2
        default = {str(index): f"LABEL_{index}" for index in range(count)}
        if names in (None, {}, default) and inverse.keys() == default.keys():
            return inverse
        return names or default


def read_config(model: str) -> ModelConfig:
    """Read a model's config.json, without downloading its weights."""
    folder = local_folder(model)
    return ModelConfig(model, _read_json((folder or _download(model, ("config.json",))) / "config.json"))


def open_model_files(model: str, config: ModelConfig, trust_remote_code: bool) -> ModelFiles:
    """Find and hash the model's files, downloading them if they are on the hub."""
    local = local_folder(model)
    folder = local or _download_model(model)
    files = [path for pattern in _SMALL_FILES for path in folder.glob(pattern)]
    weights, graph = checkpoint_files(folder), find_graph(model, folder, local=local is not None)
    if graph:
        from auditor.exporter.graph import external_weights  # here, since importing onnx is slow

        weights = [graph, *external_weights(graph)]
    elif "auto_map" in config.values and not trust_remote_code:
        raise InputError(
            "untrusted_remote_code",
            f"{model} comes with Python code of its own, which would run on this machine. "
            "If you have read it and trust it, add --trust-remote-code.",
        )
    hashes = {path.relative_to(folder).as_posix(): file_sha256(path) for path in files + weights if path.is_file()}
    return ModelFiles(model, folder, config, graph, sha256_of(hashes))


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except FileNotFoundError:
        problem = f"{path.parent} has no {path.name}, so it is not a model folder."
        raise InputError("no_config", f"{problem} Give the folder that save_pretrained or an export wrote.") from None
    except (OSError, ValueError, TypeError) as error:
        raise InputError("model_damaged", f"{path} cannot be read as JSON: {error}. Save the model again.") from None


def _download_model(model: str) -> Path:
    """Fetch the weights in one format only: a repository often holds several."""
    formats = (*WEIGHTS, *(f"{graph}*" for graph in _GRAPHS))
    folder = _download(model, ("config.json",))
    if not any(any(folder.glob(weights)) for weights in formats):
        say(f"Downloading {model} from the Hugging Face hub")
    for weights in formats:
        folder = _download(model, (*_SMALL_FILES, weights))
        if any(folder.glob(weights)):
            break
    return folder


@cache
def _download(model: str, patterns: tuple[str, ...]) -> Path:
    """Download the matching files, or else use an earlier download: behind a proxy, the client does not fall back."""
    from huggingface_hub import snapshot_download

    try:
        with quiet():
            return Path(snapshot_download(model, allow_patterns=list(patterns)))
    except Exception as error:  # the client's own errors, and those of whichever HTTP library it uses
        with suppress(Exception), quiet():
            return Path(snapshot_download(model, allow_patterns=list(patterns), local_files_only=True))
        reason = str(error).strip().partition("\n")[0][:200].rstrip(".")
        raise InputError(
            "model_not_on_hub",
            f"{model}: no such model folder, and the Hugging Face hub did not supply it ($reason). "
            "Check the name, the network and, for a private model, HF_TOKEN; or give a folder.",
            reason=reason,
        ) from None


@contextmanager
def quiet() -> Iterator[None]:
    """Silence torch, transformers and the hub's client, which warn, log and draw progress bars when all is well."""
    before = logging.root.manager.disable
    logging.disable()
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(before)
