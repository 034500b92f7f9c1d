"""Which files on disk a model's name stands for. Where it could stand for several, the user is asked."""

import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from auditor.core.errors import AmbiguousInput, InputError
from auditor.core.records.model import GRAPH_FILE

WEIGHTS = ("model*.safetensors", "pytorch_model*.bin")


class AmbiguousModel(AmbiguousInput):
    """A folder that holds several models."""

    def __init__(self, fault: str, model: str, choices: Sequence[Path]) -> None:
        self._model, self._choices = model, choices
        super().__init__(fault, {f"For {path.name}:": {"--model": str(path)} for path in choices})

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
            raise InputError(
                f"{model} is a file, but not an ONNX graph or a weights file. Give the model's folder, or its .onnx "
                "file."
            )
        is_in_subfolder = path.absolute().parent.name == "onnx" and not path.with_name("config.json").exists()
        return path.absolute().parent.parent if is_in_subfolder else path.absolute().parent
    if (path / "adapter_config.json").exists():
        raise InputError(f"{model} holds an adapter. Merge it into its base model, and save that in a new folder.")
    if model and path.is_dir():
        _refuse_training_run(model, path)
        return path
    if not re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", model) or path.suffix == ".onnx":
        raise InputError(f"{model}: no such model folder. Give a checkpoint folder, an ONNX folder or a hub name.")
    return None


def _refuse_training_run(model: str, folder: Path) -> None:
    """A Trainer saves a folder checkpoint-N every so many steps, and may save nothing beside them."""
    checkpoints = [each for each in folder.glob("checkpoint-*") if each.is_dir()]
    has_own_model = (folder / "config.json").exists() and (checkpoint_files(folder) or _graphs(folder))
    if checkpoints and not has_own_model:
        checkpoints.sort(key=lambda each: (len(each.name), each.name))
        names = ", ".join(each.name for each in checkpoints)
        raise AmbiguousModel(f"{model} holds no model, only checkpoints: {names}. Name one.", model, checkpoints)


def checkpoint_files(folder: Path) -> list[Path]:
    """Return the weights in the format that transformers prefers."""
    return next(filter(None, (sorted(folder.glob(pattern)) for pattern in WEIGHTS)), [])


def _graphs(folder: Path) -> list[Path]:
    return [*sorted(folder.glob("*.onnx")), *sorted(folder.glob("onnx/*.onnx"))]


def find_graph(model: str, folder: Path, *, local: bool) -> Path | None:
    """Return the ONNX graph to audit, or None for a checkpoint.

    Beside a checkpoint, model.onnx and a folder onnx/ are taken for conversions of it, as the hub has them.
    """
    named, weights = Path(model).expanduser(), checkpoint_files(folder)
    if named.is_file():
        return named.absolute() if named.suffix == ".onnx" else None
    graphs = sorted(folder.glob("*.onnx")) if weights else _graphs(folder)
    others = [each for each in graphs if each.name != GRAPH_FILE]
    if local and others and len(choices := [*weights[:1], *graphs]) > 1:
        names = ", ".join(each.name for each in choices)
        raise AmbiguousModel(f"{model} holds several models: {names}. Name the one that you deploy.", model, choices)
    if weights:
        return None
    if not graphs:
        raise InputError(
            f"{model} holds no weights: no model.safetensors, pytorch_model.bin or {GRAPH_FILE}. "
            "Give the folder that save_pretrained or an export wrote."
        )
    return min(graphs, key=lambda each: each.name != GRAPH_FILE)
