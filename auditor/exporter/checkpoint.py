"""Loads a Hugging Face checkpoint and traces it into a graph. The only module that imports torch and transformers."""

import difflib
import inspect
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
import transformers

from auditor.core import runtime
from auditor.core.messages import InputError, listing
from auditor.core.records.model import GRAPH_FILE, LOGITS, WEIGHTS_FILE
from auditor.core.records.rows import Array
from auditor.exporter.graph import TAP, Feed, ReferenceGraph, save
from auditor.exporter.source import ModelFiles, quiet

_OPSET = 18
_NO_PAD_TOKEN = -1
"""A decoder's head finds the last token by its pad token. Without one it takes no batch, so the mask tells instead."""
_WRAPPERS = r"^(?:_orig_mod\.|module\.)+"
"""What torch.compile and DataParallel put before the name of every weight."""
_VOCABULARIES = ("tokenizer.json", "vocab.*", "*.model")


@contextmanager
def _quiet_torch() -> Iterator[None]:
    """Silence torch and limit its threads. By default it starts one for each core, whatever a container's quota."""
    before = torch.get_num_threads()
    torch.set_num_threads(runtime.usable_cores())
    try:
        with quiet():
            yield
    finally:
        torch.set_num_threads(before)


class Checkpoint:
    """A model in torch, in fp32 whatever it was saved in."""

    precision = "fp32"
    rows_interact = False

    def __init__(self, source: ModelFiles, classifier: bool, trust_remote_code: bool) -> None:
        self.source, self.classifier = source, classifier
        if not any(any(source.folder.glob(pattern)) for pattern in _VOCABULARIES):
            # transformers would make an empty tokenizer, which reads every word as unknown.
            message = f"{source.name} holds no tokenizer. Save it there too, with tokenizer.save_pretrained."
            raise InputError("no_tokenizer", message)
        kind = transformers.AutoModelForSequenceClassification if classifier else transformers.AutoModel
        options: dict[str, Any] = {"trust_remote_code": trust_remote_code}
        try:
            with _quiet_torch():
                self.tokenizer = transformers.AutoTokenizer.from_pretrained(source.folder, **options)
                options |= {"dtype": torch.float32, "attn_implementation": "eager", "output_loading_info": True}
                options["ignore_mismatched_sizes"] = True  # `_require_usable_model` refuses them, and names them
                if classifier and "id2label" not in source.config.values:
                    options["num_labels"] = len(source.config.names)
                self.model, loaded = kind.from_pretrained(source.folder, **options)
                is_wrapped = any(re.search(_WRAPPERS, key) for key in loaded["unexpected_keys"])
                if is_wrapped and loaded["missing_keys"]:
                    self.model, loaded = kind.from_pretrained(source.folder, key_mapping={_WRAPPERS: ""}, **options)
        except Exception as error:  # whatever the model's own code or a damaged file raises
            raise InputError(
                "checkpoint_does_not_load",
                f"{source.name} does not load in transformers {transformers.__version__}: {_short_error_text(error)}. "
                "Save the model again, or upgrade transformers.",
            ) from None
        self.model.eval().requires_grad_(False)
        self._require_usable_model(loaded)
        accepted = inspect.signature(self.model.forward).parameters
        self.inputs = ["input_ids", "attention_mask"]
        if "token_type_ids" in self.tokenizer.model_input_names and "token_type_ids" in accepted:
            self.inputs.append("token_type_ids")
        pad_id = self.tokenizer.pad_token_id or 0  # one that was added for batching may have no embedding
        self.pad_id: int = pad_id if pad_id < getattr(self.model.config, "vocab_size", np.inf) else 0
        self.truncation_side: str = self.tokenizer.truncation_side
        self.split_special_tokens = bool(self.tokenizer.split_special_tokens)

    def _require_usable_model(self, loaded: dict[str, Any]) -> None:
        """Refuse weights that transformers replaced with random ones, and a tokenizer that does not fit the model."""
        name = self.source.name
        mismatched = sorted(key if isinstance(key, str) else key[0] for key in loaded["mismatched_keys"])
        if mismatched:
            message = f"{name}: the sizes of {listing(mismatched, 4)} do not fit config.json. Save it again."
            raise InputError("weight_sizes_differ", message, weights=mismatched)
        missing = [key for key in loaded["missing_keys"] if self.classifier or "pooler" not in key]
        prefixes = (key.removesuffix(end) for key in loaded["unexpected_keys"] for end in missing if key.endswith(end))
        if prefix := next(prefixes, None):
            message = f'{name}: the names of its weights start with "$prefix". Save the model inside that wrapper.'
            raise InputError("weights_have_prefix", message, prefix=prefix)
        if missing:
            raise InputError(
                "weights_missing",
                f"{name} has no weights for {listing(sorted(missing), 4)}, so they would be random. "
                "Give a fine-tuned classifier that was saved with its head.",
                weights=sorted(missing),
            )
        if not hasattr(self.tokenizer, "backend_tokenizer"):
            raise InputError(
                "slow_tokenizer",
                f"{name}: its {type(self.tokenizer).__name__} runs only in Python, and a baseline needs a "
                "tokenizer.json. Audit the model's logged outputs with --logits-column.",
            )
        embeddings = self.model.get_input_embeddings().weight.shape[0]
        tokens = self.tokenizer.backend_tokenizer.get_vocab_size(with_added_tokens=False)
        if tokens > embeddings:
            raise InputError(
                "tokenizer_too_large",
                f"{name}: the tokenizer has {tokens:,} tokens and the model only {embeddings:,}. "
                "Save the tokenizer that the model was trained with.",
            )

    def save_tokenizer_and_config(self, folder: Path) -> None:
        try:
            with _quiet_torch():
                self.tokenizer.save_pretrained(folder)
                self.model.config.save_pretrained(folder)
        except Exception as error:  # tokenizers raises a bare Exception, for a full disk too
            message = f"{folder}: cannot save the tokenizer: {_short_error_text(error)}. Check the free space."
            raise InputError("tokenizer_not_saved", message) from None

    def reference_graphs(self, layers: list[str], feeds: list[Feed], folder: Path) -> Iterator[ReferenceGraph | str]:
        """Yield, from each of torch's exporters, the graph with its weights saved in `folder`, or why it failed.

        `layers` are block numbers and sub-modules' names.
        """
        modules = {layer: self._module(layer) for layer in layers if not layer.isdecimal()}
        names = [LOGITS] if self.classifier else []
        names += [f"{TAP}{layer}" for layer in (*range(self.source.config.blocks + 1), *modules)]
        wrapped = _WithHiddenStates(self.model, self.inputs, modules, names).eval()
        self.model.config.use_cache = False
        if hasattr(self.model, "score") and self.model.config.pad_token_id is None:
            self.model.config.pad_token_id = _NO_PAD_TOKEN
        tensors = [tuple(torch.from_numpy(feed[name]) for name in self.inputs) for feed in feeds]
        taps = {layer: TAP + layer for layer in layers}
        wanted = {LOGITS, *taps.values()}
        try:
            with _quiet_torch():
                outputs = [
                    {name: value.numpy() for name, value in zip(names, wrapped(*batch), strict=True) if name in wanted}
                    for batch in tensors
                ]
        except InputError:
            raise
        except (RuntimeError, IndexError, ValueError, TypeError) as error:
            raise InputError(
                "checkpoint_does_not_run",
                f"{self.source.name} fails in torch on texts of up to {feeds[-1]['input_ids'].shape[1]} tokens: "
                f"{_short_error_text(error)}. Check that transformers can run it, and that --max-length suits it.",
            ) from None

        for dynamo in (False, True):  # the TorchScript exporter is several times faster, but deprecated
            try:
                model = _trace_to_onnx(wrapped, tensors[0], dynamo, folder)
            except OSError:
                raise
            except Exception as error:  # torch's exporters raise whatever the traced code does
                yield f"torch does not export it ({_short_error_text(error)})"
            else:
                yield ReferenceGraph(model, taps, feeds, outputs)

    def last_states(self, feed: Feed, folder: Path) -> Array | None:
        """Return each token's vector after the last block, or None if the model fails, which its export will report."""
        inputs = {name: torch.from_numpy(feed[name]) for name in self.inputs}
        with _quiet_torch(), suppress(RuntimeError, IndexError, ValueError, TypeError):
            return np.asarray(self.model.base_model(**inputs)[0])
        return None

    def _module(self, layer: str) -> Any:
        """Return the sub-module of this name. The start of the name can be left out if the rest is unique."""
        modules = {name: module for name, module in self.model.named_modules() if name}
        matches = [layer] if layer in modules else [name for name in modules if name.endswith("." + layer)]
        if len(matches) == 1:
            return modules[matches[0]]
        if matches:
            message = f'--layer "{layer}" could mean {listing(matches, 4)}. Give more of the name.'
            raise InputError("ambiguous_layer", message)
        parents = [name for name, module in modules.items() if any(module.children())]
        similar = difflib.get_close_matches(layer.lower(), modules, n=1, cutoff=0.5)
        message = (
            f'{self.source.name} has no layer "{layer}". Choose a block from 0 to $blocks, last, softmax, '
            f"or a sub-module: {listing(parents, 12)}."
        )
        if similar:
            message += f' Did you mean "{similar[0]}"?'
        raise InputError("unknown_layer", message, blocks=self.source.config.blocks, similar=similar)


class _WithHiddenStates(torch.nn.Module):  # type: ignore[misc]
    """Wraps a model to take its inputs by position and return a flat tuple: logits, blocks, sub-modules."""

    def __init__(self, model: Any, inputs: list[str], modules: dict[str, Any], names: list[str]) -> None:
        super().__init__()
        self.model, self.inputs, self.watched, self.names = model, inputs, modules, names

    def forward(self, *tensors: Any) -> tuple[Any, ...]:
        inputs = dict(zip(self.inputs, tensors, strict=True))
        captured: dict[str, Any] = {}

        def keep(layer: str, _module: Any, _inputs: Any, output: Any) -> None:
            captured[layer] = output if isinstance(output, torch.Tensor) else output[0]

        watched = {"": self.model.base_model, **self.watched}
        hooks = [module.register_forward_hook(partial(keep, layer)) for layer, module in watched.items()]
        try:
            result = self.model(**inputs, output_hidden_states=True, return_dict=True)
        finally:
            for hook in hooks:
                hook.remove()
        for layer in self.watched:
            if layer not in captured:
                message = f'--layer "{layer}" only holds other sub-modules, or never runs. Name one inside it.'
                raise InputError("layer_never_runs", message)
        # The last block is taken after any final normalisation: what the head reads.
        states = [*result.hidden_states[:-1], captured[""], *(captured[layer] for layer in self.watched)]
        if LOGITS not in self.names:
            return tuple(states)
        if self.model.config.pad_token_id != _NO_PAD_TOKEN:
            return result.logits, *states
        mask = inputs["attention_mask"]
        is_last = mask * (mask.cumsum(1) == mask.sum(1, keepdim=True))
        return self.model.score((captured[""] * is_last[:, :, None]).sum(1)), *states


def _trace_to_onnx(wrapped: _WithHiddenStates, tensors: tuple[Any, ...], dynamo: bool, folder: Path) -> onnx.ModelProto:
    axes = {0: "batch_size", 1: "sequence_length"}
    shapes: dict[str, Any] = {"dynamic_axes": dict.fromkeys(wrapped.inputs, axes)}
    if dynamo:
        shapes = {"dynamic_shapes": (tuple(axes for _ in tensors),)}
    with tempfile.TemporaryDirectory(dir=folder) as scratch, _quiet_torch():
        path = str(Path(scratch) / GRAPH_FILE)
        names = {"input_names": wrapped.inputs, "output_names": wrapped.names}
        torch.onnx.export(wrapped, tensors, path, opset_version=_OPSET, dynamo=dynamo, **names, **shapes)
        model = onnx.load(path)
    (folder / WEIGHTS_FILE).unlink(missing_ok=True)
    return save(model, folder / GRAPH_FILE)


def _short_error_text(error: Exception) -> str:
    return " ".join(str(error).split())[:300].rstrip(".") or type(error).__name__
