"""Finds the workspace's virtualenv and the toolchains on PATH, and the least of them that the sandbox must show.

Nothing is run to find them, since the workspace has a say in what a shim would run. For the same reason a path that
the workspace names is shown only if it proves to be an installation.
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from workers.tools.version_managers import behind_shims, small_text
from workers.tools.workspace import holds_keys

# An installation is shown by the piece. Beside these lie pip.conf, .condarc, etc/npmrc and conda's saved variables.
_PIECES = ("bin", "lib", "lib64", "libexec", "include", "share", "ssl", "pyvenv.cfg", "*-conda*-linux-gnu")
_MARKS = ("pyvenv.cfg", "conda-meta", "lib/python[23]*/os.py", "lib/pypy3*/os.py", "lib/rustlib")
_PIECES_OF_SHARED_PREFIX = ("lib/python3*", "lib/libpython3*", "lib/rustlib", "lib/librustc*", "lib/libLLVM*")
_STANDALONE = re.compile(r"python[\d.]*|uvx?|node|pnpm|bun|cargo(-[\w-]+)?|rust(up|c|doc|fmt|-analyzer)|clippy-driver")
_OF_PACKAGES = ("*/*env*", "*/*/.venv", "*/*/venv")  # where the parts of a monorepo have their virtualenvs
_ACTIVATION_HOOKS = ("preactivate", "postactivate")  # where virtualenvwrapper's users export their keys
_INSTALLED_SCRIPT = re.compile(r"^\.\./\.\./\.\./bin/([^,/]+),", re.MULTILINE)
_PACKAGED = (Path("/usr/bin"), Path("/usr/sbin"))  # thousands of programs, which the sandbox has anyway
_SYSTEM_PREFIXES = (Path("/usr"), Path("/usr/local"))
_CARGO_HOME, _RUSTUP_HOME = Path("/tmp/.cargo"), Path("/tmp/.rustup")  # each program writes in its own
_OFFLINE = {"UV_OFFLINE": "1", "CARGO_NET_OFFLINE": "true", "npm_config_offline": "true"}
# Bytecode would count as a worker's change, and can hide an edit that keeps a file's size within the second.
_NO_BYTECODE = {"PYTHONDONTWRITEBYTECODE": "1"}
_LOCATIONS = ("VIRTUAL_ENV", "CONDA_PREFIX", "PYENV_ROOT", "PYENV_VERSION", "CARGO_HOME", "RUSTUP_HOME")


@dataclass
class Toolchains:
    """What commands need of this machine to run the project's own tools. All paths are free of links."""

    path: list[str] = field(default_factory=list)  # for PATH, in order
    env: dict[str, str] = field(default_factory=dict)
    offline: dict[str, str] = field(default_factory=dict)  # told nothing, a package manager retries for minutes
    in_workspace: list[Path] = field(default_factory=list)  # its virtualenvs, which are read-only
    shown: set[Path] = field(default_factory=set)  # read-only, outside the workspace
    links: dict[Path, Path] = field(default_factory=dict)  # on the way to those
    hidden: set[Path] = field(default_factory=set)  # files of keys among them
    downloads: dict[Path, Path] = field(default_factory=dict)  # the user's packages, by their place in the sandbox

    def variables(self, network: bool) -> dict[str, str]:
        return self.env | ({} if network else self.offline)

    def mounts(self, visible: list[Path], network: bool) -> dict[Path, list[str]]:
        """Bubblewrap's arguments for each path that does not lie in a folder that is `visible` already."""
        steps = {path: ["--symlink", str(real), str(path)] for path, real in self.links.items()}
        steps |= {path: ["--ro-bind-try", str(path), str(path)] for path in self.shown}
        if not network:  # with one, cargo must be able to add to them
            steps |= {place: ["--ro-bind-try", str(path), str(place)] for place, path in self.downloads.items()}
        given = {*visible, Path("/etc/alternatives")}
        around = given | self.shown
        steps = {path: step for path, step in steps.items() if path not in given and around.isdisjoint(path.parents)}
        return steps | {path: ["--ro-bind", os.devnull, str(path)] for path in self.hidden if path.exists()}


def find_toolchains(workspace: Path, env: Mapping[str, str], sandboxed: bool = True) -> Toolchains:
    """Blocks. With no sandbox there is nothing to show, and only the workspace's virtualenv joins the user's PATH."""
    root = Path(os.path.realpath(workspace))
    folders = list(filter(None, env.get("PATH", "").split(os.pathsep)))
    own, variables = next(_project_environments(root), None), {}
    if own:
        folders = _with_environment(folders, own, env)
        variables["UV_NO_SYNC"] = "1"  # or `uv run` would rebuild it
    if not sandboxed:
        variables |= {name: env[name] for name in _LOCATIONS if name in env}
        return Toolchains(folders, variables | _activated(folders))
    search = _ToolchainSearch(root, env)
    folders = [real for folder in folders for real in behind_shims(folder, root, env)]
    for folder in filter(os.path.isabs, dict.fromkeys(folders)):
        with suppress(OSError):
            search.add_folder(Path(folder))
    of_packages = (cfg.parent for place in _OF_PACKAGES for cfg in root.glob(f"{place}/pyvenv.cfg"))
    for environment in (*_project_environments(root), *of_packages):
        with suppress(OSError):
            search.add_installation(environment)
    search.add_package_stores()
    search.found.path = list(dict.fromkeys(folders))
    search.found.env |= variables | _activated(folders)
    return search.found


def pieces_of(prefix: Path, home: Path) -> list[Path]:
    """What an installation needs to run, without its configuration."""
    patterns = _PIECES_OF_SHARED_PREFIX if _is_shared(prefix, home) else _PIECES
    return [piece for pattern in patterns for piece in prefix.glob(pattern)]


def _is_shared(prefix: Path, home: Path) -> bool:
    """Whether much else lies there too."""
    return home.is_relative_to(prefix) or prefix in (home / ".local", *_SYSTEM_PREFIXES)


def project_folders(root: Path) -> list[Path]:
    """The workspace and, if it is a part of a repository, the folders up to the top of that."""
    upward = [root, *root.parents]
    top = next((index for index, folder in enumerate(upward) if os.path.exists(folder / ".git")), 0)
    return upward[: top + 1]


def _project_environments(root: Path) -> Iterator[Path]:
    for folder in project_folders(root):
        named = sorted([*folder.glob("*env*"), folder / ".conda"], key=lambda p: (p.name != ".venv", p.name))
        yield from (path for path in named if _kind_of_environment(path))


def _kind_of_environment(prefix: Path) -> str | None:
    """The variable that activating it sets."""
    marks = {"VIRTUAL_ENV": "pyvenv.cfg", "CONDA_PREFIX": "conda-meta"}
    return next((name for name, mark in marks.items() if os.path.exists(prefix / mark)), None)


def _with_environment(folders: list[str], own: Path, env: Mapping[str, str]) -> list[str]:
    """It goes first, or behind a virtualenv that the user has activated for more than running orchestrate."""
    real, programs = [*map(os.path.realpath, folders)], str(own / "bin")
    if os.path.realpath(programs) in real:
        return folders
    active = os.path.realpath(env.get("VIRTUAL_ENV") or sys.prefix)
    chosen = active != os.path.realpath(sys.prefix) and f"{active}/bin" in real
    place = real.index(f"{active}/bin") + 1 if chosen else 0
    return [*folders[:place], programs, *folders[place:]]


def _activated(folders: list[str]) -> dict[str, str]:
    """The variable of the environment whose Python comes first, if that has one."""
    first = next((Path(each).parent for each in folders if os.path.exists(f"{each}/python")), None)
    return {kind: str(first)} if first and (kind := _kind_of_environment(first)) else {}


class _ToolchainSearch:
    """Gathers what is to be shown."""

    def __init__(self, root: Path, env: Mapping[str, str]) -> None:
        self._root, self._env = root, env
        self._home = Path(os.path.realpath(env.get("HOME") or Path.home()))
        self._installations: dict[Path, bool] = {}
        self.found = Toolchains(env=dict(_NO_BYTECODE), offline=_OFFLINE)

    def add_folder(self, folder: Path) -> None:
        """Of a folder on PATH that is no installation's, such as ~/bin, only the toolchains' programs are shown."""
        real = Path(os.path.realpath(folder))
        if real.name == "bin" and self.add_installation(real.parent):
            return self._add_links(folder)
        if real.is_relative_to(self._root):
            return self._add_links(folder)
        scripts = self._user_scripts(real.parent) if real == self._home / ".local" / "bin" else set()
        for name in os.listdir(real):
            if name in scripts:
                self._show(folder / name)
            elif _STANDALONE.fullmatch(name) or (real not in _PACKAGED and os.path.islink(real / name)):
                self._add_program(folder / name)

    def add_installation(self, prefix: Path) -> bool:
        """Show a virtualenv, a conda environment, a Python or a Rust, and say whether it is one."""
        real = Path(os.path.realpath(prefix))
        if real not in self._installations:
            is_marked = any(any(real.glob(mark)) for mark in _MARKS)
            self._installations[real] = is_marked and not _is_shared(real, self._home)
            if self._installations[real]:
                self._add_pieces(real)
            elif is_marked and real.is_relative_to(self._home):
                self._show_pieces(real)
        if self._installations[real]:
            self._add_links(prefix)
        return self._installations[real]

    def add_package_stores(self) -> None:
        """What rustup, cargo, corepack and a repository's npm have downloaded, without their configuration."""
        env, found = self._env, self.found
        names = {path.name for path in found.shown}
        rustup = Path(env.get("RUSTUP_HOME") or self._home / ".rustup")
        if "rustup" in names and self._show(rustup / "toolchains"):
            self._show(rustup / "settings.toml")
            found.links |= {_RUSTUP_HOME / name: (rustup / name).resolve() for name in ("toolchains", "settings.toml")}
            found.env["RUSTUP_HOME"] = str(_RUSTUP_HOME)
            found.env |= {name: env[name] for name in ("RUSTUP_TOOLCHAIN",) if name in env}
        cargo = Path(env.get("CARGO_HOME") or self._home / ".cargo")
        if any(self._root.glob("Cargo.toml")) or any(self._root.glob("*/Cargo.toml")):
            found.env["CARGO_HOME"] = str(_CARGO_HOME)
            found.downloads = {_CARGO_HOME / name: cargo / name for name in ("registry", "git")}
        corepack = Path(env.get("COREPACK_HOME") or self._home / ".cache" / "node" / "corepack")
        if os.path.exists(self._root / "package.json") and self._show(corepack):
            found.env["COREPACK_HOME"] = str(corepack)
        for folder in project_folders(self._root)[1:]:
            if not os.path.islink(folder / "node_modules"):
                self._show(folder / "node_modules")

    def _add_pieces(self, prefix: Path) -> None:
        if not prefix.is_relative_to(self._root):
            self._show_pieces(prefix)
            programs = prefix.glob("bin/*") if not os.path.islink(prefix / "bin") else ()
            private = (path for path in programs if path.name in _ACTIVATION_HOOKS or holds_keys(path.name))
            self.found.hidden.update(path for path in private if path.is_file() and not path.is_symlink())
        elif prefix != self._root:
            self.found.in_workspace.append(prefix)
        if base := re.search(r"^home *= *(/[^\0\n]*)", small_text(prefix / "pyvenv.cfg"), re.MULTILINE):
            self.add_installation(Path(base[1].strip()).parent)
            if os.path.basename(os.path.realpath(python := prefix / "bin" / "python")).startswith(("python", "pypy")):
                self._add_program(python)

    def _add_program(self, program: Path) -> None:
        real = Path(os.path.realpath(program))
        if not (os.path.isfile(real) and os.access(real, os.X_OK)):
            return
        if modules := [folder for folder in real.parents if folder.name == "node_modules"]:
            self._show(modules[-1])
        elif not (real.parent.name == "bin" and self.add_installation(real.parent.parent)):
            if real.parent in _PACKAGED or _STANDALONE.fullmatch(real.name):
                self._show(real)
            else:
                return
        self._add_links(program)

    def _user_scripts(self, base: Path) -> set[str]:
        """Show what `pip install --user` has installed, and name its programs."""
        names = set()
        for packages in base.glob("lib/python3*/site-packages"):
            self._show(packages)
            self.found.env["PYTHONUSERBASE"] = str(base)
            for record in packages.glob("*.dist-info/RECORD"):
                names.update(_INSTALLED_SCRIPT.findall(small_text(record)))
        return names

    def _show_pieces(self, prefix: Path) -> None:
        """A piece that is a link stays one, so that it shows nothing more."""
        for piece in pieces_of(prefix, self._home):
            if piece.is_symlink():
                self._add_links(piece)
            else:
                self._show(piece)

    def _show(self, path: Path) -> bool:
        real = Path(os.path.realpath(path))
        if not os.path.exists(path) or self._home.is_relative_to(real):
            return False
        if not real.is_relative_to(self._root):
            self.found.shown.add(real)
        self._add_links(path)
        return True

    def _add_links(self, path: Path) -> None:
        """Note each link on the way to a path, since programs name one another as they were spelled."""
        for link in filter(os.path.islink, (path, *path.parents)):
            link = Path(os.path.realpath(link.parent), link.name)
            if link not in self.found.links and link.parts[1] not in ("proc", "dev") and link != Path("/tmp"):
                self.found.links[link] = Path(os.path.realpath(link))
                self._add_links(link.parent / os.readlink(link))
