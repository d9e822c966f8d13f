"""Checking which endpoints may be called. End users supply them, so they could point inward.

An unchecked endpoint would let anybody send requests into the operator's own network.
"""

import asyncio
import re
import socket
import time
from collections.abc import Awaitable, Callable
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import NamedTuple

from cachetools import LRUCache

from tocsin.connectors.providers.http import HttpClient
from tocsin.connectors.providers.port import NoReply, NotSent, Reply
from tocsin.schemas.push import Answer
from tocsin.settings.providers import KNOWN_PUSH_SERVICES, WebPushSettings

MAX_HOSTS = 256
ADDRESS_SECONDS = 300.0

# This is stricter than any URL parser, so that no parser can find a different host in the URL. It
# allows no user name, backslash, escape or space before the path.
_ENDPOINT = re.compile(
    r"https://(?P<host>[a-z0-9_-]{1,63}(?:\.[a-z0-9_-]{1,63}){0,15}|\[[0-9a-f:.]+\])"
    r"(?::(?P<port>[1-9]\d{0,4}))?(?:[/?][!-\[\]-~]*)?",
    re.ASCII | re.IGNORECASE,
)
# URL parsers read a host that ends in a number, such as 0x7f.1, as an IPv4 address.
_ENDS_IN_NUMBER = re.compile(r"(^|\.)(\d+|0x[0-9a-f]*)$")
_NAT64 = ip_network("64:ff9b::/96")
_GLOBAL_UNICAST = ip_network("2000::/3")

Resolver = Callable[[str], Awaitable[list[str]]]


class Endpoint(NamedTuple):
    url: str
    host: str
    origin: str
    # The entry of `webpush.allowed_hosts` that matched the host.
    service: str


def check_endpoint(url: str, settings: WebPushSettings) -> Endpoint:
    """Parse an endpoint, or raise NotSent if it may not be called.

    The registration is disabled only if no setting could allow the endpoint.
    """
    malformed = Answer("disable", "token_invalid", detail="the endpoint is not an https URL")
    found = _ENDPOINT.fullmatch(url)
    if found is None or int(found["port"] or 443) > 65535:
        raise NotSent(malformed)
    authority = found["host"].lower()
    host = authority.strip("[]")
    address = _as_address(host)
    if address is None and (host != authority or _ENDS_IN_NUMBER.search(host)):
        raise NotSent(malformed)
    service = next((entry for entry in settings.allowed_hosts if _matches(host, entry)), None)
    if service is None:
        raise _refusal("the endpoint's host is not in webpush.allowed_hosts")
    if address is not None:
        _check_addresses([host], settings)
    if found["port"] not in (None, "443"):
        if service in KNOWN_PUSH_SERVICES:
            raise _refusal("the endpoint's port is not its push service's")
        authority += f":{found['port']}"
    return Endpoint(url, host, f"https://{authority}", service)


def is_public(address: IPv4Address | IPv6Address) -> bool:
    if isinstance(address, IPv6Address):
        if address in _NAT64:
            return is_public(IPv4Address(address.packed[-4:]))
        if address not in _GLOBAL_UNICAST or address.sixtofour or address.teredo:
            return False
    return address.is_global and not address.is_multicast


async def resolve(host: str) -> list[str]:
    found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(str(address[0]) for *_, address in found))


class _Host:
    def __init__(self) -> None:
        self.client: HttpClient | None = None
        self.address: str | None = None
        self.checked_until = 0.0
        self.failures = 0
        self.lookup = asyncio.Lock()


class PushServices:
    """A client for each host, pinned to a checked address so that DNS cannot redirect it later."""

    def __init__(
        self,
        settings: WebPushSettings,
        authorities: bytes | None,
        concurrency: int,
        resolver: Resolver = resolve,
    ) -> None:
        self._settings = settings
        self._authorities = authorities
        self._concurrency = concurrency
        self._resolver = resolver
        self._hosts: LRUCache[str, _Host] = LRUCache(MAX_HOSTS)

    async def post(
        self, endpoint: Endpoint, headers: dict[str, str], body: bytes, deadline: float
    ) -> Reply:
        is_full = len(self._hosts) == MAX_HOSTS and endpoint.origin not in self._hosts
        unused = self._hosts.popitem()[1].client if is_full else None
        host = self._hosts.setdefault(endpoint.origin, _Host())
        if unused is not None:
            await unused.close()
        if time.monotonic() >= host.checked_until:
            async with asyncio.timeout(deadline - time.monotonic()), host.lookup:
                if time.monotonic() >= host.checked_until:
                    await self._look_up(endpoint.host, host)
        client = host.client
        assert client is not None
        try:
            return await client.post(endpoint.url, headers, body, deadline, trusted=False)
        except (NoReply, TimeoutError):
            if host.client is client and host.checked_until:
                # The next request tries the host's next address.
                host.failures += 1
                host.checked_until = 0
            raise

    async def close(self) -> None:
        while self._hosts:
            if client := self._hosts.popitem()[1].client:
                await client.close()

    async def _look_up(self, name: str, host: _Host) -> None:
        address = None
        # Behind a proxy it is the proxy that resolves names.
        if self._settings.proxy is None and _as_address(name) is None:
            try:
                addresses = await self._resolver(name)
            except OSError:
                addresses = []
            if not addresses:
                raise NoReply("the push service's name does not resolve")
            _check_addresses(addresses, self._settings)
            still_good = host.checked_until and host.address in addresses
            address = host.address if still_good else addresses[host.failures % len(addresses)]
        previous = host.client
        if previous is None or address != host.address:
            pinned = (name, address) if address else None
            host.address = address
            host.client = HttpClient(
                self._settings, self._authorities, self._concurrency, pinned=pinned
            )
            if previous is not None:
                await previous.close()
        host.checked_until = time.monotonic() + ADDRESS_SECONDS


def _matches(host: str, entry: str) -> bool:
    return host.endswith(entry[1:]) if entry.startswith("*") else host == entry


def _as_address(host: str) -> IPv4Address | IPv6Address | None:
    if ":" not in host and not host[-1].isdigit():
        return None
    try:
        return ip_address(host)
    except ValueError:
        return None


def _check_addresses(addresses: list[str], settings: WebPushSettings) -> None:
    if not settings.allow_private_addresses and not all(
        is_public(ip_address(address)) for address in addresses
    ):
        raise _refusal("the endpoint is at a private address")


def _refusal(detail: str) -> NotSent:
    return NotSent(Answer("program_error", detail=detail))
