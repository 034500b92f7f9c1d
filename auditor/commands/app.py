"""The command line's commands and their arguments. Each imports its work late, so that --help is quick."""

import shlex
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from auditor.core.messages import flag
from auditor.core.progress import write

if TYPE_CHECKING:
    from auditor.core.records.result import Verdict
    from auditor.core.settings import Settings

FAILED, INCONCLUSIVE = 1, 4
Folder = Annotated[Path, Argument(metavar="DIR", help="The folder that `run` wrote.")]
Data = Annotated[
    str, Argument(metavar="DATA", help="A parquet, Arrow, CSV, TSV, JSON or xlsx file; a folder, glob or s3:// URL.")
]
Moved = Annotated[str | None, Option(metavar="PATH", help="Where it is now, if it has moved.")]
OutFolder = Annotated[Path, Option(metavar="DIR", help="The folder to write.")]
NoPdf = Annotated[bool, Option("--no-pdf", help="Write no PDF.")]


def make_app(name: str, epilog: str | None = None) -> typer.Typer:
    """Return an app that lists every command. Only the named one gets its options, which are slow to build.

    A command that takes `settings` gets the options that `options.settings_of` lists for it.
    """
    app = typer.Typer(
        help="Audit a text classifier on labelled production data with conformal prediction (k-NN and entmax).",
        epilog=epilog,
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
        callback=_global_options,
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
    """Run an audit, print its summary, and return the verdict that the exit status follows."""
    from auditor.commands.run import run
    from auditor.report.terminal import summary

    assessment, out = run(data, settings)
    _show_outcome(summary(assessment.result, assessment.notes), out, settings.no_pdf)
    return assessment.result.exit_verdict or assessment.result.verdict


def _report_line(folder: Path, no_pdf: bool) -> str:
    return f"Report: {folder / 'report.html'}" + ("" if no_pdf else f" and {folder / 'report.pdf'}")


def _show_outcome(summary: str, folder: Path, no_pdf: bool) -> None:
    from auditor.core.files import file_sha256

    show(f"{summary}\n\n{_report_line(folder, no_pdf)}\nManifest SHA-256: {file_sha256(folder / 'manifest.json')}")


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        show(f"confide-audit {version('confide-audit')}")
        raise typer.Exit


def _global_options(
    version: Annotated[bool, Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    pass


def demo(
    out: Annotated[Path, Option(metavar="DIR", help="The audit folder.")] = Path("confide-audit-demo"),
    no_pdf: NoPdf = False,
) -> None:
    """Audit a public sentiment model on sample reviews with planted faults."""
    from importlib.resources import files

    from auditor.core.configuration import make_settings

    samples = files("auditor.sample_data")
    data = str(samples / "month.parquet")
    options = {
        "model": "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        "reference": str(samples / "reference.parquet"),
        "calibration": str(samples / "calibration.parquet"),
        "threshold": "0.8",
        "require": "precision[positive]>=65%",
        "max_error": "5%",
        "slice_column": "channel",
        "period": "Sample month",
        "out": str(out),
        "fail_on": "never",
    }
    flags = [shlex.join([flag(key), value]) for key, value in options.items()] + (["--no-pdf"] if no_pdf else [])
    show(" \\\n    ".join([f"This demo stands for:\n\n  confide-audit run {shlex.quote(data)}", *flags]) + "\n")
    _audit(data, make_settings({**options, "no_pdf": no_pdf}))


def run(data: Data, settings: "Settings") -> None:
    """Audit a file, and write the report."""
    raise typer.Exit(exit_status(_audit(data, settings), settings.fail_on))


def calibrate(
    settings: "Settings",
    out: Annotated[
        Path | None, Option(metavar="BASELINE", help="Default: the key `baseline`, or else ./baseline.")
    ] = None,
) -> None:
    """Calibrate the conformal predictors, and save them with the model as a baseline."""
    from auditor.commands.calibrate import calibrate

    show(calibrate(settings, out or Path(settings.baseline or "baseline")))


def sample(
    ctx: typer.Context,
    source: Annotated[
        str, Argument(metavar="DATA", help="The file to choose rows from, or an audit folder to recheck its labels.")
    ],
    settings: "Settings",
    rows: Annotated[
        int | None, Option(metavar="N", help="How many rows to choose. Default: 400, or 100 for a recheck.")
    ] = None,
    out: Annotated[
        Path | None,
        Option(metavar="FILE", help="The .xlsx, .csv or .parquet file. Default: to-label.xlsx, or recheck.xlsx."),
    ] = None,
    data: Annotated[str | None, Option(metavar="PATH", help="For a recheck, the audited data if it has moved.")] = None,
) -> None:
    """Choose which rows of a file to label, or which labels of an audit to recheck."""
    from auditor.commands.sample.command import sample

    _, text = sample(source, settings, rows, out, data, ctx.params.get("config"))
    show(text)


def predict(
    data: Data,
    settings: "Settings",
    out: Annotated[Path, Option(metavar="FILE", help="The .parquet file to write.")] = Path("predictions.parquet"),
) -> None:
    """Write each row's prediction, prediction sets and credibility. It needs no labels."""
    from auditor.commands.predict import predict

    show(predict(data, settings, out))


def _parse_share(text: str) -> float:
    from auditor.core.setting_types import as_share

    return float(as_share(text))


def compare(
    old: Annotated[Path, Argument(metavar="OLD_AUDIT", help="The approved model's audit.")],
    new: Annotated[Path, Argument(metavar="NEW_AUDIT", help="The candidate's audit of the same rows.")],
    out: Annotated[Path | None, Option(metavar="DIR", help="Default: comparisons/<both audits' hashes>.")] = None,
    margin: Annotated[
        float, Option(metavar="SHARE", parser=_parse_share, help="The drop in accuracy that is allowed.")
    ] = 0.01,
    no_pdf: NoPdf = False,
) -> None:
    """Decide whether a candidate model may replace the approved model."""
    from auditor.commands.compare.command import compare
    from auditor.report.comparison import summary

    comparison, folder = compare(old, new, out, margin, pdf=not no_pdf)
    _show_outcome(summary(comparison, folder), folder, no_pdf)
    raise typer.Exit({"worse": FAILED, "undecided": INCONCLUSIVE}.get(comparison.verdict, 0))


def pool(
    audits: Annotated[list[Path], Argument(metavar="AUDIT...", help="The folders that `run` wrote.")],
    out: OutFolder = Path("statement"),
    require: Annotated[
        list[str] | None, Option(metavar="RULE", help="A rule to add to the audits' own. Repeatable.")
    ] = None,
    no_pdf: NoPdf = False,
) -> None:
    """Combine several audits into one statement, such as a quarter's."""
    from auditor.commands.pool.command import pool
    from auditor.report.statement import summary

    statement = pool(audits, out, require or [], pdf=not no_pdf)
    _show_outcome(summary(statement), out, no_pdf)
    raise typer.Exit(exit_status(statement.verdict, "fail"))


def init(
    data: Data,
    settings: "Settings",
    out: Annotated[Path, Option(metavar="FILE", help="The file to write.")] = Path("confide-audit.toml"),
) -> None:
    """Write a commented settings file that fits the data and the model."""
    from auditor.commands.init import init

    show(init(data, settings, out))


def export(
    model: Annotated[str, Argument(metavar="MODEL", help="A hub name, a checkpoint folder or an ONNX folder.")],
    out: OutFolder,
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
    sizes = f"{len(info.classes):,} classes, {info.blocks} blocks, {info.max_length} tokens"
    show(f"Exported {info.name} to {out}: {sizes}.")
    show(f"Outputs: {', '.join(['logits', *outputs])}")


def tune(out: OutFolder, settings: "Settings") -> None:
    """Choose the layer, pooling, metric and k for a model."""
    from auditor.commands.tune.command import tune

    show(tune(settings, out))


def report(folder: Folder, no_pdf: NoPdf = False) -> None:
    """Render an audit's HTML and PDF again."""
    from auditor.commands.report import report

    report(folder, pdf=not no_pdf)
    show(_report_line(folder, no_pdf))


def explain(
    folder: Folder,
    name: Annotated[str, Argument(metavar="ID", help="The row's id.")],
    row: Annotated[bool, Option("--row", help="ID is the row's number, from 0.")] = False,
    data: Moved = None,
    baseline: Moved = None,
) -> None:
    """Show one row's p-values, and its nearest neighbours for and against its label."""
    from auditor.commands.explain import explain
    from auditor.report.terminal import explanation_text

    show(explanation_text(explain(folder, name, by_row=row, data=data, baseline=baseline)))


def review(
    folder: Folder,
    sheet: Annotated[Path, Argument(metavar="SHEET", help="The filled review.xlsx, or the sheet of a recheck.")],
    out: Annotated[Path | None, Option(metavar="FILE", help="The parquet file to write.")] = None,
    new_class: Annotated[
        list[str] | None, Option(metavar="NAME", help="A label in the recheck that is no class yet. Repeatable.")
    ] = None,
    data: Moved = None,
    labels: Annotated[list[str] | None, Option(metavar="PATH", help="Where each is now, if they have moved.")] = None,
) -> None:
    """Import a filled review sheet or recheck, and write the corrected labels to a new file."""
    from auditor.commands.review.command import review
    from auditor.commands.verify.recompute import MovedInputs

    show(review(folder, sheet, out, MovedInputs(data, labels=labels or []), new_class or []))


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
    from auditor.commands.verify.recompute import MovedInputs

    outcome = verify(folder, expect, MovedInputs(data, baseline, history, labels or [], reference))
    show("\n".join([outcome.headline, *outcome.faults, *outcome.unchecked, *outcome.remarks]))
    raise typer.Exit(FAILED if outcome.faults else INCONCLUSIVE if outcome.unchecked else 0)


COMMANDS = (demo, run, calibrate, sample, predict, compare, pool, init, export, tune, report, explain, review, verify)
