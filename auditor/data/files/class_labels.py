"""The class names that Hugging Face datasets keeps in a file's metadata."""

import json

import pyarrow as pa

from auditor.core.errors import InputError
from auditor.data.files.parts import Part


def class_label_names(parts: list[Part], schema: pa.Schema, column: str | None) -> list[str] | None:
    """Return the names that are stored for a column of integers, which must agree among the files."""
    if column not in schema.names:
        return None
    kind = schema.field(column).type
    if not pa.types.is_integer(kind.value_type if pa.types.is_list(kind) else kind):
        return None
    found: list[list[str] | None] = []
    for part in parts:
        try:
            feature = json.loads(part.reader.schema.metadata[b"huggingface"])["info"]["features"][column]
            found.append([str(name) for name in feature.get("feature", feature)["names"]] or None)
        except (AttributeError, KeyError, TypeError, ValueError):
            found.append(None)
        if found[-1] != found[0]:
            raise InputError(
                f'{part.name} and {parts[0].name} do not give the numbers in "{column}" the same class '
                "names. Save the labels as names, or audit the files one at a time."
            )
    return found[0]
