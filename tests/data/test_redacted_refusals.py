"""No refusal of a broken file shows its cells, headers, keys or sheet names under --redact."""

import json
from pathlib import Path

import openpyxl
import pytest

from support.worlds import command

SECRET = 'my "secret", it\'s'  # a column's name of one plain word would count as public
CELL = "my secret text"
SCORES = ["--logits-column", "z", "--classes", "a,b"]


def lines(*rows):
    return "\n".join(map(json.dumps, rows))


def scored(*cells):
    return lines(*({"label": "a", "z": cell} for cell in cells))


def tokens(*names):
    return [[{"token": name, "logprob": -1.0 - rank} for rank, name in enumerate(names)]] * 30


SENTENCES = [{"question": f"what is the number {row}", SECRET: f"{CELL} number {row}", "label": "a"} for row in "12"]
SPLITS = [{"text": "t", "label": "a", "split": name} for name in ("train", "test", "my secret")]
SHEETS = {CELL: [["text", "label"], ["t", "a"]], f"{CELL} 2": [["text", "label"], ["t", "a"]]}
CASES = [
    ("repeated_column", "a.csv", f"text,label,{CELL},{CELL}\nt,a,x,y\n", []),
    ("text_column_not_found", "a.jsonl", lines({SECRET: CELL + "s", "label": "a"}), []),
    ("label_column_not_found", "a.jsonl", lines({"text": "t", SECRET: "a"}), []),
    ("no_such_column", "a.csv", f"text,label,{CELL}\nt,a,x\n", ["--slice-column", "my sekret text"]),
    ("no_such_column", "a.csv", f"{CELL},label\nt,a\n", ["--text-column", "my sekret text"]),
    ("tied_columns", "a.jsonl", lines({SECRET: {"text": "t"}, CELL: {"text": "u"}, "label": "a"}), []),
    ("rival_texts", "a.jsonl", lines(*SENTENCES), []),
    ("rival_truth", "a.csv", "text,label,true secret\nt,a,b\nu,b,b\nv,a,a\n", []),
    ("chat_turns", "a.jsonl", lines({CELL: [{"role": "user", "content": CELL}], "label": "a"}), []),
    ("too_deep", "a.jsonl", f'{{"text": "t", "{CELL}": {"[" * 40}1{"]" * 40}}}', []),
    ("not_text", "a.jsonl", lines({"text": {SECRET: 1}, "label": "a"}), []),
    ("nested_values", "a.jsonl", lines({"id": {SECRET: 1}, "text": "t", "label": "a"}), []),
    ("not_a_date", "a.csv", f"text,label,day\nt,a,2026-03-04\nu,a,2026-03-05\nv,a,{CELL}\n", ["--slice-column", "day"]),
    ("not_a_number", "a.jsonl", scored("[1, 2]", "[1, secret]"), SCORES),
    ("not_vectors", "a.jsonl", scored({SECRET: "x", CELL: "y"}), SCORES),
    ("unknown_scored_class", "a.jsonl", scored({"a": 0.5, SECRET: 0.5}), SCORES),
    ("one_scored_class", "a.jsonl", scored({SECRET: 0.5}), SCORES[:2]),
    ("class_scored_twice", "a.jsonl", scored([{"label": "a", "score": 0.5, "why": SECRET}] * 2), SCORES),
    ("tied_score_keys", "a.jsonl", scored([{"label": "a", "secret score": 0.1, "other score": 0.2}]), SCORES),
    ("unmatched_tokens", "a.jsonl", scored(*tokens("secret", "a")), SCORES),
    (
        "tokens_start_classes",
        "a.jsonl",
        lines(*({"label": CELL, "z": z} for z in tokens("my secret", "a"))),
        SCORES[:2],
    ),
    ("split_not_chosen", "a.jsonl", lines(*(row | {"z": [2, -1]} for row in SPLITS)), SCORES),
    ("no_such_split", "a.jsonl", lines(*SPLITS), ["--split", "dev"]),
    ("sheet_not_chosen", "a.xlsx", SHEETS, []),
    ("no_such_sheet", "a.xlsx", SHEETS, ["--sheet", "my sekret text"]),
]
WITHOUT_ROW_TEXT = [
    ("no_header", "a.csv", f"{CELL},a\n{CELL} too,a\n", []),
    ("wrong_cell_count", "a.csv", f"text,label\n{CELL},a,b\n", []),
    ("unclosed_quotation", "a.csv", f'text,label\n"{CELL},a\n', []),
    ("wrong_encoding", "a.csv", f"text,label\n{CELL} é,a\n".encode("cp1252"), []),
    ("invalid_json", "a.jsonl", f'{{"text": "t"}}\n{{"text": {CELL}}}', []),
    ("unreadable_file", "a.parquet", CELL, []),
    ("unreadable_file", "a.arrow", CELL, []),
    ("unreadable_file", "a.xlsx", CELL, []),
]


def write(name, content):
    if isinstance(content, dict):
        book = openpyxl.Workbook()
        for title, rows in content.items():
            sheet = book.create_sheet(title)
            for row in rows:
                sheet.append(row)
        book.save(name)
    else:
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())


@pytest.mark.parametrize("case", CASES + WITHOUT_ROW_TEXT, ids=lambda case: case[0])
def test_a_broken_file_is_refused_without_its_text(here, case):
    kind, name, content, options = case
    write(name, content)
    plain, redacted = (command("run", name, *options, *more) for more in ([], ["--redact"]))
    assert (plain.kind, redacted.kind) == (kind, kind)
    assert ("secret" in plain.err) == (case in CASES)
    assert "secret" not in redacted.out + redacted.err
