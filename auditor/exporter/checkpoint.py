"""Load a Hugging Face checkpoint and trace it into a graph. The only module that imports torch and transformers."""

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
from auditor.core.errors import InputError, nearest
from auditor.core.messages import listing
from auditor.core.records.model import GRAPH_FILE, LOGITS, WEIGHTS_FILE
from auditor.core.records.rows import Array
from auditor.exporter.graph import TAP, Feed, Original, save
from auditor.exporter.quiet import quiet
from auditor.exporter.source import ModelFiles

_OPSET = 18
_NO_PAD_TOKEN = -1
"""A decoder's head finds the last token by its pad token. Without one it takes no batch, so the mask tells instead."""
_WRAPPERS = r"^(?:_orig_mod\.|module\.)+"
"""What torch.compile and DataParallel put before the name of every weight."""
_VOCABULARIES = ("tokenizer.json", "vocab.*", "*.model")


@contextmanager
def _quiet() -> Iterator[None]:
    """Left to itself, torch also starts a thread for each core of the host, whatever the container's quota."""
    before = torch.get_num_threads()
    torch.set_num_threads(runtime.threads())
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
            raise InputError(f"{source.name} holds no tokenizer. Save it there too, with tokenizer.save_pretrained.")
        kind = transformers.AutoModelForSequenceClassification if classifier else transformers.AutoModel
        try:
            with _quiet():
                self.tokenizer = transformers.AutoTokenizer.from_pretrained(
                    source.folder, trust_remote_code=trust_remote_code
                )
                load = partial(
                    kind.from_pretrained,
                    source.folder,
                    trust_remote_code=trust_remote_code,
                    dtype=torch.float32,
                    attn_implementation="eager",
                    output_loading_info=True,
                    ignore_mismatched_sizes=True,  # refused below, by name
                    **(
                        {"num_labels": len(source.config.names)}
                        if classifier and "id2label" not in source.config.values
                        else {}
                    ),
                )
                self.model, loaded = load()
                if _is_wrapped(loaded):
                    self.model, loaded = load(key_mapping={_WRAPPERS: ""})
        except Exception as error:  # whatever the model's own code or a damaged file raises
            raise InputError(
                f"{source.name} does not load in transformers {transformers.__version__}: {_gist(error)}. "
                "Save the model again, or upgrade transformers."
            ) from None
        self.model.eval().requires_grad_(False)
        self._refuse_unsound(loaded)
        accepted = inspect.signature(self.model.forward).parameters
        self.inputs = ["input_ids", "attention_mask"]
        if "token_type_ids" in self.tokenizer.model_input_names and "token_type_ids" in accepted:
            self.inputs.append("token_type_ids")
        pad_id = self.tokenizer.pad_token_id or 0  # one that was added for batching may have no embedding
        self.pad_id: int = pad_id if pad_id < getattr(self.model.config, "vocab_size", np.inf) else 0
        self.truncation_side: str = self.tokenizer.truncation_side
        self.split_special_tokens = bool(self.tokenizer.split_special_tokens)

    def _refuse_unsound(self, loaded: dict[str, Any]) -> None:
        name = self.source.name
        unfit = [key if isinstance(key, str) else key[0] for key in loaded["mismatched_keys"]]
        if unfit:
            raise InputError(f"{name}: the sizes of {listing(sorted(unfit), 4)} do not fit config.json. Save it again.")
        missing = [key for key in loaded["missing_keys"] if self.classifier or "pooler" not in key]
        others = (key.removesuffix(each) for key in loaded["unexpected_keys"] for each in missing if key.endswith(each))
        if missing and (prefix := next(others, None)):
            raise InputError(
                f'{name}: the names of its weights start with "{prefix}". Save the model inside that wrapper.'
            )
        if missing:
            raise InputError(
                f"{name} has no weights for {listing(sorted(missing), 4)}, so they would be random. "
                "Give a fine-tuned classifier that was saved with its head."
            )
        if not hasattr(self.tokenizer, "backend_tokenizer"):
            raise InputError(
                f"{name}: its {type(self.tokenizer).__name__} runs only in Python, and a baseline needs a "
                "tokenizer.json. Audit the model's logged outputs with --logits-column."
            )
        known = self.model.get_input_embeddings().weight.shape[0]
        words = self.tokenizer.backend_tokenizer.get_vocab_size(with_added_tokens=False)
        if words > known:
            raise InputError(
                f"{name}: the tokenizer has {words:,} tokens and the model only {known:,}. "
                "Save the tokenizer that the model was trained with."
            )

    def save_companions(self, folder: Path) -> None:
        """The tokenizer and the configuration, as transformers and optimum read them."""
        try:
            with _quiet():
                self.tokenizer.save_pretrained(folder)
                self.model.config.save_pretrained(folder)
        except Exception as error:  # tokenizers raises a bare Exception, for a full disk too
            raise InputError(f"{folder}: cannot save the tokenizer: {_gist(error)}. Check the free space.") from None

    def originals(self, layers: list[str], feeds: list[Feed], folder: Path) -> Iterator[Original | str]:
        """From each exporter in turn: the graph, with its weights saved in `folder`, or why there is none.

        `layers` are block numbers and sub-modules' names.
        """
        modules = {layer: self._module(layer) for layer in layers if not layer.isdecimal()}
        blocks = [str(block) for block in range(self.source.config.blocks + 1)]
        names = [LOGITS] * self.classifier + [TAP + layer for layer in (*blocks, *modules)]
        tapped = _Tapped(self.model, self.inputs, modules, names).eval()
        self.model.config.use_cache = False
        if hasattr(self.model, "score") and self.model.config.pad_token_id is None:
            self.model.config.pad_token_id = _NO_PAD_TOKEN
        tensors = [tuple(torch.from_numpy(feed[name]) for name in self.inputs) for feed in feeds]
        taps = {layer: TAP + layer for layer in layers}
        wanted = {LOGITS, *taps.values()}
        try:
            with _quiet():
                answers = [
                    {name: value.numpy() for name, value in zip(names, tapped(*each), strict=True) if name in wanted}
                    for each in tensors
                ]
        except InputError:
            raise
        except (RuntimeError, IndexError, ValueError, TypeError) as error:
            raise InputError(
                f"{self.source.name} fails in torch on texts of up to {feeds[-1]['input_ids'].shape[1]} tokens: "
                f"{_gist(error)}. Check that transformers can run it, and that --max-length suits it."
            ) from None

        for dynamo in (False, True):  # the TorchScript exporter is several times faster, but deprecated
            try:
                model = _trace(tapped, tensors[0], dynamo, folder)
            except OSError:
                raise
            except Exception as error:  # torch's exporters raise whatever the traced code does
                yield f"torch does not export it ({_gist(error)})"
            else:
                yield Original(model, taps, feeds, answers)

    def last_states(self, feed: Feed, folder: Path) -> Array | None:
        """Return each token's vector after the last block, or None if the model fails, which its export will report."""
        inputs = {name: torch.from_numpy(feed[name]) for name in self.inputs}
        with _quiet(), suppress(RuntimeError, IndexError, ValueError, TypeError):
            return np.asarray(self.model.base_model(**inputs)[0])
        return None

    def _module(self, layer: str) -> Any:
        """The sub-module of this name. The name's start can be left out while the rest is unique."""
        modules = {name: module for name, module in self.model.named_modules() if name}
        found = [layer] if layer in modules else [name for name in modules if name.endswith("." + layer)]
        if len(found) == 1:
            return modules[found[0]]
        if found:
            raise InputError(f'--layer "{layer}" could mean {listing(found, 4)}. Give more of the name.')
        parts = [name for name, module in modules.items() if any(module.children())]
        guess = nearest(layer, modules)
        raise InputError(
            f'{self.source.name} has no layer "{layer}". Choose a block from 0 to {self.source.config.blocks}, last, '
            f"softmax, or a sub-module: {listing(parts, 12)}. {guess if guess.endswith('?') else ''}".strip()
        )


class _Tapped(torch.nn.Module):  # type: ignore[misc]
    """The model, with inputs passed by name and a flat tuple for an answer: logits, blocks, sub-modules."""

    def __init__(self, model: Any, inputs: list[str], modules: dict[str, Any], names: list[str]) -> None:
        super().__init__()
        self.model, self.inputs, self.watched, self.names = model, inputs, modules, names

    def forward(self, *tensors: Any) -> tuple[Any, ...]:
        seen: dict[str, Any] = {}

        def keep(layer: str, _module: Any, _inputs: Any, output: Any) -> None:
            seen[layer] = output if isinstance(output, torch.Tensor) else output[0]

        watched = {"": self.model.base_model, **self.watched}
        hooks = [module.register_forward_hook(partial(keep, layer)) for layer, module in watched.items()]
        try:
            result = self.model(
                **dict(zip(self.inputs, tensors, strict=True)), output_hidden_states=True, return_dict=True
            )
        finally:
            for hook in hooks:
                hook.remove()
        for layer in self.watched:
            if layer not in seen:
                raise InputError(f'--layer "{layer}" only holds other sub-modules, or never runs. Name one inside it.')
        # The last block is taken after any final normalisation: what the head reads.
        states = [*result.hidden_states[:-1], seen[""], *(seen[layer] for layer in self.watched)]
        if LOGITS not in self.names:
            return tuple(states)
        if self.model.config.pad_token_id != _NO_PAD_TOKEN:
            return result.logits, *states
        mask = tensors[self.inputs.index("attention_mask")]
        is_last = mask * (mask.cumsum(1) == mask.sum(1, keepdim=True))
        return self.model.score((seen[""] * is_last[:, :, None]).sum(1)), *states


def _trace(tapped: _Tapped, tensors: tuple[Any, ...], dynamo: bool, folder: Path) -> onnx.ModelProto:
    axes = {0: "batch_size", 1: "sequence_length"}
    shapes: dict[str, Any] = {"dynamic_axes": dict.fromkeys(tapped.inputs, axes)}
    if dynamo:
        shapes = {"dynamic_shapes": (tuple(axes for _ in tensors),)}
    with tempfile.TemporaryDirectory(dir=folder) as scratch, _quiet():
        path = str(Path(scratch) / GRAPH_FILE)
        names = {"input_names": tapped.inputs, "output_names": tapped.names}
        torch.onnx.export(tapped, tensors, path, opset_version=_OPSET, dynamo=dynamo, **names, **shapes)
        model = onnx.load(path)
    (folder / WEIGHTS_FILE).unlink(missing_ok=True)
    return save(model, folder / GRAPH_FILE)


def _is_wrapped(loaded: dict[str, Any]) -> bool:
    return bool(loaded["missing_keys"]) and any(re.search(_WRAPPERS, key) for key in loaded["unexpected_keys"])


def _gist(error: Exception) -> str:
    return " ".join(str(error).split())[:300].rstrip(".") or type(error).__name__
