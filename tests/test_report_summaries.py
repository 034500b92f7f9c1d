"""junit.xml, summary.md and the terminal."""

import re

import pytest
from example_result import HOSTILE, SWAP, WAVE, example_evidence, example_result
from junitparser import Error, Failure, JUnitXml, Skipped
from markdown_it import MarkdownIt

from auditor.records.evidence import Explanation
from auditor.report import terminal, words
from auditor.report.junit import write_junit
from auditor.report.markdown import write_markdown


def cases(result, tmp_path):
    write_junit(result, tmp_path / "junit.xml")
    (suite,) = JUnitXml.fromfile(str(tmp_path / "junit.xml"))
    found = {(case.classname, case.name): case for case in suite}
    counted = [len(named(found, kind)) for kind in (Failure, Error, Skipped)]
    assert [suite.tests, suite.failures, suite.errors, suite.skipped] == [len(found), *counted]
    return found


def named(found, kind):
    return {key for key, case in found.items() if any(isinstance(each, kind) for each in case.result)}


def test_junit_has_a_case_for_each_check_and_class(tmp_path):
    found = cases(example_result(8), tmp_path)
    assert len(found) == 1 + len(example_result(8).checks) + 3 * 8  # three checks ran class by class
    swapped = {("coverage_dropped", "card_arrival"), ("coverage_dropped", "card_delivery_estimate")}
    assert named(found, Failure) == {("audit", "verdict"), *swapped}
    untestable = {
        (check, "card_not_recognised") for check in ("coverage_dropped", "class_underserved", "class_shifted")
    }
    assert named(found, Skipped) == {("sustained_drop", "all rows"), ("predictions_differ", "all rows"), *untestable}
    assert found["label_swap", "all rows"].system_out.startswith("Warning: card_arrival and")


def test_junit_fails_a_warning_on_request_but_never_a_waived_one(tmp_path):
    found = cases(example_result(8, extras=True, fail_on="warn"), tmp_path)
    assert ("label_swap", "all rows") in named(found, Failure)
    (waived,) = found["unfamiliar_inputs", "all rows"].result
    assert isinstance(waived, Skipped)
    assert waived.message.startswith("Waived by A. Okafor until 2027-03-31")


def test_junit_does_not_pass_an_inconclusive_audit(tmp_path):
    assert named(cases(example_result(3, labelled=False), tmp_path), Error) == {("audit", "verdict")}
    assert not named(cases(example_result(3, faulty=0), tmp_path), (Error, Failure))


def test_junit_holds_any_class_name(tmp_path):
    found = cases(example_result(12, faulty=9, names=HOSTILE), tmp_path)
    assert {HOSTILE[0], "[U+001B][2Jwiped[U+0000][U+202E]back[U+FFFF]"} < {name for _, name in named(found, Failure)}


def markdown(result, tmp_path):
    write_markdown(result, tmp_path / "summary.md")
    return (tmp_path / "summary.md").read_text(encoding="utf-8")


def test_markdown_tells_page_one(tmp_path):
    text = markdown(example_result(2, extras=True), tmp_path)
    assert text.startswith("## confide-audit: Fail\n")
    assert "| Coverage | 48.8% | promised 90%; 95% interval 37.4% to 60.2% |" in text
    for expected in (
        f"### Fail, new: {SWAP}",
        f"### Warning, waived, continuing: {WAVE}",
        "labelled card_arrival were",
    ):
        assert expected in text
    assert "| Unfamiliar | 151 | 62 |" in text


@pytest.mark.parametrize(
    "text", [*HOSTILE[:-1], "# a", "- a", "12. a", "> a", "![a](b) &amp; ~~c~~ \\", "a_b_ __c__", "---"]
)
def test_markdown_shows_users_text_as_it_is(tmp_path, text):
    source = markdown(example_result(2).model_copy(update={"summary": text}), tmp_path)
    opening, content = MarkdownIt().enable(["table", "strikethrough"]).parse(source)[3:5]
    assert opening.type == "paragraph_open"
    assert [(each.type, each.content) for each in content.children] == [("text", words.line(text))]


def test_the_terminal_summary_is_short_and_plain():
    text = terminal.summary(example_result(2))
    assert text.startswith("FAIL: The promise of 90%")
    assert re.search(r"^Coverage +48.8% \(promised 90%; 95% interval 37.4% to 60.2%\)$", text, re.M)
    assert text.index(f"[fail] {SWAP}") < text.index(f"[warning] {WAVE}")
    crowded = terminal.summary(example_result(100, faulty=60, names=HOSTILE[:-1]))
    assert all(line.isprintable() for line in crowded.split("\n"))
    assert crowded.count("\n") < 45
    assert crowded.endswith("The report has 54 more findings.")


def test_an_explanation_has_both_sides_and_always_the_given_label():
    result = example_result(20)
    row = example_evidence(result, texts=["first\nFAIL: \x1b[2J", "second", "third", "fourth"])[0]
    p_values = {each.label: 0.5 / place for place, each in enumerate(reversed(result.classes), 1)}
    text = terminal.explanation(Explanation(evidence=row, alpha=0.1, p_values=p_values, sets={"knn/pooled": []}))
    assert "first FAIL: [U+001B][2J" in text
    assert "  0.0250  card_arrival  (given)" in text
    assert "knn/pooled  empty" in text
    assert re.search(r"rows for.*\n  0.330  card_arrival  ref-1\n +second", text)
    assert re.search(r"rows against.*\n  0.070  card_delivery_estimate  ref-1\n +second", text)
