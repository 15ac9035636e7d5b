import os
import socket
import struct
from contextlib import contextmanager

import pytest

from shapedex_server.api.peers import get_peer_uid

# The listener's address, and the address that the client connects to.
ADDRESS_PAIRS = [
    ("127.0.0.1", "127.0.0.1"),
    ("127.0.0.2", "127.0.0.2"),
    ("::1", "::1"),
    ("127.0.0.1", "::ffff:127.0.0.1"),
    ("::ffff:127.0.0.1", "127.0.0.1"),
]


def create_socket(host):
    return socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)


@contextmanager
def open_connection(listen_host="127.0.0.1", connect_host="127.0.0.1", uid=None):
    """Yield the client's socket, owned by `uid`, and the server's."""
    if ":" in listen_host + connect_host and not socket.has_dualstack_ipv6():
        pytest.skip("IPv6 is unavailable")
    if uid is not None and os.geteuid() != 0:
        pytest.skip("only root can change a socket's owner")
    with create_socket(listen_host) as listener, create_socket(connect_host) as client:
        if uid is not None:
            os.fchown(client.fileno(), uid, -1)
        listener.bind((listen_host, 0))
        listener.listen()
        client.connect((connect_host, listener.getsockname()[1]))
        with listener.accept()[0] as accepted:
            yield client, accepted


@pytest.mark.parametrize("uid", [None, 54321])
@pytest.mark.parametrize(("listen_host", "connect_host"), ADDRESS_PAIRS)
def test_peer_uid_is_the_client_socket_owner(listen_host, connect_host, uid):
    with open_connection(listen_host, connect_host, uid) as (_, accepted):
        assert get_peer_uid(accepted) == (uid or os.geteuid())


def test_a_half_closed_client_is_identified():
    with open_connection() as (client, accepted):
        client.shutdown(socket.SHUT_WR)
        assert accepted.recv(1) == b""
        assert get_peer_uid(accepted) == os.geteuid()


@pytest.mark.parametrize("uid", [None, 54321])
def test_a_closed_client_is_not_reported_as_root(uid):
    with open_connection(uid=uid) as (client, accepted):
        client.close()
        assert accepted.recv(1) == b""
        assert get_peer_uid(accepted) is None


def test_a_listener_on_a_reset_clients_port_is_not_the_peer():
    with open_connection() as (client, accepted):
        address = client.getsockname()
        client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        client.close()
        with socket.create_server(address):
            assert get_peer_uid(accepted) is None


def test_the_overflow_uid_identifies_no_user():
    with open_connection(uid=65534) as (_, accepted):
        assert get_peer_uid(accepted) is None
