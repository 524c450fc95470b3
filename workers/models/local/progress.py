"""The progress bar of downloads and conversions."""

from __future__ import annotations

import sys
from typing import Any

from tqdm import tqdm  # type: ignore[import-untyped]


class ProgressBar(tqdm):  # type: ignore[misc]
    """Drawn only on a terminal, and erased when it is done."""

    def __init__(self, **options: Any) -> None:
        options.pop("name", None)  # the hub client's own addition
        super().__init__(**{**options, "disable": not sys.stderr.isatty(), "leave": False})

    def move_to(self, done: int, total: int) -> None:
        self.total = total
        self.update(done - self.n)
