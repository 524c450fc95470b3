"""Saves what has changed in the workspace as a patch. Run it as a script to do so by hand.

Python tools run outside the sandbox, and git obeys a repository's own config, which a shell command could have
written. So this never uses a .git in the workspace. It keeps its own, in a folder that tools cannot see.
"""

import os
import subprocess
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
WORKSPACE = HERE / "project"
PATCH = HERE / "out" / "fix.patch"
STORE = HERE / ".orchestrate" / "baseline.git"  # delete it to take the workspace as it now stands for the baseline
NEVER_SAVED = [f":(exclude,glob)**/{name}" for name in (".env", ".env.*", ".orchestrate/**")]


def save_patch() -> str:
    """Save all changes so far as the patch for review, in place of any earlier one."""
    trees = "baseline", _snapshot()
    PATCH.parent.mkdir(exist_ok=True)
    PATCH.write_bytes(_git("diff-tree", "--patch", "--binary", *trees))
    return _git("diff-tree", "--stat", *trees).decode(errors="replace") or "Nothing has changed, so the patch is empty."


def _snapshot() -> str:
    with tempfile.TemporaryDirectory() as folder:
        index = os.path.join(folder, "index")
        _git("add", "--all", "--", ".", *NEVER_SAVED, GIT_INDEX_FILE=index)
        return _git("write-tree", GIT_INDEX_FILE=index).decode().strip()


def _git(*arguments: str, **variables: str) -> bytes:
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1", **variables}
    env |= {"GIT_DIR": str(STORE), "GIT_WORK_TREE": str(WORKSPACE)}
    ran = subprocess.run(["git", *arguments], cwd=WORKSPACE, env=env, capture_output=True)
    if ran.returncode:
        raise RuntimeError(f"git {arguments[0]} failed: {ran.stderr.decode(errors='replace').strip()}")
    return ran.stdout


# Tools are imported before the first model call, so this is the workspace untouched. A resume finds it already there.
if not (STORE / "refs" / "tags" / "baseline").exists():
    STORE.mkdir(parents=True, exist_ok=True)
    _git("init")
    _git("tag", "baseline", _snapshot())

if __name__ == "__main__":
    print(save_patch())
