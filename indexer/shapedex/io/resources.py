"""Hash the files that a model references, directly or transitively."""

import hashlib
import os
import posixpath
import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import PurePosixPath
from urllib.parse import unquote

from shapedex.errors import ParseError
from shapedex.io.formats import FORMATS, MAX_FILE_BYTES, check_byte_count, get_format_name, mtl
from shapedex.io.formats.inventory import MATERIALS, Inventory, Reference, ResourceKind
from shapedex.io.formats.parsing import inspect_file
from shapedex.io.resource_paths import Resource, find_resources, get_model_path, get_resource_signature
from shapedex.io.sources import Source, open_archive

MAX_REFERENCES = 2000
MAX_TOTAL_BYTES = 8 * 1024**3
# A resource that may reference others is parsed in memory.
MAX_PARSED_BYTES = 256 * 1024**2
_MAX_NAME_LENGTH = 1024
_MAX_SUFFIX_COMPONENTS = 3
_WINDOWS_CODE_PAGES = ("cp1252", "cp1250", "cp1251", "cp932", "cp936", "cp949", "cp950")
# A drive letter, a URL scheme or a UNC path: none is a local path.
_FOREIGN_PATH = re.compile(r"(?i)/?[a-z]:|[a-z][a-z0-9+.-]+://|//")
_FILE_SCHEME = re.compile(r"(?i)^file:(//(localhost)?(?=/|[a-z]:|\.))?")
_INVALID_CHARACTER = re.compile(r"[\0\ud800-\udfff]")
# Placeholders such as `<UDIM>` denote files that cannot be enumerated.
_PLACEHOLDER = re.compile(r"<\w+>")


def hash_resources(source: Source, file_format: str, inventory: Inventory) -> tuple[bytes | None, dict[str, str]]:
    """The SHA-256 of the resources, None if there are none, and the stat signature of each path that was tried.

    The digest depends on contents, not on paths, unless a resource cannot be verified.
    """
    uses_materials = file_format == "obj" and MATERIALS in inventory.extras
    if inventory.is_complete and not inventory.references and not uses_materials:
        return None, {}
    hasher = _ResourceHasher(source)
    hasher.add_inventory(inventory, "")
    if uses_materials and not hasher.has_material_library:
        hasher.add_default_material_library()
    hasher.add_nested_inventories()
    digest = hashlib.sha256(repr(hasher.records).encode()).digest() if hasher.records else None
    return digest, hasher.stat_signatures


class _ResourceHasher:
    def __init__(self, source: Source) -> None:
        # For each reference, the fingerprints of the files that it resolves to.
        self.records: list[list[str]] = []
        self.stat_signatures: dict[str, str] = {}
        self.has_material_library = False
        self._source = source
        self._model_path = get_model_path(source)
        self._fingerprints: dict[tuple[str, bool], str] = {}
        self._nested_inventories: deque[tuple[Inventory, str]] = deque()
        self._byte_count = 0

    def add_inventory(self, inventory: Inventory, directory: str) -> None:
        """`directory` is that of the referencing file, relative to the model's."""
        is_complete = inventory.is_complete
        for reference in dict.fromkeys(inventory.references):
            if len(self.records) >= MAX_REFERENCES:
                is_complete = False
                break
            is_complete &= not _PLACEHOLDER.search(reference.spellings[0])
            # Some programs resolve a texture against its material library, and others against the model.
            for base_directory in dict.fromkeys([directory, ""]):
                self.records.append(self._hash_reference(reference, base_directory))
        if not is_complete:
            self.records.append([f"incomplete {self._model_path}"])

    def add_default_material_library(self) -> None:
        """Blender and Assimp fall back to the MTL file that is named after the model."""
        name = PurePosixPath(self._model_path).stem + ".mtl"
        if resources := self._locate_name(name):
            self.records.append(
                [self._get_fingerprint(resource, ResourceKind.MATERIAL_LIBRARY) for resource in resources]
            )
        elif self._may_hide_resource([name]):
            self.records.append([f"unverified {self._model_path}"])

    def add_nested_inventories(self) -> None:
        while self._nested_inventories:
            self.add_inventory(*self._nested_inventories.popleft())

    def _hash_reference(self, reference: Reference, directory: str) -> list[str]:
        literal_names, fallback_names = _list_candidates(reference, directory)
        # Importers differ in their fallbacks, so every fallback that exists counts.
        resources = self._locate_names(literal_names) or self._locate_names(fallback_names)
        if not resources and self._may_hide_resource(reference.spellings):
            return [f"unverified {self._model_path}"]
        self.has_material_library |= bool(resources) and reference.kind is ResourceKind.MATERIAL_LIBRARY
        return list(dict.fromkeys(self._get_fingerprint(resource, reference.kind) for resource in resources))

    def _may_hide_resource(self, names: Iterable[str]) -> bool:
        return bool(self._source.members) and any(map(open_archive(self._source.container).may_hide_resource, names))

    def _locate_names(self, names: list[str]) -> list[Resource]:
        return [resource for name in dict.fromkeys(names) for resource in self._locate_name(name)]

    def _locate_name(self, name: str) -> list[Resource]:
        self._record_signature(name)
        resources = find_resources(self._source, name)
        for resource in resources:
            self._record_signature(self._get_relative_path(resource.path))
        return resources

    def _record_signature(self, name: str) -> None:
        """The first signature is kept: it precedes the read, so a concurrent write causes another read."""
        # A name that is not valid Unicode cannot be stored.
        with suppress(UnicodeEncodeError):
            name.encode()
            if name not in self.stat_signatures:
                self.stat_signatures[name] = get_resource_signature(self._source, name)

    def _get_relative_path(self, path: str) -> str:
        return posixpath.relpath(path, posixpath.dirname(self._model_path))

    def _get_fingerprint(self, resource: Resource, kind: ResourceKind) -> str:
        is_material_library = kind is ResourceKind.MATERIAL_LIBRARY
        key = resource.path, is_material_library
        if key not in self._fingerprints:
            try:
                self._fingerprints[key] = self._hash_contents(resource, is_material_library)
            except ParseError:
                self._fingerprints[key] = f"unverified {os.path.realpath(resource.path)}"
        return self._fingerprints[key]

    def _hash_contents(self, resource: Resource, is_material_library: bool) -> str:
        if self._source.members and not resource.source.members:
            raise ParseError("an unchanged archive is not read again, so a file outside it could change unnoticed")
        file_format = get_format_name(resource.path)
        with resource.source.open() as (file, size):
            is_parsed = is_material_library or file_format in FORMATS
            check_byte_count(size, limit=MAX_PARSED_BYTES if is_parsed else MAX_FILE_BYTES)
            check_byte_count(self._byte_count + size, "the total size of its resources", MAX_TOTAL_BYTES)
            self._byte_count += size
            if not is_parsed:
                return hashlib.file_digest(file, "sha256").hexdigest()
            data = file.read()
        if is_material_library:
            mtl.inspect_contents(data, inventory := Inventory())
        else:
            inventory = inspect_file(data, file_format)
        self._nested_inventories.append((inventory, posixpath.dirname(self._get_relative_path(resource.path))))
        return hashlib.sha256(data).hexdigest()


def _list_candidates(reference: Reference, directory: str) -> tuple[list[str], list[str]]:
    """Paths relative to the model: those that `reference` states, and those that importers try next."""
    literal_paths = _normalize_spelling(reference.spellings[0])
    paths = [path for spelling in dict.fromkeys(reference.spellings) for path in _normalize_spelling(spelling)]
    fallback_paths = list(paths)
    for path in paths:
        components = [part for part in re.split("[/:]", path) if part not in ("", ".", "..")]
        fallback_paths += ["/".join(components[-count:]) for count in range(1, _MAX_SUFFIX_COMPONENTS + 1)]
        if reference.kind is ResourceKind.OTHER:
            fallback_paths.append(f"textures/{posixpath.basename(path)}")

    def resolve_paths(candidates: list[str]) -> list[str]:
        local_paths = (path for path in candidates if path and not _FOREIGN_PATH.match(path))
        return [posixpath.normpath(posixpath.join(directory, path)) for path in local_paths]

    return resolve_paths(literal_paths), resolve_paths(fallback_paths)


def _normalize_spelling(spelling: str) -> list[str]:
    """The POSIX paths that `spelling` may denote. Empty if it cannot name a file."""
    if len(spelling) > _MAX_NAME_LENGTH or _INVALID_CHARACTER.search(spelling):
        return []
    paths = (_FILE_SCHEME.sub("", name.strip().strip('"').replace("\\", "/")) for name in _list_decodings(spelling))
    return [path for path in paths if posixpath.basename(path) not in ("", ".", "..")]


def _list_decodings(name: str) -> Iterator[str]:
    """8-bit text is decoded as Latin-1, but its file names may be in any Windows code page."""
    yield name
    if "%" in name:
        # Some importers read a name as a URL.
        yield unquote(name)
    if not name.isascii():
        for encoding in ("utf-8", *_WINDOWS_CODE_PAGES):
            with suppress(UnicodeError):
                yield name.encode("latin-1").decode(encoding)
