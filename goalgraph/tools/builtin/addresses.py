"""Which hosts and addresses `http_fetch` may reach."""

from __future__ import annotations

import socket
from contextlib import suppress
from fnmatch import fnmatchcase
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

from goalgraph.errors import InputError
from goalgraph.plan.builtin_settings import FetchSettings
from goalgraph.tools.definition import ToolError

Address = IPv4Address | IPv6Address

_PUBLIC_IPV6 = ip_network("2000::/3")
_NAT64 = ip_network("64:ff9b::/96")
# `is_global` passes these: in older Pythons the first, and always the address of Azure's host agent.
_NOT_PUBLIC = (ip_network("192.0.0.0/24"), ip_network("168.63.129.16/32"))


def resolve(host: str) -> list[str]:
    """It blocks."""
    found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(str(entry[4][0]) for entry in found))


def _unwrapped(address: Address) -> Address:
    """The IPv4 address that an IPv6 one stands for, if it does."""
    if isinstance(address, IPv4Address):
        return address
    if address in _NAT64:
        return IPv4Address(address.packed[-4:])
    return address.ipv4_mapped or address.sixtofour or address


def is_public(address: Address) -> bool:
    address = _unwrapped(address)
    if address.version == 6 and address not in _PUBLIC_IPV6:
        return False
    return address.is_global and not address.is_multicast and not any(address in n for n in _NOT_PUBLIC)


class _Listed:
    """Names, patterns, addresses and networks."""

    def __init__(self, entries: list[str], key: str) -> None:
        self.names: list[str] = []
        self.networks: list[IPv4Network | IPv6Network] = []
        for entry in entries:
            try:
                self.networks.append(ip_network(entry.strip("[]"), strict=False))
            except ValueError:
                self.names.append(_name(entry, key))

    def has_name(self, host: str) -> bool:
        with suppress(ValueError):
            if self.has_address(ip_address(host)):
                return True
        return any(fnmatchcase(host, name) for name in self.names)

    def has_address(self, address: Address) -> bool:
        return any(_unwrapped(address) in network for network in self.networks)


def _name(entry: str, key: str) -> str:
    if "/" not in entry and ":" not in entry:
        with suppress(UnicodeError):
            return entry.strip().rstrip(".").lower().encode("idna").decode()
    raise InputError(f"builtins.http_fetch.{key}: {entry!r} is not a host; leave out scheme, port and path")


class Policy:
    def __init__(self, settings: FetchSettings) -> None:
        self._written = settings.hosts
        self._hosts = _Listed(settings.hosts or [], "hosts")
        self._private = _Listed(settings.private, "private")
        # Whoever lists one of these under `hosts` means it. Any other name there may still be re-pointed.
        self._private.networks += self._hosts.networks
        self._private.names += [name for name in self._hosts.names if name == "localhost"]

    def check_host(self, host: str) -> None:
        if self._written is not None and not (self._hosts.has_name(host) or self._private.has_name(host)):
            raise ToolError(f"{host} is not among the allowed hosts: {', '.join(self._written) or 'none'}")

    def dialable(self, host: str, addresses: list[str]) -> list[str]:
        """Those of a host's addresses that may be dialled. Raises ToolError if there are none."""
        if self._private.has_name(host):
            return addresses
        allowed = [
            a for a in addresses if is_public(ip_address(a)) or self._private.has_address(ip_address(a))
        ]
        if not allowed:
            raise ToolError(
                f"{host} is at a private or link-local address ({addresses[0]}), "
                "which is refused unless builtins.http_fetch.private lists it"
            )
        return allowed
