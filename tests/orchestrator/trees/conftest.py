import pytest

from tests.support.repositories import commit


@pytest.fixture
def repo(tmp_path):
    files = {"a.txt": "one\n", "b.txt": "two\n", "src/c.txt": "three\n", ".gitignore": "*.log\n", "kept.log": "x\n"}
    return commit(tmp_path / "repo", files)
