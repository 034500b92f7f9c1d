from pathlib import Path

import pytest

from auditor.core.configuration import load_settings
from support.worlds import refused


def load(tmp_path, text, **given):
    (tmp_path / "a.toml").write_bytes(text.encode())
    return load_settings(given, tmp_path / "a.toml")


def test_a_flag_wins_and_paths_are_relative_to_the_file(tmp_path):
    (tmp_path / "mine").mkdir()
    text = (
        '\ufeffalpha = 0.2\r\nk = 3\r\nbaseline = "b"\r\nmodel = "mine"\r\nencoder = "org/name"\r\nperiod = 2026-04-01'
    )
    settings = load(tmp_path, text, alpha="0.05")
    assert (settings.alpha, settings.k, settings.period, settings.encoder) == (0.05, 3, "2026-04-01", "org/name")
    assert (Path(settings.baseline), Path(settings.model)) == (tmp_path / "b", tmp_path / "mine")


def test_a_given_model_overrides_a_configured_baseline_and_the_reverse(tmp_path):
    assert load(tmp_path, 'baseline = "b"', model="m").baseline is None
    assert load(tmp_path, 'model = "m"', baseline="b").model is None


def test_lists_and_maps_read_the_same_from_flags_and_from_the_file(tmp_path):
    text = 'classes = ["a", 1]\nslice_column = "x,y"\nlabel_map = {"a=b" = 1}\nseverity = {label_swap = "FAIL"}'
    given = {"classes": "a, 1", "slice_column": ["x,y"], "label_map": ["a=b=1"], "severity": ["label_swap=fail"]}
    assert load(tmp_path, text) == load_settings(given)


@pytest.mark.parametrize(
    ("text", "kind", "named"),
    [
        ("tolerence = 0.1", "unknown_setting", '"tolerance"'),
        ("Fail-On = 'warn'", "unknown_setting", '"fail_on"'),
        ("alpha = 0,1", "unreadable_config", "line 1"),
        ("alpha = nan", "invalid_setting", "alpha"),
        ("gamma = 1", "invalid_setting", "gamma"),
        ("[severity]\nlabel_swop = 'fail'", "invalid_setting", "label_swap"),
        ("[[waivers]]\ncheck = 'label_swap'\nreason = 'r'\nowner = 'o'", "incomplete_waiver", "waivers.expires"),
        ("[[waivers]]\ncheck = 'label_swap'\nclas = 'r'", "unknown_setting", '"class"'),
        ("label_map = ['a=b', 'a=c']", "invalid_setting", "label_map"),
        ("embedding_column = 'e'", "option_needs_another", "--logits-column"),
    ],
)
def test_a_wrong_setting_is_named(tmp_path, text, kind, named):
    with refused(kind) as caught:
        load(tmp_path, text)
    assert named in str(caught.value)
