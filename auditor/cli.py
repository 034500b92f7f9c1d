"""The command line's entry point. It runs one command, and turns errors and signals into exit statuses."""

import atexit
import errno
import gc
import os
import signal
import sys
import traceback

from auditor.commands.app import FAILED, INCONCLUSIVE, make_app
from auditor.core.messages import REMOVED_SETTINGS, AmbiguousInput, InputError, flag
from auditor.core.progress import say

BAD_INPUT, INTERNAL_ERROR = 2, 3
FULL_COLLECTION_INTERVAL = 100  # in collections of the middle generation; Python's default is 10
EXIT_STATUSES = (
    f"Exit status: 0 pass or warn, {FAILED} fail, {BAD_INPUT} bad input, {INTERNAL_ERROR} internal error, "
    f"{INCONCLUSIVE} inconclusive or not checked."
)


class _Stopped(BaseException):
    """Ctrl-C or SIGTERM."""


def _raise_stopped(number: int, frame: object) -> None:
    raise _Stopped(number)


def _refusal(error: BaseException) -> str | None:
    """Return the message for an error that is no fault of this program, and None for any other."""
    if isinstance(error, AmbiguousInput):
        return error.with_commands(["confide-audit", *sys.argv[1:]])
    if isinstance(error, InputError):
        return str(error)
    is_disk_full = os.strerror(errno.ENOSPC) in str(error)  # native libraries give no errno
    if is_disk_full or (isinstance(error, OSError) and error.errno == errno.EDQUOT):
        return "The disk is full. Free some space, or give --out another disk, and run the same command again."
    if isinstance(error, OSError):
        return f"{error.filename or 'A file'}: {error.strerror or error}. Check the path, its permissions and the disk."
    return None


def _refuse_removed_options(arguments: list[str]) -> None:
    for key, advice in REMOVED_SETTINGS.items():
        if given := {flag(key), flag(f"no_{key}")}.intersection(arguments):
            raise InputError("unknown_setting", f"No such option: {min(given)}. {advice}")


def _collect_garbage_less_often() -> None:
    """Skip most full collections, and the last. Each walks all the imported modules, and finds next to nothing."""
    gc.set_threshold(*gc.get_threshold()[:2], FULL_COLLECTION_INTERVAL)
    atexit.register(gc.freeze)


def main() -> None:
    _collect_garbage_less_often()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _raise_stopped)
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # the caller closed it
            setattr(sys, name, open(os.devnull, "w"))  # noqa: SIM115
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        _refuse_removed_options(sys.argv[1:])
        command = next((word for word in sys.argv[1:] if not word.startswith("-")), "")
        app = make_app(command, EXIT_STATUSES)
        app(prog_name="confide-audit", windows_expand_args=False)  # a glob is one data set, which we expand
    except _Stopped as stop:
        say("Stopped. Any earlier result is whole, and the same command goes on from the finished shards.")
        sys.exit(128 + stop.args[0])
    except SystemExit:
        raise
    except BaseException as error:  # a panic in a native library is no Exception, and must not exit as a verdict does
        if refusal := _refusal(error):
            say(f"error: {refusal}")
            sys.exit(BAD_INPUT)
        say(f"{traceback.format_exc()}\ninternal error: this is a fault in confide-audit, not a verdict on the data.")
        sys.exit(INTERNAL_ERROR)
