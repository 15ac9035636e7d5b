"""Check a request against the active index version. This module loads no numerical library."""

from shapedex.db.connection import Connection


def validate_method(connection: Connection, method: str) -> None:
    """Raise unless the active index version, if there is one, supports `method`."""
    connection.execute("SELECT validate_request(1, %s, NULL)", [method])
