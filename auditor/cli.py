"""The command line: options in, an exit status out. Each command imports its work late, so that --help is quick."""

import errno
import os
import shlex
import signal
import sys
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from auditor.core.errors import AmbiguousInput, InputError
from auditor.core.progress import say, write

if TYPE_CHECKING:
    from auditor.core.records.result import Verdict
    from auditor.core.settings import Settings

FAILED, BAD_INPUT, INTERNAL_ERROR, INCONCLUSIVE = 1, 2, 3, 4
Command = Callable[..., None]
Folder = Annotated[Path, Argument(metavar="DIR", help="The folder that `run` wrote.")]
Data = Annotated[
    str, Argument(metavar="DATA", help="A parquet, Arrow, CSV, TSV, JSON or xlsx file; a folder, glob or s3:// URL.")
]
Moved = Annotated[str | None, Option(metavar="PATH", help="Where it is now, if it has moved.")]
COMMANDS: list[Command] = []


def command(function: Command) -> Command:
    """Register a command. If it takes `settings`, those come from the options that `command_options` lists for it."""
    COMMANDS.append(function)
    return function


def make_app(name: str) -> typer.Typer:
    """All commands are listed, but only the named one gets its options, which take most of the time to start."""
    app = typer.Typer(
        help="Audit a text classifier on labelled production data with conformal prediction (k-NN and entmax).",
        epilog="Exit status: 0 pass or warn, 1 fail, 2 bad input, 3 internal error, 4 inconclusive or not checked.",
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
        callback=_options,
    )
    for function in COMMANDS:
        register = partial(app.command, function.__name__, help=function.__doc__, short_help=function.__doc__)
        if function.__name__ != name:
            register()(lambda: None)
        else:
            from auditor.commands.cli_options import StrictCommand, with_options

            register(cls=StrictCommand)(with_options(function))
    return app


def show(text: str) -> None:
    write(text, sys.stdout)


def exit_status(verdict: "Verdict", fail_on: str) -> int:
    statuses = {"fail": FAILED, "inconclusive": INCONCLUSIVE, "warn": FAILED if fail_on == "warn" else 0, "pass": 0}
    return 0 if fail_on == "never" else statuses[verdict]


def _audit(data: str, settings: "Settings") -> "Verdict":
    """Returns the verdict that the exit status follows."""
    from auditor.commands.run import run
    from auditor.report.terminal import summary

    assessment, out = run(data, settings)
    result = assessment.result
    show(summary(result, assessment.notes))
    _show_files(out, pdf=not settings.no_pdf)
    return result.exit_verdict or result.verdict


def _show_files(out: Path, *, pdf: bool) -> None:
    from auditor.core.store import file_sha256

    show(f"\nReport: {out / 'report.html'}" + f" and {out / 'report.pdf'}" * pdf)
    show(f"Manifest SHA-256: {file_sha256(out / 'manifest.json')}")


def _version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        show(f"confide-audit {version('confide-audit')}")
        raise typer.Exit


def _options(
    version: Annotated[bool, Option("--version", callback=_version, help="Show the version.")] = False,
) -> None:
    pass


@command
def demo(
    out: Annotated[Path, Option(metavar="DIR", help="The audit folder.")] = Path("confide-audit-demo"),
    no_pdf: Annotated[bool, Option("--no-pdf", help="Write no PDF.")] = False,
) -> None:
    """Audit a public sentiment model on sample reviews with planted faults."""
    from auditor.commands.demo import demo_options
    from auditor.core.configuration import make_settings
    from auditor.core.errors import flag

    data, options = demo_options()
    options |= {"out": str(out), "fail_on": "never"}
    flags = [shlex.join([flag(key), value]) for key, value in options.items()] + ["--no-pdf"] * no_pdf
    show(" \\\n    ".join([f"This demo stands for:\n\n  confide-audit run {shlex.quote(data)}", *flags]) + "\n")
    _audit(data, make_settings({**options, "no_pdf": no_pdf}))


@command
def run(data: Data, settings: "Settings") -> None:
    """Audit a file, and write the report."""
    raise typer.Exit(exit_status(_audit(data, settings), settings.fail_on))


@command
def calibrate(
    settings: "Settings",
    out: Annotated[
        Path | None, Option(metavar="BASELINE", help="Default: the key `baseline`, or else ./baseline.")
    ] = None,
) -> None:
    """Calibrate the conformal predictors, and save them with the model as a baseline."""
    from auditor.commands.calibrate import calibrate

    show(calibrate(settings, out or Path(settings.baseline or "baseline")))


@command
def sample(
    ctx: typer.Context,
    data: Data,
    settings: "Settings",
    rows: Annotated[int, Option(metavar="N", help="How many rows to choose.")] = 400,
    out: Annotated[Path, Option(metavar="FILE", help="The .xlsx, .csv or .parquet file to write.")] = Path(
        "to-label.xlsx"
    ),
) -> None:
    """Choose which rows of a file to label, so that the labels decide the rules."""
    from auditor.commands.sample.command import sample

    config = ctx.params.get("config")
    show(sample(data, settings, rows, out) + (f" --config {shlex.quote(str(config))}" if config else ""))


@command
def predict(
    data: Data,
    settings: "Settings",
    out: Annotated[Path, Option(metavar="FILE", help="The .parquet file to write.")] = Path("predictions.parquet"),
) -> None:
    """Write each row's prediction, prediction sets and credibility. It needs no labels."""
    from auditor.commands.predict import predict

    show(predict(data, settings, out))


def _share(text: str) -> float:
    from auditor.core.setting_types import as_share

    return float(as_share(text))


@command
def compare(
    old: Annotated[Path, Argument(metavar="OLD_AUDIT", help="The approved model's audit.")],
    new: Annotated[Path, Argument(metavar="NEW_AUDIT", help="The candidate's audit of the same rows.")],
    out: Annotated[Path | None, Option(metavar="DIR", help="Default: comparisons/<both audits' hashes>.")] = None,
    margin: Annotated[
        float, Option(metavar="SHARE", parser=_share, help="The drop in accuracy that is allowed.")
    ] = 0.01,
    no_pdf: Annotated[bool, Option("--no-pdf", help="Write no PDF.")] = False,
) -> None:
    """Decide whether a candidate model may replace the approved model."""
    from auditor.commands.compare.command import compare
    from auditor.report.comparison import summary

    comparison, folder = compare(old, new, out, margin, pdf=not no_pdf)
    show(summary(comparison, folder))
    _show_files(folder, pdf=not no_pdf)
    raise typer.Exit({"worse": FAILED, "undecided": INCONCLUSIVE}.get(comparison.verdict, 0))


@command
def pool(
    audits: Annotated[list[Path], Argument(metavar="AUDIT...", help="The folders that `run` wrote.")],
    out: Annotated[Path, Option(metavar="DIR", help="The folder to write.")] = Path("statement"),
    require: Annotated[
        list[str] | None, Option(metavar="RULE", help="A rule to add to the audits' own. Repeatable.")
    ] = None,
    no_pdf: Annotated[bool, Option("--no-pdf", help="Write no PDF.")] = False,
) -> None:
    """Combine several audits into one statement, such as a quarter's."""
    from auditor.commands.pool.command import pool
    from auditor.report.statement import summary

    statement = pool(audits, out, require or [], pdf=not no_pdf)
    show(summary(statement))
    _show_files(out, pdf=not no_pdf)
    raise typer.Exit(exit_status(statement.verdict, "fail"))


@command
def init(
    data: Data,
    settings: "Settings",
    out: Annotated[Path, Option(metavar="FILE", help="The file to write.")] = Path("confide-audit.toml"),
) -> None:
    """Write a commented settings file that fits the data and the model."""
    from auditor.commands.init import init

    show(init(data, settings, out))


@command
def export(
    model: Annotated[str, Argument(metavar="MODEL", help="A hub name, a checkpoint folder or an ONNX folder.")],
    out: Annotated[Path, Option(metavar="DIR", help="The folder to write.")],
    settings: "Settings",
    layer: Annotated[
        list[str] | None,
        Option(
            metavar="LAYER",
            help="A hidden state to output: a block's number (0 is the embeddings), last, all, or a sub-module's name. "
            "Repeatable. Default: last.",
        ),
    ] = None,
) -> None:
    """Export a classifier to ONNX, with pooled hidden states as outputs beside its logits."""
    from auditor.commands.export import export

    info, outputs = export(settings, out, layer or ())
    show(
        f"Exported {info.name} to {out}: {len(info.classes):,} classes, {info.blocks} blocks, {info.max_length} tokens."
    )
    show(f"Outputs: {', '.join(['logits', *outputs])}")


@command
def tune(out: Annotated[Path, Option(metavar="DIR", help="The folder to write.")], settings: "Settings") -> None:
    """Choose the layer, pooling, metric and k for a model."""
    from auditor.commands.tune.command import tune

    show(tune(settings, out))


@command
def report(folder: Folder, no_pdf: Annotated[bool, Option("--no-pdf", help="Write no PDF.")] = False) -> None:
    """Render an audit's HTML and PDF again."""
    from auditor.commands.report import report

    report(folder, pdf=not no_pdf)
    show(f"Report: {folder / 'report.html'}" + ("" if no_pdf else f" and {folder / 'report.pdf'}"))


@command
def explain(
    folder: Folder,
    name: Annotated[str, Argument(metavar="ID", help="The row's id.")],
    row: Annotated[bool, Option("--row", help="ID is the row's number, from 0.")] = False,
    data: Moved = None,
    baseline: Moved = None,
) -> None:
    """Show one row's p-values, and its nearest neighbours for and against its label."""
    from auditor.commands.explain import explain
    from auditor.report.terminal import explanation

    show(explanation(explain(folder, name, by_row=row, data=data, baseline=baseline)))


@command
def review(
    folder: Folder,
    sheet: Annotated[Path, Argument(metavar="SHEET", help="The filled review.xlsx.")],
    out: Annotated[Path | None, Option(metavar="FILE", help="The parquet file to write.")] = None,
    data: Moved = None,
) -> None:
    """Import a filled review sheet, and write the corrected labels to a new file."""
    from auditor.commands.review.command import review

    show(review(folder, sheet, out, data))


@command
def verify(
    folder: Folder,
    expect: Annotated[str | None, Option(metavar="HASH", help="The manifest's SHA-256, as `run` printed it.")] = None,
    data: Moved = None,
    baseline: Moved = None,
    history: Moved = None,
    reference: Moved = None,
    labels: Annotated[list[str] | None, Option(metavar="PATH", help="Where each is now, if they have moved.")] = None,
) -> None:
    """Check the files of an audit, a comparison or a statement, and recompute its verdict."""
    from auditor.commands.verify.command import verify
    from auditor.commands.verify.outcome import MovedInputs

    found = verify(folder, expect, MovedInputs(data, baseline, history, labels or [], reference))
    show("\n".join([found.headline, *found.faults, *found.unchecked, *found.remarks]))
    raise typer.Exit(FAILED if found.faults else INCONCLUSIVE if found.unchecked else 0)


class _Stopped(BaseException):
    """Ctrl-C or SIGTERM."""


def _stop(number: int, frame: object) -> None:
    raise _Stopped(number)


def _refusal(error: BaseException) -> str | None:
    """The message for an error that is no fault of this program."""
    if isinstance(error, AmbiguousInput):
        return error.with_commands(["confide-audit", *sys.argv[1:]])
    if isinstance(error, InputError):
        return str(error)
    if os.strerror(errno.ENOSPC) in str(error) or (isinstance(error, OSError) and error.errno == errno.EDQUOT):
        return "The disk is full. Free some space, or give --out another disk, and run the same command again."
    if isinstance(error, OSError):
        return f"{error.filename or 'A file'}: {error.strerror or error}. Check the path, its permissions and the disk."
    return None


def main() -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _stop)
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # the caller closed it
            setattr(sys, name, open(os.devnull, "w"))  # noqa: SIM115
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app = make_app(next((word for word in sys.argv[1:] if word[:1] != "-"), ""))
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
