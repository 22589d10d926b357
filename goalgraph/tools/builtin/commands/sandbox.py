"""The bubblewrap sandbox: what a command can see and change."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from goalgraph.errors import InputError
from goalgraph.host import network_variables
from goalgraph.plan.builtin_settings import SandboxSettings
from goalgraph.tools.builtin.workspace import Workspace, list_folder
from goalgraph.tools.define.tool import ToolError

_ISOLATION = ("--unshare-all", "--cap-drop", "ALL", "--die-with-parent", "--new-session")
_SYSTEM_FOLDERS = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store")
# Only the files in /etc that programs need to start are mounted. The rest may hold passwords and keys.
_SYSTEM_FILES = ("alternatives", "ld.so.cache", "localtime", "passwd", "group", "fonts", "mime.types")
_NETWORK_FILES = ("resolv.conf", "hosts", "nsswitch.conf", "ssl/certs", "pki/tls/certs", "pki/ca-trust")
_PASSED_VARIABLES = ("PATH", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "SYSTEMROOT", "COMSPEC", "PATHEXT", "TEMP")
_MAX_MASKS = 2000  # bubblewrap takes at most 9,000 arguments
_SCRATCH_FOLDERS = ("/tmp", "/dev/shm")
_APPARMOR_SWITCH = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
_APPARMOR_REMEDY = (
    "AppArmor keeps bubblewrap from making namespaces, as on Ubuntu since 24.04. To allow it, run "
    "`sudo apt install apparmor-profiles && sudo cp /usr/share/apparmor/extra-profiles/bwrap-userns-restrict "
    "/etc/apparmor.d/ && sudo apparmor_parser -r /etc/apparmor.d/bwrap-userns-restrict`"
)


@cache
def unavailable() -> str | None:
    """Why there is no sandbox on this machine, or None if there is one."""
    if shutil.which("bwrap") is None:
        return "bubblewrap is not installed" if sys.platform == "linux" else "bubblewrap needs Linux"
    try:
        trial = subprocess.run(
            ["bwrap", *_ISOLATION, *_system_mounts(2**20), "/bin/sh", "-c", ":"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=30,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"bubblewrap does not work here: {error}"
    if not trial.returncode:
        return None
    said = trial.stderr.decode(errors="replace").strip()
    return _APPARMOR_REMEDY if _is_apparmors_refusal(said) else f"bubblewrap does not work here: {said}"


def _is_apparmors_refusal(said: str) -> bool:
    try:
        restricted = _APPARMOR_SWITCH.read_text().strip() == "1"
    except OSError:
        return False
    # AppArmor lets the namespace be made, and then denies whatever is first done in it.
    return restricted and any(sign in said for sign in ("uid map", "loopback: ", "Permission denied"))


@cache
def _can_size_scratch() -> bool:
    """Whether bubblewrap has `--size`, which came with 0.7. Ubuntu 22.04 has 0.6."""
    usage = subprocess.run(["bwrap", "--help"], stdin=subprocess.DEVNULL, capture_output=True, timeout=30)
    return b"--size" in usage.stdout


def unbounded_scratch() -> tuple[str, ...]:
    """The sandbox's folders in memory that this bubblewrap can't limit, so that they have to be watched."""
    return () if _can_size_scratch() else _SCRATCH_FOLDERS


def is_used(settings: SandboxSettings) -> bool:
    if settings.enabled and (reason := unavailable()):
        raise InputError(f"builtins.sandbox.enabled is true, but {reason}")
    return settings.enabled is not False and unavailable() is None


def environment(settings: SandboxSettings, sandboxed: bool) -> dict[str, str]:
    """The only variables that a command gets, so that it inherits no key or token."""
    passed = {name: os.environ[name] for name in _PASSED_VARIABLES if name in os.environ}
    passed["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), passed.get("PATH", os.defpath)])
    if settings.network or not sandboxed:
        # A proxy's address may hold a password, and files of certificates are not mounted.
        network = network_variables(certificates=not sandboxed)
        passed |= {name: value for name, value in network.items() if "@" not in value}
    home = "/tmp" if sandboxed else os.path.expanduser("~")
    # Numerical libraries reserve memory for a thread on every core, which counts towards the limit.
    return {"LANG": "C.UTF-8", "HOME": home, "OMP_NUM_THREADS": "2", **passed, **settings.env}


def _system_mounts(scratch_bytes: int) -> list[str]:
    arguments = ["--proc", "/proc", "--remount-ro", "/proc", "--dev", "/dev"]
    size = ["--size", str(scratch_bytes)] if _can_size_scratch() else []
    for scratch in _SCRATCH_FOLDERS:
        arguments += [*size, "--tmpfs", scratch]
    arguments += ["--remount-ro", "/dev"]
    for folder in _SYSTEM_FOLDERS:
        if os.path.islink(folder):
            arguments += ["--symlink", os.readlink(folder), folder]
        else:
            arguments += ["--ro-bind-try", folder, folder]
    return arguments + _etc_mounts(_SYSTEM_FILES)


def _etc_mounts(names: tuple[str, ...]) -> list[str]:
    return [word for name in names for word in ("--ro-bind-try", f"/etc/{name}", f"/etc/{name}")]


def _python_folders() -> set[Path]:
    """The folders that Python needs. An environment's root is left out: it may be a project with secrets."""
    homes = {sys.prefix, sys.base_prefix, os.path.realpath(sys.base_prefix)} - {"/", "/usr", "/usr/local"}
    parts = (Path(home, name) for home in homes for name in ("bin", "lib", "lib64", "share", "pyvenv.cfg"))
    return {part for part in parts if part.exists() and not part.is_symlink()}


def prefix(workspace: Workspace, settings: SandboxSettings, read_only: Sequence[Path] = ()) -> list[str]:
    """The bubblewrap command line to put before a command. This walks the workspace, so it blocks."""
    root = workspace.root
    if root == root.parent:
        raise ToolError("the workspace is the root of the file system, so a sandbox would contain nothing")
    arguments = ["bwrap", *_ISOLATION, *_system_mounts(settings.memory)]
    if settings.network:
        arguments += ["--share-net", *_etc_mounts(_NETWORK_FILES)]

    python = _python_folders()
    granted = {Path(os.path.abspath(root / os.path.expanduser(folder))) for folder in settings.readable}
    mounts: dict[Path, str] = {}
    # Renaming a parent folder would move the store or a read-only file out from under its mount. A mount
    # point can't be renamed, so each parent becomes one.
    for path in filter(os.path.exists, [*workspace.store, *python, *read_only]):
        mounts |= {folder: "--bind" for folder in path.parents if root in folder.parents}
    mounts |= {**dict.fromkeys(python | granted | set(read_only), "--ro-bind-try"), root: "--bind"}
    for folder in sorted(mounts):  # outer ones first
        arguments += [mounts[folder], str(folder), str(folder)]
    shown = [*mounts, *map(Path, [*_SYSTEM_FOLDERS, "/etc/alternatives"])]
    link = Path(sys.executable)
    while link.is_symlink():  # the links to the interpreter may lead through folders that are not mounted
        target = Path(os.path.normpath(link.parent / link.readlink()))
        if not any(folder in link.parents for folder in shown):
            arguments += ["--symlink", str(target), str(link)]
        link = target

    masked = list(_paths_to_mask(workspace, skip=python))
    for folder in granted:
        masked += _paths_to_mask(Workspace(folder, workspace.store), skip=python | {root})
    if len(masked) > _MAX_MASKS:
        raise ToolError(f"more than {_MAX_MASKS:,} files would have to be hidden; use a smaller workspace")
    for path in dict.fromkeys(masked):
        if path.is_dir():
            arguments += ["--tmpfs", str(path), "--remount-ro", str(path)]
        else:
            arguments += ["--ro-bind", "/dev/null", str(path)]
    return [*arguments, "--remount-ro", "/", "--chdir", str(root), "--"]


def _paths_to_mask(workspace: Workspace, skip: set[Path]) -> Iterator[Path]:
    """Yield the hidden entries, and also sockets and pipes, which lead to programs outside the sandbox."""
    pending = [(workspace.root, "")]
    while pending:
        folder, start = pending.pop()
        if folder.is_dir() and not os.access(folder, os.R_OK | os.X_OK):
            yield folder  # its owner could make it readable again
            continue
        for entry in list_folder(folder):
            if entry.is_symlink():
                continue  # a link can lead only to what is visible anyway
            if workspace.hides_entry(start + entry.name):
                yield Path(entry.path)
            elif entry.is_dir():
                if Path(entry.path) not in skip:
                    pending.append((Path(entry.path), f"{start}{entry.name}/"))
            elif not entry.is_file():
                yield Path(entry.path)
