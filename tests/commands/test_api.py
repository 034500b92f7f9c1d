"""The Python API: its names and keywords, its frames, and tables in memory."""

import inspect
import subprocess
import sys
from html.parser import HTMLParser

import openpyxl
import polars as pl
import pytest

import auditor
from auditor.commands.keywords import in_python, python_errors
from auditor.core.messages import AmbiguousInput, Message, RowText
from auditor.core.settings import Settings
from support import api_stub
from support.worlds import CLASSES, LOGGED, clean, command, refused, swapped, tagged

MONTH = swapped(600, 3)
FUNCTIONS = {"export", "calibrate", "load", "sample", "audit", "review", "pool", "compare", "verify"}


def test_the_public_names_are_listed_and_stay_functions_once_everything_is_imported():
    assert {name for name in dir(auditor) if name.islower()} == FUNCTIONS
    assert all(inspect.isfunction(getattr(auditor, name)) for name in FUNCTIONS)


def test_help_and_editors_show_the_real_keywords():
    keywords = inspect.signature(auditor.audit).parameters
    assert {"baseline", "require", "p_values", "waivers"} <= keywords.keys() and "options" not in keywords
    assert Settings.model_fields["tolerance"].description in " ".join(auditor.audit.__doc__.split())
    assert "--" not in auditor.audit.__doc__
    assert api_stub.STUB.read_text() == api_stub.stub(), "run python tests/support/api_stub.py"


@pytest.mark.tools
def test_a_type_checker_knows_the_keywords(tmp_path):
    lines = [
        "import auditor",
        "auditor.audit('a.csv', require='accuracy>=90%').to_frame()",
        "auditor.audit('a.csv', requir='')",
    ]
    (tmp_path / "use.py").write_text("\n".join(lines))
    mypy = [sys.executable, "-m", "mypy", "--follow-imports=silent", tmp_path / "use.py"]
    found = subprocess.run(mypy, capture_output=True, text=True, cwd=api_stub.STUB.parents[1]).stdout
    assert "use.py:3: error" in found and "use.py:2" not in found


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"alpha": 7, **LOGGED}, "`alpha`"),
        ({"logits_column": "logits"}, "classes='billing,"),
        ({"text_column": "body", **LOGGED}, "text_column"),
        ({"logits_column": "logits", "classes": list("abcdef")}, "label_map={'billing': 'a'"),
    ],
)
def test_errors_name_keywords_and_no_flags(here, options, named):
    with pytest.raises(ValueError) as refusal:
        auditor.audit(clean(300, 1), no_pdf=True, **options)
    assert named in str(refusal.value) and "--" not in str(refusal.value)


def test_a_value_that_looks_like_a_flag_stays_as_it_is_in_an_error():
    cause = Message("inner", "Check $column and --out.", column=RowText("--redact"))
    readings = {Message("reading", "If $name suits --classes:", name=RowText("--k 3")): {"--classes": "--k 3,b"}}
    with refused("outer") as caught, python_errors():
        raise AmbiguousInput("outer", "$path: $cause", readings, path="a --alpha 3.csv", cause=cause)
    assert str(caught.value).splitlines() == [
        'a --alpha 3.csv: Check "--redact" and `out`.',
        'If "--k 3" suits `classes`:',
        "  classes='--k 3,b'",
    ]


def test_label_maps_to_paste_become_one_keyword():
    pairs = RowText("1", "a.b", "x=y", "so so", shown="--label-map 1=a.b --label-map 'x=y=so so'")
    message = Message("example", "Add:\n  $options", options=Message("label_map_options", "$pairs", pairs=pairs))
    assert in_python(message) == "Add:\n  label_map={'1': 'a.b', 'x=y': 'so so'}"


def test_the_frames_hold_the_documented_columns_and_the_texts(audit):
    result = audit(MONTH, require="recall[*]>=80%", slice_column="channel")
    rows, classes = result.to_frame(), result.to_frame("classes")
    assert rows.select("id", "text", "label").equals(MONTH.select("id", "text", "label"))
    assert {"set:entmax/pooled", "credibility", "slice:channel"} <= set(rows.columns) and rows.width == 25
    right = rows.group_by("label").agg(right=(pl.col("label") == pl.col("predicted")).mean(), size=pl.len())
    joined = classes.join(right, on="label")
    assert classes["label"].to_list() == CLASSES and joined["rows"].to_list() == joined["size"].to_list()
    assert joined["recall"].to_list() == pytest.approx(joined["right"].to_list())
    assert result.to_frame("requirements")["estimate"].to_list() == classes["recall"].to_list()
    assert result.to_frame("findings")["check"].to_list() == [each.check for each in result.findings]
    with refused("unknown_table") as caught:
        result.to_frame("class")
    assert "classes" in str(caught.value)


def test_frames_of_files_of_redacted_audits_and_without_findings(audit, audit_tags, here):
    tagged(300, 3).write_ndjson("posts.jsonl")
    assert audit_tags("posts.jsonl").to_frame()["text"].equals(tagged(300, 3)["text"])
    redacted = audit(clean(600, 3), out="redacted", redact=True)
    assert "text" not in redacted.to_frame() and redacted.to_frame("requirements").shape == (0, 12)


def test_a_notebook_shows_one_table_in_which_names_stay_text(audit):
    rows = MONTH.with_columns(channel=pl.lit("<script>"))
    html, tags = audit(rows, require="accuracy>=99% by channel")._repr_html_(), []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, _: tags.append(tag)
    parser.feed(html)
    assert set(tags) == {"table", "tr", "th", "td"} and tags.count("tr") < 25 and "&lt;script&gt;" in html


@pytest.mark.parametrize("as_table", [lambda rows: rows, pl.DataFrame.to_pandas, pl.DataFrame.to_arrow])
def test_an_audit_of_a_table_is_verified_and_reviewed_with_the_same_table(audit, here, as_table):
    result = audit(as_table(MONTH))
    assert auditor.verify(result) and auditor.verify(result.folder, data=as_table(MONTH))
    assert auditor.verify(result.folder).headline == "INCOMPLETE"
    assert auditor.verify(result.folder, data=as_table(MONTH.reverse())).headline == "NOT VERIFIED"
    book = openpyxl.load_workbook(result.folder / "review.xlsx")
    head = next(cell for row in book.active.iter_rows() for cell in row if cell.value == "Decision")
    head.offset(row=1).value = "use suggested label"
    book.save("filled.xlsx")
    corrected = auditor.review(result.folder, "filled.xlsx", data=as_table(MONTH))
    assert (pl.read_parquet(corrected)["label"] != MONTH["label"]).sum() == 1


def test_predict_does_not_take_a_files_name_for_a_text(baseline, here):
    MONTH.write_parquet("month.parquet")
    with refused("path_as_text"):
        auditor.load(baseline).predict("month.parquet")
    assert auditor.load(baseline).predict(here / "month.parquet").height == 600


def test_a_table_may_be_given_again_as_a_parquet_file(audit, here):
    MONTH.write_parquet("month.parquet")
    assert command("verify", audit(MONTH).folder, "--data", "month.parquet").status == 0


@pytest.mark.slow
def test_labels_and_reference_rows_in_memory_are_verified_too(here):
    data, labels, reference = MONTH.drop("label"), MONTH.select("id", "label"), clean(300, 1)
    result = auditor.audit(data, labels=labels, reference=reference, no_pdf=True, **LOGGED)
    assert auditor.verify(result) and auditor.verify(result.folder, data=data, labels=labels, reference=reference)
    assert not auditor.verify(result.folder, data=data, labels=labels, reference=clean(300, 2))


@pytest.mark.parametrize(
    "twice",
    [
        ("--out", "a", "--out=b"),
        ("--layer", "1", "--layer", "2"),
        ("--redact", "--no-redact"),
        ("--k", "3", "--k", "4"),
    ],
)
def test_an_option_that_takes_one_value_refuses_two(here, twice):
    clean(300, 1).write_parquet("rows.parquet")
    given = ("run", "rows.parquet", "--logits-column", "logits", "--classes", ",".join(CLASSES), "--no-pdf")
    refusal = command(*given, *twice)
    assert (refusal.status, refusal.kind) == (2, "repeated_option") and twice[0] in refusal.err
    assert [each.name for each in here.iterdir()] == ["rows.parquet"]


def test_lists_of_names_add_up_and_the_same_value_may_be_repeated(here):
    clean(300, 1).write_parquet("rows.parquet")
    given = ("--logits-column", "logits", "--classes", ",".join(CLASSES[:3]), "--classes", ",".join(CLASSES[3:]))
    twice = ("--predictors", "lac/pooled", "--predictors", "raps/pooled", "--out", "a", "--out", "a")
    assert command("run", "rows.parquet", *given, *twice, "--no-pdf").status == 0
    sets = pl.read_parquet("a/rows.parquet").select("^set:.*$").columns
    assert sets == ["set:lac/pooled", "set:raps/pooled", "set:knn/pooled"]
