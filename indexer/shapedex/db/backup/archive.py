"""The backup file: a zip archive with a CRC per member, uncompressed because meshes and vectors compress poorly."""

import dataclasses
import json
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from zipfile import BadZipFile, ZipFile

import pydantic

from shapedex.atomic import create_atomically, remove_abandoned_temporaries
from shapedex.db import migration
from shapedex.db.backup.manifest import FORMAT_VERSION, Manifest
from shapedex.errors import InvalidRequestError
from shapedex.progress import Progress

BLOCK_BYTES = 1 << 20
# The DDL of the user objects, as the pg_dump sections that run before and after their rows are loaded.
PRE_DATA_MEMBER, POST_DATA_MEMBER = "pre-data.sql", "post-data.sql"
_MANIFEST_MEMBER = "manifest.json"
# The name of the first member. It is in the file's header, so it identifies even a truncated backup.
_SIGNATURE_MEMBER = "shapedex-backup"
_HEADER_BYTES = 64
_FILE_MODE = 0o600
_BYTES_PER_MEGABYTE = 1_000_000


def get_table_member(table_index: int) -> str:
    """Return the name of the member that contains the rows of `manifest.tables[table_index]`."""
    return f"rows/{table_index}"


class ByteProgress:
    """A progress stage that counts bytes and reports megabytes. `total_bytes` may be an estimate."""

    def __init__(self, progress: Progress, stage_name: str, total_bytes: int) -> None:
        self._progress, self._total_bytes, self._completed_bytes = progress, total_bytes, 0
        progress.begin_stage(f"{stage_name} (MB)", max(total_bytes // _BYTES_PER_MEGABYTE, 1))

    def add_bytes(self, byte_count: int) -> None:
        reported_megabytes = self._completed_bytes // _BYTES_PER_MEGABYTE
        self._completed_bytes = min(self._completed_bytes + byte_count, self._total_bytes)
        if step_count := self._completed_bytes // _BYTES_PER_MEGABYTE - reported_megabytes:
            self._progress.advance(step_count)


@contextmanager
def create_archive(path: Path, replace: bool) -> Iterator[ZipFile]:
    """Yield a new archive, which appears at `path` with mode 0600 once it is complete and synced.

    An existing file, even one that is created concurrently, is overwritten only if `replace` is set.
    """
    try:
        target_path = Path(os.path.realpath(path))
        _check_target(target_path, replace)
        remove_abandoned_temporaries(target_path.parent)
        with create_atomically(target_path) as temporary_path:
            temporary_path.touch(_FILE_MODE)
            with temporary_path.open("wb") as file:
                with ZipFile(file, "w") as zip_file:
                    zip_file.writestr(_SIGNATURE_MEMBER, "Restore this file with `shapedex db restore`.\n")
                    yield zip_file
                # The link below makes the file visible before `create_atomically` syncs it.
                file.flush()
                os.fsync(file)
            try:
                # Unlike rename(2), link(2) fails if the target exists. If it succeeds, the rename is a no-op.
                target_path.hardlink_to(temporary_path)
            except OSError:
                # The target exists, or the file system has no hard links.
                _check_target(target_path, replace)
    except OSError as error:
        raise InvalidRequestError(f"Cannot write {path}: {error.strerror}.") from error


def _check_target(path: Path, replace: bool) -> None:
    _check_file_type(path)
    if path.exists() and not replace:
        raise InvalidRequestError(f"{path} already exists, and `replace` is not set.", code="backup_exists")


def _check_file_type(path: Path) -> None:
    if path.exists() and not path.is_file():
        raise InvalidRequestError(f"{path} is not a regular file.")


def write_manifest(zip_file: ZipFile, manifest: Manifest) -> None:
    zip_file.writestr(_MANIFEST_MEMBER, json.dumps(dataclasses.asdict(manifest), indent=1))


@contextmanager
def open_archive(path: Path, progress: Progress) -> Iterator[tuple[ZipFile, Manifest]]:
    """Verify the checksum of every member that a restore reads, then yield the archive and its manifest."""
    with _translate_read_errors(path):
        _check_file_type(path)
        with path.open("rb") as file:
            if _SIGNATURE_MEMBER.encode() not in file.read(_HEADER_BYTES):
                raise InvalidRequestError(f"{path} is not a Shapedex backup.", code="not_a_backup")
        zip_file = ZipFile(path)
    with zip_file:
        with _translate_read_errors(path):
            manifest = _read_manifest(zip_file)
            members = [get_table_member(table_index) for table_index in range(len(manifest.tables))]
            members += [PRE_DATA_MEMBER, POST_DATA_MEMBER] if manifest.own else []
            total_bytes = sum(zip_file.getinfo(member).file_size for member in members)
        byte_progress = ByteProgress(progress, "Verifying the file", total_bytes)
        for member in members:
            for block in read_blocks(zip_file, member):
                byte_progress.add_bytes(len(block))
        yield zip_file, manifest


def read_blocks(zip_file: ZipFile, member: str) -> Iterator[bytes]:
    """Yield the contents of `member` in blocks. Its checksum is verified when the last block is read."""
    with _translate_read_errors(zip_file.filename), zip_file.open(member) as stream:
        while block := stream.read(BLOCK_BYTES):
            yield block


def _read_manifest(zip_file: ZipFile) -> Manifest:
    fields = json.loads(zip_file.read(_MANIFEST_MEMBER))
    if fields["shapedex_backup"] > FORMAT_VERSION or not migration.is_known_revision(fields["revision"]):
        raise InvalidRequestError(
            f"{zip_file.filename} is from a newer Shapedex, {fields['release']}. Upgrade Shapedex to restore it.",
            code="backup_too_new",
        )
    return pydantic.TypeAdapter(Manifest).validate_python(fields)


@contextmanager
def _translate_read_errors(path: Path | str | None) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InvalidRequestError(f"Cannot read {path}: {error.strerror or error}.") from error
    # zipfile raises any of these, depending on which header is corrupt.
    except (BadZipFile, EOFError, KeyError, RuntimeError, TypeError, ValueError, zlib.error) as error:
        raise InvalidRequestError(
            f"{path} is corrupt or truncated. Copy it again, or use another backup.", code="backup_corrupt"
        ) from error
