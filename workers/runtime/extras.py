"""Says how to add one of orchestrate's extras to the copy that is running."""

from __future__ import annotations

import shlex
import sys
from importlib.util import find_spec
from pathlib import Path

_PIP = [sys.executable, "-m", "pip", "install"]


def needs_extra(feature: str, extra: str) -> str:
    """The message for a feature whose packages are missing."""
    return f"{feature} needs the `{extra}` extra. To add it: {shlex.join(install_command(extra))}"


def install_command(extra: str) -> list[str]:
    """The command names the extra's own packages, never ours: on PyPI, `orchestrate` is someone else's."""
    from importlib.metadata import PackageNotFoundError, distribution

    try:
        installed = distribution("orchestrate")
    except PackageNotFoundError:  # run from a clone, without being installed
        return [*_PIP, "-e", f"{Path(__file__).parents[2]}[{extra}]"]
    requirements = (line.replace('"', "'").partition(";") for line in installed.requires or ())
    return command_to_add([package.strip() for package, _, marker in requirements if f"extra == '{extra}'" in marker])


def command_to_add(packages: list[str]) -> list[str]:
    """The command that installs these beside the running copy, with the tool that installed it."""
    from importlib.metadata import distributions

    installers = ((each.read_text("INSTALLER") or "").strip() for each in distributions(name="orchestrate"))
    if Path(sys.prefix, "pipx_metadata.json").exists():
        return ["pipx", "inject", Path(sys.prefix).name, *packages]
    if "uv" in installers and not find_spec("pip"):
        return ["uv", "pip", "install", "--python", sys.executable, *packages]
    return [*_PIP, *packages]
