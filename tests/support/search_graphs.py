"""Compiles the k-NN search graphs. Run this file after editing a text in auditor/conformal/graphs."""

from pathlib import Path

import onnx.parser

SOURCES = sorted((Path(__file__).parents[2] / "auditor/conformal/graphs").glob("*.onnxtxt"))


def compiled(source):
    return onnx.parser.parse_model(source.read_text())


if __name__ == "__main__":
    for source in SOURCES:
        onnx.save(compiled(source), source.with_suffix(".onnx"))
