"""What goalgraph knows of its host: whether it owns the process, its data folder, and the way to the network.

In a process that is not its own, it leaves signals, streams and garbage collection alone.
"""

import os
from pathlib import Path

_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY")
_CERTIFICATES = (
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "PIP_CERT"),
    *("NODE_EXTRA_CA_CERTS", "NODE_USE_SYSTEM_CA", "NODE_USE_ENV_PROXY", "UV_NATIVE_TLS", "UV_SYSTEM_CERTS"),
)
_is_ours = False


def owns_process() -> bool:
    """True on the command line. False in a program that imports goalgraph, even if it calls the commands."""
    return _is_ours


def claim_process() -> None:
    global _is_ours
    _is_ours = True


def default_folder() -> Path:
    if home := os.environ.get("GOALGRAPH_HOME"):
        return Path(home)
    from platformdirs import user_data_path

    return user_data_path("goalgraph", appauthor=False)


def network_variables(*, certificates: bool = True) -> dict[str, str]:
    """The variables that a program needs to reach the network from behind a proxy."""
    names = (*_PROXIES, *map(str.lower, _PROXIES), *(_CERTIFICATES if certificates else ()))
    return {name: os.environ[name] for name in names if name in os.environ}
