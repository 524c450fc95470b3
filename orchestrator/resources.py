"""Finds the data folders, which the wheel carries inside this package and a checkout keeps beside it."""

from pathlib import Path
from typing import Literal


def resource_folder(name: Literal["config", "migrations"]) -> Path:
    package = Path(__file__).resolve().parent
    return package / name if (package / name).is_dir() else package.parent / name
