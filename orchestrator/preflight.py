"""Finds what would stop orchestrate from loading. It imports none of our packages, since one may be hidden."""

from __future__ import annotations

import os
import sys
from importlib.util import find_spec

_OTHER_PACKAGES = ("planner", "workers", "budgets")
_WINDOWS = (
    "orchestrate does not run on Windows: it needs Unix file locks, signals and process groups to keep a cap across "
    "processes. Run it under WSL 2 or in a Linux container. The `budgets` library alone works anywhere."
)


def why_it_cannot_run() -> str | None:
    if sys.platform == "win32":
        return _WINDOWS
    root = os.path.dirname(os.path.dirname(__file__))
    for name in _OTHER_PACKAGES:
        ours, found = os.path.join(root, name, "__init__.py"), _file_of(name)
        if found and os.path.realpath(found) != os.path.realpath(ours):
            theirs = os.path.dirname(found) if os.path.basename(found) == "__init__.py" else found
            return (
                f"{theirs} hides orchestrate's own package `{name}`, since Python finds it first. "
                f"Rename it, such as to my_{os.path.basename(theirs)}."
            )
    return None


def _file_of(module: str) -> str | None:
    """The file that importing this module would give. It is not run."""
    if module in sys.modules:
        return getattr(sys.modules[module], "__file__", None)
    spec = find_spec(module)
    return spec.origin if spec else None
