"""goalgraph's exceptions, divided by who has to act on them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from difflib import get_close_matches


class GoalgraphError(Exception):
    """An error with a message written for the user."""


class InputError(GoalgraphError):
    """The caller's mistake, found before anything ran.

    Attributes:
        faults: Each cause, as text.
    """

    def __init__(self, message: str, faults: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.message = message
        self.faults = list(faults)

    def __str__(self) -> str:
        return "\n  - ".join([self.message, *self.faults])


class UnknownRun(InputError):
    """The store has no such run."""


class RunConflict(InputError):
    """The request doesn't fit the run's state: it is running elsewhere, has ended, or is not waiting."""


class StoreError(GoalgraphError):
    """The journal can't be read or written."""


class WorkError(GoalgraphError):
    """One piece of work (a step, a plan, a replan, the answer) has failed for good."""


class RunStopped(GoalgraphError):
    """An error that stops the whole run, such as a rejected key, an unknown model or a spent budget."""

    def __init__(self, message: str, *, budget: bool = False) -> None:
        super().__init__(message)
        self.budget = budget


class Suspended(BaseException):
    """Raised by work that must wait for these questions, or for its child steps. The work gives up its slot.

    It is later run again from the top, and finds its earlier results in the record. This is not an
    `Exception`, so that a tool's own `except Exception` lets it pass.
    """

    def __init__(self, questions: Sequence[str] = (), *, goes_last: bool = False) -> None:
        super().__init__(*questions)
        self.questions, self.goes_last = list(questions), goes_last


def did_you_mean(name: str, known: Iterable[str], limit: int = 1) -> str:
    """` (did you mean 'x'?)`, or nothing when no known name is close."""
    close = get_close_matches(name[:200], list(known), n=limit, cutoff=0.6)
    return f" (did you mean {' or '.join(map(repr, close))}?)" if close else ""


def missing_extra(feature: str, extra: str) -> InputError:
    """The error for a feature whose optional dependencies are not installed."""
    return InputError(f"{feature} needs the `{extra}` extra. Add it with: {_install_command(extra)}")


def _install_command(extra: str) -> str:
    """The command that adds an extra to this Python, from where goalgraph itself was installed."""
    import json
    import shlex
    import subprocess
    import sys
    from importlib.metadata import distributions
    from importlib.util import find_spec
    from urllib.parse import urlsplit
    from urllib.request import url2pathname

    installed = next(iter(distributions(name="goalgraph")), None)
    origin = json.loads((installed and installed.read_text("direct_url.json")) or "{}")
    if "dir_info" in origin:
        folder = f"{url2pathname(urlsplit(origin['url']).path)}[{extra}]"
        target = ["-e", folder] if origin["dir_info"].get("editable") else [folder]
    elif vcs := origin.get("vcs_info"):
        url = origin["url"].replace("file:///", "file://localhost/", 1)  # older pips insist on a host
        target = [f"goalgraph[{extra}] @ {vcs['vcs']}+{url}@{vcs['commit_id']}"]
    else:
        # Without an address, the name would be looked up in an index, where it may be another project's.
        target = [f"goalgraph[{extra}] @ {origin['url']}" if origin else f".[{extra}]"]
    words = [sys.executable, "-m", "pip", "install", *target]
    if installed and installed.read_text("INSTALLER") == "uv" and not find_spec("pip"):
        words = ["uv", "pip", "install", *target, "--python", sys.executable]
    return subprocess.list2cmdline(words) if sys.platform == "win32" else shlex.join(words)
