"""What stored records have in common."""

from typing import Any

from pydantic import BaseModel, ConfigDict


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
