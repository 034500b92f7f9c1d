"""What the user sees on standard error while work goes on: a bar on a terminal, a few plain lines in a log."""

import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TextIO

Advance = Callable[[int], None]
LOG_EVERY_SECONDS = 30
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    r"""Spell out the characters that a terminal would obey.

    >>> printable("a\x1b[2J")
    'a[U+001B][2J'
    """
    return _CONTROLS.sub(lambda match: f"[U+{ord(match[0]):04X}]", text)


def write(text: str, stream: TextIO) -> None:
    """Print the text. A reader that has gone, as after `| head`, changes neither the work nor the exit status."""
    try:
        print(printable(text), file=stream, flush=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def say(message: str) -> None:
    """Print a message on standard error."""
    write(message, sys.stderr)


def ignore_progress(rows: int) -> None:
    """Do nothing. This is the `Advance` for work that shows no progress."""


@contextmanager
def progress(task: str, total: int) -> Iterator[Advance]:
    """Yield a function that takes the number of rows just finished."""
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.markup import escape
        from rich.progress import MofNCompleteColumn, Progress

        with Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=Console(stderr=True)) as bar:
            key = bar.add_task(escape(printable(task)), total=total)
            yield lambda rows: bar.advance(key, rows)
        return
    done, last = 0, time.monotonic()

    def advance(rows: int) -> None:
        nonlocal done, last
        done += rows
        if time.monotonic() - last >= LOG_EVERY_SECONDS:
            last = time.monotonic()
            say(f"{task}: {done:,} of {total:,} rows")

    say(f"{task}: {total:,} rows")
    yield advance
