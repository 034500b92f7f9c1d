"""confide-audit: offline conformal audits of text classifiers.

`export` a classifier to ONNX, `calibrate` it, and then `audit` labelled data or `load` it to predict. Only the names in
`__all__` are public. They are imported when first used, so that the command line starts quickly.
"""

import os
from typing import Any

# ONNX Runtime reads this when it is first imported, and otherwise sends telemetry.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

# In a checkout, templates/ and sample_data/ lie beside this package. Only installing moves them into it.
if not os.path.isdir(os.path.join(__path__[0], "templates")):
    __path__.append(os.path.dirname(__path__[0]))

__all__ = [
    *("Audit", "Comparison", "Model", "PooledStatement", "Verification"),
    *("audit", "calibrate", "compare", "export", "load", "pool", "review", "sample", "verify"),
]


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'auditor' has no attribute {name!r}")
    from auditor import api

    return getattr(api, name)
