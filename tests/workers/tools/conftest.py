import pytest


@pytest.fixture
def root(tmp_path):
    """A workspace with room beside it for what lies outside."""
    (tmp_path / "ws").mkdir()
    return tmp_path / "ws"
