"""confide-audit: offline conformal audits of labelled text data. Only what `__all__` names is public."""

import os
from typing import TYPE_CHECKING, Any

# ONNX Runtime reads this when it is first imported, and otherwise sends telemetry.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

# In a checkout, templates/ and sample_data/ lie beside this package. Only installing moves them into it.
if not os.path.isdir(os.path.join(__path__[0], "templates")):
    __path__.append(os.path.dirname(__path__[0]))

if TYPE_CHECKING:
    from auditor.api import audit, calibrate, load, pool

__all__ = ["audit", "calibrate", "load", "pool"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'auditor' has no attribute {name!r}")
    from auditor import api

    return getattr(api, name)
