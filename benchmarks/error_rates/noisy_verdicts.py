"""The verdicts of `compare` and `pool` where the first labels are partly wrong.

    python -m benchmarks.error_rates.noisy_verdicts DATA WORK [--tables comparisons mixes] [--trials 100]

comparisons: two TF-IDF logistic regressions score noisy_agnews, one trained on the crowd's labels and one on the true
ones. Each trial draws 2,000 rows with crowd labels, rechecks 100 of them, and then fills in the comparison's sheet.
In the control, a coin decides for each row which model scores it, so the two are equally good. A verdict is wrong if it
approves a candidate that is truly less accurate, calls an equal one better, or rests only on drops that are not real.

mixes: of six months like those of `rechecks`, only some are pooled as rechecked.
"""

import io
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import openpyxl
import polars as pl

from auditor.commands.compare.command import compare, open_audits, pair_audits
from auditor.commands.compare.flips import LEVEL
from auditor.commands.compare.judge import judge_models
from auditor.commands.pool.command import make_statement
from auditor.report.comparison import TO_LABEL_FILE
from benchmarks.error_rates.rechecks import FIRST_LABELS, RECHECKED, NoisyStream
from benchmarks.support.designs import MARGIN
from benchmarks.support.encoded_data import arguments
from benchmarks.support.simulation import Auditor, recheck_sheet
from benchmarks.support.tables import print_header, print_row

VERDICTS = ("better", "no_worse", "undecided", "worse")
CANDIDATES = {1: "trained on true labels", -1: "trained on crowd labels", 0: "equally good"}
COMPARED_ROWS, MONTHS = 2_000, 6
MIXES = {"none": [[]], "1 of 6": [[0], [2], [4]], "3 of 6": [[0, 2, 4], [1, 3, 5]]}


def filled_sheet(path, truth):
    header, *rows = openpyxl.load_workbook(path)["Labels"].values
    sheet = pl.DataFrame(rows, header, orient="row").drop("text")
    return sheet.with_columns(label=truth.gather(sheet["id"].cast(pl.Int64)))


def comparison_trial(simulator, tables, truth, work):
    """Yield each stage with two comparisons: of replacing the first model with the second, and the other way round."""

    def compared(stage, sheets):
        folders = [work / stage / name for name in ("old", "new")]
        for table, folder in zip(tables, folders, strict=True):
            simulator.audit(table, folder=folder, labels=sheets)
        old, new = open_audits(*folders)
        return stage, [judge_models(*pair, pair_audits(*pair), MARGIN)[0] for pair in ((old, new), (new, old))]

    yield compared("crowd labels", [])
    recheck = recheck_sheet(work / "crowd labels" / "old", tables[0], [], truth, RECHECKED)
    yield compared("rechecked", [recheck])
    _, out = compare(work / "rechecked" / "old", work / "rechecked" / "new", work / "comparison", MARGIN, pdf=False)
    yield compared("and the sheet", [recheck, filled_sheet(out / TO_LABEL_FILE, truth)])


def outcomes_of(comparison, change, recall_changes):
    """Return whether each of the table's columns holds, given the true changes in accuracy and in each recall."""
    rises, drops = comparison.p_rise <= LEVEL, comparison.p_drop <= LEVEL
    has_real_drop = (drops and change < 0) or any(
        recall_changes[int(each.label)] < 0 for each in comparison.regressions
    )
    is_wrong = {"better": change <= 0, "no_worse": change < 0, "undecided": False, "worse": not has_real_drop}
    verdicts = [comparison.verdict == verdict for verdict in VERDICTS]
    return *verdicts, rises, drops, is_wrong[comparison.verdict]


def comparisons(args):
    streams = crowd, true = [NoisyStream(args, f"agnews:{name}") for name in ("crowd", "true")]
    splits, seen = crowd.problem.splits, defaultdict(list)
    right = np.array([stream.problem.predictions == splits.labels for stream in streams])
    recalls = np.stack([right[:, splits.labels == label].mean(axis=1) for label in range(len(splits.classes))], axis=1)
    print_header(
        "trained on", "accuracy by the crowd", "true accuracy", *(f"recall of {name}" for name in splits.classes)
    )
    for name, stream, own in zip(("crowd labels", "true labels"), streams, recalls, strict=True):
        print_row(name, np.mean(stream.problem.predictions == stream.crowd), stream.truth["accuracy"], *own)
    change, recall_changes = true.truth["accuracy"] - crowd.truth["accuracy"], recalls[1] - recalls[0]
    simulator = Auditor(splits.pool, splits.stream(np.random.default_rng(0), 2_000))
    for trial in range(args.trials):
        rng = np.random.default_rng(trial + 1)
        file = splits.stream(rng, COMPARED_ROWS)
        noisy, truth = file._replace(labels=crowd.crowd[file.indices]), splits.pool.table(file)["label"]
        old, new = (stream.problem.splits.pool.table(noisy) for stream in streams)
        swap, logits = rng.random((COMPARED_ROWS, 1)) < 0.5, (old["logits"].to_numpy(), new["logits"].to_numpy())
        controls = [old.with_columns(logits=np.where(mask, *logits)) for mask in (swap, ~swap)]
        for tables, signs in (((old, new), (1, -1)), (controls, (0, 0))):
            with tempfile.TemporaryDirectory() as work:
                for stage, both in comparison_trial(simulator, tables, truth, Path(work)):
                    for sign, comparison in zip(signs, both, strict=True):
                        seen[CANDIDATES[sign], stage].append(
                            outcomes_of(comparison, sign * change, sign * recall_changes)
                        )
    print_header("candidate", "labels", *VERDICTS, "accuracy rises", "accuracy drops", "wrong verdict")
    for key in sorted(seen, key=lambda key: key[0]):
        print_row(*key, *np.mean(seen[key], axis=0))


def half_year(stream, rng, work):
    """Return each month's folders: of its audit as given, and as rechecked."""
    simulator, rules, folders = stream.problem.new_auditor(rng), stream.problem.rules, []
    simulator.history = None
    for period in (f"2026-{month:02}" for month in range(1, MONTHS + 1)):
        table, truth = stream.month(rng)
        first, rows = simulator.sheet(table, FIRST_LABELS, rules), table.drop("label")
        as_given, rechecked = work / "as given" / period, work / "rechecked" / period
        simulator.audit(rows, rules, as_given, labels=[first], period=period)
        recheck = recheck_sheet(as_given, rows, [first], truth, RECHECKED)
        simulator.audit(rows, rules, rechecked, labels=[first, recheck], period=period)
        folders.append((as_given, rechecked))
    return folders


def mixes(args):
    """Every rule holds, so each broken one is a wrong verdict."""
    print_header(
        "problem", "months rechecked", "requirements", "a bound misses the truth", "met", "undecided", "broken"
    )
    for name in args.problems:
        stream, seen = NoisyStream(args, name), defaultdict(list)
        for seed in range(args.half_years):
            with tempfile.TemporaryDirectory() as work:
                months = half_year(stream, np.random.default_rng(seed), Path(work))
                for mix, choices in MIXES.items():
                    for chosen in choices:
                        folders = [pair[month in chosen] for month, pair in enumerate(months)]
                        statement = make_statement(folders, [], Path(work), io.BytesIO())
                        misses = stream.misses(statement)
                        seen[mix] += [(misses[rule.metric], rule.status) for rule in statement.requirements]
        for mix, outcomes in seen.items():
            missed, statuses = zip(*outcomes, strict=True)
            shares = (statuses.count(status) / len(statuses) for status in ("met", "undecided", "broken"))
            print_row(name, mix, len(outcomes), np.mean(missed), *shares)


def main():
    tables = {"comparisons": comparisons, "mixes": mixes}
    parser = arguments(__doc__)
    parser.add_argument("--trials", type=int, default=100, help="of the comparisons")
    parser.add_argument("--half-years", type=int, default=10)
    parser.add_argument("--tables", nargs="+", default=list(tables))
    parser.add_argument("--problems", nargs="+", default=["agnews:crowd", "goemotions/love:0.06", "20news:0.02"])
    args = parser.parse_args()
    for name in args.tables:
        tables[name](args)


if __name__ == "__main__":
    main()
