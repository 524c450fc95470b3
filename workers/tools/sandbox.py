"""The bubblewrap command line: what a shell command can see and change."""

from __future__ import annotations

import errno
import os
import shutil
import subprocess
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from glob import glob
from pathlib import Path

from budgets.errors import ConfigError
from workers.tools.git_guard import GitGuard, guard_repositories
from workers.tools.scope import ToolScope
from workers.tools.workspace import HARMLESS_FILES, HIDDEN_FOLDERS, KEY_FILES
from workers.tools.workspace_copy import CopiedWorkspace

SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin:/usr/local/sbin:/usr/sbin:/sbin"
NO_SANDBOX = "or put `sandbox: none` in the task file to run commands with all of your own access"

_ISOLATION = ("--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL")
_SHARED_MEMORY_BYTES = 64 * 1024**2
# These are memory too, with no limit. They are locked last, once everything is mounted in them.
_LOCKED = ("--remount-ro", "/dev", "--remount-ro", "/")
PROGRAM_FOLDERS = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64")
# /etc holds secrets too, so it is shown by the piece.
_ETC = (
    *("alternatives", "group", "hosts", "java*", "ld.so.*", "localtime", "mime.types", "nsswitch.conf"),
    *("os-release", "passwd", "protocols", "python3*", "services", "ssl/openssl.cnf"),
)
_ETC_NETWORK = (
    *("ca-certificates", "crypto-policies", "gai.conf", "pki/ca-trust", "pki/tls/cert.pem", "pki/tls/certs"),
    *("resolv.conf", "ssl/cert.pem", "ssl/certs"),
)
_GIT_CONFIG = (
    "[user]\nname = orchestrate\nemail = orchestrate@localhost\n[core]\nexcludesFile = /etc/gitignore\neditor = true\n"
)

_placeholders: Counter[Path] = Counter()  # how many running commands rely on each


def mounts(scope: ToolScope) -> list[Path]:
    """Return shell.mounts, or raise ConfigError if one would undo the sandbox."""
    for path in scope.mounts:
        if not os.path.exists(path):
            raise ConfigError(f"shell.mounts: {path} does not exist.")
        if path.resolve() == Path("/") or path.resolve().parts[1] in ("proc", "dev"):
            raise ConfigError(f"shell.mounts: {path} would undo the sandbox. List a toolchain's folder, {NO_SANDBOX}.")
        if any(
            each.is_symlink() and _within(each.parent.resolve(), [scope.files.root]) for each in (path, *path.parents)
        ):
            raise ConfigError(f"shell.mounts: {path} is a link that a command could repoint. List {path.resolve()}.")
    return scope.mounts


def isolation(scope: ToolScope) -> list[str]:
    """Return a bubblewrap command that shows the system's programs and nothing of the user's."""
    program = shutil.which("bwrap", path=scope.env.get("PATH"))
    if program is None:
        raise ConfigError(
            f"Shell commands run in bubblewrap, and bwrap is not on PATH. Install it (apt install bubblewrap; "
            f"Linux only), {NO_SANDBOX}."
        )
    argv = [program, *_ISOLATION, "--dev", "/dev", "--proc", "/proc"]
    for path, size in (("/tmp", scope.shell.tmp_size), ("/dev/shm", _SHARED_MEMORY_BYTES)):
        argv += ["--size", str(int(size)), "--tmpfs", path] if can_limit_size(program) else ["--tmpfs", path]
    return [*argv, *_system(scope.shell.network)]


@cache
def can_limit_size(program: str) -> bool:
    """Whether this bubblewrap has --size, as older ones do not."""
    with suppress(OSError, subprocess.TimeoutExpired):
        return b"--size" in subprocess.run([program, "--help"], capture_output=True, env={}, timeout=20).stdout
    return False


@contextmanager
def sandboxed(scope: ToolScope, more_mounts: Sequence[str] = ()) -> Iterator[tuple[list[str], list[int]]]:
    """Yield the arguments that go before a command, and the descriptors that they name."""
    with ExitStack() as stack:
        files, git = scope.files, _git_guard(scope)
        for path in () if isinstance(files, CopiedWorkspace) else files.hidden:
            if path.is_relative_to(files.root) and not _within(path.parent, files.hidden):
                stack.enter_context(_placeholder(path))
        for path, content in git.stand_ins.items():
            stack.enter_context(_placeholder(path, content))
        # The top of a subfolder's repository is on another mount.
        argv, descriptors = [*isolation(scope), "--setenv", "GIT_DISCOVERY_ACROSS_FILESYSTEM", "1"], []
        for name, text in {"/etc/gitconfig": _GIT_CONFIG, "/etc/gitignore": _git_ignore(scope)}.items():
            descriptors.append(descriptor := os.memfd_create("config"))
            stack.callback(os.close, descriptor)
            os.pwrite(descriptor, os.fsencode(text), 0)
            argv += ["--ro-bind-data", str(descriptor), name]
        yield [*argv, *_user_mounts(scope, git), *more_mounts, *_LOCKED, "--chdir", str(files.root), "--"], descriptors


@cache
def _system(network: bool) -> tuple[str, ...]:
    argv = ["--share-net"] if network else []
    for path in filter(os.path.exists, PROGRAM_FOLDERS):
        argv += ["--symlink", os.readlink(path), path] if os.path.islink(path) else ["--ro-bind", path, path]
    for pattern in _ETC + _ETC_NETWORK if network else _ETC:
        for path in glob(f"/etc/{pattern}"):
            argv += ["--ro-bind-try", path, path]
    return tuple(argv)


def _git_guard(scope: ToolScope) -> GitGuard:
    """A copy has repositories of its own, and needs none."""
    if isinstance(files := scope.files, CopiedWorkspace):
        return GitGuard()
    tops = dict.fromkeys([*filter(None, [scope.repository]), *files.repositories])
    return guard_repositories(files.root, tops, scope.may_commit)


def _user_mounts(scope: ToolScope, git: GitGuard) -> list[str]:
    files, root = scope.files, scope.files.root

    def stored(path: Path) -> Path:
        return files.on_disk(path.relative_to(root).parts) if path.is_relative_to(root) else path

    def bind(how: str, path: Path) -> list[str]:
        if path.is_relative_to(root) and os.path.realpath(source := stored(path)) != str(source):
            raise OSError(errno.ELOOP, "a link has taken the place of a mount", str(path))
        return [how, str(stored(path)), str(path)]

    copy = files.copy if isinstance(files, CopiedWorkspace) else None
    spelled = {path: path.resolve() for path in mounts(scope)}
    read_only = [*spelled.values(), *(path for path in files.read_only if path.is_relative_to(root)), *git.read_only]
    read_only += [root.joinpath(*parts) for parts in copy.borrowed] if copy else []
    read_only = [path for path in read_only if stored(path).exists()]
    shown = [root, *read_only, *map(Path, PROGRAM_FOLDERS)]
    toolchains = scope.toolchains.mounts(shown, scope.shell.network)
    shown += toolchains
    hidden = [path for path in files.all_hidden if _within(path, shown) and os.path.exists(stored(path))]

    steps = toolchains | {root: bind("--bind", root)} | dict(copy.git_mounts if copy else {})
    # A mount point cannot be renamed. Without this, `mv data x` would uncover data/secret for the next command.
    locked = [path for path in read_only if path.is_relative_to(root)]
    for path in (*hidden, *locked):
        for parent in path.parents:
            if parent.is_relative_to(root) and not _within(parent, locked):
                steps[parent] = bind("--bind", parent)
    users_own = [path for path in files.read_only if path.is_relative_to(root)]
    steps |= {path: bind("--bind", path) for path in git.writable if not _within(path, users_own)}
    steps |= {path: bind("--ro-bind", path) for path in read_only}
    steps |= {path: ["--symlink", str(real), str(path)] for path, real in spelled.items() if not _within(path, shown)}
    for path in hidden:
        empty_folder = ["--tmpfs", str(path), "--remount-ro", str(path)]
        steps[path] = empty_folder if stored(path).is_dir() else ["--ro-bind", os.devnull, str(path)]
    covered = set(files.all_hidden)
    # Sorted, a folder comes before what lies in it.
    return [word for path in sorted(steps) if covered.isdisjoint(path.parents) for word in steps[path]]


def _within(path: Path, folders: Sequence[Path]) -> bool:
    return any(path.is_relative_to(folder) for folder in folders)


def _git_ignore(scope: ToolScope) -> str:
    """`git add -A` fails on a covered file unless git ignores it."""
    by_name = [*HIDDEN_FOLDERS, *KEY_FILES, *(f"!{name}" for name in HARMLESS_FILES)]
    return "\n".join([*by_name, *(path.name for path in scope.files.hidden)]) + "\n"


@contextmanager
def _placeholder(path: Path, content: bytes | None = b"") -> Iterator[None]:
    """Create a missing file, or for None a folder, while a command runs. A mount can cover only what exists."""
    ours = bool(_placeholders[path])
    with suppress(OSError):  # it exists, or its folder is missing or closed to us
        if content is None:
            path.mkdir()
        else:
            path.touch(0o600, exist_ok=False)
            path.write_bytes(content)
        ours = True
    with suppress(OSError):  # left by a process that was killed
        ours = ours or (bool(content) and path.read_bytes() == content)
    _placeholders[path] += ours
    try:
        yield
    finally:
        if ours:
            _placeholders[path] -= 1
            with suppress(OSError):
                if not _placeholders[path] and content is None:
                    path.rmdir()
                elif not _placeholders[path] and path.stat().st_size == len(content or b""):
                    path.unlink()
