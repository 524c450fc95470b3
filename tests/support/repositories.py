"""Makes git repositories, and reads their files back."""

import os
import subprocess

from tests.support.programs import require

GIT_ENV = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}


def git(folder, *words, data=None):
    command = [require("git"), "-c", "user.name=a", "-c", "user.email=a@a.test", *words]
    return subprocess.run(command, cwd=folder, env=GIT_ENV, input=data, check=True, capture_output=True).stdout


def put(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)


def tree(folder):
    paths = (path for path in folder.rglob("*") if {".git", ".orchestrate"}.isdisjoint(path.parts))
    return {
        str(path.relative_to(folder)): path.readlink()
        if path.is_symlink()
        else (path.read_bytes(), path.stat().st_mode)
        for path in paths
        if path.is_symlink() or path.is_file()
    }


def commit(folder, files):
    put(folder, files)
    git(folder, "init"), git(folder, "add", "--force", "."), git(folder, "commit", "-m", "Start")
    return folder
