"""What stored records have in common, and the manifest, which holds the hashes of a folder's inputs and outputs."""

from typing import Any

from pydantic import BaseModel, ConfigDict

MANIFEST_FILE, RENDERINGS_FILE = "manifest.json", "rendered.json"


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True, allow_inf_nan=False, use_attribute_docstrings=True)


class Stored(Record):
    """The content of one JSON file. A subclass's default `format_version` is the newest that this program reads."""

    format_version: int = 1

    @classmethod
    def upgrade(cls, content: dict[str, Any]) -> dict[str, Any]:
        """Return the content of an older format in the current one. A field that is merely new needs only a default."""
        return content


class Source(Record):
    """A file, folder or model that went into a result."""

    name: str
    """The name that is shown to the user."""
    path: str | None = None
    """Where to open it again: an absolute path, glob or URL. Null for a table in memory."""
    sha256: str


class Manifest(Stored):
    inputs: dict[str, Source]
    """By role: data, model, baseline, reference, calibration and labels, where the audit had them."""
    settings: str
    """The SHA-256 of the result's recorded settings, as JSON with sorted keys."""
    outputs: dict[str, str]
    """The SHA-256 of every other file, by its path in the audit folder."""


class Renderings(Stored):
    """The hashes of what `report` wrote later. The manifest, whose hash may be kept elsewhere, never changes."""

    files: dict[str, str]
