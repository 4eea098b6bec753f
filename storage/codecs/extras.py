"""Libraries that only some htypes need. They are imported on first use."""

from __future__ import annotations

import importlib
from typing import Any

from tql.storage.errors import UnsupportedError


def require(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        hint = f'Install TQL\'s "{extra}" extra: pip install "tensorql[{extra}]".'
        raise UnsupportedError(f"{extra} files need the package {module}, which is not installed", hint=hint) from None
