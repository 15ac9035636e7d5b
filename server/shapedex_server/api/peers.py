"""Identify the OS user at the other end of a loopback TCP connection, with Linux's sock_diag(7)."""

import asyncio
import socket
import struct
from functools import cache
from ipaddress import IPv4Address, IPv6Address, ip_address
from pathlib import Path

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

# The key in each request's ASGI state. No header can set it.
PEER_UID = "peer_uid"

_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST = 4, 20, 1
_ALL_STATES = _NO_COOKIE = 0xFFFF_FFFF
_RECEIVE_BUFFER_BYTES = 4096
_DEFAULT_OVERFLOW_UID = 65534
# ESTABLISHED, and FIN_WAIT1 and FIN_WAIT2 for a client that has shut down only its sending side.
_CONNECTED_STATES = (1, 4, 5)
# struct nlmsghdr: length, type, flags, sequence number, port id.
_HEADER = struct.Struct("=IHHII")
# struct inet_diag_req_v2: family, protocol, states, then the socket's ports, addresses, interface and cookie.
_REQUEST = struct.Struct("=BBxxI4s16s16sIII")
# struct inet_diag_msg, reduced to state, ports, uid and inode.
_RESPONSE = struct.Struct("=xBxx4s56xII")


class PeerUidProtocol(HttpToolsProtocol):
    """Looks up the uid once per connection, from the socket: uvicorn rewrites `client` from X-Forwarded-For."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        # All connections share the original dict.
        self.app_state = self.app_state | {PEER_UID: get_peer_uid(transport.get_extra_info("socket"))}


def get_peer_uid(connection: socket.socket) -> int | None:
    """Return the uid that owns the other end of `connection`, or None if that cannot be established."""
    try:
        uid = _query_socket_uid(connection.getpeername()[:2], connection.getsockname()[:2])
        # This raises if the connection was reset, after which another socket could have taken its address.
        connection.getpeername()
        return None if uid == _get_overflow_uid() else uid
    except OSError, struct.error:
        return None


def _query_socket_uid(source: tuple[str, int], destination: tuple[str, int]) -> int | None:
    source_address, destination_address = _parse_address(source[0]), _parse_address(destination[0])
    if not source_address.is_loopback:
        return None
    family = socket.AF_INET if source_address.version == 4 else socket.AF_INET6
    ports = struct.pack("!HH", source[1], destination[1])
    addresses = source_address.packed, destination_address.packed
    request = _REQUEST.pack(family, socket.IPPROTO_TCP, _ALL_STATES, ports, *addresses, 0, _NO_COOKIE, _NO_COOKIE)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as netlink:
        # Without NLM_F_DUMP this is one hash lookup, which the kernel answers before send() returns.
        netlink.send(_HEADER.pack(_HEADER.size + len(request), _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST, 0, 0) + request)
        response = netlink.recv(_RECEIVE_BUFFER_BYTES, socket.MSG_DONTWAIT)
    if _HEADER.unpack_from(response)[1] != _SOCK_DIAG_BY_FAMILY:
        return None
    state, matched_ports, uid, inode = _RESPONSE.unpack_from(response, _HEADER.size)
    # The lookup falls back to a listener on the source port. A closed socket has inode 0, and may report uid 0.
    return uid if state in _CONNECTED_STATES and matched_ports == ports and inode else None


def _parse_address(host: str) -> IPv4Address | IPv6Address:
    """The kernel hashes a connection between IPv4-mapped addresses as IPv4."""
    address = ip_address(host)
    return (address.ipv4_mapped or address) if isinstance(address, IPv6Address) else address


@cache
def _get_overflow_uid() -> int:
    """The uid that the kernel reports for every user who is not mapped into this user namespace."""
    try:
        return int(Path("/proc/sys/kernel/overflowuid").read_text())
    except OSError:
        return _DEFAULT_OVERFLOW_UID
