"""Check the server's version of pgvector."""

import re
from typing import Any

import psycopg

from shapedex.errors import UnavailableError

# 0.8.3 fixed HNSW index corruption during vacuum, and 0.8.4 the vacuum and insert errors that remained.
_MIN_LIBRARY_VERSION = "0.8.4"
# Patch releases change only the shared library, so the SQL objects of any 0.8 release are compatible.
_MIN_CATALOG_VERSION = "0.8.0"


def check_pgvector_version(connection: psycopg.Connection[Any]) -> None:
    """Raise `UnavailableError` if the extension is created in this database and its version is unsupported.

    `extversion` records only the last SQL script that ran. The code is that of the shared library, whose version
    is in the control file installed with it.
    """
    row = connection.execute(
        """SELECT extversion, coalesce(default_version, extversion)
           FROM pg_extension LEFT JOIN pg_available_extensions() ON name = extname WHERE extname = 'vector'"""
    ).fetchone()
    if row is None:
        return
    catalog_version, library_version = row
    if _parse_version(library_version) < _parse_version(_MIN_LIBRARY_VERSION):
        raise UnavailableError(
            f"This server has pgvector {library_version}. Before {_MIN_LIBRARY_VERSION}, vacuum can corrupt an HNSW "
            f"index or fail on it. Install {_MIN_LIBRARY_VERSION} or newer on the server and, for an existing library, "
            "run `REINDEX SCHEMA shapedex`. Or move the library with `shapedex db backup`, which still works."
        )
    if _parse_version(catalog_version) < _parse_version(_MIN_CATALOG_VERSION):
        raise UnavailableError(
            f"This database's pgvector extension is at version {catalog_version}, although the server has "
            f"{library_version}. Run `ALTER EXTENSION vector UPDATE`."
        )


def _parse_version(version: str) -> tuple[int, ...]:
    """Hosting services append suffixes, as in 0.8.4.vendor-1."""
    return tuple(map(int, re.findall(r"\d+", version)[:3]))
