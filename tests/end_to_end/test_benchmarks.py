"""What the benchmarks import, and the commands that run them, exist. The scripts are parsed, and never run."""

import ast
import importlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SCRIPTS = sorted(ROOT.glob("benchmarks/**/*.py"))


def parse(path):
    return ast.parse(path.read_text(encoding="utf-8"))


def file_of(module):
    return ROOT.joinpath(*module.split(".")).with_suffix(".py")


def defined_names(path):
    """Return the functions, classes and constants at the top level of a file."""
    names = set()
    for statement in parse(path).body:
        if isinstance(statement, ast.FunctionDef | ast.ClassDef):
            names.add(statement.name)
        elif isinstance(statement, ast.Assign | ast.AnnAssign):
            variables = (node for node in ast.walk(statement) if isinstance(node, ast.Name))
            names |= {node.id for node in variables if isinstance(node.ctx, ast.Store)}
    return names


def exists(module, name):
    """Return whether the module has this name. A benchmark is only parsed, since it may import a peer library."""
    if file_of(f"{module}.{name}").exists():
        return True
    if module.startswith("benchmarks"):
        return name in defined_names(file_of(module))
    return hasattr(importlib.import_module(module), name)


def used_names(path):
    """Yield each module of ours with a name that the file imports from it, or reads as its attribute."""
    nodes, modules = list(ast.walk(parse(path))), {"auditor": "auditor"}
    for node in nodes:
        if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] in ("auditor", "benchmarks"):
            for alias in node.names:
                yield node.module, alias.name
                if file_of(submodule := f"{node.module}.{alias.name}").exists():
                    modules[alias.asname or alias.name] = submodule
    for node in nodes:
        if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and node.value.id in modules:
            yield modules[node.value.id], node.attr


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.stem)
def test_imported_names_exist(script):
    assert [f"{module}.{name}" for module, name in used_names(script) if not exists(module, name)] == []


def test_quoted_commands_name_scripts():
    text = "\n".join(path.read_text(encoding="utf-8") for path in [*ROOT.glob("docs/**/*.md"), *SCRIPTS])
    modules = set(re.findall(r"python -m (benchmarks(?:\.\w+)*)", text))
    assert modules
    assert [module for module in modules if not file_of(module).exists()] == []
