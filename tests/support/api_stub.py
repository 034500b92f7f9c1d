"""Writes auditor/__init__.pyi, which shows editors the API's keywords: python tests/support/api_stub.py"""

import inspect
import subprocess
import sys
import textwrap
from pathlib import Path

import auditor

STUB = Path(auditor.__file__).with_suffix(".pyi")
HEAD = """\
# Written by tests/support/api_stub.py from auditor/api.py and auditor/core/settings.py. Change those, and run it again.
from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from pathlib import Path
from typing import Literal

from auditor.api import Audit, Comparison, Data, Model, PooledStatement
from auditor.commands.verify.differences import Verification

"""


class Source(str):
    """An annotation that prints without quotation marks."""

    __repr__ = str.__str__


def declaration(function):
    signature = inspect.signature(function)
    parameters = [each.replace(annotation=Source(each.annotation)) for each in signature.parameters.values()]
    signature = signature.replace(parameters=parameters, return_annotation=Source(signature.return_annotation))
    docstring = textwrap.indent(f'"""{inspect.getdoc(function.__wrapped__)}"""', "    ")
    return f"def {function.__name__}{signature}:\n{docstring}\n"


def stub():
    functions = [getattr(auditor, name) for name in auditor.__all__ if name.islower()]
    source = HEAD + f"__all__ = {auditor.__all__}\n" + "".join(map(declaration, functions))
    ruff = [sys.executable, "-m", "ruff", "format", "--stdin-filename", str(STUB)]
    return subprocess.run(ruff, input=source, capture_output=True, text=True, check=True, cwd=STUB.parent).stdout


if __name__ == "__main__":
    STUB.write_text(stub())
