"""Loading and comparison of pg_dump output."""

import lzma
import re
import subprocess
from pathlib import Path

from shapedex.db.embedded import get_program_path

FIXTURE_DIRECTORY = Path(__file__).parent
# These indexes are created at run time, one for each vector space and index version.
HNSW_INDEX_NAME = re.compile(r"(shape|fused)_vector_hnsw_\d+;")


def load_release_dump(database, release):
    """Load the library that `release` created into an empty database. It needs a superuser."""
    script = lzma.decompress((FIXTURE_DIRECTORY / release / "library.sql.xz").read_bytes())
    arguments = [get_program_path("psql"), "-q", "-v", "ON_ERROR_STOP=1", database.url]
    subprocess.run(arguments, input=script, stdout=subprocess.DEVNULL, check=True)


def dump_schema(database):
    """Return pg_dump's entries for the schema shapedex, except the HNSW indexes and alembic's table."""
    options = ["--schema-only", "--schema=shapedex", "--exclude-table=*.alembic_version", "--restrict-key=x"]
    dump = subprocess.check_output([get_program_path("pg_dump"), *options, database.url], text=True)
    # Objects in other schemas affect the order of the entries.
    return sorted(entry for entry in dump.split("--\n-- Name: ") if not HNSW_INDEX_NAME.match(entry))
