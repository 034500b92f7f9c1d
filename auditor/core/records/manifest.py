"""The hashes of all that went into an audit and all that came out."""

from auditor.core.records.base import Source, Stored

MANIFEST_FILE, RENDERINGS_FILE = "manifest.json", "rendered.json"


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
