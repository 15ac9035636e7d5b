"""Random access to an archive that can only be decompressed from its start.

One pass lists the members. The first read of a member then copies all members of its group to a spool file, from which
every process reads. The number of passes is therefore constant, whatever the number and order of the reads.
"""

import marshal
import os
import zlib
from collections.abc import Callable, Generator, Iterable
from contextlib import closing, suppress
from dataclasses import astuple, dataclass, replace
from functools import cached_property, partial
from itertools import islice
from typing import IO

from shapedex.errors import ParseError
from shapedex.io.archives.base import (
    CORRUPT_MEMBER_MESSAGE,
    MAX_MEMBER_LIST_BYTES,
    BaseArchive,
    Entry,
    get_entry_error,
    get_ratio_error,
)
from shapedex.io.archives.file_names import RESOURCE_FORMATS, is_model_file
from shapedex.io.archives.spool import open_spool
from shapedex.io.formats import MAX_FILE_BYTES, check_byte_count, get_format_name

# What a member adds to the size of the list besides its name, as in a zip central directory.
_ENTRY_OVERHEAD_BYTES = 46
# Follows each member in a spool file. A member that could not be decompressed has none.
_VALID_MARKER = b"\1"
_MODEL_GROUP = "models"
_LINK_MESSAGE = "it is a link within the archive, and is not followed"


@dataclass(frozen=True)
class StreamedMember:
    name: str | bytes
    byte_count: int
    # Valid until the next member is requested. Raises `ParseError` if the data cannot be decompressed.
    chunks: Iterable[bytes] = ()
    symlink_target: str | bytes | None = None
    # The name of the earlier member whose contents this one shares.
    hard_link_target: str | bytes | None = None


type MemberStream = Generator[StreamedMember]


class SolidArchive(BaseArchive):
    """Each call of `stream_members` starts a pass. `spool_key` identifies the archive's contents."""

    def __init__(self, stream_members: Callable[[], MemberStream], size: int, spool_key: str) -> None:
        super().__init__(size)
        self._stream_members = stream_members
        self._spool_key = spool_key
        with open_spool(f"{spool_key}-list", self._write_list) as spool:
            # The spool directory is private, so its contents are trusted.
            entry_fields, self._data_indices = marshal.loads(spool.read())
        self._entries = [Entry(*fields) for fields in entry_fields]

    @property
    def entries(self) -> list[Entry]:
        return self._entries

    def get_data_index(self, index: int) -> int:
        return int(self._data_indices.get(index, index))

    def _write_list(self, spool: IO[bytes]) -> None:
        entries, data_indices = self._list_members()
        spool.write(marshal.dumps(([astuple(entry) for entry in entries], data_indices)))

    def _list_members(self) -> tuple[list[Entry], dict[int, int]]:
        """Return the entries and, by the index of each hard link, the index of the member that has its data."""
        entries: list[Entry] = []
        data_indices: dict[int, int] = {}
        index_by_name: dict[str | bytes | None, int] = {}
        total_bytes = list_bytes = 0
        has_models = False
        with closing(self._stream_members()) as members:
            for index, member in enumerate(members):
                # Skipping a member decompresses it too. The limit for models alone is lower.
                total_bytes += member.byte_count
                if error := get_ratio_error(total_bytes, self.size, exempt_bytes=MAX_FILE_BYTES):
                    raise ParseError(error)
                list_bytes += len(member.name) + len(member.symlink_target or "") + _ENTRY_OVERHEAD_BYTES
                has_models |= _get_group(member.name) == _MODEL_GROUP
                if has_models:
                    check_byte_count(list_bytes, "the size of its member list", MAX_MEMBER_LIST_BYTES)
                elif list_bytes > MAX_MEMBER_LIST_BYTES:
                    continue
                target_index = index_by_name.get(member.hard_link_target)
                if target_index is not None and _get_group(entries[target_index].name) == _get_group(member.name):
                    data_indices[index] = data_indices.get(target_index, target_index)
                    entries.append(replace(entries[target_index], name=member.name))
                else:
                    entries.append(self._build_entry(member))
                index_by_name[member.name] = index
        return (entries, data_indices) if has_models else ([], {})

    def _build_entry(self, member: StreamedMember) -> Entry:
        entry = Entry(member.name, member.byte_count, self.size, symlink_target=member.symlink_target)
        if member.symlink_target is not None or member.hard_link_target is not None:
            return replace(entry, error=_LINK_MESSAGE)
        if _get_group(member.name) != _MODEL_GROUP or get_entry_error(entry):
            return entry
        try:
            return replace(entry, checksum=_copy_member(member, len))
        except ParseError as error:
            return replace(entry, error=str(error))

    @cached_property
    def _offsets(self) -> dict[int, int]:
        """The offset of each readable member in the spool file of its group."""
        offsets: dict[int, int] = {}
        sizes_by_group: dict[str, int] = {}
        for index, entry in enumerate(self.entries):
            if index not in self._data_indices and not get_entry_error(entry):
                offsets[index] = sizes_by_group.get(group := _get_group(entry.name), 0)
                sizes_by_group[group] = offsets[index] + entry.byte_count + len(_VALID_MARKER)
        return offsets

    def _decompress_member(self, index: int) -> bytes:
        index = self.get_data_index(index)
        group = _get_group(self.entries[index].name)
        with open_spool(f"{self._spool_key}-{group}", partial(self._write_group, group)) as spool:
            spool.seek(self._offsets[index], os.SEEK_CUR)
            data = spool.read(self.entries[index].byte_count)
            if spool.read(len(_VALID_MARKER)) != _VALID_MARKER:
                raise ParseError(f"{CORRUPT_MEMBER_MESSAGE}, or is encrypted")
            return data

    def _write_group(self, group: str, spool: IO[bytes]) -> None:
        """A `ParseError` leaves members without a marker. Raising it would repeat the pass for every read."""
        start_offset = spool.tell()
        indices = {index for index in self._offsets if _get_group(self.entries[index].name) == group}
        # If the disk is too small, this fails before anything is decompressed.
        byte_count = sum(self.entries[index].byte_count + len(_VALID_MARKER) for index in indices)
        os.posix_fallocate(spool.fileno(), start_offset, byte_count)
        with suppress(ParseError), closing(self._stream_members()) as members:
            for index, member in enumerate(islice(members, max(indices) + 1)):
                if index in indices:
                    entry = self.entries[index]
                    spool.seek(start_offset + self._offsets[index])
                    with suppress(ParseError):
                        checksum = _copy_member(replace(member, byte_count=entry.byte_count), spool.write)
                        if group != _MODEL_GROUP or checksum == entry.checksum:
                            spool.write(_VALID_MARKER)


def _copy_member(member: StreamedMember, write_chunk: Callable[[bytes], int]) -> int:
    """Pass no more than the declared size to `write_chunk`, and return the CRC-32."""
    byte_count = checksum = 0
    for chunk in member.chunks:
        byte_count += len(chunk)
        if byte_count > member.byte_count:
            break
        write_chunk(chunk)
        checksum = zlib.crc32(chunk, checksum)
    if byte_count != member.byte_count:
        raise ParseError(CORRUPT_MEMBER_MESSAGE)
    return checksum


def _get_group(name: str | bytes) -> str:
    """Groups are spooled separately, so that one model in a large backup takes little temporary space."""
    # Extensions are ASCII in every encoding.
    text = name if isinstance(name, str) else name.decode("latin-1")
    if is_model_file(text):
        return _MODEL_GROUP
    return "resources" if get_format_name(text) in RESOURCE_FORMATS else "others"
