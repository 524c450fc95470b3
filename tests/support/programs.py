"""Programs that some tests need."""

import os
import shutil

import pytest


def missing(what):
    """Skip on a developer's machine, but never in CI."""
    if os.environ.get("CI"):
        pytest.fail(f"{what}, and CI must not skip", pytrace=False)
    pytest.skip(what)


def require(program):
    return shutil.which(program) or missing(f"{program} is not on PATH")
