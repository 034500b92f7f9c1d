"""junit.xml, summary.md and the terminal."""

import re

import polars as pl
import pytest
from junitparser import Error, Failure, JUnitXml, Skipped
from markdown_it import MarkdownIt

import auditor
from auditor.commands.explain import explain
from auditor.core.messages import Message
from auditor.core.phrases import percent
from auditor.report import key_figures, statement, terminal, words
from auditor.report.markdown import write_markdown
from auditor.report.requirement_table import rule_text
from auditor.report.summary import Summary
from support.audits import HOSTILE, WAIVER, Page, audited, class_names
from support.worlds import LOGGED, clean, tagged


@pytest.fixture(scope="module")
def usual(tmp_path_factory):
    return audited(tmp_path_factory.mktemp("usual"), class_names(8), weeks=1)


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    return audited(
        tmp_path_factory.mktemp("hostile"), class_names(21, HOSTILE[:-1]), swapped=20, texts=["a\nFAIL: \x1b[2J"]
    )


@pytest.fixture(scope="module")
def pooled(usual, tmp_path_factory):
    return auditor.pool([usual.folder], out=tmp_path_factory.mktemp("pooled") / "statement", no_pdf=True)


def cases(result):
    (suite,) = JUnitXml.fromfile(str(result.folder / "junit.xml"))
    found = {(case.classname, case.name): case for case in suite}
    counted = [len(named(found, kind)) for kind in (Failure, Error, Skipped)]
    assert [suite.tests, suite.failures, suite.errors, suite.skipped] == [len(found), *counted]
    return found


def named(found, kind):
    return {key for key, case in found.items() if any(isinstance(each, kind) for each in case.result)}


def test_junit_has_a_case_for_each_check_and_class(usual):
    found = cases(usual)
    assert len(found) == 1 + len(usual.checks) + 5 * 8  # five checks ran class by class
    failures = named(found, Failure)
    assert {("audit", "verdict"), ("coverage_dropped", "card_arrival")} <= failures
    assert {name for _, name in failures} == {"verdict", "all rows", "card_arrival", "card_delivery_estimate"}
    assert {("predictions_differ", "all rows"), ("coverage_dropped", "card_reverted")} <= named(found, Skipped)
    assert "labelled card_arrival" in found["label_swap", "all rows"].system_out


def test_junit_fails_a_warning_on_request_but_never_a_waived_one(tmp_path):
    found = cases(audited(tmp_path, class_names(8), fail_on="warn", waivers=[WAIVER | {"check": "label_noise"}]))
    assert ("label_swap", "all rows") in named(found, Failure)
    (waived,) = found["label_noise", "all rows"].result
    assert isinstance(waived, Skipped)
    assert waived.message.startswith("Waived by A. Okafor until 2999-03-31")


def test_junit_does_not_pass_an_inconclusive_audit(tmp_path):
    unlabelled = audited(tmp_path, class_names(3), change=lambda rows: rows.drop("label"))
    assert named(cases(unlabelled), Error) == {("audit", "verdict")}
    assert not named(cases(audited(tmp_path, class_names(3), swapped=0)), (Error, Failure))


def test_junit_holds_any_class_name(hostile):
    failed = {name for _, name in named(cases(hostile), Failure)}
    assert {HOSTILE[0], "[U+001B][2Jwiped[U+0000][U+202E]back[U+FFFF]"} < failed


def test_markdown_tells_page_one(usual):
    text, first = (usual.folder / "summary.md").read_text(encoding="utf-8"), usual.predictors[0]
    assert text.startswith("## confide-audit: Fail\n")
    assert re.search(
        rf"\| Coverage, knn/pooled .*\| {percent(first.baseline_coverage)} \| {percent(first.coverage)} \|", text
    )
    assert f"#### Fail, continuing: {usual.stories[0].title}" in text


@pytest.mark.parametrize(
    "text", [*HOSTILE[:-1], "# a", "- a", "12. a", "> a", "![a](b) &amp; ~~c~~ \\", "a_b_ __c__", "---"]
)
def test_markdown_shows_users_text_as_it_is(usual, tmp_path, text):
    write_markdown(usual.model_copy(update={"summary": text}), tmp_path / "summary.md")
    source = (tmp_path / "summary.md").read_text(encoding="utf-8")
    opening, content = MarkdownIt().enable(["table", "strikethrough"]).parse(source)[3:5]
    assert opening.type == "paragraph_open"
    assert [(each.type, each.content) for each in content.children] == [
        ("text", f"{words.one_line(text)} {Summary(usual).banner.consequence}")
    ]


def test_the_terminal_summary_is_short_and_plain(usual, hostile):
    text = terminal.summary(usual)
    assert text.startswith("FAIL: ")
    assert re.search(rf"^  Accuracy +{percent(usual.baseline_accuracy)} +{percent(usual.accuracy)} ", text, re.M)
    crowded = terminal.summary(hostile)
    assert all(line.isprintable() for line in crowded.split("\n"))
    assert crowded.count("\n") < 160
    titles = re.findall(r"^  \[(fail|warning|note)", crowded, re.M)
    assert len(titles) == len(hostile.stories) > terminal.FINDINGS_DESCRIBED


def test_the_terminal_prints_requirements_as_a_table(audit):
    result = audit(clean(600, 3), require=["accuracy>=90%", "recall[cards]>=99.9%"])
    header, *lines = terminal.summary(result).partition("\nRequirements: ")[2].splitlines()[1:4]
    for requirement, line, rule in zip(
        result.requirements, lines, ["accuracy >= 90%", "recall[cards] >= 99.9%"], strict=True
    ):
        assert line.startswith(f"  {rule} ") and len(line) == len(header)
        assert line[: header.index("Estimate") + len("Estimate")].endswith(percent(requirement.estimate))


@pytest.mark.parametrize(
    ("verdict", "start"),
    [("pass", "PASS: "), ("warn", "WARN: "), ("inconclusive", "INCONCLUSIVE: "), ("fail", "FAIL: ")],
)
def test_the_terminal_spells_a_verdict_as_the_stored_result_does(usual, pooled, verdict, start):
    assert terminal.summary(usual.model_copy(update={"verdict": verdict})).startswith(start)
    assert statement.summary(pooled.model_copy(update={"verdict": verdict})).startswith(start)


def test_an_explanation_has_both_sides_and_always_the_given_label(hostile):
    row = pl.read_parquet(hostile.folder / "rows.parquet").filter(pl.col("label") == "card_arrival")
    explained = explain(hostile.folder, row["id"][0])
    last = dict(sorted(explained.p_values.items(), key=lambda each: each[0] == "card_arrival"))
    text = terminal.explanation_text(explained.model_copy(update={"p_values": last}))
    assert "a FAIL: [U+001B][2J" in text
    assert f"  {last['card_arrival']:.4f}  card_arrival  (given)" in text
    assert re.search(r"neighbours for.*\n  \d\.\d{2,}  card_arrival  t1-\d+\n +a FAIL", text)
    assert re.search(r"neighbours against.*\n  \d\.\d{2,}  (?!card_arrival)", text)


def test_junit_failures_have_a_body(usual):
    found = cases(usual)
    for key in named(found, Failure):
        assert usual.stories[0].action in found[key].result[0].text


def test_junit_passes_no_class_test_that_never_ran(audit, tmp_path):
    baseline = auditor.calibrate(clean(1500, 2), predictors="knn/clustered", out=tmp_path / "b", **LOGGED)
    skipped = named(cases(audit(clean(600, 3), baseline=baseline)), Skipped)
    assert (("coverage_dropped", "cards") in skipped, ("class_underserved", "cards") in skipped) == (True, False)


def test_the_page_the_terminal_and_the_markdown_tell_one_story_in_one_order(tmp_path):
    result = audited(tmp_path, class_names(8), swapped=4, require=["accuracy>=0.9", "recall[card_arrival]>=0.7"])
    page = Summary(result)
    sentences = [page.banner.consequence, *map(rule_text, result.requirements), "Macro F1", page.decisions]
    sentences += [key_figures.coverage_text(result, 8), page.credibility]
    sentences += [*(text for story in result.stories for text in (story.title, story.why)), result.blind_spot]
    for text in texts_of_every_output(result):
        rest = text.replace(">=", "≥").replace("\u200b", "")
        for sentence in filter(None, sentences):
            _, found, rest = rest.partition(" ".join(sentence.split()))
            assert found, sentence


def texts_of_every_output(result):
    markdown = (result.folder / "summary.md").read_text(encoding="utf-8").replace("\\", "")
    return [" ".join(text.split()) for text in (Page(result).text, terminal.summary(result), markdown)]


def test_every_output_has_the_facts_and_caveats_of_the_signed_pages(tmp_path):
    stated = {"model_version": "2.3-rc", "model_owner": "Support automation", "period": "May 2026"}
    result = audited(tmp_path, class_names(4), require="accuracy>=0.5", redact=True, **stated)
    expected = [*stated.values(), "is redacted", "95% confidence", "the labellers and the model share"]
    expected.append(percent(result.requirements[0].at_approval))
    assert all(expected)
    for text in texts_of_every_output(result):
        assert [part for part in expected if part not in text] == []


def test_every_output_gives_the_weakest_labels_with_their_thresholds(audit_tags):
    result = audit_tags(tagged(400, 3, invisible=0.8))
    for text in texts_of_every_output(result):
        assert re.search(r"Classes with the lowest recall.*?Threshold.*?F1\W+hate\W+0\.4\b", text)


def test_a_note_reaches_the_summary_by_its_kind_and_not_its_words(usual):
    notes = [Message("read_as_unlabelled", "Three cells were skipped."), Message("other", "They count as unlabelled.")]
    assert Summary(usual, notes).reading_notes == ["Three cells were skipped."]
    assert "Three cells were skipped." in terminal.summary(usual, notes)
