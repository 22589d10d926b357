"""Whether goalgraph owns the process. If not, it leaves signals, streams and garbage collection alone."""

_is_ours = False


def owns_process() -> bool:
    """True on the command line. False in a program that imports goalgraph, even if it calls the commands."""
    return _is_ours


def claim_process() -> None:
    global _is_ours
    _is_ours = True
