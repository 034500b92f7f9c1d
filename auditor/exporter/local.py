"""Finds the files on disk that a model's name stands for. Where it could stand for several, the user is asked."""

import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from auditor.core.messages import AmbiguousInput, InputError
from auditor.core.records.model import GRAPH_FILE

WEIGHTS = ("model*.safetensors", "pytorch_model*.bin")


class AmbiguousModel(AmbiguousInput):
    """A folder that holds several models."""

    def __init__(self, kind: str, template: str, model: str, choices: Sequence[Path]) -> None:
        self._model, self._choices = model, choices
        names = ", ".join(path.name for path in choices)
        super().__init__(kind, template, {f"For {path.name}:": {"--model": str(path)} for path in choices}, names=names)

    def with_commands(self, command: Sequence[str]) -> str:
        """Return the message with each choice where the folder was typed, which may be --encoder or an argument."""
        typed = [index for index, word in enumerate(command) if word == self._model and index > 1]
        if len(typed) != 1:
            return super().with_commands(command)
        before, after = command[: typed[0]], command[typed[0] + 1 :]
        offers = (f"For {path.name}:\n  {shlex.join([*before, str(path), *after])}" for path in self._choices)
        return "\n".join([str(self.message), *offers])


def local_folder(model: str) -> Path | None:
    """Return the folder with the model's config.json, or None for what can only be a name on the hub."""
    path = Path(model).expanduser()
    if path.is_file():
        if path.suffix != ".onnx" and not any(map(path.match, WEIGHTS)):
            problem = f"{model} is a file, but not an ONNX graph or a weights file."
            raise InputError("not_a_model_file", f"{problem} Give the model's folder, or its .onnx file.")
        is_in_subfolder = path.absolute().parent.name == "onnx" and not path.with_name("config.json").exists()
        return path.absolute().parent.parent if is_in_subfolder else path.absolute().parent
    if (path / "adapter_config.json").exists():
        message = f"{model} holds an adapter. Merge it into its base model, and save that in a new folder."
        raise InputError("model_is_adapter", message)
    if model and path.is_dir():
        _refuse_training_run(model, path)
        return path
    if not re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", model) or path.suffix == ".onnx":
        message = f"{model}: no such model folder. Give a checkpoint folder, an ONNX folder or a hub name."
        raise InputError("model_not_found", message)
    return None


def _refuse_training_run(model: str, folder: Path) -> None:
    """Ask which checkpoint is meant if the folder holds only the checkpoint-N folders that a Trainer saves."""
    checkpoints = [path for path in folder.glob("checkpoint-*") if path.is_dir()]
    has_own_model = (folder / "config.json").exists() and (checkpoint_files(folder) or _onnx_files(folder))
    if checkpoints and not has_own_model:
        checkpoints.sort(key=lambda path: (len(path.name), path.name))
        message = f"{model} holds no model, only checkpoints: $names. Name one."
        raise AmbiguousModel("only_checkpoints", message, model, checkpoints)


def checkpoint_files(folder: Path) -> list[Path]:
    """Return the weights in the format that transformers prefers."""
    return next(filter(None, (sorted(folder.glob(pattern)) for pattern in WEIGHTS)), [])


def _onnx_files(folder: Path) -> list[Path]:
    return [*sorted(folder.glob("*.onnx")), *sorted(folder.glob("onnx/*.onnx"))]


def find_graph(model: str, folder: Path, *, local: bool) -> Path | None:
    """Return the ONNX graph to audit, or None for a checkpoint.

    Beside a checkpoint, model.onnx and a folder onnx/ are taken for conversions of it, as the hub has them.
    """
    named, weights = Path(model).expanduser(), checkpoint_files(folder)
    if named.is_file():
        return named.absolute() if named.suffix == ".onnx" else None
    graphs = sorted(folder.glob("*.onnx")) if weights else _onnx_files(folder)
    choices = [*weights[:1], *graphs]
    if local and len(choices) > 1 and any(graph.name != GRAPH_FILE for graph in graphs):
        message = f"{model} holds several models: $names. Name the one that you deploy."
        raise AmbiguousModel("several_models", message, model, choices)
    if weights:
        return None
    if not graphs:
        raise InputError(
            "no_weights",
            f"{model} holds no weights: no model.safetensors, pytorch_model.bin or {GRAPH_FILE}. "
            "Give the folder that save_pretrained or an export wrote.",
        )
    return min(graphs, key=lambda graph: graph.name != GRAPH_FILE)
