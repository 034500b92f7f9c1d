"""Row text is shown only where it is allowed, whatever it contains and however the message was put together."""

import copy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from auditor.core.messages import AmbiguousInput, InputError, Message, RowText

secrets = st.builds("{}secret{}".format, st.text("\"'$ .,=\n{}a", max_size=6), st.text("\"'$ .,=\n{}a", max_size=6))


@settings(derandomize=True, database=None, max_examples=50)
@given(secrets)
def test_row_text_is_withheld_at_any_depth(secret):
    cause = Message("bad_cell", "Column $column has $cell.", column=RowText("label"), cell=RowText("ok", secret))
    reading = Message("reading", "If $cell is a class:", cell=RowText.verbatim(secret))
    error = AmbiguousInput("unreadable", "a.csv: $cause", {reading: {"--label-map": f"{secret}=ok"}}, cause=cause)
    redacted = error.redacted({"label", "ok"})
    assert str(error).count(secret) >= 2
    assert (redacted.kind, "secret" in repr((str(redacted), vars(redacted), redacted.values))) == ("unreadable", False)
    assert '"label"' in str(redacted) and "--label-map" in str(redacted)


def test_row_text_that_is_formatted_by_mistake_is_withheld():
    cell = RowText("secret")
    assert "secret" not in f"{cell} {cell!r} {[cell]}"


def test_a_dollar_in_a_value_or_a_path_is_plain_text():
    assert str(Message("kind", "$a in $$/$HOME/$c", a=RowText("$b"), b=1)) == '"$b" in $$/$HOME/$c'


@pytest.mark.parametrize(
    "error", [InputError("kind", "$n rows", n=3), AmbiguousInput("kind", "$n rows", {"One:": {"--a": "b"}}, n=3)]
)
def test_an_error_survives_the_trip_from_a_worker(error):
    passed_on = copy.deepcopy(error)  # by the protocol that Ray and joblib use
    assert (type(passed_on), passed_on.kind, passed_on.values) == (type(error), "kind", {"n": 3})
    assert str(passed_on) == str(error)
